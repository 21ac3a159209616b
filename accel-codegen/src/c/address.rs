//! Prints addresses so that a constant offset costs no instruction.
//!
//! Loads and stores can add an immediate to their address. An offset of the form `base + constant`
//! that is used only in addresses therefore gets no variable, and is folded into each address in a
//! form that the C compiler turns into that addressing mode.

use accel_ir::{ArrayId, Binary, Code, Op, Stmt, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Printer, literal};
use crate::tile::MAX_SHIFT;

impl Printer<'_> {
    /// The value that must be in scope wherever `value` is used. This is the base of an offset that
    /// is folded into addresses, and otherwise `value` itself.
    pub fn value_in_scope(&self, value: Value) -> Value {
        if self.folded_offsets.contains(&value) { self.code.values[value].args[0] } else { value }
    }

    /// The address of an element.
    pub fn address(&mut self, array: ArrayId, offset: Option<Value>) -> String {
        let Some(offset) = offset else { return self.arrays[&array].0.clone() };
        // An outlined function receives an offset that has a variable, and not the terms of that
        // offset, so the terms may be out of scope.
        let may_split = !self.functions.exist || self.folded_offsets.contains(&offset);
        let (base, delta) = split(self.code, offset).filter(|_| may_split).unwrap_or((offset, 0));
        self.shifted(array, base, delta)
    }

    /// The address of element `base + delta`. The sum may wrap around in the index type.
    pub(super) fn shifted(&mut self, array: ArrayId, base: Value, delta: i64) -> String {
        let is_data = self.code.values[base].op == Op::Cast;
        let (index, base) = (self.ty(base), self.name(base));
        let (column, sign) = (&self.arrays[&array].0, if delta < 0 { '-' } else { '+' });
        match delta.unsigned_abs() {
            0 if index != Type::U32 || is_data => format!("{column} + {base}"),
            0 => format!("{column} + (i32){base}"),
            // In this form the constant becomes an immediate of the load or store.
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

/// Splits an offset of the form `base + constant` into those two terms.
fn split(code: &Code, offset: Value) -> Option<(Value, i64)> {
    let def = &code.values[offset];
    let &[base, amount] = &def.args[..] else { return None };
    let (Op::Binary(Binary::Add), Op::Const(bits)) = (def.op, code.values[amount].op) else {
        return None;
    };
    Some((base, if def.ty == Type::U32 { (bits as i32).into() } else { bits as i64 }))
}

/// The sums `base + constant` that are used only as offsets, and so can be folded into addresses.
pub(super) fn folded_offsets(code: &Code) -> FxHashSet<Value> {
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
