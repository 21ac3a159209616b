//! Holds the programs of the suite `gradients`. Each follows the function that it differentiates, which
//! is timed too. They are timed in `f32`, and [`doubles`](super::doubles) builds them in `f64`.

use accel::*;

use super::Real;

pub type S<T = Real> = Acc<T, Dim0>;
pub type V<T = Real> = Acc<T, Dim1>;
pub type M<T = Real> = Acc<T, Dim2>;
pub type T3 = Acc<Real, Dim3>;

pub fn log_sum_exp(xs: &V) -> S {
    let top = xs.maximum();
    (xs - &top).exp().sum().ln() + top
}

pub fn logsumexp(xs: V) -> (S, V) {
    value_and_grad(|xs| log_sum_exp(&xs), xs)
}

/// The squared error of a polynomial, whose highest coefficient comes first.
pub fn polynomial_error(c: V, xs: V, ys: V) -> S {
    let fitted = xs.map(|x| for_(0, c.len(), |k, y| y * x + c.at([k]), Real::ZERO));
    (fitted - ys).powi(2).mean()
}

pub fn polynomial_fit(coefficients: V, xs: V, ys: V) -> (S, V) {
    value_and_grad(|c| polynomial_error(c, xs, ys), coefficients)
}

/// The logits, the means and the logarithms of the scales of Gaussians with diagonal covariances.
pub type Mixture = (V, M, M);

/// The log-likelihood of a mixture, less its constant.
pub fn likelihood(mixture: Mixture, points: M) -> S {
    let likelihoods = points.amap(|point| {
        log_sum_exp(&amap(
            |(logit, mean, log_scale)| {
                let z = (&point - mean) * (-&log_scale).exp();
                logit - log_scale.sum() - z.powi(2).sum() / 2.0
            },
            &mixture,
        ))
    });
    likelihoods.mean() - log_sum_exp(&mixture.0)
}

pub fn gaussian_mixture(mixture: Mixture, points: M) -> (S, Mixture) {
    value_and_grad(|mixture| likelihood(mixture, points), mixture)
}

fn cross_entropy(logits: V, label: S<i32>) -> S {
    log_sum_exp(&logits) - logits.at([label.the()])
}

#[derive(Debug, Arrays)]
pub struct Layer {
    pub weights: M,
    pub bias: V,
}

#[derive(Debug, Arrays)]
pub struct Network {
    pub hidden: Layer,
    pub output: Layer,
}

impl Layer {
    fn apply(&self, inputs: &M) -> M {
        inputs.matmul(&self.weights).amap(|row| row + &self.bias)
    }

    fn descend(&self, slope: Layer, rate: &S) -> Layer {
        Layer {
            weights: &self.weights - slope.weights * rate,
            bias: &self.bias - slope.bias * rate,
        }
    }
}

pub fn network_loss(Network { hidden, output }: Network, inputs: M, labels: V<i32>) -> S {
    let logits = output.apply(&hidden.apply(&inputs).max(0.0));
    amap(|(logits, label)| cross_entropy(logits, label), (logits, labels)).mean()
}

/// One step of gradient descent, and the loss before it.
pub fn mlp_step(network: Network, inputs: M, labels: V<i32>, rate: S) -> (S, Network) {
    let (loss, slope) = value_and_grad(|own| network_loss(own, inputs, labels), &network);
    let hidden = network.hidden.descend(slope.hidden, &rate);
    let output = network.output.descend(slope.output, &rate);
    (loss, Network { hidden, output })
}

/// How far a plate ends from what was observed.
pub fn misfit(start: M, observed: M, steps: S<i64>) -> S {
    let diffuse = |w: Window<Real, Dim2>| {
        let around = w.at([-1, 0]) + w.at([1, 0]) + w.at([0, -1]) + w.at([0, 1]);
        w.at([0, 0]) + 0.2 * (around - 4.0 * w.at([0, 0]))
    };
    let end = afor(steps, |_, u| u.stencil(diffuse, Boundary::Clamp), start);
    (end - observed).powi(2).sum_all()
}

pub fn heat_inversion(start: M, observed: M, steps: S<i64>) -> (S, M) {
    value_and_grad(|start| misfit(start, observed, steps), start)
}

/// The squared error of `h[t] = decay[t] * h[t - 1] + input[t]` in each row.
pub fn recurrence_error(decays: M, inputs: M, targets: M) -> S {
    let (_, states) =
        zip(decays, inputs).scanl1(|(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2)).unzip();
    (states - targets).powi(2).mean_all()
}

pub fn linear_recurrence(decays: M, inputs: M, targets: M) -> (S, (M, M)) {
    value_and_grad(|(decays, inputs)| recurrence_error(decays, inputs, targets), (decays, inputs))
}

/// The price of an Asian call over one year.
pub fn asian_call(market: [S; 3], strike: S, seed: S<u64>, paths: S<i64>, days: S<i64>) -> S {
    let ([spot, volatility, rate], dt) = (market, 1.0 / days.cast::<Real>());
    let (drift, noise) = ((&rate - volatility.powi(2) / 2.0) * &dt, volatility * dt.sqrt());
    let totals = iota(paths).map(|path| {
        let random = Random::new(&seed).stream(path);
        let next_day = |day, (price, total): (Exp<Real>, Exp<Real>)| {
            let price = price
                * (drift.the() + noise.the() * random.normal::<f32>(day).cast::<Real>()).exp();
            (price, total + price)
        };
        for_(0, days.the(), next_day, (spot.the(), Real::ZERO)).1
    });
    (totals * dt - strike).max(0.0).mean() * (-rate).exp()
}

/// That price, with its delta, vega and rho.
pub fn greeks(market: [S; 3], strike: S, seed: S<u64>, paths: S<i64>, days: S<i64>) -> (S, [S; 3]) {
    value_and_grad(|market| asian_call(market, strike, seed, paths, days), market)
}

/// Lennard-Jones's potential. A pair is in the lists of both its atoms.
pub fn energy(atoms: V<[Real; 3]>, neighbours: M<i32>) -> S {
    let pairs = neighbours.imap(|[i, _], j| {
        let (p, q) = (atoms.at([i]), atoms.at([j]));
        let r2: Exp<Real> = (0..3).map(|k| (p[k] - q[k]).powi(2)).sum();
        select(r2.lt(6.25), 4.0 * (r2.powi(-6) - r2.powi(-3)), 0.0)
    });
    pairs.sum_all() / 2.0
}

pub fn forces(atoms: V<[Real; 3]>, neighbours: M<i32>) -> V<[Real; 3]> {
    grad(|atoms| -energy(atoms, neighbours), atoms)
}

pub fn kmeans_cost(centres: M, points: M) -> S {
    points.amap(|point| centres.amap(|centre| (centre - point).powi(2).sum()).minimum()).sum()
}

/// The gradient of that cost, and its Hessian times `direction`.
pub fn kmeans_hessian(centres: M, direction: M, points: M) -> (M, M) {
    jvp(|centres| grad(|centres| kmeans_cost(centres, points), centres), centres, direction)
}

fn classifier_loss((weights, bias): (M, V), example: V, label: S<i32>) -> S {
    cross_entropy(weights.amap(|row| (row * example).sum()) + bias, label)
}

/// The loss of a linear classifier on each example.
pub fn per_example_losses(weights: M, bias: V, examples: M, labels: V<i32>) -> V {
    amap(|(example, label)| classifier_loss((weights, bias), example, label), (examples, labels))
}

pub fn per_example_gradients(weights: M, bias: V, examples: M, labels: V<i32>) -> (T3, M) {
    amap(
        |(example, label)| grad(|own| classifier_loss(own, example, label), (&weights, &bias)),
        (examples, labels),
    )
}
