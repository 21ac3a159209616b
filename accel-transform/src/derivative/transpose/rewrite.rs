//! This module rewrites an element function so that more of its reads have affine indices.
//!
//! A read at a choice of indices, as in a rotation, becomes a choice of reads. An axis that is divided by
//! a constant, as in upsampling, becomes an axis of quotients and one of remainders.

use accel_ir::build::BlockBuilder;
use accel_ir::builder::{Builder, Rules, inline, rewrite};
use accel_ir::limits::MAX_RANK;
use accel_ir::{Binary, Code, Def, Op, Shape, SizeId, SizeOp, Value, Values};

use crate::derivative::activity::Active;
use crate::derivative::algebra::{int, when};
use crate::derivative::emit::over;

/// A read becomes at most two to the power of this many.
const MAX_CHOICES: usize = 2;
/// The depth to which an index is searched.
const MAX_DEPTH: usize = 5;

/// A space and a function with the same nonzero results, whose reads of `active` columns are simpler.
pub(in crate::derivative) fn with_affine_reads(
    out: &mut BlockBuilder<'_>,
    space: &[SizeId],
    code: &Code,
    active: &Active,
) -> (Shape, Code) {
    let (mut space, mut code) =
        (space.to_vec(), rewrite(&mut Arms { active, left: MAX_CHOICES }, code));
    while let Some((axis, divisor)) = divided_axis(&code, active).filter(|_| space.len() < MAX_RANK)
    {
        let (extent, types) = (space[axis], code.types(&code.body.yields));
        space.splice(
            axis..=axis,
            [out.size_by(extent, SizeOp::DivCeil, divisor), out.constant(divisor)],
        );
        code = over(space.len(), |out, index| {
            let (digits, divisor, extent) =
                ([index[axis], index[axis + 1]], int(out, divisor), out.size(extent));
            let whole = out.binary(Binary::Mul, digits[0], divisor);
            let dividend = out.binary(Binary::Add, whole, digits[1]);
            let (exists, index) = (
                out.binary(Binary::InBounds, dividend, extent),
                [&index[..axis], &[dividend], &index[axis + 2..]].concat(),
            );
            when(out, exists, &types, |out| {
                inline(out, &mut Digits { operands: [dividend, divisor], digits }, &code, &index)
            })
        });
    }
    (space, code)
}

fn is_arithmetic(def: &Def) -> bool {
    matches!(def.op, Op::Binary(Binary::Add | Binary::Sub | Binary::Mul))
}

/// An axis that the index of an active read divides, and the constant divisor.
fn divided_axis(code: &Code, active: &Active) -> Option<(usize, i64)> {
    fn search(code: &Code, value: Value, depth: usize) -> Option<(usize, i64)> {
        let def = &code.values[value];
        if let (Op::Binary(Binary::Div | Binary::Rem), &[dividend, divisor]) =
            (def.op, &def.args[..])
        {
            let Op::Const(divisor @ 2..=0xffff) = code.values[divisor].op else { return None };
            return Some((
                code.body.params.iter().position(|&axis| axis == dividend)?,
                divisor as i64,
            ));
        }
        def.args
            .iter()
            .filter(|_| is_arithmetic(def) && depth < MAX_DEPTH)
            .find_map(|&arg| search(code, arg, depth + 1))
    }
    let reads = code
        .values
        .iter()
        .filter(|(_, def)| matches!(def.op, Op::Read(array) if active.contains(&array)));
    reads.flat_map(|(_, def)| &def.args).find_map(|&at| search(code, at, 0))
}

/// Replaces a division by its known results.
struct Digits {
    operands: [Value; 2],
    digits: [Value; 2],
}

impl Rules for Digits {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        match def.op {
            Op::Binary(Binary::Div) if def.args[..] == self.operands => self.digits[0],
            Op::Binary(Binary::Rem) if def.args[..] == self.operands => self.digits[1],
            _ => out.push(def),
        }
    }
}

/// Moves the choices in an index out of the read.
struct Arms<'a> {
    active: &'a Active,
    left: usize,
}

/// Whether a value is plain arithmetic on indices, sizes and scalars.
fn is_plain(values: &Values, value: Value, depth: usize) -> bool {
    let def = &values[value];
    def.args.is_empty()
        || is_arithmetic(def)
            && depth < MAX_DEPTH
            && def.args.iter().all(|&arg| is_plain(values, arg, depth + 1))
}

impl Rules for Arms<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let is_choice = |&at: &Value| {
            let Def { op, args, .. } = &out.values()[at];
            matches!(op, Op::Select | Op::Binary(Binary::Min | Binary::Max))
                && args[args.len() - 2..].iter().all(|&arm| is_plain(out.values(), arm, 0))
        };
        let is_wanted =
            self.left > 0 && matches!(def.op, Op::Read(array) if self.active.contains(&array));
        let Some(axis) = def.args.iter().position(is_choice).filter(|_| is_wanted) else {
            return out.push(def);
        };
        let Def { op, args, .. } = out.values()[def.args[axis]].clone();
        let test = match op {
            Op::Binary(Binary::Min) => out.binary(Binary::Le, args[0], args[1]),
            Op::Binary(_) => out.binary(Binary::Le, args[1], args[0]),
            _ => args[0],
        };
        out.if_else(test, |out, which| {
            let mut arm = def.clone();
            arm.args[axis] = args[args.len() - 2 + which];
            vec![Arms { active: self.active, left: self.left - 1 }.value(out, arm)]
        })[0]
    }
}
