//! `&&` on an `Exp`, outside `exp!`.

use accel::*;

fn main() {
    iota(4).filter(|i| i.gt(0) && i.lt(3));
}
