//! Caches compiled kernels, in memory and on disk.
//!
//! The key is a hash of everything that can change the compiler's output, so an entry never needs
//! to be invalidated. Threads that miss the same key at the same time share one compilation.

mod disk;
mod ledger;
mod lru;
mod statistics;
mod trust;

use std::fmt;
use std::sync::{Arc, Weak};

use accel_ir::error::Result;
pub use lru::Lru;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
pub use statistics::CacheStatistics;
pub use trust::private_folder;

use crate::settings::{Log, Settings, Topic};

/// How many compiled kernels a back end keeps loaded for programs that may come again. A prepared
/// function keeps its own loaded.
pub const LOADED_MODULES: usize = 256;

/// Part of every key, so that entries in another format are misses.
const FORMAT: &[u8] = b"accel kernel cache 1";
const MEMORY_ENTRIES: usize = 1024;

/// The blake3 hash that names an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(blake3::Hash);

impl Key {
    /// The key of a kernel. `parts` must hold everything that can change the compiler's output.
    pub fn new(parts: &[&str]) -> Key {
        let mut hasher = blake3::Hasher::new();
        hasher.update(FORMAT);
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
        }
        Key(hasher.finalize())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_hex())
    }
}

/// An entry that is being loaded or compiled. The thread that is doing so holds the lock.
type Slot = Mutex<Option<Arc<[u8]>>>;

#[derive(Debug)]
struct Memory {
    ready: Lru<Key, Arc<[u8]>>,
    /// Kept apart from `ready`, so that neither eviction nor clearing lets a second compilation
    /// start.
    pending: FxHashMap<Key, Weak<Slot>>,
    counts: CacheStatistics,
}

impl Memory {
    /// Returns the slot that all threads which currently want `key` share.
    fn slot(&mut self, key: Key) -> Arc<Slot> {
        if let Some(image) = self.ready.get(&key) {
            return Arc::new(Mutex::new(Some(image)));
        }
        self.pending.retain(|_, slot| slot.strong_count() > 0);
        self.pending.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slot = Arc::default();
            self.pending.insert(key, Arc::downgrade(&slot));
            slot
        })
    }
}

/// The kernel cache. Disk failures are never errors, except in [`clear`](Cache::clear).
#[derive(Debug)]
pub struct Cache {
    memory: Mutex<Memory>,
    disk: Option<disk::Disk>,
    log: Log,
}

impl Cache {
    /// The cache that `settings` describe. It touches the disk only when it is used.
    pub fn new(settings: &Settings) -> Cache {
        let folder = settings.cache_dir.clone().filter(|_| settings.cache_limit > 0);
        Cache {
            memory: Mutex::new(Memory {
                ready: Lru::new(MEMORY_ENTRIES),
                pending: FxHashMap::default(),
                counts: CacheStatistics::default(),
            }),
            disk: folder.map(|folder| disk::Disk::new(folder, settings.cache_limit)),
            log: settings.log,
        }
    }

    /// The entry for `key`. Of the threads that miss it at the same time, one compiles.
    pub fn get_or_compile(
        &self,
        key: Key,
        compile: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Arc<[u8]>> {
        let slot = self.memory.lock().slot(key);
        let mut entry = slot.lock();
        if let Some(image) = &*entry {
            self.memory.lock().counts.memory_hits += 1;
            self.log.say(Topic::Cache, format_args!("{key:.16} found in memory"));
            return Ok(image.clone());
        }
        let stored = self.disk.as_ref().and_then(|disk| disk.read(key));
        let outcome = if stored.is_some() { "found on disk" } else { "missed" };
        self.log.say(Topic::Cache, format_args!("{key:.16} {outcome}"));
        let image: Arc<[u8]> = match stored {
            Some(image) => {
                self.memory.lock().counts.disk_hits += 1;
                image.into()
            }
            None => {
                let image = compile()?;
                self.memory.lock().counts.compilations += 1;
                self.disk.iter().for_each(|disk| disk.write(key, &image));
                image.into()
            }
        };
        let mut memory = self.memory.lock();
        memory.ready.insert(key, image.clone());
        memory.pending.remove(&key);
        Ok(entry.insert(image).clone())
    }

    /// Returns the counts so far, and scans the folder for its current size.
    pub fn statistics(&self) -> CacheStatistics {
        let (disk_entries, disk_bytes) = self.disk.as_ref().map_or((0, 0), disk::Disk::usage);
        CacheStatistics { disk_entries, disk_bytes, ..self.memory.lock().counts }
    }

    /// Checks that an entry could be written, without leaving one.
    pub fn probe(&self) -> std::io::Result<()> {
        self.disk.as_ref().map_or(Ok(()), |disk| disk.temporary().map(drop))
    }

    /// Removes every entry from memory, and from disk if the disk cache is on. Other files in the
    /// folder stay. A kernel that is being compiled meanwhile may still be stored afterwards.
    ///
    /// # Errors
    /// [`Io`](accel_ir::error::ErrorKind::Io) if the folder cannot be listed or an entry cannot be
    /// removed. All the others are gone even then.
    pub fn clear(&self) -> Result<()> {
        // Clear the disk first, or a concurrent lookup could bring an entry back into memory.
        let outcome = self.disk.as_ref().map_or(Ok(()), disk::Disk::clear);
        self.memory.lock().ready = Lru::new(MEMORY_ENTRIES);
        outcome
    }
}

#[cfg(test)]
mod tests;
