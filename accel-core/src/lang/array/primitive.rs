//! Untyped constructors for the IR's array primitives, and the scalar helpers that the array
//! operations share. They work on the tracer's untyped arrays ([`View`]) and scalars ([`Handle`]),
//! and assume that their callers have checked types, shapes and bounds.

use accel_ir::error::{Result, Site};
use accel_ir::{Binary, Fold, Kind, Scan, Scatter, SizeOp, Type};
use accel_trace::scalar::{self, choose, int};
use accel_trace::{Function, Handle, Handles, OpBuilder, Ref, View};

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
    OpBuilder::new(site).generate(shape, element)
}

/// As [`generate`], but the result is a fusion barrier. It is stored, so all its checks have run
/// before anything reads it.
pub(super) fn store(site: Site, shape: &[Ref], element: impl FnOnce(&[Handle]) -> Handles) -> View {
    let [array] =
        OpBuilder::new(site).finish(Kind::Generate { barrier: true }, shape, [shape], element);
    array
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

/// Folds all but the first `kept` axes of `xs`, from a seed whose fields are all zero.
pub(super) fn fold_from_zero(
    site: Site,
    xs: &View,
    kept: usize,
    operator: impl FnOnce(&[Handle], &[Handle]) -> Handles,
) -> View {
    let (mut builder, types) = (OpBuilder::new(site), xs.types());
    let operator = builder.function(&types.repeat(2), |both| {
        let (first, second) = both.split_at(types.len());
        operator(first, second)
    });
    let seed = Some(builder.function(&[], |_| types.iter().copied().map(scalar::zero).collect()));
    let kind = Kind::Fold(Box::new(Fold { kept, operator, seed, offsets: None }));
    let [folded] = builder.finish(kind, &xs.shape, [&xs.shape[..kept]], |index| xs.read(index));
    folded
}

/// Arithmetic on sizes, for one operation.
#[derive(Clone, Copy)]
pub(super) struct Arithmetic(pub Site);

impl Arithmetic {
    /// `a op b`.
    pub fn of(self, a: &Ref, op: SizeOp, b: &Ref) -> Ref {
        Ref::arithmetic(self.0, op, a.clone(), b.clone())
    }

    /// `a op b`, for a constant `b`.
    pub fn by(self, a: &Ref, op: SizeOp, b: i64) -> Ref {
        self.of(a, op, &Ref::constant(b))
    }
}

/// The end of a row that a scan starts from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Side {
    Left,
    Right,
}

impl Side {
    /// Puts the prefix that a scan has accumulated and its next element into array order.
    pub fn ordered<X>(self, prefix: X, next: X) -> [X; 2] {
        if self == Side::Left { [prefix, next] } else { [next, prefix] }
    }
}

/// The results of a [`Scan`].
pub(super) struct Scanned {
    pub totals: View,
    pub inclusive: View,
    pub exclusive: View,
}

/// Scans all but the first `kept` axes of `xs`. `operator` takes the prefix so far, then the next
/// element.
pub(super) fn scan(
    site: Site,
    xs: &View,
    kept: usize,
    side: Side,
    operator: impl FnOnce(&[Handle], &[Handle]) -> Handles,
) -> Scanned {
    let (mut builder, shape) = (OpBuilder::new(site), &xs.shape[..]);
    let operator = builder.function(&xs.types().repeat(2), |both| {
        let (prefix, next) = both.split_at(xs.columns.len());
        operator(prefix, next)
    });
    let kind = Kind::Scan(Box::new(Scan { kept, operator, reversed: side == Side::Right }));
    let shapes = [&shape[..kept], shape, shape];
    let [totals, inclusive, exclusive] =
        builder.finish(kind, shape, shapes, |index| xs.read(index));
    Scanned { totals, inclusive, exclusive }
}

/// The operator that applies `op` to two elements that have one field each.
pub(super) fn by(op: Binary) -> impl Fn(&[Handle], &[Handle]) -> Handles {
    move |a, b| one(a[0].binary(op, b[0]))
}

/// What one point of a scatter does. The index must be in bounds if the entry is wanted.
pub(super) struct ScatterEntry {
    pub is_wanted: Handle,
    pub index: Handles,
    pub value: Handles,
}

/// Scatters an entry from each point of `space` into `target`. If `target` has no columns, it gives
/// only the shape, and elements of the result that were not written must not be read.
pub(super) fn scatter(
    site: Site,
    space: &[Ref],
    target: &View,
    operator: Option<&Function>,
    entry: impl FnOnce(&[Handle]) -> ScatterEntry,
) -> View {
    scatter_node(site, space, target, operator, false, entry)
}

/// The scatter of a stream compaction, into a vector of `room` elements. The wanted entries must
/// have the indices 0, 1, 2 and so on, in order.
pub(super) fn compacting_scatter(
    site: Site,
    space: &[Ref],
    room: Ref,
    entry: impl FnOnce(&[Handle]) -> ScatterEntry,
) -> View {
    scatter_node(site, space, &blank(&[room]), None, true, entry)
}

fn scatter_node(
    site: Site,
    space: &[Ref],
    target: &View,
    operator: Option<&Function>,
    compacts: bool,
    entry: impl FnOnce(&[Handle]) -> ScatterEntry,
) -> View {
    let mut builder = OpBuilder::new(site);
    let scatter = Scatter {
        compacts,
        shape: target.shape.iter().map(|extent| builder.depend_on(extent)).collect(),
        defaults: target.columns.iter().map(|(column, _)| builder.depend_on(column)).collect(),
        operator: operator
            .map(|f| builder.function(&target.types().repeat(2), |both| f.call(&[both]))),
    };
    let [array] = builder.finish(Kind::Scatter(Box::new(scatter)), space, [&target.shape], |at| {
        let ScatterEntry { is_wanted, index, value } = entry(at);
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

/// An `f64` constant.
pub(super) fn real(x: f64) -> Handle {
    Handle::Const(Type::F64, x.to_bits())
}

/// Binary search for the first index in `start..end` at which `is_before` is false, or `end` if
/// there is none. All indices at which it is true must come first.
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
