//! A branch of `exp!` that changes a variable from outside.

use accel::*;

fn main() {
    let mut count = 0;
    iota(4).map(exp!(|i| {
        if i > 1 {
            count += 1;
        }
        i
    }));
}
