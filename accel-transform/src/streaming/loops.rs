//! This module writes the loops that stream a table.

use accel_ir::build::{BlockBuilder, Column, control, copy_op, function, ids, read};
use accel_ir::builder::{Builder, Plain, Rules, inline};
use accel_ir::{ArrayId, ArrayOp, Binary, Block, Def, Flow, Instr, Kind, Op, Port, Type, Value};
use rustc_hash::FxHashMap;

use super::chain::{Chain, Role};

type Copies = FxHashMap<ArrayId, ArrayId>;

/// Appends the streamed version of a chain, and adds its columns to `copies`.
pub(super) fn stream(out: &mut BlockBuilder<'_>, chain: &Chain, copies: &mut Copies) {
    for phase in 0..=chain.members.iter().map(|member| member.phase).max().unwrap_or(0) {
        let with = |role: Role| {
            chain.members.iter().filter(move |own| (own.role, own.phase) == (role, phase))
        };
        for member in with(Role::Between) {
            out.body.push(Instr::Work(Box::new(copy_op(&member.op, out.signature, copies))));
        }
        let folds = Vec::from_iter(with(Role::Fold).map(|member| &member.op));
        if !folds.is_empty() {
            let columns =
                chain.members.iter().filter(|own| own.role == Role::Column && own.phase <= phase);
            fold_loop(
                out,
                chain,
                &Vec::from_iter(columns.map(|member| &member.op)),
                &folds,
                copies,
            );
        }
    }
}

/// Appends one loop along the table's last axis, whose state is the accumulators of `folds`.
fn fold_loop(
    out: &mut BlockBuilder<'_>,
    chain: &Chain,
    columns: &[&ArrayOp],
    folds: &[&ArrayOp],
    copies: &mut Copies,
) {
    let port = |op: &ArrayOp, own: &[Column]| Port { shape: op.rows().to_vec(), columns: ids(own) };
    let start = |op: &&ArrayOp| {
        let seed = if let Kind::Fold(fold) = &op.kind { fold.seed.as_ref() } else { None };
        let mut code = function(&vec![Type::I64; op.rows().len()], |out, _| match seed {
            Some(seed) => inline(out, &mut Plain, seed, &[]),
            None => out.zeros(&op.fields()),
        });
        code.rename_reads(copies);
        out.site = op.site;
        port(op, &out.push(Kind::Generate { barrier: false }, op.rows(), code))
    };
    let init = folds.iter().map(start).collect();

    let (outer, counter) = (std::mem::take(&mut out.body), out.new_columns(&[], &[Type::I64])[0]);
    let mut step =
        Step { out, counter, rank: chain.rank, copies: copies.clone(), columns: Vec::new() };
    columns.iter().for_each(|op| step.column(op));
    let (mut params, mut yields) =
        (vec![Port { shape: Vec::new(), columns: vec![counter.id] }], Vec::new());
    for op in folds {
        let totals = step.out.new_columns(op.rows(), &op.fields());
        params.push(step.out.signature.defining_port(op.rows().len(), &ids(&totals)));
        yields.push(port(op, &step.accumulate(op, &totals)));
    }
    let body = std::mem::replace(&mut out.body, outer);

    let result = |op: &&ArrayOp| {
        let totals = ids(&out.new_columns(op.rows(), &op.fields()));
        copies.extend(op.results.iter().zip(&totals));
        out.signature.defining_port(op.rows().len(), &totals)
    };
    let results = folds.iter().map(result).collect();
    let flow = Flow::For(chain.table().space[chain.rank]);
    out.body.push(control(out.site, flow, init, vec![Block { params, body, yields }], results));
}

/// The body of a loop, while it is being written.
struct Step<'s, 'a> {
    out: &'s mut BlockBuilder<'a>,
    counter: Column,
    rank: usize,
    copies: Copies,
    /// The arrays so far that hold one column of an array with the table's shape.
    columns: Vec<ArrayId>,
}

impl Rules for Step<'_, '_> {
    fn value(&mut self, out: &mut Builder, mut def: Def) -> Value {
        if let Op::Read(array) = &mut def.op {
            *array = self.copies.get(array).copied().unwrap_or(*array);
            if self.columns.contains(array) {
                def.args.truncate(self.rank);
            }
        }
        out.push(def)
    }
}

impl Step<'_, '_> {
    /// Appends the current column of the table, or of a map of it.
    fn column(&mut self, op: &ArrayOp) {
        let (mut space, mut kind) = (op.space.clone(), op.kind.clone());
        space.remove(self.rank);
        if let Kind::Fold(fold) = &mut kind {
            fold.kept -= 1;
        }
        kind.codes_mut().into_iter().for_each(|code| code.rename_reads(&self.copies));
        let element = function(&vec![Type::I64; space.len()], |out, index| {
            let index =
                [&index[..self.rank], &[self.counter.at(out, &[])], &index[self.rank..]].concat();
            inline(out, self, &op.element, &index)
        });
        self.out.site = op.site;
        let results = ids(&self.out.push(kind, &space, element));
        self.copies.extend(op.results.iter().zip(&results));
        self.columns.extend(results);
    }

    /// Appends what the `totals` of a fold become with the current column.
    fn accumulate(&mut self, op: &ArrayOp, totals: &[Column]) -> Vec<Column> {
        let Kind::Fold(fold) = &op.kind else { unreachable!("a chain ends in folds") };
        let element = function(&vec![Type::I64; op.rows().len()], |out, row| {
            let (step, zero) = (self.counter.at(out, &[]), out.constant(Type::I64, 0));
            let next = inline(out, self, &op.element, &[row, &[step]].concat());
            let both = [read(out, totals, row), next.clone()].concat();
            let has_total = if fold.seed.is_some() {
                out.constant(Type::Bool, 1)
            } else {
                out.binary(Binary::Ne, step, zero)
            };
            out.if_else(has_total, |out, which| match which {
                0 => inline(out, self, &fold.operator, &both),
                _ => next.clone(),
            })
        });
        self.out.site = op.site;
        self.out.push(Kind::Generate { barrier: false }, op.rows(), element)
    }
}
