//! The worker's side of the work stream, for one lease: what to accept, what to give back, and what to report.
//!
//! 1. The worker opens a stream with an Attach. The first one registers it.
//! 2. It sends numbered reports. They carry outcomes, recalls (messages that it gives back unstarted), credits (how
//!    many messages each subscription can take) and the pool's stats.
//! 3. The cluster's responses confirm reports, and carry deliveries, gates (whether each subscription is paused) and an
//!    operator's overrides. Each confirmation renews the lease.
//! 4. If the stream breaks, the worker attaches to another node and sends again whatever was not confirmed.
//! 5. Once every handler has ended, it leaves.

mod link;
mod outcomes;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use latchq_faults::Bug;
use latchq_limits as limits;
use latchq_proto::{millis, v1};
use link::Link;
use outcomes::UnsentOutcomes;

use super::Outcome;
use super::ids::{MessageId, Token};
use super::pool::{PendingDelivery, Pool};
use super::prefetch::Mean;

/// With this many reports on their way, outcomes gather for the next.
const MAX_UNCONFIRMED_REPORTS: usize = 2;
/// A prefetched message that has waited this long goes back, since another worker may be free.
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// The longest that outcomes gather while more keep coming.
const LONGEST_GATHERING: Duration = Duration::from_millis(30);
const STATS_INTERVAL: Duration = Duration::from_millis(200);
/// The longest gap between renewals, and the longest wait for an answer before the worker tries another node.
const LONGEST_SILENCE: Duration = Duration::from_millis(2500);

pub struct Protocol {
    /// What each Attach says. Its `attachment` and `received_token` are kept up to date.
    attach: v1::Attach,
    lease: Duration,
    /// No handler starts after this. `None` until the worker is registered.
    lease_ends: Option<Instant>,
    /// Whether this stream's Attach is confirmed.
    attached: bool,
    /// The number of the last report on this stream. The Attach counts as number 0.
    sequence: u64,
    last_sent: Instant,
    /// Oldest first.
    unconfirmed: VecDeque<UnconfirmedRequest>,
    round_trip: Mean,
    outcomes: UnsentOutcomes,
    /// When the unsent outcomes should be reported.
    outcomes_due: Option<Instant>,
    /// Whether `settle` has already said that they are due.
    due_announced: bool,
    /// One for each subscription, in the order of the pool's lanes.
    links: Vec<Link>,
    last_stats: Option<StatsReading>,
}

/// An Attach or a report that awaits its confirmation.
struct UnconfirmedRequest {
    sequence: u64,
    sent_at: Instant,
    /// Kept to be sent again if the stream breaks.
    settlements: Vec<v1::Settlement>,
}

struct StatsReading {
    at: Instant,
    stats: v1::PoolStats,
}

impl Protocol {
    pub fn new(
        worker_id: u64,
        name: &str,
        lease: Duration,
        subscriptions: Vec<v1::Subscription>,
        now: Instant,
    ) -> Protocol {
        let links = (0..subscriptions.len()).map(Link::new).collect();
        let attach = v1::Attach {
            worker_id,
            name: name.to_owned(),
            lease_ms: millis(lease),
            subscriptions,
            ..Default::default()
        };
        Protocol {
            attach,
            lease,
            lease_ends: None,
            attached: false,
            sequence: 0,
            last_sent: now,
            unconfirmed: VecDeque::new(),
            round_trip: Mean::default(),
            outcomes: UnsentOutcomes::default(),
            outcomes_due: None,
            due_announced: false,
            links,
            last_stats: None,
        }
    }

    pub fn is_registered(&self) -> bool {
        self.lease_ends.is_some()
    }

    pub fn lease_ends(&self) -> Option<Instant> {
        self.lease_ends
    }

    pub fn lease_is_over(&self, now: Instant) -> bool {
        self.lease_ends.is_some_and(|ends| now >= ends)
    }

    /// How long to wait for a confirmation before trying another node. It is also the longest gap between reports.
    pub fn patience(&self) -> Duration {
        (self.lease / 4).min(LONGEST_SILENCE)
    }

    /// Whether it is time to try another node.
    pub fn is_stalled(&self, now: Instant) -> bool {
        let oldest = self.unconfirmed.front();
        oldest.is_some_and(|request| now >= request.sent_at + self.patience())
    }

    /// Whether the cluster has confirmed every outcome.
    pub fn is_settled(&self) -> bool {
        self.outcomes.is_empty() && self.unconfirmed.iter().all(|request| request.settlements.is_empty())
    }

    /// Begins a new stream. Whatever the last one left unconfirmed is sent again.
    pub fn attach(&mut self, now: Instant) -> v1::Attach {
        self.take_back_unconfirmed();
        self.attached = false;
        self.sequence = 0;
        self.last_stats = None;
        for link in &mut self.links {
            link.begin_stream();
        }
        self.await_confirmation(Vec::new(), now);
        self.attach.attachment += 1;
        v1::Attach {
            register: !self.is_registered(),
            ..self.attach.clone()
        }
    }

    /// Notes that the request numbered `self.sequence` is being sent.
    fn await_confirmation(&mut self, settlements: Vec<v1::Settlement>, now: Instant) {
        self.last_sent = now;
        self.unconfirmed.push_back(UnconfirmedRequest {
            sequence: self.sequence,
            sent_at: now,
            settlements,
        });
    }

    fn take_back_unconfirmed(&mut self) {
        // Newest first, so that the oldest ends up in front.
        while let Some(request) = self.unconfirmed.pop_back() {
            self.outcomes.put_back(request.settlements);
        }
    }

    pub fn receive(&mut self, response: v1::WorkResponse, pool: &mut Pool, now: Instant) {
        // A lease that has run out is never renewed, because this could have happened:
        // 1. The cluster confirmed a report, and the response was held up.
        // 2. The lease ran out, and the worker began to end its handlers.
        // 3. The cluster granted the worker's messages to others.
        // 4. The response arrived, with deliveries that are no longer this worker's.
        if self.lease_is_over(now) {
            return;
        }
        self.attached = true;
        self.confirm_up_to(response.confirmed, now);
        if let Some(set) = response.overrides {
            pool.set_overrides(&set.overrides, now);
        }
        for gate in response.gates {
            self.receive_gate(gate, pool, now);
        }
        for deliveries in response.deliveries {
            self.receive_deliveries(deliveries, pool, now);
        }
    }

    fn confirm_up_to(&mut self, sequence: u64, now: Instant) {
        while let Some(request) = self.unconfirmed.pop_front_if(|request| request.sequence <= sequence) {
            let lease = if Bug::LeaseIgnored.is_planted() {
                limits::MAX_DURATION
            } else {
                self.lease
            };
            // The cluster counts the lease from when it got the request. Counting from when it was sent makes the
            // worker's lease end first, so its handlers are told to stop before their messages go to others.
            self.lease_ends = Some(request.sent_at + lease);
            // Capped, so that one slow answer during a failover does not inflate the prefetch.
            let round_trip = (now - request.sent_at).min(LONGEST_WAIT);
            self.round_trip.add(round_trip.as_secs_f64());
        }
    }

    fn receive_gate(&mut self, gate: v1::Gate, pool: &mut Pool, now: Instant) {
        let lane = gate.subscription as usize;
        let Some(link) = self.links.get_mut(lane) else {
            return;
        };
        link.set_gate(gate);
        if gate.closed {
            self.recall_waiting(lane, pool, now);
        }
    }

    fn receive_deliveries(&mut self, deliveries: v1::Deliveries, pool: &mut Pool, now: Instant) {
        let v1::Deliveries {
            subscription,
            first_token,
            first_id,
            attempt,
            messages,
        } = deliveries;
        self.attach.received_token = (first_token + messages.len() as u64).saturating_sub(1);

        let lane = subscription as usize;
        let Some(link) = self.links.get_mut(lane) else {
            return;
        };
        // Deliveries that cross a recall must not run:
        // 1. The worker recalls everything from token 10 on.
        // 2. The cluster, which has not heard yet, grants token 15.
        // 3. The cluster applies the recall, which takes back 15 too, and may grant that message to another worker.
        // 4. Token 15 arrives here, ahead of the gate that shows the recall.
        if link.is_recalling() {
            return;
        }
        if link.is_closed() || pool.is_closed() {
            let first_waiting = pool.clear(lane, now);
            link.recall_from(first_waiting.unwrap_or(Token(first_token)));
            return;
        }
        let pending = messages.into_iter().enumerate().map(|(nth, message)| PendingDelivery {
            token: Token(first_token + nth as u64),
            id: MessageId(first_id + nth as u64),
            attempt,
            message,
            arrived: now,
            waited: false,
        });
        pool.push(lane, pending, now);
    }

    /// Gives back a lane's waiting deliveries, if it has any.
    fn recall_waiting(&mut self, lane: usize, pool: &mut Pool, now: Instant) {
        if let Some(oldest) = pool.lanes[lane].waiting.front() {
            self.links[lane].recall_from(oldest.token);
            pool.clear(lane, now);
        }
    }

    /// Takes no more work, and gives back what has not started.
    pub fn close(&mut self, pool: &mut Pool, now: Instant) {
        for lane in 0..self.links.len() {
            self.recall_waiting(lane, pool, now);
        }
        pool.set_closed(true, now);
    }

    /// Gives back prefetched messages that have waited too long, and moves the pool's time on.
    pub fn tick(&mut self, pool: &mut Pool, now: Instant) {
        // The prefetch covers a few round trips, so on a slow network a longer wait is as intended.
        let longest = LONGEST_WAIT.max(8 * self.round_trip.get());
        for lane in 0..self.links.len() {
            if pool.is_held_up(lane, longest, now) {
                self.links[lane].prefetch.distrust();
                self.recall_waiting(lane, pool, now);
            }
        }
        pool.tick(now);
    }

    /// Records an outcome, and says whether a report could now go that could not before.
    ///
    /// Each report costs the whole cluster a commit. So outcomes gather while a quick lane has plenty left to do.
    pub fn settle(&mut self, lane: usize, token: Token, outcome: Outcome, pool: &Pool, now: Instant) -> bool {
        self.outcomes.add(token, outcome);
        let link = &mut self.links[lane];
        link.unreported += 1;

        let has_plenty_left = pool.lanes[lane].waiting.len() >= 2 * link.unreported;
        let may_gather = link.prefetch.is_quick() && has_plenty_left;
        let mut due = self.outcomes_due.unwrap_or(now + LONGEST_GATHERING);
        if !may_gather {
            due = due.min(now);
        }
        self.outcomes_due = Some(due);

        if now < due || !self.has_room_for_report() || self.due_announced {
            return false;
        }
        self.due_announced = true;
        true
    }

    /// The next report, if there is anything to say or the lease needs renewing.
    pub fn report(&mut self, pool: &Pool, now: Instant) -> Option<v1::Report> {
        if !self.may_report(now) {
            return None;
        }
        self.outcomes_due = None;
        self.due_announced = false;
        let settlements = self.outcomes.take_for_report();
        let stats = self.changed_stats(pool, now);
        let mut recalls = Vec::new();
        let mut credits = Vec::new();
        for link in &mut self.links {
            link.unreported = 0;
            if let Some(recall) = link.take_unsent_recall() {
                recalls.push(recall);
            }
            if let Some(credit) = link.changed_credit(pool, self.round_trip.get()) {
                credits.push(credit);
            }
        }
        let report = v1::Report {
            sequence: self.sequence + 1,
            settlements,
            recalls,
            credits,
            stats,
        };

        let is_renewal_due = now >= self.last_sent + self.patience();
        if !is_renewal_due && !self.has_news(&report) {
            return None;
        }
        self.note_report_sent(&report, now);
        Some(report)
    }

    fn may_report(&self, now: Instant) -> bool {
        if !self.attached || self.lease_is_over(now) {
            return false;
        }
        // A recall never waits, since a drain or another worker may be waiting for those messages.
        if self.links.iter().any(Link::has_unsent_recall) {
            return true;
        }
        let is_gathering = self.outcomes_due.is_some_and(|due| now < due);
        self.has_room_for_report() && !is_gathering
    }

    fn has_room_for_report(&self) -> bool {
        self.unconfirmed.len() < MAX_UNCONFIRMED_REPORTS
    }

    /// Whether a report is worth a commit. A change of prefetch alone is not: each confirmation changes the measured
    /// round trip, and so the prefetch, so every report would cause another.
    fn has_news(&self, report: &v1::Report) -> bool {
        let changes_slots = |credit: &v1::Credit| credit.slots != self.links[credit.subscription as usize].slots_sent();
        !report.settlements.is_empty()
            || !report.recalls.is_empty()
            || report.stats.is_some()
            || report.credits.iter().any(changes_slots)
    }

    fn note_report_sent(&mut self, report: &v1::Report, now: Instant) {
        for credit in &report.credits {
            self.links[credit.subscription as usize].note_credit_sent(credit);
        }
        self.sequence = report.sequence;
        self.await_confirmation(report.settlements.clone(), now);
    }

    /// The pool's stats, if it is time to read them again and they have changed.
    fn changed_stats(&mut self, pool: &Pool, now: Instant) -> Option<v1::PoolStats> {
        let last = self.last_stats.as_ref();
        if last.is_some_and(|last| now < last.at + STATS_INTERVAL) {
            return None;
        }
        let stats = pool.stats();
        let has_changed = last.is_none_or(|last| last.stats != stats);
        self.last_stats = Some(StatsReading {
            at: now,
            stats: stats.clone(),
        });
        has_changed.then_some(stats)
    }

    /// What to send once every handler has ended.
    pub fn leave(&mut self) -> v1::LeaveRequest {
        self.take_back_unconfirmed();
        v1::LeaveRequest {
            worker_id: self.attach.worker_id,
            settlements: self.outcomes.take_for_report(),
        }
    }
}
