//! Implements the [`Driver`] trait on the host, with checks for misuse and with fault injection.
//!
//! Work runs synchronously, at the moment when it is queued.

use std::cell::Cell;
use std::time::Duration;

use accel_cuda::driver::{Address, Driver, Graph, Handle, KernelLaunch, Node, Pinned, Properties};
use accel_ir::error::{ErrorKind, Result, driver_error, error, internal};
use parking_lot::Mutex;

use crate::fibers::Module;
use crate::state::{CURRENT, Counts, Object, Outcome, State, current, kind, new_handle};

/// `CUDA_ERROR_UNKNOWN`, after which a context goes on working.
const UNKNOWN: u32 = 999;
const OUT_OF_MEMORY: u32 = 2;
const NOT_SUPPORTED: u32 = 801;

/// A machine with two emulated GPUs, which share one memory.
#[derive(Debug)]
pub struct Emulator {
    context: Handle,
    card: Properties,
    /// The free memory that loading a module needs.
    module_bytes: usize,
    state: Mutex<State>,
}

impl Emulator {
    /// A GPU with `capacity` bytes of memory.
    pub fn new(capacity: usize) -> Emulator {
        Emulator::of(Emulator::card(capacity), 0)
    }

    /// The attributes of the usual GPU, with `capacity` bytes of memory.
    pub fn card(capacity: usize) -> Properties {
        Properties {
            name: "emulator".into(),
            architecture: 90,
            multiprocessors: 1,
            memory: capacity as u64,
            clock_khz: 1_000_000,
            l2_bytes: 1 << 20,
            resident_threads: 2048,
            shared_bytes: 48 << 10,
            has_cooperative_launches: true,
            has_pools: true,
            is_integrated: false,
        }
    }

    /// A GPU with these attributes, which loads a module only if `module_bytes` are free. If it is
    /// integrated, the host holds half of its memory.
    pub fn of(card: Properties, module_bytes: usize) -> Emulator {
        Emulator { context: new_handle(), card, module_bytes, state: Mutex::default() }
    }

    /// The bytes that are not allocated, although a pool may be keeping them.
    fn room(&self, state: &State) -> usize {
        (self.card.memory as usize >> usize::from(self.card.is_integrated)) - state.used()
    }

    fn take(&self, name: &'static str, pool: Option<[Handle; 2]>, bytes: usize) -> Result<Address> {
        let address = self.fallible(name, |state| {
            if let Some([stream, pool]) = pool {
                state.expect(stream, kind!(Stream)).and(state.expect(pool, kind!(Pool)))?;
            }
            let address = (bytes <= self.room(state)).then(|| state.memory.allocate(bytes));
            state.pooled_bytes = state.pooled_bytes.saturating_sub(address.map_or(0, |_| bytes));
            state.counts.peak_bytes = state.counts.peak_bytes.max(state.used());
            Ok(address)
        })?;
        address.ok_or_else(full)
    }

    /// A snapshot of the emulator's counters.
    pub fn counts(&self) -> Counts {
        let state = self.state.lock();
        let modules =
            state.objects.values().filter(|object| matches!(object, Object::Module(_))).count();
        Counts { modules, bytes: state.used(), ..state.counts }
    }

    /// Injects a failure into the call that brings [`Counts::calls`] to `number`.
    pub fn fail_call(&self, number: usize) {
        self.fail_call_with(number, UNKNOWN);
    }

    /// Like [`Emulator::fail_call`], with a chosen status code of the real driver.
    pub fn fail_call_with(&self, number: usize, status: u32) {
        self.state.lock().failing_call = Some((number, status));
    }

    /// Starts recording the name of each call, for [`Emulator::calls`].
    pub fn keep_calls(&self) {
        self.state.lock().calls = Some(Vec::new());
    }

    /// The calls that were kept.
    pub fn calls(&self) -> Vec<&'static str> {
        self.state.lock().calls.clone().unwrap_or_default()
    }

    /// Lists every misuse so far, and every resource that has not been released. This is empty once
    /// a correct client has been dropped.
    pub fn complaints(&self) -> Vec<String> {
        let state = self.state.lock();
        let held = [
            (state.retains, "references to the context"),
            (state.objects.len(), "handles"),
            (state.memory.used(), "bytes"),
            (state.pins.len(), "pinned ranges"),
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

    fn is_context(&self, state: &State, handle: Handle) -> bool {
        handle == self.context && state.retains > 0 || state.expect(handle, kind!(Context)).is_ok()
    }

    /// A call that needs a context to be current.
    fn within<T>(&self, name: &str, call: impl FnOnce(&mut State) -> Outcome<T>) -> Result<T> {
        self.run(name, |state| match current() {
            Some(top) if !top.is_some_and(|top| self.is_context(state, top)) => {
                Err("no context is current".into())
            }
            _ => call(state),
        })
    }

    /// Counts a call, and fails it if it is the chosen one.
    fn count(&self, name: &'static str) -> Result<()> {
        let mut state = self.state.lock();
        state.counts.calls += 1;
        state.calls.iter_mut().for_each(|calls| calls.push(name));
        match state.failing_call {
            Some((number, status)) if number == state.counts.calls => {
                let is_full = status == OUT_OF_MEMORY;
                let kind = if is_full { ErrorKind::OutOfMemory } else { ErrorKind::Device };
                Err(driver_error(kind, name, status, format!("{name} was made to fail")))
            }
            _ => Ok(()),
        }
    }

    /// A call that releases a resource. It does so even when a failure is injected into it.
    fn releasing(
        &self,
        name: &'static str,
        call: impl FnOnce(&mut State) -> Outcome<()>,
    ) -> Result<()> {
        self.within(name, call).and_then(|()| self.count(name))
    }

    /// A call that needs a context to be current, and can be made to fail.
    fn fallible<T>(
        &self,
        name: &'static str,
        call: impl FnOnce(&mut State) -> Outcome<T>,
    ) -> Result<T> {
        self.count(name).and_then(|()| self.within(name, call))
    }
}

fn full() -> accel_ir::error::Error {
    error(ErrorKind::OutOfMemory, "the emulated GPU is full")
}

impl Driver for Emulator {
    fn machine(&self) -> usize {
        self.context.0
    }

    fn has_conditions(&self) -> bool {
        true
    }

    fn devices(&self) -> Result<Vec<Properties>> {
        self.count("devices")?;
        Ok(vec![self.card.clone(); 2])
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
        })?;
        self.count("release_context")
    }

    fn create_context(&self, _ordinal: usize) -> Result<Handle> {
        self.count("create_context").map(|()| self.state.lock().add(Object::Context))
    }

    fn destroy_context(&self, context: Handle) -> Result<()> {
        self.run("destroy_context", |state| state.remove(context, kind!(Context)))?;
        self.count("destroy_context")
    }

    fn push_context(&self, context: Handle) -> Result<()> {
        self.count("push_context")?;
        self.run("push_context", |state| {
            let _ = CURRENT.try_with(|stack| stack.borrow_mut().push(context));
            self.is_context(state, context).then_some(()).ok_or("it is stale".into())
        })
    }

    fn pop_context(&self) -> Result<()> {
        self.releasing("pop_context", |_| {
            let _ = CURRENT.try_with(|stack| stack.borrow_mut().pop());
            Ok(())
        })
    }

    fn create_stream(&self) -> Result<Handle> {
        self.fallible("create_stream", |state| Ok(state.add(Object::Stream)))
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        self.releasing("destroy_stream", |state| state.remove(stream, kind!(Stream)))
    }

    fn synchronize(&self, stream: Handle) -> Result<()> {
        // The work is done even when the wait reports an error.
        self.within("synchronize", |state| {
            state.counts.waits += 1;
            state.wait(stream)
        })?;
        self.count("synchronize")
    }

    fn create_event(&self, _is_timed: bool) -> Result<Handle> {
        self.fallible("create_event", |state| Ok(state.add(Object::Event(0))))
    }

    fn record_event(&self, stream: Handle, event: Handle) -> Result<()> {
        self.fallible("record_event", |state| {
            state.expect(stream, kind!(Stream)).and(state.expect(event, kind!(Event)))?;
            state.objects.insert(event.0, Object::Event(state.counts.launches));
            Ok(())
        })
    }

    fn destroy_event(&self, event: Handle) -> Result<()> {
        self.releasing("destroy_event", |state| state.remove(event, kind!(Event)))
    }

    fn await_event(&self, event: Handle) -> Result<()> {
        self.fallible("await_event", |state| {
            state.counts.waits += 1;
            state.expect(event, kind!(Event)).map(drop)
        })
    }

    fn follow_event(&self, stream: Handle, event: Handle) -> Result<()> {
        self.fallible("follow_event", |state| {
            state.expect(stream, kind!(Stream)).and(state.expect(event, kind!(Event))).map(drop)
        })
    }

    /// Here each launch takes a microsecond.
    fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration> {
        self.fallible("elapsed", |state| match [start, end].map(|e| state.objects.get(&e.0)) {
            [Some(Object::Event(from)), Some(Object::Event(to))] => {
                Ok(Duration::from_micros((to - from) as u64))
            }
            _ => Err("an event is stale".into()),
        })
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Pinned> {
        self.fallible("allocate_pinned", |state| {
            state.pinned_bytes += bytes;
            Ok(state.memory.allocate_pinned(bytes))
        })
    }

    fn free_pinned(&self, mut memory: Pinned) -> Result<()> {
        self.releasing("free_pinned", |state| {
            state.pinned_bytes -= memory.bytes().len();
            state.memory.free(memory.address()).then_some(()).ok_or("it is not allocated".into())
        })
    }

    fn pin(&self, memory: &[u8]) -> Result<bool> {
        self.fallible("pin", |state| Ok(state.pins.insert(memory.as_ptr().addr())))
    }

    fn unpin(&self, address: usize) -> Result<()> {
        self.releasing("unpin", |state| {
            state.pins.remove(&address).then_some(()).ok_or("it is not pinned".into())
        })
    }

    fn free_memory(&self) -> Result<u64> {
        self.fallible("free_memory", |state| Ok((self.room(state) - state.pooled_bytes) as u64))
    }

    fn allocate_plain(&self, bytes: usize) -> Result<Address> {
        self.take("allocate_plain", None, bytes)
    }

    fn free_plain(&self, address: Address) -> Result<()> {
        self.releasing("free_plain", |state| {
            let is_idle = state.running.is_empty();
            let is_freed = state.memory.free(address);
            (is_idle && is_freed)
                .then_some(())
                .ok_or(format!("{address:#x} is in use or not allocated"))
        })
    }

    fn create_pool(&self, _ordinal: usize, _kept: u64) -> Result<Handle> {
        if !self.card.has_pools {
            let what = "the emulated GPU has no pools".to_string();
            return Err(driver_error(ErrorKind::Device, "create_pool", NOT_SUPPORTED, what));
        }
        self.fallible("create_pool", |state| Ok(state.add(Object::Pool)))
    }

    fn destroy_pool(&self, pool: Handle) -> Result<()> {
        self.releasing("destroy_pool", |state| state.remove(pool, kind!(Pool)))
    }

    fn share_pool(&self, pool: Handle, _owner: usize, _peer: usize) -> Result<()> {
        self.fallible("share_pool", |state| state.expect(pool, kind!(Pool)).map(drop))
    }

    fn trim_pool(&self, pool: Handle) -> Result<()> {
        self.fallible("trim_pool", |state| {
            state.pooled_bytes = 0;
            state.expect(pool, kind!(Pool)).map(drop)
        })
    }

    fn allocate(&self, stream: Handle, pool: Handle, bytes: usize) -> Result<Address> {
        self.take("allocate", Some([stream, pool]), bytes)
    }

    fn free(&self, stream: Handle, address: Address) -> Result<()> {
        self.releasing("free", |state| {
            state.expect(stream, kind!(Stream))?;
            let before = state.used();
            let is_freed = state.memory.free(address);
            state.pooled_bytes += before - state.used();
            is_freed.then_some(()).ok_or(format!("{address:#x} is not allocated"))
        })
    }

    fn is_reachable(&self, address: Address) -> Result<bool> {
        self.fallible("is_reachable", |state| Ok(state.memory.holds(address, 1)))
    }

    fn zero(&self, stream: Handle, address: Address, bytes: usize) -> Result<()> {
        self.fallible("zero", |state| {
            state.bytes(stream, address, bytes).map(|bytes| bytes.fill(0))
        })
    }

    fn copy(&self, stream: Handle, to: Address, from: Address, bytes: usize) -> Result<()> {
        self.fallible("copy", |state| {
            state.counts.copied += bytes;
            state.copy(stream, to, from, bytes)
        })
    }

    fn copy_across(
        &self,
        stream: Handle,
        (here, to): (Handle, Address),
        (there, from): (Handle, Address),
        bytes: usize,
    ) -> Result<()> {
        self.fallible("copy_across", |state| {
            match self.is_context(state, here) && self.is_context(state, there) {
                true => state.copy(stream, to, from, bytes),
                false => Err("a context is stale".into()),
            }
        })
    }

    fn upload(&self, stream: Handle, to: Address, from: &[u8]) -> Result<()> {
        self.fallible("upload", |state| {
            state.bytes(stream, to, from.len())?.copy_from_slice(from);
            state.counts.uploaded += from.len();
            state.counts.waits += 1;
            state.wait(stream)
        })
    }

    fn download(&self, stream: Handle, to: &mut [u8], from: Address) -> Result<()> {
        self.fallible("download", |state| {
            to.copy_from_slice(state.bytes(stream, from, to.len())?);
            state.counts.downloaded += to.len();
            state.counts.waits += 1;
            state.wait(stream)
        })
    }

    fn load_module(&self, image: &[u8]) -> Result<Handle> {
        let module = self.fallible("load_module", |state| {
            if self.room(state) - state.pooled_bytes < self.module_bytes {
                return Ok(None);
            }
            state.counts.links += 1;
            Ok(Some(state.add(Object::Module(Module::load(image)?))))
        })?;
        module.ok_or_else(full)
    }

    fn unload_module(&self, module: Handle) -> Result<()> {
        self.releasing("unload_module", |state| {
            if state.running.iter().any(|(_, of)| *of == module.0) {
                return Err("a kernel may still be running".into());
            }
            state
                .objects
                .retain(|_, object| !matches!(object, Object::Function(_, of, _) if *of == module));
            state.remove(module, kind!(Module))
        })
    }

    fn function(&self, module: Handle, name: &str) -> Result<Handle> {
        self.fallible("function", |state| {
            let found = match state.expect(module, kind!(Module))? {
                Object::Module(loaded) => loaded.function(name),
                _ => None,
            };
            let found = found.ok_or(format!("there is no {name}"))?;
            Ok(state.add(Object::Function(found, module, current().flatten())))
        })
    }

    fn allow_shared_memory(&self, function: Handle, bytes: u32) -> Result<()> {
        self.fallible("allow_shared_memory", |state| match state.objects.get_mut(&function.0) {
            Some(Object::Function(function, ..)) if bytes <= self.card.shared_bytes => {
                function.shared_bytes = bytes;
                Ok(())
            }
            _ => Err(format!("{function:?} cannot have {bytes} bytes of shared memory")),
        })
    }

    fn launch(&self, stream: Handle, work: &KernelLaunch) -> Result<()> {
        self.fallible("launch", |state| state.launch(stream, work, &[]))
    }

    fn create_graph(&self, _context: Handle, conditions: usize, nodes: &[Node]) -> Result<Graph> {
        self.fallible("create_graph", |state| {
            let executable = state.add(Object::Graph(conditions, nodes.to_vec()));
            Ok(Graph { executable, ..Graph::default() })
        })
    }

    fn update_graph(&self, graph: &Graph, position: usize, work: &KernelLaunch) -> Result<()> {
        self.fallible("update_graph", |state| {
            let Some(Object::Graph(_, nodes)) = state.objects.get_mut(&graph.executable.0) else {
                return Err("the graph is stale".into());
            };
            *nodes.get_mut(position).ok_or("there is no such step")? = Node::Kernel(work.clone());
            Ok(())
        })
    }

    fn launch_graph(&self, stream: Handle, graph: &Graph) -> Result<()> {
        self.fallible("launch_graph", |state| {
            let Some(Object::Graph(conditions, nodes)) = state.objects.get(&graph.executable.0)
            else {
                return Err("the graph is stale".into());
            };
            let (conditions, nodes) = (vec![Cell::new(1); *conditions], nodes.clone());
            state.run(stream, &nodes, &conditions)
        })
    }

    fn destroy_graph(&self, graph: &Graph) -> Result<()> {
        self.releasing("destroy_graph", |state| state.remove(graph.executable, kind!(Graph)))
    }
}
