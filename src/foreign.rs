//! Lets programs call foreign functions, which have a native implementation for one back end and a
//! fallback in the language for all the others.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use accel_core::lang::foreign::{self, Code};
use accel_cpu::Processor;
use accel_cuda::runtime::Gpu;
use accel_ir::Snippet;
use accel_ir::error::Site;

use crate::cpu::from_processor;
use crate::cuda::from_gpu;
use crate::{Arrays, Cpu, Cuda, Elt, Exp, ExpOf, IntoExp, Prim};

/// Your own implementation of an array function for one back end, to pass to [`foreign()`]. It takes and
/// gives an [`Array`](crate::Array), or a group of them such as a tuple.
///
/// Make it once and keep it: a program that uses the same `Native` again is not planned again.
pub struct Native<In, Out> {
    name: Arc<str>,
    code: Arc<Code<In, Out>>,
}

impl<In, Out> Native<In, Out> {
    /// An implementation for the CUDA back end. Plans, profiles and errors refer to it as `name`.
    ///
    /// `code` runs with the context current, on any thread, after all earlier checks have passed.
    /// It may [`borrow`](Cuda::borrow) its arguments, queue work on
    /// [`raw_stream`](Cuda::raw_stream), and return arrays from [`initialize`](Cuda::initialize),
    /// [`wrap`](Cuda::wrap) or anywhere else. It returns `None` to leave a call to the fallback.
    ///
    /// ```
    /// # use accel::*;
    /// let first = Native::cuda("first", |_gpu, xs: Vector<i64>| Ok(Some(Scalar::new(xs.get([0])?))));
    /// assert_eq!(run(foreign(&first, |xs| unit(xs.at([0])), iota(3) + 5))?.item()?, 5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cuda(
        name: &str,
        code: impl Fn(&Cuda, In) -> Result<Option<Out>, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let code: Arc<Code<In, Out>> =
            Arc::new(move |device, args| match device.downcast::<Gpu>() {
                Ok(gpu) => code(&from_gpu(gpu), args),
                Err(_) => Ok(None),
            });
        Native { name: name.into(), code }
    }

    /// An implementation for the CPU back end, in plain Rust. Its arguments are on the host, so
    /// [`as_slice`](crate::Array::as_slice) copies nothing. It returns `None` to leave a call to
    /// the fallback.
    ///
    /// ```
    /// # use accel::*;
    /// let total = Native::cpu("total", |_cpu, xs: Vector<i64>| {
    ///     Ok(Some(Scalar::new(xs.as_slice()?.iter().sum())))
    /// });
    /// assert_eq!(run(foreign(&total, |xs| xs.sum(), iota(4)))?.item()?, 6);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cpu(
        name: &str,
        code: impl Fn(&Cpu, In) -> Result<Option<Out>, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let code: Arc<Code<In, Out>> =
            Arc::new(move |device, args| match device.downcast::<Processor>() {
                Ok(processor) => code(&from_processor(processor), args),
                Err(_) => Ok(None),
            });
        Native { name: name.into(), code }
    }
}

impl<In, Out> Clone for Native<In, Out> {
    fn clone(&self) -> Self {
        Native { name: self.name.clone(), code: self.code.clone() }
    }
}

impl<In, Out> fmt::Debug for Native<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Native").field(&self.name).finish()
    }
}

/// Applies `native` to `arrays` on the back end that it is for, and `fallback` on any other.
///
/// The two should compute the same function, and depend on nothing but their arguments: a call that
/// no result needs may be dropped, and a loop-invariant call is made only once. The arguments are
/// stored in memory, so nothing fuses across the call. A loop that contains the call is driven by
/// the host.
///
/// # Errors
/// `Foreign` if `native` fails with an error that is not accel's; `Shape` if it gives a `Vec` of another
/// length than `fallback` does. As with [`acond`](crate::acond), a mistake that is found while tracing
/// `fallback` is reported on every back end.
///
/// ```
/// use accel::*;
///
/// // It sorts short vectors on the host.
/// let native = Native::cuda("short sort", |_gpu, xs: Vector<i32>| {
///     if xs.len() > 100 {
///         return Ok(None);
///     }
///     let mut items = xs.into_vec()?;
///     items.sort();
///     Ok(Some(Vector::from(items)))
/// });
/// let xs = use_(Vector::from(vec![3, 1, 2]));
/// assert_eq!(run(foreign(&native, |xs| xs.sort(), xs) * 2)?.to_vec()?, [2, 4, 6]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn foreign<A: Arrays, B: Arrays>(
    native: &Native<A::Host, B::Host>,
    fallback: impl FnOnce(A::Owned) -> B,
    arrays: A,
) -> B::Owned {
    foreign::arrays::<A, B>(Site::here("foreign"), &native.name, &native.code, fallback, arrays)
}

/// Your own implementation of a scalar function from `A` to `R` for one back end, to keep in a `static`
/// and pass to [`foreign_exp`].
pub struct NativeExp<A, R> {
    snippet: Snippet,
    marker: PhantomData<fn(A) -> R>,
}

impl<A: Elt, R: Prim> NativeExp<A, R> {
    /// An implementation in CUDA C++: the name of a device function, or a lambda that captures nothing.
    /// This is the one way for text of yours to become code in a kernel. It sees CUDA's built-in
    /// functions, and no header.
    ///
    /// It receives each primitive field of `A` as an argument, in order, and its result is cast to
    /// `R`. Numbers have their C types. The halves `f16` and `bf16` are structs with the field
    /// `bits`, and the complex numbers `c32` and `c64` are structs with the fields `re` and `im`.
    ///
    /// # Safety
    /// `callee` must be a single expression. For any arguments, the function must return, touch no
    /// memory but its own variables, and not cooperate with other threads.
    ///
    /// ```
    /// # use accel::*;
    /// // SAFETY: it is a pure function.
    /// static AVERAGE: NativeExp<(i32, i32), i32> =
    ///     unsafe { NativeExp::cuda("[](int a, int b) { return __hadd(a, b); }") };
    /// ```
    #[allow(unsafe_code)]
    pub const unsafe fn cuda(callee: &'static str) -> Self {
        NativeExp { snippet: Snippet { dialect: accel_cuda::DIALECT, callee }, marker: PhantomData }
    }
}

impl<A, R> fmt::Debug for NativeExp<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NativeExp").field(&self.snippet.callee).finish()
    }
}

/// Applies `native` to a scalar on the back end that it is for, and `fallback` on any other. It fuses as
/// any arithmetic does.
///
/// # Errors
/// `Foreign`, with the compiler's messages, if `native` does not compile.
///
/// ```
/// use accel::*;
///
/// // SAFETY: it is a pure function.
/// static SIN_PI: NativeExp<f32, f32> = unsafe { NativeExp::cuda("sinpif") };
///
/// fn sin_pi(x: Exp<f32>) -> Exp<f32> {
///     foreign_exp(&SIN_PI, |x| (x * std::f32::consts::PI).sin(), x)
/// }
/// assert_eq!(run(unit(0.5f32).map(sin_pi))?.item()?, 1.0);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn foreign_exp<A: Elt, R: Prim, X: IntoExp<R>>(
    native: &'static NativeExp<A, R>,
    fallback: impl FnOnce(ExpOf<A>) -> X,
    args: impl IntoExp<A>,
) -> Exp<R> {
    foreign::scalars::<A, R, X>(Site::here("foreign_exp"), &native.snippet, fallback, args)
}
