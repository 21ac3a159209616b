//! `i32` meets `i64`.

use accel::*;

fn main() {
    fill([4], 1i32).imap(|[i], x| x + i);
}
