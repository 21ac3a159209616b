//! Matrix products, in tiles of the result.

use accel_ir::Type;
use accel_ir::error::Result;
use accel_runtime::array::RawArray;
use accel_runtime::settings::Topic;
use smallvec::SmallVec;

use super::{Block, Processor, element, share};

/// The rows and the columns of a tile. Each packs its own part of both operands, which then takes
/// a few percent of its time.
const TILE: usize = 256;
/// A task takes whole matrices of a batch until it has this many products.
const TASK_PRODUCTS: usize = 1 << 20;
/// A result with fewer rows or columns than this would leave most of the library's registers idle.
const NARROWEST: usize = 4;
/// The library adds blocks of 256 terms one after another, so longer sums would drift.
const LONGEST_SUM: usize = 1 << 22;
/// A larger file is left to the fallback, which reads it in chunks.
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

/// The shape and the elements of the product, unless the fallback suits it better.
pub(super) fn multiply(
    processor: &Processor,
    a: &RawArray,
    b: &RawArray,
) -> Result<Option<(SmallVec<[usize; 4]>, Block)>> {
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
    let [a, b] = [Block::reading(columns[0])?, Block::reading(columns[1])?];
    let result = match product.ty {
        #[cfg(feature = "half")]
        Type::F16 => halves::multiply::<half::f16>(processor, product, [&a, &b])?,
        #[cfg(feature = "half")]
        Type::BF16 => halves::multiply::<half::bf16>(processor, product, [&a, &b])?,
        _ => in_tiles(processor, product, [&a, &b])?,
    };
    Ok(Some((shape[..].into(), result)))
}

fn in_tiles(processor: &Processor, product: Product, operands: [&Block; 2]) -> Result<Block> {
    let Product { ty, batch, m, k, n } = product;
    let result = processor.block(ty, batch * m * n)?;
    let addresses = [operands[0].address, operands[1].address, result.address];
    let [down, across] = [m, n].map(|extent| extent.div_ceil(TILE));
    let (tiles, tile_products) = (batch * down * across, m.min(TILE) * n.min(TILE) * k);
    let tiles_per_task = TASK_PRODUCTS.div_ceil(tile_products);
    share(processor, tiles.div_ceil(tiles_per_task), move |task| {
        for tile in task * tiles_per_task..tiles.min((task + 1) * tiles_per_task) {
            let (matrix, within) = (tile / (down * across), tile % (down * across));
            let corner = [within / across * TILE, within % across * TILE];
            // SAFETY: the blocks hold the matrices of `product` and outlive the tasks, and no other
            // task writes this tile.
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

    use super::{Block, Processor, Product, Result, Type, element, in_tiles, share};

    const CONVERTED_AT_ONCE: usize = 1 << 16;

    pub(super) fn multiply<H: 'static>(
        processor: &Processor,
        product: Product,
        [a, b]: [&Block; 2],
    ) -> Result<Block>
    where
        [H]: HalfFloatSliceExt,
    {
        let widen = |from| convert(processor, from, Type::F32, <[H]>::convert_to_f32_slice);
        let singles = Product { ty: Type::F32, ..product };
        let wide = in_tiles(processor, singles, [&widen(a)?, &widen(b)?])?;
        convert(processor, &wide, product.ty, |from, to: &mut [H]| to.convert_from_f32_slice(from))
    }

    /// The elements of `source`, which are `A`s, as `B`s, whose type is `ty`.
    fn convert<A: 'static, B: 'static>(
        processor: &Processor,
        source: &Block,
        ty: Type,
        convert: fn(&[A], &mut [B]),
    ) -> Result<Block> {
        let len = source.column.bytes() / size_of::<A>();
        let target = processor.block(ty, len)?;
        let (from, to) = (source.address, target.address);
        share(processor, len.div_ceil(CONVERTED_AT_ONCE), move |task| {
            let start = task * CONVERTED_AT_ONCE;
            let count = CONVERTED_AT_ONCE.min(len - start);
            // SAFETY: both blocks have `len` elements and outlive the tasks, each of which has a part
            // of its own. The target is zeroed before it is borrowed.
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
