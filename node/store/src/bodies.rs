//! Message bodies: in memory until a checkpoint, then in RocksDB.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use latchq_machine::{BodyChange, Chunk, Machine, QueueId, Survivors};

use crate::database::{Batch, Database};

/// Bodies are stored in pieces of about this size, so that reading one message reads little else.
const PIECE_BYTES: usize = 32 * 1024;

struct Unwritten {
    segment: u64,
    chunk: Chunk,
}

/// By queue and first id.
type Chunks = BTreeMap<(QueueId, u64), Unwritten>;

#[derive(Default)]
pub(crate) struct Bodies {
    fresh: Chunks,
    /// Those that the checkpoint under way is writing.
    writing: Arc<Chunks>,
    /// Segments on disk that are gone, or that are worth rewriting.
    freed: Vec<(QueueId, Range<u64>)>,
    thinned: BTreeSet<(QueueId, u64)>,
}

impl Bodies {
    /// Returns how many bytes it adds.
    pub fn apply(&mut self, change: BodyChange) -> usize {
        let mut added = 0;
        match change {
            BodyChange::Added { queue, segment, first_id, chunk } => {
                added = chunk.bytes();
                self.fresh.insert((queue, first_id), Unwritten { segment, chunk });
            }
            BodyChange::Thinned { queue, segment } => {
                if !self.fresh.contains_key(&(queue, segment)) {
                    self.thinned.insert((queue, segment));
                }
            }
            BodyChange::Freed { queue, ids } => {
                let never_written = self.fresh.contains_key(&(queue, ids.start));
                self.fresh.extract_if((queue, ids.start)..(queue, ids.end), |_, _| true).for_each(drop);
                if !never_written {
                    self.thinned.remove(&(queue, ids.start));
                    self.freed.push((queue, ids));
                }
            }
        }
        added
    }

    /// Starts a checkpoint. The chunks stay readable until [`Self::written`].
    pub fn take_changes(&mut self, machine: &Machine) -> BodyWrites {
        self.writing = Arc::new(std::mem::take(&mut self.fresh));
        let thinned = std::mem::take(&mut self.thinned);
        let added = self.writing.iter().map(|((queue, _), unwritten)| (*queue, unwritten.segment));
        let mut survivors = BTreeMap::new();
        for (queue, segment) in added.chain(thinned.iter().copied()) {
            survivors
                .entry((queue, segment))
                .or_insert_with(|| machine.survivors(queue, segment).expect("a freed segment is dropped at once"));
        }
        BodyWrites { chunks: self.writing.clone(), freed: std::mem::take(&mut self.freed), thinned, survivors }
    }

    pub fn written(&mut self) {
        self.writing = Arc::default();
    }

    /// Takes what is in memory, and notes what must come from disk.
    pub fn locate(&self, queue: QueueId, mut ids: Range<u64>, read: &mut BodyRead) {
        while !ids.is_empty() {
            let in_memory = [&self.fresh, &*self.writing].into_iter().find_map(|chunks| {
                let ((_, first_id), unwritten) = chunks.range((queue, 0)..=(queue, ids.start)).next_back()?;
                (ids.start < first_id + unwritten.chunk.len() as u64).then_some((*first_id, &unwritten.chunk))
            });
            match in_memory {
                Some((first_id, chunk)) => {
                    let end = ids.end.min(first_id + chunk.len() as u64);
                    read.messages.extend((ids.start..end).map(|id| chunk.shared((id - first_id) as usize)));
                    ids.start = end;
                }
                None => {
                    let next_in_memory = [&self.fresh, &*self.writing]
                        .into_iter()
                        .filter_map(|chunks| chunks.range((queue, ids.start)..(queue, ids.end)).next());
                    let end = next_in_memory.map(|((_, first_id), _)| *first_id).min().unwrap_or(ids.end);
                    read.on_disk.push((read.messages.len(), queue, ids.start..end));
                    read.messages.resize(read.messages.len() + (end - ids.start) as usize, Bytes::new());
                    ids.start = end;
                }
            }
        }
    }
}

/// A read of encoded messages. It is begun under the replica's lock and finished outside it.
pub struct BodyRead {
    database: Arc<Database>,
    messages: Vec<Bytes>,
    /// Where in `messages` each stretch goes.
    on_disk: Vec<(usize, QueueId, Range<u64>)>,
}

impl BodyRead {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        Self { database, messages: Vec::new(), on_disk: Vec::new() }
    }

    /// The messages in the order asked for. One that has been finished since the read began may come back empty.
    pub async fn finish(self) -> io::Result<Vec<Bytes>> {
        if self.on_disk.is_empty() { Ok(self.messages) } else { crate::blocking(|| self.read_disk()).await }
    }

    fn read_disk(mut self) -> io::Result<Vec<Bytes>> {
        // Priorities and keys ask out of order. In order, each piece is read once.
        self.on_disk.sort_unstable_by_key(|(_, queue, ids)| (*queue, ids.start));
        let mut piece = (QueueId::default(), 0..0, Chunk::default());
        for (at, queue, ids) in self.on_disk {
            for (message, id) in self.messages[at..].iter_mut().zip(ids) {
                if (piece.0 != queue || !piece.1.contains(&id))
                    && let Some((first_id, chunk)) = self.database.piece_at(queue, id)?
                {
                    piece = (queue, first_id..first_id + chunk.len() as u64, chunk);
                }
                if piece.0 == queue && piece.1.contains(&id) {
                    *message = piece.2.shared((id - piece.1.start) as usize);
                }
            }
        }
        Ok(self.messages)
    }
}

/// What one checkpoint does to the bodies on disk.
pub(crate) struct BodyWrites {
    chunks: Arc<Chunks>,
    freed: Vec<(QueueId, Range<u64>)>,
    thinned: BTreeSet<(QueueId, u64)>,
    survivors: BTreeMap<(QueueId, u64), Survivors>,
}

impl BodyWrites {
    pub fn bytes(&self) -> usize {
        self.chunks.values().map(|unwritten| unwritten.chunk.bytes()).sum()
    }

    pub fn add_to(mut self, batch: &mut Batch<'_>, database: &Database) -> io::Result<()> {
        // Reads slow down with the number of range deletions, so neighbours share one.
        self.freed.sort_unstable_by_key(|(queue, ids)| (*queue, ids.start));
        for stretch in self.freed.chunk_by(|a, b| a.0 == b.0 && a.1.end == b.1.start) {
            batch.delete_pieces(stretch[0].0, stretch[0].1.start..stretch[stretch.len() - 1].1.end);
        }
        for key @ (queue, _) in &self.thinned {
            let survivors = &self.survivors[key];
            for (first_id, piece) in database.pieces_in(*queue, survivors.ids.clone())? {
                batch.delete_piece(*queue, first_id);
                put_survivors(batch, *queue, survivors, [(first_id, &piece)]);
            }
        }
        for ((queue, segment), survivors) in &self.survivors {
            let chunks = self.chunks.range((*queue, *segment)..(*queue, survivors.ids.end));
            put_survivors(
                batch,
                *queue,
                survivors,
                chunks.map(|((_, first_id), unwritten)| (*first_id, &unwritten.chunk)),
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
    chunks: impl IntoIterator<Item = (u64, &'a Chunk)>,
) {
    let messages = chunks
        .into_iter()
        .flat_map(|(first_id, chunk)| (0..chunk.len()).map(move |at| (first_id + at as u64, chunk.message(at))));
    let mut messages = messages.map(|(id, message)| (id, if survivors.contains(id) { message } else { &[] }));
    while let Some((first_id, first)) = messages.find(|(_, message)| !message.is_empty()) {
        let (mut piece, mut bytes) = (vec![first], first.len());
        while bytes < PIECE_BYTES
            && let Some((_, message)) = messages.next()
        {
            bytes += message.len();
            piece.push(message);
        }
        batch.put_piece(queue, first_id, &piece.into_iter().collect());
    }
}
