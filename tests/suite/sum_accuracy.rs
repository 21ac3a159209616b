//! Tests that long floating-point sums neither stall nor drift, whatever their type and however
//! their keys are distributed.

use accel::*;

use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    #[cfg(feature = "half")]
    half_floats::register(suite);
    tests!(suite.everywhere:
        one_of_many_bins_does_not_drift,
        bins_do_not_stall_on_a_large_start,
        every_field_and_row_is_accurate,
        untouched_bins_keep_their_bits,
    );
    tests!(suite.on_gpu: two_to_the_25_ones);
    tests!(suite.with_cpu: two_to_the_25_ones_on_the_cpu);
}

fn add<T: Num>(a: Exp<T>, b: Exp<T>) -> Exp<T> {
    a + b
}

#[track_caller]
fn assert_near(got: f32, want: f64) {
    assert!((f64::from(got) / want - 1.0).abs() < 1e-3, "{got} is not within 0.1% of {want}");
}

fn one_of_many_bins_does_not_drift(on: &Target) {
    // Added sequentially in `f32`, these terms would come to 1% too much.
    let n = 1_000_000;
    let sums = on.run1(|xs: Acc<f32, Dim1>, keys: Acc<i32, Dim1>, bins: Acc<i64, Dim0>| {
        xs.reduce_by_index(add, 0.0, bins, keys)
    });
    let (sums, xs, keys) = (sums.unwrap(), Vector::from(vec![0.1f32; n]), Vector::from(vec![1; n]));
    for bins in [2, 100_000] {
        let got = sums.call((&xs, &keys, bins)).unwrap().to_vec().unwrap();
        assert_near(got[1], n as f64 * 0.1);
        assert_eq!(got.iter().filter(|&&sum| sum != 0.0).count(), 1);
    }
}

fn bins_do_not_stall_on_a_large_start(on: &Target) {
    let (n, start) = (40_000, 2f32.powi(24));
    let (ones, places) = (fill([n], 1.0f32), fill([n], 7i64).compute());
    let sums = permute(add, fill([400_000], start), |[i], _| [places.at([i])], ones);
    on.check(sums.slice(0, 6..8), &[2], &[start, start + n as f32]);
}

fn every_field_and_row_is_accurate(on: &Target) {
    let (n, start) = (20_000, 2f32.powi(24));
    let moments = fill([n], (1.0f32, 1u32, 0.5f32)).reduce_by_index(
        |a, b| (a.0 + b.0, a.1 + b.1, a.2.max(b.2)),
        (start, 0u32, 0.0f32),
        50_000,
        fill([n], 3i32).compute(),
    );
    on.check(moments.slice(0, 3..4), &[1], &[(start + n as f32, n as u32, 0.5)]);
    let rows = permute(add, fill([30_000, 2], start), |[_, j], _| (9, j), fill([n, 2], 1.0f32));
    on.check(rows.index_axis(0, 9), &[2], &[start + n as f32; 2]);
}

fn untouched_bins_keep_their_bits(on: &Target) {
    let odd = [-0.0, 1e-45, f32::INFINITY, f32::MAX, 0.0].map(f32::to_bits);
    let defaults = use_(Vector::from_iter(odd.map(f32::from_bits)));
    let sums = permute(
        add,
        defaults.concat(0, fill([30_000], 0.0f32)),
        |_, _| [4],
        fill([20_000], 1.0f32),
    );
    let want = [&odd[..4], &[20_000f32.to_bits()]].concat();
    on.check(sums.take(5).map(Exp::to_bits), &[5], &want);
}

fn ones_past_the_last_odd_float(on: &Backend) {
    let n = 1 << 25;
    let (ones, want) = (fill([n], 1.0f32), n as f32);
    let item = |xs: Acc<f32, Dim1>| on.run(xs.maximum()).unwrap().item().unwrap();
    for bins in [1, 100, 5000, 4 << 20] {
        let got = item(ones.reduce_by_index(add, 0.0, bins, fill([n], 0i32).compute()));
        assert_eq!(got, want, "in {bins} bins");
    }
    let whole = Segments::lengths(fill([1], n as i64));
    let pairs = fill([n, 2], 1.0f32).compute();
    let others = [
        ones.sum().flatten(),
        ones.scanl1(add),
        ones.fold_seg(add, 0.0, whole.clone()),
        ones.scanl1_seg(add, whole.clone()),
        ones.reduce_by_key(add, fill([n], 0u8)).1,
        pairs.transpose().sum(),
        pairs.transpose().scanl1(add).flatten(),
        fill([1, n], 1.0f32).matmul(fill([n, 1], 1.0f32)).flatten(),
    ];
    for (k, sums) in others.into_iter().enumerate() {
        let got = item(sums);
        assert!((got / want - 1.0).abs() < 1e-4, "sum {k} is {got}");
    }
}

fn two_to_the_25_ones(on: &Target) {
    ones_past_the_last_odd_float(on);
}

fn two_to_the_25_ones_on_the_cpu() {
    ones_past_the_last_odd_float(&crate::harness::cpu_with(2, Default::default()).into());
}

#[cfg(feature = "half")]
mod half_floats {
    use half::{bf16, f16};

    use super::*;

    pub fn register(suite: &mut Suite) {
        tests!(suite.everywhere:
            halves_by_index,
            any_spelling_of_a_sum_gets_a_wide_accumulator,
            folds_of_halves,
            scans_of_halves,
            segments_of_halves,
            halves_that_are_chosen_stay_exact,
        );
    }

    fn halves_by_index(on: &Target) {
        let n = if on.is_gpu { 1 << 24 } else { 100_000 };
        let counts = on.run1(|xs: Acc<bf16, Dim1>, bins: Acc<i64, Dim0>| {
            xs.reduce_by_index(add, bf16::ZERO, bins.clone(), iota(xs.len()) % bins)
        });
        let (counts, ones) = (counts.unwrap(), Vector::from(vec![bf16::ONE; n]));
        for bins in [2, 100, 1000] {
            let got = counts.call((&ones, bins as i64)).unwrap().to_vec().unwrap();
            let want = |bin| bf16::from_f32((n - bin as usize).div_ceil(bins) as f32);
            assert_eq!(got, Vec::from_iter((0..bins as u32).map(want)), "in {bins} bins");
        }
        // Even three terms are rounded once.
        let few = permute(add, fill([1], f16::from_f32(2048.0)), |_, _| [0], fill([2], f16::ONE));
        on.check(few, &[1], &[f16::from_f32(2050.0)]);
        let past_a_tie = Vector::from_iter([0, -8, -30].map(|k| bf16::from_f32(2f32.powi(k))));
        let sum = permute(add, fill([1], bf16::ZERO), |_, _| [0], past_a_tie);
        on.check(sum, &[1], &[bf16::ONE + bf16::EPSILON]);
    }

    fn any_spelling_of_a_sum_gets_a_wide_accumulator(on: &Target) {
        type Operator = fn(Exp<bf16>, Exp<bf16>) -> Exp<bf16>;
        let operators: [Operator; 2] =
            [|a, b| (a.cast::<f64>() + b.cast::<f64>()).cast(), |a, b| a.mul_add(bf16::ONE, b)];
        // In `f32`, each term would vanish beside the start.
        let (start, terms) = (bf16::from_f32(2f32.powi(25)), fill([1 << 18], bf16::ONE));
        for operator in operators {
            let sum = permute(operator, fill([1 << 18], start), |_, _| [0], &terms);
            on.check(sum.take(1), &[1], &[start + bf16::from_f32(2f32.powi(18))]);
        }
    }

    /// Terms that vanish beside the first if they are added to it in half precision, in any
    /// grouping.
    fn terms(n: usize) -> Acc<bf16, Dim1> {
        iota(n).map(|i| select(i.eq(0), 256.0f32, (i % 7).cast::<f32>() / 8.0).cast::<bf16>())
    }

    fn prefixes(n: usize) -> Vec<bf16> {
        let term = |i: usize| if i == 0 { 256.0 } else { (i % 7) as f32 / 8.0 };
        (1..=n).map(|len| bf16::from_f32((0..len).map(term).sum())).collect()
    }

    fn folds_of_halves(on: &Target) {
        for n in [4, 700] {
            let (xs, total) = (terms(n), prefixes(n)[n - 1]);
            on.check(zip(xs.sum(), xs.fold1(add)), &[], &[(total, total)]);
            let columns = xs.replicate(1, 3).compute().transpose();
            let counted = columns.map(|x| (x, 1u16)).fold1(|a, b| (a.0 + b.0, a.1 + b.1));
            on.check(counted, &[3], &[(total, n as u16); 3]);
        }
        // Their sum is beyond the range of the type.
        on.check(fill([3000], f16::from_f32(100.0)).mean(), &[], &[f16::from_f32(100.0)]);
    }

    fn scans_of_halves(on: &Target) {
        let (xs, want) = (terms(700), prefixes(700));
        on.check(xs.scanl1(add), &[700], &want);
        on.check(xs.scanl(add, bf16::ZERO).slice(0, 1..), &[700], &want);
        on.check(xs.prescanl(add, bf16::ZERO).slice(0, 1..), &[699], &want[..699]);
        on.check(xs.reverse(0).postscanr(add, bf16::ZERO).reverse(0), &[700], &want);
    }

    fn segments_of_halves(on: &Target) {
        let (xs, want) = (terms(300), prefixes(300));
        let (twice, halves) = (xs.concat(0, &xs), Segments::lengths(fill([2], 300)));
        on.check(twice.fold_seg(add, bf16::ZERO, halves.clone()), &[2], &[want[299]; 2]);
        on.check(twice.scanl1_seg(add, halves.clone()), &[600], &want.repeat(2));
        on.check(twice.reduce_by_key(add, iota(600) / 300).1, &[2], &[want[299]; 2]);
    }

    fn halves_that_are_chosen_stay_exact(on: &Target) {
        let xs = terms(300);
        let both = zip(&xs, &xs).fold1(|a, b| (a.0 + b.0, select(a.1.lt(b.1), b.1, a.1)));
        on.check(both, &[], &[(prefixes(300)[299], bf16::from_f32(256.0))]);
    }
}
