//! Times a call in the same way as the peers do.

use std::process::Command;
use std::time::Instant;

use accel::Cuda;

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const BATCHES: usize = 5;
const BATCH_SECONDS: f64 = 0.03;
const MOST_CALLS: f64 = 200.0;

/// The median over five batches of back-to-back calls, each closed by a synchronisation.
pub fn milliseconds<T>(gpu: &Cuda, call: impl Fn() -> accel::Result<T>) -> Outcome<f64> {
    let seconds = |calls: u32| -> Outcome<f64> {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call().map(drop))?;
        gpu.synchronize()?;
        Ok(start.elapsed().as_secs_f64() / f64::from(calls))
    };
    seconds(1)?;
    let calls = (BATCH_SECONDS / seconds(1)?).clamp(1.0, MOST_CALLS) as u32;
    median(|| Ok(1e3 * seconds(calls)?))
}

/// The median of five measurements.
pub fn median(mut measure: impl FnMut() -> Outcome<f64>) -> Outcome<f64> {
    let mut times = (0..BATCHES).map(|_| measure()).collect::<Outcome<Vec<f64>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[BATCHES / 2])
}

/// The number that a new process of this program prints.
pub fn in_new_process(set_up: impl FnOnce(&mut Command) -> &mut Command) -> Outcome<f64> {
    let output = set_up(&mut Command::new(std::env::current_exe()?)).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    text.trim().parse().map_err(|_| String::from_utf8_lossy(&output.stderr).into())
}
