//! Message bodies: in memory until a checkpoint, then in RocksDB.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use latchq_machine::{BodyChange, Chunk, Machine, MessageId, QueueId, Survivors};
use rustc_hash::FxHashMap;

use crate::database::{Batch, Database};

/// Bodies are stored in pieces of about this size, so that reading one message reads little else.
const PIECE_BYTES: usize = 32 * 1024;

struct Unwritten {
    first_id: MessageId,
    segment: MessageId,
    chunk: Chunk,
}

/// Each queue's chunks, in the order of their ids.
#[derive(Default)]
struct Chunks(FxHashMap<QueueId, VecDeque<Unwritten>>);

impl Chunks {
    /// The chunks that hold `id` or later ones.
    fn from(&self, queue: QueueId, id: MessageId) -> impl Iterator<Item = &Unwritten> {
        let chunks = self.0.get(&queue).into_iter();
        chunks.flat_map(move |chunks| chunks.range(chunks.partition_point(|unwritten| unwritten.end() <= id)..))
    }

    fn starts_at(&self, queue: QueueId, id: MessageId) -> bool {
        self.from(queue, id)
            .next()
            .is_some_and(|unwritten| unwritten.first_id == id)
    }

    fn iter(&self) -> impl Iterator<Item = (QueueId, &Unwritten)> {
        self.0
            .iter()
            .flat_map(|(queue, chunks)| chunks.iter().map(|unwritten| (*queue, unwritten)))
    }
}

impl Unwritten {
    fn end(&self) -> MessageId {
        self.first_id + self.chunk.len() as u64
    }
}

#[derive(Default)]
pub(crate) struct Bodies {
    fresh: Chunks,
    pub fresh_bytes: usize,
    /// Those that the checkpoint under way is writing.
    writing: Arc<Chunks>,
    /// Segments on disk that are gone, or that are worth rewriting.
    freed: Vec<(QueueId, Range<MessageId>)>,
    thinned: BTreeSet<(QueueId, MessageId)>,
}

impl Bodies {
    pub fn apply(&mut self, change: BodyChange) {
        match change {
            BodyChange::Added {
                queue,
                segment,
                first_id,
                chunk,
            } => {
                self.fresh_bytes += chunk.bytes();
                self.fresh.0.entry(queue).or_default().push_back(Unwritten {
                    first_id,
                    segment,
                    chunk,
                });
            }
            BodyChange::Thinned { queue, segment } => {
                if !self.fresh.starts_at(queue, segment) {
                    self.thinned.insert((queue, segment));
                }
            }
            BodyChange::Freed { queue, ids } => {
                let never_written = self.fresh.starts_at(queue, ids.start);
                if let Some(chunks) = self.fresh.0.get_mut(&queue) {
                    let start = chunks.partition_point(|unwritten| unwritten.first_id < ids.start);
                    let end = chunks.partition_point(|unwritten| unwritten.first_id < ids.end);
                    for freed in chunks.drain(start..end) {
                        self.fresh_bytes -= freed.chunk.bytes();
                    }
                }
                if !never_written {
                    self.thinned.remove(&(queue, ids.start));
                    self.freed.push((queue, ids));
                }
            }
        }
    }

    /// Starts a checkpoint. The chunks stay readable until [`Self::written`].
    pub fn take_changes(&mut self, machine: &Machine) -> BodyWrites {
        self.writing = Arc::new(std::mem::take(&mut self.fresh));
        self.fresh_bytes = 0;
        let thinned = std::mem::take(&mut self.thinned);
        let added = self.writing.iter().map(|(queue, unwritten)| (queue, unwritten.segment));
        let mut survivors = BTreeMap::new();
        for (queue, segment) in added.chain(thinned.iter().copied()) {
            survivors.entry((queue, segment)).or_insert_with(|| {
                machine
                    .survivors(queue, segment)
                    .expect("a freed segment is dropped at once")
            });
        }
        BodyWrites {
            chunks: self.writing.clone(),
            freed: std::mem::take(&mut self.freed),
            thinned,
            survivors,
        }
    }

    pub fn written(&mut self) {
        self.writing = Arc::default();
    }

    /// Takes what is in memory, and notes what must come from disk.
    pub fn locate(&self, queue: QueueId, mut ids: Range<MessageId>, read: &mut BodyRead) {
        // Whatever is being written is older than whatever is fresh.
        for unwritten in self
            .writing
            .from(queue, ids.start)
            .chain(self.fresh.from(queue, ids.start))
        {
            if unwritten.first_id >= ids.end {
                break;
            }
            let held = ids.start.max(unwritten.first_id)..ids.end.min(unwritten.end());
            read.expect_on_disk(queue, ids.start..held.start);
            ids.start = held.end;
            let message = |id: MessageId| unwritten.chunk.shared((id - unwritten.first_id) as usize);
            read.messages.extend(MessageId::each(held).map(message));
        }
        read.expect_on_disk(queue, ids);
    }
}

/// A read of encoded messages. It is begun under the replica's lock and finished outside it.
pub struct BodyRead {
    database: Arc<Database>,
    messages: Vec<Bytes>,
    /// Where in `messages` each stretch goes.
    on_disk: Vec<(usize, QueueId, Range<MessageId>)>,
}

impl BodyRead {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            messages: Vec::new(),
            on_disk: Vec::new(),
        }
    }

    fn expect_on_disk(&mut self, queue: QueueId, ids: Range<MessageId>) {
        if !ids.is_empty() {
            let at = self.messages.len();
            self.messages.resize(at + (ids.end - ids.start) as usize, Bytes::new());
            self.on_disk.push((at, queue, ids));
        }
    }

    /// The messages in the order asked for. One that has been finished since the read began may come back empty.
    pub async fn finish(self) -> io::Result<Vec<Bytes>> {
        if self.on_disk.is_empty() {
            Ok(self.messages)
        } else {
            crate::blocking(|| self.read_disk()).await
        }
    }

    fn read_disk(mut self) -> io::Result<Vec<Bytes>> {
        // Priorities and keys ask out of order. In order, each piece is read once.
        self.on_disk.sort_unstable_by_key(|(_, queue, ids)| (*queue, ids.start));
        let mut piece = StoredPiece::default();
        for (at, queue, ids) in self.on_disk {
            for (message, id) in self.messages[at..].iter_mut().zip(MessageId::each(ids)) {
                if !piece.holds(queue, id)
                    && let Some((first_id, chunk)) = self.database.piece_at(queue, id)?
                {
                    piece = StoredPiece { queue, first_id, chunk };
                }
                if piece.holds(queue, id) {
                    *message = piece.chunk.shared((id - piece.first_id) as usize);
                }
            }
        }
        Ok(self.messages)
    }
}

#[derive(Default)]
struct StoredPiece {
    queue: QueueId,
    first_id: MessageId,
    chunk: Chunk,
}

impl StoredPiece {
    fn holds(&self, queue: QueueId, id: MessageId) -> bool {
        let ids = self.first_id..self.first_id + self.chunk.len() as u64;
        self.queue == queue && ids.contains(&id)
    }
}

/// What one checkpoint does to the bodies on disk.
pub(crate) struct BodyWrites {
    chunks: Arc<Chunks>,
    freed: Vec<(QueueId, Range<MessageId>)>,
    thinned: BTreeSet<(QueueId, MessageId)>,
    survivors: BTreeMap<(QueueId, MessageId), Survivors>,
}

impl BodyWrites {
    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(|(_, unwritten)| unwritten.chunk.bytes()).sum()
    }

    pub fn add_to(mut self, batch: &mut Batch<'_>, database: &Database) -> io::Result<()> {
        // Reads slow down with the number of range deletions, so neighbours share one.
        self.freed.sort_unstable_by_key(|(queue, ids)| (*queue, ids.start));
        let neighbours = self
            .freed
            .chunk_by(|(queue, ids), (next_queue, next_ids)| queue == next_queue && ids.end == next_ids.start);
        for stretch in neighbours {
            let (queue, first) = &stretch[0];
            let (_, last) = &stretch[stretch.len() - 1];
            batch.delete_pieces(*queue, first.start..last.end);
        }
        for key @ (queue, _) in &self.thinned {
            let survivors = &self.survivors[key];
            for (first_id, piece) in database.pieces_in(*queue, survivors.ids.clone())? {
                batch.delete_piece(*queue, first_id);
                put_survivors(batch, *queue, survivors, [(first_id, &piece)]);
            }
        }
        for ((queue, segment), survivors) in &self.survivors {
            let chunks = self
                .chunks
                .from(*queue, *segment)
                .take_while(|unwritten| unwritten.segment == *segment);
            put_survivors(
                batch,
                *queue,
                survivors,
                chunks.map(|unwritten| (unwritten.first_id, &unwritten.chunk)),
            );
        }
        Ok(())
    }
}

/// Packs the unfinished messages of consecutive chunks into pieces. A finished one inside a piece is left empty.
fn put_survivors<'a>(
    batch: &mut Batch<'_>,
    queue: QueueId,
    survivors: &Survivors,
    chunks: impl IntoIterator<Item = (MessageId, &'a Chunk)>,
) {
    let messages = chunks
        .into_iter()
        .flat_map(|(first_id, chunk)| (0..chunk.len()).map(move |at| (first_id + at as u64, chunk.message(at))));
    let mut messages = messages.map(|(id, message)| (id, if survivors.contains(id) { message } else { &[] }));
    while let Some((first_id, first)) = messages.find(|(_, message)| !message.is_empty()) {
        let mut piece = vec![first];
        let mut bytes = first.len();
        while bytes < PIECE_BYTES
            && let Some((_, message)) = messages.next()
        {
            bytes += message.len();
            piece.push(message);
        }
        batch.put_piece(queue, first_id, &piece);
    }
}
