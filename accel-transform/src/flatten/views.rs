//! This module looks through the generates that have been emitted, to prove facts about extents
//! that vary.

use accel_ir::build::function;
use accel_ir::builder::{Builder, Plain, Rules, inline, rewrite};
use accel_ir::poly::{Atom, Forms};
use accel_ir::{Code, Def, Op, SizeDef, SizeId, SizeOp, Type, Value};

use super::Flattener;
use super::arrays::{ArrayRef, Extent, Source};
use super::scalar::Point;
use super::variance::Levels;

/// The most generates that are inlined into one function.
const MAX_VIEWS: usize = 32;

impl Flattener<'_> {
    /// `code`, with the generates that it reads inlined. Fusion does not do that across blocks.
    pub fn inlined(&self, code: &Code) -> Code {
        rewrite(&mut Views { flat: self, left: MAX_VIEWS }, code)
    }

    /// If `length` is `end - start`, and each slice provably ends where the next starts, those two.
    pub fn adjacent_ranges(&self, levels: &[Levels], length: Extent) -> Option<[Extent; 2]> {
        let (&[level], Extent::Varying(length)) = (levels, length) else { return None };
        let Source::Arithmetic(SizeOp::Sub, bounds) = self.array(length).source else {
            return None;
        };
        let both = function(&[Type::I64], |out, k| {
            let bound = |(extent, shift)| {
                let mut point = Point::new(self, 0);
                point.enter(level, out.offset(k[0], shift));
                point.extent(out, extent)
            };
            bounds.into_iter().zip([0, 1]).map(bound).collect()
        });
        let (mut out, k) = Builder::new(&[Type::I64]);
        let both = inline(&mut out, &mut Views { flat: self, left: MAX_VIEWS }, &both, &k);
        (both[0] == both[1]).then_some(bounds)
    }

    /// A size that equals `scalar` in all slices, if what varies in it cancels, as it does in the
    /// length of `i..i + 3`.
    pub fn uniform_value(&mut self, scalar: ArrayRef) -> Option<SizeId> {
        let levels = self.axes(self.array(scalar).levels, &[]);
        let code = self.inlined(&function(&vec![Type::I64; levels.len()], |out, slices| {
            let mut point = Point::new(self, 0);
            levels.iter().zip(slices).for_each(|(axis, &slice)| point.enter(axis.level, slice));
            vec![point.read(out, scalar, &[])]
        }));
        let form = Forms::default().of(&code.values, code.body.yields[0]);
        let column = |value: Value| match code.values[value] {
            Def { op: Op::Read(array), ref args, .. } if args.is_empty() => Some(array),
            _ => None,
        };
        form.atoms()
            .all(|atom| !matches!(atom, Atom::Value(value) if column(value).is_none()))
            .then_some(())?;
        if let Some(value) = form.as_constant() {
            let constant = self.constant(value);
            return Some(self.most(constant));
        }
        let mut terms = Vec::new();
        for term in form.terms() {
            let mut factors = vec![self.out.constant(term.coefficient)];
            for &atom in &term.factors {
                factors.push(match atom {
                    Atom::Size(size) => size,
                    Atom::Value(value) => self.out.define(SizeDef::Read(column(value)?)),
                });
            }
            terms.push(self.out.reduce(SizeOp::WrappingMul, &factors));
        }
        Some(self.out.reduce(SizeOp::WrappingAdd, &terms))
    }
}

/// Inlines generates and constant sizes, so that CSE finds the reads that are equal.
struct Views<'f, 'a> {
    flat: &'f Flattener<'a>,
    left: usize,
}

impl Rules for Views<'_, '_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let flat = self.flat;
        match def.op {
            Op::Size(size) if let Some(&value) = flat.constants.get(&size) => {
                out.constant(Type::I64, value as u64)
            }
            Op::Read(array)
                if let Some((code, field)) =
                    flat.generates.get(&array).filter(|_| self.left > 0) =>
            {
                self.left -= 1;
                inline(out, self, code, &def.args)[*field]
            }
            _ => Plain.value(out, def),
        }
    }
}
