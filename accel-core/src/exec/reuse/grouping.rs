//! Whether promotion leaves the grouping of float folds and scans alone.
//!
//! A promoted constant is one more statement, and is not folded into others. That can change what
//! is fused and how far a pass is unrolled, and so the order in which floats are added.

use crate::error::Result;
use crate::ir::{ArrayOp, Kind, Program, Type};
use crate::plan::{Pass, Plan, Purpose};

/// A back end's choices depend on [`Pass::weight`] only through the next power of two, and not at
/// all for a fold of up to this many statements for each byte of its narrowest column...
const LIGHT_FOLD_PER_BYTE: usize = 32;
/// ...or for a scan of up to this many.
const LIGHT_SCAN: usize = 64;

/// All of a pass that its grouping depends on, apart from the values of sizes.
#[derive(PartialEq)]
struct Grouping {
    purpose: Purpose,
    element: Vec<Type>,
    ranks: [usize; 2],
    /// The element size and the rank of each column that is not a scalar.
    columns: Vec<(usize, usize)>,
    weight: usize,
}

/// Whether two forms of one program combine floats in the same order. It compiles nothing.
pub(super) fn agrees(literal: &Program, promoted: &Program) -> Result<bool> {
    let combines_floats =
        |op: &ArrayOp| matches!(op.kind, Kind::Fold(_) | Kind::Scan(_)) && has_floats(&op.fields());
    Ok(!literal.work().into_iter().any(combines_floats)
        || groupings(literal)? == groupings(promoted)?)
}

fn has_floats(types: &[Type]) -> bool {
    types.iter().any(|&ty| !ty.is_int() && ty != Type::Bool)
}

fn groupings(program: &Program) -> Result<Vec<Grouping>> {
    Ok(Plan::new(program.clone())?.work().into_iter().filter_map(grouping).collect())
}

fn grouping(pass: &Pass) -> Option<Grouping> {
    let arrays = pass.operands().filter(|operand| !operand.shape.is_empty());
    let mut columns: Vec<_> = arrays.map(|array| (array.ty.bytes(), array.shape.len())).collect();
    columns.sort_unstable();
    let light = match pass.purpose {
        // A pass with no columns is tiled as if it had one of words.
        Purpose::Fold => {
            LIGHT_FOLD_PER_BYTE * columns.first().map_or(4, |(bytes, _)| 4.min(*bytes))
        }
        Purpose::Scan(_) => LIGHT_SCAN,
        Purpose::Map | Purpose::Scatter { .. } => return None,
    };
    has_floats(&pass.element).then(|| Grouping {
        purpose: pass.purpose.clone(),
        element: pass.element.clone(),
        ranks: [pass.outer.len(), pass.inner.as_ref().map_or(0, Vec::len)],
        columns,
        weight: pass.weight.max(light).next_power_of_two(),
    })
}
