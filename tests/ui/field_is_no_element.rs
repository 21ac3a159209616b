//! `#[derive(Elt)]` with a field that arrays cannot hold.

use accel::*;

#[derive(Clone, Copy, Elt)]
struct Cell {
    count: usize,
}

fn main() {}
