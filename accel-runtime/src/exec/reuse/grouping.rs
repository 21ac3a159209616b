//! Keeps the grouping of float folds and scans independent of which constants are promoted.
//!
//! A promoted constant is not folded into others and hides its value from the analysis of indices.
//! That could change how far a pass is unrolled, and so the order in which floats are added. So a
//! program is always grouped as its literal plan says, and a promoted plan is made to follow that.

use accel_ir::Type;
use accel_opt::kernel::{ContiguousAxis, Fusion, Kernel, Plan, Purpose};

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
    fusion: Option<std::mem::Discriminant<Fusion>>,
    has_loops: bool,
    /// Only rows that could be folded side by side are affected by `Local`s.
    has_locals: bool,
}

/// What a schedule is chosen by. Each holds of the promoted pass too, for the same constants.
#[derive(Debug, Clone, PartialEq)]
struct Choices {
    size_bucket: usize,
    contiguous_axis: ContiguousAxis,
    is_dense: bool,
    has_margins: bool,
    commutes: bool,
}

/// Whether floats are rounded in the fold or the scan of a pass, or of one of its parts.
fn is_grouped(kernel: &Kernel) -> bool {
    !matches!(kernel.purpose, Purpose::Scatter { .. }) && kernel.layout().rounds_floats
        || kernel.unfused.iter().any(is_grouped)
}

impl Groupings {
    pub fn of(plan: &Plan) -> Groupings {
        let kernels = plan.work().into_iter().filter(|kernel| is_grouped(kernel));
        let forms = kernels.flat_map(|kernel| [kernel].into_iter().chain(&kernel.unfused));
        Groupings(forms.map(|kernel| (Outline::of(kernel), Choices::of(kernel))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The promoted plan, grouped in this way, unless it was fused differently.
    pub fn imposed_on(&self, mut plan: Plan) -> Option<Plan> {
        let mut wanted = self.0.iter();
        let mut impose = |kernel: &mut Kernel| {
            if let Some((_, choices)) = wanted.next() {
                choices.impose(kernel);
            }
        };
        plan.each_work_mut(&mut |kernel| {
            if is_grouped(kernel) {
                impose(kernel);
                kernel.unfused.iter_mut().for_each(&mut impose);
            }
        });
        (Groupings::of(&plan) == *self).then_some(plan)
    }
}

impl Outline {
    fn of(kernel: &Kernel) -> Outline {
        let arrays = kernel.operands().filter(|operand| !operand.shape.is_empty());
        let mut columns = Vec::from_iter(arrays.map(|array| (array.ty.bytes(), array.shape.len())));
        columns.sort_unstable();
        let layout = kernel.layout();
        Outline {
            purpose: match &kernel.purpose {
                // Its sizes are numbered differently in the two plans.
                Purpose::Scatter { .. } => Purpose::Map,
                purpose => purpose.clone(),
            },
            element: kernel.element.clone(),
            ranks: [kernel.outer.len(), kernel.inner.as_ref().map_or(0, Vec::len)],
            columns,
            fusion: kernel.fusion.as_ref().map(std::mem::discriminant),
            has_loops: layout.has_loops,
            has_locals: layout.has_locals && layout.contiguous_axis != ContiguousAxis::Inner,
        }
    }
}

impl Choices {
    fn of(kernel: &Kernel) -> Choices {
        let layout = kernel.layout();
        Choices {
            size_bucket: kernel.size_bucket(),
            contiguous_axis: layout.contiguous_axis,
            is_dense: layout.is_dense,
            has_margins: layout.has_margins,
            commutes: layout.commutes,
        }
    }

    fn impose(&self, kernel: &mut Kernel) {
        let Choices { size_bucket, contiguous_axis, is_dense, has_margins, commutes } = *self;
        let mut layout = kernel.layout().clone();
        (layout.contiguous_axis, layout.is_dense) = (contiguous_axis, is_dense);
        (layout.has_margins, layout.commutes) = (has_margins, commutes);
        kernel.assume(size_bucket, layout);
    }
}
