//! Compares the sorts of rows, the selections and the variance with plain Rust, in each version
//! that sizes can choose.

use std::cmp::Reverse;

use accel::*;

use crate::arrays::{counting, vector};
use crate::harness::{Suite, Target, assert_same, tests};
use crate::keys::{SPREADS, Spread, bits, floats, order, ordinal, ranked};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        rows_of_every_length_sort_stably,
        the_best_few_of_each_row,
        any_window_of_ranks,
        quantiles_interpolate,
        producers_fuse_and_fail_by_their_line,
        a_failure_ends_a_selection_whose_keys_loop,
        options_and_reversals_are_keys,
        digits_that_tell_nothing_are_skipped,
        segments_sort_on_their_own,
        variances_survive_a_large_mean,
    );
}

/// Shapes whose rows go to a thread, a warp, a block and the whole device.
fn shapes(on: &Target) -> Vec<[usize; 2]> {
    let mut shapes = vec![[0, 5], [3, 0], [2, 1], [120, 3], [9, 30], [3, 250], [2, 700], [1, 5000]];
    if on.is_gpu {
        shapes.extend([[9000, 8], [300, 256], [70, 1000], [20, 4096], [9, 8000], [3, 70_001]]);
        shapes.extend([[140, 20_000], [2, 600_000], [1, 2_000_003]]);
    }
    shapes
}

/// An input for each shape, with some spreads of keys for each.
fn inputs(on: &Target) -> impl Iterator<Item = (Matrix<f32>, Vec<Vec<f32>>)> {
    shapes(on).into_iter().enumerate().flat_map(|(k, shape @ [rows, len])| {
        [Spread::Awkward, SPREADS[1 + k % 5]].map(|spread| {
            let all = floats(spread, rows * len);
            let each = (0..rows).map(|row| all[row * len..][..len].to_vec()).collect();
            (Matrix::from_vec(shape, all).unwrap(), each)
        })
    })
}

/// Checks values and indices against the ranks that `pick` takes from each row.
#[track_caller]
fn check_ranks(
    got: (Matrix<f32>, Matrix<i64>),
    rows: &[Vec<f32>],
    pick: impl Fn(&[f32]) -> Vec<i64>,
) {
    let picked = rows.iter().flat_map(|row| pick(row).into_iter().map(|at| (row[at as usize], at)));
    let (values, indices): (Vec<_>, Vec<_>) = picked.unzip();
    assert_same(got.1.as_slice().unwrap(), &indices);
    assert_same(&bits(got.0.to_vec().unwrap()), &bits(values));
}

fn rows_of_every_length_sort_stably(on: &Target) {
    let both = on.run1(|xs: Acc<f32, Dim2>| (xs.sort(), xs.argsort())).unwrap();
    for (input, rows) in inputs(on) {
        check_ranks(both.call(input).unwrap(), &rows, |row| ranked(row, order));
    }
}

fn the_best_few_of_each_row(on: &Target) {
    let best = on.run1(|xs: Acc<f32, Dim2>, k: Acc<i64, Dim0>| xs.top_k(k)).unwrap();
    for (input, rows) in inputs(on) {
        for k in [0, 5, 29, 600] {
            let pick = |row: &[f32]| ranked(row, |a, b| order(b, a))[..row.len().min(k)].to_vec();
            check_ranks(best.call((&input, k as i64)).unwrap(), &rows, pick);
        }
    }
    let (values, indices) = vector(&[0, i32::MIN, i32::MAX, i32::MIN]).bottom_k(3);
    on.check(zip(values, indices), &[3], &[(i32::MIN, 1), (i32::MIN, 3), (0, 0)]);
    assert_eq!(on.run(counting([3]).top_k(unit(-1i64))).unwrap_err().kind(), ErrorKind::Shape);
}

fn any_window_of_ranks(on: &Target) {
    let window = |xs: Acc<f32, Dim2>, first: Acc<i64, Dim0>, count: Acc<i64, Dim0>| {
        let (first, count) = (Size::new(first), Size::new(count));
        (xs.sort().skip(&first).take(&count), xs.argsort().skip(first).take(count))
    };
    let window = on.run1(window).unwrap();
    for (input, rows) in inputs(on) {
        let len = input.shape()[1];
        for (first, count) in
            [(0, 3), (len / 2, 1), (len / 3, 32), (len.saturating_sub(2), 9), (len / 5, len / 6)]
        {
            let pick =
                |row: &[f32]| ranked(row, order).into_iter().skip(first).take(count).collect();
            check_ranks(window.call((&input, first as i64, count as i64)).unwrap(), &rows, pick);
        }
    }
}

fn quantiles_interpolate(on: &Target) {
    let three = on.run1(|xs: Acc<f32, Dim2>| (xs.median(), xs.quantile(0.99))).unwrap();
    for (input, rows) in inputs(on).filter(|(input, _)| input.shape()[1] > 0) {
        let (medians, highs) = three.call(input).unwrap();
        for (got, q) in [(medians, 0.5), (highs, 0.99)] {
            for (got, mut row) in got.to_vec().unwrap().into_iter().zip(rows.clone()) {
                row.sort_by(|&a, &b| order(a, b));
                let place = q * (row.len() - 1) as f64;
                let [a, b] =
                    [place.floor(), place.ceil()].map(|rank| f64::from(row[rank as usize]));
                let want =
                    if a == b { a } else { a * (1.0 - place.fract()) + b * place.fract() } as f32;
                let want = if row[row.len() - 1].is_nan() { f32::NAN } else { want };
                assert!(
                    order(got, want).is_eq() || (got - want).abs() <= 1e-6 * want.abs(),
                    "{got} {want}"
                );
            }
        }
    }
    let xs = vector(&[3.0, f64::MAX, -f64::MAX, 1.0]);
    on.check(
        zip3(xs.quantile(0.0), xs.median(), xs.quantile(1.0)),
        &[],
        &[(-f64::MAX, 2.0, f64::MAX)],
    );
    on.check(xs.skip(1).take(2).median(), &[], &[0.0]);
    let outside = "the quantile 1.5 is outside 0..=1 in quantile";
    on.fails(xs.quantile(1.5), ErrorKind::OutOfBounds, outside);
    assert_eq!(on.run(xs.take(0).median()).unwrap_err().kind(), ErrorKind::Empty);
}

fn producers_fuse_and_fail_by_their_line(on: &Target) {
    let distances = generate([6, 900], |[i, j]| ((j * 37 % 900) - 100 * i).abs());
    let want = (0..6).flat_map(|i| {
        let row = Vec::from_iter((0..900i64).map(|j| (j * 37 % 900 - 100 * i).abs()));
        ranked(&row, |a, b| a.cmp(&b))[..4].to_vec()
    });
    on.check(distances.bottom_k(4).1, &[6, 4], &Vec::from_iter(want));
    // One pass selects, and the other copies the few indices.
    assert_eq!(explain(distances.bottom_k(4).1).unwrap().passes(), 2);
    for len in [20, 900] {
        let xs = counting([6, len]) - 50;
        on.fails((9 / xs).top_k(2).0, ErrorKind::DivideByZero, "cannot divide 9 by zero in `/`");
    }
}

/// A failed check cuts the loops short, so a later round of the selection sees other keys.
fn a_failure_ends_a_selection_whose_keys_loop(on: &Target) {
    let len = if on.is_gpu { 100_000 } else { 1500 };
    let climb = |x: Exp<i64>| while_(|y| y.lt(x * 37 % 1000 + 1100), |y| y + 1, 0i64);
    let keys = counting([len]).map(|x| (climb(x) + 1 / (len as i64 - 1 - x)).cast::<i32>());
    let error = on.run(keys.sort().index_axis(0, len / 2)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DivideByZero);
}

fn options_and_reversals_are_keys(on: &Target) {
    for len in [40, 700] {
        let key = |x: f32| (x.is_finite().then_some(x as i8), Reverse(ordinal(x) as u8 % 3));
        let mut keys = Vec::from_iter(floats(Spread::Awkward, len).into_iter().map(key));
        let xs = vector(&keys);
        keys.sort();
        on.check(xs.sort(), &[len], &keys);
        let want =
            Vec::from_iter(keys.iter().map(|key| keys.partition_point(|own| own < key) as i64));
        on.check(vector(&keys).lower_bound(vector(&keys)), &[len], &want);
    }
    // The payload of a `None` must not count.
    on.check(counting([4]).map(|x| x.gt(2).then(|| -x)).argsort(), &[4], &[0, 1, 2, 3]);
    let xs = floats(Spread::Awkward, 50);
    let want = ranked(&xs, |a, b| order(b, a)).into_iter().map(|at| xs[at as usize]);
    assert_eq!(bits(on.eval(vector(&xs).sort_by_key(Reverse))), bits(want));
}

fn digits_that_tell_nothing_are_skipped(on: &Target) {
    let (sort, len) =
        (on.run1(|xs: Acc<i64, Dim2>| xs.sort()).unwrap(), if on.is_gpu { 50_000 } else { 600 });
    let mut random = fastrand::Rng::with_seed(1);
    for (mask, offset) in [
        (0, 7),
        (0xff, 0),
        (0xff, -100),
        (0xff00_00ff, -1 << 40),
        (-1 << 56, 0),
        (0xffff, -1 << 15),
    ] {
        let mut xs = Vec::from_iter((0..2 * len).map(|_| (random.i64(..) & mask) + offset));
        let got = sort.call(Matrix::from_vec([2, len], xs.clone()).unwrap()).unwrap();
        xs.chunks_mut(len).for_each(<[i64]>::sort);
        assert_same(got.as_slice().unwrap(), &xs);
    }
}

fn segments_sort_on_their_own(on: &Target) {
    let sort =
        |xs: Acc<f32, Dim2>, offsets: Acc<i32, Dim1>| xs.sort_seg(Segments::offsets(offsets));
    let (sort, mut random) = (on.run1(sort).unwrap(), fastrand::Rng::with_seed(2));
    for (len, segments) in
        [(0, 0), (0, 3), (50, 9), (900, 1), (if on.is_gpu { 200_000 } else { 900 }, 200)]
    {
        let mut offsets = Vec::from_iter((0..=segments).map(|_| random.i32(0..=len as i32)));
        offsets.sort();
        let mut xs = floats(Spread::Awkward, 2 * len);
        let input = Matrix::from_vec([2, len], xs.clone()).unwrap();
        let got = sort.call((input, Vector::from(offsets.clone()))).unwrap();
        let mut want = Vec::new();
        for (row, ends) in (0..2).flat_map(|row| offsets.windows(2).map(move |ends| (row, ends))) {
            let segment = &mut xs[row * len..][ends[0] as usize..ends[1] as usize];
            segment.sort_by(|&a, &b| order(a, b));
            want.extend_from_slice(segment);
        }
        assert_same(&bits(got.to_vec().unwrap()), &bits(want));
    }
}

fn variances_survive_a_large_mean(on: &Target) {
    let both =
        on.run1(|xs: Acc<f32, Dim2>| (xs.variance(1), xs.transpose().variance_axis(1, 0))).unwrap();
    for shape @ [rows, len] in [[2, 0], [2, 1], [30, 7], [2, 3000]] {
        let xs = Vec::from_iter(floats(Spread::Uniform, rows * len).into_iter().map(|x| x + 1e4));
        let (along, down) = both.call(Matrix::from_vec(shape, xs.clone()).unwrap()).unwrap();
        for (row, got) in
            [along, down].iter().flat_map(|got| got.to_vec().unwrap().into_iter().enumerate())
        {
            let row = || xs[row * len..][..len].iter().map(|&x| f64::from(x));
            let mean = row().sum::<f64>() / len as f64;
            let want = row().map(|x| (x - mean).powi(2)).sum::<f64>() / (len as f64 - 1.0);
            assert!(
                if len < 2 { got.is_nan() } else { (f64::from(got) - want).abs() < 1e-5 * want },
                "{got} {want}"
            );
        }
    }
}
