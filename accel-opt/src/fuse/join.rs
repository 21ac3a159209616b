//! This pass fuses a kernel into the first kernel that uses its results, which saves writing those
//! results to memory and reading them back. `splice` emits the fused code.
//!
//! Whether this fusion pays depends on the sizes: a row may not fit in registers, or a fold may be
//! long. So the fused kernel keeps the original kernels as its unfused fallback, and a back end
//! chooses between the two forms for each launch.

use std::collections::BTreeSet;

use accel_ir::{ArrayId, Instr, Kind, Work, columns_of};
use rustc_hash::FxHashMap;

use super::splice::splice;
use super::{Unit, cost, transposed_scan};
use crate::kernel::{Fusion, Kernel, Purpose, Step};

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

pub(super) fn join(unit: &Unit<'_>, steps: Vec<Step>) -> Vec<Step> {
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
        if let Some(fused) = attempt(unit, first, second, &kept) {
            users.add(reads, next);
            (steps[at], steps[next]) = (None, Some(Instr::Work(Box::new(fused))));
        }
    }
    steps.into_iter().flatten().collect()
}

fn unfused(kernel: &Kernel) -> &[Kernel] {
    kernel.chosen(|_| false)
}

/// One kernel that does the work of both, and stores the `kept` results of the first.
fn attempt(unit: &Unit<'_>, first: &Kernel, second: &Kernel, kept: &[ArrayId]) -> Option<Kernel> {
    let fusion = fusion(unit, first, second, kept)?;
    let is_unrolled = matches!(fusion, Fusion::Rows | Fusion::ColumnScan);
    let most = if is_unrolled { MAX_ROW_STATEMENTS } else { MAX_STATEMENTS };
    let is_alike = |kernel: &Kernel| kernel.fusion.is_none_or(|own| own == fusion);
    let fits = first.statement_count + second.statement_count <= most
        && unfused(first).len() + unfused(second).len() <= MAX_UNFUSED;
    if !(is_alike(first) && is_alike(second) && fits) {
        return None;
    }
    let code = match fusion {
        Fusion::ColumnScan => transposed_scan::splice(first, second)?,
        _ => splice(first, second, fusion, kept, 2 * most)?,
    };

    let all = || unfused(first).iter().chain(unfused(second));
    let writes = kept.iter().map(|&array| (array, None));
    let writes: Vec<_> = writes.chain(second.writes.iter().map(|w| (w.array, w.default))).collect();
    let mut sites = Vec::new();
    for site in all().flat_map(|kernel| &kernel.sites) {
        sites.extend((!sites.contains(site)).then_some(*site));
    }
    let is_input = |array| !unit.producers.contains_key(&array);
    let mut kernel = Kernel::new(code, &writes, sites, unit.signature, is_input);
    if let Fusion::ShortFolds(_) = fusion {
        (kernel.inner, kernel.purpose) = (second.inner.clone(), second.purpose.clone());
        kernel.element = second.element.clone();
    }
    let pays = match fusion {
        Fusion::Stencils => halo(unit, &kernel) <= MAX_HALO,
        // Constant folding may have left no fold.
        Fusion::Rows => kernel.purpose == Purpose::Fold && kernel.inner == first.inner,
        Fusion::ShortFolds(_) | Fusion::ColumnScan => true,
    };
    (pays && kernel.statement_count <= most).then(|| Kernel {
        fusion: Some(fusion),
        unfused: all().cloned().collect(),
        ..kernel
    })
}

/// How two kernels might be fused, judging by their shapes and their costs.
fn fusion(unit: &Unit<'_>, first: &Kernel, second: &Kernel, kept: &[ArrayId]) -> Option<Fusion> {
    let is_map = second.purpose == Purpose::Map;
    match (&first.purpose, first.inner.as_deref()) {
        _ if first.outer.is_empty() || second.purpose == Purpose::Segments => None,
        (Purpose::Fold, Some(&[length])) if second.space() == first.outer => {
            first.fusion.is_none().then_some(Fusion::ShortFolds(length))
        }
        (Purpose::Fold, Some([_])) if second.space() == first.space() => {
            let is_fold = second.purpose == Purpose::Fold && second.outer == first.outer;
            (is_map || is_fold).then_some(Fusion::Rows).filter(|_| !first.layout().has_loops)
        }
        (Purpose::Scan(_), _) if is_map && kept.is_empty() => {
            let is_plain = |kernel: &Kernel| {
                let layout = kernel.layout();
                let is_straight = !layout.has_loops && !layout.has_locals;
                is_straight && kernel.fusion.is_none() && kernel.defaults().is_empty()
            };
            let is_wanted = first.layout().column_axis.is_some();
            (is_wanted && is_plain(first) && is_plain(second)).then_some(Fusion::ColumnScan)
        }
        (Purpose::Map, _) if is_map && second.outer == first.outer && kept.is_empty() => {
            let work: u64 = unfused(first)
                .iter()
                .map(|kernel| crate::analysis::region_cost(&kernel.code.body, &kernel.code.values))
                .sum();
            let bytes = first.writes.iter().map(|write| write.ty.bytes() as u64).sum::<u64>();
            let again = work as f64 * (halo(unit, second) - 1.0);
            (again > 0.0 && again <= (2 * bytes * cost::WORK_PER_BYTE) as f64)
                .then_some(Fusion::Stencils)
        }
        _ => None,
    }
}

/// How many points a tile of a stencil reads for each of its own.
fn halo(unit: &Unit<'_>, kernel: &Kernel) -> f64 {
    let borders = kernel.layout().borders[..kernel.outer.len()].iter().rev();
    let extents = unit.model.stencil_tile.into_iter().chain(std::iter::repeat(1));
    borders.zip(extents).map(|([a, b], tile)| (tile + a + b) as f64 / tile as f64).product()
}
