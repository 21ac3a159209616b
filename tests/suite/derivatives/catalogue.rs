//! Lists every construct of the language as a function of a scalar and two vectors, and checks the
//! derivatives of each. A function is valid for all lengths, and smooth at almost all points.

use accel::*;

use super::laws::{Point, Verdict, check, gradient};
use super::{M, S, V, X};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: first_derivatives, second_derivatives, derivatives_of_slices);
    tests!(suite.compiled: a_sample_is_compiled, a_diagonal_is_compiled);
}

/// A function and its source.
pub type Entry = (&'static str, fn(&S, &V, &V) -> V);

macro_rules! entries {
    (|$s:ident, $xs:ident, $ys:ident| $($body:expr,)*) => {
        &[$((stringify!($body), |$s, $xs, $ys| {
            let _ = ($s, $xs, $ys);
            $body
        }),)*]
    };
}

/// An operator that is neither a sum nor an extreme, and that does not commute.
fn affine((a, b): (X, X), (c, d): (X, X)) -> (X, X) {
    (a * c, b * c + d)
}

/// One that commutes. It must not amplify rounding errors, even over thousands of operands.
fn either(a: X, b: X) -> X {
    (a.exp() + b.exp()).ln()
}

/// The product of two matrices of three rows.
fn product(a: [X; 9], b: [X; 9]) -> [X; 9] {
    std::array::from_fn(|k| (0..3).map(|j| a[k / 3 * 3 + j] * b[3 * j + k % 3]).sum())
}

fn pairs(xs: &V) -> Acc<(f64, f64), Dim1> {
    xs.map(|x| (x.cos(), x))
}

fn merged<D: Dim>(pairs: Acc<(f64, f64), D>) -> Acc<f64, D> {
    pairs.map(|(a, b)| a + 0.7 * b)
}

fn matrices(xs: &V) -> Acc<[f64; 9], Dim1> {
    xs.map(|x| std::array::from_fn(|k| (x + k as f64).sin() / 2.0))
}

fn one(s: S) -> V {
    s.replicate(0, 1)
}

/// An element, or a constant beyond the ends.
fn near(xs: &V, i: Exp<i64>) -> X {
    xs.at_with([i], Boundary::Constant(0.3))
}

/// A matrix with a row for each of the first few `ys`, and a column for each of `xs`.
fn table(xs: &V, ys: &V) -> M {
    generate([ys.len().min(5), xs.len()], |[i, j]| (xs.at([j]) * 2.0 + ys.at([i])).sin())
}

/// Numbers below `end` that depend on the data.
fn keys(xs: &V, end: impl IntoExp<i64>) -> Acc<i64, Dim1> {
    xs.map(|x| (x * 7.3 + 0.123).floor().cast::<i64>().rem_euclid(end))
}

/// Segments of growing lengths, some empty, that leave the first element and perhaps the last ones out.
fn segments(xs: &V) -> Segments<i64> {
    Segments::offsets(iota(7).map(|k| (1 + k * k / 3).min(xs.len())))
}

/// Applies each function to its own copy of the elements.
fn each(s: &S, xs: &V, functions: &[fn(X, X) -> X]) -> V {
    let all = generate((functions.len(), xs.len()), |[k, i]| {
        let (x, y) = (xs.at([i]).sin() * 0.9, s.the().sin() * 0.9);
        let own = functions.iter().zip(0i64..);
        own.fold(lift(0.0), |other, (f, number)| select(k.eq(number), f(x, y), other))
    });
    all.flatten()
}

#[rustfmt::skip]
pub const ENTRIES: &[Entry] = entries![|s, xs, ys|
    // Scalar functions.
    each(s, xs, &[|x, y| x * y - x / (y + 2.0), |x, y| (x * 5.0) % (y + 2.0), |x, y| -x + y.abs(),
        |x, y| x.mul_add(y, x), |x, y| x.min(y) * x.max(0.1), |x, y| x.clamp(y - 0.5, y + 0.5),
        |x, y| x.hypot(y + 2.0), |x, y| x.atan2(y + 1.5), |x, y| x.copysign(y + 0.01), |x, y| x.midpoint(y),
        |x, y| (x + 1.0).powf(y), |x, y| x.powi(3) + (y + 2.0).powi(-2) + x.powi(0) + x.powi(1),
        |x, y| (x * 5.0 + 0.01).rem_euclid(y + 2.0), |x, y| (x + 2.0).log(y + 3.0)]),
    each(s, xs, &[|x, _| (x + 1.0).sqrt(), |x, _| (x + 1.0).rsqrt(), |x, _| (x - 1.0).cbrt(), |x, _| x.exp(),
        |x, _| x.exp2(), |x, _| x.exp_m1(), |x, _| (x + 1.0).ln(), |x, _| (x + 1.0).log2(),
        |x, _| (x + 1.0).log10(), |x, _| x.ln_1p(), |x, _| x.erf(), |x, _| (x + 1.0).recip(),
        |x, _| (x * 3.0 + 0.01).fract(), |x, _| x * (x * 3.0 + 0.01).floor(), |x, _| x.to_radians()]),
    each(s, xs, &[|x, _| x.cos(), |x, _| x.tan(), |x, _| x.asin(), |x, _| x.acos(), |x, _| x.atan(),
        |x, _| x.sinh(), |x, _| x.cosh(), |x, _| x.tanh(), |x, _| x.asinh(), |x, _| (x + 2.0).acosh(),
        |x, _| x.atanh(), |x, _| x.sin_cos().1, |x, _| x.next_up(), |x, _| x.next_down()]),
    xs * s + xs.sin(),
    xs.gt(0.1).select(xs * xs, s),
    zip_shortest(xs, ys).map(|(x, y)| x * y),
    xs.compute() * xs,
    xs.imap(|[i], x| x * Random::new(7).normal::<f64>(i)),

    // Scalar control flow.
    xs.imap(|[i], x| cond(x.gt(0.1), || x * near(ys, i + 1), || cond(x.lt(-0.5), || s.the(), || x * x))),
    xs.map(|x| x.gt(0.1).then(|| x * s.the())).map(|x| x.unwrap_or(s.the())),
    xs.map(|x| for_(0, 5, |k, y| (y * s.the() + x).sin() + k.cast::<f64>(), x)),
    xs.map(|x| while_(|(y, _)| y.lt(4.1), |(y, z)| (y + 1.0 + x * x, (z * y).sin()), (x.sin(), s.the())).1),
    xs.map(|x| for_(0, ys.len(), |k, y| y * x.sin() + ys.at([k]), 0.0f64)),
    xs.map(|x| for_(0, ys.len(), |k, y| y + (x * ys.at([k])).sin(), x)),
    xs.map(|x| for_(0, 3, |k, y| (y * near(ys, k)).sin() + x, x)),
    xs.imap(|[i], x| for_(1, ys.len().min(40), |_, y| (y * ys.at([1])).sin() + ys.at([0]) * xs.at([i]), x)),
    permute(|new, old| new * 2.0 + old.sin(), xs.cos(), |[i], _| [xs.len() - 1 - i], xs),
    xs.map(|x| for_(0, 40, |k, y| (y * near(ys, k % 5)).sin() + x, x)),
    xs.imap(|[i], x| for_(i % 2, i % 5, |k, y| (y * xs.at([i - k % 2 * i.min(1)])).cos(), x)),
    xs.map(|x| while_(|(k, y)| k.lt(4) & y.lt(0.9), |(k, y)| (k + 1, y * near(ys, k) + 0.3), (0i64, x)).1),
    xs.map(|x| cond(x.gt(0.1), || for_(0, ys.len(), |k, y| (y + ys.at([k])).sin(), x), || s.the())),
    xs.map(|x| for_(0, ys.len().min(3), |j, y| for_(0, j + 1, |k, z| z * ys.at([k]).cos() + y, x), x)),
    xs.imap(|[i], x| Local::<f64, 3>::new([x, x * x, s.the()]).with(i % 3, x.cos()).at((i / 2) % 3)),
    xs.map(|x| for_(0, 4, |k, own| own.with(k % 3, own.at((k + 1) % 3) * x), Local::<f64, 3>::new([x; 3])).at(0)),
    xs.map(|x| for_(0, 12, |k, own| own.with(k, own.at((k + 5) % 12) * near(ys, k)), Local::<f64, 12>::new([x; 12])).at(9)),

    // Reads.
    xs.skip(1) * xs.take((xs.len() - 1).max(0)),
    xs.reverse(0).step_by(0, 2),
    xs.rotate_left(0, 2) * xs.rotate_right(0, ys.len()),
    concat(0, xs, ys.reverse(0)).sin(),
    generate([xs.len() * 2], |[i]| xs.at([i / 2])),
    generate([xs.len()], |[i]| xs.at([i * i % xs.len()])),
    generate((xs.len() / 3, 3), |[i, j]| xs.at([3 * i + j])).product(),
    generate(((xs.len() - 2).max(0), 3), |[i, k]| xs.at([i + k]) * near(ys, k)).sum(),
    concat(0, ys, one(s.clone())).gather(keys(xs, ys.len() + 1)) * xs,
    table(xs, ys).transpose().flatten(),
    table(xs, ys).replicate(1, 2).permute_axes([2, 0, 1]).sum().sum(),
    table(xs, ys).flatten().reshape([xs.len(), ys.len().min(5)]).sum(),
    table(xs, ys).gather_axis(1, keys(xs, xs.len())).sum_axis(0),
    xs.take(1).broadcast_to((2, xs.len().min(1) * 3)).flatten(),
    { let m = table(xs, ys); generate([xs.len().min(m.extent(0))], |[i]| m.at([i, i])) },
    xs.stencil(|w| w.at([-1]) * w.at([2]), Boundary::Clamp),
    xs.stencil(|w| w.at([-3]) * w.at([1]), Boundary::Mirror),
    xs.stencil(|w| w.at([-1]) * w.at([4]), Boundary::Wrap),
    xs.stencil(|w| w.at([-1]) * w.at([1]), Boundary::Constant(0.5)),
    xs.stencil(|w| w.at([-7]) * w.at([6]) + w.at([0]), Boundary::Clamp),
    xs.stencil(|w| w.at([-7]) * w.at([9]), Boundary::Mirror),
    xs.imap(|[i], x| for_(-2i64, 3, |k, y| y + xs.at_with([i + k], Boundary::Mirror) * near(ys, k + 2), x)),
    generate([xs.len(), ys.len()], |[i, k]| xs.at_with([i - k + 2], Boundary::Clamp) * ys.at([k])).sum(),
    table(xs, ys).stencil(|w| w.at([-1, 1]) * w.at([1, 0]) + w.at([2, -2]), Boundary::Clamp).flatten(),
    table(xs, ys).stencil(|w| w.at([-1, 1]) * w.at([3, -4]), Boundary::Mirror).flatten(),
    stencil2(|a, b| a.at([1]) * b.at([-1]), Boundary::Wrap, xs, Boundary::Mirror, xs.cos()),

    // Folds.
    one(xs.sum() * ys.fold(|a, b| a + b, s)),
    one(xs.cos().product()) * s,
    one(xs.fold(either, s)),
    one(xs.fold(|a, b| a + b + s.the(), 0.5)),
    one(xs.sin().fold(|a, b| a + b + a * b * s.the().sin() / (unit(xs.len()).the().cast::<f64>() + 3.0), 0.0)),
    one(merged(pairs(xs).fold(affine, (0.5, s.the())))),
    one(matrices(xs).fold(product, [0.5; 9]).map(|m| m[1] + m[5])),
    one(xs.fold(Exp::max, s) * ys.fold(|a, b| select(b.lt(a), b, a), 0.1)),
    one(merged(pairs(xs).fold(|a, b| select(a.1.ge(b.1), a, b), (0.5, -2.0)))),
    table(&concat(0, xs, one(s.clone())), ys).maximum(),
    table(xs, &concat(0, ys, one(s.clone()))).minimum_axis(0),
    one(table(xs, ys).fold_all(either, 0.1) + table(xs, ys).fold_all(Exp::max, 0.1)),
    { let all = concat(0, xs, one(s.clone())); one(all.variance(0) + all.mean() * all.median()) },
    xs.fold_seg(|a, b| a + b, s, segments(xs)),
    xs.fold_seg(Exp::max, 0.1, segments(xs)),
    merged(pairs(xs).fold_seg(affine, (0.5, 0.5), segments(xs))),
    table(xs, ys).fold_seg(either, 0.1, segments(xs)).flatten(),
    xs.rolling(Exp::max, 3) + xs.rolling(|a, b| a * b, 3),
    xs.rolling(|a, b| a + b, ys.len() + 1),

    // Scans.
    xs.scanl1(|a, b| a + b) * xs.prescanr(|a, b| a + b, s),
    xs.cos().scanr(|a, b| a * b, s),
    xs.scanl1(Exp::max),
    xs.scanr1(either),
    xs.postscanl(|a, b| a + b + s.the(), 0.5),
    merged(pairs(xs).scanl1(affine)),
    { let (before, all) = pairs(xs).scanr_total(affine, (0.5, s.the())); merged(before) * merged(all) },
    matrices(xs).scanl1(product).map(|m| m[0] - m[7]),
    table(xs, ys).scanl1_axis(either, 0).flatten(),
    xs.scanl1_seg(|a, b| a + b, segments(xs)),
    merged(pairs(xs).scanr_seg(affine, (0.5, s.the()), segments(xs))),

    // Scatters.
    xs.reduce_by_index(|a, b| a + b, s, 4, keys(xs, 4)),
    xs.reduce_by_index(Exp::max, 0.1, 4, keys(xs, 4)),
    xs.reduce_by_index(either, s, 3, keys(xs, 3)),
    permute(|a, b| a * b, ys, |[i], x| (x.gt(-0.5) & i.lt(ys.len() * 3)).then(|| [i % ys.len()]), xs.cos()),
    scatter(iota(xs.len().min(ys.len())).reverse(0), xs, ys.take(xs.len()) * s),
    scatter(iota(xs.len()) / 2, xs, s.replicate(0, xs.len())),
    xs.update(0, xs.len() / 2, ys.take(xs.len() - xs.len() / 2)).sin(),
    xs.reduce_by_key(|a, b| a + b, keys(xs, 3)).1,
    merged(pairs(xs).reduce_by_key(affine, keys(xs, 3)).1),

    // Filters and sorts.
    xs.filter(|x| x.gt(s.the() * 0.3 + 0.01)) * s,
    xs.filter_map(|x| x.lt(0.3).then(|| x * x)),
    { let (a, b) = xs.partition(|x| x.gt(0.1)); concat(0, a.sin(), b) },
    table(xs, ys).filter_rows(|x| x.gt(0.1)).0,
    xs.expand(|x| (x * 3.0 + 0.01).cast::<i64>().abs() % 3, |x, k| x * (k + 1).cast::<f64>()),
    xs.sort() * xs,
    xs.sort_by_key(|x| (x * 3.3 + 0.01).floor()),
    xs.top_k(3).0 * s,
    table(xs, ys).sort().take(2).flatten(),
    xs.sort_seg(segments(xs)),
    xs.gather(xs.argsort()).dedup(),
    { let (i, j) = join(keys(&xs.take(6), 4), keys(&ys.take(6), 4)); xs.gather(i) * ys.gather(j) },

    // Libraries.
    table(xs, ys).matmul(table(xs, &ys.cos()).transpose()).flatten(),
    table(xs, ys).replicate(0, 2).amap(|m| m.transpose().slice(0, ..xs.len().min(3)).matmul(table(xs, ys))).sum().flatten(),
    foreign(&Native::cuda("none", |_, _: Vector<f64>| Ok(None::<Vector<f64>>)), |xs| xs.sin() * s, xs),
    custom_vjp(|xs| xs.exp() * s, |_, y, dy| y * dy, xs.sin()),

    // Array control flow.
    acond(s.gt(0.1), || xs * s, || ys.sin().skip(1)),
    afor(4, |k, own| (own * s + k.cast::<f64>()).sin() + xs, xs),
    afor(3, |_, own| own.stencil(|w| (w.at([-1]) + w.at([1])) / 2.0, Boundary::Clamp), xs),
    afor(3, |_, own| own.skip(1).sin() * ys.cos().sum().cos(), xs),
    afor(3, |_, own| concat(0, own.take(4).sin(), one(own.sum() * s)), xs),
    afor(xs.len().min(4), |k, own| own.update(0, &k, one(own.index_axis(0, &k / 2).cos() * s)), xs),
    afor(2, |j, own| afor(j + 1, |_, own| (own * s).sin() + xs.cos(), own), xs),
    awhile(|(t, _)| t.lt(3.1), |(t, own)| (&t + 1.0 + s * s, (own * t).sin()), (s.sin(), xs)).1,
    awhile(|own| own.len().gt(2), |own| (own.step_by(0, 2) * s).cos(), xs),
    xs.take(9).ascan(|t, x| ((&t * &x).sin() + s, t * x), s).1,
    table(xs, ys).ascanr(|own, row| ((&own * &row).cos(), own + row), xs).1.flatten(),
    xs.amap(|x| (ys * x).sin().sum()),
    iota((xs.len() - 2).max(0)).amap(|i| (xs.slice(0, (&i, &i + 3)).product() * s).sin()),
    afor(3, |k, own| own.imap(|[i], x| x.sin() * ys.at_with([1], Boundary::Constant(0.3)) + table(xs, ys).sum_all().the() * near(xs, i + k.the())), xs.clone()),
    xs.map(|x| (ys - x).abs().fold(Exp::min, 9.0).the()),
    keys(xs, 4).amap(|k| ys.take(k).scanl1(either).sum()) * xs,
    xs.amap(|x| awhile(|t| t.lt(2.1), |t| t + 0.7 + &x * &x, x.sin())),

    // Derivatives.
    xs.amap(|x| grad(|y| (&y * &x * ys).sin().sum(), s)),
    jvp(|own| own.scanl1(either), xs.sin(), xs.cos() * s).1,
    grad(|own| (own.reverse(0) * xs * own).sum().sin(), xs),
];

/// Checks every `stride`th entry, as `wrap` calls it.
fn check_all(
    on: &Backend,
    stride: usize,
    all: &[[usize; 2]],
    wrap: fn(&dyn Fn(Point) -> V, Point) -> V,
) {
    for (&(text, f), seed) in ENTRIES.iter().zip(0..).step_by(stride) {
        for &lengths in all {
            let wrapped = |x| wrap(&|(s, xs, ys)| f(&s, &xs, &ys), x);
            assert_eq!(check(on, &wrapped, lengths, seed), Verdict::Holds, "{text} at {lengths:?}");
        }
    }
}

fn first_derivatives() {
    check_all(&Interpreter.into(), 1, &[[7, 4], [0, 2], [1, 0], [2, 19]], |f, x| f(x));
}

fn second_derivatives() {
    check_all(&Interpreter.into(), 1, &[[5, 3]], gradient);
}

/// The slices differ in their lengths, and in the branches that they take.
fn derivatives_of_slices() {
    check_all(&Interpreter.into(), 1, &[[6, 3]], |f, (s, xs, ys)| {
        iota(3).amap(|k| {
            let own = f((&s - k.cast::<f64>() + 1.0, xs.skip(&k * 3), ys.clone()));
            (super::laws::weights(&own) * own).sum()
        })
    });
}

/// Its reverse compares the index of a lane with that of its row, under a test of the row alone.
fn a_diagonal_is_compiled(on: &Target) {
    let diagonal = |(_, xs, ys): Point| {
        let m = table(&xs, &ys);
        generate([xs.len().min(m.extent(0))], |[i]| m.at([i, i]))
    };
    assert_eq!(check(on, &diagonal, [150, 21], 1), Verdict::Holds);
}

/// `ACCEL_TEST_STRIDE=1` compiles them all.
fn a_sample_is_compiled(on: &Target) {
    let stride = std::env::var("ACCEL_TEST_STRIDE").map_or(16, |text| text.parse().unwrap());
    check_all(on, if on.is_gpu { 1 } else { stride }, &[[150, 21]], |f, x| f(x));
}
