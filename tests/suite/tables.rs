//! Compares searching, grouping, joining and rolling windows with plain Rust.

use std::collections::BTreeMap;

use accel::*;

use crate::arrays::{counting, vector};
use crate::folds::{Affine, affines, compose, compose_on_host};
use crate::harness::{Suite, Target, assert_same, tests};
use crate::keys::{SPREADS, Spread, bits, floats, order, ordinal};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        searches_through_a_tree,
        groups_keep_operand_order,
        groups_by_several_fields,
        joins_give_every_pair_in_order,
        windows_fold_in_order,
        a_window_depends_on_itself_alone,
    );
    tests!(suite.compiled: a_join_that_cannot_be_held_is_an_error);
}

/// Lengths on both sides of those at which trees and hashing begin.
fn lengths(on: &Target) -> [usize; 4] {
    [0, 1, 90, if on.is_gpu { 1_200_000 } else { 5000 }]
}

fn searches_through_a_tree(on: &Target) {
    let both = |sorted: Acc<f32, Dim1>, xs: Acc<f32, Dim1>| {
        zip(xs.lower_bound(&sorted), xs.upper_bound(&sorted))
    };
    let both = on.run1(both).unwrap();
    for (len, spread) in lengths(on).into_iter().flat_map(|len| SPREADS.map(|spread| (len, spread)))
    {
        let mut sorted = floats(spread, len);
        let xs =
            [&sorted[..len / 2], &floats(Spread::Awkward, 300), &floats(spread, len / 3)].concat();
        sorted.sort_by(|&a, &b| order(a, b));
        let bounds = |&x: &f32| {
            let count = |most| sorted.partition_point(|&own| order(own, x) <= most) as i64;
            (count(std::cmp::Ordering::Less), count(std::cmp::Ordering::Equal))
        };
        let want = Vec::from_iter(xs.iter().map(bounds));
        let got = both.call((Vector::from(sorted), Vector::from(xs))).unwrap();
        assert_same(&got.to_vec().unwrap(), &want);
    }
    let len = lengths(on)[3];
    let unsorted = Vector::from(floats(Spread::Awkward, len));
    let places = both.call((&unsorted, &unsorted)).unwrap().to_vec().unwrap();
    assert!(places.iter().all(|&(a, b)| [a, b].iter().all(|at| (0..=len as i64).contains(at))));
}

/// The last key of each group in ascending order, with the composition of its maps.
pub fn grouped<K: Copy, O: Ord>(
    keys: &[K],
    maps: &[Affine],
    ordinal: impl Fn(K) -> O,
) -> (Vec<K>, Vec<Affine>) {
    let mut groups = BTreeMap::new();
    for (&key, &map) in keys.iter().zip(maps) {
        let entry = groups.entry(ordinal(key));
        entry
            .and_modify(|own: &mut (K, Affine)| *own = (key, compose_on_host(own.1, map)))
            .or_insert((key, map));
    }
    groups.into_values().unzip()
}

fn groups_keep_operand_order(on: &Target) {
    let group = |keys: Acc<f32, Dim1>, xs: Acc<Affine, Dim1>| xs.reduce_by_key(compose, keys);
    let group = on.run1(group).unwrap();
    for (len, spread) in lengths(on).into_iter().flat_map(|len| SPREADS.map(|spread| (len, spread)))
    {
        let (keys, maps) = (floats(spread, len), affines(len));
        let want = grouped(&keys, &maps, ordinal);
        let (keys, folds) = group.call((Vector::from(keys), Vector::from(maps))).unwrap();
        assert_same(&bits(keys.to_vec().unwrap()), &bits(want.0));
        assert_same(&folds.to_vec().unwrap(), &want.1);
    }
}

fn groups_by_several_fields(on: &Target) {
    let (len, mut random) = (lengths(on)[3], fastrand::Rng::with_seed(3));
    let group = |keys: Acc<(Option<i64>, u16), Dim1>, xs: Acc<Affine, Dim1>| {
        xs.reduce_by_key(compose, keys)
    };
    let group = on.run1(group).unwrap();
    for distinct in [3, 40, len as i64 / 30] {
        let key = |_| {
            ((random.u8(..9) > 0).then(|| (random.i64(0..distinct) - 1) << 40), random.u16(..2))
        };
        let (keys, maps) = (Vec::from_iter((0..len).map(key)), affines(len));
        let want = grouped(&keys, &maps, |key| key);
        let (keys, folds) = group.call((Vector::from(keys), Vector::from(maps))).unwrap();
        assert_same(&keys.to_vec().unwrap(), &want.0);
        assert_same(&folds.to_vec().unwrap(), &want.1);
    }
}

/// The pairs of a left join.
pub fn joined<O: Ord>(
    left: impl Iterator<Item = O>,
    right: impl Iterator<Item = O>,
) -> Vec<(i64, Option<i64>)> {
    let mut partners = BTreeMap::<O, Vec<_>>::new();
    right.zip(0..).for_each(|(key, j)| partners.entry(key).or_default().push(Some(j)));
    let of =
        |(key, i)| partners.get(&key).map_or(&[None][..], |own| own).iter().map(move |&j| (i, j));
    left.zip(0..).flat_map(of).collect()
}

fn joins_give_every_pair_in_order(on: &Target) {
    let both =
        on.run1(|a: Acc<f32, Dim1>, b: Acc<f32, Dim1>| (a.join(&b), a.left_join(&b))).unwrap();
    let long = lengths(on)[3];
    for (left, right) in [
        (floats(Spread::Awkward, 0), floats(Spread::Awkward, 9)),
        (floats(Spread::Awkward, 9), floats(Spread::Awkward, 0)),
        (floats(Spread::Awkward, 300), floats(Spread::Awkward, 70)),
        (floats(Spread::Equal, 2), floats(Spread::Equal, long)),
        (floats(Spread::Skewed, long), floats(Spread::Sorted, long / 4)),
        (floats(Spread::Sorted, long / 2), floats(Spread::Reversed, long)),
    ] {
        let want = joined(left.iter().copied().map(ordinal), right.iter().copied().map(ordinal));
        let (inner, outer) = both.call((Vector::from(left), Vector::from(right))).unwrap();
        let (is, js) = (outer.0.to_vec().unwrap(), outer.1.to_vec().unwrap());
        assert_same(&Vec::from_iter(is.into_iter().zip(js)), &want);
        let want: (Vec<_>, Vec<_>) = want.into_iter().filter_map(|(i, j)| Some((i, j?))).unzip();
        assert_same(inner.0.as_slice().unwrap(), &want.0);
        assert_same(inner.1.as_slice().unwrap(), &want.1);
    }
}

fn a_join_that_cannot_be_held_is_an_error(on: &Target) {
    let same = fill([if on.is_gpu { 1 << 22 } else { 1 << 19 }], 1u8);
    let (error, line) = (on.run(same.join(&same)).unwrap_err(), line!());
    let names_its_line = error.to_string().contains(&format!("in join at {}:{line}", file!()));
    assert!(error.kind() == ErrorKind::OutOfMemory && names_its_line, "{error:?}");
}

fn windows_fold_in_order(on: &Target) {
    let roll =
        on.run1(|xs: Acc<Affine, Dim2>, width: Acc<i64, Dim0>| xs.rolling(compose, width)).unwrap();
    for shape @ [rows, len] in [[0, 4], [2, 0], [40, 9], [2, if on.is_gpu { 40_000 } else { 1100 }]]
    {
        let maps = affines(rows * len);
        let input = Matrix::from_vec(shape, maps.clone()).unwrap();
        for width in [1, 2, 7, 9, 10, 300] {
            let windows = maps.chunks(len.max(1)).flat_map(|row| row.windows(width));
            let want = windows.filter_map(|window| window.iter().copied().reduce(compose_on_host));
            let got = roll.call((&input, width as i64)).unwrap();
            assert_eq!(got.shape(), [rows, (len + 1).saturating_sub(width)]);
            assert_same(&got.to_vec().unwrap(), &Vec::from_iter(want));
        }
    }
    let empty = "the width 0 is not positive in rolling";
    on.fails(counting([3]).rolling(Exp::max, 0), ErrorKind::Shape, empty);
}

fn a_window_depends_on_itself_alone(on: &Target) {
    let sums =
        on.eval(vector(&[1.0, 1e30, f32::NAN, 1.0, 2.0, 3.0, 4.0, 5.0]).rolling(|a, b| a + b, 3));
    assert!(sums[..3].iter().all(|sum| sum.is_nan()) && sums[3..] == [6.0, 9.0, 12.0], "{sums:?}");
}
