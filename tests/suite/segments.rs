//! Tests segmented folds and scans, and `expand`.

use accel::*;

use crate::arrays::{counting, vector};
use crate::folds::{Affine, affines, compose};
use crate::harness::{Suite, Target, assert_same, tests};
use crate::scans::{IDENTITY, SEED, from_the_left, from_the_right};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        results_from_accelerates_manual,
        folds_keep_operand_order,
        scans_keep_operand_order,
        uncovered_elements_are_left_alone,
        bad_segments_are_errors,
        expand_handles_any_counts,
    );
}

fn lengths(lengths: &[i32]) -> Segments<i32> {
    Segments::lengths(vector(lengths))
}

fn offsets(offsets: &[i32]) -> Segments<i32> {
    Segments::offsets(vector(offsets))
}

fn add(a: Exp<i64>, b: Exp<i64>) -> Exp<i64> {
    a + b
}

fn results_from_accelerates_manual(on: &Target) {
    let (m, segments) = (counting([5, 10]), || lengths(&[1, 4, 0, 3]));
    let want =
        [[0, 10, 0, 18], [10, 50, 0, 48], [20, 90, 0, 78], [30, 130, 0, 108], [40, 170, 0, 138]];
    on.check(m.fold_seg(add, 0, segments()), &[5, 4], &want.concat());
    let want = [
        [0, 0, 0, 1, 3, 6, 10, 0, 0, 5, 11, 18],
        [0, 10, 0, 11, 23, 36, 50, 0, 0, 15, 31, 48],
        [0, 20, 0, 21, 43, 66, 90, 0, 0, 25, 51, 78],
        [0, 30, 0, 31, 63, 96, 130, 0, 0, 35, 71, 108],
        [0, 40, 0, 41, 83, 126, 170, 0, 0, 45, 91, 138],
    ];
    on.check(m.scanl_seg(add, 0, segments()), &[5, 12], &want.concat());
    let want = [
        [0, 1, 3, 6, 10, 5, 11, 18],
        [10, 11, 23, 36, 50, 15, 31, 48],
        [20, 21, 43, 66, 90, 25, 51, 78],
        [30, 31, 63, 96, 130, 35, 71, 108],
        [40, 41, 83, 126, 170, 45, 91, 138],
    ];
    on.check(m.scanl1_seg(add, segments()), &[5, 8], &want.concat());
    let want = [
        [0, 10, 9, 7, 4, 18, 13, 7],
        [10, 50, 39, 27, 14, 48, 33, 17],
        [20, 90, 69, 47, 24, 78, 53, 27],
        [30, 130, 99, 67, 34, 108, 73, 37],
        [40, 170, 129, 87, 44, 138, 93, 47],
    ];
    on.check(m.scanr1_seg(add, segments()), &[5, 8], &want.concat());
    on.check(
        vector(&[1, 2, 3]).fold_seg(add, 0, lengths(&[0, 2, 0, 1, 0])),
        &[5],
        &[0, 3, 0, 3, 0],
    );
}

/// Offsets from 3 on, of tiny, empty and huge segments, and of a long run of empty ones.
fn awkward_offsets(on: &Target, may_be_empty: bool) -> Vec<u32> {
    let (mut random, scale) = (fastrand::Rng::with_seed(1), if on.is_gpu { 100 } else { 1 });
    let mut lengths: Vec<u32> = (0..200 * scale).map(|_| random.u32(0..6)).collect();
    lengths.extend([2500 * scale, 63, 64, 65].into_iter().chain([0; 300]).chain([1, 0]));
    lengths.retain(|&length| may_be_empty || length > 0);
    let mut offsets = vec![3];
    lengths.iter().for_each(|length| offsets.push(offsets[offsets.len() - 1] + length));
    offsets
}

/// Returns a matrix of two rows that extend beyond the last offset, and `f` of every segment of
/// both rows.
fn by_segment(
    offsets: &[u32],
    f: impl Fn(&[Affine]) -> Vec<Affine>,
) -> (Matrix<Affine>, Vec<Affine>) {
    let n = offsets[offsets.len() - 1] as usize + 5;
    let xs = affines(2 * n);
    let segments =
        xs.chunks(n).flat_map(|row| offsets.windows(2).map(|w| &row[w[0] as usize..w[1] as usize]));
    (Matrix::from_vec([2, n], xs.clone()).unwrap(), segments.flat_map(f).collect())
}

fn folds_keep_operand_order(on: &Target) {
    for (seed, may_be_empty) in [(SEED, true), (IDENTITY, false)] {
        let offsets = awkward_offsets(on, may_be_empty);
        let (xs, want) = by_segment(&offsets, |xs| from_the_left(seed, xs)[xs.len()..].to_vec());
        let (segments, xs) = (Segments::offsets(vector(&offsets)), use_(xs));
        let row = xs.index_axis(0, 0);
        // In memory the rows now lie side by side, so the fold runs down columns.
        let columns =
            xs.transpose().compute().transpose().fold_seg(compose, seed, segments.clone());
        on.check(columns, &[2, offsets.len() - 1], &want);
        let (rows, row) = match may_be_empty {
            true => (
                xs.fold_seg(compose, seed, segments.clone()),
                row.fold_seg(compose, seed, segments),
            ),
            false => (xs.fold1_seg(compose, segments.clone()), row.fold1_seg(compose, segments)),
        };
        on.check(rows, &[2, offsets.len() - 1], &want);
        on.check(row, &[offsets.len() - 1], &want[..offsets.len() - 1]);
    }
}

fn scans_keep_operand_order(on: &Target) {
    let offsets = awkward_offsets(on, true);
    type Scan = fn(Acc<Affine, Dim2>, Segments<u32>) -> Acc<Affine, Dim2>;
    type OnHost = fn(&[Affine]) -> Vec<Affine>;
    let all: [(Scan, OnHost); 8] = [
        (|xs, s| xs.scanl_seg(compose, SEED, s), |xs| from_the_left(SEED, xs)),
        (|xs, s| xs.scanl1_seg(compose, s), |xs| from_the_left(IDENTITY, xs)[1..].to_vec()),
        (
            |xs, s| xs.prescanl_seg(compose, SEED, s),
            |xs| from_the_left(SEED, xs)[..xs.len()].to_vec(),
        ),
        (|xs, s| xs.postscanl_seg(compose, SEED, s), |xs| from_the_left(SEED, xs)[1..].to_vec()),
        (|xs, s| xs.scanr_seg(compose, SEED, s), |xs| from_the_right(SEED, xs)),
        (|xs, s| xs.scanr1_seg(compose, s), |xs| from_the_right(IDENTITY, xs)[..xs.len()].to_vec()),
        (|xs, s| xs.prescanr_seg(compose, SEED, s), |xs| from_the_right(SEED, xs)[1..].to_vec()),
        (
            |xs, s| xs.postscanr_seg(compose, SEED, s),
            |xs| from_the_right(SEED, xs)[..xs.len()].to_vec(),
        ),
    ];
    for (scan, on_host) in all {
        let (xs, want) = by_segment(&offsets, on_host);
        on.check(scan(use_(xs), Segments::offsets(vector(&offsets))), &[2, want.len() / 2], &want);
    }
}

fn uncovered_elements_are_left_alone(on: &Target) {
    let add_positive = |a: Exp<i64>, b: Exp<i64>| (a + b) / (a.gt(0) & b.gt(0)).cast::<i64>();
    let xs = vector(&[0, 0, 1, 2, 3, 0, 0]);
    on.check(xs.fold_seg(add_positive, 10, offsets(&[2, 4, 5])), &[2], &[13, 13]);
    on.check(xs.fold_seg(add_positive, 10, offsets(&[7])), &[0], &[]);
    on.check(xs.scanl1_seg(add, lengths(&[])), &[0], &[]);
    on.check(counting([0]).fold_seg(add, 4, lengths(&[0, 0])), &[2], &[4, 4]);
    on.check(counting([0]).scanr_seg(add, 4, lengths(&[0, 0])), &[2], &[4, 4]);
}

#[rustfmt::skip]
fn bad_segments_are_errors(on: &Target) {
    let (xs, shape, bounds) = (counting([4]), ErrorKind::Shape, ErrorKind::OutOfBounds);
    on.fails(xs.fold_seg(add, 0, lengths(&[1, -2])), shape, "segment 1 has the negative length -2 in fold_seg");
    on.fails(xs.fold_seg(add, 0, lengths(&[3, 2])), bounds, "segments end at 5, past a row of 4, in fold_seg");
    on.fails(xs.fold_seg(add, 0, offsets(&[0, 3, 2])), shape, "offset 2 is 2, below the 3 before it, in fold_seg");
    on.fails(xs.fold_seg(add, 0, offsets(&[-1, 3])), bounds, "segments start at -1, before the row, in fold_seg");
    on.fails(xs.fold_seg(add, 0, offsets(&[])), shape, "segments need at least one offset, and there are 0, in fold_seg");
    on.fails(xs.fold1_seg(add, lengths(&[1, 0])), ErrorKind::Empty, "segment 1 leaves nothing to fold in fold1_seg");
    on.fails(xs.scanl1_seg(add, offsets(&[0, 1 << 30])), bounds, "segments end at 1073741824, past a row of 4, in scanl1_seg");
    on.fails(counting([0]).fold_seg(add, 0, lengths(&[1])), bounds, "segments end at 1, past a row of 0, in fold_seg");
    let wrapping = Segments::lengths(vector(&[u64::MAX, 1 << 63, 1 << 63, 3]));
    assert_eq!(on.run(xs.fold_seg(add, 0, wrapping)).unwrap_err().kind(), bounds);
    on.fails(xs.expand(|x| 2 - x, |x, _| x), shape, "element 3 has the negative count -1 in expand");
}

fn expand_handles_any_counts(on: &Target) {
    let counts: Vec<i64> =
        awkward_offsets(on, true).windows(2).map(|w| (w[1] - w[0]).into()).collect();
    let want: Vec<_> = (0..).zip(&counts).flat_map(|(i, &n)| (0..n).map(move |k| (i, k))).collect();
    let expanded = vector(&counts).indexed().expand(|(_, n)| n, |([i], _), k| (i, k));
    assert_same(&on.eval(expanded), &want);
    on.check(counting([2, 0]).expand(|x| x, |x, _| x), &[0], &[]);
    on.check(unit(2i64).expand(|x| x, |_, k| k), &[2], &[0, 1]);
}
