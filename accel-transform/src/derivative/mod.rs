//! Differentiation replaces each derivative in a flat program by ordinary operations, which the
//! rest of the compiler fuses and places as it does any others.
//!
//! It works in rounds, from the innermost derivatives outwards. A derivative is thus gone before the
//! one around it is taken, and their perturbations cannot be confused. `forward` mode gives each
//! column a *tangent*, and `reverse` mode an *adjoint*. Only the *active* columns have one: those
//! that depend on the variables and count towards the results.
//!
//! Every slope is applied by [`StrongMul`](accel_ir::Binary::StrongMul), so a zero derivative stays
//! zero. That is why whatever did not count contributes nothing, even across operations.

mod activity;
mod adjoint;
mod algebra;
mod emit;
mod equivalents;
mod factors;
mod facts;
mod fixed_slices;
mod forward;
mod graph;
mod indices;
mod inline;
mod isolate;
mod markers;
mod operators;
mod products;
mod prune;
mod reverse;
mod siblings;
mod sink;
mod slopes;
mod transpose;

use accel_ir::error::{ErrorKind, Result, Site};
use accel_ir::limits::{MAX_ARRAY_NESTING, MAX_OPERATIONS};
use accel_ir::{Derivative, Flow, Instr, Program, SizeId};

use self::facts::Facts;
use self::inline::inline_controls;
pub(crate) use self::inline::inline_libraries;
pub use self::isolate::isolate;
pub use self::markers::remove_markers;

/// Derivatives make control flow deeper. The analysis of loop invariance has a bit for each depth.
const MAX_DERIVED_NESTING: usize = 2 * MAX_ARRAY_NESTING - 1;

/// The site of a derivative in some instructions, if any is of a kind that `is_wanted`.
fn find(body: &[Instr], is_wanted: fn(Derivative) -> bool) -> Option<Site> {
    body.iter().find_map(|instr| {
        let Instr::Control(control) = instr else { return None };
        match control.flow {
            Flow::Derivative(kind) if is_wanted(kind) => Some(control.site),
            _ => control.blocks.iter().find_map(|block| find(&block.body, is_wanted)),
        }
    })
}

fn is_taken(kind: Derivative) -> bool {
    kind != Derivative::Custom
}

/// Whether a program still has a derivative to take.
pub fn has_derivatives(program: &Program) -> bool {
    find(&program.body, is_taken).is_some()
}

/// Takes the innermost derivatives of a flat, simplified and [isolated](isolate) program. That may
/// leave new ones, of nested code. `canonical` gives the name that its operations use for a size.
pub fn differentiate(program: &mut Program, canonical: &dyn Fn(SizeId) -> SizeId) -> Result<()> {
    let Some(site) = find(&program.body, is_taken) else { return Ok(()) };
    indices::inline_indices(&mut program.body);
    fixed_slices::name_fixed_slices(&mut program.body, &mut program.signature, false);
    let (mut facts, mut is_final) = (Facts::of(program, canonical), true);
    inline_controls(program, &mut facts, &mut |control, out, facts| {
        if control.blocks.iter().any(|block| find(&block.body, is_taken).is_some()) {
            is_final &= !matches!(control.flow, Flow::Derivative(_));
            return None;
        }
        match control.flow {
            Flow::Derivative(Derivative::Forward) => Some(forward::expand(control, out)),
            Flow::Derivative(Derivative::Reverse) => {
                Some(reverse::expand(control, out, facts, is_final))
            }
            _ => None,
        }
    });
    prune::prune(&mut program.body, &program.signature.outputs, &program.signature);
    check_limits(program, site)
}

fn check_limits(program: &Program, site: Site) -> Result<()> {
    fn depth(body: &[Instr]) -> usize {
        let blocks = body.iter().flat_map(|instr| match instr {
            Instr::Control(control) => &control.blocks[..],
            _ => &[],
        });
        blocks.map(|block| 1 + depth(&block.body)).max().unwrap_or(0)
    }
    let codes = program.work().into_iter().flat_map(|op| op.codes());
    let operations: usize = codes.map(|code| 1 + code.body.statement_count()).sum();
    let deepest = if crate::is_nested(program) { MAX_ARRAY_NESTING } else { MAX_DERIVED_NESTING };
    let what = match (operations > MAX_OPERATIONS, depth(&program.body) > deepest) {
        (true, _) => format!("the derivative has more than {MAX_OPERATIONS} operations"),
        (_, true) => format!("the derivative's control flow nests more than {deepest} deep"),
        _ => return Ok(()),
    };
    Err(site.blame(ErrorKind::Limit, what))
}
