//! This module recognises commutative operators, whose operands a back end may reorder as well as
//! regroup.

use accel_ir::builder::{Builder, Copier, Plain};
use accel_ir::{Binary, Op, Region, Values};

/// The operation on each field, if the operator computes each field by one commutative operation on
/// that field of its two operands.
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

/// Whether an operator provably gives the same result when its operands are swapped. The test is
/// syntactic, so it misses some commutative operators.
pub fn commutes(operator: &Region, values: &Values) -> bool {
    // Values that the operator uses from enclosing regions become parameters too.
    let mut bound = operator.params.clone();
    operator.each_use(values, &mut |value| {
        bound.extend(
            (!values[value].op.is_floating() && !operator.params.contains(&value)).then_some(value),
        );
    });
    let (mut out, all) = Builder::new(&bound.iter().map(|&v| values[v].ty).collect::<Vec<_>>());
    let mut from = Copier::new(values);
    from.bind(&bound, &all);
    let (first, second) = all[..operator.params.len()].split_at(operator.yields.len());
    // The builder sorts commutative operands and applies CSE, so equal results are the same values.
    let [one, other] = [[first, second], [second, first]]
        .map(|args| from.region(&mut out, &mut Plain, operator, &args.concat()));
    one == other
}
