//! The narrow interface to the CUDA driver. Tests put an emulator behind it.
//!
//! It is as thin as the calls that it stands for, and trusts its caller as they do: handles and
//! addresses must be live, and all but the first five methods need a current context. The owning
//! types of [`runtime`](crate::runtime) are its only caller, and see to that.

#[allow(unsafe_code)]
mod call;
#[allow(unsafe_code)]
mod real;

use std::fmt::Debug;

use accel_core::error::Result;
pub use real::{Real, Unusable};

/// A context, a stream, a pool, a module or a function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Handle(pub usize);

/// An address in device memory.
pub type Address = u64;

/// What a device is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Properties {
    /// Its product name.
    pub name: String,
    /// Its compute capability, as 90 for 9.0.
    pub architecture: u32,
    /// Its streaming multiprocessors.
    pub multiprocessors: u32,
}

/// The driver calls that accel makes.
pub trait Driver: Debug + Send + Sync {
    /// The devices, by ordinal.
    fn devices(&self) -> Result<Vec<Properties>>;
    /// Takes a reference to a device's primary context.
    fn retain_context(&self, ordinal: usize) -> Result<Handle>;
    /// Gives that reference back.
    fn release_context(&self, ordinal: usize) -> Result<()>;
    /// Makes a context current on this thread.
    fn push_context(&self, context: Handle) -> Result<()>;
    /// Restores the one that was current before.
    fn pop_context(&self) -> Result<()>;

    /// A stream that does not synchronise with the default one.
    fn create_stream(&self) -> Result<Handle>;
    /// Destroys a stream once its work is done.
    fn destroy_stream(&self, stream: Handle) -> Result<()>;
    /// Waits for a stream's work.
    fn synchronize(&self, stream: Handle) -> Result<()>;

    /// A memory pool that keeps what is freed.
    fn create_pool(&self, ordinal: usize) -> Result<Handle>;
    /// Destroys a pool.
    fn destroy_pool(&self, pool: Handle) -> Result<()>;
    /// Gives a pool's free memory back to the device.
    fn trim_pool(&self, pool: Handle) -> Result<()>;
    /// Memory for the work that follows on `stream`, aligned to at least 16 bytes.
    fn allocate(&self, stream: Handle, pool: Handle, bytes: usize) -> Result<Address>;
    /// Frees memory after the work that is already on `stream`.
    fn free(&self, stream: Handle, address: Address) -> Result<()>;
    /// Queues the zeroing of memory.
    fn zero(&self, stream: Handle, address: Address, bytes: usize) -> Result<()>;
    /// Queues a copy between two blocks of this device.
    fn copy(&self, stream: Handle, to: Address, from: Address, bytes: usize) -> Result<()>;
    /// Copies to the device after the stream's work, and waits for that.
    fn upload(&self, stream: Handle, to: Address, from: &[u8]) -> Result<()>;
    /// Copies to the host after the stream's work, and waits for that.
    fn download(&self, stream: Handle, to: &mut [u8], from: Address) -> Result<()>;

    /// Links an image from the compiler into the current context.
    fn load_module(&self, image: &[u8]) -> Result<Handle>;
    /// Unloads a module, none of whose kernels is queued or running.
    fn unload_module(&self, module: Handle) -> Result<()>;
    /// A kernel of a module.
    fn function(&self, module: Handle, name: &str) -> Result<Handle>;
    /// Queues a kernel. Each of its parameters is read from the start of one of `arguments`.
    fn launch(
        &self,
        stream: Handle,
        function: Handle,
        blocks: u32,
        threads: u32,
        arguments: &[u64],
    ) -> Result<()>;
}
