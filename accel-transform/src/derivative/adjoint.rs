//! This module holds the adjoint of a column as the parts that its readers contribute, and adds those
//! up once all are known.
//!
//! A part that touches few elements can be added in place, so that a loop which reads one slice in each
//! iteration pays only for that slice.

use std::rc::Rc;

use accel_ir::build::{BlockBuilder, Column};
use accel_ir::builder::{Plain, inline};
use accel_ir::{Code, Shape, Type};

use super::algebra::{add, or_zero};
use super::emit::{Emit, addition, over, scatter, types};

/// One generate adds at most this many parts that could be added in place instead.
const MAX_GATHERED: usize = 32;

/// A term of an adjoint, in at least one of two forms.
pub(super) struct Part {
    /// The term at each index of the column.
    pub gather: Option<Code>,
    pub update: Option<Update>,
}

/// A term as the entries of a scatter.
pub(super) struct Update {
    pub space: Shape,
    /// From an index of the space to a flag and an index of the column. Columns that share this are
    /// updated by one scatter.
    pub place: Rc<Code>,
    pub value: Code,
}

#[derive(Default)]
pub(super) struct Adjoint {
    /// A term that is stored, and so is cheap to update.
    pub base: Option<Column>,
    pub parts: Vec<Part>,
}

impl Part {
    pub fn dense(gather: Code) -> Part {
        Part { gather: Some(gather), update: None }
    }
}

impl Adjoint {
    /// Adds a whole column of this rank.
    pub fn add_column(&mut self, column: Column, rank: usize) {
        match self.base {
            Some(_) => {
                self.parts.push(Part::dense(over(rank, |out, index| vec![column.at(out, index)])))
            }
            None => self.base = Some(column),
        }
    }

    /// The sum of all but the updates, which it returns beside.
    fn gathered(
        self,
        out: &mut BlockBuilder<'_>,
        shape: &Shape,
        ty: Type,
    ) -> (Option<Column>, Vec<Update>) {
        let is_dense = self.base.is_none() || self.parts.iter().any(|part| part.update.is_none());
        let (mut terms, mut updates, mut optional) = (Vec::new(), Vec::new(), 0);
        for Part { gather, update } in self.parts {
            optional += usize::from(gather.is_some() && update.is_some());
            match (gather, update) {
                (Some(gather), update)
                    if update.is_none() || is_dense && optional <= MAX_GATHERED =>
                {
                    terms.push(gather)
                }
                (_, update) => updates.extend(update),
            }
        }
        if terms.is_empty() {
            return (
                self.base.or_else(|| (!updates.is_empty()).then(|| out.zeros(shape, ty))),
                updates,
            );
        }
        if let ([term], None) = (&terms[..], self.base)
            && let Some(column) = copied(out, term).filter(|own| out.shape(own.id) == *shape)
        {
            return (Some(column), updates);
        }
        let sum = out.generate(shape, |out, index| {
            let base = self.base.map(|own| own.at(out, index));
            let sum = terms.iter().fold(base, |sum, term| {
                let own = inline(out, &mut Plain, term, index)[0];
                add(out, sum, Some(own))
            });
            vec![or_zero(out, sum, ty)]
        });
        (Some(sum[0]), updates)
    }
}

/// The column that some code only reads at its own index.
fn copied(out: &BlockBuilder<'_>, code: &Code) -> Option<Column> {
    let def = &code.values[code.body.yields[0]];
    let accel_ir::Op::Read(array) = def.op else { return None };
    (def.args[..] == code.body.params).then(|| out.column(array))
}

/// Appends the sum of each adjoint, which has this shape and type. It is `None` if there is no part.
pub(super) fn totals(
    out: &mut BlockBuilder<'_>,
    adjoints: Vec<(Adjoint, Shape, Type)>,
) -> Vec<Option<Column>> {
    let (mut sums, mut shapes) = (Vec::new(), Vec::new());
    let (mut scatters, mut latest) =
        (Vec::<Vec<(usize, Update)>>::new(), rustc_hash::FxHashMap::default());
    for (k, (adjoint, shape, ty)) in adjoints.into_iter().enumerate() {
        let (sum, updates) = adjoint.gathered(out, &shape, ty);
        for update in updates {
            let at = latest.entry(Rc::as_ptr(&update.place)).or_insert(scatters.len());
            if scatters
                .get(*at)
                .is_none_or(|own| own[own.len() - 1].0 == k || own.len() == MAX_GATHERED)
            {
                *at = scatters.len();
                scatters.push(Vec::new());
            }
            scatters[*at].push((k, update));
        }
        sums.push(sum);
        shapes.push(shape);
    }
    for fields in scatters {
        let (defaults, (first, Update { space, place, .. })) =
            (Vec::from_iter(fields.iter().flat_map(|(k, _)| sums[*k])), &fields[0]);
        let kind = scatter(&shapes[*first], &defaults, Some(addition(&types(&defaults))));
        let results = out.op(kind, space, |out, index| {
            let codes = [&**place].into_iter().chain(fields.iter().map(|(_, own)| &own.value));
            codes.flat_map(|code| inline(out, &mut Plain, code, index)).collect()
        });
        fields.iter().zip(results).for_each(|((k, _), result)| sums[*k] = Some(result));
    }
    sums
}
