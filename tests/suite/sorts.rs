//! Tests sorting, searching and filtering.

use std::collections::BTreeMap;

use accel::*;

use crate::arrays::{counting, vector};
use crate::folds::{affines, compose, compose_on_host};
use crate::harness::{Suite, Target, assert_same, tests};
use crate::scans::scan_edges;

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        long_rows_of_computed_elements,
        results_from_accelerates_manual,
        filters_keep_order,
        filters_of_every_kind,
        sorts_at_every_edge,
        keys_of_every_type,
        floats_have_a_total_order,
        the_zeros_are_one_key,
        rows_are_sorted_independently,
        wide_keys_and_elements,
        keys_that_are_fields_move_once,
        searching,
        reduce_by_key_keeps_operand_order,
    );
}

/// The matrix that several examples of Accelerate's manual share.
pub fn manual_matrix() -> Acc<i64, Dim2> {
    let rows = [
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
        [1, 1, 1, 1, 1, 2, 2, 2, 2, 2],
        [2, 4, 6, 8, 10, 12, 14, 16, 18, 20],
        [1, 3, 5, 7, 9, 11, 13, 15, 17, 19],
    ];
    use_(Matrix::from_vec([4, 10], rows.concat()).unwrap())
}

fn words(n: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(n as u64);
    (0..n).map(|_| random.u64(..)).collect()
}

fn results_from_accelerates_manual(on: &Target) {
    let (odd, counts) = on.run(manual_matrix().filter_rows(|x| (x % 2).eq(1))).unwrap();
    assert_eq!(
        odd.to_vec().unwrap(),
        [1, 3, 5, 7, 9, 1, 1, 1, 1, 1, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19]
    );
    assert_eq!(counts.to_vec().unwrap(), [5, 5, 0, 10]);
}

fn filters_keep_order(on: &Target) {
    let below =
        on.run1(|xs: Acc<u32, Dim1>, limit: Acc<u32, Dim0>| xs.filter(|x| x.lt(&limit))).unwrap();
    for (n, limit) in scan_edges(on)
        .into_iter()
        .chain([0])
        .zip([1 << 31, u32::MAX, 1 << 25, 0].into_iter().cycle())
    {
        let mut xs: Vec<u32> = words(n).into_iter().map(|x| x as u32).collect();
        let got = below.call((Vector::from(xs.clone()), limit)).unwrap();
        xs.retain(|&x| x < limit);
        assert_same(got.as_slice().unwrap(), &xs);
    }
}

fn filters_of_every_kind(on: &Target) {
    let (small, large) =
        on.run(counting([30, 70]).transpose().partition(|x| (x % 70).lt(1))).unwrap();
    assert_eq!(small.to_vec().unwrap(), (0..30).map(|row| 70 * row).collect::<Vec<_>>());
    assert_eq!((large.len(), large.get([1]).unwrap()), (2070, 71));
    on.check(
        counting([5]).filter_map(|x| (x % 2).ne(0).then(|| (12 / x, x.gt(1)))),
        &[2],
        &[(12, false), (4, true)],
    );
    on.check(counting([9]).filter(|_| false), &[0], &[]);
    on.check(unit(3).filter(|x| x.gt(2)), &[1], &[3]);
    on.check(fill([4], ()).filter(|()| true), &[4], &[(); 4]);
    on.check(unit(counting([9]).filter(|x| x.gt(2)).len()), &[], &[6]);
    on.check(
        counting([99])
            .filter(|x| (x % 3).eq(0))
            .filter(|x| (x % 5).eq(0))
            .update(0, 0, fill([1], 1))
            .sum(),
        &[],
        &[316],
    );
    on.check(
        vector(&[(1, 2), (1, 2), (1, 3), (2, 3), (1, 2)]).dedup(),
        &[4],
        &[(1, 2), (1, 3), (2, 3), (1, 2)],
    );
    on.check(counting([0]).dedup(), &[0], &[]);
}

fn sorts_at_every_edge(on: &Target) {
    let both = on.run1(|xs: Acc<i16, Dim1>| (xs.sort(), xs.argsort())).unwrap();
    let tile = 2 * on.tuning.shared_bytes / 4;
    // On a GPU, use more tiles than can run at once. Elsewhere, use so many keys that their counts
    // need wide integers.
    let most = if on.is_gpu { 150 * tile } else { on.tuning.narrow_limit as usize / 2 };
    let edges = [1, 32, tile / 2, tile, 6 * tile, most];
    for n in edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]) {
        let xs: Vec<i16> = words(n).into_iter().map(|x| x as i16 >> (n % 3 * 6)).collect();
        let (sorted, order) = both.call(Vector::from(xs.clone())).unwrap();
        let mut want: Vec<i64> = (0..n as i64).collect();
        want.sort_by_key(|&at| xs[at as usize]);
        assert_same(order.as_slice().unwrap(), &want);
        assert_same(
            sorted.as_slice().unwrap(),
            &want.iter().map(|&at| xs[at as usize]).collect::<Vec<_>>(),
        );
    }
}

fn long_rows_of_computed_elements(on: &Target) {
    let len = if on.is_gpu { 70_001 } else { 2_501 };
    let numbers = Vec::from_iter(words(3 * len).into_iter().map(|word| word as i32));
    let m = vector(&numbers).reshape([3, len]);
    // The first digit that tells these keys apart is the lowest, the third, and none.
    for mask in [-1, 0x0fff_0000, 0] {
        let sorted = |row: &[i32]| {
            let mut pairs = Vec::from_iter(row.iter().map(|x| x & mask).zip(0i64..));
            pairs.sort();
            pairs
        };
        let (keys, places): (Vec<_>, Vec<_>) = numbers.chunks(len).flat_map(sorted).unzip();
        on.check((&m & mask).sort(), &[3, len], &keys);
        on.check((&m & mask).argsort(), &[3, len], &places);
    }
    let mut pairs = Vec::from_iter(numbers.iter().map(|&x| (f64::from(x % 99), x > 0)));
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let computed = m.flatten().map(|x| ((x % 99).cast::<f64>(), x.gt(0)));
    on.check(computed.sort_by_key(|(key, _)| key), &[3 * len], &pairs);
    let again = afor(70, |_, xs| (xs * 3).sort(), vector(&numbers[..len]).cast::<u8>());
    let mut want = Vec::from_iter(
        numbers[..len].iter().map(|&x| (x as u8).wrapping_mul(3u8.wrapping_pow(70))),
    );
    want.sort();
    on.check(again, &[len], &want);
    let (divisors, text) = (iota(len) - 77, "cannot divide 9 by zero in `/`");
    on.fails((9 / divisors).sort(), ErrorKind::DivideByZero, text);
}

fn check_sort<T: SortKey + Ord + std::fmt::Debug>(on: &Target, n: usize, key: impl Fn(u64) -> T) {
    let mut xs: Vec<T> = words(n).into_iter().map(key).collect();
    let sorted = vector(&xs).sort();
    xs.sort();
    on.check(sorted, &[n], &xs);
}

fn keys_of_every_type(on: &Target) {
    let n = if on.is_gpu { 100_003 } else { 303 };
    check_sort(on, n, |x| x % 2 == 0);
    check_sort(on, n, |x| x as i8);
    check_sort(on, n, |x| x as u32);
    check_sort(on, n, |x| x as i32);
    check_sort(on, n, |x| x as i64);
    check_sort(on, n, |x| x);
    check_sort(on, n, |x| (x as i8 % 3, (x >> 8) as u16));
}

fn floats_have_a_total_order(on: &Target) {
    let (nan, other, infinity) = (f32::NAN, f32::from_bits(0xffc0_0001), f32::INFINITY);
    let xs = [nan, 1.5, 0.0, other, -0.0, -infinity, infinity, -1e-45, nan, -2.0];
    let want = [-infinity, -2.0, -1e-45, 0.0, -0.0, 1.5, infinity, nan, other, nan];
    assert_eq!(on.eval(vector(&xs).sort().map(Exp::to_bits)), want.map(f32::to_bits));
    on.check(vector(&xs).cast::<f64>().argsort(), &[10], &[5, 9, 7, 2, 4, 1, 6, 0, 3, 8]);
    on.check(unit(vector(&xs).sort().dedup().len()), &[], &[7]);
    on.check(vector(&xs).lower_bound(vector(&want)), &[10], &[7, 5, 3, 7, 3, 0, 6, 2, 7, 1]);
    #[cfg(feature = "half")]
    {
        let order = [5, 9, 2, 4, 7, 1, 6, 0, 3, 8];
        on.check(vector(&xs).cast::<half::f16>().argsort(), &[10], &order);
        on.check(vector(&xs).cast::<half::bf16>().argsort(), &[10], &order);
    }
}

fn the_zeros_are_one_key(on: &Target) {
    let rounded = vector(&[-0.3f32, 0.2, -0.1, 1.1]).map(Exp::round);
    on.check(fill([4], 1).reduce_by_key(|a, b| a + b, &rounded).1, &[2], &[3, 1]);
    let (zeros, sorted) = (vector(&[0.0, -0.0]), vector(&[-1.0, -0.0, 1.0]));
    on.check(zip(zeros.lower_bound(&sorted), zeros.upper_bound(&sorted)), &[2], &[(1, 2); 2]);
    on.check(vector(&[(0.0, 1), (-0.0, 2), (0.0, 0)]).argsort(), &[3], &[2, 0, 1]);
    // Long enough for several tiles. The sort is stable, and keeps each sign.
    let many = iota(3000).map(|i| select((i % 3).eq(0), -0.0f32, 0.0f32));
    let want = Vec::from_iter((0..3000).map(|i| u32::from(i % 3 == 0) << 31));
    on.check(many.sort().map(Exp::to_bits), &[3000], &want);
    let extremes = zip(zeros.minimum(), zeros.maximum());
    on.check(extremes.map(|(a, b)| [a, b].map(Exp::is_sign_negative)), &[], &[[true, false]]);
}

fn rows_are_sorted_independently(on: &Target) {
    let both = on.run1(|xs: Acc<u8, Dim3>| (xs.sort(), xs.argsort())).unwrap();
    for shape @ [a, b, n] in [[1, 1, 70], [2, 3, 100], [3, 100, 2], [4, 0, 2]] {
        let mut xs: Vec<u8> = words(a * b * n).into_iter().map(|x| x as u8).collect();
        let (sorted, order) = both.call(Array::from_vec(shape, xs.clone()).unwrap()).unwrap();
        let ranks = |row: &[u8]| {
            let mut order: Vec<i64> = (0..n as i64).collect();
            order.sort_by_key(|&at| row[at as usize]);
            order
        };
        assert_same(order.as_slice().unwrap(), &xs.chunks(n).flat_map(ranks).collect::<Vec<_>>());
        xs.chunks_mut(n).for_each(<[u8]>::sort);
        assert_same(sorted.as_slice().unwrap(), &xs);
    }
}

fn wide_keys_and_elements(on: &Target) {
    check_sort(on, 200, |x| x.to_le_bytes().map(|byte| byte % 2));
    check_sort(on, 60, |x| [0, 1, 2, 3, 4].map(|k| (x >> k & 1) as i64 - 1));
    let mut xs: Vec<(u8, [u64; 3])> =
        words(200).into_iter().map(|x| (x as u8, [x, !x, 1])).collect();
    let sorted = use_(Matrix::from_vec([2, 100], xs.clone()).unwrap())
        .sort_by_key(|(x, _)| (x % 3, x.lt(99)));
    xs.chunks_mut(100).for_each(|row| row.sort_by_key(|(x, _)| (x % 3, *x < 99)));
    on.check(sorted, &[2, 100], &xs);
    #[cfg(feature = "complex")]
    {
        let zs = [3.0, 1.0, 2.0].map(|x| num_complex::Complex::new(x, -x));
        on.check(
            vector::<num_complex::Complex<f64>>(&zs).sort_by_key(|z| z.re()),
            &[3],
            &[zs[1], zs[2], zs[0]],
        );
    }
}

fn searching(on: &Target) {
    let pairs =
        |n| words(n).into_iter().map(|x| (x as i8 % 9, (x >> 8) as u8 % 5)).collect::<Vec<_>>();
    for n in [0, 1, 77] {
        let (mut sorted, xs) = (pairs(n), pairs(200));
        sorted.sort();
        let bounds =
            zip(vector(&xs).lower_bound(vector(&sorted)), vector(&xs).upper_bound(vector(&sorted)));
        let want = |x| {
            (sorted.partition_point(|y| y < x) as i64, sorted.partition_point(|y| y <= x) as i64)
        };
        on.check(bounds, &[200], &xs.iter().map(want).collect::<Vec<_>>());
    }
}

fn reduce_by_key_keeps_operand_order(on: &Target) {
    let group = |keys: Acc<i16, Dim2>, xs: Acc<(u32, u32), Dim2>| xs.reduce_by_key(compose, keys);
    let group = on.run1(group).unwrap();
    for (n, distinct) in [(0, 1), (1, 1), (900, 3), (if on.is_gpu { 500_000 } else { 900 }, 1000)] {
        let (keys, xs): (Vec<i16>, _) =
            (words(2 * n).into_iter().map(|x| x as i16 % distinct).collect(), affines(2 * n));
        let mut want = BTreeMap::new();
        for (&key, &x) in keys.iter().zip(&xs) {
            want.entry(key).and_modify(|all| *all = compose_on_host(*all, x)).or_insert(x);
        }
        let inputs =
            (Matrix::from_vec([2, n], keys).unwrap(), Matrix::from_vec([2, n], xs).unwrap());
        let (keys, folds) = group.call(inputs).unwrap();
        let got: Vec<_> = keys.to_vec().unwrap().into_iter().zip(folds.to_vec().unwrap()).collect();
        assert_same(&got, &Vec::from_iter(want));
    }
}

fn keys_that_are_fields_move_once(on: &Target) {
    let mut items = Vec::from_iter((0..40).map(|k: i32| (k, (k * 7 % 5) as u8, k % 3 == 0)));
    let xs = vector(&items);
    let by_field = xs.sort_by_key(|(_, b, _)| b);
    assert_eq!(crate::compiler_output::kernel_count(by_field.clone()), 1);
    let mut want = items.clone();
    want.sort_by_key(|item| item.1);
    on.check(by_field, &[40], &want);
    items.sort_by_key(|&(a, b, c)| (c, -a / 9, c, b));
    on.check(xs.sort_by_key(|(a, b, c)| (c, -a / 9, c, b)), &[40], &items);
}
