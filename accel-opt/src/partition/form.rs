//! This module defines a [`Form`], which is a kernel rewritten to run in parts, and computes what
//! each part reads and writes.

use std::borrow::Cow;
use std::ops::Range;

use accel_ir::{ArrayId, Id, SizeId, Sizes};

use super::Subarray;
use super::chunks::length;
use crate::kernel::{Geometry, Kernel, Operand, Windows, hull};

/// How the parts of a kernel write a column, which determines how their results are combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// Each point writes at its own index, so the parts are concatenated.
    Own,
    /// As `Own`, but each row is written from its end.
    Mirrored,
    /// Each part writes compacted elements from position 0 on. This field of its total counts them.
    Compacted(usize),
    /// The column holds this field of each row's total, without any seed.
    Total(usize),
    /// Any point may write anywhere, so each part in turn needs the whole column.
    Scattered,
}

/// A kernel that was derived for running in parts, with a description of its operands.
#[derive(Debug)]
pub struct Form {
    /// The kernel to compile.
    pub kernel: Kernel,
    /// For each of the kernel's reads, the column that it is an alias of. Several reads may share a
    /// column.
    pub sources: Vec<ArrayId>,
    /// For each of the kernel's writes, how the parts write it.
    pub outputs: Vec<Output>,
    /// Whether the form must run in the same kernel variant as the original, so that it groups
    /// operands in the same way.
    pub keeps_variant: bool,
    /// If the form reads packed sub-arrays, the extent that each pitch replaces. The pitches are
    /// sizes, numbered after those of the plan.
    pitches: Vec<SizeId>,
    windows: Windows,
    /// The windows of each unfused stage, if a device may run the stages as overlapped tiles.
    stage_windows: Vec<Windows>,
}

/// Whether a device may replace a fused kernel by its unfused stages, run as overlapped tiles.
pub(super) fn has_overlapped_tiles(kernel: &Kernel) -> bool {
    kernel.has_tiles() && kernel.layout().halos.is_some()
}

impl Form {
    /// Whether the form writes the total of its range of the inner loop, to be combined with other
    /// totals.
    pub fn has_totals(&self) -> bool {
        self.outputs.iter().any(|output| matches!(output, Output::Total(_)))
    }

    /// Whether the form compacts the elements that a filter keeps.
    pub fn compacts(&self) -> bool {
        self.outputs.iter().any(|output| matches!(output, Output::Compacted(_)))
    }

    pub(super) fn new(
        kernel: Kernel,
        sources: Vec<ArrayId>,
        outputs: Vec<Output>,
        keeps_variant: bool,
    ) -> Form {
        let stage_windows = kernel
            .tile_stages()
            .into_iter()
            .filter(|_| has_overlapped_tiles(&kernel))
            .map(Windows::of)
            .collect();
        Form {
            windows: Windows::of(&kernel),
            stage_windows,
            kernel,
            sources,
            outputs,
            keeps_variant,
            pitches: Vec::new(),
        }
    }

    /// This form, changed to read each array of several axes through a [`Subarray`]. Returns `None`
    /// if it reads no such array.
    pub(super) fn with_subarrays(self, size_count: usize) -> Option<Form> {
        let (Form { mut kernel, sources, outputs, keeps_variant, .. }, mut pitches) =
            (self, Vec::new());
        for extent in kernel.reads.iter_mut().flat_map(|read| read.shape.iter_mut().skip(1)) {
            pitches.push(std::mem::replace(extent, SizeId::new(size_count + pitches.len())));
        }
        (!pitches.is_empty())
            .then(|| Form { pitches, ..Form::new(kernel, sources, outputs, keeps_variant) })
    }

    /// Whether a chunk takes the read at `position` through a packed sub-array.
    pub fn reads_subarray(&self, position: usize) -> bool {
        !self.pitches.is_empty() && self.kernel.reads[position].shape.len() > 1
    }

    /// The sizes of a call, followed by any pitches. Each pitch is set to the extent of the whole
    /// array.
    pub fn sizes<'s>(&self, of_call: &'s Sizes) -> Cow<'s, Sizes> {
        let mut sizes = Cow::Borrowed(of_call);
        for &extent in &self.pitches {
            sizes.to_mut().push(of_call[extent]);
        }
        sizes
    }

    /// The columns that the form writes, each with how the parts write it.
    pub fn writes(&self) -> impl Iterator<Item = (&Operand, Output)> {
        self.kernel.writes.iter().zip(self.outputs.iter().copied())
    }
}

/// A form at the sizes of a call.
#[derive(Clone, Copy)]
pub struct SizedForm<'a> {
    /// The form.
    pub form: &'a Form,
    /// The sizes.
    pub sizes: &'a Sizes,
    /// Gives the bits of a column of rank 0, if they are available.
    pub scalar: &'a (dyn Fn(ArrayId) -> Option<u64> + Sync),
}

impl std::fmt::Debug for SizedForm<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.form.fmt(f)
    }
}

impl SizedForm<'_> {
    /// The window that `part` may touch of each read. Windows on one column that overlap or touch
    /// are all widened to their union.
    pub fn windows(&self, part: &Geometry) -> Vec<Range<u64>> {
        let Form { kernel, sources, windows, stage_windows, .. } = self.form;
        let mut found = windows.find(kernel, self.sizes, part, self.scalar);
        let halos = stage_windows
            .iter()
            .zip(kernel.tile_stages())
            .zip(kernel.layout().halos.iter().flatten());
        for ((windows, stage), [before, after]) in halos {
            let [stride, own] =
                [kernel, stage].map(|kernel| self.sizes.count(&kernel.outer[1..]).max(1));
            let first = (part.outer.start / stride).saturating_sub(*before);
            let end =
                (part.outer.end.div_ceil(stride) + after).min(self.sizes[kernel.outer[0]] as u64);
            let tile = Geometry { outer: first * own..end * own, ..stage.whole(self.sizes) };
            let more = windows.find(stage, self.sizes, &tile, self.scalar);
            // A loop holds the slices of its state even if no stage reads them.
            let carried = kernel.pipeline.iter().flat_map(|pipeline| &pipeline.carried);
            let is_state = |read: &&Operand| {
                carried.clone().any(|one| [one.current, one.next].contains(&read.array))
            };
            let state = kernel.reads.iter().filter(is_state).map(|read| {
                let slice = self.sizes.count(&read.shape[1..]);
                (read, first * slice..end * slice)
            });
            for (read, window) in stage.reads.iter().zip(more).chain(state) {
                if let Some(k) = sources.iter().position(|&source| source == read.array) {
                    found[k] = hull(&found[k], &window);
                }
            }
        }
        let mut order = Vec::from_iter((0..found.len()).filter(|&k| !found[k].is_empty()));
        order.sort_by_key(|&k| (sources[k], found[k].start));
        let mut rest = &order[..];
        while let Some(&first) = rest.first() {
            let mut all = found[first].clone();
            let meets = |&&k: &&usize| {
                let meets = sources[k] == sources[first] && found[k].start <= all.end;
                all.end = if meets { all.end.max(found[k].end) } else { all.end };
                meets
            };
            let (met, later) = rest.split_at(rest.iter().take_while(meets).count());
            met.iter().for_each(|&k| found[k] = all.clone());
            rest = later;
        }
        found
    }

    /// The packed sub-array of each read, or `None` if the read has none or `part` does not touch
    /// it.
    pub fn subarrays(&self, part: &Geometry) -> Vec<Option<Subarray>> {
        let Form { kernel, windows, pitches, .. } = self.form;
        let boxes = match pitches.is_empty() {
            true => vec![Vec::new(); kernel.reads.len()],
            false => windows.find_boxes(kernel, self.sizes, part, self.scalar),
        };
        let subarray = |(ranges, read): (Vec<_>, &Operand)| {
            let extents = read.shape.iter().map(|&extent| self.sizes[extent] as u64);
            (ranges.len() > 1).then(|| Subarray::new(ranges, extents.collect()))
        };
        boxes.into_iter().zip(&kernel.reads).map(subarray).collect()
    }

    /// How many elements a chunk holds of each read.
    pub(super) fn lengths(&self, part: &Geometry) -> Vec<u64> {
        let each = self.windows(part).into_iter().zip(self.subarrays(part));
        each.map(|(window, subarray)| {
            length(&subarray.map_or(window, |subarray| subarray.window()))
        })
        .collect()
    }

    /// The memory that a chunk needs for its reads, apart from the `stays_on_device` reads that
    /// stay on the device.
    pub(super) fn chunk_read_bytes(&self, part: &Geometry, stays_on_device: &[bool]) -> u64 {
        let (mut windows, mut packed) = (self.windows(part), 0u64);
        for (k, subarray) in self.subarrays(part).into_iter().enumerate() {
            if let Some(subarray) = subarray.filter(|_| !stays_on_device[k]) {
                packed =
                    packed.saturating_add(bytes(&self.form.kernel.reads[k], &subarray.window()));
            }
            if stays_on_device[k] || self.form.reads_subarray(k) {
                windows[k] = 0..0;
            }
        }
        self.read_bytes(windows).saturating_add(packed)
    }

    /// The range that `part` writes of the column at `position` among the writes.
    pub fn written(&self, position: usize, part: &Geometry) -> Range<u64> {
        let (kernel, Geometry { outer, inner }) = (&self.form.kernel, part);
        let shape = &kernel.writes[position].shape;
        match self.form.outputs[position] {
            Output::Scattered => 0..self.sizes.count(shape),
            Output::Compacted(_) => 0..inner.end - inner.start,
            Output::Total(_) => outer.clone(),
            output => {
                let row = self.sizes.count(&shape[kernel.outer.len()..]);
                let start = outer.start * row;
                match output {
                    _ if *inner == kernel.whole(self.sizes).inner => start..outer.end * row,
                    Output::Mirrored => start + row - inner.end..start + row - inner.start,
                    _ => start + inner.start..start + inner.end,
                }
            }
        }
    }

    /// The memory of some windows, one for each read.
    pub(super) fn read_bytes(&self, windows: impl IntoIterator<Item = Range<u64>>) -> u64 {
        let Form { kernel, sources, .. } = self.form;
        let each = sources.iter().zip(&kernel.reads).zip(windows);
        let mut all = Vec::from_iter(
            each.map(|((source, read), window)| (source, window.start, bytes(read, &window))),
        );
        all.sort_unstable();
        all.dedup();
        all.iter().fold(0, |sum, &(.., bytes)| bytes.saturating_add(sum))
    }

    /// The memory for what a part writes: first the columns that other parts write too, then the
    /// ranges that only this part writes.
    pub(super) fn written_bytes(&self, part: &Geometry) -> [u64; 2] {
        let mut sums = [0u64; 2];
        for (k, (write, output)) in self.form.writes().enumerate() {
            let sum = &mut sums[usize::from(output != Output::Scattered)];
            *sum = sum.saturating_add(bytes(write, &self.written(k, part)));
        }
        sums
    }

    /// All the memory of a part.
    pub fn bytes(&self, part: &Geometry) -> u64 {
        self.written_bytes(part)
            .into_iter()
            .fold(self.read_bytes(self.windows(part)), u64::saturating_add)
    }
}

/// The size of the buffer for a window.
fn bytes(operand: &Operand, window: &Range<u64>) -> u64 {
    let len = if window.is_empty() {
        0
    } else {
        window.end - window.start + window.start % super::WINDOW_ALIGNMENT
    };
    len.saturating_mul(operand.ty.bytes() as u64)
}
