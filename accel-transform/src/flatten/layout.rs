//! This module maps a *logical* index space, whose extents may depend on the slices of its levels,
//! to a rectangular *physical* one.
//!
//! A uniform axis stays an axis. A ragged axis is merged with the axes that its extent depends on,
//! and with no others, so `[slices, 64, ragged]` lies as `[all elements, 64]`. Leading axes are also
//! merged where the rank would exceed what the back ends take.

use accel_ir::limits::MAX_RANK;
use accel_ir::{HostStmt, Instr, Requirement, Rule, Shape, SizeId, SizeOp};
use rustc_hash::FxHashMap;

use super::Flattener;
use super::arrays::Extent;
use super::offsets::Ragged;
use super::variance::Levels;

/// An axis of a logical index space.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub extent: Extent,
    /// The level whose slices it numbers, or 0 for an array's own axis.
    pub level: Levels,
}

/// The position of a [`Physical`] axis in [`Layouts`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PhysicalRef(usize);

/// An axis of a physical index space.
pub(super) struct Physical {
    pub extent: SizeId,
    /// The number of logical axes that it stands for.
    pub rank: usize,
    pub merges: Merges,
}

pub(super) enum Merges {
    Nothing,
    /// All pairs of positions along two axes, in row-major order.
    Pairs([PhysicalRef; 2]),
    Ragged(Ragged),
}

/// One physical axis of a layout.
#[derive(Clone)]
pub(super) struct Part {
    pub physical: PhysicalRef,
    /// The positions of the logical axes that it stands for, in the order in which it merges them.
    pub axes: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct Layout {
    /// The logical axes. Those of levels come first, outermost first.
    pub axes: Vec<Axis>,
    pub parts: Vec<Part>,
}

impl Layout {
    pub fn levels(&self) -> Levels {
        self.axes.iter().fold(0, |all, axis| all | axis.level)
    }
}

/// What has been emitted, and need not be emitted again.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Plain(SizeId),
    Pairs([PhysicalRef; 2]),
    /// The parent, the extent, and the level of each of the parent's axes that the extent varies with.
    Ragged(PhysicalRef, Extent, Vec<Levels>),
    IsShape(Shape),
}

#[derive(Default)]
pub(super) struct Layouts {
    physical: Vec<Physical>,
    known: FxHashMap<Key, PhysicalRef>,
    /// The keys of `known` in order, so that a block can remove its own when it ends.
    inserted: Vec<Key>,
}

impl Layouts {
    pub fn get(&self, physical: PhysicalRef) -> &Physical {
        &self.physical[physical.0]
    }

    pub fn add(&mut self, physical: Physical) -> PhysicalRef {
        self.physical.push(physical);
        PhysicalRef(self.physical.len() - 1)
    }

    /// A mark for [`forget_since`](Self::forget_since).
    pub fn mark(&self) -> usize {
        self.inserted.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        self.inserted.drain(mark..).for_each(|key| _ = self.known.remove(&key));
    }

    fn insert(&mut self, key: Key, physical: PhysicalRef) {
        self.inserted.push(key.clone());
        self.known.insert(key, physical);
    }
}

impl Flattener<'_> {
    /// The axes of the open levels among `levels`, and then an array's own.
    pub fn axes(&self, levels: Levels, own: &[Extent]) -> Vec<Axis> {
        let levels = self.parallel(levels);
        let open = self.levels.iter().filter(|level| level.bit & levels != 0);
        let open = open.map(|level| Axis { extent: level.count, level: level.bit });
        open.chain(own.iter().map(|&extent| Axis { extent, level: 0 })).collect()
    }

    /// The layout in which arrays are stored and passed between blocks.
    pub fn layout(&mut self, levels: Levels, own: &[Extent]) -> Layout {
        self.layout_keeping(self.axes(levels, own), 0, MAX_RANK)
    }

    /// A layout of at most `rank` parts, in which each of the last `kept` axes has a part of its own,
    /// in order and after all others. Of those, only the last may be ragged.
    pub fn layout_keeping(&mut self, axes: Vec<Axis>, kept: usize, rank: usize) -> Layout {
        let mut parts: Vec<Part> = Vec::new();
        for (position, axis) in axes.iter().enumerate() {
            let Extent::Uniform(extent) = axis.extent else {
                let needed = self.levels_of(axis.extent);
                let is_parent =
                    |part: &Part| part.axes.iter().any(|&k| axes[k].level & needed != 0);
                let place = parts.iter().position(is_parent).unwrap_or(0);
                let parents = Vec::from_iter(parts.extract_if(.., |part| is_parent(part)));
                let parent = parents.into_iter().reduce(|a, b| self.pairs(a, b));
                let Part { physical, axes: mut own } =
                    parent.expect("a ragged extent varies with a level");
                let levels = Vec::from_iter(own.iter().map(|&k| axes[k].level & needed));
                let physical = self
                    .physical(Key::Ragged(physical, axis.extent, levels.clone()), |flat| {
                        flat.ragged(physical, axis.extent, &levels)
                    });
                own.push(position);
                let place = if position + kept >= axes.len() { parts.len() } else { place };
                parts.insert(place, Part { physical, axes: own });
                continue;
            };
            let physical = self.physical(Key::Plain(extent), |_| Physical {
                extent,
                rank: 1,
                merges: Merges::Nothing,
            });
            parts.push(Part { physical, axes: vec![position] });
        }
        while parts.len() > rank {
            let (outer, inner) = (parts.remove(0), parts.remove(0));
            parts.insert(0, self.pairs(outer, inner));
        }
        Layout { axes, parts }
    }

    fn pairs(&mut self, outer: Part, inner: Part) -> Part {
        let both = [outer.physical, inner.physical];
        let physical = self.physical(Key::Pairs(both), |flat| {
            let [a, b] = both.map(|own| flat.layouts.get(own)).map(|own| (own.extent, own.rank));
            Physical {
                extent: flat.out.size(a.0, SizeOp::Mul, b.0),
                rank: a.1 + b.1,
                merges: Merges::Pairs(both),
            }
        });
        Part { physical, axes: [outer.axes, inner.axes].concat() }
    }

    fn physical(&mut self, key: Key, make: impl FnOnce(&mut Self) -> Physical) -> PhysicalRef {
        self.layouts.known.get(&key).copied().unwrap_or_else(|| {
            let new = make(self);
            let physical = self.layouts.add(new);
            self.layouts.insert(key, physical);
            physical
        })
    }

    /// The physical extents.
    pub fn shape(&self, layout: &Layout) -> Shape {
        layout.parts.iter().map(|part| self.layouts.get(part.physical).extent).collect()
    }

    /// Whether two layouts of equal index spaces put each element in the same place.
    pub fn lie_alike(&self, a: &Layout, b: &Layout) -> bool {
        let is_alike = |(a, b): (&Part, &Part)| {
            a.axes == b.axes && (a.physical == b.physical || a.axes.len() == 1)
        };
        a.parts.len() == b.parts.len() && a.parts.iter().zip(&b.parts).all(is_alike)
    }

    /// Checks that the number of points in a space does not overflow, as levels could make it.
    pub fn require_shape(&mut self, space: &[SizeId]) {
        let key = Key::IsShape(space.to_vec());
        if space.len() > 1
            && self.parallel(Levels::MAX) != 0
            && !self.layouts.known.contains_key(&key)
        {
            self.layouts.insert(key, PhysicalRef(0));
            let requirement =
                Requirement { rule: Rule::Shape, operands: space.to_vec(), site: self.out.site };
            self.out.body.push(Instr::Host(HostStmt::Require(requirement)));
        }
    }
}
