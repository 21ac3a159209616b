//! Generates the steps of random programs whose work depends on the data: filters, scatters and
//! control flow.

use accel::*;

use super::pool::{Named, Pool, Rank, StepRng};
use super::steps::{Operator, compose, operator, partner};

/// An operator for scatters: one with an atomic instruction, or one without.
fn commutative(rng: &mut StepRng) -> Operator {
    let all: [Operator; 4] = [
        (|a, b| a + b, "add"),
        (Exp::min, "min"),
        (|a, b| a ^ b, "xor"),
        (|a, b| a + b + 2 * a * b, "a + b + 2ab"),
    ];
    all[rng.below(all.len())]
}

pub fn step<D: Rank>(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named {
    let (xs, k, y) = (D::unwrap(&x.any), rng.below(4) as i64 + 2, partner(pool, rng, x));
    let (ys, bins) = (D::unwrap(&y.any), pool.extent(rng, pool.max_len).max(1));
    let keys = ys.map(|y| y.rem_euclid(bins as i64));
    let (zs, text) = match rng.below(13) {
        0 => (xs.filter(|x| (x % k).ne(0)), format!("{x}.filter(x % {k} != 0)")),
        1 => {
            let kept = xs.zip(&ys).filter_map(|(x, y)| (y % k).eq(0).then(|| compose(x, y)));
            (kept, format!("zip({x}, {y}).filter_map(compose if y % {k} == 0)"))
        }
        2 => {
            let (first, second) = xs.partition(|x| x.lt(0));
            (
                concat(0, second, (first % k).dedup()),
                format!("{x}.partition(x < 0): the rest, then (those % {k}).dedup()"),
            )
        }
        3 => (xs.expand(|x| x.rem_euclid(k), compose), format!("{x}.expand(x mod {k}, compose)")),
        4 => (keys.histogram(bins), format!("({y} mod {bins}).histogram({bins})")),
        5 | 6 => {
            let (f, name) = commutative(rng);
            (
                xs.reduce_by_index(f, 7, bins, keys),
                format!("{x}.reduce_by_index({name}, 7, {bins}, {y} mod {bins})"),
            )
        }
        7 => {
            let larger = |a: ExpOf<(i64, i64)>, b: ExpOf<(i64, i64)>| {
                select(a.0.gt(b.0) | a.0.eq(b.0) & a.1.gt(b.1), a, b)
            };
            let to = |at, (_, x): ExpOf<(i64, i64)>| (x % k).ne(1).then_some([keys.at(at)]);
            let best = zip(&xs % 3, &xs).permute(larger, iota(bins).map(|i| (i % 2, i)), to);
            (
                best.map(|(a, b)| a + b),
                format!("permute of the larger ({x} % 3, {x}) to {y} mod {bins}, with {k}"),
            )
        }
        8 => {
            let (f, name) = operator(rng);
            let (distinct, folds) = xs.reduce_by_key(f, keys.cast::<i16>());
            let found = ys.flatten().take(distinct.len()).cast::<i16>().lower_bound(&distinct);
            (
                folds + distinct.cast() + found,
                format!("{x}.reduce_by_key({name}, {y} mod {bins}), and a search"),
            )
        }
        9 => {
            let (flat, n) = (xs.flatten(), x.len() as i64);
            let places =
                iota(x.len()).map(|i| ((i + k) % n.max(1)).lt(n / 2).then_some((i + k) % n.max(1)));
            (
                ys.flatten().scatter(places, &flat) + flat,
                format!("{x} + half of {y}, scattered over it by {k}"),
            )
        }
        _ => return control::<D>(pool, rng, x, &y),
    };
    pool.add_measured(zs, text).unwrap_or_else(|| x.clone())
}

fn control<D: Rank>(pool: &mut Pool, rng: &mut StepRng, x: &Named, y: &Named) -> Named {
    let (xs, ys, (f, name)) = (D::unwrap(&x.any), D::unwrap(&y.any), operator(rng));
    let (iterations, which) = (rng.below(4), rng.below(3));
    // Part of this body is loop-invariant, and only some iterations use that part.
    let step = |k: &Acc<i64, Dim0>, state: &Acc<i64, D>| {
        let odd = (state.fold_all(f, 7) + k).map(|total| (total & 2).eq(0));
        acond(
            odd,
            || zip_with(compose, state, (&ys / 3 + ys.fold_all(f, 1)).compute()),
            || state * 3 + k,
        )
    };
    let (zs, text) = match which {
        0 => (step(&unit(iterations as i64), &xs), format!("step({iterations}, {x})")),
        1 => (
            afor(iterations, |k, state| step(&k, &state), &xs),
            format!("afor({iterations}, step, {x})"),
        ),
        _ => {
            let next = |(k, state): (Acc<i64, Dim0>, Acc<i64, D>)| (&k + 1, step(&k, &state));
            (
                awhile(|(k, _)| k.lt(iterations as i64), next, (unit(0), &xs)).1,
                format!("awhile(k < {iterations}, step, {x})"),
            )
        }
    };
    // All back ends share the code that executes loops, so the interpreter is no independent
    // reference. Compare the loop with its unrolled form as well.
    if which > 0 {
        let unrolled = (0..iterations as i64).fold(xs.clone(), |state, k| step(&unit(k), &state));
        assert_eq!(
            Interpreter.run(unrolled.ne(&zs).cast::<i64>().sum_all()).unwrap().item().unwrap(),
            0,
            "{text}"
        );
    }
    pool.add(zs, &x.shape, format!("{text}, where step uses {y} and {name}"))
}
