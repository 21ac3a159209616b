//! Tests control flow over whole arrays: `acond`, `afor` and `awhile`.

use accel::*;

use crate::arrays::{counting, vector};
use crate::harness::{Machine, Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        only_the_chosen_branch_runs,
        a_loop_of_no_iterations_skips_its_body,
        shapes_change_between_iterations,
        loop_state_is_updated_simultaneously,
        loops_nest,
        shape_checks_hold_only_in_their_branch,
    );
    tests!(suite.emulated: loop_invariant_arrays_are_hoisted, loops_free_memory_each_iteration);
    tests!(suite.plain: loop_state_cannot_escape_its_closure, programs_over_a_limit_are_refused);
}

fn only_the_chosen_branch_runs(on: &Target) {
    let choose = |xs: Acc<i64, Dim1>| {
        acond(xs.len().gt(0), || fill([2], xs.maximum().the() / xs.at([0])), || iota(3))
    };
    let choose = on.run1(choose).unwrap();
    assert_eq!(choose.call(Vector::from(vec![2, 8])).unwrap().to_vec().unwrap(), [4, 4]);
    assert_eq!(choose.call(Vector::from(vec![])).unwrap().to_vec().unwrap(), [0, 1, 2]);
    assert_eq!(choose.call(Vector::from(vec![0])).unwrap_err().kind(), ErrorKind::DivideByZero);
    let (xs, ys) = (counting([2]), counting([3]));
    on.check(acond(xs.len().eq(ys.len()), || &xs + &ys, || &xs), &[2], &[0, 1]);
}

fn a_loop_of_no_iterations_skips_its_body(on: &Target) {
    let empty = counting([0]);
    on.check(awhile(|x| x.lt(0), |x| x + empty.maximum(), unit(5i64)), &[], &[5]);
    on.check(afor(0, |_, x| x + empty.maximum(), unit(5i64)), &[], &[5]);
    // `empty.maximum()` is loop-invariant and would fail, but only a branch that is never taken
    // uses it.
    let step =
        |k: Acc<i64, Dim0>, x: Acc<i64, Dim0>| acond(k.lt(9), || &x + &k, || empty.maximum());
    on.check(afor(4, step, unit(5i64)), &[], &[11]);
    let error = on.run(afor(Size::new(1) - 2, |_, x| x, unit(0))).unwrap_err();
    assert!(error.to_string().starts_with("the number of iterations, -1, is negative in afor at "));
}

fn shapes_change_between_iterations(on: &Target) {
    let sieve = |(rest, primes): (Acc<i64, Dim1>, Acc<i64, Dim1>)| {
        (rest.filter(|x| (x % rest.at([0])).ne(0)), concat(0, primes, rest.take(1)))
    };
    let primes = awhile(|(rest, _)| rest.len().gt(0), sieve, (iota(28) + 2, iota(0))).1;
    on.check(primes, &[10], &[2, 3, 5, 7, 11, 13, 17, 19, 23, 29]);
    on.check(afor(3, |_, m| m.transpose(), counting([2, 3])), &[3, 2], &[0, 3, 1, 4, 2, 5]);
}

fn loop_state_is_updated_simultaneously(on: &Target) {
    let (a, b) = on.run(afor(3, |_, (a, b)| (b, a), (counting([1]), counting([2])))).unwrap();
    assert_eq!((a.len(), b.len()), (2, 1));
    let twice =
        |_, (a, _): (Acc<i64, Dim1>, Acc<i64, Dim1>)| (a.update(0, 0, a.skip(1) + a.take(1)), a);
    let (a, b) = on.run(afor(3, twice, (vector(&[1, 10]), iota(0)))).unwrap();
    assert_eq!([a, b].map(|xs| xs.to_vec().unwrap()), [[31, 10], [21, 10]]);
    on.check(afor(2, |_, nothing| nothing, fill([2], ())), &[2], &[(), ()]);
}

fn loops_nest(on: &Target) {
    let table = counting([5]);
    // Each sum depends on the counter of a different loop, and must be recomputed exactly when that
    // counter changes.
    let got = afor(
        3,
        |i, x| {
            afor(
                Size::new(&i) + 1,
                |j, x| {
                    let inner = |_, x: Acc<i64, Dim0>| {
                        let outer = acond((&x % 2).eq(0), || (&table * &i).sum(), || table.sum());
                        x * 3 + outer + (&table + &j).compute().sum()
                    };
                    awhile(|x| (x % 5).ne(0), |x| x + 1, afor(2, inner, x))
                },
                x,
            )
        },
        unit(1i64),
    );
    let mut x = 1i64;
    for (i, j) in (0..3).flat_map(|i| (0..=i).map(move |j| (i, j))) {
        (0..2).for_each(|_| x = x * 3 + if x % 2 == 0 { 10 * i } else { 10 } + 10 + 5 * j);
        x = (x + 4) / 5 * 5;
    }
    on.check(got, &[], &[x]);
}

fn shape_checks_hold_only_in_their_branch(on: &Target) {
    let both = |xs: Acc<i64, Dim1>, ys: Acc<i64, Dim1>| {
        let longer = || iota(xs.len() + 1).sum();
        (acond(xs.len().eq(ys.len()), || (&xs * &ys).sum() + longer(), longer), ys.sum())
    };
    let inputs = (Vector::from(vec![1, 2]), Vector::from(vec![1, 2, 3]));
    let (first, second) = on.run1(both).unwrap().call(inputs).unwrap();
    assert_eq!((first.item().unwrap(), second.item().unwrap()), (3, 6));
}

fn loop_invariant_arrays_are_hoisted(machine: &Machine) {
    let (backend, table) = (machine.backend().unwrap(), counting([50]));
    let launches = |iterations: usize| {
        let step = |k: Acc<i64, Dim0>, xs: Acc<i64, Dim1>| {
            let costly = table.map(|x| (0..9).fold(x, |x, _| x / 3 + x * x)).sort();
            acond(unit(true), || xs + costly * k + table.scanl1(Exp::max), || iota(0))
        };
        let before = machine.0.counts().launches;
        backend.run(afor(iterations, step, iota(50))).unwrap();
        machine.0.counts().launches - before
    };
    assert_eq!(launches(12) - launches(2), 10);
}

fn loops_free_memory_each_iteration(machine: &Machine) {
    let step = |_, xs: Acc<i64, Dim1>| xs.reverse(0).compute() + xs.sum();
    machine.backend().unwrap().run(afor(30, step, iota(1000))).unwrap();
    assert!(machine.0.counts().peak_bytes < 3 * 8000, "{:?}", machine.0.counts());
}

fn loop_state_cannot_escape_its_closure() {
    let mut leaked = None;
    let total = afor(2, |_, x: Acc<i32, Dim0>| leaked.insert(x + 1).clone(), unit(0));
    let leaked = leaked.unwrap();
    for error in
        [Interpreter.run(&leaked).unwrap_err(), Interpreter.run(&total + leaked).unwrap_err()]
    {
        assert!(
            error.kind() == ErrorKind::Scope && error.to_string().contains("in afor at "),
            "{error:?}"
        );
    }
    assert_eq!(Interpreter.run(total).unwrap().item().unwrap(), 2);
    let growing = afor(2, |_, xs: Vec<_>| [xs.clone(), xs].concat(), vec![iota(1)]);
    assert_eq!(Interpreter.run(growing).unwrap_err().kind(), ErrorKind::Shape);
}

fn programs_over_a_limit_are_refused() {
    #[track_caller]
    fn refused(arrays: impl Arrays, words: &str) {
        let error = explain(arrays).unwrap_err();
        assert!(error.kind() == ErrorKind::Limit && error.to_string().contains(words), "{error:?}");
    }
    fn nested(depth: usize, x: Acc<i64, Dim0>) -> Acc<i64, Dim0> {
        if depth == 0 { x + 1 } else { afor(1, |_, x| nested(depth - 1, x), x) }
    }
    assert_eq!(Interpreter.run(nested(32, unit(0))).unwrap().item().unwrap(), 1);
    assert_eq!(explain(nested(32, unit(0))).unwrap().passes(), 0);
    refused(nested(33, unit(0)), "nests more than 32 deep in afor");
    refused(fill([1], [0u8; 4097]), "4097 fields, over the limit of 4096");
    refused(fill([1], [0u8; 321]).scanl1(|a, _| a), "321 fields, over the limit of 320");
    let long = (0..64).fold(iota(1), |xs, _| xs.map(|x| (0..1 << 16).fold(x, |x, _| x * x)));
    refused(long, "more than 1048576 operations");
}
