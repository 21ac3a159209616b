//! Tests the straight-line code that runs as one kernel with each slice of its first axis on chip.
//!
//! Each program must give the interpreter's result on every back end, whole and split. On the
//! emulator it also runs with room for several arrangements of a slice.

use std::collections::BTreeSet;

use accel::*;
use accel_codegen::pipeline::AxisTile;
use accel_cuda::nvrtc::Compiler;
use accel_cuda::runtime::Options;
use accel_cuda::strategy::{COST_MODEL, Chip, Tuning};
use accel_emulator::SHRUNKEN;
use accel_opt::kernel::Step;
use accel_runtime::exec::dry_run;

use crate::harness::{IN_CHUNKS, Machine, SplitMode, Suite, Target, assert_same, shrunken, tests};
use crate::nvrtc_compilation::find;

pub fn register(suite: &mut Suite) {
    tests!(suite.compiled:
        every_program_agrees_with_the_interpreter,
        a_failed_check_names_its_index,
        slices_fuse_in_a_loop_that_does_not,
        floats_have_the_same_bits_in_chunks,
    );
    for (name, mode) in [("in_chunks", SplitMode::Chunks), ("on_three_devices", SplitMode::Devices)]
    {
        suite.with_split(
            &format!("fused_slices::{name}"),
            mode,
            every_program_agrees_with_the_interpreter,
        );
    }
    tests!(suite.emulated: every_arrangement_is_right);
    tests!(suite.with_nvrtc: mixed_loops_are_one_kernel_that_spills_nothing);
}

type M<T = i32> = Acc<T, Dim2>;
type Cube<T = i32> = Acc<T, Dim3>;

/// Small numbers with no pattern.
fn noise<E: Extents>(shape: E) -> Acc<i32, E::Dim> {
    let mut random = fastrand::Rng::with_seed(1);
    let items = (0..shape.as_ref().iter().product()).map(|_| random.i32(-50..50)).collect();
    use_(Array::from_vec(shape, items).unwrap())
}

/// Two scans and then a fold.
fn drawdown(xs: &M) -> M {
    let totals = xs.scanl1(|a, b| a + b);
    (totals.scanl1(Exp::max) - totals).maximum().replicate(1, 1)
}

/// A fold, a scan from the end with an operator that does not commute, and a gather from that.
fn recurrence(xs: &M) -> M {
    let centred = xs - xs.minimum().replicate(1, xs.extent(1));
    let maps = centred.map(|x| (x | 1, x)).scanr1(|(a, b), (c, d)| (a * c, b * c + d));
    let offsets = maps.map(|(_, offset)| offset);
    &offsets - offsets.reverse(1)
}

/// Exclusive prefixes and their total, and then a stencil along the row.
fn differences(xs: &M) -> M {
    let (before, totals) = xs.scanl_total(|a, b| a + b, 7);
    let ys = before ^ totals.replicate(1, xs.extent(1));
    ys.stencil(|w| w.at([0, 1]) - 2 * w.at([0, -1]), Boundary::Mirror)
}

/// Folds two axes one after the other, and broadcasts the result back.
fn centred_planes(xs: &Cube) -> M {
    let totals = (xs.sum() / 3).sum();
    let ys = xs - totals.replicate(1, xs.extent(1)).replicate(2, xs.extent(2));
    ys.compute().reshape((xs.extent(0), xs.extent(1) * xs.extent(2)))
}

/// Folds along the rows of each matrix, and then down its columns.
fn balanced(xs: &Cube) -> M {
    let ys = xs - xs.maximum().replicate(2, xs.extent(2));
    (&ys * ys.transpose().sum().replicate(1, xs.extent(1))).sum()
}

fn programs(slices: usize, width: usize, planes: [usize; 2]) -> [M; 5] {
    let (rows, cube) = (noise([slices, width]), noise([slices, planes[0], planes[1]]));
    [drawdown(&rows), recurrence(&rows), differences(&rows), centred_planes(&cube), balanced(&cube)]
}

fn expected(program: &M) -> Vec<i32> {
    Interpreter.run(program).unwrap().to_vec().unwrap()
}

fn every_program_agrees_with_the_interpreter(on: &Target) {
    let sizes = match on.is_gpu {
        true => vec![(1001, 257, [21, 23]), (131, 4000, [60, 64]), (20_001, 6, [3, 5])],
        false => vec![(37, 101, [5, 19])],
    };
    for program in sizes.into_iter().flat_map(|(n, width, planes)| programs(n, width, planes)) {
        assert_same(&on.eval(program.clone()), &expected(&program));
    }
}

/// The tiles of the pipeline that a program runs as.
fn tiles_of(program: &M, tuning: &Tuning) -> Option<Vec<AxisTile>> {
    let outputs = accel_core::lang::views(program).take_outputs().0;
    let lowered = accel_trace::lower(&[], &outputs).unwrap();
    let (plan, mut tiles) = (accel_opt::plan(lowered.program, COST_MODEL).unwrap(), None);
    dry_run(
        &plan,
        &lowered.captured,
        &accel_cuda::strategy::Tuning::default().capacities(u64::MAX),
        &mut |at| {
            if let Step::Work(kernel) = at.step
                && let Some((variant, _)) =
                    tuning.choose_pipeline_variant(kernel, &at.state.sizes, &(0..1))
            {
                tiles = Some(variant.schedule.tiles);
            }
            Ok(())
        },
    )
    .unwrap();
    tiles
}

fn every_arrangement_is_right(machine: &Machine) {
    let tuning =
        Tuning { chip: Chip { max_threads: 128, max_points: 8, ..SHRUNKEN.chip }, ..SHRUNKEN };
    let (gpu, mut seen) =
        (machine.open(Options { tuning, ..shrunken() }).unwrap(), BTreeSet::new());
    for (slices, width, planes) in [(9, 613, [27, 29]), (11, 920, [8, 96]), (150, 5, [3, 2])] {
        for program in programs(slices, width, planes) {
            let last = *tiles_of(&program, &tuning).expect("the program fuses").last().unwrap();
            seen.insert(
                last.stripes.map(|stripes| (stripes.run > 1, stripes.lanes < last.threads)),
            );
            assert_same(&gpu.run(&program).unwrap().to_vec().unwrap(), &expected(&program));
        }
    }
    let wanted = [None, Some((false, false)), Some((true, false)), Some((true, true))];
    assert!(wanted.iter().all(|arrangement| seen.contains(arrangement)), "{seen:?}");
}

fn a_failed_check_names_its_index(on: &Target) {
    let (rows, table) = (if on.is_gpu { 1001 } else { 9 }, noise([101]));
    let counts =
        generate([rows, 101], |[i, j]| (i.eq(5) | j.gt(0)).cast::<i64>()).scanl1(|a, b| a + b);
    let largest = counts.map(|count| table.at([count])).maximum();
    assert!(tiles_of(&largest.replicate(1, 1), &on.tuning).is_some());
    let error = on.run(largest).unwrap_err().to_string();
    assert!(error.starts_with("index [101] is outside shape [101] in `at`"), "{error}");
}

/// The scatter keeps the loop from fusing, so on a GPU it runs as a graph.
fn slices_fuse_in_a_loop_that_does_not(on: &Target) {
    let step = |_, xs: M| {
        let ys = recurrence(&xs) % 50;
        let counts = ys.flatten().map(|y| y & 3).histogram(4).cast::<i32>();
        ys + counts.at([1]) % 3
    };
    let program = afor(70, step, noise([if on.is_gpu { 2001 } else { 7 }, 41]));
    assert_same(&on.eval(program.clone()), &expected(&program));
}

fn softmax(xs: &M<f32>) -> M<f32> {
    let exps = (xs - xs.maximum().replicate(1, xs.extent(1))).exp();
    &exps / exps.sum().replicate(1, xs.extent(1))
}

fn floats_have_the_same_bits_in_chunks(on: &Target) {
    let logits = noise([if on.is_gpu { 701 } else { 37 }, 101]).cast::<f32>() / 17.0;
    let program = softmax(&logits).scanl1(|a, b| a + b).map(Exp::to_bits);
    let in_chunks = accel::__rt::with_splitting(Backend::clone(on), IN_CHUNKS);
    assert_same(&in_chunks.run(&program).unwrap().to_vec().unwrap(), &on.eval(program));
}

fn mixed_loops_are_one_kernel_that_spills_nothing() {
    fn zeros<E: Extents>(shape: E) -> Acc<f32, E::Dim> {
        use_(Array::from_vec(shape, vec![0.0; shape.as_ref().iter().product()]).unwrap())
    }
    let planes = zeros([4001, 61, 63]);
    let means = planes.mean().mean().replicate(1, planes.extent(1)).replicate(2, planes.extent(2));
    let (points, centres) = (zeros([200_001, 3]), zeros([33, 3]));
    let offsets = points.replicate(1, centres.extent(0)) - centres.replicate(0, points.extent(0));
    let all = [
        explain(softmax(&zeros([2001, 4001])).scanl1(|a, b| a + b)),
        explain(&planes - means),
        explain(softmax(&-offsets.powi(2).sum())),
    ];
    let nvrtc = find(90, u32::MAX).unwrap().refusing_spills();
    for explanation in all.map(Result::unwrap) {
        assert_eq!(explanation.passes(), 1, "{explanation}");
        nvrtc.compile(&explanation.cuda_source(), "").unwrap();
    }
}
