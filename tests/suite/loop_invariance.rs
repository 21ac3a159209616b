//! Tests loop-invariant arrays whose shapes are checked against the shape of a loop's state.

use accel::*;

use crate::arrays::{counting, vector};
use crate::harness::{Machine, Rig, Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: state_is_checked_against_an_invariant_shape, a_hoisted_loop_consumes_its_start);
    tests!(suite.emulated: an_array_zipped_with_the_state_is_still_hoisted);
}

#[rustfmt::skip]
fn state_is_checked_against_an_invariant_shape(on: &Target) {
    on.check(afor(1, |_, xs| (xs + iota(2)).concat(0, iota(1)), counting([2])), &[3], &[0, 2, 0]);
    on.fails(afor(2, |_, xs| (xs + iota(2)).concat(0, iota(1)), counting([2])), ErrorKind::Shape, "shapes [3] and [2] differ in `+`");
}

/// The innermost loop is invariant in the middle one, but must start afresh in each outer iteration.
fn a_hoisted_loop_consumes_its_start(on: &Target) {
    let settled = |k: &Acc<i64, Dim0>| afor(2, |_, ys| ys.sort() * 2, counting([3]) + k);
    let middle = |k, xs| afor(3, |_, xs: Acc<i64, Dim1>| xs.sort() + settled(&k), xs);
    on.check(afor(2, middle, counting([3])), &[3], &[12, 37, 62]);
}

/// Each invariant array has an extent that is defined inside the loop, and that a shape check
/// equates with the state's extent. The array must be hoisted all the same.
fn an_array_zipped_with_the_state_is_still_hoisted(machine: &Machine) {
    let invariants: [fn() -> Acc<i64, Dim1>; 3] = [
        || iota(5).reverse(0).cast::<u8>().sort().cast(),
        || fill([vector(&[0; 4]).len() + 1], 1i64).prescanl(|a, b| a + b, 0).compute(),
        || counting([9]).filter(|x| x.lt(5)).scanl1(Exp::max).compute(),
    ];
    // A fused loop would be one launch, whatever it computed.
    let backend = Rig(Some(machine.clone())).open_without_fused_loops(None);
    for invariant in invariants {
        let launches = |iterations: usize| {
            let before = machine.0.counts().launches;
            let sums = backend.run(afor(iterations, |_, xs| xs + invariant(), vector(&[0; 5])));
            assert_eq!(
                sums.unwrap().to_vec().unwrap(),
                [0, 1, 2, 3, 4].map(|x| x * iterations as i64)
            );
            machine.0.counts().launches - before
        };
        assert_eq!(launches(12) - launches(2), 10);
    }
}
