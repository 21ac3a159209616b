//! Tracks the size of the cache's folder, so that a write need not scan the folder.
//!
//! All processes that share the folder append to one small file in it, the ledger. A scan appends
//! `=BYTES SECONDS`, for the size that it left and the time, and each write appends `+BYTES`. There
//! is no lock, since a stopped process could hold one for ever. A race can only count an entry
//! twice, and an overcount or a damaged ledger only causes an extra scan.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const NAME: &str = "accel-ledger";
/// After this many writes or seconds, a scan looks for files that the ledger cannot know of, such
/// as the temporary file of a process that was killed.
const TRUSTED_LINES: usize = 1024;
const TRUSTED_SECONDS: u64 = 24 * 60 * 60;

#[derive(Debug)]
pub(super) struct Ledger(PathBuf);

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

impl Ledger {
    pub fn in_folder(folder: &Path) -> Ledger {
        Ledger(folder.join(NAME))
    }

    /// Records a new entry. Returns an upper bound on the size of all entries, or `None` if a scan
    /// is due.
    pub fn add(&self, bytes: u64) -> Option<u64> {
        self.append(format!("+{bytes}\n")).ok()?;
        total(&fs::read_to_string(&self.0).ok()?, now())
    }

    /// Empties the ledger. Call this before a scan, so that writes during the scan are still
    /// counted.
    pub fn reset(&self) {
        let _ = fs::remove_file(&self.0);
    }

    /// Records the size that a scan has left. If this fails, the next write scans again.
    pub fn scanned(&self, bytes: u64) {
        let _ = self.append(format!("={bytes} {}\n", now()));
    }

    fn append(&self, line: String) -> io::Result<()> {
        if fs::symlink_metadata(&self.0).is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.append(true).create(true).open(&self.0)?.write_all(line.as_bytes())
    }
}

fn total(text: &str, now: u64) -> Option<u64> {
    let (mut total, mut is_scanned) = (0u64, false);
    for line in text.lines() {
        let bytes = match line.strip_prefix('=') {
            Some(scan) => {
                let (bytes, time) = scan.split_once(' ')?;
                is_scanned |= now.abs_diff(time.parse().ok()?) < TRUSTED_SECONDS;
                bytes
            }
            None => line.strip_prefix('+')?,
        };
        total = total.checked_add(bytes.parse().ok()?)?;
    }
    (is_scanned && text.lines().count() <= TRUSTED_LINES).then_some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_and_recent_ledger_is_trusted() {
        assert_eq!(total("+1\n=20 5\n+300\n", 6), Some(321));
        assert_eq!(total("=20 5\n", 5 + TRUSTED_SECONDS), None);
        let long = format!("=20 5\n{}", "+1\n".repeat(TRUSTED_LINES));
        for text in ["", "+1\n", "=20\n", "=20 5\n+1+2\n", "=20 5\n\0\n", &long] {
            assert_eq!(total(text, 6), None);
        }
    }
}
