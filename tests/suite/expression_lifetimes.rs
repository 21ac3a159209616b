//! Tests how long an `Exp` that is made outside any closure keeps its arrays alive. It must stay
//! usable, but must neither keep files open nor hold large arrays in memory.

use std::sync::{Arc, Weak, mpsc};

use accel::*;
use accel_core::lang::raw;
use accel_runtime::array::RawArray;

use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    #[cfg(all(target_os = "linux", feature = "npy"))]
    tests!(suite.everywhere: a_file_closes_with_its_last_array);
    tests!(suite.everywhere: an_expression_outlives_its_computation);
    tests!(suite.plain: a_thread_that_only_builds_keeps_little, using_a_released_array_is_an_error);
    tests!(suite.plain: an_expression_lasts_as_long_as_its_arrays, unused_expressions_release_their_arrays);
}

#[cfg(all(target_os = "linux", feature = "npy"))]
fn a_file_closes_with_its_last_array(on: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap().join("xs.npy");
    Vector::from(vec![2.0f64; 4]).save_npy(&path).unwrap();
    type Program = fn(Acc<f64, Dim1>) -> Acc<f64, Dim1>;
    let programs: [Program; 3] = [
        |xs| &xs / xs.len().get().cast::<f64>(),
        |xs| &xs / xs.at([0]) / 2.0,
        |xs| &xs / (xs.sum().the() / 2.0),
    ];
    for program in programs {
        assert_eq!(on.eval(program(use_(Vector::open_npy(&path).unwrap()))), [0.5; 4]);
        let open = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
        let mut targets = open.filter_map(|entry| entry.path().read_link().ok());
        assert!(!targets.any(|target| target == path));
    }
}

fn an_expression_outlives_its_computation(on: &Target) {
    let xs = use_(Vector::from(vec![3, 1, 2]));
    let least = xs.sort().at([0]);
    drop(xs);
    for _ in 0..8 {
        on.check(unit(least), &[], &[1]);
    }
}

fn megabytes(count: usize) -> (Vector<f64>, Weak<RawArray>) {
    let array = Vector::from(vec![1.0; count << 17]);
    let weak = Arc::downgrade(raw(&array));
    (array, weak)
}

fn a_thread_that_only_builds_keeps_little() {
    let (programs, to_run) = mpsc::sync_channel::<Acc<f64, Dim1>>(0);
    let runner = std::thread::spawn(move || {
        to_run.into_iter().for_each(|xs| assert_eq!(Interpreter.run(xs).unwrap().len(), 1));
    });
    let mut inputs = Vec::new();
    for _ in 0..100 {
        let (array, weak) = megabytes(1);
        let xs = use_(array);
        programs.send(xs.take(1) / xs.len().get().cast::<f64>() - xs.at([5])).unwrap();
        inputs.push(weak);
    }
    drop(programs);
    runner.join().unwrap();
    let alive = inputs.iter().filter(|input| input.strong_count() > 0).count();
    assert!(alive <= 8, "{alive} MiB are still held");
}

fn an_expression_lasts_as_long_as_its_arrays() {
    let item = |x: Exp<f64>| Interpreter.run(unit(x)).unwrap().item().unwrap();
    let [a, b] = [4, 4].map(|count| megabytes(count).0);
    let both = (use_(&a) + use_(&b)).at([7]);
    let (len, total) = (use_(&a).len().get(), iota(5).cast::<f64>().sum().the());
    assert_eq!([item(both), item(total)], [2.0, 10.0]);
    // Temporary arrays last until their first use, in any order.
    let firsts = Vec::from_iter((0..100).map(|_| use_(megabytes(1).0).at([0])));
    assert_eq!(item(firsts.into_iter().rev().sum()), 100.0);
    assert_eq!([both, total, len.cast()].map(item), [2.0, 10.0, a.len() as f64]);
}

fn unused_expressions_release_their_arrays() {
    let unused = |count| {
        let (array, weak) = megabytes(count);
        let _ = use_(array).at([0]);
        weak
    };
    let (large, next) = (unused(5), Interpreter.run1(|x: Acc<i32, Dim0>| x + 1).unwrap());
    (0..5).for_each(|k| _ = next.call(k));
    assert_eq!(large.strong_count(), 0);
    let large = unused(5);
    (0..256).for_each(|_| _ = unused(0));
    assert_eq!(large.strong_count(), 0);
}

fn using_a_released_array_is_an_error() {
    let (array, weak) = megabytes(16);
    let first = use_(&array).at([0]) + 1.0;
    let item = || Interpreter.run(unit(first)).and_then(|x| x.item());
    assert_eq!([item().unwrap(), item().unwrap()], [2.0; 2]);
    drop(array);
    assert_eq!((weak.strong_count(), item().unwrap_err().kind()), (0, ErrorKind::Scope));
}
