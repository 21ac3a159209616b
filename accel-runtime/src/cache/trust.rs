//! Keeps other users out of the folders whose files run as code of this process.
//!
//! On Windows, a user's cache and temporary folders are private by their inherited access lists.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

/// Creates a folder that only this user can enter. If the folder exists, checks that no other user
/// can write to it.
pub fn private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    require_trusted(folder, &fs::metadata(folder)?)
}

/// Fails if any user but this one and root could have written a file or a folder.
#[cfg(unix)]
pub(super) fn require_trusted(path: &Path, metadata: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    let why = if ![0, rustix::process::geteuid().as_raw()].contains(&metadata.uid()) {
        "belongs to another user"
    } else if metadata.mode() & 0o022 != 0 {
        "can be written by other users, which `chmod go-w` would stop"
    } else {
        return Ok(());
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("{} {why}", path.display())))
}

#[cfg(not(unix))]
pub(super) fn require_trusted(_: &Path, _: &Metadata) -> io::Result<()> {
    Ok(())
}
