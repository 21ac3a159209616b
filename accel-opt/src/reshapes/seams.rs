//! This module finds the *seams* of each generate: the places between two adjacent axes where it
//! needs their indices separately, and not just the position that they make together.
//!
//! A reshape that merges axes across a seam must divide to get those indices back. The analysis
//! guides costs only.

use std::ops::Range;

use accel_ir::{ArrayId, ArrayOp, Op, Signature, SizeId, Stmt, Value};
use rustc_hash::FxHashMap;

/// For each column that has been noted, a mask with bit `k` set for a seam between the axes `k` and
/// `k + 1`. Other columns have no seams.
#[derive(Default)]
pub(super) struct Seams(FxHashMap<ArrayId, u32>);

impl Seams {
    /// Cuts a range of axes at the seams of any of `columns`.
    pub fn runs(&self, columns: &[ArrayId], axes: Range<usize>) -> Vec<Range<usize>> {
        let mask = columns.iter().fold(0, |all, &column| all | self.mask(column));
        let mut runs = Vec::<Range<usize>>::new();
        for axis in axes {
            match runs.last_mut() {
                Some(run) if mask >> (axis - 1) & 1 == 0 => run.end += 1,
                _ => runs.push(axis..axis + 1),
            }
        }
        runs
    }

    /// Finds the seams of a generate. It has none between two axes that it uses only side by side,
    /// to index two axes of a column that has no seam there either.
    pub fn note(&mut self, op: &ArrayOp, signature: &Signature) {
        let (code, axes, mut mask) = (&op.element, &op.element.body.params, 0);
        // Notes that `values` index a column with this shape and these seams. A use that is no read
        // has an empty shape.
        let mut note_use = |values: &[Value], shape: &[SizeId], seams: u32| {
            let are_joined = |k: usize, axis: usize| {
                values.get(k..k + 2).is_some_and(|pair| axes[axis..].starts_with(pair))
                    && shape.get(k + 1) == op.space.get(axis + 1)
                    && seams >> k & 1 == 0
            };
            for (k, value) in values.iter().enumerate() {
                let Some(axis) = axes.iter().position(|axis| axis == value) else { continue };
                mask |= u32::from(!are_joined(k, axis)) << axis;
                if axis > 0 && (k == 0 || !are_joined(k - 1, axis - 1)) {
                    mask |= 1 << (axis - 1);
                }
            }
        };
        note_use(&code.body.yields, &[], 0);
        code.body.each_stmt(&mut |stmt, _| {
            stmt.regions().iter().for_each(|region| note_use(&region.yields, &[], 0));
            let operands = stmt.operands(&code.values);
            if let Stmt::Let(value) = stmt
                && let Op::Read(array) = code.values[*value].op
            {
                return note_use(&operands, &signature.arrays[array].shape, self.mask(array));
            }
            note_use(&operands, &[], 0);
        });
        self.0.extend(op.results.iter().map(|&result| (result, mask)));
    }

    fn mask(&self, column: ArrayId) -> u32 {
        self.0.get(&column).copied().unwrap_or(0)
    }
}
