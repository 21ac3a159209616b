//! Completes the ReLU of cuBLASLt, so that it turns a NaN into zero as the program's `max` does.
//!
//! cuBLASLt does not say what its ReLU does with a NaN, and its kernels differ: some give zero, and
//! the fastest for halves keep the NaN. So a kernel searches the result and clears any NaN, which
//! reads the result but seldom writes. If the arguments are much smaller than the result, another
//! kernel searches those first. A sum of moderate numbers cannot be a NaN, so the search of the
//! result is then skipped, without a round trip to the host.

use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::{Result, Site};
use accel_runtime::exec::Gemm;

use super::queue::{Label, Queue};
use super::{Allocation, Gpu};
use crate::driver::Word;
use crate::skeleton::Source;

/// No sum of up to 2^31 products of smaller numbers overflows an `f32`, even when it is scaled by
/// up to [`MAX_ALPHA`].
const HUGE: f64 = (1u64 << 40) as f64;
const MAX_ALPHA: f64 = 1024.0;
/// Searching the arguments takes a launch of its own, and so must save reading this many bytes.
const LEAST_SAVED_BYTES: usize = 16 << 20;
const VECTOR_BYTES: usize = 16;

// The name and the text of each kernel.
const FIND_HUGE: [&str; 2] = ["accel_find_huge", include_str!("../cuh/find_huge.cuh")];
const CLEAR_NANS: [&str; 2] = ["accel_clear_nans", include_str!("../cuh/clear_nans.cuh")];

fn source([name, function]: [&str; 2], ty: Type) -> Source {
    let bits = match ty.bytes() {
        2 => "typedef unsigned short Bits;",
        4 => "typedef unsigned int Bits;",
        _ => "typedef unsigned long long Bits;",
    };
    let headers = vec![bits, include_str!("../cuh/relu.cuh")];
    Source { name: name.into(), headers, function: function.into(), signature: Default::default() }
}

/// Queues the kernels that clear the NaNs in `result`, which cuBLASLt has computed from
/// `arguments`.
pub(super) fn clear_nans(
    gpu: &Gpu,
    gemm: &Gemm<'_>,
    site: Site,
    arguments: &[Arc<Allocation>],
    result: &Allocation,
) -> Result<()> {
    let (ty, tuning, mut queue) = (gemm.shape.ty, &gpu.tuning, Queue::default());
    let blocks = |bytes: usize| {
        (bytes.div_ceil(VECTOR_BYTES * tuning.threads as usize) as u64).min(tuning.busy_blocks)
    };
    let mut launch = |kernel, words: Vec<u64>, blocks: u64, bytes: usize| {
        let label = Label { sites: &[site], bytes: bytes as u64 };
        let (module, words) =
            (gpu.module(&source(kernel, ty))?, words.into_iter().map(Word::Plain));
        queue.push(gpu, &module, [blocks as u32, tuning.threads], words.collect(), label)
    };

    let read: usize = gemm.columns.iter().map(|column| column.bytes()).sum();
    let written = gemm.result_len() * ty.bytes();
    let searches_arguments = read + LEAST_SAVED_BYTES <= written
        && (0.0..=MAX_ALPHA).contains(&gemm.alpha)
        && gemm.beta.abs() <= MAX_ALPHA
        && arguments.iter().all(|buffer| buffer.address.is_multiple_of(VECTOR_BYTES as u64));
    let flag_count = if searches_arguments { blocks(read) } else { 0 };
    let flags = searches_arguments.then(|| gpu.allocate(4 * flag_count as usize)).transpose()?;
    if let Some(flags) = &flags {
        // The limit of an `f16` rounds to infinity.
        let mut words = vec![flags.address, ty.round(HUGE)];
        for (buffer, column) in arguments.iter().zip(&gemm.columns) {
            words.extend([buffer.address, (column.bytes() / ty.bytes()) as u64]);
        }
        words.resize(8, 0);
        launch(FIND_HUGE, words, flag_count, read)?;
    }
    let (address, infinity) = (flags.as_ref().map_or(0, |f| f.address), ty.round(f64::INFINITY));
    let words = vec![address, flag_count, infinity, result.address, gemm.result_len() as u64];
    launch(CLEAR_NANS, words, blocks(written), if searches_arguments { 0 } else { written })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_a_positive_float_of_each_type() {
        assert_eq!([Type::F16, Type::BF16].map(|ty| ty.round(HUGE)), [0x7c00, 0x5380]);
    }
}
