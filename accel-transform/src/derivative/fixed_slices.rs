//! This pass names each slice that every iteration of a loop reads at the same fixed coordinates, such as
//! one of a vector of parameters.
//!
//! That slice is then loop-invariant work, which is reversed once. The reverse of the loop only sums the
//! slice's adjoint. It would otherwise update the adjoint of the whole array, and so could not fuse.

use accel_ir::build::{BlockBuilder, Column};
use accel_ir::builder::{Builder, Rules, rewrite};
use accel_ir::{
    ArrayId, Binary, Block, Def, Derivative, Flow, Instr, Op, Signature, SizeId, Type, Value,
};
use rustc_hash::FxHashMap;

use super::algebra::{all, when};
use crate::dependence::{Names, dependents};

pub(super) fn name_fixed_slices(body: &mut [Instr], signature: &mut Signature, is_reversed: bool) {
    for instr in body {
        let Instr::Control(control) = instr else { continue };
        let is_reversed = is_reversed || control.flow == Flow::Derivative(Derivative::Reverse);
        for block in &mut control.blocks {
            name_fixed_slices(&mut block.body, signature, is_reversed);
        }
        if is_reversed
            && matches!(control.flow, Flow::For(_) | Flow::While)
            && let Some(step) = control.blocks.last_mut()
        {
            within(step, BlockBuilder { signature, site: control.site, body: Vec::new() });
        }
    }
}

fn within(step: &mut Block, out: BlockBuilder<'_>) {
    let (depends, varying) = dependents(step, out.signature);
    let mut slices = Slices { out, varying, known: FxHashMap::default() };
    for (mut instr, depends) in std::mem::take(&mut step.body).into_iter().zip(depends) {
        if let Instr::Work(op) = &mut instr
            && depends
        {
            slices.out.site = op.site;
            op.element = rewrite(&mut slices, &op.element);
        }
        slices.out.body.push(instr);
    }
    step.body = slices.out.body;
}

/// For each axis, the constant or the size that fixes it.
type Fixed = Vec<Option<Op>>;

struct Slices<'a> {
    out: BlockBuilder<'a>,
    varying: Names,
    known: FxHashMap<(ArrayId, Fixed), Column>,
}

/// Appends a slice of a column. It holds zeros if it is out of bounds, since then nothing reads it.
fn slice(out: &mut BlockBuilder<'_>, whole: Column, shape: &[SizeId], fixed: &Fixed) -> Column {
    let free = shape.iter().zip(fixed).filter(|(_, own)| own.is_none());
    out.generate(&Vec::from_iter(free.map(|(&extent, _)| extent)), |out, free| {
        let (mut index, mut tests) = (free.to_vec(), Vec::new());
        for (axis, &own) in fixed.iter().enumerate() {
            let Some(op) = own else { continue };
            let (at, extent) = (out.push(Def::new(Type::I64, op, &[])), out.size(shape[axis]));
            tests.push(out.binary(Binary::InBounds, at, extent));
            index.insert(axis, at);
        }
        let exists = all(out, &tests);
        when(out, exists, &[whole.ty], |out| vec![whole.at(out, &index)])
    })[0]
}

impl Rules for Slices<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let Op::Read(array) = def.op else { return out.push(def) };
        let is_steady = |size: &SizeId| !self.varying.sizes.contains(size);
        let is_fixed = |op: &Op| match op {
            Op::Size(size) => is_steady(size),
            _ => matches!(op, Op::Const(_)),
        };
        let fixed =
            Fixed::from_iter(def.args.iter().map(|&at| Some(out.values()[at].op).filter(is_fixed)));
        let shape = self.out.signature.arrays[array].shape.clone();
        let is_invariant = !self.varying.arrays.contains(&array) && shape.iter().all(is_steady);
        if !(def.ty.is_inexact() && is_invariant && fixed.iter().any(Option::is_some)) {
            return out.push(def);
        }
        let free = def.args.iter().zip(&fixed).filter(|(_, own)| own.is_none());
        let (index, whole) = (Vec::from_iter(free.map(|(&at, _)| at)), self.out.column(array));
        let known = self.known.entry((array, fixed));
        known
            .or_insert_with_key(|(_, fixed)| slice(&mut self.out, whole, &shape, fixed))
            .at(out, &index)
    }
}
