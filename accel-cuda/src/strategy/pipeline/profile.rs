//! Summarises a pipeline and its domain in the terms that estimates need, once for all candidates.

use accel_codegen::pipeline::Skew;
use accel_ir::limits::MAX_RANK;
use accel_ir::{ArrayId, Sizes, struct_bytes};
use accel_opt::analysis::compile_cost::code_cost;
use accel_opt::kernel::{Kernel, Operand, Purpose};
use accel_opt::pipeline::{Domain, Input, Pipeline, Variance};

use super::Chip;
use super::transfers::{Transfer, in_domain, transfers};

/// The numbers of iterations that a sweep may skew.
const STREAMED_ITERATIONS: [u32; 8] = [1, 2, 3, 4, 5, 6, 8, 10];

/// A set of the domain's axes, with a bit for each.
pub(super) type Axes = u32;

pub(super) struct Profile<'a> {
    pub pipeline: &'a Pipeline,
    pub domain: &'a Domain,
    pub chip: Chip,
    pub extents: Vec<u64>,
    /// The iterations to run.
    pub count: u64,
    pub stages: Vec<StageProfile>,
    /// The [held columns](Pipeline::held_columns).
    pub arrays: Vec<ArrayProfile>,
    /// The accesses that each iteration makes to global memory.
    pub streams: Vec<Stream>,
    /// The accesses that straight-line code makes to global memory.
    pub transfers: Vec<Transfer>,
    /// The bytes of the operands of straight-line code.
    pub operand_bytes: f64,
    /// For each number of iterations that can be streamed, the skew of the sweep.
    pub sweeps: Vec<(u32, Skew)>,
}

pub(super) struct StageProfile {
    pub axes: Axes,
    /// The axes along which it folds or scans.
    pub folded: Axes,
    pub is_scan: bool,
    /// The fields of the element that it folds, and an upper bound on their bytes.
    pub element: [u64; 2],
    pub work: u64,
    /// As [`Stage::branches`](accel_opt::pipeline::Stage::branches), with the axes of the domain.
    pub branches: Vec<(Axes, u64)>,
    /// Its statements, of which a library function counts as many.
    pub statements: u64,
    /// Its reads of arrays on chip, and how many of those are irregular.
    pub reads: [u64; 2],
    /// For each axis, how many of those reads have a boundary rule along it.
    pub bounded_reads: [u64; MAX_RANK],
    /// The bytes of the arrays that it would access as a kernel of its own.
    pub unfused_bytes: f64,
}

pub(super) struct ArrayProfile {
    pub array: ArrayId,
    pub axes: Axes,
    pub bytes: u64,
    /// For each axis, the points that regular reads reach back and ahead, in sum.
    pub reach: [u64; MAX_RANK],
    pub is_gathered: bool,
    /// The first and the last boundary between stages at which it is live. Boundary 0 precedes the
    /// first stage.
    pub live: [usize; 2],
    /// If it may live in shared memory, the array that then lives there too: the next value of a
    /// carried column, and otherwise itself.
    pub parks_with: Option<ArrayId>,
    /// Whether it is a carried column that only takes over another's value.
    pub is_shifted: bool,
}

/// An access to a loop-invariant array, or to a column that is updated in place.
pub(super) struct Stream {
    pub axes: Axes,
    pub bytes: u64,
    pub variance: Variance,
    pub stores: bool,
    /// Whether it is the first access to its array, and so the one that pays for the traffic.
    pub is_first: bool,
    /// As [`Input::walks_rows`].
    pub walks_rows: bool,
}

fn mask(places: &[Option<usize>]) -> Axes {
    in_domain(places, u32::MAX)
}

/// The bytes of the arrays that a kernel accesses, but no more elements of each than it has points.
pub(super) fn touched_bytes(kernel: &Kernel, sizes: &Sizes) -> f64 {
    let points = kernel.stages().iter().map(|stage| sizes.count(&stage.space())).fold(0, u64::max);
    let bytes = |one: &Operand| sizes.count(&one.shape).min(points) as f64 * one.ty.bytes() as f64;
    kernel.operands().map(bytes).sum()
}

impl<'a> Profile<'a> {
    pub fn of(
        (kernel, pipeline): (&Kernel, &'a Pipeline),
        domain: &'a Domain,
        sizes: &Sizes,
        chip: Chip,
        count: u64,
    ) -> Self {
        let extents = domain.axes.iter().map(|axis| sizes[axis.extent] as u64).collect();
        let (stages, arrays, streams, sweeps) = Default::default();
        let (transfers, operand_bytes) = match pipeline.is_loop() {
            true => Default::default(),
            false => (transfers(pipeline, domain, sizes), touched_bytes(kernel, sizes)),
        };
        let mut profile = Profile {
            pipeline,
            domain,
            chip,
            extents,
            count,
            stages,
            arrays,
            streams,
            transfers,
            operand_bytes,
            sweeps,
        };
        pipeline.held_columns().for_each(|array| profile.add_array(array));
        for number in 0..pipeline.stages.len() {
            profile.add_stage(number, sizes);
        }
        profile.finish_arrays();
        if profile.can_stream() {
            let possible = STREAMED_ITERATIONS
                .into_iter()
                .filter(|&iterations| u64::from(iterations) <= count);
            profile.sweeps = possible
                .map(|iterations| (iterations, Skew::of(pipeline, domain, iterations)))
                .collect();
        }
        profile
    }

    pub fn position(&self, array: ArrayId) -> Option<usize> {
        self.arrays.iter().position(|own| own.array == array)
    }

    fn add_array(&mut self, array: ArrayId) {
        self.arrays.push(ArrayProfile {
            array,
            axes: mask(&self.domain.arrays[&array]),
            bytes: self.pipeline.columns[&array].ty.bytes() as u64,
            reach: [0; MAX_RANK],
            is_gathered: false,
            live: [0; 2],
            parks_with: None,
            is_shifted: false,
        });
    }

    fn add_stage(&mut self, number: usize, sizes: &Sizes) {
        let (pipeline, domain) = (self.pipeline, self.domain);
        let (stage, places) = (&pipeline.stages[number], &domain.stages[number]);
        let kernel = &stage.kernel;
        let in_domain = |axes: u32| in_domain(places, axes);
        let mut own = StageProfile {
            axes: mask(places),
            folded: mask(&places[kernel.outer.len()..]),
            is_scan: matches!(kernel.purpose, Purpose::Scan(_)),
            element: [kernel.element.len() as u64, struct_bytes(&kernel.element) as u64],
            work: stage.work,
            branches: stage.branches.iter().map(|&(axes, work)| (in_domain(axes), work)).collect(),
            statements: kernel.statement_count.max(code_cost(&kernel.code) / 2) as u64,
            reads: [0; 2],
            bounded_reads: [0; MAX_RANK],
            unfused_bytes: touched_bytes(kernel, sizes),
        };
        for access in &stage.accesses {
            let Some(position) = self.position(access.array) else {
                let bytes = pipeline.columns[&access.array].ty.bytes() as u64;
                let variance =
                    if access.value.is_some() { Variance::State } else { Variance::Counter };
                self.streams.push(Stream {
                    axes: own.axes,
                    bytes,
                    variance,
                    stores: access.value.is_none(),
                    is_first: true,
                    walks_rows: access.walks_rows,
                });
                continue;
            };
            let (array, mut is_gather) = (&mut self.arrays[position], false);
            if access.value.is_none() {
                array.live = [number + 1; 2];
                continue;
            }
            array.live[1] = number;
            for (place, _, near) in domain.along(pipeline, number, access) {
                is_gather |= near.is_none();
                own.bounded_reads[place] +=
                    u64::from(near.is_some_and(|near| !near.is_own() && !near.wraps));
            }
            array.is_gathered |= is_gather;
            own.reads = [own.reads[0] + 1, own.reads[1] + u64::from(is_gather)];
        }
        for (k, &Input { array, bytes, axes, variance, walks_rows, .. }) in
            stage.inputs.iter().enumerate()
        {
            let is_first = stage.inputs[..k].iter().all(|earlier| earlier.array != array);
            self.streams.push(Stream {
                axes: in_domain(axes),
                bytes,
                variance,
                stores: false,
                is_first,
                walks_rows,
            });
        }
        self.stages.push(own);
    }

    /// Finds how far each array is read from, which arrays outlive the iteration, and which may
    /// park.
    fn finish_arrays(&mut self) {
        let (pipeline, domain) = (self.pipeline, self.domain);
        for array in &mut self.arrays {
            let mut ends = [[0; 2]; MAX_RANK];
            for (number, stage) in pipeline.stages.iter().enumerate() {
                let reads = stage.reads().filter(|read| read.array == array.array);
                for (place, _, near) in reads.flat_map(|read| domain.along(pipeline, number, read))
                {
                    let [low, high] = near.map_or([0, 0], |near| near.offsets);
                    ends[place] = [ends[place][0].min(low), ends[place][1].max(high)];
                }
            }
            array.reach = ends.map(|[low, high]| (high - low) as u64);
            if pipeline.carried.iter().any(|carried| carried.next == array.array) {
                array.live[1] = pipeline.stages.len();
            }
        }
        let is_private = |array: &ArrayProfile| !array.is_gathered && array.reach == [0; MAX_RANK];
        for array in
            self.arrays.iter_mut().take(u32::BITS as usize).skip(pipeline.on_chip().count())
        {
            let is_kept = pipeline.carried.iter().any(|carried| carried.next == array.array);
            array.parks_with = (is_private(array) && !is_kept).then_some(array.array);
        }
        for (k, carried) in pipeline.on_chip().enumerate() {
            let sharers = pipeline
                .carried
                .iter()
                .filter(|other| [carried.current, carried.next].contains(&other.next));
            let next = self.position(carried.next).map(|position| &self.arrays[position]);
            let is_shifted = pipeline.shifted_from(carried).is_some();
            let may_park = sharers.count() == 1
                && !is_shifted
                && next.is_some_and(is_private)
                && is_private(&self.arrays[k]);
            (self.arrays[k].parks_with, self.arrays[k].is_shifted) =
                (may_park.then_some(carried.next), is_shifted);
        }
    }

    /// Whether tiles may overlap. A test would have to see all of them. A check that failed in a
    /// halo would go unreported there, and its zero could then fail another check first.
    pub fn may_overlap(&self) -> bool {
        self.pipeline.is_loop()
            && self.pipeline.test.is_none()
            && !self.domain.may_fail(self.pipeline)
    }

    /// Whether the threads' points may interleave along an axis, and would coalesce better for it.
    pub fn may_stripe(&self, place: usize) -> bool {
        let axis = self.domain.axes[place];
        let mut stages = self.stages.iter().zip(&self.pipeline.stages);
        let is_ordered = stages.any(|(own, stage)| {
            own.folded >> place & 1 == 1 && !own.is_scan && !stage.kernel.layout().commutes
        });
        let is_contiguous = self.transfers.iter().any(|transfer| transfer.is_contiguous(place));
        is_contiguous && !is_ordered && !axis.wraps && axis.reach == [0; 2]
    }

    /// Whether `place` is the axis before the last, which is folded, and all the points along it load
    /// the same row in each iteration.
    pub fn shares_loads(&self, place: usize) -> bool {
        let is_shared =
            |stream: &Stream| stream.variance == Variance::Counter && stream.axes >> place == 0b10;
        place + 2 == self.extents.len()
            && self.stages.iter().any(|stage| stage.folded >> place == 0b10)
            && self.streams.iter().any(is_shared)
    }

    pub fn is_scanned(&self, place: usize) -> bool {
        self.stages.iter().any(|stage| stage.is_scan && stage.folded >> place & 1 == 1)
    }

    /// Whether the pipeline is only stencils, of which some reach along the first of several axes.
    fn can_stream(&self) -> bool {
        let (pipeline, axes) = (self.pipeline, &self.domain.axes);
        axes.len() > 1
            && axes[0].reach != [0; 2]
            && axes.iter().all(|axis| !axis.is_whole)
            && self.may_overlap()
            && pipeline.in_memory.is_empty()
            && pipeline.carried.iter().all(|carried| pipeline.columns.contains_key(&carried.next))
            && pipeline.stages.iter().all(|stage| stage.kernel.inner.is_none())
    }

    /// The skew of a sweep of some iterations, if that is possible.
    pub fn sweep(&self, iterations: u32) -> Option<&Skew> {
        self.sweeps.iter().find_map(|(own, skew)| (*own == iterations).then_some(skew))
    }
}
