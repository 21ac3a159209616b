//! Opens a real GPU, from the process's settings.

use std::sync::{Arc, Weak};

use accel_core::cache::Cache;
use accel_core::error::{ErrorKind, Result, error};
use accel_core::settings::Settings;
use accel_core::text::commas;
use parking_lot::Mutex;

use crate::driver::{Driver, Properties, Real, Unusable};
use crate::nvrtc::Nvrtc;
use crate::runtime::Gpu;
use crate::strategy::Tuning;

/// What the GPUs of a process share.
struct Shared {
    /// So that a kernel is compiled once for all contexts. It is made anew if the settings change.
    cache: Option<(Settings, Arc<Cache>)>,
    /// So that opening a device again finds the arrays and the modules that are already there.
    gpus: Vec<(usize, Weak<Gpu>)>,
}

static SHARED: Mutex<Shared> = Mutex::new(Shared { cache: None, gpus: Vec::new() });

/// Whether the machine seems to have a GPU, whether or not that can be used.
pub fn has_gpu() -> bool {
    match Real::load() {
        Ok(driver) => !driver.devices().is_ok_and(|devices| devices.is_empty()),
        Err(unusable) => !unusable.is_absent,
    }
}

/// Opens the GPU with this ordinal, or else the most capable one.
///
/// The error for a missing driver or NVRTC lists what was tried, and how to mend it.
pub fn open(ordinal: Option<usize>) -> Result<Arc<Gpu>> {
    let settings = Settings::from_env()?;
    let chosen = settings.nvrtc.as_deref();
    let driver = Real::load().map_err(|Unusable { error: no_driver, .. }| {
        // Mending one thing only to hear of the next is tiresome.
        match Nvrtc::find(chosen, u32::MAX, u32::MAX) {
            Ok(_) => no_driver,
            Err(no_nvrtc) => {
                error(no_driver.kind(), format!("{no_driver}\nThere is also {no_nvrtc}"))
            }
        }
    })?;
    let devices = driver.devices()?;
    let ordinal = choose(&devices, ordinal)?;

    let mut shared = SHARED.lock();
    shared.gpus.retain(|(_, gpu)| gpu.strong_count() > 0);
    if let Some(gpu) =
        shared.gpus.iter().find_map(|(n, gpu)| gpu.upgrade().filter(|_| *n == ordinal))
    {
        return Ok(gpu);
    }
    let nvrtc = Nvrtc::find(chosen, devices[ordinal].architecture, driver.major_version())?;
    shared.cache.take_if(|(earlier, _)| *earlier != settings);
    let fresh = || (settings.clone(), Arc::new(Cache::new(&settings)));
    let cache = shared.cache.get_or_insert_with(fresh).1.clone();
    let (driver, nvrtc) = (Arc::new(driver), Arc::new(nvrtc));
    let gpu = Arc::new(Gpu::new(driver, ordinal, nvrtc, cache, Tuning::default(), settings.log)?);
    shared.gpus.push((ordinal, Arc::downgrade(&gpu)));
    Ok(gpu)
}

fn choose(devices: &[Properties], wanted: Option<usize>) -> Result<usize> {
    let power = |&n: &usize| (devices[n].architecture, devices[n].multiprocessors);
    // Of equals, `max_by_key` takes the last.
    let best = (0..devices.len()).rev().max_by_key(power);
    wanted.or(best).filter(|&ordinal| ordinal < devices.len()).ok_or_else(|| {
        let known = devices.iter().enumerate().map(|(n, device)| format!("{n}: {}", device.name));
        let (ordinal, known) = (wanted.unwrap_or(0), commas(known));
        error(
            ErrorKind::Unavailable,
            format!("there is no GPU {ordinal}; the driver lists [{known}]"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_the_most_capable_is_the_default() {
        let devices = [(80, 108), (90, 114), (90, 132), (90, 132)].map(|(architecture, count)| {
            Properties { name: format!("sm_{architecture}"), architecture, multiprocessors: count }
        });
        assert_eq!([None, Some(0)].map(|wanted| choose(&devices, wanted).unwrap()), [2, 0]);
        let message = choose(&devices[..2], Some(2)).unwrap_err().to_string();
        assert_eq!(message, "there is no GPU 2; the driver lists [0: sm_80, 1: sm_90]");
    }
}
