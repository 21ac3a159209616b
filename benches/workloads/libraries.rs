//! Times `matmul` and `fft` beside bare calls of cuBLAS and cuFFT on the same arrays.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use accel::*;
use libloading::Library;
use num_complex::Complex32;

use crate::measure::{Outcome, median, milliseconds, verdict};
use crate::programs::M;

const MAX_RATIO: f64 = 1.05;

type Pointer = *mut c_void;
#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    Pointer, c_int, c_int, c_int, c_int, c_int,
    *const f32, u64, c_int, u64, c_int, *const f32, u64, c_int,
) -> c_int;
#[rustfmt::skip]
type PlanMany = unsafe extern "C" fn(
    *mut c_int, c_int, *mut c_int, Pointer, c_int, c_int, Pointer, c_int, c_int, c_int, c_int,
) -> c_int;

/// Queues the library's own work.
type Bare = Box<dyn Fn() -> c_int>;

fn succeeded(status: c_int) -> Outcome<()> {
    if status == 0 { Ok(()) } else { Err(format!("a library gave the status {status}").into()) }
}

/// The library that accel uses, which stays loaded.
fn library(subject: &str) -> Outcome<&'static Library> {
    let finding = doctor().findings.into_iter().find(|finding| finding.subject == subject);
    let text = finding.ok_or("no such finding")?.text;
    // SAFETY: accel has loaded this file already.
    Ok(Box::leak(Box::new(unsafe { Library::new(text.strip_prefix("from ").ok_or(&*text)?) }?)))
}

/// `c = a * b`, for square matrices.
fn bare_product(gpu: &Cuda, side: c_int, [a, b, c]: [u64; 3]) -> Outcome<Bare> {
    let (blas, mut handle) = (library("cuBLAS")?, null_mut());
    // SAFETY: the types are those of `cublas_api.h`, and the caller keeps the matrices there.
    unsafe {
        succeeded(blas.get::<unsafe extern "C" fn(*mut Pointer) -> c_int>("cublasCreate_v2")?(
            &mut handle,
        ))?;
        let set_stream =
            blas.get::<unsafe extern "C" fn(Pointer, Pointer) -> c_int>("cublasSetStream_v2")?;
        succeeded(set_stream(handle, gpu.raw_stream()))?;
        let sgemm = *blas.get::<Sgemm>("cublasSgemm_v2")?;
        Ok(Box::new(move || {
            sgemm(handle, 0, 0, side, side, side, &1.0, b, side, a, side, &0.0, c, side)
        }))
    }
}

/// A batch of forward transforms.
fn bare_transform(
    gpu: &Cuda,
    batch: c_int,
    extents: &mut [c_int],
    [from, to]: [u64; 2],
) -> Outcome<Bare> {
    const SINGLE: c_int = 0x29;
    let (fft, mut plan, rank, none) = (library("cuFFT")?, 0, extents.len() as c_int, null_mut());
    // SAFETY: the types are those of `cufft.h`, and the caller keeps the arrays there.
    unsafe {
        let make = fft.get::<PlanMany>("cufftPlanMany")?;
        succeeded(make(
            &mut plan,
            rank,
            extents.as_mut_ptr(),
            none,
            1,
            0,
            none,
            1,
            0,
            SINGLE,
            batch,
        ))?;
        let set_stream =
            fft.get::<unsafe extern "C" fn(c_int, Pointer) -> c_int>("cufftSetStream")?;
        succeeded(set_stream(plan, gpu.raw_stream()))?;
        let execute =
            *fft.get::<unsafe extern "C" fn(c_int, u64, u64, c_int) -> c_int>("cufftExecC2C")?;
        Ok(Box::new(move || execute(plan, from, to, -1)))
    }
}

/// Prints a row of the table, and returns its problems. `bare` receives the addresses of the input
/// and of the output buffer.
fn row<T: Num>(
    [gpu, without]: [&Cuda; 2],
    name: &str,
    input: Acc<T, Dim2>,
    program: fn(M<T>) -> M<T>,
    size: fn(Exp<T>) -> Exp<f32>,
    bare: impl FnOnce(u64, u64) -> Outcome<Bare>,
) -> Outcome<Vec<String>> {
    let (xs, function) = (gpu.run(input)?, gpu.run1(program)?);
    let (ours, profile) = gpu.profile(|| function.call(&xs))?;
    let (ours, ran) =
        (ours?, Vec::from_iter(profile.kernels.into_iter().map(|kernel| kernel.name)));
    let (from, mut made) = (gpu.borrow(&xs)?, None);
    // SAFETY: the library writes every element, on accel's stream. Later calls write the same again.
    let theirs: Matrix<T> = unsafe {
        gpu.initialize(xs.shape(), |to| succeeded(made.insert(bare(from.address(), to)?)()))
    }?;
    let bare = made.ok_or("the array is empty")?;

    // The GPU's clock rate drops as it warms up, so the two measurements alternate.
    let mut times = [0.0; 2];
    let ratio = median(|| {
        let queued = || gpu.with_context(|| assert_eq!(bare(), 0));
        times = [milliseconds(gpu, || function.call(&xs))?, milliseconds(gpu, queued)?];
        Ok(times[0] / times[1])
    })?;
    let fallback = without.run1(program)?;
    let slow = fallback.call(&xs)?;
    without.synchronize()?;
    let start = std::time::Instant::now();
    fallback.call(&xs).and_then(|_| without.synchronize())?;
    let ([time, own], fallback_time) = (times, 1e3 * start.elapsed().as_secs_f64());
    println!(
        "| {name} | {time:.3} | {own:.3} | {ratio:.3} | {} | {fallback_time:.1} |",
        ran.join(", ")
    );

    let mut problems = Vec::new();
    for (whose, result) in [("accel's", ours), ("the fallback's", slow)] {
        let gap = (use_(result) - use_(&theirs)).map(size).maximum_all()
            / map(size, &theirs).maximum_all();
        let gap = gpu.run(gap)?.item()?;
        problems.extend(
            (!(0.0..1e-4).contains(&gap))
                .then(|| format!("{name}: {whose} result is off by {gap}")),
        );
    }
    problems.extend((ratio > MAX_RATIO).then(|| format!("{name} takes {ratio:.3} times as long")));
    let is_library = matches!(&ran[..], [only] if only.starts_with("cu"));
    problems.extend((!is_library).then(|| format!("{name} ran {ran:?}")));
    Ok(problems)
}

pub fn report() -> Outcome<()> {
    let (gpu, without) = (&Cuda::new(0)?, &Cuda::builder().device(0).libraries(false).build()?);
    let noise = |seed: u64, side: usize| Random::new(seed).normals::<f32, _>([side, side]);
    let signal = || zip_with(complex, noise(1, 8192), noise(2, 8192));
    println!("| Program | accel (ms) | Library (ms) | Ratio | In the profile | Fallback (ms) |");
    println!("|---|---|---|---|---|---|");
    let (both, norm) = ([gpu, without], Exp::<Complex32>::norm);
    let mut problems = row(
        both,
        "`matmul`, 4096²",
        noise(1, 4096),
        |m| m.matmul(&m),
        Exp::abs,
        |m, to| bare_product(gpu, 4096, [m, m, to]),
    )?;
    problems.extend(row(
        both,
        "`fft`, 8192 rows of 8192",
        signal(),
        |m| m.fft(),
        norm,
        |from, to| bare_transform(gpu, 8192, &mut [8192], [from, to]),
    )?);
    problems.extend(row(
        both,
        "`fft2`, 8192²",
        signal(),
        |m| m.fft2(),
        norm,
        |from, to| bare_transform(gpu, 1, &mut [8192, 8192], [from, to]),
    )?);
    verdict(problems)
}
