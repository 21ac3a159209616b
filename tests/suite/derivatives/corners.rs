//! Tests the rules for ties, zeros, infinities and errors, and derivatives within derivatives.

use accel::*;

use super::{M, S, V, X};
use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        what_did_not_count_is_zero,
        long_sums_leave_out_what_did_not_count,
        many_extremes_reach_their_own_rows,
        each_fold_of_a_row_keeps_the_rule_for_zeros,
        sums_of_slopes_keep_their_range,
        ties_go_to_the_first,
        slopes_at_zero_are_exact,
        perturbations_are_not_confused,
        stopped_and_custom_derivatives,
        errors_name_the_users_line,
        the_checks_of_each_slice_are_kept,
        a_state_may_change_its_shape_only_at_the_end,
        the_first_extreme_of_a_long_row_wins,
        a_zero_adjoint_has_a_derivative,
        quotients_and_rotations_keep_their_range,
        a_tape_does_not_rely_on_later_checks,
    );
}

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

/// Checks the gradient of `f` in both modes.
#[track_caller]
fn slopes(on: &Target, f: impl Fn(V) -> S, at: &[f64], want: &[f64]) {
    let xs = vector(at);
    let direction = |k: Acc<i64, Dim0>| iota(at.len()).eq(k).cast::<f64>();
    let forward = iota(at.len()).amap(|k| jvp(&f, &xs, direction(k)).1);
    let found = on.run([grad(&f, &xs), forward]).unwrap();
    assert_eq!(found.map(|own| own.to_vec().unwrap()), [want; 2]);
}

fn what_did_not_count_is_zero(on: &Target) {
    let (at, want) = (&[4.0, 0.0, -1.0, NAN], &[0.25, 0.0, 0.0, 0.0]);
    slopes(on, |xs| xs.map(|x| select(x.gt(0.0), x.sqrt(), 0.0)).sum(), at, want);
    slopes(on, |xs| xs.gt(0.0).select(xs.sqrt().compute(), 0.0).sum(), at, want);
    slopes(on, |xs| xs.sqrt().max(1.0).sum(), at, want);
    slopes(on, |xs| xs.sqrt().filter(|x| x.gt(1.0)).sum(), at, want);
    slopes(on, |xs| xs.sqrt().update(0, 1, fill([3], 1.0)).sum(), at, want);
    slopes(on, |xs| xs.sqrt().scanl1(|a, b| a * b).index_axis(0, 0), at, want);
    slopes(on, |xs| xs.sqrt().take(2).maximum(), at, want);
    slopes(
        on,
        |xs| afor(2, |k, own| acond(k.eq(0), || own.sqrt(), || &own), xs).take(1).sum(),
        at,
        want,
    );
    let first_row = |xs: V| {
        let column: M = xs.sqrt().replicate(1, 1);
        column.matmul(column.slice(0, ..1)).index_axis(0, 0).sum() / 4.0
    };
    slopes(on, first_row, at, want);
}

/// Long sums are tried with plain products, which give NaN for the terms that are masked here.
fn long_sums_leave_out_what_did_not_count(on: &Target) {
    let len = if on.is_gpu { 3_000_000 } else { 600 };
    let xs = Vec::from_iter((0..len).map(|i| [1.0, INFINITY, 2.0, NAN][[0, 2, i / 50 % 4][i % 3]]));
    let want = xs.iter().filter(|x| x.is_finite()).sum::<f64>();
    let xs = vector(&xs);
    let finite = |terms: M| terms.map(|x| select(x.is_finite(), x, 0.0)).compute().sum_all();
    let by_rows = |ws: V| finite(generate((ws.len(), xs.len()), |[k, i]| ws.at([k]) * xs.at([i])));
    let by_columns =
        |ws: V| finite(generate((xs.len(), ws.len()), |[i, k]| ws.at([k]) * xs.at([i])));
    let ws = vector(&[1.0; 8]);
    for slope in on.run([grad(by_rows, &ws), grad(by_columns, &ws)]).unwrap() {
        assert_eq!(slope.to_vec().unwrap(), [want; 8]);
    }
}

/// The row is too long for registers, and only the first of its two folds is a sum of slopes.
fn each_fold_of_a_row_keeps_the_rule_for_zeros(on: &Target) {
    let shape = if on.is_gpu { [600, 60_000] } else { [12, 3000] };
    let xs = use_(Array::from_fn(shape, |[_, j]| (j % 5) as f32).unwrap());
    let (len, ones) = (xs.extent(1), vector(&vec![1.0f32; shape[0]]));
    let totals = vjp(|ws| ws.replicate(1, &len) * &xs, ones, xs.abs()).1;
    let slopes = vjp(|m| m * xs.recip(), &xs, &xs * totals.replicate(1, &len)).1;
    on.check(slopes.map(|y| y.is_nan().cast::<i32>()).sum(), &shape[..1], &vec![0; shape[0]]);
}

fn sums_of_slopes_keep_their_range(on: &Target) {
    let (huge, tiny) = (2f64.powi(1020), 2f64.powi(-1000));
    let xs = vector(&[huge; 64]);
    let found =
        [grad(|w| (&xs * w).mean(), unit(tiny)), grad(|w| (&xs * w).sum().ln(), unit(tiny))];
    assert_eq!(on.run(found).unwrap().map(|own| own.item().unwrap()), [huge, 1.0 / tiny]);
}

/// At these sizes the terms are sorted by their nearest centres. The last centre has none.
fn many_extremes_reach_their_own_rows(on: &Target) {
    let (len, count, width) =
        (if on.is_gpu { 1 << 20 } else { 900 }, 32, 8 << (2 * on.is_gpu as usize));
    let nearest = |i: usize| i * i % (count - 1);
    let centres = Array::from_fn([count, width], |[k, _]| 10.0 * k as f64).unwrap();
    let points = Array::from_fn([len, width], |[i, j]| (10 * nearest(i) + (i + j) % 3) as f64);
    let mut want = vec![0.0; count * width];
    for (i, j) in (0..len).flat_map(|i| (0..width).map(move |j| (i, j))) {
        want[nearest(i) * width + j] -= 2.0 * ((i + j) % 3) as f64;
    }
    let points = use_(points.unwrap());
    let cost = |centres: M| {
        points.amap(|point| centres.amap(|centre| (centre - point).powi(2).sum()).minimum()).sum()
    };
    on.check(grad(cost, use_(centres)), &[count, width], &want);
}

fn ties_go_to_the_first(on: &Target) {
    let (at, first) = (&[2.0, 2.0, 2.0], &[1.0, 0.0, 0.0]);
    let pair = |f: fn(X, X) -> X| move |xs: V| unit(f(xs.at([1]), xs.at([0])));
    slopes(on, pair(Exp::max), at, &[0.0, 1.0, 0.0]);
    slopes(on, pair(Exp::min), at, &[0.0, 1.0, 0.0]);
    slopes(on, |xs| xs.maximum() + xs.minimum() * 2.0, at, &[3.0, 0.0, 0.0]);
    slopes(on, |xs| xs.sort().index_axis(0, 0), at, first);
    slopes(on, |xs| xs.quantile(0.625), at, &[0.0, 0.75, 0.25]);
    slopes(on, |xs| xs.take(2).median(), at, &[0.5, 0.5, 0.0]);
    slopes(on, |xs| xs.top_k(1).0.sum(), at, first);
    slopes(on, |xs| xs.reduce_by_index(Exp::max, 0.0, 1, fill([3], 0)).sum(), at, first);
    slopes(on, |xs| xs.scanr1(Exp::max).sum(), at, &[1.0; 3]);
    slopes(on, |xs| xs.max(2.0).sum(), at, &[1.0; 3]);
}

fn slopes_at_zero_are_exact(on: &Target) {
    let at = &[0.0, 3.0, 2.0];
    slopes(on, |xs| xs.abs().sum(), at, &[0.0, 1.0, 1.0]);
    slopes(on, |xs| xs.sqrt().take(1).sum(), at, &[INFINITY, 0.0, 0.0]);
    slopes(on, |xs| xs.product(), at, &[6.0, 0.0, 0.0]);
    slopes(on, |xs| xs.product(), &[0.0, 3.0, 0.0], &[0.0; 3]);
    let power = |xs: V| unit(xs.at([0]).powf(xs.at([1])));
    for (exponent, slope) in [(2.0, 0.0), (1.0, 1.0), (0.5, INFINITY), (0.0, 0.0)] {
        slopes(on, power, &[0.0, exponent], &[slope, 0.0]);
    }
    slopes(on, |xs| (xs.round() + xs.gt(1.0).cast::<f64>()).sum(), at, &[0.0; 3]);
}

fn perturbations_are_not_confused(on: &Target) {
    type Mode = fn(&dyn Fn(S) -> S, S) -> S;
    let modes: [Mode; 2] = [|f, x| grad(f, x), |f, x| jvp(f, x, unit(1.0)).1];
    let mut found = Vec::new();
    for (outer, inner) in modes.iter().flat_map(|a| modes.iter().map(move |b| (a, b))) {
        found.push(outer(&|x| &x * inner(&|y| &x + y, unit(1.0)), unit(1.0)));
        found.push(outer(&|x| &x * inner(&|y| &x * y, x.clone()), unit(3.0)));
        found.push(outer(&|x| inner(&|y| outer(&|z| z.powi(4), y), x), unit(2.0)));
    }
    let found = on.run(found).unwrap().into_iter().map(|own| own.item().unwrap());
    assert_eq!(Vec::from_iter(found), [1.0, 6.0, 48.0].repeat(4));
}

fn stopped_and_custom_derivatives(on: &Target) {
    let at = &[3.0, 5.0];
    slopes(on, |xs| (xs.stop_gradient() * xs).sum(), at, at);
    slopes(on, |xs| xs.map(|x| x * x.stop_gradient()).sum(), at, at);

    let (x, c) = (unit(3.0), unit(5.0));
    let f = |[x, c]: [S; 2]| custom_vjp(|x| x * &c, |x, y, dy| (x * 100.0 + y) * dy, x) * 2.0;
    let [by_x, by_c] = grad(f, [&x, &c]);
    let forward = jvp(f, [&x, &c], [unit(1.0), unit(0.0)]).1;
    let again = grad(
        |x| {
            let [by_x, _] = grad(f, [x, c.clone()]);
            by_x
        },
        &x,
    );
    let each = vector(at)
        .amap(|x| {
            let [by_x, _] = grad(f, [x, c.clone()]);
            by_x
        })
        .sum();
    let found = on.run([by_x, by_c, forward, again, each]).unwrap();
    assert_eq!(found.map(|own| own.item().unwrap()), [630.0, 6.0, 10.0, 830.0, 1680.0]);
}

fn a_zero_adjoint_has_a_derivative(on: &Target) {
    let slope = |xs: V| grad(|xs| xs.gather(vector(&[0, 1, 1])).powi(2).sum(), xs);
    slopes(on, |xs| slope(xs).sum(), &[0.0, 0.0], &[2.0, 4.0]);
}

fn quotients_and_rotations_keep_their_range(on: &Target) {
    let log_sigmoid = |xs: Acc<f32, Dim1>| (1.0 / (1.0 + (-xs).exp())).ln().sum();
    let found = on.eval(grad(log_sigmoid, vector(&[-50.0, -60.0])));
    assert!(found.iter().all(|slope| (slope - 1.0).abs() < 1e-5), "{found:?}");
    // The least integer is one more than a multiple of three.
    let turned = |xs: V| xs.imap(|[i], _| xs.at_with([i + i64::MIN], Boundary::Wrap));
    let weights = vector(&[1.0, 2.0, 3.0]);
    slopes(on, |xs| (turned(xs) * &weights).sum(), &[1.0; 3], &[3.0, 1.0, 2.0]);
}

fn a_tape_does_not_rely_on_later_checks(on: &Target) {
    let (short, long) = (vector(&[1.0]), vector(&[1.0; 100_000]));
    let f = |xs: V| afor(4, |_, own: V| &long * own.sin().sum(), &xs).sum() + (&long * xs).sum();
    let error = on.run(grad(f, short)).unwrap_err();
    assert!(error.kind() == ErrorKind::Shape && error.to_string().contains("`*`"), "{error}");
}

#[rustfmt::skip]
fn errors_name_the_users_line(on: &Target) {
    use ErrorKind::{OutOfBounds, Shape};
    let (xs, short) = (vector(&[1.0, 2.0, 3.0]), vector(&[1.0, 2.0]));
    let shapes = |name| format!("shapes [3] and [2] differ in {name}");
    on.fails(jvp(|xs| xs.sin(), &xs, &short).1, Shape, &shapes("jvp"));
    on.fails(vjp(|xs| xs.sin(), &xs, &short).1, Shape, &shapes("vjp"));
    on.fails(grad(|xs| custom_vjp(|xs| xs.sum(), |_, _, _| short.clone(), xs), &xs), Shape, &shapes("custom_vjp"));
    let outside = |name| format!("index [3] is outside shape [3] in {name}");
    on.fails(grad(|xs| xs.gather(vector(&[0, 3])).sum(), &xs), OutOfBounds, &outside("gather"));
    on.fails(grad(|xs| generate([3], |[i]| xs.at([i + 1])).sum(), &xs), OutOfBounds, &outside("`at`"));
    on.fails(jvp(|xs| generate([3], |[i]| xs.at([i + 1])), &xs, &xs).1, OutOfBounds, &outside("`at`"));
}

fn the_checks_of_each_slice_are_kept(on: &Target) {
    let xs = vector(&[1.0, 2.0, 3.0, 4.0]);
    let broken: [fn(V) -> S; 6] = [
        |xs| iota(3).amap(|i| xs.slice(0, (&i, &i + 3)).powi(2).sum()).sum(),
        |xs| iota(3).amap(|i| xs.slice(0, (&i - 1, i)).powi(2).sum()).sum(),
        |xs| iota(4).amap(|i| xs.slice(0, (&i, &i * 2)).powi(2).sum()).sum(),
        |xs| {
            let product = |n: Exp<i64>| for_(0i64, n, |i, all: X| all * xs.at([i]), 1.0);
            vector(&[1i64, 2, 5]).amap(|n| n.map(product)).sum()
        },
        |xs| iota(3).amap(|i| (xs.take(&i) * xs.skip(i)).sum()).sum(),
        |xs| {
            afor(
                2,
                |k, y: S| y * iota(2).amap(|i| xs.slice(0, (&i + &k, &i + &k + 3)).sum()).sum(),
                xs.sum(),
            )
        },
    ];
    for f in broken {
        let wanted = on.run(f(xs.clone())).unwrap_err().to_string();
        for derived in [grad(f, &xs).sum(), value_and_grad(f, &xs).0, jvp(f, &xs, &xs).1] {
            assert_eq!(on.run(derived).unwrap_err().to_string(), wanted);
        }
    }
}

fn a_state_may_change_its_shape_only_at_the_end(on: &Target) {
    let ones = |rows: usize, columns: usize| -> M { fill([rows, columns], 1.0) };
    let slope = |steps: usize| {
        grad(|w: M| afor(steps, |_, h: M| h.matmul(&w).powi(2), ones(1, 2)).sum_all(), ones(2, 40))
    };
    assert_eq!(on.run(slope(1)).unwrap().to_vec().unwrap(), [4.0; 80]);
    let error = on.run(slope(2)).unwrap_err();
    assert!(error.kind() == ErrorKind::Shape && error.to_string().contains("matmul"), "{error}");
}

fn the_first_extreme_of_a_long_row_wins(on: &Target) {
    for (peak, sign) in [(0.0, -1.0), (NAN, 1.0)] {
        let row = |[i]: [usize; 1]| match i {
            701 => sign * peak,
            1029 | 2048 => peak,
            _ => -1.0,
        };
        let slopes = grad(
            |xs| xs.maximum() + (-&xs).minimum() * 3.0,
            use_(Array::from_fn([3000], row).unwrap()),
        );
        let wanted = Vec::from_iter((0..3000).map(|i| if i == 701 { -2.0 } else { 0.0 }));
        assert_eq!(on.run(slopes).unwrap().to_vec().unwrap(), wanted);
    }
}
