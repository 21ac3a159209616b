//! This module defines a [`Kernel`], the work of one launch, and the analyses that back ends run on
//! kernels. Kernels are independent of the back end and of the values of sizes.

mod contiguous_axis;
mod contraction;
mod dependence;
mod halos;
mod layout;
mod lines;
mod locals;
mod nesting;
mod print;
mod provable_checks;
mod sliding;
mod strong_products;
mod trip_count;
mod wide_sum;
mod windows;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use accel_ir::error::Site;
use accel_ir::verify::{self, Verdict, Verify};
use accel_ir::{
    ArrayId, Binary, Check, Code, Instr, Loop, Op, Program, Shape, Signature, Sink, SizeId, Sizes,
    Stmt, Type, Value, Work,
};
pub use contiguous_axis::ContiguousAxis;
pub use contraction::{Contraction, Operands, Side, sections};
pub use dependence::Axes;
pub use layout::{Access, Layout, accesses};
pub use locals::{check_stack, coalesce_locals};
pub use nesting::Nesting;
pub use provable_checks::ProvableChecks;
use rustc_hash::FxHashSet;
pub use strong_products::exposes_nans;
pub use wide_sum::WideSum;
pub use windows::{Windows, hull};

use crate::analysis::fieldwise;
use crate::pipeline::Pipeline;

/// What a back end runs.
pub type Plan = Program<Kernel>;

/// One step of a [`Plan`].
pub type Step = Instr<Kernel>;

/// How many statements each element of a `Local` counts for.
const STATEMENTS_PER_ELEMENT: usize = 32;
/// Kernels of up to this many statements share the smallest [size bucket](Kernel::size_bucket).
const MIN_SIZE_BUCKET: usize = 32;

/// The work of one launch: an outermost loop, with the code that was hoisted out of it.
///
/// The loop may scatter, or its body may hold one inner loop, which folds, scans or sorts. The code
/// before the inner loop was hoisted out of it and has no effects; the code after it finishes each
/// row. A kernel with a [`Nesting`] has more loops.
#[derive(Debug, Clone)]
pub struct Kernel {
    /// The code, which has no parameters and yields nothing.
    pub code: Code,
    /// The extents of the outermost loop. There may be none.
    pub outer: Shape,
    /// The extents of the inner loop, if there is one.
    pub inner: Option<Shape>,
    /// The collective operation that the threads perform.
    pub purpose: Purpose,
    /// The fields of the element that the threads combine.
    pub element: Vec<Type>,
    /// The columns that the kernel reads.
    pub reads: Vec<Operand>,
    /// The columns that the kernel defines.
    pub writes: Vec<Operand>,
    /// The checks that the kernel makes. A failure is reported by its position in this list.
    pub checks: Vec<Check>,
    /// Whether a check may have failed before the kernel starts. After a failure the kernel must do
    /// nothing, since its inputs may be invalid.
    pub follows_checks: bool,
    /// Whether the kernel is inside a loop over arrays.
    pub is_repeated: bool,
    /// Whether the kernel should take its points from the last to the first. The kernel before it
    /// went the other way through one of its inputs, whose end is thus still in the cache.
    pub descends: bool,
    /// The kernel's position in its plan. Unfused fallbacks and wide forms share the number of the
    /// kernel that they replace.
    pub number: usize,
    /// A position that is unique among the plan's kernels, their unfused fallbacks and their wide
    /// forms.
    pub slot: usize,
    /// Distinguishes the forms that [partitioning](crate::partition) derives from the kernel in one
    /// slot. The original has 0.
    pub derivation: usize,
    /// The number of [varying](Code::each_varying) statements in the code, plus a charge for each
    /// element of its `Local`s.
    pub statement_count: usize,
    pub(crate) size_bucket: usize,
    /// The user's operations that the kernel performs, in program order.
    pub sites: Vec<Site>,
    /// How the kernels in `unfused` were fused, if there are any.
    pub nesting: Option<Nesting>,
    /// The unfused fallback: kernels that do the same work in sequence, for the sizes at which the
    /// fused kernel would be slower. Those of a pipeline may be fused themselves.
    pub unfused: Vec<Kernel>,
    /// For a scatter that adds narrow floats, the form that accumulates in `f64`.
    pub wide: Option<Box<WideSum>>,
    /// The stages of a kernel that has no code of its own. For a loop over arrays, its inner
    /// positions are the numbers of the iterations. Otherwise its outer loop is over the slices,
    /// and its inner loop is over the points of a slice.
    pub pipeline: Option<Arc<Pipeline>>,
    pub(crate) layout: OnceLock<Layout>,
}

/// The kinds of [`Kernel`].
#[derive(Debug, Clone, PartialEq)]
pub enum Purpose {
    /// The points are independent.
    Map,
    /// Each row is folded.
    Fold,
    /// Each row is a segment of one long inner axis, and is folded.
    Segments,
    /// Each row is scanned, and each point carries values of these types to its sweep.
    Scan(Vec<Type>),
    /// Columns are updated through an operator.
    Scatter {
        /// The shape of the updated columns.
        shape: Shape,
        /// See [`fieldwise`].
        fieldwise: Option<Vec<Binary>>,
        /// Whether two points may update the same element.
        collides: bool,
    },
    /// Each row is [sorted](accel_ir::RowSort).
    Sort {
        /// The number of ranks that are wanted, unless all are. A whole row fits on the chip.
        count: Option<SizeId>,
    },
    /// Each row is sorted by a [radix sort](accel_ir::RowSort::radix_key), in several launches.
    RadixSort {
        /// The type of the key.
        key: Type,
        /// For each word of the element, the column that receives it, if any does.
        results: Vec<Option<ArrayId>>,
    },
}

/// A column that a kernel reads or writes.
#[derive(Debug, Clone, PartialEq)]
pub struct Operand {
    /// The column.
    pub array: ArrayId,
    /// The type of its elements.
    pub ty: Type,
    /// Its extents.
    pub shape: Shape,
    /// Whether the column has rank 0 and may be held by the host, which then passes it by value.
    pub is_scalar_input: bool,
    /// For a column that is written, the column that gives it its initial contents.
    pub default: Option<ArrayId>,
}

/// A subset of a kernel's points, as a range of row-major positions in each loop.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// The positions in the outermost loop.
    pub outer: Range<u64>,
    /// The positions in the inner loop, or `0..1` if there is none.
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
    /// The number of points. An empty row counts as one.
    pub fn points(&self) -> u64 {
        (self.outer.end - self.outer.start)
            .saturating_mul((self.inner.end - self.inner.start).max(1))
    }
}

impl Kernel {
    /// Makes a kernel from fused code. `writes` lists the columns that the code defines, each with
    /// its default.
    pub(crate) fn new(
        code: Code,
        writes: &[(ArrayId, Option<ArrayId>)],
        sites: Vec<Site>,
        signature: &Signature,
        is_input: impl Fn(ArrayId) -> bool,
    ) -> Kernel {
        let size = |&extent: &_| match code.values[extent].op {
            Op::Size(size) => size,
            _ => unreachable!("the extents of a fused loop are sizes"),
        };
        let shape = |nest: &Loop| -> Shape { nest.extents.iter().map(size).collect() };
        let (_, nest, _) = code.body.split_at_loop().expect("the outermost loop is never dead");
        let inner = nest.body.split_at_loop().map(|(_, inner, _)| inner);
        let innermost = inner.unwrap_or(nest);
        let is_sort = matches!(innermost.sink, Sink::Sort { .. });
        let element =
            code.types(&if is_sort { &innermost.body } else { &innermost.operator }.yields);
        let purpose = match &innermost.sink {
            Sink::Fold if inner.is_none() => Purpose::Map,
            Sink::Fold => Purpose::Fold,
            Sink::Segment(_) => Purpose::Segments,
            Sink::Scan { .. } => Purpose::Scan(code.types(&innermost.body.yields[element.len()..])),
            Sink::Scatter(targets) => Purpose::Scatter {
                shape: signature.arrays[targets[0]].shape.clone(),
                fieldwise: fieldwise(&nest.operator, &code.values),
                collides: true,
            },
            Sink::Sort { radix_key: Some(key), finish, .. } => {
                let result = |word: &Value| {
                    finish.stmts.iter().find_map(|stmt| {
                        let Stmt::Store(store) = stmt else { return None };
                        let holds =
                            store.value == *word || code.values[store.value].args.contains(word);
                        holds.then_some(store.array)
                    })
                };
                Purpose::RadixSort {
                    key: *key,
                    results: finish.params[1..].iter().map(result).collect(),
                }
            }
            Sink::Sort { window, .. } => {
                Purpose::Sort { count: window.map(|[_, count]| size(&count)) }
            }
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
            descends: false,
            number: 0,
            slot: 0,
            derivation: 0,
            statement_count,
            size_bucket: statement_count.max(MIN_SIZE_BUCKET).next_power_of_two(),
            sites,
            nesting: None,
            unfused: Vec::new(),
            wide: None,
            pipeline: None,
            layout: OnceLock::new(),
        }
    }

    /// The kernel's layout, which is computed on first use.
    pub fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::of(self))
    }

    /// The statement count, rounded up to a power of two. Back ends choose variants by this rather
    /// than by the exact count.
    pub fn size_bucket(&self) -> usize {
        self.size_bucket
    }

    /// Makes back ends choose the kernel's variant as if it had this size bucket and this layout.
    pub fn assume(&mut self, size_bucket: usize, layout: Layout) {
        (self.size_bucket, self.layout) = (size_bucket, layout.into());
    }

    /// The wide form of the kernel's scatter, or of the scatter that ends its unfused fallback.
    pub fn wide_sum(&self) -> Option<&WideSum> {
        self.unfused.last().unwrap_or(self).wide.as_deref()
    }

    /// The kernels to launch for this one on a single device. `suits` says whether a fused kernel
    /// pays at these sizes. `longest_sum` gives the longest run of sequential additions that the
    /// back end would make for a scatter, which decides whether the wide form is needed.
    pub fn kernels(
        &self,
        sizes: &Sizes,
        suits: impl Fn(&Kernel) -> bool,
        longest_sum: impl Fn(&Kernel) -> u64,
    ) -> Vec<&Kernel> {
        let is_accurate = |kernel: &Kernel| {
            kernel.wide_sum().is_none_or(|wide| !wide.is_needed(sizes, || longest_sum(kernel)))
        };
        let mut kernels = Vec::new();
        for kernel in self.chosen(&|kernel| suits(kernel) && is_accurate(kernel)) {
            match kernel.wide.as_deref().filter(|_| !is_accurate(kernel)) {
                Some(wide) => kernels.extend(wide.kernels(sizes)),
                None => kernels.push(kernel),
            }
        }
        kernels
    }

    /// Roughly how many simple instructions a point takes. A sequential loop counts as very many.
    pub fn instructions(&self) -> u64 {
        self.code
            .body
            .first_loop()
            .map_or(0, |nest| crate::analysis::region_cost(&nest.body, &self.code.values))
    }

    /// Whether the kernel needs the call's failure record.
    pub fn sees_failures(&self) -> bool {
        self.follows_checks || !self.checks.is_empty()
    }

    /// The columns that the kernel reads, then those that it writes.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.reads.iter().chain(&self.writes)
    }

    /// All the kernel's points.
    pub fn whole(&self, sizes: &Sizes) -> Geometry {
        let inner = self.inner.as_deref().unwrap_or_default();
        Geometry { outer: 0..sizes.count(&self.outer), inner: 0..sizes.count(inner) }
    }

    /// The operation to blame for an error that concerns the whole kernel.
    pub fn site(&self) -> Site {
        self.sites[self.sites.len() - 1]
    }

    /// The extents of all the kernel's axes, outermost first.
    pub fn space(&self) -> Shape {
        self.outer.iter().chain(self.inner.iter().flatten()).copied().collect()
    }
}

impl Work for Kernel {
    fn reads(&self) -> Vec<ArrayId> {
        let inside: Vec<ArrayId> = self.unfused.iter().flat_map(Kernel::results).collect();
        let of_unfused =
            self.unfused.iter().flat_map(Kernel::reads).filter(|a| !inside.contains(a));
        self.reads.iter().map(|read| read.array).chain(of_unfused).collect()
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
