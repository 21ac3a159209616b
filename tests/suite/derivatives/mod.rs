//! Tests derivatives against central differences, against each other, and against the rules that the
//! manual states.

mod catalogue;
mod corners;
mod costs;
mod elements;
mod laws;
mod loops;
mod programs;
mod random;

use accel::*;

use crate::harness::Suite;

type S = Acc<f64, Dim0>;
type V = Acc<f64, Dim1>;
type M = Acc<f64, Dim2>;
type X = Exp<f64>;

pub fn register(suite: &mut Suite) {
    catalogue::register(suite);
    corners::register(suite);
    costs::register(suite);
    elements::register(suite);
    loops::register(suite);
    programs::register(suite);
    random::register(suite);
}

/// Numbers between -1 and 1 with no pattern.
fn noise(seed: u64, len: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * random.f64() - 1.0).collect()
}
