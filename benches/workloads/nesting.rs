//! Looks for cliffs in nested programs. It times one `amap` from few long slices to many short
//! ones, and a ragged one with even rows and with one huge row. It needs no peer.

use accel::*;

use crate::cases::{random_bits, uniform};
use crate::check::{Within, in_parallel, sampled};
use crate::measure::{Outcome, milliseconds, verdict};
use crate::programs::{V, nested};
use crate::sweep::{MIN_PERCENT, copy_bandwidth};

/// The matrix of the softmax has 2 to this power elements.
const BITS: u32 = 28;
const ROWS: usize = 1 << 22;
const ENTRIES: usize = 1 << 26;
/// Skewed rows may take this many times as long as even ones.
const MAX_SKEW: f64 = 2.0;

fn softmaxes(gpu: &Cuda) -> Outcome<Vec<String>> {
    let (bandwidth, mut problems) = (copy_bandwidth(gpu)?, Vec::new());
    let (xs, softmax) = (uniform(gpu, 1 << BITS, 1, -4.0, 4.0)?, gpu.run1(nested::softmax)?);
    println!(
        "| Rows | Their length | Softmax (ms) | Share of a copy's bandwidth |\n|---|---|---|---|"
    );
    for bits in (2..=BITS - 2).step_by(2) {
        let shape @ [rows, len] = [1 << bits, 1 << (BITS - bits)];
        let m = xs.clone().reshape(shape)?;
        let got = softmax.call(&m)?;
        let time = milliseconds(gpu, || softmax.call(&m).map(drop))?;

        let weight = |x: &f32| f64::from(*x).exp();
        let xs = xs.as_slice()?;
        let totals = in_parallel(rows.min(1 << 12), |row| {
            xs[row * len..][..len].iter().map(weight).sum::<f64>()
        });
        let first = gpu.run(use_(got).slice(0, ..totals.len()))?;
        sampled(&first, [totals.len(), len], Within::Relative(2e-5), |at| {
            weight(&xs[at]) / totals[at / len]
        })?;

        let percent = 100.0 * (2 * size_of_val(xs)) as f64 / time / bandwidth;
        println!("| 2^{bits} | 2^{} | {time:.3} | {percent:.0}% |", BITS - bits);
        problems
            .extend((percent < MIN_PERCENT).then(|| format!("2^{bits} rows reach {percent:.0}%")));
    }
    Ok(problems)
}

fn sparse_products(gpu: &Cuda) -> Outcome<Vec<String>> {
    let columns =
        gpu.run(iota(ENTRIES).map(|at| (random_bits(at, 1) % ROWS as u64).cast::<i32>()))?;
    let (values, x) = (uniform(gpu, ENTRIES, 2, 0.0, 1.0)?, uniform(gpu, ROWS, 3, 0.0, 1.0)?);
    let spmv = gpu.run1(nested::spmv)?;
    let time = |offsets: V<i64>| {
        let offsets = gpu.run(offsets.cast::<i32>())?;
        spmv.call((&offsets, &columns, &values, &x))?;
        milliseconds(gpu, || spmv.call((&offsets, &columns, &values, &x)).map(drop))
    };
    let (mean, half) = ((ENTRIES / ROWS) as i64, ENTRIES as i64 / 2);
    let even = time(iota(ROWS + 1) * mean)?;
    let skewed = time(iota(ROWS + 1).map(|k| k * (mean / 2) + select(k.gt(1000), half, 0)))?;
    println!(
        "\nA sparse product takes {even:.3} ms with even rows, and {skewed:.3} ms if one row holds half the entries."
    );
    Ok(Vec::from_iter((skewed > MAX_SKEW * even).then(|| "skewed rows are slow".into())))
}

pub fn report() -> Outcome<()> {
    let gpu = Cuda::new(0)?;
    verdict([softmaxes(&gpu)?, sparse_products(&gpu)?].concat())
}
