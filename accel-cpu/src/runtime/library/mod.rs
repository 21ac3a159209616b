//! Hands matrix products to `matrixmultiply` and Fourier transforms to `rustfft`.
//!
//! Each library call runs on one thread. The work is cut into tasks by its shape alone, so no
//! result depends on the number of threads.

#[cfg(feature = "complex")]
mod fft;
mod matmul;

use std::ptr::with_exposed_provenance_mut;

use accel_ir::Library;
use accel_ir::error::{Result, internal};
use accel_runtime::array::RawArray;

#[cfg(feature = "complex")]
pub(super) use self::fft::Plans;
pub(super) use self::matmul::{multiply, prefers_library};
use super::Processor;
use super::memory::HostBuffer;
use super::workers::{Order, TaskError};

/// Returns `None` if the function's fallback must run instead.
#[cfg_attr(not(feature = "complex"), allow(unused_variables))]
pub(super) fn call(
    processor: &Processor,
    function: Library,
    args: &[RawArray],
) -> Result<Option<RawArray>> {
    match (function, args) {
        (_, [xs]) if xs.count() == 0 => Ok(None),
        #[cfg(feature = "complex")]
        (Library::Fft { axes, is_inverse }, [xs]) => {
            let column = fft::transform(processor, xs, axes, is_inverse)?.column;
            Ok(Some(RawArray { shape: xs.shape.clone(), columns: [column].into_iter().collect() }))
        }
        _ => Err(internal("a library's function has the wrong arguments")),
    }
}

/// Runs some numbered tasks, and waits for them all.
fn run_tasks(
    processor: &Processor,
    count: usize,
    task: impl Fn(usize) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let work = move |context: super::workers::TaskContext<'_>| {
        task(context.number as usize).map_err(TaskError::Error)
    };
    processor
        .workers
        .run_tasks(count as u64, Order::Any, work)
        .map_err(|failure| failure.into_error(&[]))
}

/// A pointer to element `position` of the buffer at `address`.
fn element<T>(address: u64, position: usize) -> *mut T {
    with_exposed_provenance_mut::<T>(address as usize).wrapping_add(position)
}

impl Processor {
    fn buffer(&self, ty: accel_ir::Type, len: usize) -> Result<HostBuffer> {
        HostBuffer::new(ty, len, &self.spares)
    }
}
