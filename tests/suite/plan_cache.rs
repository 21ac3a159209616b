//! Tests the plan cache. A repeated run finds its plan again, and constants that vary between runs
//! are promoted to kernel arguments, so that they cause no further compilation.

use std::fmt::Debug;
use std::sync::Arc;

use accel::*;
use accel_runtime::exec::{Engine, Executor, Routine};
use accel_trace::lower;

use crate::arrays::{counting, vector};
use crate::harness::{Machine, Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.emulated:
        a_program_is_planned_once,
        the_least_recently_used_plan_is_evicted,
        a_thousand_constants_compile_a_handful,
        constants_vary_in_all_scalar_code,
        constants_vary_in_array_control_flow,
        a_stream_for_each_run_compiles_a_handful,
        a_seed_for_each_run_compiles_at_most_three_kernels,
        only_what_varies_is_promoted,
        prepared_functions_keep_their_constants,
        threads_share_their_plans,
    );
    tests!(suite.compiled:
        promoted_constants_keep_their_bits,
        errors_name_their_own_line_and_values,
        float_folds_keep_their_grouping,
    );
}

fn routine(engine: &dyn Engine, program: impl Arrays) -> Arc<dyn Routine> {
    let lowered = lower(&[], &Vec::from(accel_core::lang::views(program).items)).unwrap();
    engine.prepare(lowered.program).unwrap()
}

#[track_caller]
fn agrees<T: Elt + PartialEq + Debug, D: Dim>(backend: &Backend, xs: Acc<T, D>) {
    let eval = |backend: &Backend| backend.run(xs.clone()).unwrap().to_vec().unwrap();
    assert_same(&eval(backend), &eval(&Interpreter.into()));
}

/// Checks that `program` is right for many constants, and that only the first few link anything.
#[track_caller]
fn converges<T: Elt + PartialEq + Debug, D: Dim>(
    machine: &Machine,
    program: impl Fn(i64) -> Acc<T, D>,
) {
    let backend = machine.backend().unwrap();
    (11..14).for_each(|k| agrees(&backend, program(k)));
    let links = machine.0.counts().links;
    (14..20).for_each(|k| agrees(&backend, program(k)));
    assert_eq!(machine.0.counts().links, links);
}

fn a_program_is_planned_once(machine: &Machine) {
    let engine = Executor::new(Arc::new(machine.gpu().unwrap()));
    let dot = |n| routine(&engine, (counting([n]) * counting([n])).sum());
    assert!(Arc::ptr_eq(&dot(3), &dot(500)));
}

fn the_least_recently_used_plan_is_evicted(machine: &Machine) {
    let engine = Executor::new(Arc::new(machine.gpu().unwrap()));
    let chain = |n| routine(&engine, (0..n).fold(counting([2]), |xs, _| xs.map(|x| !x)));
    let [kept, lost] = [0, 1].map(|n| Arc::downgrade(&chain(n)));
    for n in 2..140 {
        chain(n);
        chain(0);
    }
    assert_eq!([kept.strong_count(), lost.strong_count()], [1, 0]);
}

fn a_thousand_constants_compile_a_handful(machine: &Machine) {
    let backend = machine.backend().unwrap();
    for k in 1..=1000i64 {
        let squares = backend.run(fill([k as usize], 1i64).map(|x| x * k)).unwrap();
        assert_same(&squares.to_vec().unwrap(), &vec![k; k as usize]);
    }
    let counts = machine.0.counts();
    assert!(counts.links <= 3 && counts.uploaded == 0, "{counts:?}");
    assert_eq!(counts.downloaded, 8 * 500_500);
}

fn constants_vary_in_all_scalar_code(machine: &Machine) {
    let xs = || counting([6]);
    converges(machine, |k| fold(|a, b| (a + b) % k, 0, xs()));
    converges(machine, |k| scanl(|a, b| a + b, k, xs()));
    converges(machine, |k| xs().map(|x| for_(0, x + k, |i, sum| sum + i * k, k)));
    converges(machine, |k| xs().map(|x| cond(x.lt(3), || x / k, || x - k)));
    converges(machine, |k| xs().map(|x| Local::<i64, 2>::new([k, -k]).at(x & 1)));
    converges(machine, |k| permute(|a, b| (a + b).min(k), fill([2], 0i64), |_, x| [x & 1], xs()));
    converges(machine, |k| fold(|a, b| a + b, k as f32, xs().cast::<f32>() * k as f32));
}

fn a_stream_for_each_run_compiles_a_handful(machine: &Machine) {
    converges(machine, |k| Random::new(5).stream(k).uniforms::<f32, _>([3]));
}

fn a_seed_for_each_run_compiles_at_most_three_kernels(machine: &Machine) {
    let mean = |k| Random::new(k).normals::<f32, _>([1000]).mean();
    let backend = machine.backend().unwrap();
    let means = Vec::from_iter((0..12).map(|k| backend.run(mean(k)).unwrap().item().unwrap()));
    assert!(machine.0.counts().links <= 3, "{:?}", machine.0.counts());
    // A new back end has promoted nothing, so it compiles this seed as a literal. The result must
    // be the same.
    assert_eq!(machine.backend().unwrap().run(mean(11)).unwrap().item().unwrap(), means[11]);
}

fn constants_vary_in_array_control_flow(machine: &Machine) {
    converges(machine, |k| afor(k as usize, |_, xs| xs + k, counting([4])));
    converges(machine, |k| afor(3, |i, xs| xs + (iota(k as usize) * i).sum(), counting([4])));
    converges(machine, |k| {
        acond(unit(k % 2 == 0), || iota(k as usize), || fill([k as usize + 20], k))
    });
}

fn only_what_varies_is_promoted(machine: &Machine) {
    let backend = machine.backend().unwrap();
    let links = |(a, b): (i64, i64)| {
        agrees(&backend, counting([9]).map(|x| x * a % b));
        machine.0.counts().links
    };
    let constants = [(2, 7), (3, 7), (4, 7), (4, 5), (9, 9), (2, 7)];
    assert_eq!(constants.map(links), [1, 2, 2, 3, 3, 3]);
}

fn prepared_functions_keep_their_constants(machine: &Machine) {
    let backend = machine.backend().unwrap();
    let (mut held, mut links) = (Vec::new(), Vec::new());
    for k in [2, 3, 2, 4, 5, 6, 7, 8] {
        let modulo = backend.run1(move |xs: Acc<i32, Dim1>| xs % k).unwrap();
        assert_eq!(modulo.call(Vector::from(vec![100])).unwrap().to_vec().unwrap(), [100 % k]);
        held.push(modulo);
        links.push(machine.0.counts().links);
    }
    assert_eq!(links, [1, 2, 2, 3, 4, 5, 5, 5]);
}

fn threads_share_their_plans(machine: &Machine) {
    let backend = &machine.backend().unwrap();
    std::thread::scope(|scope| {
        for first in [100, 200, 300, 400] {
            scope.spawn(move || (first..first + 50).for_each(|k| agrees(backend, iota(5) * k)));
        }
    });
    assert!(machine.0.counts().links <= 9, "{:?}", machine.0.counts());
}

fn promoted_constants_keep_their_bits(on: &Target) {
    fn check<T: Elt + Lift<Elt = T> + Copy, B: PartialEq + Debug>(
        on: &Target,
        values: &[T],
        bits: impl Fn(T) -> B,
    ) {
        for &value in values {
            assert_eq!(bits(on.eval(fill([1], value))[0]), bits(value));
        }
    }
    let nan = f64::from_bits(0xfff8_0000_0000_1234);
    check(on, &[1.0, 0.0, -0.0, nan, f64::INFINITY, 5e-324, 1.0 + f64::EPSILON], f64::to_bits);
    check(on, &[1.0, -0.0, f32::NAN, 1e-45], f32::to_bits);
    check(on, &[1, i8::MIN, -1], |x| x);
    check(on, &[1, i64::MIN], |x| x);
    check(on, &[1, u64::MAX], |x| x);
    check(on, &[false, true], |x| x);
    #[cfg(feature = "half")]
    check(on, &[1.0, -0.0, 6e-8].map(half::f16::from_f32), half::f16::to_bits);
    #[cfg(feature = "complex")]
    for im in [0.0, 2.0] {
        check(on, &[1.0, -3.0].map(|re| num_complex::Complex32::new(re, im)), |z| z);
        check(on, &[1.0, -3.0].map(|re| num_complex::Complex64::new(re, im.into())), |z| z);
    }
}

fn errors_name_their_own_line_and_values(on: &Target) {
    let xs = vector(&[1, 2]);
    for k in 5..8i64 {
        let what = format!("index [{k}] is outside shape [2] in `at`");
        on.fails(iota(1).map(|i| xs.at([i + k])), ErrorKind::OutOfBounds, &what);
        on.fails(iota(1).map(|i| xs.at([i + k])), ErrorKind::OutOfBounds, &what);
        let what = format!("shape [-{k}] has a negative extent in fill");
        on.fails(fill([Size::new(0) - k as usize], 1), ErrorKind::Shape, &what);
    }
    let divide = |k| on.run(&xs / k).map_err(|error| error.kind()).err();
    assert_eq!([2, 3, 0, -1].map(divide), [None, None, Some(ErrorKind::DivideByZero), None]);
}

fn float_folds_keep_their_grouping(on: &Target) {
    let xs = use_(
        Array::from_vec([16, 3000], (0..48_000).map(|i| (i as f32).sin() * 1e4).collect()).unwrap(),
    );
    // Each promoted constant adds to the statement count, which would narrow the tiles and so
    // regroup the sum.
    let body = |x: Exp<f32>, k: f32| (0..200).fold(x, |x, step| x + (k + step as f32));
    let first = |k| on.eval(xs.map(|x| body(x, k)).sum());
    let second = |k| on.eval(xs.map(|x| body(x, k)).sum());
    first(0.1);
    assert_eq!(first(-99.3), second(-99.3));
}
