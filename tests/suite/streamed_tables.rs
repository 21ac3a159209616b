//! Tests chains of contractions, such as attention, whose table is computed one column at a time.

use accel::*;

use crate::harness::{Rig, Suite, assert_same, tests};

type V = Acc<i32, Dim1>;
type M = Acc<i32, Dim2>;

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both_drivers: streamed_chains_agree_with_the_interpreter);
    tests!(suite.on_both_drivers: a_large_table_is_not_stored);
}

fn noise(rows: usize, width: usize, seed: u64) -> M {
    let mut random = fastrand::Rng::with_seed(seed);
    let items = (0..rows * width).map(|_| random.i32(-4..5));
    use_(Array::from_vec([rows, width], items.collect()).unwrap())
}

/// Programs of integers that are shaped like attention, so that any grouping gives the same result.
fn chains(rows: usize, length: usize, width: usize) -> [M; 3] {
    let (queries, keys, values) =
        (noise(rows, width, 1), noise(length, width, 2), noise(length, width, 3));
    let mix = |weights: &V| values.transpose().amap(|column| (column * weights).sum());
    let of_scores =
        |f: &dyn Fn(V) -> V| queries.amap(|query| f(keys.amap(|key| (key * &query).sum())));
    [
        of_scores(&|scores| mix(&scores.max(0))),
        of_scores(&|scores| {
            let weights = (&scores - scores.maximum()) % 7;
            mix(&weights) - weights.sum()
        }),
        of_scores(&|scores| {
            mix(&scores.imap(|[j], x| select((j % 3).eq(0), x, 1))) + scores.minimum()
        }),
    ]
}

fn streamed_chains_agree_with_the_interpreter(rig: &Rig) {
    let streaming = rig.open_tuned(None, |tuning| tuning.large = 4);
    for (rows, length, width) in [(128, 40, 8), (67, 71, 5)] {
        for program in chains(rows, length, width) {
            let want = Interpreter.run(&program).unwrap().to_vec().unwrap();
            assert_same(&streaming.run(&program).unwrap().to_vec().unwrap(), &want);
        }
    }
}

fn a_large_table_is_not_stored(rig: &Rig) {
    let (rows, length) = (256, 256);
    for program in chains(rows, length, 4) {
        let streaming = rig.open_tuned(None, |tuning| tuning.large = 4);
        streaming.run(program).unwrap();
        let peak = streaming.counters().peak_bytes_in_use;
        assert!(peak < (rows * length * size_of::<i32>()) as u64 / 2, "{peak} bytes");
    }
}
