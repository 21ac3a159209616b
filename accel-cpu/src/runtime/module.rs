//! Loads a compiled kernel as a shared library and calls its entry point, once for each task.

use std::cell::Cell;
use std::io::Write;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicU64};

use accel_ir::error::{ErrorKind, Result, error};
use accel_runtime::cache::private_folder;
use accel_runtime::exec::FAILURE_WORDS;
use libloading::Library;
use tempfile::TempPath;

use super::memory::AlignedMemory;
use super::workers::{TaskContext, TaskError};
use crate::strategy::{Phase, TaskRange};

/// The description of a task that a kernel receives. It must match `Task` in `prelude.h`.
#[repr(C)]
struct Task<'a> {
    phase: Phase,
    /// The first row of the launch.
    origin: u64,
    rows: [u64; 2],
    steps: [u64; 2],
    partition: u64,
    partitions: u64,
    shared: u64,
    scratch: u64,
    number: u64,
    count: u64,
    threads: u64,
    first_failed: &'a AtomicU64,
    signal: u64,
    log: *const AtomicI64,
    failure: [i64; FAILURE_WORDS],
}

const _: () = assert!(FAILURE_WORDS == 17, "prelude.h has the same number");

type Entry = unsafe extern "C" fn(*const u64, *mut Task<'_>);

/// A loaded kernel. It is unloaded when it is dropped.
#[derive(Debug)]
pub struct Module {
    entry: Entry,
    /// Where the kernel writes the values of `dbg!`, if it has any.
    pub(super) log: OnceLock<Vec<AtomicI64>>,
    _library: Library,
    /// Windows cannot delete a loaded library, so there the file is kept and dropped after it.
    _file: Option<TempPath>,
}

/// The addresses of the memory that a task uses besides its operands.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Memory {
    /// The first row that `shared` has room for.
    pub origin: u64,
    pub shared: u64,
    pub scratch: u64,
    /// The address of the cancellation flag, or zero.
    pub signal: u64,
}

impl Module {
    /// Loads a shared library through a file in the temporary folder, or failing that in `other`.
    pub(super) fn load(image: &[u8], other: Option<&Path>) -> Result<Module> {
        let folder = std::env::temp_dir();
        let first = Module::load_from(image, &folder);
        let outcome = first.or_else(|why| {
            let other = other.filter(|other| private_folder(other).is_ok());
            other.and_then(|other| Module::load_from(image, other).ok()).ok_or(why)
        });
        outcome.map_err(|why| {
            let cause = why.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            error(
                ErrorKind::Io,
                format!("cannot load a kernel through {}: {why}{cause}", folder.display()),
            )
        })
    }

    fn load_from(image: &[u8], folder: &Path) -> Result<Module, Box<dyn std::error::Error>> {
        // The name must be unique: given a path that it has already loaded, the dynamic loader
        // returns the old library.
        let mut file = tempfile::Builder::new()
            .prefix("accel-")
            .suffix(std::env::consts::DLL_SUFFIX)
            .rand_bytes(16)
            .tempfile_in(folder)?;
        file.write_all(image)?;
        let path = file.into_temp_path();
        // SAFETY: the image was compiled from our own text, which has no initialisers, and only
        // this user can write the file.
        let library = unsafe { Library::new(&*path) }?;
        // SAFETY: every skeleton defines this function with this type.
        let entry = *unsafe { library.get::<Entry>("accel_kernel") }?;
        Ok(Module {
            entry,
            log: OnceLock::new(),
            _library: library,
            _file: cfg!(windows).then_some(path),
        })
    }

    /// Runs one task.
    ///
    /// # Safety
    /// `args` must match the kernel's source. Each address must point to live memory that covers
    /// all that the task touches, and nothing else may use the memory that the task writes.
    pub(super) unsafe fn call(
        &self,
        args: &[u64],
        task_range: TaskRange,
        memory: Memory,
        context: TaskContext<'_>,
    ) -> Result<(), TaskError> {
        let TaskRange { phase, rows, steps, partition, partitions } = task_range;
        let mut task = Task {
            phase,
            origin: memory.origin,
            rows: [rows.start, rows.end],
            steps: [steps.start, steps.end],
            partition,
            partitions,
            shared: memory.shared,
            scratch: memory.scratch,
            number: context.number,
            count: context.count,
            threads: context.threads,
            first_failed: context.first_failed,
            signal: memory.signal,
            log: self.log.get().map_or(std::ptr::null(), |log| log.as_ptr()),
            failure: [0; FAILURE_WORDS],
        };
        // SAFETY: the library is loaded, and the caller vouches for the rest.
        unsafe { (self.entry)(args.as_ptr(), &mut task) };
        if task.failure[0] == 0 { Ok(()) } else { Err(TaskError::Check(Box::new(task.failure))) }
    }
}

/// Calls `task` with the address of at least `bytes` of thread-local scratch memory.
pub(super) fn with_scratch(
    bytes: u64,
    task: impl FnOnce(u64) -> Result<(), TaskError>,
) -> Result<(), TaskError> {
    thread_local!(static SCRATCH: Cell<AlignedMemory> = Cell::default());
    if bytes == 0 {
        return task(0);
    }
    let held = SCRATCH.try_with(Cell::take).unwrap_or_default();
    let mut memory = if held.bytes() >= bytes {
        held
    } else {
        AlignedMemory::zeroed(bytes).map_err(TaskError::Error)?
    };
    let outcome = task(memory.address());
    let _ = SCRATCH.try_with(|scratch| scratch.set(memory));
    outcome
}
