//! Tests the Mandelbrot set, which runs a loop in each thread. The iteration counts must match
//! plain Rust exactly.

use accel::*;

use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: with_the_macro, with_combinators_and_a_size_from_the_caller);
}

const LIMIT: u32 = 256;

/// The steps before each point of a grid over the set escapes.
fn counts_on_host(height: usize, width: usize) -> Vec<u32> {
    let count = |at: usize| {
        let cx = 3.0 * (at % width) as f32 / width as f32 - 2.0;
        let cy = 3.0 * (at / width) as f32 / height as f32 - 1.5;
        let (mut x, mut y, mut n) = (0.0, 0.0, 0);
        while n < LIMIT && x * x + y * y <= 4.0 {
            (x, y, n) = (x * x - y * y + cx, 2.0 * x * y + cy, n + 1);
        }
        n
    };
    (0..height * width).map(count).collect()
}

#[accel::function]
fn escape(cx: Exp<f32>, cy: Exp<f32>, limit: u32) -> Exp<u32> {
    let (mut x, mut y, mut n) = (0.0, 0.0, 0);
    while n < limit && x * x + y * y <= 4.0 {
        (x, y) = (x * x - y * y + cx, 2.0 * x * y + cy);
        n += 1;
    }
    n
}

fn with_the_macro(on: &Target) {
    let (h, w) = (41, 59);
    let counts = generate(
        [h, w],
        exp!(|[y, x]| {
            escape(3.0 * x as f32 / w as f32 - 2.0, 3.0 * y as f32 / h as f32 - 1.5, LIMIT)
        }),
    );
    on.check(counts, &[h, w], &counts_on_host(h, w));
}

fn counts(side: Acc<i64, Dim0>) -> Acc<u32, Dim2> {
    generate([&side, &side], |[row, col]| {
        let side = side.the().cast::<f32>();
        let cx = 3.0 * col.cast::<f32>() / side - 2.0;
        let cy = 3.0 * row.cast::<f32>() / side - 1.5;
        let (_, _, steps) = while_(
            |(x, y, n)| n.lt(LIMIT) & (x * x + y * y).le(4.0),
            |(x, y, n)| (x * x - y * y + cx, 2.0 * x * y + cy, n + 1),
            (0.0f32, 0.0f32, 0u32),
        );
        steps
    })
}

fn with_combinators_and_a_size_from_the_caller(on: &Target) {
    let counts = on.run1(counts).unwrap();
    for side in [0, 1, 47] {
        let got = counts.call(side as i64).unwrap();
        assert_same(got.as_slice().unwrap(), &counts_on_host(side, side));
    }
}
