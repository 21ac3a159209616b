//! This module gives the array primitives their tangents.
//!
//! An operator becomes one on pairs of values and tangents, which is as associative. A sum needs no
//! such pairs: its tangent is another sum.

use accel_ir::build::{Column, function, ids};
use accel_ir::builder::Builder;
use accel_ir::{ArrayOp, Code, Fold, Instr, Kind, Scan, Scatter, Value};

use super::Forward;
use crate::derivative::algebra::{or_zero, slope_type};
use crate::derivative::emit::addition;
use crate::derivative::equivalents::{
    fold_by_scan, one_axis, scan_by_doubling, scatter_by_sort, seed_apart, segments_by_scan,
};
use crate::derivative::operators::{Class, Operator, can_combine};

/// Whether an operator gives its first operand.
pub(in crate::derivative) fn overwrites(operator: &Code) -> bool {
    operator.body.params.starts_with(&operator.body.yields)
}

impl Forward<'_, '_> {
    pub fn operation(&mut self, op: &ArrayOp) {
        self.out.site = op.site;
        let types = op.fields();
        let fields = self.positions(&op.results[..types.len()]);
        let operator =
            op.kind.codes().first().map(|&code| Operator { code, fields: fields.clone() });
        let is_additive =
            operator.as_ref().is_some_and(|own| own.class(&self.active) == Class::Additive);
        let slopes = Vec::from_iter(fields.iter().map(|&k| slope_type(types[k])));
        let fits = is_additive || can_combine(&[&types[..], &slopes].concat());
        let needs_equivalent = match (&op.kind, &operator) {
            // Which of two tied entries wins must not depend on their timing.
            (Kind::Scatter(_), Some(own)) => !is_additive && !overwrites(own.code),
            (Kind::Fold(_) | Kind::Scan(_), _) => !fits,
            _ => false,
        };
        if needs_equivalent || is_additive {
            self.out.body.push(Instr::Work(Box::new(op.clone())));
        }
        if needs_equivalent {
            return self.like(&op.results, |out| match &op.kind {
                Kind::Fold(fold) if let Some(seed) = &fold.seed => seed_apart(out, op, fold, seed),
                Kind::Fold(fold) if let Some(offsets) = &fold.offsets => {
                    segments_by_scan(out, op, &fold.operator, offsets)
                }
                Kind::Scatter(target) => scatter_by_sort(out, op, target, op.kind.codes()[0]),
                _ if op.space.len() != op.rows().len() + 1 => one_axis(out, op),
                Kind::Fold(fold) => fold_by_scan(out, op, fold),
                Kind::Scan(scan) => scan_by_doubling(out, op, scan),
                _ => unreachable!("no other operation has an operator"),
            });
        }

        // An additive operation keeps only the tangents of its fields.
        let kept = if is_additive { 0 } else { types.len() };
        let dual = |this: &Self, code: &Code, place: usize| {
            function(&code.types(&code.body.params), |out, args| {
                let wanted = Vec::from_iter(fields.iter().map(|k| place + k));
                let (mut yields, found) =
                    this.tangents.inline(out, code, args, (1, Vec::new()), &wanted);
                yields.truncate(place + kept);
                yields
                    .extend(found[0].iter().zip(&slopes).map(|(&own, &ty)| or_zero(out, own, ty)));
                yields
            })
        };
        let mut combine = operator
            .map(|own| if is_additive { addition(&slopes) } else { self.dual_operator(&own) });
        let mut operator = || combine.take().expect("a fold and a scan have operators");
        let kind = match &op.kind {
            Kind::Fold(fold) => Kind::Fold(Box::new(Fold {
                operator: operator(),
                seed: fold.seed.as_ref().map(|seed| dual(self, seed, 0)),
                ..Fold::clone(fold)
            })),
            Kind::Scan(scan) => Kind::Scan(Box::new(Scan { operator: operator(), ..**scan })),
            Kind::Scatter(target) => {
                let mut defaults = Vec::from_iter(target.defaults.iter().take(kept).copied());
                if !target.defaults.is_empty() {
                    defaults.extend(
                        fields.iter().map(|&k| self.tangent_or_zeros(target.defaults[k]).id),
                    );
                }
                // Entries of one word may collide, and must now keep their tangents with them.
                let may_collide = combine.is_none() && types.len() == 1 && !defaults.is_empty();
                let whole = || {
                    function(&[&types[..], &slopes].concat().repeat(2), |_, both| {
                        both[..2].to_vec()
                    })
                };
                let operator = combine.or(may_collide.then(whole));
                Kind::Scatter(Box::new(Scatter { defaults, operator, ..Scatter::clone(target) }))
            }
            other => other.clone(),
        };
        let element = dual(self, &op.element, op.element.body.yields.len() - types.len());
        let mut results = Vec::new();
        for (group, shape) in op.results.chunks(types.len()).zip(op.shapes()) {
            let tangents: Vec<Column> = self.out.new_columns(shape, &slopes);
            self.tangents
                .columns
                .extend(fields.iter().map(|&k| group[k]).zip(tangents.iter().copied()));
            results.extend([&group[..kept], &ids(&tangents)].concat());
        }
        self.out.body.push(Instr::Work(Box::new(ArrayOp { element, kind, results, ..op.clone() })));
    }

    /// The operator for elements that end in the tangents of their active fields.
    fn dual_operator(&self, operator: &Operator<'_>) -> Code {
        let (types, slopes) = (operator.types(), operator.slope_types());
        function(&[&types[..], &slopes].concat().repeat(2), |out: &mut Builder, both: &[Value]| {
            let [a, b] = [0, 1]
                .map(|side| both[side * both.len() / 2..][..both.len() / 2].split_at(types.len()));
            let seeds = [[a.1, b.1].map(|own| own.iter().copied().map(Some).collect())];
            let (mut yields, found) =
                operator.apply(out, &[a.0, b.0].concat(), &seeds, &self.tangents);
            yields.extend(found[0].iter().zip(&slopes).map(|(&own, &ty)| or_zero(out, own, ty)));
            yields
        })
    }
}
