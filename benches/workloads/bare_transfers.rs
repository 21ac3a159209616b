//! Times transfers between the host and the GPU through the driver alone. No stream of accel calls
//! can be faster than these.
#![allow(unsafe_code)]

use std::time::Instant;

use accel::*;
use cudarc::driver::result::{self, stream};

use crate::measure::{Outcome, median};

/// The milliseconds that it takes to upload `inputs`, which are pinned, while as many bytes come down.
pub fn both_ways(gpu: &Cuda, inputs: &[Vector<f32>]) -> Outcome<f64> {
    let len = inputs[0].len();
    let mut landing = vec![1.0f32; len];
    let [target, source] = [0.0f32, 1.0].map(|x| gpu.borrow(&gpu.run(fill([len], x))?));
    let (target, source) = (target?, source?);
    gpu.synchronize()?;
    // SAFETY: all memory is `len` floats long and outlives the copies, and no array shares `target`.
    gpu.with_context(|| unsafe {
        let start = landing.as_mut_ptr().cast();
        cudarc::driver::sys::cuMemHostRegister_v2(start, size_of_val(&landing[..]), 0).result()?;
        let up = stream::create(stream::StreamKind::NonBlocking)?;
        let down = stream::create(stream::StreamKind::NonBlocking)?;
        let time = median(|| {
            let start = Instant::now();
            for xs in inputs {
                result::memcpy_htod_async(target.address(), xs.as_slice()?, up)?;
                result::memcpy_dtoh_async(&mut landing, source.address(), down)?;
            }
            [up, down].into_iter().try_for_each(|one| stream::synchronize(one))?;
            Ok(1e3 * start.elapsed().as_secs_f64())
        });
        [up, down].into_iter().try_for_each(|one| stream::destroy(one))?;
        cudarc::driver::sys::cuMemHostUnregister(start).result()?;
        time
    })?
}
