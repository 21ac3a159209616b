//! A CUDA driver for tests, on machines with no GPU.
//!
//! [`HostCompiler`] gives the host's C++ compiler the same text that NVRTC would get, and
//! [`Emulator`] runs its threads as fibers, so barriers, shuffles and atomics work. It is stricter
//! than the real driver: new memory holds junk, and it objects to an access outside an allocation,
//! a misaligned one, a barrier that not all threads reach, a call with no current context, a stale
//! handle and a leak. It can also make any call fail, and take on the attributes of any card.
//!
//! Blocks run one at a time, in a scrambled order. Those of a cooperative launch take turns at its
//! barriers. So it cannot show races between blocks or streams, and its maths library is the
//! host's.

mod compiler;
mod driver;
#[allow(unsafe_code)]
mod fibers;
#[allow(unsafe_code)]
mod memory;
mod state;

use accel_cuda::strategy::{Chip, Tuning};
pub use compiler::HostCompiler;
pub use driver::Emulator;
pub use state::Counts;

/// Small blocks and a low fan-in, so that a few thousand elements reach every path of a kernel.
pub const SHRUNKEN: Tuning = Tuning {
    threads: 64,
    fan_in: 3,
    fold_tile_bytes: 16,
    iterations: 2,
    busy_blocks: 4,
    resident_threads: 2048,
    large: 200,
    border_percent: 30,
    register_bytes: 32,
    prefetch_bytes: 1,
    shared_bytes: 512,
    private_bytes: 16 << 10,
    locks: 7,
    narrow_limit: 1 << 14,
    max_arguments: 24,
    staging_bytes: 16 << 10,
    chip: Chip {
        multiprocessors: 3,
        shared_bytes: 48 << 10,
        max_threads: 64,
        max_points: 4,
        launch_cycles: 100_000,
        has_grid_barrier: true,
    },
};
