//! A `for` up to an `Exp`, outside `exp!`.

use accel::*;

fn main() {
    iota(4).map(|n| {
        let mut total = n;
        for i in lift(0i64)..n {
            total += i;
        }
        total
    });
}
