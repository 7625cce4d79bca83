//! Messages that stay encoded from the publisher to the handler.
//!
//! A *packed* message is the field that holds it in a [`Part`]: a key, a length and the message. The client packs it
//! once, the node stores those bytes, and the worker unpacks it. The two types here take the place of generated ones,
//! and are the same on the wire.

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};
use prost::{DecodeError, Message as _};

use crate::v1::part::Destination;
use crate::v1::{Message, Part};

// A field's key is its number, followed by three bits for its wire type.
const LENGTH_DELIMITED: u8 = 2;
const WIRE_TYPE_BITS: u8 = 0x07;
/// Set in the first byte of a key that has more.
const CONTINUATION_BIT: u8 = 0x80;
/// The key of `Message::body`.
const BODY: u8 = (1 << 3) | LENGTH_DELIMITED;
/// The key of `Part::messages`.
const MESSAGES: u8 = (3 << 3) | LENGTH_DELIMITED;

/// One numbered batch. `publish.proto` describes its fields.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ProduceRequest {
    #[prost(uint64, tag = "1")]
    pub producer_id: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    #[prost(uint64, tag = "3")]
    pub confirmed: u64,
    /// Each is an encoded [`Part`].
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub parts: Vec<Bytes>,
}

/// Messages with consecutive ids and tokens. `work.proto` describes its fields.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Deliveries {
    #[prost(uint32, tag = "1")]
    pub subscription: u32,
    #[prost(uint64, tag = "2")]
    pub first_token: u64,
    #[prost(uint64, tag = "3")]
    pub first_id: u64,
    #[prost(uint32, tag = "4")]
    pub attempt: u32,
    /// Each is an encoded [`Message`], for [`Message::from_bytes`].
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub messages: Vec<Bytes>,
}

/// A length-delimited field with a one-byte key.
struct Field<'a> {
    key: u8,
    contents: &'a [u8],
}

/// Splits off the first field. `None` if it is of any other kind, or is cut short.
fn split_field<'a>(bytes: &mut &'a [u8]) -> Option<Field<'a>> {
    let key = *bytes.split_off_first()?;
    if key & (CONTINUATION_BIT | WIRE_TYPE_BITS) != LENGTH_DELIMITED {
        return None;
    }
    let length = decode_varint(bytes).ok()?;
    let contents = bytes.split_off(..length as usize)?;
    Some(Field { key, contents })
}

/// The body of an encoded message, if that is its only field. Most messages are like that.
pub fn lone_body(mut encoded: &[u8]) -> Option<&[u8]> {
    let field = split_field(&mut encoded)?;
    (field.key == BODY && encoded.is_empty()).then_some(field.contents)
}

/// The encoded message in a packed one.
pub fn contents(mut packed: Bytes) -> Option<Bytes> {
    let message_bytes = split_field(&mut &packed[..])?.contents.len();
    packed.advance(packed.len() - message_bytes);
    Some(packed)
}

impl Message {
    pub(crate) fn is_lone_body(&self) -> bool {
        let Message {
            body: _,
            headers,
            key,
            dedup_id,
            delay_ms,
            ttl_ms,
            priority,
        } = self;
        headers.is_empty()
            && key.is_empty()
            && dedup_id.is_empty()
            && *delay_ms == 0
            && *ttl_ms == 0
            && priority.is_none()
    }

    /// Appends itself to an encoded [`Part`].
    pub fn pack(&self, part: &mut Vec<u8>) {
        part.put_u8(MESSAGES);
        if self.is_lone_body() {
            let length = self.body.len() as u64;
            // The message is the body's key, its length and its bytes.
            let message_length = 1 + encoded_len_varint(length) as u64 + length;
            encode_varint(message_length, part);
            part.put_u8(BODY);
            encode_varint(length, part);
            part.put_slice(&self.body);
        } else {
            self.encode_length_delimited(part).expect("a vector grows");
        }
    }

    /// Like `decode`, and quicker.
    pub fn from_bytes(mut encoded: Bytes) -> Result<Message, DecodeError> {
        let Some(body_bytes) = lone_body(&encoded).map(<[u8]>::len) else {
            return Message::decode(encoded);
        };
        encoded.advance(encoded.len() - body_bytes);
        Ok(Message {
            body: encoded,
            ..Default::default()
        })
    }
}

/// An encoded [`Part`], taken apart and not yet checked.
pub struct PackedPart {
    pub destination: Option<Destination>,
    /// The packed messages, end to end.
    pub data: Bytes,
    /// Where each ends.
    pub ends: Vec<u32>,
}

impl PackedPart {
    pub fn split(encoded: Bytes) -> Result<PackedPart, DecodeError> {
        match PackedPart::split_in_order(&encoded) {
            Some(part) => Ok(part),
            // Protobuf allows fields in any order, and unknown ones.
            None => Part::decode(encoded).map(PackedPart::from),
        }
    }

    /// The quick way, which copies nothing. It works if the destination comes first, and only messages follow.
    fn split_in_order(encoded: &Bytes) -> Option<PackedPart> {
        let mut rest = &encoded[..];
        split_field(&mut rest)?;
        let first_field = &encoded[..encoded.len() - rest.len()];
        let destination = Part::decode(first_field).ok()?.destination?;

        let data = encoded.slice_ref(rest);
        let mut ends = Vec::new();
        while !rest.is_empty() {
            if split_field(&mut rest)?.key != MESSAGES {
                return None;
            }
            ends.push((data.len() - rest.len()) as u32);
        }
        Some(PackedPart {
            destination: Some(destination),
            data,
            ends,
        })
    }

    /// Each message, encoded.
    pub fn messages(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.data[..];
        std::iter::from_fn(move || split_field(&mut rest).map(|field| field.contents))
    }
}

impl From<Part> for PackedPart {
    fn from(part: Part) -> PackedPart {
        let mut data = Vec::with_capacity(part.encoded_len());
        let mut ends = Vec::with_capacity(part.messages.len());
        for message in &part.messages {
            message.pack(&mut data);
            ends.push(data.len() as u32);
        }
        PackedPart {
            ends,
            destination: part.destination,
            data: data.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_reads_the_same_in_any_order_of_its_fields() {
        let keyed = Message {
            key: "k".into(),
            body: "b".into(),
            ..Default::default()
        };
        let messages = vec![
            Message {
                body: vec![7; 300].into(),
                ..Default::default()
            },
            Message::default(),
            keyed,
        ];
        let destination = Some(Destination::Topic("events".into()));
        let head = Part {
            destination: destination.clone(),
            messages: Vec::new(),
        }
        .encode_to_vec();
        let unknown_field = [15 << 3, 1];
        let mut packed = Vec::new();
        for message in &messages {
            message.pack(&mut packed);
        }
        assert_eq!(Part::decode(&packed[..]).unwrap().messages, messages);
        for encoded in [
            [&head[..], &packed].concat(),
            [&packed[..], &head].concat(),
            [&head[..], &unknown_field, &packed].concat(),
        ] {
            let part = PackedPart::split(encoded.into()).unwrap();
            let read = part
                .messages()
                .map(|encoded| Message::from_bytes(part.data.slice_ref(encoded)).unwrap());
            assert_eq!(read.collect::<Vec<_>>(), messages);
            assert_eq!(part.destination, destination);
            assert_eq!(part.ends.len(), 3);
        }
    }
}
