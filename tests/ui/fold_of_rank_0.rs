//! A fold of an array that has no axis.

use accel::*;

fn main() {
    iota(4).sum().fold(|a, b| a + b, 0);
}
