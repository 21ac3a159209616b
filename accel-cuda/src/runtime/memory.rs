//! Allocates device memory from the context's stream-ordered pool, within the context's limit.
//!
//! When memory is short, an allocation trims the pool and evicts arrays to the host before it
//! fails.

use std::sync::{Arc, Weak};

use accel_ir::error::{Error, ErrorKind, Result, error, internal, reworded};
use accel_ir::text;
use accel_runtime::array::{Buffer, HostPool, Pin, Place, Residents};
use accel_runtime::settings::Topic;
use parking_lot::Mutex;

use super::context::Context;
use super::result_slots::SLOT_BYTES;
use super::{Owner, transfer};
use crate::driver::{Address, Handle};

/// A handle to an allocation. Launches that are held back keep their own handles, so the executor
/// can count its references as if every launch had been queued at once.
#[derive(Debug, Clone)]
pub struct Allocation(Arc<DeviceMemory>);

/// An allocation, which is freed after the work that is on the compute stream when it is dropped.
#[derive(Debug)]
pub struct DeviceMemory {
    pub(super) context: Arc<Context>,
    pub(super) address: Address,
    pub(super) bytes: usize,
    /// Whether it is one of the result slots in host memory.
    pub(super) is_on_host: bool,
    /// For memory that belongs to other code, the object that keeps it alive. Such memory is never
    /// written, evicted or counted.
    owner: Option<Owner>,
}

impl std::ops::Deref for Allocation {
    type Target = DeviceMemory;

    fn deref(&self) -> &DeviceMemory {
        &self.0
    }
}

/// Takes `bytes` from the pool, unless that would pass the limit.
fn take(context: &Context, stream: Handle, bytes: usize) -> Result<Address> {
    let mut counters = context.counters.lock();
    if counters.bytes_in_use.saturating_add(bytes as u64) > context.limit {
        return Err(error(ErrorKind::OutOfMemory, "over the limit"));
    }
    counters.bytes_in_use += bytes as u64;
    drop(counters);
    let outcome = match context.pool {
        Some(pool) => context.driver.allocate(stream, pool, bytes),
        None => context.driver.allocate_plain(bytes),
    };
    let mut counters = context.counters.lock();
    if outcome.is_ok() {
        counters.allocations += 1;
        counters.peak_bytes_in_use = counters.peak_bytes_in_use.max(counters.bytes_in_use);
    } else {
        counters.bytes_in_use -= bytes as u64;
    }
    outcome
}

/// Like [`take`], but trims the pool and evicts arrays if memory is short.
fn obtain(context: &Context, stream: Handle, bytes: usize) -> Result<Address> {
    let mut is_trimmed = false;
    loop {
        let full = match take(context, stream, bytes) {
            Err(full) if full.kind() == ErrorKind::OutOfMemory => full,
            outcome => return outcome,
        };
        let wanted = context.counters.lock().bytes_in_use.saturating_add(bytes as u64);
        let excess = wanted.saturating_sub(context.limit) as usize;
        if bytes as u64 > context.limit {
            return Err(exhausted(context, bytes, &full));
        } else if excess == 0 && !is_trimmed {
            // The pool may be holding free blocks that do not fit this request.
            context.trim()?;
            is_trimmed = true;
            continue;
        }
        match context.residents.evict(context.place, if excess > 0 { excess } else { bytes })? {
            // Another thread may have dropped an array meanwhile.
            0 => {
                return take(context, stream, bytes).map_err(|last| match last.kind() {
                    ErrorKind::OutOfMemory => exhausted(context, bytes, &last),
                    _ => last,
                });
            }
            count => context.counters.lock().evictions += count,
        }
        is_trimmed = false;
    }
}

// The driver and the libraries take memory of their own, from outside the pool.
impl Context {
    /// Runs `call`, and if memory is short, trims the pool and tries once more. This never evicts,
    /// so it is safe within a transfer, which may itself be part of an eviction.
    pub(super) fn after_trimming<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        match call() {
            Err(full) if full.kind() == ErrorKind::OutOfMemory => self.trim().and_then(|()| call()),
            outcome => outcome,
        }
    }

    /// Runs a `call` that needs an unknown amount of memory, and evicts arrays until it succeeds or
    /// none are left.
    pub(super) fn making_room<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let (mut outcome, mut bytes) = (self.after_trimming(&mut call), 1);
        while outcome.as_ref().is_err_and(|why| why.kind() == ErrorKind::OutOfMemory) {
            let before = self.counters.lock().bytes_in_use;
            match self.residents.evict(self.place, bytes)? {
                0 => break,
                count => self.counters.lock().evictions += count,
            }
            let freed = before.saturating_sub(self.counters.lock().bytes_in_use);
            (outcome, bytes) = (self.trim().and_then(|()| call()), 2 * bytes.max(freed as usize));
        }
        outcome
    }
}

fn exhausted(context: &Context, bytes: usize, cause: &Error) -> Error {
    let (size, ordinal) = (text::bytes(bytes as u128), context.options.ordinal);
    let limit = context.options.memory_limit.map(|limit| text::bytes(limit.into()));
    let limit = limit.map(|limit| format!(" within its limit of {limit}")).unwrap_or_default();
    reworded(cause, format!("cannot allocate {size} on GPU {ordinal}{limit}"))
}

// These need the context to be current.
impl Allocation {
    pub(super) fn new(context: &Arc<Context>, bytes: usize) -> Result<Allocation> {
        Allocation::for_stream(context, context.stream, bytes)
    }

    /// Allocates memory that only `stream` may use until that stream has been synchronised.
    pub(super) fn for_stream(
        context: &Arc<Context>,
        stream: Handle,
        bytes: usize,
    ) -> Result<Allocation> {
        // An atomic update of a narrow element touches the whole word that it lies in.
        let bytes = bytes.next_multiple_of(4);
        let address = context.watch(obtain(context, stream, bytes))?;
        let block = DeviceMemory {
            context: context.clone(),
            address,
            bytes,
            is_on_host: false,
            owner: None,
        };
        block.log("allocated", bytes);
        Ok(Allocation(Arc::new(block)))
    }

    /// Allocates a result slot in host memory, or device memory if no slot is free.
    pub(super) fn for_result(context: &Arc<Context>, bytes: usize) -> Result<Allocation> {
        let Some(address) = context.watch(context.result_slots.take(context))? else {
            return Allocation::new(context, bytes);
        };
        let (context, bytes) = (context.clone(), SLOT_BYTES);
        Ok(Allocation(Arc::new(DeviceMemory {
            context,
            address,
            bytes,
            is_on_host: true,
            owner: None,
        })))
    }

    pub(super) fn foreign(
        context: &Arc<Context>,
        address: Address,
        bytes: usize,
        owner: Owner,
    ) -> Allocation {
        let (context, owner) = (context.clone(), Some(owner));
        Allocation(Arc::new(DeviceMemory { context, address, bytes, is_on_host: false, owner }))
    }

    pub(super) fn zeroed(context: &Arc<Context>, bytes: usize) -> Result<Allocation> {
        let allocation = Allocation::new(context, bytes)?;
        context.watch(context.driver.zero(context.stream, allocation.address, bytes))?;
        Ok(allocation)
    }
}

impl DeviceMemory {
    pub(super) fn log(&self, verb: &str, bytes: usize) {
        let line = std::fmt::from_fn(|f| {
            write!(f, "{verb} {} at {:#x}", text::bytes(bytes as u128), self.address)
        });
        self.context.say(Topic::Memory, line);
    }
}

impl Buffer for Allocation {
    fn place(&self) -> Place {
        self.context.place
    }

    fn residents(&self) -> &Residents {
        &self.context.residents
    }

    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1 || self.owner.is_some()
    }

    fn is_updatable(&self) -> bool {
        !self.is_on_host && self.owner.is_none()
    }

    fn download(&self, offset: usize, into: &mut [u8], is_pinned: bool) -> Result<()> {
        if offset + into.len() > self.bytes {
            return Err(internal("a download is longer than its buffer"));
        }
        self.context.within(|_| transfer::download(self, offset, into, is_pinned))
    }

    fn spares(&self) -> &Weak<HostPool> {
        &self.context.spares
    }

    fn pin(&self, memory: &[u8]) -> Result<Option<Pin>> {
        transfer::pin(&self.context, memory)
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let context = &self.context;
        if self.is_on_host {
            return context.result_slots.give_back(self.address);
        }
        if let Some(_owner) = self.owner.take() {
            // The owner may free the memory without regard to our stream, so wait for our work
            // first.
            return context.finalize(|driver| driver.synchronize(context.stream));
        }
        if context.pool.is_some() {
            context.finalize(|driver| driver.free(context.stream, self.address));
        } else {
            context.finalize(|driver| driver.synchronize(context.stream));
            context.finalize(|driver| driver.free_plain(self.address));
        }
        context.counters.lock().bytes_in_use -= self.bytes as u64;
        self.log("freed", self.bytes);
    }
}

/// Scratch memory is replaced after this many launches, long before the epoch of a scan's look-back
/// state wraps.
const SCRATCH_USES: u32 = 1 << 30;

/// Memory that every launch of a context may use while it runs. It starts as zeros.
#[derive(Debug, Default)]
pub(super) struct Scratch(Mutex<Option<(Allocation, u32)>>);

impl Scratch {
    /// Returns at least `bytes` of scratch memory, which the caller holds until its launch is
    /// queued.
    pub fn reserve(&self, context: &Arc<Context>, bytes: usize) -> Result<Allocation> {
        let mut held = self.0.lock();
        match &mut *held {
            Some((allocation, uses)) if allocation.bytes >= bytes && *uses < SCRATCH_USES => {
                *uses += 1;
                Ok(allocation.clone())
            }
            _ => {
                *held = None;
                let fresh = Allocation::zeroed(context, bytes.next_power_of_two())?;
                Ok(held.insert((fresh, 0)).0.clone())
            }
        }
    }

    /// Releases the memory until it is next needed.
    pub fn clear(&self) {
        let _held = self.0.lock().take();
    }

    /// Counts the launches of a graph loop, which use the memory without each reserving it.
    pub fn add_uses(&self, launches: u32) {
        if let Some((_, uses)) = &mut *self.0.lock() {
            *uses = uses.saturating_add(launches);
        }
    }
}
