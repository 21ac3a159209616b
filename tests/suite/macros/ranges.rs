//! Tests how the macros translate `for` over ranges, including `rev` and `step_by`.

use accel::*;

use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: ranges_reach_the_ends_of_their_types);
}

/// Compares a hash of the first 300 values of each range, for all pairs of bounds near the ends.
macro_rules! check_ranges {
    ($on:expr, $T:ident, |$a:ident, $b:ident, $step:ident| $($range:expr;)*) => {{
        let ends = [$T::MIN, $T::MIN + 1, $T::MIN + 5, 0, 7, $T::MAX / 2, $T::MAX - 4, $T::MAX];
        let steps = [1, 2, 3, 127, 128, 255, 256, 1 << 40, 1 << 63, u64::MAX];
        let pairs = ends.into_iter().flat_map(|a| ends.map(|b| (a, b)));
        let inputs: Vec<_> = pairs.flat_map(|(a, b)| steps.map(|step| (a, b, step))).collect();
        let results = $on.eval(vector(&inputs).map(exp!(|($a, $b, $step)| [$({
            let (mut hash, mut count) = (0u64, 0);
            for i in $range {
                hash = hash * 31 + i as u64 + 1;
                count += 1;
                if count == 300 {
                    break;
                }
            }
            hash
        }),*])));
        for (&($a, $b, step), got) in inputs.iter().zip(results) {
            let $step = step as usize;
            let mix = |hash: u64, i: $T| hash.wrapping_mul(31).wrapping_add(i as u64).wrapping_add(1);
            assert_eq!(got, [$($range.take(300).fold(0, mix)),*], "{:?}", ($a, $b, step));
        }
    }};
}

fn ranges_reach_the_ends_of_their_types(on: &Target) {
    macro_rules! narrow {
        ($($T:ident)*) => {$(
            check_ranges!(on, $T, |a, b, step|
                a..b;
                a..=b;
                (a..b).rev();
                (a..=b).rev();
                (a..b).step_by(step);
                (a..=b).step_by(step).rev();
                (a..=b).rev().step_by(step);
                (a..b).step_by(3).rev().step_by(step).rev();
                (a..=b).step_by(2).step_by(5);
            );
        )*};
    }
    narrow!(i8 u8);
    // Rust cannot reverse the steps of a 64-bit range.
    macro_rules! wide {
        ($($T:ident)*) => {$(
            check_ranges!(on, $T, |a, b, step|
                a..b;
                (a..=b).rev();
                (a..=b).step_by(step);
                (a..b).rev().step_by(step);
            );
        )*};
    }
    wide!(i64 u64);
}
