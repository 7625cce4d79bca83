//! Consuming with plain calls: `Receive`, `Extend` and `Settle`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use latchq_limits as limits;
use latchq_machine::{self as machine, Command, Reply, Token, WorkerId};
use latchq_proto::v1::*;
use prost::Message as _;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use super::parse;
use super::sender::Sender;
use super::status::{invalid, stopping, unavailable};
use crate::cluster::ThisNode;
use crate::group::Group;
use crate::net::transit_limit::TransitLimit;

const DEFAULT_LEASE_MS: u64 = 30_000;
const DEFAULT_WORKER: &str = "unary";
/// A grant that this node may have learnt of later than this is renewed before it is returned. It is within the margin
/// that the leader adds to a lease.
const TOLERATED_LAG: Duration = Duration::from_millis(300);
/// A call never attaches again.
const ATTACHMENT: u64 = 1;

/// A call that has returned no messages. When it is dropped, any that were granted to it go back free of charge.
struct Waiting {
    sender: Sender,
    over: bool,
}

impl Waiting {
    fn leave(&self) -> Command {
        Command::Leave {
            worker: self.sender.worker,
            settlements: Vec::new(),
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if !self.over {
            self.sender.part_with(self.leave());
        }
    }
}

struct ParsedReceive {
    attach: machine::Attach,
    most: u32,
    wait: Duration,
}

fn parse_receive(request: ReceiveRequest) -> Result<ParsedReceive, String> {
    limits::check_count(
        "messages to receive",
        request.max_messages as usize,
        limits::MAX_PAGE_ITEMS,
    )?;
    let wait = Duration::from_millis(request.wait_ms);
    if wait > limits::MAX_RECEIVE_WAIT {
        return Err(format!(
            "the wait is {wait:?}; the limit is {:?}",
            limits::MAX_RECEIVE_WAIT
        ));
    }
    let attach = parse::attach(Attach {
        worker_id: rand::random(),
        attachment: ATTACHMENT,
        register: true,
        name: if request.worker.is_empty() {
            DEFAULT_WORKER.to_owned()
        } else {
            request.worker
        },
        lease_ms: if request.lease_ms == 0 {
            DEFAULT_LEASE_MS
        } else {
            request.lease_ms
        },
        subscriptions: vec![request.subscription.unwrap_or_default()],
        received_token: 0,
    })?;
    let most = request.max_messages.max(1);
    Ok(ParsedReceive { attach, most, wait })
}

pub(super) async fn receive(
    node: &ThisNode,
    request: ReceiveRequest,
    transit: &TransitLimit,
) -> Result<Vec<Received>, Status> {
    let ParsedReceive { attach, most, wait } = parse_receive(request).map_err(invalid)?;
    let group = &node.group;
    let worker = attach.worker;
    let renewal_interval = attach.lease / 3;
    let mut renewed = Instant::now();
    let deadline = renewed + wait;
    let mut waiting = Waiting {
        sender: Sender::new(group.clone(), &attach, Token::MIN),
        over: false,
    };
    group.commit(Command::Receive { attach, most }).await?;
    waiting.sender.listen();
    // To the caller, a registration that lapsed before it was given anything is a failure of the cluster.
    let retriable = |status: Status| unavailable(status.message());
    let granted = loop {
        let granted = waiting
            .sender
            .read(0, u64::MAX)
            .await
            .map_err(retriable)?
            .unwrap_or_default()
            .deliveries;
        if !granted.is_empty() || Instant::now() >= deadline {
            break granted;
        }
        tokio::select! {
            () = waiting.sender.woken.notified() => {}
            () = sleep_until(deadline) => {}
            () = node.stopping.cancelled() => return Err(stopping()),
            () = sleep_until(renewed + renewal_interval) => {
                renewed = Instant::now();
                renew(group, worker).await.map_err(retriable)?;
            }
        }
    };
    let mut messages: Vec<_> = granted
        .into_iter()
        .flat_map(|deliveries| with_receipts(worker, deliveries))
        .collect();
    if messages.is_empty() {
        // Awaited, or the caller's next call could lose a message to this one.
        group.commit(waiting.leave()).await?;
    } else {
        give_back_excess(group, worker, &mut messages).await?;
        if renewed.elapsed() > TOLERATED_LAG {
            renew(group, worker).await.map_err(retriable)?;
        }
        transit.check_room(messages.iter().map(Received::encoded_len).sum())?;
    }
    waiting.over = true;
    Ok(messages)
}

/// The machine goes by the mean size of neighbouring messages, which may be far below that of these.
async fn give_back_excess(group: &Arc<Group>, worker: WorkerId, messages: &mut Vec<Received>) -> Result<(), Status> {
    let mut bytes = 0;
    let fitting = messages.iter().take_while(|message| {
        bytes += message.encoded_len() as u64;
        bytes <= limits::MAX_RECEIVE_BYTES * 3 / 2
    });
    let excess = messages.split_off(fitting.count().max(1));
    let give_back = |it: &Received| machine::Settlement {
        first_token: Token(it.fence),
        count: 1,
        outcome: machine::Outcome::GiveBack,
        abandoned: false,
    };
    if !excess.is_empty() {
        group
            .commit(Command::Settle {
                worker,
                settlements: excess.iter().map(give_back).collect(),
            })
            .await?;
    }
    Ok(())
}

fn with_receipts(worker: WorkerId, deliveries: Deliveries) -> impl Iterator<Item = Received> {
    let Deliveries {
        first_token,
        first_id,
        attempt,
        messages,
        ..
    } = deliveries;
    messages.into_iter().zip(0..).map(move |(message, nth)| Received {
        receipt: format!("{:016x}-{:x}", worker.0, first_token + nth),
        id: first_id + nth,
        attempt,
        fence: first_token + nth,
        message: Message::from_bytes(message).ok(),
    })
}

fn parse_receipt(receipt: &str) -> Result<(WorkerId, Token), Status> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let parsed = receipt
        .split_once('-')
        .and_then(|(worker, token)| hex(worker).map(WorkerId).zip(hex(token).map(Token)));
    parsed.ok_or_else(|| invalid("that is not a receipt from Receive"))
}

async fn renew(group: &Arc<Group>, worker: WorkerId) -> Result<(), Status> {
    let again = machine::Attach {
        worker,
        attachment: ATTACHMENT,
        register: false,
        ..Default::default()
    };
    group.submit(&Command::Attach(again)).await?.await?;
    Ok(())
}

pub(super) async fn extend(group: &Arc<Group>, request: ExtendRequest) -> Result<(), Status> {
    renew(group, parse_receipt(&request.receipt)?.0).await
}

/// Returns whether every receipt was live.
pub(super) async fn settle(group: &Arc<Group>, request: SettleRequest) -> Result<bool, Status> {
    let SettleRequest {
        receipts,
        outcome,
        delay_ms,
        error,
        follow_ups,
    } = request;
    limits::check_count("receipts", receipts.len(), limits::MAX_PAGE_ITEMS).map_err(invalid)?;
    let receipts: BTreeSet<_> = receipts
        .iter()
        .map(|receipt| parse_receipt(receipt))
        .collect::<Result<_, _>>()?;
    let worker = match (receipts.first(), receipts.last()) {
        (Some((first, _)), Some((last, _))) if first == last => *first,
        _ => return Err(invalid("give one receipt, or several from one Receive")),
    };
    let count = receipts.len() as u32;
    let all = Settlement {
        count,
        outcome,
        delay_ms,
        error,
        follow_ups,
        ..Default::default()
    };
    let all = parse::settlements(vec![all]).map_err(invalid)?.remove(0);
    let each = receipts.into_iter().map(|(_, first_token)| machine::Settlement {
        first_token,
        count: 1,
        ..all.clone()
    });
    let logged = group
        .submit(&Command::Settle {
            worker,
            settlements: each.collect(),
        })
        .await?
        .await?;
    Ok(logged.reply == Reply::Done)
}
