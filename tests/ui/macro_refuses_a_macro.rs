//! `println!` in scalar code.

use accel::*;

fn main() {
    iota(4).map(exp!(|i| {
        println!("{i:?}");
        i
    }));
}
