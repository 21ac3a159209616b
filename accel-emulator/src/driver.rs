//! The emulated driver: its handles, its checks and its injected faults. Work runs when it is queued.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use accel_core::error::{ErrorKind, Result, error, internal};
use accel_cuda::driver::{Address, Driver, Handle, Properties};
use parking_lot::Mutex;

use crate::fibers::{Function, Module};
use crate::memory::Memory;

/// A machine with one emulated GPU.
#[derive(Debug)]
pub struct Emulator {
    context: Handle,
    capacity: usize,
    state: Mutex<State>,
}

/// What an [`Emulator`] has been asked to do, and what it holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Calls that can be made to fail: all but those that give something back.
    pub calls: usize,
    /// Kernels launched.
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

#[derive(Debug)]
enum Object {
    Stream,
    Pool,
    Module(Module),
    Function(Function, Handle),
}

#[derive(Debug, Default)]
struct State {
    retains: usize,
    objects: BTreeMap<usize, Object>,
    memory: Memory,
    counts: Counts,
    /// The modules launched since the last wait. On a real GPU they might still be running.
    running: BTreeSet<usize>,
    failing_call: Option<usize>,
    /// Misuse is kept as well as reported, since destructors drop their errors.
    misuses: Vec<String>,
}

thread_local! {
    static CURRENT: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    Handle(NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The outcome of a call: its value, or how it was misused.
type Outcome<T> = std::result::Result<T, String>;

impl State {
    fn add(&mut self, object: Object) -> Handle {
        let handle = new_handle();
        self.objects.insert(handle.0, object);
        handle
    }

    fn expect(&self, handle: Handle, is_right: fn(&Object) -> bool) -> Outcome<&Object> {
        let object = self.objects.get(&handle.0).filter(|object| is_right(object));
        object.ok_or_else(|| format!("{handle:?} is stale or of another kind"))
    }

    fn remove(&mut self, handle: Handle, is_right: fn(&Object) -> bool) -> Outcome<()> {
        self.expect(handle, is_right)?;
        self.objects.remove(&handle.0);
        Ok(())
    }

    fn bytes(&mut self, stream: Handle, address: Address, len: usize) -> Outcome<&mut [u8]> {
        self.expect(stream, is_stream)?;
        self.memory
            .slice(address, len)
            .ok_or_else(|| format!("{len} bytes at {address:#x} are not allocated"))
    }
}

fn is_stream(object: &Object) -> bool {
    matches!(object, Object::Stream)
}

fn is_pool(object: &Object) -> bool {
    matches!(object, Object::Pool)
}

fn is_module(object: &Object) -> bool {
    matches!(object, Object::Module(_))
}

impl Emulator {
    /// A GPU with `capacity` bytes of memory.
    pub fn new(capacity: usize) -> Emulator {
        Emulator { context: new_handle(), capacity, state: Mutex::default() }
    }

    /// Its counters.
    pub fn counts(&self) -> Counts {
        let state = self.state.lock();
        let modules = state.objects.values().filter(|object| is_module(object)).count();
        Counts { modules, bytes: state.memory.used(), ..state.counts }
    }

    /// Makes the call fail that would bring [`Counts::calls`] to `number`.
    pub fn fail_call(&self, number: usize) {
        self.state.lock().failing_call = Some(number);
    }

    /// Every misuse so far, and whatever has not been given back. Empty once a correct user is gone.
    pub fn complaints(&self) -> Vec<String> {
        let state = self.state.lock();
        let held = [
            (state.retains, "references to the context"),
            (state.objects.len(), "handles"),
            (state.memory.used(), "bytes"),
            (CURRENT.with_borrow(Vec::len), "pushed contexts"),
        ];
        let leaks = held.iter().filter(|(count, _)| *count > 0);
        let leaks = leaks.map(|(count, what)| format!("{count} {what} are left"));
        state.misuses.iter().cloned().chain(leaks).collect()
    }

    fn run<T>(&self, name: &str, call: impl FnOnce(&mut State) -> Outcome<T>) -> Result<T> {
        let mut state = self.state.lock();
        call(&mut state).map_err(|what| {
            state.misuses.push(format!("{name}: {what}"));
            internal(format_args!("{name}: {what}"))
        })
    }

    /// A call that needs the context to be current.
    fn within<T>(&self, name: &str, call: impl FnOnce(&mut State) -> Outcome<T>) -> Result<T> {
        let is_current = CURRENT.try_with(|stack| stack.borrow().last() == Some(&self.context));
        self.run(name, |state| match is_current {
            Ok(false) => Err("the context is not current".into()),
            // A thread that is exiting may have lost its stack already.
            Ok(true) | Err(_) => call(state),
        })
    }

    /// Counts a call, and fails it if it is the chosen one.
    fn count(&self, name: &str) -> Result<()> {
        let mut state = self.state.lock();
        state.counts.calls += 1;
        if state.failing_call == Some(state.counts.calls) {
            return Err(error(ErrorKind::Device, format!("{name} was made to fail")));
        }
        Ok(())
    }

    /// A call that needs the context to be current, and can be made to fail.
    fn fallible<T>(&self, name: &str, call: impl FnOnce(&mut State) -> Outcome<T>) -> Result<T> {
        self.count(name).and_then(|()| self.within(name, call))
    }
}

impl Driver for Emulator {
    fn devices(&self) -> Result<Vec<Properties>> {
        Ok(vec![Properties { name: "emulator".into(), architecture: 90, multiprocessors: 1 }])
    }

    fn retain_context(&self, _ordinal: usize) -> Result<Handle> {
        self.count("retain_context")?;
        self.state.lock().retains += 1;
        Ok(self.context)
    }

    fn release_context(&self, _ordinal: usize) -> Result<()> {
        self.run("release_context", |state| {
            state.retains = state.retains.checked_sub(1).ok_or("it is not retained")?;
            Ok(())
        })
    }

    fn push_context(&self, context: Handle) -> Result<()> {
        self.run("push_context", |state| {
            let _ = CURRENT.try_with(|stack| stack.borrow_mut().push(context));
            (context == self.context && state.retains > 0).then_some(()).ok_or("it is stale".into())
        })
    }

    fn pop_context(&self) -> Result<()> {
        self.within("pop_context", |_| {
            let _ = CURRENT.try_with(|stack| stack.borrow_mut().pop());
            Ok(())
        })
    }

    fn create_stream(&self) -> Result<Handle> {
        self.fallible("create_stream", |state| Ok(state.add(Object::Stream)))
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        self.within("destroy_stream", |state| state.remove(stream, is_stream))
    }

    fn synchronize(&self, stream: Handle) -> Result<()> {
        self.within("synchronize", |state| {
            state.running.clear();
            state.expect(stream, is_stream).map(drop)
        })
    }

    fn create_pool(&self, _ordinal: usize) -> Result<Handle> {
        self.fallible("create_pool", |state| Ok(state.add(Object::Pool)))
    }

    fn destroy_pool(&self, pool: Handle) -> Result<()> {
        self.within("destroy_pool", |state| state.remove(pool, is_pool))
    }

    fn trim_pool(&self, pool: Handle) -> Result<()> {
        self.fallible("trim_pool", |state| state.expect(pool, is_pool).map(drop))
    }

    fn allocate(&self, stream: Handle, pool: Handle, bytes: usize) -> Result<Address> {
        let address = self.fallible("allocate", |state| {
            state.expect(stream, is_stream).and(state.expect(pool, is_pool))?;
            let address = (bytes <= self.capacity - state.memory.used())
                .then(|| state.memory.allocate(bytes));
            state.counts.peak_bytes = state.counts.peak_bytes.max(state.memory.used());
            Ok(address)
        })?;
        address.ok_or_else(|| error(ErrorKind::OutOfMemory, "the emulated GPU is full"))
    }

    fn free(&self, stream: Handle, address: Address) -> Result<()> {
        self.within("free", |state| {
            state.expect(stream, is_stream)?;
            state.memory.free(address).then_some(()).ok_or(format!("{address:#x} is not allocated"))
        })
    }

    fn zero(&self, stream: Handle, address: Address, bytes: usize) -> Result<()> {
        self.fallible("zero", |state| {
            state.bytes(stream, address, bytes).map(|bytes| bytes.fill(0))
        })
    }

    fn copy(&self, stream: Handle, to: Address, from: Address, bytes: usize) -> Result<()> {
        self.fallible("copy", |state| {
            let contents = state.bytes(stream, from, bytes)?.to_vec();
            state.counts.copied += bytes;
            state.bytes(stream, to, bytes).map(|to| to.copy_from_slice(&contents))
        })
    }

    fn upload(&self, stream: Handle, to: Address, from: &[u8]) -> Result<()> {
        self.fallible("upload", |state| {
            state.bytes(stream, to, from.len())?.copy_from_slice(from);
            state.counts.uploaded += from.len();
            state.running.clear();
            Ok(())
        })
    }

    fn download(&self, stream: Handle, to: &mut [u8], from: Address) -> Result<()> {
        self.fallible("download", |state| {
            to.copy_from_slice(state.bytes(stream, from, to.len())?);
            state.counts.downloaded += to.len();
            state.running.clear();
            Ok(())
        })
    }

    fn load_module(&self, image: &[u8]) -> Result<Handle> {
        self.fallible("load_module", |state| {
            state.counts.links += 1;
            Ok(state.add(Object::Module(Module::load(image)?)))
        })
    }

    fn unload_module(&self, module: Handle) -> Result<()> {
        self.within("unload_module", |state| {
            if state.running.contains(&module.0) {
                return Err("a kernel may still be running".into());
            }
            state
                .objects
                .retain(|_, object| !matches!(object, Object::Function(_, of) if *of == module));
            state.remove(module, is_module)
        })
    }

    fn function(&self, module: Handle, name: &str) -> Result<Handle> {
        self.fallible("function", |state| {
            let found = match state.expect(module, is_module)? {
                Object::Module(loaded) => loaded.function(name),
                _ => None,
            };
            Ok(state.add(Object::Function(found.ok_or(format!("there is no {name}"))?, module)))
        })
    }

    fn launch(
        &self,
        stream: Handle,
        function: Handle,
        blocks: u32,
        threads: u32,
        arguments: &[u64],
    ) -> Result<()> {
        self.fallible("launch", |state| {
            state.expect(stream, is_stream)?;
            let Some(&Object::Function(function, module)) = state.objects.get(&function.0) else {
                return Err(format!("{function:?} is no function"));
            };
            if blocks == 0 || threads == 0 || threads > 1024 || arguments.len() > 512 {
                return Err(format!(
                    "{blocks} blocks of {threads} with {} arguments",
                    arguments.len()
                ));
            }
            state.counts.launches += 1;
            state.running.insert(module.0);
            function.launch(&state.memory, blocks, threads, arguments)
        })
    }
}
