//! The operations that change an array's index space, such as `reshape`, `slice` and `transpose`.
//! None moves data by itself: each is a generate that reads its operand, and fuses into its
//! consumer.

use accel_ir::error::{ErrorKind, Site};
use accel_ir::{Binary, Rule, SizeId, SizeOp};
use accel_macros::also_method;
use accel_trace::{Handles, OpBuilder, Ref, View, scalar};

use super::primitive::{generate, or_poison, plus};
use crate::lang::acc::{count, require_axis};
use crate::lang::index::checked_shape;
use crate::lang::{
    Acc, CanGrow, Dim, Dim1, Elt, Extents, HasAxis, Int, IntoAcc, IntoIndex, IntoShape, IntoSize,
    SizeRange,
};

/// An array of `shape` whose element at each index is read from `xs` at the index that `edit` turns
/// it into. The edited index must be in bounds.
pub(super) fn reindexed(
    builder: OpBuilder,
    xs: &View,
    shape: &[Ref],
    edit: impl FnOnce(&mut Handles),
) -> View {
    builder.generate(shape, |index| {
        let mut index = Handles::from_slice(index);
        edit(&mut index);
        xs.read(&index)
    })
}

/// An array of `shape` whose element at each index is that of `xs` at `from(index)`.
///
/// # Errors
/// `OutOfBounds` if `from` gives an index outside `xs`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(backpermute([3], |[i]| [4 - 2 * i], iota(5)))?.to_vec()?, [4, 2, 0]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn backpermute<T: Elt, D: Dim, S: IntoShape, I: IntoIndex<D>>(
    shape: S,
    from: impl FnOnce(<S::Dim as Dim>::Index) -> I,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, S::Dim> {
    let (site, xs) = (Site::here("backpermute"), xs.__view());
    let element = |index: &[_]| xs.read_checked(site, &from(S::Dim::__index(index)).__index());
    Acc::of(OpBuilder::new(site).generate(&checked_shape(site, shape), element))
}

/// The element of `xs` at each of `indices`.
///
/// # Errors
/// `OutOfBounds` if an index is outside `xs`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(gather(Vector::from(vec![2, 0, 2]), iota(3) * 10))?.to_vec()?, [20, 0, 20]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn gather<I: Int, T: Elt, D: Dim>(
    indices: impl IntoAcc<I, D>,
    xs: impl IntoAcc<T, Dim1>,
) -> Acc<T, D> {
    let (site, indices, xs) = (Site::here("gather"), indices.__view(), xs.__view());
    let element = |index: &[_]| xs.read_checked(site, &[indices.read(index)[0].coordinate()]);
    Acc::of(OpBuilder::new(site).generate(&indices.shape, element))
}

impl<T: Elt> Acc<T, Dim1> {
    /// The element at each of `indices`: the method form of [`gather`].
    #[track_caller]
    pub fn gather<I: Int, D: Dim>(&self, indices: impl IntoAcc<I, D>) -> Acc<T, D> {
        gather(indices, self)
    }
}

fn in_shape(builder: OpBuilder, xs: &View, shape: &[Ref]) -> View {
    reindexed(builder, xs, shape, |index| {
        let extents: Handles = shape.iter().map(scalar::size).collect();
        *index = scalar::index_at(scalar::position(index, &extents), &xs.extents());
    })
}

/// The same elements, in row-major order, in another shape. A result or a loop's state that only
/// reshapes a stored array shares that array's memory.
///
/// # Errors
/// `Shape` if `shape` holds another number of elements.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(reshape([2, 3], iota(6)).sum())?.to_vec()?, [3, 12]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn reshape<T: Elt, D: Dim, S: IntoShape>(shape: S, xs: impl IntoAcc<T, D>) -> Acc<T, S::Dim> {
    let (site, xs) = (Site::here("reshape"), xs.__view());
    let both = [&xs.shape[..], &checked_shape(site, shape)].concat();
    let both = Ref::require(site, Rule::EqualCounts { rank: D::RANK }, both);
    // The check runs only if a checked extent is used. A result of rank 0 has no extents, so depend
    // on one explicitly.
    let mut builder = OpBuilder::new(site);
    let _: Option<SizeId> = both.first().map(|size| builder.depend_on(size));
    Acc::of(in_shape(builder, &xs, &both[D::RANK..]))
}

/// All elements in row-major order, as a vector.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(generate([2, 2], |[i, _]| i).flatten())?.to_vec()?, [0, 0, 1, 1]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn flatten<T: Elt, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<T, Dim1> {
    Acc::of(flattened(Site::here("flatten"), &xs.__view()))
}

pub(super) fn flattened(site: Site, xs: &View) -> View {
    if xs.shape.len() == 1 {
        return xs.clone();
    }
    in_shape(OpBuilder::new(site), xs, &[count(site, &xs.shape).0])
}

/// Adds an axis of extent `n`, which becomes axis `axis`, and repeats `xs` along it.
///
/// # Errors
/// `Shape` if `axis` is above the rank of `xs`, or `n` is negative.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(replicate(0, 2, iota(3)))?.to_vec()?, [0, 1, 2, 0, 1, 2]);
/// assert_eq!(run(replicate(1, 2, iota(3)))?.to_vec()?, [0, 0, 1, 1, 2, 2]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn replicate<T: Elt, D: CanGrow>(
    axis: usize,
    n: impl IntoSize,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D::Larger> {
    let (site, xs) = (Site::here("replicate"), xs.__view());
    or_poison(&xs, || {
        require_axis(site, axis, D::RANK + 1)?;
        let mut shape = xs.shape.clone();
        shape.insert(axis, n.__size(site));
        let shape = Ref::require(site, Rule::Shape, shape);
        Ok(reindexed(OpBuilder::new(site), &xs, &shape, |index| _ = index.remove(axis)))
    })
}

/// `xs` stretched to `shape` by NumPy's rule: the last axes are aligned, and an axis of extent 1
/// repeats. The result fuses into the operation that reads it.
///
/// # Errors
/// `Shape` if `xs` has more axes than `shape`, or an extent that is neither 1 nor that of `shape`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(2).broadcast_to([2, 2]))?.to_vec()?, [0, 1, 0, 1]);
/// assert_eq!(run(iota(2).reshape([2, 1]).broadcast_to([2, 2]))?.to_vec()?, [0, 0, 1, 1]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn broadcast_to<T: Elt, D: Dim, S: IntoShape>(
    shape: S,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, S::Dim> {
    let (site, xs) = (Site::here("broadcast_to"), xs.__view());
    let both = [&xs.shape[..], &checked_shape(site, shape)].concat();
    or_poison(&xs, || {
        let Some(added) = <S::Dim as Dim>::RANK.checked_sub(D::RANK) else {
            let what =
                format!("rank {} cannot be broadcast to rank {}", D::RANK, <S::Dim as Dim>::RANK);
            return Err(site.blame(ErrorKind::Shape, what));
        };
        let checked = Ref::require(site, Rule::Broadcasts { rank: D::RANK }, both.clone());
        Ok(generate(site, &checked[D::RANK..], |index| {
            let coordinate = |(axis, extent): (usize, &Ref)| match extent.as_constant() {
                Some(1) => scalar::int(0),
                Some(_) => index[added + axis],
                None if *extent == both[D::RANK + added + axis] => index[added + axis],
                None => index[added + axis].binary(Binary::Min, plus(scalar::size(extent), -1)),
            };
            xs.read(&Vec::from_iter(xs.shape.iter().enumerate().map(coordinate)))
        }))
    })
}

/// `xs` with its axes reordered: axis `k` of the result is axis `order[k]` of `xs`.
///
/// # Errors
/// `Shape` unless `order` names each axis once.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(fill([2, 3, 4], 0).permute_axes([2, 0, 1]))?.shape(), [4, 2, 3]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn permute_axes<T: Elt, D: Dim>(
    order: impl Extents<Dim = D>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, xs, order) = (Site::here("permute_axes"), xs.__view(), order.as_ref());
    or_poison(&xs, || {
        let places = (0..D::RANK).map(|axis| order.iter().position(|&own| own == axis));
        let places = places.collect::<Option<Vec<_>>>().ok_or_else(|| {
            site.blame(
                ErrorKind::Shape,
                format!("the order {order:?} does not name each axis once"),
            )
        })?;
        let shape = Vec::from_iter(order.iter().map(|&axis| xs.shape[axis].clone()));
        Ok(generate(site, &shape, |index| {
            xs.read(&Vec::from_iter(places.iter().map(|&place| index[place])))
        }))
    })
}

/// The part of `xs` whose index along `axis` lies in `range`.
///
/// # Errors
/// `OutOfBounds` unless `start <= end` and both lie within the extent; `Shape` if there is no such
/// axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).slice(1, 1..))?.to_vec()?, [1, 2, 4, 5]);
/// assert!(run(slice(0, 2..7, iota(6))).is_err());
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn slice<T: Elt, D: HasAxis>(
    axis: usize,
    range: impl SizeRange,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, xs) = (Site::here("slice"), xs.__view());
    or_poison(&xs, || {
        require_axis(site, axis, D::RANK)?;
        let ([start, end], extent) = (range.__bounds(site), &xs.shape[axis]);
        let is_shifted = start.is_some();
        let (start, end) = (start.unwrap_or(Ref::constant(0)), end.unwrap_or(extent.clone()));
        let bounds = Ref::require(site, Rule::Range, vec![start, end, extent.clone()]);
        let (start, end) = (&bounds[0], bounds[1].clone());
        let mut shape = xs.shape.clone();
        shape[axis] = match is_shifted {
            true => Ref::arithmetic(site, SizeOp::Sub, end, start.clone()),
            false => end,
        };
        Ok(reindexed(OpBuilder::new(site), &xs, &shape, |index| {
            if is_shifted {
                index[axis] = index[axis].binary(Binary::Add, scalar::size(start));
            }
        }))
    })
}

/// The part of `xs` at index `i` along `axis`, without that axis: a row or a column of a matrix.
///
/// # Errors
/// `OutOfBounds` if `i` is outside the extent; `Shape` if there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).index_axis(1, 2))?.to_vec()?, [2, 5]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn index_axis<T: Elt, D: HasAxis>(
    axis: usize,
    i: impl IntoSize,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D::Smaller> {
    let (site, xs) = (Site::here("index_axis"), xs.__view());
    or_poison(&xs, || {
        require_axis(site, axis, D::RANK)?;
        let mut shape = xs.shape.clone();
        let bounds = Ref::require(site, Rule::Index, vec![i.__size(site), shape.remove(axis)]);
        let insert = |index: &mut Handles| index.insert(axis, scalar::size(&bounds[0]));
        Ok(reindexed(OpBuilder::new(site), &xs, &shape, insert))
    })
}

/// Swaps the last two axes. Below rank 2 it changes nothing.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).transpose())?.to_vec()?, [0, 3, 1, 4, 2, 5]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn transpose<T: Elt, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<T, D> {
    let (site, xs) = (Site::here("transpose"), xs.__view());
    let Some(axis) = D::RANK.checked_sub(2) else { return Acc::of(xs) };
    let mut shape = xs.shape.clone();
    shape.swap(axis, axis + 1);
    Acc::of(reindexed(OpBuilder::new(site), &xs, &shape, |index| index.swap(axis, axis + 1)))
}
