//! Generates the steps of random programs that keep the slices of the first axis apart: chains of
//! folds, scans, stencils and gathers along the other axes, which fuse into one kernel.

use accel::*;

use super::pool::{Named, Pool, Rank, StepRng};
use super::steps::{boundary, compose, input, operator};

/// Adds such a chain on `x`, or on a new input whose slices fit on chip.
pub fn step(pool: &mut Pool, rng: &mut StepRng, x: Option<Named>) -> Named {
    let most = pool.max_len / 32;
    let suits = |x: &Named| x.shape.len() > 1 && x.len() > 0 && x.len() <= x.shape[0] * most;
    let mut x = x.filter(suits).unwrap_or_else(|| {
        let widest = (most >> rng.below(4)).max(1);
        let width = 1 + rng.below(widest);
        let mut shape = vec![width];
        if rng.below(2) == 0 {
            shape.insert(rng.below(2), 1 + rng.below((most / width).max(1)));
        }
        let slices = (pool.max_len / shape.iter().product::<usize>()).max(1);
        shape.insert(0, slices - rng.below(slices.div_ceil(2)));
        input(pool, rng, &shape)
    });
    for _ in 0..2 + rng.below(3) {
        x = [link::<Dim2>, link::<Dim3>][x.shape.len() - 2](pool, rng, &x);
    }
    x
}

/// Adds one link of a chain, which has the shape of `x`.
fn link<D>(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named
where
    D: Rank + HasAxis<Smaller: Rank + CanGrow<Larger = D>>,
{
    let (xs, last, (f, name)) = (D::unwrap(&x.any), D::RANK - 1, operator(rng));
    let axis = 1 + rng.below(last);
    let extent = xs.extent(axis);
    let (ys, text) = match rng.below(10) {
        0..3 => {
            let folds = xs.fold_axis(f, 7, axis).replicate(axis, extent);
            (
                zip_with(compose, &xs, folds),
                format!("composed with its fold_axis({name}, 7, {axis})"),
            )
        }
        3 => (xs.scanl1(f), format!("scanl1({name})")),
        4 => (xs.scanr1(f), format!("scanr1({name})")),
        5 => (xs.postscanr(f, 7), format!("postscanr({name}, 7)")),
        6 => {
            let (before, totals) = xs.scanl_total(f, 7);
            (
                before ^ totals.replicate(last, xs.extent(last)),
                format!("scanl_total({name}, 7), xored"),
            )
        }
        7 => {
            let (mut offset, boundary) = (vec![0; D::RANK], boundary(rng));
            offset[axis] = [-2, -1, 1][rng.below(3)];
            let text = format!("minus its stencil at {offset:?}, {boundary:?}");
            let at = |w: Window<i64, D>| w.at(D::Offset::try_from(offset).ok().unwrap());
            (&xs - xs.stencil(at, boundary), text)
        }
        8 => (&xs + xs.reverse(axis) * 3, format!("plus 3 times its reverse({axis})")),
        _ => {
            let ends = xs.index_axis(axis, &extent - 1).replicate(axis, extent);
            (xs.cast::<i16>().cast::<i64>() - ends, format!("as i16, minus its end along {axis}"))
        }
    };
    pool.add(ys, &x.shape, format!("{x}, {text}"))
}
