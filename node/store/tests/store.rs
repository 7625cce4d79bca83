//! The store on a real disk: openraft's suite, then what that leaves out.

use std::fs;
use std::path::{Path, PathBuf};

use latchq_machine::*;
use latchq_store::{Directory, Log, LogId, Proposal, State, Types, Vote};
use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::EntryOf;
use openraft::{EntryPayload, RaftLogReader, RaftSnapshotBuilder, StorageError};
use tempfile::{TempDir, tempdir};

const QUEUE: QueueId = QueueId(1);

fn open(dir: &Path) -> std::io::Result<(Log, State)> {
    let log = Log::open(dir, 1 << 20)?;
    Ok((log.clone(), State::open(dir, log, 1 << 30)?))
}

struct OnDisk;

impl StoreBuilder<Types, Log, State, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Log, State), StorageError<Types>> {
        let dir = tempdir().unwrap();
        let (log, state) = open(dir.path()).unwrap();
        Ok((dir, log, state))
    }
}

#[tokio::test]
async fn it_passes_openrafts_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}

fn entry(index: u64, commands: &[Command]) -> EntryOf<Types> {
    let commands: Vec<_> = commands.iter().map(Command::encode).collect();
    let encoded = Entry::encode(
        Time(1),
        StateDigest::default(),
        commands.iter().map(|command| &command[..]),
    );
    openraft::Entry {
        log_id: LogId::new(LeaderId { term: 1, node_id: 1 }, index),
        payload: EntryPayload::Normal(Proposal(encoded)),
    }
}

async fn apply(state: &mut State, commands: &[Command]) {
    let index = *state.watch_applied().borrow() + 1;
    state
        .apply(futures::stream::iter([Ok((entry(index, commands), None))]))
        .await
        .unwrap();
}

fn body(id: u64) -> String {
    format!("{id:0>1000}")
}

fn publish(ids: std::ops::Range<u64>) -> Command {
    let id = RequestId {
        made: Time(1),
        nonce: ids.start,
    };
    let part = Part {
        destination: Destination::Queue("orders".into()),
        chunk: ids.map(body).collect(),
        options: Vec::new(),
    };
    Command::Request {
        id,
        action: Action::Publish(part),
    }
}

/// A worker that is granted everything, so that each message's token is its id.
fn take_all() -> [Command; 2] {
    let subscriptions = vec![Subscribe {
        queue: "orders".into(),
        consumer: "orders".into(),
        latches: Default::default(),
    }];
    let worker = WorkerId(1);
    let lease = std::time::Duration::from_secs(10);
    let credits = vec![Credit {
        subscription: 0,
        slots: 9999,
        window: 9999,
    }];
    [
        Command::Attach(Attach {
            worker,
            attachment: 1,
            register: true,
            name: "w".into(),
            lease,
            subscriptions,
        }),
        Command::Report(Report {
            worker,
            attachment: 1,
            sequence: 1,
            credits,
            ..Report::default()
        }),
    ]
}

fn finish(sequence: u64, ids: std::ops::Range<u64>) -> Command {
    let settlements = vec![Settlement {
        first_token: Token(ids.start),
        count: (ids.end - ids.start) as u32,
        outcome: Outcome::Done,
        abandoned: false,
    }];
    Command::Report(Report {
        worker: WorkerId(1),
        attachment: 1,
        sequence,
        settlements,
        ..Report::default()
    })
}

/// The ids whose bodies can be read, each checked.
async fn readable(state: &State, ids: std::ops::Range<u64>) -> Vec<u64> {
    let read = state
        .lock()
        .read_bodies([(QUEUE, MessageId(ids.start)..MessageId(ids.end))]);
    let found = ids
        .zip(read.finish().await.unwrap())
        .filter(|(_, found)| !found.is_empty());
    found
        .inspect(|(id, found)| assert_eq!(found, body(*id).as_bytes()))
        .map(|(id, _)| id)
        .collect()
}

#[tokio::test]
async fn bodies_are_read_from_memory_and_disk_and_only_survivors_are_kept() {
    let dir = tempdir().unwrap();
    let (log, mut state) = open(dir.path()).unwrap();
    apply(&mut state, &take_all()).await;
    apply(&mut state, &[publish(1..301), publish(301..601)]).await;
    apply(&mut state, &[finish(2, 1..101)]).await;
    state.build_snapshot().await.unwrap();
    apply(&mut state, &[publish(601..701)]).await;
    assert_eq!(
        readable(&state, 1..701).await,
        Vec::from_iter(101..701),
        "what was done before a checkpoint is never written"
    );

    apply(&mut state, &[finish(3, 101..400), finish(4, 401..700)]).await;
    state.build_snapshot().await.unwrap();
    assert_eq!(
        readable(&state, 1..701).await,
        [400, 700],
        "a mostly settled segment is rewritten"
    );

    drop((log, state));
    let (_log, mut state) = open(dir.path()).unwrap();
    assert_eq!(readable(&state, 1..701).await, [400, 700]);
    apply(&mut state, &[finish(5, 1..701)]).await;
    state.build_snapshot().await.unwrap();
    assert_eq!(readable(&state, 1..701).await, [0; 0]);
}

#[tokio::test]
async fn installing_a_snapshot_replaces_unwritten_changes_and_survives_a_restart() {
    let from = tempdir().unwrap();
    let to = tempdir().unwrap();
    let (_log, mut leader) = open(from.path()).unwrap();
    let (log, mut follower) = open(to.path()).unwrap();
    apply(&mut leader, &[publish(1..51)]).await;
    apply(&mut follower, &[publish(1000..1100)]).await;
    let snapshot = leader.build_snapshot().await.unwrap();
    follower
        .install_snapshot(&snapshot.meta, snapshot.snapshot)
        .await
        .unwrap();
    assert_eq!(readable(&follower, 1..101).await, Vec::from_iter(1..51));

    drop((log, follower));
    let (_log, follower) = open(to.path()).unwrap();
    assert_eq!(follower.lock().machine().queue("orders").unwrap().ready, 50);
    assert_eq!(readable(&follower, 1..101).await, Vec::from_iter(1..51));
}

/// Writes a log of several files, an entry to a frame, and returns the files from the oldest.
async fn written_log(dir: &Path) -> Vec<PathBuf> {
    let mut log = Log::open(dir, 1 << 20).unwrap();
    log.save_vote(&Vote::new(1, 1)).await.unwrap();
    for index in 0..30 {
        log.blocking_append([entry(index, &[publish(1..11)])]).await.unwrap();
    }
    files_of(dir)
}

fn files_of(dir: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(dir.join("log"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    files.sort();
    files
}

fn flip_last_written_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    *bytes.iter_mut().rfind(|byte| **byte != 0).unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
}

async fn last_index(dir: &Path) -> u64 {
    Log::open(dir, 1 << 20)
        .unwrap()
        .get_log_state()
        .await
        .unwrap()
        .last_log_id
        .unwrap()
        .index
}

#[tokio::test]
async fn a_damaged_log_refuses_to_open_and_says_where() {
    let damages: [fn(&Path); 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, &fs::read(path).unwrap()[..10]).unwrap(),
        flip_last_written_bit,
    ];
    for (damage, nth) in damages
        .into_iter()
        .flat_map(|damage| (0..4).map(move |nth| (damage, nth)))
    {
        let dir = tempdir().unwrap();
        let files = [written_log(dir.path()).await, vec![dir.path().join("log.mark")]].concat();
        assert_eq!(files.len(), 4);
        damage(&files[nth]);
        let error = Log::open(dir.path(), 1 << 20)
            .err()
            .expect("a damaged log was opened")
            .to_string();
        assert!(error.contains("is damaged") && error.contains("/log"), "{error}");
    }
}

/// Left to itself, RocksDB spins for ever on six of these types.
#[tokio::test]
async fn a_manifest_record_of_any_wrong_type_is_named_as_damage() {
    let dir = tempdir().unwrap();
    drop(open(dir.path()).unwrap());
    let state = dir.path().join("state/1");
    let manifest = state.join(fs::read_to_string(state.join("CURRENT")).unwrap().trim());
    let mut bytes = fs::read(&manifest).unwrap();
    // A record's header is a checksum, a length of two bytes and the type.
    let second_record = 7 + usize::from(u16::from_le_bytes([bytes[4], bytes[5]]));
    for wrong_type in 2..=u8::MAX {
        bytes[second_record + 6] = wrong_type;
        fs::write(&manifest, &bytes).unwrap();
        let error = open(dir.path()).err().expect("a damaged state was opened").to_string();
        assert!(error.contains("is damaged"), "type {wrong_type}: {error}");
    }
}

#[tokio::test]
async fn a_torn_write_and_a_truncation_are_not_damage() {
    let dir = tempdir().unwrap();
    let newest = written_log(dir.path()).await.pop().unwrap();
    let mark = dir.path().join("log.mark");
    let before = fs::read(&mark).unwrap();
    Log::open(dir.path(), 1 << 20)
        .unwrap()
        .blocking_append([entry(30, &[publish(1..11)])])
        .await
        .unwrap();
    fs::write(&mark, before).unwrap();
    flip_last_written_bit(&newest);
    assert_eq!(last_index(dir.path()).await, 29);

    Log::open(dir.path(), 1 << 20)
        .unwrap()
        .truncate_after(Some(entry(9, &[]).log_id))
        .await
        .unwrap();
    assert_eq!(last_index(dir.path()).await, 9);
}

#[tokio::test]
async fn purged_files_are_used_again_and_their_old_entries_never_return() {
    let dir = tempdir().unwrap();
    let mut log = Log::open(dir.path(), 1 << 20).unwrap();
    for index in 0..300 {
        log.blocking_append([entry(index, &[publish(1..2 + index % 20)])])
            .await
            .unwrap();
        if index >= 5 {
            log.purge(entry(index - 5, &[]).log_id).await.unwrap();
        }
    }
    log.save_vote(&Vote::new(2, 1)).await.unwrap();
    drop(log);
    assert!(files_of(dir.path()).len() <= 4);
    let kept = Log::open(dir.path(), 1 << 20)
        .unwrap()
        .try_get_log_entries(..)
        .await
        .unwrap();
    assert!(kept == Vec::from_iter((295..300).map(|index| entry(index, &[publish(1..2 + index % 20)]))));
}

#[test]
fn a_directory_keeps_its_random_id() {
    let dir = tempdir().unwrap();
    let other = tempdir().unwrap();
    let id = |dir: &TempDir| Directory::open(dir.path(), "n1").unwrap().identity().id;
    assert_eq!(id(&dir), id(&dir));
    assert_ne!(id(&dir), id(&other));
}
