//! Tests `f16` and `bf16` against the `half` crate, or against first principles where that crate
//! rounds twice.

use accel::*;
use half::{bf16, f16};

use super::same_float;
use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        every_value,
        casts_round_once,
        integers_round_once,
        operations,
        mul_add_rounds_once,
        as_elements,
    );
}

/// Expands `$body` with `$H` as each half in turn.
macro_rules! each_half {
    ($H:ident, $body:block) => {{
        {
            type $H = f16;
            $body
        }
        {
            type $H = bf16;
            $body
        }
    }};
}

fn same(a: impl Into<f64>, b: impl Into<f64>) -> bool {
    same_float(a.into(), b.into())
}

fn every_value(on: &Target) {
    each_half!(H, {
        let all: Vec<H> = (0..=u16::MAX).map(H::from_bits).collect();
        let results = vector(&all).map(|x| {
            let others = (x.cast::<f16>(), x.cast::<bf16>(), x.cast::<i32>());
            (x.cast::<f64>(), others, (-x).to_bits(), x.sqrt(), x.is_normal(), x.next_up())
        });
        for (&x, got) in all.iter().zip(on.eval(results)) {
            let (wide, (half, brain, int), negated, root, is_normal, next) = got;
            let single = x.to_f32();
            assert!(same(wide, x) && same(root, H::from_f32(single.sqrt())), "{x}: {got:?}");
            assert!(
                same(half, f16::from_f32(single)) && same(brain, bf16::from_f32(single)),
                "{x}"
            );
            assert_eq!((int, negated, is_normal), (single as i32, (-x).to_bits(), x.is_normal()));
            let bits = x.to_bits();
            let above = if x < H::ZERO { bits - 1 } else { (bits & 0x7fff) + 1 };
            assert!(same(next, if x < H::INFINITY { H::from_bits(above) } else { x }), "{x}");
        }
    });
}

/// For each bit pattern in `$starts` and the next value above it, gives their midpoint and
/// `[lower, the even one, upper]`. Above `MAX`, the midpoint is half a step up.
macro_rules! ties {
    ($H:ident, $starts:expr) => {
        $starts.map(|bits: u16| {
            let [low, high, even] = [bits, bits + 1, (bits + 1) & !1].map($H::from_bits);
            let [a, b] =
                if high.is_finite() { [low, high] } else { [$H::from_bits(bits - 1), low] };
            (low.to_f64() + (b.to_f64() - a.to_f64()) / 2.0, [low, even, high])
        })
    };
}

fn casts_round_once(on: &Target) {
    each_half!(H, {
        let mut cases = vec![(1e300, f32::MAX, H::INFINITY), (1e-300, 1e-44, H::ZERO)];
        cases.extend([(f64::NAN, f32::NAN, H::NAN), (f64::INFINITY, f32::INFINITY, H::INFINITY)]);
        for (tie, [low, even, high]) in ties!(H, (0..H::INFINITY.to_bits())) {
            // The sign alternates every two values, so that each sign meets both odd and even
            // neighbours.
            let is_negative = low.to_bits() & 2 != 0;
            let near = tie as f32;
            let around = [
                (tie.next_down(), near.next_down(), low),
                (tie, near, even),
                (tie.next_up(), near.next_up(), high),
            ];
            cases
                .extend(around.map(|(x, y, z)| if is_negative { (-x, -y, -z) } else { (x, y, z) }));
        }
        let results = on.eval(vector(&cases).map(|(x, y, _)| (x.cast::<H>(), y.cast::<H>())));
        for ((x, _, want), got) in cases.into_iter().zip(results) {
            let constant = <H as Float>::from_f64(x);
            assert!([got.0, got.1, constant].iter().all(|&got| same(got, want)), "{x:e}: {got:?}");
        }
    });
}

fn integers_round_once(on: &Target) {
    each_half!(H, {
        let ties = ties!(H, (0..H::INFINITY.to_bits()));
        let ties = ties.filter(|(tie, _)| tie.fract() == 0.0 && *tie < u64::MAX as f64);
        let cases: Vec<(u64, H)> = ties
            .flat_map(|(tie, wants)| (tie as u64 - 1..).zip(wants))
            .chain([(0, H::ZERO), (u64::MAX, H::from_f32(u64::MAX as f32))])
            .collect();
        let results = vector(&cases).map(|(x, _)| {
            let negated = -x.cast::<i64>();
            [
                x.cast::<H>(),
                -negated.cast::<H>(),
                x.cast::<u32>().cast(),
                -negated.cast::<i32>().cast(),
            ]
        });
        for ((x, want), got) in cases.into_iter().zip(on.eval(results)) {
            let limits = [u64::MAX, 1 << 63, u32::MAX.into(), 1 << 31];
            assert!((0..4).all(|k| x > limits[k] || got[k] == want), "{x}: {got:?}, not {want}");
        }
    });
    let constant = lift((1u64 << 60) + (1 << 52) + 1).cast::<bf16>();
    on.check(unit(constant.cast::<u64>()), &[], &[(1 << 60) + (1 << 53)]);
}

fn operations(on: &Target) {
    each_half!(H, {
        let edges = [H::MAX, H::MIN_POSITIVE, H::MIN_POSITIVE_SUBNORMAL, H::ONE + H::EPSILON];
        let values = awkward_floats!(f32).into_iter().map(H::from_f32).chain(edges);
        let values: Vec<H> = values.collect();
        let pairs: Vec<_> =
            values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).collect();
        let results = vector(&pairs).map(|(a, b)| {
            let operators = [a + b, a - b, a * b, a / b, a % b, a * b + a, H::PI - a * 0.1];
            let methods = [a.abs(), a.copysign(b), a.signum(), a.floor(), a.powi(2), a.max(b)];
            (operators, methods, [a.eq(b), a.ne(b), a.lt(b), a.ge(b), a.is_finite()], a.exp())
        });
        for (&(a, b), got) in pairs.iter().zip(on.eval(results)) {
            let (x, tenth) = (a.to_f32(), H::from_f32(0.1));
            let operators = [a + b, a - b, a * b, a / b, a % b, a * b + a, H::PI - a * tenth];
            let larger = if a == b && a.is_sign_negative() || a.is_nan() || a < b { b } else { a };
            let [abs, floor] = [x.abs(), x.floor()].map(H::from_f32);
            let methods = [abs, a.copysign(b), a.signum(), floor, a * a, larger];
            let mut all = got.0.into_iter().chain(got.1).zip(operators.into_iter().chain(methods));
            assert!(all.all(|(got, want)| same(got, want)), "{a}, {b}: {got:?}");
            assert_eq!(got.2, [a == b, a != b, a < b, a >= b, a.is_finite()], "{a}, {b}");
            assert!(x.is_nan() || got.3.to_bits().abs_diff(H::from_f32(x.exp()).to_bits()) <= 1);
        }
    });
}

fn mul_add_rounds_once(on: &Target) {
    each_half!(H, {
        // The product is a tie, which the least addend breaks.
        let (a, b, tiny) = (H::ONE + H::EPSILON, H::from_f32(1536.0), H::MIN_POSITIVE_SUBNORMAL);
        let [low, high] = [1, 2].map(|steps| H::from_bits(b.to_bits() + steps));
        let (two, inf) = (H::from_f32(2.0), H::INFINITY);
        let cases = [
            [a, b, H::ZERO, high],
            [a, b, tiny, high],
            [a, b, -tiny, low],
            [-a, b, tiny, -low],
            [-a, b, -tiny, -high],
            [H::MAX, two, -H::MAX, H::MAX],
            [H::MAX, H::MAX, -inf, -inf],
            [-tiny, tiny, H::ZERO, H::NEG_ZERO],
            [inf, H::ZERO, two, H::NAN],
        ];
        let results = on.eval(vector(&cases).map(|[a, b, c, _]| a.mul_add(b, c)));
        for (case, got) in cases.into_iter().zip(results) {
            assert!(same(got, case[3]), "{case:?}: {got}");
        }
    });
}

fn as_elements(on: &Target) {
    fn mean<T: Float>(xs: &Acc<T, Dim1>) -> Acc<T, Dim0> {
        xs.sum() / 200.0
    }
    each_half!(H, {
        let ones = vector(&[H::ONE; 200]);
        on.check(mean(&(H::from_f32(0.5) * &ones)), &[], &[H::from_f32(0.5)]);
        let doubled = |x: Exp<H>| for_(0, 3, |_: Exp<i32>, x| x + x, x);
        let scaled = on.run1(|k: Acc<H, Dim0>| k.map(|k| k.gt(0.0).then(|| doubled(k)))).unwrap();
        assert_eq!(scaled.call(H::ONE).unwrap().item().unwrap(), Some(H::from_f32(8.0)));
        let picked = iota(2).map(|i| Local::<H, 2>::new([H::MAX, H::NEG_ONE]).at(i));
        on.check(picked, &[2], &[H::MAX, H::NEG_ONE]);
    });
}
