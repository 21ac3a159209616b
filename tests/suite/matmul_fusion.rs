//! Tests what `matmul` takes in: strided operands, an epilogue, and in its generated version the
//! operations around it.
//!
//! Elements are small whole numbers, so that every order of summing is exact and each back end must
//! match the interpreter.

use accel::*;
use half::bf16;

use crate::harness::{SHRUNKEN_CPU, Suite, Target, assert_same, cpu_with, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.compiled:
        operands_may_be_views,
        heads_are_split_by_strides,
        epilogues_match_separate_maps,
        nans_behave_as_the_program_says,
        tiny_products_fuse_with_their_neighbours,
        products_in_loops_and_branches,
    );
    tests!(suite.plain: explain_counts_the_version_that_would_run);
    tests!(suite.with_cpu: the_library_rounds_an_epilogue_once, a_factor_keeps_its_rounding);
    tests!(suite.on_gpu:
        cublas_needs_no_other_kernel,
        tiny_products_avoid_cublas,
        large_results_lose_their_nans,
    );
}

/// Large enough for every back end's library.
const M: usize = 19;
const K: usize = 24;
const N: usize = 20;

fn whole<S: IntoShape>(seed: u64, shape: S) -> Acc<f32, S::Dim> {
    use_(Interpreter.run(Random::new(seed).integers(shape, -2i32, 3).cast::<f32>()).unwrap())
}

#[track_caller]
fn matches<T: Num + Ordered, D: Dim>(on: &Backend, xs: Acc<T, D>) {
    let bits = |on: &Backend| {
        let got = on.run(xs.cast::<f64>()).unwrap();
        // The result must also be right when nothing follows it.
        let alone = Interpreter.run(use_(on.run(&xs).unwrap()).cast::<f64>()).unwrap();
        let all = got.to_vec().unwrap().into_iter().chain(alone.to_vec().unwrap());
        let bits = Vec::from_iter(all.map(|x| (!x.is_nan()).then_some((x + 0.0).to_bits())));
        (got.shape().as_ref().to_vec(), bits)
    };
    let (got, want) = (bits(on), bits(&Interpreter.into()));
    assert_eq!(got.0, want.0);
    assert_same(&got.1, &want.1);
}

fn operands_may_be_views(on: &Target) {
    let (a, b) = (whole(1, [M, K]), whole(2, [K, N]));
    matches(on, whole(3, [K, M]).transpose().matmul(whole(4, [N, K]).transpose()));
    let inner = whole(5, [K + 3, M + 5]).slice(0, 1..K + 1).transpose().slice(0, 2..M + 2);
    matches(on, inner.matmul(whole(6, [3, K, N]).index_axis(0, 2)));
    matches(on, whole(7, [3, M, K]).matmul(b.replicate(0, 3)));
    matches(on, a.replicate(0, 3).matmul(whole(8, [3, K, N])));
    matches(on, whole(9, [40, 1, K]).matmul(b.replicate(0, 40)));
    matches(on, whole(10, [M * K]).reshape([M, K]).matmul(b.reverse(1)));
    matches(on, a.reverse(0).transpose().matmul(whole(11, [N]).replicate(0, M)));
}

fn heads_are_split_by_strides(on: &Target) {
    let split = |seed| whole(seed, [2, M, 3 * K]).reshape([2, M, 3, K]).swap_axes(1, 2);
    let scores = split(1).matmul(split(2).transpose());
    let merged = split(4).swap_axes(1, 3);
    let merged =
        merged.reshape((merged.extent(0), merged.extent(1), merged.extent(2) * merged.extent(3)));
    matches(on, (&merged * 2.0).matmul(merged.transpose()));
    matches(on, scores.matmul(split(3)).swap_axes(1, 2).reshape([2, M, 3 * K]));
}

fn epilogues<T: Float>(on: &Backend) {
    let stored = |xs: Acc<f32, Dim2>| use_(Interpreter.run(xs.cast::<T>()).unwrap());
    let (a, b, c) = (stored(whole(1, [M, K])), stored(whole(2, [N, K])), stored(whole(3, [M, N])));
    let (product, bias) = (|| a.matmul(b.transpose()), c.index_axis(0, 1).replicate(0, M));
    let two = use_(Interpreter.run(unit(lift(2.0f32).cast::<T>())).unwrap());
    matches(on, (product() + bias).max(T::ZERO));
    matches(on, product() / &two - &c);
    matches(on, &c * &two + product() / &two);
    matches(on, product() + product());
}

fn epilogues_match_separate_maps(on: &Target) {
    [epilogues::<f32>, epilogues::<f64>, epilogues::<bf16>].iter().for_each(|check| check(on));
    let (a, b) = (whole(1, [2, M, K]), whole(2, [2, K, N]));
    matches(on, (a.matmul(&b) * -0.5).max(0.0));
    matches(on, a.matmul(&b) + whole(3, [N]).replicate(0, M).replicate(0, 2));
    matches(on, a.matmul(&b) + whole(4, [M, N]).replicate(0, 2));
    matches(on, a.matmul(&b) + whole(5, [2, M]).replicate(2, N));
}

fn nans_behave_as_the_program_says(on: &Target) {
    let spoiled = |xs: Acc<f32, Dim2>| {
        let xs = xs.imap(|[i, j], x| select(i.eq(j * 2), f32::NAN, x));
        use_(Interpreter.run(xs).unwrap())
    };
    let (a, b, c) = (whole(1, [M, K]), whole(2, [K, N]), whole(3, [M, N]));
    matches(on, (spoiled(a.clone()).matmul(&b) + c.index_axis(0, 0).replicate(0, M)).max(0.0));
    // A library skips whatever it is told to multiply by zero.
    matches(on, spoiled(a.clone()).matmul(&b) * 0.0);
    matches(on, a.matmul(&b) + spoiled(c) * 0.0);
}

fn tiny_products_fuse_with_their_neighbours(on: &Target) {
    let (a, b) = (whole(1, [70, 3, 2]), whole(2, [70, 3, 2]));
    let doubled = &a * 2.0;
    let product = doubled.matmul(b.transpose());
    matches(on, product.abs().sum());
    // `doubled` is needed after a later product, so it cannot move into the first.
    matches(on, product.matmul(&b) + &doubled);
    matches(on, (&product - product.maximum().replicate(2, 3)).matmul(&a));
}

fn products_in_loops_and_branches(on: &Target) {
    let (weights, bias) = (whole(1, [3, K, K]), whole(2, [K]));
    let layer = |k, x: Acc<f32, Dim2>| {
        let weights = weights.abs().index_axis(0, &k).transpose();
        (x.matmul(weights) + (&bias * 2.0).replicate(0, x.extent(0))).max(0.0)
    };
    matches(on, afor(3, layer, whole(3, [M, K])));
    let (a, b) = (whole(4, [M, K]), whole(5, [K, N]));
    matches(on, acond(a.maximum_all().map(|x| x.gt(0.0)), || (&a + 1.0).matmul(&b) * 2.0, || &b));
}

/// The sums are 257, which a `bf16` rounds to 256. Adding 1 to that changes nothing, while adding 1
/// before the rounding gives 258.
fn biased_sums(on: &Backend) -> Vec<bf16> {
    let stored = |xs: Acc<bf16, Dim2>| use_(Interpreter.run(xs).unwrap());
    let a = stored(generate([K, M], |[k, _]| select(k.eq(0), 234.0f32, 1.0f32).cast::<bf16>()));
    let b = stored(fill([K, N], bf16::ONE));
    let sums = a.transpose().matmul(&b) + b.index_axis(0, 0).replicate(0, M);
    on.run(sums).unwrap().to_vec().unwrap()
}

fn the_library_rounds_an_epilogue_once() {
    assert_same(&biased_sums(&Interpreter.into()), &[bf16::from_f32(256.0); M * N]);
    assert_same(&biased_sums(&cpu_with(2, SHRUNKEN_CPU).into()), &[bf16::from_f32(258.0); M * N]);
}

fn explain_counts_the_version_that_would_run() {
    let (a, b, tiny) = (whole(1, [K, M]), whole(2, [K, N]), whole(3, [9, 4, 4]));
    let product = || a.transpose().matmul(&b);
    let layer = (product() * 2.0 + b.index_axis(0, 0).replicate(0, a.extent(1))).max(0.0);
    assert_eq!(
        [product(), layer, product().tanh()].map(|xs| explain(xs).unwrap().passes()),
        [1, 1, 2]
    );
    assert_eq!(explain(tiny.matmul(&tiny).tanh()).unwrap().passes(), 1);
}

fn a_factor_keeps_its_rounding() {
    let ones = |shape| use_(Interpreter.run(fill(shape, half::f16::from_f32(16.0))).unwrap());
    let tiny = use_(Scalar::new(2e-8f32));
    let scaled = ones([M, K]).matmul(ones([K, N])).map(|x| x * tiny.the().cast::<half::f16>());
    let got = cpu_with(2, SHRUNKEN_CPU).run(scaled).unwrap().to_vec().unwrap();
    assert_same(&got, &[half::f16::ZERO; M * N]);
}

/// The names of the kernels and library calls that compute `xs`.
fn kernels<D: Dim>(xs: Acc<f32, D>) -> Vec<String> {
    let gpu = Cuda::builder().new_context(true).build().unwrap();
    let (_, profile) = gpu.profile(|| gpu.run(xs).unwrap()).unwrap();
    profile.kernels.into_iter().map(|kernel| kernel.name).collect()
}

fn cublas_needs_no_other_kernel(_: &Target) {
    let (a, b) = (whole(1, [64, 48]), whole(2, [64, 40]).slice(1, 8..));
    assert_eq!(kernels((a.transpose().matmul(&b) * 0.5).flatten()), ["cublasGemmEx"]);
    let biased = a.transpose().matmul(&b) + whole(3, [32]).replicate(0, 48);
    assert_eq!(kernels(biased), ["cublasLtMatmul"]);
}

/// A result this much larger than its operands is searched for NaNs only if they could cause one.
fn large_results_lose_their_nans(on: &Target) {
    fn check<T: Float>(on: &Target, poison: f32) {
        let a = generate([4099, 32], |[i, k]| select(i.eq(4098) & k.gt(29), poison, 1.0f32));
        let b = generate([32, 4099], |[k, _]| select(k.eq(31), -2.0f32, 2.0f32));
        let result = on.run(a.cast::<T>().matmul(b.cast::<T>()).max(T::ZERO)).unwrap();
        let total = on.run(use_(result).cast::<f64>().sum_all()).unwrap().item().unwrap();
        assert_eq!(total, 60.0 * 4099.0 * if poison == 1.0 { 4099.0 } else { 4098.0 });
    }
    for poison in [1.0, f32::NAN, f32::INFINITY] {
        let checks = [check::<bf16>, check::<half::f16>, check::<f32>, check::<f64>];
        checks.iter().for_each(|check| check(on, poison));
    }
}

fn tiny_products_avoid_cublas(_: &Target) {
    let a = whole(1, [1000, 4, 4]);
    let names = kernels((&a + 1.0).matmul(a.transpose()).sin());
    assert!(names.len() == 1 && !names[0].starts_with("cublas"), "{names:?}");
}
