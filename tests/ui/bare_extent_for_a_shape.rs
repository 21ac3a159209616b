//! A number where a shape is needed.

use accel::*;

fn main() {
    fill(4, 1.0f32);
}
