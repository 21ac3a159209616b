//! The optimiser of accel. This is not a stable API: use `accel`.
//!
//! [`plan`] lists the optimiser's passes in order. They turn a traced program into a [`Plan`]: a
//! program whose array operations have been fused into [`kernel`]s, each the work of one launch.
//! The executor of `accel-runtime` calls the optimiser, and then has a back end compile and launch
//! the kernels. When a kernel runs on several devices, or its arrays do not fit one, the runtime
//! asks [`partition`] how to split it.

pub mod analysis;
mod counters;
mod fuse;
mod graphviz;
pub mod kernel;
pub mod lifetimes;
mod number;
pub mod partition;
pub mod pipeline;
mod products;
mod replace;
mod reshapes;
mod segments;
mod simplify;
mod sorts;
#[cfg(test)]
mod testing;

use accel_ir::error::Result;
use accel_ir::{ArithmeticChecks, Program, verify};
use accel_transform::{Flattened, arithmetic, derivative, hoist_from_gated_loops};

pub use self::fuse::CostModel;
pub use self::graphviz::graphviz;
use self::kernel::Plan;

/// Takes the derivatives of a traced program. If it has any, that flattens it too.
pub fn differentiate(mut program: Program) -> Result<Flattened> {
    let mut notes = None;
    if derivative::has_derivatives(&program) {
        derivative::isolate(&mut program);
    }
    while derivative::has_derivatives(&program) {
        let flat = without_nesting(program, |program| program)?;
        (program, _) = (flat.program, notes.get_or_insert(flat.notes));
        let extents = simplify::simplify(&mut program);
        derivative::differentiate(&mut program, &|size| extents.canonical(size))?;
        verify::after("differentiating", || verify::program(&program))?;
    }
    derivative::remove_markers(&mut program);
    Ok(Flattened { program, notes: notes.unwrap_or_default() })
}

/// Adds the checks of `ACCEL_CHECK` to a traced program. Those of floats take its derivatives too.
pub fn check_arithmetic(mut program: Program, checks: ArithmeticChecks) -> Result<Program> {
    arithmetic::check_operations(&mut program, checks);
    if checks.nan || checks.inf {
        program = differentiate(program)?.program;
        arithmetic::check_results(&mut program, checks);
        verify::after("adding checks", || verify::program(&program))?;
    }
    Ok(program)
}

/// Removes the derivatives and the nested parallelism of a traced program.
pub fn flatten(program: Program) -> Result<Flattened> {
    let derived = differentiate(program)?;
    let flat = without_nesting(derived.program, fuse::fuse_filters)?;
    Ok(Flattened { notes: [derived.notes, flat.notes].concat(), ..flat })
}

/// Flattens a program, once it has been simplified and then passed through `prepare`.
fn without_nesting(mut program: Program, prepare: fn(Program) -> Program) -> Result<Flattened> {
    if !accel_transform::is_nested(&program) {
        return Ok(Flattened { program, notes: Vec::new() });
    }
    let mut simplified = program.clone();
    let mut extents = simplify::simplify(&mut simplified);
    if hoist_from_gated_loops(&mut program, &simplified, &|size| extents.canonical(size)) {
        simplified = program;
        extents = simplify::simplify(&mut simplified);
    }
    let flat = accel_transform::flatten(&prepare(simplified), &|size| extents.canonical(size));
    verify::after("flattening", || verify::program(&flat.program)).map(|()| flat)
}

/// Runs the compiler's passes on a traced program.
pub fn plan(program: Program, model: CostModel) -> Result<Plan> {
    let program = flatten(program)?.program;
    let mut program = counters::compute_sizes_on_host(program);
    let mut extents = simplify::simplify(&mut program);
    if simplify::drop_overwritten_states(&mut program, &extents) {
        extents = simplify::simplify(&mut program);
    }
    if simplify::pad_shrinking_states(&mut program, &extents) {
        extents = simplify::simplify(&mut program);
    }
    simplify::share_folds(&mut program);
    simplify::updates_to_generates(&mut program, &extents);
    simplify::inline_offsets(&mut program, &extents);
    simplify::rematerialise(&mut program);
    reshapes::simplify_reshapes(&mut program, &extents);
    if accel_transform::stream_tables(&mut program) {
        simplify::remove_dead_columns(&mut program);
    }
    products::absorb_views(&mut program);
    products::absorb_epilogues(&mut program);
    segments::lower_segmented_rows(&mut program);
    sorts::lower_sorts(&mut program);
    segments::sort_row_scatters(&mut program);
    segments::sort_one_hot_sums(&mut program);
    let program = counters::index_by_counters(program);
    let mut program = fuse::fuse_filters(program);
    products::add_generated_versions(&mut program);
    verify::after("simplifying", || verify::program(&program))?;
    let mut plan = fuse::fuse(program, model);
    number::number_kernels(&mut plan);
    lifetimes::insert_frees(&mut plan);
    verify::after("fusing", || verify::program(&plan))?;
    Ok(plan)
}
