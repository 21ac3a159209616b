//! Replaces a file all at once, or not at all.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::descriptor::{self, is_descriptor};
use super::temporary::Temporary;

/// As many symbolic links as Linux follows.
const MAX_LINKS: usize = 40;

/// What a path stands for, to one who would write there.
pub(super) enum Target {
    /// A pipe or a device. It has no contents to protect, and must stay what it is.
    Stream(File),
    /// A file that some process has open, which would never see a new one.
    Descriptor(PathBuf),
    File(Box<Replacement>),
}

/// New contents for a file. They are removed when this is dropped, unless they have replaced it.
#[derive(Debug)]
pub(super) struct Replacement {
    temporary: Temporary,
    target: PathBuf,
    old: Option<Metadata>,
}

/// Makes the file at `path` hold what `write` gives. After an error it is as it was.
pub(super) fn replace(
    path: &Path,
    write: &dyn Fn(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let target = Target::of(path)?;
    if !matches!(target, Target::File(_)) {
        // It may be the standard output, where earlier text must come first. Otherwise a failure there
        // is no matter for this file.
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
        // A rename would replace even a file that the user may not write, so ask first.
        let old = match File::options().write(true).open(path) {
            Ok(file) => match file.metadata()? {
                metadata if metadata.is_file() => Some(metadata),
                _ => return Ok(Target::Stream(file)),
            },
            Err(why) if why.kind() == io::ErrorKind::NotFound => None,
            Err(why) => return Err(why),
        };
        let target = follow_links(path)?;
        // Otherwise only the rename would notice a separator after the name.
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

    /// The file that it replaces, by a path that has no links.
    pub fn place(&self) -> io::Result<PathBuf> {
        let folder = fs::canonicalize(folder_of(&self.target))?;
        Ok(folder.join(self.target.file_name().unwrap_or_default()))
    }

    /// Makes the contents last.
    pub fn seal(&self) -> io::Result<()> {
        self.old.iter().try_for_each(|old| inherit(self.file(), old))?;
        self.file().sync_all()
    }

    /// Takes the room for a name now, and not during the commit.
    pub fn link(&mut self) -> io::Result<()> {
        self.temporary.link()
    }

    pub fn commit(self) -> io::Result<()> {
        self.temporary.persist(&self.target)?;
        // The file has been replaced, so this is no time to fail; and not every system syncs folders.
        let _ = File::open(folder_of(&self.target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where `path` leads, up to any descriptor. Unlike `fs::canonicalize`, this needs no file to be there.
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
