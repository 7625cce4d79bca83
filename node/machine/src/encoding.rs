//! How commands, replies and rows are encoded: as CBOR, with a number for each field and variant.
//!
//! A reader skips a field that it does not know, and takes a missing `Option` for `None`. So two releases can read
//! each other's bytes, as long as changes keep to three rules:
//!
//! - A number is never used for anything else, even after its field is gone.
//! - A new field is an `Option`. `None` is not written, so until it is used, both releases write the same bytes.
//! - A new variant cannot be skipped. It is written only under the [`crate::Rules`] that brought it.

use std::cell::RefCell;
use std::convert::Infallible;

use bytes::Bytes;
use minicbor::decode::Error;
use minicbor::{Decode, Encode};

thread_local! {
    /// The buffer that [`decode_sharing`] is reading. A field's decoder is only lent a slice of it.
    static SOURCE: RefCell<Option<Bytes>> = const { RefCell::new(None) };
}

/// A type that can be decoded without borrowing from its bytes.
pub trait DecodeOwned: for<'b> Decode<'b, ()> {}

impl<T: for<'b> Decode<'b, ()>> DecodeOwned for T {}

pub fn encode(value: &impl Encode<()>) -> Vec<u8> {
    let mut buffer = Vec::new();
    encode_into(value, &mut buffer);
    buffer
}

/// Appends to `buffer`.
pub fn encode_into(value: &impl Encode<()>, buffer: &mut Vec<u8>) {
    minicbor::encode(value, buffer).expect("latchq's types always encode");
}

/// For sizing a buffer first, since one that grows copies its bodies again.
pub fn encoded_bytes(value: &impl Encode<()>) -> usize {
    let mut counter = ByteCounter(0);
    minicbor::encode(value, &mut counter).expect("latchq's types always encode");
    counter.0
}

struct ByteCounter(usize);

impl minicbor::encode::Write for ByteCounter {
    type Error = Infallible;

    fn write_all(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.0 += bytes.len();
        Ok(())
    }
}

pub fn decode<T: DecodeOwned>(bytes: &[u8]) -> Result<T, Error> {
    minicbor::decode(bytes)
}

/// Decodes without copying bodies: each [`shared_bytes`] field becomes a slice of `source`.
pub fn decode_sharing<T: DecodeOwned>(source: &Bytes) -> Result<T, Error> {
    SOURCE.set(Some(source.clone()));
    let decoded = decode(source);
    SOURCE.set(None);
    decoded
}

/// For `#[cbor(with)]` on a `Bytes` field. Outside [`decode_sharing`], decoding copies.
pub mod shared_bytes {
    use bytes::Bytes;
    use minicbor::decode::Error as DecodeError;
    use minicbor::encode::{Error as EncodeError, Write};
    use minicbor::{Decoder, Encoder};

    pub fn encode<C, W: Write>(
        bytes: &Bytes,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), EncodeError<W::Error>> {
        encoder.bytes(bytes)?.ok()
    }

    pub fn decode<C>(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Bytes, DecodeError> {
        let borrowed = decoder.bytes()?;
        Ok(super::SOURCE.with_borrow(|source| match source {
            Some(source) => source.slice_ref(borrowed),
            None => Bytes::copy_from_slice(borrowed),
        }))
    }
}
