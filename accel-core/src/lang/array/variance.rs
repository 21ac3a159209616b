//! The variance in one pass, by the pairwise update of Chan, Golub and LeVeque.
//!
//! A fold combines the count, the mean and the sum of squared deviations of adjacent runs. Each
//! row is first shifted by its first element, so that a large mean costs no digits of the spread.

use accel_ir::error::Site;
use accel_ir::{Binary, Type};
use accel_macros::also_method;
use accel_trace::scalar::{self, int};
use accel_trace::{Handle, Handles, View};

use super::axes::with_axis_last;
use super::primitive::{by, either, fold_from_zero, generate, one, or_poison};
use crate::lang::{Acc, Dim, Elt, Float, HasAxis, IntoAcc};

fn merge(a: &[Handle], b: &[Handle]) -> Handles {
    use Binary::{Add, Div, Mul, Sub};
    let (count, gap) = (a[0].binary(Add, b[0]), b[1].binary(Sub, a[1]));
    let step = gap.binary(Mul, b[0].binary(Div, count));
    let squares = step.mul_add(gap.binary(Mul, a[0]), a[2].binary(Add, b[2]));
    Handles::from_slice(&[count, a[1].binary(Add, step), squares])
}

fn variances(site: Site, ddof: usize, xs: &View) -> View {
    let (kept, ty) = (xs.shape.len() - 1, xs.columns[0].1);
    let wide = if ty.is_half() { Type::F32 } else { ty };
    let (real, len) = (|x: f64| Handle::Const(wide, wide.round(x)), || xs.extents()[kept]);
    let firsts = generate(site, &xs.shape[..kept], |row| {
        let first =
            || one(xs.read(&[row, &[int(0)]].concat())[0].cast(wide).with_slope_of(real(0.0)));
        either(int(0).binary(Binary::Lt, len()), first, || one(real(0.0)))
    });
    let runs = generate(site, &xs.shape, |index| {
        let shifted =
            xs.read(index)[0].cast(wide).binary(Binary::Sub, firsts.read(&index[..kept])[0]);
        Handles::from_slice(&[real(1.0), shifted, scalar::zero(wide)])
    });
    let totals = fold_from_zero(site, &runs, kept, merge);
    // Derivatives are those of the plain formula, whose operator is a sum.
    let sums = |xs: &View| fold_from_zero(site, xs, kept, by(Binary::Add));
    let shifts = sums(&runs.with(&runs.columns[1..2]));
    let squares = sums(&generate(site, &xs.shape, |index| {
        let mean = shifts.read(&index[..kept])[0].binary(Binary::Div, len().cast(wide));
        let deviation = runs.read(index)[1].binary(Binary::Sub, mean);
        one(deviation.binary(Binary::Mul, deviation))
    }));
    generate(site, &totals.shape, |row| {
        let freedom = len().binary(Binary::Sub, int(ddof.try_into().unwrap_or(i64::MAX)));
        let total = totals.read(row)[2].with_slope_of(squares.read(row)[0]);
        let variance = total.binary(Binary::Div, freedom.cast(wide));
        one(int(0).binary(Binary::Lt, freedom).select(variance, real(f64::NAN)).cast(ty))
    })
}

/// The variance of each row: the sum of its squared deviations from its mean, divided by its length
/// less `ddof`. A `ddof` of 0 gives the variance of a population, and 1 that of a sample. A row of
/// at most `ddof` elements gives NaN.
///
/// It takes one pass, and stays accurate when the mean is far larger than the spread.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(variance(1, Vector::from(vec![1e9 + 1.0, 1e9 + 3.0, 1e9 + 5.0])))?.item()?, 4.0);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn variance<T: Float, D: HasAxis>(ddof: usize, xs: impl IntoAcc<T, D>) -> Acc<T, D::Smaller> {
    Acc::of(variances(Site::here("variance"), ddof, &xs.__view()))
}

/// As [`variance`], along any axis.
///
/// # Errors
/// `Shape` if there is no such axis.
///
/// ```
/// # use accel::*;
/// let xs = Matrix::from_vec([2, 2], vec![1.0, 0.0, 3.0, 0.0])?;
/// assert_eq!(run(variance_axis(0, 0, xs))?.to_vec()?, [1.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn variance_axis<T: Float, D: HasAxis>(
    ddof: usize,
    axis: usize,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D::Smaller> {
    let (site, xs) = (Site::here("variance_axis"), xs.__view());
    or_poison(&xs, || Ok(variances(site, ddof, &with_axis_last(site, &xs, axis)?)))
}
