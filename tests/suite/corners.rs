//! Corners where two parts of the language meet.

use accel::*;

use crate::arrays::{counting, vector};
use crate::harness::{Machine, Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: any_count_is_clamped, state_is_checked_against_an_invariant_shape);
    tests!(suite.emulated: meeting_the_state_does_not_make_an_array_vary);
}

fn any_count_is_clamped(on: &Target) {
    on.check(counting([3]).take(usize::MAX), &[3], &[0, 1, 2]);
    on.check(counting([3]).skip(usize::MAX), &[0], &[]);
}

#[rustfmt::skip]
fn state_is_checked_against_an_invariant_shape(on: &Target) {
    on.check(afor(1, |_, xs| (xs + iota(2)).concat(0, iota(1)), counting([2])), &[3], &[0, 2, 0]);
    on.fails(afor(2, |_, xs| (xs + iota(2)).concat(0, iota(1)), counting([2])), ErrorKind::Shape, "shapes [3] and [2] differ in `+`");
}

/// Each of these has an extent that is defined inside the loop, and found equal to the state's.
fn meeting_the_state_does_not_make_an_array_vary(machine: &Machine) {
    let invariants: [fn() -> Acc<i64, Dim1>; 3] = [
        || iota(5).reverse(0).cast::<u8>().sort().cast(),
        || fill([vector(&[0; 4]).len() + 1], 1i64).prescanl(|a, b| a + b, 0).compute(),
        || counting([9]).filter(|x| x.lt(5)).scanl1(Exp::max).compute(),
    ];
    let backend = machine.backend().unwrap();
    for invariant in invariants {
        let launches = |rounds: usize| {
            let before = machine.0.counts().launches;
            let sums = backend.run(afor(rounds, |_, xs| xs + invariant(), vector(&[0; 5])));
            assert_eq!(sums.unwrap().to_vec().unwrap(), [0, 1, 2, 3, 4].map(|x| x * rounds as i64));
            machine.0.counts().launches - before
        };
        assert_eq!(launches(12) - launches(2), 10);
    }
}
