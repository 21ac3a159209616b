//! A temporary file that is removed unless it is renamed over another file.
//!
//! On Linux it is opened with `O_TMPFILE` where the file system allows. It then has no name until
//! it is complete, so it vanishes even if the process is killed.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

/// An open temporary file in `folder`, and its name if it has one yet.
#[derive(Debug)]
pub(super) struct Temporary {
    pub file: File,
    name: Option<TempPath>,
    folder: PathBuf,
}

impl Temporary {
    /// Creates a file in `folder`, with the default permissions, or for its owner alone if
    /// `_is_private`.
    pub fn new(folder: &Path, _is_private: bool) -> io::Result<Temporary> {
        let (mut options, folder) = (File::options(), folder.to_owned());
        options.read(true).write(true);
        #[cfg(unix)]
        if _is_private {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        if let Some(file) = unnamed::open(&folder, options.clone()) {
            return Ok(Temporary { file, name: None, folder });
        }
        let (file, name) = named(&folder, |path| options.create_new(true).open(path))?.into_parts();
        Ok(Temporary { file, name: Some(name), folder })
    }

    /// Gives the file a temporary name if it has none. This can fail on a full disk.
    pub fn link(&mut self) -> io::Result<()> {
        self.name = Some(self.take_name()?);
        Ok(())
    }

    /// Renames the file to `target`, which is in the same folder.
    pub fn persist(mut self, target: &Path) -> io::Result<()> {
        Ok(self.take_name()?.persist(target)?)
    }

    fn take_name(&mut self) -> io::Result<TempPath> {
        let link = || named(&self.folder, |path| unnamed::link(&self.file, path));
        self.name.take().map_or_else(|| link().map(NamedTempFile::into_temp_path), Ok)
    }
}

fn named<F>(
    folder: &Path,
    make: impl FnMut(&Path) -> io::Result<F>,
) -> io::Result<NamedTempFile<F>> {
    tempfile::Builder::new().prefix(".accel-").suffix(".tmp").make_in(folder, make)
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    use rustix::fs::{AtFlags, CWD, linkat};

    use super::{File, OpenOptions, Path, PathBuf, io};

    /// Opens an unnamed file, if it can be named later. Not every file system supports `O_TMPFILE`,
    /// and an unprivileged process can link such a file only through `/proc`.
    pub fn open(folder: &Path, mut options: OpenOptions) -> Option<File> {
        let file =
            options.custom_flags(rustix::fs::OFlags::TMPFILE.bits() as i32).open(folder).ok()?;
        descriptor(&file).exists().then_some(file)
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, descriptor(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn descriptor(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::{File, OpenOptions, Path, io};

    pub fn open(_: &Path, _: OpenOptions) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
