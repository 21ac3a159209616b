//! This module reverses the operations that move elements: scatters, sorts and trims.

use std::rc::Rc;

use accel_ir::build::{Column, position, read};
use accel_ir::builder::{Builder, Plain, inline};
use accel_ir::poly::{Atom, Forms};
use accel_ir::{ArrayOp, Binary, Instr, Kind, Scatter, Sort, Trim, Type, Value};

use super::elements::{present, seeded};
use super::{Adjoints, Reverse};
use crate::derivative::adjoint::{Part, Update};
use crate::derivative::algebra::when;
use crate::derivative::emit::{Emit, over, scatter, types};
use crate::derivative::equivalents::scatter_by_sort;
use crate::derivative::forward::overwrites;
use crate::derivative::operators::{Class, Operator};

/// Whether two entries of a scatter that only overwrites may have the same place.
fn may_collide(op: &ArrayOp, target: &Scatter) -> bool {
    let (code, mut forms) = (&op.element, Forms::default());
    let place = Vec::from_iter(
        code.body.yields[1..=target.shape.len()].iter().map(|&at| forms.of(&code.values, at)),
    );
    let is_followed = |&axis: &Value| {
        let mut lines = place.iter().filter_map(|at| at.split(Atom::Value(axis)));
        lines.any(|(slope, rest)| {
            slope.as_constant() == Some(1) && rest.atoms().all(|atom| matches!(atom, Atom::Size(_)))
        })
    };
    let is_promised =
        target.operator.is_none() && (target.defaults.is_empty() || op.results.len() > 1);
    !is_promised && !code.body.params.iter().all(is_followed)
}

impl Reverse<'_, '_> {
    /// Returns what must run before the scatter.
    pub fn scatter(
        &mut self,
        op: &mut ArrayOp,
        target: &Scatter,
        adjoints: &Adjoints,
    ) -> Vec<Instr> {
        let ((positions, present), rank) = (present(adjoints), target.shape.len());
        let mut before = Vec::new();
        let combines = target.operator.as_ref().filter(|own| !overwrites(own));
        if let Some(code) = combines {
            if (Operator { code, fields: self.positions(&op.results) }).class(&self.active)
                != Class::Additive
            {
                self.like(adjoints, |out| scatter_by_sort(out, op, target, code));
                return before;
            }
            self.add_columns(&target.defaults, adjoints);
        } else if may_collide(op, target) {
            before = self.aside(|this| this.choose_winners(op, target)).0;
        }

        let pick = |out: &mut Builder, entry: &[Value]| {
            when(out, entry[0], &types(&present), |out| read(out, &present, &entry[1..=rank]))
        };
        let entry =
            |out: &mut Builder, index: &[Value]| inline(out, &mut Plain, &op.element, index);
        let mut picked = None;
        if combines.is_none() && !self.positions(&target.defaults).is_empty() {
            // The adjoints of the entries are stored first, so that a loop can clear theirs in place.
            picked = (self.loops > 0).then(|| {
                self.out.op(Kind::Generate { barrier: true }, &op.space, |out, index| {
                    let entry = entry(out, index);
                    pick(out, &entry)
                })
            });
            let cleared =
                self.out.op(scatter(&target.shape, &present, None), &op.space, |out, index| {
                    [&entry(out, index)[..=rank], &out.zeros(&types(&present))].concat()
                });
            let defaults = Vec::from_iter(positions.iter().map(|&k| target.defaults[k]));
            self.add_columns(&defaults, &Vec::from_iter(cleared.into_iter().map(Some)));
        }
        self.elements(&op.space, |out, index| {
            let entry = entry(out, index);
            let adjoints = match &picked {
                Some(picked) => read(out, picked, index),
                None => pick(out, &entry),
            };
            seeded(&entry[1 + rank..], &positions, adjoints)
        });
        before
    }

    /// Appends a scatter that chooses among the entries for each place, and makes `op` write only those.
    fn choose_winners(&mut self, op: &mut ArrayOp, target: &Scatter) {
        let (rank, space) = (target.shape.len(), &op.space);
        let winners = self.out.op(scatter(&target.shape, &[], None), space, |out, index| {
            [&inline(out, &mut Plain, &op.element, index)[..=rank], &[position(out, index, space)]]
                .concat()
        })[0];
        op.element = over(space.len(), |out, index| {
            let mut entry = inline(out, &mut Plain, &op.element, index);
            entry[0] = when(out, entry[0], &[Type::Bool], |out| {
                let (winner, own) =
                    (winners.at(out, &entry[1..=rank]), position(out, index, space));
                vec![out.binary(Binary::Eq, winner, own)]
            })[0];
            entry
        });
        op.kind = Kind::Scatter(Box::new(Scatter { operator: None, ..target.clone() }));
    }

    /// Makes a sort move the indices of its elements too, and returns what must run before it. Where only
    /// some ranks have adjoints, only their indices are read, so a selection stays one.
    pub fn sort(&mut self, sort: &mut Sort) -> Vec<Instr> {
        self.out.site = sort.site;
        let shape = self.out.shape(sort.results[0]);
        let (last, order) = (shape.len() - 1, self.out.new_columns(&shape, &[Type::I64])[0]);
        let (before, indices) =
            self.aside(|this| this.out.generate(&shape, |_, index| vec![index[last]]));
        let mut whole = Vec::new();
        for (&source, result) in sort.sources.iter().zip(&sort.results) {
            let Some(adjoint) = self.adjoints.get(result) else { continue };
            if adjoint.base.is_some() || adjoint.parts.iter().any(|part| part.update.is_none()) {
                whole.push((source, *result));
                continue;
            }
            for Update { space, place, value } in self
                .adjoints
                .remove(result)
                .into_iter()
                .flat_map(|own| own.parts)
                .flat_map(|part| part.update)
            {
                let place = Rc::new(over(space.len(), |out, index| {
                    let mut place = inline(out, &mut Plain, &place, index);
                    place[1 + last] =
                        when(out, place[0], &[Type::I64], |out| vec![order.at(out, &place[1..])])
                            [0];
                    place
                }));
                self.add_part(
                    source,
                    Part { gather: None, update: Some(Update { space, place, value }) },
                );
            }
        }
        let (sources, results): (Vec<_>, Vec<_>) = whole.into_iter().unzip();
        let adjoints = Vec::from_iter(
            self.take(&results)
                .into_iter()
                .zip(&results)
                .map(|(own, &like)| self.or_zeros(own, like)),
        );
        let moved = self.out.op(scatter(&shape, &[], None), &shape, |out, index| {
            [
                &[out.constant(Type::Bool, 1)],
                &index[..last],
                &[order.at(out, index)],
                &read(out, &adjoints, index),
            ]
            .concat()
        });
        self.add_columns(&sources, &Vec::from_iter(moved.into_iter().map(Some)));
        sort.sources.push(indices[0].id);
        sort.results.push(order.id);
        before
    }

    pub fn trim(&mut self, trim: &Trim, adjoints: &Adjoints) {
        let (positions, adjoints): (_, Vec<Column>) = present(adjoints);
        for (k, adjoint) in positions.into_iter().zip(adjoints) {
            let padded = over(1, |out, at| {
                let length = out.size(trim.result.shape[0]);
                let is_kept = out.binary(Binary::InBounds, at[0], length);
                when(out, is_kept, &[adjoint.ty], |out| vec![adjoint.at(out, at)])
            });
            self.add_part(trim.sources[k], Part::dense(padded));
        }
    }
}
