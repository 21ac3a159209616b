//! This pass moves each generate into the guard that is its only reader.
//!
//! An adjoint is written before its reader is known to need a guard, which fusion cannot cross.

use accel_ir::{ArrayId, Flow, Instr, Kind, Port, Renaming, Signature, columns_of};
use rustc_hash::FxHashMap;

/// Both blocks get a copy. It goes no further into their own guards, so the code at most doubles.
pub(super) fn sink(body: &mut Vec<Instr>, yields: &[Port], signature: &mut Signature) {
    // For each column that is used, the position of the guard that has all its uses.
    let mut guards = FxHashMap::<ArrayId, _>::from_iter(columns_of(yields).map(|own| (own, None)));
    let mut homes = vec![None; body.len()];
    for (at, instr) in body.iter_mut().enumerate().rev() {
        let mut reader = None;
        match instr {
            Instr::Control(control) => {
                control
                    .blocks
                    .iter_mut()
                    .for_each(|own| sink(&mut own.body, &own.yields, signature));
                reader = matches!(control.flow, Flow::Guard(_)).then_some(at);
            }
            Instr::Work(op) if op.kind == (Kind::Generate { barrier: false }) => {
                let mut all = op.results.iter().filter_map(|own| guards.get(own).copied());
                reader = all.next().flatten().filter(|&first| all.all(|own| own == Some(first)));
                homes[at] = reader;
            }
            _ => {}
        }
        for array in instr.uses() {
            let known = guards.entry(array).or_insert(reader);
            *known = known.filter(|_| *known == reader);
        }
    }
    let mut moved = FxHashMap::<usize, Vec<Instr>>::default();
    for (at, mut instr) in std::mem::take(body).into_iter().enumerate() {
        if let Some(home) = homes[at] {
            moved.entry(home).or_default().push(instr);
            continue;
        }
        if let (Some(generates), Instr::Control(guard)) = (moved.remove(&at), &mut instr) {
            for block in &mut guard.blocks {
                let mut names = Renaming::default();
                let copies = names.copy(&generates, signature);
                block.body = [copies, names.copy(&block.body, signature)].concat();
                block.yields = names.ports(&block.yields);
            }
        }
        body.push(instr);
    }
}
