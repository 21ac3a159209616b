//! Tests long scalar code, which the code generator outlines into many short functions, against the
//! interpreter.

use std::fmt::Debug;

use accel::*;

use crate::arrays::counting;
use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.compiled:
        long_chains,
        wide_stencils,
        many_branches_and_gathers,
        the_first_failure_is_reported,
        long_code_in_loops_and_operators,
        long_code_updates_in_place,
        wide_stencils_keep_their_borders,
    );
    tests!(suite.plain: repeated_code_is_printed_once);
}

#[track_caller]
fn agrees<T: Elt + PartialEq + Debug, D: Dim>(on: &Target, xs: Acc<T, D>) {
    assert_same(&on.eval(xs.clone()), &Interpreter.run(xs).unwrap().to_vec().unwrap());
}

fn mix(x: Exp<i64>, steps: usize) -> Exp<i64> {
    (0..steps).fold(x, |x, _| (x * x + 12345) ^ (x >> 7))
}

fn long_chains(on: &Target) {
    agrees(on, counting([301]).map(|x| (mix(x, 600), x + 1)));
    let xs = counting([301]).cast::<f32>() / 100.0;
    let waves = xs.map(|x| (0..100).fold(x, |x, _| x.sin() + (-x).exp() * 0.01));
    let want = Interpreter.run(&waves).unwrap().to_vec().unwrap();
    assert!(on.eval(waves).iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-4));
}

fn wide_stencils(on: &Target) {
    let m = counting([19, 37]).map(|x| (x * x % 101).cast::<i32>()).compute();
    let taps = || (-12..=12).flat_map(|i| (-12..=12).map(move |j| [i, j]));
    for boundary in [Boundary::Mirror, Boundary::Constant(3)] {
        let weighted = |w: Window<i32, Dim2>| taps().fold(lift(0), |sum, at| (sum ^ 1) + w.at(at));
        agrees(on, m.stencil(weighted, boundary).flatten());
    }
}

fn many_branches_and_gathers(on: &Target) {
    let next = counting([97]).map(|x| (x * 5 + 1) % 96).compute();
    let step = |(at, sum): (Exp<i64>, Exp<i64>), k: i64| {
        // `after` is used both as an index and as a number.
        let after = at + 1;
        let far = cond((at & 1).eq(0), || next.at([after]), || sum & 63);
        (next.at([far]), sum * 3 + after + k % 2)
    };
    agrees(on, counting([90]).map(|x| (0..100).fold((x, x), step)));
}

#[rustfmt::skip]
fn the_first_failure_is_reported(on: &Target) {
    let next = (counting([150]) + 1).compute();
    let walk = counting([3]).map(|x| (0..200).fold(x / 9, |at, _| next.at([at]))); let line = line!();
    let error = on.run(walk).unwrap_err();
    let start = format!("index [150] is outside shape [150] in `at` at {}:{line}", file!());
    assert!(error.to_string().starts_with(&start), "{error}");
}

fn long_code_in_loops_and_operators(on: &Target) {
    let xs = counting([3, 50]);
    agrees(on, xs.map(|x| for_(0, x % 3, |_, y| mix(y, 500), x)).sum());
    agrees(on, xs.map(|x| cond(x.lt(70), || mix(x, 500), || -x)).scanl1(|a, b| a + b));
    agrees(on, xs.map(|x| (0..30).fold(x, |x, _| for_(0, x & 3, |i, y| y * y + i, x))));
    let greater = |a: Exp<i64>, b: Exp<i64>| select(mix(a, 90).lt(mix(b, 90)), b, a);
    agrees(on, xs.fold1(greater));
    agrees(on, xs.reduce_by_index(|a, b| a + b, 0, 8, xs.map(|x| mix(x, 500) & 7)));
    agrees(on, xs.map(|x| Local::<i64, 2>::new([mix(x, 500), x]).at(x & 1)));
}

fn wide_stencils_keep_their_borders(on: &Target) {
    let taps = |w: Window<i64, Dim3>| {
        let offset = |k: i32| [k % 3 - 2, k / 3 % 7 - 1, k / 21 - 6];
        (0..231).fold(lift(0i64), |sum, k| sum * 3 + w.at(offset(k)))
    };
    for (shape, boundary) in [([5, 9, 31], Boundary::Constant(7)), ([4, 8, 13], Boundary::Mirror)] {
        let cube = counting([shape.iter().product()]).reshape(shape);
        agrees(on, cube.stencil(taps, boundary).compute().flatten());
    }
}

fn long_code_updates_in_place(on: &Target) {
    agrees(on, afor(3, |_, xs: Acc<i64, Dim1>| xs.map(|x| mix(x, 500)), counting([70])));
}

fn repeated_code_is_printed_once() {
    let source = |steps| explain(counting([9]).map(|x| mix(x, steps))).unwrap().cuda_source().len();
    let (short, long) = (source(1000), source(10_000));
    assert!(long < 3 * short, "{short} and {long} bytes");
}
