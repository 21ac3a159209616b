//! Filters and groups a table of orders.

#[path = "../common/mod.rs"]
mod common;
mod program;
#[cfg(feature = "arrow")]
mod table;

use accel::*;
use common::{Outcome, by_backend, check, timed, up_to};
use program::{REGIONS, Totals};

/// Filters and groups a table of orders.
#[derive(clap::Parser)]
struct Arguments {
    /// A Parquet file like examples/query/orders.parquet, which needs `--features arrow` [default: random rows]
    #[arg(conflicts_with = "size")]
    file: Option<std::path::PathBuf>,
    /// Random rows [default: 20000, 2000000 on the CPU, 10000000 on a GPU]
    #[arg(long, value_parser = up_to(1 << 32))]
    size: Option<usize>,
    /// A delivery is late if it takes more days than this
    #[arg(long, default_value_t = 7)]
    days: u8,
}

fn main() -> std::process::ExitCode {
    common::start(query)
}

fn query(Arguments { file, size, days }: Arguments) -> Outcome {
    let orders = run(match file {
        None => program::orders(size.unwrap_or(by_backend(20_000, 2_000_000, 10_000_000)?), 1),
        #[cfg(feature = "arrow")]
        Some(path) => table::read(&path).map_err(|why| format!("`{}`: {why}", path.display()))?,
        #[cfg(not(feature = "arrow"))]
        Some(_) => return Err("reading a file needs `cargo run --features arrow`".into()),
    })?;
    let rows = orders.len();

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
