//! Initialises and finalises MPI. A process can do each only once, and must do both on the same
//! thread.

use std::sync::{Arc, Mutex, Once, PoisonError, mpsc};
use std::thread::JoinHandle;

use accel_ir::error::error;
use accel_runtime::exec::World;
use mpi::Threading;

use crate::{ErrorKind, Result};

/// A thread that has initialised MPI, and finalises it when this value is dropped. MPI needs a
/// thread of its own because the last `Ranks` may be dropped on any thread, perhaps after the
/// thread that made the first has ended.
pub struct MpiThread {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl MpiThread {
    /// Initialises MPI on a new thread. Returns `None` if the user has already initialised it.
    pub fn new() -> Result<Option<MpiThread>> {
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
        Ok(Some(MpiThread { stop, thread }))
    }
}

impl Drop for MpiThread {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Keeps the world, and so MPI, alive after a failed attempt to open a `Ranks`.
static AWAITING_RETRY: Mutex<Option<Arc<World>>> = Mutex::new(None);

/// Records the outcome of an attempt to open a `Ranks`. If it `failed`, MPI is kept running until
/// another attempt succeeds or the process exits, unless an open `Ranks` keeps it running anyway.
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
