//! The public gRPC services.

mod cluster;
mod latches;
mod parse;
mod publish;
mod queues;
mod render;
pub(crate) mod status;
mod stored;
mod work;

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use latchq_limits as limits;
use latchq_proto::v1::cluster_service_server::ClusterServiceServer;
use latchq_proto::v1::latch_service_server::LatchServiceServer;
use latchq_proto::v1::publish_service_server::PublishServiceServer;
use latchq_proto::v1::queue_service_server::QueueServiceServer;
use latchq_proto::v1::work_service_server::WorkServiceServer;
use tokio::task::JoinSet;
use tonic::service::Routes;
use tonic::{Response, Status};
use tonic_health::ServingStatus;

use crate::Error;
use crate::cluster::Cluster;

type Answer<T> = Result<Response<T>, Status>;
type Responses<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
struct Api(Arc<Cluster>);

impl Api {
    /// Ends a stream when the node stops, so that its client moves on at once.
    fn stream<T: Send + 'static>(
        &self,
        responses: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Answer<Responses<T>> {
        let stopping = self.0.stopping.clone();
        let responses = responses.take_until(stopping.clone().cancelled_owned());
        let farewell = futures::stream::once(async move {
            stopping.is_cancelled().then(|| Err(status::unavailable("this node is stopping")))
        });
        Ok(Response::new(responses.chain(farewell.filter_map(std::future::ready)).boxed()))
    }
}

pub(crate) fn routes(cluster: Arc<Cluster>, duties: &mut JoinSet<Result<(), Error>>) -> Result<Routes, Error> {
    let (health, health_service) = tonic_health::server::health_reporter();
    let mut leader = cluster.leader.subscribe();
    duties.spawn(async move {
        loop {
            let status =
                if leader.borrow_and_update().is_some() { ServingStatus::Serving } else { ServingStatus::NotServing };
            health.set_service_status("", status).await;
            leader.changed().await.map_err(Error::new)?;
        }
    });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(latchq_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let api = Api(cluster);
    Ok(Routes::new(health_service)
        .add_service(reflection().build_v1().map_err(Error::new)?)
        .add_service(reflection().build_v1alpha().map_err(Error::new)?)
        .add_service(PublishServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(WorkServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(LatchServiceServer::new(api.clone()))
        .add_service(QueueServiceServer::new(api.clone()))
        .add_service(ClusterServiceServer::new(api)))
}
