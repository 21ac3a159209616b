//! Each slice gives an array of the highest rank, which cannot gain an axis.

use accel::*;

fn main() {
    let _ = iota(3).amap(|_| fill([1; 6], 0.0f32));
}
