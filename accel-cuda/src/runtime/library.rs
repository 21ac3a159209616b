//! Runs matrix products with cuBLAS and Fourier transforms with cuFFT, on the compute stream.
//!
//! If a library is missing or declines the call, the process gets one warning, and the executor
//! runs the operation's fallback instead.

use std::sync::{Arc, Once, OnceLock};

use accel_ir::Library;
use accel_ir::error::{Result, Site, internal};
use accel_runtime::array::{Column, RawArray};
use accel_runtime::cache::Lru;
use accel_runtime::exec::Device;
use accel_runtime::settings::{Synchrony, Topic, warn};
use parking_lot::Mutex;

use super::context::Context;
use super::queue::Label;
use super::{Allocation, Gpu};
use crate::libraries::{Blas, BlasHandle, Fft, FftPlan, GemmShape, OrDeclined, Search, Transform};

/// The number of cuFFT plans that are cached. Each holds tables in device memory.
const KEPT_PLANS: usize = 16;

/// The library state of a context. Each part is created when it is first needed.
#[derive(Debug)]
pub(super) struct Libraries {
    search: Search,
    blas: OnceLock<Option<Blas>>,
    fft: OnceLock<Option<Fft>>,
    handle: Mutex<Option<Owned<BlasHandle>>>,
    plans: Mutex<Lru<Transform, Arc<Owned<FftPlan>>>>,
}

/// An object of a library, destroyed in its context after the work that uses it.
#[derive(Debug)]
struct Owned<T>(Arc<Context>, Mutex<Option<T>>);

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
fn or_warn<T>(found: Result<Option<T>>, function: &str, warning: &Once) -> Option<T> {
    found.unwrap_or_else(|why| {
        warning.call_once(|| warn(format_args!("{function} will be slow, since there is {why}")));
        None
    })
}

/// The library's result, or `None` if it declined, after one warning for the process.
fn or_warn_declined<T>(answer: OrDeclined<T>, function: &str, warning: &Once) -> Option<T> {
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
        (Library::Matmul, [a, b]) => multiply(gpu, site, a, b),
        (Library::Fft { axes, is_inverse }, [xs]) => transform(gpu, site, xs, axes, is_inverse),
        _ => Err(internal("a library's function has the wrong arguments")),
    }
}

fn multiply(gpu: &Gpu, site: Site, a: &RawArray, b: &RawArray) -> Result<Option<RawArray>> {
    static WARNING: Once = Once::new();
    let (Gpu { libraries, context, .. }, ty) = (gpu, a.columns[0].ty());
    let ([batch @ .., m, k], &[.., n]) = (&a.shape[..], &b.shape[..]) else { return Ok(None) };
    let extents = [batch.iter().product(), *m, *k, n].map(i32::try_from);
    let [Ok(count), Ok(rows), Ok(inner), Ok(columns)] = extents else { return Ok(None) };
    let product = GemmShape { ty, batch: count, m: rows, k: inner, n: columns };
    let find = || or_warn(Blas::find(&libraries.search), "matmul", &WARNING);
    let Some(blas) = libraries.blas.get_or_init(find) else { return Ok(None) };

    let operands = [gpu.to_device(&a.columns[0])?, gpu.to_device(&b.columns[0])?];
    let shape = [batch, &[*m, n]].concat();
    let mut held = libraries.handle.lock();
    if held.is_none() {
        let handle = context.making_room(|| blas.handle(context.stream))?;
        *held = Some(Owned(context.clone(), or_warn_declined(handle, "matmul", &WARNING).into()));
    }
    let Some(handle) = held.as_mut().and_then(|owned| owned.1.get_mut().as_mut()) else {
        return Ok(None);
    };
    queue(gpu, "cublasGemmEx", site, [a, b], &shape, |to| {
        let addresses = [operands[0].address, operands[1].address, to.address];
        Ok(or_warn_declined(handle.multiply(product, addresses)?, "matmul", &WARNING).is_some())
    })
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
    queue(gpu, "cufftExec", site, [xs], &xs.shape, |to| {
        let work = work.as_ref().map(|work| work.address);
        Ok(or_warn_declined(plan.run(from.address, to.address, work, is_inverse)?, "fft", &WARNING)
            .is_some())
    })
}

/// Allocates a result with the element type of `args`, and has `call` write it. Returns `None` if
/// `call` declines.
fn queue<const N: usize>(
    gpu: &Gpu,
    name: &str,
    site: Site,
    args: [&RawArray; N],
    shape: &[usize],
    mut call: impl FnMut(&Allocation) -> Result<bool>,
) -> Result<Option<RawArray>> {
    let (context, ty, len) =
        (&gpu.context, args[0].columns[0].ty(), shape.iter().product::<usize>());
    let to = gpu.allocate(len.saturating_mul(ty.bytes()).min(isize::MAX as usize))?;
    let bytes = args.iter().map(|array| array.columns[0].bytes()).sum::<usize>() + to.bytes;
    let label = Label { sites: &[site], bytes: bytes as u64 };
    context.say(Topic::Launch, format_args!("{name} for {shape:?}"));
    let taken = gpu
        .profiler
        .around(context, name, || Ok(context.making_room(|| call(&to))?.then_some((label, ()))))?;
    if context.options.synchrony == Synchrony::Launches {
        context.synchronize()?;
    }
    let column = Column::on_device(ty, len, Arc::new(to));
    Ok(taken.map(|()| RawArray { shape: shape.into(), columns: [column].into_iter().collect() }))
}
