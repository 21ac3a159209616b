//! Indexing with brackets, outside `exp!`.

use accel::*;

fn main() {
    let xs = fill([4], 1.0f32);
    generate([4], |[i]| xs[[i]]);
}
