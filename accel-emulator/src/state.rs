//! The state of the emulated driver: its handles, its memory, and the launches that nobody has
//! waited for yet.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use accel_cuda::driver::{Address, Handle, KernelLaunch, Node};

use crate::fibers::{Function, Module};
use crate::memory::Memory;

#[derive(Debug)]
pub enum Object {
    Context,
    Stream,
    /// An event, with the number of launches before it was recorded.
    Event(usize),
    Pool,
    Module(Module),
    /// A kernel, with its module and its context.
    Function(Function, Handle, Option<Handle>),
    /// A graph, with the number of its conditions and its nodes.
    Graph(usize, Vec<Node>),
}

/// What an [`Emulator`](crate::Emulator) has been asked to do, and what it holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Calls of any kind.
    pub calls: usize,
    /// Times that the host waited for the device.
    pub waits: usize,
    /// Kernels launched, in graphs too.
    pub launches: usize,
    /// Bytes copied to the device.
    pub uploaded: usize,
    /// Bytes copied to the host.
    pub downloaded: usize,
    /// Bytes copied within the device.
    pub copied: usize,
    /// Modules loaded, ever.
    pub links: usize,
    /// Modules loaded now.
    pub modules: usize,
    /// Bytes allocated now.
    pub bytes: usize,
    /// The most bytes that were ever allocated.
    pub peak_bytes: usize,
}

#[derive(Debug, Default)]
pub struct State {
    pub retains: usize,
    pub objects: BTreeMap<usize, Object>,
    pub memory: Memory,
    /// The part of `memory` that is the host's.
    pub pinned_bytes: usize,
    /// The memory that the pools keep, which nothing else can have until they are trimmed.
    pub pooled_bytes: usize,
    /// The user's memory that is page-locked.
    pub pins: BTreeSet<usize>,
    pub counts: Counts,
    /// The streams and modules of the launches since a stream was last waited for. On a real GPU
    /// they might still be running.
    pub running: BTreeSet<(usize, usize)>,
    /// The number of a call that fails, and its status.
    pub failing_call: Option<(usize, u32)>,
    /// The names of the calls, if they are kept.
    pub calls: Option<Vec<&'static str>>,
    /// Misuse is kept as well as reported, since destructors drop their errors.
    pub misuses: Vec<String>,
}

thread_local! {
    pub static CURRENT: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// The top of this thread's stack of contexts. The outer `None` means that the thread is exiting
/// and has lost its stack.
pub fn current() -> Option<Option<Handle>> {
    CURRENT.try_with(|stack| stack.borrow().last().copied()).ok()
}

pub fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    Handle(NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The outcome of a call: its value, or how it was misused.
pub type Outcome<T> = std::result::Result<T, String>;

/// A predicate that matches one kind of object.
macro_rules! kind {
    ($Kind:ident) => {
        |object| matches!(object, crate::state::Object::$Kind { .. })
    };
}
pub(crate) use kind;

impl State {
    pub fn add(&mut self, object: Object) -> Handle {
        let handle = new_handle();
        self.objects.insert(handle.0, object);
        handle
    }

    pub fn expect(&self, handle: Handle, is_right: fn(&Object) -> bool) -> Outcome<&Object> {
        let object = self.objects.get(&handle.0).filter(|object| is_right(object));
        object.ok_or_else(|| format!("{handle:?} is stale or of another kind"))
    }

    pub fn remove(&mut self, handle: Handle, is_right: fn(&Object) -> bool) -> Outcome<()> {
        self.expect(handle, is_right)?;
        self.objects.remove(&handle.0);
        Ok(())
    }

    pub fn bytes(&mut self, stream: Handle, address: Address, len: usize) -> Outcome<&mut [u8]> {
        self.expect(stream, kind!(Stream))?;
        self.memory
            .slice(address, len)
            .ok_or_else(|| format!("{len} bytes at {address:#x} are not allocated"))
    }

    pub fn copy(&mut self, stream: Handle, to: Address, from: Address, len: usize) -> Outcome<()> {
        let contents = self.bytes(stream, from, len)?.to_vec();
        self.bytes(stream, to, len).map(|to| to.copy_from_slice(&contents))
    }

    /// The bytes of the device's memory that are allocated.
    pub fn used(&self) -> usize {
        self.memory.used() - self.pinned_bytes
    }

    pub fn wait(&mut self, stream: Handle) -> Outcome<()> {
        self.running.retain(|(on, _)| *on != stream.0);
        self.expect(stream, kind!(Stream)).map(drop)
    }

    pub fn launch(
        &mut self,
        stream: Handle,
        work: &KernelLaunch,
        conditions: &[Cell<u32>],
    ) -> Outcome<()> {
        self.expect(stream, kind!(Stream))?;
        let &KernelLaunch { function, blocks, threads, ref arguments, .. } = work;
        let Some(&Object::Function(function, module, context)) = self.objects.get(&function.0)
        else {
            return Err(format!("{function:?} is no function"));
        };
        if context != current().flatten() {
            return Err("the function belongs to another context".into());
        }
        if blocks == 0 || threads == 0 || threads > 1024 || arguments.len() > 512 {
            return Err(format!("{blocks} blocks of {threads} with {} arguments", arguments.len()));
        }
        self.counts.launches += 1;
        self.running.insert((stream.0, module.0));
        let handles: Vec<u64> =
            conditions.iter().map(|value| value.as_ptr().expose_provenance() as u64).collect();
        let words: Vec<u64> = arguments.iter().map(|word| word.bits(&handles)).collect();
        if work.shared_bytes != function.shared_bytes {
            return Err(format!("{} bytes of shared memory were not allowed", work.shared_bytes));
        }
        match work.is_cooperative {
            true => function.launch_together(&self.memory, blocks, threads, &words),
            false => function.launch(&self.memory, blocks, threads, &words),
        }
    }

    pub fn run(&mut self, stream: Handle, nodes: &[Node], conditions: &[Cell<u32>]) -> Outcome<()> {
        for node in nodes {
            match node {
                Node::Kernel(work) => self.launch(stream, work, conditions)?,
                Node::While(number, body) => {
                    while conditions[*number].get() != 0 {
                        self.run(stream, body, conditions)?;
                    }
                }
            }
        }
        Ok(())
    }
}
