//! Tests maps, zips and index transformations such as `transpose` and `slice`, at every rank.

use accel::*;

use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        results_from_accelerates_manual,
        maps_handle_partial_tiles,
        columns_of_mixed_widths,
        unaligned_slices,
        every_rank,
        zero_extents,
        operators_broadcast_scalars,
        sizes_from_inputs_and_from_data,
        shared_values_are_not_duplicated,
        many_kernel_arguments,
        prepared_functions_capture_and_chain,
    );
    tests!(suite.on_gpu: a_map_past_32_bits);
    tests!(suite.plain: host_arrays);
}

/// The numbers from 0 in row-major order.
pub fn counting<S: Extents>(shape: S) -> Acc<i64, S::Dim> {
    let count = shape.as_ref().iter().product::<usize>() as i64;
    use_(Array::from_vec(shape, (0..count).collect()).unwrap())
}

pub fn vector<T: Elt>(items: &[T]) -> Acc<T, Dim1> {
    use_(Vector::from(items.to_vec()))
}

fn results_from_accelerates_manual(on: &Target) {
    let sums = zip_shortest(counting([3, 5]), counting([5, 10]) + 1).map(|(a, b)| a + b);
    on.check(sums, &[3, 5], &[1, 3, 5, 7, 9, 16, 18, 20, 22, 24, 31, 33, 35, 37, 39]);
    let repeated: Vec<i64> = (0..10).flat_map(|i| [i; 4]).collect();
    on.check(counting([10]).replicate(1, 4), &[10, 4], &repeated);
    on.check(counting([5, 10]).index_axis(1, 4), &[5], &[4, 14, 24, 34, 44]);
    let planes = [10, 11, 12, 13, 14, 30, 31, 32, 33, 34, 50, 51, 52, 53, 54];
    on.check(counting([3, 4, 5]).index_axis(1, 2), &[3, 5], &planes);
    let swapped: Vec<i64> = (0..10).flat_map(|i| [i, 10 + i, 20 + i, 30 + i, 40 + i]).collect();
    on.check(counting([5, 10]).backpermute([10, 5], |[i, j]| [j, i]), &[10, 5], &swapped);
    let last_two: Vec<i64> =
        [0, 1, 2, 3, 4, 15, 16, 17, 18, 19].iter().flat_map(|&i| [i, i + 5, i + 10]).collect();
    on.check(counting([2, 3, 5]).transpose(), &[2, 5, 3], &last_two);
}

/// Sizes around the edges of a tile, a warp and a block.
pub fn edge_sizes(on: &Target) -> Vec<usize> {
    let block = on.tuning.threads as usize;
    let edges = [4, 16, 32, 128, block, 4 * block, 16 * block, 64 * block, 256 * block];
    (0..3).chain(edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1])).collect()
}

fn maps_handle_partial_tiles(on: &Target) {
    let saxpy = on.run1(|x: Acc<f32, Dim1>, y: Acc<f32, Dim1>| 2.5 * x + y).unwrap();
    let bytes = on.run1(|x: Acc<u8, Dim1>| x.imap(|[i], x| x ^ i.cast::<u8>())).unwrap();
    for n in edge_sizes(on) {
        let xs: Vector<f32> = (0..n).map(|i| i as f32).collect();
        let want: Vec<f32> = (0..n).map(|i| 2.5 * i as f32 + i as f32).collect();
        assert_same(saxpy.call((&xs, &xs)).unwrap().as_slice().unwrap(), &want);
        let xs: Vector<u8> = (0..n).map(|i| (i / 3) as u8).collect();
        let want: Vec<u8> = (0..n).map(|i| (i / 3) as u8 ^ i as u8).collect();
        assert_same(bytes.call(xs).unwrap().as_slice().unwrap(), &want);
    }
}

fn columns_of_mixed_widths(on: &Target) {
    let shuffle =
        |xs: Acc<(u8, f64, i16, bool), Dim1>| xs.map(|(a, b, c, d)| (!d, c + 1, b * 2.0, a - 1));
    let shuffle = on.run1(shuffle).unwrap();
    for n in edge_sizes(on) {
        let items = (0..n).map(|i| (i as u8, i as f64, i as i16, i % 3 == 0));
        let want: Vec<_> = items
            .clone()
            .map(|(a, b, c, d)| (!d, c.wrapping_add(1), b * 2.0, a.wrapping_sub(1)))
            .collect();
        assert_same(&shuffle.call(Vector::from_iter(items)).unwrap().to_vec().unwrap(), &want);
    }
}

fn unaligned_slices(on: &Target) {
    let differences = |xs: Acc<i32, Dim1>, by: Acc<i64, Dim0>| {
        let n = xs.len();
        let reversed = xs.backpermute([&n], |[i]| [&n - 1 - i]);
        (xs.slice(0, &by..) - xs.slice(0, ..&n - &by), reversed, xs.slice(0, &by..).sum())
    };
    let differences = on.run1(differences).unwrap();
    for (n, by) in [(1000, 0), (1000, 1), (1001, 2), (1002, 3), (1003, 4), (7, 7)] {
        let xs: Vec<i32> = (0..n).map(|i| i * i).collect();
        let (steps, reversed, total) =
            differences.call((Vector::from(xs.clone()), by as i64)).unwrap();
        let want: Vec<i32> = xs[by..].iter().zip(&xs).map(|(a, b)| a - b).collect();
        assert_same(steps.as_slice().unwrap(), &want);
        assert!(reversed.as_slice().unwrap().iter().eq(xs.iter().rev()));
        assert_eq!(total.item().unwrap(), xs[by..].iter().sum::<i32>());
    }
}

fn every_rank(on: &Target) {
    fn check<S: Extents>(on: &Target, shape: S) {
        let digits = |index: <S::Dim as Dim>::Index, x: Exp<i64>| {
            index.as_ref().iter().fold(x, |number, &at| number * 10 + at)
        };
        let mut position = 0..;
        let want = Array::from_fn(shape, |index| {
            index
                .as_ref()
                .iter()
                .fold(position.next().unwrap(), |number, &at| number * 10 + at as i64)
        });
        let xs = counting(shape);
        on.check(xs.imap(digits), shape.as_ref(), want.unwrap().as_slice().unwrap());
        let n = shape.as_ref().iter().product::<usize>();
        let backwards: Vec<i64> = (0..n as i64).rev().collect();
        on.check(iota(n).map(|i| xs.at_linear(xs.len() - 1 - i)), &[n], &backwards);
        assert_eq!(
            on.eval(xs.flatten().reshape(xs.shape()).sum_all()),
            [backwards.iter().sum::<i64>()]
        );
    }
    check(on, []);
    check(on, [7]);
    check(on, [3, 5]);
    check(on, [4, 1, 9]);
    check(on, [2, 3, 4, 5]);
    check(on, [3, 2, 1, 2, 7]);
    check(on, [2, 3, 2, 3, 2, 3]);
}

fn zero_extents(on: &Target) {
    on.check(counting([0, 3]) + 1, &[0, 3], &[]);
    on.check(counting([3, 0]).transpose(), &[0, 3], &[]);
    on.check(counting([4]).replicate(0, 0).reshape([7, 0, 2]), &[7, 0, 2], &[]);
    on.check(iota(0).map(|i| 1 / i), &[0], &[]);
    // `len() - 1` is -1 here, which is no error because it is not used as an extent.
    let none = counting([0]);
    on.check(none.backpermute([none.len()], |[i]| [none.len() - 1 - i]), &[0], &[]);
    on.check(fill([2, 2], ()), &[2, 2], &[(); 4]);
}

fn operators_broadcast_scalars(on: &Target) {
    let xs = counting([4]);
    on.check(10 - &xs * xs.sum() + xs.len(), &[4], &[14, 8, 2, -4]);
    on.check(xs.sum() - &xs % 3 + xs.at([1]), &[4], &[7, 6, 5, 7]);
    on.check((&xs << 2 | 1) ^ (64 >> &xs), &[4], &[65, 37, 25, 5]);
    on.check(!xs.lt(2) & xs.ne(unit(3)), &[4], &[false, false, true, false]);
    on.check(-xs.cast::<f64>().abs(), &[4], &[-0.0, -1.0, -2.0, -3.0]);
}

fn sizes_from_inputs_and_from_data(on: &Target) {
    let grid = on
        .run1(|n: Acc<i64, Dim0>| generate((&n, Size::new(&n) + 1), |[i, j]| i * &n + j))
        .unwrap();
    assert_eq!(grid.call(2).unwrap().to_vec().unwrap(), [0, 1, 2, 2, 3, 4]);
    let on_device = on.run(counting([2]).sum()).unwrap();
    assert_eq!(grid.call(on_device).unwrap().to_vec().unwrap(), [0, 1]);

    let xs = counting([5]);
    let first = iota(xs.sum()) + 1;
    let second = iota(first.sum() - 50) * &xs;
    on.check(second, &[5], &[0, 1, 4, 9, 16]);
}

fn shared_values_are_not_duplicated(on: &Target) {
    let ones = vector(&[1i64, 1]);
    on.check(ones.map(|x| (0..60).fold(x, |x, _| x + x)), &[2], &[1 << 60; 2]);
    on.check((0..60).fold(ones.clone(), |x, _| &x + &x), &[2], &[1 << 60; 2]);
    let mixed = (0..60).fold(ones.clone(), |x, _| &x + x.backpermute(x.shape(), |[i]| [1 - i]));
    on.check(mixed, &[2], &[1 << 60; 2]);
    let branched = (0..60).fold(ones, |x, _| {
        generate(x.shape(), |[i]| cond(i.eq(0), || x.at([i]) * 2, || x.at([i]) + x.at([i])))
    });
    on.check(branched, &[2], &[1 << 60; 2]);
}

fn many_kernel_arguments(on: &Target) {
    // Each input needs an 8-byte pointer, so together they exceed a kernel's 4096 bytes of
    // parameters.
    let inputs: Vec<_> = (0..600).map(|k| vector(&[k, 1])).collect();
    let total = generate([2], |index| inputs.iter().map(|xs| xs.at(index)).sum::<Exp<i32>>());
    on.check(total, &[2], &[600 * 599 / 2, 600]);
}

fn prepared_functions_capture_and_chain(on: &Target) {
    let weights = Vector::from(vec![1, 10, 100]);
    let step = on
        .run1(|xs: &Acc<i32, Dim1>, k: Acc<i32, Dim0>| (xs * use_(&weights) + k, xs.clone()))
        .unwrap();
    let start = Vector::from(vec![1, 1, 1]);
    let (first, same) = step.call((&start, 1)).unwrap();
    let (second, _) = step.call((&first, 2)).unwrap();
    assert_eq!(second.to_vec().unwrap(), [4, 112, 10102]);
    assert_eq!(first.to_vec().unwrap(), [2, 11, 101]);
    assert_eq!(same.to_vec().unwrap(), [1, 1, 1]);
}

fn a_map_past_32_bits(on: &Target) {
    let n = (1 << 32) + 5;
    let stored = iota(n).map(|i| (i % 251).cast::<u8>()).compute();
    let wrong = stored.imap(|[i], x| x.cast::<i64>().ne(i % 251).cast::<i64>()).sum();
    let last = unit(stored.at([n - 1]));
    let (wrong, last) = on.run((wrong, last)).unwrap();
    assert_eq!((wrong.item().unwrap(), last.item().unwrap()), (0, ((n - 1) % 251) as u8));
}

fn host_arrays() {
    let long: Vector<i32> = (0..100).collect();
    let shown = "Array[100] [0, 1, 2, 3, 4, 5, 6, 7, .., 92, 93, 94, 95, 96, 97, 98, 99]";
    assert_eq!(format!("{long:?}"), shown);
    assert_eq!(format!("{:?}", Scalar::new((1, true))), "Array[] [(1, true)]");
    let cube = Array::from_fn([2, 2, 2], |[i, j, k]| 4 * i as u8 + 2 * j as u8 + k as u8).unwrap();
    assert_eq!(format!("{cube:?}"), "Array[2, 2, 2]\n[[[0, 1],\n  [2, 3]],\n [[4, 5],\n  [6, 7]]]");
    let tall = "Array[100, 1]\n[[0],\n [1],\n [2],\n [3],\n ..,\n [96],\n [97],\n [98],\n [99]]";
    assert_eq!(format!("{:?}", long.reshape([100, 1]).unwrap()), tall);
    let m = use_(&long).reshape([20, 5]);
    assert_eq!(format!("{:?}", (&m + &m).sum()), "Acc<i32, Dim1>[20]");
    assert_eq!(
        format!("{:?}", m.sum().filter(|x| x.gt(0)).replicate(0, 3)),
        "Acc<i32, Dim2>[3, ?]"
    );
    assert_eq!(long.clone().into_vec().unwrap(), long.to_vec().unwrap());
    assert_eq!(long.reshape([10, 10]).unwrap().into_vec().unwrap().len(), 100);
    assert_eq!(long.get([99]).unwrap(), 99);

    let kind = |result: Result<Matrix<u8>>| result.unwrap_err().kind();
    assert_eq!(kind(Array::from_vec([2, 2], vec![0])), ErrorKind::Shape);
    assert_eq!(kind(Array::from_vec([usize::MAX, 0], vec![])), ErrorKind::Limit);
    assert_eq!(kind(Array::from_fn([1 << 40, 1 << 40], |_| 0)), ErrorKind::Limit);
    assert_eq!(kind(Array::from_fn([1 << 30, 1 << 30], |_| 0)), ErrorKind::OutOfMemory);
}
