//! Tests that fusion moves no work across a `compute` barrier, or ahead of a check that the host
//! makes between kernels.

use accel::*;

use crate::arrays::vector;
use crate::compiler_output::{floats, kernel_count};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: nothing_fuses_across_compute);
    tests!(suite.everywhere:
        shapes_are_checked_against_a_length_first,
        nothing_uses_the_fold_of_an_empty_filter,
    );
}

fn nothing_fuses_across_compute() {
    let blur =
        |m: Acc<f32, Dim2>| m.stencil(|w| w.at([-1, 0]) + w.at([0, 1]), Boundary::Clamp).compute();
    assert_eq!(kernel_count(blur(blur(floats([1000, 1000])))), 2);
    assert_eq!(kernel_count(floats([1000, 3]).sum().compute().sum()), 2);
    let m = floats([100, 100]);
    assert_eq!(kernel_count(&m - m.sum().compute().replicate(1, m.extent(1))), 2);
}

/// Sums `xs` through two more kernels, so that `xs` is computed well before the end of the program.
fn stored_sum(xs: Acc<i64, Dim1>) -> Acc<i64, Dim0> {
    xs.compute().reverse(0).compute().sum()
}

fn shapes_are_checked_against_a_length_first(on: &Target) {
    let xs = vector(&[4i64, -1, 2]);
    let ones = fill([xs.filter(|x| x.gt(0)).len()], 1i64);
    // Only the check against the filter's length equates the shapes of `long` and `short`. If `/`
    // ran before that check, it would read far beyond `short`.
    let (long, short) = (vector(&[1i64; 50_000]), vector(&[1i64; 2]));
    let total = stored_sum((ones + long) / short) + xs.filter(|x| x.lt(0)).sum();
    assert_eq!(on.run(total).unwrap_err().kind(), ErrorKind::Shape);
    on.check(xs.sum(), &[], &[5]);
}

fn nothing_uses_the_fold_of_an_empty_filter(on: &Target) {
    let xs = vector(&[4i64, -1, 2]);
    let least = xs.filter(|x| x.gt(9)).minimum();
    let picked = xs.map(|x| x + xs.at([least.the()]));
    assert_eq!(on.run(stored_sum(picked)).unwrap_err().kind(), ErrorKind::Empty);
    // The minimum of no elements is left as the largest integer, so this loop would never end if it
    // ran before the check.
    let stirred = xs.map(|x| for_(0, least.the(), |_, x| x * 3 + 1, x));
    assert_eq!(on.run(stored_sum(stirred)).unwrap_err().kind(), ErrorKind::Empty);
}
