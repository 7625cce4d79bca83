//! Who is calling, and what each call needs of them.

use std::sync::Arc;

use latchq_limits as limits;
use latchq_proto::reason;
use latchq_proto::release::Introduction;
use latchq_proto::v1::*;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Status, Streaming};

use super::status::with_reason;
use super::{Api, parse};
use crate::credentials::{Role, Token};

/// The reason of every refusal for a role or a prefix.
pub(super) const DENIED: &str = "DENIED";

const PUBLISH: &[Role] = &[Role::Publish];
const CONSUME: &[Role] = &[Role::Consume];
const READ: &[Role] = &[Role::ReadOnly];
/// A worker may see why it gets nothing.
const WATCH: &[Role] = &[Role::ReadOnly, Role::Consume];
const OPERATE: &[Role] = &[];

/// `None` on a node with no credentials, where anyone may do anything.
#[derive(Clone)]
pub(crate) struct Caller(pub Option<Arc<Token>>);

impl Api {
    /// Every call starts here.
    pub fn admit<T: Guarded>(&self, request: Request<T>) -> Result<(Caller, T), Status> {
        check_release(request.metadata())?;
        let secret = request
            .metadata()
            .get("authorization")
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let caller = match (&self.node.credentials, secret) {
            (None, _) => Caller(None),
            (Some(credentials), Some(secret)) => Caller(Some(credentials.find(secret).ok_or_else(unknown_token)?)),
            (Some(_), None) => {
                return Err(with_reason(
                    Code::Unauthenticated,
                    "NO_TOKEN",
                    "this cluster needs a token; give --token-file or LATCHQ_TOKEN",
                ));
            }
        };
        let mut request = request.into_inner();
        request.guard(&caller)?;
        Ok((caller, request))
    }

    /// [`Self::admit`], for a call whose answer is the same for every caller that may make it.
    pub fn open<T: Guarded>(&self, request: Request<T>) -> Result<T, Status> {
        let (_, request) = self.admit(request)?;
        Ok(request)
    }

    /// Resolves when the caller's token is revoked or changed.
    pub(super) fn revoked(&self, caller: &Caller) -> impl Future<Output = Status> + use<> {
        let tokens = self
            .node
            .credentials
            .as_ref()
            .map(|credentials| credentials.tokens.subscribe());
        let watched = tokens.zip(caller.0.clone());
        async move {
            let Some((mut tokens, token)) = watched else {
                return std::future::pending().await;
            };
            drop(
                tokens
                    .wait_for(|tokens| tokens.get(&token.sha256) != Some(&token))
                    .await,
            );
            unknown_token()
        }
    }
}

/// A caller that names no release is a plain gRPC client, or the library of 0.1.0. Both speak the first protocol.
fn check_release(headers: &MetadataMap) -> Result<(), Status> {
    let Some(library) = Introduction::of_caller(headers) else {
        return Ok(());
    };
    let node = Introduction::own();
    let too_old = if library.is_too_old_for(&node) {
        "the library"
    } else if node.is_too_old_for(&library) {
        "the nodes"
    } else {
        return Ok(());
    };
    let message = format!(
        "client library {} cannot work with this node's latchq {}; upgrade {too_old}",
        library.release, node.release
    );
    Err(with_reason(Code::FailedPrecondition, reason::RELEASE_MISMATCH, message))
}

fn unknown_token() -> Status {
    with_reason(
        Code::Unauthenticated,
        "UNKNOWN_TOKEN",
        "the token is unknown, or has been revoked",
    )
}

impl Caller {
    fn deny(&self, why: std::fmt::Arguments<'_>) -> Result<(), Status> {
        self.0.as_ref().map_or(Ok(()), |token| {
            Err(with_reason(
                Code::PermissionDenied,
                DENIED,
                format!("token {} {why}", token.name),
            ))
        })
    }

    /// `operate` stands in for any role.
    fn has(&self, any_of: &[Role]) -> Result<&Self, Status> {
        let suffices = |role: &Role| *role == Role::Operate || any_of.contains(role);
        if self.0.as_ref().is_some_and(|token| !token.roles.iter().any(suffices)) {
            self.deny(format_args!(
                "lacks the role {}",
                any_of.first().unwrap_or(&Role::Operate).word()
            ))?;
        }
        Ok(self)
    }

    /// Whether it reaches a queue, a topic or a named latch. No prefix matches the empty name, which is the cluster's.
    pub fn sees(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|token| {
            token.prefixes.is_empty() || token.prefixes.iter().any(|prefix| name.starts_with(prefix))
        })
    }

    /// A consumer's or a worker's latch may stop any queue.
    pub fn sees_target(&self, target: Option<&Target>) -> bool {
        self.sees(scope(target))
    }

    fn on(&self, name: &str) -> Result<&Self, Status> {
        if !self.sees(name) {
            let prefixes = self
                .0
                .iter()
                .flat_map(|token| token.prefixes.clone())
                .collect::<Vec<_>>()
                .join(" or ");
            self.deny(format_args!(
                "reaches only queues, topics and named latches whose names start with {prefixes}"
            ))?;
        }
        Ok(self)
    }

    fn on_targets<'a>(&self, targets: impl IntoIterator<Item = &'a Target>) -> Result<&Self, Status> {
        targets
            .into_iter()
            .try_fold(self, |caller, target| caller.on(scope(Some(target))))
    }

    /// The history names the token, whoever the caller says that it is.
    fn sign(&self, owner: &mut String) -> &Self {
        if let Some(token) = &self.0 {
            owner.clone_from(&token.name);
        }
        self
    }

    /// A hold is named after the person, so that colleagues who share a token do not release each other's.
    /// Call it before [`Self::sign`] replaces the owner.
    fn default_hold(&self, owner: &str) -> String {
        let token = self.0.as_ref().map_or("", |token| token.name.as_str());
        limits::to_name(
            [owner, token]
                .into_iter()
                .find(|name| !name.is_empty())
                .unwrap_or(parse::ANONYMOUS),
        )
    }

    pub fn may_publish_to(&self, destination: Option<&part::Destination>) -> Result<&Self, Status> {
        match destination {
            Some(part::Destination::Queue(name) | part::Destination::Topic(name)) => self.has(PUBLISH)?.on(name),
            None => self.has(PUBLISH),
        }
    }

    fn may_publish<'a>(&self, parts: impl IntoIterator<Item = &'a Part>) -> Result<&Self, Status> {
        parts
            .into_iter()
            .try_fold(self, |caller, part| caller.may_publish_to(part.destination.as_ref()))
    }

    pub fn may_settle(&self, settlements: &[Settlement]) -> Result<&Self, Status> {
        self.may_publish(settlements.iter().flat_map(|settlement| &settlement.follow_ups))
    }

    pub fn may_subscribe(&self, subscriptions: &[Subscription]) -> Result<&Self, Status> {
        let mut names = subscriptions
            .iter()
            .flat_map(|subscription| subscription.latches.iter().chain([&subscription.queue]));
        names.try_fold(self, |caller, name| caller.on(name))
    }
}

fn scope(target: Option<&Target>) -> &str {
    target
        .filter(|target| matches!(target.kind(), TargetKind::Queue | TargetKind::Latch))
        .map_or("", |target| &target.name)
}

/// A request that any token may make.
pub(crate) struct WhoAmI;

pub(crate) trait Guarded {
    fn guard(&mut self, caller: &Caller) -> Result<(), Status>;
}

macro_rules! guards {
    ($caller:ident, $request:ident; $($kind:ty => $check:expr,)*) => {$(
        impl Guarded for $kind {
            fn guard(&mut self, $caller: &Caller) -> Result<(), Status> {
                #[allow(unused_variables)]
                let $request = self;
                let _: &Caller = $check;
                Ok(())
            }
        }
    )*};
}

guards! { caller, request;
    PublishRequest => caller.has(PUBLISH)?.may_publish(&request.part)?,
    OpenProducerRequest => caller.has(PUBLISH)?,
    Streaming<ProduceRequest> => caller.has(PUBLISH)?,
    Streaming<WorkRequest> => caller.has(CONSUME)?,
    ReceiveRequest => caller.has(CONSUME)?.may_subscribe(request.subscription.as_slice())?,
    ExtendRequest => caller.has(CONSUME)?,
    SettleRequest => caller.has(CONSUME)?.may_publish(&request.follow_ups)?,
    LeaveRequest => caller.has(CONSUME)?.may_settle(&request.settlements)?,

    PauseRequest => {
        if request.hold.is_empty() {
            request.hold = caller.default_hold(&request.owner);
        }
        caller.has(OPERATE)?.on_targets(&request.targets)?.sign(&mut request.owner)
    },
    ResumeRequest => {
        if request.holds.is_empty() {
            request.holds.push(caller.default_hold(&request.owner));
        }
        caller.has(OPERATE)?.on_targets(&request.targets)?.sign(&mut request.owner)
    },
    WatchDrainRequest => caller.has(READ)?.on_targets(&request.targets)?,
    CreateLatchRequest => caller.has(CONSUME)?.on(&request.latch)?.sign(&mut request.owner),
    ArriveRequest => caller.has(CONSUME)?.on(&request.latch)?.sign(&mut request.owner),
    OpenLatchRequest => caller.has(OPERATE)?.on_targets(&request.target)?.sign(&mut request.owner),
    ResetLatchRequest => caller.has(OPERATE)?.on(&request.latch)?.sign(&mut request.owner),
    DeleteLatchRequest => caller.has(OPERATE)?.on(&request.latch)?.sign(&mut request.owner),
    GetLatchRequest => caller.has(WATCH)?.on_targets(&request.target)?,
    WatchLatchRequest => caller.has(WATCH)?.on_targets(&request.target)?,
    ListLatchesRequest => caller.has(READ)?,
    GetHistoryRequest => caller.has(READ)?.on_targets(&request.target)?,

    ListQueuesRequest => caller.has(READ)?,
    GetQueueRequest => caller.has(WATCH)?.on(&request.queue)?,
    SetQueueRequest => caller.has(OPERATE)?.on(&request.queue)?,
    PeekQueueRequest => caller.has(READ)?.on(&request.queue)?,
    StartJobRequest => caller.has(OPERATE)?.on(&request.queue)?,
    WaitJobRequest => caller.has(READ)?,
    SummarizeDeadRequest => caller.has(READ)?.on(&request.queue)?,
    ListDeadRequest => caller.has(READ)?.on(&request.queue)?,
    ListTopicsRequest => caller.has(READ)?,
    SubscribeRequest => caller.has(OPERATE)?.on(&request.topic)?.on(&request.queue)?,
    UnsubscribeRequest => caller.has(OPERATE)?.on(&request.topic)?.on(&request.queue)?,
    DeleteTopicRequest => caller.has(OPERATE)?.on(&request.topic)?,

    WhoAmI => caller,
    GetStatusRequest => caller.has(READ)?,
    CanStopRequest => caller.has(READ)?,
    DiagnoseRequest => caller.has(READ)?.on("")?,
    ListPoolsRequest => caller.has(READ)?.on("")?,
    SetPoolRequest => caller.has(OPERATE)?.on("")?,
    RemoveNodeRequest => caller.has(OPERATE)?.on("")?,
    TransferLeaderRequest => caller.has(OPERATE)?.on("")?,
    BackupRequest => caller.has(OPERATE)?.on("")?,
}
