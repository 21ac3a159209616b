//! Keeps the grouping of float folds and scans independent of which constants are promoted.
//!
//! A promoted constant is not folded into others and hides its value from the analysis of indices.
//! That could change how far a pass is unrolled, and so the order in which floats are added. So a
//! program is always grouped as its literal plan says, and a promoted plan is made to follow that.

use crate::analysis::Grain;
use crate::ir::Type;
use crate::plan::{Joint, Pass, Plan, Purpose};

/// For each pass that rounds floats in a fold or a scan, all that its grouping depends on apart from
/// the values of sizes.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Groupings(Vec<(Outline, Choices)>);

/// What a plan cannot be made to follow, since it comes from fusion.
#[derive(Debug, Clone, PartialEq)]
struct Outline {
    purpose: Purpose,
    element: Vec<Type>,
    ranks: [usize; 2],
    /// The element size and the rank of each column that is not a scalar.
    columns: Vec<(usize, usize)>,
    joint: Option<std::mem::Discriminant<Joint>>,
    has_loops: bool,
    /// Only rows that could be folded side by side are affected by `Local`s.
    has_locals: bool,
}

/// What a schedule is chosen by. Each holds of the promoted pass too, for the same constants.
#[derive(Debug, Clone, PartialEq)]
struct Choices {
    heft: usize,
    grain: Grain,
    is_dense: bool,
    has_margins: bool,
    commutes: bool,
}

/// Whether floats are rounded in the fold or the scan of a pass, or of one of its parts.
fn is_grouped(pass: &Pass) -> bool {
    !matches!(pass.purpose, Purpose::Scatter { .. }) && pass.layout().rounds
        || pass.parts.iter().any(is_grouped)
}

impl Groupings {
    pub fn of(plan: &Plan) -> Groupings {
        let passes = plan.work().into_iter().filter(|pass| is_grouped(pass));
        let forms = passes.flat_map(|pass| [pass].into_iter().chain(&pass.parts));
        Groupings(forms.map(|pass| (Outline::of(pass), Choices::of(pass))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The promoted plan, grouped in this way, unless it was fused differently.
    pub fn imposed_on(&self, mut plan: Plan) -> Option<Plan> {
        let mut wanted = self.0.iter();
        let mut impose = |pass: &mut Pass| {
            if let Some((_, choices)) = wanted.next() {
                choices.impose(pass);
            }
        };
        plan.each_work_mut(&mut |pass| {
            if is_grouped(pass) {
                impose(pass);
                pass.parts.iter_mut().for_each(&mut impose);
            }
        });
        (Groupings::of(&plan) == *self).then_some(plan)
    }
}

impl Outline {
    fn of(pass: &Pass) -> Outline {
        let arrays = pass.operands().filter(|operand| !operand.shape.is_empty());
        let mut columns = Vec::from_iter(arrays.map(|array| (array.ty.bytes(), array.shape.len())));
        columns.sort_unstable();
        let layout = pass.layout();
        Outline {
            purpose: match &pass.purpose {
                // Its sizes are numbered differently in the two plans.
                Purpose::Scatter { .. } => Purpose::Map,
                purpose => purpose.clone(),
            },
            element: pass.element.clone(),
            ranks: [pass.outer.len(), pass.inner.as_ref().map_or(0, Vec::len)],
            columns,
            joint: pass.joint.as_ref().map(std::mem::discriminant),
            has_loops: layout.has_loops,
            has_locals: layout.has_locals && layout.grain != Grain::Inner,
        }
    }
}

impl Choices {
    fn of(pass: &Pass) -> Choices {
        let layout = pass.layout();
        Choices {
            heft: pass.heft(),
            grain: layout.grain,
            is_dense: layout.is_dense,
            has_margins: layout.has_margins,
            commutes: layout.commutes,
        }
    }

    fn impose(&self, pass: &mut Pass) {
        let Choices { heft, grain, is_dense, has_margins, commutes } = *self;
        let mut layout = pass.layout().clone();
        (layout.grain, layout.is_dense) = (grain, is_dense);
        (layout.has_margins, layout.commutes) = (has_margins, commutes);
        (pass.heft, pass.layout) = (heft, layout.into());
    }
}
