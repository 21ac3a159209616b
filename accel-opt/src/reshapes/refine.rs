//! This module moves a map or a fold from a merged axis to the parts of that axis.
//!
//! Row-major order is the same in both spaces, so a fold meets its elements in the same order.

use accel_ir::builder::{Builder, Rules, inline};
use accel_ir::{
    ArrayId, ArrayOp, ArrayType, Def, Fold, Instr, Kind, Op, Shape, Signature, Type, Value,
};
use rustc_hash::FxHashMap;

use super::groups::linearise;

/// A column that has a *refinement*: a column with the same elements in the same order, in which
/// some of the axes are split.
#[derive(Debug, Clone)]
pub(super) struct Refinement {
    /// The refined column.
    pub column: ArrayId,
    /// For each axis of the original, the extents that replace it.
    pub axes: Vec<Shape>,
    /// As [`Group::is_exact`](super::groups::Group::is_exact), for all of the split axes.
    pub is_exact: bool,
}

/// How the space of `op` must be split so that it can read the refinement of one of its inputs, and
/// whether that split is exact. The input must be indexed by whole axes of the operation.
pub(super) fn split_for(
    op: &ArrayOp,
    refinements: &FxHashMap<ArrayId, Refinement>,
    signature: &Signature,
) -> Option<(Vec<Shape>, bool)> {
    let kept = match &op.kind {
        Kind::Generate { barrier: false } => 0,
        Kind::Fold(fold) if fold.offsets.is_none() => fold.kept,
        _ => return None,
    };
    let (code, mut found) = (&op.element, None);
    let split = |def: &Def| {
        let Op::Read(array) = def.op else { return None };
        let Refinement { axes: parts, is_exact, .. } = refinements.get(&array)?;
        let mut axes = Vec::from_iter(op.space.iter().map(|&extent| vec![extent]));
        for (k, index) in def.args.iter().enumerate() {
            let axis = code.body.params.iter().position(|param| param == index)?;
            let is_whole = op.space[axis] == signature.arrays[array].shape[k];
            // The rows of a fold exist even if they are empty, so their number must not change.
            let keeps_rows = *is_exact || axis >= kept || parts[k].len() == 1;
            (is_whole && keeps_rows && !def.args[..k].contains(index)).then_some(())?;
            // An operand that is shared along other axes may be that of a contraction, which has
            // register tiles only if its steps are one axis.
            let splits_steps = axis + 1 == op.space.len() && parts[k].len() > 1;
            (!splits_steps || def.args.len() == op.space.len()).then_some(())?;
            axes[axis] = parts[k].clone();
        }
        Some((axes, *is_exact))
    };
    code.body.each_stmt(&mut |stmt, _| {
        found = found.take().or_else(|| split(&code.values[*stmt.results().first()?]));
    });
    found
}

/// `op` over the space in which each axis is split into `axes`. It has no results yet.
pub(super) fn refined(
    op: &ArrayOp,
    axes: &[Shape],
    refinements: &FxHashMap<ArrayId, Refinement>,
) -> ArrayOp {
    let space = axes.concat();
    let (mut out, params) = Builder::new(&vec![Type::I64; space.len()]);
    let (mut rest, mut index) = (&params[..], Vec::new());
    let mut reader = Reader { refinements, merged: Vec::new() };
    for extents in axes {
        let parts = rest.split_off(..extents.len()).unwrap_or_default();
        let merged = linearise(&mut out, parts, extents);
        reader.merged.push((merged, extents, parts));
        index.push(merged);
    }
    let yields = inline(&mut out, &mut reader, &op.element, &index);
    let mut kind = op.kind.clone();
    if let Kind::Fold(fold) = &mut kind {
        fold.kept = axes[..fold.kept].iter().map(Vec::len).sum();
    }
    ArrayOp { site: op.site, space, element: out.finish(yields), kind, results: Vec::new() }
}

/// Reduces a fold of rows over several axes to a fold over the first of them. The folds over the
/// others, which run first, are appended to `body`.
///
/// Back ends have their fastest algorithms for rows of one axis, and would divide to find each
/// element of a row with more. The rows of those earlier folds are never empty, as
/// [`SizeFacts::parts`](super::sizes::SizeFacts::parts) ensures.
pub(super) fn fold_in_stages(op: &mut ArrayOp, signature: &mut Signature, body: &mut Vec<Instr>) {
    while let Kind::Fold(fold) = &op.kind
        && (1..op.space.len() - 1).contains(&fold.kept)
    {
        let (kept, fields) = (op.space.len() - 1, op.fields());
        let column =
            |&ty| signature.arrays.push(ArrayType { ty, shape: op.space[..kept].to_vec() });
        let results = Vec::from_iter(fields.iter().map(column));
        let (mut out, index) = Builder::new(&vec![Type::I64; kept]);
        let read = |(&column, ty)| out.push(Def::new(ty, Op::Read(column), &index));
        let totals = results.iter().zip(fields).map(read).collect();
        body.push(Instr::Work(Box::new(ArrayOp {
            site: op.site,
            space: op.space.clone(),
            kind: Kind::Fold(Box::new(Fold { kept, seed: None, ..Fold::clone(fold) })),
            element: std::mem::replace(&mut op.element, out.finish(totals)),
            results,
        })));
        op.space.pop();
    }
}

/// Redirects reads to refinements, where the index along each split axis is known in parts.
struct Reader<'a> {
    refinements: &'a FxHashMap<ArrayId, Refinement>,
    /// The index along each original axis, with the extents and the indices of its parts.
    merged: Vec<(Value, &'a Shape, &'a [Value])>,
}

impl Reader<'_> {
    fn redirected(&self, def: &Def) -> Option<Def> {
        let Op::Read(array) = def.op else { return None };
        let (refinement, mut index) = (self.refinements.get(&array)?, Vec::new());
        for (&at, extents) in def.args.iter().zip(&refinement.axes) {
            match extents.len() {
                1 => index.push(at),
                _ => {
                    index.extend(self.merged.iter().find(|own| (own.0, own.1) == (at, extents))?.2)
                }
            }
        }
        Some(Def::new(def.ty, Op::Read(refinement.column), &index))
    }
}

impl Rules for Reader<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        out.push(self.redirected(&def).unwrap_or(def))
    }
}
