//! Tests each kind of fusion on programs that are not among the benchmarks. Some tests count the
//! kernels, and the others check the results.

use accel::*;

use crate::arrays::vector;
use crate::compiler_output::{floats, kernel_count, kernel_source};
use crate::folds::{affines, compose, compose_on_host};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain:
        filters_fuse_into_folds_and_scatters,
        a_row_stays_in_registers,
        stencils_fuse_into_stencils,
        short_folds_fuse_into_their_consumers,
        maps_fuse_around_a_segmented_fold,
        no_kernel_divides_by_an_extent,
        an_invariant_with_several_loads_is_materialised,
    );
    tests!(suite.everywhere: maps_overwrite_dead_arrays, fused_filters_keep_their_meaning, fused_kernels_report_failures);
}

fn filters_fuse_into_folds_and_scatters() {
    let (xs, m) = (floats([1000]), floats([30, 40]));
    let large = xs.filter(|x| x.gt(0.5));
    assert_eq!(kernel_count(large.ln().sum()), 1);
    assert_eq!(kernel_count((large.minimum(), large.cast::<i64>().sum() / large.len())), 1);
    assert_eq!(kernel_count(m.filter(|x| x.lt(2.0)).fold(|a, b| a * 2.0 + b, 0.0)), 1);
    // The extra kernel fills the bins with their seed.
    assert_eq!(kernel_count(large.cast::<i32>().histogram(8)), 2);
    // These programs need each kept element's position, or the filtered array itself, so the filter
    // cannot fuse.
    assert_eq!(kernel_count(large.argmax()), 2);
    assert_eq!(kernel_count((&large, large.sum())), 2);
}

fn normalised(shape: [usize; 2]) -> Acc<f32, Dim2> {
    let (m, gain) = (floats(shape), floats([shape[1]]));
    let broadcast = |xs: Acc<f32, Dim1>| xs.replicate(1, m.extent(1));
    let centred = &m - broadcast(m.sum() / shape[1] as f32);
    let scale = broadcast((&centred * &centred).sum().map(|x| (x + 1e-5).rsqrt()));
    centred * scale * gain.replicate(0, m.extent(0))
}

fn a_row_stays_in_registers() {
    for width in [1, 7, 768, 5000] {
        assert_eq!(kernel_count(normalised([50, width])), 1);
    }
    assert_eq!(kernel_count(normalised([2, 100_000])), 3);
    let m = floats([500, 256]);
    let shifted = &m - m.maximum().replicate(1, m.extent(1));
    assert_eq!(kernel_count(shifted.exp().sum().ln()), 1);
    // Each element is loaded once, and the costly part computed once.
    let weights = shifted.exp().ln_1p();
    let text = kernel_source(&weights / weights.sum().replicate(1, m.extent(1)));
    assert_eq!(
        text.matches("log1pf(").count(),
        4 * text.matches("load_aligned(").count(),
        "{text}"
    );
    // A kernel that holds one row in registers does not have the sums of the columns.
    assert_eq!(kernel_count(&m - m.transpose().sum().replicate(0, m.extent(0))), 2);
}

fn stencils_fuse_into_stencils() {
    let heat = |m: Acc<f32, Dim2>| {
        m.stencil(
            |w| w.at([0, 0]) + 0.1 * (w.at([1, 0]) + w.at([0, -1]) - w.at([1, 1])),
            Boundary::Wrap,
        )
    };
    let plate = floats([1000, 1000]);
    assert_eq!(kernel_count(heat(heat(heat(plate.clone())))), 1);
    assert_eq!(kernel_count(heat(heat(plate.clone()).abs()) * &plate), 1);
    // In so narrow a matrix most points lie on the border, so the stencils are not fused.
    assert_eq!(kernel_count(heat(heat(floats([100_000, 3])))), 2);
    // Recomputing this producer for each neighbour would cost more than storing it.
    assert_eq!(kernel_count(heat((0..20).fold(plate.clone(), |m, _| m.sin()))), 2);
    let first = heat(plate);
    assert_eq!(kernel_count((&first, heat(first.clone()))), 2);
}

fn short_folds_fuse_into_their_consumers() {
    let (pixels, palette) = (floats([100_000]), floats([40]));
    let gaps =
        generate([pixels.len(), palette.len()], |[i, k]| (pixels.at([i]) - palette.at([k])).abs());
    assert_eq!(kernel_count(gaps.minimum().sum()), 1);
    assert_eq!(kernel_count(gaps.argmin().histogram(40)), 2);
    let vectors = floats([100_000, 3]);
    assert_eq!(kernel_count((&vectors * &vectors).sum().sqrt().scanl1(|a, b| a + b)), 1);
    assert_eq!(kernel_count(floats([100, 1000]).sum().maximum()), 2);
}

fn maps_fuse_around_a_segmented_fold() {
    let segments = Segments::offsets(vector(&[0, 3, 3, 9]));
    // The extra kernel validates the offsets.
    assert_eq!(
        kernel_count(floats([9]).exp().fold_seg(|a, b| a + b, 0.0, segments).ln() + floats([3])),
        2
    );
}

fn no_kernel_divides_by_an_extent() {
    for rows in [3, 30_000] {
        let cube = floats([rows, 5, 7]);
        let text =
            kernel_source(cube.reverse(1).imap(|[i, j, k], x| x + (i + j * k).cast::<f32>()));
        assert!(!text.contains(" / ") && !text.contains(" % "), "{text}");
    }
}

fn fused_filters_keep_their_meaning(on: &Target) {
    let xs = iota(1000).map(|i| i * 7 % 101 - 50);
    let (even, none) = (xs.filter(|x| (x % 2).eq(0)), xs.filter(|x| x.gt(50)));
    let want: Vec<i64> = (0..1000).map(|i| i * 7 % 101 - 50).filter(|x| x % 2 == 0).collect();
    // A map after a filter must not run on the elements that the filter drops.
    let inverses = want.iter().map(|x| 99 / (x - 1)).sum::<i64>();
    on.check(even.map(|x| 99 / (x - 1)).sum() + even.len(), &[], &[inverses + want.len() as i64]);
    on.check(none.fold(|a, b| a * b, 3) + none.len(), &[], &[3]);
    on.fails(none.minimum(), ErrorKind::Empty, "shape [0] leaves nothing to fold in minimum");
    let counts = [0, 1].map(|k| want.iter().filter(|&&x| i64::from(x < 0) == k).count() as i64);
    on.check(even.map(|x| x.lt(0).cast::<i64>()).histogram(2), &[2], &counts);
    let zero = on.eval(none.cast::<f32>().fold(|a, b| a + b, -0.0));
    assert!(zero[0] == 0.0 && zero[0].is_sign_negative());

    let items = affines(700);
    for least in [0, 1 << 20, u32::MAX] {
        let kept = items.iter().copied().filter(|item| item.1 > least);
        let fused = vector(&items).filter(|(_, b)| b.gt(use_(Scalar::new(least)).the()));
        on.check(fused.fold(compose, (3, 5)), &[], &[kept.fold((3, 5), compose_on_host)]);
    }
}

fn maps_overwrite_dead_arrays(on: &Target) {
    let (a, b) = iota(1001).map(|i| (i, 2 * i)).compute().unzip();
    let both = zip_with(|a, b| (b + 1, a, a - b), &a, b);
    on.check(both, &[1001], &Vec::from_iter((0..1001).map(|i| (2 * i + 1, i, -i))));
    on.check(&a + a.reverse(0), &[1001], &[1000; 1001]);
}

fn fused_kernels_report_failures(on: &Target) {
    for width in [4, 50_000] {
        let m = generate([2, width], |[i, _]| i);
        let sums = m.sum().replicate(1, m.extent(1));
        on.fails(&m / sums, ErrorKind::DivideByZero, "cannot divide 0 by zero in `/`");
    }
}

fn an_invariant_with_several_loads_is_materialised() {
    let (xs, ys) = (floats([1000]), floats([1000]));
    let in_loop = |fixed: Acc<f32, Dim1>| kernel_count(afor(9, |_, state| state * fixed, &xs));
    assert_eq!(in_loop(&ys * 2.0 + ys.sum()), 2);
    assert_eq!(in_loop(&xs + &ys), 2);
    assert_eq!(in_loop(ys.stencil(|w| w.at([0]) - w.at([-1]), Boundary::Wrap)), 2);
    assert_eq!(in_loop(&ys * 2.0), 1);
}
