//! A pass as it is run in parts, with what each part reads and writes.

use std::borrow::Cow;
use std::ops::Range;

use accel_ir::{ArrayId, Id, SizeId, Sizes};

use super::Subarray;
use super::chunks::length;
use crate::kernel::{Fusion, Geometry, Kernel, Operand, Windows, hull};

/// How the parts of a pass write a column, and so how they are joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// Each point writes its own place, and the parts are laid end to end.
    Own,
    /// The same, with each row written from its end.
    Mirrored,
    /// Each part writes from 0 on, as many elements as this field of its total counts.
    Packed(usize),
    /// This field of the fold of each row, without any seed.
    Total(usize),
    /// Any point may write anywhere, so the parts take turns at all of it.
    Scattered,
}

/// One form of a pass.
#[derive(Debug)]
pub struct Form {
    /// What is compiled.
    pub kernel: Kernel,
    /// For each of its reads, the column that it stands for. Several may stand for one.
    pub sources: Vec<ArrayId>,
    /// For each of its writes.
    pub outputs: Vec<Output>,
    /// Whether it must run in the class of the pass that it came from, to group as that does.
    pub keeps_variant: bool,
    /// If it reads through frames, the extent that each of their pitches stands for. These are
    /// numbered after the sizes of the plan.
    pitches: Vec<SizeId>,
    windows: Windows,
    /// Those of its parts, if a device may run them in bands.
    bands: Vec<Windows>,
}

/// Whether a device may run the parts of a joint pass, band by band, in its place.
pub(super) fn has_overlapped_tiles(kernel: &Kernel) -> bool {
    matches!(kernel.fusion, Some(Fusion::Rows | Fusion::Stencils))
        && kernel.layout().halos.is_some()
}

impl Form {
    /// Whether it gives the fold of its own steps, to be joined with others.
    pub fn has_totals(&self) -> bool {
        self.outputs.iter().any(|output| matches!(output, Output::Total(_)))
    }

    /// Whether it packs the elements that a filter keeps.
    pub fn packs(&self) -> bool {
        self.outputs.iter().any(|output| matches!(output, Output::Packed(_)))
    }

    pub(super) fn new(
        kernel: Kernel,
        sources: Vec<ArrayId>,
        outputs: Vec<Output>,
        keeps_variant: bool,
    ) -> Form {
        let bands = kernel
            .unfused
            .iter()
            .filter(|_| has_overlapped_tiles(&kernel))
            .map(Windows::of)
            .collect();
        Form {
            windows: Windows::of(&kernel),
            bands,
            kernel,
            sources,
            outputs,
            keeps_variant,
            pitches: Vec::new(),
        }
    }

    /// The same with a [`Subarray`] for each read of several axes, if there is one.
    pub(super) fn framed(self, size_count: usize) -> Option<Form> {
        let (Form { mut kernel, sources, outputs, keeps_variant, .. }, mut pitches) =
            (self, Vec::new());
        for extent in kernel.reads.iter_mut().flat_map(|read| read.shape.iter_mut().skip(1)) {
            pitches.push(std::mem::replace(extent, SizeId::new(size_count + pitches.len())));
        }
        (!pitches.is_empty())
            .then(|| Form { pitches, ..Form::new(kernel, sources, outputs, keeps_variant) })
    }

    /// Whether a chunk takes the read at `position` through a frame.
    pub fn is_framed(&self, position: usize) -> bool {
        !self.pitches.is_empty() && self.kernel.reads[position].shape.len() > 1
    }

    /// The sizes of a call, with any pitches as they are in the whole arrays.
    pub fn sizes<'s>(&self, of_call: &'s Sizes) -> Cow<'s, Sizes> {
        let mut sizes = Cow::Borrowed(of_call);
        for &extent in &self.pitches {
            sizes.to_mut().push(of_call[extent]);
        }
        sizes
    }

    /// Its writes, each with how it is joined.
    pub fn writes(&self) -> impl Iterator<Item = (&Operand, Output)> {
        self.kernel.writes.iter().zip(self.outputs.iter().copied())
    }
}

/// A form at the sizes of a call.
#[derive(Clone, Copy)]
pub struct Sized<'a> {
    /// The form.
    pub form: &'a Form,
    /// The sizes.
    pub sizes: &'a Sizes,
    /// The bits of a column of rank 0, if they can be had.
    pub scalar: &'a (dyn Fn(ArrayId) -> Option<u64> + Sync),
}

impl std::fmt::Debug for Sized<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.form.fmt(f)
    }
}

impl Sized<'_> {
    /// What a part may touch of each read. Windows on one column that meet are made the same.
    pub fn windows(&self, part: &Geometry) -> Vec<Range<u64>> {
        let Form { kernel, sources, windows, bands, .. } = self.form;
        let mut found = windows.find(kernel, self.sizes, part, self.scalar);
        let halos = bands.iter().zip(&kernel.unfused).zip(kernel.layout().halos.iter().flatten());
        for ((windows, stage), [before, after]) in halos {
            let [stride, own] = [kernel, stage].map(|one| self.sizes.count(&one.outer[1..]).max(1));
            let first = (part.outer.start / stride).saturating_sub(*before);
            let end =
                (part.outer.end.div_ceil(stride) + after).min(self.sizes[kernel.outer[0]] as u64);
            let band = Geometry { outer: first * own..end * own, ..stage.whole(self.sizes) };
            let more = windows.find(stage, self.sizes, &band, self.scalar);
            for (read, window) in stage.reads.iter().zip(more) {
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

    /// The frame of each read that has one, unless a part does not touch it.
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

    /// The memory of a chunk for its reads, apart from those that are `steady`.
    pub(super) fn moving_bytes(&self, part: &Geometry, steady: &[bool]) -> u64 {
        let (mut windows, mut framed) = (self.windows(part), 0u64);
        for (k, subarray) in self.subarrays(part).into_iter().enumerate() {
            if let Some(subarray) = subarray.filter(|_| !steady[k]) {
                framed =
                    framed.saturating_add(bytes(&self.form.kernel.reads[k], &subarray.window()));
            }
            if steady[k] || self.form.is_framed(k) {
                windows[k] = 0..0;
            }
        }
        self.read_bytes(windows).saturating_add(framed)
    }

    /// What a part writes of the write at `position`.
    pub fn written(&self, position: usize, part: &Geometry) -> Range<u64> {
        let (kernel, Geometry { outer, inner }) = (&self.form.kernel, part);
        let shape = &kernel.writes[position].shape;
        match self.form.outputs[position] {
            Output::Scattered => 0..self.sizes.count(shape),
            Output::Packed(_) => 0..inner.end - inner.start,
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

    /// The memory for what a part writes: where others write too, and where only it does.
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
