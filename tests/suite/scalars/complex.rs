//! Tests complex arithmetic against the `num-complex` crate.

use accel::*;
use num_complex::{Complex, Complex32, Complex64};

use super::same_float;
use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: operators, functions, roots_at_the_edges, folds, as_elements);
    tests!(suite.everywhere: intermediates_do_not_overflow, results_in_range_are_right);
    tests!(suite.everywhere: one_part_of_exp_may_be_in_range);
    tests!(suite.plain: host_arrays_are_interleaved);
}

/// Expands `$body` with `$T` as each type of part in turn.
macro_rules! each_part {
    ($T:ident, $body:block) => {{
        {
            type $T = f32;
            $body
        }
        {
            type $T = f64;
            $body
        }
    }};
}

fn pairs<T: Copy>(values: &[T]) -> Vec<(T, T)> {
    values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).collect()
}

fn grid<T: Copy>(parts: &[T]) -> Vec<Complex<T>> {
    pairs(parts).into_iter().map(|(re, im)| Complex::new(re, im)).collect()
}

fn same<T: Into<f64>>(z: Complex<T>, w: Complex<T>) -> bool {
    same_float(z.re.into(), w.re.into()) && same_float(z.im.into(), w.im.into())
}

/// Whether each part is the same, or within a few `epsilon`s of the magnitude or of `floor`.
fn close<T: Into<f64> + Copy>(got: Complex<T>, want: Complex<T>, epsilon: T, floor: f64) -> bool {
    let [got, want] = [got, want].map(|z| [z.re.into(), z.im.into()]);
    let slack = 10.0 * epsilon.into() * want[0].hypot(want[1]).max(floor);
    let is_near = |k: usize| want[k].is_finite() && (got[k] - want[k]).abs() <= slack;
    (0..2).all(|k| same_float(got[k], want[k]) || is_near(k))
}

fn operators(on: &Target) {
    each_part!(T, {
        let parts = [0.0, -0.0, 0.3, -7.5, T::MAX, T::from_bits(1), T::INFINITY, T::NAN];
        let (cases, k) = (pairs(&grid(&parts)), Complex::<T>::new(0.1, -3.0));
        let results = vector(&cases).map(|(z, w)| {
            let operators = [z + w, z - w, z * w, z / w, z % w, -z, k / z, z * k];
            let methods = [z.conj(), z.inv(), z.scale(w.re()), z.unscale(w.im()), z.im().cast()];
            (operators, methods, complex(z.norm_sqr(), z.l1_norm()), [z.eq(w), z.ne(w)])
        });
        for (&(z, w), got) in cases.iter().zip(on.eval(results)) {
            let operators = [z + w, z - w, z * w, z / w, z % w, -z, k / z, z * k];
            let methods = [z.conj(), z.inv(), z.scale(w.re), z.unscale(w.im), z.im.into()];
            let all = got.0.into_iter().chain(got.1).zip(operators.into_iter().chain(methods));
            // With such operands, `num-complex` overflows or underflows in an intermediate result.
            let is_extreme = |x: T| x == T::MAX || x.is_subnormal();
            let may_differ = [z.re, z.im, w.re, w.im].into_iter().any(is_extreme);
            let divides_or_multiplies = |k| [2, 3, 4, 6, 7, 9].contains(&k);
            let is_right =
                |(k, (got, want))| may_differ && divides_or_multiplies(k) || same(got, want);
            assert!(all.enumerate().all(is_right), "{z}, {w}: {got:?}");
            assert!(same(got.2, Complex::new(z.norm_sqr(), z.l1_norm())), "{z}");
            assert_eq!(got.3, [z == w, z != w], "{z}, {w}");
        }
    });
}

fn intermediates_do_not_overflow(on: &Target) {
    each_part!(T, {
        let real = |x: T| Complex::<T>::new(x, 0.0);
        let (large, small) = (T::MAX.sqrt() * 1.5, T::MIN_POSITIVE * 100.0);
        let (beyond, turn) =
            (T::MAX.ln() + 0.2, Complex::<T>::cis(std::f64::consts::FRAC_PI_4 as T));
        let corner = Complex::<T>::new(T::MAX, T::MAX);
        let eighth = Complex::<T>::cis(std::f64::consts::FRAC_PI_8 as T) * (T::MAX.sqrt() * 1.15);
        let inputs =
            vector(&[[real(large), real(small), corner, eighth, Complex::new(beyond, turn.arg())]]);
        let results = inputs.map(|[large, small, corner, eighth, beyond]| {
            #[allow(clippy::eq_op)]
            let quotients =
                [large / large, (small - small) / small, large.inv(), small.inv(), corner / corner];
            (quotients, [corner.ln(), (eighth * eighth).scale(0.5), beyond.exp().scale(0.5)])
        });
        let (quotients, others) = on.eval(results)[0];
        let want = [1.0, 0.0, 1.0 / large, 1.0 / small, 1.0].map(real).into_iter().chain([
            Complex::new(T::MAX.ln() + (2.0 as T).ln() / 2.0, turn.arg()),
            turn * (T::MAX * (1.15 * 1.15 / 2.0)),
            turn * ((beyond - 1.0).exp() * ((1.0 as T).exp() / 2.0)),
        ]);
        for (k, (got, want)) in quotients.into_iter().chain(others).zip(want).enumerate() {
            assert!(close(got, want, T::EPSILON, 0.0), "{k}: {got:e}, not {want:e}");
        }
    });
}

fn one_part_of_exp_may_be_in_range(on: &Target) {
    let got = on.eval(vector(&[Complex32::new(178.0, 1e-40)]).exp())[0];
    let want = 178f64.exp() * f64::from(1e-40f32);
    assert!(got.re == f32::INFINITY && (f64::from(got.im) / want - 1.0).abs() < 1e-4, "{got}");
}

/// `f64` has room for every square and product of `f32`, so it gives the right values.
fn results_in_range_are_right(on: &Target) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut number = || {
        let scale = 2f64.powi(random.i32(-140..129));
        let mut part = || ((random.f64() * 2.0 - 1.0) * scale / 2f64.powi(random.i32(0..3))) as f32;
        Complex32::new(part(), part())
    };
    let cases = Vec::from_iter((0..4000).map(|_| (number(), number())));
    let results = vector(&cases).map(|(z, w)| [z * w, z / w, z.inv(), z.sqrt(), z.ln()]);
    for (&(z, w), got) in cases.iter().zip(on.eval(results)) {
        let [x, y] = [z, w].map(|z| Complex64::new(z.re.into(), z.im.into()));
        for (k, want) in [x * y, x / y, x.inv(), x.sqrt(), x.ln()].into_iter().enumerate() {
            let want = Complex32::new(want.re as f32, want.im as f32);
            let floor = if k == 4 { 1.0 } else { f32::MIN_POSITIVE.into() };
            let is_right = !want.is_finite() || close(got[k], want, f32::EPSILON, floor);
            assert!(is_right, "{k} of {z:e} and {w:e}: {:e}, not {want:e}", got[k]);
        }
    }
}

fn functions(on: &Target) {
    each_part!(T, {
        let cases = grid(&[0.0, -0.0, 1e-3, 0.75, -1.0, 20.0, T::INFINITY, -T::INFINITY, T::NAN]);
        let results = vector(&cases).map(|z| {
            let (radius, angle) = z.to_polar();
            [z.exp(), z.ln(), complex(radius, angle), Exp::from_polar(z.re(), z.im()), z.sqrt()]
        });
        for (&z, got) in cases.iter().zip(on.eval(results)) {
            let polar = Complex::new(z.norm(), z.arg());
            let want = [z.exp(), z.ln(), polar, Complex::from_polar(z.re, z.im), z.sqrt()];
            // Square roots are compared only for finite arguments: `num-complex` gives NaN for some
            // roots that have a limit, and gives -0 a root of -0.
            let count = if z.is_finite() { 5 } else { 4 };
            for k in 0..count {
                let floor = if k == 1 { 1.0 } else { 0.0 };
                assert!(close(got[k], want[k], T::EPSILON, floor), "{k} of {z}: {}", got[k]);
            }
        }
    });
}

fn roots_at_the_edges(on: &Target) {
    each_part!(T, {
        let (inf, tiny) = (T::INFINITY, T::from_bits(1));
        let diagonal = |x: T| ([x, x], Complex::<T>::new(1.0, 1.0).sqrt() * x.sqrt());
        let cases = [
            diagonal(T::MAX),
            diagonal(tiny),
            ([-4.0, -0.0], Complex::new(0.0, -2.0)),
            ([-4.0, 1e-30], Complex::new(2.5e-31, 2.0)),
            ([-inf, 1.0], Complex::new(0.0, inf)),
            ([inf, -1.0], Complex::new(inf, -0.0)),
            ([T::NAN, -inf], Complex::new(inf, -inf)),
        ];
        let roots = on.eval(vector(&cases).map(|([re, im], _)| complex(re, im).sqrt()));
        for ((z, want), got) in cases.into_iter().zip(roots) {
            let near = |got: T, want: T| got == want || (got / want - 1.0).abs() < 8.0 * T::EPSILON;
            assert!(near(got.re, want.re) && near(got.im, want.im), "{z:?}: {got}");
        }
    });
}

fn folds(on: &Target) {
    each_part!(T, {
        // Long enough for several blocks, whose partial results pass through memory.
        let n = if on.is_gpu { 1 << 20 } else { 5000 };
        let zs = vector(&vec![Complex::<T>::new(1.0, -2.0); n]);
        on.check(zs.sum(), &[], &[Complex::new(n as T, -2.0 * n as T)]);
        let padded = zs.map(|z| (1u8, z)).fold1(|a, b| (a.0 + b.0, a.1 + b.1.conj().conj()));
        on.check(padded, &[], &[(n as u8, Complex::new(n as T, -2.0 * n as T))]);
    });
}

fn as_elements(on: &Target) {
    fn escape<T: Float>(c: Exp<Complex<T>>) -> Exp<i32>
    where
        Complex<T>: Num,
    {
        while_(|(z, n)| z.norm_sqr().le(4.0) & n.lt(9), |(z, n)| (z * z + c, n + 1), (c, 0)).1
    }
    each_part!(T, {
        let (i, z) = (Complex::<T>::i(), Complex::<T>::new(1.0, 1.0));
        let zs = vector(&[i, z]);
        on.check(zip(zs.map(escape), (i * &zs - z).conj().im()), &[2], &[(9, 1.0), (1, 0.0)]);
        let turn = on.run1(|z: Acc<Complex<T>, Dim0>| z * Complex::new(0.0, 1.0)).unwrap();
        assert_eq!(turn.call(z).unwrap().item().unwrap(), z * i);
        let picked = iota(2).map(|k| k.eq(1).then(|| Local::<Complex<T>, 2>::new([i, z]).at(k)));
        on.check(picked, &[2], &[None, Some(z)]);
        let beyond = iota(3).map(|k| zs.at([k]));
        assert_eq!(on.run(beyond).unwrap_err().kind(), ErrorKind::OutOfBounds);
    });
    let awkward = (Complex32::new(-0.0, f32::INFINITY), Complex64::new(f64::from_bits(1), -0.0));
    let got = on.eval(fill([1], awkward))[0];
    assert!(same(got.0, awkward.0) && same(got.1, awkward.1), "{got:?}");
}

fn host_arrays_are_interleaved() {
    let items = vec![Complex64::new(1.0, 2.0); 3];
    let start = items.as_ptr();
    assert_eq!(Vector::from(items).as_slice().unwrap().as_ptr(), start);
}
