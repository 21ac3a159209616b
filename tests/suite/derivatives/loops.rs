//! Tests what the derivatives of loops keep in memory, and that their bits do not depend on it.

use std::sync::Arc;

use accel::*;
use accel_ir::{Capacity, HostStmt, Instr, Program, SizeDef};
use accel_runtime::exec::{Engine, Executor, Routine};

use super::{M, S, V, noise};
use crate::arrays::vector;
use crate::harness::{Rig, SHRUNKEN_CPU, Suite, Target, assert_same, processor, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.with_cpu: checkpoints_give_the_same_bits_on_the_cpu);
    tests!(suite.on_both_drivers: checkpoints_fit_the_limit, a_linear_loop_saves_nothing, loops_share_the_limit);
    tests!(suite.on_gpu: ten_thousand_steps_fit_two_gibibytes);
}

/// An engine whose derivatives believe that it has this many bytes.
#[derive(Debug)]
struct Limited<E>(E, i64);

impl<E: Engine> Engine for Limited<E> {
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>> {
        let mut program = accel_opt::flatten(program)?.program;
        let limits = program.signature.capacities.extract_if(.., |own| own.1 == Capacity::Memory);
        let known =
            limits.map(|(size, _)| Instr::Host(HostStmt::Size(size, SizeDef::Const(self.1))));
        program.body.splice(..0, known);
        self.0.prepare(program)
    }

    fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }
}

pub fn with_memory(engine: impl Engine + 'static, bytes: i64) -> Backend {
    accel::__rt::from_engine(Arc::new(Limited(engine, bytes)))
}

fn plate(side: usize) -> M {
    vector(&noise(1, side * side)).reshape([side, side])
}

fn diffused(u: &M) -> M {
    let mean = |w: Window<f64, Dim2>| {
        0.2 * (w.at([0, 0]) + w.at([-1, 0]) + w.at([1, 0]) + w.at([0, -1]) + w.at([0, 1]))
    };
    u.stencil(mean, Boundary::Clamp)
}

/// Allen and Cahn's equation.
fn reacting(start: M, steps: i64) -> S {
    afor(unit(steps), |_, u| diffused(&u) + (&u - u.powi(3)) * 0.001, start).powi(2).sum_all()
}

/// A loop that folds floats, and ends by itself.
fn normalising(start: M, steps: i64) -> S {
    let step = |(left, u): (Acc<i64, Dim0>, M)| {
        (left - 1, diffused(&u.sin()) / u.powi(2).mean_all().sqrt())
    };
    awhile(|(left, _)| left.gt(0), step, (unit(steps), start)).1.cos().sum_all()
}

fn bits(on: &Backend, f: fn(M, i64) -> S, side: usize, steps: i64) -> Vec<u64> {
    let (value, slope) = on.run(value_and_grad(|u| f(u, steps), plate(side))).unwrap();
    let all = [value.to_vec().unwrap(), slope.to_vec().unwrap()].concat();
    assert!(all.iter().all(|x| x.is_normal()));
    all.into_iter().map(f64::to_bits).collect()
}

fn checkpoints_give_the_same_bits_on_the_cpu() {
    let [ample, scarce] =
        [1 << 40, 0].map(|bytes| with_memory(Executor::new(processor(3, SHRUNKEN_CPU)), bytes));
    for f in [reacting, normalising] {
        assert_same(&bits(&scarce, f, 40, 53), &bits(&ample, f, 40, 53));
    }
}

fn checkpoints_fit_the_limit(rig: &Rig) {
    let (side, steps) = (if rig.0.is_some() { 16 } else { 512 }, 400);
    let state = (side * side * size_of::<f64>()) as u64;
    for f in [reacting, normalising] {
        let [ample, scarce] =
            [2000, 100].map(|states| rig.open_tuned(Some(states * state), |_| {}));
        let [all, few] = [&ample, &scarce].map(|gpu| bits(&gpu.clone().into(), f, side, steps));
        assert_same(&few, &all);
        assert!(ample.counters().peak_bytes_in_use >= 400 * state);
        let counters = scarce.counters();
        assert!(counters.peak_bytes_in_use < 60 * state && counters.evictions == 0, "{counters:?}");
    }
}

fn loops_share_the_limit(rig: &Rig) {
    let side = if rig.0.is_some() { 16 } else { 512 };
    let gpu = rig.open_tuned(Some((420 * side * side * size_of::<f64>()) as u64), |_| {});
    let stage = |u: M, _| afor(100, |_, u| diffused(&u) + u.sin() * 0.001, u);
    gpu.run(grad(|u| (0..6).fold(u, stage).powi(2).sum_all(), plate(side))).unwrap();
    assert_eq!(gpu.counters().evictions, 0);
}

fn ten_thousand_steps_fit_two_gibibytes(on: &Target) {
    let limited = Rig(None).open_tuned(Some(2 << 30), |_| {});
    let few = bits(&limited.clone().into(), reacting, 1024, 10_000);
    assert_eq!(limited.counters().evictions, 0);
    assert_same(&few, &bits(on, reacting, 1024, 10_000));
}

fn a_linear_loop_saves_nothing(rig: &Rig) {
    let (gpu, side) = (rig.open(), 32);
    let end = |start: M| afor(100, |_, u| diffused(&u), start).flatten();
    let ones: V = fill([side * side], 1.0);
    let slope = gpu.run(vjp(end, plate(side), ones).1).unwrap().to_vec().unwrap();
    assert!(slope.iter().all(|x| (x - 1.0).abs() < 1e-12), "diffusion conserves heat");
    assert!(gpu.counters().peak_bytes_in_use < (8 * side * side * size_of::<f64>()) as u64);
}
