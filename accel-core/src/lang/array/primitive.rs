//! The primitives without Rust types, and the scalar helpers that the library over them shares.

use accel_ir::error::{Result, Site};
use accel_ir::{Binary, Kind, Library, Native, Scan, Scatter, Type};
use accel_trace::scalar::{self, choose, int};
use accel_trace::{Function, Handle, Handles, Head, Recipe, Ref, View, control};

use super::zip::common_shape;
use crate::lang::elt::{assemble, handles, types};
use crate::lang::{Acc, Dim, Elt, ExpOf, IntoExp};

/// What `build` gives, or a poisoned array if it finds a mistake.
pub(super) fn or_poison<T, D: Dim>(xs: &View, build: impl FnOnce() -> Result<View>) -> Acc<T, D> {
    Acc::of(build().unwrap_or_else(|error| View::poisoned(error, D::RANK, &xs.types())))
}

pub(super) fn generate(
    site: Site,
    shape: &[Ref],
    element: impl FnOnce(&[Handle]) -> Handles,
) -> View {
    Recipe::new(site).generate(shape, element)
}

/// As [`generate`], and the result is stored, so all its checks have run before anything reads it.
pub(super) fn store(site: Site, shape: &[Ref], element: impl FnOnce(&[Handle]) -> Handles) -> View {
    let [array] =
        Recipe::new(site).finish(Kind::Generate { barrier: true }, shape, [shape], element);
    array
}

/// A function of a library, whose result has `shape`, and else `fallback` of the same arguments.
pub(super) fn library(
    site: Site,
    function: Library,
    args: &[View],
    shape: &[Ref],
    fallback: impl FnOnce(&[View]) -> View,
) -> View {
    let params = Vec::from_iter(args.iter().map(|xs| parameter_like(site, xs)));
    let seen = params.iter().zip(args).map(|(param, xs)| shaped(site, param, &xs.shape));
    let yields = vec![fallback(&Vec::from_iter(seen))];
    let head = Head::Foreign(Native::Library(function));
    shaped(site, &control(site, head, args, &[[params, yields]])[0], shape)
}

/// A parameter of the rank and the types of `xs`.
pub(super) fn parameter_like(site: Site, xs: &View) -> View {
    View::parameter(site, xs.shape.len(), &xs.types())
}

/// `xs`, which has `shape`, in a form from which the compiler can tell that.
pub(super) fn shaped(site: Site, xs: &View, shape: &[Ref]) -> View {
    View { shape: common_shape(site, &xs.shape, shape), columns: xs.columns.clone() }
}

/// The user's operator, traced.
pub(super) fn operator<T: Elt, R: IntoExp<T>>(
    site: Site,
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
) -> Function {
    Function::new(site, &types::<T>().repeat(2), |both| {
        let (a, b) = assemble::<(T, T)>(both);
        handles(f(a, b))
    })
}

/// The end of a row that a scan starts from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Side {
    Left,
    Right,
}

impl Side {
    /// Puts what a scan has met and what it meets next into array order.
    pub fn ordered<X>(self, met: X, next: X) -> [X; 2] {
        if self == Side::Left { [met, next] } else { [next, met] }
    }
}

/// The results of a [`Scan`].
pub(super) struct Scanned {
    pub totals: View,
    pub through: View,
    pub before: View,
}

/// Scans all but the first `kept` axes of `xs`. `operator` takes what it has met, then the next.
pub(super) fn scan(
    site: Site,
    xs: &View,
    kept: usize,
    side: Side,
    operator: impl FnOnce(&[Handle], &[Handle]) -> Handles,
) -> Scanned {
    let (mut recipe, shape) = (Recipe::new(site), &xs.shape[..]);
    let operator = recipe.function(&xs.types().repeat(2), |both| {
        let (met, next) = both.split_at(xs.columns.len());
        operator(met, next)
    });
    let kind = Kind::Scan(Box::new(Scan { kept, operator, reversed: side == Side::Right }));
    let shapes = [&shape[..kept], shape, shape];
    let [totals, through, before] = recipe.finish(kind, shape, shapes, |index| xs.read(index));
    Scanned { totals, through, before }
}

/// Applies one operation to two elements of one field.
pub(super) fn by(op: Binary) -> impl Fn(&[Handle], &[Handle]) -> Handles {
    move |a, b| one(a[0].binary(op, b[0]))
}

/// What one point of a scatter does. The index must be in bounds if the entry is wanted.
pub(super) struct Entry {
    pub is_wanted: Handle,
    pub index: Handles,
    pub value: Handles,
}

/// Sends an entry from each point of `space` into `target`. If that has no columns, only its shape
/// counts, and the result holds nothing else that may be read.
pub(super) fn scatter(
    site: Site,
    space: &[Ref],
    target: &View,
    operator: Option<&Function>,
    entry: impl FnOnce(&[Handle]) -> Entry,
) -> View {
    send(site, space, target, operator, false, entry)
}

/// A scatter into a vector of `room` elements, whose entries say 0, 1, 2 and so on, in order.
pub(super) fn pack(
    site: Site,
    space: &[Ref],
    room: Ref,
    entry: impl FnOnce(&[Handle]) -> Entry,
) -> View {
    send(site, space, &blank(&[room]), None, true, entry)
}

fn send(
    site: Site,
    space: &[Ref],
    target: &View,
    operator: Option<&Function>,
    packs: bool,
    entry: impl FnOnce(&[Handle]) -> Entry,
) -> View {
    let mut recipe = Recipe::new(site);
    let scatter = Scatter {
        packs,
        shape: target.shape.iter().map(|extent| recipe.depend_on(extent)).collect(),
        defaults: target.columns.iter().map(|(column, _)| recipe.depend_on(column)).collect(),
        operator: operator
            .map(|f| recipe.function(&target.types().repeat(2), |both| f.call(&[both]))),
    };
    let [array] = recipe.finish(Kind::Scatter(Box::new(scatter)), space, [&target.shape], |at| {
        let Entry { is_wanted, index, value } = entry(at);
        [is_wanted].into_iter().chain(index).chain(value).collect()
    });
    array
}

/// A target for [`scatter`] with nothing in it yet.
pub(super) fn blank(shape: &[Ref]) -> View {
    View { shape: shape.to_vec(), columns: Vec::new() }
}

pub(super) fn one(handle: Handle) -> Handles {
    Handles::from_elem(handle, 1)
}

/// `a()` if `test` is true, else `b()`.
pub(super) fn either(test: Handle, a: impl Fn() -> Handles, b: impl Fn() -> Handles) -> Handles {
    choose(test, |which| if which == 0 { a() } else { b() })
}

/// An index with another last coordinate.
pub(super) fn in_row(index: &[Handle], at: Handle) -> Handles {
    index[..index.len() - 1].iter().copied().chain([at]).collect()
}

/// A shape with another last extent.
pub(super) fn with_last(shape: &[Ref], extent: Ref) -> Vec<Ref> {
    shape[..shape.len() - 1].iter().cloned().chain([extent]).collect()
}

/// `value + amount`, for an `i64`.
pub(super) fn plus(value: Handle, amount: i64) -> Handle {
    value.binary(Binary::Add, int(amount))
}

/// The first of `start..end` that is not `is_before`, or `end`. Those that are must come first.
pub(super) fn partition_point(
    start: Handle,
    end: Handle,
    is_before: impl FnOnce(Handle) -> Handle,
) -> Handle {
    let halve = |range: &[Handle]| {
        let half =
            range[1].binary(Binary::Sub, range[0]).binary(Binary::Shr, Handle::Const(Type::U32, 1));
        let middle = range[0].binary(Binary::Add, half);
        let is_before = is_before(middle);
        Handles::from_slice(&[
            is_before.select(plus(middle, 1), range[0]),
            is_before.select(range[1], middle),
        ])
    };
    scalar::repeat(&[start, end], true, |range| range[0].binary(Binary::Lt, range[1]), halve)[0]
}
