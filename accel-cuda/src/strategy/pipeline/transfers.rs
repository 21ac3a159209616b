//! Lists the accesses that straight-line code makes to global memory, with their strides along the
//! axes of its domain. How well a candidate coalesces them decides much of its time.

use accel_ir::limits::MAX_RANK;
use accel_ir::{ArrayId, Sizes};
use accel_opt::kernel::Operand;
use accel_opt::pipeline::{Domain, Pipeline};

use super::profile::Axes;

/// A load or a store that each point along some axes makes.
pub(super) struct Transfer {
    array: ArrayId,
    pub axes: Axes,
    pub bytes: u64,
    /// The bytes from one index to the next along each axis, or 0 along those that it ignores.
    pub strides: [u64; MAX_RANK],
    pub stores: bool,
    /// The first and the last stage that make it. They share one load.
    pub stages: [usize; 2],
}

impl Transfer {
    /// An access of a stage to `operand`, each part of whose index depends on these axes.
    fn new(operand: &Operand, index: &[Axes], sizes: &Sizes, stage: usize) -> Transfer {
        let (bytes, mut strides) = (operand.ty.bytes() as u64, [0; MAX_RANK]);
        for (k, axes) in index.iter().enumerate().rev() {
            let along = strides.iter_mut().enumerate().filter(|(place, _)| axes >> place & 1 == 1);
            along.for_each(|(_, stride)| *stride = bytes * sizes.count(&operand.shape[k + 1..]));
        }
        let axes = index.iter().fold(0, |all, axes| all | axes);
        Transfer { array: operand.array, axes, bytes, strides, stores: false, stages: [stage; 2] }
    }

    /// Whether adjacent points along an axis access adjacent elements.
    pub fn is_contiguous(&self, place: usize) -> bool {
        self.strides[place] == self.bytes
    }
}

/// The axes of the domain at which some axes of a stage or an array lie.
pub(super) fn in_domain(places: &[Option<usize>], axes: u32) -> Axes {
    let chosen = places.iter().enumerate().filter(|(k, _)| axes >> k & 1 == 1);
    chosen.filter_map(|(_, &place)| Some(1 << place?)).sum()
}

pub(super) fn transfers(pipeline: &Pipeline, domain: &Domain, sizes: &Sizes) -> Vec<Transfer> {
    let mut all = Vec::<Transfer>::new();
    for (number, (stage, places)) in pipeline.stages.iter().zip(&domain.stages).enumerate() {
        for input in &stage.inputs {
            let operand = stage.kernel.reads.iter().find(|read| read.array == input.array);
            let index = Vec::from_iter(input.index.iter().map(|&axes| in_domain(places, axes)));
            let own =
                Transfer::new(operand.expect("a stage lists its reads"), &index, sizes, number);
            let is_earlier = |other: &&mut Transfer| {
                (other.array, other.strides) == (own.array, own.strides) && other.stages[1] < number
            };
            match all.iter_mut().find(is_earlier) {
                Some(earlier) => earlier.stages[1] = number,
                None => all.push(own),
            }
        }
        for write in stage.kernel.writes.iter().filter(|one| pipeline.outputs.contains(&one.array))
        {
            let places = &domain.arrays[&write.array];
            let index = Vec::from_iter((0..places.len()).map(|k| in_domain(places, 1 << k)));
            all.push(Transfer { stores: true, ..Transfer::new(write, &index, sizes, number) });
        }
    }
    all
}
