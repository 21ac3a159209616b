//! Writes to a regular file through a path such as `/dev/stdout`, which stands for a descriptor.
//!
//! Opening such a path starts again at the beginning of the file, where earlier output lies. So this
//! process's own descriptor is used itself, and the array goes where its next byte would have gone.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Whether the names in `folder` stand for the files that a process has open, as in `/dev/fd`.
pub(super) fn is_descriptor(folder: &Path) -> bool {
    fs::canonicalize(folder).is_ok_and(|folder| {
        folder.ends_with("fd") && (folder.starts_with("/proc") || folder == Path::new("/dev/fd"))
    })
}

/// The file of a descriptor, which is open. That of another process is appended to.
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
