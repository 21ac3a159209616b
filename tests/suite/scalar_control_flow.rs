//! Tests control flow in scalar code: loops, enums and `Local` arrays.

use accel::*;

use crate::arrays::{counting, vector};
use crate::compiler_output::kernel_source;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        loop_state_is_updated_simultaneously,
        ranges_reach_the_ends_of_their_type,
        a_failed_check_ends_every_loop,
        loops_work_inside_operators,
        enums_survive_every_operation,
        locals_are_values,
        locals_are_checked,
    );
    tests!(suite.plain: a_local_in_a_loop_is_not_copied);
}

fn loop_state_is_updated_simultaneously(on: &Target) {
    let swapped = counting([3]).map(|n| for_(0, n, |_, (a, b)| (b, a), (1, 2)));
    on.check(swapped, &[3], &[(1, 2), (2, 1), (1, 2)]);
    let fibonacci =
        vector(&[0, 1, 50]).map(|n: Exp<i32>| for_(0, n, |_, (a, b)| (b, a + b), (0i64, 1i64)).0);
    on.check(fibonacci, &[3], &[0, 1, 12_586_269_025]);
    let nested =
        counting([5]).map(|n| for_(0, n, |i, sum| for_(i, n, |j, sum| sum + i * j, sum), 0i64));
    on.check(nested, &[5], &[0, 0, 1, 7, 25]);
}

fn ranges_reach_the_ends_of_their_type(on: &Target) {
    let iterations =
        vector(&[(-128i8, 127i8), (5, 5), (127, -128)]).map(|(a, b)| for_(a, b, |_, n| n + 1, 0));
    on.check(iterations, &[3], &[255, 0, 0]);
    // A loop with no iterations must not fail in its loop-invariant code.
    on.check(counting([1]).map(|zero| for_(0, zero, |_, x| x + 1 / zero, 7i64)), &[1], &[7]);
}

#[rustfmt::skip]
fn a_failed_check_ends_every_loop(on: &Target) {
    // A failed read yields zero, which would keep each of these loops running for ever.
    let (zeros, kind, message) = (vector(&[0, 0]), ErrorKind::OutOfBounds, "index [2] is outside shape [2] in `at`");
    on.fails(fill([70], 0i64).map(|i| while_(|i| zeros.at([i]).eq(0), |i| i + 1, i)), kind, message);
    let until_odd = |x: Exp<i32>| while_(|x| (x & 1).eq(0), |x| while_(|x| (x & 1).eq(0), |x| x >> 1, x), x);
    on.fails(fill([9], 2).map(|i| (zeros + 1).at([i])).compute().map(until_odd), kind, message);
    on.fails(fill([5000], 2).map(|i| vector(&[1, 1]).at([i])).fold1(|a, b| until_odd(a | b)), kind, message);
    on.fails(awhile(|x| x.eq(0), |x| x.map(|x| vector(&[1, 1]).at([x + 2])), unit(0)), kind, message);
    on.fails(afor(1 << 60, |_, x| x.map(|x| vector(&[1, 1]).at([x + 2])), unit(0)), kind, message);
}

fn loops_work_inside_operators(on: &Target) {
    let gcd = |a: Exp<i64>, b: Exp<i64>| while_(|(_, b)| b.ne(0), |(a, b)| (b, a % b), (a, b)).0;
    let xs = (counting([3000]) + 2) * 6;
    on.check(xs.fold(gcd, 0), &[], &[6]);
    on.check(xs.postscanl(gcd, 8).take(3), &[3], &[4, 2, 2]);
    on.check(xs.reduce_by_index(gcd, 0, 2, counting([3000]) % 2), &[2], &[12, 6]);
}

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
enum Token<T: Num> {
    Number(T),
    Pair { left: Option<u8>, right: [T; 2] },
    End,
}

fn enums_survive_every_operation(on: &Target) {
    let token = |i: i32| match i % 4 {
        0 => Token::Number(i),
        1 => Token::End,
        _ => Token::Pair { left: (i % 4 == 2).then_some(i as u8), right: [i, -i] },
    };
    let items: Vec<Token<i32>> = (0..1001).map(token).collect();
    let tokens = vector(&items);
    let value = |t: Exp<Token<i32>>| {
        t.match_(|t| match t {
            TokenExp::Number(n) => some(n),
            TokenExp::Pair { left, right } => left.map(|left| left.cast::<i32>() + right[1]),
            TokenExp::End => none(),
        })
    };
    let on_host = |t: &Token<i32>| match *t {
        Token::Number(n) => Some(n),
        Token::Pair { left, right } => left.map(|left| i32::from(left) + right[1]),
        Token::End => None,
    };
    on.check(tokens.map(value), &[1001], &items.iter().map(on_host).collect::<Vec<_>>());
    let mut kept: Vec<_> = items.iter().copied().filter(|t| on_host(t).is_some()).collect();
    kept.sort_by_key(on_host);
    on.check(
        tokens.filter(|t| value(t).is_some()).sort_by_key(|t| value(t).unwrap_or(0)),
        &[kept.len()],
        &kept,
    );
    on.check(tokens.map(value).fold(|a, b| b.or(a), None::<i32>), &[], &[Some(1000)]);
    let built = counting([2]).map(|i| select(i.eq(0), TokenExp::Number(i), Token::End));
    on.check(built, &[2], &[Token::Number(0), Token::End]);
}

/// Keeps old versions of a `Local` alive across updates, branches and loops.
macro_rules! juggle {
    ($n:expr, $new:expr, $at:expr, $with:expr, $cond:expr, $for:expr) => {{
        let (n, first) = ($n, $new([1i64, 2, 3, 4]));
        let second = $with(first, n % 4, n);
        let step = |i, (a, b, sum)| {
            let bumped = $with(a, i % 4, $at(b, (i + 1) % 4) + $at(first, n % 4));
            let next = $cond(i % 3, $with(bumped, n % 4, i), b);
            (next, a, sum * 3 + $at(bumped, (i + n) % 4) + $at(a, i % 4))
        };
        let (a, b, sum) = $for(n, step, (second, second, n));
        let last = $with(second, sum.abs() % 4, n * 0);
        [$at(a, n % 4), $at(b, n % 4), $at(last, n % 4), $at(first, n % 4), sum]
    }};
}

fn locals_are_values(on: &Target) {
    type Ours = Local<i64, 4>;
    type State<L, N> = (L, L, N);
    fn traced_loop(
        n: Exp<i64>,
        step: impl Fn(Exp<i64>, State<Ours, Exp<i64>>) -> State<Ours, Exp<i64>>,
        init: State<Ours, Exp<i64>>,
    ) -> State<Ours, Exp<i64>> {
        for_(0, n, step, init)
    }
    fn plain_loop(
        n: i64,
        step: impl Fn(i64, State<[i64; 4], i64>) -> State<[i64; 4], i64>,
        init: State<[i64; 4], i64>,
    ) -> State<[i64; 4], i64> {
        (0..n).fold(init, |state, i| step(i, state))
    }
    let (at, with) =
        (|l: Ours, i: Exp<i64>| l.at(i), |l: Ours, i: Exp<i64>, x: Exp<i64>| l.with(i, x));
    let pick = |test: Exp<i64>, a: Ours, b: Ours| cond(test.eq(0), || a, || b.with(test, -test));
    let got = counting([12]).map(|n| juggle!(n, Ours::new, at, with, pick, traced_loop));
    let at = |l: [i64; 4], i: i64| l[i as usize];
    let with = |l: [i64; 4], i: i64, x: i64| {
        std::array::from_fn::<_, 4, _>(|k| if k as i64 == i { x } else { l[k] })
    };
    let pick = |test: i64, a, b| if test == 0 { a } else { with(b, test, -test) };
    #[allow(clippy::erasing_op)]
    let want: Vec<_> = (0..12i64)
        .map(|n| juggle!(n, std::convert::identity, at, with, pick, plain_loop))
        .collect();
    on.check(got, &[12], &want);

    // A Rust array may stand for a `Local`, and an element may have several fields.
    let mixed = counting([2]).map(|i| {
        let pairs = Local::<(u8, f64), 2>::new([(1, 0.5), (2, 1.5)]);
        cond(i.eq(0), || pairs.with(1 - i, (9, 9.5)), || [pairs.at(1), pairs.at(0)])
    });
    on.check(mixed, &[2], &[[(1, 0.5), (9, 9.5)], [(2, 1.5), (1, 0.5)]]);
}

#[rustfmt::skip]
fn locals_are_checked(on: &Target) {
    let (table, kind) = (Local::<u8, 2>::new([7, 9]), ErrorKind::OutOfBounds);
    on.fails(counting([3]).map(|i| table.at(i)), kind, "index [2] is outside shape [2] in Local::at");
    on.fails(counting([1]).map(|i| table.with(i - 1, 0)), kind, "index [-1] is outside shape [2] in Local::with");
    on.fails(counting([1]).map(|i| Local::<u8, 0>::new([0u8; 0]).at(i)), kind, "index [0] is outside shape [0] in Local::at");
}

fn a_local_in_a_loop_is_not_copied() {
    let xs = counting([100]);
    let count = |i, seen: Local<u32, 256>| {
        let x = xs.at([i]);
        cond(x.lt(256), || seen.with(x, seen.at(x) + 1), || seen)
    };
    let text = kernel_source(counting([9]).map(|n| for_(0, n, count, Local::new([0; 256])).at(n)));
    assert!(!text.contains("copy_local") && text.matches("[256]").count() == 1, "{text}");
}
