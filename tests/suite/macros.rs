//! `#[accel::function]` and `exp!`, against plain Rust.

use crate::harness::Suite;

pub fn register(_suite: &mut Suite) {}
