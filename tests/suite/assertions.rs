//! Tests assertions, `ensure`, `dbg!` and `eval`, and the callers that an error names.

use accel::*;

use crate::child_processes::{assert_mentions, child};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: messages_show_values, assertions_run_where_they_are_reached);
    tests!(suite.everywhere: panics_stand_for_any_value, assertions_survive_nesting_and_derivatives);
    tests!(suite.plain: scalar_code_is_evaluated, the_text_stays_on_the_host, errors_name_their_callers);
    tests!(suite.everywhere: assertions_between_array_operations_guard_arrays);
    tests!(suite.plain: the_interpreter_prints_values);
    tests!(suite.with_cpu: the_cpu_prints_values);
    suite.emulated("assertions::values_are_printed", |_| check_values("emulator dbg", "interp"));
    suite.on_gpu("assertions::values_are_printed", |_| check_values("dbg", "cuda"));
}

const FAILS: ErrorKind = ErrorKind::Assertion;

#[derive(Debug, Clone, Copy, Elt)]
struct Point {
    x: f32,
    tag: Option<u8>,
}

#[rustfmt::skip]
fn messages_show_values(on: &Target) {
    let (xs, name) = (iota(300), "depth");
    let len = &xs.len();
    on.fails(xs.map(exp!(|i| { assert!(i != 7); i })), FAILS, "`i != 7` is false in `assert!`");
    on.fails(xs.map(exp!(|i| { assert!(i != 7, "{name} {i:03} of {len}: {{{}}}", -i); i })), FAILS, "depth 007 of 300: {-7} in `assert!`");
    on.fails(xs.map(exp!(|i| { assert_eq!(i / 299, 0); i })), FAILS, "`i / 299 == 0` is false (left: 1, right: 0) in `assert_eq!`");
    on.fails(xs.map(exp!(|i| { assert_ne!(i as f32, 2.0, "at {0}, {x:.2}", i, x = i as f64 / 3.0); i })), FAILS, "at 2, 0.67 (left: 2.0, right: 2.0) in `assert_ne!`");
    on.fails(xs.map(exp!(|i| { assert!(i != 1, "{}", !(i as u64)); i })), FAILS, "18446744073709551614 in `assert!`");
    on.fails(xs.map(|i| ensure(i.ne(9), "no {0} nine", (i, i))), FAILS, "no {0} nine in ensure");
    let points = use_(Vector::from(vec![Point { x: -0.5, tag: Some(3) }]));
    on.fails(points.map(exp!(|p| { assert!(p.x > 0.0, "{p:?}"); 1 })), FAILS, "Point { x: -0.5, tag: Some(3) } in `assert!`");
    on.fails(xs.map(exp!(|i| { assert!(i != 0, "{:?} {i}", [i; 13]); i })), FAILS, "_ 0 in `assert!`");
    let checked = on.run(xs.map(exp!(|i| { debug_assert!(i < 0); i })));
    assert_eq!(checked.is_err(), cfg!(debug_assertions));
}

#[accel::function]
fn require_small(i: Exp<i64>, limit: i64) {
    assert!(i < limit, "{i} is too large");
}

#[rustfmt::skip]
fn assertions_run_where_they_are_reached(on: &Target) {
    let xs = iota(100);
    on.check(xs.map(exp!(|i| { if i < 50 { require_small(i, 50); } i })).sum(), &[], &[4950]);
    on.check(xs.map(exp!(|i| { if i >= 50 { return 0; } require_small(i, 50); 1i32 })).sum(), &[], &[50]);
    let fails = |ys: Acc<i64, Dim1>| {
        let error = on.run(ys.sum()).unwrap_err();
        assert!(error.kind() == FAILS && error.to_string().starts_with("99 is too large"), "{error}");
    };
    fails(xs.map(|i| { require_small(i, 99); lift(0i64) }));
    fails(xs.map(exp!(|i| { for k in 0..=i { require_small(k, 99); } i })));
    fails(xs.map(exp!(|mut i| { while { require_small(i, 99); i > 90 } { i -= 20; } 0i64 })));
    fails(xs.map(|i| cond(i.gt(3), || { require_small(i, 99); 1i64 }, || 1)));
    fails(xs.filter(|i| { require_small(i, 99); i.lt(5) }));
    fails(xs.scanl1(|a, b| { require_small(b, 99); a.max(b) }));
    // The loop would never end for the value that the assertion refuses.
    fails(xs.map(exp!(|mut i| { require_small(i, 99); while i != 98 { i += 1; } i })));
}

#[accel::function]
fn halve(x: Exp<Option<i64>>) -> Exp<i64> {
    let Some(x) = x else { panic!("nothing to halve") };
    match x % 2 {
        0 => x / 2,
        1 if x > 10 => todo!(),
        _ => unreachable!("{x} is odd"),
    }
}

fn panics_stand_for_any_value(on: &Target) {
    let halves = |xs: &[Option<i64>]| on.run(map(halve, Vector::from(xs)));
    assert_eq!(halves(&[Some(4), Some(0)]).unwrap().to_vec().unwrap(), [2, 0]);
    for (x, start) in [
        (None, "nothing to halve in `panic!`"),
        (Some(3), "3 is odd in `unreachable!`"),
        (Some(11), "not yet implemented in `todo!`"),
    ] {
        let error = halves(&[Some(2), x]).unwrap_err();
        assert!(error.kind() == FAILS && error.to_string().starts_with(start), "{error}");
    }
}

#[accel::function]
fn root<T: Float>(x: Exp<T>) -> Exp<T> {
    assert!(x >= 0.0, "{x} has no root");
    x.sqrt()
}

fn assertions_survive_nesting_and_derivatives(on: &Target) {
    let m = use_(Matrix::from_vec([3, 2], vec![1.0, 4.0, 4.0, 16.0, 1.0, -1.0]).unwrap());
    let message = |ys: Acc<f64, Dim0>| on.run(ys).unwrap_err().to_string();
    let nested = message(m.amap(|row| row.map(root).sum()).sum());
    assert!(nested.starts_with("-1 has no root") && nested.ends_with("in slice 2"), "{nested}");
    let rows = iota(3).map(exp!(|i| {
        let mut total = 0.0f64;
        for _ in 0..2 {
            let least = m.index_axis(0, unit(i)).minimum().the();
            assert!(least > 0.0, "row {i}");
            total += 1.0;
        }
        total
    }));
    assert!(message(rows.sum()).starts_with("row 2 in"));
    let slopes = |m| grad(|m: Acc<f64, Dim2>| m.map(root).sum_all(), m);
    assert!(message(slopes(m.clone()).sum_all()).starts_with("-1 has no root"));
    on.check(slopes(m.slice(0, 0..2)), &[2, 2], &[0.5, 0.25, 0.25, 0.125]);
}

#[accel::function]
fn scaled(xs: V, k: Exp<i64>) -> V {
    assert!(k > 0, "{k} is no scale");
    acond(unit(k > 5), || xs.clone(), || &xs * k)
}

#[rustfmt::skip]
fn assertions_between_array_operations_guard_arrays(on: &Target) {
    let m = iota(6).reshape([3, 2]);
    on.check(scaled(iota(2), lift(3)), &[2], &[0, 3]);
    assert!(on.run(scaled(iota(2), lift(-3))).unwrap_err().to_string().starts_with("-3 is no scale"));
    on.fails(m.amap(exp!(|row| { let k = row.sum().the(); assert!(k != 5, "{k}"); row })), FAILS, "5 in `assert!`");
    on.fails(afor(4, exp!(|k, xs: V| { assert!(k.the() < 3, "late"); xs }), iota(2)), FAILS, "late in `assert!`");
    on.fails(unit(exp!({ let x = lift(1); assert!(x < 0, "no"); x })), FAILS, "no in `assert!`");
    on.check(iota(1), &[1], &[0]);
}

fn scalar_code_is_evaluated() {
    assert_eq!(eval(|| (root(lift(4.0f32)), some(lift(1u8)))).unwrap(), (2.0, Some(1)));
    assert_eq!(eval(|| root(lift(-4.0f32))).unwrap_err().kind(), FAILS);
    // Outside any closure, an assertion stays with the result of its function.
    let (bad, good) = (root(lift(-4.0f32)), root(lift(9.0f32)));
    assert_eq!(Interpreter.run(unit(good)).unwrap().item().unwrap(), 3.0);
    assert_eq!(Interpreter.run(unit(bad)).unwrap_err().kind(), FAILS);
}

fn the_text_stays_on_the_host() {
    let plan = |text| explain(iota(9).map(|i| ensure(i.lt(9), text, i))).unwrap().to_string();
    assert!(plan("one") == plan("another") && !plan("another").contains("another"));
}

pub fn print_values(on: &Backend) -> Result<()> {
    let few =
        iota(3).map(exp!(|i| if i == 1 { dbg!(i * 10) } else { dbg!((i > 5, 1u8)).1 as i64 }));
    let many = afor(3, |_, xs: Acc<f32, Dim1>| xs.map(exp!(|x| dbg!(x) * 1.0)), fill([5000], 0.5));
    let (few, many) = on.run((few.sum(), many.sum()))?;
    println!("{} {}", few.item()?, many.item()?);
    on.run(unit(0).map(exp!(|n| 1 / dbg!(n)))).map(drop)
}

fn check_values(task: &str, backend: &str) {
    let (out, err) = child(task, &[("ACCEL_BACKEND", backend)]);
    assert!(out.starts_with("12 2500\nDivideByZero"), "{out}");
    let lines =
        err.lines().map(|line| line.strip_prefix("[tests/suite/assertions.rs:").expect(line));
    let wanted = [
        "i * 10 = 10",
        "(i > 5, 1u8) = (false, 1), (false, 1)",
        "x = 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, ..",
        "n = 0",
    ];
    assert_eq!(Vec::from_iter(lines.map(|line| line.split_once("] ").unwrap().1)), wanted);
}

fn the_interpreter_prints_values() {
    check_values("dbg", "interp");
}

fn the_cpu_prints_values() {
    check_values("dbg", "cpu");
}

type V = Acc<i64, Dim1>;

#[inline(never)]
fn helper(a: &V, b: &V) -> V {
    (a + b).map(|x| 100 / x)
}

#[inline(never)]
fn first_caller(a: &V, b: &V) -> V {
    std::hint::black_box(helper(a, b))
}

#[inline(never)]
fn second_caller(a: &V, b: &V) -> V {
    std::hint::black_box(helper(a, b))
}

pub fn print_callers() -> Result<()> {
    let [good, zero, short] = [vec![1, 1], vec![-1, 0], vec![1]].map(|own| use_(Vector::from(own)));
    let other = good.reverse(0);
    for [first, second] in [[&other, &short], [&short, &other], [&other, &zero], [&zero, &other]] {
        let both = (first_caller(&good, first), second_caller(&good, second));
        println!("{}", run(both).unwrap_err().to_string().replace('\n', ""));
    }
    run(first_caller(&good, &zero)).map(drop)
}

fn errors_name_their_callers() {
    let (out, _) = child("callers", &[("RUST_LIB_BACKTRACE", "1")]);
    let lines = Vec::from_iter(out.lines());
    for (line, [named, other]) in
        lines.iter().zip([["second", "first"], ["first", "second"]].repeat(2))
    {
        assert_mentions(line, &[&format!("called from suite::assertions::{named}_caller")]);
        assert!(
            !line.contains(&format!("{other}_caller")) && !line.contains("accel_core"),
            "{line}"
        );
    }
    assert!(lines.len() == 5 && !lines[4].contains("called from"), "{out}");
    assert!(!child("callers", &[("RUST_LIB_BACKTRACE", "0")]).0.contains("called from"));
}
