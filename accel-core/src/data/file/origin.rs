//! Builds the errors of operations on files, each of which names the file or the stream and the
//! user's call.

use std::fmt::{self, Display};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use accel_ir::error::{Error, ErrorKind, Result, Site};

/// The user's call and the file that it works on. A stream has no path.
#[derive(Debug, Clone, Copy)]
pub struct Origin<'a> {
    /// The user's call.
    pub site: Site,
    path: Option<&'a Path>,
}

/// An owned [`Origin`], for errors that arise after the call that named the file has returned.
#[derive(Debug, Clone)]
pub struct OwnedOrigin {
    pub site: Site,
    pub path: PathBuf,
}

impl OwnedOrigin {
    pub fn origin(&self) -> Origin<'_> {
        Origin { site: self.site, path: Some(&self.path) }
    }
}

impl<'a> Origin<'a> {
    /// The caller's call of `operation` on a file.
    #[track_caller]
    pub fn file(operation: &'static str, path: &'a Path) -> Self {
        Origin { site: Site::here(operation), path: Some(path) }
    }

    /// The caller's call of `operation` on a stream.
    #[track_caller]
    pub fn stream(operation: &'static str) -> Self {
        Origin { site: Site::here(operation), path: None }
    }

    /// An error whose message has the file as its subject, and `what` as the rest.
    pub fn blame(self, kind: ErrorKind, what: impl Display) -> Error {
        self.site.blame(kind, format!("{self} {what},"))
    }

    /// As [`Origin::blame`], followed by a hint on how to fix the error.
    pub fn advise(self, kind: ErrorKind, what: impl Display, hint: &str) -> Error {
        self.site.advise(kind, format!("{self} {what},"), hint)
    }

    /// An error of the system, or of the user's reader or writer.
    pub fn cannot(self, verb: &str, why: io::Error) -> Error {
        let is_memory = why.kind() == io::ErrorKind::OutOfMemory;
        let kind = if is_memory { ErrorKind::OutOfMemory } else { ErrorKind::Io };
        self.site.blame(kind, format!("cannot {verb} {self}: {why},"))
    }
}

impl Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path {
            Some(path) => write!(f, "`{}`", path.display()),
            None => f.write_str("the stream"),
        }
    }
}

/// Opens a file for reading. Its length comes too, unless it is a pipe or a device.
pub fn open(origin: Origin<'_>, path: &Path) -> Result<(File, Option<u64>)> {
    let file = File::open(path).map_err(|why| origin.cannot("read", why))?;
    let metadata = file.metadata().map_err(|why| origin.cannot("read", why))?;
    Ok((file, metadata.is_file().then_some(metadata.len())))
}
