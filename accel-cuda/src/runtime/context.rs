//! A context, with its stream and its memory pool.

use std::marker::PhantomData;
use std::sync::Arc;

use accel_core::array::Place;
use accel_core::error::Result;
use accel_core::settings::{Log, Topic};

use crate::driver::{Driver, Handle};

/// A reference to a device's primary context. Whatever lives in the context holds this, so it is the
/// last to go.
#[derive(Debug)]
pub(super) struct Context {
    pub driver: Arc<dyn Driver>,
    pub ordinal: usize,
    pub place: Place,
    pub log: Log,
    /// Null only while the context is being made, as is the pool.
    pub stream: Handle,
    pub pool: Handle,
    handle: Handle,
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
    pub fn new(driver: Arc<dyn Driver>, ordinal: usize, log: Log) -> Result<Context> {
        let handle = driver.retain_context(ordinal)?;
        let (stream, pool, place) = (Handle::default(), Handle::default(), Place::unique());
        let mut context = Context { driver, ordinal, place, log, stream, pool, handle };
        context.stream = context.enter().and_then(|_entered| context.driver.create_stream())?;
        context.pool = context.enter().and_then(|_entered| context.driver.create_pool(ordinal))?;
        log.say(Topic::Driver, format_args!("opened the primary context of GPU {ordinal}"));
        Ok(context)
    }

    pub fn enter(&self) -> Result<Entered<'_>> {
        self.driver.push_context(self.handle)?;
        Ok(Entered { driver: &*self.driver, marker: PhantomData })
    }

    pub fn synchronize(&self) -> Result<()> {
        self.driver.synchronize(self.stream)
    }

    /// Runs a destructor's driver calls in this context. Their errors have nowhere to go: the device
    /// has faulted, which the next call reports, or the process is exiting.
    pub fn finalize(&self, calls: impl FnOnce(&dyn Driver) -> Result<()>) {
        let _ = self.enter().and_then(|_entered| calls(&*self.driver));
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.stream != Handle::default() {
            self.finalize(|driver| driver.synchronize(self.stream));
            self.finalize(|driver| driver.destroy_stream(self.stream));
        }
        // A pool belongs to the device, and would outlive the context.
        if self.pool != Handle::default() {
            self.finalize(|driver| driver.destroy_pool(self.pool));
        }
        let _ = self.driver.release_context(self.ordinal);
        self.log.say(Topic::Driver, format_args!("released the context of GPU {}", self.ordinal));
    }
}
