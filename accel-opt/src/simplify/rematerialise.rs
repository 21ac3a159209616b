//! This pass gives a loop its own copy of a generated array that it updates in place.
//!
//! An update must leave a shared array intact, so the executor would copy the array first.
//! Generating it again only writes, and so moves half as many bytes.

use accel_ir::{
    ArrayId, ArrayOp, Control, Instr, Kind, Port, Program, Signature, Work, columns_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// A longer element function might cost more than the copy that it saves.
const MAX_STATEMENTS: usize = 16;

/// Repeats each cheap, shared generate before the loops that update its result.
pub(crate) fn rematerialise(program: &mut Program) {
    let outputs = program.signature.outputs.clone();
    block(&mut program.body, &outputs, &mut program.signature);
}

fn block(body: &mut Vec<Instr>, yields: &[Port], signature: &mut Signature) {
    if !body.iter().any(|instr| matches!(instr, Instr::Control(_))) {
        return;
    }
    // An instruction may list a column only once, but each column of a loop's state is a use.
    let mut uses = FxHashMap::<ArrayId, usize>::default();
    for instr in &*body {
        let state = match instr {
            Instr::Control(control) => Vec::from_iter(columns_of(&control.init)),
            _ => Vec::new(),
        };
        let in_state = FxHashSet::<&ArrayId>::from_iter(&state);
        let others = Vec::from_iter(instr.uses().into_iter().filter(|a| !in_state.contains(a)));
        others.into_iter().chain(state).for_each(|array| *uses.entry(array).or_default() += 1);
    }
    columns_of(yields).for_each(|array| *uses.entry(array).or_default() += 1);

    let mut cheap = FxHashMap::<ArrayId, ArrayOp>::default();
    for mut instr in std::mem::take(body) {
        match &mut instr {
            Instr::Work(op) if is_cheap(op) => _ = cheap.insert(op.results[0], ArrayOp::clone(op)),
            Instr::Control(control) => {
                control.blocks.iter_mut().for_each(|b| block(&mut b.body, &b.yields, signature));
                let updated = updated_columns(control);
                let columns = control.init.iter_mut().flat_map(|port| &mut port.columns);
                for (column, _) in columns.zip(updated).filter(|&(_, is_updated)| is_updated) {
                    let (Some(op), Some(left @ 2..)) = (cheap.get(column), uses.get_mut(column))
                    else {
                        continue;
                    };
                    *left -= 1;
                    *column = signature.arrays.push(signature.arrays[*column].clone());
                    let results = vec![*column];
                    body.push(Instr::Work(Box::new(ArrayOp { results, ..op.clone() })));
                }
            }
            _ => {}
        }
        body.push(instr);
    }
}

fn is_cheap(op: &ArrayOp) -> bool {
    op.kind == (Kind::Generate { barrier: false })
        && op.results.len() == 1
        && op.reads().is_empty()
        && op.element.body.statement_count() <= MAX_STATEMENTS
}

/// For each column of a loop's state, whether the loop's step scatters into it.
fn updated_columns(control: &Control) -> Vec<bool> {
    let Some(step) = control.blocks.last().filter(|_| control.is_loop()) else { return Vec::new() };
    let targets = step.body.iter().flat_map(|instr| match instr {
        Instr::Work(op) => op.defaults(),
        _ => Vec::new(),
    });
    let targets = FxHashSet::<ArrayId>::from_iter(targets);
    // A counted loop takes its counter before the state.
    let state = &step.params[step.params.len() - control.init.len()..];
    columns_of(state).map(|column| targets.contains(&column)).collect()
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    type V = Acc<f32, Dim1>;

    /// The number of arrays that the kernels before a loop store.
    fn stored(start: V, step: fn(Acc<i64, Dim0>, V) -> V) -> usize {
        let plan = planned(afor(3, |k, (a, b)| (step(k.clone(), a), step(k, b)), (&start, &start)));
        let before = plan.body.iter().map(|step| match step {
            accel_ir::Instr::Work(kernel) => kernel.writes.len(),
            _ => 0,
        });
        before.sum()
    }

    #[test]
    fn only_a_cheap_array_that_is_updated_is_generated_again() {
        let update = |k, xs: V| xs.update(0, k, fill([1], 1.0f32));
        assert_eq!(stored(fill([8], 0.0), update), 2);
        assert_eq!(stored(fill([8], 0.0), |_, xs| xs + 1.0), 1);
        assert_eq!(stored(input::<f32>().sin(), update), 1);
    }
}
