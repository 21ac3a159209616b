//! The operations whose result has a data-dependent length, such as `filter` and `expand`. The host
//! must wait for that length.
//!
//! A filter is traced as stream compaction: a scan of the flags gives each kept element its
//! position, a scatter moves it there, and the result is truncated to the total.

use accel_ir::error::Site;
use accel_ir::{Binary, Type, Unary};
use accel_macros::also_method;
use accel_trace::scalar::{boolean, int};
use accel_trace::{Handle, View};

use super::fold::{fold_axes, tested};
use super::order::{SortKey, compare, key_columns};
use super::primitive::{
    ScatterEntry, Side, by, compacting_scatter, either, generate, one, plus, scan,
};
use super::reindex::flattened;
use super::segments::Offsets;
use crate::lang::acc::count;
use crate::lang::elt::{assemble, flatten, handles};
use crate::lang::{Acc, Dim, Dim1, Elt, Exp, ExpOf, HasAxis, IntoAcc, IntoExp, Lift};

/// 1 where the first column of `flags` is true, else 0.
fn counted(site: Site, flags: &View) -> View {
    generate(site, &flags.shape, |index| one(flags.read(index)[0].cast(Type::I64)))
}

/// The elements of `xs` where the first column of `flags` is true, in row-major order.
pub(super) fn compact(site: Site, flags: &View, xs: &View) -> View {
    if xs.shape.is_empty() {
        return compact(site, &flattened(site, flags), &flattened(site, xs));
    }
    let places = scan(site, &counted(site, flags), 0, Side::Left, by(Binary::Add));
    let packed = compacting_scatter(site, &xs.shape, count(site, &xs.shape).0, |at| ScatterEntry {
        is_wanted: flags.read(at)[0],
        index: places.exclusive.read(at),
        value: xs.read(at),
    });
    packed.trimmed(&places.totals.columns[0].0)
}

/// Whether the key at `at` differs from its neighbour at `at + step`. It is true if `at` is `edge`,
/// which has no such neighbour.
pub(super) fn differs(keys: &View, at: Handle, step: i64, edge: Handle) -> Handle {
    let (own, is_edge) = (keys.read(&[at]), at.binary(Binary::Eq, edge));
    let compared = || one(compare(Binary::Ne, &own, &keys.read(&[plus(at, step)])));
    either(is_edge, || one(boolean(true)), compared)[0]
}

/// The elements that pass `keep`, in row-major order, as a vector.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(filter(|x| (x % 2).eq(1), iota(6)))?.to_vec()?, [1, 3, 5]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn filter<T: Elt, D: Dim, R: IntoExp<bool>>(
    keep: impl FnOnce(ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, Dim1> {
    let (site, xs) = (Site::here("filter"), xs.__view());
    Acc::of(compact(site, &tested::<T, R>(site, keep, &xs), &xs))
}

/// [`filter`], and how many elements each row has kept.
///
/// ```
/// # use accel::*;
/// let (kept, counts) = run(iota(6).reshape([2, 3]).filter_rows(|x| (x % 2).eq(1)))?;
/// assert_eq!((kept.to_vec()?, counts.to_vec()?), (vec![1, 3, 5], vec![1, 2]));
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn filter_rows<T: Elt, D: HasAxis, R: IntoExp<bool>>(
    keep: impl FnOnce(ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> (Acc<T, Dim1>, Acc<i64, D::Smaller>) {
    let (site, xs) = (Site::here("filter_rows"), xs.__view());
    let flags = tested::<T, R>(site, keep, &xs);
    let counts =
        fold_axes::<i64, _, _>(site, |a, b| a + b, Some(0), &counted(site, &flags), D::RANK - 1);
    (Acc::of(compact(site, &flags, &xs)), counts)
}

/// The values that `f` gives, without the `None`s, in row-major order.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).filter_map(|x| x.ne(0).then(|| 6 / x)))?.to_vec()?, [6, 3, 2]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn filter_map<T: Elt, D: Dim, U: Elt, R: Lift<Elt = Option<U>>>(
    f: impl FnOnce(ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<U, Dim1> {
    let (site, xs) = (Site::here("filter_map"), xs.__view());
    let options = generate(site, &xs.shape, |index| flatten(f(assemble::<T>(&xs.read(index)))));
    Acc::of(compact(site, &options, &options.with(&options.columns[1..])))
}

/// The elements that pass `keep`, and those that do not, each in row-major order.
///
/// ```
/// # use accel::*;
/// let (small, large) = run(partition(|x| x.lt(1), iota(3)))?;
/// assert_eq!((small.to_vec()?, large.to_vec()?), (vec![0], vec![1, 2]));
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn partition<T: Elt, D: Dim, R: IntoExp<bool>>(
    keep: impl FnOnce(ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> (Acc<T, Dim1>, Acc<T, Dim1>) {
    let (site, xs) = (Site::here("partition"), xs.__view());
    let flags = tested::<T, R>(site, keep, &xs);
    let others = generate(site, &xs.shape, |index| one(flags.read(index)[0].unary(Unary::Not)));
    (Acc::of(compact(site, &flags, &xs)), Acc::of(compact(site, &others, &xs)))
}

/// The first of each run of equal neighbours, in row-major order. Equality is that of [`SortKey`]:
/// NaNs are equal, and so are -0 and 0. After `sort` this leaves the distinct elements.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(dedup(Vector::from(vec![1, 1, 2, 1])))?.to_vec()?, [1, 2, 1]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn dedup<T: SortKey, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<T, Dim1> {
    let site = Site::here("dedup");
    let xs = flattened(site, &xs.__view());
    let keys = key_columns::<T>(site, &xs);
    let firsts = generate(site, &xs.shape, |index| one(differs(&keys, index[0], -1, int(0))));
    Acc::of(compact(site, &firsts, &xs))
}

/// Turns each element `x` into `get(x, 0)`, ..., `get(x, count(x) - 1)`, and joins those in
/// row-major order. The work is spread evenly, however much the counts differ.
///
/// # Errors
/// `Shape` if a count is negative.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).expand(|x| x, |x, k| 10 * x + k))?.to_vec()?, [10, 20, 21, 30, 31, 32]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn expand<T: Elt, D: Dim, N: IntoExp<i64>, R: Lift>(
    count: impl FnOnce(ExpOf<T>) -> N,
    get: impl FnOnce(ExpOf<T>, Exp<i64>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<R::Elt, Dim1> {
    let site = Site::here("expand");
    let xs = flattened(site, &xs.__view());
    let counts = generate(site, &xs.shape, |index| handles(count(assemble::<T>(&xs.read(index)))));
    let offsets = Offsets::summed(site, &counts, "element {0} has the negative count {1}");
    let total = offsets.end(site);
    let locator = offsets.locator(site, &total);
    Acc::of(generate(site, std::slice::from_ref(&total), |index| {
        let source = locator.segment(index[0]);
        let k = index[0].binary(Binary::Sub, offsets.at(source));
        flatten(get(assemble::<T>(&xs.read(&[source])), Exp::of(k)))
    }))
}
