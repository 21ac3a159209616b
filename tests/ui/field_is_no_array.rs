//! `#[derive(Arrays)]` with a field that is a plain number.

use accel::*;

#[derive(Arrays)]
struct Model {
    weights: Acc<f32, Dim1>,
    rate: f32,
}

fn main() {}
