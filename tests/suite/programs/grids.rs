//! Tests stencil programs: one Jacobi sweep, a chain of three stencils, and sweeps until
//! convergence.

use accel::*;

use super::uniform_matrix;
use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: one_jacobi_sweep, jacobi_until_it_settles, edge_detection);
}

type Grid = Acc<f32, Dim2>;
/// A window on the host, from an offset to the element there.
type Neighbours<'a> = &'a dyn Fn([i32; 2]) -> f32;

/// A stencil with a clamped boundary.
fn stencil_on_host(grid: &Matrix<f32>, f: impl Fn(Neighbours) -> f32) -> Matrix<f32> {
    let ([height, width], items) = (grid.shape(), grid.as_slice().unwrap());
    let step = |at: usize, by: i32, n: usize| at.saturating_add_signed(by as isize).min(n - 1);
    let element = |[i, j]: [usize; 2]| {
        f(&|[down, right]| items[step(i, down, height) * width + step(j, right, width)])
    };
    Matrix::from_fn([height, width], element).unwrap()
}

fn sweep(grid: &Grid) -> Grid {
    let mean =
        |w: Window<f32, Dim2>| 0.25 * (w.at([-1, 0]) + w.at([1, 0]) + w.at([0, -1]) + w.at([0, 1]));
    grid.stencil(mean, Boundary::Clamp)
}

fn sweep_on_host(grid: &Matrix<f32>) -> Matrix<f32> {
    stencil_on_host(grid, |at| 0.25 * (at([-1, 0]) + at([1, 0]) + at([0, -1]) + at([0, 1])))
}

fn one_jacobi_sweep(on: &Target) {
    let sweep = on.run1(sweep).unwrap();
    for shape in [[1, 1], [1, 9], [9, 1], [37, 53]] {
        let grid = uniform_matrix(shape, 1);
        let (got, want) = (sweep.call(&grid).unwrap(), sweep_on_host(&grid));
        assert_same(got.as_slice().unwrap(), want.as_slice().unwrap());
    }
}

fn relax(grid: Grid, tolerance: Acc<f32, Dim0>, limit: Acc<i32, Dim0>) -> (Grid, Acc<i32, Dim0>) {
    let (grid, _, steps) = awhile(
        |(_, change, steps)| change.gt(&tolerance) & steps.lt(&limit),
        |(grid, _, steps)| {
            let next = sweep(&grid);
            let change = (&next - grid).abs().maximum_all();
            (next, change, steps + 1)
        },
        (grid, unit(f32::INFINITY), unit(0)),
    );
    (grid, steps)
}

fn jacobi_until_it_settles(on: &Target) {
    let (relax, grid) = (on.run1(relax).unwrap(), uniform_matrix([19, 23], 2));
    // The first run ends by its tolerance, and the others by their limits.
    for (tolerance, limit) in [(5e-3, 1000), (1e-9, 7), (1e-9, 0)] {
        let (mut want, mut change, mut steps) = (grid.clone(), f32::INFINITY, 0);
        while change > tolerance && steps < limit {
            let next = sweep_on_host(&want);
            let pairs = next.as_slice().unwrap().iter().zip(want.as_slice().unwrap());
            change = pairs.map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
            (want, steps) = (next, steps + 1);
        }
        assert_eq!(steps < limit, limit == 1000);
        let (got, iterations) = relax.call((&grid, tolerance, limit)).unwrap();
        assert_eq!(iterations.item().unwrap(), steps);
        assert_same(got.as_slice().unwrap(), want.as_slice().unwrap());
    }
}

const GAUSS: [(i32, f32); 5] = [(-2, 0.0625), (-1, 0.25), (0, 0.375), (1, 0.25), (2, 0.0625)];
const SOBEL: [(i32, f32); 3] = [(-1, 1.0), (0, 2.0), (1, 1.0)];

/// A separable blur, and then the size of the gradient.
fn edges(image: Grid) -> Grid {
    let blur = |image: Grid, along: fn(i32) -> [i32; 2]| {
        let weighted = |w: Window<f32, Dim2>| GAUSS.map(|(d, g)| g * w.at(along(d)));
        image.stencil(|w| weighted(w).into_iter().sum::<Exp<f32>>(), Boundary::Clamp)
    };
    let gradient = |w: Window<f32, Dim2>| {
        let x: Exp<f32> = SOBEL.iter().map(|&(d, g)| g * (w.at([d, 1]) - w.at([d, -1]))).sum();
        let y: Exp<f32> = SOBEL.iter().map(|&(d, g)| g * (w.at([1, d]) - w.at([-1, d]))).sum();
        (x * x + y * y).sqrt()
    };
    blur(blur(image, |d| [0, d]), |d| [d, 0]).stencil(gradient, Boundary::Clamp)
}

fn edges_on_host(image: &Matrix<f32>) -> Matrix<f32> {
    let across = stencil_on_host(image, |at| GAUSS.iter().map(|&(d, g)| g * at([0, d])).sum());
    let blurred = stencil_on_host(&across, |at| GAUSS.iter().map(|&(d, g)| g * at([d, 0])).sum());
    stencil_on_host(&blurred, |at| {
        let x: f32 = SOBEL.iter().map(|&(d, g)| g * (at([d, 1]) - at([d, -1]))).sum();
        let y: f32 = SOBEL.iter().map(|&(d, g)| g * (at([1, d]) - at([-1, d]))).sum();
        (x * x + y * y).sqrt()
    })
}

fn edge_detection(on: &Target) {
    let edges = on.run1(edges).unwrap();
    for shape in [[1, 3], [31, 45]] {
        let image = uniform_matrix(shape, 3);
        let (got, want) = (edges.call(&image).unwrap(), edges_on_host(&image));
        assert_same(got.as_slice().unwrap(), want.as_slice().unwrap());
    }
}
