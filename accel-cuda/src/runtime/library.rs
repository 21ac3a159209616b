//! Holds a context's state of NVIDIA's libraries, and runs Fourier transforms with cuFFT. Matrix
//! products are in `matmul`. All library calls go on the compute stream.
//!
//! If a library is missing or declines the call, the process gets one warning, and the executor
//! runs the operation's fallback instead.

use std::sync::{Arc, Once, OnceLock};

use accel_ir::error::{Result, Site, internal};
use accel_ir::{Library, Type};
use accel_runtime::array::{Column, RawArray};
use accel_runtime::cache::Lru;
use accel_runtime::exec::Device;
use accel_runtime::settings::{Synchrony, Topic, warn};
use parking_lot::Mutex;

use super::context::Context;
use super::queue::Label;
use super::{Allocation, Gpu};
use crate::libraries::{Blas, BlasHandle, Fft, FftPlan, OrDeclined, Search, Transform};

/// The number of cuFFT plans that are cached. Each holds tables in device memory.
const KEPT_PLANS: usize = 16;

/// The library state of a context. Each part is created when it is first needed.
#[derive(Debug)]
pub(super) struct Libraries {
    pub search: Search,
    pub blas: OnceLock<Option<Blas>>,
    pub handle: Mutex<Option<Owned<BlasHandle>>>,
    fft: OnceLock<Option<Fft>>,
    plans: Mutex<Lru<Transform, Arc<Owned<FftPlan>>>>,
}

/// An object of a library, destroyed in its context after the work that uses it.
#[derive(Debug)]
pub(super) struct Owned<T>(pub Arc<Context>, pub Mutex<Option<T>>);

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        let Owned(context, object) = self;
        context.finalize(|driver| {
            let _object = object.get_mut().take();
            driver.synchronize(context.stream)
        });
        // If the context could not be made current, the object can only be leaked.
        std::mem::forget(object.get_mut().take());
    }
}

impl Libraries {
    pub fn new(search: Search) -> Libraries {
        let plans = Mutex::new(Lru::new(KEPT_PLANS));
        Libraries {
            search,
            blas: OnceLock::new(),
            fft: OnceLock::new(),
            handle: Mutex::default(),
            plans,
        }
    }

    /// Frees all device memory that the libraries hold.
    pub fn clear(&self) {
        let _handle = self.handle.lock().take();
        let _plans = std::mem::replace(&mut *self.plans.lock(), Lru::new(KEPT_PLANS));
    }
}

/// The library, or `None` after one warning for the process.
pub(super) fn or_warn<T>(found: Result<Option<T>>, function: &str, warning: &Once) -> Option<T> {
    found.unwrap_or_else(|why| {
        warning.call_once(|| warn(format_args!("{function} will be slow, since there is {why}")));
        None
    })
}

/// The library's result, or `None` if it declined, after one warning for the process.
pub(super) fn or_warn_declined<T>(
    answer: OrDeclined<T>,
    function: &str,
    warning: &Once,
) -> Option<T> {
    let say = |why: &String| warn(format_args!("{function} will be slow, since {why}"));
    answer.inspect_err(|why| warning.call_once(|| say(why))).ok()
}

/// Gives `None` if the fallback must run.
pub(super) fn call(
    gpu: &Gpu,
    function: Library,
    site: Site,
    args: &[RawArray],
) -> Result<Option<RawArray>> {
    match (function, args) {
        _ if args.iter().any(|array| array.count() == 0) => Ok(None),
        (Library::Fft { axes, is_inverse }, [xs]) => transform(gpu, site, xs, axes, is_inverse),
        _ => Err(internal("a library's function has the wrong arguments")),
    }
}

fn transform(
    gpu: &Gpu,
    site: Site,
    xs: &RawArray,
    axes: usize,
    is_inverse: bool,
) -> Result<Option<RawArray>> {
    static WARNING: Once = Once::new();
    let Gpu { libraries, context, .. } = gpu;
    let (batch, extents) = xs.shape.split_at(xs.shape.len() - axes);
    // An axis of one element transforms to itself.
    let extents = Vec::from_iter(extents.iter().map(|&n| n as i64).filter(|&n| n > 1));
    if extents.is_empty() {
        return Ok(Some(xs.clone()));
    }
    let find = || or_warn(Fft::find(&libraries.search), "fft", &WARNING);
    let Some(fft) = libraries.fft.get_or_init(find) else { return Ok(None) };

    let transform = Transform {
        ty: xs.columns[0].ty(),
        batch: batch.iter().product::<usize>() as i64,
        extents,
    };
    let known = libraries.plans.lock().get(&transform);
    let plan = match known {
        Some(plan) => plan,
        None => {
            let plan = context.making_room(|| fft.plan(&transform, context.stream))?;
            let plan =
                Arc::new(Owned(context.clone(), or_warn_declined(plan, "fft", &WARNING).into()));
            let _evicted = libraries.plans.lock().insert(transform, plan.clone());
            plan
        }
    };
    let from = gpu.to_device(&xs.columns[0])?;
    let Some(plan) = &mut *plan.1.lock() else { return Ok(None) };
    let work = (plan.work_bytes > 0).then(|| gpu.allocate(plan.work_bytes)).transpose()?;
    let ty = xs.columns[0].ty();
    let result = queue(gpu, "cufftExec", site, ty, xs.count(), &xs.shape, |to| {
        let work = work.as_ref().map(|work| work.address);
        Ok(or_warn_declined(plan.run(from.address, to.address, work, is_inverse)?, "fft", &WARNING)
            .is_some())
    })?;
    Ok(result.map(|buffer| {
        let column = Column::on_device(ty, xs.count(), Arc::new(buffer));
        RawArray { shape: xs.shape.clone(), columns: [column].into_iter().collect() }
    }))
}

/// Allocates a result of `shape`, and has `call` write it from `read` elements of the same type.
/// Returns `None` if `call` declines.
pub(super) fn queue(
    gpu: &Gpu,
    name: &str,
    site: Site,
    ty: Type,
    read: usize,
    shape: &[usize],
    mut call: impl FnMut(&Allocation) -> Result<bool>,
) -> Result<Option<Allocation>> {
    let (context, len) = (&gpu.context, shape.iter().product::<usize>());
    let to = gpu.allocate(len.saturating_mul(ty.bytes()).min(isize::MAX as usize))?;
    let bytes = read * ty.bytes() + to.bytes;
    let label = Label { sites: &[site], bytes: bytes as u64 };
    context.say(Topic::Launch, format_args!("{name} for {shape:?}"));
    let taken = gpu
        .profiler
        .around(context, name, || Ok(context.making_room(|| call(&to))?.then_some((label, ()))))?;
    if context.options.synchrony == Synchrony::Launches {
        context.synchronize()?;
    }
    Ok(taken.map(|()| to))
}
