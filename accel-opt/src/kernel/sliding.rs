//! This module recognises *sliding windows*: folds such as a filter or a blur, in which
//! neighbouring results read mostly the same elements.

use accel_ir::poly::{Atom, Forms};
use accel_ir::{Op, Stmt, Value};

use super::{Axes, Kernel, Purpose};

/// The outer axes of a fold that some read adds to the index of an inner loop, perhaps under a
/// boundary rule.
pub(super) fn sliding_axes(kernel: &Kernel) -> Axes {
    let outer = kernel.code.body.first_loop().filter(|_| kernel.purpose == Purpose::Fold);
    let Some(outer) = outer else { return 0 };
    let (values, mut forms) = (&kernel.code.values, Forms::interior());
    let (mut steps, mut axes) = (Vec::<Value>::new(), 0);
    outer.body.each_stmt(&mut |stmt, _| match stmt {
        Stmt::Loop(nest) => steps.extend(&nest.body.params),
        Stmt::Let(value) if matches!(values[*value].op, Op::Read(_)) => {
            for &index in &values[*value].args {
                let form = forms.of(values, index);
                let adds = |value: &Value| {
                    let mut terms =
                        form.terms().iter().filter(|term| term.coefficient.unsigned_abs() == 1);
                    terms.any(|term| term.factors[..] == [Atom::Value(*value)])
                };
                let added = outer.body.params.iter().zip(0..).filter(|(axis, _)| adds(axis));
                axes |= added.filter(|_| steps.iter().any(adds)).map(|(_, k)| 1 << k).sum::<Axes>();
            }
        }
        _ => {}
    });
    axes
}
