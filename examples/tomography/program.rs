//! Recovers the speed of sound inside a box from what its walls hear (full-waveform inversion).
//!
//! Only the simulation is written here. `value_and_grad` derives the adjoint that runs it backwards, and
//! decides which of its states to keep. Lengths are in cells, and times in steps.

use std::f32::consts::TAU;

use accel::*;

type Grid = Acc<f32, Dim2>;
/// The pressure at the walls, for each source, step and cell.
type Echoes = Acc<f32, Dim3>;

/// The speed that the search starts from.
pub const BACKGROUND: f32 = 0.5;
const SOURCES: usize = 8;

/// A fast disc and a slow bar.
pub fn hidden_speeds(side: usize) -> Grid {
    generate([side, side], |index| {
        let [y, x] = index.map(|i| (i.cast::<f32>() + 0.5) / side as f32);
        let disc = 0.14 - (y - 0.35).hypot(x - 0.38);
        let bar = (0.07 - (y - 0.68).abs()).min(0.22 - (x - 0.55).abs());
        BACKGROUND + 0.012 * ((40.0 * disc).tanh() - (40.0 * bar).tanh())
    })
}

fn laplacian(u: &Grid) -> Grid {
    let around = |w: Window<f32, Dim2>| w.at([-1, 0]) + w.at([1, 0]) + w.at([0, -1]) + w.at([0, 1]);
    u.stencil(|w| around(w) - 4.0 * w.at([0, 0]), Boundary::Clamp)
}

/// Sends a pulse from each of some points on a circle, for as long as it takes to cross the box.
pub fn listen(speeds: &Grid, side: usize) -> Echoes {
    let (extent, stiffness) = (side as f32, speeds.powi(2));
    let (steps, width) = (3 * side, (extent / 16.0).max(2.0));
    iota(SOURCES).amap(|source| {
        let spot = generate([side, side], |index| {
            let (sine, cosine) = (source.the().cast::<f32>() * TAU / SOURCES as f32).sin_cos();
            let [y, x] = index.map(|i| (i.cast::<f32>() + 0.5) / extent - 0.5);
            (-(extent * (y - 0.45 * sine).hypot(x - 0.45 * cosine) / width * 3.0).powi(2)).exp()
        });
        let step = |(before, now): (Grid, Grid), time: Acc<i64, Dim0>| {
            // Ricker's wavelet.
            let square = (time.cast::<f32>() / width - 3.0).powi(2);
            let pulse = (1.0 - 2.0 * &square) * (-square).exp();
            let next = 2.0 * &now - before + &stiffness * laplacian(&now) + &spot * pulse;
            let walls = [0, 1]
                .map(|axis| concat(0, now.index_axis(axis, 0), now.index_axis(axis, side - 1)));
            ((now, next), concat(0, &walls[0], &walls[1]))
        };
        let still = fill([side, side], 0.0f32);
        iota(steps).ascan(step, (&still, &still)).1
    })
}

/// The state of gradient descent with momentum.
#[derive(Arrays)]
pub struct Search {
    pub speeds: Grid,
    velocity: Grid,
    /// The squared error of the echoes before the last step, as a share of their own square.
    pub misfit: Acc<f32, Dim0>,
}

impl Search {
    pub fn new(side: usize) -> Search {
        Search {
            speeds: fill([side, side], BACKGROUND),
            velocity: fill([side, side], 0.0),
            misfit: unit(1.0),
        }
    }

    /// Moves the speeds downhill, by at most about `rate`.
    pub fn improve(self, heard: Echoes, rate: Acc<f32, Dim0>, side: usize) -> Search {
        let misfit =
            |speeds| (listen(&speeds, side) - &heard).powi(2).sum_all() / heard.powi(2).sum_all();
        let (misfit, slope) = value_and_grad(misfit, &self.speeds);
        // The slope has spikes at the sources, which would take the whole step.
        let slope = afor(side * side / 1024, |_, own| &own + 0.2 * laplacian(&own), slope);
        let velocity = 0.7 * self.velocity - &slope / slope.abs().maximum_all() * rate;
        Search { speeds: self.speeds + &velocity, velocity, misfit }
    }
}

/// The size of step `done` of `count`.
pub fn rate(done: usize, count: usize) -> f32 {
    2e-3 * (1.0 - done as f32 / count as f32).powi(2)
}

/// The distance of `found` from the `truth`, as a share of that of the background.
pub fn relative_error(found: &[f32], truth: &[f32]) -> f64 {
    let distance = |guess: &dyn Fn(usize) -> f32| {
        truth
            .iter()
            .enumerate()
            .map(|(at, speed)| f64::from(guess(at) - speed).powi(2))
            .sum::<f64>()
    };
    (distance(&|at| found[at]) / distance(&|_| BACKGROUND)).sqrt()
}
