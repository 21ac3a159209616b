//! Stencils, which compute each element from its neighbours at constant offsets.
//!
//! The IR has no stencil primitive. A stencil is a generate whose reads apply the boundary rule to
//! their indices, and later passes recognise that pattern.

use std::fmt;
use std::marker::PhantomData;

use accel_ir::error::Site;
use accel_ir::{Binary, Type};
use accel_macros::also_method;
use accel_trace::{Handle, Handles, View, scalar};

use super::primitive::{either, generate, plus};
use super::zip::common_shape;
use crate::lang::elt::{assemble, flatten, types};
use crate::lang::scalar::lift;
use crate::lang::{Acc, Dim, Elt, Exp, ExpOf, HasAxis, IntoAcc, IntoIndex, Lift, Offset};

/// What a stencil finds beyond the edge of its array. Each is shown for `a b c d` padded by two,
/// and repeats if the window is wider than the array.
///
/// ```
/// # use accel::*;
/// let left = |boundary| run(iota(4).stencil(|w| w.at([-2]), boundary))?.to_vec();
/// assert_eq!(left(Boundary::Clamp)?, [0, 0, 0, 1]);
/// assert_eq!(left(Boundary::Mirror)?, [2, 1, 0, 1]);
/// assert_eq!(left(Boundary::Wrap)?, [2, 3, 0, 1]);
/// assert_eq!(left(Boundary::Constant(9))?, [9, 9, 0, 1]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Boundary<T> {
    /// The nearest element: `a a | a b c d | d d`.
    Clamp,
    /// A reflection at the outermost element: `c b | a b c d | c b`.
    Mirror,
    /// The other end: `c d | a b c d | a b`.
    Wrap,
    /// This value.
    Constant(T),
}

/// The neighbourhood of one element, as the closure of [`stencil`] receives it. Like an `Exp`, it
/// belongs to that closure.
///
/// ```
/// # use accel::*;
/// let slope = |w: Window<i64, Dim1>| w.at([1]) - w.at([0]);
/// assert_eq!(run(iota(3).map(|i| i * i).stencil(slope, Boundary::Clamp))?.to_vec()?, [1, 3, 0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Window<T, D> {
    /// A group of handles: the centre's index, the array's extents, and each column's read at the
    /// centre.
    parts: Handle,
    boundary: Boundary<T>,
    marker: PhantomData<*const D>,
}

impl<T: Elt, D: Dim> Window<T, D> {
    fn new(xs: &View, index: &[Handle], boundary: Boundary<T>) -> Self {
        let parts = scalar::group(&[index, &xs.extents(), &xs.read(index)].concat());
        Window { parts, boundary, marker: PhantomData }
    }

    fn parts(self) -> Handles {
        scalar::ungroup(self.parts, || [vec![Type::I64; 2 * D::RANK], types::<T>()].concat())
    }

    /// Reads the element at `offset`. On each axis with a nonzero offset, `place` maps the shifted
    /// coordinate and the extent to the coordinate that is read.
    fn read(self, offset: &[i32], mut place: impl FnMut(Handle, Handle) -> Handle) -> Handles {
        let parts = self.parts();
        let coordinate = |axis: usize| match offset[axis] {
            0 => parts[axis],
            step => place(plus(parts[axis], step.into()), parts[D::RANK + axis]),
        };
        let index: Handles = (0..D::RANK).map(coordinate).collect();
        parts[2 * D::RANK..]
            .iter()
            .map(|&centre| scalar::read_same_column(centre, &index))
            .collect()
    }

    /// Whether `offset` stays inside the array, and the element there or else `outside`.
    fn read_or(self, offset: &[i32], outside: Handles) -> (Handle, Handles) {
        let (mut moved, mut extents) = (Vec::new(), Vec::new());
        self.read(offset, |at, extent| {
            moved.push(at);
            extents.push(extent);
            at
        });
        let is_inside = scalar::in_bounds(&moved, &extents);
        (is_inside, either(is_inside, || self.read(offset, |at, _| at), || outside.clone()))
    }

    /// The element at a constant offset from this one, or what the [`Boundary`] puts there.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(4).reshape([2, 2]).stencil(|w| w.at([1, 0]), Boundary::Wrap))?.to_vec()?, [2, 3, 0, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn at(self, offset: impl Offset<D>) -> ExpOf<T> {
        let offset = offset.__offset().0;
        assemble::<T>(&match self.boundary.operation() {
            Ok(op) => self.read(&offset, |at, extent| at.binary(op, extent)),
            Err(border) => self.read_or(&offset, flatten(border)).1,
        })
    }

    /// As [`at`](Self::at), but `None` outside the array, whatever the boundary. This is how a
    /// computed border is written.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(3).stencil(|w| w.get([1]).unwrap_or(-w.at([0])), Boundary::Clamp))?.to_vec()?, [1, 2, -2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn get(self, offset: impl Offset<D>) -> Exp<Option<T>> {
        let zeros = types::<T>().into_iter().map(scalar::zero).collect();
        let (is_inside, element) = self.read_or(&offset.__offset().0, zeros);
        Exp::<bool>::of(is_inside).then_some(assemble::<T>(&element))
    }

    /// The index of the element in the middle.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(fill([2], 0.5).stencil(|w| w.index()[0], Boundary::Clamp))?.to_vec()?, [0, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn index(self) -> D::Index {
        D::__index(&self.parts())
    }
}

impl<T: Elt, D: Dim> Acc<T, D> {
    /// As [`at`](Self::at), but an index outside the array means what it does to a stencil.
    ///
    /// # Errors
    /// `OutOfBounds` if the array is empty, unless the boundary is a constant.
    ///
    /// ```
    /// # use accel::*;
    /// let ring = iota(3) * 10;
    /// let read = iota(4).map(|i| ring.at_with([i * 2 - 1], Boundary::Wrap));
    /// assert_eq!(run(read)?.to_vec()?, [20, 10, 0, 20]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn at_with(&self, index: impl IntoIndex<D>, boundary: Boundary<T>) -> ExpOf<T> {
        let (xs, given) = (&self.view, index.__index());
        let ((check, index), shape) =
            (scalar::index_check(Site::here("at_with"), &given), xs.extents());
        assemble::<T>(&match boundary.operation() {
            Err(border) => {
                either(scalar::in_bounds(&index, &shape), || xs.read(&index), || flatten(border))
            }
            Ok(op) => {
                let has_any = scalar::in_bounds(&vec![scalar::int(0); D::RANK], &shape);
                let within = given.iter().zip(&shape).map(|(&at, &extent)| within(op, at, extent));
                let read = || xs.read(&Handles::from_iter(within.clone()));
                scalar::checked(check, has_any, &[&index[..], &shape].concat(), read)
            }
        })
    }
}

/// Applies a boundary rule to bring a coordinate within an extent that is not zero.
fn within(boundary: Binary, at: Handle, extent: Handle) -> Handle {
    if at.ty() == Type::I64 {
        return at.binary(boundary, extent);
    }
    // A `u64` may be too large for an `i64`, so it is reduced in its own type.
    let (extent, one) = (Exp::<u64>::of(extent.cast(Type::U64)), lift(1u64));
    let (at, last) = (Exp::<u64>::of(at), extent - one);
    let inside = match boundary {
        Binary::Clamp => at.min(last),
        Binary::Wrap => at.binary(Binary::Rem, extent),
        _ => {
            let period = (last + last).max(one);
            let phase: Exp<u64> = at.binary(Binary::Rem, period);
            phase.min(period - phase)
        }
    };
    inside.handle.cast(Type::I64)
}

impl<T> Boundary<T> {
    /// The IR operation that brings a coordinate within its extent, or as the error, the constant
    /// that lies outside the array.
    fn operation(self) -> Result<Binary, T> {
        match self {
            Boundary::Clamp => Ok(Binary::Clamp),
            Boundary::Mirror => Ok(Binary::Mirror),
            Boundary::Wrap => Ok(Binary::Wrap),
            Boundary::Constant(border) => Err(border),
        }
    }
}

impl<T, D: Dim> fmt::Debug for Window<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Window<{}, Dim{}>", std::any::type_name::<T>(), D::RANK)
    }
}

/// Applies `f` to the neighbourhood of each element. It may read at any constant offsets, and those
/// beyond the edge follow `boundary`. The result has the shape of `xs`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(stencil(|w| w.at([-1]) + w.at([0]) + w.at([1]), Boundary::Constant(0), iota(4)))?.to_vec()?, [1, 3, 6, 5]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn stencil<T: Elt, D: HasAxis, R: Lift>(
    f: impl FnOnce(Window<T, D>) -> R,
    boundary: Boundary<T>,
    xs: impl IntoAcc<T, D>,
) -> Acc<R::Elt, D> {
    let xs = xs.__view();
    Acc::of(generate(Site::here("stencil"), &xs.shape, |at| {
        flatten(f(Window::new(&xs, at, boundary)))
    }))
}

/// A [`stencil`] over two arrays of one shape, each with its own boundary.
///
/// # Errors
/// `Shape` if the shapes differ.
///
/// ```
/// # use accel::*;
/// let both = stencil2(|a, b| a.at([-1]) + b.at([1]), Boundary::Clamp, iota(3), Boundary::Wrap, iota(3));
/// assert_eq!(run(both)?.to_vec()?, [1, 2, 1]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn stencil2<A: Elt, B: Elt, D: HasAxis, R: Lift>(
    f: impl FnOnce(Window<A, D>, Window<B, D>) -> R,
    boundary_a: Boundary<A>,
    a: impl IntoAcc<A, D>,
    boundary_b: Boundary<B>,
    b: impl IntoAcc<B, D>,
) -> Acc<R::Elt, D> {
    let (site, a, b) = (Site::here("stencil2"), a.__view(), b.__view());
    Acc::of(generate(site, &common_shape(site, &a.shape, &b.shape), |at| {
        flatten(f(Window::new(&a, at, boundary_a), Window::new(&b, at, boundary_b)))
    }))
}
