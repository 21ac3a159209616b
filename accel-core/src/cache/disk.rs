//! The cache's folder, which any number of processes may share.
//!
//! An entry is the file `KEY.kernel`: a checksum of the key and the image, then the image. It is
//! written under a temporary name and published by renaming, and whatever fails its checksum is a
//! miss. Files with other names are never touched, since the folder is the user's choice.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use super::Key;
use crate::settings::warn;

const SUFFIX: &str = ".kernel";
/// Files being written are named with this, and count as entries, so that those left by a killed
/// process are evicted in their turn.
const DRAFT_PREFIX: &str = "accel-draft-";

#[derive(Debug)]
pub(super) struct Disk {
    folder: PathBuf,
    limit: u64,
    warning: Once,
}

fn checksum(key: Key, image: &[u8]) -> blake3::Hash {
    blake3::keyed_hash(key.0.as_bytes(), image)
}

fn is_ours(path: &Path) -> bool {
    let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(SUFFIX));
    stem.is_some_and(|stem| stem.starts_with(DRAFT_PREFIX) || blake3::Hash::from_hex(stem).is_ok())
}

impl Disk {
    pub fn new(folder: PathBuf, limit: u64) -> Disk {
        Disk { folder, limit, warning: Once::new() }
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{key}{SUFFIX}"))
    }

    pub fn read(&self, key: Key) -> Option<Vec<u8>> {
        let path = self.path(key);
        fs::metadata(&path).ok().filter(|about| about.is_file() && about.len() <= self.limit)?;
        let mut contents = fs::read(&path).ok()?;
        let (stated, image) = contents.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        if checksum(key, image) != *stated {
            return None;
        }
        // The time of last use decides the order of eviction. A read-only cache has neither.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(contents.split_off(blake3::OUT_LEN))
    }

    pub fn write(&self, key: Key, image: &[u8]) {
        match self.publish(key, image).and_then(|()| self.trim()) {
            // Someone is clearing the cache, which is their right.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.warning.call_once(|| {
                warn(format_args!(
                    "cannot keep compiled kernels in {}: {error}; \
                     set ACCEL_CACHE_DIR to a writable folder, or ACCEL_CACHE_LIMIT to 0",
                    self.folder.display()
                ));
            }),
            Ok(()) => {}
        }
    }

    fn publish(&self, key: Key, image: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut draft = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .suffix(SUFFIX)
            .tempfile_in(&self.folder)?;
        draft.write_all(checksum(key, image).as_bytes())?;
        draft.write_all(image)?;
        draft.persist(self.path(key))?;
        Ok(())
    }

    /// Removes the oldest entries until the rest fit the limit.
    fn trim(&self) -> io::Result<()> {
        let mut entries: Vec<(SystemTime, u64, PathBuf)> = fs::read_dir(&self.folder)?
            .filter_map(|entry| {
                let entry = entry.ok().filter(|entry| is_ours(&entry.path()))?;
                let about = entry.metadata().ok()?;
                Some((about.modified().ok()?, about.len(), entry.path()))
            })
            .collect();
        entries.sort();
        let mut total: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in entries {
            if total <= self.limit {
                break;
            }
            // Another process may have been quicker.
            let _ = fs::remove_file(path);
            total -= bytes;
        }
        Ok(())
    }
}
