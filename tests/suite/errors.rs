//! Tests that `run` reports a user's mistake with the offending values and the source line, and
//! that the back end still works afterwards.

use std::cell::Cell;

use accel::*;

use crate::arrays::{counting, vector};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        indices_are_checked,
        unsigned_indices_are_never_negative,
        division_is_checked,
        guarded_operations_stay_guarded,
        shapes_are_checked,
        sizes_are_checked,
        a_failed_check_comes_before_the_size_that_it_spoils,
        asking_for_a_shape_computes_nothing,
    );
    tests!(suite.plain:
        scopes_are_checked,
        a_trace_may_begin_inside_another,
        a_panic_in_a_closure_leaves_tracing_usable,
        scalars_outside_closures_are_bounded,
        nesting_is_limited,
        public_types_cross_threads,
    );
}

#[rustfmt::skip]
fn indices_are_checked(on: &Target) {
    let (xs, m, kind) = (counting([2]), counting([2, 3]), ErrorKind::OutOfBounds);
    on.fails(vector(&[0, 5, 1]).map(|i| xs.at([i])), kind, "index [5] is outside shape [2] in `at`");
    on.fails(xs.map(|i| m.at([i, i - 1])), kind, "index [0, -1] is outside shape [2, 3] in `at`");
    on.fails(xs.map(|i| m.at((0, i * 3))), kind, "index [0, 3] is outside shape [2, 3] in `at`");
    on.fails(unit(counting([0]).at([0])), kind, "index [0] is outside shape [0] in `at`");
    on.fails(unit(m.at_linear(6)), kind, "position 6 is outside an array of 6 elements in at_linear");
    // The array that is indexed is fused away, so the read touches no memory. It must be checked
    // all the same.
    on.fails((&xs * 2).backpermute([3], |i| i).sum(), kind, "index [2] is outside shape [2] in backpermute");
    // Far enough to fault, were it not checked.
    on.fails(xs.map(|i| xs.at([i << 40])), kind, "index [1099511627776] is outside shape [2] in `at`");
    on.fails(iota(70_000).map(|i| xs.at([i / 69_999 * 2])).sum(), kind, "index [2] is outside shape [2] in `at`");
    on.check(xs.map(|i| xs.at([1 - i])), &[2], &[1, 0]);
}

#[rustfmt::skip]
fn unsigned_indices_are_never_negative(on: &Target) {
    let (xs, far, kind) = (iota(3), vector(&[u64::MAX, 1 << 63]), ErrorKind::OutOfBounds);
    on.check(unit(xs.at_with([u64::MAX], Boundary::Clamp)), &[], &[2]);
    let all = [Boundary::Clamp, Boundary::Wrap, Boundary::Mirror, Boundary::Constant(9)];
    on.check(far.map(|i| all.map(|edge| xs.at_with([i], edge))), &[2], &[[2, 0, 1, 9], [2, 2, 0, 9]]);
    on.fails(far.take(1).map(|i| xs.at([i])), kind, "index [18446744073709551615] is outside shape [3] in `at`");
    on.fails(gather(far.take(1), &xs), kind, "index [18446744073709551615] is outside shape [3] in gather");
    on.fails(unit(xs.at_linear(u64::MAX)), kind, "position 18446744073709551615 is outside an array of 3 elements in at_linear");
}

#[rustfmt::skip]
fn division_is_checked(on: &Target) {
    let (xs, kind) = (counting([3]), ErrorKind::DivideByZero);
    on.fails(xs.map(|x| -7 / x), kind, "cannot divide -7 by zero in `/`");
    on.fails(u64::MAX % xs.cast::<u64>(), kind, "cannot divide 18446744073709551615 by zero in `%`");
    on.fails(unit(lift(1) / 0), kind, "cannot divide 1 by zero in `/`");
    on.fails(xs.map(|x| select(x.eq(0), 0, 1 / x)), kind, "cannot divide 1 by zero in `/`");
    on.fails(vector(&[4, 0]).fold1(|a, b| a / b), kind, "cannot divide 4 by zero in `/`");
}

fn guarded_operations_stay_guarded(on: &Target) {
    let one = vector(&[7i64]);
    let twice =
        iota(3).map(|i| cond(i.lt(1), || one.at([i]), || 0) + cond(i.lt(1), || one.at([i]), || 0));
    on.check(twice, &[3], &[14, 0, 0]);
    // The read and the division are both loop-invariant, but neither may be hoisted out of its
    // branch.
    let zero = unit(0i64).compute();
    let invariant = iota(3).map(|i| cond(i.gt(5), || one.at([9]) + 1 / zero.the(), || i));
    on.check(invariant.sum(), &[], &[3]);
    on.check(iota(0).map(|_| one.at([9])).sum(), &[], &[0]);
}

#[rustfmt::skip]
fn shapes_are_checked(on: &Target) {
    let (m, t) = (counting([2, 3]), counting([3, 2]));
    on.fails(&m + &t, ErrorKind::Shape, "shapes [2, 3] and [3, 2] differ in `+`");
    on.fails(zip(&m, &t).unzip().1, ErrorKind::Shape, "shapes [2, 3] and [3, 2] differ in zip");
    on.fails(m.reshape([4]), ErrorKind::Shape, "shapes [2, 3] and [4] hold different numbers of elements in reshape");
    on.fails(m.reshape(()), ErrorKind::Shape, "shapes [2, 3] and [] hold different numbers of elements in reshape");
    on.fails(m.slice(1, 2..4), ErrorKind::OutOfBounds, "range 2..4 does not fit extent 3 in slice");
    on.fails(m.slice(1, (2, 1)), ErrorKind::OutOfBounds, "range 2..1 does not fit extent 3 in slice");
    on.fails(m.slice(1, ..=3), ErrorKind::OutOfBounds, "range 0..4 does not fit extent 3 in slice");
    on.fails(m.index_axis(0, 2), ErrorKind::OutOfBounds, "index 2 is outside extent 2 in index_axis");
    on.fails(m.slice(2, ..).sum(), ErrorKind::Shape, "an array of rank 2 has no axis 2 in slice");
    on.fails(iota(m.extent(2)), ErrorKind::Shape, "an array of rank 2 has no axis 2 in extent");
    on.fails(counting([2, 0]).fold1(|a, _| a), ErrorKind::Empty, "shape [2, 0] leaves nothing to fold in fold1");
    // One length is known only after a kernel has run, and it exceeds the other.
    on.fails(iota(m.sum_all()) + m.flatten(), ErrorKind::Shape, "shapes [15] and [6] differ in `+`");
}

#[rustfmt::skip]
fn sizes_are_checked(on: &Target) {
    let n = counting([2]).len();
    on.fails(iota(&n - 3), ErrorKind::Shape, "shape [-1] has a negative extent in iota");
    on.fails(iota(&n / 0), ErrorKind::DivideByZero, "cannot divide the size 2 by zero in `/`");
    on.fails(iota(&n * (1 << 62)), ErrorKind::Limit, "the size 2 * 4611686018427387904 overflows in `*`");
    on.fails(iota(usize::MAX), ErrorKind::Limit, "the size 18446744073709551615 is too large in iota");
    on.fails(fill([1 << 32, 1 << 32, 0], 0u8), ErrorKind::Limit, "shape [4294967296, 4294967296, 0] has too many elements in fill");
    for huge in [1 << 50, 1 << 62] {
        let error = on.run(fill([huge], 0.0f64)).unwrap_err();
        assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("in fill at"), "{error:?}");
    }
    on.check(iota(n), &[2], &[0, 1]);
}

#[rustfmt::skip]
fn a_failed_check_comes_before_the_size_that_it_spoils(on: &Target) {
    let xs = counting([2]);
    on.fails(iota(unit(xs.at([7]) - 1)), ErrorKind::OutOfBounds, "index [7] is outside shape [2] in `at`");
}

fn asking_for_a_shape_computes_nothing(on: &Target) {
    on.check(unit(fill([1 << 50], 0).map(|x| 1 / x).len()), &[], &[1 << 50]);
}

#[track_caller]
fn scope_error<T: Elt + std::fmt::Debug, D: Dim>(xs: Acc<T, D>, words: &[&str]) {
    let error = Interpreter.run(xs).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Scope, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

fn scopes_are_checked() {
    let xs = iota(3);
    let (nested, line) = (xs.scanl1(|a, b| (&xs * a).sum().the() + b), line!());
    scope_error(nested, &[&format!("{}:{line}", file!()), "operator", "for_"]);

    let leak = Cell::new(None);
    let _ = xs.map(|x| leak.set(Some(x + 1)));
    scope_error(xs.map(|x| x + leak.get().unwrap()), &["outside the closure", "in map at"]);
    // Another closure is open at the same depth, and has as many entries.
    scope_error(xs.map(|x| (x + 1) * leak.get().unwrap()), &["outside the closure"]);

    let from_branch = xs.map(|x| {
        let kept = cond(
            x.gt(0),
            || {
                leak.set(Some(6 / x));
                x
            },
            || x,
        );
        kept + leak.get().unwrap()
    });
    scope_error(from_branch, &["outside the closure or branch"]);

    let mut parameter = None;
    Interpreter.run1(|xs: Acc<i64, Dim1>| parameter.insert(xs).clone()).unwrap();
    scope_error(parameter.unwrap() + 1, &["a parameter", "in run1 at"]);
}

fn a_trace_may_begin_inside_another() {
    // This happens when a thread pool runs another task while a traced closure waits.
    let outer = iota(2).map(|x| {
        let before = x + 1;
        let inner = Interpreter.run(iota(3).map(|y| y * iota(5).at([2])).sum()).unwrap();
        before * inner.item().unwrap()
    });
    assert_eq!(Interpreter.run(outer).unwrap().to_vec().unwrap(), [6, 12]);
}

fn a_panic_in_a_closure_leaves_tracing_usable() {
    let fail = || -> Exp<i64> { std::panic::resume_unwind(Box::new(())) };
    assert!(std::panic::catch_unwind(|| iota(2).map(|x| cond(x.gt(0), fail, || x))).is_err());
    let outside = iota(3).sum().the();
    assert_eq!(Interpreter.run(iota(2).map(|x| x + outside)).unwrap().to_vec().unwrap(), [3, 4]);
}

fn scalars_outside_closures_are_bounded() {
    let (constant, early) = (lit::<f64>(2.0), iota(3).sum().the());
    let churn = |count| (0..count).for_each(|_| _ = constant + 1.0);
    churn(65_536);
    assert_eq!(Interpreter.run(unit(early)).unwrap().item().unwrap(), 3);
    churn(2 * 65_536);
    scope_error(unit(early), &["unit"]);
    assert_eq!(Interpreter.run(unit(constant)).unwrap().item().unwrap(), 2.0);
}

fn nesting_is_limited() {
    fn nest(x: Exp<i64>, depth: i64) -> Exp<i64> {
        if depth == 0 { x } else { cond(x.lt(depth), || nest(x + 1, depth - 1), || x) }
    }
    let deepest = iota(1).map(|x| nest(x, 128));
    assert_eq!(Interpreter.run(&deepest).unwrap().to_vec().unwrap(), [64]);
    assert_eq!(explain(deepest).unwrap().passes(), 1);
    assert_eq!(
        Interpreter.run(iota(1).map(|x| nest(x, 129))).unwrap_err().kind(),
        ErrorKind::Limit
    );
}

fn public_types_cross_threads() {
    fn shared<T: Send + Sync + Clone + std::fmt::Debug + 'static>(value: T) -> T {
        std::thread::spawn(move || value).join().unwrap()
    }
    let backend = shared(Backend::from(Interpreter));
    let (xs, n) = (shared(use_(shared(Vector::from(vec![1, 2])))), shared(Size::new(2)));
    let add = shared(backend.run1(|k: Acc<i32, Dim0>| (xs + k).reshape([n])).unwrap());
    assert_eq!(add.call(1).unwrap().to_vec().unwrap(), [2, 3]);
    assert_eq!(shared(backend.run(iota(usize::MAX)).unwrap_err()).kind(), ErrorKind::Limit);
}
