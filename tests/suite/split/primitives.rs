//! Runs each array primitive in chunks and in shards, and compares it with the interpreter.
//! Together the tests cover every way to split an input and to combine partial results.

use accel::*;

use super::noise;
use crate::harness::{SplitMode, Suite, Target, assert_same, tests};

type Test = fn(&Target);

pub const ALL: [(&str, Test); 7] = [
    ("maps_and_stencils", maps_and_stencils),
    ("folds", folds),
    ("scans", scans),
    ("filters", filters),
    ("scatters", scatters),
    ("sorts", sorts),
    ("failed_checks", failed_checks),
];

pub fn register(suite: &mut Suite) {
    for (name, test) in ALL {
        suite.with_split(&format!("split::primitives::{name}_in_chunks"), SplitMode::Chunks, test);
        suite.with_split(
            &format!("split::primitives::{name}_on_three_devices"),
            SplitMode::Devices,
            test,
        );
    }
    tests!(suite.plain: explain_shows_the_decision);
}

fn agrees<T: Elt + PartialEq + std::fmt::Debug, D: Dim>(on: &Target, xs: Acc<T, D>) {
    let (got, want) = (on.run(&xs).unwrap(), Interpreter.run(&xs).unwrap());
    assert_eq!(got.shape().as_ref(), want.shape().as_ref());
    assert_same(&got.to_vec().unwrap(), &want.to_vec().unwrap());
}

/// Sizes that give several chunks of the target's kernels, and a ragged last one.
fn inputs(on: &Target) -> (Acc<i64, Dim1>, Acc<i64, Dim2>) {
    let [rows, columns] = if on.is_gpu { [1031, 301] } else { [131, 37] };
    let xs = noise(rows * columns);
    (use_(&xs), use_(xs.reshape([rows, columns]).unwrap()))
}

/// The composition of two affine maps, which does not commute.
fn affine((a, b): ExpOf<(i64, i64)>, (c, d): ExpOf<(i64, i64)>) -> ExpOf<(i64, i64)> {
    (a * c, b * c + d)
}

fn maps_and_stencils(on: &Target) {
    let (xs, m) = inputs(on);
    let shifted = concat(0, xs.skip(700), xs.take(700));
    agrees(on, xs.reverse(0) * 3 - shifted + xs.map(|x| x * xs.at([5]) + xs.at([x])));
    let around =
        |m: &Acc<i64, Dim2>, boundary| m.stencil(|w| w.at([-2, 1]) * 3 + w.at([1, -1]), boundary);
    agrees(
        on,
        around(&m, Boundary::Wrap) + around(&m, Boundary::Mirror)
            - around(&m, Boundary::Constant(7)),
    );
    agrees(
        on,
        around(&around(&m, Boundary::Clamp), Boundary::Clamp).transpose().map(|x| x.gt(900)),
    );
}

fn folds(on: &Target) {
    let (xs, m) = inputs(on);
    agrees(on, xs.map(|x| (x | 1, x)).fold(affine, (3, 4)));
    agrees(on, m.transpose().map(|x| (x | 1, x)).fold(affine, (3, 4)));
    agrees(on, &m - m.maximum().replicate(1, m.shape()[1].clone()));
}

fn scans(on: &Target) {
    let (xs, _) = inputs(on);
    let (before, total) = xs.map(|x| (x | 1, x)).scanl_total(affine, (3, 4));
    agrees(on, before.map(|(a, b)| a ^ b ^ total.the().1));
    agrees(on, xs.map(|x| (x | 1, x)).scanr1(affine));
    agrees(on, xs.take(xs.len() / 2 * 2).reshape((2, xs.len() / 2)).scanl1(|a, b| a + b));
}

fn filters(on: &Target) {
    let (xs, m) = inputs(on);
    agrees(on, m.filter(|x| x.lt(30)).stencil(|w| w.at([1]) - w.at([0]), Boundary::Clamp));
    let (small, large) = xs.partition(|x| x.lt(1));
    agrees(on, concat(0, large, small));
}

fn scatters(on: &Target) {
    let (xs, _) = inputs(on);
    agrees(on, reduce_by_index(|a, b| a.min(b), 50, 7, &xs % 7, xs.reverse(0) + &xs));
    agrees(on, scatter(xs.take(0), &xs + 1, xs.take(0)));
    // No identity is known for this operator.
    agrees(on, reduce_by_index(|a, b| a + b + a * b, 1, 9, &xs % 9, &xs));
}

fn sorts(on: &Target) {
    let (xs, m) = inputs(on);
    let floats =
        (&xs - 50).cast::<f32>() * 0.0 / xs.reverse(0).cast::<f32>() + (&xs / 80).cast::<f32>();
    agrees(on, floats.argsort());
    agrees(on, m.sort());
    agrees(on, m.transpose().argsort());
    let (best, places) = xs.top_k(9);
    agrees(on, zip(best, places));
    let (keys, folds) = zip(&xs | 1, &xs).reduce_by_key(affine, xs.reverse(0) << 40);
    agrees(on, zip(keys, folds));
    let (i, j) = xs.left_join(xs.take(60));
    agrees(on, zip(i, j));
}

fn failed_checks(on: &Target) {
    let (xs, _) = inputs(on);
    let last = xs.len() - 1;
    let divides = "cannot divide 6 by zero in `/`";
    on.fails(xs.imap(|[i], _| 6 / (last.get() - i)).sum(), ErrorKind::DivideByZero, divides);
    agrees(on, xs.take(3));
}

fn explain_shows_the_decision() {
    let decisions = |explanation: Result<Explanation>| {
        let text = explanation.unwrap().to_string().replace(file!(), "");
        let lines = text.lines().filter(|line| line.starts_with("// ") && line.contains("split"));
        Vec::from_iter(lines.map(|line| line.split(" at :").next().unwrap().to_string())).join("\n")
    };
    let (xs, ys) = (use_(noise(1000)), use_(noise(1001)));
    let m = use_(noise(1000).reshape([100, 10]).unwrap());
    for (explanation, words) in [
        (explain(xs.sum()), "is cut, folds are combined in order"),
        (explain(xs.scanl1(|a, b| a + b)), "is concatenated, the scan is carried"),
        (
            explain(m.stencil(|w| w.at([-2, 0]) + w.at([2, 0]), Boundary::Clamp)),
            "is cut with a halo of 40 elements, ",
        ),
        (explain(m.transpose().sum()), "is cut, folds are combined in order"),
        (explain(xs.rotate_left(0, 5)), "is cut, "),
        (explain(xs.filter(|x| x.lt(9))), "is concatenated, lengths are added up"),
        (explain(m.reshape([10, 100]).compute().transpose()), "whole, or in strips, by transpose"),
        (explain(ys.gather(&xs)), "is needed whole by gather"),
        (explain(histogram(100, &xs)), "is held whole, and copies are combined in order"),
        (
            explain(use_(noise(20_000)).sort()),
            "splits into sorted runs, and then into ranges of keys",
        ),
        (
            explain(fold_seg(|a, b| a + b, 0, Segments::offsets(iota(3)), &xs)),
            "its segments may lie anywhere, in fold_seg",
        ),
    ] {
        let text = decisions(explanation);
        assert!(text.contains(words), "{text}");
    }
}
