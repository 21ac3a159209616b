//! Interprets the array primitives (generate, fold, scan and scatter) one element at a time.
//!
//! Folds and scans combine elements as balanced trees, so that long float sums stay accurate.

use std::collections::HashMap;

use accel_ir::error::{Result, internal};
use accel_ir::eval::Bits;
use accel_ir::{ArrayOp, Code, Fold, Kind, Scan, Scatter, Type, Widened, Work};
use accel_runtime::array::{Column, Host};
use accel_runtime::exec::Environment;

use crate::Call;
use crate::scalar::{Element, Function};

/// An operation's element function and the extents of its index space.
struct Elements<'a> {
    function: Function<'a>,
    extents: Vec<u64>,
}

impl Elements<'_> {
    /// The element at a position in row-major order.
    fn at(&mut self, mut position: u64) -> Result<Element> {
        let mut index = Element::from_elem(0, self.extents.len());
        for (at, &extent) in index.iter_mut().zip(&self.extents).rev() {
            (position, *at) = (position / extent, (position % extent).into());
        }
        self.function.call(&[&index])
    }
}

fn read(columns: &[Host], position: u64) -> Element {
    columns.iter().filter_map(|column| column.get(position as usize)).collect()
}

fn write(columns: &mut [Host], position: u64, element: &Element) {
    columns.iter_mut().zip(element).for_each(|(column, &bits)| column.set(position as usize, bits));
}

/// Computes the results of `op`.
pub(crate) fn run(
    op: &ArrayOp,
    state: &mut Environment,
    call @ Call(signature, _): Call<'_>,
) -> Result<Vec<Host>> {
    let count = |array| state.sizes.count(&signature.arrays[array].shape) as usize;
    let lengths: Vec<usize> = op.results.iter().copied().map(count).collect();
    let mut defaults = state.take(op.defaults())?.into_iter();
    let start = |(&array, len)| match defaults.next().map(Column::into_host) {
        Some(Ok(own)) => Ok(own),
        Some(Err(shared)) => shared.host()?.prefix(len),
        None => Host::zeroed(signature.arrays[array].ty, len),
    };
    let mut columns = op.results.iter().zip(lengths).map(start).collect::<Result<Vec<Host>>>()?;

    let extents = op.space.iter().map(|&size| state.sizes[size] as u64).collect();
    let mut evaluator = Evaluator {
        elements: Elements { function: Function::new(&op.element, state, call)?, extents },
        rows: state.sizes.count(op.rows()),
        length: state.sizes.count(&op.space[op.rows().len()..]),
        columns: &mut columns,
        state,
        call,
    };
    match &op.kind {
        Kind::Generate { .. } => evaluator.generate()?,
        Kind::Fold(fold) => evaluator.fold(fold)?,
        Kind::Scan(scan) => evaluator.scan(scan)?,
        Kind::Scatter(scatter) => evaluator.scatter(scatter)?,
        Kind::Sort(_) => return Err(internal("only the optimiser sorts within a kernel")),
    }
    Ok(columns)
}

/// One array operation that is being evaluated into `columns`.
struct Evaluator<'a> {
    elements: Elements<'a>,
    rows: u64,
    /// The points of each row.
    length: u64,
    columns: &'a mut [Host],
    state: &'a Environment,
    call: Call<'a>,
}

impl<'a> Evaluator<'a> {
    fn function(&self, code: &'a Code) -> Result<Function<'a>> {
        Function::new(code, self.state, self.call)
    }

    fn generate(&mut self) -> Result<()> {
        for position in 0..self.rows {
            write(self.columns, position, &self.elements.at(position)?);
        }
        Ok(())
    }

    fn fold(&mut self, Fold { operator, seed, offsets, .. }: &'a Fold) -> Result<()> {
        let mut operator = self.function(operator)?;
        let mut seed = seed.as_ref().map(|seed| self.function(seed)).transpose()?;
        let mut offsets = offsets.as_ref().map(|offsets| self.function(offsets)).transpose()?;
        for row in 0..self.rows {
            let (mut start, mut length) = (row * self.length, self.length);
            if let Some(offsets) = &mut offsets {
                let segment = row % self.elements.extents[self.elements.extents.len() - 2];
                let mut offset = |k: u64| offsets.call(&[&[k.into()]]).map(|own| own[0] as u64);
                let first = offset(segment)?;
                (start, length) = (start + first, offset(segment + 1)? - first);
            }
            let seed = seed.as_mut().map(|seed| seed.call(&[])).transpose()?;
            let folded =
                (length > 0).then(|| fold_tree(start, length, &mut self.elements, &mut operator));
            let result = match (seed, folded.transpose()?) {
                (Some(seed), Some(folded)) => operator.call(&[&seed, &folded])?,
                (seed, folded) => seed.or(folded).unwrap_or_default(),
            };
            write(self.columns, row, &result);
        }
        Ok(())
    }

    /// Scans in tree order, so that long float scans stay accurate. The elements so far are held on
    /// a reduction stack, as nodes whose lengths are decreasing powers of two.
    fn scan(&mut self, scan: &'a Scan) -> Result<()> {
        let (mut operator, fields) = (self.function(&scan.operator)?, self.columns.len() / 3);
        let (totals, rest) = self.columns.split_at_mut(fields);
        let (inclusive, exclusive) = rest.split_at_mut(fields);
        for row in (0..self.rows).take_while(|_| self.length > 0) {
            // Each entry is a node, and the fold of all elements up to the end of that node.
            let mut stack: Vec<(Element, Element)> = Vec::new();
            for step in 0..self.length {
                let position =
                    row * self.length + if scan.reversed { self.length - 1 - step } else { step };
                stack.last().into_iter().for_each(|(_, before)| write(exclusive, position, before));
                let mut node = self.elements.at(position)?;
                for (earlier, _) in stack.drain(stack.len() - step.trailing_ones() as usize..).rev()
                {
                    node = operator.call(&[&earlier, &node])?;
                }
                let prefix = match stack.last() {
                    Some((_, earlier)) => operator.call(&[earlier, &node])?,
                    None => node.clone(),
                };
                write(inclusive, position, &prefix);
                write(totals, row, &prefix);
                stack.push((node, prefix));
            }
        }
        Ok(())
    }

    /// Narrow floats that the operator computes accumulate in `f64`, and are rounded at the end.
    fn scatter(&mut self, scatter: &'a Scatter) -> Result<()> {
        let Some(wide) = scatter.operator.as_ref().and_then(|f| Widened::new(f, Type::F64)) else {
            let mut operator = scatter.operator.as_ref().map(|f| self.function(f)).transpose()?;
            return self.each_entry(scatter, |columns, target, new| {
                let old = read(columns, target);
                let next = operator.as_mut().map_or(Ok(new.into()), |f| f.call(&[new, &old]))?;
                write(columns, target, &next);
                Ok(())
            });
        };
        let function = |code| Function::new(code, self.state, self.call);
        let (mut widen, mut operator) = (function(&wide.widen)?, function(&wide.operator)?);
        let (mut round, mut sums) = (function(&wide.round)?, HashMap::new());
        self.each_entry(scatter, |columns, target, new| {
            let old =
                sums.remove(&target).map_or_else(|| widen.call(&[&read(columns, target)]), Ok)?;
            sums.insert(target, operator.call(&[&widen.call(&[new])?, &old])?);
            Ok(())
        })?;
        for (target, sum) in sums {
            write(self.columns, target, &round.call(&[&sum])?);
        }
        Ok(())
    }

    /// Calls `visit` with the target position and the value of each entry whose flag is true.
    fn each_entry(
        &mut self,
        scatter: &Scatter,
        mut visit: impl FnMut(&mut [Host], u64, &[Bits]) -> Result<()>,
    ) -> Result<()> {
        for position in 0..self.rows {
            let entry = self.elements.at(position)?;
            if entry[0] == 0 {
                continue;
            }
            let (index, new) = entry[1..].split_at(scatter.shape.len());
            let target = index.iter().zip(&scatter.shape).try_fold(0, |outer, (&at, &extent)| {
                let (at, extent) = (at as u64, self.state.sizes[extent] as u64);
                (at < extent).then(|| outer * extent + at)
            });
            let target =
                target.ok_or_else(|| internal("a scatter was reached without its check"))?;
            visit(self.columns, target, new)?;
        }
        Ok(())
    }
}

/// Folds `count` elements from `start` on as a balanced tree. The recursion is at most 64 deep.
fn fold_tree(
    start: u64,
    count: u64,
    elements: &mut Elements<'_>,
    operator: &mut Function<'_>,
) -> Result<Element> {
    if count == 1 {
        return elements.at(start);
    }
    let left = fold_tree(start, count.div_ceil(2), elements, operator)?;
    let right = fold_tree(start + count.div_ceil(2), count / 2, elements, operator)?;
    operator.call(&[&left, &right])
}
