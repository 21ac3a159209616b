//! Tests short programs over one or two vectors.

use accel::*;

use super::{assert_close, total, uniform, uniform_vector};
use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        statistics,
        mean_and_variance,
        prefix_sums,
        a_linear_recurrence,
        filtering,
        histograms,
        sorting,
    );
}

type V<T = f32> = Acc<T, Dim1>;

const LENGTHS: [usize; 3] = [1, 77, 5003];

fn integers(n: usize) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(n as u64);
    (0..n).map(|_| random.i32(..)).collect()
}

fn statistics(on: &Target) {
    let stats = on.run1(|x: V| [x.minimum(), x.maximum(), x.sum(), (&x * &x).sum()]).unwrap();
    for n in LENGTHS {
        let xs = uniform(n, 1);
        let got = stats.call(Vector::from(xs.clone())).unwrap().map(|x| x.item().unwrap());
        let extremes = [f32::min, f32::max].map(|f| xs.iter().copied().reduce(f).unwrap());
        assert_eq!(got[..2], extremes);
        assert_close(&got[2..], &[total(xs.clone()), total(xs.iter().map(|x| x * x))], 1e-5);
    }
}

fn mean_and_variance(on: &Target) {
    let moments = |xs: V<f64>| {
        let n = unit(xs.len()).cast();
        let mean = xs.sum() / &n;
        let variance = xs.map(|x| (x - mean.the()).powi(2)).sum() / n;
        [mean, variance]
    };
    let xs: Vec<f64> = uniform(3001, 2).into_iter().map(|x| 1e6 + f64::from(x)).collect();
    let mean = xs.iter().sum::<f64>() / 3001.0;
    let variance = xs.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / 3001.0;
    let got = on.run(moments(use_(Vector::from(xs)))).unwrap().map(|x| x.item().unwrap());
    assert_close(&got, &[mean, variance], 1e-12);
}

fn prefix_sums(on: &Target) {
    let totals = on.run1(|x: V<i32>| x.scanl1(|a, b| a + b)).unwrap();
    for mut xs in LENGTHS.map(integers) {
        let got = totals.call(Vector::from(xs.clone())).unwrap();
        (1..xs.len()).for_each(|i| xs[i] = xs[i].wrapping_add(xs[i - 1]));
        assert_same(got.as_slice().unwrap(), &xs);
    }
}

/// `y[0] = 0` and `y[i + 1] = a[i] * y[i] + b[i]`.
fn recurrence<T: Float>(a: V<T>, b: V<T>) -> V<T> {
    scanl(|(a1, b1), (a2, b2)| (a1 * a2, a2 * b1 + b2), (1.0, 0.0), zip(a, b)).map(|(_, y)| y)
}

fn a_linear_recurrence(on: &Target) {
    let seeded = on.run1(recurrence::<f32>).unwrap();
    let unseeded =
        |a: V, b: V| zip(a, b).scanl1(|(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2)).map(|(_, y)| y);
    let unseeded = on.run1(unseeded).unwrap();
    for n in LENGTHS {
        // Factors near 1, so that a term is still felt several tiles later.
        let a: Vector<f32> = uniform(n, 3).iter().map(|x| 1.0 - x / 100.0).collect();
        let b = uniform_vector(n, 4);
        let mut want = vec![0.0];
        for (&a, &b) in a.as_slice().unwrap().iter().zip(b.as_slice().unwrap()) {
            want.push(f64::from(a) * want[want.len() - 1] + f64::from(b));
        }
        assert_close(seeded.call((&a, &b)).unwrap().as_slice().unwrap(), &want, 1e-5);
        assert_close(unseeded.call((&a, &b)).unwrap().as_slice().unwrap(), &want[1..], 1e-5);
    }
}

fn filtering(on: &Target) {
    let large = on.run1(|x: V| x.filter(|x| x.gt(0.5))).unwrap();
    for n in LENGTHS {
        let want: Vec<f32> = uniform(n, 5).into_iter().filter(|&x| x > 0.5).collect();
        assert_same(large.call(uniform_vector(n, 5)).unwrap().as_slice().unwrap(), &want);
    }
    let twice = filter(|i| (i % 2).eq(0), iota(1001)).filter(exp!(|i| i > 10 && i * i != 400));
    let want: Vec<i64> = (12..1001).step_by(2).filter(|&i| i != 20).collect();
    on.check(twice, &[want.len()], &want);
}

fn histograms(on: &Target) {
    let bins = on.run1(|x: V| x.map(|x| (x * 256.0).cast::<i32>()).histogram(256)).unwrap();
    // The higher power puts most elements in the first bin.
    for power in [1, 32] {
        let xs: Vec<f32> = uniform(5003, 6).iter().map(|x| x.powi(power)).collect();
        let mut want = [0; 256];
        xs.iter().for_each(|x| want[(x * 256.0) as usize] += 1);
        assert_same(bins.call(Vector::from(xs)).unwrap().as_slice().unwrap(), &want);
    }
}

fn sorting(on: &Target) {
    let sorted = on.run1(|x: V<i32>| x.sort()).unwrap();
    for mut xs in LENGTHS.map(integers) {
        let got = sorted.call(Vector::from(xs.clone())).unwrap();
        xs.sort_unstable();
        assert_same(got.as_slice().unwrap(), &xs);
    }
}
