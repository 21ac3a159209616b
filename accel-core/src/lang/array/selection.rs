//! The operations that pick elements of each row by their rank. Each sorts the rows and reads a few
//! ranks, which the optimiser turns into a selection.

use std::cmp::Reverse;

use accel_ir::error::{ErrorKind, Site};
use accel_ir::{Binary, Rule, SizeOp, Type, Unary};
use accel_macros::also_method;
use accel_trace::{Handle, Ref, View, scalar};

use super::axes::{along, clamped};
use super::order::{Keyed, SortKey, ordered};
use super::primitive::{Arithmetic, by, fold_from_zero, generate, one, real};
use super::sort::with_indices;
use crate::lang::{Acc, Dim, Elt, Float, HasAxis, IntoAcc, IntoSize};

/// The first `k` elements of each row in the order of the key `K`, and their indices.
fn first_by<K: SortKey, T, D: Dim>(
    site: Site,
    k: impl IntoSize,
    xs: &View,
) -> (Acc<T, D>, Acc<i64, D>) {
    let sorted = Keyed::new(site, &with_indices(site, xs), ordered::<K>).sorted(site);
    let first = along(site, &sorted, D::RANK - 1, clamped(site, k, xs), |at| at);
    let (values, indices) = first.columns.split_at(xs.columns.len());
    (Acc::of(first.with(values)), Acc::of(first.with(indices)))
}

/// The `k` greatest elements of each row, from the greatest down, and their indices in the row. A
/// shorter row gives all its elements.
///
/// The order is that of [`SortKey`], so a NaN is the greatest. Equal elements keep their order.
///
/// # Errors
/// `Shape` if `k` is negative.
///
/// ```
/// # use accel::*;
/// let (values, indices) = run(top_k(3, Vector::from(vec![4, 9, 1, 4])))?;
/// assert_eq!((values.to_vec()?, indices.to_vec()?), (vec![9, 4, 4], vec![1, 0, 3]));
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn top_k<T: SortKey, D: HasAxis>(
    k: impl IntoSize,
    xs: impl IntoAcc<T, D>,
) -> (Acc<T, D>, Acc<i64, D>) {
    first_by::<Reverse<T>, T, D>(Site::here("top_k"), k, &xs.__view())
}

/// As [`top_k`], for the `k` least elements, from the least up.
///
/// # Errors
/// `Shape` if `k` is negative.
///
/// ```
/// # use accel::*;
/// let (values, indices) = run(bottom_k(2, Vector::from(vec![4, 9, 1, 4])))?;
/// assert_eq!((values.to_vec()?, indices.to_vec()?), (vec![1, 4], vec![2, 0]));
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn bottom_k<T: SortKey, D: HasAxis>(
    k: impl IntoSize,
    xs: impl IntoAcc<T, D>,
) -> (Acc<T, D>, Acc<i64, D>) {
    first_by::<T, T, D>(Site::here("bottom_k"), k, &xs.__view())
}

/// The point that lies the fraction `t` of the way from `a` up to `b`. All are `f64`.
fn interpolate(a: Handle, b: Handle, t: Handle) -> Handle {
    use Binary::{Add, Eq, Lt, Mul, Sub};
    let (gap, rest) = (b.binary(Sub, a), real(1.0).binary(Sub, t));
    // Starting from the nearer end keeps the result between the two.
    let near = t
        .binary(Lt, real(0.5))
        .select(a.binary(Add, gap.binary(Mul, t)), b.binary(Sub, gap.binary(Mul, rest)));
    let weighted = a.binary(Mul, rest).binary(Add, b.binary(Mul, t));
    let between = gap.unary(Unary::Abs).binary(Lt, real(f64::INFINITY)).select(near, weighted);
    // Equal ends give their own value, even if they are infinite or -0, but still share its slope.
    let between = a.binary(Eq, b).select(a.with_slope_of(weighted), between);
    t.binary(Eq, real(0.0)).select(a, between)
}

fn quantiles(site: Site, q: f64, xs: &View) -> View {
    let (sizes, kept) = (Arithmetic(site), xs.shape.len() - 1);
    if !(0.0..=1.0).contains(&q) {
        let error =
            site.blame(ErrorKind::OutOfBounds, format!("the quantile {q} is outside 0..=1"));
        return View::poisoned(error, kept, &xs.types());
    }
    let shape = Ref::require(site, Rule::NonEmpty { kept, moved: 0 }, xs.shape.clone());
    let last = sizes.by(&shape[kept], SizeOp::Sub, 1);
    let low = sizes.of(&sizes.by(&last, SizeOp::Scale, q.to_bits() as i64), SizeOp::Min, &last);
    let high = sizes.of(&sizes.by(&low, SizeOp::Add, 1), SizeOp::Min, &last);
    let are_nans = generate(site, &shape, |index| {
        let x = xs.read(index)[0];
        one(x.binary(Binary::Ne, x))
    });
    let (has_nan, sorted) =
        (fold_from_zero(site, &are_nans, kept, by(Binary::Or)), xs.sorted(site, 1, None));
    generate(site, &shape[..kept], |row| {
        let [a, b] = [&low, &high]
            .map(|rank| sorted.read(&[row, &[scalar::size(rank)]].concat())[0].cast(Type::F64));
        let [last, low] = [&last, &low].map(|rank| scalar::size(rank).cast(Type::F64));
        let between = interpolate(a, b, last.binary(Binary::Mul, real(q)).binary(Binary::Sub, low));
        one(has_nan.read(row)[0].select(real(f64::NAN), between).cast(xs.columns[0].1))
    })
}

/// The middle element of each sorted row, or the mean of the middle two: the [`quantile`] 0.5.
///
/// # Errors
/// `Empty` if a row is empty.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(median(Vector::from(vec![9.0, 1.0, 2.0, 3.0])))?.item()?, 2.5);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn median<T: Float, D: HasAxis>(xs: impl IntoAcc<T, D>) -> Acc<T, D::Smaller> {
    Acc::of(quantiles(Site::here("median"), 0.5, &xs.__view()))
}

/// The value at the position `q * (n - 1)` of each sorted row of `n` elements. Between two elements
/// it is interpolated linearly, as NumPy does by default. A row with a NaN gives NaN.
///
/// # Errors
/// `OutOfBounds` if `q` is outside `0.0..=1.0`; `Empty` if a row is empty.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(quantile(0.75, Vector::from(vec![30.0, 10.0, 20.0])))?.item()?, 25.0);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn quantile<T: Float, D: HasAxis>(q: f64, xs: impl IntoAcc<T, D>) -> Acc<T, D::Smaller> {
    Acc::of(quantiles(Site::here("quantile"), q, &xs.__view()))
}
