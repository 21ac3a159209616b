//! Provides a small map that evicts its least recently used entry.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// A map with a bounded number of entries. Eviction scans them all, which is negligible beside the
/// compilation or the linking that a new entry costs.
#[derive(Debug)]
pub struct Lru<K, V> {
    entries: FxHashMap<K, (V, u64)>,
    capacity: usize,
    clock: u64,
}

impl<K: Eq + Hash + Clone, V: Clone> Lru<K, V> {
    /// An empty map that holds up to `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        Lru { entries: FxHashMap::default(), capacity, clock: 0 }
    }

    /// The value of `key`, which counts as a use.
    pub fn get(&mut self, key: &K) -> Option<V> {
        let (value, used) = self.entries.get_mut(key)?;
        self.clock += 1;
        *used = self.clock;
        Some(value.clone())
    }

    /// Sets `key`. Returns any replaced or evicted value, for the caller to drop outside its locks.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.clock += 1;
        let displaced = self.entries.insert(key, (value, self.clock)).or_else(|| {
            (self.entries.len() > self.capacity).then_some(())?;
            let oldest = self.entries.iter().min_by_key(|(_, (_, used))| *used)?.0.clone();
            self.entries.remove(&oldest)
        });
        displaced.map(|(value, _)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_goes() {
        let mut lru = Lru::new(2);
        assert_eq!([lru.insert(1, 'a'), lru.insert(2, 'b')], [None, None]);
        assert_eq!(lru.get(&1), Some('a'));
        assert_eq!(lru.insert(3, 'c'), Some('b'));
        assert_eq!([1, 2, 3].map(|key| lru.get(&key)), [Some('a'), None, Some('c')]);
    }
}
