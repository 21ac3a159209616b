//! Starts MPI and finalises it. A process can do each only once, and both on the same thread.

use std::sync::{Arc, Mutex, Once, PoisonError, mpsc};
use std::thread::JoinHandle;

use accel_ir::error::error;
use accel_runtime::exec::World;
use mpi::Threading;

use crate::{ErrorKind, Result};

/// A thread that has started MPI, and finalises it when this is dropped. The last `Ranks` may be
/// dropped on any thread, perhaps after the one that made the first has ended.
pub struct Started {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Started {
    /// Gives `None` if the user has started MPI.
    pub fn new() -> Result<Option<Started>> {
        if mpi::environment::is_initialized() {
            return Ok(None);
        }
        let ((ready, is_ready), (stop, is_stopped)) = (mpsc::channel(), mpsc::channel());
        let thread = std::thread::Builder::new().name("accel-mpi".into()).spawn(move || {
            let _universe = mpi::initialize_with_threading(Threading::Serialized);
            let _ = ready.send(()).map(|()| is_stopped.recv());
        });
        let failed = |why: &dyn std::fmt::Display| {
            error(ErrorKind::Unavailable, format!("cannot start MPI on a thread: {why}"))
        };
        let thread = Some(thread.map_err(|why| failed(&why))?);
        is_ready.recv().map_err(|why| failed(&why))?;
        Ok(Some(Started { stop, thread }))
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The job, while the latest attempt to open a `Ranks` has failed.
static AWAITING_RETRY: Mutex<Option<Arc<World>>> = Mutex::new(None);

/// Keeps MPI going after an attempt that has `failed`, until another succeeds or the process exits.
/// If some `Ranks` is open, that does so instead.
pub fn note_attempt(world: &Arc<World>, failed: bool) {
    static AT_EXIT: Once = Once::new();
    extern "C" fn leave() {
        let _world = AWAITING_RETRY.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
    let mut kept = AWAITING_RETRY.lock().unwrap_or_else(PoisonError::into_inner);
    *kept = None;
    if failed && Arc::strong_count(world) == 1 {
        *kept = Some(world.clone());
        // SAFETY: the function is ours, and lives as long as the process.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(leave) });
    }
}
