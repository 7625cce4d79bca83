//! The API's codec, which counts the items in a large request before it decodes them.
//!
//! An empty item takes two bytes on the wire and about a hundred in memory. So a limit on a request's size alone would
//! let one request use far too much memory.

use std::any::TypeId;
use std::marker::PhantomData;

use bytes::Buf;
use latchq_limits as limits;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::settings;
use crate::v1::*;

/// The fields of a message that repeat, or hold some that do: each one's number in the `.proto` file, and its shape.
struct Shape(&'static [(u32, Shape)]);

/// A field with nothing to count inside it.
const FLAT: Shape = Shape(&[]);
const PART: Shape = Shape(&[(3, Shape(&[(2, FLAT)]))]);
const SETTLEMENT: Shape = Shape(&[(6, PART)]);
const SUBSCRIPTION: Shape = Shape(&[(3, FLAT)]);
const REPORT: Shape = Shape(&[(2, SETTLEMENT), (3, FLAT), (4, FLAT), (5, Shape(&[(2, FLAT)]))]);

/// The requests that may be larger than [`limits::MAX_ADMIN_REQUEST_BYTES`].
const LARGE_REQUESTS: [(TypeId, Shape); 6] = [
    (TypeId::of::<PublishRequest>(), Shape(&[(1, PART)])),
    (TypeId::of::<ProduceRequest>(), Shape(&[(4, PART)])),
    (
        TypeId::of::<WorkRequest>(),
        Shape(&[(1, Shape(&[(6, SUBSCRIPTION)])), (2, REPORT)]),
    ),
    (TypeId::of::<LeaveRequest>(), Shape(&[(2, SETTLEMENT)])),
    (TypeId::of::<ReceiveRequest>(), Shape(&[(1, SUBSCRIPTION)])),
    (TypeId::of::<SettleRequest>(), Shape(&[(1, FLAT), (5, PART)])),
];

impl Shape {
    /// The shape of a field, if it is one of those to count.
    fn field(&self, number: u32) -> Option<&Shape> {
        let (_, shape) = self.0.iter().find(|(field, _)| *field == number)?;
        Some(shape)
    }

    /// Adds the items in an encoded message to `items`.
    ///
    /// `None` at the first thing that is malformed, which is where decoding will stop too.
    fn count(&self, mut bytes: &[u8], items: &mut usize) -> Option<()> {
        while !bytes.is_empty() {
            let (number, wire_type) = decode_key(&mut bytes).ok()?;
            if wire_type == WireType::LengthDelimited
                && let Some(inner) = self.field(number)
            {
                *items += 1;
                let length = decode_varint(&mut bytes).ok()? as usize;
                let item = bytes.split_off(..length)?;
                if !inner.0.is_empty() {
                    inner.count(item, items)?;
                }
            } else {
                skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
            }
        }
        Some(())
    }
}

/// Sends `Out` and receives `In`.
pub struct Counting<Out, In>(PhantomData<fn(Out) -> In>);

impl<Out, In> Default for Counting<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: prost::Message + Send + 'static, In: prost::Message + Default + Send + 'static> Codec for Counting<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Out: prost::Message, In> Encoder for Counting<Out, In> {
    type Item = Out;
    type Error = Status;

    fn encode(&mut self, item: Out, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(item.encoded_len());
        item.encode_raw(buffer);
        Ok(())
    }
}

impl<Out, In: prost::Message + Default + 'static> Decoder for Counting<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        let malformed = |cause: &dyn std::fmt::Display| Status::invalid_argument(format!("cannot decode it: {cause}"));
        // Each item takes at least two bytes, so a shorter request cannot have too many.
        if bytes.len() > 2 * limits::MAX_REQUEST_ITEMS
            && let Some((_, shape)) = LARGE_REQUESTS
                .iter()
                .find(|(request, _)| *request == TypeId::of::<In>())
        {
            let mut items = 0;
            shape
                .count(&bytes, &mut items)
                .ok_or_else(|| malformed(&"it is not a protobuf message"))?;
            limits::check_count("items in one request", items, limits::MAX_REQUEST_ITEMS)
                .map_err(Status::invalid_argument)?;
        }
        if TypeId::of::<In>() == TypeId::of::<SetQueueRequest>() {
            settings::check_all_known(&bytes)?;
        }
        In::decode(bytes).map(Some).map_err(|error| malformed(&error))
    }
}
