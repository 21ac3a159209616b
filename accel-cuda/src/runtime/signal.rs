//! Cancellation signals: flags in page-locked memory that the sequential loops of kernels poll.
//!
//! Raising a signal is a plain store. It must not need a driver call, since the very kernel that
//! has to stop could block that call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use accel_ir::error::Result;
use accel_runtime::exec::Signal;
use parking_lot::Mutex;

use super::context::Context;
use crate::driver::Pinned;

/// The flags of a context that are not in use. They are pooled because freeing one would wait for
/// the whole device.
#[derive(Debug, Default)]
pub(super) struct SignalPool(Mutex<Vec<Pinned>>);

impl SignalPool {
    pub fn close(&self, context: &Context) {
        for word in std::mem::take(&mut *self.0.lock()) {
            context.finalize(|driver| driver.free_pinned(word));
        }
    }
}

#[derive(Debug)]
pub(super) struct PinnedSignal {
    context: Arc<Context>,
    address: u64,
    /// `None` only while it is being dropped.
    word: Mutex<Option<Pinned>>,
    has_readers: AtomicBool,
}

impl PinnedSignal {
    /// The context must be current.
    pub fn new(context: &Arc<Context>) -> Result<PinnedSignal> {
        let spare = context.signal_pool.0.lock().pop();
        let mut word = spare.map_or_else(|| context.driver.allocate_pinned(8), Ok)?;
        word.set_word(0, 0);
        let (context, address) = (context.clone(), word.address());
        Ok(PinnedSignal { context, address, word: Some(word).into(), has_readers: true.into() })
    }
}

impl Signal for PinnedSignal {
    fn address(&self) -> u64 {
        self.address
    }

    fn raise(&self) {
        self.word.lock().iter_mut().for_each(|word| word.set_word(0, 1));
    }

    fn retire(&self) {
        self.has_readers.store(false, Ordering::Relaxed);
    }
}

impl Drop for PinnedSignal {
    fn drop(&mut self) {
        // The call ended early, so its kernels may still be running. Stop them now, since nothing
        // could once the flag is reused.
        if *self.has_readers.get_mut() {
            self.raise();
            self.context.finalize(|driver| driver.synchronize(self.context.stream));
        }
        self.context.signal_pool.0.lock().extend(self.word.get_mut().take());
    }
}
