//! Tests the kernel variants that only large launches get against the interpreter, each around the
//! shapes at which it is chosen.

use std::fmt::Debug;

use accel::*;

use crate::folds::{Affine, compose};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.compiled:
        row_folds,
        column_folds,
        folds_that_share_their_reads,
        row_scans,
        rows_in_registers,
        short_folds_in_their_consumers,
        stencils,
        chains_of_stencils,
        transposes,
        broadcasts_and_unaligned_slices,
        segments_of_any_length,
        few_bins,
        filters,
    );
}

/// Scrambled bits, held by the host.
fn noise<T: Int, S: Extents>(shape: S) -> Acc<T, S::Dim> {
    let count = shape.as_ref().iter().product::<usize>();
    let bits = iota(count).map(|i| (((i + 1) * 0x2545_f491_4f6c_dd1d) >> 29).cast::<T>());
    use_(Interpreter.run(bits).unwrap().reshape(shape).unwrap())
}

/// Elements whose operator does not commute.
fn affine<S: Extents>(shape: S) -> Acc<Affine, S::Dim> {
    noise::<u32, _>(shape).map(|x| ((x | 1).cast(), (x >> 7).cast()))
}

#[track_caller]
fn agrees<T: Elt + PartialEq + Debug, D: Dim>(on: &Target, xs: Acc<T, D>) {
    let (got, want) = (on.run(&xs).unwrap(), Interpreter.run(&xs).unwrap());
    assert_eq!(got.shape().as_ref(), want.shape().as_ref());
    let (got, shape) = (got.to_vec().unwrap(), want.shape());
    let wrong = got.iter().zip(want.to_vec().unwrap()).position(|(got, want)| *got != want);
    assert_eq!(wrong, None, "in shape {:?} at {}", shape.as_ref(), std::panic::Location::caller());
}

/// Shapes just big enough to count as large launches. A real GPU takes many widths, and the other
/// targets only the `few`.
fn shapes(on: &Target, few: &[usize]) -> Vec<[usize; 2]> {
    let many = [1, 2, 3, 5, 8, 12, 16, 17, 33, 100, 257, 1000, 1024, 4096, 4099, 9000, 40_000];
    let widths = if on.is_gpu { &many[..] } else { few };
    widths.iter().map(|&width| [(2 * on.tuning.large as usize / width) | 9, width]).collect()
}

fn row_folds(on: &Target) {
    for shape in shapes(on, &[3, 17, 600]) {
        agrees(on, noise::<u8, _>(shape).sum());
        agrees(on, affine(shape).fold(compose, (3, 5)));
    }
    shapes(on, &[1, 16, 100])
        .into_iter()
        .for_each(|shape| agrees(on, noise::<i32, _>(shape).argmax()));
}

fn column_folds(on: &Target) {
    for [rows, width] in shapes(on, &[3, 40]) {
        agrees(
            on,
            noise::<i32, _>([rows * if on.is_gpu { 3 } else { 20 }, width]).transpose().sum(),
        );
        agrees(on, affine([rows, width]).transpose().fold1(compose));
    }
    let rows = on.tuning.large as usize / 10;
    agrees(on, noise::<u8, _>([3, rows, 24]).fold_axis(|a, b| a ^ b, 1, 1));
    agrees(on, noise::<i64, _>([5, rows, 3]).fold_axis(|a, b| a + b, 1, 0));
}

fn folds_that_share_their_reads(on: &Target) {
    for n in [on.tuning.threads as usize + 4, on.tuning.threads as usize + 9] {
        let xs = noise::<u32, _>([n]);
        let pairs = generate([n, n], |[i, j]| (xs.at([i]) | 1, xs.at([j])));
        agrees(on, pairs.map(|(a, b)| a * b).sum());
        agrees(on, pairs.map(|(a, b)| (a.cast(), b.cast())).fold1(compose));
    }
}

fn row_scans(on: &Target) {
    for shape in shapes(on, &[3, 19, 701]) {
        agrees(on, affine(shape).prescanl(compose, (3, 5)));
        agrees(on, noise::<u8, _>(shape).scanr1(|a, b| a + b));
    }
    // Rows that start at every offset within a tile.
    for shape in shapes(on, &[37, 129, 531]) {
        agrees(on, noise::<u8, _>(shape).scanl1(|a, b| a + b));
        let (scanned, totals) =
            noise::<u16, _>(shape).scanl_total(|a, b| cond(b.gt(9), || a, || b), 77);
        agrees(on, scanned);
        agrees(on, totals);
    }
    for shape in shapes(on, &[2, 20]) {
        agrees(on, noise::<i32, _>(shape).scanl_total(|a, b| a + b, 1).1);
    }
}

fn rows_in_registers(on: &Target) {
    for shape in shapes(on, &[5, 24, 300, 2100]) {
        let (m, broadcast) =
            (noise::<i32, _>(shape), |xs: Acc<i32, Dim1>| xs.replicate(1, shape[1]));
        let broadcast_to_extent = |xs: Acc<i32, Dim1>| xs.replicate(1, m.extent(1));
        let e = (&m - broadcast_to_extent(m.maximum())).map(|e| (0..30).fold(e, |e, _| e * e + 1));
        agrees(on, &e ^ broadcast_to_extent(e.sum()));
        let first = affine(shape).fold1(compose).map(|(a, b)| (a + b).cast::<i32>());
        agrees(on, (&m * broadcast(first)).sum());
    }
}

fn short_folds_in_their_consumers(on: &Target) {
    let points = noise::<i32, _>([on.tuning.large as usize + 3]);
    for count in [1, 7, 19] {
        let centres = noise::<i32, _>([count]).reverse(0).compute();
        let gaps =
            generate([points.len(), centres.len()], |[i, c]| points.at([i]) ^ centres.at([c]));
        agrees(on, reduce_by_index(|a, b| a + b, 0, count, gaps.argmin(), &points));
        agrees(on, gaps.sum().scanl1(|a, b| a ^ b));
    }
    agrees(on, affine([on.tuning.large as usize + 1, 3]).fold1(compose).fold1(compose));
    agrees(on, noise::<i32, _>([3, 0]).sum().sum());
}

fn star<T: Int>(m: Acc<T, Dim2>, boundary: Boundary<T>) -> Acc<T, Dim2> {
    m.stencil(|w| (w.at([-1, 0]) ^ w.at([0, 2])) + w.at([1, -1]) + w.at([0, 0]), boundary)
}

fn stencils(on: &Target) {
    let boundaries = [Boundary::Clamp, Boundary::Mirror, Boundary::Wrap, Boundary::Constant(7)];
    let side = (on.tuning.large as usize).isqrt().next_multiple_of(4) + 36;
    for (boundary, width) in boundaries.into_iter().zip([side, side + 1, side + 2, 4]) {
        agrees(on, star(noise::<i32, _>([side * side / width, width]), boundary));
    }
    agrees(on, star(noise::<u8, _>([side, side + 3]), Boundary::Constant(1)));
    let step = |w: Window<i32, Dim3>| w.at([1, 0, 0]) - w.at([0, -1, 0]) * w.at([0, 0, 1]);
    agrees(on, noise::<i32, _>([18, 19, side]).stencil(step, Boundary::Clamp));
    let m = noise::<i32, _>([side, side]);
    let by_hand = |[i, j]: [Exp<i64>; 2], x| {
        cond(i.gt(0) & j.ne(m.extent(1) - 1), || m.at([i - 1, j + 1]), || x)
    };
    agrees(on, m.imap(by_hand));
    agrees(on, star(m.clone(), Boundary::Clamp).sum_all());
}

fn chains_of_stencils(on: &Target) {
    let side = (on.tuning.large as usize).isqrt().next_multiple_of(4) + 52;
    for shape in [[side, side], [side + 1, side + 3], [side * side / 3, 3]] {
        let first = star(noise::<i32, _>(shape), Boundary::Mirror);
        agrees(on, star(star(first, Boundary::Clamp), Boundary::Wrap));
    }
    agrees(on, star(star(noise::<i32, _>([side, side]), Boundary::Clamp), Boundary::Constant(3)));
    let smooth = |xs: Acc<i32, Dim1>| {
        xs.stencil(|w| w.at([-1]) * 3 + w.at([0]) - w.at([2]), Boundary::Clamp)
    };
    agrees(on, smooth(smooth(noise([side * side + 1]))));
}

fn transposes(on: &Target) {
    for shape in shapes(on, &[3, 70]) {
        agrees(on, noise::<i32, _>(shape).transpose());
        let pairs = noise::<i64, _>([shape[1], shape[0]]).map(|x| (x, x.cast::<u8>())).compute();
        agrees(on, pairs.transpose().zip(noise::<u16, _>(shape)));
    }
    let side = (on.tuning.large as usize).isqrt().next_multiple_of(64);
    agrees(on, noise::<u8, _>([side, 2 * side]).transpose());
    agrees(on, noise::<i32, _>([side, side]).transpose() + noise::<i32, _>([side, side]));
    let block = noise::<i32, _>([7, side / 4 + 1, side / 2 + 1, 3]);
    [(0, 3), (1, 2)].into_iter().for_each(|(a, b)| agrees(on, block.swap_axes(a, b)));
}

fn broadcasts_and_unaligned_slices(on: &Target) {
    for shape @ [rows, width] in shapes(on, &[7, 24]) {
        let (row, column) = (noise::<u8, _>([width]), noise::<u8, _>([rows]));
        agrees(on, noise::<u8, _>(shape) + row.replicate(0, rows) * column.replicate(1, width));
    }
    let len = on.tuning.large as usize + 40;
    for start in 1..=4 {
        agrees(on, noise::<u8, _>([len]).slice(0, start..).reverse(0));
        agrees(on, noise::<u16, _>([len]).update(0, start, noise::<u16, _>([len - 9]).reverse(0)));
        agrees(
            on,
            noise::<u8, _>([len]).update(0, start, noise::<u8, _>([len]).slice(0, start + 5..)),
        );
        agrees(on, noise::<u32, _>([len]).update(0, start, noise::<u32, _>([len - 7])));
    }
}

fn segments_of_any_length(on: &Target) {
    let (mut random, most) = (fastrand::Rng::with_seed(5), 8 * on.tuning.large as usize);
    // Runs of short segments, of empty ones and of middling ones, and one that spans many blocks.
    let mut lengths: Vec<usize> = Vec::new();
    for (count, longest) in [(most / 8, 6), (most / 4, 0), (most / 100, 150), (1, 0), (9, most / 4)]
    {
        lengths.extend((0..count).map(|_| random.usize(0..=longest)));
        lengths.push(random.usize(most / 2..most));
    }
    let ends =
        lengths.iter().scan(5, |end, length| Some(std::mem::replace(end, *end + length) as i32));
    let (offsets, len) = (Vector::from_iter(ends), lengths.iter().sum::<usize>());
    agrees(on, affine([len]).fold_seg(compose, (3, 5), Segments::offsets(&offsets)));
    let sums = noise::<u8, _>([2, len]).fold_seg(|a, b| a + b, 1, Segments::offsets(&offsets));
    agrees(on, sums);
}

fn few_bins(on: &Target) {
    let xs = noise::<u32, _>([3 * on.tuning.large as usize + 1]);
    for bins in [1, 5, 16] {
        // The last bin stays empty, and some points are dropped.
        let keys = xs.map(|x| (x % 7).ne(0).then_some((x >> 3) % bins));
        let sum = |a: ExpOf<(f32, i32)>, b: ExpOf<(f32, i32)>| (a.0 + b.0, a.1 + b.1);
        let pairs = xs.map(|x| ((x % 4).cast::<f32>(), 1i32));
        agrees(on, reduce_by_index(sum, (0.5, 2), bins as usize + 1, &keys, pairs));
        agrees(on, reduce_by_index(|a, b| a * b, 3, bins as usize + 1, &keys, &xs | 1));
    }
    agrees(on, reduce_by_index(|a, b| a + b, 1, 9, &xs % 9, xs.map(|_| -3i64)));
}

fn filters(on: &Target) {
    let block = on.tuning.register_bytes / 4 * 2 * on.tuning.threads as usize;
    for len in [8 * block - 1, 8 * block, 40 * block + 33] {
        agrees(on, noise::<u8, _>([len]).filter(|x| x.gt(99)));
        agrees(on, noise::<u16, _>([len]).slice(0, 1..).filter(|x| x.gt(65_000)));
        agrees(
            on,
            noise::<u8, _>([len / 7, 7]).map(|x| (x, !x)).compute().filter(|(x, _)| x.ne(0)),
        );
        agrees(on, affine([len / 3, 3]).filter(|(a, _)| (a % 3).eq(0)));
    }
}
