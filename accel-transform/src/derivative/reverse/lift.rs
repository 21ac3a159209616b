//! This module turns an element function with [hard](super::scalar_loops) loops into nested array code,
//! whose loops reverse mode can give memory.
//!
//! The function becomes a map over the slices of each axis, and each scalar a column of rank 0. A loop that
//! only sums becomes a fold, and any other a loop over arrays. The statements between them stay together
//! in generates.

use accel_ir::build::{BlockBuilder, Column, control, function, ids, read};
use accel_ir::builder::{Builder, Copier, Plain};
use accel_ir::{
    Binary, Block, Code, Def, Flow, Fold, IdVec, Kind, Op, Port, Region, SizeDef, SizeId, Stack,
    Stmt, Type, Value, While,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::scalar_loops::{counted, is_hard, is_sum};
use crate::derivative::algebra::{elements, zero};
use crate::derivative::emit::{Emit, port, types};

/// Integer arithmetic of up to this many operations is repeated wherever it is used, so that an index
/// stays affine.
const MAX_REPEATED: usize = 16;

/// Appends code that computes the array of `space` whose elements `code` gives.
pub(super) fn lift(
    out: &mut BlockBuilder<'_>,
    space: &[SizeId],
    code: &Code,
    active: &IdVec<Value, bool>,
) -> Vec<Column> {
    let mut repeated = IdVec::<Value, Option<usize>>::default();
    for (_, def) in code.values.iter() {
        let is_cheap = match def.op {
            Op::Binary(Binary::Div | Binary::Rem) => {
                matches!(code.values[def.args[1]].op, Op::Const(1..)) && def.ty.is_int()
            }
            Op::Binary(_) | Op::Cast => def.ty.is_int(),
            Op::Read(_) => def.args.is_empty(),
            op => op.is_floating(),
        };
        let operations = 1 + def.args.iter().map(|&arg| repeated[arg].unwrap_or(1)).sum::<usize>();
        repeated.push(Some(operations).filter(|&all| is_cheap && all <= MAX_REPEATED));
    }
    Lifter { code, active, repeated, bindings: FxHashMap::default() }.axes(out, space, 0)
}

/// Where a value of the function is.
#[derive(Clone)]
enum Binding {
    /// In one column, or for a `Local` in one for each element.
    Columns(Vec<Column>),
    /// It is another value plus the number of an iteration.
    Counter(Value, Column),
    Zero,
}

struct Lifter<'a> {
    code: &'a Code,
    active: &'a IdVec<Value, bool>,
    /// For each value that is computed wherever it is used, its operations.
    repeated: IdVec<Value, Option<usize>>,
    bindings: FxHashMap<Value, Binding>,
}

/// Appends a map over `count` slices, each of which gives arrays of shape `rest`.
fn stack(
    out: &mut BlockBuilder<'_>,
    count: SizeId,
    rest: &[SizeId],
    slice: impl FnOnce(&mut BlockBuilder<'_>, Column) -> Vec<Column>,
) -> Vec<Column> {
    let (outer, number) = (std::mem::take(&mut out.body), out.new_columns(&[], &[Type::I64]));
    let outputs = slice(out, number[0]);
    let block = Block {
        params: vec![port(&[], &number)],
        body: std::mem::replace(&mut out.body, outer),
        yields: vec![port(rest, &outputs)],
    };
    let results = out.new_columns(&[&[count], rest].concat(), &types(&outputs));
    let stack = Stack {
        count,
        is_reversed: false,
        extents: vec![rest.iter().copied().map(Some).collect()],
    };
    let defined = out.signature.defining_port(1 + rest.len(), &ids(&results));
    out.body.push(control(
        out.site,
        Flow::Stack(Box::new(stack)),
        Vec::new(),
        vec![block],
        vec![defined],
    ));
    results
}

impl Lifter<'_> {
    fn axes(&mut self, out: &mut BlockBuilder<'_>, space: &[SizeId], axis: usize) -> Vec<Column> {
        let Some(&count) = space.get(axis) else {
            let ports = self.region(out, &self.code.body, &self.code.body.yields);
            return ports.iter().map(|own| out.column(own.columns[0])).collect();
        };
        stack(out, count, &space[axis + 1..], |out, number| {
            self.bindings.insert(self.code.body.params[axis], Binding::Columns(vec![number]));
            self.axes(out, space, axis + 1)
        })
    }

    fn fetch(&self, out: &mut Builder, value: Value) -> Value {
        let def = &self.code.values[value];
        match self.bindings.get(&value) {
            Some(Binding::Columns(columns)) if def.ty.as_local().is_none() => {
                columns[0].at(out, &[])
            }
            Some(Binding::Columns(columns)) => {
                let elements = read(out, columns, &[]);
                out.push(Def::new(def.ty, Op::Pack, &elements))
            }
            Some(&Binding::Counter(first, iteration)) => {
                let (first, done) = (self.fetch(out, first), iteration.at(out, &[]));
                let done = out.cast(done, def.ty);
                out.binary(Binary::Add, first, done)
            }
            Some(Binding::Zero) => zero(out, def.ty),
            None => {
                let args = def.args.iter().map(|&arg| self.fetch(out, arg)).collect();
                out.push(Def { args, ..*def })
            }
        }
    }

    /// A port of rank 0 for each of some values.
    fn ports(&self, out: &mut BlockBuilder<'_>, values: &[Value]) -> Vec<Port> {
        let one = |&value: &Value| match self.bindings.get(&value) {
            Some(Binding::Columns(columns)) => port(&[], columns),
            _ => port(&[], &out.generate(&[], |out, _| vec![self.fetch(out, value)])),
        };
        values.iter().map(one).collect()
    }

    fn bind(&mut self, out: &BlockBuilder<'_>, values: &[Value], ports: &[Port]) {
        self.bindings.extend(
            values
                .iter()
                .zip(ports)
                .map(|(&value, own)| (value, Binding::Columns(out.columns(&own.columns)))),
        );
    }

    /// Appends the statements of a region, and returns the ports of `wanted`.
    fn region(
        &mut self,
        out: &mut BlockBuilder<'_>,
        region: &Region,
        wanted: &[Value],
    ) -> Vec<Port> {
        let hard =
            Vec::from_iter(region.stmts.iter().map(|stmt| is_hard(stmt, self.code, self.active)));
        let mut start = 0;
        for end in (0..=hard.len()).filter(|&k| hard.get(k) != Some(&false)) {
            let mut later = FxHashSet::from_iter(wanted.iter().copied());
            region.stmts[end..].iter().for_each(|stmt| {
                stmt.each_use(&self.code.values, &mut |used| _ = later.insert(used))
            });
            self.plain(out, &region.stmts[start..end], later);
            match region.stmts.get(end) {
                Some(Stmt::If(choice)) => {
                    let test = self.ports(out, &[choice.test])[0].columns[0];
                    let results = out.choice(Flow::If(test), |out, which| {
                        self.region(out, &choice.branches[which], &choice.branches[which].yields)
                    });
                    self.bind(out, &choice.results, &results);
                }
                Some(Stmt::While(repeat)) => self.repeat(out, repeat),
                _ => {}
            }
            start = end + 1;
        }
        self.ports(out, wanted)
    }

    /// Appends one generate for some statements, with a column for all that the `later` values need.
    fn plain(&mut self, out: &mut BlockBuilder<'_>, stmts: &[Stmt], mut later: FxHashSet<Value>) {
        let (values, mut kept) = (&self.code.values, Vec::new());
        for &value in stmts.iter().rev().flat_map(Stmt::results) {
            match self.repeated[value] {
                _ if !later.contains(&value) => {}
                Some(_) => later.extend(&values[value].args),
                None => kept.push(value),
            }
        }
        let (whole, mut defined) =
            (Region { stmts: stmts.to_vec(), ..Region::default() }, FxHashSet::<Value>::default());
        whole.each_stmt(&mut |stmt, _| {
            defined.extend(
                stmt.results().iter().chain(stmt.regions().into_iter().flat_map(|own| &own.params)),
            )
        });
        let columns = out.generate(&[], |out, _| {
            let mut copier = Copier::new(values);
            whole.each_use(values, &mut |used| {
                if defined.insert(used) {
                    copier.bind(&[used], &[self.fetch(out, used)]);
                }
            });
            copier.stmts(out, &mut Plain, stmts);
            let copies: Vec<Value> = copier.translate(out, &mut Plain, &kept);
            copies.into_iter().flat_map(|own| elements(out, own)).collect()
        });
        let mut columns = columns.into_iter();
        for value in kept {
            let len = values[value].ty.as_local().map_or(1, |(_, len)| len);
            self.bindings.insert(value, Binding::Columns(columns.by_ref().take(len).collect()));
        }
    }

    fn repeat(&mut self, out: &mut BlockBuilder<'_>, repeat: &While) {
        let Some((counter, end)) = counted(repeat, self.code) else {
            let init = self.ports(out, &repeat.init);
            let blocks = repeat.regions.each_ref().map(|region| {
                let (outer, params) =
                    (std::mem::take(&mut out.body), out.signature.ports_like(&init));
                self.bind(out, &region.params, &params);
                let yields = self.region(out, region, &region.yields);
                Block { params, body: std::mem::replace(&mut out.body, outer), yields }
            });
            let results = out.signature.ports_like(&init);
            self.bind(out, &repeat.results, &results);
            return out.body.push(control(out.site, Flow::While, init, blocks.into(), results));
        };
        let (step, first) = (&repeat.regions[1], repeat.init[counter]);
        let trips = out.scalar(|out| {
            let [first, end] = [first, end].map(|own| self.fetch(out, own));
            let end = out.binary(Binary::Max, end, first);
            let [first, end] = [first, end].map(|own| out.cast(own, Type::I64));
            out.binary(Binary::Sub, end, first)
        });
        let count = out.define(SizeDef::Read(trips.id));
        let [init, params, yields, results] =
            [&repeat.init, &step.params, &step.yields, &repeat.results]
                .map(|all| [&all[..counter], &all[counter + 1..]].concat());
        let init = self.ports(out, &init);
        let iteration = |this: &mut Self, out: &mut BlockBuilder<'_>, number: Column| {
            this.bindings.insert(step.params[counter], Binding::Counter(first, number));
            this.region(out, step, &yields)
        };
        let last = if is_sum(repeat, self.code, counter) {
            self.bindings.extend(params.iter().map(|&own| (own, Binding::Zero)));
            let terms = stack(out, count, &[], |out, number| {
                iteration(self, out, number).iter().map(|own| out.column(own.columns[0])).collect()
            });
            terms.iter().zip(&init).map(|(&terms, start)| sum(out, count, terms, start)).collect()
        } else {
            out.repeat(count, init, |out, number, state| {
                self.bind(out, &params, state);
                iteration(self, out, number)
            })
        };
        self.bind(out, &results, &last);
        self.bindings.insert(repeat.results[counter], Binding::Counter(first, trips));
    }
}

/// `start` plus all the `terms`.
fn sum(out: &mut BlockBuilder<'_>, count: SizeId, terms: Column, start: &Port) -> Port {
    let operator =
        function(&[terms.ty; 2], |out, both| vec![out.binary(Binary::Add, both[0], both[1])]);
    let (kind, start) = (
        Kind::Fold(Box::new(Fold { kept: 0, operator, seed: None, offsets: None })),
        out.column(start.columns[0]),
    );
    let total = out.op(kind, &[count], |out, at| vec![terms.at(out, at)])[0];
    port(
        &[],
        &out.generate(&[], |out, _| {
            let both = read(out, &[start, total], &[]);
            vec![out.binary(Binary::Add, both[0], both[1])]
        }),
    )
}
