//! `>` and `if` on an `Exp`, outside `exp!`.

use accel::*;

fn main() {
    let xs = fill([4], 1.0f32);
    xs.map(|x| if x > 0.0 { x } else { -x });
    xs.map(|x| if x.gt(0.0) { x } else { -x });
}
