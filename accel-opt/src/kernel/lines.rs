//! This module finds how many of the last axes of a kernel's innermost loop form one *line*: axes
//! that the code uses only in addresses, and there as if they were flattened. The position within
//! a line then never needs to be divided into indices, as for the height and width of an image
//! whose mean is taken.

use accel_ir::poly::{Atom, Poly};
use accel_ir::{Binary, IdVec, Op, Stmt, Type, Value};

use super::{Axes, Kernel, Purpose};
use crate::analysis::Read;

/// The `axes` that the code uses for more than polynomials that index arrays.
fn used_as_numbers(kernel: &Kernel, axes: &[Value]) -> Axes {
    let values = &kernel.code.values;
    let (mut terms, mut used) = (IdVec::filled(values.len(), 0), 0);
    axes.iter().enumerate().for_each(|(k, &axis)| terms[axis] = 1 << k);
    kernel.code.body.each_stmt(&mut |stmt, _| {
        let all = stmt.operands(values).iter().fold(0, |all, &value| all | terms[value]);
        match stmt {
            Stmt::Let(value) => match (values[*value].op, values[*value].ty) {
                (Op::Binary(Binary::Add | Binary::Sub | Binary::Mul), Type::I64) => {
                    terms[*value] = all
                }
                (Op::Read(_), _) => {}
                _ => used |= all,
            },
            Stmt::Store(store) => used |= terms[store.value],
            _ => used |= all,
        }
    });
    kernel.code.body.each_stmt(&mut |stmt, _| {
        let yields = stmt.regions().into_iter().flat_map(|region| &region.yields);
        yields.for_each(|&value| used |= terms[value]);
    });
    used
}

/// How many axes are merged into the last one, for a kernel with these `axes` and `accesses`.
pub(super) fn merged_axes(kernel: &Kernel, axes: &[Value], accesses: &[Read]) -> usize {
    let (space, rank) = (kernel.space(), kernel.inner.as_ref().unwrap_or(&kernel.outer).len());
    // A sweep has an index of its own, whose accesses are not analysed.
    if rank < 3 || matches!(kernel.purpose, Purpose::Scan(_)) {
        return 0;
    }
    let used = used_as_numbers(kernel, axes);
    let continues = |&axis: &usize| {
        let is_flat = |access: &Read| {
            let extent = Poly::from(Atom::Size(space[axis]));
            let whole = access.slopes[axis].as_ref().and_then(|slope| slope.times(&extent));
            whole.is_some() && whole == access.slopes[axis - 1]
        };
        used >> (axis - 1) & 0b11 == 0 && accesses.iter().all(is_flat)
    };
    // A loop whose axes all merge has no divisions anyway.
    let merged = (1..space.len()).rev().take(rank - 1).take_while(continues).count();
    if merged + 1 == rank { 0 } else { merged }
}
