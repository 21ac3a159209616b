//! Sets up and checks the gradients. With `ALONE`, a case times only the function that is differentiated.
//!
//! A result must be near that of the same program in `f64`, which the tests hold to JAX's.

use accel::*;

use super::{floats, random_at, uniform_integers};
use crate::measure::Outcome;
use crate::programs::doubles::gradients as doubles;
use crate::programs::gradients::{self as singles, LayerHost, NetworkHost, V};
use crate::trial::{Bytes, Report, Trial};

/// The most that the norm of an error may be, as a share of the norm of the result. In a few of the
/// points, rounding changes which side of a `max` counts.
const TOLERANCE: f64 = 2e-3;

fn wide<D: Dim>(xs: &Array<f32, D>) -> Acc<f64, D> {
    use_(xs).cast()
}

/// The relative error of a result.
fn error<D: Dim>(got: &Array<f32, D>, want: Acc<f64, D>) -> Acc<f64, Dim0> {
    ((wide(got) - &want).powi(2).sum_all() / want.powi(2).sum_all()).sqrt()
}

fn are_small<const N: usize>(trial: &Trial, errors: [Acc<f64, Dim0>; N]) -> Outcome<()> {
    let all = errors.map(|own| own.replicate(0, 1)).into_iter().reduce(|a, b| concat(0, a, b));
    let all = trial.compute(all.ok_or("there is no result")?)?.to_vec()?;
    match all.iter().all(|&own| own < TOLERANCE) {
        true => Ok(()),
        false => Err(format!("the results have the relative errors {all:?}").into()),
    }
}

fn unchecked<T>(_: &T) -> Outcome<()> {
    Ok(())
}

pub fn logsumexp<const ALONE: bool>(trial: &Trial) -> Outcome<Report> {
    let xs = floats(trial, [trial.scale.len(1 << 28)], 1, -4.0..4.0)?;
    if ALONE {
        return trial.run(|xs: V| singles::log_sum_exp(&xs), |f| f.call(&xs), unchecked);
    }
    let want = doubles::logsumexp(wide(&xs));
    trial.run(
        singles::logsumexp,
        |f| f.call(&xs),
        |got| are_small(trial, [error(&got.0, want.0), error(&got.1, want.1)]),
    )
}

pub fn polynomial_fit<const ALONE: bool>(trial: &Trial) -> Outcome<Report> {
    let (n, own) = (trial.scale.len(1 << 26), |n, stream| floats(trial, [n], stream, -1.0..1.0));
    let args = (&own(16, 1)?, &own(n, 2)?, &own(n, 3)?);
    if ALONE {
        return trial.run(singles::polynomial_error, |f| f.call(args), unchecked);
    }
    let want = doubles::polynomial_fit(wide(args.0), wide(args.1), wide(args.2));
    trial.run(
        singles::polynomial_fit,
        |f| f.call(args),
        |got| are_small(trial, [error(&got.0, want.0), error(&got.1, want.1)]),
    )
}

pub fn gaussian_mixture<const ALONE: bool>(trial: &Trial) -> Outcome<Report> {
    let [n, k, d] = trial.scale.pick([1 << 20, 64, 32], [1 << 16, 64, 32], [40, 5, 3]);
    let own = |rows, stream| floats(trial, [rows, d], stream, -1.0..1.0);
    let args @ ((logits, means, log_scales), points) =
        ((&floats(trial, [k], 1, -1.0..1.0)?, &own(k, 2)?, &own(k, 3)?), &own(n, 4)?);
    if ALONE {
        return trial.run(singles::likelihood, |f| f.call(args), unchecked);
    }
    let (value, want) =
        doubles::gaussian_mixture((wide(logits), wide(means), wide(log_scales)), wide(points));
    trial.run(
        singles::gaussian_mixture,
        |f| f.call(args),
        |(own, got)| {
            let slopes = [error(&got.0, want.0), error(&got.1, want.1), error(&got.2, want.2)];
            are_small(trial, [error(own, value)]).and(are_small(trial, slopes))
        },
    )
}

impl Bytes for NetworkHost {
    fn bytes(&self) -> u64 {
        [&self.hidden, &self.output].map(|own| own.weights.bytes() + own.bias.bytes()).iter().sum()
    }
}

pub fn mlp_step<const ALONE: bool>(trial: &Trial) -> Outcome<Report> {
    let [n, outer, inner] = trial.scale.pick([16384, 1024, 4096], [1024, 512, 2048], [9, 5, 7]);
    let layer = |shape @ [_, width]: [usize; 2], stream| -> Result<LayerHost> {
        let bias = floats(trial, [width], stream + 1, -0.05..0.05)?;
        Ok(LayerHost { weights: floats(trial, shape, stream, -0.05..0.05)?, bias })
    };
    let network =
        NetworkHost { hidden: layer([outer, inner], 1)?, output: layer([inner, outer], 3)? };
    let inputs = floats(trial, [n, outer], 6, -1.0..1.0)?;
    let (labels, rate) = (trial.input(uniform_integers(n, outer))?, Scalar::new(10.0));
    if ALONE {
        return trial.run(
            singles::network_loss,
            |f| f.call((&network, &inputs, &labels)),
            unchecked,
        );
    }
    let [hidden, output] = [&network.hidden, &network.output]
        .map(|own| doubles::Layer { weights: wide(&own.weights), bias: wide(&own.bias) });
    let (loss, want) = doubles::mlp_step(
        doubles::Network { hidden, output },
        wide(&inputs),
        use_(&labels),
        wide(&rate),
    );
    trial.run(
        singles::mlp_step,
        |f| f.call((&network, &inputs, &labels, &rate)),
        |(own, got)| {
            let [[a, b], [c, d]] =
                [(&got.hidden, want.hidden), (&got.output, want.output)].map(|(got, want)| {
                    [error(&got.weights, want.weights), error(&got.bias, want.bias)]
                });
            are_small(trial, [error(own, loss), a, b, c, d])
        },
    )
}

pub fn heat_inversion<const ALONE: bool>(trial: &Trial) -> Outcome<Report> {
    let (side, steps) = trial.scale.pick((1024, 1000), (1024, 100), (9, 6));
    let own = |stream, top| floats(trial, [side, side], stream, 0.0..top);
    let args = (&own(1, 1.0)?, &own(2, 2.0)?, &Scalar::new(steps));
    if ALONE {
        return trial.run(singles::misfit, |f| f.call(args), unchecked);
    }
    let want = doubles::heat_inversion(wide(args.0), wide(args.1), use_(args.2));
    trial.run(
        singles::heat_inversion,
        |f| f.call(args),
        |got| are_small(trial, [error(&got.0, want.0), error(&got.1, want.1)]),
    )
}

pub fn linear_recurrence<const ALONE: bool>(trial: &Trial) -> Outcome<Report> {
    let shape = trial.scale.pick([4096, 16384], [1024, 16384], [3, 40]);
    let own = |stream| floats(trial, shape, stream, 0.0..1.0);
    let args = (&own(1)?, &own(2)?, &own(3)?);
    if ALONE {
        return trial.run(singles::recurrence_error, |f| f.call(args), unchecked);
    }
    let (value, want) = doubles::linear_recurrence(wide(args.0), wide(args.1), wide(args.2));
    trial.run(
        singles::linear_recurrence,
        |f| f.call(args),
        |(own, got)| {
            are_small(trial, [error(own, value), error(&got.0, want.0), error(&got.1, want.1)])
        },
    )
}

pub fn greeks<const ALONE: bool>(trial: &Trial) -> Outcome<Report> {
    let (paths, days) = trial.scale.pick((1 << 22, 252), (1 << 16, 252), (30, 5));
    let market = [100.0, 0.2, 0.05].map(Scalar::new);
    let args =
        (&market, &Scalar::new(100.0), &Scalar::new(1), &Scalar::new(paths), &Scalar::new(days));
    if ALONE {
        return trial.run(singles::asian_call, |f| f.call(args), unchecked);
    }
    let (price, [delta, vega, rho]) = doubles::greeks(
        market.each_ref().map(wide),
        wide(args.1),
        use_(args.2),
        use_(args.3),
        use_(args.4),
    );
    trial.run(
        singles::greeks,
        |f| f.call(args),
        |(own, got)| {
            are_small(
                trial,
                [
                    error(own, price),
                    error(&got[0], delta),
                    error(&got[1], vega),
                    error(&got[2], rho),
                ],
            )
        },
    )
}

/// The atoms are shaken from a cubic lattice. The neighbours of each are 32 of the nearest sites and their
/// opposites, and wrap around the edges.
pub fn forces<const ALONE: bool>(trial: &Trial) -> Outcome<Report> {
    let sides: [i64; 3] = trial.scale.pick([64, 128, 128], [64; 3], [5; 3]);
    let (n, strides) = (sides.iter().product::<i64>() as usize, [sides[1] * sides[2], sides[2], 1]);
    let site = |atom: Exp<i64>| [0, 1, 2].map(|k| atom / strides[k] % sides[k]);
    let atoms = trial.input(iota(n).map(|atom| {
        let site = site(atom);
        [0, 1, 2].map(|k| 1.1 * site[k].cast::<f32>() + 0.1 * random_at(atom, 1 + k as u64))
    }))?;
    let mut steps = Vec::from_iter((63..125).map(|k| [k / 25 - 2, k / 5 % 5 - 2, k % 5 - 2]));
    steps.sort_by_key(|step: &[i64; 3]| step.iter().map(|own| own * own).sum::<i64>());
    let steps = Vec::from_iter(steps[..32].iter().flat_map(|&own| [own, own.map(|own| -own)]));
    let steps = use_(Vector::from(steps));
    let neighbours = trial.input(generate([n, 64], |[atom, j]| {
        let (site, step) = (site(atom), steps.at([j]));
        let terms = (0..3).map(|k| (site[k] + step[k]).rem_euclid(sides[k]) * strides[k]);
        terms.sum::<Exp<i64>>().cast::<i32>()
    }))?;
    if ALONE {
        return trial.run(singles::energy, |f| f.call((&atoms, &neighbours)), unchecked);
    }
    let widened = |xs: &Vector<[f32; 3]>| use_(xs).map(|own| own.map(Exp::cast::<f64>));
    let want = doubles::forces(widened(&atoms), use_(&neighbours));
    trial.run(
        singles::forces,
        |f| f.call((&atoms, &neighbours)),
        |got| {
            let square = |x: Exp<f64>| x * x;
            let norms = zip(widened(got), want).map(|(got, want)| {
                let sum = |term: &dyn Fn(usize) -> Exp<f64>| (0..3).map(term).sum::<Exp<f64>>();
                (sum(&|k| square(got[k] - want[k])), sum(&|k| square(want[k])))
            });
            let (errors, sizes) = norms.unzip();
            are_small(trial, [(errors.sum() / sizes.sum()).sqrt()])
        },
    )
}

pub fn kmeans_hessian<const ALONE: bool>(trial: &Trial) -> Outcome<Report> {
    let [n, k, d] = trial.scale.pick([1 << 20, 256, 32], [1 << 16, 256, 32], [40, 5, 3]);
    let own = |rows, stream| floats(trial, [rows, d], stream, 0.0..1.0);
    let args @ (centres, direction, points) = (&own(k, 1)?, &own(k, 2)?, &own(n, 3)?);
    if ALONE {
        return trial.run(singles::kmeans_cost, |f| f.call((centres, points)), unchecked);
    }
    let want = doubles::kmeans_hessian(wide(centres), wide(direction), wide(points));
    trial.run(
        singles::kmeans_hessian,
        |f| f.call(args),
        |got| are_small(trial, [error(&got.0, want.0), error(&got.1, want.1)]),
    )
}

pub fn per_example_gradients<const ALONE: bool>(trial: &Trial) -> Outcome<Report> {
    let [n, classes, d] = trial.scale.pick([1 << 15, 32, 512], [1 << 12, 32, 512], [9, 3, 5]);
    let args = (
        &floats(trial, [classes, d], 1, -0.1..0.1)?,
        &floats(trial, [classes], 2, -0.1..0.1)?,
        &floats(trial, [n, d], 3, -1.0..1.0)?,
        &trial.input(uniform_integers(n, classes))?,
    );
    if ALONE {
        return trial.run(singles::per_example_losses, |f| f.call(args), unchecked);
    }
    let want =
        doubles::per_example_gradients(wide(args.0), wide(args.1), wide(args.2), use_(args.3));
    trial.run(
        singles::per_example_gradients,
        |f| f.call(args),
        |got| are_small(trial, [error(&got.0, want.0), error(&got.1, want.1)]),
    )
}
