//! An `if` of scalar code that chooses between arrays.

use accel::*;

fn main() {
    let (xs, ys) = (iota(4), iota(8));
    iota(4).map(exp!(|i| {
        let chosen = if i > 1 { &xs } else { &ys };
        i
    }));
}
