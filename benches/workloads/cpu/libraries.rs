//! Times `fft` and `matmul` on the CPU, and compares each with a single-threaded call of the crate
//! that implements it.

use accel::*;
use num_complex::Complex64;
use rustfft::FftPlanner;

use crate::measure::{Outcome, milliseconds_interleaved, verdict};

const MAX_RATIO: f64 = 1.5;

/// Returns accel's and the crate's time for a transform, and the largest difference between their
/// results.
fn transform(cpu: &Cpu, rows: usize, len: usize) -> Outcome<([f64; 2], f64)> {
    let noise = |seed: u64| Random::new(seed).normals::<f64, _>([rows, len]);
    let xs = cpu.run(zip_with(complex, noise(1), noise(2)))?;
    let ours = cpu.run1(|xs: Acc<Complex64, Dim2>| xs.fft())?;
    let plan = FftPlanner::new().plan_fft_forward(len);
    let bare = || xs.to_vec().map(|mut items| (plan.process(&mut items), items).1);
    let pairs = ours.call(&xs)?.to_vec()?.into_iter().zip(bare()?);
    let gap = pairs.map(|(a, b)| (a - b).norm()).fold(0.0, f64::max);
    Ok((milliseconds_interleaved([&|| ours.call(&xs).map(drop), &|| bare().map(drop)])?, gap))
}

/// As [`transform`], for a matrix product. The product of `ndarray` is one call of
/// `matrixmultiply`.
fn product(cpu: &Cpu, side: usize) -> Outcome<([f64; 2], f64)> {
    let m = cpu.run(Random::new(1).normals::<f32, _>([side, side]))?;
    let ours = cpu.run1(|m: Acc<f32, Dim2>| m.matmul(&m))?;
    let view = ndarray::ArrayView2::from_shape([side, side], m.as_slice()?)?;
    let pairs = ours.call(&m)?.to_vec()?.into_iter().zip(view.dot(&view));
    let gap = pairs.map(|(a, b)| (a - b).abs().into()).fold(0.0, f64::max);
    let bare = || {
        std::hint::black_box(view.dot(&view));
        Ok(())
    };
    Ok((milliseconds_interleaved([&|| ours.call(&m).map(drop), &bare])?, gap))
}

pub fn report() -> Outcome<()> {
    let cpu = Cpu::new()?;
    let rows = [
        ("`fft` of 250,000, `f64`", transform(&cpu, 1, 250_000)?),
        ("`fft`, 1024 rows of 1024, `f64`", transform(&cpu, 1024, 1024)?),
        ("`matmul`, 1024², `f32`", product(&cpu, 1024)?),
    ];
    println!("| Program | accel (ms) | The crate on one thread (ms) |\n|---|---|---|");
    let mut problems = Vec::new();
    for (name, ([ours, bare], gap)) in rows {
        println!("| {name} | {ours:.2} | {bare:.2} |");
        problems.extend((gap > 1e-3).then(|| format!("{name} is off by {gap}")));
        problems.extend((ours > MAX_RATIO * bare).then(|| format!("{name} is too slow")));
    }
    verdict(problems)
}
