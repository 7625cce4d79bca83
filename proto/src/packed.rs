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

// The keys of length-delimited fields.
const BODY: u8 = 1 << 3 | 2;
const MESSAGES: u8 = 3 << 3 | 2;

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

/// Splits off the first field, if it is length-delimited and has a one-byte key. Returns its key and its contents.
fn split_field<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let key = *bytes.split_off_first().filter(|key| **key & 0x87 == 2)?;
    let length = decode_varint(bytes).ok()?;
    Some((key, bytes.split_off(..length as usize)?))
}

/// The body of an encoded message that has nothing else, as most have not.
pub fn lone_body(mut encoded: &[u8]) -> Option<&[u8]> {
    split_field(&mut encoded)
        .filter(|(key, _)| *key == BODY && encoded.is_empty())
        .map(|(_, body)| body)
}

/// The encoded message in a packed one.
pub fn contents(mut packed: Bytes) -> Option<Bytes> {
    let (_, message) = split_field(&mut &packed[..])?;
    packed.advance(packed.len() - message.len());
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
        headers.is_empty() && key.is_empty() && dedup_id.is_empty() && (*delay_ms, *ttl_ms, *priority) == (0, 0, None)
    }

    /// Appends itself to an encoded [`Part`].
    pub fn pack(&self, part: &mut Vec<u8>) {
        part.put_u8(MESSAGES);
        if self.is_lone_body() {
            let length = self.body.len() as u64;
            encode_varint(1 + encoded_len_varint(length) as u64 + length, part);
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

    fn split_in_order(encoded: &Bytes) -> Option<PackedPart> {
        let (mut rest, mut ends) = (&encoded[..], Vec::new());
        split_field(&mut rest)?;
        let (head, data) = (&encoded[..encoded.len() - rest.len()], encoded.slice_ref(rest));
        let destination = Some(Part::decode(head).ok()?.destination?);
        while !rest.is_empty() {
            split_field(&mut rest).filter(|(key, _)| *key == MESSAGES)?;
            ends.push((data.len() - rest.len()) as u32);
        }
        Some(PackedPart {
            destination,
            data,
            ends,
        })
    }

    /// Each message, encoded.
    pub fn messages(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.data[..];
        std::iter::from_fn(move || split_field(&mut rest).map(|(_, message)| message))
    }
}

impl From<Part> for PackedPart {
    fn from(part: Part) -> PackedPart {
        let mut data = Vec::with_capacity(part.encoded_len());
        let ends = part.messages.iter().map(|message| {
            message.pack(&mut data);
            data.len() as u32
        });
        PackedPart {
            ends: ends.collect(),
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
        let (mut packed, unknown_field) = (Vec::new(), [15 << 3, 1]);
        messages.iter().for_each(|message| message.pack(&mut packed));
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
            assert_eq!(
                (read.collect::<Vec<_>>(), &part.destination, part.ends.len()),
                (messages.clone(), &destination, 3)
            );
        }
    }
}
