//! Conjugate gradients, with a struct of arrays as the state of a loop.
//!
//! The method only ever multiplies by its matrix, so a function can stand for the matrix. Here that
//! function is the stencil of Poisson's equation.

use accel::*;

type Grid = Acc<f64, Dim2>;

/// The solver's state on its way to a solution of `A x = b`.
#[derive(Arrays)]
pub struct Solver {
    pub x: Grid,
    /// `b - A x`.
    pub residual: Grid,
    pub direction: Grid,
    /// The square of the residual's norm.
    pub error: Acc<f64, Dim0>,
    pub iterations: Acc<i64, Dim0>,
}

fn dot(a: &Grid, b: &Grid) -> Acc<f64, Dim0> {
    (a * b).sum_all()
}

impl Solver {
    /// Starts from zero.
    pub fn new(b: Grid) -> Solver {
        let (x, error) = (fill(b.shape(), 0.0), dot(&b, &b));
        Solver { x, residual: b.clone(), direction: b, error, iterations: unit(0) }
    }

    /// Iterates until the error is down to `goal`, but at most `burst` more times. `times`
    /// multiplies by `A`, which must be symmetric and positive definite.
    ///
    /// The loop's condition is part of the program, so a GPU runs the whole loop without asking the
    /// host.
    pub fn improve(self, times: impl Fn(&Grid) -> Grid, goal: Acc<f64, Dim0>, burst: i64) -> Self {
        let last = &self.iterations + burst;
        awhile(|s| s.error.gt(goal) & s.iterations.lt(last), |s| s.iterate(times), self)
    }

    fn iterate(self, times: impl Fn(&Grid) -> Grid) -> Solver {
        let image = times(&self.direction);
        let length = &self.error / dot(&self.direction, &image);
        let x = self.x + &length * &self.direction;
        let residual = self.residual - length * image;
        let error = dot(&residual, &residual);
        let direction = &residual + &error / self.error * self.direction;
        Solver { x, residual, direction, error, iterations: self.iterations + 1 }
    }
}

/// Minus the Laplacian of a potential that is zero beyond the border: the charges that cause it.
pub fn poisson(potential: &Grid) -> Grid {
    potential.stencil(
        |w| 4.0 * w.at([0, 0]) - w.at([-1, 0]) - w.at([1, 0]) - w.at([0, -1]) - w.at([0, 1]),
        Boundary::Constant(0.0),
    )
}

/// Three small clouds of charge, one of them negative.
pub fn charges(side: usize) -> Grid {
    generate([side, side], |index| {
        let [y, x] = index.map(|i| (i.cast::<f64>() + 0.5) / side as f64);
        let cloud = |down, right| (-400.0 * ((y - down).powi(2) + (x - right).powi(2))).exp();
        cloud(0.3, 0.3) + 0.7 * cloud(0.75, 0.4) - 1.2 * cloud(0.45, 0.7)
    })
}

/// `|b - A x| / |b|` in plain Rust. It is computed from `x`, whereas the solver only updates its
/// residual incrementally.
pub fn relative_residual(x: &Matrix<f64>, b: &Matrix<f64>) -> Result<f64> {
    let ([height, width], x, b) = (x.shape(), x.as_slice()?, b.as_slice()?);
    let at = |i: usize, j: usize| if i < height && j < width { x[i * width + j] } else { 0.0 };
    let mut squares = 0.0;
    for (i, j) in (0..height).flat_map(|i| (0..width).map(move |j| (i, j))) {
        let around =
            at(i.wrapping_sub(1), j) + at(i + 1, j) + at(i, j.wrapping_sub(1)) + at(i, j + 1);
        squares += (b[i * width + j] - (4.0 * at(i, j) - around)).powi(2);
    }
    Ok((squares / b.iter().map(|b| b * b).sum::<f64>()).sqrt())
}
