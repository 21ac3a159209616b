//! Stores compiled kernels in a folder, which any number of processes may share.
//!
//! An entry is the file `KEY.kernel`: a checksum of the key and the compiled image, then the image.
//! It is written under a temporary name and published by renaming. An entry that fails its checksum
//! is a miss. So is an entry that another user could have written, since it would run as our code.
//! The folder is the user's choice, so files with other names are never touched, except for the
//! ledger.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, SystemTime};

use accel_ir::error::{ErrorKind, Result, error};

use super::Key;
use super::ledger::Ledger;
use super::trust::{private_folder, require_trusted};
use crate::settings::warn;

const SUFFIX: &str = ".kernel";
/// The prefix of the temporary name under which an entry is written.
const TEMPORARY_PREFIX: &str = "accel-draft-";
/// A temporary file of this age is assumed to be left over from a process that was killed.
const ABANDONED: Duration = Duration::from_secs(60 * 60);

#[derive(Debug)]
pub(super) struct Disk {
    folder: PathBuf,
    limit: u64,
    ledger: Ledger,
    warning: Once,
}

fn checksum(key: Key, image: &[u8]) -> blake3::Hash {
    blake3::keyed_hash(key.0.as_bytes(), image)
}

/// An entry or a temporary file, as a scan of the folder finds it.
struct CacheFile {
    path: PathBuf,
    is_temporary: bool,
    bytes: u64,
    used: SystemTime,
}

impl CacheFile {
    /// Returns `None` for a file that does not belong to the cache, or that no longer exists.
    fn new(entry: fs::DirEntry) -> Option<CacheFile> {
        let name = entry.file_name();
        let stem = name.to_str()?.strip_suffix(SUFFIX)?;
        let is_temporary = stem.starts_with(TEMPORARY_PREFIX);
        let is_key = blake3::Hash::from_hex(stem).is_ok_and(|key| key.to_hex().as_str() == stem);
        (is_temporary || is_key).then_some(())?;
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        let used = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        Some(CacheFile { path: entry.path(), is_temporary, bytes: metadata.len(), used })
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        // Another process was quicker.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

impl Disk {
    pub fn new(folder: PathBuf, limit: u64) -> Disk {
        Disk { ledger: Ledger::in_folder(&folder), folder, limit, warning: Once::new() }
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{key}{SUFFIX}"))
    }

    pub fn read(&self, key: Key) -> Option<Vec<u8>> {
        let path = self.path(key);
        fs::metadata(&path)
            .ok()
            .filter(|metadata| metadata.is_file() && metadata.len() <= self.limit)?;
        let (mut file, mut contents) = (File::open(&path).ok()?, Vec::new());
        // Check the open file rather than its path, which may name another file by now.
        let trust = require_trusted(&self.folder, &fs::metadata(&self.folder).ok()?)
            .and_then(|()| require_trusted(&path, &file.metadata()?));
        trust.inspect_err(|why| self.warn_once(why)).ok()?;
        file.read_to_end(&mut contents).ok()?;
        let (stated, image) = contents.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        if checksum(key, image) != *stated {
            return None;
        }
        // The time of last use decides the order of eviction. Setting it fails in a read-only
        // cache, which never evicts anyway.
        let _ = file.set_modified(SystemTime::now());
        Some(contents.split_off(blake3::OUT_LEN))
    }

    pub fn write(&self, key: Key, image: &[u8]) {
        let bytes = (blake3::OUT_LEN + image.len()) as u64;
        // An entry above the limit would evict all the others, and then itself.
        if bytes > self.limit {
            return;
        }
        let account = |()| match self.ledger.add(bytes) {
            Some(total) if total <= self.limit => Ok(()),
            _ => self.trim(),
        };
        match self.publish(key, image).and_then(account) {
            // Another process is clearing the cache, which is not an error.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.warn_once(&error),
            Ok(()) => {}
        }
    }

    fn warn_once(&self, why: &io::Error) {
        self.warning.call_once(|| {
            warn(format_args!(
                "cannot keep compiled kernels in {}: {why}; set ACCEL_CACHE_DIR to a folder that \
                 only you can write, or ACCEL_CACHE_LIMIT to 0",
                self.folder.display()
            ));
        });
    }

    pub fn temporary(&self) -> io::Result<tempfile::NamedTempFile> {
        private_folder(&self.folder)?;
        tempfile::Builder::new().prefix(TEMPORARY_PREFIX).suffix(SUFFIX).tempfile_in(&self.folder)
    }

    fn publish(&self, key: Key, image: &[u8]) -> io::Result<()> {
        let mut temporary = self.temporary()?;
        temporary.write_all(checksum(key, image).as_bytes())?;
        temporary.write_all(image)?;
        temporary.persist(self.path(key))?;
        Ok(())
    }

    fn scan(&self) -> io::Result<Vec<CacheFile>> {
        Ok(fs::read_dir(&self.folder)?.flatten().filter_map(CacheFile::new).collect())
    }

    /// Removes abandoned temporary files, and then the oldest entries until a tenth of the limit is
    /// free. Without that slack, every write to a full cache would scan it.
    fn trim(&self) -> io::Result<()> {
        self.ledger.reset();
        let (temporaries, mut entries): (Vec<_>, Vec<_>) =
            self.scan()?.into_iter().partition(|found| found.is_temporary);
        for temporary in temporaries {
            if temporary.used.elapsed().is_ok_and(|age| age >= ABANDONED) {
                let _ = remove(&temporary.path);
            }
        }
        entries.sort_by_key(|entry| entry.used);
        let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
        // Spare the newest entry if it fits the limit, since it was just compiled.
        entries.pop_if(|newest| newest.bytes <= self.limit);
        for entry in entries {
            if total > self.limit - self.limit / 10 && remove(&entry.path).is_ok() {
                total -= entry.bytes;
            }
        }
        self.ledger.scanned(total);
        Ok(())
    }

    /// The number of entries, and their bytes.
    pub fn usage(&self) -> (u64, u64) {
        let entries = self.scan().into_iter().flatten().filter(|found| !found.is_temporary);
        entries.fold((0, 0), |(count, bytes), entry| (count + 1, bytes + entry.bytes))
    }

    pub fn clear(&self) -> Result<()> {
        let blame = |path: &Path, why: io::Error| {
            error(ErrorKind::Io, format!("cannot clear the cache at {}: {why}", path.display()))
        };
        self.ledger.reset();
        let files = match self.scan() {
            Err(why) if why.kind() == io::ErrorKind::NotFound => return Ok(()),
            files => files.map_err(|why| blame(&self.folder, why))?,
        };
        let mut outcome = Ok(());
        for CacheFile { path, .. } in files {
            outcome = outcome.and(remove(&path).map_err(|why| blame(&path, why)));
        }
        outcome
    }
}
