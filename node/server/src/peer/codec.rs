use std::marker::PhantomData;

use bytes::{Buf, BufMut};
use latchq_machine::sharing;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

/// Sends `Out` and receives `In`, as postcard.
pub struct Postcard<Out, In>(PhantomData<fn(Out) -> In>);

impl<Out, In> Default for Postcard<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Serialize + Send + 'static, In: DeserializeOwned + Send + 'static> Codec for Postcard<Out, In> {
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

impl<Out: Serialize, In> Encoder for Postcard<Out, In> {
    type Item = Out;
    type Error = Status;

    fn encode(&mut self, item: Out, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(sharing::encoded_bytes(&item));
        postcard::to_io(&item, buffer.writer())
            .map(drop)
            .map_err(|error| Status::internal(error.to_string()))
    }
}

impl<Out, In: DeserializeOwned> Decoder for Postcard<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        sharing::decode(&bytes)
            .map(Some)
            .map_err(|error| Status::invalid_argument(format!("not a peer's message: {error}")))
    }
}
