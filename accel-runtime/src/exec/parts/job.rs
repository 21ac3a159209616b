//! One run of one pass in parts, and what all its members know of it.

use std::sync::Arc;

use accel_ir::error::Result;
use accel_ir::{ArrayId, Sizes, Work};
use accel_opt::kernel::{Geometry, Kernel, Operand};
use accel_opt::partition::{Form, Shards, Sized, Split, Units};
use rustc_hash::FxHashMap;

use super::binding::narrow;
use super::member::{Task, scalar_of};
use super::{Columns, Session};
use crate::array::{Backing, Column, Piece};
use crate::exec::executor::Planned;
use crate::exec::{Device, Launch, Request, Sink};

/// One run of one pass, in parts.
pub(in crate::exec) struct Job<'a, D: Device> {
    /// That of this process's first device.
    pub planned: &'a Planned<D>,
    pub session: Option<&'a Session<'a>>,
    pub request: Request<'a>,
    pub kernel: &'a Kernel,
    pub split: &'a Split,
    pub sizes: &'a Sizes,
    /// The writes that may go straight to a file.
    pub sinks: FxHashMap<ArrayId, Arc<dyn Sink>>,
}

impl<'a, D: Device> Job<'a, D> {
    /// The class of a form on a device, and where that may be cut.
    pub(super) fn variant_of(&self, device: &D, form: &Form) -> (D::Variant, Units) {
        let sizes = form.sizes(self.sizes);
        let launch =
            Launch::whole(if form.keeps_variant { self.kernel } else { &form.kernel }, &sizes);
        let variant = device.choose_variant(&launch);
        let units = device.units(&variant, &launch);
        (variant, units)
    }

    pub(super) fn count(&self, operand: &Operand) -> usize {
        self.sizes.count(&operand.shape) as usize
    }

    /// Whether a form reads or writes a file that should never be whole in memory.
    pub(super) fn has_files(&self, form: &Form, columns: &Columns) -> bool {
        let most = self.planned.team.splitting.chunk_bytes;
        let inputs = form.sources.iter().copied().chain(form.kernel.defaults());
        let mut inputs = inputs.filter_map(|array| columns.get(&array));
        inputs.any(|column| column.is_on_disk() && column.bytes() as u64 > most)
            || form.kernel.writes.iter().any(|write| self.sinks.contains_key(&write.array))
    }

    /// A write of a form, of which there is at most one piece, and that here.
    pub(super) fn column(&self, form: &Form, array: ArrayId, piece: Option<Piece>) -> Column {
        let write = form
            .kernel
            .writes
            .iter()
            .find(|write| write.array == array)
            .expect("the form writes it");
        Column::backed(write.ty, self.count(write), Backing::Pieces(piece.into_iter().collect()))
    }

    pub(super) fn form(&self, task: Task<'a>) -> &'a Form {
        if let Task::Form(form) = task { form } else { &self.split.rows }
    }

    /// The columns, with all that this process's share may read of them in this process.
    pub(super) fn localise(
        &self,
        form: &Form,
        shards: &[Vec<Geometry>],
        columns: &Columns,
    ) -> Result<Columns> {
        let is_spread =
            |array: &ArrayId| matches!(columns[array].backing(), Some(Backing::Ranks(..)));
        let mut arrays = Vec::from_iter(columns.keys().copied().filter(is_spread));
        let Some(session) = self.session.filter(|_| !arrays.is_empty()) else {
            return Ok(columns.clone());
        };
        arrays.sort_unstable();
        let nothing = |array| (&columns[array], vec![Vec::new(); session.size()]);
        let mut needs = Vec::from_iter(arrays.iter().map(nothing));
        let sized = Sized { form, sizes: self.sizes, scalar: &scalar_of(columns) };
        for (rank, segments) in shards.iter().enumerate() {
            let Some(shard) = Shards::span(segments) else { continue };
            let reads = form.sources.iter().copied().zip(sized.windows(&shard));
            let default =
                |k: usize| Some((form.kernel.writes[k].default?, sized.written(k, &shard)));
            for (array, window) in reads.chain((0..form.outputs.len()).filter_map(default)) {
                let Ok(position) = arrays.binary_search(&array) else { continue };
                let (own, window) = (&mut needs[position].1[rank], narrow(window));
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
