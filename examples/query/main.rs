//! Filters and groups a table of orders.

#[path = "../common/mod.rs"]
mod common;
mod program;

use accel::*;
use common::{Outcome, by_backend, check, timed, up_to};
use program::{REGIONS, Totals};

/// Filters and groups a random table of orders.
#[derive(clap::Parser)]
struct Arguments {
    /// Rows [default: 20000, 2000000 on the CPU, 10000000 on a GPU]
    #[arg(long, value_parser = up_to(1 << 32))]
    size: Option<usize>,
    /// A delivery is late if it takes more days than this
    #[arg(long, default_value_t = 7)]
    days: u8,
}

fn main() -> std::process::ExitCode {
    common::start(query)
}

fn query(Arguments { size, days }: Arguments) -> Outcome {
    let rows = size.unwrap_or(by_backend(20_000, 2_000_000, 10_000_000)?);
    let orders = run(program::orders(rows, 1))?;

    let query = run1(program::late_by_region)?;
    query.warm_up((&orders, days))?;
    let what = format!("late deliveries in {rows} orders");
    let late = timed(&what, || query.call((&orders, days)))?.to_vec()?;
    println!("{:>10} {:>10} {:>14}", "region", "orders", "cents");
    for (region, Totals { orders, revenue }) in REGIONS.iter().zip(&late) {
        println!("{:>10} {orders:10} {revenue:14}", format!("{region:?}"));
    }

    let query = run1(program::best_customers)?;
    query.warm_up(&orders)?;
    let best = timed("best customers", || query.call(&orders))?.to_vec()?;
    println!("{:>10} {:>14}", "customer", "cents");
    for (customer, revenue) in &best {
        println!("{customer:10} {revenue:14}");
    }

    let want = program::on_host(&orders.to_vec()?, days);
    let wrong = u8::from(late != want.0) + u8::from(best != want.1);
    check("answers that differ from plain Rust", wrong.into(), 0.0)
}
