//! Tests `amap`, `ascan` and array operations inside scalar closures against plain Rust.

use accel::*;

use crate::arrays::{counting, vector};
use crate::harness::{Suite, Target, assert_same, tests};

type S = Acc<i64, Dim0>;
type V = Acc<i64, Dim1>;
type M = Acc<i64, Dim2>;

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        groups_are_sliced_and_stacked,
        no_slices_leave_the_other_extents,
        ragged_rows_fold_scan_filter_and_sort,
        ragged_sorts_are_stable_with_or_without_padding,
        a_check_that_is_not_reached_cannot_fail,
        loops_end_for_each_slice,
        scans_collect_their_outputs,
        scalar_code_starts_array_work,
        errors_name_their_slices,
        ranks_count_within_each_level,
        products_and_transforms_are_batched,
    );
    tests!(suite.plain: invariant_work_is_done_once, explain_shows_each_level);
    tests!(suite.plain: windows_of_one_length_are_not_ragged, a_gated_loop_does_not_repeat_invariant_work);
    tests!(suite.compiled: a_branch_does_not_repeat_the_work_of_an_outer_slice);
    tests!(suite.compiled: a_ragged_view_costs_only_what_is_read);
    tests!(suite.with_cpu: only_the_form_that_runs_is_compiled);
    tests!(suite.everywhere: ragged_scans_collect_their_outputs, filters_are_folded_in_each_slice);
    tests!(suite.everywhere: a_check_may_vanish_when_its_kernel_is_compiled);
    tests!(suite.plain: a_filter_of_each_slice_fuses_into_its_folds);
    tests!(suite.everywhere: invariant_work_under_gates_is_right, ragged_shapes_are_checked_as_flat_ones);
    tests!(suite.plain: slices_of_stored_arrays_are_not_copied, only_a_gather_is_data_dependent);
}

/// Lengths with empty rows, and one that holds most of the elements.
fn lengths() -> Vec<i64> {
    (0..90).map(|k| if k == 41 { 700 } else { k * 7 % 11 % 6 }).collect()
}

fn only_the_form_that_runs_is_compiled() {
    let folder = tempfile::tempdir().unwrap();
    let cpu = Cpu::builder().cache_dir(folder.path()).build().unwrap();
    // The plan has several forms of the sort, among which the sizes choose.
    let ranked = |m: M| m.amap(|row| row.sort().take(2).sum() * 7919);
    let rows = counting([3, 5]);
    assert!(explain(ranked(rows.clone())).unwrap().to_string().matches("pass ").count() > 6);
    assert_eq!(cpu.run(ranked(rows)).unwrap().to_vec().unwrap(), [7919, 11 * 7919, 21 * 7919]);
    let CacheStatistics { compilations, memory_hits, .. } = cpu.cache_statistics();
    assert!((1..=3).contains(&(compilations + memory_hits)), "{compilations} and {memory_hits}");
}

fn groups_are_sliced_and_stacked(on: &Target) {
    let (m, scales) = (counting([3, 2]), counting([3]));
    let (sums, [scaled, same]) =
        amap(|(row, scale)| (row.sum(), [&row * scale, row]), (&m, &scales));
    on.check(sums, &[3], &[1, 5, 9]);
    on.check(scaled, &[3, 2], &[0, 0, 2, 3, 8, 10]);
    on.check(same, &[3, 2], &[0, 1, 2, 3, 4, 5]);
    let mut swapped = amap(|rows| Vec::from_iter(rows.into_iter().rev()), vec![&m, &(&m + 1)]);
    on.check(swapped.remove(0), &[3, 2], &[1, 2, 3, 4, 5, 6]);
    on.check(m.amap(|_| iota(2)), &[3, 2], &[0, 1, 0, 1, 0, 1]);
    on.check(m.amap(|row| row.map(|_| ())), &[3, 2], &[(); 6]);
    on.check(scales.amap(|a| scales.amap(|b| &a * 3 + b)), &[3, 3], &Vec::from_iter(0..9));
    let uneven = "the arrays have 3 and 2 slices in amap";
    on.fails(amap(|(a, b)| a + b, (&scales, iota(2))), ErrorKind::Shape, uneven);
    let none = "there is no array to take slices of in amap";
    on.fails(amap(|_| unit(1), Vec::<V>::new()), ErrorKind::Shape, none);
}

fn no_slices_leave_the_other_extents(on: &Target) {
    let m = counting([0, 4]);
    on.check(m.amap(|row| row.skip(1)), &[0, 3], &[]);
    on.check(m.amap(|row| afor(row.sum(), |_, row| &row + row.reverse(0), &row)), &[0, 4], &[]);
    on.check(m.amap(|row| row.filter(|x| x.gt(0)).replicate(0, 2)), &[0, 2, 0], &[]);
    on.check(m.amap(|_| iota(5).filter(|x| x.gt(2))), &[0, 2], &[]);
    on.check(counting([0, 0]).amap(|row| &row - row.maximum()), &[0, 0], &[]);
    let (last, states) = m.ascan(|state, row| (row, state), iota(4));
    on.check(last, &[4], &[0, 1, 2, 3]);
    on.check(states, &[0, 4], &[]);
    on.check(m.ascan(|state, row| (state, iota(row.sum())), unit(1)).1, &[0, 0], &[]);
}

fn ragged_rows_fold_scan_filter_and_sort(on: &Target) {
    let item = |n: i64, i: i64| (i * 37 + n) % 23;
    let row = |n: &S| iota(n).map(|i| (i * 37 + n.the()) % 23);
    let check = |f: fn(V) -> V, g: fn(Vec<i64>) -> Vec<i64>| {
        let got = vector(&lengths()).amap(|n| f(row(&n)).imap(|[i], x| (i + 1) * x).sum());
        let rows = lengths().into_iter().map(|n| g((0..n).map(|i| item(n, i)).collect()));
        let want = rows.map(|row| (1..).zip(row).map(|(i, x)| i * x).sum::<i64>());
        on.check(got, &[90], &Vec::from_iter(want));
    };
    check(|xs| xs.filter(|x| x.gt(9)), |xs| xs.into_iter().filter(|&x| x > 9).collect());
    check(
        |xs| xs.sort().scanr1(|a, b| a + b),
        |mut xs| {
            xs.sort();
            (0..xs.len()).map(|i| xs[i..].iter().sum()).collect()
        },
    );

    // Adjacent ranges and overlapping ones take different forms.
    let (xs, offsets) = (counting([20]), vector(&[2i64, 5, 5, 6, 17]));
    let sums = |starts: V, ends: V| amap(|(from, to)| xs.slice(0, from..to).sum(), (starts, ends));
    on.check(sums(offsets.take(4), offsets.skip(1)), &[4], &[9, 0, 5, 121]);
    on.check(sums(offsets.take(3), offsets.skip(2)), &[3], &[9, 5, 126]);
    on.check(sums(offsets.take(0), offsets.skip(1).take(0)), &[0], &[]);
    let windows = iota(3).amap(|i| xs.slice(0, &i * 2..&i * 2 + 2));
    on.check(windows, &[3, 2], &[0, 1, 2, 3, 4, 5]);
}

fn filters_are_folded_in_each_slice(on: &Target) {
    let rows = vector(&[4i64, 1, 6, 3, 5, 7, 9, 2, 8]).reshape([3, 3]);
    let even = |row: V| row.filter(|x| (x % 2).eq(0));
    let summary = |row: V| {
        let kept = even(row);
        kept.fold(|_, last| last, -1) * 1000 + kept.sum() * 10 + unit(kept.len())
    };
    on.check(rows.amap(summary), &[3], &[6102, -1000, 8102]);
    on.check(iota(5).amap(|n| summary(iota(n))), &[5], &[-1000, 1, 1, 2022, 2022]);
    let counts = rows.amap(|row| (even(row) / 4).histogram(3).cast::<i64>());
    on.check(counts, &[3, 3], &[0, 2, 0, 0, 0, 0, 1, 0, 1]);

    // The padding of an empty row is never used as its maximum.
    let table = counting([9]);
    let greatest = |row: V| table.index_axis(0, even(row).maximum());
    for program in [rows.amap(greatest), rows.amap(|row| iota(even(row).maximum()).sum())] {
        let error = on.run(program).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Empty && error.to_string().contains("slice 1"),
            "{error}"
        );
    }
    let guarded = |row: V| acond(row.sum().ne(15), || greatest(row.clone()), || unit(0i64));
    on.check(rows.amap(guarded), &[3], &[6, 0, 8]);
}

fn a_check_may_vanish_when_its_kernel_is_compiled(on: &Target) {
    let rows = |n: S| iota(2).ascan(|state: S, j| (state, iota(j * &n + 2)), unit(0i64)).1;
    on.check(vector(&[0i64, 0]).amap(rows), &[2, 2, 2], &[0, 1].repeat(4));
    assert_eq!(on.run(iota(2).amap(|n| rows(n).sum_all())).unwrap_err().kind(), ErrorKind::Shape);
}

fn a_filter_of_each_slice_fuses_into_its_folds() {
    let means = counting([8, 8]).amap(|row| row.cast::<f32>().filter(|x| x.gt(3.0)).mean());
    let plan = explain(means).unwrap().to_string();
    assert_eq!(plan.lines().filter(|line| line.starts_with("pass ")).count(), 1, "{plan}");
}

fn ragged_sorts_are_stable_with_or_without_padding(on: &Target) {
    let keys = [f32::NAN, 1.0, f32::INFINITY, -0.0, 0.0, -2.0, f32::NAN];
    let (table, key) = (vector(&keys), |n: i64, i: i64| keys[((i * 5 + n) % 7) as usize]);
    for lengths in [lengths(), Vec::from_iter((0..40).map(|k| k % 9))] {
        let order = |n: S| iota(&n).map(|i| table.at([(i * 5 + n.the()) % 7])).argsort();
        let got = vector(&lengths).amap(|n| order(n).imap(|[i], at| (i + 1) * at).sum());
        let want = lengths.iter().map(|&n| {
            let mut order = Vec::from_iter(0..n);
            order.sort_by(|&a, &b| (key(n, a) + 0.0).total_cmp(&(key(n, b) + 0.0)));
            (1..).zip(order).map(|(i, at)| i * at).sum::<i64>()
        });
        on.check(got, &[lengths.len()], &Vec::from_iter(want));
    }
    let greatest = |n: S| {
        iota(n + 1).map(|i| (i.gt(0), i64::MAX - i % 2)).argsort().reverse(0).index_axis(0, 0)
    };
    on.check(iota(5).amap(greatest), &[5], &[0, 1, 2, 2, 4]);
}

fn slices_of_stored_arrays_are_not_copied() {
    let cube = counting([4, 3, 2]);
    assert_eq!(explain(cube.amap(|m| m.amap(|row| row))).unwrap().passes(), 0);
    assert_eq!(explain(cube.amap(|m| m.flatten())).unwrap().passes(), 0);
}

fn windows_of_one_length_are_not_ragged() {
    let (xs, width) = (counting([20]), use_(Scalar::new(3i64)));
    let maxima = iota(9).amap(|i| xs.slice(0, &i * 2..&i * 2 + &width).maximum());
    let text = explain(maxima).unwrap().to_string();
    assert!(!text.contains("segment") && !text.contains("scan"), "{text}");
}

/// Sorts each row, and then looks into it: for `probes` branches, or in a loop with its own length.
fn searches(m: &M, probes: usize) -> [V; 2] {
    let by_branches = m.amap(|row| {
        let (sorted, total) = (row.sort(), row.sum());
        let probe =
            |j: S| acond(((&j + &total) % 3).ne(0), || j.map(|j| sorted.at([j])), || unit(0));
        iota(probes).amap(probe).sum()
    });
    let by_loop = m.amap(|row| {
        let (sorted, end) = (row.slice(0, row.minimum() % 2..).sort(), row.sum() % 5);
        let step = |(k, total): (S, S)| (&k + 1, total + k.map(|k| sorted.at([k])));
        awhile(|(k, _)| k.lt(&end), step, (unit(0), unit(0))).1
    });
    [by_branches, by_loop]
}

fn invariant_work_under_gates_is_right(on: &Target) {
    let [by_branches, by_loop] = searches(&(counting([3, 7]) * 5 % 11), 4);
    // The rows are [0 5 10 4 9 3 8], [2 7 1 6 0 5 10] and [4 9 3 8 2 7 1].
    on.check(by_branches, &[3], &[7, 6, 7]);
    on.check(by_loop, &[3], &[12, 0, 13]);
}

/// A sort for each probe would need 6 GB.
fn a_branch_does_not_repeat_the_work_of_an_outer_slice(on: &Target) {
    let [by_branches, _] = searches(&counting([2, 20_000]), 20_000);
    let want = [0, 20_000].map(|first| {
        let total: i64 = (first..first + 20_000).sum();
        (0..20_000).filter(|j| (j + total) % 3 != 0).map(|j| first + j).sum()
    });
    on.check(by_branches, &[2], &want);
}

fn a_gated_loop_does_not_repeat_invariant_work() {
    let text = explain(&searches(&counting([2, 7]), 5)[1]).unwrap().to_string();
    assert!(text.rfind("= sort").unwrap() < text.rfind("while {").unwrap(), "{text}");
}

/// All the suffixes together would have 5e9 elements.
fn a_ragged_view_costs_only_what_is_read(on: &Target) {
    let xs = counting([100_000]);
    let pairs = iota(xs.len()).amap(|i| xs.skip(i).take(2).sum());
    on.check(pairs.sum(), &[], &[2 * (0..100_000).sum::<i64>()]);
}

fn ragged_scans_collect_their_outputs(on: &Target) {
    let of_row = |n: S| {
        let squares = iota(n).scanl1(|a, b| a + b) * 2;
        let (last, steps) = squares.ascan(|sum, x| (&sum + x, sum.replicate(0, 2)), unit(0));
        last * 100 + steps.sum_all()
    };
    on.check(vector(&[3i64, 0, 4, 1]).amap(of_row), &[4], &[804, 0, 2020, 0]);
}

fn ragged_shapes_are_checked_as_flat_ones(on: &Target) {
    let huge = vector(&[1i64 << 32, 3]).amap(|n| fill([&n, &n], 1).sum_all());
    assert!(on.run(huge).unwrap_err().to_string().contains("has too many elements"));
    on.check(iota(0).amap(|i| iota(9).slice(0, (&i, &i - 2)).sum()), &[0], &[]);
}

fn only_a_gather_is_data_dependent() {
    let m = counting([4, 6]);
    let says_so = |xs: V| explain(xs).unwrap().to_string().contains("data-dependent");
    assert!(!says_so(m.transpose().flatten().skip(3).rotate_left(0, 2) + 1));
    assert!(!says_so(m.amap(|row| row.skip(2).reshape([2, 2]).transpose().flatten().sum())));
    assert!(says_so(m.flatten().gather(counting([5]))));
}

fn a_check_that_is_not_reached_cannot_fail(on: &Target) {
    let (ns, none) = (counting([4]), counting([0]));
    on.check(
        ns.amap(|n| acond(n.gt(0), || iota(&n).maximum() + 6 / &n, || unit(-1))),
        &[4],
        &[-1, 6, 4, 4],
    );
    on.check(ns.amap(|n| acond(n.gt(9), || none.maximum(), || &n)), &[4], &[0, 1, 2, 3]);
    on.check(ns.amap(|n| afor(&n, |_, sum| sum + 6 / &n, unit(0))), &[4], &[0, 6, 6, 6]);
    on.check(ns.amap(|n| iota(&n).amap(|_| 6 / &n).sum()), &[4], &[0, 6, 6, 6]);
    let endless = |n: &S| awhile(|n| n.ne(1), |n| n - 1, n);
    on.check(ns.amap(|n| acond(n.gt(0), || endless(&n), || &n)), &[4], &[0, 1, 1, 1]);
}

fn loops_end_for_each_slice(on: &Target) {
    let collatz = |n: S| {
        let step = |(n, count): (S, S)| ((&n % 2).eq(0).select(&n / 2, &n * 3 + 1), count + 1);
        awhile(|(n, _)| n.gt(1), step, (n, unit(0))).1
    };
    on.check((iota(9) + 1).amap(collatz), &[9], &[0, 1, 7, 2, 5, 8, 16, 3, 19]);
    let doubled = |n: S| afor(&n, |k, xs| concat(0, &xs, &xs + k), iota(1)).sum();
    on.check(iota(4).amap(doubled), &[4], &[0, 0, 2, 12]);
    let shrunk = |row: V| afor(2, |_, xs| xs.skip(1) + xs.take(xs.len() - 1), row);
    on.check(counting([2, 4]).amap(shrunk), &[2, 2], &[4, 8, 20, 24]);
}

fn scans_collect_their_outputs(on: &Target) {
    let m = counting([100, 3]);
    let (last, sums) = m.ascan(|sum, row| (&sum + &row, sum + row), fill([3], 0i64));
    let total = |rows: i64, column: i64| (0..rows).map(|row| row * 3 + column).sum::<i64>();
    on.check(last, &[3], &[0, 1, 2].map(|column| total(100, column)));
    on.check(sums, &[100, 3], &Vec::from_iter((0..300).map(|at| total(at / 3 + 1, at % 3))));
    let (seen, later) =
        iota(3).ascanr(|seen, x| (seen.concat(0, x.flatten()), seen.sum()), iota(0));
    on.check(seen, &[3], &[2, 1, 0]);
    on.check(later, &[3], &[3, 2, 0]);
    on.check(iota(3).ascan(|sum, x| (sum + x, ()), unit(4i64)).0, &[], &[7]);
    let evens =
        counting([2, 4]).ascan(|none, row| (none, row.filter(|x| (x % 2).eq(0))), unit(0)).1;
    on.check(evens, &[2, 2], &[0, 2, 4, 6]);
    let ragged = |n: S| iota(n).ascanr(|sum, x| (&sum + x, sum), unit(0i64)).1.sum();
    on.check(iota(5).amap(ragged), &[5], &[0, 0, 1, 5, 14]);
    let (error, line) =
        (on.run(iota(3).ascan(|xs, _| (xs.skip(1), xs), iota(4)).1).unwrap_err(), line!());
    let text =
        format!("slice 0 gives shape [4] but slice 1 gives [3] in ascan at {}:{line}", file!());
    assert_eq!((error.kind(), error.to_string()), (ErrorKind::Shape, text));
}

fn scalar_code_starts_array_work(on: &Target) {
    let (towns, xs) = (vector(&[10i64, 0, 4]), counting([4]));
    on.check((&xs * 3).map(|house| (&towns - house).abs().argmin().the()), &[4], &[1, 2, 2, 0]);
    on.check(
        generate([2, 3], |[i, j]| iota(unit(i + j)).sum().the() + j),
        &[2, 3],
        &[0, 1, 3, 0, 2, 5],
    );
    on.check(xs.map(|x| cond(x.gt(0), || (&towns / x).sum().the(), || -1)), &[4], &[-1, 14, 7, 4]);
    on.check(
        xs.map(|x| for_(0, x, |k, sum| sum + (&towns * k).maximum().the(), 0i64)),
        &[4],
        &[0, 0, 10, 30],
    );
    on.check(unit(for_(0, 3, |k, sum| sum + (&towns + k).sum().the(), 0i64)), &[], &[51]);
    on.check(
        xs.map(|x| towns.map(|town| (&xs * x + town).sum().the()).sum().the()),
        &[4],
        &[56, 74, 92, 110],
    );
    on.check(xs.map(|x| (&towns * x).sort().at([1])), &[4], &[0, 4, 8, 12]);
    on.check(xs.filter(|x| towns.any(|town| town.eq(x * 2)).the()), &[2], &[0, 2]);
    let tally = |k: Exp<i64>, seen: Local<i64, 2>| {
        seen.with(k & 1, towns.map(|town| town + seen.at(k & 1)).sum().the())
    };
    on.check(xs.map(|x| for_(0, x, tally, Local::new([0; 2])).at(0)), &[4], &[0, 14, 14, 56]);
    let pulled = xs.stencil(|w| towns.map(|town| town * w.at([1])).sum().the(), Boundary::Wrap);
    on.check(pulled, &[4], &[14, 28, 42, 0]);
}

#[rustfmt::skip]
fn errors_name_their_slices(on: &Target) {
    #[track_caller]
    fn fails<D: Dim>(on: &Target, xs: Acc<i64, D>, kind: ErrorKind, what: &str, slices: &str) {
        let (error, line) = (on.run(xs).unwrap_err(), std::panic::Location::caller().line());
        assert_eq!((error.kind(), error.to_string()), (kind, format!("{what} at {}:{line}{slices}", file!())));
    }
    use ErrorKind::{DivideByZero, Empty, Limit, OutOfBounds, Shape};
    let (xs, m) = (counting([5]), counting([4, 3]));
    fails(on, xs.amap(|x| 6 / (x - 3)), DivideByZero, "cannot divide 6 by zero in `/`", ", in slice 3");
    fails(on, m.amap(|row| row.amap(|x| 6 / (x - 7))), DivideByZero, "cannot divide 6 by zero in `/`", ", in slice 1 of slice 2");
    fails(on, xs.amap(|x| iota(4).index_axis(0, x)), OutOfBounds, "index 4 is outside extent 4 in index_axis", ", in slice 4");
    fails(on, xs.amap(|x| iota(3 - x).sum()), Shape, "shape [-1] has a negative extent in iota", ", in slice 4");
    fails(on, counting([900]).amap(|x| iota(300 - x).sum()), Shape, "shape [-1] has a negative extent in iota", ", in slice 301");
    fails(on, xs.amap(|x| iota(x).maximum()), Empty, "shape [0] leaves nothing to fold in maximum", ", in slice 0");
    fails(on, xs.amap(|x| xs.slice(0, x + 2..).sum()), OutOfBounds, "range 6..5 does not fit extent 5 in slice", ", in slice 4");
    fails(on, xs.amap(|x| (iota(x / 4) + iota(0)).sum()), Shape, "shapes [1] and [0] differ in `+`", ", in slice 4");
    fails(on, xs.amap(|x| unit(Size::new(x / 4 + 1) * (1 << 62))), Limit, "the size 2 * 4611686018427387904 overflows in `*`", ", in slice 4");
    fails(on, xs.amap(|x| xs.gather(iota(x) * 2).sum()), OutOfBounds, "index [6] is outside shape [5] in gather", ", in slice 4");
    fails(on, xs.amap(|x| iota(x / 4)), Shape, "slice 0 gives shape [0] but slice 4 gives [1] in amap", "");
    fails(on, m.amap(|row| row.amap(|x| iota(x / 11))), Shape, "slice 0 gives shape [0] but slice 2 gives [1] in amap", ", in slice 3");
    fails(on, xs.ascanr(|sum, x| (sum + 6 / (x - 1), ()), unit(0i64)).0, DivideByZero, "cannot divide 6 by zero in `/`", ", in slice 1");
    fails(on, m.amap(|row| row.fold1(|a, b| a.max(b) + 1 / (b - 8) / 2)), DivideByZero, "cannot divide 1 by zero in `/`", ", in slice 2");
}

fn ranks_count_within_each_level(on: &Target) {
    let six = counting([2, 1, 2, 1, 2, 3]);
    let level = |f: &dyn Fn(S) -> S, x: S| iota(2).amap(|y| f(x * 2 + y)).sum();
    let innermost = |x: S| {
        (&six * &x).scanl1(|a, b| a + b).transpose().sort().sum_all() + (&six + x).maximum_all()
    };
    let got = level(&|x| level(&|x| level(&|x| level(&innermost, x), x), x), unit(0));
    let prefixes: i64 = (0..24).map(|at| at * (3 - at % 3)).sum();
    on.check(got, &[], &[(0..16).map(|x| prefixes * x + 23 + x).sum::<i64>()]);
}

fn products_and_transforms_are_batched(on: &Target) {
    let (batch, one) = (counting([5, 6, 7]).cast::<f32>(), counting([7, 6]).cast::<f32>());
    let flat = on.eval(batch.matmul(one.replicate(0, 5)));
    on.check(batch.amap(|m| m.matmul(&one)), &[5, 6, 6], &flat);
    on.check(amap(|(a, b)| a.matmul(b), (&batch, one.replicate(0, 5))), &[5, 6, 6], &flat);
    let grams = |m: M| m.cast::<f64>().matmul(m.cast::<f64>().transpose()).sum_all();
    on.check(iota(3).amap(|n| grams(fill((&n, 2), 3i64))), &[3], &[0.0, 18.0, 72.0]);

    let waves = counting([3, 6]).cast::<f64>().cast::<num_complex::Complex<f64>>();
    let rounded = |xs: Acc<num_complex::Complex<f64>, Dim2>| {
        on.eval(xs.map(|z| (z.re() * 1e6).round().cast::<i64>()))
    };
    assert_same(&rounded(waves.amap(|row| row.fft())), &rounded(waves.fft()));
}

fn invariant_work_is_done_once() {
    let (m, weights) = (counting([64, 9]), counting([9]));
    let passes = |xs: M| explain(xs).unwrap().passes();
    let flat = &m * weights.scanl1(|a, b| a + b).replicate(0, 64);
    let nested = m.amap(|row| row * weights.scanl1(|a, b| a + b));
    assert_eq!(passes(nested.clone()), passes(flat));
    let text = explain(nested).unwrap().to_string();
    assert!(
        text.lines()
            .any(|line| line.contains("scan") && line.contains("[n") && !line.contains(", n")),
        "{text}"
    );
}

fn explain_shows_each_level() {
    let inner = |row: V| row.ascan(|sum, x| (&sum + iota(x).sum(), sum), unit(0i64)).1;
    let text = explain(counting([4, 3]).amap(inner)).unwrap().to_string();
    for words in
        ["is level 1, and takes its slices all at once", "is level 2, and takes its slices in turn"]
    {
        assert!(text.contains(words), "{text}");
    }
}
