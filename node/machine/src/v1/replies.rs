//! Format 1's answers, which a checkpoint keeps for retries. Some of its refusals were stored as words.

use postcard::{Error, Result};

use super::reader::{Read, Reader, enums, structs};
use crate::*;

structs! {
    PartReply { accepted, placements, refusal }
    Placement { queue, created, first_id, duplicates }
}

enums! {
    Answer {
        0 => Ok { 0 },
        1 => Err { 0 },
    }
    Reply {
        0 => Done,
        1 => Published { 0 },
        2 => LatchesChanged { revision, changed },
        3 => Job { 0 },
        4 => AlreadyGone,
    }
}

impl Read for PartReplies {
    fn read(from: &mut Reader) -> Result<Self> {
        from.sequence()
    }
}

impl Read for Refusal {
    fn read(from: &mut Reader) -> Result<Self> {
        Ok(match from.read::<u32>()? {
            0 => Refusal::NoSuchTarget(from.read()?),
            1 => Refusal::NoSuchTopic(from.read()?),
            2 => Refusal::NoSubscriber(from.read()?),
            3 => Refusal::NotSubscribed {
                topic: from.read()?,
                queue: from.read()?,
            },
            4 => Refusal::QueueFull {
                queue: from.read()?,
                limit: read_words(from, queue_limit)?,
            },
            5 => Refusal::OutOfRecords,
            6 => Refusal::TooMany {
                what: read_words(from, counted)?,
                limit: from.read()?,
            },
            7 => Refusal::NoSuchHold {
                target: from.read()?,
                wanted: read_words(from, hold_names)?,
                held_by: from.read()?,
            },
            8 => Refusal::HoldLost {
                target: from.read()?,
                hold: from.read()?,
            },
            9 => Refusal::ReservedHold {
                target: from.read()?,
                hold: from.read()?,
            },
            10 => Refusal::NoSuchParty {
                latch: from.read()?,
                party: from.read()?,
                parties: from.read()?,
            },
            11 => Refusal::LatchDiffers(from.read()?),
            12 => Refusal::InUse {
                target: from.read()?,
                worker: from.read()?,
            },
            13 => read_words(from, bad_pool)?,
            14 => Refusal::WorkerGone,
            15 => Refusal::StaleAttachment,
            16 => Refusal::OutOfSequence {
                expected: from.read()?,
                got: from.read()?,
            },
            17 => Refusal::ProducerForgotten,
            18 => Refusal::RequestForgotten,
            19 => Refusal::TooLargeForTopic {
                topic: from.read()?,
                limit_bytes: super::limits().fan_out_bytes,
            },
            20 => Refusal::DiskLow(from.read()?),
            _ => return Err(Error::DeserializeBadEnum),
        })
    }
}

/// The result must be what a replica that replays the entry has, so the words are read exactly.
fn read_words<T>(from: &mut Reader, parse: fn(&str) -> Option<T>) -> Result<T> {
    parse(&from.read::<String>()?).ok_or(Error::DeserializeBadEncoding)
}

fn queue_limit(words: &str) -> Option<QueueLimit> {
    match words.split_once(" of ")? {
        ("max_messages", max) => max.parse().ok().map(QueueLimit::Messages),
        ("max_bytes", max) => max.parse().ok().map(QueueLimit::Bytes),
        _ => None,
    }
}

fn counted(words: &str) -> Option<Counted> {
    match words {
        "queues" => Some(Counted::Queues),
        "topics" => Some(Counted::Topics),
        "queues on one topic" => Some(Counted::TopicQueues),
        "workers" => Some(Counted::Workers),
        "pool settings" => Some(Counted::PoolOverrides),
        "named latches" => Some(Counted::NamedLatches),
        "holds on one latch" => Some(Counted::Holds),
        "purges and redrives in a minute" => Some(Counted::Jobs),
        _ => None,
    }
}

/// No name has a space in it.
fn hold_names(words: &str) -> Option<Vec<String>> {
    Some(words.split_terminator(" or ").map(str::to_owned).collect())
}

fn bad_pool(words: &str) -> Option<Refusal> {
    if let Some(rest) = words.strip_prefix("max is ") {
        let (max, limit) = rest.split_once("; it must be from 1 to ")?;
        return Some(Refusal::BadPoolMax {
            max: max.parse().ok()?,
            limit: limit.parse().ok()?,
        });
    }
    if let Some(rest) = words.strip_prefix("min (") {
        let (min, max) = rest.strip_suffix(')')?.split_once(") is above max (")?;
        return Some(Refusal::BadPoolMin {
            min: min.parse().ok()?,
            max: max.parse().ok()?,
        });
    }
    let names = words
        .strip_prefix("worker ")?
        .strip_suffix("; see `latchq pool list`")?;
    let (worker, consumer) = names.split_once(" runs no consumer ")?;
    Some(Refusal::NoSuchConsumer {
        worker: worker.to_owned(),
        consumer: consumer.to_owned(),
    })
}
