//! Hands products to `matrixmultiply` and transforms to `rustfft`.
//!
//! Each library is called on one thread. The work is cut into tasks by its shape alone, so no result
//! depends on the number of threads.

#[cfg(feature = "complex")]
mod fft;
mod matmul;

use std::ptr::with_exposed_provenance_mut;

use accel_ir::Library;
use accel_ir::error::{Result, internal};
use accel_runtime::array::RawArray;

#[cfg(feature = "complex")]
pub(super) use self::fft::Plans;
use super::Processor;
use super::crew::{Order, Stop};
use super::memory::Block;

/// Gives `None` if the fallback must run.
pub(super) fn call(
    processor: &Processor,
    function: Library,
    args: &[RawArray],
) -> Result<Option<RawArray>> {
    let result = match (function, args) {
        _ if args.iter().any(|array| array.count() == 0) => None,
        (Library::Matmul, [a, b]) => matmul::multiply(processor, a, b)?,
        #[cfg(feature = "complex")]
        (Library::Fft { axes, is_inverse }, [xs]) => {
            Some((xs.shape.clone(), fft::transform(processor, xs, axes, is_inverse)?))
        }
        _ => return Err(internal("a library's function has the wrong arguments")),
    };
    Ok(result
        .map(|(shape, block)| RawArray { shape, columns: [block.column].into_iter().collect() }))
}

/// Runs some numbered tasks, and waits for them all.
fn share(
    processor: &Processor,
    count: usize,
    task: impl Fn(usize) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let work = move |turn: super::crew::Turn<'_>| task(turn.number as usize).map_err(Stop::Error);
    processor.crew.share(count as u64, Order::Any, work).map_err(|stop| stop.into_error(&[]))
}

/// The element at `position` of the block at `address`.
fn element<T>(address: u64, position: usize) -> *mut T {
    with_exposed_provenance_mut::<T>(address as usize).wrapping_add(position)
}

impl Processor {
    fn block(&self, ty: accel_ir::Type, len: usize) -> Result<Block> {
        Block::new(ty, len, &self.spares)
    }
}
