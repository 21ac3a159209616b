//! This module eliminates dead columns from a program, along with the scalar code that computed
//! them.
//!
//! A failed check is a value like any other, so a check that no result depends on is never
//! reported.

use accel_ir::{ArrayId, IdVec, Instr, Port, Program, columns_of};

/// Removes the columns that no output, size or control flow depends on.
pub fn remove_dead_columns(program: &mut Program) {
    let mut live = IdVec::filled(program.signature.arrays.len(), false);
    sweep_block(&mut program.body, &program.signature.outputs, &mut live);
}

fn sweep_block(body: &mut Vec<Instr>, yields: &[Port], live: &mut IdVec<ArrayId, bool>) {
    columns_of(yields).for_each(|array| live[array] = true);
    body.reverse();
    body.retain_mut(|instr| {
        let used: Vec<bool> = instr.results().iter().map(|&array| live[array]).collect();
        match instr {
            Instr::Work(_) | Instr::Sort(_) if !used.contains(&true) => return false,
            Instr::Control(control) => {
                control.blocks.iter_mut().for_each(|b| sweep_block(&mut b.body, &b.yields, live));
            }
            _ => instr.narrow(&used),
        }
        instr.reads().into_iter().chain(instr.takes()).for_each(|array| live[array] = true);
        true
    });
    body.reverse();
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    #[test]
    fn an_unused_field_is_not_computed() {
        let (sines, _) = input::<f32>().map(|x| (x.sin(), x.cos())).unzip();
        check(&traced(&sines), &["cos("]);
        check(&simplified(&sines), &["!cos(", "sin(", "!cos("]);
    }

    #[test]
    #[allow(clippy::erasing_op)]
    fn an_array_whose_reads_fold_away_is_removed() {
        let xs = input::<i32>();
        let ys = xs.zip_with(|x, y| x + y * 0, xs.scanl1(|a, b| a + b));
        check(&traced(&ys), &["scan"]);
        check(&simplified(&ys), &["!scan"]);
    }
}
