//! The integration tests, as one binary.
//!
//! Most are written once and run on every back end: `cargo test --test suite cuda::` picks those of
//! one. A test whose tools are absent shows as ignored, unless `ACCEL_TEST_REQUIRE` names them.

mod applications;
mod arrays;
mod bands;
mod cards;
mod control;
mod corners;
mod cpu;
mod data;
mod diagnoses;
mod draws;
mod elements;
mod errors;
mod faults;
mod folds;
mod foreign;
mod fusion;
mod graphs;
mod graphviz;
mod groups;
mod harness;
mod joints;
mod kernels;
mod lifetimes;
mod loops;
mod macros;
mod manual;
mod memory;
mod neighbours;
mod observing;
mod outlining;
mod pending;
mod process;
mod products;
mod programs;
mod proofs;
mod random;
mod reuse;
mod runtime;
mod scalars;
mod scans;
mod scatters;
mod schedules;
mod segments;
mod sharing;
mod sorts;
mod spectra;
mod split;
mod structure;
mod sums;
mod ui;
mod workloads;

use harness::Suite;

fn main() -> std::process::ExitCode {
    if let Some(code) = process::run_as_child() {
        return code;
    }
    let mut suite = Suite::new();
    applications::register(&mut suite);
    arrays::register(&mut suite);
    bands::register(&mut suite);
    cards::register(&mut suite);
    data::register(&mut suite);
    elements::register(&mut suite);
    draws::register(&mut suite);
    foreign::register(&mut suite);
    products::register(&mut suite);
    spectra::register(&mut suite);
    sharing::register(&mut suite);
    diagnoses::register(&mut suite);
    proofs::register(&mut suite);
    cpu::register(&mut suite);
    errors::register(&mut suite);
    faults::register(&mut suite);
    folds::register(&mut suite);
    fusion::register(&mut suite);
    graphs::register(&mut suite);
    memory::register(&mut suite);
    observing::register(&mut suite);
    graphviz::register(&mut suite);
    groups::register(&mut suite);
    joints::register(&mut suite);
    kernels::register(&mut suite);
    lifetimes::register(&mut suite);
    macros::register(&mut suite);
    manual::register(&mut suite);
    outlining::register(&mut suite);
    pending::register(&mut suite);
    process::register(&mut suite);
    programs::register(&mut suite);
    random::register(&mut suite);
    reuse::register(&mut suite);
    runtime::register(&mut suite);
    scalars::register(&mut suite);
    control::register(&mut suite);
    corners::register(&mut suite);
    loops::register(&mut suite);
    neighbours::register(&mut suite);
    scans::register(&mut suite);
    scatters::register(&mut suite);
    schedules::register(&mut suite);
    segments::register(&mut suite);
    sorts::register(&mut suite);
    split::register(&mut suite);
    structure::register(&mut suite);
    sums::register(&mut suite);
    ui::register(&mut suite);
    workloads::register(&mut suite);
    suite.run()
}
