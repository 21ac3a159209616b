//! Makes whole columns of what the members of a team have made.

use accel_ir::ArrayId;
use accel_ir::error::Result;
use accel_opt::kernel::Geometry;
use accel_opt::partition::{Combiner, Form, Output, Sized, Steps};

use super::binding::narrow;
use super::member::{Made, Member};
use super::results::{Drain, Fold, count_of};
use super::{Columns, Job};
use crate::array::{Backing, Column, Piece};
use crate::exec::Device;

/// What one member has made. Of another rank's, nothing is known here.
pub(super) struct Outcome {
    pub member: usize,
    pub shard: Geometry,
    pub made: Made,
}

impl<D: Device> Job<'_, D> {
    pub(super) fn folds(&self, steps: &Steps, outcomes: &[Outcome]) -> Result<Vec<Fold>> {
        self.collect(&steps.part, &steps.totals, outcomes)
    }

    /// Each member's copy of some writes that it has made whole, in every process.
    pub(super) fn collect(
        &self,
        form: &Form,
        arrays: &[ArrayId],
        outcomes: &[Outcome],
    ) -> Result<Vec<Fold>> {
        let mut all = Vec::new();
        for Outcome { member, made, .. } in outcomes {
            for &array in arrays {
                let column = self.column(form, array, made.get(&array).cloned());
                let (ty, bytes) = (column.ty(), column.bytes());
                all.push((*member, ty, bytes / ty.bytes(), Some(column)));
            }
        }
        let all = match self.session {
            Some(session) => session.broadcast(all)?,
            None => all.into_iter().map(|(.., column)| column).collect(),
        };
        Ok(all.chunks(arrays.len()).map(|own| own.iter().flatten().cloned().collect()).collect())
    }

    /// `next`, after `so_far` if there is any.
    pub(super) fn extend(
        &self,
        combiner: &Combiner,
        so_far: Option<Fold>,
        next: Fold,
        columns: &Columns,
    ) -> Result<Fold> {
        let places = combiner.form.kernel.whole(self.sizes).outer;
        let Some(so_far) = so_far.filter(|_| !places.is_empty()) else { return Ok(next) };
        Member::with(self, self.planned, |member| {
            member.combine(combiner, places, [so_far, next], columns)
        })
    }

    /// Lays the members' pieces end to end. `folds` has each member's, if anything is packed.
    pub(super) fn concatenate(
        &self,
        form: &Form,
        outcomes: &[Outcome],
        folds: &[Fold],
    ) -> Result<Columns> {
        let mut results = Columns::default();
        for (k, (write, output)) in form.writes().enumerate() {
            if matches!(output, Output::Total(_) | Output::Scattered) {
                continue;
            }
            let pieces = self.pieces(form, k, outcomes, folds)?;
            let backing = match (self.sinks.get(&write.array), self.session) {
                (Some(sink), _) => {
                    // A member that could not cut its share has kept its piece.
                    let mut drain = Drain::File(sink.clone(), Vec::new());
                    let tally = self.planned.device.tally();
                    pieces.into_iter().try_for_each(|piece| drain.take(piece, tally))?;
                    Backing::File(sink.clone())
                }
                (None, Some(session)) => session.spread(pieces),
                (None, None) => Backing::Pieces(pieces),
            };
            results.insert(write.array, Column::backed(write.ty, self.count(write), backing));
        }
        if let Some(session) = self.session {
            let splitting = self.planned.team.splitting;
            let small =
                form.kernel.writes.iter().filter(|write| splitting.is_small(self.count(write)));
            session.gather(small.filter_map(|write| results.get(&write.array)))?;
        }
        Ok(results)
    }

    /// Each member's piece of the write at position `k`, in its place in the whole.
    fn pieces(
        &self,
        form: &Form,
        k: usize,
        outcomes: &[Outcome],
        folds: &[Fold],
    ) -> Result<Vec<Piece>> {
        let sized = Sized { form, sizes: self.sizes, scalar: &|_| None };
        let mut pieces = Vec::<Piece>::new();
        for (position, Outcome { member, shard, made }) in outcomes.iter().enumerate() {
            let own = made.get(&form.kernel.writes[k].array).cloned();
            let (range, shift) = match (form.outputs[k], &own) {
                (Output::Packed(field), _) => {
                    let start = pieces.last().map_or(0, |last| last.range.end);
                    (start..start + count_of(&folds[position], field)?, start)
                }
                // A filter that one member runs whole may have filled only the start.
                (_, Some(own)) if self.session.is_none() => (own.range.clone(), 0),
                _ => (narrow(sized.written(k, shard)), 0),
            };
            let (origin, column) =
                own.map_or((range.start, None), |own| (own.origin + shift, own.column));
            pieces.push(Piece { range, origin, rank: self.session.map_or(0, |_| *member), column });
        }
        Ok(pieces)
    }
}
