use bytes::{Bytes, BytesMut};
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use crate::encoding::shared_bytes;

/// Encoded messages with consecutive ids, packed end to end. The machine reads only their count and sizes.
///
/// No encoded message is empty, so an empty one marks a message that is gone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chunk {
    ends: Vec<u32>,
    data: Bytes,
}

impl Chunk {
    /// Wraps `data`, in which message `i` ends at `ends[i]`. `None` unless the ends are in order, and cover it.
    pub fn new(ends: Vec<u32>, data: Bytes) -> Option<Self> {
        let last_end = ends.last().copied().unwrap_or(0);
        let is_whole = ends.is_sorted() && last_end as usize == data.len();
        is_whole.then_some(Self { ends, data })
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.data.len()
    }

    fn span(&self, index: usize) -> std::ops::Range<usize> {
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        start as usize..self.ends[index] as usize
    }

    pub fn message(&self, index: usize) -> &[u8] {
        &self.data[self.span(index)]
    }

    /// A message that shares the chunk's buffer.
    pub fn shared(&self, index: usize) -> Bytes {
        self.data.slice(self.span(index))
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.ends.truncate(len);
        self.data.truncate(self.ends.last().map_or(0, |end| *end as usize));
    }
}

impl<M: AsRef<[u8]>> FromIterator<M> for Chunk {
    fn from_iter<I: IntoIterator<Item = M>>(messages: I) -> Self {
        let mut ends = Vec::new();
        let mut data = BytesMut::new();
        for message in messages {
            data.extend_from_slice(message.as_ref());
            ends.push(data.len() as u32);
        }
        Self {
            ends,
            data: data.freeze(),
        }
    }
}

/// How a chunk is encoded. Another way to pack a column would take another field number.
#[derive(Encode, Decode)]
#[cbor(map)]
struct Columns {
    /// Four bytes for each message, little-endian.
    #[cbor(n(0), with = "shared_bytes")]
    ends: Bytes,
    #[cbor(n(1), with = "shared_bytes")]
    data: Bytes,
}

impl<C> Encode<C> for Chunk {
    fn encode<W: encode::Write>(&self, to: &mut Encoder<W>, context: &mut C) -> Result<(), encode::Error<W::Error>> {
        let ends: Vec<[u8; 4]> = self.ends.iter().map(|end| end.to_le_bytes()).collect();
        let columns = Columns {
            ends: ends.into_flattened().into(),
            data: self.data.clone(),
        };
        columns.encode(to, context)
    }
}

impl<'b, C> Decode<'b, C> for Chunk {
    fn decode(from: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        let Columns { ends, data } = Columns::decode(from, context)?;
        let (ends, _) = ends.as_chunks();
        let ends = ends.iter().copied().map(u32::from_le_bytes).collect();
        Chunk::new(ends, data).ok_or_else(|| decode::Error::message("a chunk's ends do not match its data"))
    }
}
