use std::marker::PhantomData;

use bytes::{Buf, BufMut};
use latchq_machine::encoding::{self, DecodeOwned};
use minicbor::Encode;
use minicbor::encode::write::Writer;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

/// Sends `Out` and receives `In`, encoded as the machine encodes its own types.
pub struct Cbor<Out, In>(PhantomData<fn(Out) -> In>);

impl<Out, In> Default for Cbor<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Encode<()> + Send + 'static, In: DecodeOwned + Send + 'static> Codec for Cbor<Out, In> {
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

impl<Out: Encode<()>, In> Encoder for Cbor<Out, In> {
    type Item = Out;
    type Error = Status;

    fn encode(&mut self, item: Out, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(encoding::encoded_bytes(&item));
        minicbor::encode(&item, Writer::new(buffer.writer())).map_err(|error| Status::internal(error.to_string()))
    }
}

impl<Out, In: DecodeOwned> Decoder for Cbor<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        encoding::decode_sharing(&bytes)
            .map(Some)
            .map_err(|error| Status::invalid_argument(format!("not a peer's message: {error}")))
    }
}
