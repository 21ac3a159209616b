//! The array primitives.

use accel_core::array::Host;
use accel_core::error::{Result, internal};
use accel_core::exec::Environment;
use accel_core::ir::{ArrayOp, Fold, Kind, Signature};

use crate::scalar::{Element, Function};

/// The elements of an operation, one after another in row-major order.
struct Elements<'a> {
    function: Function<'a>,
    extents: Vec<u64>,
    index: Vec<u64>,
}

impl Elements<'_> {
    fn next(&mut self) -> Result<Element> {
        let element = self.function.call(&[&self.index])?;
        for (at, &extent) in self.index.iter_mut().zip(&self.extents).rev() {
            *at = if *at + 1 < extent { *at + 1 } else { 0 };
            if *at != 0 {
                break;
            }
        }
        Ok(element)
    }
}

/// Computes the results of `op`.
pub(crate) fn run(op: &ArrayOp, state: &Environment, signature: &Signature) -> Result<Vec<Host>> {
    let function = |code| Function::new(code, state, signature);
    let extents: Vec<u64> = op.space.iter().map(|&size| state.sizes[size] as u64).collect();
    let (kept, folded) = extents.split_at(op.shape().len());
    let (count, length) = (kept.iter().product::<u64>() as usize, folded.iter().product());
    let index = vec![0; extents.len()];
    let mut elements = Elements { function: function(&op.element)?, extents, index };

    let column = |&array| Host::zeroed(signature.arrays[array].ty, count);
    let mut columns = op.results.iter().map(column).collect::<Result<Vec<Host>>>()?;
    let mut fill = |next: &mut dyn FnMut() -> Result<Element>| {
        (0..count).try_for_each(|position| {
            columns.iter_mut().zip(next()?).for_each(|(column, bits)| column.set(position, bits));
            Ok(())
        })
    };
    match &op.kind {
        Kind::Generate { .. } => fill(&mut || elements.next())?,
        Kind::Fold(fold) => {
            let Fold { operator, seed, .. } = &**fold;
            let (mut operator, mut seed) =
                (function(operator)?, seed.as_ref().map(function).transpose()?);
            fill(&mut || {
                let seed = seed.as_mut().map(|seed| seed.call(&[])).transpose()?;
                let row = (length > 0).then(|| tree(length, &mut elements, &mut operator));
                match (seed, row.transpose()?) {
                    (Some(seed), Some(row)) => operator.call(&[&seed, &row]),
                    (seed, row) => seed.or(row).ok_or_else(|| internal("a row is empty")),
                }
            })?;
        }
    }
    Ok(columns)
}

/// Folds the next `count` elements as a balanced tree. The recursion is at most 64 deep.
fn tree(count: u64, elements: &mut Elements<'_>, operator: &mut Function<'_>) -> Result<Element> {
    if count == 1 {
        return elements.next();
    }
    let left = tree(count.div_ceil(2), elements, operator)?;
    let right = tree(count / 2, elements, operator)?;
    operator.call(&[&left, &right])
}
