//! Compares the benchmark's gradients with JAX's, which `benches/peers/gradients.py reference` prints.

use std::cell::Cell;

use accel::*;

use super::V;
use crate::harness::{Suite, Target, tests};
use crate::workloads::programs::doubles::gradients::*;

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: they_agree_with_jax, greeks_agree_with_central_differences);
}

/// Makes the inputs, in the order in which the script does.
#[derive(Default)]
struct Waves(Cell<f64>);

impl Waves {
    fn next<S: Extents>(&self, shape: S) -> Acc<f64, S::Dim> {
        self.0.set(self.0.get() + 1.0);
        let count = shape.as_ref().iter().product::<usize>();
        let items = (0..count).map(|k| ((k * k) as f64 * 0.37 + self.0.get()).sin());
        use_(Array::from_vec(shape, items.collect()).unwrap())
    }
}

/// All the elements of some arrays of any ranks.
macro_rules! flat {
    ($($array:expr),*) => { vec![$($array.flatten()),*] };
}

fn results() -> [Vec<V>; 9] {
    let (w, labels) = (Waves::default(), |count: usize| (iota(count) * 7 % 3).cast::<i32>());
    let lse = logsumexp(w.next([40]));
    let fit = polynomial_fit(w.next([16]), w.next([90]), w.next([90]));
    let (mixed, by) =
        gaussian_mixture((w.next([4]), w.next([4, 3]), w.next([4, 3])), w.next([70, 3]));
    let [hidden, output] =
        [[3, 5], [5, 3]].map(|own| Layer { weights: w.next(own), bias: w.next([own[1]]) });
    let (loss, Network { hidden, output }) =
        mlp_step(Network { hidden, output }, w.next([20, 3]), labels(20), unit(10.0));
    let heat = heat_inversion(w.next([6, 7]), w.next([6, 7]), unit(9));
    let (error, terms) = linear_recurrence(w.next([2, 11]), w.next([2, 11]), w.next([2, 11]));
    let (places, steps) = (w.next([12, 3]) * 2.0, use_(Vector::from(vec![1, 3, 9, 11])));
    let pulls = forces(
        iota(12).map(|atom| [0, 1, 2].map(|k| places.at([atom, lift(k)]))),
        generate([12, 4], |[atom, j]| (atom.cast::<i32>() + steps.at([j])) % 12),
    );
    let pulls = generate([12, 3], |[atom, k]| Local::<f64, 3>::new(pulls.at([atom])).at(k));
    let means = kmeans_hessian(w.next([5, 3]), w.next([5, 3]), w.next([70, 3]));
    let each = per_example_gradients(w.next([3, 4]), w.next([3]), w.next([4, 4]), labels(4));
    [
        flat![lse.0, lse.1],
        flat![fit.0, fit.1],
        flat![mixed, by.0, by.1, by.2],
        flat![loss, hidden.weights, hidden.bias, output.weights, output.bias],
        flat![heat.0, heat.1],
        flat![error, terms.0, terms.1],
        flat![pulls],
        flat![means.0, means.1],
        flat![each.0, each.1],
    ]
}

fn they_agree_with_jax(on: &Target) {
    let lines = Vec::from_iter(include_str!("jax.txt").lines());
    assert_eq!(lines.len(), 9);
    for (line, arrays) in lines.into_iter().zip(results()) {
        let (name, numbers) = line.split_once(' ').unwrap();
        let want = Vec::from_iter(numbers.split(' ').map(|text| text.parse::<f64>().unwrap()));
        let got = on.run(arrays).unwrap().into_iter().flat_map(|own| own.to_vec().unwrap());
        let got = Vec::from_iter(got);
        let is_close = got.iter().zip(&want).all(|(a, b)| (a - b).abs() <= 1e-9 * b.abs() + 1e-13);
        assert!(got.len() == want.len() && is_close, "{name}: {got:?} is not {want:?}");
    }
}

/// Each back end takes its own differences, since the last bits of a normal draw are its own.
fn greeks_agree_with_central_differences(on: &Target) {
    let priced = on.run1(|market: [S; 3]| greeks(market, unit(10.0), unit(1), unit(200), unit(12)));
    let (priced, market) = (priced.unwrap(), [10.0, 0.3, 0.05]);
    for (k, slope) in priced.call(market.map(Scalar::new)).unwrap().1.iter().enumerate() {
        let [up, down] = [1e-6, -1e-6].map(|step| {
            let moved = std::array::from_fn(|j| market[j] + if j == k { step } else { 0.0 });
            priced.call(moved.map(Scalar::new)).unwrap().0.item().unwrap()
        });
        let (got, want) = (slope.item().unwrap(), (up - down) / 2e-6);
        assert!(got > 0.5 && (got - want).abs() < 1e-7, "{got} is not {want}");
    }
}
