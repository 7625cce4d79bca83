//! RocksDB, with a column family for the machine's records and one for bodies.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use latchq_machine::{Change, Chunk, Fault, Machine, MessageId, QueueId, Rules, encoding};
use rocksdb::{
    BlockBasedOptions, Cache, ChecksumType, ColumnFamily, ColumnFamilyDescriptor, DB, DBCompressionType, FlushOptions,
    Options, ReadOptions, WriteBatch, WriteOptions,
};

use crate::{SnapshotMeta, StoredMeta, damaged, manifest, piece, v1};

const RECORDS: &str = "records";
const BODIES: &str = "bodies";
const FAMILIES: [&str; 3] = [rocksdb::DEFAULT_COLUMN_FAMILY_NAME, RECORDS, BODIES];
/// In the default column family.
const META: &[u8] = b"meta";
const BLOCK_CACHE_BYTES: usize = 16 << 20;
/// Set here, since RocksDB's default rises with its releases, and a node of the release before must read these files:
/// in a snapshot, and after a rollback.
const TABLE_FORMAT: i32 = 7;

type Record = (Box<[u8]>, Box<[u8]>);

pub(crate) struct Database {
    db: DB,
}

/// Bodies sort by queue, then by the id of their piece's first message.
fn body_key(queue: QueueId, id: MessageId) -> [u8; 12] {
    let mut key = [0; 12];
    key[..4].copy_from_slice(&queue.0.to_be_bytes());
    key[4..].copy_from_slice(&id.0.to_be_bytes());
    key
}

impl Database {
    /// One of format 1 is converted.
    pub fn open(path: &Path, create: bool) -> io::Result<Database> {
        if !create {
            manifest::check(path)?;
        }
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(BLOCK_CACHE_BYTES));
        table.set_format_version(TABLE_FORMAT);
        table.set_checksum_type(ChecksumType::XXH3);
        let mut options = Options::default();
        options.create_if_missing(create);
        options.create_missing_column_families(create);
        // Without a WAL, this is what keeps the families and the applied id in step after a crash.
        options.set_atomic_flush(true);
        options.set_block_based_table_factory(&table);
        options.set_compression_type(DBCompressionType::None);
        options.set_write_buffer_size(256 << 20);
        // A flush that reached the disk all at once would hold up the fsync of the log.
        options.set_bytes_per_sync(512 << 10);
        options.set_arena_block_size(1 << 20);
        options.set_keep_log_file_num(2);
        options.set_max_log_file_size(4 << 20);
        options.set_max_manifest_file_size(4 << 20);
        let families = FAMILIES.map(|name| ColumnFamilyDescriptor::new(name, options.clone()));
        let db = DB::open_cf_descriptors(&options, path, families).map_err(|error| failure(path, error))?;
        let database = Database { db };
        v1::convert(&database)?;
        Ok(database)
    }

    pub fn open_read_only(path: &Path) -> io::Result<Database> {
        manifest::check(path)?;
        let opened = DB::open_cf_for_read_only(&Options::default(), path, FAMILIES, false);
        Ok(Database {
            db: opened.map_err(|error| failure(path, error))?,
        })
    }

    pub fn verify(&self) -> io::Result<()> {
        FAMILIES.into_iter().try_for_each(|name| {
            let mut uncached = ReadOptions::default();
            uncached.fill_cache(false);
            let mut items = self.db.raw_iterator_cf_opt(self.family(name), uncached);
            items.seek_to_first();
            while items.valid() {
                items.next();
            }
            self.checked(items.status())
        })
    }

    pub fn path(&self) -> PathBuf {
        self.db.path().to_owned()
    }

    fn family(&self, name: &str) -> &ColumnFamily {
        self.db.cf_handle(name).expect("opened with the database")
    }

    fn checked<T>(&self, result: Result<T, rocksdb::Error>) -> io::Result<T> {
        result.map_err(|error| failure(self.db.path(), error))
    }

    /// From the default column family.
    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.checked(self.db.get(key))
    }

    /// In key order, as they are now.
    fn records(&self) -> impl Iterator<Item = io::Result<Record>> {
        let records = self.db.iterator_cf(self.family(RECORDS), rocksdb::IteratorMode::Start);
        records.map(|record| self.checked(record))
    }

    pub fn records_before(&self, end: &[u8]) -> impl Iterator<Item = io::Result<Record>> {
        let is_past_end = move |record: &io::Result<Record>| record.as_ref().is_ok_and(|(key, _)| **key >= *end);
        self.records().take_while(move |record| !is_past_end(record))
    }

    /// The machine as of the last checkpoint.
    pub fn load(&self) -> io::Result<(Machine, SnapshotMeta)> {
        let machine = self.restore(self.records())?;
        let Some(meta) = self.get(META)? else {
            return Ok((machine, SnapshotMeta::default()));
        };
        let meta: StoredMeta = encoding::decode(&meta).map_err(|error| damaged(self.db.path(), error))?;
        Ok((machine, meta.try_into()?))
    }

    /// The rules of the last checkpoint, which are in its first record. It fails if this release does not know them.
    pub fn rules(&self) -> io::Result<Rules> {
        Ok(self.restore(self.records().take(1))?.rules())
    }

    fn restore(&self, records: impl Iterator<Item = io::Result<Record>>) -> io::Result<Machine> {
        let mut read = Ok(());
        let until_failure = records.map_while(|record| record.map_err(|error| read = Err(error)).ok());
        let restored = Machine::restore(until_failure);
        read?;
        restored.map_err(|fault| match fault {
            Fault::UnknownRules(_) => io::Error::other(fault),
            _ => damaged(self.db.path(), fault),
        })
    }

    /// The piece that holds message `id`, or the one before it, with the id of its first message.
    pub fn piece_at(&self, queue: QueueId, id: MessageId) -> io::Result<Option<(MessageId, Chunk)>> {
        let mut pieces = self.pieces(queue, MessageId::MIN..id + 1);
        pieces.seek_for_prev(body_key(queue, id));
        self.current_piece(&pieces)
    }

    pub fn pieces_in(&self, queue: QueueId, ids: Range<MessageId>) -> io::Result<Vec<(MessageId, Chunk)>> {
        let mut pieces = self.pieces(queue, ids);
        let mut found = Vec::new();
        pieces.seek_to_first();
        while let Some(piece) = self.current_piece(&pieces)? {
            found.push(piece);
            pieces.next();
        }
        Ok(found)
    }

    fn pieces(&self, queue: QueueId, ids: Range<MessageId>) -> rocksdb::DBRawIterator<'_> {
        let mut bounds = ReadOptions::default();
        bounds.set_iterate_range(body_key(queue, ids.start).to_vec()..body_key(queue, ids.end).to_vec());
        self.db.raw_iterator_cf_opt(self.family(BODIES), bounds)
    }

    fn current_piece(&self, pieces: &rocksdb::DBRawIterator<'_>) -> io::Result<Option<(MessageId, Chunk)>> {
        self.checked(pieces.status())?;
        let Some((key, value)) = pieces.item() else {
            return Ok(None);
        };
        let first_id = key
            .last_chunk()
            .ok_or_else(|| damaged(self.db.path(), "a body's key is too short"))?;
        let chunk = piece::decode(value).map_err(|error| damaged(self.db.path(), error))?;
        Ok(Some((MessageId(u64::from_be_bytes(*first_id)), chunk)))
    }

    pub fn batch(&self, capacity_bytes: usize) -> Batch<'_> {
        Batch {
            database: self,
            writes: WriteBatch::with_capacity_bytes(capacity_bytes),
            piece: Vec::new(),
        }
    }

    /// Makes a consistent copy at `path`, of hard links.
    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        self.checked(rocksdb::checkpoint::Checkpoint::new(&self.db).and_then(|copy| copy.create_checkpoint(path)))
    }

    pub fn file_bytes(&self) -> io::Result<u64> {
        let size = |name| {
            self.checked(
                self.db
                    .property_int_value_cf(self.family(name), rocksdb::properties::LIVE_SST_FILES_SIZE),
            )
        };
        Ok(size(BODIES)?.unwrap_or(0) + size(RECORDS)?.unwrap_or(0))
    }

    /// Rewrites the files without what has been deleted, and returns their new size.
    pub fn compact(&self) -> io::Result<u64> {
        for name in [BODIES, RECORDS] {
            self.db
                .compact_range_cf(self.family(name), None::<&[u8]>, None::<&[u8]>);
        }
        self.file_bytes()
    }

    /// Cuts a compaction short, so that the node can stop.
    pub fn abandon_compactions(&self) {
        self.db.cancel_all_background_work(false);
    }
}

fn failure(path: &Path, error: rocksdb::Error) -> io::Error {
    match error.kind() {
        rocksdb::ErrorKind::IOError => io::Error::other(format!("{}: {error}", path.display())),
        _ => damaged(path, error),
    }
}

/// One checkpoint's writes.
pub(crate) struct Batch<'a> {
    database: &'a Database,
    writes: WriteBatch,
    piece: Vec<u8>,
}

impl Batch<'_> {
    pub fn set_records(&mut self, changes: Vec<Change>) {
        for (key, value) in changes {
            match value {
                Some(value) => self.put_record(&key, &value.encode()),
                None => self.delete_record(&key),
            }
        }
    }

    pub fn put_record(&mut self, key: &[u8], value: &[u8]) {
        self.writes.put_cf(self.database.family(RECORDS), key, value);
    }

    pub fn delete_record(&mut self, key: &[u8]) {
        self.writes.delete_cf(self.database.family(RECORDS), key);
    }

    /// Of the default column family.
    pub fn delete(&mut self, key: &[u8]) {
        self.writes.delete(key);
    }

    pub fn bytes(&self) -> usize {
        self.writes.size_in_bytes()
    }

    pub fn put_piece(&mut self, queue: QueueId, first_id: MessageId, messages: &[&[u8]]) {
        piece::encode(messages, &mut self.piece);
        self.writes
            .put_cf(self.database.family(BODIES), body_key(queue, first_id), &self.piece);
    }

    pub fn delete_piece(&mut self, queue: QueueId, first_id: MessageId) {
        self.writes
            .delete_cf(self.database.family(BODIES), body_key(queue, first_id));
    }

    pub fn delete_pieces(&mut self, queue: QueueId, ids: Range<MessageId>) {
        self.writes.delete_range_cf(
            self.database.family(BODIES),
            body_key(queue, ids.start),
            body_key(queue, ids.end),
        );
    }

    /// Like [`Self::write`], with the place in the log that the database is then at.
    pub fn commit(mut self, applied: &SnapshotMeta) -> io::Result<()> {
        self.writes.put(META, encoding::encode(&StoredMeta::from(applied)));
        self.write()
    }

    /// Writes everything atomically, and returns once it is on disk.
    pub fn write(self) -> io::Result<()> {
        let database = self.database;
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        database.checked(database.db.write_opt(self.writes, &options))?;
        let families = FAMILIES.map(|name| database.family(name));
        database.checked(database.db.flush_cfs_opt(&families, &FlushOptions::default()))
    }
}
