//! Reads today's types from format 1's bytes. Their own fields may be in any order, and have any names.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use bytes::{Buf, Bytes};
use postcard::{Error, Result};

pub(super) struct Reader(Bytes);

/// A type that format 1 stored.
pub(super) trait Read: Sized {
    fn read(from: &mut Reader) -> Result<Self>;
}

impl Reader {
    pub fn new(bytes: Bytes) -> Reader {
        Reader(bytes)
    }

    pub fn read<T: Read>(&mut self) -> Result<T> {
        T::read(self)
    }

    /// Reads a count, and then that many items.
    pub fn sequence<T: Read, C: FromIterator<T>>(&mut self) -> Result<C> {
        let count: usize = self.read()?;
        (0..count).map(|_| self.read()).collect()
    }
}

/// Types that postcard reads by itself.
macro_rules! primitives {
    ($($type:ty),*) => {$(
        impl Read for $type {
            fn read(from: &mut Reader) -> Result<Self> {
                let (value, rest) = postcard::take_from_bytes(&from.0)?;
                from.0.advance(from.0.len() - rest.len());
                Ok(value)
            }
        }
    )*};
}

primitives!(
    bool,
    u8,
    u16,
    u32,
    u64,
    usize,
    NonZeroU32,
    NonZeroU64,
    String,
    Box<str>,
    Duration,
    [u8; 16],
    [u64; 5]
);

impl Read for Bytes {
    fn read(from: &mut Reader) -> Result<Self> {
        let length: usize = from.read()?;
        if length > from.0.len() {
            return Err(Error::DeserializeUnexpectedEnd);
        }
        Ok(from.0.split_to(length))
    }
}

impl<T: Read> Read for Option<T> {
    fn read(from: &mut Reader) -> Result<Self> {
        let is_some: bool = from.read()?;
        is_some.then(|| from.read()).transpose()
    }
}

impl<T: Read> Read for Vec<T> {
    fn read(from: &mut Reader) -> Result<Self> {
        from.sequence::<T, _>()
    }
}

impl<T: Read> Read for VecDeque<T> {
    fn read(from: &mut Reader) -> Result<Self> {
        from.sequence::<T, _>()
    }
}

impl<T: Read + Ord> Read for BTreeSet<T> {
    fn read(from: &mut Reader) -> Result<Self> {
        from.sequence::<T, _>()
    }
}

impl<K: Read + Ord, V: Read> Read for BTreeMap<K, V> {
    fn read(from: &mut Reader) -> Result<Self> {
        from.sequence::<(K, V), _>()
    }
}

impl<A: Read, B: Read> Read for (A, B) {
    fn read(from: &mut Reader) -> Result<Self> {
        Ok((from.read()?, from.read()?))
    }
}

impl<A: Read, B: Read, C: Read> Read for (A, B, C) {
    fn read(from: &mut Reader) -> Result<Self> {
        Ok((from.read()?, from.read()?, from.read()?))
    }
}

/// Lists each struct's fields in their stored order. A tuple's field is its index. After `;` comes a value for
/// whatever format 1 did not have.
macro_rules! structs {
    ($($type:ident { $($field:tt),* $(; $rest:expr)? })*) => {$(
        impl $crate::v1::reader::Read for $type {
            #[allow(clippy::init_numbered_fields, clippy::needless_update)]
            fn read(from: &mut $crate::v1::reader::Reader) -> postcard::Result<Self> {
                Ok($type { $($field: from.read()?,)* $(..$rest)? })
            }
        }
    )*};
}

/// Lists each enum's variants with their stored numbers, and their fields as in [`structs`].
macro_rules! enums {
    ($($type:ident { $($number:literal => $variant:ident $({ $($field:tt),* })?,)* })*) => {$(
        impl $crate::v1::reader::Read for $type {
            #[allow(clippy::init_numbered_fields)]
            fn read(from: &mut $crate::v1::reader::Reader) -> postcard::Result<Self> {
                match from.read::<u32>()? {
                    $($number => Ok($type::$variant $({ $($field: from.read()?),* })?),)*
                    _ => Err(postcard::Error::DeserializeBadEnum),
                }
            }
        }
    )*};
}

pub(super) use {enums, structs};
