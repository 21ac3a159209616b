//! Writes to a regular file through a path such as `/dev/stdout`, which stands for a file
//! descriptor.
//!
//! Opening such a path would start again at the beginning of the file, and overwrite earlier
//! output. So the process's own descriptor is duplicated instead, and the array is written at its
//! current offset.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Whether the names in `folder` stand for the files that a process has open, as in `/dev/fd`.
pub(super) fn is_descriptor(folder: &Path) -> bool {
    fs::canonicalize(folder).is_ok_and(|folder| {
        folder.ends_with("fd") && (folder.starts_with("/proc") || folder == Path::new("/dev/fd"))
    })
}

/// Opens the file behind a descriptor path. The descriptor must be open. If it belongs to another
/// process, the file is opened for appending.
pub(super) fn open(path: &Path) -> io::Result<File> {
    own_number(path).map_or_else(|| File::options().append(true).open(path), duplicate)
}

fn own_number(path: &Path) -> Option<i32> {
    let folder = fs::canonicalize(path.parent()?).ok()?;
    let is_own = folder == Path::new("/dev/fd")
        || fs::canonicalize("/proc/self").is_ok_and(|own| folder.starts_with(own));
    path.file_name()?.to_str()?.parse().ok().filter(|&number| is_own && number >= 0)
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn duplicate(number: i32) -> io::Result<File> {
    // SAFETY: the user has named this descriptor, which was just seen to be open. It is borrowed only
    // for the system call that duplicates it.
    let descriptor = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
    descriptor.try_clone_to_owned().map(File::from)
}

#[cfg(not(unix))]
fn duplicate(_: i32) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}
