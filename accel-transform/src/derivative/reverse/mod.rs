//! Reverse mode, which appends to a block the adjoints of its instructions, from the last to the first.
//!
//! It follows Schenck and others, "AD for an array language with nested parallelism" (SC22), in that a
//! scope computes its values again instead of saving them. So does the scalar code of each operation.
//! The arrays of a block stay in scope for its reverse, and fusion decides which are stored. Only a loop
//! saves anything.

mod branches;
mod calls;
mod elements;
mod folds;
mod jacobians;
mod lift;
mod loops;
mod moves;
mod scalar;
mod scalar_loops;
mod scans;
mod tape;

use accel_ir::build::{BlockBuilder, Column, ids};
use accel_ir::{ArrayId, Block, Control, Flow, Instr, Kind, Port, Renaming, columns_of};
use rustc_hash::FxHashMap;

use super::activity::{self, Active};
use super::adjoint::{Adjoint, Part, totals};
use super::algebra::slope_type;
use super::emit::Emit;
use super::facts::Facts;

/// The adjoint of each of some columns, if it is not zero.
type Adjoints = [Option<Column>];

/// Appends the function of a reverse derivative and then its reverse, and returns the results.
pub(super) fn expand(
    control: &mut Control,
    out: &mut BlockBuilder<'_>,
    facts: &mut Facts,
    is_final: bool,
) -> Vec<Port> {
    let Block { mut params, body, mut yields } = control.blocks.remove(0);
    let (seeds, variables) =
        (yields.split_off(yields.len() / 2), Vec::from_iter(columns_of(&params)));
    let active = variables.iter().copied().filter(|&own| out.column(own).ty.is_inexact()).collect();
    let (adjoints, mut tapes) = (FxHashMap::default(), 0);
    for instr in &body {
        instr.each(&mut |own| tapes += i64::from(matches!(own, Instr::Control(c) if c.is_loop())));
    }
    let mut reverse =
        Reverse { out, facts, active, adjoints, loops: 0, tapes, is_final, first_local: 0 };
    let (values, seeds) = (
        Vec::from_iter(columns_of(&yields)),
        reverse.out.columns(&Vec::from_iter(columns_of(&seeds))),
    );
    reverse.analyse_and_sweep(body, &values, &Vec::from_iter(seeds.into_iter().map(Some)));
    reverse.out.site = control.site;
    let mut adjoints = reverse.take(&variables).into_iter();
    for (port, given) in params.iter_mut().zip(&control.init) {
        for (column, adjoint) in port.columns.iter_mut().zip(&mut adjoints) {
            let ty = out.column(*column).ty;
            *column =
                if ty.is_inexact() { out.converted(adjoint, &given.shape, ty).id } else { *column };
        }
    }
    [yields, params].concat()
}

struct Reverse<'a, 'b> {
    out: &'a mut BlockBuilder<'b>,
    facts: &'a mut Facts,
    active: Active,
    /// What the instructions that have been reversed contribute to each column.
    adjoints: FxHashMap<ArrayId, Adjoint>,
    /// How many loops enclose the current instruction.
    loops: usize,
    /// The number of loops in the function, each of which may have a tape.
    tapes: i64,
    /// Whether the result is not differentiated again.
    is_final: bool,
    /// The columns of the current block have this number or a higher one.
    first_local: usize,
}

impl Reverse<'_, '_> {
    /// The positions of the active columns among some.
    fn positions(&self, arrays: &[ArrayId]) -> Vec<usize> {
        (0..arrays.len()).filter(|&k| self.active.contains(&arrays[k])).collect()
    }

    fn add_part(&mut self, target: ArrayId, part: Part) {
        self.adjoints.entry(target).or_default().parts.push(part);
    }

    /// Adds whole columns to the adjoints of those of `targets` that are active.
    fn add_columns(&mut self, targets: &[ArrayId], adjoints: &Adjoints) {
        for k in self.positions(targets).into_iter().filter(|&k| adjoints[k].is_some()) {
            let (shape, ty) =
                (self.out.shape(targets[k]), slope_type(self.out.column(targets[k]).ty));
            let column = self.out.converted(adjoints[k], &shape, ty);
            self.adjoints.entry(targets[k]).or_default().add_column(column, shape.len());
        }
    }

    /// Appends the adjoints of columns to which nothing more is contributed.
    fn take(&mut self, arrays: &[ArrayId]) -> Vec<Option<Column>> {
        let typed = |&own: &ArrayId| {
            (
                self.adjoints.remove(&own).unwrap_or_default(),
                self.out.shape(own),
                slope_type(self.out.column(own).ty),
            )
        };
        let adjoints = arrays.iter().map(typed).collect();
        totals(self.out, adjoints)
    }

    /// An adjoint of `array` as a column, even if it is zero.
    fn or_zeros(&mut self, adjoint: Option<Column>, array: ArrayId) -> Column {
        let (shape, ty) = (self.out.shape(array), slope_type(self.out.column(array).ty));
        self.out.converted(adjoint, &shape, ty)
    }

    /// A copy of a column that counts as a constant.
    fn constant_copy(&mut self, array: ArrayId) -> Column {
        let (column, shape) = (self.out.column(array), self.out.shape(array));
        self.out.generate(&shape, |out, index| vec![column.at(out, index)])[0]
    }

    /// Copies instructions, whose copies are as active as they are.
    fn copy<'i>(
        &mut self,
        names: &mut Renaming,
        body: impl IntoIterator<Item = &'i Instr> + Clone,
    ) -> Vec<Instr> {
        let copies = names.copy(body.clone(), self.out.signature);
        for (sizes, arrays) in body.into_iter().map(Instr::definitions) {
            self.facts.learn_copies(&sizes, names);
            let active = self.positions(&arrays);
            self.active.extend(active.into_iter().map(|k| names.array(arrays[k])));
        }
        copies
    }

    /// What `write` appends, taken out of the open block.
    fn aside<R>(&mut self, write: impl FnOnce(&mut Self) -> R) -> (Vec<Instr>, R) {
        let start = self.out.body.len();
        let result = write(self);
        (self.out.body.split_off(start), result)
    }

    /// As [`aside`](Self::aside), for instructions that become a block of their own.
    fn block<R>(&mut self, write: impl FnOnce(&mut Self) -> R) -> (Vec<Instr>, R) {
        let outer = (
            std::mem::replace(&mut self.first_local, self.out.signature.arrays.len()),
            self.out.site,
        );
        let written = self.aside(write);
        (self.first_local, self.out.site) = outer;
        written
    }

    /// Appends `body`, then what `seed` writes as it gives some columns their adjoints, and then the
    /// reverse of `body`.
    fn sweep(&mut self, body: Vec<Instr>, seed: impl FnOnce(&mut Self)) {
        let (start, mark) = (self.out.body.len(), self.facts.mark());
        self.facts.learn(&body, self.out.signature);
        seed(self);
        let forward = Vec::from_iter(body.into_iter().rev().map(|instr| self.instr(instr)));
        self.out.body.splice(start..start, forward.into_iter().rev().flatten());
        self.facts.forget_since(mark);
    }

    /// Sweeps instructions whose activity is not known yet, and whose `results` have `adjoints`.
    fn analyse_and_sweep(&mut self, body: Vec<Instr>, results: &[ArrayId], adjoints: &Adjoints) {
        let wanted = Vec::from_iter(
            results.iter().zip(adjoints).filter_map(|(&own, adjoint)| adjoint.and(Some(own))),
        );
        activity::extend(&mut self.active, &body, &wanted, self.out.signature);
        self.sweep(body, |this| this.add_columns(results, adjoints));
    }

    /// Reverses the instructions that `equivalent` writes, as if their results had `adjoints`.
    fn like(
        &mut self,
        adjoints: &Adjoints,
        equivalent: impl FnOnce(&mut BlockBuilder<'_>) -> Vec<Column>,
    ) {
        let (body, results) = self.aside(|this| equivalent(this.out));
        self.analyse_and_sweep(body, &ids(&results), adjoints);
    }

    /// Appends the reverse of an instruction. Returns what must run in its place, to give the reverse
    /// all that it needs.
    fn instr(&mut self, mut instr: Instr) -> Vec<Instr> {
        let results = instr.results();
        if !results.iter().any(|own| self.adjoints.contains_key(own)) {
            return vec![instr];
        }
        match &mut instr {
            Instr::Work(op) => self.out.site = op.site,
            Instr::Control(control) => self.out.site = control.site,
            Instr::Sort(sort) => {
                let before = self.sort(sort);
                return [before, vec![instr]].concat();
            }
            _ => {}
        }
        let (adjoints, mut before) = (&self.take(&results), Vec::new());
        match &mut instr {
            Instr::Work(op) => match op.kind.clone() {
                Kind::Generate { .. } if self.linearised(op, adjoints).is_some() => {}
                Kind::Generate { .. } => self.generate(op, adjoints),
                Kind::Fold(fold) => self.fold(op, &fold, adjoints),
                Kind::Scan(scan) => self.scan(op, &scan, adjoints),
                Kind::Scatter(target) => before = self.scatter(op, &target, adjoints),
                Kind::Sort(_) => unreachable!("only the optimiser sorts within a kernel"),
            },
            Instr::Trim(trim) => self.trim(trim, adjoints),
            Instr::Control(control) => match control.flow {
                Flow::For(_) | Flow::While => {
                    return self.repeat(Control::clone(control), adjoints);
                }
                Flow::If(_) | Flow::Guard(_) => self.branches(control, adjoints),
                _ => self.call(control, adjoints),
            },
            _ => {}
        }
        before.push(instr);
        before
    }
}
