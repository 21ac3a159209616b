//! Tests what derivatives cost: the size of the derived program, its passes, and its atomics.

use std::sync::{Arc, Mutex};

use accel::*;
use accel_ir::Program;
use accel_runtime::exec::{Engine, Routine};

use super::{M, S, V};
use crate::harness::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: a_derivative_is_a_constant_times_larger, regular_reads_need_no_atomics);
}

/// Counts the operations of the last program that it prepared, once its derivatives are taken.
#[derive(Debug, Default)]
struct Measure(Mutex<usize>);

impl Engine for Measure {
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>> {
        let program = accel_opt::flatten(program)?.program;
        let codes = program.work().into_iter().flat_map(|op| op.codes());
        *self.0.lock().unwrap() = codes.map(|code| 1 + code.body.statement_count()).sum();
        accel_interp::Interpreter.prepare(program)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

fn size<A: Arrays>(f: impl FnOnce(V) -> A) -> f64 {
    let measure = Arc::new(Measure::default());
    accel::__rt::from_engine(measure.clone()).run1(f).unwrap();
    *measure.0.lock().unwrap() as f64
}

fn chain(xs: V, length: usize) -> V {
    (0..length / 4).fold(xs.clone(), |own, k| match k % 4 {
        0 => (&own * &xs).sin() + own,
        1 => own.scanl1(|a, b| a + b) * own.sum(),
        2 => own.stencil(|w| w.at([-1]) * w.at([1]), Boundary::Clamp),
        _ => own.reverse(0) / own.maximum(),
    })
}

fn a_derivative_is_a_constant_times_larger() {
    let families: [fn(V, usize) -> V; 4] = [
        chain,
        |xs, n| afor(xs.len(), |_, own| chain(own, n), xs),
        |xs, n| xs.map(|x| (0..n / 4).fold(x, |y, _| cond(y.gt(x), || y * x, || y.sin()))),
        |xs, n| {
            xs.map(|x| {
                for_(0, xs.len(), |k, y| (0..n / 2).fold(y, |y, _| (y * xs.at([k])).sin()), x)
            })
        },
    ];
    for f in families {
        let [small, large] = [400, 4000].map(|n| {
            let plain = size(|xs| f(xs, n).sum());
            [size(|xs| grad(|xs| f(xs, n).sum(), xs)), size(|xs| jvp(|xs| f(xs, n), &xs, &xs))]
                .map(|derived| derived / plain)
        });
        for (small, large) in small.into_iter().zip(large) {
            assert!(large < 1.1 * small && large < 25.0, "{small} and {large} times");
        }
    }
}

fn regular_reads_need_no_atomics() {
    let reads: [fn(M) -> S; 6] = [
        |m| m.stencil(|w| w.at([-1, 0]) * w.at([2, 1]), Boundary::Mirror).sum_all(),
        |m| m.replicate(1, 3).sin().sum_all(),
        |m| m.transpose().step_by(0, 2).flatten().sin().sum(),
        |m| m.rotate_left(1, 3).reverse(0).sin().sum_all(),
        |m| generate([128, 128], |[i, j]| m.at([i / 2, j / 2]).sin()).sum_all(),
        |m| generate([62, 64, 3], |[i, j, k]| m.at([i + k, j]).sin()).sum_all(),
    ];
    let m = use_(Array::from_fn([64, 64], |_| 1.0).unwrap());
    for f in reads {
        let plan = explain(grad(f, &m)).unwrap().to_string();
        assert!(!plan.contains("scatter") && !plan.contains("sort"), "{plan}");
    }
    let gather = grad(|m| m.gather_axis(0, m.argmax()).sum_all(), &m);
    assert!(explain(gather).unwrap().to_string().contains("scatter"));
}
