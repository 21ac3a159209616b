//! This module divides a kernel's points into shards, one for each member of a device group.
//!
//! Shards depend on shapes alone. So every rank computes the same shards, and successive kernels
//! over one shape leave each element on the member that produced it.

use std::ops::Range;

use accel_ir::SizeId;

use super::{CutUnits, SizedForm, Split, WINDOW_ALIGNMENT};
use crate::kernel::{Geometry, Purpose};

/// The loop that is cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    /// The outermost loop.
    Outer,
    /// The inner loop, which folds or scans.
    Inner,
}

/// How a kernel is divided among the members of a device group.
#[derive(Debug)]
pub struct Shards {
    /// The loop whose first axis is cut.
    pub axis: Axis,
    /// For each member, in order, the adjacent *sections* of its shard. The points that read a halo
    /// form separate sections, so that the other points can read the member's own data in place.
    pub members: Vec<Vec<Geometry>>,
}

impl Shards {
    /// All the points of some adjacent sections.
    pub fn span(sections: &[Geometry]) -> Option<Geometry> {
        let (first, last) = sections.first().zip(sections.last())?;
        let (outer, inner) = (first.outer.start..last.outer.end, first.inner.start..last.inner.end);
        Some(Geometry { outer, inner })
    }

    /// The fewest slices of `stride` points that make a multiple of `unit`. The unit must divide
    /// [`WINDOW_ALIGNMENT`] or the stride.
    pub fn granularity(stride: u64, unit: u64) -> u64 {
        (1..WINDOW_ALIGNMENT)
            .find(|slices| (slices * (stride % unit)).is_multiple_of(unit))
            .unwrap_or(WINDOW_ALIGNMENT)
    }

    /// The slices that `member`, of `members` in all, gets along a first axis of this `extent`. The
    /// range starts at a multiple of `granularity`, and of [`WINDOW_ALIGNMENT`] if the axis is long
    /// enough.
    pub fn slices(extent: u64, member: usize, members: usize, granularity: u64) -> Range<u64> {
        let granularity = if extent >= 4 * WINDOW_ALIGNMENT * members as u64 {
            WINDOW_ALIGNMENT
        } else {
            granularity
        };
        let edge = |k: usize| {
            let granules = u128::from(extent.div_ceil(granularity)) * k as u128;
            (granules.div_ceil(members as u128) as u64 * granularity).min(extent)
        };
        edge(member)..edge(member + 1)
    }
}

/// Divides a kernel among `members`, or returns `None` if it cannot be divided. `rows` is
/// [`Split::rows`] at the sizes of the call.
pub fn shard(
    split: &Split,
    rows: SizedForm<'_>,
    units: CutUnits,
    members: usize,
) -> Option<Shards> {
    let kernel = &rows.form.kernel;
    let by_rows = !kernel.outer.is_empty() && kernel.purpose != Purpose::Segments;
    let outer = by_rows.then(|| shard_along(rows, Axis::Outer, units.outer, true, members));
    let steps = split.steps.as_ref().filter(|steps| kernel.outer.is_empty() || !steps.is_by_rows());
    let inner = steps.filter(|_| units.inner.is_some()).map(|steps| {
        let has_edges = steps.sharded_scan.is_none() && !steps.part.compacts();
        shard_along(
            SizedForm { form: &steps.part, ..rows },
            Axis::Inner,
            WINDOW_ALIGNMENT,
            has_edges,
            members,
        )
    });
    match (outer, inner) {
        // Cutting the inner loop leaves totals to combine, so it must save over a quarter of the
        // memory.
        (Some((outer, bytes)), Some((_, less))) if less >= bytes - bytes / 4 => Some(outer),
        (outer, inner) => inner.or(outer).map(|(shards, _)| shards),
    }
}

/// Cuts `axis` into shards that start at multiples of `unit`. Also returns the memory of the first
/// shard.
fn shard_along(
    sized: SizedForm<'_>,
    axis: Axis,
    unit: u64,
    has_edges: bool,
    members: usize,
) -> (Shards, u64) {
    let (kernel, sizes) = (&sized.form.kernel, sized.sizes);
    let shape: &[SizeId] = match axis {
        Axis::Outer => &kernel.outer,
        Axis::Inner => kernel.inner.as_deref().unwrap_or_default(),
    };
    let extent = shape.first().map_or(1, |&size| sizes[size] as u64);
    let stride = sizes.count(shape.get(1..).unwrap_or_default());
    let granularity = Shards::granularity(stride, unit);
    let points = |slices: Range<u64>| {
        let range = slices.start * stride..slices.end * stride;
        match axis {
            Axis::Outer => Geometry { outer: range, ..kernel.whole(sizes) },
            Axis::Inner => Geometry { inner: range, ..kernel.whole(sizes) },
        }
    };
    let sections = |member: usize| {
        let Range { start, end } = Shards::slices(extent, member, members, granularity);
        let (mut from, mut to) = (start, end);
        let windows =
            if has_edges && start < end { sized.windows(&points(start..end)) } else { Vec::new() };
        for (read, window) in
            kernel.reads.iter().zip(windows).filter(|(_, window)| !window.is_empty())
        {
            let Some((&first, rest)) = read.shape.split_first() else { continue };
            let slice = sizes.count(rest);
            let before = start.saturating_sub(window.start / slice);
            let after = window.end.div_ceil(slice).saturating_sub(end);
            if sizes[first] as u64 == extent && before + after <= (end - start) / 4 {
                from = from.max((start + before).next_multiple_of(granularity));
                to = if after > 0 { to.min((end - after) / granularity * granularity) } else { to };
            }
        }
        let edges = if from < to { [start, from, to, end] } else { [start, start, end, end] };
        let slices =
            edges.windows(2).map(|pair| pair[0]..pair[1]).filter(|range| !range.is_empty());
        Vec::from_iter(slices.map(points))
    };
    let members = Vec::from_iter((0..members).map(sections));
    let bytes = Shards::span(&members[0]).map_or(0, |first| sized.bytes(&first));
    (Shards { axis, members }, bytes)
}
