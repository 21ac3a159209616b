//! Runs one workload on one back end: its first result, its check, its time and its memory.

use std::any::Any;
use std::cell::RefCell;
use std::time::Instant;

use accel::*;
use tempfile::TempDir;

use crate::measure::{Outcome, milliseconds};

/// How many times the number of elements of a workload is halved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scale(u32);

impl Scale {
    pub const FULL: Scale = Scale(0);
    pub const CPU: Scale = Scale(2);
    pub const TINY: Scale = Scale(16);

    /// The size for this scale, of a workload that states all three.
    pub fn pick<T>(self, full: T, cpu: T, tiny: T) -> T {
        match self {
            Scale::FULL => full,
            Scale::CPU => cpu,
            _ => tiny,
        }
    }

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
    /// The time to prepare the program, call it once and wait for the result.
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

impl<A: Bytes, const N: usize> Bytes for [A; N] {
    fn bytes(&self) -> u64 {
        self.iter().map(A::bytes).sum()
    }
}

macro_rules! tuples {
    ($(($($A:ident $k:tt),*))*) => {$(
        impl<$($A: Bytes),*> Bytes for ($($A),*) {
            fn bytes(&self) -> u64 {
                [$(self.$k.bytes()),*].iter().sum()
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

/// A GPU back end that is opened for one workload. The inputs are made by `input_gpu`, so `gpu` has
/// a cold kernel cache and its peak memory is the workload's own.
struct ColdGpu {
    gpu: Cuda,
    input_gpu: Cuda,
    _cache: TempDir,
}

/// Where and how one workload runs.
pub struct Trial {
    pub backend: Backend,
    pub scale: Scale,
    pub steps: Steps,
    cold: Option<ColdGpu>,
    /// For a back end on the host, the inputs and then the first result, which the peers use.
    arrays: RefCell<Vec<Box<dyn Any>>>,
    /// If present, replaces the usual timing of the workload.
    pub custom_timer: Option<CustomTimer>,
}

/// Takes a workload's inputs and first result, and a call of the workload. Returns that call's
/// milliseconds.
pub type CustomTimer = Box<dyn Fn(&[Box<dyn Any>], &dyn Fn() -> Result<()>) -> Outcome<f64>>;

impl Trial {
    /// On a back end that has no device memory.
    pub fn on_host(backend: Backend, scale: Scale, steps: Steps) -> Trial {
        Trial { backend, scale, steps, cold: None, arrays: RefCell::default(), custom_timer: None }
    }

    /// On the device of `input_gpu`, which computes the inputs.
    pub fn on_gpu(input_gpu: &Cuda, scale: Scale, steps: Steps) -> Outcome<Trial> {
        let cache = tempfile::tempdir()?;
        let gpu = Cuda::builder().device(input_gpu.ordinal()).cache_dir(cache.path()).build()?;
        let cold = ColdGpu { gpu: gpu.clone(), input_gpu: input_gpu.clone(), _cache: cache };
        Ok(Trial {
            backend: gpu.into(),
            scale,
            steps,
            cold: Some(cold),
            arrays: RefCell::default(),
            custom_timer: None,
        })
    }

    fn gpu(&self) -> Option<&Cuda> {
        self.cold.as_ref().map(|cold| &cold.gpu)
    }

    /// Keeps an input or a result for peers on the host.
    pub fn note(&self, arrays: impl Any) {
        if self.cold.is_none() {
            self.arrays.borrow_mut().push(Box::new(arrays));
        }
    }

    /// Computes an array, and leaves it on the host alone.
    pub fn compute<T: Elt, D: Dim>(&self, array: Acc<T, D>) -> Result<Array<T, D>> {
        let Some(ColdGpu { input_gpu, .. }) = &self.cold else { return self.backend.run(array) };
        let array = input_gpu.run(array)?;
        input_gpu.release(&array).map(|()| array)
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
            FirstCall { seconds: start.elapsed().as_secs_f64(), inputs, outputs: result.bytes() };
        if self.steps.checks {
            check(&result)?;
        }
        self.note(result);
        let again = || call(&function).map(drop);
        self.finish(first, &|| milliseconds(&self.backend, again), &again)
    }

    /// Times and profiles the workload after its first call, whose result must have been dropped.
    pub fn finish(
        &self,
        FirstCall { seconds, inputs, outputs }: FirstCall,
        time: &dyn Fn() -> Outcome<f64>,
        call: &dyn Fn() -> Result<()>,
    ) -> Outcome<Report> {
        let milliseconds = match &self.custom_timer {
            Some(custom_timer) => custom_timer(&self.arrays.borrow(), call)?,
            None if self.steps.times => time()?,
            None => 1e3 * seconds,
        };
        // The peak is read after the timing, since later calls may run as a CUDA graph, which holds
        // more memory.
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

/// The time of the first call, and the bytes of its inputs and outputs.
#[derive(Debug)]
pub struct FirstCall {
    pub seconds: f64,
    pub inputs: u64,
    pub outputs: u64,
}
