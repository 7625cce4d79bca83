//! The API's codec. Two bytes of a request can decode to a hundred, so it counts a large one's items first.

use std::any::TypeId;
use std::marker::PhantomData;

use bytes::Buf;
use latchq_limits as limits;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::v1::*;

/// The numbers of a message's fields that repeat, or hold some that do.
struct Shape(&'static [(u32, Shape)]);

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
    /// `None` at the first thing that is malformed, which is where decoding will stop too.
    fn count(&self, mut bytes: &[u8], items: &mut usize) -> Option<()> {
        while !bytes.is_empty() {
            let (number, wire_type) = decode_key(&mut bytes).ok()?;
            match self
                .0
                .iter()
                .find(|(field, _)| *field == number && wire_type == WireType::LengthDelimited)
            {
                Some((_, inner)) => {
                    *items += 1;
                    let length = decode_varint(&mut bytes).ok()? as usize;
                    let item = bytes.split_off(..length)?;
                    if !inner.0.is_empty() {
                        inner.count(item, items)?;
                    }
                }
                None => skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?,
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
        let (bytes, mut items) = (buffer.copy_to_bytes(buffer.remaining()), 0);
        let malformed = |cause: &dyn std::fmt::Display| Status::invalid_argument(format!("cannot decode it: {cause}"));
        if bytes.len() > 2 * limits::MAX_REQUEST_ITEMS
            && let Some((_, shape)) = LARGE_REQUESTS
                .iter()
                .find(|(request, _)| *request == TypeId::of::<In>())
        {
            shape
                .count(&bytes, &mut items)
                .ok_or_else(|| malformed(&"it is not a protobuf message"))?;
            limits::check_count("items in one request", items, limits::MAX_REQUEST_ITEMS)
                .map_err(Status::invalid_argument)?;
        }
        In::decode(bytes).map(Some).map_err(|error| malformed(&error))
    }
}
