//! A loop whose step changes the rank of the state.

use accel::*;

fn main() {
    let xs = fill([4], 1.0f32);
    awhile(|xs| xs.sum().lt(9.0), |xs| xs.sum(), xs);
}
