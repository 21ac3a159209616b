//! Implements `run`, `run_async` and `run1`: lowers `Acc`s to a program, has a back end plan and
//! run it, and wraps the results as `Array`s.
//!
//! `accel_trace::lower` writes the program. [`Engine::prepare`] *plans* it, which means fusing its
//! operations into kernels, and returns a [`Routine`]. [`Routine::call`] then runs those kernels.
//!
//! A function with a `Vec` parameter cannot be traced until the `Vec`'s length is known. So it is
//! traced and planned at its first call with each combination of lengths, and those plans are
//! cached.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use accel_ir::error::{Result, Site};
use accel_runtime::array::RawArray;
use accel_runtime::cache::Lru;
use accel_runtime::exec::{
    CallMonitor, Engine, Inputs, Lengths, Promise, Queued, Request, Results, Routine, Samples,
    resolve,
};
use accel_trace::{self as trace, Callers, Lowered};
use parking_lot::Mutex;

use super::Pending;
use super::stream::{Stream, download};
use crate::lang::{ArrayFn, Arrays, Files, Input, Traced, Tracing, Views, views};

/// A function that was traced and planned once, from inputs `I` to results `O`.
///
/// It is made by `run1`. Cloning is cheap, and any number of threads may call it at once.
///
/// ```
/// use accel::*;
///
/// let scale: Prepared<(Scalar<f32>, Vector<f32>), Vector<f32>> =
///     run1(|k: Acc<f32, Dim0>, xs: Acc<f32, Dim1>| k * xs)?;
/// assert_eq!(scale.call((2.0, Vector::from(vec![1.0, 4.0])))?.to_vec()?, [2.0, 8.0]);
/// # Ok::<(), Error>(())
/// ```
pub struct Prepared<I, O> {
    function: Arc<Function>,
    assemble: fn(&mut Results) -> O,
    input: PhantomData<fn(I)>,
}

/// How many plans a function with `Vec` parameters caches, one for each combination of lengths.
const CACHED_PLANS: usize = 64;

struct Function {
    engine: Arc<dyn Engine>,
    body: Body,
}

enum Body {
    Planned(Arc<Planned>),
    /// The function has `Vec` parameters, so it is planned for each combination of their lengths.
    Deferred {
        trace: Box<dyn Fn(Lengths) -> Traced + Send + Sync>,
        known: Mutex<Lru<Lengths, Arc<Planned>>>,
    },
}

/// A program that the back end has planned, with what is needed to call it.
struct Planned {
    routine: Arc<dyn Routine>,
    /// The arrays that the function captured, which follow its arguments.
    captured: Vec<Arc<RawArray>>,
    /// The lengths of the `Vec`s among the results.
    lengths: Lengths,
    files: Files,
    callers: Callers,
}

/// Lowers a trace to a program, the lengths of the `Vec`s among its results, and the files that
/// results go to. Unlike a trace, these may be sent to another thread.
fn lower([params, mut results]: Traced) -> Result<(Lowered, Lengths, Files)> {
    let (inputs, (outputs, files)) = (Vec::from(params.items), results.take_outputs());
    Ok((trace::lower(&inputs, &outputs)?, results.lengths, files))
}

/// Passes `outcome` through, and reports an error in it to the other MPI ranks, if there are any.
/// They would otherwise wait for ever in a call that this rank never starts.
fn report_to_ranks<T>(engine: &dyn Engine, outcome: Result<T>) -> Result<T> {
    outcome.or_else(|why| engine.agree(Err(why.clone())).and(Err(why)))
}

impl Planned {
    fn of_trace(engine: &dyn Engine, traced: Traced) -> Result<Planned> {
        Planned::new(engine, lower(traced)?)
    }

    fn new(
        engine: &dyn Engine,
        (lowered, lengths, files): (Lowered, Lengths, Files),
    ) -> Result<Planned> {
        let Lowered { program, captured, callers } = lowered;
        let routine = engine.prepare(program).map_err(|error| callers.name(error))?;
        Ok(Planned { routine, captured, lengths, files, callers })
    }

    fn call(
        &self,
        mut inputs: Vec<Arc<RawArray>>,
        watch: Option<&Arc<CallMonitor>>,
    ) -> Result<Results> {
        inputs.extend_from_slice(&self.captured);
        let sinks =
            &Vec::from_iter(self.files.iter().map(|(position, file)| (*position, file.sink())));
        let samples = Samples::default();
        let request = Request { watch, sinks, samples: Some(&samples), fingerprint: 0 };
        let items = self.routine.call(inputs, request).map_err(|error| self.callers.name(error))?;
        Ok(Results::new(items.into(), self.lengths.clone()))
    }

    /// Calls a program without parameters, and gives up the arrays that it captured.
    fn call_once(mut self, watch: Option<&Arc<CallMonitor>>) -> Result<Results> {
        let captured = std::mem::take(&mut self.captured);
        self.call(captured, watch)
    }

    fn warm_up(&self, mut inputs: Vec<Arc<RawArray>>) -> Result<()> {
        inputs.extend_from_slice(&self.captured);
        self.routine.warm_up(&inputs)
    }
}

impl Function {
    /// Waits for any `inputs` that are pending, and returns the plan for the lengths of their
    /// `Vec`s.
    fn planned(&self, inputs: &mut Inputs) -> Result<Cow<'_, Arc<Planned>>> {
        resolve(inputs)?;
        let (trace, known) = match &self.body {
            Body::Planned(planned) => return Ok(Cow::Borrowed(planned)),
            Body::Deferred { trace, known } => (trace, known),
        };
        if let Some(planned) = known.lock().get(&inputs.lengths) {
            return Ok(Cow::Owned(planned));
        }
        // The user's function runs with no lock held.
        let planned = Arc::new(Planned::of_trace(&*self.engine, trace(inputs.lengths.clone()))?);
        let _evicted = known.lock().insert(inputs.lengths.clone(), planned.clone());
        Ok(Cow::Owned(planned))
    }

    fn call(&self, mut inputs: Inputs, watch: Option<&Arc<CallMonitor>>) -> Result<Results> {
        report_to_ranks(&*self.engine, self.planned(&mut inputs))?.call(inputs.items, watch)
    }
}

fn flatten<I>(args: impl Input<I>) -> Inputs {
    trace::count_run();
    let mut inputs = Inputs::default();
    args.__arrays(&mut inputs);
    inputs
}

/// Traces and runs a computation.
pub fn run<A: Arrays>(engine: &dyn Engine, arrays: A) -> Result<A::Host> {
    let planned = Planned::of_trace(engine, [Views::default(), views(arrays)]);
    Ok(A::__host(&mut report_to_ranks(engine, planned)?.call_once(None)?))
}

/// Traces a computation, and leaves the rest to a worker thread. That includes calling `engine`,
/// which may have to open a device.
pub fn run_async<A: Arrays>(
    engine: impl FnOnce() -> Result<Arc<dyn Engine>> + Send + 'static,
    arrays: A,
) -> Pending<A::Host> {
    start::<A>(engine, lower([Views::default(), views(arrays)]))
}

fn start<A: Arrays>(
    engine: impl FnOnce() -> Result<Arc<dyn Engine>> + Send + 'static,
    lowered: Result<(Lowered, Lengths, Files)>,
) -> Pending<A::Host> {
    let promise = match lowered {
        Ok(lowered) => Promise::start(Inputs::default(), move |_, watch| {
            let engine = engine()?;
            let planned = report_to_ranks(&*engine, Planned::new(&*engine, lowered))?;
            Queued::on(&engine, planned.call_once(Some(watch))?)
        }),
        Err(why) => Promise::failed(why),
    };
    Pending::new(promise, A::__host)
}

/// As [`run_async`], for an engine that is already open.
pub fn run_async_on<A: Arrays>(engine: Arc<dyn Engine>, arrays: A) -> Pending<A::Host> {
    let (own, lowered) = (engine.clone(), lower([Views::default(), views(arrays)]));
    start::<A>(move || Ok(own), report_to_ranks(&*engine, lowered)).in_order(&*engine)
}

/// Traces and plans a function.
pub fn run1<M, F: ArrayFn<M>>(
    engine: Arc<dyn Engine>,
    site: Site,
    function: F,
) -> Result<Prepared<F::In, F::Out>> {
    let body = match function.__trace(site) {
        Tracing::Done(traced) => {
            let planned = report_to_ranks(&*engine, Planned::of_trace(&*engine, traced))?;
            engine.agree(Ok(()))?;
            Body::Planned(Arc::new(planned))
        }
        Tracing::Deferred(trace) => {
            Body::Deferred { trace, known: Mutex::new(Lru::new(CACHED_PLANS)) }
        }
    };
    let function = Arc::new(Function { engine, body });
    Ok(Prepared { function, assemble: F::__host, input: PhantomData })
}

impl<I, O> Prepared<I, O> {
    /// Runs the function: one argument as it is, several as a tuple.
    ///
    /// An array may be passed by value or by reference, and a primitive may stand for a [`Scalar`].
    /// An array that is passed by value, and that nothing else holds, may be updated in place.
    /// Shapes may differ from call to call; a kernel is compiled only when they call for a new
    /// variant of it. On a GPU this returns as soon as the work is queued, unless it has checks
    /// that can fail there.
    ///
    /// For a [`Pending`] among the arguments, it first waits until that call is queued.
    ///
    /// # Errors
    /// Whatever the function's operations report for these arguments, or the error of a `Pending`
    /// among them.
    ///
    /// ```
    /// # use accel::*;
    /// let add = run1(|a: Acc<i32, Dim1>, b: Acc<i32, Dim1>| a + b)?;
    /// let (two, one) = (Vector::from(vec![1, 2]), Vector::from(vec![1]));
    /// assert_eq!(add.call((&two, &two))?.to_vec()?, [2, 4]);
    /// assert_eq!(add.call((two, one)).unwrap_err().kind(), ErrorKind::Shape);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// [`Scalar`]: crate::lang::Scalar
    pub fn call(&self, args: impl Input<I>) -> Result<O> {
        Ok((self.assemble)(&mut self.function.call(flatten(args), None)?))
    }

    /// As [`call`](Self::call), but returns at once: it waits neither for the device, nor for the
    /// compiler, nor for a [`Pending`] among the arguments.
    ///
    /// `f.call_async(args).wait()` gives what `f.call(args)` gives. Calls that do not take each
    /// other's results may run in any order.
    ///
    /// # Errors
    /// All come from [`Pending::wait`].
    ///
    /// ```
    /// # use accel::*;
    /// let add = run1(|a: Acc<i32, Dim1>, b: Acc<i32, Dim1>| a + b)?;
    /// let xs = Vector::from(vec![1, 2]);
    /// let twice = add.call_async((&xs, &xs));
    /// let thrice = add.call_async((&twice, &xs));
    /// assert_eq!(thrice.wait()?.to_vec()?, [3, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn call_async(&self, args: impl Input<I>) -> Pending<O> {
        let function = self.function.clone();
        let promise = Promise::start(flatten(args), move |inputs, watch| {
            Queued::on(&function.engine, function.call(inputs, Some(watch))?)
        });
        Pending::new(promise.in_order(&*self.function.engine), self.assemble)
    }

    /// Calls the function on each item of `inputs`, and gives the results in order and already on
    /// the host. The upload of one item, the work on another and the download of a third overlap.
    ///
    /// It gives the same items as `inputs.map(|args| f.call(args))`. Nothing happens before the first
    /// result is asked for. From then on it takes a few items ahead, on the caller's thread, so
    /// `inputs` may be endless, but must not wait for the result of an earlier item. Dropping the
    /// iterator cancels the calls in flight, and waits only for the step that each is in.
    ///
    /// # Errors
    /// Each item has those of [`Pending::wait`] and of reading an array. An error does not end the
    /// stream.
    ///
    /// ```
    /// # use accel::*;
    /// let total = run1(|xs: Acc<i32, Dim1>| xs.sum())?;
    /// let batches = (1..).map(|k| Vector::from(vec![k; 10]));
    /// let totals: Result<Vec<i32>> = total.stream(batches).take(3).map(|t| t?.item()).collect();
    /// assert_eq!(totals?, [10, 20, 30]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn stream<S>(&self, inputs: S) -> impl Iterator<Item = Result<O>> + use<I, O, S>
    where
        S: IntoIterator<Item: Input<I>>,
    {
        let Prepared { function, assemble, .. } = self.clone();
        Stream::new(inputs.into_iter().map(move |args| {
            let (engine, function) = (function.engine.clone(), function.clone());
            let promise = Promise::start(flatten(args), move |inputs, watch| {
                download(function.call(inputs, Some(watch))?, watch)
            });
            Pending::new(promise.in_order(&*engine), assemble)
        }))
    }

    /// Compiles the kernels that a call with arguments of these shapes needs, and runs nothing.
    ///
    /// It changes no result, only how long the first call takes. A kernel whose sizes depend on
    /// computed elements may still be compiled by that call. For a [`Pending`] among the arguments,
    /// it waits until that call is queued.
    ///
    /// # Errors
    /// Those of planning and compiling, or the error of a `Pending` among the arguments. Shapes that
    /// a call would refuse may be reported too.
    ///
    /// ```
    /// # use accel::*;
    /// let total = run1(|xs: Acc<f32, Dim1>| xs.sum())?;
    /// total.warm_up(Vector::from(vec![0.0; 1000]))?;
    /// assert_eq!(total.call(Vector::from(vec![0.5; 1000]))?.item()?, 500.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn warm_up(&self, args: impl Input<I>) -> Result<()> {
        let mut inputs = flatten(args);
        self.function.planned(&mut inputs)?.warm_up(inputs.items)
    }
}

impl<I, O> Clone for Prepared<I, O> {
    fn clone(&self) -> Self {
        Prepared { function: self.function.clone(), ..*self }
    }
}

impl<I, O> fmt::Debug for Prepared<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}
