use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use latchq_limits as limits;
use latchq_machine::{Action, Command, Reply};
use latchq_proto::v1::publish_service_server::PublishService;
use latchq_proto::v1::*;
use tonic::{Request, Response, Status, Streaming};

use super::status::{invalid, unexpected};
use super::{Answer, Api, Responses, parse, render};
use crate::cluster::Cluster;

fn results(reply: Reply) -> Result<Vec<PartResult>, Status> {
    match reply {
        Reply::Published(replies) => Ok(replies.into_iter().map(render::part_result).collect()),
        other => Err(unexpected(other)),
    }
}

#[tonic::async_trait]
impl PublishService for Api {
    type ProduceStream = Responses<ProduceResponse>;

    async fn publish(&self, request: Request<PublishRequest>) -> Answer<PublishResponse> {
        let part = parse::parts(vec![request.into_inner().part.unwrap_or_default()]).map_err(invalid)?.remove(0);
        let results = results(self.0.act(None, Action::Publish(part)).await?)?;
        Ok(Response::new(PublishResponse {
            placements: results.into_iter().flat_map(|result| result.placements).collect(),
        }))
    }

    async fn open_producer(&self, _: Request<OpenProducerRequest>) -> Answer<OpenProducerResponse> {
        match self.0.commit(Command::OpenProducer).await? {
            Reply::Producer(producer_id) => Ok(Response::new(OpenProducerResponse { producer_id })),
            other => Err(unexpected(other)),
        }
    }

    async fn produce(&self, request: Request<Streaming<ProduceRequest>>) -> Answer<Self::ProduceStream> {
        let (cluster, mut batches) = (self.0.clone(), request.into_inner());
        self.stream(async_stream::try_stream! {
            let (mut unconfirmed, mut more) = (FuturesOrdered::new(), true);
            loop {
                let has_room = unconfirmed.len() < limits::UNCONFIRMED_BATCHES;
                let event = tokio::select! {
                    biased;
                    Some(response) = unconfirmed.next() => Event::Committed(response),
                    batch = batches.message(), if more && has_room => Event::Received(batch),
                    else => break,
                };
                match event {
                    Event::Committed(response) => yield response?,
                    Event::Received(batch) => match batch? {
                        Some(batch) => unconfirmed.push_back(submit(&cluster, batch).await?),
                        None => more = false,
                    },
                }
            }
        })
    }
}

enum Event {
    Committed(Result<ProduceResponse, Status>),
    Received(Result<Option<ProduceRequest>, Status>),
}

/// Returns once the batch is admitted, with the wait for its commit.
async fn submit(
    cluster: &Arc<Cluster>,
    batch: ProduceRequest,
) -> Result<BoxFuture<'static, Result<ProduceResponse, Status>>, Status> {
    let ProduceRequest { producer_id: producer, sequence, confirmed, parts } = batch;
    let parts = parse::parts(parts).map_err(invalid)?;
    let committed = cluster.submit(&Command::Produce { producer, sequence, confirmed, parts }).await?;
    Ok(Box::pin(async move { Ok(ProduceResponse { sequence, results: results(committed.await?.1)? }) }))
}
