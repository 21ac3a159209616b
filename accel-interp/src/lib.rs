//! The reference interpreter of accel. This is no stable API: use `accel`.
//!
//! It runs the program as it was traced, one operation after another on one thread, and stores
//! every array. Nothing is simplified or fused first, so its results are an independent check on
//! the optimiser and the back ends. Only a program with derivatives is first simplified, flattened and
//! differentiated, as it is for any back end.

mod array;
mod scalar;
mod sort;

use std::sync::Arc;

use accel_ir::error::Result;
use accel_ir::{ArrayId, ArrayOp, Program, Signature, Sort};
use accel_runtime::array::{Host, RawArray};
use accel_runtime::exec::{
    Engine, Environment, Evaluator, Request, Routine, Samples, save_all, walk,
};
use accel_runtime::settings::arithmetic_checks;

/// The interpreter, as a back end.
#[derive(Debug, Clone, Copy)]
pub struct Interpreter;

impl Engine for Interpreter {
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>> {
        let program = accel_opt::check_arithmetic(program, arithmetic_checks()?)?;
        let mut program = accel_opt::differentiate(program)?.program;
        accel_opt::lifetimes::insert_frees(&mut program);
        Ok(Arc::new(Interpreted(program)))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

struct Interpreted(Program);

impl Routine for Interpreted {
    fn call(&self, inputs: Vec<Arc<RawArray>>, request: Request<'_>) -> Result<Vec<RawArray>> {
        request.open()?;
        let mut results =
            walk(&self.0, inputs, request, &mut Call(&self.0.signature, request.samples))?;
        save_all(request, &mut results).map(|()| results)
    }
}

/// What each step of a call needs: the program's signature, and the taker of the values of `dbg!`.
#[derive(Clone, Copy)]
struct Call<'a>(&'a Signature, Option<&'a Samples>);

impl Evaluator<ArrayOp> for Call<'_> {
    fn work(&mut self, op: &ArrayOp, state: &mut Environment) -> Result<()> {
        let columns = array::run(op, state, *self).map_err(|error| op.site.claim(error))?;
        define(state, &op.results, columns);
        Ok(())
    }

    fn sort(&mut self, sort: &Sort, state: &mut Environment) -> Result<()> {
        let columns = sort::run(sort, state, self.0)?;
        define(state, &sort.results, columns);
        Ok(())
    }

    // A check that fails stops the interpreter at once.
    fn raise_failure(&mut self) -> Result<()> {
        Ok(())
    }
}

fn define(state: &mut Environment, results: &[ArrayId], columns: Vec<Host>) {
    for (&array, column) in results.iter().zip(columns) {
        state.columns[array] = Some(column.into());
    }
}
