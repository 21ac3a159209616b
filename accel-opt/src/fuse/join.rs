//! This pass places each kernel inside the first kernel that uses its results, which saves writing
//! those results to memory and reading them back.
//!
//! There is one rule: the producer runs inside the consumer's loop over the leading axes that the
//! two share, and there computes the window that the consumer reads. [`Nesting`] records that
//! place. Once [`nested_folds`] have been merged, the rule is applied in two rounds.
//!
//! 1. Kernels whose producers all stand at one place are [spliced](splice) into one piece of code,
//!    for which the back ends have specialised schedules.
//! 2. Any kernels that share their first axis, spliced or not, become one [`pipeline`]. That takes
//!    any mix of folds, scans and gathers along any of the other axes.
//!
//! Whether this fusion pays depends on the sizes: a slice may not fit on chip, or a fold may be
//! long. So a fused kernel keeps its parts as its unfused fallback, and a back end chooses among
//! these versions for each launch.

use std::collections::BTreeSet;

use accel_ir::{ArrayId, Instr, Kind, Work, columns_of};
use rustc_hash::FxHashMap;

use super::splice::splice;
use super::{Unit, cost, nested_folds, transposed_scan};
use crate::analysis::region_cost;
use crate::kernel::{Kernel, Nesting, Purpose, Step};
use crate::pipeline;

/// No fused kernel has more statements than this, or stands for more kernels.
const MAX_STATEMENTS: usize = 1024;
const MAX_UNFUSED: usize = 8;
/// A thread unrolls each point of a row, so those have fewer.
const MAX_ROW_STATEMENTS: usize = 256;
/// The points that a stencil's tile needs of the first stage are at most this many times its own.
const MAX_HALO: f64 = 5.0;

/// For each column, the positions of some steps.
#[derive(Default)]
struct Positions(FxHashMap<ArrayId, BTreeSet<usize>>);

impl Positions {
    fn add(&mut self, arrays: impl IntoIterator<Item = ArrayId>, at: usize) {
        arrays.into_iter().for_each(|array| _ = self.0.entry(array).or_default().insert(at));
    }

    /// The first position of any of `arrays` after `at`.
    fn next(&self, arrays: &[ArrayId], at: usize) -> Option<usize> {
        arrays.iter().filter_map(|array| self.0.get(array)?.range(at + 1..).next().copied()).min()
    }
}

/// Makes one kernel of a producer and a consumer, which stores the given results of the producer.
type Fuse = fn(&Unit<'_>, &Kernel, &Kernel, &[ArrayId]) -> Option<Kernel>;

pub(super) fn join(unit: &Unit<'_>, steps: Vec<Step>) -> Vec<Step> {
    let rounds: [Fuse; 3] = [nested_folds::merged, spliced, pipelined];
    let mut steps = rounds.into_iter().fold(steps, |steps, fuse| place_in_users(unit, steps, fuse));
    // A fold that is too long for one thread may still fit a group of them.
    for step in &mut steps {
        if let Instr::Work(kernel) = step
            && kernel.point_folds().is_some()
            && let Some(general) =
                pipeline::fuse_slices(&[kernel], &kernel.results(), unit.signature)
        {
            **kernel = general;
        }
    }
    steps
}

fn place_in_users(unit: &Unit<'_>, steps: Vec<Step>, fuse: Fuse) -> Vec<Step> {
    let (mut users, mut takers) = (Positions::default(), Positions::default());
    for (at, step) in steps.iter().enumerate() {
        users.add(step.uses(), at);
        takers.add(step.takes(), at);
    }
    users.add(columns_of(unit.yields), steps.len());

    let mut steps: Vec<Option<Step>> = steps.into_iter().map(Some).collect();
    for at in 0..steps.len() {
        let Some(Instr::Work(first)) = &steps[at] else { continue };
        let (results, reads) = (first.results(), first.reads());
        let Some(next) = users.next(&results, at) else { continue };
        let Some(Some(Instr::Work(second))) = steps.get(next) else { continue };
        let depth = |kernel: &Kernel| unit.invariance.depth(kernel.writes[0].array);
        // An array that is read later than it was could no longer be updated in place.
        let is_overtaken =
            takers.next(&[&reads[..], &results].concat(), at).is_some_and(|t| t <= next);
        if depth(first) != depth(second) || is_overtaken || !first.defaults().is_empty() {
            continue;
        }
        let is_barrier = |array: &ArrayId| {
            let producer = unit.producers.get(array).map(|&at| unit.op(at));
            producer.is_some_and(|op| op.kind == Kind::Generate { barrier: true })
        };
        if second.reads().iter().any(|array| results.contains(array) && is_barrier(array)) {
            continue;
        }
        let kept: Vec<ArrayId> =
            results.into_iter().filter(|&array| users.next(&[array], next).is_some()).collect();
        if let Some(fused) = fuse(unit, first, second, &kept) {
            users.add(reads, next);
            (steps[at], steps[next]) = (None, Some(Instr::Work(Box::new(fused))));
        }
    }
    steps.into_iter().flatten().collect()
}

/// One kernel that does the work of both as a pipeline, and stores the `kept` results of the first.
fn pipelined(unit: &Unit<'_>, first: &Kernel, second: &Kernel, kept: &[ArrayId]) -> Option<Kernel> {
    let parts = [first, second].into_iter().flat_map(|kernel| match kernel.pipeline {
        Some(_) => &kernel.unfused[..],
        None => std::slice::from_ref(kernel),
    });
    let outputs = [kept, &second.results()].concat();
    pipeline::fuse_slices(&Vec::from_iter(parts), &outputs, unit.signature)
}

/// One kernel that has the code of both, and stores the `kept` results of the first.
fn spliced(unit: &Unit<'_>, first: &Kernel, second: &Kernel, kept: &[ArrayId]) -> Option<Kernel> {
    let nesting = nesting(first, second)?;
    let is_unrolled = nesting.depth < nesting.rank;
    let most = if is_unrolled { MAX_ROW_STATEMENTS } else { MAX_STATEMENTS };
    let is_alike = |kernel: &Kernel| kernel.nesting.is_none_or(|own| own == nesting);
    let all = [first.stages(), second.stages()].concat();
    let fits = first.statement_count + second.statement_count <= most && all.len() <= MAX_UNFUSED;
    if !(is_alike(first) && is_alike(second) && fits && may_pay(unit, nesting, first, second, kept))
    {
        return None;
    }
    let code = match nesting.depth {
        0 => transposed_scan::splice(first, second)?,
        _ => splice(first, second, nesting, kept, 2 * most)?,
    };

    let writes = kept.iter().map(|&array| (array, None));
    let writes: Vec<_> = writes.chain(second.writes.iter().map(|w| (w.array, w.default))).collect();
    let mut sites = Vec::new();
    for site in all.iter().flat_map(|kernel| &kernel.sites) {
        sites.extend((!sites.contains(site)).then_some(*site));
    }
    let is_input = |array| !unit.producers.contains_key(&array);
    let mut kernel = Kernel::new(code, &writes, sites, unit.signature, is_input);
    if !is_unrolled {
        (kernel.inner, kernel.purpose) = (second.inner.clone(), second.purpose.clone());
        kernel.element = second.element.clone();
    }
    let pays = match nesting.length {
        _ if nesting.depth == 0 => true,
        None => halo(unit, &kernel) <= MAX_HALO,
        // Constant folding may have left no fold.
        Some(_) => !is_unrolled || kernel.purpose == Purpose::Fold && kernel.inner == first.inner,
    };
    (pays && kernel.statement_count <= most).then(|| Kernel {
        nesting: Some(nesting),
        unfused: all.into_iter().cloned().collect(),
        ..kernel
    })
}

/// Where `first` would stand in `second`, if it has at most one loop of its own there.
fn nesting(first: &Kernel, second: &Kernel) -> Option<Nesting> {
    let space = second.space();
    let length = match first.inner.as_deref() {
        None => None,
        Some(&[length]) => Some(length),
        Some(_) => return None,
    };
    let depth = match first.purpose {
        _ if matches!(
            second.purpose,
            Purpose::Segments | Purpose::Sort { .. } | Purpose::RadixSort { .. }
        ) =>
        {
            return None;
        }
        _ if first.outer.is_empty() => return None,
        Purpose::Map | Purpose::Fold if space.starts_with(&first.outer) => first.outer.len(),
        Purpose::Scan(_) if first.layout().column_axis.is_some() => 0,
        _ => return None,
    };
    Some(Nesting { depth, rank: space.len(), length })
}

/// Whether a specialised schedule could take the two kernels, judging by their shapes and costs.
fn may_pay(
    unit: &Unit<'_>,
    Nesting { depth, rank, length }: Nesting,
    first: &Kernel,
    second: &Kernel,
    kept: &[ArrayId],
) -> bool {
    let is_map = second.purpose == Purpose::Map;
    let is_plain = |kernel: &Kernel| {
        let is_straight = !kernel.layout().has_loops && !kernel.layout().has_locals;
        is_straight && kernel.nesting.is_none() && kernel.defaults().is_empty()
    };
    if depth == 0 {
        is_map && kept.is_empty() && is_plain(first) && is_plain(second)
    } else if depth < rank {
        let is_fold = second.purpose == Purpose::Fold && second.outer == first.outer;
        second.space() == first.space() && (is_map || is_fold) && !first.layout().has_loops
    } else if length.is_some() {
        first.nesting.is_none()
    } else {
        let cost = |stage: &&Kernel| region_cost(&stage.code.body, &stage.code.values);
        let work: u64 = first.stages().iter().map(cost).sum();
        let bytes = first.writes.iter().map(|write| write.ty.bytes() as u64).sum::<u64>();
        let again = work as f64 * (halo(unit, second) - 1.0);
        is_map
            && kept.is_empty()
            && again > 0.0
            && again <= (2 * bytes * cost::WORK_PER_BYTE) as f64
    }
}

/// How many points a tile of a stencil reads for each of its own.
fn halo(unit: &Unit<'_>, kernel: &Kernel) -> f64 {
    let borders = kernel.layout().borders[..kernel.outer.len()].iter().rev();
    let extents = unit.model.stencil_tile.into_iter().chain(std::iter::repeat(1));
    borders.zip(extents).map(|([a, b], tile)| (tile + a + b) as f64 / tile as f64).product()
}
