//! Tests the checks of `ACCEL_CHECK`: what they find, and that they leave right programs alone.

use accel::*;
use accel_cuda::runtime::Options;
use accel_ir::ArithmeticChecks;

use crate::child_processes::{assert_mentions, child};
use crate::harness::{Suite, Target, shrunken, tests};

const ALL: ArithmeticChecks = ArithmeticChecks { nan: true, inf: true, overflow: true };

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: the_variable_turns_them_on);
    tests!(suite.with_cpu: overflow_is_that_of_rust);
    suite.with_cpu("arithmetic_checks::all", || {
        all(Cpu::builder()
            .check_nan(true)
            .check_inf(true)
            .check_overflow(true)
            .build()
            .unwrap()
            .into())
    });
    suite.emulated("arithmetic_checks::all", |machine| {
        all(machine.open(Options { checks: ALL, ..shrunken() }).unwrap().into())
    });
    suite.on_gpu("arithmetic_checks::all", |_| {
        all(Cuda::builder()
            .check_nan(true)
            .check_inf(true)
            .check_overflow(true)
            .build()
            .unwrap()
            .into())
    });
}

type V = Acc<f32, Dim1>;

fn vector<T: Elt>(items: &[T]) -> Acc<T, Dim1> {
    use_(Vector::from(items))
}

fn all(backend: Backend) {
    let on = &Target::shrunken(backend);
    the_first_operation_is_named(on);
    accels_own_operations_are_checked(on);
    right_programs_pass(on);
}

const FAILS: ErrorKind = ErrorKind::Assertion;

#[rustfmt::skip]
fn the_first_operation_is_named(on: &Target) {
    let xs = iota(2000).cast::<f32>();
    on.fails(xs.map(|x| ((x - 1.0) * 2.0).sqrt().cos() + 1.0).sum(), FAILS, "the result is NaN for -2.0 in sqrt");
    on.fails(xs.map(|x| select(x.gt(0.0), (x - 1.0).sqrt(), 0.0)), FAILS, "the result is NaN for -1.0 in sqrt");
    on.fails(xs.map(|x| for_(0, 9, |_, y| (y - 1.0).sqrt() * 0.0, x + 1.0)), FAILS, "the result is NaN for -1.0 in sqrt");
    on.fails(afor(5, |_, ys: V| (ys - 1.0).sqrt() * 0.0, &xs + 1.0), FAILS, "the result is NaN for -1.0 in sqrt");
    on.fails(grad(|ys: V| (ys - 1.5).asin().sum(), xs.take(3)), FAILS, "the result is NaN for -1.5 in asin");
    on.fails(grad(|ys: V| ys.sqrt().sum(), &xs), FAILS, "the result is infinite for 1.0 and 0.0 in sqrt");
    on.fails(xs.reshape([1000, 2]).amap(|row| (3.0 / row).sum()), FAILS, "the result is infinite for 3.0 and 0.0 in `/`");
    on.fails(xs.take(1).map(|x| (x.cast::<f64>() + 1e300).cast::<f32>()), FAILS, "the result is infinite for 1e300 in cast");
    on.fails(vector(&[200u8]).map(|x| x + 100), FAILS, "the result overflows u8 for 200 and 100 in `+`");
    on.fails(-vector(&[i32::MIN]), FAILS, "the result overflows i32 for -2147483648 in `-`");
}

#[rustfmt::skip]
fn accels_own_operations_are_checked(on: &Target) {
    let both = vector(&[f32::INFINITY, f32::NEG_INFINITY]);
    on.fails(both.sum(), FAILS, "the result is NaN for inf and -inf in sum");
    on.fails(vector(&[100i8, 100]).sum(), FAILS, "the result overflows i8 for 100 and 100 in sum");
    let error = on.run(matmul(fill([200, 200], 0.0f32), fill([200, 200], f32::INFINITY).compute())).unwrap_err();
    assert_mentions(&error.to_string(), &["the result is NaN", "in matmul at"]);
    let error = on.run(grad(|ys: V| ys.map(|y| y.atan2(y)).sum(), vector(&[0.0]))).unwrap_err();
    assert_mentions(&error.to_string(), &["the result is", "in map at tests/suite/arithmetic_checks.rs"]);
}

fn right_programs_pass(on: &Target) {
    let xs = vector(&[f32::NAN, 4.0, f32::INFINITY, 1.0]);
    assert!(on.eval((xs.sqrt() + 1.0).sum())[0].is_nan());
    assert_eq!(on.eval(xs.sort().take(3)), [1.0, 4.0, f32::INFINITY]);
    on.check(xs.map(|x| x.min(9.0).midpoint(f32::MAX)).take(1), &[1], &[f32::MAX / 2.0]);
    let wraps = |x: Exp<u8>| x.wrapping_add(200).saturating_mul(7).abs_diff(3).wrapping_neg();
    on.check(vector(&[200u8]).map(wraps), &[1], &[4]);
    let counts = exp!(|n| {
        let mut count = 0i32;
        for _ in (n..=255u8).step_by(100).rev() {
            count += 1;
        }
        count
    });
    on.check(vector(&[0u8]).map(counts), &[1], &[3]);
    on.check(unit(2.0f32).map(|x| x.log(0.0)), &[], &[0.0]);
    // The slope of the norm's root is infinite, but does not count.
    on.check(
        grad(|ys: V| (&ys * &ys).maximum().map(|y| y.max(1.0)).sqrt(), fill([2], 0.0)),
        &[2],
        &[0.0; 2],
    );
}

fn overflow_is_that_of_rust() {
    let cpu = Cpu::builder().check_overflow(true).build().unwrap();
    macro_rules! compare {
        ($T:ident: $($op:tt $checked:ident),*) => {$(
            let f = cpu.run1(|a: Acc<$T, Dim0>, b: Acc<$T, Dim0>| a $op b).unwrap();
            let edges = [$T::MIN, $T::MIN + 1, $T::MIN / 2, !0, 0, 1, 2, 15, $T::MAX / 2 + 1, $T::MAX];
            for (a, b) in edges.into_iter().flat_map(|a| edges.map(|b| (a, b))) {
                let found = f.call((a, b)).map(|own| own.item().unwrap());
                assert_eq!(found.ok(), a.$checked(b), "{a} {} {b}", stringify!($op));
            }
        )*};
    }
    compare!(i8: + checked_add, - checked_sub, * checked_mul, / checked_div, % checked_rem);
    compare!(u32: + checked_add, - checked_sub, * checked_mul, << checked_shl);
    compare!(i64: + checked_add, * checked_mul);
}

fn the_variable_turns_them_on() {
    for backend in ["interp", ""] {
        let with = |topics| child("root", &[("ACCEL_BACKEND", backend), ("ACCEL_CHECK", topics)]).0;
        assert_mentions(
            &with("inf, nan"),
            &["Assertion: the result is NaN for -1.0 in sqrt at tests/"],
        );
        assert_eq!(with("inf,overflow"), "");
        assert_mentions(
            &with("1"),
            &["ACCEL_CHECK is \"1\", but must be some of nan, inf, overflow"],
        );
    }
}
