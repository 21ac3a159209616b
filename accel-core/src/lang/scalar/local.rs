//! Defines [`Local`], a small array that is private to the computation of one element and can be
//! indexed at run time. The IR holds it as one value for each primitive field of the element type.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use accel_ir::Op;
use accel_ir::error::Site;
use accel_ir::limits::MAX_LOCAL;
use accel_trace::{Handle, Handles, local, scalar};

use crate::lang::elt::{assemble, handles, types};
use crate::lang::{AnyInt, Elt, ExpOf, IntoExp, Lift, Parts};

/// A small array in scalar code that is indexed at run time. It may be the state of a loop, and as
/// a result it is a `[T; N]`. `N` is at most 1,024.
///
/// It is a value: [`with`](Self::with) gives a new one. That costs one store if the old one is not
/// used again. Where all indices are known while tracing, a plain `[Exp<T>; N]` is faster.
/// In `exp!` and `#[accel::function]`, `local[i]` reads an element
/// and `local[i] = x` assigns one.
///
/// ```
/// use accel::*;
///
/// let digits = unit(1_223_334).map(|n: Exp<i32>| {
///     let step = |(n, seen): (Exp<i32>, Local<u8, 5>)| (n / 10, seen.with(n % 10, seen.at(n % 10) + 1));
///     while_(|(n, _)| n.gt(0), step, (n, Local::new([0; 5]))).1
/// });
/// assert_eq!(run(digits)?.item()?, [0, 1, 2, 3, 1]);
/// # Ok::<(), Error>(())
/// ```
pub struct Local<T, const N: usize> {
    /// A group with a handle for each primitive field of `T`. The group is empty if `N` is 0.
    columns: Handle,
    marker: PhantomData<*const T>,
}

impl<T: Elt, const N: usize> Local<T, N> {
    fn of(columns: &[Handle]) -> Self {
        const { assert!(N <= MAX_LOCAL, "a `Local` holds at most 1,024 elements") };
        Local { columns: scalar::group(columns), marker: PhantomData }
    }

    fn columns(self) -> Handles {
        let fields = || types::<T>().into_iter().filter(|_| N > 0);
        scalar::ungroup(self.columns, || fields().map(|ty| ty.local(N as u16)).collect())
    }

    /// The index, with a bounds check. A failed check yields 0, which is safe to use.
    fn checked(site: Site, index: impl AnyInt) -> Handle {
        let (check, index) = scalar::index_check(site, &[index.__int()]);
        let (index, len) = (index[0], scalar::int(N as i64));
        scalar::ensure(check, scalar::in_bounds(&[index], &[len]), &[index, len], index)
    }

    /// A `Local` that holds `values`.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(2).map(|i| Local::<i64, 2>::new([i, -i])))?.get([1])?, [1, -1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(values: impl IntoExp<[T; N]>) -> Self {
        assemble::<Self>(&handles(values))
    }

    /// The element at `index`.
    ///
    /// # Errors
    /// `OutOfBounds` unless `index` is in `0..N`.
    ///
    /// ```
    /// # use accel::*;
    /// let table = Local::<u8, 2>::new([7, 9]);
    /// assert_eq!(run(iota(2).map(|i| table.at(1 - i)))?.to_vec()?, [9, 7]);
    /// assert!(run(iota(3).map(|i| table.at(i))).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn at(self, index: impl AnyInt) -> ExpOf<T> {
        self.element(Self::checked(Site::here("Local::at"), index))
    }

    fn element(self, index: Handle) -> ExpOf<T> {
        let mut columns = self.columns();
        if N == 0 {
            // The check always fails, but it is removed unless a result depends on it. So read a
            // dummy.
            columns.extend(types::<T>().into_iter().map(|ty| local::pack(&[scalar::zero(ty)])));
        }
        assemble::<T>(
            &columns.iter().map(|&column| local::element(column, index)).collect::<Handles>(),
        )
    }

    /// A copy of this `Local`, with `value` at `index`.
    ///
    /// # Errors
    /// `OutOfBounds` unless `index` is in `0..N`.
    ///
    /// ```
    /// # use accel::*;
    /// let one_hot = iota(2).map(|i| Local::<bool, 2>::new([false; 2]).with(i, true));
    /// assert_eq!(run(one_hot)?.to_vec()?, [[true, false], [false, true]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    #[must_use = "this gives a new `Local`, and leaves the old one as it is"]
    pub fn with(self, index: impl AnyInt, value: impl IntoExp<T>) -> Self {
        self.replaced(Self::checked(Site::here("Local::with"), index), value)
    }

    /// The place that `self[index]` assigns in the macros, which pass the brackets of a Rust array too.
    #[doc(hidden)]
    #[track_caller]
    pub fn __element(
        &mut self,
        index: impl AnyInt,
        _: fn(&mut [()], usize) -> &mut (),
    ) -> impl DerefMut<Target = ExpOf<T>> {
        let index = Self::checked(Site::here("Local::with"), index);
        Element { value: self.element(index), local: self, index }
    }

    fn replaced(self, index: Handle, value: impl IntoExp<T>) -> Self {
        let replace = |(column, element): (Handle, Handle)| {
            scalar::op(column.ty(), Op::Insert, &[column, index, element])
        };
        Self::of(&self.columns().into_iter().zip(handles(value)).map(replace).collect::<Handles>())
    }
}

/// A copy of an element of a `Local`, which is written back when it is dropped.
struct Element<'a, T: Elt, const N: usize> {
    local: &'a mut Local<T, N>,
    index: Handle,
    value: ExpOf<T>,
}

impl<T: Elt, const N: usize> Deref for Element<'_, T, N> {
    type Target = ExpOf<T>;

    fn deref(&self) -> &ExpOf<T> {
        &self.value
    }
}

impl<T: Elt, const N: usize> DerefMut for Element<'_, T, N> {
    fn deref_mut(&mut self) -> &mut ExpOf<T> {
        &mut self.value
    }
}

impl<T: Elt, const N: usize> Drop for Element<'_, T, N> {
    fn drop(&mut self) {
        *self.local = self.local.replaced(self.index, self.value);
    }
}

#[diagnostic::do_not_recommend]
impl<T: Elt, const N: usize> Lift for Local<T, N> {
    type Elt = [T; N];
    type Expr = Self;

    fn __flatten(self, out: &mut Handles) {
        let columns = self.columns();
        for index in (0..N as i64).map(scalar::int) {
            out.extend(columns.iter().map(|&column| local::element(column, index)));
        }
    }
    fn __assemble(parts: &mut Parts<'_>) -> Self {
        let all: Vec<Handle> = parts.take(N * T::__FIELDS).copied().collect();
        let elements =
            |field| all[field..].iter().copied().step_by(T::__FIELDS).collect::<Handles>();
        let fields = (0..T::__FIELDS).filter(|_| N > 0);
        Self::of(&fields.map(|field| local::pack(&elements(field))).collect::<Handles>())
    }
}

#[diagnostic::do_not_recommend]
impl<T: Elt, const N: usize> IntoExp<[T; N]> for Local<T, N> {
    fn __push(self, out: &mut Handles) {
        self.__flatten(out);
    }
}

impl<T, const N: usize> Clone for Local<T, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const N: usize> Copy for Local<T, N> {}

impl<T, const N: usize> fmt::Debug for Local<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Local<{}, {N}>", std::any::type_name::<T>())
    }
}
