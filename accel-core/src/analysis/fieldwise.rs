//! Recognises operators that combine each field on its own.

use crate::ir::{Binary, Op, Region, Values};

/// The operation on each field, if each result is one commutative operation on its own two operands.
pub fn fieldwise(operator: &Region, values: &Values) -> Option<Vec<Binary>> {
    let (first, second) = operator.params.split_at(operator.yields.len());
    let field = |k: usize| {
        let def = &values[operator.yields[k]];
        let is_own = def.args.contains(&first[k]) && def.args.contains(&second[k]);
        match def.op {
            Op::Binary(op) if is_own && op.commutes() => Some(op),
            _ => None,
        }
    };
    (0..first.len()).map(field).collect()
}
