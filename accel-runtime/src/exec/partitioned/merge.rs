//! Merges the results of a kernel's shards into whole columns.
//!
//! Ordinary outputs are concatenated without a copy, and partial folds are combined in shard order.
//! On ranks, every rank must call these methods together, since they exchange data.

use accel_ir::ArrayId;
use accel_ir::error::Result;
use accel_opt::kernel::Geometry;
use accel_opt::partition::{Combiner, Form, InnerForms, Output, SizedForm};

use super::chunk_results::{ChunkDestination, PartialFold, count_of};
use super::shard_runner::{ShardOutputs, ShardRunner};
use super::windows::to_usize;
use super::{Columns, PartitionedKernel};
use crate::array::{Backing, Column, Piece};
use crate::exec::Device;

/// The results of one member's shard. `produced` is empty if the member is another rank.
pub(super) struct ShardResult {
    pub member: usize,
    pub shard: Geometry,
    pub produced: ShardOutputs,
}

impl<D: Device> PartitionedKernel<'_, D> {
    /// Returns each shard's partial fold, in every process.
    pub(super) fn partial_folds(
        &self,
        steps: &InnerForms,
        shard_results: &[ShardResult],
    ) -> Result<Vec<PartialFold>> {
        self.collect_from_members(&steps.part, &steps.totals, shard_results)
    }

    /// Returns each member's copy of `arrays`, which every member has written in full. On ranks,
    /// the copies are broadcast to all.
    pub(super) fn collect_from_members(
        &self,
        form: &Form,
        arrays: &[ArrayId],
        shard_results: &[ShardResult],
    ) -> Result<Vec<PartialFold>> {
        let mut all = Vec::new();
        for ShardResult { member, produced, .. } in shard_results {
            for &array in arrays {
                let column = self.column(form, array, produced.get(&array).cloned());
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

    /// Combines `so_far` with `next`, in that order. Returns `next` if nothing precedes it.
    pub(super) fn combine_in_order(
        &self,
        combiner: &Combiner,
        so_far: Option<PartialFold>,
        next: PartialFold,
        columns: &Columns,
    ) -> Result<PartialFold> {
        let places = combiner.form.kernel.whole(self.sizes).outer;
        let Some(so_far) = so_far.filter(|_| !places.is_empty()) else { return Ok(next) };
        ShardRunner::with(self, self.compiled, |runner| {
            runner.combine(combiner, places, [so_far, next], columns)
        })
    }

    /// Concatenates the members' pieces of each output. For a stream compaction, `folds` holds each
    /// member's partial fold, which says how many elements it kept.
    pub(super) fn concatenate(
        &self,
        form: &Form,
        shard_results: &[ShardResult],
        folds: &[PartialFold],
    ) -> Result<Columns> {
        let mut results = Columns::default();
        for (k, (write, output)) in form.writes().enumerate() {
            if matches!(output, Output::Total(_) | Output::Scattered) {
                continue;
            }
            let pieces = self.pieces(form, k, shard_results, folds)?;
            let backing = match (self.sinks.get(&write.array), self.session) {
                (Some(sink), _) => {
                    // A member that ran its shard at once still has its piece, so write that now.
                    let mut destination = ChunkDestination::File(sink.clone(), Vec::new());
                    let exec_counters = self.compiled.device.exec_counters();
                    pieces
                        .into_iter()
                        .try_for_each(|piece| destination.store(piece, exec_counters))?;
                    Backing::File(sink.clone())
                }
                (None, Some(session)) => session.distributed_backing(pieces),
                (None, None) => Backing::Pieces(pieces),
            };
            results.insert(write.array, Column::backed(write.ty, self.count(write), backing));
        }
        if let Some(session) = self.session {
            let splitting = self.compiled.group.splitting;
            let small =
                form.kernel.writes.iter().filter(|write| splitting.is_small(self.count(write)));
            session.gather(small.filter_map(|write| results.get(&write.array)))?;
        }
        Ok(results)
    }

    /// Returns each member's piece of output `k`, placed within the whole column.
    fn pieces(
        &self,
        form: &Form,
        k: usize,
        shard_results: &[ShardResult],
        folds: &[PartialFold],
    ) -> Result<Vec<Piece>> {
        let sized = SizedForm { form, sizes: self.sizes, scalar: &|_| None };
        let mut pieces = Vec::<Piece>::new();
        for (position, ShardResult { member, shard, produced }) in shard_results.iter().enumerate()
        {
            let own = produced.get(&form.kernel.writes[k].array).cloned();
            let (range, shift) = match (form.outputs[k], &own) {
                (Output::Compacted(field), _) => {
                    let start = pieces.last().map_or(0, |last| last.range.end);
                    (start..start + count_of(&folds[position], field)?, start)
                }
                // A filter that one member runs whole may have filled only the start of its output.
                (_, Some(own)) if self.session.is_none() => (own.range.clone(), 0),
                _ => (to_usize(sized.written(k, shard)), 0),
            };
            let (origin, column) =
                own.map_or((range.start, None), |own| (own.origin + shift, own.column));
            pieces.push(Piece { range, origin, rank: self.session.map_or(0, |_| *member), column });
        }
        Ok(pieces)
    }
}
