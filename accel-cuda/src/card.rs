//! Decides from the attributes of a GPU whether accel can use it, which versions of CUDA work with
//! it, and which of several GPUs is the default.

use accel_ir::error::{ErrorKind, Result, error};
use accel_ir::text::commas;

use crate::driver::Properties;

/// Volta, the first architecture with independent thread scheduling. Locks and scans need the lanes
/// of a warp to be able to wait for each other.
const OLDEST_ARCHITECTURE: u32 = 70;
/// Turing. CUDA 13 has no code for older cards.
const OLDEST_FOR_CUDA_13: u32 = 75;

impl Properties {
    /// Fails with the reason if accel cannot run on this card.
    pub fn require_supported(&self) -> Result<()> {
        if self.architecture >= OLDEST_ARCHITECTURE {
            return Ok(());
        }
        let (name, major, minor) = (&self.name, self.architecture / 10, self.architecture % 10);
        let what = format!(
            "{name} has compute capability {major}.{minor}, and accel needs 7.0 (Volta) or later"
        );
        Err(error(ErrorKind::Unavailable, what))
    }

    /// The newest major version of NVRTC and the libraries that works with this card and a driver.
    pub fn newest_major(&self, of_driver: u32) -> u32 {
        if self.architecture < OLDEST_FOR_CUDA_13 { of_driver.min(12) } else { of_driver }
    }

    /// The peak number of `f32` instructions in a millisecond.
    fn throughput(&self) -> u64 {
        let cores = if matches!(self.architecture, 60 | 70..=80) { 64 } else { 128 };
        cores * u64::from(self.multiprocessors) * u64::from(self.clock_khz)
    }
}

/// The ordinals of the cards that accel can run on.
pub fn supported(devices: &[Properties]) -> Vec<usize> {
    (0..devices.len()).filter(|&n| devices[n].require_supported().is_ok()).collect()
}

/// The ordinal of the GPU that is `wanted`, or else of the supported GPU with the highest
/// throughput.
pub fn choose(devices: &[Properties], wanted: Option<usize>) -> Result<usize> {
    // `max_by_key` takes the last of equal GPUs, so reversing makes the lowest ordinal win.
    let best = supported(devices).into_iter().rev().max_by_key(|&n| devices[n].throughput());
    let ordinal = wanted.or(best).unwrap_or(0);
    let Some(device) = devices.get(ordinal) else {
        let known = devices.iter().enumerate().map(|(n, device)| format!("{n}: {}", device.name));
        let what = format!("there is no GPU {ordinal}; the driver lists [{}]", commas(known));
        return Err(error(ErrorKind::Unavailable, what));
    };
    device.require_supported().map(|()| ordinal)
}
