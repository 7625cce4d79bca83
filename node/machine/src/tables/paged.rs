use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use minicbor::Encode;

use super::{Emit, Stored, Value};
use crate::Fault;
use crate::encoding::{DecodeOwned, decode, encode};

const PAGE_ITEMS: usize = 64;
/// Pages grow by this much, where doubling would waste up to half of millions of records.
const GROWTH_ITEMS: usize = 8;

/// A map that packs neighbouring items into pages, and stores a record per page. It suits millions of small items.
///
/// Replicas may split their pages differently. Only the items and their order are part of the replicated state.
pub(crate) struct Paged<K, V> {
    /// Keyed by a bound that is at most the page's first key, and above every key of the page before.
    pages: BTreeMap<K, Page<K, V>>,
    len: usize,
    next_page_id: u64,
    changed_bounds: BTreeSet<K>,
    dropped_page_ids: Vec<u64>,
}

struct Page<K, V> {
    /// Shared with a checkpoint until that has encoded it, and copied if it must change before then.
    items: Arc<VecDeque<(K, V)>>,
    /// Given when the page is first stored.
    id: Option<u64>,
    changed: bool,
}

impl<K: Ord + Copy, V: Clone> Page<K, V> {
    fn unstored(items: VecDeque<(K, V)>) -> Self {
        Page {
            items: Arc::new(items),
            id: None,
            changed: true,
        }
    }

    fn find(&self, key: &K) -> Result<usize, usize> {
        // Queues mostly work at the two ends.
        match (self.items.front(), self.items.back()) {
            (Some((first, _)), _) if key == first => Ok(0),
            (Some((first, _)), _) if key < first => Err(0),
            (_, Some((last, _))) if key > last => Err(self.items.len()),
            _ => self.items.binary_search_by(|(other, _)| other.cmp(key)),
        }
    }

    fn change(&mut self, bound: &K, changed_bounds: &mut BTreeSet<K>) -> &mut VecDeque<(K, V)> {
        if !std::mem::replace(&mut self.changed, true) {
            changed_bounds.insert(*bound);
        }
        Arc::make_mut(&mut self.items)
    }
}

impl<K, V> Default for Paged<K, V> {
    fn default() -> Self {
        Self {
            pages: BTreeMap::new(),
            len: 0,
            next_page_id: 0,
            changed_bounds: BTreeSet::new(),
            dropped_page_ids: Vec::new(),
        }
    }
}

impl<K: Ord + Copy, V: Clone> Paged<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        let (_, page) = self.pages.range(..=key).next_back()?;
        Some(&page.items[page.find(key).ok()?].1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (bound, page) = self.pages.range_mut(..=key).next_back()?;
        let at = page.find(key).ok()?;
        Some(&mut page.change(bound, &mut self.changed_bounds)[at].1)
    }

    /// Adds an item whose key is not yet in the map.
    pub fn insert(&mut self, key: K, value: V) {
        let Some((bound, page)) = self.pages.range_mut(..=key).next_back() else {
            self.lower_first_bound(key);
            return self.insert(key, value);
        };
        let at = page.find(&key).expect_err("a key was inserted twice");
        let items = page.change(bound, &mut self.changed_bounds);
        if items.len() == items.capacity() {
            items.reserve_exact(GROWTH_ITEMS);
        }
        items.insert(at, (key, value));
        self.len += 1;
        if items.len() == PAGE_ITEMS + GROWTH_ITEMS {
            // Appends leave full pages behind them.
            let was_appended = at + 1 == items.len();
            let staying = if was_appended { PAGE_ITEMS } else { PAGE_ITEMS / 2 };
            let upper = items.split_off(staying);
            items.shrink_to_fit();
            let (upper_bound, _) = upper[0];
            self.add_page(upper_bound, Page::unstored(upper));
        }
    }

    fn lower_first_bound(&mut self, bound: K) {
        let Some((old_bound, page)) = self.pages.pop_first() else {
            return self.add_page(bound, Page::unstored(VecDeque::new()));
        };
        self.changed_bounds.remove(&old_bound);
        self.add_page(bound, Page { changed: true, ..page });
    }

    fn add_page(&mut self, bound: K, page: Page<K, V>) {
        self.changed_bounds.insert(bound);
        self.pages.insert(bound, page);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (&bound, page) = self.pages.range_mut(..=key).next_back()?;
        let at = page.find(key).ok()?;
        let items = page.change(&bound, &mut self.changed_bounds);
        let (_, value) = items.remove(at)?;
        self.len -= 1;
        if items.is_empty() {
            self.dropped_page_ids.extend(page.id);
            self.changed_bounds.remove(&bound);
            self.pages.remove(&bound);
        } else if items.len() + PAGE_ITEMS * 3 / 4 < items.capacity() {
            items.shrink_to_fit();
        }
        Some(value)
    }

    /// The first item at or after `key`.
    pub fn ceiling(&self, key: K) -> Option<(K, &V)> {
        let within = self.pages.range(..=key).next_back().and_then(|(_, page)| {
            let (Ok(at) | Err(at)) = page.find(&key);
            page.items.get(at)
        });
        let next_page = || self.pages.range((Excluded(key), Unbounded)).next()?.1.items.front();
        within.or_else(next_page).map(|(key, value)| (*key, value))
    }

    /// The last item at or before `key`.
    pub fn floor(&self, key: K) -> Option<(K, &V)> {
        self.pages.range(..=key).rev().find_map(|(_, page)| {
            let at = match page.find(&key) {
                Ok(at) => at,
                Err(after) => after.checked_sub(1)?,
            };
            let (key, value) = &page.items[at];
            Some((*key, value))
        })
    }

    /// The items at or after `key`, in order.
    pub fn from(&self, key: K) -> impl Iterator<Item = (K, &V)> {
        let within = self
            .pages
            .range(..=key)
            .next_back()
            .into_iter()
            .flat_map(move |(_, page)| {
                let (Ok(at) | Err(at)) = page.find(&key);
                page.items.range(at..)
            });
        let later = self
            .pages
            .range((Excluded(key), Unbounded))
            .flat_map(|(_, page)| page.items.iter());
        within.chain(later).map(|(key, value)| (*key, value))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (K, &V)> {
        self.pages
            .values()
            .flat_map(|page| page.items.iter())
            .map(|(key, value)| (*key, value))
    }
}

impl<K, V> Stored for Paged<K, V>
where
    K: Ord + Copy + Encode<()> + DecodeOwned + Send + Sync + 'static,
    V: Encode<()> + DecodeOwned + Send + Sync + 'static,
{
    fn take_changes(&mut self, emit: Emit<'_>) {
        for id in self.dropped_page_ids.drain(..) {
            emit(encode(&id), None);
        }
        for bound in std::mem::take(&mut self.changed_bounds) {
            let page = self.pages.get_mut(&bound).expect("a dropped page is unmarked");
            page.changed = false;
            let id = *page.id.get_or_insert_with(|| {
                self.next_page_id += 1;
                self.next_page_id
            });
            let items = page.items.clone();
            emit(encode(&id), Some(Value::later(move || encode(&*items))));
        }
    }

    fn each_item(&self, show: &mut dyn FnMut(&[u8])) {
        for item in self.pages.values().flat_map(|page| page.items.iter()) {
            show(&encode(item));
        }
    }

    fn load(&mut self, key: &[u8], value: &[u8]) -> Result<(), Fault> {
        let id: u64 = decode(key)?;
        let items: VecDeque<(K, V)> = decode(value)?;
        let bound = items.front().ok_or(Fault::UnknownRecord)?.0;
        self.len += items.len();
        self.next_page_id = self.next_page_id.max(id);
        self.pages.insert(
            bound,
            Page {
                items: items.into(),
                id: Some(id),
                changed: false,
            },
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn behaves_as_an_ordered_map_across_restores(steps in prop::collection::vec((0..100u8, 0..600u16), 0..3000)) {
            let mut paged = Paged::default();
            let mut model = BTreeMap::new();
            let mut disk = BTreeMap::new();
            for (step, key) in steps {
                match step {
                    0 => {
                        paged.take_changes(&mut |key, value| drop(disk.insert(key, value.map(Value::encode))));
                        paged = Paged::default();
                        for (key, value) in &disk {
                            if let Some(value) = value {
                                paged.load(key, value).unwrap();
                            }
                        }
                    }
                    1 => for key in key..key + 100 {
                        prop_assert_eq!(paged.remove(&key), model.remove(&key));
                    },
                    2..20 => prop_assert_eq!(paged.remove(&key), model.remove(&key)),
                    _ => match model.insert(key, step) {
                        Some(_) => *paged.get_mut(&key).unwrap() = step,
                        None => paged.insert(key, step),
                    },
                }
                let copied = |(key, value): (&u16, &u8)| (*key, *value);
                prop_assert_eq!(paged.ceiling(key).map(|(k, v)| (k, *v)), model.range(key..).next().map(copied));
                prop_assert_eq!(paged.floor(key).map(|(k, v)| (k, *v)), model.range(..=key).next_back().map(copied));
                prop_assert_eq!(paged.len(), model.len());
            }
            prop_assert!(paged.from(300).map(|(k, v)| (k, *v)).eq(model.split_off(&300)));
        }
    }
}
