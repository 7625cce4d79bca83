use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, TryStreamExt};
use latchq_limits as limits;
use latchq_machine::{self as machine, Action, Arming, Machine, Reply, Revision};
use latchq_proto::v1::latch_service_server::LatchService;
use latchq_proto::v1::*;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Request, Response, Status};

use super::calls::collect;
use super::status::{invalid, unexpected, with_reason};
use super::{Answer, Api, Responses, parse, render};
use crate::cluster::ThisNode;
use crate::group::{Group, GroupError};

/// How often a drain that is still waiting says what for.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const RUNNING_SHOWN: usize = 100;
/// A watch's cursor is moved past this many events of other latches, so that it never falls off the history.
const SKIPPED_EVENTS: u64 = 1000;

/// Waits for the next entry, or a while. Fails if this node has lost the cluster, and so would never hear of one.
async fn next_change(
    applied: &mut tokio::sync::watch::Receiver<u64>,
    leaderless: impl Future<Output = GroupError>,
    longest: Duration,
) -> Result<(), Status> {
    tokio::select! {
        biased;
        no_quorum = leaderless => Err(no_quorum.into()),
        _ = applied.changed() => Ok(()),
        () = sleep(longest) => Ok(()),
    }
}

/// Whether the cluster's history has reached a revision. If it has, so has this node's by the time that this returns.
async fn has_reached(group: &Group, revision: Revision) -> Result<bool, GroupError> {
    if group.view(Machine::revision) < revision {
        group.catch_up().await?;
    }
    Ok(group.view(Machine::revision) >= revision)
}

/// The states of a drain, up to the first that is final.
fn follow_drain(
    node: Arc<ThisNode>,
    targets: Vec<machine::Target>,
    hold: String,
    revision: Revision,
) -> impl Stream<Item = Result<Drain, Status>> {
    async_stream::try_stream! {
        if !has_reached(&node.group, revision).await? {
            Err(invalid("no pause has that revision"))?;
        }
        let mut applied = node.group.watch_applied();
        let mut leaderless = std::pin::pin!(node.group.leaderless());
        let mut report_at = Instant::now();
        loop {
            let report = node.group.view(|machine| {
                let drain = machine.drain(&targets, &hold, revision);
                let is_due = !matches!(drain, machine::Drain::Waiting(_)) || Instant::now() >= report_at;
                is_due.then(|| render::drain(drain, machine.running(&targets, RUNNING_SHOWN), node.clock.now()))
            });
            if let Some(drain) = report {
                let is_final = drain.state() != DrainState::Waiting;
                yield drain;
                if is_final {
                    break;
                }
                report_at = Instant::now() + PROGRESS_INTERVAL;
            }
            next_change(&mut applied, &mut leaderless, PROGRESS_INTERVAL).await?;
        }
    }
}

/// A latch's events after the revision `seen`, without end.
fn follow_latch(
    group: Arc<Group>,
    target: machine::Target,
    mut seen: Revision,
) -> impl Stream<Item = Result<WatchLatchResponse, Status>> {
    async_stream::try_stream! {
        let mut applied = group.watch_applied();
        let mut leaderless = std::pin::pin!(group.leaderless());
        let mut sent: Option<Revision> = None;
        loop {
            let response = events_after(&group, &target, seen)?;
            seen = Revision(response.revision);
            if !response.events.is_empty() || sent.is_none_or(|sent| seen >= sent + SKIPPED_EVENTS) {
                sent = Some(seen);
                yield response;
            }
            next_change(&mut applied, &mut leaderless, limits::MAX_DURATION).await?;
        }
    }
}

fn events_after(group: &Group, target: &machine::Target, seen: Revision) -> Result<WatchLatchResponse, Status> {
    let response = group.view(|machine| {
        machine.events_after(seen).map(|events| WatchLatchResponse {
            events: events
                .filter(|(_, event)| event.target == *target)
                .map(render::event)
                .collect(),
            revision: machine.revision().0,
        })
    });
    response.ok_or_else(|| {
        with_reason(
            Code::OutOfRange,
            "HISTORY_GONE",
            "the watch fell behind the latch history, and would miss changes",
        )
    })
}

fn parse_pause(request: PauseRequest) -> Result<machine::Pause, String> {
    let owner = parse::owner(request.owner)?;
    if request.for_ms == Some(0) {
        return Err("a hold cannot last for no time".to_owned());
    }
    Ok(machine::Pause {
        targets: parse::targets(request.targets)?,
        hold: parse::name("hold", request.hold)?,
        owner,
        reason: parse::text("reason", request.reason)?,
        lasts: parse::duration("hold's time", request.for_ms)?,
        renew: request.renew,
    })
}

impl Api {
    /// Returns the history's revision afterwards, and whether anything changed.
    async fn change_latches(&self, id: Option<RequestId>, action: Action) -> Result<(Revision, bool), Status> {
        match self.act(id, action).await? {
            Reply::LatchesChanged { revision, changed } => Ok((revision, changed)),
            other => Err(unexpected(other)),
        }
    }

    /// Changes one named latch, and returns it as it is afterwards.
    async fn change_named(
        &self,
        id: Option<RequestId>,
        latch: String,
        owner: String,
        action: impl FnOnce(String, String) -> Action,
    ) -> Result<Option<Latch>, Status> {
        let latch = parse::name("latch", latch).map_err(invalid)?;
        let by = parse::owner(owner).map_err(invalid)?;
        let target = machine::Target::named(&latch);
        self.change_latches(id, action(latch, by)).await?;
        Ok(Some(self.latch_now(&target)))
    }

    fn latch_now(&self, target: &machine::Target) -> Latch {
        render::latch(self.node.group.view(|machine| machine.latch_view(target)))
    }
}

#[tonic::async_trait]
impl LatchService for Api {
    type WatchDrainStream = Responses<WatchDrainResponse>;
    type WatchLatchStream = Responses<WatchLatchResponse>;

    async fn pause(&self, request: Request<PauseRequest>) -> Answer<PauseResponse> {
        let request = self.open(request)?;
        let id = request.request_id;
        let no_wait = request.no_wait;
        let longest = request.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let pause = parse_pause(request).map_err(invalid)?;
        let (revision, _) = self.change_latches(id, Action::Pause(pause.clone())).await?;
        let mut drain = None;
        if !no_wait {
            let states = follow_drain(self.node.clone(), pause.targets, pause.hold, revision);
            timeout(longest, states.map_ok(|state| drain = Some(state)).try_collect::<()>())
                .await
                .unwrap_or(Ok(()))?;
        }
        Ok(Response::new(PauseResponse {
            revision: revision.0,
            drain,
        }))
    }

    async fn watch_drain(&self, request: Request<WatchDrainRequest>) -> Answer<Self::WatchDrainStream> {
        let (caller, request) = self.admit(request)?;
        let targets = parse::targets(request.targets).map_err(invalid)?;
        let states = follow_drain(self.node.clone(), targets, request.hold, Revision(request.revision));
        self.stream(
            &caller,
            states.map_ok(|drain| WatchDrainResponse { drain: Some(drain) }),
        )
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Answer<ResumeResponse> {
        let request = self.open(request)?;
        let targets = parse::targets(request.targets).map_err(invalid)?;
        let by = parse::owner(request.owner).map_err(invalid)?;
        let holds = Vec::from_iter(parse::names("hold", request.holds, limits::MAX_HOLDS).map_err(invalid)?);
        let (_, changed) = self
            .change_latches(
                request.request_id,
                Action::Resume {
                    targets: targets.clone(),
                    holds,
                    by,
                },
            )
            .await?;
        Ok(Response::new(ResumeResponse {
            latches: targets.iter().map(|target| self.latch_now(target)).collect(),
            changed,
        }))
    }

    async fn create_latch(&self, request: Request<CreateLatchRequest>) -> Answer<CreateLatchResponse> {
        let CreateLatchRequest {
            request_id,
            latch,
            parties,
            open_after_ms,
            owner,
        } = self.open(request)?;
        let parties = parse::names("party", parties, limits::MAX_HOLDS).map_err(invalid)?;
        let arming = Arming {
            parties,
            open_after: parse::duration("latch's timer", open_after_ms).map_err(invalid)?,
        };
        let latch = self
            .change_named(request_id, latch, owner, |latch, by| Action::CreateLatch {
                latch,
                arming,
                by,
            })
            .await?;
        Ok(Response::new(CreateLatchResponse { latch }))
    }

    async fn open_latch(&self, request: Request<OpenLatchRequest>) -> Answer<OpenLatchResponse> {
        let request = self.open(request)?;
        let target = parse::target(request.target).map_err(invalid)?;
        let by = parse::owner(request.owner).map_err(invalid)?;
        if !matches!(target.kind, machine::TargetKind::Named | machine::TargetKind::Cluster) {
            return Err(invalid(format!(
                "{target} has no start hold to open; resume it instead"
            )));
        }
        self.change_latches(
            request.request_id,
            Action::OpenLatch {
                target: target.clone(),
                by,
            },
        )
        .await?;
        Ok(Response::new(OpenLatchResponse {
            latch: Some(self.latch_now(&target)),
        }))
    }

    async fn arrive(&self, request: Request<ArriveRequest>) -> Answer<ArriveResponse> {
        let ArriveRequest {
            request_id,
            latch,
            party,
            owner,
        } = self.open(request)?;
        let party = parse::name("party", party).map_err(invalid)?;
        let latch = self
            .change_named(request_id, latch, owner, |latch, by| Action::Arrive {
                latch,
                party,
                by,
            })
            .await?;
        Ok(Response::new(ArriveResponse { latch }))
    }

    async fn reset_latch(&self, request: Request<ResetLatchRequest>) -> Answer<ResetLatchResponse> {
        let ResetLatchRequest {
            request_id,
            latch,
            owner,
        } = self.open(request)?;
        let latch = self
            .change_named(request_id, latch, owner, |latch, by| Action::ResetLatch { latch, by })
            .await?;
        Ok(Response::new(ResetLatchResponse { latch }))
    }

    async fn delete_latch(&self, request: Request<DeleteLatchRequest>) -> Answer<DeleteLatchResponse> {
        let DeleteLatchRequest {
            request_id,
            latch,
            owner,
        } = self.open(request)?;
        self.change_named(request_id, latch, owner, |latch, by| Action::DeleteLatch { latch, by })
            .await?;
        Ok(Response::new(DeleteLatchResponse {}))
    }

    async fn get_latch(&self, request: Request<GetLatchRequest>) -> Answer<GetLatchResponse> {
        let target = parse::target(self.open(request)?.target).map_err(invalid)?;
        let (latch, revision) = self
            .read(|machine| Ok((machine.latch(&target)?, machine.revision())))
            .await?;
        Ok(Response::new(GetLatchResponse {
            latch: Some(render::latch(latch)),
            revision: revision.0,
        }))
    }

    async fn list_latches(&self, request: Request<ListLatchesRequest>) -> Answer<ListLatchesResponse> {
        let (caller, _) = self.admit(request)?;
        self.node.group.catch_up().await?;
        let mut latches = collect(self.node.group.latches().map(render::latch)).await;
        latches.retain(|latch| caller.sees_target(latch.target.as_ref()));
        Ok(Response::new(ListLatchesResponse { latches }))
    }

    async fn watch_latch(&self, request: Request<WatchLatchRequest>) -> Answer<Self::WatchLatchStream> {
        let (caller, WatchLatchRequest { target, after_revision }) = self.admit(request)?;
        let target = parse::target(target).map_err(invalid)?;
        let after_revision = Revision(after_revision);
        if self.read(|machine| Ok(machine.revision())).await? < after_revision {
            return Err(invalid("the history has not reached that revision"));
        }
        self.stream(&caller, follow_latch(self.node.group.clone(), target, after_revision))
    }

    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Answer<GetHistoryResponse> {
        let (caller, GetHistoryRequest { target, limit }) = self.admit(request)?;
        let target = target
            .map(|target| parse::target(Some(target)))
            .transpose()
            .map_err(invalid)?;
        let read = self.read(|machine| {
            let events = machine
                .events_newest_first()
                .filter(|(_, event)| target.as_ref().is_none_or(|target| *target == event.target));
            let mut events: Vec<_> = events
                .map(render::event)
                .filter(|event| caller.sees_target(event.target.as_ref()))
                .take(if limit == 0 { usize::MAX } else { limit as usize })
                .collect();
            events.reverse();
            // A deleted latch still has a history, but a misspelt name has neither.
            if let Some(target) = &target
                && events.is_empty()
            {
                machine.latch(target)?;
            }
            Ok(events)
        });
        Ok(Response::new(GetHistoryResponse { events: read.await? }))
    }
}
