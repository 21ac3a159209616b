//! Checks that a loop that updates one row in each iteration takes time in proportion to the row,
//! and not to the matrix that holds it.

use accel::*;

use crate::check::equal;
use crate::measure::{Outcome, milliseconds_briefly};
use crate::programs::{S, V};

pub const NAME: &str = "row_updates";

const WIDTH: usize = 1 << 14;
const HEIGHTS: [usize; 2] = [512, 64 * 512];
/// The time of one iteration is the slope between these two counts, which leaves out the time to
/// fill the table.
const ITERATIONS: [usize; 2] = [100, 500];
const MAX_RATIO: f64 = 1.5;

/// The best value for each capacity under `width`. Iteration `k` writes row `k + 1` of a table.
fn knapsack(items: V<(i64, i32)>, height: S<i64>, width: S<i64>) -> V<i32> {
    let step = |k: S<i64>, table: Acc<i32, Dim2>| {
        let above = table.index_axis(0, &k);
        let row = above.imap(|[room], without| {
            let (weight, value) = items.at([&k]);
            cond(room.ge(weight), || without.max(above.at([room - weight]) + value), || without)
        });
        table.update(0, k + 1, row.replicate(0, 1))
    };
    afor(items.len(), step, fill([height, width], 0)).index_axis(0, items.len())
}

/// The items' weights and values. Together they weigh more than the greatest capacity, so that
/// there is a choice to make.
fn items(count: usize) -> Vec<(i64, i32)> {
    (0..count as i32).map(|k| (i64::from(1 + k * 37 % 401), 1 + k * 53 % 97)).collect()
}

/// Checks the result of so many iterations, in a table of this shape, against plain Rust.
pub fn check(backend: &Backend, iterations: usize, [height, width]: [usize; 2]) -> Outcome<()> {
    let mut best = vec![0; width];
    for (weight, value) in items(iterations) {
        for room in (weight as usize..width).rev() {
            best[room] = best[room].max(best[room - weight as usize] + value);
        }
    }
    let arguments = (Vector::from(items(iterations)), height as i64, width as i64);
    equal(&backend.run1(knapsack)?.call(arguments)?, [width], |room| best[room])
}

/// Prints one line, and fails if the taller matrix is too slow.
pub fn report(backend: &Backend, checks: bool) -> Outcome<()> {
    let function = backend.run1(knapsack)?;
    let microseconds = |height: usize| -> Outcome<f64> {
        if checks {
            check(backend, ITERATIONS[1], [height, WIDTH])?;
        }
        let time = |iterations: usize| {
            let items = Vector::from(items(iterations));
            let call = || function.call((&items, height as i64, WIDTH as i64)).map(drop);
            milliseconds_briefly(backend, &call)
        };
        Ok(1e3 * (time(ITERATIONS[1])? - time(ITERATIONS[0])?)
            / (ITERATIONS[1] - ITERATIONS[0]) as f64)
    };
    let [few, many] = HEIGHTS;
    let (short, tall) = (microseconds(few)?, microseconds(many)?);
    let ratio = tall / short;
    println!(
        "{NAME}: {short:.2} µs a round in {few} rows, {tall:.2} µs in {many}: {ratio:.2} times (at \
         most {MAX_RATIO})"
    );
    if short <= 0.0 || tall <= 0.0 {
        Err("more rounds took no longer, so the times are noise".into())
    } else if ratio > MAX_RATIO {
        Err(format!("a round takes {ratio:.2} times as long in the taller matrix").into())
    } else {
        Ok(())
    }
}
