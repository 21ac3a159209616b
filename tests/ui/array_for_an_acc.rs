//! An `Array` where a computation is needed.

use accel::*;

fn main() {
    let xs = Vector::from(vec![1.0f32, 2.0]);
    xs.map(|x| x + 1.0);
    xs.sum();
    let _ = &xs * 2.0;
    let _ = run(xs);
}
