//! This module reverses a generate whose scalar loop has few inputs, by linearising it.
//!
//! Such a loop is differentiated in forward mode. If the generate itself gives those slopes beside its
//! values, the loop runs once for both, and the reverse is that of a linear function.

use accel_ir::build::{Column, ids, read};
use accel_ir::builder::{Builder, Copier, Plain};
use accel_ir::{ArrayOp, Binary, Code, IdVec, Op, Stmt, Type, Value};

use super::elements::present;
use super::{Adjoints, Reverse};
use crate::derivative::activity;
use crate::derivative::algebra::{add, or_zero, real};
use crate::derivative::emit::over;
use crate::derivative::forward::Duals;

/// The most slopes that a generate gives for each point, since they may have to be stored.
const MAX_SLOPES: usize = 8;

/// The active reads of some code, if it has an active loop and makes them all unconditionally, at
/// indices that are its own parameters.
fn inputs(code: &Code, active: &IdVec<Value, bool>) -> Option<Vec<Value>> {
    let (mut found, mut has_loop, mut are_plain) = (Vec::new(), false, true);
    code.body.each_stmt(&mut |stmt, depth| match *stmt {
        Stmt::While(ref repeat) => has_loop |= repeat.results.iter().any(|&own| active[own]),
        Stmt::Let(value) if active[value] && matches!(code.values[value].op, Op::Read(_)) => {
            let is_own = |at: &Value| code.body.params.contains(at);
            are_plain &= depth == 0 && code.values[value].args.iter().all(is_own);
            found.push(value);
        }
        _ => {}
    });
    (has_loop && are_plain).then_some(found)
}

impl Reverse<'_, '_> {
    /// Reverses a generate and adds its slopes to its results, or returns `None` if it does not suit.
    pub fn linearised(&mut self, op: &mut ArrayOp, adjoints: &Adjoints) -> Option<()> {
        let ((positions, adjoints), code) = (present(adjoints), &op.element);
        let wanted = Vec::from_iter(positions.iter().map(|&k| code.body.yields[k]));
        let active = &activity::values(code, &self.active, &[], &wanted);
        let inputs = inputs(code, active)?;
        let (ty, count) = (code.values[*inputs.first()?].ty, inputs.len() * wanted.len());
        let is_uniform = inputs.iter().chain(&wanted).all(|&own| code.values[own].ty == ty);
        (is_uniform && matches!(ty, Type::F32 | Type::F64) && count <= MAX_SLOPES).then_some(())?;

        // Each input, at the point `index`.
        let load = |out: &mut Builder, index: &[Value]| -> Vec<Value> {
            let mut copier = Copier::new(&code.values);
            copier.bind(&code.body.params, index);
            copier.stmts(out, &mut Plain, &Vec::from_iter(inputs.iter().copied().map(Stmt::Let)));
            copier.translate(out, &mut Plain, &inputs)
        };
        let element = over(op.space.len(), |out, index| {
            let loaded = load(out, index);
            let read = &|out: &mut Builder, array, at: &[Value]| {
                let (one, values) = (real(out, ty, 1.0), out.values());
                let is_this =
                    |own: Value| values[own].op == Op::Read(array) && values[own].args[..] == *at;
                let first = loaded.iter().position(|&own| is_this(own));
                (0..loaded.len()).map(|k| (first == Some(k)).then_some(one)).collect()
            };
            let (copier, tangents) = (&mut Copier::new(&code.values), Default::default());
            copier.bind(&code.body.params, index);
            let mut duals =
                Duals { code, active, copier, tangents, directions: inputs.len(), read };
            duals.stmts(out, &code.body.stmts);
            let mut all: Vec<Value> = duals.copier.translate(out, &mut Plain, &code.body.yields);
            for &value in &wanted {
                all.extend((0..inputs.len()).map(|k| or_zero(out, duals.tangent(value, k), ty)));
            }
            all
        });

        let slopes = self.out.new_columns(&op.space, &vec![ty; count]);
        self.elements(&op.space, |out, index| {
            let loaded = load(out, index);
            let linear = |row: &[Column]| {
                let sum = row.iter().zip(&loaded).fold(None, |sum, (slope, &input)| {
                    let slope = slope.at(out, index);
                    let term = out.binary(Binary::StrongMul, slope, input);
                    add(out, sum, Some(term))
                });
                or_zero(out, sum, ty)
            };
            let values = Vec::from_iter(slopes.chunks(inputs.len()).map(linear));
            [values, read(out, &adjoints, index)].concat()
        });
        op.element = element;
        op.results.extend(ids(&slopes));
        Some(())
    }
}
