//! Describes one partitioned run of a kernel: the state that all its shards share.
//!
//! `sharding` and `merge` add the methods that run the shards and combine their results.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::error::Result;
use accel_ir::{ArrayId, Sizes, Work};
use accel_opt::kernel::{Geometry, Kernel, Operand};
use accel_opt::partition::{CutUnits, Form, Shards, SizedForm, Split};
use rustc_hash::FxHashMap;

use super::shard_runner::{ShardTask, scalar_of};
use super::windows::to_usize;
use super::{Columns, Session};
use crate::array::{Backing, Column, Piece};
use crate::exec::compiled_plan::CompiledPlan;
use crate::exec::{Device, Launch, Request, Sink};

/// One run of one kernel, in shards or chunks.
pub(in crate::exec) struct PartitionedKernel<'a, D: Device> {
    /// The plan for the first device of this process.
    pub compiled: &'a CompiledPlan<D>,
    pub session: Option<&'a Session<'a>>,
    pub request: Request<'a>,
    pub kernel: &'a Kernel,
    pub split: &'a Split,
    pub sizes: &'a Sizes,
    /// The outputs that may be streamed straight to a file.
    pub sinks: FxHashMap<ArrayId, Arc<dyn Sink>>,
    /// For a fused loop, its variant and the iterations that each part runs.
    pub repeat: Option<(D::Variant, Range<u64>)>,
}

impl<'a, D: Device> PartitionedKernel<'a, D> {
    /// The kernel variant for a form on a device, and the boundaries at which it may be cut.
    pub(super) fn variant_of(&self, device: &D, form: &Form) -> (D::Variant, CutUnits) {
        let sizes = form.sizes(self.sizes);
        let launch =
            Launch::whole(if form.keeps_variant { self.kernel } else { &form.kernel }, &sizes);
        let given = self.repeat.as_ref().map(|(variant, _)| variant.clone());
        let variant = given.unwrap_or_else(|| self.compiled.variant(device, &launch));
        let units = device.units(&variant, &launch);
        (variant, units)
    }

    pub(super) fn count(&self, operand: &Operand) -> usize {
        self.sizes.count(&operand.shape) as usize
    }

    /// Whether a form reads or writes a file that is too large to hold in memory at once.
    pub(super) fn has_files(&self, form: &Form, columns: &Columns) -> bool {
        let most = self.compiled.group.splitting.chunk_bytes;
        let inputs = form.sources.iter().copied().chain(form.kernel.defaults());
        let mut inputs = inputs.filter_map(|array| columns.get(&array));
        inputs.any(|column| column.is_on_disk() && column.bytes() as u64 > most)
            || form.kernel.writes.iter().any(|write| self.sinks.contains_key(&write.array))
    }

    /// Makes a full-length column for an output of a form, of which only `piece` is present.
    pub(super) fn column(&self, form: &Form, array: ArrayId, piece: Option<Piece>) -> Column {
        let write = form
            .kernel
            .writes
            .iter()
            .find(|write| write.array == array)
            .expect("the form writes it");
        Column::backed(write.ty, self.count(write), Backing::Pieces(piece.into_iter().collect()))
    }

    pub(super) fn form(&self, task: ShardTask<'a>) -> &'a Form {
        if let ShardTask::Form(form) = task { form } else { &self.split.rows }
    }

    /// Returns `columns`, with every window that this rank's shard may read fetched from the other
    /// ranks. Each rank computes the windows of all ranks, and so knows what to send.
    pub(super) fn fetch_remote_inputs(
        &self,
        form: &Form,
        shards: &[Vec<Geometry>],
        columns: &Columns,
    ) -> Result<Columns> {
        let is_distributed =
            |array: &ArrayId| matches!(columns[array].backing(), Some(Backing::Ranks(..)));
        let mut arrays = Vec::from_iter(columns.keys().copied().filter(is_distributed));
        let Some(session) = self.session.filter(|_| !arrays.is_empty()) else {
            return Ok(columns.clone());
        };
        arrays.sort_unstable();
        let nothing = |array| (&columns[array], vec![Vec::new(); session.size()]);
        let mut needs = Vec::from_iter(arrays.iter().map(nothing));
        let sized = SizedForm { form, sizes: self.sizes, scalar: &scalar_of(columns) };
        for (rank, segments) in shards.iter().enumerate() {
            let Some(shard) = Shards::span(segments) else { continue };
            let reads = form.sources.iter().copied().zip(sized.windows(&shard));
            let default =
                |k: usize| Some((form.kernel.writes[k].default?, sized.written(k, &shard)));
            for (array, window) in reads.chain((0..form.outputs.len()).filter_map(default)) {
                let Ok(position) = arrays.binary_search(&array) else { continue };
                let (own, window) = (&mut needs[position].1[rank], to_usize(window));
                if !own.contains(&window) {
                    own.push(window);
                }
            }
        }
        let mut here = columns.clone();
        here.extend(arrays.iter().copied().zip(session.fetch(&needs)?));
        Ok(here)
    }
}
