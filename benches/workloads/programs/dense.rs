//! Holds the ordinary programs that have no array loop: layers of neural networks, contractions,
//! and work on images.

use accel::*;
use half::bf16;

use super::{M, S, T3, T4, V};

pub fn layer_norm(x: M, gain: V, bias: V) -> M {
    let (rows, width) = (x.extent(0), x.extent(1));
    let centred = &x - x.mean().replicate(1, &width);
    let scale = (centred.powi(2).mean() + 1e-5).rsqrt();
    centred * scale.replicate(1, &width) * gain.replicate(0, &rows) + bias.replicate(0, &rows)
}

/// The loss of each row.
pub fn cross_entropy(logits: M, labels: V<i32>) -> V {
    let top = logits.maximum();
    let total = (&logits - top.replicate(1, logits.extent(1))).exp().sum();
    total.ln() + top - labels.imap(|[row], label| logits.at([row, label.cast::<i64>()]))
}

/// NCHW, with the statistics of this batch.
pub fn batch_norm(x: T4, gain: V, bias: V) -> T4 {
    let channels = x.extent(1);
    let by_channel = x.swap_axes(0, 1).reshape((&channels, x.len() / &channels));
    let mean = by_channel.mean();
    let variance = (&by_channel - mean.replicate(1, by_channel.extent(1))).powi(2).mean();
    let scale = (variance + 1e-5).rsqrt() * gain;
    x.imap(|[_, c, _, _], x| (x - mean.at([c])) * scale.at([c]) + bias.at([c]))
}

/// The tanh form, as the peers have it.
pub fn gelu_bias(x: M<bf16>, bias: V<bf16>) -> M<bf16> {
    (x.cast::<f32>() + bias.cast::<f32>().replicate(0, x.extent(0)))
        .map(|x| 0.5 * x * (1.0 + (0.7978845608 * (x + 0.044715 * x * x * x)).tanh()))
        .cast::<bf16>()
}

pub fn adam_step(p: V, g: V, m: V, v: V, step: S) -> (V, V, V) {
    let m = m * 0.9 + &g * 0.1;
    let v = v * 0.999 + &g * &g * 0.001;
    let unbias = |beta: f32| step.map(|t| 1.0 - lift(beta).powf(t));
    let p = p - &m / unbias(0.9) * 1e-3 / ((&v / unbias(0.999)).sqrt() + 1e-8);
    (p, m, v)
}

pub fn embedding(table: M, ids: V<i32>) -> M {
    table.gather_axis(0, ids)
}

/// `[batch, head, position, feature]`.
pub fn attention(q: T4, k: T4, v: T4) -> T4 {
    let scores = q.matmul(k.transpose()) / q.extent(3).get().cast::<f32>().sqrt();
    let keys = scores.extent(3);
    let e = (&scores - scores.maximum().replicate(3, &keys)).exp();
    (&e / e.sum().replicate(3, &keys)).matmul(v)
}

pub fn mlp(x: M<bf16>, w1: M<bf16>, bias: V<bf16>, w2: M<bf16>) -> M<bf16> {
    (x.matmul(w1) + bias.replicate(0, x.extent(0))).max(bf16::ZERO).matmul(w2)
}

/// NCHW by `[out, in, 3, 3]`, padded with zeros.
pub fn conv2d(x: T4, weights: T4) -> T4 {
    let shape = [x.extent(0), weights.extent(0), x.extent(2), x.extent(3), x.extent(1)];
    generate(shape, |[n, o, row, col, c]| {
        let tap = |dy: i64, dx: i64| {
            x.at_with([n, c, row + dy - 1, col + dx - 1], Boundary::Constant(0.0))
                * weights.at([o, c, lift(dy), lift(dx)])
        };
        (0..9).map(|k| tap(k / 3, k % 3)).sum::<Exp<f32>>()
    })
    .sum()
}

pub fn matvec(m: M, x: V) -> V {
    (&m * x.replicate(0, m.extent(0))).sum()
}

pub fn min_plus(a: M, b: M) -> M {
    (a.replicate(1, b.extent(1)) + b.transpose().replicate(0, a.extent(0))).minimum()
}

pub fn matmul_4x4(a: T3, b: T3) -> T3 {
    a.matmul(b)
}

/// The same with no library.
pub fn matmul_4x4_fused(a: T3, b: T3) -> T3 {
    (a.replicate(2, b.extent(2)) * b.transpose().replicate(1, a.extent(1))).sum()
}

pub fn cumsum_columns(x: M) -> M {
    x.transpose().scanl1(|a, b| a + b).transpose()
}

pub fn nhwc_to_nchw(x: T4) -> T4 {
    x.swap_axes(2, 3).swap_axes(1, 2)
}

/// Bilinear, of `[row, column, channel]`, with pixel centres at halves.
pub fn resize(image: T3<u8>, height: S<i64>, width: S<i64>) -> T3<u8> {
    generate((&height, &width, image.extent(2)), |[row, col, c]| {
        let source = |i: Exp<i64>, from: Size, to: &S<i64>| {
            let at =
                (i.cast::<f32>() + 0.5) * (from.get().cast::<f32>() / to.the().cast::<f32>()) - 0.5;
            (at.floor().cast::<i64>(), at - at.floor())
        };
        let ((y, fy), (x, fx)) =
            (source(row, image.extent(0), &height), source(col, image.extent(1), &width));
        let at =
            |dy: i64, dx: i64| image.at_with([y + dy, x + dx, c], Boundary::Clamp).cast::<f32>();
        let mix = |a: Exp<f32>, b: Exp<f32>, t: Exp<f32>| a + (b - a) * t;
        (mix(mix(at(0, 0), at(0, 1), fx), mix(at(1, 0), at(1, 1), fx), fy) + 0.5).cast::<u8>()
    })
}

/// The mean payoff of a call option. Each framework has its own generator, so results agree only
/// statistically.
pub fn monte_carlo(seed: S<u64>, paths: S<i64>) -> S {
    let z = Random::new(seed).normals::<f32, _>([&paths]);
    ((z * 0.2 + 0.03).exp() * 100.0 - 100.0).max(0.0).mean()
}
