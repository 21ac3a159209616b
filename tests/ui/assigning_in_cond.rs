//! A branch that assigns to a captured variable.

use accel::*;

fn main() {
    iota(4).map(|i| {
        let mut y = i;
        cond(i.gt(1), || y = i * 2, || ());
        y
    });
}
