//! Finds the routine of a program that was planned before.

use std::sync::Arc;

use super::Routine;
use crate::error::Result;
use crate::ir::Program;

/// The routines of one engine.
#[derive(Default)]
pub(super) struct Reuse {}

impl Reuse {
    /// A routine for `program`. `plan` makes a new one.
    pub fn prepare(
        &self,
        program: Program,
        plan: impl FnOnce(Program) -> Result<Arc<dyn Routine>>,
    ) -> Result<Arc<dyn Routine>> {
        plan(program)
    }
}
