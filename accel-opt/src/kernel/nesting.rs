//! A fused kernel is a tree of loops. This module says where in that tree its producers stand, and
//! walks the kernels that it was fused from.

use accel_ir::SizeId;

use super::Kernel;

/// Where a fused kernel computes the producers of its last stage, the *consumer*.
///
/// They run inside the consumer's loop over the leading axes that both share, and there compute
/// only the window that the consumer reads. Halide calls this `compute_at`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Nesting {
    /// How many of the consumer's axes are shared. If none is, the roles are reversed: the consumer
    /// runs inside the producer's loops.
    pub depth: usize,
    /// How many axes the consumer has.
    pub rank: usize,
    /// The extent of the loop that the producers run at that depth, if they all run the same one.
    pub length: Option<SizeId>,
}

impl Kernel {
    /// The length of the folds that each point runs by itself, if it has any.
    pub fn point_folds(&self) -> Option<SizeId> {
        self.nesting.filter(|nesting| nesting.depth == nesting.rank)?.length
    }

    /// Whether each point computes its producers again at its neighbours.
    pub fn recomputes_halos(&self) -> bool {
        self.nesting.is_some_and(|own| own.depth == own.rank && own.length.is_none())
    }

    /// Whether the outer loop holds several loops over a slice, which should stay on chip.
    pub fn holds_slices(&self) -> bool {
        self.nesting.is_some_and(|nesting| (1..nesting.rank).contains(&nesting.depth))
    }

    /// Whether a range of the outer loop computes the part of each producer that it needs.
    pub fn has_tiles(&self) -> bool {
        self.holds_slices() || self.recomputes_halos()
    }

    /// Whether the consumer runs inside its producer, which is then a scan down columns.
    pub fn is_interchanged(&self) -> bool {
        self.nesting.is_some_and(|nesting| nesting.depth == 0)
    }

    /// The kernels that this one was fused from, none of which is fused itself. They are in order.
    pub fn stages(&self) -> Vec<&Kernel> {
        self.chosen(&|_| false)
    }

    /// The stages that [`Layout::halos`](super::Layout::halos) describes, which for a loop are
    /// those of one iteration.
    pub(crate) fn tile_stages(&self) -> Vec<&Kernel> {
        match &self.pipeline {
            Some(pipeline) => pipeline.stages.iter().map(|stage| &stage.kernel).collect(),
            None => self.stages(),
        }
    }

    /// The kernels to run: this one if it has no fallback or if `suits` accepts it, and otherwise
    /// those that are chosen of its unfused fallback.
    pub fn chosen(&self, suits: &dyn Fn(&Kernel) -> bool) -> Vec<&Kernel> {
        match self.unfused.is_empty() || suits(self) {
            true => vec![self],
            false => self.unfused.iter().flat_map(|part| part.chosen(suits)).collect(),
        }
    }

    /// This kernel and all the kernels that may run in its place, in the order of their slots.
    pub fn forms(&self) -> Vec<&Kernel> {
        let parts = self.unfused.iter().flat_map(Kernel::forms);
        let wide = self.wide.iter().flat_map(|wide| wide.all());
        [self].into_iter().chain(parts).chain(wide).collect()
    }
}
