//! Replaces a file atomically.
//!
//! The new contents go to a temporary file in the same folder, which is synced and then renamed
//! over the old file. Pipes, devices and descriptors cannot be replaced, so they are written in
//! place.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::descriptor::{self, is_descriptor};
use super::temporary::Temporary;

/// As many symbolic links as Linux follows.
const MAX_LINKS: usize = 40;

/// The kind of thing that a path to be written refers to.
pub enum Target {
    /// A pipe or a device. It has no contents to protect, and must not be replaced by a file.
    Stream(File),
    /// A file descriptor. The process that has it open would never see a replacement file.
    Descriptor(PathBuf),
    File(Box<Replacement>),
}

/// The new contents of a file. If this is dropped before `commit`, they are removed.
#[derive(Debug)]
pub struct Replacement {
    temporary: Temporary,
    target: PathBuf,
    old: Option<Metadata>,
}

/// Replaces the contents of the file at `path` by what `write` writes. After an error, a regular
/// file is unchanged.
pub fn replace(path: &Path, write: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let target = Target::of(path)?;
    if !matches!(target, Target::File(_)) {
        // The target may be standard output, where buffered text must come first. If it is not, a
        // failure to flush does not concern this file.
        let _ = io::stdout().flush();
    }
    match target {
        Target::Stream(mut file) => write(&mut file),
        Target::Descriptor(path) => write(&mut descriptor::open(&path)?),
        Target::File(new) => {
            write(&mut new.file()).and_then(|()| new.seal()).and_then(|()| new.commit())
        }
    }
}

impl Target {
    pub fn of(path: &Path) -> io::Result<Target> {
        // A rename would replace even a read-only file, so check for write permission first.
        let old = match File::options().write(true).open(path) {
            Ok(file) => match file.metadata()? {
                metadata if metadata.is_file() => Some(metadata),
                _ => return Ok(Target::Stream(file)),
            },
            Err(why) if why.kind() == io::ErrorKind::NotFound => None,
            Err(why) => return Err(why),
        };
        let target = follow_links(path)?;
        // Reject a trailing separator now. Otherwise only the final rename would fail on it.
        let ends =
            |name: &OsStr| target.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes());
        if !target.file_name().is_some_and(ends) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the path names no file"));
        }
        let target = std::path::absolute(target)?;
        if old.is_some() && is_descriptor(folder_of(&target)) {
            return Ok(Target::Descriptor(target));
        }
        let temporary = Temporary::new(folder_of(&target), old.is_some())?;
        Ok(Target::File(Box::new(Replacement { temporary, target, old })))
    }
}

impl Replacement {
    pub fn file(&self) -> &File {
        &self.temporary.file
    }

    /// The path of the file to be replaced, with symbolic links resolved.
    pub fn place(&self) -> io::Result<PathBuf> {
        let folder = fs::canonicalize(folder_of(&self.target))?;
        Ok(folder.join(self.target.file_name().unwrap_or_default()))
    }

    /// Gives the new file the old one's permissions, and syncs it to disk.
    pub fn seal(&self) -> io::Result<()> {
        self.old.iter().try_for_each(|old| inherit(self.file(), old))?;
        self.file().sync_all()
    }

    /// Creates the temporary file's directory entry now, so that a full disk cannot fail the
    /// commit.
    pub fn link(&mut self) -> io::Result<()> {
        self.temporary.link()
    }

    pub fn commit(self) -> io::Result<()> {
        self.temporary.persist(&self.target)?;
        // Ignore errors: the file is already replaced, and not every system can sync a folder.
        let _ = File::open(folder_of(&self.target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Follows symbolic links from `path`, stopping at a descriptor. Unlike `fs::canonicalize`, this
/// works when the file does not exist.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_LINKS {
        if !path.is_symlink() || is_descriptor(folder_of(&path)) {
            return Ok(path);
        }
        let next = fs::read_link(&path)?;
        path.pop();
        path.push(next);
    }
    Err(io::Error::other("too many levels of symbolic links"))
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
