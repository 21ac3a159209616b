//! Control flow over whole arrays: `acond`, `awhile` and `afor`, and also `pipe`.
//!
//! Each closure is traced once, into a block of a control node. Shapes may differ between branches
//! and between iterations, but the lengths of `Vec`s of arrays may not.

use accel_ir::error::{Error, ErrorKind, Site};
use accel_runtime::exec::Lengths;
use accel_trace::{ControlKind, View, control};

use super::primitive::store;
use crate::lang::arrays::{build, typed};
use crate::lang::size::at_least;
use crate::lang::{Acc, Arrays, Dim0, IntoAcc, IntoSize, Views, views};

/// Creates parameters for a group of arrays. Returns them both typed and as untyped views.
pub(in crate::lang) fn parameters<A: Arrays>(
    site: Site,
    lengths: &Lengths,
) -> (A::Owned, Vec<View>) {
    let params = build::<A>(lengths.clone(), |rank, types| View::parameter(site, rank, types));
    let untyped = crate::lang::arrays::unguarded_views(&params).items.into();
    (params, untyped)
}

/// The error for a state whose `Vec`s have changed their lengths, if they have.
pub(super) fn changed_lengths(site: Site, old: &Lengths, new: &Lengths) -> Option<Error> {
    (old != new).then(|| {
        let what = format!("`Vec`s of arrays have the lengths {old:?} and {new:?}");
        site.advise(ErrorKind::Shape, what, "both must hold the same number of arrays")
    })
}

/// Builds a control node, and returns its typed results. Its blocks are `test`, if there is one,
/// and then `steps`, each a pair of parameters and yields. The `Vec`s that each step yields must
/// have the lengths `like`.
fn results<A: Arrays>(
    site: Site,
    control_kind: ControlKind,
    like: &Lengths,
    init: &[View],
    test: Option<[Vec<View>; 2]>,
    steps: Vec<(Vec<View>, Views)>,
) -> A::Owned {
    if let Some(error) = steps.iter().find_map(|(_, own)| changed_lengths(site, like, &own.lengths))
    {
        return build::<A>(like.clone(), |rank, types| View::poisoned(error.clone(), rank, types));
    }
    let steps = steps.into_iter().map(|(params, yields)| [params, yields.items.into()]);
    let blocks: Vec<_> = test.into_iter().chain(steps).collect();
    typed::<A>(Views::new(control(site, control_kind, init, &blocks).into(), like.clone()))
}

/// `a()` if `test` is true, else `b()`. The shapes of the two may differ.
///
/// Both closures are called once, while tracing, but only the chosen branch runs. So a mistake found
/// while running, such as a zero divisor, is reported only from that branch, but one found while
/// tracing, such as an axis that does not exist, is reported from either. An array that something
/// outside the branch uses too is computed either way.
///
/// # Errors
/// `Shape` if the branches give `Vec`s of different lengths; `Limit` if choices and loops nest more
/// than 32 deep.
///
/// ```
/// # use accel::*;
/// let xs = iota(0);
/// assert_eq!(run(acond(xs.len().gt(0), || xs.maximum(), || unit(-1)))?.item()?, -1);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn acond<A: Arrays, B: Arrays<Owned = A::Owned>>(
    test: impl IntoAcc<bool, Dim0>,
    a: impl FnOnce() -> A,
    b: impl FnOnce() -> B,
) -> A::Owned {
    let (site, control_kind) = (
        Site::here("acond"),
        ControlKind::If(views(super::use_(test)).items[0].columns[0].0.clone()),
    );
    let (a, b) = (views(a()), views(b()));
    results::<A>(
        site,
        control_kind,
        &a.lengths.clone(),
        &[],
        None,
        vec![(Vec::new(), a), (Vec::new(), b)],
    )
}

/// Applies `step` to a state for as long as `test` holds, and gives the first state that fails it.
///
/// Both closures are called once, while tracing. The test comes first, and shapes may change
/// between iterations. Anything that does not depend on the state is computed at most once, when an
/// iteration first needs it.
///
/// # Errors
/// `Scope` if an array of the state is used outside its closure; otherwise as for [`acond`].
///
/// ```
/// # use accel::*;
/// assert_eq!(run(awhile(|xs| xs.sum().lt(20), |xs| xs * 2, iota(3)))?.to_vec()?, [0, 8, 16]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn awhile<S: Arrays>(
    test: impl FnOnce(S::Owned) -> Acc<bool, Dim0>,
    step: impl FnOnce(S::Owned) -> S::Owned,
    init: S,
) -> S::Owned {
    let (site, Views { items, lengths, .. }) = (Site::here("awhile"), views(init));
    let (state, params) = parameters::<S>(site, &lengths);
    let test = [params, views(test(state)).items.into()];
    let (state, params) = parameters::<S>(site, &lengths);
    let steps = vec![(params, views(step(state)))];
    results::<S>(site, ControlKind::While, &lengths, &Vec::from(items), Some(test), steps)
}

/// Applies `step` to each of `0..n` in turn and a state, and gives the last state. In all other
/// respects it behaves as [`awhile`] does.
///
/// # Errors
/// `Shape` if `n` is negative; otherwise as for [`awhile`].
///
/// ```
/// # use accel::*;
/// assert_eq!(run(afor(3, |k, xs| concat(0, xs, fill([&k], k.the())), iota(0)))?.to_vec()?, [1, 2, 2]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn afor<S: Arrays>(
    n: impl IntoSize,
    step: impl FnOnce(Acc<i64, Dim0>, S::Owned) -> S::Owned,
    init: S,
) -> S::Owned {
    let (site, Views { items, lengths, .. }) = (Site::here("afor"), views(init));
    let control_kind =
        ControlKind::For(at_least(site, n, 0, "the number of iterations, {0}, is negative"));
    let ((iteration, state), params) = parameters::<(Acc<i64, Dim0>, S)>(site, &lengths);
    let steps = vec![(params, views(step(iteration, state)))];
    results::<S>(site, control_kind, &lengths, &Vec::from(items), None, steps)
}

/// The function that applies `f` and then `g`, with nothing fused between them: what `f` gives is
/// stored, as by [`compute`](super::compute).
///
/// ```
/// # use accel::*;
/// let staged = pipe(|xs: Acc<i64, Dim1>| xs * 2, |xs| xs.sum());
/// assert_eq!(explain(staged(iota(9)))?.passes(), 2);
/// let prepared = run1(pipe(|xs: Acc<i32, Dim1>| xs + 1, |xs| xs.sum()))?;
/// assert_eq!(prepared.call(Vector::from(vec![1, 2]))?.item()?, 5);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn pipe<A, B: Arrays, C>(
    f: impl FnOnce(A) -> B,
    g: impl FnOnce(B::Owned) -> C,
) -> impl FnOnce(A) -> C {
    let site = Site::here("pipe");
    move |input| {
        let mut between = views(f(input));
        for xs in &mut between.items {
            *xs = store(site, &xs.shape, |index| xs.read(index));
        }
        g(typed::<B>(between))
    }
}
