//! Device memory, from the context's stream-ordered pool.

use std::sync::Arc;

use accel_core::array::{Buffer, Place};
use accel_core::error::{ErrorKind, Result, error, internal};
use accel_core::settings::Topic;
use accel_core::text;
use parking_lot::Mutex;

use super::context::Context;
use crate::driver::Address;

/// A block of device memory. Dropping it frees it after the work that is already queued.
#[derive(Debug)]
pub struct Allocation {
    context: Arc<Context>,
    pub(super) address: Address,
    bytes: usize,
}

// These need the context to be current.
impl Allocation {
    pub(super) fn new(context: &Arc<Context>, bytes: usize) -> Result<Allocation> {
        let (size, ordinal) = (text::bytes(bytes as u128), context.ordinal);
        // An atomic update of a narrow element touches the whole word that it lies in.
        let attempt =
            || context.driver.allocate(context.stream, context.pool, bytes.next_multiple_of(4));
        let address = match attempt() {
            Err(full) if full.kind() == ErrorKind::OutOfMemory => {
                // The pool may be holding blocks that are free but of no use here.
                context.synchronize()?;
                context.driver.trim_pool(context.pool)?;
                attempt().map_err(|still| match still.kind() {
                    kind @ ErrorKind::OutOfMemory => {
                        error(kind, format!("cannot allocate {size} on GPU {ordinal}"))
                    }
                    _ => still,
                })
            }
            outcome => outcome,
        }?;
        context.log.say(Topic::Memory, format_args!("allocated {size} at {address:#x}"));
        Ok(Allocation { context: context.clone(), address, bytes })
    }

    pub(super) fn zeroed(context: &Arc<Context>, bytes: usize) -> Result<Allocation> {
        let allocation = Allocation::new(context, bytes)?;
        context.driver.zero(context.stream, allocation.address, bytes)?;
        Ok(allocation)
    }

    pub(super) fn uploaded(context: &Arc<Context>, bytes: &[u8]) -> Result<Allocation> {
        let allocation = Allocation::new(context, bytes.len())?;
        context.driver.upload(context.stream, allocation.address, bytes)?;
        allocation.log("uploaded", bytes.len());
        Ok(allocation)
    }

    /// A copy of the first `bytes`.
    pub(super) fn copied(&self, bytes: usize) -> Result<Allocation> {
        let (context, copy) = (&self.context, Allocation::new(&self.context, bytes)?);
        context.driver.copy(context.stream, copy.address, self.address, bytes)?;
        copy.log("copied", bytes);
        Ok(copy)
    }

    fn log(&self, verb: &str, bytes: usize) {
        let (size, address) = (text::bytes(bytes as u128), self.address);
        self.context.log.say(Topic::Memory, format_args!("{verb} {size} at {address:#x}"));
    }
}

impl Buffer for Allocation {
    fn place(&self) -> Place {
        self.context.place
    }

    fn download(&self, into: &mut [u8]) -> Result<()> {
        if into.len() > self.bytes {
            return Err(internal("a download is longer than its buffer"));
        }
        let _entered = self.context.enter()?;
        self.context.driver.download(self.context.stream, into, self.address)?;
        self.log("downloaded", into.len());
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.context.finalize(|driver| driver.free(self.context.stream, self.address));
        self.log("freed", self.bytes);
    }
}

/// Scratch is replaced after this many launches, long before the epoch that a scan keeps there wraps.
const SCRATCH_USES: u32 = 1 << 30;

/// Memory that every launch of a context may use while it runs. It starts as zeros.
#[derive(Debug, Default)]
pub(super) struct Scratch(Mutex<Option<(Arc<Allocation>, u32)>>);

impl Scratch {
    /// At least `bytes` of it, for the caller to hold until its launch is queued.
    pub fn reserve(&self, context: &Arc<Context>, bytes: usize) -> Result<Arc<Allocation>> {
        let mut held = self.0.lock();
        match &mut *held {
            Some((allocation, uses)) if allocation.bytes >= bytes && *uses < SCRATCH_USES => {
                *uses += 1;
                Ok(allocation.clone())
            }
            _ => {
                let fresh = Arc::new(Allocation::zeroed(context, bytes.next_power_of_two())?);
                Ok(held.insert((fresh, 0)).0.clone())
            }
        }
    }
}
