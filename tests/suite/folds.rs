//! Tests folds in every kernel variant, at lengths around each level of their reduction trees.

use accel::*;

use crate::arrays::{counting, vector};
use crate::compiler_output::kernel_source;
use crate::harness::{Suite, Target, assert_same, tests};
use crate::sorts::manual_matrix;

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        results_from_accelerates_manual,
        partial_warps_and_blocks,
        operand_order_in_vectors,
        operand_order_in_rows,
        the_seed_enters_once,
        empty_rows,
        the_operator_never_sees_padding,
        swapped_fields_are_not_duplicated,
        wide_elements,
        sibling_folds_and_maps_fuse_correctly,
        many_rows,
        long_rows_that_overlap,
        means_any_and_all,
        extremes_and_their_indices,
        argmin_and_argmax_of_computed_zeros_and_nans,
        floats_repeat_their_bits,
    );
    tests!(suite.on_gpu: a_sum_past_32_bits, sums_are_trees);
    tests!(suite.plain: the_interpreter_sums_as_a_tree, argmin_of_distances_needs_no_bit_comparison);
}

/// An affine function `x -> a * x + b`. Composition is associative and does not commute.
pub type Affine = (u32, u32);

pub fn compose((a, b): ExpOf<Affine>, (c, d): ExpOf<Affine>) -> ExpOf<Affine> {
    (a * c, b * c + d)
}

pub fn compose_on_host((a, b): Affine, (c, d): Affine) -> Affine {
    (a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d))
}

/// Random affine functions. Their slopes are odd, and so invertible, which makes a composition
/// depend on every operand.
pub fn affines(n: usize) -> Vec<Affine> {
    let mut random = fastrand::Rng::with_seed(n as u64);
    (0..n).map(|_| (random.u32(..) | 1, random.u32(..))).collect()
}

/// Lengths around each level of the tree of a fold of 4-byte elements.
pub fn tree_edges(on: &Target) -> Vec<usize> {
    let tuning = on.tuning;
    let (tile, fan_in) = (tuning.fold_tile_bytes / 4, tuning.fan_in as usize);
    let (block, iterations) = (tile * tuning.threads as usize, tuning.iterations as usize);
    let mut edges =
        vec![tile, 4 * tile, 8 * tile, 32 * tile, 32 * tile * iterations, block, block * fan_in];
    edges.push(block * iterations * tuning.busy_blocks as usize);
    if !on.is_gpu {
        edges.extend([2, 3].map(|levels| block * iterations * fan_in.pow(levels)));
        edges.push(tuning.narrow_limit as usize);
    }
    edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]).collect()
}

fn results_from_accelerates_manual(on: &Target) {
    on.check(counting([5, 10]).fold(|a, b| a + b, 42), &[5], &[87, 187, 287, 387, 487]);
    on.check(counting([5, 10]).cast::<f32>().fold_all(|a, b| a + b, 0.0), &[], &[1225.0]);
    let segments =
        vector(&[-2i64, 1, -3, 4, -1, 2, 1, -5, 4, 0]).map(|x| (x.max(0), x.max(0), x.max(0), x));
    let best = segments.fold1(|(b1, p1, s1, t1), (b2, p2, s2, t2)| {
        (b1.max(b2).max(s1 + p2), p1.max(t1 + p2), s2.max(s1 + t2), t1 + t2)
    });
    on.check(best.map(|fields| fields.0), &[], &[6]);
    on.check(manual_matrix().all(|x| (x % 2).eq(0)), &[4], &[false, false, true, false]);
    on.check(manual_matrix().any(|x| (x % 2).eq(0)), &[4], &[true, true, true, false]);
    on.check(counting([2, 5]).product(), &[2], &[0, 15120]);
}

fn partial_warps_and_blocks(on: &Target) {
    let total = on.run1(|xs: Acc<i32, Dim1>| xs.sum()).unwrap();
    for n in (0..=1100).chain(tree_edges(on)) {
        assert_eq!(total.call(Vector::from(vec![1; n])).unwrap().item().unwrap(), n as i32);
    }
}

fn operand_order_in_vectors(on: &Target) {
    let folds =
        on.run1(|xs: Acc<Affine, Dim1>| (xs.fold(compose, (3, 5)), xs.fold1(compose))).unwrap();
    for n in tree_edges(on) {
        let xs = affines(n);
        let (seeded, unseeded) = folds.call(Vector::from(xs.clone())).unwrap();
        let want = xs.into_iter().reduce(compose_on_host).unwrap();
        assert_eq!(unseeded.item().unwrap(), want, "length {n}");
        assert_eq!(seeded.item().unwrap(), compose_on_host((3, 5), want), "length {n}");
    }
}

fn operand_order_in_rows(on: &Target) {
    let rows = on.run1(|xs: Acc<Affine, Dim3>| xs.fold(compose, (3, 5))).unwrap();
    let all = on.run1(|xs: Acc<Affine, Dim3>| xs.fold_all(compose, (3, 5))).unwrap();
    let lengths = tree_edges(on).into_iter().filter(|&length| length < 10_000).chain([1, 2]);
    for (length, height) in lengths.zip([1, 2, 13].into_iter().cycle()) {
        let xs = affines(3 * height * length);
        let fold = |row: &[Affine]| row.iter().copied().fold((3, 5), compose_on_host);
        let array = Array::from_vec([3, height, length], xs.clone()).unwrap();
        let want: Vec<Affine> = xs.chunks(length).map(fold).collect();
        assert_same(&rows.call(&array).unwrap().to_vec().unwrap(), &want);
        assert_eq!(all.call(&array).unwrap().item().unwrap(), fold(&xs));
    }
}

fn the_seed_enters_once(on: &Target) {
    on.check(fill([100_000], 1).fold(|a, b| a + b, 10), &[], &[100_010]);
    on.check(counting([2, 3]).fold(|a, b| a + b, counting([5]).sum()), &[2], &[13, 22]);
    on.check(unit(4).fold_all(|a, b| a - b, 10), &[], &[6]);
}

fn empty_rows(on: &Target) {
    on.check(counting([0, 1]).fold(|a, b| a + b, 7), &[0], &[]);
    on.check(counting([2, 0]).fold(|a, b| a + b, 7), &[2], &[7, 7]);
    on.check(counting([0]).fold(|a, b| a + b, 7), &[], &[7]);
    on.check(counting([3, 0, 2]).fold_all(|a, b| a + b, 7), &[], &[7]);
    on.check(counting([0, 0]).fold1(|a, b| a + b), &[0], &[]);
}

fn the_operator_never_sees_padding(on: &Target) {
    // Each value is a range of positions. The operator divides by zero unless its operands are
    // adjacent ranges.
    let join = |(a, b): ExpOf<(i32, i32)>, (c, d): ExpOf<(i32, i32)>| {
        (a, d / (a.lt(b) & b.eq(c) & c.lt(d)).cast::<i32>())
    };
    let runs = |n: Acc<i64, Dim0>| iota(n).cast::<i32>().map(|i| (i, i + 1)).fold1(join);
    let runs = on.run1(runs).unwrap();
    for n in tree_edges(on) {
        assert_eq!(runs.call(n as i64).unwrap().item().unwrap(), (0, n as i32));
    }
}

fn swapped_fields_are_not_duplicated(on: &Target) {
    // Each element says whether to swap, and then adds to both fields.
    let apply = |(s, a, b): ExpOf<(bool, i32, i32)>, (t, c, d): ExpOf<(bool, i32, i32)>| {
        let (a, b) = select(t, (b, a), (a, b));
        (s ^ t, a + c, b + d)
    };
    on.check(fill([1001], (true, 0, 0)).fold(apply, (false, 1, 2)), &[], &[(true, 2, 1)]);
}

fn wide_elements(on: &Target) {
    let wide =
        vector(&[[1i64; 32]; 500]).fold1(|a, b| std::array::from_fn::<_, 32, _>(|k| a[k] + b[k]));
    on.check(wide, &[], &[[500; 32]]);
    let mixed =
        vector(&vec![(1u8, 1.0f64, 1u16); 70_000]).fold1(|a, b| (a.0 + b.0, a.1 + b.1, a.2 + b.2));
    on.check(mixed, &[], &[(70_000u32 as u8, 70_000.0, 70_000u32 as u16)]);
}

fn sibling_folds_and_maps_fuse_correctly(on: &Target) {
    let all = |m: Acc<i64, Dim2>| {
        let doubled = &m * 2;
        (doubled.sum() + m.fold(Exp::max, 0), doubled, m.transpose().sum())
    };
    let all = on.run1(all).unwrap();
    for [height, width] in [[5, 3], [3, 41], [2, 5001]] {
        let m = Array::from_fn([height, width], |[i, j]| (i * width + j) as i64).unwrap();
        let (rows, doubled, columns) = all.call(&m).unwrap();
        let items = m.as_slice().unwrap();
        let want: Vec<i64> =
            items.chunks(width).map(|r| 2 * r.iter().sum::<i64>() + r[width - 1]).collect();
        assert_same(rows.as_slice().unwrap(), &want);
        assert_same(doubled.as_slice().unwrap(), &items.iter().map(|x| 2 * x).collect::<Vec<_>>());
        let want: Vec<i64> = (0..width).map(|j| items[j..].iter().step_by(width).sum()).collect();
        assert_same(columns.as_slice().unwrap(), &want);
    }
}

fn extremes_and_their_indices(on: &Target) {
    let all = |xs: Acc<f32, Dim1>| zip4(xs.minimum(), xs.maximum(), xs.argmin(), xs.argmax());
    let all = on.run1(all).unwrap();
    let of =
        |xs: &[f32]| format!("{:?}", all.call(Vector::from(xs.to_vec())).unwrap().item().unwrap());
    assert_eq!(of(&[1.0, f32::NAN, 3.0]), "(NaN, NaN, 1, 1)");
    assert_eq!(of(&[f32::INFINITY, -f32::INFINITY, -f32::NAN, f32::NAN]), "(NaN, NaN, 2, 2)");
    assert_eq!(of(&[0.0, -0.0, 0.0, -0.0]), "(-0.0, 0.0, 1, 0)");
    let sawtooth: Vec<f32> = (0..30_000).map(|i| ((i + 5) % 7001) as f32 - 9.0).collect();
    assert_eq!(of(&sawtooth), "(-9.0, 6991.0, 6996, 6995)");
    let ints =
        vector(&[(3, 0, true), (i64::MIN, u8::MAX, false), (i64::MAX, u8::MAX, true)]).unzip();
    on.check(
        zip4(ints.0.argmin(), ints.0.argmax(), ints.1.argmax(), ints.2.argmin()),
        &[],
        &[(1, 2, 1, 1)],
    );
}

/// The first six formulas never give -0, so the compiler may compare their results as plain
/// numbers. The others look similar but can give -0.
fn argmin_and_argmax_of_computed_zeros_and_nans(on: &Target) {
    let forms: [fn(Exp<f32>) -> Exp<f32>; 13] = [
        |x| x.abs(),
        |x| x * x - 1.0,
        |x| (x.powi(2) + x).sqrt(),
        |x| x + 0.0,
        |x| select(x.lt(0.0), x.abs(), 0.0),
        |x| x.cast::<i32>().cast(),
        |x| x * x.abs(),
        |x| x.powi(3),
        |x| x + x,
        |x| x - x.abs(),
        |x| x.sqrt(),
        |x| select(x.lt(0.0), x.abs() * 0.0, -0.0),
        |x| (x.cast::<f64>() * 1e-30 + 0.0).cast(),
    ];
    let odd = [f32::NAN, -f32::INFINITY, -1.0, -1e-30, -0.0, 0.0, 1e-30, 1.0, f32::INFINITY];
    let triples = (0..729).flat_map(|k| [k / 81, k / 9 % 9, k % 9]).map(|k| odd[k]);
    let m = vector(&Vec::from_iter(triples)).reshape([729, 3]);
    let first = |row: &[f32], order: fn(&f32, &f32) -> std::cmp::Ordering| {
        let best = (0..3).min_by(|&a, &b| order(&row[a], &row[b]));
        row.iter().position(|x| x.is_nan()).or(best).unwrap() as i64
    };
    let arrays = forms.map(|form| m.map(form));
    let (xs, places) = (arrays.clone(), arrays.map(|xs| zip(xs.argmin(), xs.argmax())));
    let (xs, places) = on.run((xs, places)).unwrap();
    for (xs, places) in xs.iter().zip(places) {
        let rows = xs.as_slice().unwrap().chunks(3);
        let want = rows.map(|row| (first(row, f32::total_cmp), first(row, |a, b| b.total_cmp(a))));
        assert_same(&places.to_vec().unwrap(), &Vec::from_iter(want));
    }
}

fn argmin_of_distances_needs_no_bit_comparison() {
    let xs = vector(&[1.0f32, 2.0]);
    let uses_bits = |xs: Acc<f32, Dim1>| kernel_source(xs.argmin()).contains("to_bits");
    assert!(uses_bits(&xs - 1.5));
    assert!(!uses_bits((&xs - 1.5).abs() + 2.0 * &xs));
}

fn long_rows_that_overlap(on: &Target) {
    let len = if on.is_gpu { 1_000_003 } else { 5003 };
    let item = |i: usize| (i * i % 101) as i64;
    let xs = vector(&Vec::from_iter((0..len + 7).map(item)));
    let lagged = generate([7, len], |[lag, i]| xs.at([i + lag]) * xs.at([i])).sum();
    let want = (0..7).map(|lag| (0..len).map(|i| item(i + lag) * item(i)).sum::<i64>());
    on.check(lagged, &[7], &Vec::from_iter(want));
}

fn many_rows(on: &Target) {
    on.check(counting([600_000, 1]).sum(), &[600_000], &(0..600_000).collect::<Vec<_>>());
}

fn floats_repeat_their_bits(on: &Target) {
    let (n, runs) = if on.is_gpu { (10_000_019, 50) } else { (20_011, 2) };
    let xs: Vector<f32> = (0..n).map(|i| 0.1 + (i % 7) as f32).collect();
    let total = || on.eval(sum(&xs))[0];
    let (first, exact) =
        (total(), xs.as_slice().unwrap().iter().map(|&x| f64::from(x)).sum::<f64>());
    assert!((f64::from(first) / exact - 1.0).abs() < 1e-6, "{first} is far from {exact}");
    assert!((0..runs).all(|_| total().to_bits() == first.to_bits()));
}

fn a_sum_past_32_bits(on: &Target) {
    on.check(fill([(1 << 32) + 5], 1i64).sum(), &[], &[4_294_967_301]);
}

fn sums_are_trees(on: &Target) {
    on.check(fill([1 << 25], 1.0f32).sum(), &[], &[(1 << 25) as f32]);
}

fn the_interpreter_sums_as_a_tree() {
    // Added one by one, every 1 would be lost beside the first element.
    let xs = iota(1 << 12).map(|i| select(i.eq(0), (1 << 24) as f32, 1.0));
    assert!(
        Interpreter.run(xs.sum()).unwrap().item().unwrap() >= ((1 << 24) + (1 << 12) - 2) as f32
    );
}

fn means_any_and_all(on: &Target) {
    let m = iota(6).reshape([2, 3]);
    on.check(m.cast::<f64>().mean(), &[2], &[1.0, 4.0]);
    on.check(m.cast::<f32>().mean_all(), &[], &[2.5]);
    on.check(unit(3.0f32).mean_all(), &[], &[3.0]);
    assert!(on.eval(fill([0], 1.0f32).mean())[0].is_nan());
    // The sum of these elements overflows `f16`.
    on.check(fill([70], 1000.0f32).cast::<half::f16>().mean().cast::<f32>(), &[], &[1000.0]);
    let tests = |m: &Acc<i64, Dim2>| {
        zip3(m.any_all(|x| x.eq(5)), m.all_all(|x| x.lt(5)), m.all_all(|x| x.ge(0)))
    };
    on.check(tests(&m), &[], &[(true, false, true)]);
    on.check(tests(&m.take(0)), &[], &[(false, true, true)]);
}
