//! `==` on an `Exp`, outside `exp!`.

use accel::*;

fn main() {
    iota(4).filter(|i| i % 2 == 0);
}
