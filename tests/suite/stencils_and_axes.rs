//! Tests stencils with every kind of boundary, and the operations along one axis, such as `take`,
//! `rotate_left` and `concat`.

use accel::*;

use crate::arrays::{counting, vector};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        boundaries_in_one_dimension,
        boundaries_in_three_dimensions,
        constant_boundaries_keep_their_bits,
        windows_know_their_index,
        thirty_chained_stencils,
        operations_along_each_axis,
        take_and_skip_clamp_their_count,
        bad_axes_and_counts_are_errors,
    );
}

const BOUNDARIES: [Boundary<i64>; 4] =
    [Boundary::Clamp, Boundary::Mirror, Boundary::Wrap, Boundary::Constant(-1)];

/// The in-range index that `boundary` maps `index` to, found one step at a time. A constant
/// boundary gives `None` outside the array.
fn resolve(boundary: Boundary<i64>, mut index: i64, extent: i64) -> Option<i64> {
    while !(0..extent).contains(&index) {
        index = match boundary {
            Boundary::Clamp => index - index.signum(),
            Boundary::Mirror if extent == 1 => 0,
            Boundary::Mirror if index < 0 => -index,
            Boundary::Mirror => 2 * (extent - 1) - index,
            Boundary::Wrap => index - index.signum() * extent,
            _ => return None,
        };
    }
    Some(index)
}

fn boundaries_in_one_dimension(on: &Target) {
    let padded = BOUNDARIES.map(|b| on.eval(counting([4]).stencil(|w| (w.at([-2]), w.at([2])), b)));
    let ends = padded.map(|xs| [xs[0].0, xs[1].0, xs[2].1, xs[3].1]);
    assert_eq!(ends, [[0, 0, 3, 3], [2, 1, 2, 1], [2, 3, 0, 1], [-1; 4]]);

    const OFFSETS: [i32; 7] = [-1000, -9, -1, 0, 1, 4, 23];
    let all =
        |xs: Acc<i64, Dim1>| BOUNDARIES.map(|b| xs.stencil(|w| OFFSETS.map(|d| w.at([d])), b));
    let all = on.run1(all).unwrap();
    for n in [0, 1, 2, 3, 5, 301] {
        for (got, boundary) in
            all.call((0..n).collect::<Vector<i64>>()).unwrap().iter().zip(BOUNDARIES)
        {
            let want = |i| OFFSETS.map(|d| resolve(boundary, i + i64::from(d), n).unwrap_or(-1));
            assert_eq!(got.to_vec().unwrap(), (0..n).map(want).collect::<Vec<_>>(), "{boundary:?}");
        }
    }
}

fn boundaries_in_three_dimensions(on: &Target) {
    let (shape, offsets) = ([2, 5, 7], [[0, 0, 1], [-1, 2, 0], [3, -6, -8]]);
    for boundary in BOUNDARIES {
        let want = Array::from_fn(shape, |index| {
            offsets.map(|offset| {
                let along = |k: usize| {
                    resolve(boundary, index[k] as i64 + i64::from(offset[k]), shape[k] as i64)
                };
                (0..3)
                    .try_fold(0, |outer, k| Some(outer * shape[k] as i64 + along(k)?))
                    .unwrap_or(-1)
            })
        });
        let got = counting(shape).stencil(|w| offsets.map(|offset| w.at(offset)), boundary);
        on.check(got, &shape, &want.unwrap().to_vec().unwrap());
    }
}

fn constant_boundaries_keep_their_bits(on: &Target) {
    let doubles =
        [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1.0 + f64::EPSILON, f64::from_bits(1)];
    let border = (doubles, f32::from_bits(1), i64::MIN, u64::MAX);
    let inside = vector(&[([0.0; 5], 0.0, 0, 0)]);
    let got = on.eval(inside.stencil(|w| w.at([1]), Boundary::Constant(border)))[0];
    assert_eq!(got.0.map(f64::to_bits), doubles.map(f64::to_bits));
    assert_eq!((got.1.to_bits(), got.2, got.3), (1, i64::MIN, u64::MAX));
}

fn windows_know_their_index(on: &Target) {
    let beside = counting([2, 2]).stencil(|w| (w.index(), w.get([0, 1])), Boundary::Wrap);
    on.check(
        beside,
        &[2, 2],
        &[([0, 0], Some(1)), ([0, 1], None), ([1, 0], Some(3)), ([1, 1], None)],
    );
    let flags = vector(&[true, false, false]);
    let both = stencil2(
        |a, b| (a.at([1]), b.at([1])),
        Boundary::Mirror,
        counting([3]),
        Boundary::Constant(true),
        flags,
    );
    on.check(both, &[3], &[(1, false), (2, false), (1, true)]);
}

fn thirty_chained_stencils(on: &Target) {
    let chain = |steps| {
        (0..steps).fold(counting([9]), |xs, _| {
            xs.stencil(|w| w.at([-1]) + w.at([0]) + w.at([1]), Boundary::Wrap)
        })
    };
    let step =
        |xs: Vec<i64>, _| (0..9).map(|i| xs[(i + 8) % 9] + xs[i] + xs[(i + 1) % 9]).collect();
    on.check(chain(30), &[9], &(0..30).fold((0..9).collect(), step));
    let [short, long] =
        [30, 60].map(|steps| explain(chain(steps)).unwrap().to_string().lines().count());
    assert!(long < short * 22 / 10 && short < 4000, "{short} and {long} lines");
}

fn operations_along_each_axis(on: &Target) {
    let swapped = [0, 15, 5, 20, 10, 25].map(|first| first as i64);
    let want: Vec<i64> = (0..5).flat_map(|k| swapped.map(|x| x + k)).collect();
    on.check(counting([2, 3, 5]).swap_axes(0, 2), &[5, 3, 2], &want);
    let m = counting([2, 3]);
    on.check(m.take(2), &[2, 2], &[0, 1, 3, 4]);
    on.check(m.take(7), &[2, 3], &[0, 1, 2, 3, 4, 5]);
    on.check(m.skip(1), &[2, 2], &[1, 2, 4, 5]);
    on.check(m.skip(7), &[2, 0], &[]);
    on.check(m.step_by(1, 2), &[2, 2], &[0, 2, 3, 5]);
    on.check(m.step_by(0, 1 << 62), &[1, 3], &[0, 1, 2]);
    on.check(m.reverse(1).reverse(0), &[2, 3], &[5, 4, 3, 2, 1, 0]);
    on.check(m.rotate_left(1, 7), &[2, 3], &[1, 2, 0, 4, 5, 3]);
    on.check(m.rotate_right(1, 3).rotate_right(0, 1), &[2, 3], &[3, 4, 5, 0, 1, 2]);
    on.check(counting([0]).rotate_left(0, 2), &[0], &[]);
    on.check(m.gather_axis(0, vector(&[1u8, 1, 0])), &[3, 3], &[3, 4, 5, 3, 4, 5, 0, 1, 2]);
    on.check(concat(1, m.take(1), concat(1, m.take(0), &m)), &[2, 4], &[0, 0, 1, 2, 3, 3, 4, 5]);
    on.check(counting([2, 3, 2]).fold_axis(|a, b| a.max(b), 3, 1), &[2, 2], &[4, 5, 10, 11]);
}

fn take_and_skip_clamp_their_count(on: &Target) {
    on.check(counting([3]).take(usize::MAX), &[3], &[0, 1, 2]);
    on.check(counting([3]).skip(usize::MAX), &[0], &[]);
}

#[rustfmt::skip]
fn bad_axes_and_counts_are_errors(on: &Target) {
    let (m, shape, less) = (counting([2, 3]), ErrorKind::Shape, Size::new(0) - 1);
    on.fails(m.take(&less), shape, "the count -1 is negative in take");
    on.fails(m.step_by(0, 0), shape, "the step 0 is not positive in step_by");
    on.fails(m.reverse(2), shape, "an array of rank 2 has no axis 2 in reverse");
    on.fails(m.fold_axis(Exp::max, 0, 5), shape, "an array of rank 2 has no axis 5 in fold_axis");
    on.fails(concat(0, &m, m.transpose()), shape, "shapes [2, 3] and [3, 2] differ outside axis 0 in concat");
    on.fails(m.gather_axis(1, vector(&[3])), ErrorKind::OutOfBounds, "index 3 is outside extent 3 in gather_axis");
    on.fails(m.take(0).argmax(), ErrorKind::Empty, "shape [2, 0] leaves nothing to fold in argmax");
    on.fails(m.take(0).minimum_all(), ErrorKind::Empty, "shape [2, 0] leaves nothing to fold in minimum_all");
}
