//! A closure for `run1` whose parameter has no type.

use accel::*;

fn main() {
    run1(|xs| xs.sum()).unwrap();
}
