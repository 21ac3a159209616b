//! Slots of mapped (zero-copy) host memory that kernels write scalar results into, so that reading
//! a result needs no copy.
//!
//! A result arrives some microseconds before the driver knows that its kernel is done. So a slot is
//! filled with a sentinel before it is handed out, and its reader spins until the sentinel changes.
//! Synchronising the stream is the fallback.

use std::time::{Duration, Instant};

use accel_ir::error::Result;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::context::Context;
use crate::driver::{Address, Pinned};

/// Room for any one scalar.
pub(super) const SLOT_BYTES: usize = 16;
const SLOTS: usize = 256;
/// A result that equals the sentinel is still read correctly, after the stream is synchronised.
const SENTINEL: u64 = 0xd3c6_a59e_f7b1_8ce9;
/// After this long, spinning saves no noticeable time over synchronising.
const SPIN_TIMEOUT: Duration = Duration::from_micros(50);

/// One page of slots. A freed slot can be reused at once, because all its writers are on one
/// stream.
#[derive(Debug, Default)]
pub(super) struct ResultSlots(Mutex<Option<Page>>);

#[derive(Debug)]
struct Page {
    memory: Pinned,
    free: Vec<usize>,
    states: [State; SLOTS],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// No queued kernel will write the slot.
    Idle,
    /// The slot holds the sentinel, and only its present owner's kernel can change that.
    Armed,
    /// The kernel of an earlier owner may still write the slot, so spinning cannot be trusted.
    Stale,
    /// A queued copy may still read the slot.
    Copied,
}

impl Page {
    fn slot(&self, address: Address) -> usize {
        (address - self.memory.address()) as usize / SLOT_BYTES
    }
}

impl ResultSlots {
    /// The page, which is made when it is first needed. The context must be current.
    fn page(&self, context: &Context) -> Result<MappedMutexGuard<'_, Page>> {
        let mut page = self.0.lock();
        if page.is_none() {
            let memory = context.driver.allocate_pinned(SLOTS * SLOT_BYTES)?;
            // The first slot is the failure flag.
            *page = Some(Page { memory, free: (1..SLOTS).collect(), states: [State::Idle; SLOTS] });
        }
        Ok(MutexGuard::map(page, |page| page.as_mut().expect("it was just made")))
    }

    /// The address of the flag that any failed check sets, and that is never cleared. While it is
    /// clear, no failure record needs to be downloaded.
    pub fn failure_flag(&self, context: &Context) -> Result<Address> {
        self.page(context).map(|page| page.memory.address())
    }

    /// Whether the failure flag is set.
    pub fn has_failure(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|page| page.memory.word(0) != 0)
    }

    /// A slot, unless all are taken. The context must be current.
    pub fn take(&self, context: &Context) -> Result<Option<Address>> {
        let mut page = self.page(context)?;
        let Some(slot) = page.free.pop() else { return Ok(None) };
        let is_idle = page.states[slot] == State::Idle;
        page.states[slot] = if is_idle { State::Armed } else { State::Stale };
        if is_idle {
            page.memory.set_word(slot * SLOT_BYTES, SENTINEL);
        }
        Ok(Some(page.memory.address() + (slot * SLOT_BYTES) as u64))
    }

    pub fn give_back(&self, address: Address) {
        self.with(address, |page, slot| page.free.push(slot));
    }

    /// Notes that the device is to read a slot.
    pub fn lend(&self, address: Address) {
        self.with(address, |page, slot| page.states[slot] = State::Copied);
    }

    /// Waits for the writer of a slot, and reads it. The context must be current.
    pub fn read(&self, context: &Context, address: Address, into: &mut [u8]) -> Result<()> {
        let (len, start) = (into.len(), Instant::now());
        let has_arrived = |page: &mut Page, slot: usize| {
            let word = page.memory.word(slot * SLOT_BYTES).to_ne_bytes();
            let is_watched = page.states[slot] == State::Armed && len <= word.len();
            // A value of two words may arrive by two stores.
            let has_changed = |(new, old): (&[u8], &[u8])| *new != old[..new.len()];
            is_watched.then(|| {
                word[..len].chunks(4).zip(SENTINEL.to_ne_bytes().chunks(4)).all(has_changed)
            })
        };
        loop {
            match self.with(address, has_arrived) {
                Some(true) => break,
                Some(false) if start.elapsed() < SPIN_TIMEOUT => std::hint::spin_loop(),
                _ => break context.synchronize()?,
            }
        }
        self.with(address, |page, slot| {
            if page.states[slot] != State::Copied {
                page.states[slot] = State::Idle;
            }
            page.memory.read(slot * SLOT_BYTES, into);
        });
        Ok(())
    }

    fn with<T>(&self, address: Address, action: impl FnOnce(&mut Page, usize) -> T) -> T {
        let mut page = self.0.lock();
        let page = page.as_mut().expect("a slot keeps its context open");
        let slot = page.slot(address);
        action(page, slot)
    }

    pub fn close(&self, context: &Context) {
        if let Some(page) = self.0.lock().take() {
            context.finalize(|driver| driver.free_pinned(page.memory));
        }
    }
}
