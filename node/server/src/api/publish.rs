use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use latchq_limits as limits;
use latchq_machine::{Action, Command, ProducerId, Reply};
use latchq_proto::packed::PackedPart;
use latchq_proto::v1::publish_service_server::PublishService;
use latchq_proto::v1::*;
use tonic::{Request, Response, Status, Streaming};

use super::access::{Caller, DENIED};
use super::status::{invalid, unexpected};
use super::{Answer, Api, Responses, parse, render};
use crate::group::Group;

fn results(reply: Reply) -> Result<Vec<PartResult>, Status> {
    match reply {
        Reply::Published(replies) => Ok(replies.iter().map(render::part_result).collect()),
        other => Err(unexpected(other)),
    }
}

fn denied(status: Status) -> PartResult {
    let refusal = Refusal {
        code: status.code().into(),
        reason: DENIED.to_owned(),
        message: status.message().to_owned(),
    };
    PartResult {
        refusal: Some(refusal),
        ..Default::default()
    }
}

#[tonic::async_trait]
impl PublishService for Api {
    type ProduceStream = Responses<ProduceResponse>;

    async fn publish(&self, request: Request<PublishRequest>) -> Answer<PublishResponse> {
        let part = parse::parts(vec![self.open(request)?.part.unwrap_or_default()])
            .map_err(invalid)?
            .remove(0);
        let results = results(self.act(None, Action::Publish(part)).await?)?;
        Ok(Response::new(PublishResponse {
            placements: results.into_iter().flat_map(|result| result.placements).collect(),
        }))
    }

    async fn open_producer(&self, request: Request<OpenProducerRequest>) -> Answer<OpenProducerResponse> {
        self.open(request)?;
        let producer = ProducerId(rand::random());
        self.node.group.commit(Command::OpenProducer { producer }).await?;
        Ok(Response::new(OpenProducerResponse {
            producer_id: producer.0,
        }))
    }

    async fn produce(&self, request: Request<Streaming<ProduceRequest>>) -> Answer<Self::ProduceStream> {
        let (caller, mut batches) = self.admit(request)?;
        let group = self.node.group.clone();
        self.stream(
            &caller.clone(),
            async_stream::try_stream! {
                let mut unconfirmed = FuturesOrdered::new();
                let mut more = true;
                loop {
                    let has_room = unconfirmed.len() < limits::MAX_UNCONFIRMED_BATCHES;
                    let event = tokio::select! {
                        biased;
                        Some(response) = unconfirmed.next() => Event::Committed(response),
                        batch = batches.message(), if more && has_room => Event::Received(batch),
                        else => break,
                    };
                    match event {
                        Event::Committed(response) => yield response?,
                        Event::Received(batch) => match batch? {
                            Some(batch) => unconfirmed.push_back(submit(&group, &caller, batch).await?),
                            None => more = false,
                        },
                    }
                }
            },
        )
    }
}

enum Event {
    Committed(Result<ProduceResponse, Status>),
    Received(Result<Option<ProduceRequest>, Status>),
}

/// Returns once the batch is admitted, with the wait for its commit.
async fn submit(
    group: &Arc<Group>,
    caller: &Caller,
    batch: ProduceRequest,
) -> Result<BoxFuture<'static, Result<ProduceResponse, Status>>, Status> {
    let ProduceRequest {
        producer_id,
        sequence,
        confirmed,
        parts,
    } = batch;
    limits::check_count("parts in one batch", parts.len(), limits::MAX_BATCH_MESSAGES).map_err(invalid)?;
    let parts: Vec<_> = parts
        .into_iter()
        .map(PackedPart::split)
        .collect::<Result<_, _>>()
        .map_err(|error| invalid(error.to_string()))?;
    // A part that the token does not reach is refused alone, like one whose queue is full.
    let denials: Vec<_> = parts
        .iter()
        .map(|part| caller.may_publish_to(part.destination.as_ref()).err())
        .collect();
    let allowed = parts
        .into_iter()
        .zip(&denials)
        .filter_map(|(part, denial)| denial.is_none().then_some(part));
    let parts = parse::parts(allowed.collect::<Vec<_>>()).map_err(invalid)?;
    let committed = group
        .submit(&Command::Produce {
            producer: ProducerId(producer_id),
            sequence,
            confirmed,
            parts,
        })
        .await?;
    Ok(Box::pin(async move {
        let mut results = results(committed.await?.reply)?.into_iter();
        let results = denials
            .into_iter()
            .filter_map(|denial| denial.map(denied).or_else(|| results.next()));
        Ok(ProduceResponse {
            sequence,
            results: results.collect(),
        })
    }))
}
