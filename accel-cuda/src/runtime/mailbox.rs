//! Host memory into which kernels write single results, so that reading one needs no copy.

use accel_core::error::{Result, internal};
use parking_lot::Mutex;

use super::context::Context;
use crate::driver::{Address, Pinned};

/// Room for any one scalar.
pub(super) const SLOT_BYTES: usize = 16;
const SLOTS: usize = 256;

/// One page of slots. A slot can be handed out again at once: its writers share one stream.
#[derive(Debug, Default)]
pub(super) struct Mailbox {
    page: Mutex<Option<Pinned>>,
    free: Mutex<Vec<Address>>,
}

impl Mailbox {
    /// A slot, unless all are taken. The context must be current.
    pub fn take(&self, context: &Context) -> Result<Option<Address>> {
        let mut page = self.page.lock();
        if page.is_none() {
            let start = page.insert(context.driver.allocate_pinned(SLOTS * SLOT_BYTES)?).address();
            self.free.lock().extend((0..SLOTS).map(|k| start + (k * SLOT_BYTES) as u64));
        }
        Ok(self.free.lock().pop())
    }

    pub fn give_back(&self, slot: Address) {
        self.free.lock().push(slot);
    }

    /// Reads a slot whose writer is done.
    pub fn read(&self, slot: Address, into: &mut [u8]) -> Result<()> {
        let page = self.page.lock();
        let page = page.as_ref().ok_or_else(|| internal("a slot has no mailbox"))?;
        page.read((slot - page.address()) as usize, into);
        Ok(())
    }

    pub fn close(&self, context: &Context) {
        if let Some(page) = self.page.lock().take() {
            context.finalize(|driver| driver.free_pinned(page));
        }
    }
}
