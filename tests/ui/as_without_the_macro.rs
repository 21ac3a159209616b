//! `as` on an `Exp`, outside `exp!`.

use accel::*;

fn main() {
    iota(4).map(|i| i as f32);
}
