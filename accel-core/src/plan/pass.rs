//! A pass: the work of one kernel.

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashSet;

use super::WideSum;
use crate::analysis::{Layout, fieldwise};
use crate::error::Site;
use crate::ir::verify::{self, Verdict, Verify};
use crate::ir::{
    ArrayId, Binary, Check, Code, Loop, Op, Region, Shape, Signature, Sink, SizeId, Sizes, Stmt,
    Type, Work,
};

const LANE_WEIGHT: usize = 32;
/// Passes of up to this many statements have one [heft](Pass::heft).
const LIGHT: usize = 32;

/// One outermost loop, with what was hoisted out of it.
///
/// The loop may scatter, or its body may hold one loop of its own, which folds or scans. What stands
/// before that inner loop was hoisted out of it and has no effects; what stands after it finishes
/// each row. A [joint](Joint) pass has more loops.
#[derive(Debug, Clone)]
pub struct Pass {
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
    /// Tells apart the [forms](crate::split) that are derived from the pass in a slot, which has 0.
    pub variant: usize,
    /// The number of [varying](Code::each_varying) statements in its code, and of lanes in its
    /// `Local`s.
    pub weight: usize,
    pub(crate) heft: usize,
    /// The user's operations that it does, in program order.
    pub sites: Vec<Site>,
    /// How it joins its parts, if it has any.
    pub joint: Option<Joint>,
    /// Passes that do the same one after the other, for the sizes at which it would be slower.
    pub parts: Vec<Pass>,
    /// If it is a scatter that adds narrow floats, the form that accumulates in `f64`.
    pub wide: Option<Box<WideSum>>,
    pub(crate) layout: OnceLock<Layout>,
}

/// The ways in which passes are joined. Whether one pays depends on the sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Joint {
    /// The outer loop holds several loops over one row, and each may use the folds before it.
    Rows,
    /// Each point computes the neighbours that it needs of earlier stages.
    Stencils,
    /// Each point holds folds of this many elements, as plain loops.
    ShortFolds(SizeId),
}

/// The kinds of [`Pass`].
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

impl Region {
    /// The first loop among its statements.
    pub fn first_loop(&self) -> Option<&Loop> {
        self.split_at_loop().map(|(_, nest, _)| nest)
    }

    /// The statements before the region's loop, the loop, and the statements after it.
    pub fn split_at_loop(&self) -> Option<(&[Stmt], &Loop, &[Stmt])> {
        self.stmts.iter().enumerate().find_map(|(at, stmt)| match stmt {
            Stmt::Loop(nest) => Some((&self.stmts[..at], &**nest, &self.stmts[at + 1..])),
            _ => None,
        })
    }
}

impl Pass {
    /// Surveys fused code, which defines `writes`: each a column and its default.
    pub(super) fn new(
        code: Code,
        writes: &[(ArrayId, Option<ArrayId>)],
        sites: Vec<Site>,
        signature: &Signature,
        is_input: impl Fn(ArrayId) -> bool,
    ) -> Pass {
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
        let (mut reads, mut checks, mut weight) = (Vec::new(), Vec::new(), 0);
        let mut seen = FxHashSet::default();
        code.each_varying(&is_input, |_| weight += 1);
        code.body.each_stmt(&mut |stmt, _| {
            let Stmt::Let(value) = stmt else { return };
            match code.values[*value].op {
                op @ Op::Read(array) if seen.insert(op) => reads.push(operand(array, None)),
                op @ Op::Fail(check) if seen.insert(op) => checks.push(check),
                // Each copy of a `Local` in a tile takes memory of its own.
                Op::Pack => weight += LANE_WEIGHT * code.values[*value].args.len(),
                _ => {}
            }
        });
        let writes = writes.iter().map(|&(array, default)| operand(array, default)).collect();
        Pass {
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
            variant: 0,
            weight,
            heft: weight.max(LIGHT).next_power_of_two(),
            sites,
            joint: None,
            parts: Vec::new(),
            wide: None,
            layout: OnceLock::new(),
        }
    }

    /// Its layout, which is surveyed when it is first needed.
    pub fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::of(self))
    }

    /// Its weight, rounded up to a power of two. A schedule goes by this.
    pub fn heft(&self) -> usize {
        self.heft
    }

    /// The wide form of its own scatter, or of that in its last part.
    pub fn wide_sum(&self) -> Option<&WideSum> {
        self.parts.last().unwrap_or(self).wide.as_deref()
    }

    /// Itself and all the passes that may run in its place, in the order of their slots.
    pub fn forms(&self) -> impl Iterator<Item = &Pass> {
        [self]
            .into_iter()
            .chain(&self.parts)
            .chain(self.wide_sum().into_iter().flat_map(WideSum::all))
    }

    /// The kernels that run in its place on one device, given whether a joint pass `suits` and how
    /// many additions in a row the schedule of a scatter makes.
    pub fn kernels(
        &self,
        sizes: &Sizes,
        suits: impl FnOnce(&Pass) -> bool,
        longest_sum: impl Fn(&Pass) -> u64,
    ) -> Vec<&Pass> {
        let is_accurate = |pass: &Pass| {
            pass.wide_sum().is_none_or(|wide| !wide.is_needed(sizes, || longest_sum(pass)))
        };
        let mut kernels = Vec::new();
        for part in self.chosen(|pass| suits(pass) && is_accurate(pass)) {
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
            .map_or(0, |nest| super::cost::work_of(&nest.body, &self.code.values))
    }

    /// The passes to run: itself if it has no parts or `suits`, and else those.
    pub fn chosen(&self, suits: impl FnOnce(&Pass) -> bool) -> &[Pass] {
        if self.parts.is_empty() || suits(self) { std::slice::from_ref(self) } else { &self.parts }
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

impl Work for Pass {
    fn reads(&self) -> Vec<ArrayId> {
        let inside: Vec<ArrayId> = self.parts.iter().flat_map(Pass::results).collect();
        let of_parts = self.parts.iter().flat_map(Pass::reads).filter(|a| !inside.contains(a));
        self.reads.iter().map(|read| read.array).chain(of_parts).collect()
    }

    fn defaults(&self) -> Vec<ArrayId> {
        self.writes.iter().filter_map(|write| write.default).collect()
    }

    fn sizes(&self) -> Vec<SizeId> {
        let extents = self.writes.iter().flat_map(|write| write.shape.iter().copied());
        extents.chain(self.code.sizes()).chain(self.parts.iter().flat_map(Pass::sizes)).collect()
    }

    fn results(&self) -> Vec<ArrayId> {
        self.writes.iter().map(|write| write.array).collect()
    }
}

impl Verify for Pass {
    fn verify(&self, signature: &Signature) -> Verdict {
        let wide = self.wide_sum().into_iter().flat_map(WideSum::all);
        [self].into_iter().chain(wide).try_for_each(|pass| verify::code(&pass.code, signature))
    }
}
