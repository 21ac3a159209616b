//! Tests programs whose data is larger than their device's memory, and which therefore run in
//! chunks.

use accel::*;
use accel_cuda::runtime::Options;
use accel_cuda::strategy::Tuning;
use accel_emulator::SHRUNKEN;
use accel_runtime::exec::PartitionLimits;
use accel_runtime::settings::Synchrony;

use super::noise;
use crate::folds::{affines, compose};
use crate::harness::{IN_CHUNKS, Rig, SHRUNKEN_CPU, Suite, assert_same, cpu_with, shrunken, tests};
use crate::keys::{Spread, bits, floats, order, ordinal, ranked};
use crate::tables::{grouped, joined};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both_drivers:
        each_byte_is_transferred_once_within_the_limit,
        permuted_inputs_are_transferred_about_once,
        free_memory_changes_no_bits,
        sorts_and_selections_stream,
        groups_and_joins_stream,
        what_cannot_be_split_says_so,
        a_loop_streams_each_iteration,
        a_chain_that_cannot_be_split_runs_in_stages,
    );
    tests!(suite.with_cpu: chunks_change_no_bits, only_chunks_at_a_wraparound_are_short);
    tests!(suite.with_cpu: narrow_scans_carry_only_their_reduction_stack);
}

fn each_byte_is_transferred_once_within_the_limit(rig: &Rig) {
    let (len, limit) = (rig.scaled(20_000) + 11, rig.scaled(32 << 10) as u64);
    let (gpu, input) = (rig.open_with(Some(limit), Synchrony::Off).unwrap(), noise(len));
    let (xs, items) = (use_(&input), input.as_slice().unwrap());
    let check = |program: Acc<i64, Dim1>, want: Vec<i64>| {
        let before = gpu.counters();
        assert_same(gpu.run(program).unwrap().as_slice().unwrap(), &want);
        let (after, slack) = (gpu.counters(), len as u64 / 2);
        let [up, down] = [
            after.bytes_uploaded - before.bytes_uploaded,
            after.bytes_downloaded - before.bytes_downloaded,
        ];
        assert!(
            up.abs_diff(8 * len as u64) < slack && down.abs_diff(8 * want.len() as u64) < slack,
            "{up} {down}"
        );
        assert!(after.parts - before.parts >= 5 && after.peak_bytes_in_use <= limit);
    };
    check(&xs * 3, items.iter().map(|x| x * 3).collect());
    check(xs.sum().flatten(), vec![items.iter().sum()]);
    let running = |sum: &mut i64, x: &i64| Some(*sum + x).inspect(|next| *sum = *next);
    check(xs.scanl1(|a, b| a + b), items.iter().scan(0, running).collect());
    check(xs.filter(|x| x.lt(30)), items.iter().copied().filter(|&x| x < 30).collect());
    let mut counts = vec![0; 100];
    items.iter().for_each(|&x| counts[x as usize] += 1);
    check(histogram(100, &xs), counts);
    let ring = (0..len).map(|i| items[(i + len - 1) % len] - items[(i + 1) % len]);
    check(xs.stencil(|w| w.at([-1]) - w.at([1]), Boundary::Wrap), ring.collect());
}

fn permuted_inputs_are_transferred_about_once(rig: &Rig) {
    let scale = rig.scaled(1).min(64);
    let (rows, columns, limit) = (131, 523 * scale, (160 << 10) * scale as u64);
    let gpu = rig.open_with(Some(limit), Synchrony::Off).unwrap();
    let input = noise(rows * columns);
    let (xs, m) = (use_(&input), use_(input.reshape([rows, columns]).unwrap()));
    let slabs = use_(noise(rows * columns).reshape([rows, 1, columns]).unwrap());
    for (name, program, times) in [
        ("rotate", xs.rotate_left(0, 12345), 1),
        ("concat", m.concat(0, &m * 2).flatten(), 2),
        ("mirror", (m.reverse(0) * 3 + &m).flatten(), 2),
        ("transpose", m.transpose().flatten(), 1),
        ("swap", slabs.swap_axes(0, 2).flatten(), 1),
        ("columns", m.fold_axis(|a, b| a + b, 0, 0), 1),
    ] {
        let before = gpu.counters();
        let got = gpu.run(&program).unwrap_or_else(|why| panic!("{name}: {why}"));
        assert_same(got.as_slice().unwrap(), Interpreter.run(program).unwrap().as_slice().unwrap());
        let after = gpu.counters();
        let (up, parts) =
            (after.bytes_uploaded - before.bytes_uploaded, after.parts - before.parts);
        // The rows of a strip are padded.
        assert!(up <= 2 * times * 8 * input.len() as u64 && parts < 200, "{name}: {up} in {parts}");
        assert!(after.peak_bytes_in_use <= limit);
    }
}

fn only_chunks_at_a_wraparound_are_short() {
    let cpu = cpu_with(2, SHRUNKEN_CPU);
    let backend = __rt::with_splitting(cpu.clone().into(), IN_CHUNKS);
    let row = use_(noise(5003).reshape([1, 5003]).unwrap());
    let ring = row.stencil(|w| w.at([0, -1]) * 3 + w.at([0, 1]), Boundary::Wrap);
    let [got, want] =
        [backend.run(&ring), Interpreter.run(&ring)].map(|m| m.unwrap().to_vec().unwrap());
    assert_same(&got, &want);
    assert!((40..200).contains(&cpu.counters().parts), "{}", cpu.counters().parts);
}

/// Float sums whose last bits show any change of grouping.
fn bits_of(backend: &Backend, len: usize) -> Vec<Vec<u32>> {
    let mut random = fastrand::Rng::with_seed(7);
    let input =
        Vector::from_iter((0..len).map(|_| (random.f32() - 0.5) * 2f32.powi(random.i32(0..12))));
    let (xs, shaped) =
        (use_(&input), |rows: usize| use_(input.reshape([rows, len / rows]).unwrap()));
    let add = |a: Exp<f32>, b: Exp<f32>| a + b;
    let programs = [
        xs.sum().flatten(),
        xs.scanl1(add),
        shaped(3).sum(),
        shaped(3).scanr1(add).flatten(),
        shaped(len / 20).sum(),
        shaped(len / 12).transpose().sum(),
        shaped(20).transpose().sum(),
        shaped(20).sum_all().flatten(),
        shaped(60).stencil(|w| w.at([-1, 1]) + w.at([0, -1]), Boundary::Clamp).sum_all().flatten(),
        xs.stencil(|w| w.at([-1]) + w.at([1]), Boundary::Wrap).sum().flatten(),
    ];
    let bits = |xs: Acc<f32, Dim1>| {
        backend.run(xs).unwrap().to_vec().unwrap().into_iter().map(f32::to_bits).collect()
    };
    programs.into_iter().map(bits).collect()
}

fn free_memory_changes_no_bits(rig: &Rig) {
    let open = |limit: usize| match &rig.0 {
        // Chunking preserves the grouping of a fold only if the fan-in is a power of two, as it is
        // in production.
        Some(machine) => {
            let tuning = Tuning { fan_in: 4, ..SHRUNKEN };
            machine.open(Options { tuning, memory_limit: Some(limit as u64), ..shrunken() })
        }
        None => rig.open_with(Some(limit as u64), Synchrony::Off),
    };
    let [ample, tight, tighter] =
        [1 << 20, 60_000, 24_000].map(|limit| open(rig.scaled(limit)).unwrap());
    let len = rig.scaled(389) * 60;
    let want = bits_of(&ample.clone().into(), len);
    for gpu in [tight, tighter] {
        bits_of(&gpu.clone().into(), len)
            .iter()
            .zip(&want)
            .for_each(|(got, want)| assert_same(got, want));
        assert!(gpu.counters().parts > 20 && ample.counters().parts == 0);
    }
}

fn chunks_change_no_bits() {
    let cpu = cpu_with(3, SHRUNKEN_CPU);
    let [want, got] = [cpu.clone().into(), __rt::with_splitting(cpu.clone().into(), IN_CHUNKS)]
        .map(|on| bits_of(&on, 389 * 60));
    got.iter().zip(&want).for_each(|(got, want)| assert_same(got, want));
    assert!(cpu.counters().parts > 100);
}

/// A GPU, and a number of `f32`s that is four times its memory limit.
fn too_small(rig: &Rig) -> (Cuda, usize) {
    let limit = (64 << 10) * rig.scaled(1).min(64);
    (rig.open_with(Some(limit as u64), Synchrony::Off).unwrap(), limit + 7)
}

fn sorts_and_selections_stream(rig: &Rig) {
    let (gpu, len) = too_small(rig);
    for spread in [Spread::Awkward, Spread::Equal, Spread::Reversed] {
        let keys = floats(spread, len);
        let (xs, want, before) =
            (use_(Vector::from(keys.clone())), ranked(&keys, order), gpu.counters());
        let sorted = gpu.run(xs.sort()).unwrap().to_vec().unwrap();
        assert_same(&bits(sorted), &bits(want.iter().map(|&at| keys[at as usize])));
        assert!(gpu.counters().bytes_uploaded - before.bytes_uploaded <= 2 * 4 * len as u64);
        assert_same(gpu.run(xs.argsort()).unwrap().as_slice().unwrap(), &want);
        assert_same(gpu.run(xs.bottom_k(20).1).unwrap().as_slice().unwrap(), &want[..20]);
        assert_eq!(
            gpu.run(xs.argsort().index_axis(0, len / 2)).unwrap().item().unwrap(),
            want[len / 2]
        );
    }
}

fn groups_and_joins_stream(rig: &Rig) {
    let (gpu, len) = too_small(rig);
    for spread in [Spread::Skewed, Spread::Uniform] {
        let (keys, maps) = (floats(spread, len / 3), affines(len / 3));
        let want = grouped(&keys, &maps, ordinal);
        let (keys, folds) =
            gpu.run(reduce_by_key(compose, Vector::from(keys), Vector::from(maps))).unwrap();
        assert_same(&bits(keys.to_vec().unwrap()), &bits(want.0));
        assert_same(&folds.to_vec().unwrap(), &want.1);
    }
    for (left, right) in [
        (floats(Spread::Skewed, len / 3), floats(Spread::Sorted, 50)),
        (floats(Spread::Skewed, len / 8), floats(Spread::Sorted, len / 3)),
        (floats(Spread::Sorted, 20), floats(Spread::Skewed, len / 3)),
    ] {
        let want = joined(left.iter().copied().map(ordinal), right.iter().copied().map(ordinal));
        let (i, j) = gpu.run(left_join(Vector::from(left), Vector::from(right))).unwrap();
        assert_same(
            &Vec::from_iter(i.to_vec().unwrap().into_iter().zip(j.to_vec().unwrap())),
            &want,
        );
    }
}

fn what_cannot_be_split_says_so(rig: &Rig) {
    let gpu = rig.open_with(Some(rig.scaled(32 << 10) as u64), Synchrony::Off).unwrap();
    let (len, xs) = (rig.scaled(20_000), use_(noise(rig.scaled(20_000))));
    let refused = |(program, line): (Acc<i64, Dim1>, u32), operation: &str, why: &str| {
        let error = gpu.run(program).unwrap_err();
        let wanted = format!(" in {operation} at {}:{line}; {why}", file!());
        assert!(
            error.kind() == ErrorKind::OutOfMemory && error.to_string().ends_with(&wanted),
            "{error}"
        );
    };
    let picked = (xs.gather(&xs), line!());
    refused((picked.0 + 1, picked.1), "gather", "each part may read from all over an array");
    refused(
        (histogram(len, &xs), line!()),
        "histogram",
        "each part may write anywhere in the result",
    );
    let endless = (use_(noise(1 << 20)).sort(), line!());
    let tiny = rig.open_with(Some(16 << 10), Synchrony::Off).unwrap();
    let error = tiny.run(endless.0).unwrap_err().to_string();
    assert!(
        error.ends_with(&format!(
            ":{}; a sort takes at most 4096 runs, so raise the memory limit",
            endless.1
        )),
        "{error}"
    );
    assert_eq!(gpu.run(unit(xs.at([9]))).unwrap().item().unwrap(), noise(len).get([9]).unwrap());
}

fn a_loop_streams_each_iteration(rig: &Rig) {
    let (gpu, len) = (
        rig.open_with(Some(rig.scaled(8 << 10) as u64), Synchrony::Off).unwrap(),
        rig.scaled(1500),
    );
    let grown = awhile(|xs| xs.minimum().lt(12), |xs| xs.reverse(0) + 1, iota(len));
    assert!(gpu.run(grown).unwrap().to_vec().unwrap().into_iter().eq(12..len as i64 + 12));
}

fn a_chain_that_cannot_be_split_runs_in_stages(rig: &Rig) {
    let scale = rig.scaled(1).min(64);
    let gpu = rig.open_with(Some((128 << 10) * scale as u64), Synchrony::Off).unwrap();
    let matrix = |rows, columns| {
        let items = noise(rows * columns).to_vec().unwrap().into_iter().map(|x| x as i32);
        use_(Vector::from_iter(items).reshape([rows, columns]).unwrap())
    };
    let blur = |m: &Acc<i32, Dim2>| {
        let sum =
            |w: Window<i32, Dim2>| w.at([-1, 0]) + w.at([1, 0]) * 3 + w.at([0, 1]) + w.at([0, -1]);
        m.stencil(sum, Boundary::Clamp)
    };
    let ring = |m: &Acc<i32, Dim2>| m.stencil(|w| w.at([0, 1]) * 3 + w.at([-1, 0]), Boundary::Wrap);
    let rows = 1024 * scale;
    for chain in [
        ring(&ring(&matrix(rows, 64))),
        ring(&ring(&ring(&matrix(32 * rows + 3, 2)))),
        ring(&matrix(rows, 64).rotate_left(0, 2)).rotate_right(0, 1),
        afor(3, |_, m| ring(&ring(&m)), matrix(rows, 64)),
        blur(&blur(&matrix(rows, 64))) + matrix(64, rows).transpose(),
        blur(&blur(&matrix(16, 4 * rows))),
    ] {
        let want = Interpreter.run(&chain).unwrap().to_vec().unwrap();
        assert_same(&gpu.run(chain).unwrap().to_vec().unwrap(), &want);
    }
}

/// If a scan carried more than its reduction stack from one chunk to the next, a block could
/// mistake a total that the previous chunk posted for that of a block that is still running.
fn narrow_scans_carry_only_their_reduction_stack() {
    let splitting = PartitionLimits { chunk_bytes: 9000, ..IN_CHUNKS };
    let backend = __rt::with_splitting(cpu_with(3, SHRUNKEN_CPU).into(), splitting);
    let xs = use_(noise(60_033));
    for scan in [
        xs.cast::<u8>().scanl1(|a, b| a + b).cast::<i32>(),
        xs.cast::<i16>().scanl1(|a, b| a + b).cast::<i32>(),
    ] {
        let want = Interpreter.run(&scan).unwrap().to_vec().unwrap();
        (0..20).for_each(|_| assert_same(&backend.run(&scan).unwrap().to_vec().unwrap(), &want));
    }
}
