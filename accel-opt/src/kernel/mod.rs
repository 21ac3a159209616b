//! A pass: the work of one kernel.

mod contiguous_axis;
mod halos;
mod layout;
mod locals;
mod print;
mod wide_sum;
mod windows;

use std::ops::Range;
use std::sync::OnceLock;

use accel_ir::error::Site;
use accel_ir::verify::{self, Verdict, Verify};
use accel_ir::{
    ArrayId, Binary, Check, Code, Instr, Loop, Op, Program, Shape, Signature, Sink, SizeId, Sizes,
    Stmt, Type, Work,
};
pub use contiguous_axis::ContiguousAxis;
pub use layout::{Access, Layout, accesses};
pub use locals::{check_stack, homes};
use rustc_hash::FxHashSet;
pub use wide_sum::WideSum;
pub use windows::{Windows, hull};

use crate::analysis::fieldwise;

/// What a back end runs.
pub type Plan = Program<Kernel>;

/// One step of a [`Plan`].
pub type Step = Instr<Kernel>;

const STATEMENTS_PER_ELEMENT: usize = 32;
/// Passes of up to this many statements have one [heft](Kernel::size_bucket).
const LIGHT: usize = 32;

/// One outermost loop, with what was hoisted out of it.
///
/// The loop may scatter, or its body may hold one loop of its own, which folds or scans. What stands
/// before that inner loop was hoisted out of it and has no effects; what stands after it finishes
/// each row. A [joint](Fusion) pass has more loops.
#[derive(Debug, Clone)]
pub struct Kernel {
    /// The code, which has no parameters and yields nothing.
    pub code: Code,
    /// The extents of the outermost loop. There may be none.
    pub outer: Shape,
    /// The extents of the loop inside it, if there is one.
    pub inner: Option<Shape>,
    /// What its threads must cooperate on.
    pub purpose: Purpose,
    /// The fields of the element that they combine.
    pub element: Vec<Type>,
    /// The columns that it reads.
    pub reads: Vec<Operand>,
    /// The columns that it defines.
    pub writes: Vec<Operand>,
    /// The checks that it makes. A failure is reported by its position here.
    pub checks: Vec<Check>,
    /// Whether a check may have failed before it starts. It must then do nothing, since its inputs
    /// may be nonsense.
    pub follows_checks: bool,
    /// Whether it stands in a loop over arrays.
    pub is_repeated: bool,
    /// Its position among the passes of its plan.
    pub number: usize,
    /// Its position among those and all their parts.
    pub slot: usize,
    /// Tells apart the [forms](crate::partition) that are derived from the pass in a slot, which has 0.
    pub derivation: usize,
    /// The number of [varying](Code::each_varying) statements in its code, and of lanes in its
    /// `Local`s.
    pub statement_count: usize,
    pub(crate) size_bucket: usize,
    /// The user's operations that it does, in program order.
    pub sites: Vec<Site>,
    /// How it joins its parts, if it has any.
    pub fusion: Option<Fusion>,
    /// Passes that do the same one after the other, for the sizes at which it would be slower.
    pub unfused: Vec<Kernel>,
    /// If it is a scatter that adds narrow floats, the form that accumulates in `f64`.
    pub wide: Option<Box<WideSum>>,
    pub(crate) layout: OnceLock<Layout>,
}

/// The ways in which passes are joined. Whether one pays depends on the sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fusion {
    /// The outer loop holds several loops over one row, and each may use the folds before it.
    Rows,
    /// Each point computes the neighbours that it needs of earlier stages.
    Stencils,
    /// Each point holds folds of this many elements, as plain loops.
    ShortFolds(SizeId),
}

/// The kinds of [`Kernel`].
#[derive(Debug, Clone, PartialEq)]
pub enum Purpose {
    /// Its points are independent.
    Map,
    /// It folds each row.
    Fold,
    /// Each row is a segment of one long inner axis, which it folds.
    Segments,
    /// It scans each row, and each point holds values of these types meanwhile.
    Scan(Vec<Type>),
    /// It updates columns through an operator.
    Scatter {
        /// The shape of those.
        shape: Shape,
        /// See [`fieldwise`].
        fieldwise: Option<Vec<Binary>>,
    },
}

/// A column that a pass reads or writes.
#[derive(Debug, Clone, PartialEq)]
pub struct Operand {
    /// Which one.
    pub array: ArrayId,
    /// The type of its elements.
    pub ty: Type,
    /// Its extents.
    pub shape: Shape,
    /// Whether it has rank 0 and may be held by the host, which then passes it by value.
    pub is_scalar_input: bool,
    /// For one that is written, the column whose elements it starts with.
    pub default: Option<ArrayId>,
}

/// Some of the points of a pass, by their positions in row-major order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// Of the outermost loop.
    pub outer: Range<u64>,
    /// Of the loop inside it; `0..1` if there is none.
    pub inner: Range<u64>,
}

impl std::fmt::Display for Geometry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Geometry { outer, inner } if *inner == (0..1) => write!(f, "points {outer:?}"),
            Geometry { outer, inner } => write!(f, "steps {inner:?} of rows {outer:?}"),
        }
    }
}

impl Geometry {
    /// How many points those are. A row without any counts as one.
    pub fn points(&self) -> u64 {
        (self.outer.end - self.outer.start)
            .saturating_mul((self.inner.end - self.inner.start).max(1))
    }
}

impl Kernel {
    /// Surveys fused code, which defines `writes`: each a column and its default.
    pub(crate) fn new(
        code: Code,
        writes: &[(ArrayId, Option<ArrayId>)],
        sites: Vec<Site>,
        signature: &Signature,
        is_input: impl Fn(ArrayId) -> bool,
    ) -> Kernel {
        let shape = |nest: &Loop| -> Shape {
            let size = |&extent| match code.values[extent].op {
                Op::Size(size) => size,
                _ => unreachable!("the extents of a fused loop are sizes"),
            };
            nest.extents.iter().map(size).collect()
        };
        let (_, nest, _) = code.body.split_at_loop().expect("the outermost loop is never dead");
        let inner = nest.body.split_at_loop().map(|(_, inner, _)| inner);
        let innermost = inner.unwrap_or(nest);
        let element = code.types(&innermost.operator.yields);
        let purpose = match &innermost.sink {
            Sink::Fold if inner.is_none() => Purpose::Map,
            Sink::Fold => Purpose::Fold,
            Sink::Segment(_) => Purpose::Segments,
            Sink::Scan { .. } => Purpose::Scan(code.types(&innermost.body.yields[element.len()..])),
            Sink::Scatter(targets) => Purpose::Scatter {
                shape: signature.arrays[targets[0]].shape.clone(),
                fieldwise: fieldwise(&nest.operator, &code.values),
            },
        };
        let (outer, inner) = (shape(nest), inner.map(shape));

        let operand = |array: ArrayId, default| {
            let (ty, shape) = (signature.arrays[array].ty, signature.arrays[array].shape.clone());
            let is_scalar_input = shape.is_empty() && ty.bytes() <= 8 && is_input(array);
            Operand { array, ty, shape, is_scalar_input, default }
        };
        let (mut reads, mut checks, mut statement_count) = (Vec::new(), Vec::new(), 0);
        let mut seen = FxHashSet::default();
        code.each_varying(&is_input, |_| statement_count += 1);
        code.body.each_stmt(&mut |stmt, _| {
            let Stmt::Let(value) = stmt else { return };
            match code.values[*value].op {
                op @ Op::Read(array) if seen.insert(op) => reads.push(operand(array, None)),
                op @ Op::Fail(check) if seen.insert(op) => checks.push(check),
                // Each copy of a `Local` in a tile takes memory of its own.
                Op::Pack => {
                    statement_count += STATEMENTS_PER_ELEMENT * code.values[*value].args.len()
                }
                _ => {}
            }
        });
        let writes = writes.iter().map(|&(array, default)| operand(array, default)).collect();
        Kernel {
            code,
            outer,
            inner,
            purpose,
            element,
            reads,
            writes,
            checks,
            follows_checks: false,
            is_repeated: false,
            number: 0,
            slot: 0,
            derivation: 0,
            statement_count,
            size_bucket: statement_count.max(LIGHT).next_power_of_two(),
            sites,
            fusion: None,
            unfused: Vec::new(),
            wide: None,
            layout: OnceLock::new(),
        }
    }

    /// Its layout, which is surveyed when it is first needed.
    pub fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::of(self))
    }

    /// Its weight, rounded up to a power of two. A schedule goes by this.
    pub fn size_bucket(&self) -> usize {
        self.size_bucket
    }

    /// Makes back ends choose its variant as if it had this size bucket and this layout.
    pub fn assume(&mut self, size_bucket: usize, layout: Layout) {
        (self.size_bucket, self.layout) = (size_bucket, layout.into());
    }

    /// The wide form of its own scatter, or of that in its last part.
    pub fn wide_sum(&self) -> Option<&WideSum> {
        self.unfused.last().unwrap_or(self).wide.as_deref()
    }

    /// Itself and all the passes that may run in its place, in the order of their slots.
    pub fn forms(&self) -> impl Iterator<Item = &Kernel> {
        [self]
            .into_iter()
            .chain(&self.unfused)
            .chain(self.wide_sum().into_iter().flat_map(WideSum::all))
    }

    /// The kernels that run in its place on one device, given whether a joint pass `suits` and how
    /// many additions in a row the schedule of a scatter makes.
    pub fn kernels(
        &self,
        sizes: &Sizes,
        suits: impl FnOnce(&Kernel) -> bool,
        longest_sum: impl Fn(&Kernel) -> u64,
    ) -> Vec<&Kernel> {
        let is_accurate = |kernel: &Kernel| {
            kernel.wide_sum().is_none_or(|wide| !wide.is_needed(sizes, || longest_sum(kernel)))
        };
        let mut kernels = Vec::new();
        for part in self.chosen(|kernel| suits(kernel) && is_accurate(kernel)) {
            match part.wide.as_deref().filter(|_| !is_accurate(part)) {
                Some(wide) => kernels.extend(wide.kernels(sizes)),
                None => kernels.push(part),
            }
        }
        kernels
    }

    /// The simple instructions that a point takes, roughly. A sequential loop counts as very many.
    pub fn instructions(&self) -> u64 {
        self.code
            .body
            .first_loop()
            .map_or(0, |nest| crate::analysis::work_of(&nest.body, &self.code.values))
    }

    /// The passes to run: itself if it has no parts or `suits`, and else those.
    pub fn chosen(&self, suits: impl FnOnce(&Kernel) -> bool) -> &[Kernel] {
        if self.unfused.is_empty() || suits(self) {
            std::slice::from_ref(self)
        } else {
            &self.unfused
        }
    }

    /// Whether it needs the call's failure record.
    pub fn sees_failures(&self) -> bool {
        self.follows_checks || !self.checks.is_empty()
    }

    /// The columns that it reads, then those that it writes.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.reads.iter().chain(&self.writes)
    }

    /// All its points.
    pub fn whole(&self, sizes: &Sizes) -> Geometry {
        let inner = self.inner.as_deref().unwrap_or_default();
        Geometry { outer: 0..sizes.count(&self.outer), inner: 0..sizes.count(inner) }
    }

    /// The operation that an error of the whole pass blames.
    pub fn site(&self) -> Site {
        self.sites[self.sites.len() - 1]
    }

    /// The extents of all its axes, outermost first.
    pub fn space(&self) -> Shape {
        self.outer.iter().chain(self.inner.iter().flatten()).copied().collect()
    }
}

impl Work for Kernel {
    fn reads(&self) -> Vec<ArrayId> {
        let inside: Vec<ArrayId> = self.unfused.iter().flat_map(Kernel::results).collect();
        let of_parts = self.unfused.iter().flat_map(Kernel::reads).filter(|a| !inside.contains(a));
        self.reads.iter().map(|read| read.array).chain(of_parts).collect()
    }

    fn defaults(&self) -> Vec<ArrayId> {
        self.writes.iter().filter_map(|write| write.default).collect()
    }

    fn sizes(&self) -> Vec<SizeId> {
        let extents = self.writes.iter().flat_map(|write| write.shape.iter().copied());
        extents
            .chain(self.code.sizes())
            .chain(self.unfused.iter().flat_map(Kernel::sizes))
            .collect()
    }

    fn results(&self) -> Vec<ArrayId> {
        self.writes.iter().map(|write| write.array).collect()
    }
}

impl Verify for Kernel {
    fn verify(&self, signature: &Signature) -> Verdict {
        let wide = self.wide_sum().into_iter().flat_map(WideSum::all);
        [self].into_iter().chain(wide).try_for_each(|kernel| verify::code(&kernel.code, signature))
    }
}
