//! This module enumerates the chunks of a shard, which run one after another on a device.
//!
//! The shard is halved until each part fits, so chunks are short only where they have to be. A
//! chunk of an inner loop holds a power of two of its leaves, and so is a node of the fold's
//! reduction tree.

use std::ops::Range;

use super::{Shards, SizedForm};
use crate::kernel::Geometry;

/// How a shard is divided into chunks.
#[derive(Debug, Clone)]
pub struct Chunks<'a> {
    pub(super) sized: SizedForm<'a>,
    sections: &'a [Geometry],
    /// The least length of a chunk along the outer loop and along the inner loop, or `None` for a
    /// loop that is not cut. The innermost loop that is cut is halved as needed. If both are cut,
    /// the outer loop is cut to exactly its least length.
    pub(super) min_lengths: [Option<u64>; 2],
    /// As [`CutUnits::in_boxes`](super::CutUnits::in_boxes).
    pub(super) in_boxes: bool,
    /// The memory above which a chunk is halved.
    pub(super) max_bytes: u64,
    /// For each read, whether it stays on the device for all chunks.
    pub stays_on_device: Vec<bool>,
    /// Roughly how much memory running the chunks takes.
    pub bytes: u64,
}

/// One launch.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// The chunk's points.
    pub part: Geometry,
    /// The points of the reduction tree that the chunk belongs to: its rows, with the inner range
    /// of its section.
    pub tree: Geometry,
}

impl Chunk {
    /// Whether this is the last chunk of its reduction tree.
    pub fn is_last(&self) -> bool {
        self.part.inner.end == self.tree.inner.end
    }
}

pub(super) fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl<'a> Chunks<'a> {
    /// One chunk for each section of the shard.
    pub(super) fn resident(sized: SizedForm<'a>, sections: &'a [Geometry]) -> Chunks<'a> {
        let bytes = Shards::span(sections).map_or(0, |shard| sized.bytes(&shard));
        let stays_on_device = vec![false; sized.form.sources.len()];
        Chunks {
            sized,
            sections,
            min_lengths: [None; 2],
            in_boxes: false,
            max_bytes: u64::MAX,
            stays_on_device,
            bytes,
        }
    }

    /// Whether each section is one chunk, so that the results stay on the device.
    pub fn is_resident(&self) -> bool {
        self.min_lengths == [None; 2]
    }

    /// The points of all the chunks.
    pub fn shard(&self) -> Geometry {
        Shards::span(self.sections).expect("an empty shard is not run")
    }

    /// The chunks, in order.
    pub fn iter(&self) -> impl Iterator<Item = Chunk> + Send {
        let rows = self.rows();
        let trees = self.sections.iter().flat_map(move |Geometry { outer, inner }| {
            (0..length(outer).div_ceil(rows).max(1)).map(move |k| {
                let start = outer.start + k * rows;
                let outer = start..outer.end.min(start.saturating_add(rows));
                Geometry { outer, inner: inner.clone() }
            })
        });
        trees.flat_map(move |tree| {
            let mut pending = vec![tree.clone()];
            std::iter::from_fn(move || {
                let mut part = pending.pop()?;
                while let Some([first, second]) = self.halves(&part) {
                    pending.push(second);
                    part = first;
                }
                let tree = Geometry { outer: part.outer.clone(), inner: tree.inner.clone() };
                Some(Chunk { part, tree })
            })
        })
    }

    /// How many rows are taken together before any halving.
    fn rows(&self) -> u64 {
        if let [Some(rows), Some(_)] = self.min_lengths { rows } else { u64::MAX }
    }

    /// The points of one index along the first axis on which a box of `points` has several.
    fn slice_within(&self, points: u64) -> Option<u64> {
        let outer = &self.sized.form.kernel.outer;
        let mut slices = (1..=outer.len()).map(|axis| self.sized.sizes.count(&outer[axis..]));
        slices.find(|&slice| slice < points)
    }

    /// The halves of `part`, if it is too large and can be halved.
    fn halves(&self, part: &Geometry) -> Option<[Geometry; 2]> {
        let unit = match self.min_lengths {
            [Some(_), None] if self.in_boxes => self.slice_within(length(&part.outer))?,
            [outer, inner] => inner.or(outer)?,
        };
        let range = if self.min_lengths[1].is_some() { &part.inner } else { &part.outer };
        let units = length(range).div_ceil(unit);
        if units <= 1 || self.chunk_bytes(part) <= self.max_bytes {
            return None;
        }
        let middle = range.start + units.next_power_of_two() / 2 * unit;
        Some([range.start..middle, middle..range.end].map(|half| match self.min_lengths[1] {
            Some(_) => Geometry { inner: half, ..part.clone() },
            None => Geometry { outer: half, ..part.clone() },
        }))
    }

    /// The shortest chunk that could lie `percent` percent of the way along each loop.
    pub(super) fn shortest_at(&self, percent: u64) -> Geometry {
        let at = |range: Range<u64>, least: Option<u64>| {
            let Some(least) = least else { return range };
            let offset = u128::from(length(&range).saturating_sub(1)) * u128::from(percent) / 100;
            let start = range.start + offset as u64 / least * least;
            start..range.end.min(start.saturating_add(least))
        };
        let Geometry { outer, inner } = self.shard();
        Geometry { outer: at(outer, self.min_lengths[0]), inner: at(inner, self.min_lengths[1]) }
    }

    /// The chunk that would contain `shortest_at(percent)` if the shard were one section.
    pub(super) fn at(&self, percent: u64) -> Geometry {
        let (inside, mut part) = (self.shortest_at(percent), self.shard());
        if self.min_lengths[1].is_some() {
            part.outer = inside.outer.clone();
        }
        while let Some([first, second]) = self.halves(&part) {
            let is_first =
                inside.outer.end <= first.outer.end && inside.inner.end <= first.inner.end;
            part = if is_first { first } else { second };
        }
        part
    }

    /// The memory of one chunk, apart from what stays on the device for all chunks.
    pub(super) fn chunk_bytes(&self, part: &Geometry) -> u64 {
        self.sized
            .chunk_read_bytes(part, &self.stays_on_device)
            .saturating_add(self.sized.written_bytes(part)[1])
    }
}
