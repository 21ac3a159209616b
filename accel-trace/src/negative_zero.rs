//! Proves that a column of floats holds no negative zero.
//!
//! `argmin` and `argmax` must order -0 below 0. Where there is no -0, they can use plain float
//! comparisons instead of comparing bits. The analysis follows element functions back through the
//! graph, and is conservative.

use accel_ir::{Binary, Code, Id, Kind, Op, Unary, Value};

use crate::graph::{NodeKind, Ref};

/// The search gives up after this many values.
const MAX_STEPS: u32 = 128;

impl Ref {
    /// Whether no element of this column can be -0. `false` means only that this was not proved.
    pub fn lacks_negative_zero(&self) -> bool {
        Search { steps: 0 }.column(self)
    }
}

struct Search {
    steps: u32,
}

impl Search {
    fn column(&mut self, column: &Ref) -> bool {
        let NodeKind::Array(op) = &column.node.kind else { return false };
        let element = op.element.body.yields.get(column.output);
        matches!(op.kind, Kind::Generate { .. })
            && element.is_some_and(|&value| self.value(&op.element, &column.node.deps, value))
    }

    fn value(&mut self, code: &Code, deps: &[Ref], value: Value) -> bool {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return false;
        }
        let def = &code.values[value];
        let mut lacks = |arg| self.value(code, deps, arg);
        match (def.op, &def.args[..]) {
            (Op::Const(bits), _) => bits != def.ty.round(-0.0),
            (Op::Unary(Unary::Abs | Unary::Exp) | Op::Binary(Binary::Hypot), _) => true,
            (Op::Binary(Binary::Mul), [a, b]) => a == b,
            (Op::Binary(Binary::Powi), &[_, power]) => {
                matches!(code.values[power].op, Op::Const(power) if power % 2 == 0)
            }
            // A sum is -0 only if both terms are.
            (Op::Binary(Binary::Add), &[a, b]) => lacks(b) || lacks(a),
            (Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Sub), &[a, ..]) => lacks(a),
            (Op::Select, &[_, a, b]) => lacks(a) && lacks(b),
            // A cast to a narrower float could round a tiny negative number to -0.
            (Op::Cast, &[a]) => match code.values[a].ty {
                from if from.is_float() => from.bytes() < def.ty.bytes() && lacks(a),
                _ => true,
            },
            (Op::Read(array), _) => self.column(&deps[array.index()]),
            _ => false,
        }
    }
}
