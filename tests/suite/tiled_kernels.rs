//! Tests the variants that tile contractions, column scans, long rows and index arithmetic, and
//! those that leave out proven checks. Each test compares values with the interpreter, and asserts
//! that the variant in question is the one that the target chooses.

use std::fmt::Debug;

use accel::*;
use accel_cuda::strategy::{COST_MODEL, Tuning};
use accel_opt::kernel::Step;
use accel_runtime::exec::dry_run;

use crate::folds::{Affine, compose};
use crate::harness::{
    IN_CHUNKS, Machine, SHRUNKEN_CPU, SplitMode, Suite, Target, assert_same, cpu_with, shrunken,
    tests,
};

type Test = fn(&Target);

const ALL: [(&str, Test); 13] = [
    ("convolutions_that_sum_twice", convolutions_that_sum_twice),
    ("sliding_windows", sliding_windows),
    ("divisions_of_indices", divisions_of_indices),
    ("passes_in_both_directions", passes_in_both_directions),
    ("proven_checks", proven_checks),
    ("products_with_any_operator", products_with_any_operator),
    ("products_of_few_outputs", products_of_few_outputs),
    ("convolutions", convolutions),
    ("boxes_of_maps", boxes_of_maps),
    ("scans_of_many_columns", scans_of_many_columns),
    ("scans_of_few_long_columns", scans_of_few_long_columns),
    ("rows_in_the_caches", rows_in_the_caches),
    ("folds_over_several_axes", folds_over_several_axes),
];

pub fn register(suite: &mut Suite) {
    for (name, test) in ALL {
        suite.everywhere(&format!("tiled_kernels::{name}"), test);
        let modes = [("in_chunks", SplitMode::Chunks), ("on_three_devices", SplitMode::Devices)];
        for (suffix, mode) in modes {
            suite.with_split(&format!("tiled_kernels::{name}_{suffix}"), mode, test);
        }
    }
    tests!(suite.compiled: long_float_sums, merged_axes_leave_a_contraction_whole, short_branchy_lines);
    tests!(suite.compiled: short_loops_are_compiled_for_their_count);
    tests!(suite.with_nvrtc: wide_column_scans_fit_shared_memory);
    tests!(suite.emulated: chunks_change_no_bit_on_a_gpu);
    tests!(suite.with_cpu: chunks_and_threads_change_no_bit);
}

/// Scrambled bits, held by the host.
fn noise<T: Int, S: Extents>(shape: S) -> Acc<T, S::Dim> {
    let count = shape.as_ref().iter().product::<usize>();
    let bits = iota(count).map(|i| (((i + 1) * 0x2545_f491_4f6c_dd1d) >> 29).cast::<T>());
    use_(Interpreter.run(bits).unwrap().reshape(shape).unwrap())
}

/// Floats in `[0, 1)` whose sums round.
fn floats<S: Extents>(shape: S) -> Acc<f32, S::Dim> {
    use_(Interpreter.run(noise::<u16, _>(shape).cast::<f32>() / 65537.0).unwrap())
}

/// The variants that a GPU with the shrunken tuning chooses, and those that the CPU does, as text.
fn variants<T: Elt, D: Dim>(xs: &Acc<T, D>) -> [String; 2] {
    let views = Vec::from(accel_core::lang::views(vec![xs.clone()]).items);
    let lowered = accel_trace::lower(&[], &views).unwrap();
    let plan = accel_opt::plan(lowered.program, COST_MODEL).unwrap();
    let (gpu, mut found): (Tuning, [String; 2]) = (shrunken().tuning, Default::default());
    dry_run(
        &plan,
        &lowered.captured,
        &accel_cuda::strategy::Tuning::default().capacities(u64::MAX),
        &mut |visit| {
            if let (Step::Work(kernel), sizes) = (visit.step, &visit.state.sizes) {
                for own in kernel
                    .chosen(&|fused| fused.pipeline.is_none() && gpu.prefers_fused(fused, sizes))
                {
                    found[0] +=
                        &format!("{:?} {:?}\n", own.nesting, gpu.choose_variant(own, sizes, true));
                }
                found[1] += &format!("{:?}\n", SHRUNKEN_CPU.choose_variant(kernel, sizes));
            }
            Ok(())
        },
    )
    .unwrap();
    found
}

/// Checks the values of `xs`, and that its variants on a GPU and on the CPU mention `wanted`.
#[track_caller]
fn agrees<T: Elt + PartialEq + Debug, D: Dim>(on: &Target, xs: Acc<T, D>, wanted: [&str; 2]) {
    for (found, wanted) in variants(&xs).iter().zip(wanted) {
        let here = std::panic::Location::caller();
        assert!(found.contains(wanted), "no {wanted} at {here} in {found}");
    }
    let want = Interpreter.run(&xs).unwrap();
    on.check(xs, want.shape().as_ref(), &want.to_vec().unwrap());
}

fn sliding_windows(on: &Target) {
    let boxes = ["schedule: Stencil", ""];
    let (line, taps) = (noise::<i32, _>([701]), noise::<i32, _>([19]));
    let shape = [line.len() - taps.len() + 1, taps.len()];
    let terms = generate(shape, |[i, k]| (line.at([i + k]) | 1, taps.at([k])));
    agrees(on, terms.fold1(|(a, b), (c, d)| (a * c, b * c + d)), boxes);

    let (image, weights) = (noise::<i32, _>([67, 43]), noise::<i32, _>([3, 5]));
    let [rows, columns] = image.shape();
    let down = generate([&rows, &columns, &taps.len()], |[i, j, k]| {
        image.at_with([i - k + 9, j], Boundary::Mirror) * taps.at([k])
    });
    agrees(on, down.sum(), boxes);
    let both = generate([rows, columns, weights.extent(0), weights.extent(1)], |[i, j, a, b]| {
        image.at_with([i + a - 1, j + b - 2], Boundary::Constant(3)) ^ weights.at([a, b])
    });
    agrees(on, both.sum().maximum(), boxes);
}

fn convolutions_that_sum_twice(on: &Target) {
    let terms = |taps: usize| {
        let (x, w) = (noise::<i32, _>([2, 9, 41]), noise::<i32, _>([11, 9, taps]));
        let shape = [x.extent(0), w.extent(0), x.extent(2) - 4, x.extent(1), w.extent(2)];
        generate(shape, |[n, o, t, c, k]| x.at([n, c, t + k]) * w.at([o, c, k]))
    };
    agrees(on, terms(5).sum().sum() + 1, ["Contraction"; 2]);
    agrees(on, terms(4).minimum().minimum(), ["Contraction"; 2]);
    agrees(on, terms(0).sum().sum(), [""; 2]);
    for [rows, columns, a, b] in [[54, 63, 2, 6], [60, 60, 3, 3], [3, 300, 4, 16]] {
        let (x, y) = (noise::<i32, _>([rows, a, b]), noise::<i32, _>([columns, a, b]));
        let products = x.replicate(1, y.extent(0)) * y.replicate(0, x.extent(0));
        agrees(on, products.sum().sum(), [""; 2]);
    }
    let zeros = (terms(3).cast::<f32>().abs() * -0.0).sum().fold1(|a, b| a + b);
    agrees(on, zeros.map(Exp::to_bits), [""; 2]);
}

fn divisions_of_indices(on: &Target) {
    for width in [1, 7, 64] {
        let table = noise::<i32, _>([11, width]);
        let extent = table.extent(1).get();
        let decoded = generate([table.len() * 3], |[k]| {
            table.at([k / extent / 3, k % extent]) + ((k + 5) % 9 - (k - 5) / extent).cast::<i32>()
        });
        agrees(on, decoded, [""; 2]);
    }
}

/// The second pass over a large array starts at its end.
fn passes_in_both_directions(on: &Target) {
    let (xs, descends) =
        (noise::<i32, _>([if on.is_gpu { 4001 } else { 13 }, 1111]), ["descends: true", ""]);
    let total = xs.sum_all();
    agrees(on, &xs - &total, descends);
    agrees(on, (&xs ^ &total).sum(), descends);
    agrees(on, (&xs ^ &total).transpose().sum(), descends);
    agrees(on, (&xs ^ &total).sum_all(), descends);
}

/// The pairs of a row of `a` and a column of `b`, with the steps along the last axis.
fn pairs<T: Elt>(a: &Acc<T, Dim2>, b: &Acc<T, Dim2>) -> Acc<(T, T), Dim3> {
    a.replicate(1, b.extent(1)).zip(b.transpose().replicate(0, a.extent(0)))
}

fn product(a: &Acc<f32, Dim2>, b: &Acc<f32, Dim2>) -> Acc<f32, Dim2> {
    pairs(a, b).map(|(a, b)| a * b).sum()
}

fn down_columns<T: Num>(xs: &Acc<T, Dim2>) -> Acc<T, Dim2> {
    xs.transpose().scanl1(|a, b| a + b).transpose()
}

fn proven_checks(on: &Target) {
    let (xs, weights) = (noise::<i32, _>([700]), noise::<i32, _>([3]));
    let window = |length: usize| {
        let tap = |i: Exp<i64>, k: i64| xs.at([i * 2 + k]) * weights.at([lift(k)]);
        generate([length], |[i]| tap(i, 0) + tap(i, 1) + tap(i, 2))
    };
    agrees(on, window(349), ["proven_checks: 3"; 2]);
    // The last point reads one element too far, so only the weights are proven.
    assert!(variants(&window(350)).iter().all(|found| found.contains("proven_checks: 2")));
    assert_eq!(on.run(window(350)).unwrap_err().kind(), ErrorKind::OutOfBounds);

    let (table, keys) = (noise::<i32, _>([256]), noise::<u8, _>([500]));
    agrees(on, keys.map(|key| table.at([key.cast::<i64>()])), ["proven_checks: 1"; 2]);
    let wrapping = generate([300], |[i]| table.at([(i.cast::<i8>() + 1).cast::<i64>()]));
    assert_eq!(on.run(wrapping).unwrap_err().kind(), ErrorKind::OutOfBounds);
}

fn short_loops_are_compiled_for_their_count(on: &Target) {
    let xs = noise::<i32, _>([if on.is_gpu { 1_100_000 } else { 700 }]);
    for (count, wanted) in
        [(0, "trip_count: Some(0)"), (5, "trip_count: Some(5)"), (70, "trip_count: None")]
    {
        let factors = noise::<i32, _>([count]);
        let horner = xs.map(|x| for_(0, factors.len(), |k, y| y * x + factors.at([k]), 1i32));
        agrees(on, horner, [wanted, ""]);
    }
}

fn products_with_any_operator(on: &Target) {
    let tiled = ["Contraction"; 2];
    let (a, b) = (floats([37, 19]), floats([19, 70]));
    agrees(on, pairs(&a, &b).map(|(a, b)| a + b).minimum(), tiled);
    agrees(on, noise::<i32, _>([2, 21, 25]).matmul(noise::<i32, _>([2, 25, 33])), tiled);

    // Producers, a consumer, operands that are both contiguous along the steps, and narrow types.
    let (a, b, bias) = (noise::<u8, _>([35, 23]), noise::<i16, _>([41, 23]), noise::<i64, _>([41]));
    let gaps = generate([35, 41, 23], |[i, j, k]| {
        let gap = (a.at([i, k]).cast::<i64>() * 3 - b.at([j, k]).cast::<i64>()).abs();
        gap * i.ne(j).cast::<i64>()
    });
    agrees(on, gaps.sum() + bias.replicate(0, 35), tiled);

    let (a, b) = (noise::<u32, _>([30, 21]), noise::<u32, _>([21, 47]));
    let maps: Acc<Affine, _> = pairs(&a, &b).map(|(a, b)| ((a | 1).cast(), (a ^ b).cast()));
    agrees(on, maps.fold1(compose), tiled);
}

fn products_of_few_outputs(on: &Target) {
    let (a, b) = (noise::<u32, _>([15, 201]), noise::<u32, _>([201, 31]));
    let maps: Acc<Affine, _> = pairs(&a, &b).map(|(a, b)| ((a | 1).cast(), (a ^ b).cast()));
    agrees(on, maps.fold(compose, (3, 5)), ["is_split: true", "Contraction"]);
}

fn convolutions(on: &Target) {
    let (xs, weights) = (noise::<i32, _>([2, 7, 5, 9]), noise::<i32, _>([13, 7, 3]));
    let convolved = |taps: i64| {
        let terms = generate([2, 13, 5, 9, 7], |[n, o, row, column, c]| {
            let tap = |k: i64| {
                let index = [n, c, row + k - 1, column + 1 - k];
                xs.at_with(index, Boundary::Constant(1)) * weights.at([o, c, lift(k)])
            };
            (0..taps).map(tap).sum::<Exp<i32>>()
        });
        terms.sum()
    };
    agrees(on, convolved(3), ["Contraction"; 2]);
    assert_eq!(on.run(convolved(4)).unwrap_err().kind(), ErrorKind::OutOfBounds);
}

fn boxes_of_maps(on: &Target) {
    let image = noise::<u8, _>([23, 19, 3]);
    let resized = generate((67, 44, image.extent(2)), |[row, column, c]| {
        let [y, x] = [row, column].map(|at| (at.cast::<f32>() + 0.5) * 0.37 - 0.5);
        let at = |step: i64| {
            let [y, x] = [y, x].map(|at| at.floor().cast::<i64>() + step);
            image.at_with([y, x, c], Boundary::Clamp).cast::<f32>()
        };
        ((at(1) - at(0)) * (x - x.floor()) * 2.0 + at(0)).cast::<u8>()
    });
    agrees(on, resized, ["mapping: WalkedBoxes", "channels: Some(3)"]);
    let unrolled = ["Boxes([1, 4, 3,", "channels: Some(3)"];
    agrees(on, noise::<u8, _>([9, 48, 3]).reverse(2), unrolled);
    let blurred = noise::<u8, _>([9, 132, 3])
        .stencil(|w| w.at([-1, 0, 0]) ^ w.at([0, 1, 0]) ^ w.at([1, -1, 0]), Boundary::Mirror);
    agrees(on, blurred, ["", "channels: Some(3)"]);
}

fn scans_of_many_columns(on: &Target) {
    let fused = ["}) Variant { schedule: ColumnScan", "ColumnScan"];
    agrees(on, down_columns(&noise::<i32, _>([37, 70])), ["looks_back: false", "ColumnScan"]);
    agrees(on, down_columns(&noise::<u8, _>([3, 300])), fused);

    let xs = noise::<u32, _>([21, 3, 34]);
    let maps: Acc<Affine, _> = xs.swap_axes(0, 2).map(|x| ((x | 1).cast(), (x >> 7).cast()));
    agrees(on, maps.scanr1(compose).swap_axes(0, 2).zip(&xs), fused);
    let unfused = noise::<i64, _>([50, 40]).transpose();
    agrees(on, unfused.prescanl(|a, b| a + b, 7) ^ &unfused, ["ColumnScan"; 2]);
}

fn scans_of_few_long_columns(on: &Target) {
    agrees(on, down_columns(&noise::<i32, _>([2501, 3])), ["looks_back: true", "Scan"]);
    let maps = noise::<u32, _>([150, 19]).map(|x| ((x | 1).cast(), (x >> 7).cast()));
    let (scanned, totals): (Acc<Affine, _>, _) = maps.transpose().scanl_total(compose, (3, 5));
    agrees(on, scanned.transpose(), ["looks_back: true", "ColumnScan"]);
    agrees(on, totals, [""; 2]);
}

fn rows_in_the_caches(on: &Target) {
    let xs = noise::<i32, _>([3, 2777]);
    let shifted = &xs - xs.maximum().replicate(1, xs.extent(1));
    agrees(on, (&shifted * &shifted).sum(), ["CachedRows", ""]);
    agrees(on, &shifted ^ shifted.sum().replicate(1, xs.extent(1)), ["CachedRows", ""]);
}

fn folds_over_several_axes(on: &Target) {
    let shifted = |xs: Acc<i32, Dim4>| {
        let shifts = noise::<i32, _>([3]);
        xs.imap(|[_, c, _, _], x| x - shifts.at([c]))
    };
    agrees(on, shifted(noise([5, 3, 6, 6])), ["lines: One", ""]);
    for (shape, lines) in [([9, 6, 6], "lines: One"), ([9, 7, 5], "lines: Two")] {
        let xs = noise::<i32, _>([shape[0], 3, shape[1], shape[2]]);
        agrees(on, xs.swap_axes(0, 1).index_axis(0, 1).sum_all(), [lines, ""]);
    }
    let xs = noise::<i32, _>([40, 11]);
    agrees(on, xs.imap(|[i, j], x| x * (i - j).cast::<i32>()).sum_all(), ["lines: Two", ""]);
}

fn merged_axes_leave_a_contraction_whole(on: &Target) {
    let (xs, ys) = (noise::<i32, _>([21, 5, 7]), noise::<i32, _>([35, 23]));
    let merged = xs.swap_axes(1, 2).reshape((xs.extent(0), xs.extent(1) * xs.extent(2)));
    agrees(on, merged.matmul(&ys), ["Contraction"; 2]);
    agrees(on, pairs(&merged, &ys).map(|(a, b)| a ^ b).sum(), ["Contraction"; 2]);
}

fn short_branchy_lines(on: &Target) {
    let (xs, k) = (noise::<i32, _>([30, 7, 7]), use_(Scalar::new(3i64)));
    let branchy = xs.imap(|[m, i, j], x| {
        let lower = || cond(j.lt(k.the()), || x, || x - xs.at([m, j, i]));
        cond(j.gt(i), || lift(0i32), lower)
    });
    agrees(on, branchy.clone(), ["", "has_short_lines: true"]);
    agrees(on, branchy, ["", "channels: Some(7)"]);
}

/// Three elements of 64 bytes for each thread would take all of a block's shared memory.
fn wide_column_scans_fit_shared_memory() {
    use accel_cuda::nvrtc::Compiler;
    type Wide = [Exp<u64>; 8];
    let wide =
        noise::<u64, _>([4096, 32]).map(|x| -> Wide { std::array::from_fn(|k| x + k as u64) });
    let sums = wide.transpose().scanl1(|a, b| -> Wide { std::array::from_fn(|k| a[k] + b[k]) });
    let nvrtc = crate::nvrtc_compilation::find(90, u32::MAX).unwrap();
    assert!(!nvrtc.compile(&explain(sums).unwrap().cuda_source(), "").unwrap().is_empty());
}

fn long_float_sums(on: &Target) {
    let (a, b) = (floats([93, 290]), floats([290, 15]));
    assert!(variants(&product(&a, &b))[0].contains("leaf: 128"));
    let [left, right] = [&a, &b].map(|xs| on.eval(xs.clone()));
    for (at, got) in on.eval(product(&a, &b)).into_iter().enumerate() {
        let term = |k: usize| f64::from(left[at / 15 * 290 + k] * right[k * 15 + at % 15]);
        let want: f64 = (0..290).map(term).sum();
        assert!((f64::from(got) - want).abs() < 1e-6 * want, "{got} is not {want}");
    }
}

/// Checks that the float folds and scans that are tiled give the same bits on both back ends.
fn agree_bit_for_bit(one: Backend, other: Backend) {
    for xs in [
        product(&floats([37, 40]), &floats([40, 70])),
        product(&floats([15, 301]), &floats([301, 31])),
        down_columns(&floats([37, 70])),
        down_columns(&floats([700, 9])),
        down_columns(&floats([2501, 3])),
    ] {
        let [got, want] = [&one, &other].map(|on| on.run(&xs).unwrap().to_vec().unwrap());
        assert_same(&got, &want);
    }
}

fn chunks_change_no_bit_on_a_gpu(machine: &Machine) {
    // Only a fan-in that is a power of two gives a binary tree.
    let mut options = shrunken();
    options.tuning.fan_in = 4;
    let gpu: Backend = machine.open(options).unwrap().into();
    agree_bit_for_bit(accel::__rt::with_splitting(gpu.clone(), IN_CHUNKS), gpu);
}

fn chunks_and_threads_change_no_bit() {
    let chunked = accel::__rt::with_splitting(cpu_with(3, SHRUNKEN_CPU).into(), IN_CHUNKS);
    agree_bit_for_bit(chunked, cpu_with(1, SHRUNKEN_CPU).into());
    agree_bit_for_bit(cpu_with(3, SHRUNKEN_CPU).into(), cpu_with(1, SHRUNKEN_CPU).into());
}
