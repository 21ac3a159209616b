//! Tests Fourier transforms against the definition of the DFT, both through the native libraries
//! and through their fallback.

use std::f64::consts::TAU;

use accel::*;
use num_complex::{Complex, Complex64};

use crate::harness::{Suite, Target, cpu_with, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: rows_match_the_definition, planes_match_the_definition);
    tests!(suite.everywhere: large_elements_do_not_overflow);
    tests!(suite.with_cpu: threads_do_not_change_a_transform);
    tests!(suite.on_gpu: cufft_runs_unless_it_is_off);
}

type Signal = Array<Complex64, Dim3>;

fn signal(shape: [usize; 3]) -> Signal {
    let mut random = fastrand::Rng::with_seed(shape[2] as u64);
    // Each part is exact in `f32`.
    let mut part = || f64::from(random.i16(..)) / 32768.0;
    Array::from_fn(shape, |_| Complex::new(part(), part())).unwrap()
}

/// The DFT along one axis, computed from its definition.
fn transformed(xs: &Signal, axis: usize, is_inverse: bool) -> Signal {
    let (n, sign) = (xs.shape()[axis], if is_inverse { TAU } else { -TAU });
    let element = |index: [usize; 3]| {
        let term = |j: usize| {
            let from = std::array::from_fn::<_, 3, _>(|k| if k == axis { j } else { index[k] });
            xs.get(from).unwrap() * Complex::cis(sign * (j * index[axis] % n) as f64 / n as f64)
        };
        (0..n).map(term).sum::<Complex64>() / if is_inverse { n as f64 } else { 1.0 }
    };
    Array::from_fn(xs.shape(), element).unwrap()
}

#[track_caller]
fn assert_close(got: &Signal, want: &Signal, epsilon: f64) {
    assert_eq!(got.shape(), want.shape());
    let pairs = || got.as_slice().unwrap().iter().zip(want.as_slice().unwrap());
    let error = pairs().map(|(a, b)| (a - b).norm_sqr()).sum::<f64>().sqrt();
    let norm = pairs().map(|(_, b)| b.norm_sqr()).sum::<f64>().sqrt();
    assert!(
        error <= 12.0 * epsilon * norm,
        "{} epsilon in {:?}",
        error / norm / epsilon,
        got.shape()
    );
}

fn rows_match_the_definition(on: &Target) {
    let forward = on.run1(|xs: Acc<Complex64, Dim3>| xs.fft()).unwrap();
    let back = on
        .run1(|xs: Acc<Complex64, Dim3>| xs.cast_parts::<f32>().ifft().cast_parts::<f64>())
        .unwrap();
    for shape in
        [[1, 1, 0], [0, 2, 4], [1, 2, 1], [1, 1, 2], [2, 1, 3], [1, 3, 8], [1, 1, 12], [1, 1, 17]]
    {
        let xs = signal(shape);
        assert_close(&forward.call(&xs).unwrap(), &transformed(&xs, 2, false), f64::EPSILON);
        assert_close(&back.call(&xs).unwrap(), &transformed(&xs, 2, true), f32::EPSILON.into());
    }
    // An array with no rows must not allocate a table for its enormous row length.
    for shape in [[1, 0, 1 << 40], [0, 3, (1 << 40) + 1]] {
        assert_eq!(forward.call(signal(shape)).unwrap().shape(), shape);
    }
}

fn planes_match_the_definition(on: &Target) {
    let both = on.run1(|xs: Acc<Complex64, Dim3>| (xs.fft2(), ifft2(&xs))).unwrap();
    for shape in [[2, 4, 2], [1, 3, 4], [1, 2, 5], [1, 1, 4], [2, 3, 1], [1, 0, 3], [1, 1 << 40, 0]]
    {
        let xs = signal(shape);
        let (forward, back) = both.call(&xs).unwrap();
        for (got, is_inverse) in [(forward, false), (back, true)] {
            assert_close(
                &got,
                &transformed(&transformed(&xs, 2, is_inverse), 1, is_inverse),
                f64::EPSILON,
            );
        }
    }
}

fn large_elements_do_not_overflow(on: &Target) {
    let first = on.run1(|xs: Acc<Complex<f32>, Dim1>| zip(xs.fft(), xs.ifft()).take(1)).unwrap();
    for (n, x) in [(1000, 1e33), (1009, 1e35), (64, 1e37)] {
        let xs = Vector::from(vec![Complex::new(x, 0.0); n]);
        let (sum, mean) = first.call(xs).unwrap().get([0]).unwrap();
        let is_near = |got: Complex<f32>, want: f32| (got.unscale(want) - 1.0).norm() < 1e-5;
        let want = x * n as f32;
        assert!(
            (want.is_infinite() || is_near(sum, want)) && is_near(mean, x),
            "{n}: {sum}, {mean}"
        );
    }
}

fn threads_do_not_change_a_transform() {
    let xs = signal([3, 70, 300]);
    let [one, three] =
        [1, 3].map(|threads| cpu_with(threads, Default::default()).run(fft2(&xs)).unwrap());
    assert_close(&one, &three, 0.0);
    assert_close(&one, &transformed(&transformed(&xs, 2, false), 1, false), 2.0 * f64::EPSILON);
}

fn cufft_runs_unless_it_is_off(_: &Target) {
    let open = |on| Cuda::builder().new_context(true).libraries(on).build().unwrap();
    let [with, without] = [true, false].map(open);
    let program =
        |xs: Acc<Complex64, Dim3>| (xs.fft(), xs.cast_parts::<f32>().ifft2().cast_parts::<f64>());
    let functions = [&with, &without].map(|gpu| (gpu, gpu.run1(program).unwrap()));
    for shape in [[1, 256, 1024], [3, 101, 1000], [1, 2, 100_003]] {
        let xs = signal(shape);
        let [(theirs, launches), (ours, none)] = functions.each_ref().map(|(gpu, function)| {
            let (results, profile) = gpu.profile(|| function.call(&xs).unwrap()).unwrap();
            (results, profile.kernels.iter().filter(|kernel| kernel.name == "cufftExec").count())
        });
        assert_eq!((launches, none), (2, 0));
        assert_close(&ours.0, &theirs.0, f64::EPSILON);
        assert_close(&ours.1, &theirs.1, f32::EPSILON.into());
        // The library has left its input alone.
        assert_close(&with.run(use_(&xs) * Complex64::ONE).unwrap(), &xs, 0.0);
    }
    // Use more distinct lengths than the cache of cuFFT plans can hold.
    for n in 2..22 {
        let xs = signal([1, 1, n]);
        assert_close(&with.run(fft(&xs)).unwrap(), &transformed(&xs, 2, false), f64::EPSILON);
    }
}
