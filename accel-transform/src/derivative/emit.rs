//! This module writes the small operations that many rules need.

use accel_ir::build::{BlockBuilder, Column, control, function, ids};
use accel_ir::builder::Builder;
use accel_ir::{
    ArrayId, Block, Code, Flow, Fold, HostStmt, Instr, Kind, Port, Requirement, Rule, Scan,
    Scatter, Shape, SizeDef, SizeId, Sort, Type, Value,
};

use super::algebra::{add, or_zero};

/// The operator that adds derivatives of these types.
pub(super) fn addition(types: &[Type]) -> Code {
    function(&types.repeat(2), |out, both| {
        let sum = |k: usize| {
            let sum = add(out, Some(both[k]), Some(both[types.len() + k]));
            or_zero(out, sum, types[k])
        };
        (0..types.len()).map(sum).collect()
    })
}

/// The fold that adds derivatives. An empty row gives zeros.
pub(super) fn sum(kept: usize, types: &[Type]) -> Kind {
    let seed = Some(function(&[], |out, _| out.zeros(types)));
    Kind::Fold(Box::new(Fold { kept, operator: addition(types), seed, offsets: None }))
}

pub(super) fn scan(kept: usize, operator: Code, reversed: bool) -> Kind {
    Kind::Scan(Box::new(Scan { kept, operator, reversed }))
}

/// The totals, the inclusive prefixes and the exclusive prefixes among the results of a scan.
pub(super) fn groups<X>(results: &[X]) -> [&[X]; 3] {
    let fields = results.len() / 3;
    [0, 1, 2].map(|k| &results[k * fields..][..fields])
}

pub(super) fn scatter(shape: &[SizeId], defaults: &[Column], operator: Option<Code>) -> Kind {
    Kind::Scatter(Box::new(Scatter {
        shape: shape.to_vec(),
        defaults: ids(defaults),
        operator,
        compacts: false,
    }))
}

/// The function of an index that `body` writes.
pub(super) fn over(rank: usize, body: impl FnOnce(&mut Builder, &[Value]) -> Vec<Value>) -> Code {
    function(&vec![Type::I64; rank], body)
}

pub(super) fn types(columns: &[Column]) -> Vec<Type> {
    columns.iter().map(|column| column.ty).collect()
}

pub(super) fn port(shape: &[SizeId], columns: &[Column]) -> Port {
    Port { shape: shape.to_vec(), columns: ids(columns) }
}

/// More ways to append instructions.
pub(super) trait Emit {
    fn shape(&self, array: ArrayId) -> Shape;
    fn columns(&self, arrays: &[ArrayId]) -> Vec<Column>;
    fn zeros(&mut self, shape: &[SizeId], ty: Type) -> Column;
    /// A column of `shape` with its elements converted, or zeros if there is none.
    fn converted(&mut self, column: Option<Column>, shape: &[SizeId], ty: Type) -> Column;
    /// An `i64` of rank 0.
    fn scalar(&mut self, value: impl FnOnce(&mut Builder) -> Value) -> Column;
    /// A size that scalar code computes.
    fn computed(&mut self, value: impl FnOnce(&mut Builder) -> Value) -> SizeId;
    /// Adds a check that always passes, from which the simplifier learns that two shapes are equal.
    fn equate(&mut self, a: &[SizeId], b: &[SizeId]);
    /// Sorts vectors stably by the first.
    fn sort(&mut self, sources: &[Column]) -> Vec<Column>;
    /// Appends a choice between the two blocks that `branch` writes.
    fn choice(
        &mut self,
        flow: Flow,
        branch: impl FnMut(&mut Self, usize) -> Vec<Port>,
    ) -> Vec<Port>;
    /// Appends a counted loop, whose `step` takes the iteration number and the state.
    fn repeat(
        &mut self,
        count: SizeId,
        init: Vec<Port>,
        step: impl FnOnce(&mut Self, Column, &[Port]) -> Vec<Port>,
    ) -> Vec<Port>;
}

impl Emit for BlockBuilder<'_> {
    fn shape(&self, array: ArrayId) -> Shape {
        self.signature.arrays[array].shape.clone()
    }

    fn columns(&self, arrays: &[ArrayId]) -> Vec<Column> {
        arrays.iter().map(|&array| self.column(array)).collect()
    }

    fn zeros(&mut self, shape: &[SizeId], ty: Type) -> Column {
        self.generate(shape, |out, _| out.zeros(&[ty]))[0]
    }

    fn converted(&mut self, column: Option<Column>, shape: &[SizeId], ty: Type) -> Column {
        let Some(column) = column else { return self.zeros(shape, ty) };
        if column.ty == ty {
            return column;
        }
        self.generate(shape, |out, index| {
            let own = column.at(out, index);
            vec![out.cast(own, ty)]
        })[0]
    }

    fn scalar(&mut self, value: impl FnOnce(&mut Builder) -> Value) -> Column {
        self.generate(&[], |out, _| vec![value(out)])[0]
    }

    fn computed(&mut self, value: impl FnOnce(&mut Builder) -> Value) -> SizeId {
        let column = self.scalar(value);
        self.define(SizeDef::Read(column.id))
    }

    fn equate(&mut self, a: &[SizeId], b: &[SizeId]) {
        let requirement =
            Requirement { rule: Rule::EqualShapes, operands: [a, b].concat(), site: self.site };
        self.body.extend((a != b).then_some(Instr::Host(HostStmt::Require(requirement))));
    }

    fn sort(&mut self, sources: &[Column]) -> Vec<Column> {
        let results = self.new_columns(&self.shape(sources[0].id), &types(sources));
        let sort = Sort {
            site: self.site,
            sources: ids(sources),
            keys: 1,
            hashed: None,
            results: ids(&results),
        };
        self.body.push(Instr::Sort(Box::new(sort)));
        results
    }

    fn choice(
        &mut self,
        flow: Flow,
        mut branch: impl FnMut(&mut Self, usize) -> Vec<Port>,
    ) -> Vec<Port> {
        let (outer, site) = (std::mem::take(&mut self.body), self.site);
        let blocks = [0, 1].map(|which| {
            let yields = branch(self, which);
            Block { params: Vec::new(), body: std::mem::take(&mut self.body), yields }
        });
        let results = self.signature.ports_like(&blocks[0].yields);
        (self.body, self.site) = (outer, site);
        self.body.push(control(site, flow, Vec::new(), blocks.into(), results.clone()));
        results
    }

    fn repeat(
        &mut self,
        count: SizeId,
        init: Vec<Port>,
        step: impl FnOnce(&mut Self, Column, &[Port]) -> Vec<Port>,
    ) -> Vec<Port> {
        let (outer, site) = (std::mem::take(&mut self.body), self.site);
        let (counter, state) =
            (self.new_columns(&[], &[Type::I64]), self.signature.ports_like(&init));
        let yields = step(self, counter[0], &state);
        let (body, results) =
            (std::mem::replace(&mut self.body, outer), self.signature.ports_like(&init));
        let block = Block { params: [vec![port(&[], &counter)], state].concat(), body, yields };
        self.site = site;
        self.body.push(control(site, Flow::For(count), init, vec![block], results.clone()));
        results
    }
}
