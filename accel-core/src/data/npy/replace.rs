//! Replaces a file all at once, or not at all.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// As many symbolic links as Linux follows.
const MAX_LINKS: usize = 40;

/// Makes the file at `path` hold what `write` gives. After an error it is as it was.
pub(super) fn replace(
    path: &Path,
    write: &dyn Fn(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    // A rename would replace even a file that the user may not write, so ask first.
    let old = match File::options().write(true).open(path) {
        Ok(mut file) => match file.metadata()? {
            metadata if metadata.is_file() => Some(metadata),
            // A pipe or a device has no contents to protect, and must stay what it is.
            _ => return write(&mut file),
        },
        Err(why) if why.kind() == io::ErrorKind::NotFound => None,
        Err(why) => return Err(why),
    };
    let target = follow_links(path)?;
    if is_descriptor(&target) {
        // Whoever holds it open would never see a new file, and the old one may have no name.
        return write(&mut File::create(path)?);
    }
    let folder = folder_of(&target);

    // It is removed when it is dropped, on any way out but the rename.
    let mut temporary = tempfile::Builder::new()
        .prefix(".accel-")
        .suffix(".tmp")
        .make_in(folder, |path| create(path, old.as_ref()))?;
    write(temporary.as_file_mut())?;
    if let Some(old) = &old {
        inherit(temporary.as_file(), old)?;
    }
    temporary.as_file().sync_all()?;
    temporary.persist(&target)?;
    // The file has been replaced, so this is no time to fail; and not every system syncs folders.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether `path` stands for a file that a process has open, as `/dev/fd/1` does.
fn is_descriptor(path: &Path) -> bool {
    fs::canonicalize(folder_of(path)).is_ok_and(|folder| {
        folder.ends_with("fd") && (folder.starts_with("/proc") || folder == Path::new("/dev/fd"))
    })
}

/// Where `path` leads, up to any descriptor. Unlike `fs::canonicalize`, this needs no file to be there.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_LINKS {
        if !path.is_symlink() || is_descriptor(&path) {
            return Ok(path);
        }
        let next = fs::read_link(&path)?;
        path.pop();
        path.push(next);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// A new file with the usual permissions, or a private one if it is to inherit them.
fn create(path: &Path, _old: Option<&Metadata>) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    if _old.is_some() {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    options.write(true).create_new(true).open(path)
}

/// Gives `file` the old one's permissions, and its group and owner as far as the system allows.
fn inherit(file: &File, old: &Metadata) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let _ = fchown(file, None, Some(old.gid()));
        let _ = fchown(file, Some(old.uid()), None);
    }
    // Some file systems refuse any change, and give every file the same permissions.
    if file.metadata()?.permissions() == old.permissions() {
        return Ok(());
    }
    file.set_permissions(old.permissions())
}
