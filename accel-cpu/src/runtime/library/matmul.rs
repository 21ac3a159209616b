//! Computes batched matrix products with `matrixmultiply`. The result is cut into tiles, each of
//! which is one library call over the whole inner dimension.

use accel_ir::Type;
use accel_ir::error::Result;
use accel_runtime::array::RawArray;
use accel_runtime::settings::Topic;
use smallvec::SmallVec;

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

/// A batch of products `[m, k]` by `[k, n]`.
#[derive(Debug, Clone, Copy)]
struct Product {
    ty: Type,
    batch: usize,
    m: usize,
    k: usize,
    n: usize,
}

/// Returns the shape and elements of the product, or `None` if the fallback suits it better.
pub(super) fn multiply(
    processor: &Processor,
    a: &RawArray,
    b: &RawArray,
) -> Result<Option<(SmallVec<[usize; 4]>, HostBuffer)>> {
    let ([batch @ .., m, k], &[.., n]) = (&a.shape[..], &b.shape[..]) else { return Ok(None) };
    let columns = [&a.columns[0], &b.columns[0]];
    let product = Product { ty: columns[0].ty(), batch: batch.iter().product(), m: *m, k: *k, n };
    let is_streamed = columns.iter().any(|one| one.is_on_disk() && one.bytes() > LARGEST_FILE);
    let fewest = processor.options.tuning.library_products;
    let is_small = n.min(*m) < NARROWEST || (m * k).saturating_mul(n) < fewest;
    if is_streamed || is_small || *k > LONGEST_SUM {
        return Ok(None);
    }
    let shape = [batch, &[*m, n]].concat();
    processor.options.log.say(Topic::Launch, format_args!("matrixmultiply for {shape:?}"));
    let [a, b] = [HostBuffer::reading(columns[0])?, HostBuffer::reading(columns[1])?];
    let result = match product.ty {
        #[cfg(feature = "half")]
        Type::F16 => halves::multiply::<half::f16>(processor, product, [&a, &b])?,
        #[cfg(feature = "half")]
        Type::BF16 => halves::multiply::<half::bf16>(processor, product, [&a, &b])?,
        _ => in_tiles(processor, product, [&a, &b])?,
    };
    Ok(Some((shape[..].into(), result)))
}

fn in_tiles(
    processor: &Processor,
    product: Product,
    operands: [&HostBuffer; 2],
) -> Result<HostBuffer> {
    let Product { ty, batch, m, k, n } = product;
    let result = processor.buffer(ty, batch * m * n)?;
    let addresses = [operands[0].address, operands[1].address, result.address];
    let [down, across] = [m, n].map(|extent| extent.div_ceil(TILE));
    let (tiles, tile_products) = (batch * down * across, m.min(TILE) * n.min(TILE) * k);
    let tiles_per_task = TASK_PRODUCTS.div_ceil(tile_products);
    run_tasks(processor, tiles.div_ceil(tiles_per_task), move |task| {
        for tile in task * tiles_per_task..tiles.min((task + 1) * tiles_per_task) {
            let (matrix, within) = (tile / (down * across), tile % (down * across));
            let corner = [within / across * TILE, within % across * TILE];
            // SAFETY: the buffers hold the matrices of `product` and outlive the tasks, and no
            // other task writes this tile.
            unsafe { one_tile(product, addresses, matrix, corner) };
        }
        Ok(())
    })?;
    Ok(result)
}

/// Computes the tile that starts at a row and a column of one matrix of the result.
///
/// # Safety
/// The addresses are those of the two operands and the result, and nothing else uses the tile.
unsafe fn one_tile(product: Product, [a, b, c]: [u64; 3], matrix: usize, [i, j]: [usize; 2]) {
    let Product { ty, m, k, n, .. } = product;
    let (rows, columns) = (TILE.min(m - i), TILE.min(n - j));
    let starts = [(matrix * m + i) * k, matrix * k * n + j, (matrix * m + i) * n + j];
    macro_rules! gemm {
        ($function:ident($($option:expr),*), $one:expr, $zero:expr) => {
            // SAFETY: each pointer and its strides stay within one matrix. With a factor of zero,
            // the library never reads the result.
            unsafe {
                matrixmultiply::$function(
                    $($option,)* rows, k, columns,
                    $one, element(a, starts[0]), k as isize, 1, element(b, starts[1]), n as isize, 1,
                    $zero, element(c, starts[2]), n as isize, 1,
                )
            }
        };
    }
    #[cfg(feature = "complex")]
    use matrixmultiply::CGemmOption::Standard;
    match ty {
        Type::F32 => gemm!(sgemm(), 1.0, 0.0),
        Type::F64 => gemm!(dgemm(), 1.0, 0.0),
        #[cfg(feature = "complex")]
        Type::C32 => gemm!(cgemm(Standard, Standard), [1.0, 0.0], [0.0; 2]),
        #[cfg(feature = "complex")]
        Type::C64 => gemm!(zgemm(Standard, Standard), [1.0, 0.0], [0.0; 2]),
        _ => unreachable!("only floats and complex numbers go to a library"),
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
        product: Product,
        [a, b]: [&HostBuffer; 2],
    ) -> Result<HostBuffer>
    where
        [H]: HalfFloatSliceExt,
    {
        let widen = |from| convert(processor, from, Type::F32, <[H]>::convert_to_f32_slice);
        let singles = Product { ty: Type::F32, ..product };
        let wide = in_tiles(processor, singles, [&widen(a)?, &widen(b)?])?;
        convert(processor, &wide, product.ty, |from, to: &mut [H]| to.convert_from_f32_slice(from))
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
