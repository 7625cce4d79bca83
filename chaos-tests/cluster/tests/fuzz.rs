//! Seeded mutations of real inputs, for each decoder that latchq has of its own. `FUZZ_SCALE` multiplies their number.
//!
//! Half of the mutations of a checksummed format have their checksums put right, so that they reach what lies behind.

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use latchq_machine::{Action, Command, Destination, Entry, Options, Part, ProducerId, RequestId, StateDigest, Time};
use latchq_proto::packed::PackedPart;
use latchq_proto::v1;
use latchq_store::{Log, State};
use openraft::{EntryPayload, RaftLogReader};
use prost::Message;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

fn cases(count: u64) -> impl Iterator<Item = (u64, SmallRng)> {
    let scale = std::env::var("FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap());
    (0..count * scale).map(|seed| (seed, SmallRng::seed_from_u64(seed)))
}

fn mutate(original: &[u8], rng: &mut SmallRng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    while bytes == original || rng.random_bool(0.4) {
        let at = rng.random_range(0..=bytes.len());
        let end = rng.random_range(at..=bytes.len().min(at + 12));
        match rng.random_range(0..12) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            3 => bytes[at..end].fill(0xff),
            4 => bytes[at..end].fill(0),
            5..8 => bytes[at..].iter_mut().take(1).for_each(|byte| *byte = rng.random()),
            _ => bytes[at..]
                .iter_mut()
                .take(1)
                .for_each(|byte| *byte ^= 1 << rng.random_range(0..8)),
        }
    }
    bytes
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../node/cli/tests/fixtures/v1")
        .join(name)
}

fn length_at(bytes: &[u8], at: usize) -> usize {
    u32::from_be_bytes(*bytes[at..].first_chunk().unwrap()) as usize
}

/// The state that a directory's log leads to.
async fn replay(dir: &Path) -> std::io::Result<Vec<u64>> {
    let mut state = State::open(dir, Log::open(dir, 1 << 20)?, 1 << 30)?;
    let stopped = state.replay(u64::MAX).await.unwrap_err();
    if stopped.kind() == std::io::ErrorKind::UnexpectedEof {
        Ok(state.lock().fingerprint())
    } else {
        Err(stopped)
    }
}

#[tokio::test]
async fn a_mutated_log_is_refused_or_whole() {
    let original = fs::read_dir(fixture("data/log"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let name = original.file_name().unwrap().to_owned();
    let original = fs::read(&original).unwrap();
    let frames: Vec<_> = (0..original.len())
        .step_by(4096)
        .filter(|at| original[*at..].starts_with(&original[..8]))
        .collect();
    let with_log = |bytes: &[u8]| {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("log"))
            .and_then(|()| fs::write(dir.path().join("log").join(&name), bytes))
            .unwrap();
        fs::copy(fixture("data/log.mark"), dir.path().join("log.mark")).unwrap();
        dir
    };
    let whole = replay(with_log(&original).path()).await.unwrap();
    for (seed, mut rng) in cases(300) {
        let at = frames[rng.random_range(0..frames.len())];
        let mut bytes = original.clone();
        let head = at + 16..at + 16 + length_at(&original, at + 8);
        if seed % 2 == 0 {
            let stretch = at..head.end + 40;
            bytes.splice(stretch.clone(), mutate(&original[stretch], &mut rng));
            let found = replay(with_log(&bytes).path()).await;
            assert!(
                found
                    .as_ref()
                    .map_or_else(|error| error.to_string().contains("is damaged"), |it| *it == whole),
                "{seed}: {found:?}"
            );
        } else {
            let mut mutated = mutate(&original[head.clone()], &mut rng);
            mutated.resize(head.len(), 0);
            bytes[at + 12..head.start].copy_from_slice(&crc32fast::hash(&mutated).to_be_bytes());
            bytes[head].copy_from_slice(&mutated);
            let refusal = Log::open(with_log(&bytes).path(), 1 << 20).err();
            assert!(
                refusal
                    .as_ref()
                    .is_none_or(|error| error.to_string().contains("is damaged")),
                "{seed}: {refusal:?}"
            );
        }
    }
}

/// A snapshot on its way to a node is the same stream as a backup.
#[test]
fn a_mutated_backup_or_snapshot_is_refused_or_stays_in_its_directory() {
    const MAGIC_BYTES: usize = 14;
    let original = fs::read(fixture("backup")).unwrap();
    let mut frames = Vec::new();
    let mut at = MAGIC_BYTES;
    while at < original.len() {
        let end = at + 5 + length_at(&original, at + 1);
        frames.push([&original[at..=at], &original[at + 5..end]].concat());
        at = end + 4;
    }
    for (seed, mut rng) in cases(300) {
        let outside = tempfile::tempdir().unwrap();
        let mut archive = original[..MAGIC_BYTES].to_vec();
        if seed % 2 == 0 {
            archive = mutate(&original, &mut rng);
        } else {
            let victim = rng.random_range(0..frames.len());
            let mut checksum = crc32fast::Hasher::new();
            for (nth, frame) in frames.iter().enumerate() {
                let frame = match nth == victim {
                    true if seed % 10 == 1 => b"\x01../../../../escaped".to_vec(),
                    true => mutate(frame, &mut rng),
                    false => frame.clone(),
                };
                let Some((kind, contents)) = frame.split_first() else {
                    continue;
                };
                let framed = [&[*kind][..], &(contents.len() as u32).to_be_bytes(), contents].concat();
                checksum.update(&framed);
                archive.extend(framed.into_iter().chain(checksum.clone().finalize().to_be_bytes()));
            }
        }
        let restored = latchq_store::restore_backup(&archive[..], &outside.path().join("new"));
        assert!(
            seed % 2 == 1 || restored.is_err() || archive.starts_with(&original),
            "{seed}"
        );
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1, "{seed}");
        let is_empty = fs::read_dir(outside.path().join("new")).unwrap().next().is_none();
        assert_eq!(is_empty, restored.is_err(), "{seed}");
    }
}

#[test]
fn a_mutated_entry_is_refused_or_decodes_to_commands_that_encode_again() {
    let part = Part {
        destination: Destination::Queue("q".into()),
        chunk: ["a", "bb"].into_iter().collect(),
        options: vec![Options::PLAIN; 2],
    };
    let produce = Command::Produce {
        producer: ProducerId(7),
        sequence: 1,
        confirmed: 0,
        parts: vec![part.clone()],
    };
    let commands = [
        produce,
        Command::Request {
            id: RequestId::default(),
            action: Action::Publish(part),
        },
    ]
    .map(|it| it.encode());
    let encode = |commands: &[Bytes]| Entry::encode(Time(1), StateDigest::default(), commands.iter().map(|it| &it[..]));
    for (seed, mut rng) in cases(20_000) {
        let Ok(entry) = Entry::decode(&mutate(&encode(&commands), &mut rng).into()) else {
            continue;
        };
        let again = Entry::decode(&encode(&Vec::from_iter(entry.commands.iter().map(Command::encode)))).unwrap();
        assert_eq!(
            format!("{:?}", again.commands),
            format!("{:?}", entry.commands),
            "{seed}"
        );
    }
}

/// The readers of format 1 are latchq's own. Checksums stand before them, so this is for the damage that those miss.
#[tokio::test]
async fn a_mutated_entry_of_format_1_is_refused_or_decodes_to_commands_that_encode() {
    let dir = tempfile::tempdir().unwrap();
    let copied = std::process::Command::new("cp")
        .arg("-R")
        .arg(fixture("data/."))
        .arg(dir.path())
        .status();
    assert!(copied.unwrap().success());
    let logged = Log::open(dir.path(), 1 << 20)
        .unwrap()
        .try_get_log_entries(..)
        .await
        .unwrap();
    let entries = Vec::from_iter(logged.into_iter().filter_map(|entry| match entry.payload {
        EntryPayload::Normal(proposal) => Some(proposal.0),
        _ => None,
    }));
    let mut decoded = 0;
    for (seed, mut rng) in cases(20_000) {
        let original = &entries[seed as usize % entries.len()];
        let Ok(entry) = Entry::decode(&mutate(original, &mut rng).into()) else {
            continue;
        };
        decoded += 1;
        for command in entry.commands {
            let again: Command = latchq_machine::encoding::decode(&command.encode()).unwrap();
            assert_eq!(format!("{again:?}"), format!("{command:?}"), "{seed}");
        }
    }
    assert!(decoded > 1000, "only {decoded} mutations reached the commands");
}

#[test]
fn a_mutated_part_is_split_as_protobuf_reads_it() {
    let headed = v1::Message {
        headers: [("h".into(), "v".into())].into(),
        key: "k".into(),
        ..Default::default()
    };
    let messages = vec![
        v1::Message {
            body: "plain".into(),
            ..Default::default()
        },
        headed,
        v1::Message::default(),
    ];
    let original = v1::Part {
        destination: Some(v1::part::Destination::Queue("q".into())),
        messages,
    }
    .encode_to_vec();
    for (seed, mut rng) in cases(20_000) {
        let bytes = Bytes::from(mutate(&original, &mut rng));
        let split = PackedPart::split(bytes.clone()).and_then(|part| {
            let messages = part
                .messages()
                .map(|encoded| v1::Message::from_bytes(part.data.slice_ref(encoded)));
            Ok(v1::Part {
                messages: messages.collect::<Result<_, _>>()?,
                destination: part.destination,
            })
        });
        assert_eq!(split.ok(), v1::Part::decode(bytes).ok(), "{seed}");
    }
}

#[test]
fn a_mutated_reply_of_a_resident_process_is_refused_unless_it_is_json() {
    let replies = [
        r#"{"id": 1, "outcome": "retry", "delay": 1.5e3, "error": "né\ud83d\ude00"}"#,
        r#"{"outcome": "snooze", "delay": "10m 99999999999999999s"}"#,
        r#"{"outcome": "done", "publish": [{"queue": "q", "body_base64": "AAEC", "key": "k", "headers": {"a": "b"}}]}"#,
    ];
    for (seed, mut rng) in cases(20_000) {
        let line = mutate(replies[seed as usize % replies.len()].as_bytes(), &mut rng);
        let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_ok();
        assert!(latchq_handlers::parse_reply(&line, 1).is_err() || is_json, "{seed}");
    }
}
