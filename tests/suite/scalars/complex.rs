//! Complex numbers, against the `num-complex` crate.

use accel::*;
use num_complex::{Complex, Complex32, Complex64};

use super::same_float;
use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: operators, functions, roots_at_the_edges, folds, as_elements);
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
            let mut all = got.0.into_iter().chain(got.1).zip(operators.into_iter().chain(methods));
            assert!(all.all(|(got, want)| same(got, want)), "{z}, {w}: {got:?}");
            assert!(same(got.2, Complex::new(z.norm_sqr(), z.l1_norm())), "{z}");
            assert_eq!(got.3, [z == w, z != w], "{z}, {w}");
        }
    });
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
            // `num-complex` gives NaN for some roots that have a limit, and -0 a root of -0.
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
