//! Tests what derivatives cost: the size of the derived program, its passes, and its atomics.

use std::sync::{Arc, Mutex};

use accel::*;
use accel_ir::Program;
use accel_runtime::exec::{Engine, Routine};

use super::{M, S, V};
use crate::harness::{Rig, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: a_derivative_is_a_constant_times_larger, regular_reads_need_no_atomics);
    tests!(suite.plain: indices_that_are_no_data_are_sorted, fixed_reads_keep_a_loop_scalar);
    tests!(suite.plain: a_loss_shares_the_pass_of_its_slopes, a_scalar_loop_runs_once);
    tests!(suite.plain: a_scan_stores_only_one_kind_of_prefix, a_softmax_has_one_pass_for_its_sums);
    tests!(suite.plain: gathered_rows_are_sorted, a_loop_over_parameters_fuses_in_reverse);
    tests!(suite.plain: a_recurrent_product_keeps_its_shape, a_long_row_takes_one_kernel);
    tests!(suite.on_both_drivers: a_convolution_stores_no_products, rows_of_a_reshape_cost_one_row);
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

/// A batch of convolutions, which has seven axes in all. The images serve as the filters too.
fn convolved(images: Acc<f64, Dim4>) -> Acc<f64, Dim4> {
    let one = |image: &Acc<f64, Dim3>, filter: Acc<f64, Dim3>| {
        generate([14, 14], |[y, x]| {
            let term =
                |[c, v, u]: [Exp<i64>; 3]| image.at([c, y + v, x + u]) * filter.at([c, v, u]);
            generate([8, 3, 3], term).sum_all().the()
        })
    };
    images.amap(|image| images.amap(|filter| one(&image, filter)))
}

fn regular_reads_need_no_atomics() {
    let reads: [fn(M) -> S; 8] = [
        |m| m.stencil(|w| w.at([-1, 0]) * w.at([2, 1]), Boundary::Mirror).sum_all(),
        |m| m.replicate(1, 3).sin().sum_all(),
        |m| convolved(m.reshape([2, 8, 16, 16])).sin().sum_all(),
        |m| iota(60).amap(|i| m.slice(0, (&i, &i + 3)).sin().sum_all()).sum(),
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

fn ones(len: usize) -> V {
    use_(Vector::from(vec![1.0; len]))
}

fn indices_that_are_no_data_are_sorted() {
    type Places = fn(&V) -> Acc<i64, Dim1>;
    let places: [Places; 3] = [
        |xs| xs.imap(|[i], x| (i * i % 7, x)).unzip().0,
        |xs| afor(xs.len(), |_, own| own * 3 % 7, iota(xs.len())),
        |xs| afor(xs.len(), |_, (at, own)| (at * 3 % 7, own.sin()), (iota(xs.len()), xs)).0,
    ];
    for f in places {
        let plan = explain(grad(|xs| xs.gather(f(&xs)).sin().sum(), ones(64))).unwrap().to_string();
        assert!(plan.contains("sort"), "{plan}");
    }
}

fn fixed_reads_keep_a_loop_scalar() {
    let xs = ones(64);
    let f = |p: V| xs.map(|x| for_(0, 1000, |_, y| (y * p.at([0])).sin() + p.at([1]), x)).sum();
    assert!(size(|p| grad(f, p)) < 6.0 * size(f));
}

fn a_loss_shares_the_pass_of_its_slopes() {
    let xs = ones(4096);
    let loss = |c: V| xs.map(|x| for_(0, c.len(), |k, y| y * x + c.at([k]), 0.0f64)).sin().mean();
    assert_eq!(launched(value_and_grad(loss, ones(5)), "fold"), 1);
}

fn a_scalar_loop_runs_once() {
    let xs = ones(64);
    let f = |p: S| xs.map(|x| for_(0, xs.len(), |_, y| (y * p.the()).tanh(), x)).sin().sum();
    let plan = format!("{:#}", explain(value_and_grad(f, ones(1).sum())).unwrap());
    assert_eq!(passes(&plan).matches(" while ").count(), 1, "{plan}");
}

fn a_scan_stores_only_one_kind_of_prefix() {
    let f = |xs: V| xs.scanl1(|a, b| a * b).sin().sum();
    let plan = format!("{:#}", explain(value_and_grad(f, ones(64))).unwrap());
    let forward = passes(&plan).split("pass 2").next().unwrap();
    assert_eq!(forward.matches(" <- ").count(), 1, "{plan}");
}

fn a_softmax_has_one_pass_for_its_sums() {
    let f = |xs: V| (&xs - xs.maximum()).exp().sum().ln();
    assert_eq!(launched(grad(f, ones(64)), "fold"), 2);
}

fn gathered_rows_are_sorted() {
    let rows = |m: M| m.gather_axis(0, ones(9).cast::<i64>()).sin().sum_all();
    let plan = explain(grad(rows, ones(64).reshape([8, 8]).compute())).unwrap().to_string();
    assert!(plan.contains("= sort"), "{plan}");
}

fn a_loop_over_parameters_fuses_in_reverse() {
    let growth =
        |p: V| afor(50, |_, y: S| (y * p.index_axis(0, 0)).sin() + p.index_axis(0, 1), unit(1.0));
    let plan = explain(grad(|all: M| all.amap(growth).sum(), ones(128).reshape([64, 2])))
        .unwrap()
        .to_string();
    assert!(!plan.contains("scatter"), "{plan}");
    let last_loop = plan.rsplit(" times {").next().unwrap();
    assert!(last_loop.contains("runs many iterations in each launch"), "{plan}");
}

fn a_recurrent_product_keeps_its_shape() {
    let square = || use_(Array::from_fn([8, 8], |_| 1.0).unwrap());
    let f = |w: M| afor(9, |_, h: M| h.matmul(&w).tanh(), square()).sum_all();
    let plan = explain(grad(f, square())).unwrap().to_string();
    // The host reads the number of a segment, once in each direction, and no extents.
    assert_eq!(
        plan.lines().filter(|line| line.trim().starts_with('n') && line.ends_with("[]")).count(),
        2,
        "{plan}"
    );
}

fn a_long_row_takes_one_kernel() {
    let rows = use_(Array::from_fn([128, 40_000], |_| 1.0f32).unwrap());
    let f = |m: Acc<f32, Dim2>| m.amap(|row| (&row - row.maximum()).exp().sum().ln()).sum();
    assert_eq!(launched(grad(f, rows), "map"), 0);
}

/// The plan in a full explanation, without its CUDA source.
fn passes(explanation: &str) -> &str {
    explanation.split("__global__").next().unwrap()
}

/// How many kernels of a kind a program launches.
fn launched(program: impl Arrays, kind: &str) -> usize {
    explain(program).unwrap().cuda_source().matches(&format!(") accel_{kind}_")).count()
}

fn a_convolution_stores_no_products(rig: &Rig) {
    let (len, taps) = (rig.scaled(2048), 128);
    let line = |(xs, ws): (V, V)| {
        let products = generate([len - taps, taps], |[i, k]| xs.at([i + k]) * ws.at([k]));
        products.sum().tanh().sum()
    };
    let image = |(xs, ws): (V, V)| {
        let (xs, ws) = (xs.reshape([len / 64, 16, 4]), ws.reshape([8, 2, 2, 4]));
        let products = generate([len / 64 - 1, 15, 8, 2, 2, 4], |[y, x, o, v, u, c]| {
            xs.at([y + v, x + u, c]) * ws.at([o, v, u, c])
        });
        products.sum().sum().sum().tanh().sum_all()
    };
    for f in [&line as &dyn Fn((V, V)) -> S, &image] {
        let gpu = rig.open();
        gpu.run(grad(f, (ones(len), ones(taps)))).unwrap();
        let peak = gpu.counters().peak_bytes_in_use;
        assert!(peak < (16 * len * size_of::<f64>()) as u64, "{peak} bytes");
    }
}

fn rows_of_a_reshape_cost_one_row(rig: &Rig) {
    let f = |m: M| {
        afor(m.shape()[0].clone(), |t, own: V| (own * m.index_axis(0, t)).sin(), ones(8)).sum()
    };
    let passes = |slope: Acc<f64, Dim0>| {
        let gpu = rig.open_without_fused_loops(None);
        gpu.run(slope).unwrap();
        gpu.counters().launches
    };
    let direct = passes(grad(f, ones(400).reshape([50, 8])).sum_all());
    let reshaped = passes(grad(|xs| f(xs.reshape([50, 8])), ones(400)).sum());
    assert!(reshaped < direct + 10, "{reshaped} against {direct}");
}
