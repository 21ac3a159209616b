//! Ranks the pages of a random web.

#[path = "../common/mod.rs"]
mod common;
mod program;

use accel::*;
use common::{Outcome, by_backend, check, timed, up_to};
use program::Link;

/// Ranks the pages of a random web.
#[derive(clap::Parser)]
struct Arguments {
    /// Pages [default: 5000, 200000 on the CPU, 1000000 on a GPU]
    #[arg(long, value_parser = up_to(1 << 30))]
    size: Option<usize>,
    /// Links for each page, on average
    #[arg(long, value_parser = up_to(1 << 10), default_value_t = 10)]
    links: usize,
}

fn main() -> std::process::ExitCode {
    common::start(rank)
}

fn rank(Arguments { size, links }: Arguments) -> Outcome {
    let pages = size.unwrap_or(by_backend(5000, 200_000, 1_000_000)?);
    let links = run(program::web(pages, pages * links, 1))?;

    let pagerank = run1(|links: Acc<Link, Dim1>| program::pagerank(links, pages))?;
    pagerank.warm_up(&links)?;
    let what = format!("{pages} pages and {} links", links.len());
    let (ranks, iterations) = timed(&what, || pagerank.call(&links))?;

    println!("{} rounds\n{:>10} {:>10}", iterations.item()?, "page", "rank");
    for (page, rank) in run(program::best(use_(&ranks), 5))?.to_vec()? {
        println!("{page:10} {rank:10.6}");
    }
    let residual = program::residual(&links.to_vec()?, ranks.as_slice()?);
    check("rank that one more round moves", residual, program::TOLERANCE)
}
