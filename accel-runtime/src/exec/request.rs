//! Defines the options of one call: cancellation, progress reports, and results that go to files.
//!
//! A [`Request`] travels with the call from the [`Routine`](super::Routine) down to each launch.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use accel_ir::error::{Error, ErrorKind, Result, error};
use parking_lot::Mutex;

use crate::array::Store;

/// How far a call has come, as `Pending::progress` reports it.
///
/// It counts the passes that run in chunks or on several devices, and on the CPU also those that
/// are large enough for several tasks. The number of passes may depend on the data, so there is no
/// figure for the whole call.
///
/// ```
/// # use accel::*;
/// let total = run_async(iota(1000).sum());
/// while total.status() == Status::Pending {
///     let Progress { pass, done, total, .. } = total.progress();
///     eprint!("\rpass {pass}: {done} of {total}");
///     std::thread::sleep(std::time::Duration::from_millis(10));
/// }
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// How many such passes have begun.
    pub pass: u64,
    /// How many elements of the latest pass are done.
    pub done: u64,
    /// How many elements that pass has in all.
    pub total: u64,
}

/// The state that a running call shares with other threads, which read its progress and may cancel
/// it.
#[derive(Debug, Default)]
pub struct CallMonitor {
    pub(super) is_cancelled: AtomicBool,
    pub(super) progress: Mutex<Progress>,
    signals: Mutex<Vec<Weak<dyn Signal>>>,
}

/// A 64-bit word that the sequential loops in a call's kernels poll. They stop once it is not zero.
pub trait Signal: Debug + Send + Sync {
    /// The address at which kernels read the word.
    fn address(&self) -> u64;

    /// Sets the word. Any thread may call this.
    fn raise(&self);

    /// Called once every kernel that polls the word has ended.
    fn retire(&self) {}
}

impl Signal for AtomicU64 {
    fn address(&self) -> u64 {
        self.as_ptr().expose_provenance() as u64
    }

    fn raise(&self) {
        self.store(1, Ordering::Relaxed);
    }
}

impl CallMonitor {
    pub(super) fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        let signals = std::mem::take(&mut *self.signals.lock());
        signals.iter().filter_map(Weak::upgrade).for_each(|signal| signal.raise());
    }

    /// Arranges for `signal` to be raised when the call is cancelled, or raises it now if the call
    /// already is.
    pub(super) fn attach(&self, signal: &Arc<dyn Signal>) {
        let mut signals = self.signals.lock();
        signals.retain(|earlier| earlier.strong_count() > 0);
        signals.push(Arc::downgrade(signal));
        if self.is_cancelled.load(Ordering::Relaxed) {
            signal.raise();
        }
    }

    /// Fails once the call has been asked to stop.
    pub fn unless_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Ordering::Relaxed) { Err(cancelled()) } else { Ok(()) }
    }

    /// Starts to count the progress of a kernel with `total` points.
    pub fn begin_kernel(&self, total: u64) {
        let mut progress = self.progress.lock();
        *progress = Progress { pass: progress.pass + 1, done: 0, total };
    }

    /// Adds `points` to the progress. The count stops at the total, since a retry repeats points.
    pub fn advance(&self, points: u64) {
        let mut progress = self.progress.lock();
        progress.done = progress.done.saturating_add(points).min(progress.total);
    }
}

/// A file that some result should go to.
pub trait Destination: Debug + Send + Sync {
    /// Makes the sink for one call. This touches no file yet.
    fn sink(&self) -> Arc<dyn Sink>;
}

/// The new contents of a file, which replace the old ones only on [`commit`](Sink::commit). A sink
/// that is dropped before then leaves no trace.
pub trait Sink: Store {
    /// The file, as the user named it.
    fn path(&self) -> &Path;

    /// Creates the temporary file. This is called first, so that a bad path fails before any work
    /// is done. `taken` lists the files of the call's other sinks, and this sink adds its own.
    fn open(&self, taken: &mut Vec<PathBuf>) -> Result<()>;

    /// Declares the shape, before any element is written. A vector's length may still change, and
    /// the array may still be reshaped.
    fn begin(&self, shape: &[usize]) -> Result<()>;

    /// Writes elements from position `first` on. Several threads may do so at once.
    fn write(&self, first: usize, bytes: &[u8]) -> Result<()>;

    /// Completes the new file with its final shape, and makes it durable.
    fn seal(&self, shape: &[usize]) -> Result<()>;

    /// Gives the new file a temporary name. This is the last step that is likely to fail, so all
    /// sinks take it before any commits. From here on, a process that is killed leaves the file
    /// behind.
    fn link(&self) -> Result<()>;

    /// Replaces the old file with the new one.
    fn commit(&self) -> Result<()>;
}

/// The options of one call.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    /// Set if another thread may read the call's progress or cancel it.
    pub watch: Option<&'a Arc<CallMonitor>>,
    /// The results that go to files, each with its position among the results.
    pub sinks: &'a [(usize, Arc<dyn Sink>)],
    /// Takes the values of any `dbg!`.
    pub samples: Option<&'a super::Samples>,
    /// On several ranks, a hash of the program and its inputs.
    pub fingerprint: u64,
}

/// The error of a call that was cancelled.
pub fn cancelled() -> Error {
    error(ErrorKind::Cancelled, "the call was cancelled")
}

impl<'a> Request<'a> {
    /// The flag that asks the call to stop.
    pub fn cancel(self) -> Option<&'a AtomicBool> {
        self.watch.map(|watch| &watch.is_cancelled)
    }

    /// Opens all the sinks of the call.
    pub fn open(self) -> Result<()> {
        let mut taken = Vec::new();
        self.sinks.iter().try_for_each(|(_, sink)| sink.open(&mut taken))
    }

    pub(super) fn unless_cancelled(self) -> Result<()> {
        self.watch.map_or(Ok(()), |watch| watch.unless_cancelled())
    }
}
