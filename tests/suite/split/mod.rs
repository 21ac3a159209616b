//! Tests kernels that are split: into chunks for a small memory or for files, and into shards for
//! several devices or MPI ranks.

mod devices;
#[cfg(feature = "npy")]
mod files;
mod mpirun;
mod out_of_core;
mod primitives;
#[cfg(feature = "mpi")]
pub mod rank;

use accel::*;

use crate::applications::conjugate_gradients::{Solver, charges, poisson, relative_residual};
use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    primitives::register(suite);
    out_of_core::register(suite);
    devices::register(suite);
    mpirun::register(suite);
    #[cfg(feature = "npy")]
    files::register(suite);
}

/// Small numbers with no pattern, so that a misplaced chunk or shard cannot be right by luck.
fn noise(len: usize) -> Vector<i64> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.i64(0..100)).collect()
}

/// A back end with several members, which are devices or ranks, and the traffic to expect between
/// them.
struct Members<'a> {
    backend: &'a Backend,
    /// The bytes that have passed between members, as far as this process has seen.
    moved: &'a dyn Fn() -> u64,
    gather: &'a dyn Fn(&Matrix<f64>) -> Matrix<f64>,
    /// The rows that `moved` sees in one halo exchange.
    halos: u64,
    /// The most numbers that `moved` sees when one scalar is shared.
    scalars: u64,
}

const SIDE: usize = 48;
const ROW_BYTES: u64 = 8 * SIDE as u64;

impl Members<'_> {
    fn a_stencil_moves_only_halos(&self) {
        let relax = |xs: Acc<f64, Dim2>| {
            xs.stencil(
                |w| (w.at([-1, 0]) + w.at([1, 0]) + w.at([0, -1]) + w.at([0, 1])) * 0.25,
                Boundary::Clamp,
            )
        };
        let (step, start) =
            (self.backend.run1(relax).unwrap(), Interpreter.run(charges(SIDE)).unwrap());
        let mut xs = step.call(&start).unwrap();
        let before = (self.moved)();
        (0..5).for_each(|_| xs = step.call(&xs).unwrap());
        assert_eq!((self.moved)() - before, 5 * self.halos * ROW_BYTES);
        let want = Interpreter.run(afor(6, |_, xs| relax(xs), use_(start))).unwrap();
        assert_eq!((self.gather)(&xs).to_vec().unwrap(), want.to_vec().unwrap());
    }

    fn conjugate_gradients_move_only_halos_and_scalars(&self) {
        let b = self.backend.run(charges(SIDE)).unwrap();
        let improve =
            self.backend.run1(|solver: Solver| solver.improve(poisson, unit(1e-14), 1000)).unwrap();
        let start = self.backend.run(Solver::new(use_(&b))).unwrap();
        let before = (self.moved)();
        let end = improve.call(&start).unwrap();
        let (moved, iterations) = ((self.moved)() - before, end.iterations.item().unwrap() as u64);
        // An iteration has one product with the matrix, two sums, and four scalars that are
        // computed from those sums.
        let (halos, scalars) =
            (iterations * self.halos * ROW_BYTES, iterations * 6 * 8 * self.scalars);
        assert!(
            (halos..=halos + scalars).contains(&moved),
            "{moved} bytes in {iterations} iterations"
        );
        assert!(relative_residual(&(self.gather)(&end.x), &(self.gather)(&b)).unwrap() < 1e-6);
    }
}
