use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};

/// Encoded messages with consecutive ids, packed end to end. The machine reads only their count and sizes.
///
/// No encoded message is empty, so an empty one marks a message that is gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    ends: Vec<u32>,
    #[serde(deserialize_with = "crate::sharing::bytes")]
    data: Bytes,
}

impl Chunk {
    /// Wraps `data`, in which message `i` ends at `ends[i]`.
    pub fn new(ends: Vec<u32>, data: Bytes) -> Self {
        assert_eq!(ends.last().map_or(0, |end| *end as usize), data.len());
        Self { ends, data }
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
        index.checked_sub(1).map_or(0, |before| self.ends[before]) as usize..self.ends[index] as usize
    }

    pub fn message(&self, index: usize) -> &[u8] {
        &self.data[self.span(index)]
    }

    /// A message that shares the chunk's buffer.
    pub fn shared(&self, index: usize) -> Bytes {
        self.data.slice(self.span(index))
    }

    /// Fills `buffer` with what a chunk of these messages would encode to.
    pub fn encode_into(messages: &[&[u8]], buffer: &mut Vec<u8>) {
        let mut bytes = 0;
        let ends = messages.iter().map(|message| {
            bytes += message.len();
            bytes as u32
        });
        buffer.clear();
        postcard::to_io(&(ends.collect::<Vec<_>>(), bytes), &mut *buffer).expect("a vector grows");
        messages.iter().for_each(|message| buffer.extend_from_slice(message));
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.ends.truncate(len);
        self.data.truncate(self.ends.last().map_or(0, |end| *end as usize));
    }
}

impl<M: AsRef<[u8]>> FromIterator<M> for Chunk {
    fn from_iter<I: IntoIterator<Item = M>>(messages: I) -> Self {
        let (mut ends, mut data) = (Vec::new(), BytesMut::new());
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
