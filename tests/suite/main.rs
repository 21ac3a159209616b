//! The integration tests, which are built as one binary.
//!
//! Most tests are written once and run on every back end. A test's name begins with its target, so
//! `cargo test --test suite cuda::` runs only those on the GPU. A test whose tools are absent is
//! ignored, unless `ACCEL_TEST_REQUIRE` names those tools.

mod applications;
mod array_collections;
mod array_control_flow;
mod arrays;
mod async_calls;
mod axes;
mod bounds_check_elimination;
mod child_processes;
mod compiler_output;
mod cpu;
mod cuda_graphs;
mod cuda_interop;
mod cuda_runtime;
mod data;
mod device_memory;
mod doc_tables;
mod doctor;
mod driver_faults;
mod elements;
mod errors;
mod expression_lifetimes;
mod fft;
mod folds;
mod foreign;
mod fused_loops;
mod fused_slices;
mod fusion;
mod fusion_barriers;
mod gpu_models;
mod graphviz;
mod harness;
mod kernel_variants;
mod keys;
mod loop_invariance;
mod macros;
mod matmul;
mod matmul_fusion;
mod nesting;
mod nvrtc_compilation;
mod observability;
mod outlining;
mod plan_cache;
mod programs;
mod random_numbers;
mod random_programs;
mod reshapes;
mod scalar_control_flow;
mod scalars;
mod scans;
mod scatters;
mod segments;
mod selection;
mod sorts;
mod split;
mod stencil_chains;
mod stencils_and_axes;
mod streamed_tables;
mod sum_accuracy;
mod tables;
mod tiled_kernels;
mod ui;
mod workloads;

use harness::Suite;

fn main() -> std::process::ExitCode {
    if let Some(code) = child_processes::run_as_child() {
        return code;
    }
    let mut suite = Suite::new();
    applications::register(&mut suite);
    array_collections::register(&mut suite);
    array_control_flow::register(&mut suite);
    arrays::register(&mut suite);
    async_calls::register(&mut suite);
    axes::register(&mut suite);
    bounds_check_elimination::register(&mut suite);
    child_processes::register(&mut suite);
    compiler_output::register(&mut suite);
    cpu::register(&mut suite);
    cuda_graphs::register(&mut suite);
    cuda_interop::register(&mut suite);
    cuda_runtime::register(&mut suite);
    data::register(&mut suite);
    device_memory::register(&mut suite);
    doc_tables::register(&mut suite);
    doctor::register(&mut suite);
    driver_faults::register(&mut suite);
    elements::register(&mut suite);
    errors::register(&mut suite);
    expression_lifetimes::register(&mut suite);
    fft::register(&mut suite);
    folds::register(&mut suite);
    foreign::register(&mut suite);
    fused_loops::register(&mut suite);
    fused_slices::register(&mut suite);
    fusion::register(&mut suite);
    fusion_barriers::register(&mut suite);
    gpu_models::register(&mut suite);
    graphviz::register(&mut suite);
    kernel_variants::register(&mut suite);
    tiled_kernels::register(&mut suite);
    loop_invariance::register(&mut suite);
    macros::register(&mut suite);
    matmul::register(&mut suite);
    matmul_fusion::register(&mut suite);
    reshapes::register(&mut suite);
    nesting::register(&mut suite);
    nvrtc_compilation::register(&mut suite);
    observability::register(&mut suite);
    outlining::register(&mut suite);
    plan_cache::register(&mut suite);
    programs::register(&mut suite);
    random_numbers::register(&mut suite);
    random_programs::register(&mut suite);
    scalar_control_flow::register(&mut suite);
    scalars::register(&mut suite);
    scans::register(&mut suite);
    scatters::register(&mut suite);
    segments::register(&mut suite);
    selection::register(&mut suite);
    sorts::register(&mut suite);
    split::register(&mut suite);
    stencil_chains::register(&mut suite);
    stencils_and_axes::register(&mut suite);
    streamed_tables::register(&mut suite);
    sum_accuracy::register(&mut suite);
    tables::register(&mut suite);
    ui::register(&mut suite);
    workloads::register(&mut suite);
    suite.run()
}
