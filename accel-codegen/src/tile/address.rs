//! Lowers multidimensional indices to linear offsets.
//!
//! Each offset is rebuilt from its polynomial normal form as `base + constant`. Accesses with the
//! same base can then be seen to be adjacent, and the factors of the base show how they are
//! aligned. Arrays are assumed to be in row-major order.

use accel_ir::builder::Builder;
use accel_ir::poly::Atom;
use accel_ir::{ArrayId, Binary, Value};

use super::Tiler;

/// Alignment is tracked only up to this many elements.
const MAX_ALIGNMENT: u64 = 1 << 16;

/// An offset, as the sum of a value and a constant.
#[derive(Debug, Clone, Copy)]
pub(super) struct Address {
    pub base: Value,
    pub delta: i64,
    /// A power of two that is known to divide `base`.
    pub multiple: u64,
    /// A power of two that divides the change in `base` from one tile to the next in a row.
    /// Neighbouring threads have the same alignment modulo this number, even where that alignment
    /// is unknown.
    pub step_multiple: u64,
}

impl Tiler<'_> {
    /// The offset of `index` in a column, or `None` for rank 0.
    pub(super) fn offset(
        &mut self,
        out: &mut Builder,
        array: ArrayId,
        index: &[Value],
    ) -> Option<Value> {
        let mut position = *index.first()?;
        for (&value, &extent) in index.iter().zip(&self.operands[&array].shape).skip(1) {
            let extent = self.size(out, extent);
            position = out.binary(Binary::Mul, position, extent);
            position = out.binary(Binary::Add, position, value);
        }
        let address = self.address(out, position);
        let offset = out.offset(address.base, address.delta);
        self.addresses.insert(offset, address);
        Some(offset)
    }

    /// A power of two that is known to divide `atom`.
    fn multiple(&self, atom: Atom) -> u64 {
        let (unit, divisible) = self.tiling.multiples;
        match atom {
            Atom::Value(value) => self.starts.get(&value).map_or(1, |start| start.multiple),
            Atom::Size(size) => {
                let position = self.kernel.layout().sizes.iter().position(|&known| known == size);
                if position.is_some_and(|bit| divisible >> bit & 1 == 1) { unit.into() } else { 1 }
            }
        }
    }

    /// Rebuilds `position` from its normal form, in the index type. The true value fits that type,
    /// so the terms may safely wrap.
    fn address(&mut self, out: &mut Builder, position: Value) -> Address {
        let ty = self.tiling.index;
        let base = out.constant(ty, 0);
        let mut address = Address { base, delta: 0, multiple: MAX_ALIGNMENT, step_multiple: 1 };
        for term in self.polynomials.of(out.values(), position).terms() {
            if term.factors.is_empty() {
                address.delta = term.coefficient;
                continue;
            }
            let magnitude = term.coefficient.unsigned_abs();
            let mut product = out.constant(ty, magnitude);
            let mut multiple = MAX_ALIGNMENT.min(1 << magnitude.trailing_zeros());
            for &atom in &term.factors {
                let factor = match atom {
                    Atom::Size(size) => out.size(size),
                    Atom::Value(value) => value,
                };
                multiple = MAX_ALIGNMENT.min(multiple * self.multiple(atom));
                let factor = out.cast(factor, ty);
                product = out.binary(Binary::Mul, product, factor);
            }
            let op = if term.coefficient < 0 { Binary::Sub } else { Binary::Add };
            address.base = out.binary(op, address.base, product);
            address.multiple = address.multiple.min(multiple);
            if matches!(term.factors[..], [Atom::Value(start)] if self.starts.contains_key(&start))
            {
                address.step_multiple = address.step_multiple.max(multiple);
            }
        }
        address
    }
}
