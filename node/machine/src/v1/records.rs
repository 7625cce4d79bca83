//! Format 1's checkpoints.

use std::collections::BTreeSet;

use bytes::Bytes;
use minicbor::Encode;

use super::FORMAT;
use super::reader::{Read, Reader, enums, structs};
use crate::delivery::{Delivery, Subscription, Worker};
use crate::encoding::encode;
use crate::ids::{LossId, SubscriptionId};
use crate::latch::Latch;
use crate::machine::Totals;
use crate::publish::Producer;
use crate::queue::{Coarse, Job, Pace, Place, Queue, Run, Segment, Span, Ttl};
use crate::tables::Table;
use crate::timer::Timer;
use crate::*;

/// Every key of format 1 sorts before this, and no later key does. So a conversion can stop, and go on later.
pub const RECORD_KEYS_END: &[u8] = &[Table::Totals as u8];

/// Returns the key and the value that take a record's place.
pub fn convert_record(key: &[u8], value: &[u8]) -> Result<(Vec<u8>, Vec<u8>), Fault> {
    let mut record = Record {
        key: Reader::new(Bytes::copy_from_slice(key)),
        value: Reader::new(Bytes::copy_from_slice(value)),
    };
    match record.key.read::<u8>()? {
        0 => record.totals(),
        1 => record.row::<QueueId, Queue>(Table::Queues),
        2 => record.page::<Place, Run>(Table::Backlog),
        3 => record.page::<(QueueId, MessageId), Segment>(Table::Segments),
        4 => record.page::<(QueueId, MessageId), Box<str>>(Table::Errors),
        5 => record.page::<(QueueId, Time, MessageId), DedupId>(Table::DedupIds),
        6 => record.row::<String, BTreeSet<QueueId>>(Table::Topics),
        7 => record.row::<WorkerId, Worker>(Table::Workers),
        8 => record.page::<(WorkerId, Token), Delivery>(Table::Deliveries),
        9 => record.row::<LossId, Loss>(Table::Losses),
        10 => record.row::<(String, Option<String>), PoolOverride>(Table::PoolOverrides),
        11 => record.row::<Target, Latch>(Table::Latches),
        12 => record.page::<Revision, Event>(Table::History),
        13 => record.row::<ProducerId, Producer>(Table::Producers),
        14 => record.page::<RequestId, Answer>(Table::Requests),
        15 => record.page::<RequestId, Answer>(Table::PublishRequests),
        16 => record.row::<JobId, Job>(Table::Jobs),
        17 => record.row::<Timer, Time>(Table::Timers),
        _ => Err(Fault::UnknownRecord),
    }
}

struct Record {
    key: Reader,
    value: Reader,
}

type Converted = Result<(Vec<u8>, Vec<u8>), Fault>;

impl Record {
    fn totals(mut self) -> Converted {
        match self.value.read()? {
            FORMAT => Ok((Table::Totals.key(&[]), encode(&self.value.read::<Totals>()?))),
            other => Err(Fault::UnknownFormat(other)),
        }
    }

    fn row<K: Read + Encode<()>, V: Read + Encode<()>>(mut self, table: Table) -> Converted {
        let key: K = self.key.read()?;
        let value: V = self.value.read()?;
        Ok((table.key(&encode(&key)), encode(&value)))
    }

    fn page<K: Read + Encode<()>, V: Read + Encode<()>>(self, table: Table) -> Converted {
        self.row::<u64, Vec<(K, V)>>(table)
    }
}

structs! {
    Totals {
        now, digest, founded, last_token, last_queue, last_job, last_event, last_deleted_message, forgotten_request,
        forgotten_publish_request, body_bytes, error_bytes, disk_low;
        Totals::default()
    }
    Queue { name, settings, last_id, waiting, in_flight, bytes, published, done, turn, pace, purges, deleted }
    Settings {
        max_attempts, backoff, max_backoff, max_in_flight, rate, max_messages, max_bytes, ttl, dedup_window;
        Settings::default()
    }
    Pace { next_nanos }
    Place { queue, state, rank, last }
    Run { count, attempts, priority, losses, dead, key, since, ttl }
    Ttl { whole, left }
    Coarse { 0 }
    Span { last, run }
    Segment { count, live, kept, bytes, opened, finished }
    Job { kind, started, last_id, cursor, pace, progress }
    JobProgress { messages, finished }
    Producer { sequence, used, replies }
    Worker { name, lease, renewal, attachment, attached, sequence, subscriptions, holds_suspect, receives_once, pool }
    Subscription { declared, queue, closed_gates, slots, window, epoch, live, live_bytes; Subscription::default() }
    SubscriptionId { worker, index }
    Delivery { queue, subscription, span, typical_bytes, granted }
    Loss { worker, at, deliveries, unsettled }
    Latch { holds, arming, departed }
    Hold { owner, reason, since, expires, revision }
    Event { at, target, kind, hold, by, reason, open }
}

enums! {
    MessageState {
        0 => Keyed,
        1 => Delayed,
        2 => Suspect,
        3 => Ready,
        4 => Dead,
    }
    LossId {
        0 => Worker { 0 },
        1 => Abandoned { 0 },
    }
    EventKind {
        0 => Held,
        1 => Released,
        2 => Expired,
        3 => Deleted,
    }
    Timer {
        0 => Latch { 0 },
        1 => Loss { 0 },
        2 => Queue { 0 },
        3 => Job { 0 },
        4 => Producers,
    }
}
