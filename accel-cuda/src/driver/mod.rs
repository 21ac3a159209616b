//! The narrow interface to the CUDA driver, which lets tests substitute an emulator.
//!
//! [`Driver`] is as thin as the calls that it stands for, and trusts its caller as they do: handles
//! and addresses must be live, and all but the first group of methods need a current context. The
//! owning types of [`runtime`](crate::runtime) are its only callers, and uphold those conditions.

#[allow(unsafe_code)]
mod call;
#[allow(unsafe_code)]
mod graph;
#[allow(unsafe_code)]
mod nvidia;
#[allow(unsafe_code)]
mod pinned;
mod work;

use std::fmt::Debug;
use std::time::Duration;

use accel_ir::error::Result;
pub use nvidia::{NvidiaDriver, Unusable};
pub use pinned::Pinned;
pub use work::{Graph, KernelLaunch, Node, Word};

/// A context, a stream, an event, a pool, a module, a function or a part of a graph.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Handle(pub usize);

/// An address in device memory.
pub type Address = u64;

/// The attributes of a device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Properties {
    /// Its product name.
    pub name: String,
    /// Its compute capability, as 90 for 9.0.
    pub architecture: u32,
    /// Its streaming multiprocessors.
    pub multiprocessors: u32,
    /// Its memory in bytes.
    pub memory: u64,
    /// Its highest clock rate.
    pub clock_khz: u32,
    /// The size of its L2 cache.
    pub l2_bytes: u32,
    /// The threads that one multiprocessor holds at a time.
    pub resident_threads: u32,
    /// The most shared memory that a block can be allowed.
    pub shared_bytes: u32,
    /// Whether it can launch a grid whose blocks are all resident at once.
    pub has_cooperative_launches: bool,
    /// Whether it has stream-ordered memory pools.
    pub has_pools: bool,
    /// Whether its memory is the host's.
    pub is_integrated: bool,
}

/// The driver calls that accel makes.
pub trait Driver: Debug + Send + Sync {
    /// Identifies the driver instance. Two drivers return the same number exactly if each accepts
    /// the other's handles.
    fn machine(&self) -> usize;
    /// Whether graphs may hold conditional nodes, which loops need.
    fn has_conditions(&self) -> bool;
    /// The devices, by ordinal.
    fn devices(&self) -> Result<Vec<Properties>>;
    /// Takes a reference to a device's primary context.
    fn retain_context(&self, ordinal: usize) -> Result<Handle>;
    /// Releases a reference to a device's primary context.
    fn release_context(&self, ordinal: usize) -> Result<()>;
    /// Creates a context that no other code shares, without making it current.
    fn create_context(&self, ordinal: usize) -> Result<Handle>;
    /// Destroys a context that `create_context` made.
    fn destroy_context(&self, context: Handle) -> Result<()>;
    /// Makes a context current on this thread.
    fn push_context(&self, context: Handle) -> Result<()>;
    /// Restores the context that was current before.
    fn pop_context(&self) -> Result<()>;

    /// A stream that does not synchronise with the default one.
    fn create_stream(&self) -> Result<Handle>;
    /// Destroys a stream once its work is done.
    fn destroy_stream(&self, stream: Handle) -> Result<()>;
    /// Waits for a stream's work.
    fn synchronize(&self, stream: Handle) -> Result<()>;

    /// Creates an event that has not been recorded yet.
    fn create_event(&self, is_timed: bool) -> Result<Handle>;
    /// Records an event after the work that is queued on a stream.
    fn record_event(&self, stream: Handle, event: Handle) -> Result<()>;
    /// Destroys an event, whether or not it has completed.
    fn destroy_event(&self, event: Handle) -> Result<()>;
    /// Waits for an event.
    fn await_event(&self, event: Handle) -> Result<()>;
    /// Makes a stream's later work wait for an event of any context.
    fn follow_event(&self, stream: Handle, event: Handle) -> Result<()>;
    /// The time between two timed events that have completed.
    fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration>;

    /// Page-locked memory that holds zeros.
    fn allocate_pinned(&self, bytes: usize) -> Result<Pinned>;
    /// Frees page-locked memory. No work may be using it.
    fn free_pinned(&self, memory: Pinned) -> Result<()>;
    /// Page-locks memory for all contexts, until `unpin`. Returns false if other code has already
    /// locked it.
    fn pin(&self, memory: &[u8]) -> Result<bool>;
    /// Undoes `pin` for the memory that starts at `address`.
    fn unpin(&self, address: usize) -> Result<()>;

    /// The free bytes of the current context's device.
    fn free_memory(&self) -> Result<u64>;
    /// Allocates outside any pool, aligned to at least 16 bytes.
    fn allocate_plain(&self, bytes: usize) -> Result<Address>;
    /// Frees memory from `allocate_plain`. No work may be using it.
    fn free_plain(&self, address: Address) -> Result<()>;
    /// Creates a memory pool that retains up to `kept` bytes of freed memory.
    fn create_pool(&self, ordinal: usize, kept: u64) -> Result<Handle>;
    /// Destroys a pool.
    fn destroy_pool(&self, pool: Handle) -> Result<()>;
    /// Lets the device `peer` reach a pool of the device `owner`, if the two are connected.
    fn share_pool(&self, pool: Handle, owner: usize, peer: usize) -> Result<()>;
    /// Gives a pool's free memory back to the device.
    fn trim_pool(&self, pool: Handle) -> Result<()>;
    /// Allocates in stream order, for the work that follows on `stream`. The memory is aligned to
    /// at least 16 bytes.
    fn allocate(&self, stream: Handle, pool: Handle, bytes: usize) -> Result<Address>;
    /// Frees memory after the work that is already on `stream`.
    fn free(&self, stream: Handle, address: Address) -> Result<()>;
    /// Whether kernels of the current context can use an address, which may be any number.
    fn is_reachable(&self, address: Address) -> Result<bool>;
    /// Queues the zeroing of memory.
    fn zero(&self, stream: Handle, address: Address, bytes: usize) -> Result<()>;
    /// Queues a copy between two allocations of this device.
    fn copy(&self, stream: Handle, to: Address, from: Address, bytes: usize) -> Result<()>;
    /// Queues a peer copy between two allocations, each given with its context.
    fn copy_across(
        &self,
        stream: Handle,
        to: (Handle, Address),
        from: (Handle, Address),
        bytes: usize,
    ) -> Result<()>;
    /// Copies to the device after the stream's work, and waits for that.
    fn upload(&self, stream: Handle, to: Address, from: &[u8]) -> Result<()>;
    /// Copies to the host after the stream's work, and waits for that.
    fn download(&self, stream: Handle, to: &mut [u8], from: Address) -> Result<()>;

    /// Loads a compiled image into the current context.
    fn load_module(&self, image: &[u8]) -> Result<Handle>;
    /// Unloads a module, none of whose kernels is queued or running.
    fn unload_module(&self, module: Handle) -> Result<()>;
    /// A kernel of a module.
    fn function(&self, module: Handle, name: &str) -> Result<Handle>;
    /// Lets each block of a kernel have this much dynamic shared memory.
    fn allow_shared_memory(&self, function: Handle, bytes: u32) -> Result<()>;
    /// Queues a kernel.
    fn launch(&self, stream: Handle, work: &KernelLaunch) -> Result<()>;

    /// Creates a graph of `nodes` with this many conditions, in the current `context`.
    fn create_graph(&self, context: Handle, conditions: usize, nodes: &[Node]) -> Result<Graph>;
    /// Changes the grid and the arguments of a top-level node, for later launches of the graph.
    fn update_graph(&self, graph: &Graph, position: usize, work: &KernelLaunch) -> Result<()>;
    /// Queues a graph.
    fn launch_graph(&self, stream: Handle, graph: &Graph) -> Result<()>;
    /// Destroys a graph once its launches are done.
    fn destroy_graph(&self, graph: &Graph) -> Result<()>;
}
