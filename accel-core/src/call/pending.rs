//! [`Pending`], the handle of an asynchronous call. It wraps the runtime's untyped `Promise`, and
//! turns the results back into typed arrays.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use accel_ir::error::Result;
use accel_runtime::exec::{Engine, Inputs, Progress, Promise, Results};

use crate::lang::Input;

/// The result `O` of a call that may not have finished, from `run_async` or
/// [`call_async`](super::Prepared::call_async).
///
/// - It ends once, with what `run` or `call` would have given, unless it is cancelled first. It makes
///   progress whether or not anyone waits for it.
/// - It is an [`Input`], by value or by reference, wherever an `O` is. A call that takes it starts as
///   soon as this one is queued on the device, and fails with the same error if this one fails.
/// - It is a [`Future`] that needs no particular runtime.
/// - Dropping it neither blocks nor cancels.
///
/// ```
/// use accel::*;
///
/// let double = run1(|xs: Acc<i64, Dim1>| xs * 2)?;
/// let mut xs: Pending<Vector<i64>> = run_async(iota(3));
/// for _ in 0..4 {
///     xs = double.call_async(xs);
/// }
/// assert_eq!(xs.wait()?.to_vec()?, [0, 16, 32]);
///
/// async fn total(n: usize) -> Result<i64> {
///     let total = run_async(iota(n).sum());
///     total.await?.item()
/// }
/// # Ok::<(), Error>(())
/// ```
#[must_use = "the call runs anyway, but its error would be lost"]
pub struct Pending<O> {
    promise: Promise,
    assemble: fn(&mut Results) -> O,
}

/// How far a [`Pending`] has come. Once it is complete or failed, it stays so.
///
/// ```
/// # use accel::*;
/// let quotients = run_async(iota(2).map(|i| 6 / i));
/// assert!(quotients.wait().is_err());
/// assert_eq!(quotients.status(), Status::Failed);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It is waiting for its inputs, compiling or running.
    Pending,
    /// The device has finished, and [`Pending::wait`] gives the result at once.
    Complete,
    /// It failed or was cancelled, and [`Pending::wait`] gives the error at once.
    Failed,
}

impl<O> Pending<O> {
    pub(super) fn new(promise: Promise, assemble: fn(&mut Results) -> O) -> Self {
        Pending { promise, assemble }
    }

    pub(super) fn in_order(self, engine: &dyn Engine) -> Self {
        Pending { promise: self.promise.in_order(engine), ..self }
    }

    /// How far it has come. This never blocks.
    ///
    /// ```
    /// # use accel::*;
    /// let total = run_async(iota(4).sum());
    /// while total.status() == Status::Pending {
    ///     std::thread::yield_now();
    /// }
    /// assert_eq!(total.status(), Status::Complete);
    /// ```
    pub fn status(&self) -> Status {
        match self.promise.outcome(None) {
            None => Status::Pending,
            Some(Ok(())) => Status::Complete,
            Some(Err(_)) => Status::Failed,
        }
    }

    /// How far the call's long-running kernels have got. This never blocks. See [`Progress`] for an
    /// example.
    pub fn progress(&self) -> Progress {
        self.promise.progress()
    }

    /// Blocks until the device has finished, and gives the result, which stays on the device until
    /// it is read. Every wait, from any thread, gives the same arrays or the same error.
    ///
    /// # Errors
    /// Those of the call, or of a `Pending` among its arguments, and:
    ///
    /// - [`Cancelled`](accel_ir::error::ErrorKind::Cancelled) if it was cancelled in time;
    /// - [`Device`](accel_ir::error::ErrorKind::Device) if the device faulted while running it;
    /// - [`Unavailable`](accel_ir::error::ErrorKind::Unavailable) if no thread could be started;
    /// - [`Internal`](accel_ir::error::ErrorKind::Internal) if it panicked, as a function with a `Vec`
    ///   parameter may while it is traced.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run_async(iota(4).sum()).wait()?.item()?, 6);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn wait(&self) -> Result<O> {
        Ok((self.assemble)(&mut self.promise.wait()?))
    }

    /// Asks the call to stop, and returns at once.
    ///
    /// A call that has not started never does. A running call stops between two steps, such as two
    /// iterations of an array loop or a scalar loop, two chunks of a large array, or two tasks on
    /// the CPU. In both cases it fails with [`Cancelled`](accel_ir::error::ErrorKind::Cancelled),
    /// and so do the calls that take its result. The calls that supply its inputs go on. A call is
    /// not affected if all its work is already queued and it has no scalar loop.
    ///
    /// ```
    /// # use accel::*;
    /// let endless = run_async(awhile(|x| x.ge(0), |x| (x + 1) % 7, unit(0i64)));
    /// endless.cancel();
    /// assert_eq!(endless.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    /// ```
    pub fn cancel(&self) {
        self.promise.cancel();
    }
}

/// Gives what [`Pending::wait`] gives, without blocking.
impl<O> Future for Pending<O> {
    type Output = Result<O>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<O>> {
        match self.promise.outcome(Some(context.waker())) {
            None => Poll::Pending,
            Some(_) => Poll::Ready(self.wait()),
        }
    }
}

#[diagnostic::do_not_recommend]
impl<O> Input<O> for Pending<O> {
    fn __arrays(&self, out: &mut Inputs) {
        out.push_pending(self.promise.clone());
    }
}

#[diagnostic::do_not_recommend]
impl<O> Input<O> for &Pending<O> {
    fn __arrays(&self, out: &mut Inputs) {
        Pending::__arrays(self, out);
    }
}

impl<O> fmt::Debug for Pending<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("status", &self.status()).finish_non_exhaustive()
    }
}
