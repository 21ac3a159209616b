//! Generates the steps of random programs that scan or fold along axes other than the last.

use accel::*;

use super::pool::{Named, Pool, Rank, StepRng};
use super::steps::{input, operator};

/// Adds such a step on `x`, or on a new input.
pub fn step(pool: &mut Pool, rng: &mut StepRng, x: Option<Named>) -> Named {
    let x = x.filter(|x| x.shape.len() > 1 && x.len() > 0).unwrap_or_else(|| {
        let rank = 2 + rng.below(2);
        let shape = pool.balanced_shape(rng, rank, pool.max_len);
        input(pool, rng, &shape)
    });
    match (x.shape.len(), rng.below(3)) {
        (2, _) => scan::<Dim2>(pool, rng, &x),
        (_, 0) => normalise(pool, rng, &x),
        _ => scan::<Dim3>(pool, rng, &x),
    }
}

fn scan<D: Rank + HasAxis>(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named {
    let (axis, last, (f, name)) = (rng.below(D::RANK - 1), D::RANK - 1, operator(rng));
    let rows = D::unwrap(&x.any).swap_axes(axis, last);
    let (scanned, text) = match rng.below(6) {
        0 => (rows.prescanl(f, 7), format!("prescanl({name}, 7)")),
        1 => (rows.postscanr(f, 7), format!("postscanr({name}, 7)")),
        2 => (rows.scanr1(f), format!("scanr1({name})")),
        3 => (rows.cast::<i16>().scanl1(|a, b| a + b).cast(), "cast::<i16>().scanl1(add)".into()),
        _ => (rows.scanl1(f), format!("scanl1({name})")),
    };
    let swap = format!("swap_axes({axis}, {last})");
    pool.add(scanned.swap_axes(axis, last), &x.shape, format!("{x}.{swap}.{text}.{swap}"))
}

/// Folds two axes at once and broadcasts the results back, as a batch normalisation does.
fn normalise(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named {
    let (xs, axis, (f, name)) = (Dim3::unwrap(&x.any), rng.below(3), operator(rng));
    let rows = xs.swap_axes(0, axis).reshape((xs.extent(axis), xs.len() / xs.extent(axis)));
    let folds = rows.fold(f, 7);
    let spreads = (&rows ^ folds.replicate(1, rows.extent(1))).sum();
    let ys = xs.imap(|index, x| (x - folds.at([index[axis]])) * (spreads.at([index[axis]]) | 1));
    pool.add(ys, &x.shape, format!("{x}, normalised with {name} for each index on axis {axis}"))
}
