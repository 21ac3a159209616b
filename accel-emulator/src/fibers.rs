//! Runs a compiled kernel on the host.
//!
//! Blocks run one at a time. The threads of a block are fibers, each of which runs until it reaches
//! a barrier or a warp exchange (a shuffle or a vote). A deadlock or a bad access ends the launch
//! with an error.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::io::Write;
use std::time::{Duration, Instant};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::memory::Memory;

const WARP: usize = 32;
/// A block of a cooperative launch that waits this long for the others is taken to wait for ever.
const PATIENCE: Duration = Duration::from_secs(60);
const STACK_BYTES: usize = 1 << 20;

/// A word from each lane of a warp.
type Lanes = [u32; WARP];

type Entry = unsafe extern "C" fn(*const Thread, *const u64);

/// A loaded library.
#[derive(Debug)]
pub struct Module(libloading::Library);

/// A kernel of a [`Module`], valid while that is loaded.
#[derive(Debug, Clone, Copy)]
pub struct Function {
    entry: Entry,
    arity: usize,
    /// The dynamic shared memory that it is allowed.
    pub shared_bytes: u32,
}

impl Module {
    pub fn load(image: &[u8]) -> Result<Module, String> {
        let mut file = tempfile::NamedTempFile::new().map_err(|error| error.to_string())?;
        file.write_all(image).map_err(|error| error.to_string())?;
        // SAFETY: the image came from `HostCompiler`, and has no initialisers.
        let library = unsafe { libloading::Library::new(file.path()) };
        library.map(Module).map_err(|error| format!("{error:?}"))
    }

    pub fn function(&self, name: &str) -> Option<Function> {
        // SAFETY: `HostCompiler` defines both symbols with these types.
        unsafe {
            let entry = *self.0.get::<Entry>(format!("{name}_thread")).ok()?;
            let arity = **self.0.get::<*const u32>(format!("{name}_arity")).ok()?;
            Some(Function { entry, arity: arity as usize, shared_bytes: 0 })
        }
    }
}

/// A thread's indices and its callbacks into the emulator. The layout matches `Thread` in host.hpp.
#[repr(C)]
struct Thread {
    thread: u32,
    block: u32,
    blocks: u32,
    fiber: *const c_void,
    barrier: extern "C" fn(&Fiber<'_>),
    exchange: extern "C" fn(&Fiber<'_>, u32, u32) -> *const Lanes,
    stall: extern "C" fn(&Fiber<'_>),
    touch: extern "C" fn(&Fiber<'_>, u64, u64),
}

struct Fiber<'a> {
    yielder: &'a Yielder<(), Wait>,
    memory: &'a Memory,
    /// The values that the warp's lanes passed in this fiber's latest exchange.
    inbox: &'a Cell<Lanes>,
}

/// Why a fiber is not running.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Wait {
    Ready,
    Barrier,
    /// Waiting for the lanes of `mask`, to get the value of each.
    Exchange {
        mask: u32,
        value: u32,
    },
    /// Waiting for another block or for a lock. Outside a cooperative launch this never ends, since
    /// nothing else runs meanwhile.
    Stall,
    /// Stopped for good, just before this invalid access.
    Fault {
        address: u64,
        bytes: u64,
    },
    Done,
}

extern "C" fn barrier(fiber: &Fiber<'_>) {
    fiber.yielder.suspend(Wait::Barrier);
}

extern "C" fn exchange(fiber: &Fiber<'_>, mask: u32, value: u32) -> *const Lanes {
    fiber.yielder.suspend(Wait::Exchange { mask, value });
    fiber.inbox.as_ptr()
}

extern "C" fn stall(fiber: &Fiber<'_>) {
    fiber.yielder.suspend(Wait::Stall);
}

extern "C" fn touch(fiber: &Fiber<'_>, address: u64, bytes: u64) {
    if !address.is_multiple_of(bytes) || !fiber.memory.holds(address, bytes as usize) {
        fiber.yielder.suspend(Wait::Fault { address, bytes });
    }
}

thread_local! {
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

impl Function {
    /// Runs the whole grid, or says what a thread did wrong. The module must be loaded.
    pub fn launch(
        self,
        memory: &Memory,
        blocks: u32,
        threads: u32,
        words: &[u64],
    ) -> Result<(), String> {
        if words.len() != self.arity {
            return Err(format!("{} arguments for {} parameters", words.len(), self.arity));
        }
        // Run odd blocks upwards and then even blocks downwards, to expose kernels that rely on an
        // order.
        let mut order = (1..blocks).step_by(2).chain((0..blocks).step_by(2).rev());
        order.try_for_each(|block| {
            let failed = |what| format!("in block {block} of {blocks}, {what}");
            self.run_block(memory, [block, blocks, threads], words, &mut || false).map_err(failed)
        })
    }

    /// As [`launch`](Self::launch), for blocks that wait for each other. Each has a thread of the
    /// host, for the sake of its shared memory, but only one runs at a time.
    pub fn launch_together(
        self,
        memory: &Memory,
        blocks: u32,
        threads: u32,
        words: &[u64],
    ) -> Result<(), String> {
        let outcome = parking_lot::FairMutex::new(Ok(()));
        let run = |block: u32| {
            let (mut turn, start) = (outcome.lock(), Instant::now());
            let mut let_others_run = || {
                parking_lot::FairMutexGuard::unlocked(&mut turn, std::thread::yield_now);
                turn.is_ok() && start.elapsed() < PATIENCE
            };
            let own = self.run_block(memory, [block, blocks, threads], words, &mut let_others_run);
            if turn.is_ok() {
                *turn = own.map_err(|what| format!("in block {block} of {blocks}, {what}"));
            }
        };
        std::thread::scope(|scope| {
            (0..blocks).rev().for_each(|block| _ = scope.spawn(move || run(block)))
        });
        outcome.into_inner()
    }

    /// Runs one block. When a thread waits for another block, `let_others_run` does so and says
    /// whether to go on.
    fn run_block(
        self,
        memory: &Memory,
        [block, blocks, threads]: [u32; 3],
        words: &[u64],
        let_others_run: &mut dyn FnMut() -> bool,
    ) -> Result<(), String> {
        let inboxes = vec![Cell::new([0; WARP]); threads as usize];
        let mut fibers = Vec::new();
        for (thread, inbox) in (0..threads).zip(&inboxes) {
            let stack =
                STACKS.with_borrow_mut(Vec::pop).map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
            let body = move |yielder: &Yielder<(), Wait>, ()| {
                let fiber = Fiber { yielder, memory, inbox };
                let fiber = std::ptr::from_ref(&fiber).cast();
                let thread =
                    Thread { thread, block, blocks, fiber, barrier, exchange, stall, touch };
                // SAFETY: there is a word for each parameter, and the kernel calls `touch` before
                // each access to the device's memory.
                unsafe { (self.entry)(&thread, words.as_ptr()) }
            };
            let stack = stack.map_err(|error| error.to_string())?;
            // SAFETY: the fibers end in this function, so what they borrow outlives them.
            fibers.push(unsafe { Coroutine::with_stack_unchecked(stack, body) });
        }
        let outcome = schedule(&inboxes, |thread| match fibers[thread].resume(()) {
            CoroutineResult::Yield(Wait::Stall) if let_others_run() => Wait::Ready,
            CoroutineResult::Yield(wait) => wait,
            CoroutineResult::Return(()) => Wait::Done,
        });
        for mut fiber in fibers {
            // SAFETY: nothing on a fiber's stack has a destructor, or is referred to from outside.
            unsafe { fiber.force_reset() };
            STACKS.with_borrow_mut(|stacks| stacks.push(fiber.into_stack()));
        }
        outcome
    }
}

/// Runs the threads of a block to their end.
fn schedule(inboxes: &[Cell<Lanes>], mut resume: impl FnMut(usize) -> Wait) -> Result<(), String> {
    let mut waits = vec![Wait::Ready; inboxes.len()];
    loop {
        // Backwards, so that code which forgets a barrier does not find thread 0's work done.
        for thread in (0..inboxes.len()).rev() {
            if waits[thread] == Wait::Ready {
                waits[thread] = resume(thread);
            }
            if let Wait::Fault { address, bytes } = waits[thread] {
                return Err(format!(
                    "thread {thread} made a bad access of {bytes} bytes at {address:#x}"
                ));
            }
        }
        if waits.iter().all(|wait| *wait == Wait::Done) {
            return Ok(());
        }
        if waits.iter().all(|wait| *wait == Wait::Barrier) {
            waits.fill(Wait::Ready);
        } else if !waits.contains(&Wait::Ready)
            && waits.chunks_mut(WARP).zip(inboxes.chunks(WARP)).map(finish_exchanges).sum::<usize>()
                == 0
        {
            return Err(format!("the threads wait for each other for ever: {waits:?}"));
        }
    }
}

/// Completes each exchange of a warp that all its lanes have reached, and gives their number.
fn finish_exchanges((warp, inboxes): (&mut [Wait], &[Cell<Lanes>])) -> usize {
    let mut finished = 0;
    for lane in 0..warp.len() {
        let Wait::Exchange { mask, .. } = warp[lane] else { continue };
        let lanes = (0..WARP).filter(|lane| mask >> lane & 1 == 1);
        let offer = |lane: usize| match warp.get(lane) {
            Some(&Wait::Exchange { mask: same, value }) if same == mask => Some(value),
            _ => None,
        };
        if mask >> lane & 1 == 0 || lanes.clone().any(|lane| offer(lane).is_none()) {
            continue;
        }
        let offers = std::array::from_fn(|lane| offer(lane).unwrap_or(0xa5a5_a5a5));
        for lane in lanes {
            warp[lane] = Wait::Ready;
            inboxes[lane].set(offers);
        }
        finished += 1;
    }
    finished
}
