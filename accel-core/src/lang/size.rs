//! Defines [`Size`], an extent whose value is known only when the program runs, and the arithmetic
//! on it. The host evaluates sizes, with checks for overflow, before it launches the kernels that
//! need them.

use std::{fmt, ops};

use accel_ir::error::{ErrorKind, Site};
use accel_ir::{Rule, SizeOp};
use accel_trace::{Handles, Ref, scalar};

use super::array::unit;
use super::{Acc, Dim0, Exp, IntoExp, Lift, Parts};

/// An extent of an array computation, or a number computed from some.
///
/// Its value is known only when the program runs, so one compiled program serves every size. It
/// is a signed 64-bit number whose arithmetic is checked: overflow is [`ErrorKind::Limit`], a zero
/// divisor is [`ErrorKind::DivideByZero`], and using a negative one as an extent is
/// [`ErrorKind::Shape`]. In scalar code it serves as an `Exp<i64>`.
///
/// ```
/// use accel::*;
///
/// let xs = iota(4);
/// let n = xs.len();
/// assert_eq!(run(generate([&n / 2], |[i]| xs.at([&n - 1 - i])))?.to_vec()?, [3, 2]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Size(pub(super) Ref);

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.known() {
            Some(value) => write!(f, "Size({value})"),
            None => f.write_str("Size(?)"),
        }
    }
}

/// An extent: a `usize`, a [`Size`], or an `Acc<i64, Dim0>`. This trait is sealed.
///
/// The host must know an extent before it starts the work that has it, so one that the device
/// computes costs a round trip. An input of rank 0 costs none.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(iota(3).sum()))?.to_vec()?, [0, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an extent",
    note = "use a `usize`, a `Size` or an `Acc<i64, Dim0>`",
    note = "an `Exp<i64>` becomes an extent through `unit`"
)]
pub trait IntoSize {
    #[doc(hidden)]
    fn __size(self, site: Site) -> Ref;

    /// As `__size`, but a `usize` that is too large saturates. It is for a count that is clamped
    /// anyway.
    #[doc(hidden)]
    fn __saturated(self, site: Site) -> Ref
    where
        Self: Sized,
    {
        self.__size(site)
    }
}

// This is the only integer impl, so that bare literals infer.
#[diagnostic::do_not_recommend]
impl IntoSize for usize {
    fn __size(self, site: Site) -> Ref {
        i64::try_from(self).map(Ref::constant).unwrap_or_else(|_| {
            Ref::poison(site.blame(ErrorKind::Limit, format!("the size {self} is too large")))
        })
    }

    fn __saturated(self, _: Site) -> Ref {
        Ref::constant(i64::try_from(self).unwrap_or(i64::MAX))
    }
}

#[diagnostic::do_not_recommend]
impl IntoSize for Acc<i64, Dim0> {
    fn __size(self, site: Site) -> Ref {
        (&self).__size(site)
    }
}

#[diagnostic::do_not_recommend]
impl IntoSize for &Acc<i64, Dim0> {
    fn __size(self, _: Site) -> Ref {
        Ref::read_size(self.view.columns[0].0.clone())
    }
}

impl Size {
    /// The size that `n` stands for.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(Size::new(unit(2)) + 1))?.len(), 3);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn new(n: impl IntoSize) -> Size {
        Size(n.__size(Site::here("Size::new")))
    }

    /// The size as a scalar expression.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(iota(4).len().get().cast::<f32>()))?.item()?, 4.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn get(&self) -> Exp<i64> {
        Exp::of(scalar::size(&self.0))
    }

    /// The smaller of two sizes.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(Size::new(7).min(2)))?.item()?, 2);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn min(&self, other: impl IntoSize) -> Size {
        combine(Site::here("min"), SizeOp::Min, self, other)
    }

    /// The larger of two sizes.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit((Size::new(0) - 1).max(0)))?.item()?, 0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn max(&self, other: impl IntoSize) -> Size {
        combine(Site::here("max"), SizeOp::Max, self, other)
    }

    /// The quotient, rounded up.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(Size::new(7).div_ceil(2)))?.item()?, 4);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn div_ceil(&self, divisor: impl IntoSize) -> Size {
        combine(Site::here("div_ceil"), SizeOp::DivCeil, self, divisor)
    }
}

macro_rules! comparisons {
    ($($method:ident $symbol:literal $result:literal)*) => {
        // These are inherent methods, since `PartialEq` and `PartialOrd` would have to give a `bool`.
        #[allow(clippy::should_implement_trait)]
        impl Size {$(
            #[doc = concat!("Rust's `", $symbol, "`, as an array of rank 0. That serves as the test of")]
            /// `acond` or `awhile`, and in scalar code as that of `select` or `cond`.
            ///
            /// ```
            /// # use accel::*;
            #[doc = concat!("assert_eq!(run(iota(1).len().", stringify!($method), "(2))?.item()?, ", $result, ");")]
            /// # Ok::<(), Error>(())
            /// ```
            #[track_caller]
            pub fn $method(&self, other: impl IntoSize) -> Acc<bool, Dim0> {
                unit(self.get().$method(Size::new(other)))
            }
        )*}
    };
}
comparisons!(eq "==" false ne "!=" true lt "<" true le "<=" true gt ">" false ge ">=" false);

/// `size`, with a check that it is at least `least`. If the check fails, the size replaces `{0}` in
/// the error message `complaint`.
pub(super) fn at_least(
    site: Site,
    size: impl IntoSize,
    least: i64,
    complaint: &'static str,
) -> Ref {
    Ref::require(site, Rule::AtLeast(least, complaint), vec![size.__size(site)]).remove(0)
}

pub(super) fn combine(site: Site, op: SizeOp, a: impl IntoSize, b: impl IntoSize) -> Size {
    Size(Ref::arithmetic(site, op, a.__size(site), b.__size(site)))
}

macro_rules! sizes {
    ($($S:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl IntoSize for $S {
            fn __size(self, _: Site) -> Ref {
                self.0.clone()
            }
        }

        #[diagnostic::do_not_recommend]
        impl IntoExp<i64> for $S {
            fn __push(self, out: &mut Handles) {
                out.push(self.get().handle);
            }
        }

        #[diagnostic::do_not_recommend]
        impl Lift for $S {
            type Elt = i64;
            type Expr = Exp<i64>;

            fn __flatten(self, out: &mut Handles) {
                out.push(self.get().handle);
            }
            fn __assemble(parts: &mut Parts<'_>) -> Exp<i64> {
                i64::__assemble(parts)
            }
        }

        sizes!($S: Add add "`+`", Sub sub "`-`", Mul mul "`*`", Div div "`/`", Rem rem "`%`");
    )*};
    ($S:ty: $($Op:ident $method:ident $name:literal),*) => {$(
        impl<R: IntoSize> ops::$Op<R> for $S {
            type Output = Size;

            #[track_caller]
            fn $method(self, right: R) -> Size {
                combine(Site::here($name), SizeOp::$Op, self, right)
            }
        }

        impl ops::$Op<$S> for usize {
            type Output = Size;

            #[track_caller]
            fn $method(self, right: $S) -> Size {
                combine(Site::here($name), SizeOp::$Op, self, right)
            }
        }

        impl ops::$Op<Exp<i64>> for $S {
            type Output = Exp<i64>;

            #[track_caller]
            fn $method(self, right: Exp<i64>) -> Exp<i64> {
                ops::$Op::$method(self.get(), right)
            }
        }
    )*};
}
sizes!(Size, &Size);

/// A range of an axis: any of Rust's ranges over [sizes](IntoSize), or a pair `(start, end)` when
/// the two differ in type. This trait is sealed.
///
/// ```
/// # use accel::*;
/// let xs = iota(5);
/// assert_eq!(run(xs.slice(0, (1, xs.len() - 1)).slice(0, 1..))?.to_vec()?, [2, 3]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a range of an axis",
    note = "write `1..3`, `..&n`, or `(1, &n - 1)` to mix `usize` and `Size`"
)]
pub trait SizeRange {
    /// The start and the end, where they are given.
    #[doc(hidden)]
    fn __bounds(self, site: Site) -> [Option<Ref>; 2];
}

impl<A: IntoSize, B: IntoSize> SizeRange for (A, B) {
    fn __bounds(self, site: Site) -> [Option<Ref>; 2] {
        [Some(self.0.__size(site)), Some(self.1.__size(site))]
    }
}

impl<S: IntoSize> SizeRange for ops::Range<S> {
    fn __bounds(self, site: Site) -> [Option<Ref>; 2] {
        (self.start, self.end).__bounds(site)
    }
}

impl<S: IntoSize> SizeRange for ops::RangeInclusive<S> {
    fn __bounds(self, site: Site) -> [Option<Ref>; 2] {
        let (start, last) = self.into_inner();
        (start, combine(site, SizeOp::Add, last, 1)).__bounds(site)
    }
}

impl<S: IntoSize> SizeRange for ops::RangeFrom<S> {
    fn __bounds(self, site: Site) -> [Option<Ref>; 2] {
        [Some(self.start.__size(site)), None]
    }
}

impl<S: IntoSize> SizeRange for ops::RangeTo<S> {
    fn __bounds(self, site: Site) -> [Option<Ref>; 2] {
        [None, Some(self.end.__size(site))]
    }
}

impl<S: IntoSize> SizeRange for ops::RangeToInclusive<S> {
    fn __bounds(self, site: Site) -> [Option<Ref>; 2] {
        (..combine(site, SizeOp::Add, self.end, 1)).__bounds(site)
    }
}

impl SizeRange for ops::RangeFull {
    fn __bounds(self, _: Site) -> [Option<Ref>; 2] {
        [None, None]
    }
}
