//! The chunks of a share. It is halved until each part fits, so chunks are short only where they have
//! to be. Those of an inner loop hold a power of two of its leaves, and so are nodes of its fold's tree.

use std::ops::Range;

use super::{Shards, Sized};
use crate::kernel::Geometry;

/// How a share is run.
#[derive(Debug, Clone)]
pub struct Chunks<'a> {
    pub(super) sized: Sized<'a>,
    segments: &'a [Geometry],
    /// The least length of a chunk along the outer loop, and along the inner. The last of the loops
    /// that have one is halved, and the outer is otherwise cut to just that length.
    pub(super) least: [Option<u64>; 2],
    /// The memory above which a chunk is halved.
    pub(super) most: u64,
    /// For each read, whether it stays for all chunks.
    pub steady: Vec<bool>,
    /// The memory that this takes, roughly.
    pub bytes: u64,
}

/// One launch.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// Its points.
    pub part: Geometry,
    /// Those of the chunks that are grouped with it.
    pub tree: Geometry,
}

impl Chunk {
    /// Whether it ends its tree.
    pub fn is_last(&self) -> bool {
        self.part.inner.end == self.tree.inner.end
    }
}

pub(super) fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl<'a> Chunks<'a> {
    /// A chunk for each segment.
    pub(super) fn resident(sized: Sized<'a>, segments: &'a [Geometry]) -> Chunks<'a> {
        let bytes = Shards::span(segments).map_or(0, |shard| sized.bytes(&shard));
        let steady = vec![false; sized.form.sources.len()];
        Chunks { sized, segments, least: [None; 2], most: u64::MAX, steady, bytes }
    }

    /// Whether each segment is one chunk, and the results stay on the device.
    pub fn is_resident(&self) -> bool {
        self.least == [None; 2]
    }

    /// The points of all of them.
    pub fn shard(&self) -> Geometry {
        Shards::span(self.segments).expect("an empty share is not run")
    }

    /// The chunks, in order.
    pub fn iter(&self) -> impl Iterator<Item = Chunk> + Send {
        let rows = self.rows();
        let trees = self.segments.iter().flat_map(move |Geometry { outer, inner }| {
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

    /// The rows that are taken together before any halving.
    fn rows(&self) -> u64 {
        if let [Some(rows), Some(_)] = self.least { rows } else { u64::MAX }
    }

    /// The halves of a part that is too large, if it has any.
    fn halves(&self, part: &Geometry) -> Option<[Geometry; 2]> {
        let unit = self.least[1].or(self.least[0])?;
        let range = if self.least[1].is_some() { &part.inner } else { &part.outer };
        let units = length(range).div_ceil(unit);
        if units <= 1 || self.moving(part) <= self.most {
            return None;
        }
        let middle = range.start + units.next_power_of_two() / 2 * unit;
        Some([range.start..middle, middle..range.end].map(|half| match self.least[1] {
            Some(_) => Geometry { inner: half, ..part.clone() },
            None => Geometry { outer: half, ..part.clone() },
        }))
    }

    /// The shortest chunk that could lie this many percent along each loop.
    pub(super) fn shortest_at(&self, percent: u64) -> Geometry {
        let at = |range: Range<u64>, least: Option<u64>| {
            let Some(least) = least else { return range };
            let offset = u128::from(length(&range).saturating_sub(1)) * u128::from(percent) / 100;
            let start = range.start + offset as u64 / least * least;
            start..range.end.min(start.saturating_add(least))
        };
        let Geometry { outer, inner } = self.shard();
        Geometry { outer: at(outer, self.least[0]), inner: at(inner, self.least[1]) }
    }

    /// The chunk that holds that one, if the share were one segment.
    pub(super) fn at(&self, percent: u64) -> Geometry {
        let (inside, mut part) = (self.shortest_at(percent), self.shard());
        if self.least[1].is_some() {
            part.outer = inside.outer.clone();
        }
        while let Some([first, second]) = self.halves(&part) {
            let is_first =
                inside.outer.end <= first.outer.end && inside.inner.end <= first.inner.end;
            part = if is_first { first } else { second };
        }
        part
    }

    /// The memory of one chunk, apart from what stays.
    pub(super) fn moving(&self, part: &Geometry) -> u64 {
        self.sized
            .moving_bytes(part, &self.steady)
            .saturating_add(self.sized.written_bytes(part)[1])
    }
}
