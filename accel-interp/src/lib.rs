//! The reference interpreter of accel. This is no stable API: use `accel`.
//!
//! It runs the program as it was traced, one operation after another on one thread, and stores
//! every array. Nothing is simplified or fused first, so it can judge the compiler.

mod array;
mod scalar;

use std::sync::Arc;

use accel_core::array::RawArray;
use accel_core::error::{ErrorKind, Result};
use accel_core::exec::{Engine, Environment, Routine};
use accel_core::ir::{ArrayId, IdVec, Instr, Program};

/// The interpreter, as a back end.
#[derive(Debug, Clone, Copy)]
pub struct Interpreter;

impl Engine for Interpreter {
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>> {
        let mut is_used_later = IdVec::filled(program.signature.arrays.len(), false);
        program.signature.output_columns().for_each(|array| is_used_later[array] = true);
        let last_uses = program.body.iter().rev().map(|instr| {
            let mut reads = instr.reads();
            reads.retain(|&array| !std::mem::replace(&mut is_used_later[array], true));
            reads
        });
        let mut last_uses: Vec<_> = last_uses.collect();
        last_uses.reverse();
        Ok(Arc::new(Interpreted { program, last_uses }))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

struct Interpreted {
    program: Program,
    /// For each instruction, the columns that nothing after it needs.
    last_uses: Vec<Vec<ArrayId>>,
}

impl Routine for Interpreted {
    fn call(&self, inputs: &[Arc<RawArray>]) -> Result<Vec<RawArray>> {
        let signature = &self.program.signature;
        let mut state = Environment::new(signature, inputs);
        for (instr, last_uses) in self.program.body.iter().zip(&self.last_uses) {
            match instr {
                Instr::Host(stmt) => state.run(stmt)?,
                Instr::Array(op) => {
                    let columns =
                        array::run(op, &state, signature).map_err(|error| match error.kind() {
                            ErrorKind::OutOfMemory => op.site.blame(error.kind(), &error),
                            _ => error,
                        })?;
                    for (&array, column) in op.results.iter().zip(columns) {
                        state.columns[array] = Some(column.into());
                    }
                }
            }
            last_uses.iter().for_each(|&array| state.columns[array] = None);
        }
        state.outputs(signature)
    }
}
