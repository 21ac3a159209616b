//! Finds the counter of a sequential loop, so that reads at it need no check.

use crate::{Binary, Op, SizeId, Type, Value, Values, While};

/// A position in the state of a loop whose value goes up by one in each round, and is below a size
/// whenever a round starts.
pub fn counter(repeat: &While, values: &Values) -> Option<(usize, SizeId)> {
    let [test, step] = &repeat.regions;
    let operands = |value: Value, op: Op| (values[value].op == op).then(|| &values[value].args);
    let below = |test: Value| {
        let args = operands(test, Op::Binary(Binary::Lt))?;
        if let Op::Size(end) = values[args[1]].op { Some((args[0], end)) } else { None }
    };
    let follows = |next: Value, k: usize| {
        operands(next, Op::Binary(Binary::Add))
            .is_some_and(|args| args[0] == step.params[k] && values[args[1]].op == Op::Const(1))
    };
    let state = |value: Value| test.params.iter().position(|&param| param == value);
    let tested = || below(test.yields[0]).and_then(|(at, end)| Some((state(at)?, end)));
    // A loop that may be left early keeps the outcome of that test in its state.
    let flagged = || {
        let flag = state(test.yields[0])?;
        let choice = operands(step.yields[flag], Op::Select)?;
        let ((first, end), (next, same_end)) = (below(repeat.init[flag])?, below(choice[1])?);
        let k = (0..step.params.len()).find(|&k| follows(next, k))?;
        let start = &values[repeat.init[k]];
        let starts_there = repeat.init[k] == first || start.op.floats() && *start == values[first];
        (starts_there && end == same_end && values[choice[2]].op == Op::Const(0))
            .then_some((k, end))
    };
    let is_counter = |&(k, _): &(usize, SizeId)| {
        values[step.params[k]].ty == Type::I64 && follows(step.yields[k], k)
    };
    tested().or_else(flagged).filter(is_counter)
}
