//! Trains a small network to tell three spiral arms apart, by Adam's method.

use std::f32::consts::TAU;

use accel::*;

type Table = Acc<f32, Dim2>;
type Labels = Acc<i64, Dim1>;

pub const ARMS: usize = 3;

/// Points as rows of two coordinates between -1 and 1, and the arm of each.
pub fn spirals(count: usize, seed: u64) -> (Table, Labels) {
    let arms = iota(count) % ARMS as i64;
    let points = generate([count, 2], |[i, axis]| {
        let random = Random::new(seed).stream(i);
        let radius = 0.08 + 0.85 * random.uniform::<f32>(0).sqrt();
        let turns =
            radius + arms.at([i]).cast::<f32>() / ARMS as f32 + 0.03 * random.normal::<f32>(1);
        radius * (TAU * (turns + 0.25 * axis.cast::<f32>())).cos()
    });
    (points, arms)
}

/// The class scores of each point. The last row of a layer holds its biases.
pub fn scores(layers: &[Table], points: Table) -> Table {
    let applied = |inputs: Table, layer: &Table| {
        let last = layer.extent(0) - 1;
        inputs.matmul(layer.slice(0, ..&last)).amap(|row| row + layer.index_axis(0, &last))
    };
    layers[1..].iter().fold(applied(points, &layers[0]), |own, layer| applied(own.tanh(), layer))
}

fn cross_entropy(scores: Acc<f32, Dim1>, arm: Acc<i64, Dim0>) -> Acc<f32, Dim0> {
    let top = scores.maximum();
    (&scores - &top).exp().sum().ln() + top - scores.at([arm.the()])
}

/// The layers, and the running means of their slopes and of the squares of those.
#[derive(Arrays)]
pub struct Training {
    pub layers: Vec<Table>,
    means: Vec<Table>,
    squares: Vec<Table>,
    steps: Acc<f32, Dim0>,
    /// The loss before the last step.
    pub loss: Acc<f32, Dim0>,
}

impl Training {
    /// A network with two hidden layers of `width`.
    pub fn new(width: usize) -> Training {
        let layer = |([inputs, outputs], seed): ([usize; 2], u64)| {
            let draw = |[i, j]: [Exp<i64>; 2]| Random::new(seed).stream(i).normal::<f32>(j);
            generate([inputs + 1, outputs], draw) * (2.0 / inputs as f32).sqrt()
        };
        let layers = Vec::from_iter(
            [[2, width], [width, width], [width, ARMS]].into_iter().zip(10..).map(layer),
        );
        let zeros = Vec::from_iter(layers.iter().map(|layer| layer * 0.0));
        Training { layers, means: zeros.clone(), squares: zeros, steps: unit(0.0), loss: unit(0.0) }
    }

    pub fn step(mut self, points: Table, arms: Labels) -> Training {
        let loss = |layers: Vec<Table>| {
            amap(|(scores, arm)| cross_entropy(scores, arm), (scores(&layers, points), arms)).mean()
        };
        let slopes;
        (self.loss, slopes) = value_and_grad(loss, &self.layers);
        self.steps = self.steps + 1.0;
        let [first, second] = [0.9f32, 0.999].map(|decay| 1.0 - (decay.ln() * &self.steps).exp());
        for (k, slope) in slopes.iter().enumerate() {
            self.means[k] = 0.9 * &self.means[k] + 0.1 * slope;
            self.squares[k] = 0.999 * &self.squares[k] + 0.001 * slope.powi(2);
            let change = &self.means[k] / &first / ((&self.squares[k] / &second).sqrt() + 1e-8);
            self.layers[k] = &self.layers[k] - 0.02 * change;
        }
        self
    }
}

/// The share of some points that the network gets wrong, in plain Rust.
pub fn error_rate(layers: &[Matrix<f32>], points: &[f32], arms: &[i64]) -> Result<f64> {
    let mut wrong = 0;
    for (point, &arm) in points.chunks(2).zip(arms) {
        let mut values = point.to_vec();
        for (depth, layer) in layers.iter().enumerate() {
            let (weights, [_, outputs]) = (layer.as_slice()?, layer.shape());
            let inputs = values.iter().map(|&x| if depth == 0 { x } else { x.tanh() }).chain([1.0]);
            let output = |j| {
                inputs
                    .clone()
                    .zip(weights.chunks(outputs))
                    .map(|(x, row): (f32, &[f32])| x * row[j])
                    .sum()
            };
            values = (0..outputs).map(output).collect();
        }
        let beaten = values.iter().filter(|&&score| score < values[arm as usize]).count();
        wrong += u32::from(beaten < ARMS - 1);
    }
    Ok(f64::from(wrong) / arms.len() as f64)
}
