//! Tests fused chains of stencils. The CPU runs such a chain in overlapped tiles, and a GPU as one
//! kernel.

use accel::*;

use crate::harness::{SplitMode, Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.compiled: a_check_fails_in_the_first_stage);
    for (name, mode) in [
        ("whole", SplitMode::Whole),
        ("chunks", SplitMode::Chunks),
        ("devices", SplitMode::Devices),
    ] {
        suite.with_split(
            &format!("stencil_chains::{name}::asymmetric_chains_match_the_interpreter"),
            mode,
            asymmetric_chains_match_the_interpreter,
        );
    }
}

const SHAPE: [usize; 2] = [301, 36];

fn noise(seed: u64) -> Acc<i32, Dim2> {
    let mut random = fastrand::Rng::with_seed(seed);
    let items = Vector::from_iter((0..SHAPE[0] * SHAPE[1]).map(|_| random.i32(1..100)));
    use_(items.reshape(SHAPE).unwrap())
}

/// A stencil that reads the rows at offsets `a` and `b`, as well as its own row.
fn stage(m: &Acc<i32, Dim2>, [a, b]: [i32; 2], boundary: Boundary<i32>) -> Acc<i32, Dim2> {
    m.stencil(|w| w.at([a, 0]) * 3 + w.at([b, 1]) * 5 + w.at([0, -1]), boundary)
}

#[track_caller]
fn assert_fused(chain: &Acc<i32, Dim2>) {
    let plan = explain(chain).unwrap().to_string();
    assert!(plan.contains("one kernel if most points lie away from the edges"), "{plan}");
}

fn asymmetric_chains_match_the_interpreter(on: &Target) {
    use Boundary::{Clamp, Constant, Mirror};
    let (m, other) = (noise(1), noise(2));
    let narrow =
        m.stencil(|w| (w.at([-1, 0]) * 3 + w.at([1, 1]) + w.at([0, 0])).cast::<u8>(), Clamp);
    let reshaped = use_(Interpreter.run(other.flatten()).unwrap()).reshape(SHAPE);
    for chain in [
        stage(&stage(&reshaped, [-2, 1], Constant(3)), [-1, 1], Mirror),
        stage(&stage(&m, [-1, 1], Clamp), [-2, -1], Mirror),
        stage(&stage(&m, [1, 2], Constant(7)), [-1, 2], Clamp) + other.reverse(0),
        narrow.stencil(|w| (w.at([-1, 0]) ^ w.at([2, 0])).cast::<i32>(), Mirror) - &m,
    ] {
        assert_fused(&chain);
        let want = Interpreter.run(&chain).unwrap().to_vec().unwrap();
        assert_same(&on.eval(chain), &want);
    }
}

fn a_check_fails_in_the_first_stage(on: &Target) {
    for row in [0, 7, 8, 150, SHAPE[0] - 1] {
        let mut items = vec![1; SHAPE[0] * SHAPE[1]];
        items[row * SHAPE[1] + 5] = 2;
        let picks = use_(Vector::from(items).reshape(SHAPE).unwrap());
        let table = use_(Vector::from(vec![3, 4]));
        let first = stage(&noise(1), [-1, 1], Boundary::Clamp) + table.gather(picks);
        let chain = stage(&first, [-1, 1], Boundary::Clamp);
        assert_fused(&chain);
        let [got, want] = [on.run(&chain), Interpreter.run(&chain)].map(Result::unwrap_err);
        assert_eq!(got.to_string(), want.to_string());
    }
}
