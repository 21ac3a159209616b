//! A stencil offset of the wrong rank.

use accel::*;

fn main() {
    let m = fill([2, 3], 1.0f32);
    m.stencil(|w| w.at([1]), Boundary::Clamp);
}
