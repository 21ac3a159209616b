//! A function for `run1` that takes a plain number.

use accel::*;

fn main() {
    run1(|k: f32, xs: Acc<f32, Dim1>| xs * k).unwrap();
}
