//! This module is the cost model of fusion. It decides whether recomputing an element is cheaper
//! than storing and loading it.
//!
//! The unit of cost is one simple instruction of one thread. Extents are unknown here, so costs are
//! per element.

use accel_ir::{ArrayId, ArrayOp, Instr, Kind, Op, Signature, Work, columns_of};
use rustc_hash::FxHashSet;

use super::Unit;
use super::placement::Role;
use crate::analysis::{self, Reach, Read, statement_cost};

/// A GPU runs about this many instructions in the time that it moves one byte.
pub(super) const WORK_PER_BYTE: u64 = 10;
/// The cost of issuing a load, apart from the bytes that it moves.
const LOAD_WORK: u64 = 2;
/// An element that takes at most this much work is recomputed however often it is read.
const TRIVIAL_WORK: u64 = 16;
/// A view is inlined at up to this many places. The bound keeps code from doubling at each step.
const MAX_VIEW_COPIES: u64 = 16;

/// What fusion must know of a target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CostModel {
    /// Whether arithmetic is so costly relative to memory traffic that only trivial work and tables
    /// are ever recomputed.
    pub has_costly_arithmetic: bool,
    /// The shape of the tile within which a stencil's points share their neighbours, last axis
    /// first. The redundant work of a fused stencil is estimated for a tile of this shape.
    pub stencil_tile: [u64; 3],
}

/// What one element costs, counting the producers that are likely to be inlined into it.
#[derive(Debug, Clone, Copy, Default)]
struct Cost {
    work: u64,
    /// The bytes moved from memory, not counting reads that many elements share.
    bytes: u64,
    /// The bytes loaded, including reads that neighbours or other elements share.
    loaded: u64,
    /// The highest rank of the stored arrays that are read.
    source_rank: usize,
}

/// What fusion needs to know of one array operation.
#[derive(Debug)]
pub(super) struct Profile {
    /// The reads of the element function, then those of the other functions.
    pub reads: Vec<Read>,
    /// The number of statements in the operation's functions.
    pub statement_count: usize,
    /// Whether the operation is a generate that nothing forces into memory.
    pub is_optional: bool,
    cost: Cost,
    /// The size of one element.
    bytes: u64,
    /// Whether the operation only rearranges elements, without computing any.
    is_view: bool,
    /// Whether it could run in the kernel of a fold that it reads, after each row.
    follows_fold: bool,
    /// Whether it has more axes than any array that it is computed from, as a table of all pairs has.
    is_table: bool,
}

/// How an array would be evaluated if it were inlined.
#[derive(Debug, Clone, Copy)]
pub(super) struct Demand {
    /// The number of places that would hold a copy of its code.
    pub copies: u64,
    /// The number of loops that those places are in.
    pub loops: u64,
    /// Whether any of the places reads elements many times.
    pub repeated: bool,
    /// Whether the array is invariant in a loop over arrays that one of the places varies with, so
    /// that inlining would recompute it in every iteration.
    pub every_iteration: bool,
}

impl Profile {
    fn is_trivial(&self) -> bool {
        self.cost.work <= TRIVIAL_WORK && self.cost.bytes <= 2 * self.bytes
    }

    /// Whether inlining costs no more than storing.
    pub fn prefers_inlining(&self, demand: Demand, model: CostModel) -> bool {
        let Demand { copies, loops, repeated, every_iteration } = demand;
        if self.is_view && copies <= MAX_VIEW_COPIES {
            return true;
        }
        // Storing it in place of the fold's result costs nothing.
        if repeated && self.follows_fold {
            return false;
        }
        if repeated || every_iteration {
            // If the array is stored, each iteration loads only the element itself.
            return self.is_trivial() && (!every_iteration || self.cost.loaded <= self.bytes);
        }
        // A stored table would take far more memory than the program's inputs do.
        if model.has_costly_arithmetic
            && !self.is_table
            && copies > 1
            && self.cost.work > TRIVIAL_WORK
        {
            return false;
        }
        // Copies in one loop share their loads through the cache; separate loops do not.
        let traffic = self.cost.bytes.saturating_mul(WORK_PER_BYTE * (loops - 1));
        let recomputation = self.cost.work.saturating_mul(copies - 1).saturating_add(traffic);
        recomputation <= (1 + loops) * self.bytes * WORK_PER_BYTE + copies * LOAD_WORK
    }
}

/// Profiles each instruction of a block. Those that are not array operations get `None`.
pub(super) fn profile(unit: &Unit<'_>) -> Vec<Option<Profile>> {
    let stored =
        |instr: &Instr| if let Instr::Work(op) = instr { op.defaults() } else { instr.uses() };
    let in_memory: FxHashSet<ArrayId> =
        columns_of(unit.yields).chain(unit.body.iter().flat_map(stored)).collect();

    let bytes_of = |array: ArrayId| unit.signature.arrays[array].ty.bytes() as u64;
    let mut profiles: Vec<Option<Profile>> = Vec::with_capacity(unit.body.len());
    for instr in unit.body {
        let Instr::Work(op) = instr else {
            profiles.push(None);
            continue;
        };
        let reads = all_reads(op, unit.signature);
        let is_argument = |array| unit.is_argument(array);
        let (mut cost, mut statement_count) = (Cost::default(), 0);
        op.element.each_varying(is_argument, |stmt| {
            cost.work += statement_cost(stmt, &op.element.values)
        });
        op.codes().for_each(|code| code.each_varying(is_argument, |_| statement_count += 1));
        let mut counted = FxHashSet::default();
        for read in reads.iter().filter(|read| !is_argument(read.array)) {
            let once = read.reach != Reach::Repeated;
            let producer = unit.producers.get(&read.array).copied();
            let inlined = producer
                .and_then(|at| profiles[at].as_ref())
                .filter(|source| source.is_optional && (once || source.is_trivial()));
            let extra = match inlined {
                Some(source) if counted.insert((producer, read.group)) => source.cost,
                Some(_) => continue,
                None => {
                    let source_rank = unit.signature.arrays[read.array].shape.len();
                    let bytes = bytes_of(read.array);
                    let loaded = if source_rank == 0 { 0 } else { bytes };
                    Cost { work: LOAD_WORK, bytes, loaded, source_rank }
                }
            };
            cost.source_rank = cost.source_rank.max(extra.source_rank);
            cost.loaded = cost.loaded.saturating_add(extra.loaded);
            cost.work = cost.work.saturating_add(extra.work);
            cost.bytes = cost.bytes.saturating_add(if once { extra.bytes } else { 0 });
        }
        let follows = |read: &Read| {
            let at = unit.producers.get(&read.array).filter(|_| read.reach == Reach::Same);
            at.is_some_and(|&at| match unit.op(at).kind {
                Kind::Fold(_) => true,
                _ => profiles[at].as_ref().is_some_and(|own| own.is_optional && own.follows_fold),
            })
        };
        let follows_fold = !op.space.is_empty() && reads.iter().any(follows);
        let element = &op.element;
        let is_moved = |&value| matches!(element.values[value].op, Op::Read(_) | Op::Const(_));
        profiles.push(Some(Profile {
            reads,
            follows_fold,
            is_table: (1..op.space.len()).contains(&cost.source_rank),
            statement_count,
            is_optional: matches!(op.kind, Kind::Generate { barrier: false })
                && !op.results.iter().any(|array| in_memory.contains(array)),
            cost,
            bytes: op.results.iter().map(|&array| bytes_of(array)).sum(),
            is_view: element.body.yields.iter().all(is_moved),
        }));
    }
    profiles
}

fn all_reads(op: &ArrayOp, signature: &Signature) -> Vec<Read> {
    // Segments partition their elements, so only the inner axis counts. The empty space keeps any
    // read from being classed as `Reach::Same`: no other operation shares this index.
    let space = if Role::of(op).is_exclusive() { &[] } else { &op.space[..] };
    let skipped = usize::from(op.kind.offsets().is_some());
    let axes = &op.element.body.params[skipped..];
    let mut reads = analysis::reads(&op.element, axes, space, signature);
    for code in op.kind.codes() {
        // Operators and seeds have no index, and run any number of times. A sort finishes each
        // element at most once.
        let reach = if Role::of(op) == Role::Sort { Reach::Once } else { Reach::Repeated };
        let earlier = reads.len();
        reads.extend(analysis::reads(code, &[], &[], signature).into_iter().map(|read| Read {
            group: earlier + read.group,
            reach,
            ..read
        }));
    }
    reads
}
