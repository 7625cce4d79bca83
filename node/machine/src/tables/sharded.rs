use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

const SHARDS: usize = 256;

/// A hash map for derived indexes of millions of items. It grows a shard at a time, so no insert stalls `apply`.
/// It cannot be iterated, so its order cannot leak into the replicated state.
pub(crate) struct Sharded<K, V>(Vec<FxHashMap<K, V>>);

impl<K, V> Default for Sharded<K, V> {
    fn default() -> Self {
        Self(std::iter::repeat_with(FxHashMap::default).take(SHARDS).collect())
    }
}

impl<K: Hash + Eq, V> Sharded<K, V> {
    fn shard(key: &K) -> usize {
        // The map itself uses the lowest and the highest bits.
        (FxBuildHasher.hash_one(key) >> 32) as usize % SHARDS
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.0[Self::shard(key)].get(key)
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.0[Self::shard(&key)].insert(key, value)
    }

    pub fn remove(&mut self, key: &K) {
        let shard = &mut self.0[Self::shard(key)];
        shard.remove(key);
        if shard.capacity() > 256 + 8 * shard.len() {
            shard.shrink_to_fit();
        }
    }
}
