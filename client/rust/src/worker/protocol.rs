//! The worker's side of the work stream, for one lease: what to accept, what to give back, and what to report.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use latchq_faults::Bug;
use latchq_limits as limits;
use latchq_proto::{millis, v1};
use prost::Message as _;

use super::Outcome;
use super::pool::{Job, Pool};
use super::prefetch::{Mean, Prefetch};

/// With this many reports on their way, outcomes gather for the next.
const UNCONFIRMED_REPORTS: usize = 2;
/// A report is closed at this size, unless one outcome is larger.
const REPORT_BYTES: usize = 512 * 1024;
/// A prefetched message that has waited this long goes back, since another worker may be free.
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// The longest that outcomes gather while more keep coming.
const GATHERING: Duration = Duration::from_millis(30);
const STATS_INTERVAL: Duration = Duration::from_millis(200);
/// The longest gap between renewals, and the longest wait for an answer before the worker tries another node.
const LONGEST_SILENCE: Duration = Duration::from_millis(2500);

pub struct Protocol {
    /// The next Attach, less its counters.
    attach: v1::Attach,
    lease: Duration,
    /// No handler starts after this. `None` until the worker is registered.
    lease_ends: Option<Instant>,
    /// Whether this stream's Attach is confirmed.
    attached: bool,
    sequence: u64,
    last_sent: Instant,
    unconfirmed: VecDeque<Sent>,
    round_trip: Mean,
    done: Vec<u64>,
    /// When the outcomes in hand should be reported, and whether the driver has been told.
    outcomes_due: Option<Instant>,
    announced: bool,
    settlements: VecDeque<v1::Settlement>,
    links: Vec<Link>,
    stats: Option<(Instant, v1::PoolStats)>,
}

/// A report, or with sequence 0 an Attach, that awaits its confirmation.
struct Sent {
    sequence: u64,
    at: Instant,
    settlements: Vec<v1::Settlement>,
}

/// What the worker and the cluster have told each other about one subscription.
#[derive(Default)]
struct Link {
    gate: v1::Gate,
    /// A recall that the gate does not show yet, and whether it has been sent on this stream.
    recall: Option<(v1::Recall, bool)>,
    /// The slots and the window, as last sent on this stream.
    credit: (u32, u32),
    prefetch: Prefetch,
    /// The outcomes since the last report.
    unreported: usize,
}

impl Protocol {
    pub fn new(
        worker_id: u64,
        name: &str,
        lease: Duration,
        subscriptions: Vec<v1::Subscription>,
        now: Instant,
    ) -> Protocol {
        Protocol {
            links: subscriptions.iter().map(|_| Link::default()).collect(),
            attach: v1::Attach {
                worker_id,
                name: name.to_owned(),
                lease_ms: millis(lease),
                subscriptions,
                ..Default::default()
            },
            lease,
            lease_ends: None,
            attached: false,
            sequence: 0,
            last_sent: now,
            unconfirmed: VecDeque::new(),
            round_trip: Mean::default(),
            done: Vec::new(),
            outcomes_due: None,
            announced: false,
            settlements: VecDeque::new(),
            stats: None,
        }
    }

    pub fn lease_ends(&self) -> Option<Instant> {
        self.lease_ends
    }

    pub fn lease_is_over(&self, now: Instant) -> bool {
        self.lease_ends.is_some_and(|ends| now >= ends)
    }

    /// How long to wait for a confirmation before trying another node.
    pub fn patience(&self) -> Duration {
        (self.lease / 4).min(LONGEST_SILENCE)
    }

    pub fn is_stalled(&self, now: Instant) -> bool {
        self.unconfirmed
            .front()
            .is_some_and(|sent| now >= sent.at + self.patience())
    }

    /// Whether the cluster has confirmed every outcome.
    pub fn is_settled(&self) -> bool {
        self.done.is_empty()
            && self.settlements.is_empty()
            && self.unconfirmed.iter().all(|sent| sent.settlements.is_empty())
    }

    /// Begins a new stream. Whatever the last one left unconfirmed is sent again.
    pub fn attach(&mut self, now: Instant) -> v1::Attach {
        self.take_back_unconfirmed();
        self.unconfirmed.push_back(Sent {
            sequence: 0,
            at: now,
            settlements: Vec::new(),
        });
        (self.attached, self.sequence, self.last_sent, self.stats) = (false, 0, now, None);
        for link in &mut self.links {
            link.credit = (0, 0);
            link.recall = link.recall.map(|(recall, _)| (recall, false));
        }
        self.attach.attachment += 1;
        v1::Attach {
            register: self.lease_ends.is_none(),
            ..self.attach.clone()
        }
    }

    fn take_back_unconfirmed(&mut self) {
        for settlement in self.unconfirmed.drain(..).flat_map(|sent| sent.settlements).rev() {
            self.settlements.push_front(settlement);
        }
    }

    pub fn receive(&mut self, response: v1::WorkResponse, pool: &mut Pool, now: Instant) {
        // A lease that has run out is never renewed, however late a confirmation comes.
        if self.lease_is_over(now) {
            return;
        }
        self.attached = true;
        while let Some(sent) = self
            .unconfirmed
            .pop_front_if(|sent| sent.sequence <= response.confirmed)
        {
            self.lease_ends = Some(
                sent.at
                    + if Bug::LeaseIgnored.is_planted() {
                        limits::MAX_DURATION
                    } else {
                        self.lease
                    },
            );
            self.round_trip.add((now - sent.at).min(LONGEST_WAIT).as_secs_f64());
        }
        if let Some(set) = response.overrides {
            pool.set_overrides(&set.overrides, now);
        }
        for gate in response.gates {
            let Some(link) = self.links.get_mut(gate.subscription as usize) else {
                continue;
            };
            link.gate = gate;
            link.recall.take_if(|(recall, _)| recall.epoch <= gate.epoch);
            if gate.closed && !pool.lanes[gate.subscription as usize].waiting.is_empty() {
                self.recall(gate.subscription as usize, u64::MAX, pool, now);
            }
        }
        for v1::Deliveries {
            subscription,
            first_token,
            first_id,
            attempt,
            messages,
        } in response.deliveries
        {
            let index = subscription as usize;
            self.attach.received_token = (first_token + messages.len() as u64).saturating_sub(1);
            match self.links.get(index) {
                // They were granted before the recall, which takes them back.
                None | Some(Link { recall: Some(_), .. }) => {}
                Some(link) if link.gate.closed || pool.is_closed() => self.recall(index, first_token, pool, now),
                Some(_) => {
                    let job = |(message, nth)| Job {
                        token: first_token + nth,
                        id: first_id + nth,
                        attempt,
                        message,
                        arrived: now,
                        waited: false,
                    };
                    pool.push(index, messages.into_iter().zip(0..).map(job), now);
                }
            }
        }
    }

    /// Gives back a lane's waiting jobs, or if it has none, what was granted from `from_token` on.
    fn recall(&mut self, index: usize, from_token: u64, pool: &mut Pool, now: Instant) {
        let link = &mut self.links[index];
        let from_token = pool.clear(index, now).unwrap_or(from_token);
        link.recall = Some((
            v1::Recall {
                subscription: index as u32,
                from_token,
                epoch: link.gate.epoch + 1,
            },
            false,
        ));
    }

    /// Takes no more work, and gives back what has not started.
    pub fn close(&mut self, pool: &mut Pool, now: Instant) {
        for index in 0..self.links.len() {
            if !pool.lanes[index].waiting.is_empty() {
                self.recall(index, u64::MAX, pool, now);
            }
        }
        pool.set_closed(true, now);
    }

    pub fn tick(&mut self, pool: &mut Pool, now: Instant) {
        let longest = LONGEST_WAIT.max(8 * self.round_trip.get());
        for index in 0..self.links.len() {
            if pool.is_held_up(index, longest, now) {
                self.links[index].prefetch.distrust();
                self.recall(index, u64::MAX, pool, now);
            }
        }
        pool.tick(now);
    }

    /// Records an outcome, and says whether a report could now go that could not before.
    ///
    /// Each report costs the whole cluster a commit. So outcomes gather while a quick lane has plenty left to do.
    pub fn settle(&mut self, lane: usize, token: u64, outcome: Outcome, pool: &Pool, now: Instant) -> bool {
        match outcome.into_settlement(token) {
            Some(settlement) => self.settlements.push_back(settlement),
            None => self.done.push(token),
        }
        self.links[lane].unreported += 1;
        let due = self.outcomes_due.get_or_insert(now + GATHERING);
        if !self.links[lane].prefetch.is_quick() || pool.lanes[lane].waiting.len() < 2 * self.links[lane].unreported {
            *due = now.min(*due);
        }
        *due <= now && self.unconfirmed.len() < UNCONFIRMED_REPORTS && !std::mem::replace(&mut self.announced, true)
    }

    /// The next report, if there is anything to say or the lease needs renewing.
    pub fn report(&mut self, pool: &Pool, now: Instant) -> Option<v1::Report> {
        let must_recall = self.links.iter().any(|link| matches!(link.recall, Some((_, false))));
        if !self.attached || self.lease_is_over(now) || (self.unconfirmed.len() >= UNCONFIRMED_REPORTS && !must_recall)
        {
            return None;
        }
        if self.outcomes_due.is_some_and(|due| now < due) && !must_recall {
            return None;
        }
        (self.outcomes_due, self.announced) = (None, false);
        let mut report = v1::Report {
            settlements: self.take_settlements(),
            stats: self.fresh_stats(pool, now),
            ..Default::default()
        };
        let mut slots_changed = false;
        let mut credits = Vec::new();
        for (index, link) in self.links.iter_mut().enumerate() {
            if let Some((recall, sent @ false)) = &mut link.recall {
                report.recalls.push(*recall);
                *sent = true;
            }
            link.unreported = 0;
            let slots = if pool.is_closed() { 0 } else { pool.slots(index) };
            let prefetch = link
                .prefetch
                .size(pool.lanes[index].work_done(), slots, self.round_trip.get());
            let credit = (slots, (slots + prefetch).min(limits::MAX_WINDOW));
            // Quick handlers' figures flicker, and a worker may have a thousand subscriptions.
            let is_near = |old: u32, new: u32| old.abs_diff(new) <= new / 4;
            let flickers = prefetch > slots && is_near(link.credit.0, credit.0) && is_near(link.credit.1, credit.1);
            if credit != link.credit && !flickers {
                slots_changed |= slots != link.credit.0;
                credits.push(v1::Credit {
                    subscription: index as u32,
                    slots,
                    window: credit.1,
                });
            }
        }
        // A new prefetch alone waits for another report. Each confirmation moves it, so it would never rest.
        if report == v1::Report::default() && !slots_changed && now < self.last_sent + self.patience() {
            return None;
        }
        credits
            .iter()
            .for_each(|credit| self.links[credit.subscription as usize].credit = (credit.slots, credit.window));
        self.sequence += 1;
        self.last_sent = now;
        self.unconfirmed.push_back(Sent {
            sequence: self.sequence,
            at: now,
            settlements: report.settlements.clone(),
        });
        Some(v1::Report {
            sequence: self.sequence,
            credits,
            ..report
        })
    }

    /// What to send once every handler has ended.
    pub fn leave(&mut self) -> v1::LeaveRequest {
        self.take_back_unconfirmed();
        v1::LeaveRequest {
            worker_id: self.attach.worker_id,
            settlements: self.take_settlements(),
        }
    }

    fn take_settlements(&mut self) -> Vec<v1::Settlement> {
        self.done.sort_unstable();
        let done = self.done.chunk_by(|a, b| a + 1 == *b).map(|tokens| v1::Settlement {
            first_token: tokens[0],
            count: tokens.len() as u32,
            outcome: v1::Outcome::Done.into(),
            ..Default::default()
        });
        self.settlements.extend(done);
        self.done.clear();
        let mut bytes = 0;
        let fitting = self.settlements.iter().take_while(|settlement| {
            let has_room = bytes < REPORT_BYTES;
            bytes += settlement.encoded_len();
            has_room
        });
        self.settlements.drain(..fitting.count()).collect()
    }

    fn fresh_stats(&mut self, pool: &Pool, now: Instant) -> Option<v1::PoolStats> {
        if self.stats.as_ref().is_some_and(|(at, _)| now < *at + STATS_INTERVAL) {
            return None;
        }
        let stats = pool.stats();
        let last = self.stats.replace((now, stats.clone()));
        last.is_none_or(|(_, last)| last != stats).then_some(stats)
    }
}
