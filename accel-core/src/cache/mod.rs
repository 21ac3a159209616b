//! Compiled kernels by the hash of all that went into them: in memory first, then on disk.

mod disk;
mod lru;

use std::fmt;
use std::sync::Arc;

pub use lru::Lru;
use parking_lot::Mutex;

use crate::error::Result;
use crate::settings::{Log, Settings, Topic};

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

/// An entry, locked while it is being made.
type Slot = Arc<Mutex<Option<Arc<[u8]>>>>;

/// The cache. Nothing that goes wrong with the disk is an error.
#[derive(Debug)]
pub struct Cache {
    memory: Mutex<Lru<Key, Slot>>,
    disk: Option<disk::Disk>,
    log: Log,
}

impl Cache {
    /// The cache that `settings` describe. It touches the disk only when it is used.
    pub fn new(settings: &Settings) -> Cache {
        let folder = settings.cache_dir.clone().filter(|_| settings.cache_limit > 0);
        Cache {
            memory: Mutex::new(Lru::new(MEMORY_ENTRIES)),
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
        let slot = {
            let mut memory = self.memory.lock();
            memory.get(&key).unwrap_or_else(|| {
                let slot = Slot::default();
                memory.insert(key, slot.clone());
                slot
            })
        };
        let mut entry = slot.lock();
        if let Some(image) = &*entry {
            self.log.say(Topic::Cache, format_args!("{key:.16} found in memory"));
            return Ok(image.clone());
        }
        let stored = self.disk.as_ref().and_then(|disk| disk.read(key));
        let outcome = if stored.is_some() { "found on disk" } else { "missed" };
        self.log.say(Topic::Cache, format_args!("{key:.16} {outcome}"));
        let image = match stored {
            Some(image) => image,
            None => {
                let image = compile()?;
                self.disk.iter().for_each(|disk| disk.write(key, &image));
                image
            }
        };
        Ok(entry.insert(image.into()).clone())
    }
}

#[cfg(test)]
mod tests;
