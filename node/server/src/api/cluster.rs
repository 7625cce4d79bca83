use futures::{StreamExt, TryStreamExt};
use latchq_machine::{self as machine, Action};
use latchq_proto::v1::cluster_service_server::ClusterService;
use latchq_proto::v1::*;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status};

use super::status::{invalid, unavailable, with_reason};
use super::{Answer, Api, Responses, parse, render, survey};
use crate::doctor;
use crate::membership::{self, Petition, Ruling};

impl Api {
    /// Returns the leader's name.
    async fn petition(&self, petition: Petition) -> Result<String, Status> {
        self.0.catch_up().await?;
        let leader = self
            .0
            .leader
            .borrow()
            .clone()
            .ok_or_else(|| unavailable("the leader has changed"))?;
        let ruling = match leader.id == self.0.id {
            true => membership::rule(self.0.clone(), petition).await,
            false => self
                .0
                .links
                .to(leader.id, &leader.member)
                .petition(petition)
                .await
                .map_err(|status| unavailable(status.message()))?,
        };
        match ruling {
            Ruling::Granted(leader) => Ok(leader),
            Ruling::NotYet(why) => Err(unavailable(why)),
            Ruling::Unknown(why) => Err(with_reason(Code::NotFound, "UNKNOWN_NAME", why)),
            Ruling::Refused(why) => Err(with_reason(Code::FailedPrecondition, "NEEDED_FOR_QUORUM", why)),
        }
    }
}

#[tonic::async_trait]
impl ClusterService for Api {
    type BackupStream = Responses<BackupResponse>;

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        self.admit(request)?;
        Ok(Response::new(survey::status(&self.0).await))
    }

    async fn diagnose(&self, request: Request<DiagnoseRequest>) -> Answer<DiagnoseResponse> {
        let hold_age = parse::duration("age of a hold", self.admit(request)?.1.hold_age_ms).map_err(invalid)?;
        Ok(Response::new(
            doctor::diagnose(&self.0, survey::status(&self.0).await, hold_age).await,
        ))
    }

    async fn remove_node(&self, request: Request<RemoveNodeRequest>) -> Answer<RemoveNodeResponse> {
        self.petition(Petition::Remove(
            parse::name("node", self.admit(request)?.1.node).map_err(invalid)?,
        ))
        .await?;
        Ok(Response::new(RemoveNodeResponse {}))
    }

    async fn transfer_leader(&self, request: Request<TransferLeaderRequest>) -> Answer<TransferLeaderResponse> {
        let node = Some(self.admit(request)?.1.node)
            .filter(|node| !node.is_empty())
            .map(|node| parse::name("node", node));
        Ok(Response::new(TransferLeaderResponse {
            leader: self
                .petition(Petition::Transfer(node.transpose().map_err(invalid)?))
                .await?,
        }))
    }

    async fn can_stop(&self, request: Request<CanStopRequest>) -> Answer<CanStopResponse> {
        self.petition(Petition::CanStop(
            parse::name("node", self.admit(request)?.1.node).map_err(invalid)?,
        ))
        .await?;
        Ok(Response::new(CanStopResponse {}))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Answer<Self::BackupStream> {
        let (cluster, (caller, _)) = (self.0.clone(), self.admit(request)?);
        cluster.catch_up().await?;
        let archive = async move {
            let files = cluster.state.take_snapshot().await?.snapshot;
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
        self.admit(request)?;
        let mut pools: Vec<_> = self
            .0
            .read(|machine| Ok(machine.workers().map(render::pool).collect()))
            .await?;
        pools.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Response::new(ListPoolsResponse { pools }))
    }

    async fn set_pool(&self, request: Request<SetPoolRequest>) -> Answer<SetPoolResponse> {
        let SetPoolRequest {
            request_id,
            worker,
            change,
            reset,
        } = self.admit(request)?.1;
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
        self.0.act(request_id, action).await?;
        Ok(Response::new(SetPoolResponse {}))
    }
}
