//! This pass moves into a guard the folds that share a producer with a fold inside it.
//!
//! A loss and its slopes are often sums over the same generated array, of which only the slopes need a
//! guard. Fusion cannot cross a guard, so that array would be stored and each sum would read it. Once
//! its other readers have moved, the guard is its only one, and it [sinks](super::sink) as well.

use std::collections::BTreeSet;

use accel_ir::{ArrayId, Control, Dataflow, Flow, Instr, Kind, Port, Renaming, Signature};

/// The most operations that move into one guard, each of whose blocks gets a copy of them.
const MAX_MOVED: usize = 32;

/// The positions of the operations that move, and their results that are needed after the guard.
type Siblings = (BTreeSet<usize>, Vec<ArrayId>);

pub(super) fn join_siblings(body: &mut Vec<Instr>, yields: &[Port], signature: &mut Signature) {
    for instr in body.iter_mut() {
        if let Instr::Control(control) = instr {
            let blocks = control.blocks.iter_mut();
            blocks.for_each(|own| join_siblings(&mut own.body, &own.yields, signature));
        }
    }
    let (flow, mut moved, mut joined) = (Dataflow::of(body, yields), BTreeSet::new(), Vec::new());
    for (at, instr) in body.iter().enumerate() {
        if let Instr::Control(guard) = instr
            && is_guarded_fold(guard)
            && let Some((members, results)) = siblings(&flow, at, signature)
            && members.is_disjoint(&moved)
        {
            let mut guard = guard.clone();
            for block in &mut guard.blocks {
                let mut names = Renaming::default();
                let copies = names.copy(members.iter().map(|&own| &body[own]), signature);
                block.body = [copies, names.copy(&block.body, signature)].concat();
                block.yields.extend(results.iter().map(|&own| Port {
                    shape: signature.arrays[own].shape.clone(),
                    columns: vec![own],
                }));
                block.yields = names.ports(&block.yields);
            }
            guard.results.extend(results.iter().map(|&own| signature.result_port(own)));
            joined.push((at, Instr::Control(guard)));
            moved.extend(members);
        }
    }
    joined.into_iter().for_each(|(at, guard)| body[at] = guard);
    let mut positions = 0..;
    body.retain(|_| positions.next().is_some_and(|at| !moved.contains(&at)));
}

/// Whether the preferred version of a guard is straight-line work with a fold. That rules out the
/// guards of a loop's tape, whose versions must give the same bits.
fn is_guarded_fold(control: &Control) -> bool {
    let body = || control.blocks[0].body.iter();
    matches!(control.flow, Flow::Guard(_))
        && body().all(|instr| matches!(instr, Instr::Work(_) | Instr::Host(_)))
        && body().any(|instr| matches!(instr, Instr::Work(op) if matches!(op.kind, Kind::Fold(_))))
}

/// The generates that the guard at `at` reads, with all that depends on them before the guard. They move
/// only if they include a fold, and if only arrays of fewer axes leave them.
fn siblings(flow: &Dataflow<'_>, at: usize, signature: &Signature) -> Option<Siblings> {
    let rank = |array: &ArrayId| signature.arrays[*array].shape.len();
    let uses = flow.body[at].uses();
    let most = uses.iter().filter(|own| flow.generate(**own).is_some()).map(rank).max()?;
    let sources = |arrays: Vec<ArrayId>| {
        let large = arrays.into_iter().filter(|own| rank(own) == most);
        large.filter_map(|own| Some(flow.generate(own)?.0))
    };
    let (mut members, mut results) = (BTreeSet::new(), Vec::new());
    let (mut pending, mut has_fold) = (Vec::from_iter(sources(uses)), false);
    while let Some(member) = pending.pop() {
        if !members.insert(member) {
            continue;
        }
        let op = flow.op(member).filter(|_| members.len() <= MAX_MOVED)?;
        match op.kind {
            Kind::Fold(_) => has_fold = true,
            Kind::Generate { barrier: false } => {}
            _ => return None,
        }
        pending.extend(sources(flow.body[member].uses()));
        for &array in &op.results {
            let users = flow.users(array);
            pending.extend(users.iter().filter(|&&user| user < at));
            if users.last().is_some_and(|&user| user > at) {
                results.push(Some(array).filter(|own| rank(own) < most)?);
            }
        }
    }
    has_fold.then_some((members, results))
}
