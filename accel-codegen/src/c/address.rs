//! Addresses, in a form whose constant part costs no instruction.

use accel_ir::{ArrayId, Binary, Code, Op, Stmt, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Printer, literal};
use crate::tile::MAX_SHIFT;

impl Printer<'_> {
    /// The value that must be in scope wherever `value` is used: itself, unless it is only printed as a part
    /// of addresses.
    pub fn stands_for(&self, value: Value) -> Value {
        if self.offsets.contains(&value) { self.code.values[value].args[0] } else { value }
    }

    /// The address of an element.
    pub fn address(&mut self, array: ArrayId, offset: Option<Value>) -> String {
        let Some(offset) = offset else { return self.arrays[&array].0.clone() };
        // Functions pass each other the sums that have a variable, and not their terms.
        let may_split = !self.functions.exist || self.offsets.contains(&offset);
        let (base, delta) = split(self.code, offset).filter(|_| may_split).unwrap_or((offset, 0));
        self.shifted(array, base, delta)
    }

    /// The address of element `base + delta`, a sum that may wrap.
    pub(super) fn shifted(&mut self, array: ArrayId, base: Value, delta: i64) -> String {
        let is_data = self.code.values[base].op == Op::Cast;
        let (index, base) = (self.ty(base), self.name(base));
        let (column, sign) = (&self.arrays[&array].0, if delta < 0 { '-' } else { '+' });
        match delta.unsigned_abs() {
            0 if index != Type::U32 || is_data => format!("{column} + {base}"),
            0 => format!("{column} + (i32){base}"),
            // In this form the constant becomes part of the instruction.
            amount @ ..=MAX_SHIFT if index == Type::U32 => {
                format!("{column} + ((i32){base} {sign} {amount}ll)")
            }
            amount => {
                format!(
                    "{column} + ({base} {sign} {})",
                    literal::literal(index, index.wrap(amount))
                )
            }
        }
    }
}

/// An offset as a value plus a constant, if it is such a sum.
fn split(code: &Code, offset: Value) -> Option<(Value, i64)> {
    let def = &code.values[offset];
    let &[base, amount] = &def.args[..] else { return None };
    let (Op::Binary(Binary::Add), Op::Const(bits)) = (def.op, code.values[amount].op) else {
        return None;
    };
    Some((base, if def.ty == Type::U32 { (bits as i32).into() } else { bits as i64 }))
}

/// The sums that are only used as offsets, and so are printed within addresses.
pub(super) fn only_offsets(code: &Code) -> FxHashSet<Value> {
    let mut uses = FxHashMap::<Value, usize>::default();
    code.body.each_use(&code.values, &mut |value| *uses.entry(value).or_default() += 1);
    code.body.each_stmt(&mut |stmt, _| {
        let offset = match stmt {
            Stmt::Store(store) => store.index.first(),
            Stmt::Let(value) if matches!(code.values[*value].op, Op::Read(_)) => {
                code.values[*value].args.first()
            }
            _ => None,
        };
        offset.and_then(|offset| uses.get_mut(offset)).into_iter().for_each(|count| *count -= 1);
    });
    uses.into_iter()
        .filter(|&(value, count)| count == 0 && split(code, value).is_some())
        .map(|(value, _)| value)
        .collect()
}
