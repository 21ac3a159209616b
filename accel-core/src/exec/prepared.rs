//! The typed ends of a run: from `Acc`s to a program, and from its results to `Array`s.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Engine, Routine};
use crate::array::RawArray;
use crate::cache::Lru;
use crate::error::{Result, Site};
use crate::lang::{
    ArrayFn, Arrays, Input, Inputs, Lengths, Results, Traced, Tracing, Views, views,
};
use crate::trace::{self, Lowered};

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
    body: Arc<Body>,
    assemble: fn(&mut Results) -> O,
    input: PhantomData<fn(I)>,
}

/// How many structures of its `Vec` parameters a function stays planned for.
const KEPT_STRUCTURES: usize = 64;

enum Body {
    Ready(Ready),
    /// It is planned for each structure of its arguments.
    Deferred {
        engine: Arc<dyn Engine>,
        trace: Box<dyn Fn(Lengths) -> Traced + Send + Sync>,
        known: Mutex<Lru<Lengths, Arc<Ready>>>,
    },
}

struct Ready {
    routine: Arc<dyn Routine>,
    /// The arrays that the function captured, which follow its arguments.
    captured: Vec<Arc<RawArray>>,
    /// The structure of its results.
    lengths: Lengths,
}

impl Ready {
    fn new(engine: &dyn Engine, [params, results]: Traced) -> Result<Ready> {
        let (inputs, outputs) = (Vec::from(params.items), Vec::from(results.items));
        let Lowered { program, captured } = trace::lower(&inputs, &outputs)?;
        Ok(Ready { routine: engine.prepare(program)?, captured, lengths: results.lengths })
    }

    fn call(&self, mut inputs: Vec<Arc<RawArray>>) -> Result<Results> {
        inputs.extend_from_slice(&self.captured);
        Ok(Results {
            items: self.routine.call(&inputs, None)?.into(),
            lengths: self.lengths.clone(),
        })
    }
}

impl Body {
    fn call(&self, inputs: Inputs) -> Result<Results> {
        let (engine, trace, known) = match self {
            Body::Ready(ready) => return ready.call(inputs.items.into()),
            Body::Deferred { engine, trace, known } => (engine, trace, known),
        };
        // The user's function runs with no lock held.
        let found = known.lock().get(&inputs.lengths);
        let ready = match found {
            Some(ready) => ready,
            None => {
                let ready = Arc::new(Ready::new(&**engine, trace(inputs.lengths.clone()))?);
                let _evicted = known.lock().insert(inputs.lengths, ready.clone());
                ready
            }
        };
        ready.call(inputs.items.into())
    }
}

/// Traces and runs a computation.
pub fn run<A: Arrays>(engine: &dyn Engine, arrays: A) -> Result<A::Host> {
    let ready = Ready::new(engine, [Views::default(), views(arrays)])?;
    Ok(A::__host(&mut ready.call(Vec::new())?))
}

/// Traces and plans a function.
pub fn run1<M, F: ArrayFn<M>>(
    engine: Arc<dyn Engine>,
    site: Site,
    function: F,
) -> Result<Prepared<F::In, F::Out>> {
    let body = match function.__trace(site) {
        Tracing::Done(traced) => Body::Ready(Ready::new(&*engine, traced)?),
        Tracing::Deferred(trace) => {
            Body::Deferred { engine, trace, known: Mutex::new(Lru::new(KEPT_STRUCTURES)) }
        }
    };
    Ok(Prepared { body: Arc::new(body), assemble: F::__host, input: PhantomData })
}

impl<I, O> Prepared<I, O> {
    /// Runs the function: one argument as it is, several as a tuple.
    ///
    /// An array may be passed by value or by reference, and a primitive may stand for a [`Scalar`].
    /// Shapes may differ from call to call; a kernel is compiled only for a new size class. On a GPU
    /// this returns as soon as the work is queued, unless it has checks that can fail there.
    ///
    /// # Errors
    /// Whatever the function's operations report for these arguments.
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
    /// [`Scalar`]: crate::array::Scalar
    pub fn call(&self, args: impl Input<I>) -> Result<O> {
        let mut inputs = Inputs::default();
        args.__arrays(&mut inputs);
        Ok((self.assemble)(&mut self.body.call(inputs)?))
    }
}

impl<I, O> Clone for Prepared<I, O> {
    fn clone(&self) -> Self {
        Prepared { body: self.body.clone(), ..*self }
    }
}

impl<I, O> fmt::Debug for Prepared<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}
