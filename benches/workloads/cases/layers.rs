//! Sets up and checks the ordinary programs that are layers of neural networks, or train them.

use accel::*;

use super::{floats, halves, uniform_integers};
use crate::check::{Within, close, each, elements, equal, in_parallel, sample, sampled};
use crate::measure::Outcome;
use crate::programs::{M, T4, V, dense};
use crate::trial::{Report, Trial};

const VOCABULARY: usize = 50257;
/// The relative error of rounding to `bf16`.
const BF16_ROUNDING: f64 = 1.0 / 256.0;

/// The mean of `xs`, and the factor that gives them unit variance.
fn normalisation<'a>(xs: impl Iterator<Item = &'a f32> + Clone) -> (f64, f64) {
    let xs = xs.map(|&x| f64::from(x));
    let count = xs.clone().count() as f64;
    let mean = xs.clone().sum::<f64>() / count;
    let variance = xs.map(|x| (x - mean).powi(2)).sum::<f64>() / count;
    (mean, 1.0 / (variance + 1e-5).sqrt())
}

/// A normalised element is under 3, and carries a few roundings of its own and of two sums.
const NORMALISED: Within = Within::Absolute(5e-6);

pub fn layer_norm(trial: &Trial) -> Outcome<Report> {
    layer_norm_by(trial, dense::layer_norm)
}

pub fn layer_norm_by(trial: &Trial, program: fn(M, V, V) -> M) -> Outcome<Report> {
    let shape @ [rows, width] = trial.scale.pick([1 << 17, 768], [1 << 16, 768], [9, 768]);
    let x = floats(trial, shape, 1, -1.0..1.0)?;
    let gain = floats(trial, [width], 2, -1.0..1.0)?;
    let bias = floats(trial, [width], 3, -1.0..1.0)?;
    let (xs, gains, biases) = (x.as_slice()?, gain.as_slice()?, bias.as_slice()?);
    let check = |got: &Matrix<f32>| {
        let by_row = in_parallel(rows, |row| normalisation(xs[row * width..][..width].iter()));
        close(got, shape, NORMALISED, |at| {
            let ((mean, scale), column) = (by_row[at / width], at % width);
            (f64::from(xs[at]) - mean) * scale * f64::from(gains[column])
                + f64::from(biases[column])
        })
    };
    trial.run(program, |f| f.call((&x, &gain, &bias)), check)
}

pub fn batch_norm(trial: &Trial) -> Outcome<Report> {
    batch_norm_by(trial, dense::batch_norm)
}

pub fn batch_norm_by(trial: &Trial, program: fn(T4, V, V) -> T4) -> Outcome<Report> {
    let shape = trial.scale.pick([128, 256, 56, 56], [64, 256, 56, 56], [3, 10, 12, 12]);
    let (channels, plane) = (shape[1], shape[2] * shape[3]);
    let x = floats(trial, shape, 1, 0.0..1.0)?;
    let gain = floats(trial, [channels], 2, -1.0..1.0)?;
    let bias = floats(trial, [channels], 3, -1.0..1.0)?;
    let (xs, gains, biases) = (x.as_slice()?, gain.as_slice()?, bias.as_slice()?);
    let check = |got: &Array<f32, Dim4>| {
        let by_channel = in_parallel(channels, |channel| {
            normalisation(xs.chunks(plane).skip(channel).step_by(channels).flatten())
        });
        close(got, shape, NORMALISED, |at| {
            let channel = at / plane % channels;
            let (mean, scale) = by_channel[channel];
            (f64::from(xs[at]) - mean) * scale * f64::from(gains[channel])
                + f64::from(biases[channel])
        })
    };
    trial.run(program, |f| f.call((&x, &gain, &bias)), check)
}

pub fn cross_entropy(trial: &Trial) -> Outcome<Report> {
    // A loss is under 32, so each of its roundings is under 1e-6. Losing one of a row's larger
    // terms changes it by 3e-4.
    const WITHIN: Within = Within::Absolute(1e-5);
    let [rows, width] = trial.scale.pick([4096, VOCABULARY], [2048, VOCABULARY], [6, 1571]);
    let x = floats(trial, [rows, width], 1, -8.0..8.0)?;
    let labels = trial.input(uniform_integers(rows, width))?;
    let (xs, wanted) = (x.as_slice()?, labels.as_slice()?);
    let want = |row: usize| {
        let logits = &xs[row * width..][..width];
        let total: f64 = logits.iter().map(|&x| f64::from(x).exp()).sum();
        total.ln() - f64::from(logits[wanted[row] as usize])
    };
    let check = |got: &Vector<f32>| close(got, [rows], WITHIN, want);
    trial.run(dense::cross_entropy, |f| f.call((&x, &labels)), check)
}

pub fn gelu_bias(trial: &Trial) -> Outcome<Report> {
    // For negative arguments, `1 + tanh` cancels in `f32`.
    const WITHIN: Within = Within::Both { absolute: 2e-6, relative: BF16_ROUNDING };
    let shape @ [_, width] = trial.scale.pick([32768, 4096], [16384, 4096], [20, 256]);
    let (x, bias) = (halves(trial, shape, 1, 4.0)?, halves(trial, [width], 2, 1.0)?);
    let (xs, biases) = (x.as_slice()?, bias.as_slice()?);
    let want = |at: usize| {
        let x = f64::from(xs[at]) + f64::from(biases[at % width]);
        0.5 * x * (1.0 + (0.7978845608 * (x + 0.044715 * x.powi(3))).tanh())
    };
    trial.run(dense::gelu_bias, |f| f.call((&x, &bias)), |got| sampled(got, shape, WITHIN, want))
}

pub fn adam_step(trial: &Trial) -> Outcome<Report> {
    const STEP: f32 = 10.0;
    const MOMENT: Within = Within::Absolute(2e-7);
    // `1 - 0.999^10` cancels in `f32`, which shows in the few large updates. Most are near 1e-4.
    const PARAMETER: Within = Within::Both { absolute: 2e-6, relative: 2e-5 };
    let n = trial.scale.pick(1 << 26, 1 << 25, 5000);
    let signed = |stream| floats(trial, [n], stream, -1.0..1.0);
    let (p, g, m, v) = (signed(1)?, signed(2)?, signed(3)?, floats(trial, [n], 4, 0.0..1.0)?);
    let step = trial.place(Scalar::new(STEP))?;
    let inputs = [p.as_slice()?, g.as_slice()?, m.as_slice()?, v.as_slice()?];
    let check = |(ps, ms, vs): &(Vector<f32>, Vector<f32>, Vector<f32>)| {
        let (ps, ms, vs) = (elements(ps, [n])?, elements(ms, [n])?, elements(vs, [n])?);
        let unbias = [0.9f32, 0.999].map(|beta| 1.0 - f64::from(beta).powf(STEP.into()));
        each(n, |at| {
            let [p, g, m, v] = inputs.map(|input| f64::from(input[at]));
            let (m, v) = (0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g);
            MOMENT.check(at, ms[at], m)?;
            MOMENT.check(at, vs[at], v)?;
            PARAMETER.check(at, ps[at], p - m / unbias[0] * 1e-3 / ((v / unbias[1]).sqrt() + 1e-8))
        })
    };
    trial.run(dense::adam_step, |f| f.call((&p, &g, &m, &v, &step)), check)
}

pub fn embedding(trial: &Trial) -> Outcome<Report> {
    let [tokens, words, width] =
        trial.scale.pick([1 << 18, VOCABULARY, 768], [1 << 17, VOCABULARY, 768], [100, 31, 48]);
    let table = floats(trial, [words, width], 1, -1.0..1.0)?;
    let text = trial.input(uniform_integers(tokens, words))?;
    let (xs, rows) = (table.as_slice()?, text.as_slice()?);
    let want = |at: usize| xs[rows[at / width] as usize * width + at % width];
    trial.run(
        dense::embedding,
        |f| f.call((&table, &text)),
        |got| equal(got, [tokens, width], want),
    )
}

pub fn attention(trial: &Trial) -> Outcome<Report> {
    attention_by(trial, dense::attention)
}

pub fn attention_by(trial: &Trial, program: fn(T4, T4, T4) -> T4) -> Outcome<Report> {
    // A score of up to 8 is off by about 1e-6, and so is its weight, relatively. Values are under
    // 1.
    const WITHIN: Within = Within::Absolute(5e-6);
    let shape @ [batch, heads, keys, width] =
        trial.scale.pick([8, 16, 1024, 64], [1, 8, 1024, 64], [2, 3, 20, 16]);
    let (q, k) = (floats(trial, shape, 1, -2.0..2.0)?, floats(trial, shape, 2, -2.0..2.0)?);
    let v = floats(trial, shape, 3, -1.0..1.0)?;
    let (qs, ks, vs) = (q.as_slice()?, k.as_slice()?, v.as_slice()?);
    let check = |got: &Array<f32, Dim4>| {
        let got = elements(got, shape)?;
        sample(batch * heads * keys, 2048, |row| {
            let (query, head) = (&qs[row * width..][..width], row / keys * keys * width);
            let weights = Vec::from_iter(ks[head..].chunks(width).take(keys).map(|key| {
                let terms = query.iter().zip(key).map(|(&q, &k)| f64::from(q) * f64::from(k));
                (terms.sum::<f64>() / (width as f64).sqrt()).exp()
            }));
            let total: f64 = weights.iter().sum();
            (0..width).try_for_each(|column| {
                let values = vs[head + column..].iter().step_by(width);
                let sum: f64 = weights.iter().zip(values).map(|(w, &v)| w * f64::from(v)).sum();
                WITHIN.check(row * width + column, got[row * width + column], sum / total)
            })
        })
    };
    trial.run(program, |f| f.call((&q, &k, &v)), check)
}

/// The product of a vector and a matrix of `width` columns.
fn times_matrix(xs: impl Iterator<Item = f64>, matrix: &[half::bf16], width: usize) -> Vec<f64> {
    let mut sums = vec![0.0; width];
    for (x, row) in xs.zip(matrix.chunks(width)) {
        sums.iter_mut().zip(row).for_each(|(sum, w)| *sum += x * f64::from(w.to_f32()));
    }
    sums
}

pub fn mlp(trial: &Trial) -> Outcome<Report> {
    let [rows, width, hidden] =
        trial.scale.pick([16384, 1024, 4096], [512, 1024, 4096], [12, 24, 40]);
    // Each hidden unit is rounded to `bf16` twice. Those errors add up as a random walk, whose
    // standard deviation is about a seventh of this.
    let absolute = 3e-4 * (hidden as f64).sqrt();
    let within = Within::Both { absolute, relative: BF16_ROUNDING };
    let (x, w1) =
        (halves(trial, [rows, width], 1, 1.0)?, halves(trial, [width, hidden], 2, 0.0625)?);
    let (bias, w2) = (halves(trial, [hidden], 3, 0.5)?, halves(trial, [hidden, width], 4, 0.0625)?);
    let [xs, first, biases, second] =
        [x.as_slice()?, w1.as_slice()?, bias.as_slice()?, w2.as_slice()?];
    let check = |got: &Matrix<half::bf16>| {
        let got = elements(got, [rows, width])?;
        sample(rows, 64, |row| {
            let inputs = xs[row * width..][..width].iter().map(|&x| f64::from(x));
            let sums = times_matrix(inputs, first, hidden).into_iter().zip(biases);
            let units = sums.map(|(sum, &bias)| (sum + f64::from(bias)).max(0.0));
            let mut wanted = (row * width..).zip(times_matrix(units, second, width));
            wanted.try_for_each(|(at, want)| within.check(at, got[at], want))
        })
    };
    trial.run(dense::mlp, |f| f.call((&x, &w1, &bias, &w2)), check)
}
