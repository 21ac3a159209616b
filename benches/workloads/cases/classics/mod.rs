//! Sets up and checks the programs after PolyBench, NPBench and Rodinia. Their sizes are odd.

mod algebra;
mod grids;
mod signals;

use accel::*;
pub use algebra::*;
pub use grids::*;
pub use signals::*;

use crate::check::{Within, close, in_parallel};
use crate::measure::Outcome;

/// A matrix of `f64` on the host.
#[derive(Clone)]
struct Grid {
    shape: [usize; 2],
    cells: Vec<f64>,
}

impl Grid {
    fn of<T: Prim + Into<f64>>(matrix: &Matrix<T>) -> Result<Grid> {
        let cells = matrix.as_slice()?.iter().map(|&x| x.into()).collect();
        Ok(Grid { shape: matrix.shape(), cells })
    }

    /// The cell that is nearest to `[i, j]`.
    fn at(&self, i: isize, j: isize) -> f64 {
        let [rows, columns] = self.shape.map(|extent| extent as isize);
        self.cells[(i.clamp(0, rows - 1) * columns + j.clamp(0, columns - 1)) as usize]
    }

    /// A grid of the same shape, with `cell` of each index and of the element there.
    fn imap(&self, cell: impl Fn(isize, isize, f64) -> f64 + Sync) -> Grid {
        let [rows, columns] = self.shape;
        let row = |i: usize| {
            let old = self.cells[i * columns..][..columns].iter().zip(0..);
            Vec::from_iter(old.map(|(&x, j)| cell(i as isize, j, x)))
        };
        Grid { shape: self.shape, cells: in_parallel(rows, row).concat() }
    }

    fn check<T: Prim + Into<f64>>(&self, got: &Matrix<T>, within: Within) -> Outcome<()> {
        close(got, self.shape, within, |at| self.cells[at])
    }
}
