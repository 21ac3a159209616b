//! Tests scans in every kernel variant, at lengths around each tile and each level of their trees.

use accel::*;

use crate::arrays::{counting, vector};
use crate::folds::{Affine, affines, compose, compose_on_host};
use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        results_from_accelerates_manual,
        operand_order_from_the_left,
        operand_order_from_the_right,
        operand_order_in_rows,
        empty_rows,
        the_operator_never_sees_padding,
        wide_elements,
        swapped_fields_are_not_duplicated,
        maps_and_siblings_around_a_scan,
        many_rows,
        odd_rows_read_a_broadcast_vector,
        floats_repeat_their_bits,
    );
    tests!(suite.on_gpu: a_scan_past_32_bits);
}

/// Lengths around each tile, warp and block of a scan of elements of 4 to 16 bytes, and each level
/// of its tree.
pub fn scan_edges(on: &Target) -> Vec<usize> {
    let (tuning, fan_in) = (on.tuning, on.tuning.scan_fan_in() as usize);
    let block = tuning.register_bytes / 8 * tuning.threads as usize;
    let mut edges =
        vec![2, 4, 16, 32, 128, 128 * tuning.iterations as usize, block / 2, block, 2 * block];
    let levels = if on.is_gpu { 2 } else { 3 };
    edges.extend((1..=levels).map(|level| block * fan_in.pow(level)));
    edges.push(if on.is_gpu { block * fan_in * 2 } else { tuning.narrow_limit as usize });
    edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]).collect()
}

/// What `scanl` gives.
pub fn from_the_left(seed: Affine, xs: &[Affine]) -> Vec<Affine> {
    let mut all = vec![seed];
    xs.iter().for_each(|&x| all.push(compose_on_host(all[all.len() - 1], x)));
    all
}

/// What `scanr` gives.
pub fn from_the_right(seed: Affine, xs: &[Affine]) -> Vec<Affine> {
    let mut all = vec![seed];
    xs.iter().rev().for_each(|&x| all.push(compose_on_host(x, all[all.len() - 1])));
    all.reverse();
    all
}

pub const IDENTITY: Affine = (1, 0);
pub const SEED: Affine = (3, 5);

fn results_from_accelerates_manual(on: &Target) {
    let want = [
        [0, 0, 1, 3, 6, 10, 15, 21, 28, 36, 45],
        [0, 10, 21, 33, 46, 60, 75, 91, 108, 126, 145],
        [0, 20, 41, 63, 86, 110, 135, 161, 188, 216, 245],
        [0, 30, 61, 93, 126, 160, 195, 231, 268, 306, 345],
    ];
    on.check(counting([4, 10]).scanl(|a, b| a + b, 0), &[4, 11], &want.concat());
    let (body, totals) = on.run(counting([4, 10]).scanl_total(|a, b| a + b, 0)).unwrap();
    assert_eq!(body.to_vec().unwrap(), want.each_ref().map(|row| &row[..10]).concat());
    assert_eq!(totals.to_vec().unwrap(), [45, 145, 245, 345]);
    let seeded = (counting([10]) + 1).postscanl(|a, b| a + b, 42);
    on.check(seeded, &[10], &[43, 45, 48, 52, 57, 63, 70, 78, 87, 97]);
    on.check(vector(&[(2, 1), (3, 0), (1, 5)]).scanl1(compose), &[3], &[(2, 1), (6, 3), (6, 8)]);
}

/// Checks the five scans from one side, which `all` gives, on each of `shapes`.
fn check_side(
    on: &Target,
    shapes: impl Iterator<Item = [usize; 2]>,
    is_left: bool,
    all: impl FnOnce(Acc<Affine, Dim2>) -> ([Acc<Affine, Dim2>; 5], Acc<Affine, Dim1>),
) {
    let all = on.run1(|xs: Acc<Affine, Dim2>| all(xs)).unwrap();
    for [rows, n] in shapes {
        let xs = affines(rows * n);
        let (scans, totals) = all.call(Matrix::from_vec([rows, n], xs.clone()).unwrap()).unwrap();
        let scan = if is_left { from_the_left } else { from_the_right };
        let (pre, post, total) =
            if is_left { (0..n, 1..n + 1, n..n + 1) } else { (1..n + 1, 0..n, 0..1) };
        let want = [
            (SEED, 0..n + 1),
            (IDENTITY, post.clone()),
            (SEED, pre.clone()),
            (SEED, post),
            (SEED, pre),
            (SEED, total),
        ];
        let got = scans.iter().map(Array::to_vec).chain([totals.to_vec()]);
        for (got, (seed, part)) in got.zip(want) {
            let want: Vec<_> =
                xs.chunks(n).flat_map(|row| scan(seed, row)[part.clone()].to_vec()).collect();
            assert_same(&got.unwrap(), &want);
        }
    }
}

fn left(xs: Acc<Affine, Dim2>) -> ([Acc<Affine, Dim2>; 5], Acc<Affine, Dim1>) {
    let (before, totals) = xs.scanl_total(compose, SEED);
    (
        [
            xs.scanl(compose, SEED),
            xs.scanl1(compose),
            xs.prescanl(compose, SEED),
            xs.postscanl(compose, SEED),
            before,
        ],
        totals,
    )
}

fn right(xs: Acc<Affine, Dim2>) -> ([Acc<Affine, Dim2>; 5], Acc<Affine, Dim1>) {
    let (after, totals) = xs.scanr_total(compose, SEED);
    (
        [
            xs.scanr(compose, SEED),
            xs.scanr1(compose),
            xs.prescanr(compose, SEED),
            xs.postscanr(compose, SEED),
            after,
        ],
        totals,
    )
}

fn operand_order_from_the_left(on: &Target) {
    check_side(on, scan_edges(on).into_iter().map(|n| [1, n]), true, left);
}

fn operand_order_from_the_right(on: &Target) {
    check_side(on, scan_edges(on).into_iter().map(|n| [1, n]), false, right);
}

fn operand_order_in_rows(on: &Target) {
    let lengths =
        || scan_edges(on).into_iter().filter(|&n| n < if on.is_gpu { 10_000 } else { 1000 });
    let shapes = || lengths().zip([2, 13, 37].into_iter().cycle()).map(|(n, rows)| [rows, n]);
    check_side(on, shapes(), true, left);
    check_side(on, shapes(), false, right);
    let scan = on.run1(|xs: Acc<Affine, Dim1>| xs.scanl1(compose)).unwrap();
    for xs in scan_edges(on).into_iter().map(affines) {
        let got = scan.call(Vector::from(xs.clone())).unwrap().to_vec().unwrap();
        assert_same(&got, &from_the_left(IDENTITY, &xs)[1..]);
    }
}

fn empty_rows(on: &Target) {
    let add = |a: Exp<i64>, b| a + b;
    on.check(counting([2, 0]).scanl(add, 7), &[2, 1], &[7, 7]);
    on.check(counting([2, 0]).scanr1(add), &[2, 0], &[]);
    on.check(counting([0, 3]).prescanl(add, 7), &[0, 3], &[]);
    on.check(counting([2, 0]).scanr_total(add, 7).1, &[2], &[7, 7]);
    on.check(fill([1 << 24, 0], 1i64).scanl1(add), &[1 << 24, 0], &[]);
}

fn the_operator_never_sees_padding(on: &Target) {
    // Each value is a range of positions. The operator divides by zero unless its operands are
    // adjacent ranges.
    let join = |(a, b): ExpOf<(i32, i32)>, (c, d): ExpOf<(i32, i32)>| {
        (a, d / (a.lt(b) & b.eq(c) & c.lt(d)).cast::<i32>())
    };
    let runs = |n: Acc<i64, Dim0>| iota(n).cast::<i32>().map(|i| (i, i + 1)).scanl1(join);
    let runs = on.run1(runs).unwrap();
    for n in scan_edges(on) {
        let want: Vec<_> = (1..=n as i32).map(|end| (0, end)).collect();
        assert_same(&runs.call(n as i64).unwrap().to_vec().unwrap(), &want);
    }
}

fn wide_elements(on: &Target) {
    let add =
        |a: [Exp<i64>; 32], b: [Exp<i64>; 32]| std::array::from_fn::<_, 32, _>(|k| a[k] + b[k]);
    let want: Vec<_> = (1..=500).map(|i| [i; 32]).collect();
    on.check(vector(&[[1; 32]; 500]).scanl1(add), &[500], &want);
    for n in [500, 20_000] {
        let mixed =
            vector(&vec![(1u8, 1.0f64, 1u16); n]).scanl1(|a, b| (a.0 + b.0, a.1 + b.1, a.2 + b.2));
        on.check(mixed, &[n], &(1..=n).map(|i| (i as u8, i as f64, i as u16)).collect::<Vec<_>>());
    }
}

fn swapped_fields_are_not_duplicated(on: &Target) {
    let apply = |(s, a, b): ExpOf<(bool, i32, i32)>, (t, c, d): ExpOf<(bool, i32, i32)>| {
        let (a, b) = select(t, (b, a), (a, b));
        (s ^ t, a + c, b + d)
    };
    let want: Vec<_> =
        (0..5000).map(|i| if i % 2 == 0 { (true, 2, 1) } else { (false, 1, 2) }).collect();
    on.check(fill([5000], (true, 0, 0)).postscanl(apply, (false, 1, 2)), &[5000], &want);
}

fn maps_and_siblings_around_a_scan(on: &Target) {
    let all = |xs: Acc<i64, Dim1>| {
        let squares = &xs * &xs;
        let (sums, peaks) = (squares.scanl1(|a, b| a + b), (&xs % 97).scanl1(Exp::max));
        (&sums - &squares * peaks, sums.scanr1(|a, b| a ^ b), squares)
    };
    let all = on.run1(all).unwrap();
    for n in [3, 70, 9001] {
        let (mixed, again, squares) = all.call((0..n).collect::<Vector<i64>>()).unwrap();
        let sum = |i: i64| i * (i + 1) * (2 * i + 1) / 6;
        let want: Vec<i64> = (0..n).map(|i| sum(i) - i * i * i.min(96)).collect();
        assert_same(mixed.as_slice().unwrap(), &want);
        assert_eq!(again.get([0]).unwrap(), (0..n).map(sum).fold(0, |a, b| a ^ b));
        assert_same(squares.as_slice().unwrap(), &(0..n).map(|i| i * i).collect::<Vec<_>>());
    }
}

fn many_rows(on: &Target) {
    let want: Vec<i64> = (0..65536).flat_map(|r| [3 * r, 6 * r + 1, 9 * r + 3]).collect();
    on.check(counting([65536, 3]).scanl1(|a, b| a + b), &[65536, 3], &want);
}

fn floats_repeat_their_bits(on: &Target) {
    let (n, runs) = if on.is_gpu { (1_000_000, 50) } else { (20_011, 2) };
    let (scan, xs) = (
        on.run1(|xs: Acc<f32, Dim1>| xs.scanl1(|a, b| a + b)).unwrap(),
        Vector::from(vec![0.1f32; n]),
    );
    let first = scan.call(&xs).unwrap().to_vec().unwrap();
    assert!((f64::from(first[n - 1]) / (f64::from(0.1f32) * n as f64) - 1.0).abs() < 1e-6);
    (0..runs).for_each(|_| assert_same(scan.call(&xs).unwrap().as_slice().unwrap(), &first));
}

/// The rows have odd lengths, so a tile that is aligned in the matrix is not aligned in the
/// broadcast vector.
fn odd_rows_read_a_broadcast_vector(on: &Target) {
    let rows = if on.is_gpu { 90_001 } else { 13 };
    for length in [31, 63, 127] {
        let steps = vector(&Vec::from_iter((0..length).map(|j| j as u8))).replicate(0, rows);
        let ones = use_(Matrix::from_fn([rows, length], |_| 1i32).unwrap());
        let want = Vec::from_iter((1..=length).map(|j| (j * (j + 1) / 2) as i32));
        on.check(
            (ones + steps.cast::<i32>()).scanl1(|a, b| a + b),
            &[rows, length],
            &want.repeat(rows),
        );
    }
}

fn a_scan_past_32_bits(on: &Target) {
    let rows = on.run(fill([65537, 65536], 1u8).scanl1(|a, b| a + b)).unwrap();
    let wrong = imap(|[_, c], x| x.ne((c + 1).cast::<u8>()).cast::<i64>(), &rows);
    on.check(wrong.sum_all(), &[], &[0]);
    drop(rows);
    let long = on.run(fill([(1 << 32) + 5], 1u8).scanl1(|a, b| a + b)).unwrap();
    on.check(imap(|[c], x| x.ne((c + 1).cast::<u8>()).cast::<i64>(), &long).sum(), &[], &[0]);
}
