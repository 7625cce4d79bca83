use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::{Index, IndexMut, RangeBounds};

use minicbor::Encode;
use rustc_hash::FxHashMap;

use super::{Emit, Stored, Value};
use crate::Fault;
use crate::encoding::{DecodeOwned, decode, encode};

/// A map that stores each row as a record of its own. It suits rows that are large or few.
pub(crate) struct Rows<K, V> {
    /// Only for lookups, which each message needs many of. Iteration follows `order`.
    rows: FxHashMap<K, Row<V>>,
    order: BTreeSet<K>,
    changed: BTreeSet<K>,
}

struct Row<V> {
    value: V,
    /// Spares a hot row the lookup in `Rows::changed`.
    changed: bool,
}

impl<K, V> Default for Rows<K, V> {
    fn default() -> Self {
        Self {
            rows: FxHashMap::default(),
            order: BTreeSet::new(),
            changed: BTreeSet::new(),
        }
    }
}

impl<K: Ord + Hash + Clone, V> Rows<K, V> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.rows.get(key).map(|row| &row.value)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let row = self.rows.get_mut(key)?;
        if !std::mem::replace(&mut row.changed, true) {
            self.changed.insert(key.clone());
        }
        Some(&mut row.value)
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.changed.insert(key.clone());
        self.order.insert(key.clone());
        self.rows.insert(key, Row { value, changed: true }).map(|row| row.value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (key, row) = self.rows.remove_entry(key)?;
        self.order.remove(&key);
        self.changed.insert(key);
        Some(row.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.range(..)
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl Iterator<Item = (&K, &V)> {
        self.order.range(keys).map(|key| (key, &self.rows[key].value))
    }
}

impl<K: Ord + Hash + Clone, V> Index<&K> for Rows<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        self.get(key).expect("a record refers to a row that is gone")
    }
}

impl<K: Ord + Hash + Clone, V> IndexMut<&K> for Rows<K, V> {
    fn index_mut(&mut self, key: &K) -> &mut V {
        self.get_mut(key).expect("a record refers to a row that is gone")
    }
}

impl<K: Ord + Hash + Clone + Encode<()> + DecodeOwned, V: Encode<()> + DecodeOwned> Stored for Rows<K, V> {
    fn take_changes(&mut self, emit: Emit<'_>) {
        for key in std::mem::take(&mut self.changed) {
            let value = self.rows.get_mut(&key).map(|row| {
                row.changed = false;
                let encoded = encode(&row.value);
                Value::later(|| encoded)
            });
            emit(encode(&key), value);
        }
    }

    fn each_item(&self, show: &mut dyn FnMut(&[u8])) {
        for item in self.iter() {
            show(&encode(&item));
        }
    }

    fn load(&mut self, key: &[u8], value: &[u8]) -> Result<(), Fault> {
        let key: K = decode(key)?;
        self.order.insert(key.clone());
        self.rows.insert(
            key,
            Row {
                value: decode(value)?,
                changed: false,
            },
        );
        Ok(())
    }
}
