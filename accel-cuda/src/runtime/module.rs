//! Owns a compiled kernel that is loaded into one context.

use std::sync::Arc;

use accel_ir::error::Result;
use accel_runtime::settings::Topic;

use super::context::Context;
use crate::driver::Handle;

/// A loaded module with its one kernel. Dropping it waits for the compute stream, and then unloads
/// it.
#[derive(Debug)]
pub(super) struct Module {
    context: Arc<Context>,
    handle: Handle,
    pub function: Handle,
    pub name: String,
}

impl Module {
    /// The context must be current.
    pub fn load(context: &Arc<Context>, image: &[u8], name: &str) -> Result<Module> {
        let handle = context.making_room(|| context.driver.load_module(image))?;
        context.counters.lock().modules_loaded += 1;
        let function = Handle::default();
        let mut module = Module { context: context.clone(), handle, function, name: name.into() };
        // The driver loads a kernel's code only when it is first asked for.
        module.function = context.making_room(|| context.driver.function(handle, name))?;
        context.say(Topic::Driver, format_args!("loaded {name} as module {:#x}", handle.0));
        Ok(module)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.context.finalize(|driver| driver.synchronize(self.context.stream));
        self.context.finalize(|driver| driver.unload_module(self.handle));
        self.context.counters.lock().modules_unloaded += 1;
        self.context.say(Topic::Driver, format_args!("unloaded module {:#x}", self.handle.0));
    }
}
