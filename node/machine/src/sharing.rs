//! Decoding without copying bodies. A field that names [`bytes`] becomes a slice of the buffer that it came in.

use std::cell::RefCell;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

thread_local! {
    /// serde gives a field no way to reach the buffer, only to borrow from it.
    static SOURCE: RefCell<Option<Bytes>> = const { RefCell::new(None) };
}

pub fn decode<T: DeserializeOwned>(source: &Bytes) -> postcard::Result<T> {
    SOURCE.set(Some(source.clone()));
    let decoded = postcard::from_bytes(source);
    SOURCE.set(None);
    decoded
}

/// For `#[serde(deserialize_with)]`. Outside [`decode`], it copies.
pub fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    let borrowed = <&[u8]>::deserialize(from)?;
    Ok(SOURCE.with_borrow(|source| {
        source
            .as_ref()
            .map_or_else(|| Bytes::copy_from_slice(borrowed), |it| it.slice_ref(borrowed))
    }))
}

/// Measured first, since a buffer that grows copies its bodies again.
pub fn encoded_bytes(value: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default())
        .expect("latchq's types always encode")
}
