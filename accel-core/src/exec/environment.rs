//! The state of one call, for the executor and the interpreter alike.

use std::sync::Arc;

use crate::array::{Column, RawArray};
use crate::error::{Result, internal};
use crate::ir::{ArrayId, HostStmt, IdVec, Port, Signature, Sizes};

/// The sizes and the columns of one call.
#[derive(Debug)]
pub struct Environment {
    /// Zero until defined.
    pub sizes: Sizes,
    /// `None` until defined, and once freed.
    pub columns: IdVec<ArrayId, Option<Column>>,
}

impl Environment {
    /// The state on entry.
    pub fn new(signature: &Signature, inputs: &[Arc<RawArray>]) -> Environment {
        let mut sizes = Sizes::filled(signature.size_count, 0);
        let mut columns = IdVec::filled(signature.arrays.len(), None);
        for (port, array) in signature.inputs.iter().zip(inputs) {
            port.shape.iter().zip(&array.shape).for_each(|(&id, &n)| sizes[id] = n as i64);
            port.columns
                .iter()
                .zip(&array.columns)
                .for_each(|(&id, c)| columns[id] = Some(c.clone()));
        }
        Environment { sizes, columns }
    }

    /// A column that is defined.
    pub fn column(&self, array: ArrayId) -> Result<&Column> {
        let missing = || internal(format_args!("{array} is used but not defined"));
        self.columns[array].as_ref().ok_or_else(missing)
    }

    /// Runs a host statement.
    pub fn run(&mut self, stmt: &HostStmt) -> Result<()> {
        let read = stmt.array().map(|array| self.column(array)?.host().map(|host| host.get(0)));
        let read = read.transpose()?.flatten();
        stmt.run(&mut self.sizes, read.unwrap_or(0) as i64)
    }

    /// The results, on exit.
    pub fn outputs(&self, signature: &Signature) -> Result<Vec<RawArray>> {
        let output = |port: &Port| {
            let columns = port.columns.iter().map(|&array| self.column(array).cloned());
            Ok(RawArray {
                shape: port.shape.iter().map(|&size| self.sizes[size] as usize).collect(),
                columns: columns.collect::<Result<_>>()?,
            })
        };
        signature.outputs.iter().map(output).collect()
    }
}
