//! The public gRPC services.

pub(crate) mod access;
mod calls;
mod cluster;
mod latches;
pub(crate) mod parse;
mod publish;
mod queues;
mod receive;
pub(crate) mod render;
pub(crate) mod sender;
mod settings;
pub(crate) mod status;
mod stored;
mod work;

use std::pin::pin;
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
use tonic_health::server::HealthReporter;

use crate::Error;
use crate::cluster::ThisNode;
use crate::group::Group;
use crate::observe::Observer;

type Answer<T> = Result<Response<T>, Status>;
type Responses<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub(crate) struct Api {
    pub node: Arc<ThisNode>,
    pub observer: Arc<Observer>,
}

impl Api {
    /// Ends a stream when its token is revoked, or when the node stops, so that its client moves on at once.
    fn stream<T: Send + 'static>(
        &self,
        caller: &access::Caller,
        responses: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Answer<Responses<T>> {
        let stopping = self.node.stopping.clone();
        let revoked = self.revoked(caller);
        Ok(Response::new(Box::pin(async_stream::stream! {
            let mut stopped = pin!(stopping.cancelled());
            let mut revoked = pin!(revoked);
            let mut responses = pin!(responses);
            loop {
                let response = tokio::select! {
                    biased;
                    status = &mut revoked => Some(Err(status)),
                    () = &mut stopped => Some(Err(status::stopping())),
                    response = responses.next() => response,
                };
                let Some(response) = response else { break };
                let failed = response.is_err();
                yield response;
                if failed {
                    break;
                }
            }
        })))
    }
}

async fn report_health(group: Arc<Group>, health: HealthReporter) -> Result<(), Error> {
    let mut was_ready = false;
    loop {
        if group.is_ready() != was_ready {
            was_ready = !was_ready;
            let status = if was_ready {
                ServingStatus::Serving
            } else {
                ServingStatus::NotServing
            };
            health.set_service_status("", status).await;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

pub(crate) fn routes(api: Api, duties: &mut JoinSet<Result<(), Error>>) -> Result<Routes, Error> {
    let (health, health_service) = tonic_health::server::health_reporter();
    futures::FutureExt::now_or_never(health.set_service_status("", ServingStatus::NotServing));
    duties.spawn(report_health(api.node.group.clone(), health));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(latchq_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(health_service)
        .add_service(reflection().build_v1().map_err(Error::internal)?)
        .add_service(reflection().build_v1alpha().map_err(Error::internal)?)
        .add_service(PublishServiceServer::new(api.clone()).max_decoding_message_size(limits::MAX_REQUEST_BYTES))
        .add_service(WorkServiceServer::new(api.clone()).max_decoding_message_size(limits::MAX_REQUEST_BYTES))
        .add_service(LatchServiceServer::new(api.clone()).max_decoding_message_size(limits::MAX_ADMIN_REQUEST_BYTES))
        .add_service(QueueServiceServer::new(api.clone()).max_decoding_message_size(limits::MAX_ADMIN_REQUEST_BYTES))
        .add_service(ClusterServiceServer::new(api).max_decoding_message_size(limits::MAX_ADMIN_REQUEST_BYTES)))
}
