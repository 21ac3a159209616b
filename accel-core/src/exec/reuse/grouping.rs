//! Whether promotion leaves the grouping of float folds and scans alone.
//!
//! A promoted constant is one more statement, and is not folded into others. That can change what
//! is fused and how far a pass is unrolled, and so the order in which floats are added.

use crate::analysis::Layout;
use crate::error::Result;
use crate::ir::{ArrayOp, Kind, Program, Type};
use crate::plan::{Arithmetic, Joint, Pass, Plan, Purpose};

/// All of a pass that its grouping depends on, apart from the values of sizes.
#[derive(PartialEq)]
struct Grouping {
    purpose: Purpose,
    element: Vec<Type>,
    ranks: [usize; 2],
    /// The element size and the rank of each column that is not a scalar.
    columns: Vec<(usize, usize)>,
    heft: usize,
    joint: Option<Joint>,
    layout: Layout,
}

/// Whether two forms of one program combine floats in the same order. It compiles nothing.
pub(super) fn agrees(
    literal: &Program,
    promoted: &Program,
    arithmetic: Arithmetic,
) -> Result<bool> {
    let combines_floats =
        |op: &ArrayOp| matches!(op.kind, Kind::Fold(_) | Kind::Scan(_)) && has_floats(&op.fields());
    Ok(!literal.work().into_iter().any(combines_floats)
        || groupings(literal, arithmetic)? == groupings(promoted, arithmetic)?)
}

fn has_floats(types: &[Type]) -> bool {
    types.iter().any(|&ty| !ty.is_int() && ty != Type::Bool)
}

fn groupings(program: &Program, arithmetic: Arithmetic) -> Result<Vec<Grouping>> {
    let plan = Plan::with(program.clone(), arithmetic)?;
    let forms = plan.work().into_iter().flat_map(|pass| [pass].into_iter().chain(&pass.parts));
    let folds_floats =
        |pass: &Pass| !matches!(pass.purpose, Purpose::Scatter { .. }) && has_floats(&pass.element);
    let matters = |pass: &&Pass| folds_floats(pass) || pass.parts.iter().any(folds_floats);
    Ok(forms.filter(matters).map(grouping).collect())
}

fn grouping(pass: &Pass) -> Grouping {
    let arrays = pass.operands().filter(|operand| !operand.shape.is_empty());
    let mut columns: Vec<_> = arrays.map(|array| (array.ty.bytes(), array.shape.len())).collect();
    columns.sort_unstable();
    Grouping {
        purpose: pass.purpose.clone(),
        element: pass.element.clone(),
        ranks: [pass.outer.len(), pass.inner.as_ref().map_or(0, Vec::len)],
        columns,
        heft: pass.heft(),
        joint: pass.joint,
        // These two decide only how a pass meets memory.
        layout: Layout { sizes: Vec::new(), constants: Vec::new(), ..pass.layout().clone() },
    }
}
