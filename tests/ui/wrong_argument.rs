//! Arguments that a prepared function does not take.

use accel::*;

fn main() {
    let total = run1(|xs: Acc<f32, Dim1>| xs.sum()).unwrap();
    total.call(Vector::from(vec![1.0f64])).unwrap();
    total.call(vec![1.0f32]).unwrap();
    total.call(fill([1], 1.0f32)).unwrap();
}
