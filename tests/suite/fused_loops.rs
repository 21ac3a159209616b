//! Tests the loops over arrays that run many iterations in one launch, with their state on chip.
//!
//! Each program must give the interpreter's result on every back end. On the emulator it also runs
//! under several limits on what a GPU holds, and the test names the forms that those must lead to.

use std::collections::BTreeSet;
use std::fmt::Debug;

use accel::*;
use accel_codegen::pipeline::Form;
use accel_cuda::runtime::Options;
use accel_cuda::strategy::{COST_MODEL, Chip, Tuning};
use accel_emulator::SHRUNKEN;
use accel_opt::kernel::Step;
use accel_runtime::exec::{all_iterations, dry_run};

use crate::harness::{
    IN_CHUNKS, Machine, Rig, SplitMode, Suite, Target, assert_same, shrunken, tests,
};

pub fn register(suite: &mut Suite) {
    tests!(suite.compiled:
        every_program_agrees_with_the_interpreter,
        an_index_that_leaves_its_array_is_reported_exactly,
        a_check_fails_only_for_points_of_the_domain,
        a_step_may_yield_a_reshaped_invariant,
        an_ordered_fold_skips_the_blocks_that_a_grid_lacks,
        collected_slices_need_no_initial_contents,
        a_state_may_shrink_to_nothing,
        the_iteration_number_is_first_used_in_a_branch,
        a_row_may_be_shorter_than_what_is_taken_from_it,
    );
    for (name, mode) in [("in_chunks", SplitMode::Chunks), ("on_three_devices", SplitMode::Devices)]
    {
        suite.with_split(&format!("fused_loops::{name}"), mode, loops_over_slices_agree);
        let name = format!("fused_loops::collected_slices_{name}");
        suite.with_split(&name, mode, collected_slices_need_no_initial_contents);
    }
    tests!(suite.emulated:
        a_loop_stays_fused_when_it_is_split,
        rotations,
        scans,
        stencils_in_one_dimension,
        stencils_in_several_dimensions,
        independent_slices,
        folds_and_tests,
        updates_in_place,
        updates_as_boundary_conditions,
        states_that_shrink,
        shifts_by_concatenation,
        slices_that_stop_by_themselves,
        scans_along_rows,
        shrinking_slices_stay_with_the_host,
        indexing_by_the_iteration_number_never_waits_for_the_device,
    );
}

type S<T = i32> = Acc<T, Dim0>;
type V<T = i32> = Acc<T, Dim1>;
type M<T = i32> = Acc<T, Dim2>;
type Cube<T = i32> = Acc<T, Dim3>;

/// Small numbers with no pattern.
fn noise<E: Extents>(shape: E, seed: u64) -> Acc<i32, E::Dim> {
    let mut random = fastrand::Rng::with_seed(seed);
    let items = (0..shape.as_ref().iter().product()).map(|_| random.i32(-50..50)).collect();
    use_(Array::from_vec(shape, items).unwrap())
}

fn collected_slices_need_no_initial_contents(on: &Target) {
    for (rows, skipped) in [(70, 0), (70, 1), (5, 0), (0, 0)] {
        let xs = noise([rows, 301], 1);
        let step = |k: S<i64>, (down, up, sums): (Acc<(i32, bool), Dim2>, M, V)| {
            let sums = sums * 3 + xs.index_axis(0, &k);
            let down = down.update(0, &k, sums.map(|x| (x, x.lt(0))).replicate(0, 1));
            (down, up.update(1, xs.extent(0) - 1 - &k, sums.replicate(1, 1)), sums)
        };
        let start = (fill(xs.shape(), (7, true)), fill(xs.transpose().shape(), 9), fill([301], 0));
        let (down, up, _) = afor(xs.extent(0) - skipped, step, start);
        // The first loop is then computed inside the second, as an invariant.
        let again = |k: S<i64>, ys: M| ys.update(0, &k, up.index_axis(1, &k).replicate(0, 1));
        let both = zip(down, afor(xs.extent(0), again, fill(xs.shape(), 5)));
        let want = Interpreter.run(&both).unwrap();
        on.check(both, want.shape().as_ref(), &want.to_vec().unwrap());
    }
}

fn the_iteration_number_is_first_used_in_a_branch(on: &Target) {
    let step = |k: S<i64>, xs: V<i64>| {
        let k = Size::new(k + 1).get();
        xs.map(|x| cond(x.gt(0), || x * k, || x) + k)
    };
    on.check(afor(3, step, use_(Vector::from(vec![-9, 1]))), &[2], &[-3, 21]);
}

fn a_step_may_yield_a_reshaped_invariant(on: &Target) {
    let sources = [noise([6, 4], 2).reshape([4, 6]), noise([24], 2).reshape([4, 6])];
    for next in sources.into_iter().chain([noise([1, 24], 2).reshape([4, 6])]) {
        let step = |_, (v, total): (M, M)| (next.clone(), total + v);
        let total = afor(71, step, (noise([4, 6], 1), noise([4, 6], 3))).1;
        assert_same(&on.eval(total.clone()), &Interpreter.run(total).unwrap().to_vec().unwrap());
    }
}

/// The operator has no known identity, so the partial results carry flags. On a real GPU these
/// lengths leave the last lane that folds the blocks' totals with one to four of its five.
fn an_ordered_fold_skips_the_blocks_that_a_grid_lacks(on: &Target) {
    let compose = |f: Exp<i64>, g: Exp<i64>| {
        let unpack = |x: Exp<i64>| ((x >> 32).cast::<u32>() | 1, x.cast::<u32>());
        let ((a, b), (c, d)) = (unpack(f), unpack(g));
        (a * c).cast::<i64>() << 32 | (b * c + d).cast::<i64>()
    };
    let step = |(k, xs): (S<i64>, V<u8>)| {
        let ys = xs.cast::<i64>() * 5 + &k;
        let total = zip_with(compose, &k, ys.fold(compose, 7));
        (k + 1, ((ys * 3 - total) % 251).cast::<u8>())
    };
    let goes_on = |(k, xs): (S<i64>, V<u8>)| k.lt(8) & xs.cast::<i64>().sum().ne(0);
    for n in if on.is_gpu { [9700, 9800, 9861, 10_000] } else { [100, 300, 500, 700] } {
        let xs = awhile(goes_on, step, (unit(0i64), noise([n], 1).cast::<u8>())).1;
        assert_same(&on.eval(xs.clone()), &Interpreter.run(xs).unwrap().to_vec().unwrap());
    }
}

const BOUNDARIES: [fn() -> Boundary<i32>; 4] =
    [|| Boundary::Clamp, || Boundary::Wrap, || Boundary::Mirror, || Boundary::Constant(7)];

/// Reaches further back than ahead, and adds a row of `wall` in each iteration.
fn skewed_line(n: usize, boundary: Boundary<i32>) -> V {
    let wall = noise([12, n], 1);
    let step = |k: S<i64>, xs: V| {
        wall.index_axis(0, k + 1) + xs.stencil(|w| w.at([-2]) - 3 * w.at([1]) + w.at([0]), boundary)
    };
    afor(11, step, wall.index_axis(0, 0))
}

/// Two fields, each of which reads the other's neighbours, corners included.
fn coupled_fields(shape: [usize; 2], count: usize, boundary: fn() -> Boundary<i32>) -> M {
    let step = |k: S<i64>, (u, v): (M, M)| {
        let u = u + v.stencil(|w| w.at([-1, 1]) - w.at([0, 0]), boundary());
        let v = v - u.stencil(|w| w.at([1, 0]) + 2 * w.at([0, -1]), boundary());
        (u, v + k.cast::<i32>())
    };
    let (u, v) = afor(count, step, (noise(shape, 1), noise(shape, 2)));
    u * 3 + v
}

/// A scheme of second order in time, whose older state is the newer one of the iteration before.
fn wave(shape: [usize; 3], count: usize, boundary: fn() -> Boundary<i32>) -> Cube {
    let speed = noise(shape, 3);
    let star = |w: Window<i32, Dim3>| {
        w.at([-2, 0, 0]) + w.at([1, 0, 0]) - w.at([0, 1, 0]) + w.at([0, 0, -1])
    };
    let step = |_, (before, now): (Cube, Cube)| {
        (now.clone(), &now - before + &speed * now.stencil(star, boundary()))
    };
    let (before, now) = afor(count, step, (noise(shape, 1), noise(shape, 2)));
    before * 5 + now
}

/// Each row is a tree of its own.
fn backward_induction(shape: [usize; 2]) -> M {
    let weight = noise([shape[0]], 4).replicate(1, shape[1]);
    afor(9, |_, v: M| &weight * v.stencil(|w| w.at([0, 1]), Boundary::Clamp) + v, noise(shape, 1))
}

/// Each matrix reads its own row and column `k`.
fn eliminations(matrices: usize, side: usize) -> Cube {
    let step = |k: S<i64>, a: Cube| {
        let k = k.the();
        a.imap(|[m, i, j], x| {
            cond(j.gt(k), || x - a.at([m, i, k]) * a.at([m, k, j]), || x + a.at([m, j, i]))
        })
    };
    afor(side, step, noise([matrices, side, side], 1))
}

/// Gathers from an array whose axes lie in the other order.
fn transposed_pair([m, n]: [usize; 2]) -> M {
    let step = |k: S<i64>, (a, b): (M, M)| {
        (a.imap(|[i, j], x| x + b.at([j, k.the()]) + b.at([k.the(), i])), b + a.transpose())
    };
    afor(4, step, (noise([m, n], 1), noise([n, m], 2))).0
}

/// Stops by a scalar that a scatter overwrites.
fn flagged() -> V {
    let step = |(xs, go): (V, S<bool>)| {
        let stop = xs.filter(|x| x.gt(90)).map(|_| lift(false));
        (&xs + 7, permute(|new, _| new, go, |_, _| [] as [Exp<i64>; 0], stop))
    };
    awhile(|(_, go)| go, step, (noise([40], 1), unit(true))).0
}

/// Folds each row, with an operator that does not commute, and then each column.
fn rescaled(shape: [usize; 2]) -> M {
    let step = |_, m: M| {
        let maps = m.map(|x| (x | 1, x)).fold1(|(a, b), (c, d)| (a * c, b * c + d));
        let m = &m + maps.map(|(_, offset)| offset).replicate(1, m.extent(1));
        &m ^ m.transpose().maximum().replicate(0, m.extent(0))
    };
    afor(4, step, noise(shape, 1))
}

/// Has the structure of conjugate gradients, and stops by a test.
fn solver(shape: [usize; 2]) -> M {
    let step = |(x, r, p, _, steps): (M, M, M, S, S)| {
        let product =
            p.stencil(|w| 4 * w.at([0, 0]) - w.at([-1, 0]) - w.at([0, 1]), Boundary::Constant(0));
        let alpha = (&p * &product).sum_all();
        let (x, r) = (x + &p * &alpha, r - product * &alpha);
        let norm = (&r * &r).sum_all();
        (x, r.clone(), r + p * &norm, norm, steps + 1)
    };
    let (b, zero) = (noise(shape, 1), unit(0i32));
    let (x, _, _, norm, steps) =
        awhile(|state| state.4.lt(5) & state.3.ne(1), step, (&b + 1, &b, &b, &zero, &zero));
    x + norm + steps
}

/// Multiplies a vector by a matrix again and again.
fn power_iteration(n: usize) -> V {
    let m = noise([n, n], 1);
    afor(5, |_, x: V| (&m * x.replicate(0, n)).sum(), noise([n], 2))
}

/// Fills a table row by row, from the row before. Only the neighbours couple its columns.
fn table(shape: [usize; 2], reach: i32) -> M {
    let costs = noise(shape, 1);
    let step = |k: S<i64>, table: M| {
        let above =
            table.index_axis(0, &k).stencil(|w| w.at([-reach]).max(w.at([0])), Boundary::Clamp);
        table.update(0, &k + 1, (above + costs.index_axis(0, &k + 1)).replicate(0, 1))
    };
    afor(shape[0] - 1, step, &costs)
}

/// A stencil whose first and last elements are pinned, with a source that moves.
fn pinned_line(n: usize) -> V {
    let step = |k: S<i64>, xs: V| {
        let xs = xs.stencil(|w| w.at([-1]) - 3 * w.at([1]), Boundary::Mirror);
        let pinned = xs.update(0, 0, fill([2], 5i32)).update(0, xs.len() - 1, fill([1], 9i32));
        pinned.update(0, &k * 3, fill([1], k.the().cast::<i32>()))
    };
    afor(11, step, noise([n], 1))
}

/// A step of the interior, written with slices as in NumPy.
fn sliced_interior(shape: [usize; 2]) -> M {
    let step = |_, a: M| {
        let part = |xs: &M, axis: usize, from: usize| {
            xs.slice(axis, Size::new(from)..a.extent(axis) - 2 + from)
        };
        let near = |i, j| part(&part(&a, 0, i), 1, j);
        let inner = near(0, 1) + 2 * near(2, 1) - near(1, 0) + near(1, 2);
        a.update(0, 1, part(&a, 0, 1).update(1, 1, inner))
    };
    afor(7, step, noise(shape, 1))
}

/// Records each row of a recurrence, from the last row to the first.
fn history(shape: [usize; 2], reach: i32) -> M {
    let terms = noise(shape, 1);
    let step = |k: S<i64>, (rows, x): (M, V)| {
        let row = terms.extent(0) - 1 - k;
        let x = x.stencil(|w| 3 * w.at([reach]), Boundary::Wrap) + terms.index_axis(0, &row);
        (rows.update(0, &row, x.replicate(0, 1)), x)
    };
    afor(terms.extent(0), step, (&terms + 1, noise([shape[1]], 2))).0
}

fn every_program_agrees_with_the_interpreter(on: &Target) {
    fn agrees<T: Elt + PartialEq + Debug, D: Dim>(on: &Target, program: Acc<T, D>) {
        assert_same(
            &on.eval(program.clone()),
            &Interpreter.run(program).unwrap().to_vec().unwrap(),
        );
    }
    for scale in if on.is_gpu { vec![1, 12] } else { vec![1] } {
        for (k, boundary) in BOUNDARIES.into_iter().enumerate() {
            agrees(on, skewed_line(scale * scale * (900 + k), boundary()));
            agrees(on, coupled_fields([scale * 31, scale * (60 + k)], 7, boundary));
        }
        agrees(on, wave([scale * 9, 14, scale * 21], 3, BOUNDARIES[3]));
        agrees(on, backward_induction([scale * 37, 65]));
        agrees(on, eliminations(scale * 21, 6));
        agrees(on, eliminations(scale * scale * scale * 21, if on.is_gpu { 8 } else { 4 }));
        agrees(on, transposed_pair([scale * 6, scale * 10]));
        agrees(on, flagged());
        agrees(on, reflected([scale * 31, scale * 17]));
        agrees(on, rolled([scale * 30, scale * 41]));
        agrees(on, pinned_line(scale * scale * 901));
        agrees(on, sliced_interior([scale * 31, scale * 61]));
        agrees(on, rescaled([scale * 5, 27]));
        agrees(on, solver([scale * 20, scale * 24]));
        agrees(on, power_iteration(scale * 19));
        agrees(on, table([9, scale * 150], 1));
        agrees(on, history([11, scale * 700], 0));
        agrees(on, narrowing([scale * 9, 40], 31));
        agrees(on, settling([scale * 70, 5]));
        agrees(on, there_and_back([scale * 45, 28]));
        agrees(on, there_and_back([scale * scale * 45 + 3, 160]));
    }
}

/// Copies the cells next to each edge to that edge.
fn reflected(shape: [usize; 2]) -> M {
    let step = |_, m: M| {
        let m = m.stencil(|w| w.at([0, 1]) - 2 * w.at([-1, 0]), Boundary::Clamp);
        let (rows, columns) = (m.extent(0), m.extent(1));
        let m = m.update(0, 0, m.slice(0, 1..3));
        let m = m.update(0, &rows - 1, m.index_axis(0, rows - 2).replicate(0, 1));
        m.update(1, &columns - 1, m.slice(1, &columns - 3..&columns - 2))
    };
    afor(5, step, noise(shape, 1))
}

/// A periodic stencil that is written with rotations.
fn rolled(shape: [usize; 2]) -> M {
    afor(8, |_, m: M| m.rotate_left(0, 1) - m.rotate_right(1, 2) * 3 + m, noise(shape, 1))
}

/// Scans each row in both directions in each iteration.
fn smoothed(shape: [usize; 2]) -> M {
    afor(5, |_, m: M| m.scanl1(|a, b| a + b) % 97 - m.scanr1(Exp::max), noise(shape, 1))
}

fn scans(machine: &Machine) {
    check(machine, [smoothed([1, 150]), smoothed([23, 37])], &["interchanged"]);
}

/// Loops whose launches can be cut along the first axis, with halos or without.
fn loops_over_slices(scale: usize) -> [V; 6] {
    let step = |_, xs: V| xs.stencil(|w| w.at([-2]) - 3 * w.at([1]), Boundary::Mirror);
    [
        afor(11, step, noise([scale * scale * 900], 1)),
        coupled_fields([scale * 71, scale * 30], 7, BOUNDARIES[0]).flatten(),
        wave([scale * 40, 7, scale * 9], 3, BOUNDARIES[3]).flatten(),
        backward_induction([scale * 37, 65]).flatten(),
        eliminations(scale * 61, 6).flatten(),
        smoothed([scale * 43, 37]).flatten(),
    ]
}

fn rotations(machine: &Machine) {
    check(machine, [rolled([30, 41]), rolled([2, 1])], &["streamed"]);
}

fn loops_over_slices_agree(on: &Target) {
    for program in loops_over_slices(if on.is_gpu { 6 } else { 1 }) {
        assert_same(
            &on.eval(program.clone()),
            &Interpreter.run(program).unwrap().to_vec().unwrap(),
        );
    }
}

fn a_loop_stays_fused_when_it_is_split(machine: &Machine) {
    let gpu = machine.open(shrunken()).unwrap();
    let in_chunks = accel::__rt::with_splitting(gpu.clone().into(), IN_CHUNKS);
    for program in loops_over_slices(1) {
        let before = gpu.counters();
        in_chunks.run(program).unwrap();
        let after = gpu.counters();
        assert!(after.device_rounds > before.device_rounds && after.parts > before.parts + 1);
    }
}

/// Limits that lead to different forms for one program.
fn chips() -> [Chip; 3] {
    let usual = SHRUNKEN.chip;
    [
        usual,
        Chip { has_grid_barrier: false, max_points: 3, ..usual },
        Chip { multiprocessors: 1, max_threads: 128, max_points: 12, ..usual },
    ]
}

/// The form in which the only loop of a program runs.
fn form_of<D: Dim>(program: &Acc<i32, D>, tuning: &Tuning) -> &'static str {
    let outputs = accel_core::lang::views(program).take_outputs().0;
    let lowered = accel_trace::lower(&[], &outputs).unwrap();
    let (plan, mut form) = (accel_opt::plan(lowered.program, COST_MODEL).unwrap(), "launched");
    dry_run(
        &plan,
        &lowered.captured,
        &accel_cuda::strategy::Tuning::default().capacities(u64::MAX),
        &mut |at| {
            if let Step::Control(control) = at.step
                && let Some(kernel) = &control.fused
                && let iterations = all_iterations(control, &at.state.sizes)
                && let Some((variant, _)) =
                    tuning.choose_pipeline_variant(kernel, &at.state.sizes, &iterations)
            {
                form = match variant.schedule.form {
                    Form::Streamed { .. } => "streamed",
                    _ if variant.schedule.is_cooperative() => "resident",
                    _ if variant.schedule.tiles.iter().any(|tile| tile.halo != [0; 2]) => {
                        "overlapped"
                    }
                    _ => "interchanged",
                };
            }
            Ok(())
        },
    )
    .unwrap();
    form
}

/// Checks each program on each chip, and that the forms `wanted` were among those that ran.
#[track_caller]
fn check<D: Dim>(
    machine: &Machine,
    programs: impl IntoIterator<Item = Acc<i32, D>>,
    wanted: &[&str],
) {
    let mut forms = BTreeSet::new();
    for program in programs {
        let want = Interpreter.run(&program).unwrap().to_vec().unwrap();
        for chip in chips() {
            let tuning = Tuning { chip, ..SHRUNKEN };
            let (gpu, form) = (
                machine.open(Options { tuning, ..Options::default() }).unwrap(),
                form_of(&program, &tuning),
            );
            assert_same(&gpu.run(&program).unwrap().to_vec().unwrap(), &want);
            assert!(form == "launched" || gpu.counters().device_rounds > 0, "{form}");
            forms.insert(form);
        }
    }
    assert!(wanted.iter().all(|form| forms.contains(form)), "{forms:?}");
}

fn stencils_in_one_dimension(machine: &Machine) {
    let sized = |n| BOUNDARIES.map(|boundary| skewed_line(n, boundary()));
    check(machine, [2, 96, 1501].into_iter().flat_map(sized), &["interchanged", "overlapped"]);
}

fn stencils_in_several_dimensions(machine: &Machine) {
    let fields = BOUNDARIES.into_iter().zip([[20, 24], [40, 96], [37, 71], [50, 90]]);
    check(
        machine,
        fields.map(|(boundary, shape)| coupled_fields(shape, 7, boundary)),
        &["streamed"],
    );
    let waves = BOUNDARIES.into_iter().zip([[12, 9, 20], [9, 16, 16], [2, 3, 5], [14, 11, 13]]);
    check(machine, waves.map(|(boundary, shape)| wave(shape, 5, boundary)), &["streamed"]);
}

fn independent_slices(machine: &Machine) {
    check(machine, [[37, 65], [5, 8], [1, 33]].map(backward_induction), &["interchanged"]);
    check(
        machine,
        [eliminations(21, 6), eliminations(70, 4), eliminations(1, 20)],
        &["interchanged", "resident"],
    );
}

fn folds_and_tests(machine: &Machine) {
    check(machine, [[6, 10], [24, 32]].map(transposed_pair), &["interchanged"]);
    check(machine, [[5, 27], [3, 4]].map(rescaled), &["interchanged"]);
    check(machine, [[20, 24], [7, 9], [23, 25]].map(solver), &["interchanged", "resident"]);
    check(machine, [5, 19].map(power_iteration), &["interchanged", "resident"]);
}

fn updates_as_boundary_conditions(machine: &Machine) {
    check(machine, [40, 901].map(pinned_line), &["interchanged", "overlapped"]);
    check(machine, [[2, 5], [7, 9], [61, 90]].map(sliced_interior), &["interchanged", "streamed"]);
}

/// Each row loses an element in each iteration.
fn narrowing(shape: [usize; 2], count: usize) -> M {
    let row = |xs: V| afor(count, |_, xs| xs.skip(1) * 3 - xs.take(xs.len() - 1), xs);
    noise(shape, 1).amap(row)
}

/// Shifts each row by concatenation, and reads a table only in the branch where that is in bounds.
fn shifted(shape: [usize; 2], taken: usize) -> M {
    let table = noise([shape[1]], 2);
    let step = |k: S<i64>, xs: V| {
        let moved = concat(0, xs.take(taken), xs.take(xs.len() - taken.min(shape[1])) * 3);
        let is_inside = |i: Exp<i64>| (i + k.the()).lt(shape[1] as i64);
        moved.imap(|[i], x| cond(is_inside(i), || x + table.at([i + k.the()]), || x - 1))
    };
    noise(shape, 1).amap(|row| afor(9, step, row))
}

fn a_row_may_be_shorter_than_what_is_taken_from_it(on: &Target) {
    for (len, taken) in [(40, 1), (40, 3), (2, 3), (0, 1)] {
        let program = shifted([if on.is_gpu { 9000 } else { 50 }, len], taken);
        assert_same(
            &on.eval(program.clone()),
            &Interpreter.run(program).unwrap().to_vec().unwrap(),
        );
    }
}

fn shifts_by_concatenation(machine: &Machine) {
    check(machine, [shifted([50, 40], 1), shifted([9, 33], 2)], &["interchanged"]);
}

fn states_that_shrink(machine: &Machine) {
    check(
        machine,
        [narrowing([9, 40], 31), narrowing([2, 700], 20)],
        &["interchanged", "overlapped"],
    );
}

fn a_state_may_shrink_to_nothing(on: &Target) {
    fn agrees<D: Dim>(on: &Target, program: Acc<i32, D>) {
        let outcome = |result: Result<Array<i32, D>>| {
            result.map(|xs| (xs.shape(), xs.to_vec().unwrap())).map_err(|error| error.to_string())
        };
        assert_eq!(outcome(on.run(&program)), outcome(Interpreter.run(&program)));
    }
    let (table, shifted) = (noise([12], 3), |m: &M, [y, x]: [usize; 2]| {
        m.slice(0, y..).slice(0, ..m.extent(0) - 2).slice(1, x..).slice(1, ..m.extent(1) - 1)
    });
    for count in [0, 3, 6, 7, 13] {
        agrees(on, afor(count, |_, xs| xs.skip(2) + unit(xs.len()).cast::<i32>(), noise([11], 1)));
        agrees(
            on,
            afor(count, |_, m| shifted(&m, [0, 1]) - shifted(&m, [2, 0]), noise([12, 9], 1)),
        );
        // The padding would read outside the table, and divide by zero.
        let checked = |_, (xs, ys): (V, V)| {
            let sums = (&xs + ys).skip(1);
            let shares =
                sums.imap(|[i], x| x + table.at([i]) / (unit(sums.len()).the() - i).cast::<i32>());
            (shares.reverse(0), xs.take(xs.len() - 1))
        };
        agrees(on, afor(count, checked, (noise([12], 1), noise([12], 2))).0);
    }
}

/// Each row goes on until its own sum is small.
fn settling(shape: [usize; 2]) -> M {
    let step = |(xs, rounds): (V, S)| (&xs * 3 / 4 - xs.sum() / 16, rounds + 1);
    noise(shape, 1).amap(|row| {
        let (xs, rounds) = awhile(|(xs, _)| xs.abs().sum().gt(40), step, (row, unit(0)));
        xs * 100 + rounds
    })
}

fn slices_that_stop_by_themselves(machine: &Machine) {
    check(machine, [[900, 5], [70, 9], [1, 7], [80, 1]].map(settling), &["interchanged"]);
}

/// Runs a recurrence along each row, and another back along its outputs.
fn there_and_back(shape: [usize; 2]) -> M {
    noise(shape, 1).amap(|row| {
        let there = row.ascan(|last, x| (&last * 3 + x, last), unit(1)).1;
        there.ascanr(|last, x| (&last * 5 - x, last), unit(2)).1
    })
}

fn scans_along_rows(machine: &Machine) {
    check(
        machine,
        [[45, 32], [70, 28], [33, 19], [67, 144]].map(there_and_back),
        &["interchanged"],
    );
}

fn shrinking_slices_stay_with_the_host(machine: &Machine) {
    let program = afor(70, |k, xs: V| &xs + xs.slice(0, &k..).sum(), noise([90], 1));
    assert_eq!(form_of(&program, &SHRUNKEN), "launched");
    let gpu = machine.open(crate::harness::shrunken()).unwrap();
    let want = Interpreter.run(&program).unwrap().to_vec().unwrap();
    assert_same(&gpu.run(&program).unwrap().to_vec().unwrap(), &want);
    assert_eq!(gpu.counters().device_rounds, 0);
}

fn updates_in_place(machine: &Machine) {
    check(
        machine,
        [table([9, 700], 0), table([9, 100], 1), table([9, 601], 1)],
        &["interchanged", "resident"],
    );
    check(
        machine,
        [history([11, 700], 0), history([20, 1000], 1)],
        &["interchanged", "overlapped"],
    );
}

fn an_index_that_leaves_its_array_is_reported_exactly(on: &Target) {
    let rows = noise([70, 5], 1);
    let sum = afor(100, |k, sum| sum + rows.index_axis(0, 2 * k + 1), noise([5], 2));
    let error = on.run(sum).unwrap_err();
    assert!(error.to_string().starts_with("index 71 is outside extent 70"), "{error}");
}

fn a_check_fails_only_for_points_of_the_domain(on: &Target) {
    // A point beyond the end would divide by zero, and would index the table out of bounds.
    let (table, start) = (noise([9], 1).abs() % 8, noise([601], 2).abs() % 8 + 1);
    let program = |least: i32| {
        let lookup = |w: Window<i32, Dim1>| table.at([(w.at([-1]) + 8 / w.at([1])) / 2]) + least;
        afor(20, |_, xs: V| xs.stencil(lookup, Boundary::Clamp), &start)
    };
    assert_same(&on.eval(program(1)), &Interpreter.run(program(1)).unwrap().to_vec().unwrap());
    assert_eq!(on.run(program(100)).unwrap_err().kind(), ErrorKind::OutOfBounds);
}

fn indexing_by_the_iteration_number_never_waits_for_the_device(machine: &Machine) {
    // The loop is kept from being fused, so the device replays a recording.
    let rows = noise([200, 6], 1);
    let step = |k: S<i64>, xs: V| (xs + rows.index_axis(0, (k * 3 + 1) % 200)).scanl1(|a, b| a + b);
    let (program, gpu) =
        (afor(150, step, noise([6], 2)), Rig(Some(machine.clone())).open_without_fused_loops(None));
    assert_same(
        &gpu.run(&program).unwrap().to_vec().unwrap(),
        &Interpreter.run(&program).unwrap().to_vec().unwrap(),
    );
    assert_eq!(gpu.counters().device_rounds, 149);
}
