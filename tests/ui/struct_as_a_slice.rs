//! `amap` over a derived struct, whose ranks are fixed.

use accel::*;

#[derive(Arrays)]
struct Model {
    weights: Acc<f32, Dim2>,
    biases: Acc<f32, Dim1>,
}

fn main() {
    let model = Model { weights: fill([2, 3], 1.0f32), biases: fill([2], 0.0f32) };
    let _ = amap(|_| unit(1.0f32), model);
}
