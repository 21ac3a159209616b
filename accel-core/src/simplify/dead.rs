//! Removes what no result depends on: values in scalar code, and columns in a program.
//!
//! A failed check is a value like any other, so one that nothing depends on goes unreported.

use crate::ir::{ArrayOp, Code, IdVec, Instr, Kind, Program, Region, Sink, Stmt, Value, Values};

/// Keeps the statements that the yields and the stores of `code` need.
pub(super) fn sweep(code: &mut Code) {
    let mut live = IdVec::filled(code.values.len(), false);
    sweep_region(&mut code.body, &code.values, &mut live);
}

fn sweep_region(region: &mut Region, values: &Values, live: &mut IdVec<Value, bool>) {
    region.yields.iter().for_each(|&value| live[value] = true);
    region.stmts.reverse();
    region.stmts.retain_mut(|stmt| {
        let used: Vec<bool> = stmt.results().iter().map(|&value| live[value]).collect();
        if !used.contains(&true) && !writes(stmt) {
            return false;
        }
        if let Stmt::If(choice) = stmt {
            keep(&mut choice.results, &used);
            choice.branches.iter_mut().for_each(|branch| keep(&mut branch.yields, &used));
        }
        for inner in stmt.regions_mut() {
            sweep_region(inner, values, live);
        }
        stmt.operands(values).into_iter().for_each(|value| live[value] = true);
        true
    });
    region.stmts.reverse();
}

fn writes(stmt: &Stmt) -> bool {
    match stmt {
        Stmt::Store(_) => true,
        Stmt::Vector(vector) => vector.stores,
        Stmt::Loop(nest) if matches!(nest.sink, Sink::Scatter(_)) => true,
        _ => stmt.regions().iter().any(|region| region.stmts.iter().any(writes)),
    }
}

fn keep<T>(items: &mut Vec<T>, wanted: &[bool]) {
    let mut wanted = wanted.iter();
    items.retain(|_| wanted.next() == Some(&true));
}

/// Keeps the columns that the outputs and the host statements need.
pub(super) fn sweep_columns(program: &mut Program) {
    let mut live = IdVec::filled(program.signature.arrays.len(), false);
    program.signature.output_columns().for_each(|array| live[array] = true);
    program.body.reverse();
    program.body.retain_mut(|instr| {
        if let Instr::Array(op) = instr {
            let used: Vec<bool> = op.results.iter().map(|&array| live[array]).collect();
            if !used.contains(&true) {
                return false;
            }
            narrow(op, &used);
        }
        instr.reads().into_iter().for_each(|array| live[array] = true);
        true
    });
    program.body.reverse();
}

fn narrow(op: &mut ArrayOp, used: &[bool]) {
    // A fold keeps its columns, since its operator may mix them. Fusion stores only those in use.
    if matches!(op.kind, Kind::Generate { .. }) && used.contains(&false) {
        keep(&mut op.results, used);
        keep(&mut op.element.body.yields, used);
        sweep(&mut op.element);
    }
}
