//! Converts elements from Fortran order, in which the first index varies fastest, to row-major
//! order. The conversion is a cache-blocked transpose on the host.

use accel_ir::error::Result;
use accel_runtime::array::try_with_capacity;

/// The side of a square tile. Tiling lets both the reads and the writes use whole cache lines.
const TILE: usize = 32;

/// Whether the two orders differ for this shape.
pub(super) fn differs(shape: &[usize]) -> bool {
    !shape.contains(&0) && shape.iter().filter(|&&extent| extent > 1).count() > 1
}

/// `items`, which fill `shape` in Fortran order, in row-major order.
pub(super) fn to_row_major<T: Copy>(items: &[T], shape: &[usize]) -> Result<Vec<T>> {
    let mut out = try_with_capacity(items.len())?;
    out.extend_from_slice(items);
    if !differs(shape) {
        return Ok(out);
    }
    let shape: Vec<usize> = shape.iter().copied().filter(|&extent| extent > 1).collect();
    let (rows, middle, columns) = (shape[0], &shape[1..shape.len() - 1], shape[shape.len() - 1]);
    let planes: usize = middle.iter().product();
    // Each index into the middle axes picks a matrix of the first axis and the last, to transpose.
    for plane in 0..planes {
        let source = fortran_position(plane, middle);
        for top in (0..rows).step_by(TILE) {
            for left in (0..columns).step_by(TILE) {
                for row in top..rows.min(top + TILE) {
                    let line = &mut out[(row * planes + plane) * columns..][..columns];
                    for (column, item) in (left..).zip(line[left..].iter_mut().take(TILE)) {
                        *item = items[(column * planes + source) * rows + row];
                    }
                }
            }
        }
    }
    Ok(out)
}

/// The position in Fortran order of the element at `position` in row-major order.
fn fortran_position(position: usize, shape: &[usize]) -> usize {
    let step = |(rest, place), extent| (rest / extent, place * extent + rest % extent);
    shape.iter().rev().fold((position, 0), step).1
}
