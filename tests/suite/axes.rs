//! Tests broadcasting, reordering axes, the operations along any axis, masks and wide zips.

use accel::*;

use crate::arrays::{counting, vector};
use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        broadcasting_follows_numpy,
        axes_are_permuted,
        each_axis_is_folded_scanned_and_sorted,
        masks_select_arrays_and_scalars,
        twelve_arrays_zip,
    );
}

const SHAPE: [usize; 3] = [5, 19, 6];

fn indices([a, b, c]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..a * b * c).map(move |at| [at / (b * c), at / c % b, at % c])
}

fn broadcasting_follows_numpy(on: &Target) {
    let stretch = on.run1(|xs: Acc<i64, Dim2>| xs.broadcast_to(SHAPE)).unwrap();
    for shape @ [rows, columns] in [[19, 6], [1, 6], [19, 1], [1, 1]] {
        let got = stretch.call(Interpreter.run(counting(shape)).unwrap()).unwrap();
        let want = indices(SHAPE).map(|[_, j, k]| (j % rows * columns + k % columns) as i64);
        assert_same(got.as_slice().unwrap(), &Vec::from_iter(want));
    }
    on.check(unit(7).broadcast_to([2]), &[2], &[7, 7]);
    on.check(counting([1]).broadcast_to([3, 0]), &[3, 0], &[]);
    let uneven = "shape [0] cannot be broadcast to [2, 1] in broadcast_to";
    on.fails(counting([0]).broadcast_to([2, 1]), ErrorKind::Shape, uneven);
    let lower = "rank 2 cannot be broadcast to rank 1 in broadcast_to";
    on.fails(counting([1, 1]).broadcast_to([1]), ErrorKind::Shape, lower);
}

fn axes_are_permuted(on: &Target) {
    let want = indices([6, 5, 19]).map(|[k, i, j]| ((i * 19 + j) * 6 + k) as i64);
    on.check(counting(SHAPE).permute_axes([2, 0, 1]), &[6, 5, 19], &Vec::from_iter(want));
    for order in [[0, 0], [0, 2]] {
        let text = format!("the order {order:?} does not name each axis once in permute_axes");
        on.fails(counting([2, 2]).permute_axes(order), ErrorKind::Shape, &text);
    }
}

fn each_axis_is_folded_scanned_and_sorted(on: &Target) {
    let empty = "shape [2, 0, 3] leaves nothing to fold in argmax_axis";
    on.fails(counting([2, 0, 3]).argmax_axis(1), ErrorKind::Empty, empty);
    let mut random = fastrand::Rng::with_seed(1);
    let items = Vec::from_iter(indices(SHAPE).map(|_| f32::from(random.i8(-9..9))));
    let xs = use_(Array::from_vec(SHAPE, items.clone()).unwrap());
    for axis in 0..2 {
        let line = |mut at: [usize; 3]| {
            Vec::from_iter((0..SHAPE[axis]).map(|k| {
                at[axis] = k;
                items[(at[0] * SHAPE[1] + at[1]) * SHAPE[2] + at[2]]
            }))
        };
        let folds = indices(SHAPE).filter(|at| at[axis] == 0).map(line).map(|line| {
            let sum: f32 = line.iter().sum();
            let ends = [f32::min, f32::max].map(|op| line.iter().copied().reduce(op).unwrap());
            let places = ends.map(|end| line.iter().position(|&x| x == end).unwrap() as i64);
            (sum, sum / line.len() as f32, ends[0], ends[1], places[0], places[1])
        });
        let (least, greatest) = (xs.minimum_axis(axis), xs.maximum_axis(axis));
        let got = zip6(
            xs.sum_axis(axis),
            xs.mean_axis(axis),
            least,
            greatest,
            xs.argmin_axis(axis),
            xs.argmax_axis(axis),
        );
        on.check(got, &[SHAPE[1 - axis], SHAPE[2]], &Vec::from_iter(folds));

        let changed = indices(SHAPE).map(|at| {
            let mut line = line(at);
            let sum = line[..=at[axis]].iter().sum::<f32>();
            line.sort_by(f32::total_cmp);
            (sum, line[at[axis]])
        });
        let got = zip(xs.scanl1_axis(|a, b| a + b, axis), xs.sort_axis(axis));
        on.check(got, &SHAPE, &Vec::from_iter(changed));
    }
    for missing in
        [xs.sum_axis(3).sum_all(), xs.sort_axis(3).sum_all(), xs.argmax_axis(9).sum_all().cast()]
    {
        assert_eq!(on.run(missing).unwrap_err().kind(), ErrorKind::Shape);
    }
}

fn masks_select_arrays_and_scalars(on: &Target) {
    let (mask, xs) = (vector(&[true, false, true]), counting([3]));
    on.check(mask.select(&xs, xs.sum()), &[3], &[0, 3, 2]);
    on.check(mask.select(1.5f32, 0.0), &[3], &[1.5, 0.0, 1.5]);
    on.check(unit(false).select(9, &xs), &[3], &[0, 1, 2]);
    on.check(
        mask.select(xs.zip(&mask), unit((7i64, true))),
        &[3],
        &[(0, true), (7, true), (2, true)],
    );
    let uneven = "shapes [3] and [2] differ in select";
    on.fails(mask.select(0, counting([2])), ErrorKind::Shape, uneven);
}

fn twelve_arrays_zip(on: &Target) {
    let [a, b, c, d, e, f, g, h, i, j, k, l] = std::array::from_fn(|k| counting([2]) + k as i64);
    let (.., k, l) = zip12(a, b, c, d, e, f, g, h, i, j, k, l).unzip();
    on.check(zip(k, l), &[2], &[(10, 11), (11, 12)]);
}
