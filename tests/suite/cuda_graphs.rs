//! Tests the use of CUDA graphs: loops that the device runs without returning to the host, and
//! prepared functions that are launched as one graph.

use accel::*;

use crate::harness::{Machine, Rig, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both_drivers:
        a_while_loop_stops_after_any_iteration,
        a_counted_loop_runs_every_iteration,
        state_may_be_exchanged_shared_or_kept,
        an_iteration_may_update_sort_and_scan,
        an_iteration_may_multiply_small_matrices,
        an_invariant_operand_of_a_product_is_computed_before_recording,
        a_failure_ends_a_loop,
        a_loop_that_changes_shape_stays_with_the_host,
        a_loop_goes_to_the_device_once_its_shape_settles,
        a_loop_too_large_to_record_stays_with_the_host,
        a_cancellable_loop_gives_the_same_result,
        a_prepared_function_becomes_a_graph,
    );
    tests!(suite.emulated:
        a_loop_does_not_return_to_the_host,
        a_cancellable_loop_is_paced_by_the_devices_clock,
    );
}

type V = Acc<i64, Dim1>;

/// Checks a program against the interpreter, and returns how many loop iterations the device ran by
/// itself.
#[track_caller]
fn device_iterations(gpu: &Cuda, program: V) -> u64 {
    let (before, want) = (gpu.counters().device_rounds, Interpreter.run(&program).unwrap());
    assert_eq!(gpu.run(program).unwrap().to_vec().unwrap(), want.to_vec().unwrap());
    gpu.counters().device_rounds - before
}

fn size(count: i64) -> Acc<i64, Dim0> {
    use_(Scalar::new(count))
}

fn until(count: i64) -> V {
    let step = |xs: V| xs.reverse(0) + iota(7);
    awhile(move |(_, k)| k.lt(size(count)), move |(xs, k)| (step(xs), k + 1), (iota(7), unit(0i64)))
        .0
}

fn a_while_loop_stops_after_any_iteration(rig: &Rig) {
    let gpu = rig.open_without_fused_loops(None);
    let counts = [0, 1, 2, 15, 16, 17, 100];
    assert_eq!(
        counts.map(|count| device_iterations(&rig.open_without_fused_loops(None), until(count))),
        counts.map(|n| n as u64)
    );
    // The host drives the first iterations of a loop that was short the last time it ran.
    assert_eq!([3, 8, 11, 11].map(|count| device_iterations(&gpu, until(count))), [3, 0, 3, 11]);
}

fn a_loop_does_not_return_to_the_host(machine: &Machine) {
    let backend = Rig(Some(machine.clone())).open_without_fused_loops(None);
    let waits = [20, 20, 1000].map(|count| {
        let before = machine.0.counts().waits;
        backend.run(until(count)).unwrap();
        machine.0.counts().waits - before
    });
    assert_eq!(waits[1], waits[2]);
}

/// The floats hold small integers, so every product is exact.
fn an_iteration_may_multiply_small_matrices(rig: &Rig) {
    let matrix = |seed: i64| generate([33, 33], move |[i, j]| ((i * seed + j) % 5).cast::<f32>());
    let (weights, gpu) = (matrix(3).compute(), rig.open());
    let step = |k: Acc<i64, Dim0>, h: Acc<f32, Dim2>| (h.matmul(&weights) + k.cast::<f32>()) % 7.0;
    assert_eq!(device_iterations(&gpu, afor(size(70), step, matrix(2)).cast().flatten()), 69);
}

fn an_invariant_operand_of_a_product_is_computed_before_recording(rig: &Rig) {
    let matrix = |seed: i64| generate([4, 4], move |[i, j]| ((i * seed + j) % 3).cast::<f32>());
    let (weights, long) = (matrix(1).compute(), use_(Vector::from_iter(0..30_000i64)));
    let step = |(k, h): (Acc<i64, Dim0>, Acc<f32, Dim2>)| {
        let h = h.matmul((&weights * 1.5).map(|x| x.exp().floor())) % 17.0;
        let zero = long.map(|x| x * h.at([0, 0]).cast::<i64>()).minimum();
        (k + zero + 1, h)
    };
    let looped = awhile(|(k, _)| k.lt(3), step, (unit(0i64), matrix(2))).1.cast().flatten();
    assert_eq!(device_iterations(&rig.open_without_fused_loops(None), looped.clone()), 2);
    // The long vector now needs chunks, so the recording is abandoned.
    assert_eq!(device_iterations(&rig.open_without_fused_loops(Some(100_000)), looped), 0);
}

fn a_counted_loop_runs_every_iteration(rig: &Rig) {
    let gpu = rig.open_without_fused_loops(None);
    for count in [64, 65, 66, 131] {
        let numbered = afor(size(count), |iteration, xs: V| xs.reverse(0) * 3 + iteration, iota(5));
        assert_eq!(
            device_iterations(&gpu, numbered),
            if count > 64 { count as u64 - 1 } else { 0 }
        );
        let plain = afor(size(count), |_, xs: V| xs.reverse(0) * 3 + iota(5), iota(5));
        assert_eq!(device_iterations(&gpu, plain), (count as u64 - 1) / 64 * 64);
    }
}

fn state_may_be_exchanged_shared_or_kept(rig: &Rig) {
    let (gpu, given) = (rig.open_without_fused_loops(None), Vector::from(vec![5i64, 7, 9, 11, 13]));
    for count in [70, 71] {
        let start =
            (iota(5), use_(&given), iota(5) * 2, iota(5) * 3, use_(&given), unit(0i64), iota(0));
        let (a, b, c, d, e, last, none) = afor(
            size(count),
            |iteration, (a, b, c, _, e, last, none): (V, V, V, V, V, Acc<i64, Dim0>, V)| {
                let sum = (a + &b + c + last).compute();
                (b, sum.clone(), sum, use_(&given), e, iteration, none + 1)
            },
            start,
        );
        assert!(
            device_iterations(&gpu, (a + b * 3 + c * 5 + d * 7 + e * 11 + last).concat(0, none))
                > 64
        );
    }
    assert_eq!(gpu.run(use_(&given).sum()).unwrap().item().unwrap(), 45);
}

fn an_iteration_may_update_sort_and_scan(rig: &Rig) {
    let gpu = rig.open_without_fused_loops(None);
    for count in [65, 66] {
        let bump = |iteration: Acc<i64, Dim0>, xs: V| {
            permute(|a, b| a + b, xs, |_, x| [x % 9], iota(2) + iteration)
        };
        assert!(device_iterations(&gpu, afor(size(count), bump, iota(9))) >= 64);
        let mix = |_, xs: V| {
            (xs.scanl1(|a, b| a + b) * 31 % 101).cast::<u8>().sort().cast::<i64>() + iota(9)
        };
        assert!(device_iterations(&gpu, afor(size(count), mix, iota(9))) >= 60);
    }
}

fn a_failure_ends_a_loop(rig: &Rig) {
    let (gpu, table) = (rig.open_without_fused_loops(None), use_(Vector::from(vec![1i64; 41])));
    let endless = awhile(|k| k.ge(0), |k| k.map(|k| k + table.at([k])), unit(0i64));
    let error = gpu.run(endless).unwrap_err();
    assert!(error.to_string().starts_with("index [41] is outside shape [41]"), "{error}");
    assert_eq!(gpu.counters().device_rounds, 41);
}

fn a_loop_that_changes_shape_stays_with_the_host(rig: &Rig) {
    let growing = afor(70, |iteration, xs: V| xs.concat(0, iota(1) + iteration), iota(1));
    assert_eq!(device_iterations(&rig.open_without_fused_loops(None), growing), 0);
}

fn a_loop_goes_to_the_device_once_its_shape_settles(rig: &Rig) {
    let step = |(xs, k): (V, Acc<i64, Dim0>)| (xs.reverse(0).take(3) + &k, k + 1);
    let (xs, _) = awhile(|(_, k)| k.lt(100), step, (iota(9), unit(0i64)));
    assert_eq!(device_iterations(&rig.open_without_fused_loops(None), xs), 92);
}

fn a_loop_too_large_to_record_stays_with_the_host(rig: &Rig) {
    let gpu = rig.open_without_fused_loops(Some(4 * 800));
    let stages = |_, xs: V| (0..6).fold(xs, |xs, _| (xs.reverse(0) + 1).compute());
    assert_eq!(device_iterations(&gpu, afor(70, stages, iota(100))), 0);
    let step = |xs: V| (xs.reverse(0) + 1).compute();
    let start = (iota(150), iota(151), iota(152));
    let (a, b, c) = afor(70, |_, (a, b, c)| (step(a), step(b), step(c)), start);
    let ends = [(a, 1), (b, 2), (c, 3)].map(|(xs, len)| xs.take(len).compute());
    assert_eq!(device_iterations(&gpu, ends[0].concat(0, &ends[1]).concat(0, &ends[2])), 0);
}

fn a_cancellable_loop_gives_the_same_result(rig: &Rig) {
    let gpu = rig.open_without_fused_loops(None);
    for count in [10, 11, 300] {
        let want = Interpreter.run(until(count)).unwrap().to_vec().unwrap();
        assert_eq!(gpu.run_async(until(count)).wait().unwrap().to_vec().unwrap(), want);
    }
    assert_eq!(gpu.counters().device_rounds, 10 + 11 + 300);
}

/// By the emulated device's clock these iterations are quick, however long the host waits for them,
/// so each graph launch runs twice as many as the last.
fn a_cancellable_loop_is_paced_by_the_devices_clock(machine: &Machine) {
    let gpu = Rig(Some(machine.clone())).open_without_fused_loops(None);
    let start = (iota(100_000), unit(0i64));
    let long = awhile(|(_, k)| k.lt(60), |(xs, k)| (xs.reverse(0) + 1, k + 1), start);
    gpu.run_async(long).wait().unwrap();
    assert_eq!(gpu.counters().graph_launches, 5, "2 + 4 + 8 + 16 + 30 iterations");
}

fn a_prepared_function_becomes_a_graph(rig: &Rig) {
    let stages = |xs: V, k: Acc<i64, Dim0>| {
        let ys = (0..4).fold(xs, |xs, _| (xs.reverse(0) * 3 + &k).compute());
        (ys.sum(), ys.map(|y| 100 / y))
    };
    let gpu = rig.open();
    let (ours, reference) = (gpu.run1(stages).unwrap(), Interpreter.run1(stages).unwrap());
    let inputs: Vec<_> = (1..9).map(|k| (Vector::from_iter(k..k + 20 + k % 3), k)).collect();
    let results: Vec<_> = inputs.iter().map(|(xs, k)| ours.call((xs, *k)).unwrap()).collect();
    for ((xs, k), (sum, ys)) in inputs.iter().zip(results) {
        let want = reference.call((xs, *k)).unwrap();
        assert_eq!(
            (sum.item().unwrap(), ys.to_vec().unwrap()),
            (want.0.item().unwrap(), want.1.to_vec().unwrap())
        );
    }
    assert_eq!(gpu.counters().graph_launches, 6);
    let error = ours.call((Vector::from(vec![0; 20]), 0)).unwrap_err();
    assert_eq!((error.kind(), gpu.counters().graph_launches), (ErrorKind::DivideByZero, 7));
}
