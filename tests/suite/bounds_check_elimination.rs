//! Tests that the compiler removes the bounds checks that it can prove safe, and keeps those of
//! similar programs that can fail.

use accel::*;

use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: counted_loops_and_boundaries_need_no_check);
    tests!(suite.everywhere: counted_loops_keep_the_checks_that_can_fail, reads_with_a_boundary);
}

type V = Acc<i64, Dim1>;

fn has_checks(xs: V) -> bool {
    explain(xs).unwrap().to_string().contains("fail_")
}

#[accel::function]
fn sum_until(xs: &V, start: Exp<i64>, end: Exp<i64>, shift: i64) -> Exp<i64> {
    let mut sum = 0i64;
    for k in start..end {
        if sum > 1000 {
            break;
        }
        sum += xs[[k + shift]];
    }
    sum
}

fn sum_between(xs: &V, start: Exp<i64>, end: Exp<i64>, shift: i64) -> Exp<i64> {
    for_(start, end, |k, sum| sum + xs.at([k + shift]), 0i64)
}

fn counted_loops_and_boundaries_need_no_check() {
    let xs = vector(&[1i64, 2, 3]);
    for sum in [sum_until, sum_between] {
        assert!(!has_checks(xs.map(|_| sum(&xs, lift(0), xs.len().get(), 0))));
        assert!(!has_checks(xs.imap(|[i], _| sum(&xs, i + 1, xs.len().get(), 0))));
        assert!(!has_checks(xs.map(|_| sum(&xs, lift(0), (xs.len() - 1).get(), 1))));
    }
    assert!(!has_checks(xs.map(|x| xs.at_with([x], Boundary::Mirror))));
}

fn counted_loops_keep_the_checks_that_can_fail(on: &Target) {
    let (xs, longer) = (vector(&[1i64, 2, -1]), vector(&[0i64; 4]));
    for sum in [sum_until, sum_between] {
        on.check(xs.imap(|[i], _| sum(&xs, i + 1, xs.len().get(), 0)), &[3], &[1, -1, 0]);
        for wrong in [
            xs.map(|_| sum(&xs, lift(0), xs.len().get(), 1)),
            xs.map(|_| sum(&xs, lift(0), xs.len().get(), -1)),
            xs.map(|_| sum(&xs, lift(-1), xs.len().get(), 0)),
            xs.map(|x| sum(&xs, x, xs.len().get(), 0)),
            xs.map(|_| sum(&xs, lift(0), longer.len().get(), 0)),
        ] {
            assert_eq!(on.run(wrong).unwrap_err().kind(), ErrorKind::OutOfBounds);
        }
    }
    // Neither index is provably in range: one counts down, and the other is read after its loop has
    // ended.
    let step = |(k, sum): (Exp<i64>, Exp<i64>)| (k - 1, sum + xs.at([k]));
    let falling = while_(|(k, _)| k.lt(xs.len()).and(|| k.gt(-5)), step, (0i64, 0i64)).1;
    let last = while_(|k| k.lt(xs.len()), |k| k + 1, 0i64);
    for wrong in [falling, xs.at([last])] {
        assert_eq!(on.run(unit(wrong)).unwrap_err().kind(), ErrorKind::OutOfBounds);
    }
}

fn reads_with_a_boundary(on: &Target) {
    let (m, places) = (iota(6).reshape([2, 3]), vector(&[-4i64, -1, 1, 3, i64::MAX, i64::MIN]));
    for (boundary, want) in [
        (Boundary::Clamp, [3, 3, 4, 5, 5, 3]),
        (Boundary::Wrap, [5, 5, 4, 3, 4, 4]),
        (Boundary::Mirror, [3, 4, 4, 4, 4, 3]),
        (Boundary::Constant(-1), [-1, -1, 4, -1, -1, -1]),
    ] {
        on.check(places.map(|j| m.at_with((1, j), boundary)), &[6], &want);
    }
    let none = iota(0);
    on.check(none.map(|x| none.at_with([x], Boundary::Wrap)), &[0], &[]);
    on.check(unit(none.at_with([0], Boundary::Constant(7))), &[], &[7]);
    let start = "index [2] is outside shape [0] in at_with";
    on.fails(unit(none.at_with([2], Boundary::Clamp)), ErrorKind::OutOfBounds, start);
}
