//! This module classifies the operators of folds, scans and scatters by their derivatives, so that
//! any way of writing a sum or an extreme gets the cheap rule.

use accel_ir::build::function;
use accel_ir::builder::{Builder, Plain, inline};
use accel_ir::limits::MAX_COMBINED_BYTES;
use accel_ir::{Binary, Code, Op, Type, Value};

use super::activity::Active;
use super::algebra::{real, slope_type};
use super::forward::Tangents;

/// What an operator does with the derivatives of its operands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    /// It adds them, field by field.
    Additive,
    /// For each field, it takes that of one operand.
    Selecting,
    General,
}

/// Whether an operator may combine elements of these types.
pub(super) fn can_combine(types: &[Type]) -> bool {
    types.len() * types.iter().map(|ty| ty.bytes()).fold(8, usize::max) <= MAX_COMBINED_BYTES
}

/// An operator, and the positions of its active fields.
pub(super) struct Operator<'a> {
    pub code: &'a Code,
    pub fields: Vec<usize>,
}

impl Operator<'_> {
    pub fn types(&self) -> Vec<Type> {
        self.code.types(&self.code.body.yields)
    }

    /// The types of the derivatives of the active fields.
    pub fn slope_types(&self) -> Vec<Type> {
        let types = self.types();
        self.fields.iter().map(|&k| slope_type(types[k])).collect()
    }

    /// Applies the operator to `both` operands. For each direction, `seeds` has the tangents of their
    /// active fields. Returns the result, and for each direction the tangents of its active fields.
    pub fn apply(
        &self,
        out: &mut Builder,
        both: &[Value],
        seeds: &[[Vec<Option<Value>>; 2]],
        columns: &Tangents,
    ) -> (Vec<Value>, Vec<Vec<Option<Value>>>) {
        let count = self.code.body.yields.len();
        let mut params = Vec::new();
        for (side, (k, &field)) in
            (0..2).flat_map(|side| self.fields.iter().enumerate().map(move |own| (side, own)))
        {
            params.push((side * count + field, seeds.iter().map(|own| own[side][k]).collect()));
        }
        columns.inline(out, self.code, both, (seeds.len(), params), &self.fields)
    }

    pub fn class(&self, active: &Active) -> Class {
        if self.code.reads().iter().any(|own| active.contains(own)) {
            return Class::General;
        }
        let (types, slopes) = (self.types().repeat(2), self.slope_types());
        let (mut out, params) = Builder::new(&[&types[..], &slopes, &slopes].concat());
        let (both, tangents) = params.split_at(types.len());
        let [left, right] = [0, slopes.len()]
            .map(|at| Vec::from_iter(tangents[at..][..slopes.len()].iter().copied().map(Some)));
        let none = vec![None; slopes.len()];
        let seeds =
            [[left.clone(), none.clone()], [none, right.clone()], [left.clone(), right.clone()]];
        let found = self.apply(&mut out, both, &seeds, &Tangents::default()).1;
        let selects = |k: usize| {
            let operands = [left[k], right[k]].map(|own| own.map(|own| (own, own)));
            found[2][k].is_some_and(|own| route(&mut out, own, &operands).is_some())
        };
        if found[0] == left && found[1] == right {
            Class::Additive
        } else if (0..slopes.len()).all(selects) {
            Class::Selecting
        } else {
            Class::General
        }
    }

    /// The operation, if the operator only takes the first extreme of two numbers, and keeps NaNs.
    fn extreme(&self) -> Option<Binary> {
        let Code { body, values, .. } = self.code;
        let &[result] = &body.yields[..] else { return None };
        let (Op::Binary(Binary::Slope), &[value, slope]) =
            (values[result].op, &values[result].args[..])
        else {
            return None;
        };
        let Op::Binary(op @ (Binary::Minimum | Binary::Maximum)) = values[value].op else {
            return None;
        };
        (values[slope].op == Op::Select && values[slope].args[1..] == body.params).then_some(op)
    }

    /// A [selecting](Class::Selecting) operator for elements that also hold, for each active field, the
    /// position that it came from.
    pub fn with_positions(&self) -> Code {
        let (types, slopes) = (self.types(), self.slope_types());
        function(&[&types[..], &vec![Type::I64; slopes.len()]].concat().repeat(2), |out, both| {
            if let Some(extreme) = self.extreme() {
                let value = inline(out, &mut Plain, self.code, &[both[0], both[2]])[0];
                return vec![value, first_position(out, extreme, both)];
            }
            let (a, b) = both.split_at(both.len() / 2);
            let marks = [1.0, 2.0]
                .map(|mark| Vec::from_iter(slopes.iter().map(|&ty| Some(real(out, ty, mark)))));
            let operands = [&a[..types.len()], &b[..types.len()]].concat();
            let (mut fields, found) =
                self.apply(out, &operands, std::slice::from_ref(&marks), &Tangents::default());
            for (k, tangent) in found[0].iter().enumerate() {
                let positions = [0, 1]
                    .map(|side| marks[side][k].map(|mark| (mark, [a, b][side][types.len() + k])));
                fields.extend(tangent.and_then(|own| route(out, own, &positions)));
            }
            fields
        })
    }
}

/// The position of the first extreme among two pairs of a number and its position. Comparing the
/// positions makes this commutative, so it allows all the schedules that the plain extreme does.
fn first_position(out: &mut Builder, op: Binary, both: &[Value]) -> Value {
    let extreme = out.binary(op, both[0], both[2]);
    let nowhere = out.constant(Type::I64, i64::MAX as u64);
    let [a, b] = [&both[..2], &both[2..]].map(|own| {
        let is_extreme = out.binary(Binary::Eq, own[0], extreme);
        let is_nan = out.binary(Binary::Ne, own[0], own[0]);
        let wins = out.binary(Binary::Or, is_extreme, is_nan);
        out.select(wins, own[1], nowhere)
    });
    out.binary(Binary::Min, a, b)
}

/// If `value` only selects among some leaves, the same selection among their partners.
fn route(out: &mut Builder, value: Value, leaves: &[Option<(Value, Value)>; 2]) -> Option<Value> {
    /// Deeper selections are not recognised, which keeps the search short.
    const MAX_DEPTH: usize = 8;
    fn within(
        out: &mut Builder,
        value: Value,
        leaves: &[Option<(Value, Value)>; 2],
        depth: usize,
    ) -> Option<Value> {
        if let Some(&(_, partner)) = leaves.iter().flatten().find(|(leaf, _)| *leaf == value) {
            return Some(partner);
        }
        let def = out.values()[value].clone();
        (def.op == Op::Select && depth < MAX_DEPTH).then_some(())?;
        let (a, b) = (
            within(out, def.args[1], leaves, depth + 1)?,
            within(out, def.args[2], leaves, depth + 1)?,
        );
        Some(out.select(def.args[0], a, b))
    }
    within(out, value, leaves, 0)
}
