//! This module reverses calls: of libraries, of foreign functions, and of functions with a custom
//! derivative.

use accel_ir::build::{Column, index_at};
use accel_ir::{Control, Derivative, Flow, Id, Library, Native, Renaming, SizeId, columns_of};

use super::{Adjoints, Reverse};
use crate::derivative::emit::Emit;
use crate::derivative::forward::transform_like;
use crate::derivative::products::{conjugate, product, space};

impl Reverse<'_, '_> {
    pub fn call(&mut self, call: &Control, adjoints: &Adjoints) {
        match (&call.flow, adjoints) {
            (Flow::Foreign(Native::Library(Library::Matmul)), &[Some(adjoint)]) => {
                let operands = Vec::from_iter(columns_of(&call.init));
                self.positions(&operands)
                    .into_iter()
                    .for_each(|which| self.product(call, which, adjoint));
            }
            // The adjoint of a transform is the one with the opposite exponent.
            (Flow::Foreign(Native::Library(Library::Fft { .. })), &[Some(adjoint)]) => {
                let conjugated = |this: &mut Self, column: Column| {
                    this.out.generate(&call.init[0].shape, |out, index| {
                        let own = column.at(out, index);
                        vec![conjugate(out, own)]
                    })[0]
                };
                let argument = conjugated(self, adjoint);
                let transformed = transform_like(self.out, call, argument);
                let result = conjugated(self, transformed);
                self.add_columns(&call.init[0].columns, &[Some(result)]);
            }
            (Flow::Derivative(Derivative::Custom), _) => self.custom(call, adjoints),
            _ => {
                let mut names = Renaming::default();
                names.bind(&call.blocks[0].params, &call.init);
                self.again(call, 0, names, adjoints);
            }
        }
    }

    /// Contributes to one operand of a matrix product. If that operand only repeats a matrix, the batch
    /// joins the axis that is summed, so that no adjoint is stored for each repetition.
    fn product(&mut self, call: &Control, which: usize, adjoint: Column) {
        let (space, [mut target, other]) =
            (space(&call.init), [which, 1 - which].map(|k| call.init[k].columns[0]));
        let (batch, &[m, n, k]) = space.split_last_chunk().expect("a product has three axes");
        let ([rows, columns, inner], mut shared) =
            (if which == 0 { [m, k, n] } else { [k, n, m] }, 0);
        if let Some(source) =
            self.facts.replicated(target).filter(|_| target.index() >= self.first_local)
        {
            let (own, whole) = (self.out.shape(source), &call.init[which].shape);
            let is_whole =
                own.iter().rev().zip(whole.iter().rev()).all(|(&a, &b)| self.facts.are_equal(a, b));
            if own.len() >= 2 && is_whole {
                (target, shared) = (source, whole.len() - own.len());
            }
        }
        let (summed, other) = ([&batch[..shared], &[inner]].concat(), self.out.column(other));
        let (batch, length) = (&batch[shared..], self.out.count(&summed));
        let shape = |matrix: [SizeId; 2]| [batch, &matrix].concat();
        let operands = [0, 1].map(|side| {
            let is_adjoint = side == which;
            if is_adjoint && shared == 0 {
                return self.out.converted(Some(adjoint), &space[..space.len() - 1], other.ty);
            }
            self.out.generate(&shape([[rows, length], [length, columns]][side]), |out, index| {
                let (batch, &(mut matrix)) =
                    index.split_last_chunk::<2>().expect("a matrix has two axes");
                let mut outer = index_at(out, matrix[1 - side], &summed);
                matrix[1 - side] = outer.remove(shared);
                matrix.rotate_left(usize::from(!is_adjoint));
                let own = if is_adjoint { adjoint } else { other }
                    .at(out, &[&outer, batch, &matrix].concat());
                vec![if is_adjoint { out.cast(own, other.ty) } else { conjugate(out, own) }]
            })[0]
        });
        let sums = product(self.out, operands, &[batch, &[rows, columns, length]].concat());
        self.add_columns(&[target], &[Some(sums)]);
    }

    fn custom(&mut self, call: &Control, adjoints: &Adjoints) {
        let (function, args) = (&call.blocks[0], Vec::from_iter(columns_of(&call.init)));
        if !self.positions(&args).is_empty() {
            let (mut dy, mut given) = (call.results.clone(), adjoints.iter());
            for (column, &adjoint) in
                dy.iter_mut().flat_map(|port| &mut port.columns).zip(&mut given)
            {
                let (ty, shape) = (self.out.column(*column).ty, self.out.shape(*column));
                *column = if ty.is_inexact() {
                    self.out.converted(adjoint, &shape, ty).id
                } else {
                    *column
                };
            }
            let all = [&call.init[..], &call.results, &dy].concat();
            let (rule, dx) = Renaming::default().inline(&call.blocks[1], &all, self.out.signature);
            self.out.body.extend(rule);
            let dx = self.out.columns(&Vec::from_iter(columns_of(&dx)));
            self.add_columns(&args, &Vec::from_iter(dx.into_iter().map(Some)));
        }
        let params = Vec::from_iter(columns_of(&function.params));
        if self
            .active_uses(&function.body, columns_of(&function.yields))
            .iter()
            .any(|own| !params.contains(own))
        {
            let mut constants = call.init.clone();
            constants
                .iter_mut()
                .flat_map(|port| &mut port.columns)
                .for_each(|own| *own = self.constant_copy(*own).id);
            self.like(adjoints, |out| {
                let (body, yields) =
                    Renaming::default().inline(function, &constants, out.signature);
                out.body.extend(body);
                out.columns(&Vec::from_iter(columns_of(&yields)))
            });
        }
    }
}
