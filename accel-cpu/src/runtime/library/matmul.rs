//! Computes batched matrix products with `matrixmultiply`, which takes any strides. The result is
//! cut into tiles, each of which is one library call over the whole inner dimension. A tile's
//! epilogue runs right after that call, while the tile is in the cache.

use std::ops::{Add, Mul};

use accel_ir::Type;
use accel_ir::error::Result;
use accel_runtime::array::Column;
use accel_runtime::exec::{Gemm, GemmAxis, GemmShape, PerArray};
use accel_runtime::settings::Topic;

use super::{HostBuffer, Processor, element, run_tasks};

/// The side of a tile. Each tile packs its own panels of both operands, which at this size takes a
/// few percent of its time.
const TILE: usize = 256;
/// A task takes whole matrices of a batch until it has this many multiplications.
const TASK_PRODUCTS: usize = 1 << 20;
/// A result with fewer rows or columns than this would leave most of the library's registers idle.
const NARROWEST: usize = 4;
/// The library adds blocks of 256 terms sequentially, so longer sums would lose accuracy.
const LONGEST_SUM: usize = 1 << 22;
/// An operand in a larger file is left to the fallback, which reads it in chunks.
const LARGEST_FILE: usize = 64 << 20;

/// What the tasks know of a call.
#[derive(Debug, Clone)]
struct Product {
    shape: GemmShape,
    alpha: f64,
    beta: f64,
    has_relu: bool,
}

/// Whether the library is faster for this shape than a generated fold.
pub(in crate::runtime) fn prefers_library(processor: &Processor, shape: &GemmShape) -> bool {
    shape.m.extent.min(shape.n.extent) >= NARROWEST
        && shape.terms() >= processor.options.tuning.library_products
        && shape.k.extent <= LONGEST_SUM
}

/// Returns the elements of the product, or `None` if the fallback suits it better.
pub(in crate::runtime) fn multiply(
    processor: &Processor,
    gemm: &Gemm<'_>,
) -> Result<Option<Column>> {
    let &Gemm { ref shape, ref extents, ref columns, alpha, beta, has_relu } = gemm;
    let is_streamed = columns.iter().any(|one| one.is_on_disk() && one.bytes() > LARGEST_FILE);
    // Halves are widened a whole column at a time, which is wasteful for a small slice of one.
    let needed = |array: usize| shape.elements(array).max(gemm.result_len()) * shape.ty.bytes();
    let is_sparse = |array: usize| 4 * needed(array) < columns[array].bytes();
    if is_streamed || shape.ty.is_half() && (0..columns.len()).any(is_sparse) {
        return Ok(None);
    }
    processor.options.log.say(Topic::Launch, format_args!("matrixmultiply for {extents:?}"));
    let product = Product { shape: shape.clone(), alpha, beta, has_relu };
    let arrays =
        columns.iter().map(|column| HostBuffer::reading(column)).collect::<Result<Vec<_>>>()?;
    let result = match shape.ty {
        #[cfg(feature = "half")]
        Type::F16 => halves::multiply::<half::f16>(processor, product, &arrays)?,
        #[cfg(feature = "half")]
        Type::BF16 => halves::multiply::<half::bf16>(processor, product, &arrays)?,
        _ => in_tiles(processor, product, &arrays)?,
    };
    Ok(Some(result.column))
}

/// Computes a product from `arrays`: its operands, and then any addend.
fn in_tiles(processor: &Processor, product: Product, arrays: &[HostBuffer]) -> Result<HostBuffer> {
    let (shape, count) = (&product.shape, product.shape.count());
    let [m, n, k] = [shape.m.extent, shape.n.extent, shape.k.extent];
    let result = processor.buffer(shape.ty, count * m * n)?;
    let addend = arrays.get(2).map_or(0, |addend| addend.address);
    let addresses = [arrays[0].address, arrays[1].address, addend, result.address];
    let [down, across] = [m, n].map(|extent| extent.div_ceil(TILE));
    let (tiles, tile_products) = (count * down * across, m.min(TILE) * n.min(TILE) * k);
    let tiles_per_task = TASK_PRODUCTS.div_ceil(tile_products);
    run_tasks(processor, tiles.div_ceil(tiles_per_task), move |task| {
        for tile in task * tiles_per_task..tiles.min((task + 1) * tiles_per_task) {
            let (matrix, within) = (tile / (down * across), tile % (down * across));
            let corner = [within / across * TILE, within % across * TILE];
            // SAFETY: the buffers hold the matrices of `product` and outlive the tasks, and no
            // other task writes this tile.
            unsafe { one_tile(&product, addresses, matrix, corner) };
        }
        Ok(())
    })?;
    Ok(result)
}

/// Computes the tile that starts at a row and a column of one matrix of the result.
///
/// # Safety
/// The addresses are those of the product's arrays, and nothing else uses the tile.
unsafe fn one_tile(product: &Product, addresses: PerArray<u64>, matrix: usize, [i, j]: [usize; 2]) {
    let &Product { shape: GemmShape { ty, ref batch, m, n, k, offsets, .. }, alpha, beta, .. } =
        product;
    let extents @ [rows, columns] = [TILE.min(m.extent - i), TILE.min(n.extent - j)];
    let starts = GemmAxis::starts(batch, matrix, offsets);
    let starts = std::array::from_fn(|at| starts[at] + i * m.strides[at] + j * n.strides[at]);
    let [a, b, _, c] = addresses;
    let [down, across, along] = [m, n, k].map(|axis| axis.strides.map(|stride| stride as isize));
    macro_rules! gemm {
        ($function:ident($($option:expr),*), $alpha:expr, $zero:expr) => {
            matrixmultiply::$function(
                $($option,)* rows, k.extent, columns, $alpha,
                element(a, starts[0]), down[0], along[0],
                element(b, starts[1]), along[1], across[1],
                $zero, element(c, starts[3]), down[3], 1,
            )
        };
    }
    #[cfg(feature = "complex")]
    use matrixmultiply::CGemmOption::Standard;
    // SAFETY: each pointer and its strides stay within one matrix. With a factor of zero, the
    // library never reads the result, and it writes all of the tile before the epilogue reads it.
    unsafe {
        match ty {
            Type::F32 => {
                gemm!(sgemm(), alpha as f32, 0.0);
                finish_tile(product, addresses, starts, extents, beta as f32);
            }
            Type::F64 => {
                gemm!(dgemm(), alpha, 0.0);
                finish_tile(product, addresses, starts, extents, beta);
            }
            // A complex product has no epilogue.
            #[cfg(feature = "complex")]
            Type::C32 => gemm!(cgemm(Standard, Standard), [1.0, 0.0], [0.0; 2]),
            #[cfg(feature = "complex")]
            Type::C64 => gemm!(zgemm(Standard, Standard), [1.0, 0.0], [0.0; 2]),
            _ => unreachable!("only floats and complex numbers go to a library"),
        }
    }
}

/// Adds the addend to a tile of the result, and applies the ReLU.
///
/// # Safety
/// As for [`one_tile`]. The tile has been written, and its elements have the type `T`.
unsafe fn finish_tile<T: Copy + Default + PartialOrd + Add<Output = T> + Mul<Output = T>>(
    product: &Product,
    [.., addend, result]: PerArray<u64>,
    starts: PerArray,
    [rows, columns]: [usize; 2],
    beta: T,
) {
    let (down, zero) = (product.shape.m.strides, T::default());
    for row in 0..rows {
        let [from, to] = [2, 3].map(|array| starts[array] + row * down[array]);
        // SAFETY: the row lies within the tile.
        let sums = unsafe { std::slice::from_raw_parts_mut(element::<T>(result, to), columns) };
        if product.beta != 0.0 {
            // SAFETY: there is an addend, and its rows are contiguous and as long.
            let terms = unsafe { std::slice::from_raw_parts(element::<T>(addend, from), columns) };
            sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = *sum + beta * term);
        }
        if product.has_relu {
            sums.iter_mut().for_each(|sum| *sum = if *sum > zero { *sum } else { zero });
        }
    }
}

/// Halves are multiplied as `f32`, and the result is rounded once.
#[cfg(feature = "half")]
mod halves {
    use half::slice::HalfFloatSliceExt;

    use super::{HostBuffer, Processor, Product, Result, Type, element, in_tiles, run_tasks};

    const CONVERTED_AT_ONCE: usize = 1 << 16;

    pub(super) fn multiply<H: 'static>(
        processor: &Processor,
        mut product: Product,
        arrays: &[HostBuffer],
    ) -> Result<HostBuffer>
    where
        [H]: HalfFloatSliceExt,
    {
        let widen = |from| convert(processor, from, Type::F32, <[H]>::convert_to_f32_slice);
        let ty = std::mem::replace(&mut product.shape.ty, Type::F32);
        let singles = arrays.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let wide = in_tiles(processor, product, &singles)?;
        convert(processor, &wide, ty, |from, to: &mut [H]| to.convert_from_f32_slice(from))
    }

    /// Converts the elements of `source` from `A` to `B`. `ty` is the type of `B`.
    fn convert<A: 'static, B: 'static>(
        processor: &Processor,
        source: &HostBuffer,
        ty: Type,
        convert: fn(&[A], &mut [B]),
    ) -> Result<HostBuffer> {
        let len = source.column.bytes() / size_of::<A>();
        let target = processor.buffer(ty, len)?;
        let (from, to) = (source.address, target.address);
        run_tasks(processor, len.div_ceil(CONVERTED_AT_ONCE), move |task| {
            let start = task * CONVERTED_AT_ONCE;
            let count = CONVERTED_AT_ONCE.min(len - start);
            // SAFETY: both buffers have `len` elements and outlive the tasks, whose ranges are
            // disjoint. The target is zeroed before it is borrowed.
            unsafe {
                let (from, to) = (element::<A>(from, start), element::<B>(to, start));
                to.write_bytes(0, count);
                convert(
                    std::slice::from_raw_parts(from, count),
                    std::slice::from_raw_parts_mut(to, count),
                );
            }
            Ok(())
        })?;
        Ok(target)
    }
}
