//! Holds the values of a running program: its sizes and its columns, indexed by their IR names.
//!
//! The executor and the interpreter both use this state.

use std::sync::Arc;

use accel_ir::error::{Result, internal};
use accel_ir::{ArrayId, HostStmt, IdVec, Port, Signature, Sizes, columns_of};

use super::CallMonitor;
use crate::array::{Column, RawArray};

/// The sizes and the columns of one call.
#[derive(Debug, Default)]
pub struct Environment {
    /// The value of each size, which is zero until the size is defined.
    pub sizes: Sizes,
    /// The value of each column, which is `None` before its definition and after it is freed.
    pub columns: IdVec<ArrayId, Option<Column>>,
    /// The columns that are marked as moved. The next [`take`](Self::take) drops them from the
    /// environment, so that their consumer can reuse their memory.
    pub(super) moved: Vec<ArrayId>,
    /// The hoisted columns that were moved, and so must not be computed again until they are freed.
    pub(super) spent: Vec<ArrayId>,
    /// Set if another thread may cancel the call.
    pub watch: Option<Arc<CallMonitor>>,
}

impl Environment {
    /// The state at the start of a call, with only the inputs defined.
    pub fn new(signature: &Signature, inputs: Vec<Arc<RawArray>>) -> Environment {
        let mut state = Environment {
            sizes: Sizes::filled(signature.size_count, 0),
            columns: IdVec::filled(signature.arrays.len(), None),
            moved: Vec::new(),
            spent: Vec::new(),
            watch: None,
        };
        state.bind(&signature.inputs, inputs.into_iter().map(Arc::unwrap_or_clone));
        state
    }

    /// Defines the extents and the columns of some ports.
    pub fn bind(&mut self, ports: &[Port], arrays: impl IntoIterator<Item = RawArray>) {
        for (port, RawArray { shape, columns }) in ports.iter().zip(arrays) {
            port.shape.iter().zip(shape).for_each(|(&id, extent)| self.sizes[id] = extent as i64);
            port.columns.iter().zip(columns).for_each(|(&id, one)| self.columns[id] = Some(one));
        }
    }

    /// Returns a column. It is an internal error if the column is not defined.
    pub fn column(&self, array: ArrayId) -> Result<&Column> {
        let missing = || internal(format_args!("{array} is used but not defined"));
        self.columns[array].as_ref().ok_or_else(missing)
    }

    /// Whether a hoisted column has been computed since it was last freed.
    pub(super) fn has_computed(&self, array: ArrayId) -> bool {
        self.columns[array].is_some() || self.spent.contains(&array)
    }

    /// The element of an integer or `bool` column of rank 0.
    pub fn scalar(&self, array: ArrayId) -> Result<i64> {
        scalar(self.column(array)?)
    }

    /// Runs a host statement.
    pub fn run(&mut self, stmt: &HostStmt) -> Result<()> {
        let read = stmt.array().map(|array| self.scalar(array)).transpose()?;
        stmt.run(&mut self.sizes, read.unwrap_or(0))
    }

    /// Returns some columns, and then drops the environment's references to all moved columns.
    pub fn take(&mut self, arrays: impl IntoIterator<Item = ArrayId>) -> Result<Vec<Column>> {
        let taken = arrays.into_iter().map(|array| self.column(array).cloned()).collect();
        self.moved.drain(..).for_each(|array| self.columns[array] = None);
        taken
    }

    /// As [`take`](Self::take), for whole arrays.
    pub fn take_ports(&mut self, ports: &[Port]) -> Result<Vec<RawArray>> {
        let mut columns = self.take(columns_of(ports))?.into_iter();
        let array = |port: &Port| RawArray {
            shape: port.shape.iter().map(|&size| self.sizes[size] as usize).collect(),
            columns: columns.by_ref().take(port.columns.len()).collect(),
        };
        Ok(ports.iter().map(array).collect())
    }
}

pub(super) fn scalar(column: &Column) -> Result<i64> {
    let bits = column.host()?.get(0).ok_or_else(|| internal("a scalar has no element"))?;
    Ok(bits as i64)
}
