//! Loads a compiled kernel, and calls it.

use std::cell::Cell;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use accel_ir::error::{ErrorKind, Result, error};
use accel_runtime::cache::private_folder;
use accel_runtime::exec::FAILURE_WORDS;
use libloading::Library;
use tempfile::TempPath;

use super::crew::{Stop, Turn};
use super::memory::Lines;
use crate::strategy::{Phase, Stretch};

/// What a kernel is told of its share. This mirrors the struct in `prelude.h`.
#[repr(C)]
struct Task<'a> {
    phase: Phase,
    /// The first row of the launch.
    origin: u64,
    rows: [u64; 2],
    steps: [u64; 2],
    slot: u64,
    slots: u64,
    shared: u64,
    scratch: u64,
    number: u64,
    count: u64,
    threads: u64,
    first_failed: &'a AtomicU64,
    signal: u64,
    failure: [i64; FAILURE_WORDS],
}

const _: () = assert!(FAILURE_WORDS == 13, "prelude.h has the same number");

type Entry = unsafe extern "C" fn(*const u64, *mut Task<'_>);

/// A loaded kernel. It is unloaded when it is dropped.
#[derive(Debug)]
pub struct Module {
    entry: Entry,
    _library: Library,
    /// Windows cannot delete a library that is loaded, so there it goes after the library.
    _file: Option<TempPath>,
}

/// The memory of a task, by address, beside its operands.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Memory {
    /// The first row that `shared` has room for.
    pub origin: u64,
    pub shared: u64,
    pub scratch: u64,
    /// The word that says whether the call is cancelled, or zero.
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
        // The loader would take a library with a name that it knows for the one that it has.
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
        Ok(Module { entry, _library: library, _file: cfg!(windows).then_some(path) })
    }

    /// Runs one task.
    ///
    /// # Safety
    /// `args` are as the kernel's source describes them. Each address stands for live memory that
    /// holds all that the stretch touches, and nothing else uses what it writes meanwhile.
    pub(super) unsafe fn call(
        &self,
        args: &[u64],
        stretch: Stretch,
        memory: Memory,
        turn: Turn<'_>,
    ) -> Result<(), Stop> {
        let Stretch { phase, rows, steps, slot, slots } = stretch;
        let mut task = Task {
            phase,
            origin: memory.origin,
            rows: [rows.start, rows.end],
            steps: [steps.start, steps.end],
            slot,
            slots,
            shared: memory.shared,
            scratch: memory.scratch,
            number: turn.number,
            count: turn.count,
            threads: turn.threads,
            first_failed: turn.first_failed,
            signal: memory.signal,
            failure: [0; FAILURE_WORDS],
        };
        // SAFETY: the library is loaded, and the caller vouches for the rest.
        unsafe { (self.entry)(args.as_ptr(), &mut task) };
        if task.failure[0] == 0 { Ok(()) } else { Err(Stop::Check(Box::new(task.failure))) }
    }
}

/// Gives `job` the address of some of this thread's own memory.
pub(super) fn with_scratch(
    bytes: u64,
    job: impl FnOnce(u64) -> Result<(), Stop>,
) -> Result<(), Stop> {
    thread_local!(static SCRATCH: Cell<Lines> = Cell::default());
    if bytes == 0 {
        return job(0);
    }
    let held = SCRATCH.try_with(Cell::take).unwrap_or_default();
    let mut lines =
        if held.bytes() >= bytes { held } else { Lines::zeroed(bytes).map_err(Stop::Error)? };
    let outcome = job(lines.address());
    let _ = SCRATCH.try_with(|scratch| scratch.set(lines));
    outcome
}
