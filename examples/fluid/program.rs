//! An incompressible fluid by Stam's "stable fluids" method, on a square whose opposite sides meet.
//!
//! Lengths are in cells and times in steps, so neither appears in the formulas.

use std::array::from_fn;
use std::f32::consts::TAU;

use accel::*;

type Grid = Acc<f32, Dim2>;

#[derive(Arrays)]
pub struct Fluid {
    /// The velocity, along each axis.
    pub down: Grid,
    pub right: Grid,
    /// Carried along, to make the flow visible.
    pub dye: Grid,
    /// Kept because it changes slowly, and so is a good first guess for the next step.
    pub pressure: Grid,
}

/// A dyed band that flows against its surroundings. A small ripple makes its borders roll up.
pub fn shear_layers(side: usize) -> Fluid {
    let cell = |index: [Exp<i64>; 2]| {
        let [y, x] = index.map(|i| (i.cast::<f32>() + 0.5) / side as f32);
        let band = (60.0 * (0.25 - (y - 0.5).abs())).tanh();
        (0.1 * (2.0 * TAU * x).sin(), band, 0.5 + 0.5 * band)
    };
    let (down, right, dye) = generate([side, side], cell).unzip();
    Fluid { down, right, dye, pressure: fill([side, side], 0.0) }
}

/// Advects the fluid along its own velocity, and then subtracts the pressure gradient to make the
/// flow incompressible. The pressure is found by `sweeps` Jacobi iterations.
pub fn step(fluid: Fluid, sweeps: usize) -> Fluid {
    let carried = |cell, down, right| {
        let sample = upstream(cell, [down, right]);
        (sample(&fluid.down), sample(&fluid.right), sample(&fluid.dye))
    };
    let (down, right, dye) = izip_with(carried, &fluid.down, &fluid.right).unzip();

    // Differences look back here and forward below, so that together they make the Laplacian
    // that `relax` inverts.
    let behind = |field: &Grid, by| field.stencil(|w| w.at([0, 0]) - w.at(by), Boundary::Wrap);
    let divergence = behind(&down, [-1, 0]) + behind(&right, [0, -1]);
    let pressure = afor(sweeps, |_, pressure| relax(pressure, &divergence), fluid.pressure);
    let ahead = |by| pressure.stencil(|w| w.at(by) - w.at([0, 0]), Boundary::Wrap);
    Fluid { down: down - ahead([1, 0]), right: right - ahead([0, 1]), dye, pressure }
}

/// Returns a function that samples a field one step upstream of `cell`, by bilinear interpolation.
/// Interpolation never overshoots, so the method is stable at any speed.
fn upstream(cell: [Exp<i64>; 2], velocity: [Exp<f32>; 2]) -> impl Fn(&Grid) -> Exp<f32> {
    let [y, x] = from_fn(|axis| cell[axis].cast::<f32>() - velocity[axis]);
    let around = |at: Exp<f32>| [0, 1].map(|k| at.floor().cast::<i64>() + k);
    let (rows, columns) = (around(y), around(x));
    let mix = |[a, b]: [Exp<f32>; 2], at: Exp<f32>| a + (b - a) * (at - at.floor());
    move |field| {
        mix(rows.map(|i| mix(columns.map(|j| field.at_with([i, j], Boundary::Wrap)), x)), y)
    }
}

/// A Jacobi sweep towards the pressure whose Laplacian is `divergence`. The cell itself is in the
/// mean, or a chequered pattern would flip for ever.
fn relax(pressure: Grid, divergence: &Grid) -> Grid {
    let cross = |w: Window<f32, Dim2>| {
        w.at([0, 0]) + w.at([-1, 0]) + w.at([1, 0]) + w.at([0, -1]) + w.at([0, 1])
    };
    0.2 * (pressure.stencil(cross, Boundary::Wrap) - divergence)
}

/// The root-mean-square difference between `after` and a step from `before` in plain Rust.
pub fn error_of_step(before: &FluidHost, after: &FluidHost, sweeps: usize) -> Result<f64> {
    let [side, _] = before.dye.shape();
    let cells = || (0..side).flat_map(|i| (0..side).map(move |j| (i, j)));
    let back = |i: usize| if i == 0 { side - 1 } else { i - 1 };
    let next = |i: usize| if i + 1 == side { 0 } else { i + 1 };
    let at = |field: &[f32], i: usize, j: usize| field[i * side + j];

    let velocity = [before.down.as_slice()?, before.right.as_slice()?];
    let [mut down, mut right, dye] =
        [velocity[0], velocity[1], before.dye.as_slice()?].map(|old| {
            let carried = |(i, j)| {
                let (y, x) = (i as f32 - at(velocity[0], i, j), j as f32 - at(velocity[1], i, j));
                let [i, j] = [y, x].map(|at| (at.floor() as i64).rem_euclid(side as i64) as usize);
                let (s, t) = (y - y.floor(), x - x.floor());
                let row = |i| (1.0 - t) * at(old, i, j) + t * at(old, i, next(j));
                (1.0 - s) * row(i) + s * row(next(i))
            };
            cells().map(carried).collect::<Vec<f32>>()
        });
    let outflow = |(i, j)| {
        at(&down, i, j) - at(&down, back(i), j) + at(&right, i, j) - at(&right, i, back(j))
    };
    let divergence: Vec<f32> = cells().map(outflow).collect();
    let mut pressure = before.pressure.to_vec()?;
    for _ in 0..sweeps {
        let p = |i, j| at(&pressure, i, j);
        let around = |i, j| p(back(i), j) + p(next(i), j) + p(i, back(j)) + p(i, next(j));
        let relaxed = |(i, j)| (p(i, j) + around(i, j) - at(&divergence, i, j)) / 5.0;
        pressure = cells().map(relaxed).collect();
    }
    for (i, j) in cells() {
        down[i * side + j] -= at(&pressure, next(i), j) - at(&pressure, i, j);
        right[i * side + j] -= at(&pressure, i, next(j)) - at(&pressure, i, j);
    }

    let mut squares = 0.0;
    for (got, want) in [(&after.down, down), (&after.right, right), (&after.dye, dye)] {
        let differences = got.as_slice()?.iter().zip(want).map(|(a, b)| f64::from(a - b));
        squares += differences.map(|d| d * d).sum::<f64>();
    }
    Ok((squares / (3 * side * side) as f64).sqrt())
}
