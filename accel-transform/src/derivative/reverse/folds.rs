//! This module reverses folds.
//!
//! A sum passes its adjoint to every element, and an extreme to the one that won. With any other
//! operator, the result is `prefix · element · suffix`, and two exclusive scans give those for each
//! element. That divides by nothing, so it is exact for a product with zeros.

use accel_ir::build::{Column, function, ids, position, read};
use accel_ir::builder::{Builder, Plain, inline};
use accel_ir::{ArrayOp, Binary, Code, Fold, Kind, Type, Value};

use super::elements::{present, seeded};
use super::{Adjoints, Reverse};
use crate::derivative::algebra::{int, when};
use crate::derivative::emit::{groups, over, scan, types};
use crate::derivative::equivalents::{Owners, one_axis, seed_apart, segments_by_scan};
use crate::derivative::operators::{Class, Operator, can_combine};

/// Makes a fold also give, for each active field, the position in its row that it takes that field from.
fn find_winners(op: &mut ArrayOp, fold: &Fold, operator: &Operator<'_>, winners: &[Column]) {
    op.kind = Kind::Fold(Box::new(Fold { operator: operator.with_positions(), ..fold.clone() }));
    op.element = over(op.space.len(), |out, index| {
        let at = position(out, &index[fold.kept..], &op.space[fold.kept..]);
        [inline(out, &mut Plain, &op.element, index), vec![at; winners.len()]].concat()
    });
    op.results.extend(ids(winners));
}

impl Reverse<'_, '_> {
    pub fn fold(&mut self, op: &mut ArrayOp, fold: &Fold, adjoints: &Adjoints) {
        let operator = Operator { code: &fold.operator, fields: self.positions(&op.results) };
        let class = match operator.class(&self.active) {
            Class::Selecting
                if !can_combine(
                    &[operator.types(), vec![Type::I64; operator.fields.len()]].concat(),
                ) =>
            {
                Class::General
            }
            class => class,
        };
        let matters =
            |seed: &&Code| class != Class::Additive || !self.positions(&seed.reads()).is_empty();
        if let Some(seed) = fold.seed.as_ref().filter(matters) {
            return self.like(adjoints, |out| seed_apart(out, op, fold, seed));
        }
        match (class, &fold.offsets) {
            (Class::Additive, _) => self.spread(op, adjoints, None),
            (Class::Selecting, _) => {
                let found =
                    self.out.new_columns(op.rows(), &vec![Type::I64; operator.fields.len()]);
                let mut winners = vec![None; adjoints.len()];
                operator.fields.iter().zip(&found).for_each(|(&k, &own)| winners[k] = Some(own));
                self.spread(op, adjoints, Some(&winners));
                find_winners(op, fold, &operator, &found);
            }
            (_, Some(offsets)) => {
                self.like(adjoints, |out| segments_by_scan(out, op, &fold.operator, offsets))
            }
            _ if op.space.len() != fold.kept + 1 => self.like(adjoints, |out| one_axis(out, op)),
            _ => self.general_fold(op, fold, adjoints),
        }
    }

    /// Gives each element the adjoint of its row, or only the `winners`.
    fn spread(&mut self, op: &ArrayOp, adjoints: &Adjoints, winners: Option<&Adjoints>) {
        let ((positions, adjoints), kept) = (present(adjoints), op.rows().len());
        let element = |out: &mut Builder, index: &[Value]| {
            let (values, mut own) =
                (inline(out, &mut Plain, &op.element, index), read(out, &adjoints, &index[..kept]));
            for (adjoint, winner) in
                own.iter_mut().zip(positions.iter().filter_map(|&k| winners?[k]))
            {
                let (at, winner) = (
                    position(out, &index[kept..], &op.space[kept..]),
                    winner.at(out, &index[..kept]),
                );
                let (wins, ty) = (out.binary(Binary::Eq, at, winner), out.types(&[*adjoint]));
                *adjoint = when(out, wins, &ty, |_| vec![*adjoint])[0];
            }
            seeded(&values, &positions, own)
        };
        let Some(offsets) = op.kind.offsets() else { return self.elements(&op.space, element) };
        let (owners, fields) = (Owners::of(self.out, op, offsets), op.fields());
        let both = Vec::from_iter(positions.iter().map(|&k| fields[k]).chain(types(&adjoints)));
        self.elements(&owners.space, |out, index| owners.within(out, index, &both, element));
    }

    fn general_fold(&mut self, op: &ArrayOp, fold: &Fold, adjoints: &Adjoints) {
        let swapped = function(&op.fields().repeat(2), |out, both| {
            let (later, earlier) = both.split_at(both.len() / 2);
            inline(out, &mut Plain, &fold.operator, &[earlier, later].concat())
        });
        let [prefixes, suffixes] =
            [(fold.operator.clone(), false), (swapped, true)].map(|(operator, reversed)| {
                groups(&self.out.push(
                    scan(fold.kept, operator, reversed),
                    &op.space,
                    op.element.clone(),
                ))[2]
                    .to_vec()
            });
        // What the operator reads counts once for each element, where that joins its prefix.
        let (mut rest, reads) = (fold.operator.clone(), fold.operator.reads());
        rest.rename_reads(
            &self
                .positions(&reads)
                .into_iter()
                .map(|k| (reads[k], self.constant_copy(reads[k]).id))
                .collect(),
        );
        let (positions, adjoints) = present(adjoints);
        self.elements(&op.space, |out, index| {
            let (length, at) = (out.size(op.space[fold.kept]), index[fold.kept]);
            let ends = [int(out, 0), out.offset(length, -1)];
            let mut total = inline(out, &mut Plain, &op.element, index);
            for (side, (others, operator)) in
                [(&prefixes, &fold.operator), (&suffixes, &rest)].into_iter().enumerate()
            {
                let is_end = out.binary(Binary::Eq, at, ends[side]);
                total = out.if_else(is_end, |out, which| {
                    if which == 0 {
                        return total.clone();
                    }
                    let mut both = [read(out, others, index), total.clone()];
                    both.rotate_left(side);
                    inline(out, &mut Plain, operator, &both.concat())
                });
            }
            seeded(&total, &positions, read(out, &adjoints, &index[..fold.kept]))
        });
    }
}
