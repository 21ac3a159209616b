//! Owns a CUDA context, with its compute stream, its memory pool and its events.
//!
//! The context is current only during accel's own calls, so other CUDA code on the same thread is
//! not disturbed. After a fatal fault, every later call returns that fault.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock, Weak};

use accel_ir::error::{Error, Result, internal, reworded};
use accel_runtime::array::{HostPool, Place, Residents};
use accel_runtime::settings::Topic;
use parking_lot::Mutex;

use super::result_slots::ResultSlots;
use super::signal::SignalPool;
use super::transfer::CopyStreams;
use super::{Adopted, Counters, Options};
use crate::driver::{Driver, Handle};

/// The statuses after which the driver refuses all work in a context: an uncorrectable memory error,
/// a contained one, a bad address, a timeout, a destroyed context, an assertion, the faults of
/// instructions, a client that MPS has ended, and the fault of an external device.
const FATAL: [u32; 14] = [214, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 810, 911];

const SPARE_EVENTS: usize = 64;

/// A context of one device. Every object in the context holds a reference to this, so it is dropped
/// last.
#[derive(Debug)]
pub(super) struct Context {
    pub driver: Arc<dyn Driver>,
    pub options: Options,
    pub handle: Handle,
    pub place: Place,
    /// Every kernel runs here, and all memory is freed here. Null only while the context is being
    /// made.
    pub stream: Handle,
    /// The stream-ordered memory pool. On a device without pools, each allocation goes to the
    /// driver, and each free waits for the stream.
    pub pool: Option<Handle>,
    /// The most bytes of device memory that the context may hold.
    pub limit: u64,
    pub counters: Mutex<Counters>,
    pub residents: Residents,
    /// The `Gpu` owns the spares. They refer to the context, so a strong reference here would be a
    /// cycle.
    pub spares: Weak<HostPool>,
    pub copy_streams: CopyStreams,
    pub result_slots: ResultSlots,
    pub signal_pool: SignalPool,
    /// Events without timing that are not in use.
    events: Mutex<Vec<Handle>>,
    /// The devices that were offered direct access to the pool.
    peers: Mutex<Vec<usize>>,
    fault: OnceLock<Error>,
    adopted: Option<Adopted>,
}

/// Keeps a context pushed. Each entry point and each destructor holds one, so the caller's own CUDA
/// state is the same after as before.
#[derive(Debug)]
pub struct Entered<'a> {
    driver: &'a dyn Driver,
    // The stack of contexts belongs to the thread.
    marker: PhantomData<*const ()>,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        // This fails only when the driver is shutting down.
        let _ = self.driver.pop_context();
    }
}

impl Context {
    pub fn new(
        driver: Arc<dyn Driver>,
        options: Options,
        adopted: Option<Adopted>,
        spares: Weak<HostPool>,
    ) -> Result<Context> {
        let ordinal = options.ordinal;
        let device = driver.devices()?.into_iter().nth(ordinal);
        let device =
            device.ok_or_else(|| internal("a GPU was chosen that the driver does not list"))?;
        let (handle, which) = match &adopted {
            Some(adopted) => (adopted.handle, "an adopted"),
            None if options.has_own_context => (driver.create_context(ordinal)?, "a new"),
            None => (driver.retain_context(ordinal)?, "the primary"),
        };
        let mut context = Context {
            driver,
            options,
            handle,
            place: Place::unique(),
            stream: Handle::default(),
            pool: None,
            limit: options.memory_limit.unwrap_or(device.memory).min(device.memory),
            counters: Mutex::default(),
            residents: Residents::default(),
            spares,
            copy_streams: CopyStreams::default(),
            result_slots: ResultSlots::default(),
            signal_pool: SignalPool::default(),
            events: Mutex::default(),
            peers: Mutex::new(vec![ordinal]),
            fault: OnceLock::new(),
            adopted,
        };
        context.stream = context.within(|driver| driver.create_stream())?;
        if device.is_integrated {
            // On an integrated GPU the host's copies of arrays use the same memory, so leave them
            // half.
            let free = context.within(|driver| driver.free_memory())?;
            context.limit = options.memory_limit.unwrap_or(free / 2).min(free);
        }
        if device.has_pools {
            context.pool =
                Some(context.within(|driver| driver.create_pool(ordinal, context.limit))?);
        }
        context.say(Topic::Driver, format_args!("opened {which} context of GPU {ordinal}"));
        Ok(context)
    }

    pub fn say(&self, topic: Topic, message: impl std::fmt::Display) {
        self.options.log.say(topic, message);
    }

    fn push(&self) -> Result<Entered<'_>> {
        self.driver.push_context(self.handle)?;
        Ok(Entered { driver: &*self.driver, marker: PhantomData })
    }

    /// Makes the context current, unless it has faulted.
    pub fn enter(&self) -> Result<Entered<'_>> {
        match self.fault.get() {
            Some(fault) => Err(fault.clone()),
            None => self.watch(self.push()),
        }
    }

    /// Runs `calls` with this context current.
    pub fn within<T>(&self, calls: impl FnOnce(&dyn Driver) -> Result<T>) -> Result<T> {
        let _entered = self.enter()?;
        self.watch(calls(&*self.driver))
    }

    /// Returns `outcome` unchanged, but remembers a fatal fault for later calls.
    pub fn watch<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            if error.driver_code().is_some_and(|code| FATAL.contains(&code)) {
                let message = format!(
                    "GPU {} has faulted, and only a new process can use it again: {error}",
                    self.options.ordinal
                );
                let _ = self.fault.set(reworded(error, message));
            }
        })
    }

    pub fn synchronize(&self) -> Result<()> {
        self.watch(self.driver.synchronize(self.stream))
    }

    /// Waits for the stream, and gives the memory that the pool keeps back to the device.
    pub fn trim(&self) -> Result<()> {
        self.synchronize()?;
        self.pool.map_or(Ok(()), |pool| self.watch(self.driver.trim_pool(pool)))
    }

    /// Lets another device reach this context's memory, where the hardware allows. Otherwise the
    /// driver copies between them through the host.
    pub fn share_with(&self, ordinal: usize) -> Result<()> {
        let mut peers = self.peers.lock();
        if let Some(pool) = self.pool.filter(|_| !peers.contains(&ordinal)) {
            self.within(|driver| driver.share_pool(pool, self.options.ordinal, ordinal))?;
            peers.push(ordinal);
        }
        Ok(())
    }

    /// Runs a destructor's driver calls in this context, and ignores their errors: either the
    /// device has faulted, which the next call reports, or the process is exiting. Pushing the
    /// context is tried twice, since giving up would leak the object.
    pub fn finalize(&self, calls: impl FnOnce(&dyn Driver) -> Result<()>) {
        let entered = self.push().or_else(|_| self.push());
        let _ = self.watch(entered.and_then(|_entered| calls(&*self.driver)));
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let ordinal = self.options.ordinal;
        if self.stream != Handle::default() {
            self.finalize(|driver| driver.synchronize(self.stream));
            self.finalize(|driver| driver.destroy_stream(self.stream));
        }
        for event in std::mem::take(self.events.get_mut()) {
            self.finalize(|driver| driver.destroy_event(event));
        }
        self.copy_streams.close(self);
        self.result_slots.close(self);
        self.signal_pool.close(self);
        // A pool belongs to the device, and would outlive the context.
        if let Some(pool) = self.pool {
            self.finalize(|driver| driver.destroy_pool(pool));
        }
        let _ = match self.options.has_own_context {
            _ if self.adopted.is_some() => Ok(()),
            true => self.driver.destroy_context(self.handle),
            false => self.driver.release_context(ordinal),
        };
        self.say(Topic::Driver, format_args!("released the context of GPU {ordinal}"));
    }
}

/// A CUDA event, which marks a point in a stream.
#[derive(Debug)]
pub(super) struct Event {
    pub context: Arc<Context>,
    pub handle: Handle,
    is_timed: bool,
}

impl Event {
    /// Records an event after all work on the compute stream. The context must be current.
    pub fn now(context: &Arc<Context>, is_timed: bool) -> Result<Event> {
        Event::on(context, context.stream, is_timed)
    }

    /// Records an event on any stream of the context.
    pub fn on(context: &Arc<Context>, stream: Handle, is_timed: bool) -> Result<Event> {
        let spare = if is_timed { None } else { context.events.lock().pop() };
        let handle = context.watch(spare.map_or_else(
            || context.after_trimming(|| context.driver.create_event(is_timed)),
            Ok,
        ))?;
        let event = Event { context: context.clone(), handle, is_timed };
        context.watch(context.driver.record_event(stream, handle)).map(|()| event)
    }

    pub fn wait(&self) -> Result<()> {
        self.context.within(|driver| driver.await_event(self.handle))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // A stream that waits for an event waits for the recording at the time of that call, so the
        // event can be reused at once.
        let mut spare = self.context.events.lock();
        if !self.is_timed && spare.len() < SPARE_EVENTS {
            return spare.push(self.handle);
        }
        drop(spare);
        self.context.finalize(|driver| driver.destroy_event(self.handle));
    }
}
