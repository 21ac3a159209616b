//! Device memory, from the context's stream-ordered pool and within its limit.

use std::sync::{Arc, Weak};

use accel_ir::error::{Error, ErrorKind, Result, error, internal, reworded};
use accel_ir::text;
use accel_runtime::array::{Buffer, Pin, Place, Residents, Spares};
use accel_runtime::settings::Topic;
use parking_lot::Mutex;

use super::context::Context;
use super::mailbox::SLOT_BYTES;
use super::{Owner, transfer};
use crate::driver::{Address, Handle};

/// A handle to a block of memory. Work that is not queued yet holds handles of its own, so that the
/// executor can count its own references as if all work had been queued at once.
#[derive(Debug, Clone)]
pub struct Allocation(Arc<Block>);

/// Dropping it frees it after the work that is already on the compute stream.
#[derive(Debug)]
pub struct Block {
    pub(super) context: Arc<Context>,
    pub(super) address: Address,
    pub(super) bytes: usize,
    /// Whether it is a slot of the mailbox.
    pub(super) is_on_host: bool,
    /// If it belongs to other code, what keeps it alive. It is then never written, evicted or counted.
    owner: Option<Owner>,
}

impl std::ops::Deref for Allocation {
    type Target = Block;

    fn deref(&self) -> &Block {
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

/// As [`take`], making room if need be.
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
            // The pool may be holding blocks that are free but of no use here.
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
    /// Makes a call. If memory is short, empties the pool and tries again. This suits a call within a
    /// transfer, which must not evict since it may be part of an eviction.
    pub(super) fn after_trimming<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        match call() {
            Err(full) if full.kind() == ErrorKind::OutOfMemory => self.trim().and_then(|()| call()),
            outcome => outcome,
        }
    }

    /// Makes a call that may need an unknown amount of memory, and evicts until it has that.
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

    /// Memory that only `stream` may use until that has been waited for.
    pub(super) fn for_stream(
        context: &Arc<Context>,
        stream: Handle,
        bytes: usize,
    ) -> Result<Allocation> {
        // An atomic update of a narrow element touches the whole word that it lies in.
        let bytes = bytes.next_multiple_of(4);
        let address = context.watch(obtain(context, stream, bytes))?;
        let block =
            Block { context: context.clone(), address, bytes, is_on_host: false, owner: None };
        block.log("allocated", bytes);
        Ok(Allocation(Arc::new(block)))
    }

    /// A slot of the mailbox, if one is free.
    pub(super) fn for_result(context: &Arc<Context>, bytes: usize) -> Result<Allocation> {
        let Some(address) = context.watch(context.mailbox.take(context))? else {
            return Allocation::new(context, bytes);
        };
        let (context, bytes) = (context.clone(), SLOT_BYTES);
        Ok(Allocation(Arc::new(Block { context, address, bytes, is_on_host: true, owner: None })))
    }

    pub(super) fn foreign(
        context: &Arc<Context>,
        address: Address,
        bytes: usize,
        owner: Owner,
    ) -> Allocation {
        let (context, owner) = (context.clone(), Some(owner));
        Allocation(Arc::new(Block { context, address, bytes, is_on_host: false, owner }))
    }

    pub(super) fn zeroed(context: &Arc<Context>, bytes: usize) -> Result<Allocation> {
        let allocation = Allocation::new(context, bytes)?;
        context.watch(context.driver.zero(context.stream, allocation.address, bytes))?;
        Ok(allocation)
    }
}

impl Block {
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

    fn is_promised(&self) -> bool {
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

    fn spares(&self) -> &Weak<Spares> {
        &self.context.spares
    }

    fn pin(&self, memory: &[u8]) -> Result<Option<Pin>> {
        transfer::pin(&self.context, memory)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let context = &self.context;
        if self.is_on_host {
            return context.mailbox.give_back(self.address);
        }
        if let Some(_owner) = self.owner.take() {
            // Its owner may free it without regard to our stream.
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

/// Scratch is replaced after this many launches, long before the epoch that a scan keeps there wraps.
const SCRATCH_USES: u32 = 1 << 30;

/// Memory that every launch of a context may use while it runs. It starts as zeros.
#[derive(Debug, Default)]
pub(super) struct Scratch(Mutex<Option<(Allocation, u32)>>);

impl Scratch {
    /// At least `bytes` of it, for the caller to hold until its launch is queued.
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

    /// Lets go of it, until it is next needed.
    pub fn clear(&self) {
        let _held = self.0.lock().take();
    }

    /// Counts launches that did not reserve it one by one.
    pub fn wear(&self, launches: u32) {
        if let Some((_, uses)) = &mut *self.0.lock() {
            *uses = uses.saturating_add(launches);
        }
    }
}
