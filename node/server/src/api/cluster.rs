use futures::{StreamExt, TryStreamExt};
use latchq_machine::{self as machine, Action};
use latchq_proto::v1::cluster_service_server::ClusterService;
use latchq_proto::v1::*;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status};

use super::calls::collect;
use super::status::{invalid, unavailable, with_reason};
use super::{Answer, Api, Responses, parse, render};
use crate::cluster::membership;
use crate::observe::{doctor, survey};
use crate::peer::{Denial, MembershipRequest};

fn node_name(name: String) -> Result<String, Status> {
    parse::name("node", name).map_err(invalid)
}

impl Api {
    /// Returns the leader's name.
    async fn ask_leader(&self, request: MembershipRequest) -> Result<String, Status> {
        self.node.group.catch_up().await?;
        membership::ask_leader(&self.node, request)
            .await
            .map_err(|denial| match denial {
                Denial::NotYet(why) => unavailable(why),
                Denial::Unknown(why) => with_reason(Code::NotFound, "UNKNOWN_NAME", why),
                Denial::Refused(why) => with_reason(Code::FailedPrecondition, "NEEDED_FOR_QUORUM", why),
            })
    }
}

#[tonic::async_trait]
impl ClusterService for Api {
    type BackupStream = Responses<BackupResponse>;

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        self.open(request)?;
        Ok(Response::new(survey::status(&self.node).await))
    }

    async fn diagnose(&self, request: Request<DiagnoseRequest>) -> Answer<DiagnoseResponse> {
        let request = self.open(request)?;
        let hold_age = parse::duration("age of a hold", request.hold_age_ms).map_err(invalid)?;
        Ok(Response::new(doctor::diagnose(&self.observer, hold_age).await))
    }

    async fn remove_node(&self, request: Request<RemoveNodeRequest>) -> Answer<RemoveNodeResponse> {
        let request = self.open(request)?;
        self.ask_leader(MembershipRequest::Remove(node_name(request.node)?))
            .await?;
        Ok(Response::new(RemoveNodeResponse {}))
    }

    async fn transfer_leader(&self, request: Request<TransferLeaderRequest>) -> Answer<TransferLeaderResponse> {
        let request = self.open(request)?;
        let to = if request.node.is_empty() {
            None
        } else {
            Some(node_name(request.node)?)
        };
        let leader = self.ask_leader(MembershipRequest::Transfer(to)).await?;
        Ok(Response::new(TransferLeaderResponse { leader }))
    }

    async fn can_stop(&self, request: Request<CanStopRequest>) -> Answer<CanStopResponse> {
        let request = self.open(request)?;
        self.ask_leader(MembershipRequest::CanStop(node_name(request.node)?))
            .await?;
        Ok(Response::new(CanStopResponse {}))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Answer<Self::BackupStream> {
        let (caller, _) = self.admit(request)?;
        let group = self.node.group.clone();
        group.catch_up().await?;
        let archive = async move {
            let files = group.take_snapshot().await?;
            // A backup of damaged files would be found out only when it is needed.
            let files = tokio::task::spawn_blocking(|| files.verify().map(|()| files)).await??;
            let total_bytes = files.bytes()?;
            std::io::Result::Ok(
                ReceiverStream::new(files.archive()).map_ok(move |data| BackupResponse { data, total_bytes }),
            )
        };
        let failed = |error| {
            with_reason(
                Code::DataLoss,
                "BACKUP_FAILED",
                format!("this node cannot make a backup: {error}"),
            )
        };
        self.stream(
            &caller,
            futures::stream::once(archive)
                .try_flatten()
                .map(move |piece| piece.map_err(failed)),
        )
    }

    async fn list_pools(&self, request: Request<ListPoolsRequest>) -> Answer<ListPoolsResponse> {
        self.open(request)?;
        self.node.group.catch_up().await?;
        let mut pools = collect(self.node.pools().map(render::pool)).await;
        pools.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Response::new(ListPoolsResponse { pools }))
    }

    async fn set_pool(&self, request: Request<SetPoolRequest>) -> Answer<SetPoolResponse> {
        let SetPoolRequest {
            request_id,
            worker,
            change,
            reset,
        } = self.open(request)?;
        let PoolOverride {
            consumer,
            min,
            max,
            idle_timeout_ms,
        } = change.unwrap_or_default();
        let action = Action::SetPool {
            worker: parse::name("worker", worker).map_err(invalid)?,
            consumer: (!consumer.is_empty())
                .then(|| parse::name("consumer", consumer))
                .transpose()
                .map_err(invalid)?,
            reset,
            change: machine::PoolOverride {
                min,
                max,
                idle_timeout: parse::duration("idle timeout", idle_timeout_ms).map_err(invalid)?,
            },
        };
        self.act(request_id, action).await?;
        Ok(Response::new(SetPoolResponse {}))
    }
}
