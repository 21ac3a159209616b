//! Runs one workload on one back end: its first result, its check, its time and its memory.

use std::any::Any;
use std::cell::RefCell;
use std::time::Instant;

use accel::*;
use tempfile::TempDir;

use crate::measure::{Outcome, milliseconds};

/// How many times the number of elements of a workload is halved.
#[derive(Debug, Clone, Copy)]
pub struct Scale(u32);

impl Scale {
    pub const FULL: Scale = Scale(0);
    pub const CPU: Scale = Scale(2);
    pub const TINY: Scale = Scale(16);

    /// The extent of the one axis that shrinks.
    pub fn len(self, full: usize) -> usize {
        full >> self.0
    }

    /// The extent of one of two axes that shrink. It stays wider than any stencil.
    pub fn side(self, full: usize) -> usize {
        (full >> (self.0 / 2)).max(8)
    }
}

/// What to do beyond the first call.
#[derive(Debug, Clone, Copy)]
pub struct Steps {
    pub checks: bool,
    pub times: bool,
    pub profiles: bool,
}

/// What a trial measured.
#[derive(Debug)]
pub struct Report {
    /// The time of a call, or of the first one if no other was timed.
    pub milliseconds: f64,
    /// Preparing the program, calling it once and waiting for that.
    pub first_seconds: f64,
    /// The bytes of the inputs on the device.
    pub inputs: u64,
    /// The most bytes that were held there beyond the inputs and the outputs.
    pub extra: u64,
    pub profile: Option<Profile>,
}

/// Arrays whose elements can be counted in bytes.
pub trait Bytes {
    fn bytes(&self) -> u64;
}

impl<T: Elt, D: Dim> Bytes for Array<T, D> {
    fn bytes(&self) -> u64 {
        (self.len() * size_of::<T>()) as u64
    }
}

impl<A: Bytes> Bytes for (A, A) {
    fn bytes(&self) -> u64 {
        self.0.bytes() + self.1.bytes()
    }
}

impl<A: Bytes> Bytes for (A, A, A, A) {
    fn bytes(&self) -> u64 {
        self.0.bytes() + self.1.bytes() + self.2.bytes() + self.3.bytes()
    }
}

/// A GPU that is opened for one workload. Its inputs are made in another, so its cache is cold and
/// the peak of its memory is the workload's own.
struct Fresh {
    gpu: Cuda,
    maker: Cuda,
    _cache: TempDir,
}

/// Where and how one workload runs.
pub struct Trial {
    pub backend: Backend,
    pub scale: Scale,
    pub steps: Steps,
    fresh: Option<Fresh>,
    /// On the host: the inputs, and then the first result.
    arrays: RefCell<Vec<Box<dyn Any>>>,
    /// Times the workload in its own way.
    pub referee: Option<Referee>,
}

/// From the inputs and the first result of a workload, and a call of it, to that call's milliseconds.
pub type Referee = Box<dyn Fn(&[Box<dyn Any>], &dyn Fn() -> Result<()>) -> Outcome<f64>>;

impl Trial {
    /// On a back end that has no device memory.
    pub fn on_host(backend: Backend, scale: Scale, steps: Steps) -> Trial {
        Trial { backend, scale, steps, fresh: None, arrays: RefCell::default(), referee: None }
    }

    /// On the device of `maker`, which computes the inputs.
    pub fn on_gpu(maker: &Cuda, scale: Scale, steps: Steps) -> Outcome<Trial> {
        let cache = tempfile::tempdir()?;
        let gpu = Cuda::builder().device(maker.ordinal()).cache_dir(cache.path()).build()?;
        let fresh = Fresh { gpu: gpu.clone(), maker: maker.clone(), _cache: cache };
        Ok(Trial {
            backend: gpu.into(),
            scale,
            steps,
            fresh: Some(fresh),
            arrays: RefCell::default(),
            referee: None,
        })
    }

    fn gpu(&self) -> Option<&Cuda> {
        self.fresh.as_ref().map(|fresh| &fresh.gpu)
    }

    /// Keeps an input or a result for peers on the host.
    pub fn note(&self, arrays: impl Any) {
        if self.fresh.is_none() {
            self.arrays.borrow_mut().push(Box::new(arrays));
        }
    }

    /// Computes an array, and leaves it on the host alone.
    pub fn compute<T: Elt, D: Dim>(&self, array: Acc<T, D>) -> Result<Array<T, D>> {
        let Some(Fresh { maker, .. }) = &self.fresh else { return self.backend.run(array) };
        let array = maker.run(array)?;
        maker.release(&array).map(|()| array)
    }

    /// Puts an input where the workload runs.
    pub fn place<T: Elt, D: Dim>(&self, array: Array<T, D>) -> Result<Array<T, D>> {
        self.note(array.clone());
        self.gpu().map_or(Ok(()), |gpu| gpu.upload(&array)).map(|()| array)
    }

    /// Computes an input, and puts it where the workload runs.
    pub fn input<T: Elt, D: Dim>(&self, array: Acc<T, D>) -> Result<Array<T, D>> {
        self.place(self.compute(array)?)
    }

    /// Prepares `program`, checks what `call` of it gives, and then times that.
    pub fn run<M, F: ArrayFn<M, Out: Bytes + Any>>(
        &self,
        program: F,
        call: impl Fn(&Prepared<F::In, F::Out>) -> Result<F::Out>,
        check: impl FnOnce(&F::Out) -> Outcome<()>,
    ) -> Outcome<Report> {
        self.backend.synchronize()?;
        let inputs = self.gpu().map_or(0, |gpu| gpu.counters().bytes_in_use);
        let start = Instant::now();
        let function = self.backend.run1(program)?;
        let result = call(&function)?;
        self.backend.synchronize()?;
        let first =
            First { seconds: start.elapsed().as_secs_f64(), inputs, outputs: result.bytes() };
        if self.steps.checks {
            check(&result)?;
        }
        self.note(result);
        let again = || call(&function).map(drop);
        self.finish(first, &|| milliseconds(&self.backend, again), &again)
    }

    /// The steps after the first call, whose result must have been dropped.
    pub fn finish(
        &self,
        First { seconds, inputs, outputs }: First,
        time: &dyn Fn() -> Outcome<f64>,
        call: &dyn Fn() -> Result<()>,
    ) -> Outcome<Report> {
        let milliseconds = match &self.referee {
            Some(referee) => referee(&self.arrays.borrow(), call)?,
            None if self.steps.times => time()?,
            None => 1e3 * seconds,
        };
        // Read only now, since later calls may run as a graph that holds more.
        let peak = self.gpu().map_or(0, |gpu| gpu.counters().peak_bytes_in_use);
        let profile = match self.gpu().filter(|_| self.steps.profiles) {
            Some(gpu) => {
                Some(gpu.profile(call).and_then(|(done, profile)| done.map(|()| profile))?)
            }
            None => None,
        };
        let extra = peak.saturating_sub(inputs + outputs);
        Ok(Report { milliseconds, first_seconds: seconds, inputs, extra, profile })
    }
}

/// How long the first call took, and the bytes that it took and gave.
#[derive(Debug)]
pub struct First {
    pub seconds: f64,
    pub inputs: u64,
    pub outputs: u64,
}
