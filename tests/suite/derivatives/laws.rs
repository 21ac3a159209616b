//! Checks the two laws of a derivative: it agrees with central differences, and reverse mode is the
//! transpose of forward mode.

use accel::*;

use super::{S, V, noise};
use crate::arrays::vector;

/// The arguments of a function under test.
pub type Point = (S, V, V);

const STEPS: [f64; 2] = [1e-6, 4e-7];
/// The step for a function so steep that both of the others reach past a branch.
const TINY_STEP: f64 = 1e-9;

/// What a check of the laws found.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Holds,
    /// The point lies so near a kink that central differences say nothing. The transpose is right.
    Kinked,
    Fails(String),
}

fn split(all: &V, len: usize) -> Point {
    (all.index_axis(0, 0), all.skip(1).take(len), all.skip(1 + len))
}

/// Weights for a result of any length.
pub fn weights(like: &V) -> V {
    iota(like.len()).map(|i| (i.cast::<f64>() * 1.7 + 0.3).cos())
}

fn differs(a: &[f64], b: &[f64], tolerance: f64) -> bool {
    let scale = a.iter().fold(1.0, |most: f64, x| most.max(x.abs()));
    a.len() != b.len() || !a.iter().zip(b).all(|(a, b)| (a - b).abs() <= tolerance * scale)
}

/// Checks `f` at a point with vectors of these lengths. The interpreter takes the differences.
pub fn check(on: &Backend, f: &dyn Fn(Point) -> V, lengths: [usize; 2], seed: u64) -> Verdict {
    let [x, dx] = [0, 1].map(|k| noise(2 * seed + k, 1 + lengths[0] + lengths[1]));
    let point = |all: &[f64]| {
        let (xs, ys) = all[1..].split_at(lengths[0]);
        (vector(&all[..1]).index_axis(0, 0), vector(xs), vector(ys))
    };
    let plain = Interpreter.run1(|all: V| f(split(&all, lengths[0]))).unwrap();
    let at = |step: f64| {
        let moved = Vec::from_iter(x.iter().zip(&dx).map(|(x, dx)| x + step * dx));
        plain.call(Vector::from(moved)).and_then(|ys| ys.to_vec()).unwrap()
    };
    let differences = |step: f64| {
        Vec::from_iter(at(step).iter().zip(at(-step)).map(|(a, b)| (a - b) / (2.0 * step)))
    };
    let [wide, narrow] = STEPS.map(differences);
    let y = vector(&at(0.0));
    let (forward, dy) = (jvp(f, point(&x), point(&dx)), weights(&y));
    let (value, (ds, dxs, dys)) = vjp(f, point(&x), &dy);
    let pulled = concat(0, concat(0, ds.replicate(0, 1), dxs), dys);
    let found = match on.run([forward.0, forward.1, value, pulled, dy]) {
        Ok(found) => found.map(|own| own.to_vec().unwrap()),
        Err(error) => return Verdict::Fails(error.to_string()),
    };
    let [first, pushed, second, pulled, dy] = &found;
    let terms = |a: &[f64], b: &[f64]| Vec::from_iter(a.iter().zip(b).map(|(a, b)| a * b));
    let sides = [terms(dy, pushed), terms(pulled, &dx)];
    let scale = 1.0 + sides.iter().flatten().map(|term| term.abs()).sum::<f64>();
    let [left, right] = sides.map(|terms| terms.iter().sum::<f64>() / scale);
    // A chaotic function amplifies its rounding errors as much as it does a change of its argument.
    // Its slopes amplify them further.
    let slack = 1.0 + 1e-4 * pushed.iter().fold(0.0, |most: f64, slope| most.max(slope.abs()));
    let complaint = match () {
        () if differs(&at(0.0), first, 1e-9 * slack) => format!("jvp gives the value {first:?}"),
        () if differs(&at(0.0), second, 1e-9 * slack) => format!("vjp gives the value {second:?}"),
        () if differs(&[left], &[right], 1e-10 * slack * slack.min(10.0)) => {
            format!("<dy, jvp> is {left}, but <vjp, dx> is {right}: {pushed:?}, {pulled:?}")
        }
        () if differs(&wide, &narrow, 1e-6) => return Verdict::Kinked,
        () if !differs(&wide, pushed, 1e-5) => return Verdict::Holds,
        () if !differs(&differences(TINY_STEP), pushed, 1e-5) => return Verdict::Holds,
        () => format!("jvp is {pushed:?}, not {wide:?}"),
    };
    Verdict::Fails(complaint)
}

/// A gradient of `f`, whose own derivatives are second ones.
pub fn gradient(f: &dyn Fn(Point) -> V, x: Point) -> V {
    let loss = |x: Point| {
        let y = f(x);
        (y.sin() * weights(&y)).sum()
    };
    let (ds, dxs, dys) = grad(loss, x);
    concat(0, dxs, dys) + ds
}
