//! Times the runtime itself: first results, repeated runs, streams and loops. It needs no peer.

use std::time::Instant;

use accel::*;

use crate::cases::uniform;
use crate::measure::{Outcome, in_new_process, median, milliseconds};
use crate::programs::{self, V};

/// The flag that makes this binary time its first result and print the time.
pub const FIRST_RESULT: &str = "--first-result";

fn timed<T>(job: impl FnOnce() -> Result<T>) -> Outcome<f64> {
    let start = Instant::now();
    job()?;
    Ok(1e3 * start.elapsed().as_secs_f64())
}

pub fn first_result() -> Outcome<()> {
    let (gpu, xs) = (Cuda::new(0)?, Vector::from(vec![1.0f32; 1 << 20]));
    println!("{}", timed(|| gpu.run(programs::dot(use_(&xs), use_(&xs)))?.item())?);
    Ok(())
}

/// The time to the first result in a new process whose kernel cache is `folder`.
fn with_cache(folder: &std::path::Path) -> Outcome<f64> {
    in_new_process(|command| command.arg(FIRST_RESULT).env("ACCEL_CACHE_DIR", folder))
}

/// What a `run` costs beyond a `call`, in microseconds.
fn repeated_run(gpu: &Cuda) -> Outcome<f64> {
    let (x, y) = (uniform(gpu, 1024, 1, 0.0, 1.0)?, uniform(gpu, 1024, 2, 0.0, 1.0)?);
    let function = gpu.run1(programs::dot)?;
    let run = milliseconds(gpu, || gpu.run(programs::dot(use_(&x), use_(&y)))?.item())?;
    Ok(1e3 * (run - milliseconds(gpu, || function.call((&x, &y))?.item())?))
}

/// The times of a loop of `call`, of `stream` and of the bare transfers, over 64 pinned inputs of 64 MiB.
fn streaming(gpu: &Cuda) -> Outcome<[f64; 3]> {
    let inputs: Vec<_> = (0..64).map(|k| Vector::from(vec![k as f32; 1 << 24])).collect();
    inputs.iter().try_for_each(|xs| gpu.pin(xs))?;
    let function = gpu.run1(|xs: V| xs * 2.0 + 1.0)?;
    let time = |is_stream: bool| {
        median(|| {
            inputs.iter().try_for_each(|xs| gpu.release(xs))?;
            let last = |ys: Result<Vector<f32>>| Ok(ys?.as_slice()?[(1 << 24) - 1]);
            let start = Instant::now();
            let sum: Result<f32> = match is_stream {
                true => function.stream(&inputs).map(last).sum(),
                false => inputs.iter().map(|xs| last(function.call(xs))).sum(),
            };
            let time = 1e3 * start.elapsed().as_secs_f64();
            if sum? == 64.0 * 64.0 { Ok(time) } else { Err("a streamed result is wrong".into()) }
        })
    };
    Ok([time(false)?, time(true)?, crate::bare_transfers::both_ways(gpu, &inputs)?])
}

/// For 1 GiB of structs, in GB/s: laying them out as columns, uploading those, downloading a result,
/// and turning that into structs.
fn layout(gpu: &Cuda) -> Outcome<[f64; 4]> {
    let items: Vec<(f32, f32, i64)> = (0..1 << 26).map(|k| (k as f32, 1.0, k)).collect();
    let function = gpu.run1(|xs: V<(f32, f32, i64)>| xs.map(|(x, y, k)| (y, x, k + 1)))?;
    let mut times = Vec::new();
    for _ in 0..5 {
        let (copy, mut columns, mut back) = (items.clone(), None, Vec::new());
        // Freeing the caller's vector takes as long as the conversion but is a cost of any vector,
        // so it is timed separately and subtracted.
        let unmapped = items.clone();
        let unmapping = timed(|| {
            drop(unmapped);
            Ok(())
        })?;
        let split = timed(|| Ok(columns.replace(Vector::from(copy))))? - unmapping;
        let xs = columns.ok_or("no columns")?;
        let (up, ys) = (timed(|| gpu.upload(&xs))?, function.call(&xs)?);
        let down = timed(|| ys.download())?;
        times.push([split, up, down, timed(|| ys.to_vec().map(|items| back = items))?]);
        if back[12345] != (1.0, 12345.0, 12346) {
            return Err("a struct came back wrong".into());
        }
    }
    Ok(std::array::from_fn(|k| {
        times.sort_by(|a, b| a[k].total_cmp(&b[k]));
        f64::from(1 << 30) / times[2][k] / 1e6
    }))
}

/// The time of `relax`, and how many of its iterations the device ran by itself.
fn relax(gpu: &Cuda) -> Outcome<(f64, u64)> {
    let plate = uniform(gpu, 512 * 512, 1, 0.0, 1.0)?.reshape([512, 512])?;
    let (function, before) = (gpu.run1(programs::relax)?, gpu.counters().device_rounds);
    let relaxed = function.call(&plate)?;
    let iterations = gpu.counters().device_rounds - before;
    let (by_host, _) = gpu.profile(|| function.call(&plate))?;
    if relaxed.as_slice()? != by_host?.as_slice()? {
        return Err("relax differs between the device's loop and the host's".into());
    }
    Ok((milliseconds(gpu, || function.call(&plate))?, iterations))
}

pub fn report() -> Outcome<()> {
    let cold = median(|| with_cache(tempfile::tempdir()?.path()))?;
    let folder = tempfile::tempdir()?;
    with_cache(folder.path())?;
    let warm = median(|| with_cache(folder.path()))?;
    let gpu = Cuda::new(0)?;
    let (extra, (looped, iterations)) = (repeated_run(&gpu)?, relax(&gpu)?);
    let [called, streamed, bare] = streaming(&gpu)?;
    let [split, up, down, join] = layout(&gpu)?;
    let gain = called / streamed;
    let rows = [
        ("First result of `dot`, cold cache", format!("{cold:.0} ms"), "150 ms", cold <= 150.0),
        ("The same, warm cache", format!("{warm:.1} ms"), "15 ms", warm <= 15.0),
        ("A repeated `run` beyond a `call`", format!("{extra:.1} µs"), "30 µs", extra <= 30.0),
        (
            "`stream` against a loop of `call`",
            format!("{streamed:.0} ms against {called:.0} ms: {gain:.2} times"),
            "1.4 times",
            gain >= 1.4,
        ),
        (
            "`relax`",
            format!("{looped:.1} ms, {iterations} of 1000 rounds on the device"),
            "1000 rounds",
            iterations == 1000,
        ),
    ];
    println!(
        "GB/s: to columns {split:.1}, upload {up:.1}, download {down:.1}, to structs {join:.1}\n"
    );
    println!("The stream's transfers alone take the driver {bare:.0} ms.\n");
    println!("| What | Measured | Bound |\n|---|---|---|");
    rows.iter().for_each(|(what, value, bound, _)| println!("| {what} | {value} | {bound} |"));
    if rows.iter().all(|row| row.3) { Ok(()) } else { Err("a bound is not met".into()) }
}
