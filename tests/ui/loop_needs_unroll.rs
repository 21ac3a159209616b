//! A Rust array that is indexed by the counter of a loop on the device.

use accel::*;

fn main() {
    unit([1.0f32; 3]).map(exp!(|xs| {
        let mut sum = 0.0f32;
        for i in 0..3 {
            sum += xs[i];
        }
        sum
    }));
}
