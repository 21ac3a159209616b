//! This pass moves each generate into the guard that is its only reader.
//!
//! An adjoint is written before its reader is known to need a guard, which fusion cannot cross. A
//! *table*, which has more axes than what it is computed from, would then take far more memory than
//! the program's inputs. So each guard gets a copy of it even if it has other readers.

use std::collections::BTreeSet;

use accel_ir::{ArrayId, Flow, Instr, Kind, Port, Renaming, Signature, Work, columns_of};
use rustc_hash::FxHashMap;

/// A table is copied into at most this many guards, which keeps the code linear in size.
const MAX_GUARDS: usize = 4;

/// The positions of the guards in which something is needed. `None` stands for the block itself.
type Homes = BTreeSet<Option<usize>>;

/// Both blocks get a copy. It goes no further into their own guards.
pub(super) fn sink(body: &mut Vec<Instr>, yields: &[Port], signature: &mut Signature) {
    let (tables, outside) = (tables(body, signature), Homes::from([None]));
    let mut readers =
        FxHashMap::<ArrayId, _>::from_iter(columns_of(yields).map(|own| (own, outside.clone())));
    let mut homes = vec![outside.clone(); body.len()];
    for (at, instr) in body.iter_mut().enumerate().rev() {
        let mut guard = None;
        match instr {
            Instr::Control(control) => {
                control
                    .blocks
                    .iter_mut()
                    .for_each(|own| sink(&mut own.body, &own.yields, signature));
                guard = matches!(control.flow, Flow::Guard(_)).then(|| Homes::from([Some(at)]));
            }
            Instr::Work(op) if op.kind == (Kind::Generate { barrier: false }) => {
                let all = op.results.iter().filter_map(|own| readers.get(own)).flatten().copied();
                let (all, most) = (Homes::from_iter(all), if tables[at] { MAX_GUARDS } else { 0 });
                if (1..=most + 1).contains(&all.len()) {
                    homes[at] = all;
                }
            }
            _ => {}
        }
        for array in instr.uses() {
            readers.entry(array).or_default().extend(guard.as_ref().unwrap_or(&homes[at]));
        }
    }
    let mut moved = FxHashMap::<usize, Vec<Instr>>::default();
    for (at, mut instr) in std::mem::take(body).into_iter().enumerate() {
        for &home in homes[at].iter().flatten() {
            moved.entry(home).or_default().push(instr.clone());
        }
        if let (Some(generates), Instr::Control(guard)) = (moved.remove(&at), &mut instr) {
            for block in &mut guard.blocks {
                let mut names = Renaming::default();
                let copies = names.copy(&generates, signature);
                block.body = [copies, names.copy(&block.body, signature)].concat();
                block.yields = names.ports(&block.yields);
            }
        }
        body.extend(homes[at].contains(&None).then_some(instr));
    }
}

/// Whether each instruction generates a table.
fn tables(body: &[Instr], signature: &Signature) -> Vec<bool> {
    let mut source_ranks = FxHashMap::<ArrayId, usize>::default();
    let is_table = |instr: &Instr| match instr {
        Instr::Work(op) if op.kind == (Kind::Generate { barrier: false }) => {
            let rank =
                |own| source_ranks.get(&own).copied().unwrap_or(signature.arrays[own].shape.len());
            let most = op.reads().into_iter().map(rank).max().unwrap_or(0);
            source_ranks.extend(op.results.iter().map(|&own| (own, most)));
            most < op.space.len()
        }
        _ => false,
    };
    body.iter().map(is_table).collect()
}
