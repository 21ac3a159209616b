//! Removes what no result depends on: values in scalar code, and columns in a program.
//!
//! A failed check is a value like any other, so one that nothing depends on goes unreported.

use crate::ir::{
    ArrayId, ArrayOp, Code, IdVec, Instr, Kind, Port, Program, Region, Stmt, Value, Values,
    columns_of,
};

/// Keeps the statements that the yields and the stores of `code` need.
pub(super) fn sweep(code: &mut Code) {
    let mut live = IdVec::filled(code.values.len(), false);
    sweep_region(&mut code.body, &code.values, &mut live, true);
}

fn sweep_region(region: &mut Region, values: &Values, live: &mut IdVec<Value, bool>, is_top: bool) {
    region.yields.iter().for_each(|&value| live[value] = true);
    region.stmts.reverse();
    region.stmts.retain_mut(|stmt| {
        let used: Vec<bool> = stmt.results().iter().map(|&value| live[value]).collect();
        // The outermost loop of a pass defines its results even if it writes no element of them.
        let is_pass = is_top && matches!(stmt, Stmt::Loop(_));
        if !used.contains(&true) && !is_pass && !stmt.writes() {
            return false;
        }
        if let Stmt::If(choice) = stmt {
            keep(&mut choice.results, &used);
            choice.branches.iter_mut().for_each(|branch| keep(&mut branch.yields, &used));
        }
        for inner in stmt.regions_mut() {
            sweep_region(inner, values, live, false);
        }
        stmt.operands(values).into_iter().for_each(|value| live[value] = true);
        true
    });
    region.stmts.reverse();
}

fn keep<T>(items: &mut Vec<T>, wanted: &[bool]) {
    let mut wanted = wanted.iter();
    items.retain(|_| wanted.next() == Some(&true));
}

/// Keeps the columns that the outputs, the sizes and control flow need.
pub fn sweep_columns(program: &mut Program) {
    let mut live = IdVec::filled(program.signature.arrays.len(), false);
    sweep_block(&mut program.body, &program.signature.outputs, &mut live);
}

fn sweep_block(body: &mut Vec<Instr>, yields: &[Port], live: &mut IdVec<ArrayId, bool>) {
    columns_of(yields).for_each(|array| live[array] = true);
    body.reverse();
    body.retain_mut(|instr| {
        let mut used: Vec<bool> = instr.results().iter().map(|&array| live[array]).collect();
        match instr {
            Instr::Work(_) | Instr::Sort(_) if !used.contains(&true) => return false,
            Instr::Work(op) if used.contains(&false) => narrow(op, &used),
            Instr::Sort(sort) => {
                used[0] = true;
                keep(&mut sort.sources, &used);
                keep(&mut sort.results, &used);
            }
            Instr::Trim(trim) => {
                keep(&mut trim.sources, &used);
                keep(&mut trim.result.columns, &used);
            }
            Instr::Control(control) => {
                control.blocks.iter_mut().for_each(|b| sweep_block(&mut b.body, &b.yields, live));
            }
            _ => {}
        }
        instr.reads().into_iter().chain(instr.takes()).for_each(|array| live[array] = true);
        true
    });
    body.reverse();
}

fn narrow(op: &mut ArrayOp, used: &[bool]) {
    // An operator may mix the columns, so it keeps them all. Fusion stores only those in use.
    if !op.kind.codes().is_empty() {
        return;
    }
    let place = op.element.body.yields.len() - used.len();
    keep(&mut op.element.body.yields, &[&vec![true; place], used].concat());
    keep(&mut op.results, used);
    if let Kind::Scatter(scatter) = &mut op.kind {
        keep(&mut scatter.defaults, used);
    }
    sweep(&mut op.element);
}
