//! What a caller asks of one call, beside its results.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use accel_ir::error::{Error, ErrorKind, Result, error};
use parking_lot::Mutex;

use crate::array::Store;

/// How far a call has come, as [`Pending::progress`](super::Pending::progress) gives it.
///
/// It counts the passes that run in chunks or on several devices, and on the CPU those that are worth
/// several tasks. How many a call has may depend on its data, so there is no figure for the whole call.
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
    /// The elements of the latest that are done.
    pub done: u64,
    /// All the elements of that pass.
    pub total: u64,
}

/// What another thread knows of a call, and may tell it.
#[derive(Debug, Default)]
pub struct Watch {
    pub(super) is_cancelled: AtomicBool,
    pub(super) progress: Mutex<Progress>,
    signals: Mutex<Vec<Weak<dyn Signal>>>,
}

/// A 64-bit word that the sequential loops of a call's kernels poll. They give up once it is not zero.
pub trait Signal: Debug + Send + Sync {
    /// Where kernels find it.
    fn address(&self) -> u64;

    /// Sets it, from any thread.
    fn raise(&self);

    /// Hears that every kernel which polls it has ended.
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

impl Watch {
    pub(super) fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        let signals = std::mem::take(&mut *self.signals.lock());
        signals.iter().filter_map(Weak::upgrade).for_each(|signal| signal.raise());
    }

    /// Has a signal raised when the call is cancelled, which it may be already.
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

    /// Starts counting a pass of `total` points.
    pub fn begin_kernel(&self, total: u64) {
        let mut progress = self.progress.lock();
        *progress = Progress { pass: progress.pass + 1, done: 0, total };
    }

    /// Notes that `points` more are done. Those that are done again count for nothing at the end.
    pub fn advance(&self, points: u64) {
        let mut progress = self.progress.lock();
        progress.done = progress.done.saturating_add(points).min(progress.total);
    }
}

/// A file that some result should go to.
pub trait Destination: Debug + Send + Sync {
    /// The new contents for one call. This touches no file yet.
    fn sink(&self) -> Arc<dyn Sink>;
}

/// The new contents of a file. Dropped before they are committed, they leave no trace.
pub trait Sink: Store {
    /// The file, as the user named it.
    fn path(&self) -> &Path;

    /// Makes a place for them. This comes first, and before any work that would be in vain.
    /// `taken` has the files of the call's other sinks, and gains this one's.
    fn open(&self, taken: &mut Vec<PathBuf>) -> Result<()>;

    /// Says what shape they have, before any is written. That of a vector may change later.
    fn begin(&self, shape: &[usize]) -> Result<()>;

    /// Writes elements from position `first` on. Several threads may do so at once.
    fn write(&self, first: usize, bytes: &[u8]) -> Result<()>;

    /// Completes the new file, and makes it last.
    fn seal(&self, shape: &[usize]) -> Result<()>;

    /// Gives it a temporary name, which is the rest of a commit that is likely to fail. From then on
    /// it would outlive a process that is killed.
    fn link(&self) -> Result<()>;

    /// Replaces the file.
    fn commit(&self) -> Result<()>;
}

/// The terms of one call.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    /// If another thread follows it.
    pub watch: Option<&'a Arc<Watch>>,
    /// The results that go to files, by their positions.
    pub sinks: &'a [(usize, Arc<dyn Sink>)],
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

    /// Opens its sinks.
    pub fn open(self) -> Result<()> {
        let mut taken = Vec::new();
        self.sinks.iter().try_for_each(|(_, sink)| sink.open(&mut taken))
    }

    pub(super) fn unless_cancelled(self) -> Result<()> {
        self.watch.map_or(Ok(()), |watch| watch.unless_cancelled())
    }
}
