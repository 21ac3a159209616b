//! This module finds the induction variable of a sequential loop, so that reads indexed by it need
//! no bounds check.

use crate::{Binary, Op, SizeId, Type, Value, Values, While};

/// Finds a state variable that increases by one in each iteration, and is below some size whenever
/// an iteration starts. Returns its position in the state, and that size.
pub fn counter(repeat: &While, values: &Values) -> Option<(usize, SizeId)> {
    let [test, step] = &repeat.regions;
    let operands = |value: Value, op: Op| (values[value].op == op).then(|| &values[value].args);
    let below = |test: Value| {
        let args = operands(test, Op::Binary(Binary::Lt))?;
        if let Op::Size(end) = values[args[1]].op { Some((args[0], end)) } else { None }
    };
    let increments = |next: Value, k: usize| {
        operands(next, Op::Binary(Binary::Add))
            .is_some_and(|args| args[0] == step.params[k] && values[args[1]].op == Op::Const(1))
    };
    let state = |value: Value| test.params.iter().position(|&param| param == value);
    let tested = || below(test.yields[0]).and_then(|(at, end)| Some((state(at)?, end)));
    // A loop with an early exit tests a flag in its state, which holds the result of the
    // comparison.
    let flagged = || {
        let flag = state(test.yields[0])?;
        let choice = operands(step.yields[flag], Op::Select)?;
        let ((first, end), (next, same_end)) = (below(repeat.init[flag])?, below(choice[1])?);
        let k = (0..step.params.len()).find(|&k| increments(next, k))?;
        let start = &values[repeat.init[k]];
        let starts_there =
            repeat.init[k] == first || start.op.is_floating() && *start == values[first];
        (starts_there && end == same_end && values[choice[2]].op == Op::Const(0))
            .then_some((k, end))
    };
    let is_counter = |&(k, _): &(usize, SizeId)| {
        values[step.params[k]].ty == Type::I64 && increments(step.yields[k], k)
    };
    tested().or_else(flagged).filter(is_counter)
}
