//! Flattening turns nested parallelism into flat array operations, which the rest of the compiler
//! fuses and places as it does any others.
//!
//! Each enclosing map over slices is a *level*. An operation gains a leading axis for each level
//! that it varies with, and for no other, so invariant work is done once. A size that varies becomes
//! a column, and an axis with such an extent is *ragged*. `layout` merges a ragged axis with the
//! axes that its extent depends on, so that work is spread over elements rather than slices. Folds,
//! scans and sorts along it become segmented.
//!
//! A branch or a loop whose test varies is a *gate*: one more level, with an extent of 1 for the
//! slices that pass and 0 for the rest. Its work is thus done only for the slices that reach it, and
//! no other slice can fail there. Work that cannot fail is instead done for all slices, and its
//! results are selected.
//!
//! All levels are flattened in one walk from the outside in, so depth alone never makes an
//! operation be rewritten twice. Only a varying test of a loop is, and the step of an `ascan` whose
//! outputs have unknown extents. The idea of segmented flattening is that of Blelloch's NESL.

mod arrays;
mod branches;
mod checks;
mod collectives;
mod derivatives;
mod invariants;
mod layout;
mod loops;
mod offsets;
mod operations;
mod ports;
mod scalar;
mod sorts;
mod stack;
mod variance;
mod views;

use accel_ir::build::BlockBuilder;
use accel_ir::error::Site;
use accel_ir::{
    ArrayId, Code, Flow, HostStmt, IdVec, Instr, Kind, Port, Program, Signature, SizeDef, SizeId,
};
use rustc_hash::FxHashMap;

use self::arrays::{Array, ArrayRef, Extent, Group};
use self::checks::Condition;
pub use self::invariants::hoist_from_gated_loops;
use self::layout::Layouts;
use self::variance::{Levels, Variance};
use crate::origins::{Origin, Origins};

/// A program without nested parallelism.
#[derive(Debug)]
pub struct Flattened {
    /// It takes the same inputs as the nested program, and gives the same outputs.
    pub program: Program,
    /// For people, a sentence on each level and on each call that cannot be native.
    pub notes: Vec<String>,
}

/// Whether a program has anything to flatten.
pub fn is_nested(program: &Program) -> bool {
    let mut found = false;
    for instr in &program.body {
        instr.each(&mut |own| {
            found |= matches!(own, Instr::Control(own) if matches!(own.flow, Flow::Stack(_)));
        });
    }
    found
}

/// Flattens a simplified program. `canonical` gives the name that its operations use for a size.
pub fn flatten(program: &Program, canonical: &dyn Fn(SizeId) -> SizeId) -> Flattened {
    let (old, mut signature) = (&program.signature, Signature::default());
    let origins = &Origins::of(program, canonical);
    let mut flat = Flattener {
        old,
        origins,
        variance: &Variance::of(program, origins),
        out: BlockBuilder { signature: &mut signature, site: Site::here("amap"), body: Vec::new() },
        sizes: IdVec::filled(old.size_count, None),
        columns: IdVec::filled(old.arrays.len(), None),
        levels: Vec::new(),
        arrays: Vec::new(),
        layouts: Layouts::default(),
        pending: Vec::new(),
        index_checks: Vec::new(),
        constants: FxHashMap::default(),
        generates: FxHashMap::default(),
        notes: Vec::new(),
    };
    for &(size, capacity) in &old.capacities {
        flat.sizes[size] = Some(Extent::Uniform(flat.out.signature.capacity(capacity)));
    }
    for input in &old.inputs {
        let group = flat.input(input);
        flat.bind(std::slice::from_ref(input), &[group]);
    }
    let outputs = flat.block(&program.body, &old.outputs);
    flat.out.signature.outputs = outputs.iter().map(|group| flat.port(0, group)).collect();
    let (body, notes) = (flat.out.body, flat.notes);
    Flattened { program: Program { signature, body }, notes }
}

/// A level or a gate that is open.
#[derive(Clone, Copy)]
struct Level {
    site: Site,
    bit: Levels,
    count: Extent,
    /// For slices that are taken in turn, the number of the current one. They are then no axis.
    current: Option<ArrayRef>,
}

struct Flattener<'a> {
    old: &'a Signature,
    origins: &'a Origins<'a>,
    variance: &'a Variance,
    out: BlockBuilder<'a>,
    /// What each size and each column of the old program has become.
    sizes: IdVec<SizeId, Option<Extent>>,
    columns: IdVec<ArrayId, Option<ArrayRef>>,
    /// The open levels, outermost first.
    levels: Vec<Level>,
    arrays: Vec<Array<'a>>,
    layouts: Layouts,
    /// The checks of varying sizes that must pass before any further work.
    pending: Vec<Condition>,
    /// The checks of varying indices, each with the old size whose users must make it.
    index_checks: Vec<(SizeId, Condition)>,
    /// The constant sizes of the new program, and its generates that may be fused.
    constants: FxHashMap<SizeId, i64>,
    generates: FxHashMap<ArrayId, (std::rc::Rc<Code>, usize)>,
    notes: Vec<String>,
}

impl<'a> Flattener<'a> {
    /// Flattens instructions into the open block, and returns what `yields` have become.
    fn block(&mut self, body: &'a [Instr], yields: &[Port]) -> Vec<Group> {
        let (outer, site) = (self.index_checks.len(), self.out.site);
        self.checks_first(body).into_iter().for_each(|instr| self.instr(instr));
        self.index_checks.truncate(outer);
        self.run_pending_checks();
        self.out.site = site;
        yields.iter().map(|port| self.group(port)).collect()
    }

    fn instr(&mut self, instr: &'a Instr) {
        let results = match instr {
            &Instr::Host(HostStmt::Size(size, def)) => {
                self.sizes[size] = Some(self.size(def, self.variance.sizes[size]));
                return;
            }
            Instr::Host(HostStmt::Require(requirement)) => {
                return self.require(requirement, self.variance.of_instr(instr));
            }
            Instr::Work(op) => {
                self.out.site = op.site;
                let varies = self.variance.of_instr(instr);
                // Work that is the same for all slices cannot rely on the checks of one.
                let later = (self.parallel(varies) == 0).then(|| std::mem::take(&mut self.pending));
                let results = match &op.kind {
                    &Kind::Generate { barrier } => self.flat_generate(op, barrier, varies),
                    Kind::Fold(fold) => self.flat_fold(op, fold, varies),
                    Kind::Scan(scan) => self.flat_scan(op, scan, varies),
                    Kind::Scatter(scatter) => self.flat_scatter(op, scatter, varies),
                    Kind::Sort(_) => unreachable!("only the optimiser sorts within a kernel"),
                };
                self.pending.splice(..0, later.into_iter().flatten());
                results
            }
            Instr::Sort(sort) => self.flat_sort(sort),
            Instr::Trim(trim) => {
                let trimmed = self.flat_trim(trim);
                return self.bind(std::slice::from_ref(&trim.result), &[trimmed]);
            }
            Instr::Control(control) => {
                self.out.site = control.site;
                let results = match &control.flow {
                    // A map opens no block, so its own checks can join those that are pending.
                    Flow::Stack(stack) if control.init.is_empty() => self.flat_map(control, stack),
                    flow => {
                        self.run_pending_checks();
                        match flow {
                            Flow::If(_) | Flow::Guard(_) | Flow::Versions(_) => {
                                self.flat_choice(control)
                            }
                            &Flow::Derivative(kind) => self.flat_derivative(control, kind),
                            Flow::Foreign(native) => self.flat_call(control, native),
                            Flow::Stack(_) | Flow::For(_) | Flow::While => self.flat_loop(control),
                        }
                    }
                };
                return self.bind(&control.results, &results);
            }
            Instr::Hoisted(_) | Instr::Free(_) | Instr::Move(_) => return,
        };
        instr
            .results()
            .into_iter()
            .zip(results)
            .for_each(|(old, new)| self.columns[old] = Some(new));
    }

    fn size(&mut self, def: SizeDef, varies: Levels) -> Extent {
        match def {
            SizeDef::Const(value) => self.constant(value),
            SizeDef::Read(array) => self.as_extent(self.column(array)),
            SizeDef::Binary(op, a, b, site) => {
                let outer = std::mem::replace(&mut self.out.site, site);
                let result = self.arithmetic(op, [self.extent(a), self.extent(b)], varies);
                self.out.site = outer;
                result
            }
        }
    }

    fn constant(&mut self, value: i64) -> Extent {
        let size = self.out.constant(value);
        self.constants.insert(size, value);
        Extent::Uniform(size)
    }

    fn extent(&self, old: SizeId) -> Extent {
        self.sizes[old].expect("a size is defined before its use")
    }

    fn extents(&self, old: &[SizeId]) -> Vec<Extent> {
        old.iter().map(|&size| self.extent(self.origins.canonical(size))).collect()
    }

    fn extent_from(&mut self, origin: Origin) -> Extent {
        match origin {
            Origin::Constant(value) => self.constant(value),
            Origin::Size(size) => self.extent(size),
        }
    }

    fn column(&self, old: ArrayId) -> ArrayRef {
        self.columns[old].expect("a column is defined before its use")
    }

    fn group(&self, old: &Port) -> Group {
        let columns = old.columns.iter().map(|&column| self.column(column)).collect();
        Group { shape: self.extents(&old.shape), columns }
    }

    /// Makes the sizes and the columns of old ports stand for `groups`.
    fn bind(&mut self, old: &[Port], groups: &[Group]) {
        for (port, group) in old.iter().zip(groups) {
            port.shape
                .iter()
                .zip(&group.shape)
                .for_each(|(&old, &new)| self.sizes[old] = Some(new));
            port.columns
                .iter()
                .zip(&group.columns)
                .for_each(|(&old, &new)| self.columns[old] = Some(new));
        }
    }

    /// Those of `levels` that are open, and are axes.
    fn parallel(&self, levels: Levels) -> Levels {
        let axes = self.levels.iter().filter(|level| level.current.is_none());
        axes.fold(0, |open, level| open | level.bit) & levels
    }

    /// Runs `body` with one more open level, whose checks it must leave none of pending.
    fn within<R>(&mut self, level: Level, body: impl FnOnce(&mut Self) -> R) -> R {
        self.levels.push(level);
        let result = body(self);
        self.run_pending_checks();
        self.levels.pop();
        result
    }

    fn note(&mut self, what: String) {
        let note = format!("{} {what}", self.out.site);
        // The test of a loop is flattened twice.
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}
