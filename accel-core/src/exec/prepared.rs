//! The typed ends of a run: from `Acc`s to a program, and from its results to `Array`s.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Engine, Routine};
use crate::array::RawArray;
use crate::error::{Result, Site};
use crate::lang::{ArrayFn, Arrays, Input, Results, views};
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
    routine: Arc<dyn Routine>,
    /// The arrays that the function captured, which follow its arguments.
    captured: Arc<[Arc<RawArray>]>,
    assemble: fn(&mut Results) -> O,
    input: PhantomData<fn(I)>,
}

/// Traces and runs a computation.
pub fn run<A: Arrays>(engine: &dyn Engine, arrays: A) -> Result<A::Host> {
    let Lowered { program, captured } = trace::lower(&[], &views(arrays))?;
    Ok(A::__host(&mut engine.prepare(program)?.call(&captured)?.into_iter()))
}

/// Traces and plans a function.
pub fn run1<M, F: ArrayFn<M>>(
    engine: &dyn Engine,
    site: Site,
    function: F,
) -> Result<Prepared<F::In, F::Out>> {
    let (params, results) = function.__trace(site);
    let Lowered { program, captured } = trace::lower(&params, &results)?;
    let routine = engine.prepare(program)?;
    Ok(Prepared { routine, captured: captured.into(), assemble: F::__host, input: PhantomData })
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
        let mut inputs = Vec::new();
        args.__arrays(&mut inputs);
        inputs.extend_from_slice(&self.captured);
        Ok((self.assemble)(&mut self.routine.call(&inputs)?.into_iter()))
    }
}

impl<I, O> Clone for Prepared<I, O> {
    fn clone(&self) -> Self {
        Prepared { routine: self.routine.clone(), captured: self.captured.clone(), ..*self }
    }
}

impl<I, O> fmt::Debug for Prepared<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}
