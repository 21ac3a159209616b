//! Keeps the grouping of float folds and scans independent of which constants are promoted.
//!
//! A promoted constant takes no part in constant folding, and index analysis cannot see its value.
//! That could change how far a kernel is unrolled, and so the order in which floats are added. So
//! the *literal plan*, which has every constant compiled in, defines the grouping, and a promoted
//! plan is forced to follow it.

use accel_ir::Type;
use accel_opt::kernel::{ContiguousAxis, Contraction, Kernel, Plan, Purpose};
use accel_opt::pipeline::{Stage, StageSummary};

/// Everything but the sizes that decides the grouping, for each kernel that rounds floats in a fold
/// or a scan, and for each pipeline that holds such a kernel.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Groupings(Vec<(FusedShape, ScheduleInputs)>, Vec<Vec<StageSummary>>);

/// The properties of a kernel that result from fusion, and so cannot be forced on another plan.
#[derive(Debug, Clone, PartialEq)]
struct FusedShape {
    purpose: Purpose,
    element: Vec<Type>,
    ranks: [usize; 2],
    /// The element size and the rank of each column that is not a scalar.
    columns: Vec<(usize, usize)>,
    /// The depth of the kernel's nesting, and whether its producers have a loop there.
    nesting: Option<(usize, bool)>,
    has_loops: bool,
    /// Whether the kernel has `Local`s. They matter only if its rows could be folded side by side.
    has_locals: bool,
    contraction: Option<Contraction>,
    column_axis: Option<usize>,
    merged_axes: usize,
    sliding_axes: u32,
}

/// The properties from which a back end chooses a schedule. They can be forced on the promoted
/// kernel, because they are true of it too when it runs with the same constants.
#[derive(Debug, Clone, PartialEq)]
struct ScheduleInputs {
    size_bucket: usize,
    contiguous_axis: ContiguousAxis,
    is_dense: bool,
    has_borders: bool,
    commutes: bool,
}

/// Whether a kernel or its unfused fallback rounds floats in a fold or a scan.
fn is_grouped(kernel: &Kernel) -> bool {
    !matches!(kernel.purpose, Purpose::Scatter { .. }) && kernel.layout().rounds_floats
        || kernel.unfused.iter().any(is_grouped)
}

/// A kernel, and the kernels of its unfused fallback at any depth.
fn versions(kernel: &Kernel) -> Vec<&Kernel> {
    [kernel].into_iter().chain(kernel.unfused.iter().flat_map(versions)).collect()
}

/// Imposes the next of `wanted` on each of a kernel's [`versions`].
fn impose<'a>(kernel: &mut Kernel, wanted: &mut impl Iterator<Item = &'a ScheduleInputs>) {
    wanted.next().into_iter().for_each(|inputs| inputs.impose(kernel));
    kernel.unfused.iter_mut().for_each(|part| impose(part, wanted));
}

impl Groupings {
    pub fn of(plan: &Plan) -> Groupings {
        let kernels = plan.work().into_iter().filter(|kernel| is_grouped(kernel));
        let forms = kernels.flat_map(versions);
        let fused = plan.work().into_iter().chain(plan.fused_loops());
        let pipelines = fused.filter_map(|kernel| kernel.pipeline.as_deref());
        let pipelines = pipelines
            .filter(|pipeline| pipeline.stages.iter().any(|stage| is_grouped(&stage.kernel)));
        Groupings(
            forms.map(|kernel| (FusedShape::of(kernel), ScheduleInputs::of(kernel))).collect(),
            pipelines
                .map(|pipeline| pipeline.stages.iter().map(Stage::summary).collect())
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forces these groupings on a promoted plan. Returns `None` if that plan was fused
    /// differently.
    pub fn imposed_on(&self, mut plan: Plan) -> Option<Plan> {
        let mut wanted = self.0.iter().map(|(_, inputs)| inputs);
        plan.each_work_mut(&mut |kernel| {
            if is_grouped(kernel) {
                impose(kernel, &mut wanted);
            }
        });
        (Groupings::of(&plan) == *self).then_some(plan)
    }
}

impl FusedShape {
    fn of(kernel: &Kernel) -> FusedShape {
        let arrays = kernel.operands().filter(|operand| !operand.shape.is_empty());
        let mut columns = Vec::from_iter(arrays.map(|array| (array.ty.bytes(), array.shape.len())));
        columns.sort_unstable();
        let layout = kernel.layout();
        FusedShape {
            purpose: match &kernel.purpose {
                // A scatter's sizes are numbered differently in the two plans, so leave them out.
                Purpose::Scatter { .. } => Purpose::Map,
                purpose => purpose.clone(),
            },
            element: kernel.element.clone(),
            ranks: [kernel.outer.len(), kernel.inner.as_ref().map_or(0, Vec::len)],
            columns,
            nesting: kernel.nesting.map(|nesting| (nesting.depth, nesting.length.is_some())),
            has_loops: layout.has_loops,
            has_locals: layout.has_locals && layout.contiguous_axis != ContiguousAxis::Inner,
            contraction: layout.contraction,
            column_axis: layout.column_axis,
            merged_axes: layout.merged_axes,
            sliding_axes: layout.sliding_axes,
        }
    }
}

impl ScheduleInputs {
    fn of(kernel: &Kernel) -> ScheduleInputs {
        let layout = kernel.layout();
        ScheduleInputs {
            size_bucket: kernel.size_bucket(),
            contiguous_axis: layout.contiguous_axis,
            is_dense: layout.is_dense,
            has_borders: layout.has_borders,
            commutes: layout.commutes,
        }
    }

    fn impose(&self, kernel: &mut Kernel) {
        let ScheduleInputs { size_bucket, contiguous_axis, is_dense, has_borders, commutes } =
            *self;
        let mut layout = kernel.layout().clone();
        (layout.contiguous_axis, layout.is_dense) = (contiguous_axis, is_dense);
        (layout.has_borders, layout.commutes) = (has_borders, commutes);
        kernel.assume(size_bucket, layout);
    }
}
