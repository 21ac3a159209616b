//! The fold of a sliding window, by the algorithm of van Herk, Gil and Werman.
//!
//! A row is cut into blocks as long as the window. Any window is then a suffix of one block and a
//! prefix of the next, and two scans that restart at each block give all of those. Nothing is ever
//! subtracted, so the operator needs no inverse, and no rounding error outlives its window.

use accel_ir::{Binary, SizeOp};
use accel_macros::also_method;
use accel_trace::Handle;
use accel_trace::scalar::{self, int};

use super::primitive::{Arithmetic, Side, either, generate, in_row, plus, with_last};
use super::scan::ScanOperator;
use crate::lang::size::at_least;
use crate::lang::{Acc, Dim, Elt, ExpOf, HasAxis, IntoAcc, IntoExp, IntoSize, Size};

/// The fold of each `width` neighbours along the last axis. A row of `n` elements gives
/// `n - width + 1` results, or none if it is shorter than `width`.
///
/// `f` must be associative, and need not commute. The cost does not grow with `width`, and each
/// result depends only on the elements of its own window.
///
/// # Errors
/// `Shape` if `width` is below 1.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(rolling(Exp::max, 3, Vector::from(vec![5, 1, 2, 0, 9])))?.to_vec()?, [5, 2, 9]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn rolling<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    width: impl IntoSize,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let backwards = ScanOperator::new::<T, R>("rolling", Side::Right, f);
    let (site, last) = (backwards.site, <D as Dim>::RANK - 1);
    let (sizes, xs) = (Arithmetic(site), backwards.accumulator.widened(&xs.__view()));
    let width = at_least(site, Size(width.__saturated(site)), 1, "the width {0} is not positive");
    let spare = sizes.of(&xs.shape[last], SizeOp::Sub, &width);
    let windows = sizes.by(&sizes.by(&spare, SizeOp::Add, 1), SizeOp::Max, 0);
    let shape = with_last(&xs.shape, windows);
    let starts_block = |at: Handle| {
        scalar::index_at(at, &[at, scalar::size(&width)])[1].binary(Binary::Eq, int(0))
    };
    let flagged =
        |restarts: Handle, index: &[Handle]| [restarts].into_iter().chain(xs.read(index)).collect();

    let suffixes = backwards.flagged(&generate(site, &xs.shape, |index| {
        flagged(starts_block(plus(index[last], 1)), index)
    }));
    // This scan is shifted to the ends of the windows, so that their results fuse into it.
    let forwards = ScanOperator { side: Side::Left, ..backwards };
    let prefixes = forwards.flagged(&generate(site, &shape, |index| {
        let end = plus(index[last].binary(Binary::Add, scalar::size(&width)), -1);
        flagged(starts_block(end), &in_row(index, end))
    }));
    let folded = generate(site, &shape, |index| {
        let (suffix, prefix) = (suffixes.read(index), prefixes.read(index));
        either(starts_block(index[last]), || suffix.clone(), || forwards.step(&suffix, &prefix))
    });
    Acc::of(forwards.accumulator.rounded(&folded))
}
