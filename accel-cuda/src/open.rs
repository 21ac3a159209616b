//! Lists the machine's GPUs, and opens them with the real driver and NVRTC.
//!
//! Equal requests share one [`Gpu`] while it is alive, unless they ask for a new or an adopted
//! context. GPUs also share the cache of compiled kernels.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use accel_ir::error::{Result, error};
use accel_runtime::cache::Cache;
use accel_runtime::settings::Settings;
use parking_lot::Mutex;

use crate::card::choose;
use crate::driver::{Driver, NvidiaDriver, Properties, Unusable};
use crate::libraries::Search;
use crate::nvrtc::Nvrtc;
use crate::runtime::{Adopted, Gpu, Options};
use crate::strategy::Tuning;

/// What a user asks of a GPU.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Request {
    /// The device's ordinal. `None` means the GPU with the highest throughput.
    pub ordinal: Option<usize>,
    /// Whether to make a context instead of using the primary one.
    pub has_own_context: bool,
    /// An existing context to use instead of a new one or the primary one. It decides the device.
    pub adopted: Option<Adopted>,
    /// Whether a thread sleeps while it waits.
    pub sleeps: bool,
    /// Whether kernels may trade accuracy for speed.
    pub is_fast_math: bool,
    /// All other settings.
    pub settings: Settings,
}

/// What the GPUs of a process share.
struct Shared {
    /// The most recently used kernel cache, with its folder and size limit. Sharing it means that a
    /// kernel is compiled once for all contexts.
    cache: Option<(Option<PathBuf>, u64, Arc<Cache>)>,
    /// The open GPUs, so that an equal request finds the arrays and modules that are already
    /// loaded.
    gpus: Vec<(Request, Weak<Gpu>)>,
}

static SHARED: Mutex<Shared> = Mutex::new(Shared { cache: None, gpus: Vec::new() });

/// The GPUs of this machine.
pub fn devices() -> Result<Vec<Properties>> {
    match NvidiaDriver::load() {
        Ok(driver) => driver.devices(),
        Err(unusable) if unusable.is_absent => Ok(Vec::new()),
        Err(unusable) => Err(unusable.error),
    }
}

/// Whether the machine seems to have a GPU, whether or not that can be used.
pub fn has_gpu() -> bool {
    !devices().is_ok_and(|devices| devices.is_empty())
}

/// Opens a GPU.
///
/// The error for a missing driver or NVRTC lists what was tried, and how to mend it.
pub fn open(mut request: Request) -> Result<Arc<Gpu>> {
    let chosen = request.settings.nvrtc.as_deref();
    let mut driver = NvidiaDriver::load().map_err(|Unusable { error: no_driver, .. }| {
        // Report a missing NVRTC too, so that the user can fix both problems at once.
        match Nvrtc::find(chosen, u32::MAX, u32::MAX) {
            Ok(_) => no_driver,
            Err(no_nvrtc) => {
                error(no_driver.kind(), format!("{no_driver}\nThere is also {no_nvrtc}"))
            }
        }
    })?;
    let devices = driver.devices()?;
    let adopted = request.adopted.as_ref().map(|adopted| driver.ordinal_of(adopted.handle));
    let ordinal = choose(&devices, adopted.transpose()?.or(request.ordinal))?;
    let (device, newest_major) =
        (&devices[ordinal], devices[ordinal].newest_major(driver.major_version()));
    (request.ordinal, driver.sleeps) = (Some(ordinal), request.sleeps);

    let mut shared = SHARED.lock();
    shared.gpus.retain(|(_, gpu)| gpu.strong_count() > 0);
    let mut same = shared.gpus.iter().filter(|(known, _)| *known == request);
    if let Some(gpu) = same.find_map(|(_, gpu)| gpu.upgrade()).filter(|_| !request.has_own_context)
    {
        return Ok(gpu);
    }
    let nvrtc = Nvrtc::find(chosen, device.architecture, newest_major)?;
    let nvrtc = if request.is_fast_math { nvrtc.with_fast_math() } else { nvrtc };
    let settings @ Settings { cache_dir, cache_limit, .. } = &request.settings;
    shared.cache.take_if(|(folder, limit, _)| folder != cache_dir || limit != cache_limit);
    let fresh = || (cache_dir.clone(), *cache_limit, Arc::new(Cache::new(settings)));
    let cache = shared.cache.get_or_insert_with(fresh).2.clone();
    let options = Options {
        ordinal,
        has_own_context: request.has_own_context,
        memory_limit: settings.memory_limit,
        synchrony: settings.synchrony,
        tuning: Tuning::for_card(device),
        checks: settings.checks,
        log: settings.log,
    };
    let libraries = Search { places: settings.libraries.clone(), newest_major };
    let adopted = request.adopted.clone();
    let gpu =
        Arc::new(Gpu::open(Arc::new(driver), Arc::new(nvrtc), cache, options, adopted, libraries)?);
    // The list would keep an adopted context alive.
    if request.adopted.is_none() {
        shared.gpus.push((request, Arc::downgrade(&gpu)));
    }
    Ok(gpu)
}
