//! Decides which matrix products go to cuBLAS, and which are better left to a generated kernel.

use accel_runtime::exec::GemmShape;

/// cuBLAS gives each matrix at least one block of threads, which takes as long as a generated
/// kernel does for this many multiplications.
const FEWEST_TERMS: usize = 8192;
/// If two of a product's three extents are at most this, cuBLAS's tiles are mostly padding.
const THIN: usize = 8;

/// A loop that calls cuBLAS is driven by the host. Each call then takes as long as a generated
/// kernel does for this many multiplications in all.
const FEWEST_REPEATED_TERMS: usize = 1 << 25;

/// Whether cuBLAS is faster for this shape than a generated kernel.
pub fn suits_cublas(shape: &GemmShape) -> bool {
    let [m, n, k] = [shape.m, shape.n, shape.k].map(|axis| axis.extent);
    let is_thin = [m, n, k].into_iter().filter(|&extent| extent <= THIN).count() >= 2;
    // A generated kernel spreads its threads along `n`, which does not suit long rows times a
    // column.
    let is_matrix_by_vector = n == 1 && m > 1 && k > THIN;
    let is_brief =
        shape.is_repeated && shape.terms().saturating_mul(shape.count()) <= FEWEST_REPEATED_TERMS;
    shape.terms() > FEWEST_TERMS && !is_brief && (!is_thin || is_matrix_by_vector)
}
