//! Drives a stable hybrid radix sort.
//!
//! All threads partition a bucket together by its most significant digit (MSD), repeatedly, until
//! each bucket fits in the cache. One thread then sorts each such *leaf*, least significant digit
//! (LSD) first. A bucket's elements are in one of three buffer sets: the sources, the results or
//! the spares.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::Result;
use accel_runtime::array::{try_with_capacity, zeroed};
use accel_runtime::exec::SortLaunch;
use accel_runtime::settings::Topic;

use super::Processor;
use super::memory::HostBuffer;
use super::module::{Memory, Module, with_scratch};
use super::workers::Order;
use crate::skeleton::radix_sort::{DIGIT_BITS, scratch_bytes, write_combining_bytes};
use crate::strategy::{Phase, TaskRange};

const DIGITS: usize = 1 << DIGIT_BITS;
const SOURCES: u64 = 0;
const RESULTS: u64 = 1;
const SPARES: u64 = 2;
/// A shift that asks for a plain copy.
const COPY: u64 = 64;
/// A bucket with more than this many times a leaf's usual keys is always partitioned again.
const MAX_LEAF_FACTOR: u64 = 8;

/// A range of elements that is in its final position, but not yet sorted internally.
#[derive(Debug, Clone)]
struct Bucket {
    range: Range<u64>,
    buffer_set: u64,
}

struct Sorter<'a> {
    processor: &'a Processor,
    module: Arc<Module>,
    types: Vec<Type>,
    len: u64,
    /// The addresses of the columns of each buffer set that has been allocated.
    addresses: Vec<u64>,
    /// The results, then any spares.
    buffers: Vec<HostBuffer>,
}

pub(super) fn sort(
    processor: &Processor,
    sorting: &SortLaunch<'_, HostBuffer>,
) -> Result<Vec<HostBuffer>> {
    let types = sorting.kind.types.clone();
    let addresses = sorting.columns.iter().map(|buffer| buffer.address).collect();
    let (module, len) = (processor.sorter(sorting.kind)?, sorting.rows * sorting.len);
    let mut sorter = Sorter { processor, module, types, len, addresses, buffers: Vec::new() };
    sorter.add_buffer_set()?;
    processor.options.log.say(Topic::Launch, format_args!("sort of {len} elements"));

    // A leaf has about the same size in bytes for any element, and is small compared with the
    // whole.
    let leaf = (processor.options.tuning.sort_leaf_keys * 4 / sorter.element_bytes().max(4)).max(1);
    let largest = (len / 64).clamp(leaf, MAX_LEAF_FACTOR * leaf);
    let row = |row: u64| Bucket {
        range: row * sorting.len..(row + 1) * sorting.len,
        buffer_set: SOURCES,
    };
    let (mut open, mut leaves) =
        (try_with_capacity(sorting.rows as usize)?, try_with_capacity(sorting.rows as usize)?);
    open.extend((0..sorting.rows).rev().map(row));
    while let Some(bucket) = open.pop() {
        match bucket.range.end - bucket.range.start {
            0 => {}
            len if len <= largest => leaves.push(bucket),
            _ => open.extend(sorter.split_bucket(bucket, leaf)?.into_iter().rev()),
        }
    }
    sorter.sort_leaves(leaves)?;
    sorter.buffers.truncate(sorter.types.len());
    Ok(sorter.buffers)
}

impl Sorter<'_> {
    fn element_bytes(&self) -> u64 {
        self.types.iter().map(|ty| ty.bytes() as u64).sum()
    }

    fn add_buffer_set(&mut self) -> Result<()> {
        for &ty in &self.types {
            let buffer = HostBuffer::new(ty, self.len as usize, &self.processor.spares)?;
            self.addresses.push(buffer.address);
            self.buffers.push(buffer);
        }
        Ok(())
    }

    /// Partitions a bucket by its most significant digit. Returns the buckets that still need
    /// sorting.
    fn split_bucket(
        &mut self,
        Bucket { range, buffer_set }: Bucket,
        leaf: u64,
    ) -> Result<Vec<Bucket>> {
        let len = range.end - range.start;
        let partitions = len.div_ceil(leaf).min(4 * self.processor.threads() as u64);
        let mut histograms: Vec<u64> = zeroed(partitions as usize * DIGITS)?;
        self.run_phase(Phase::MinMax, &range, [buffer_set, buffer_set, 0, 0], &mut histograms)?;
        let bounds = histograms.chunks(DIGITS).map(|histogram| (histogram[0], histogram[1]));
        let (low, high) =
            bounds.fold((u64::MAX, 0), |(a, b), (low, high)| (a.min(low), b.max(high)));
        if low == high {
            if buffer_set != RESULTS {
                self.run_phase(
                    Phase::Finish,
                    &range,
                    [buffer_set, RESULTS, 0, COPY],
                    &mut histograms,
                )?;
            }
            return Ok(Vec::new());
        }

        let next = if buffer_set == RESULTS { SPARES } else { RESULTS };
        if next == SPARES && self.buffers.len() == self.types.len() {
            self.add_buffer_set()?;
        }
        let width = (2 * len / leaf).next_power_of_two().ilog2().clamp(DIGIT_BITS / 2, DIGIT_BITS);
        let shift = ((high - low).ilog2() + 1).saturating_sub(width);
        let head = [buffer_set, next, low, shift.into()];
        self.run_phase(Phase::Partial, &range, head, &mut histograms)?;
        let (mut offset, mut buckets) = (range.start, Vec::new());
        for digit in 0..=((high - low) >> shift) as usize {
            let start = offset;
            for histogram in histograms.chunks_mut(DIGITS) {
                offset += std::mem::replace(&mut histogram[digit], offset);
            }
            buckets.push(Bucket { range: start..offset, buffer_set: next });
        }
        self.run_phase(Phase::Finish, &range, head, &mut histograms)?;
        // With no digit left, the keys of a bucket are equal.
        Ok(if shift == 0 && next == RESULTS { Vec::new() } else { buckets })
    }

    /// Runs a phase on equal partitions of `range`, with one task for each histogram.
    fn run_phase(
        &self,
        phase: Phase,
        range: &Range<u64>,
        head: [u64; 4],
        histograms: &mut [u64],
    ) -> Result<()> {
        let (module, args) = (self.module.clone(), [&head, &self.addresses[..]].concat());
        let (partitions, shared) = (
            (histograms.len() / DIGITS) as u64,
            histograms.as_mut_ptr().expose_provenance() as u64,
        );
        let (start, len) = (range.start, range.end - range.start);
        let exceeds_cache =
            len * self.element_bytes() >= self.processor.options.tuning.streamed_bytes;
        let scratch_bytes =
            write_combining_bytes(&self.types).filter(|_| exceeds_cache && phase == Phase::Finish);
        let outcome = self.processor.workers.run_tasks(partitions, Order::Any, move |context| {
            let partition = context.number;
            let steps =
                start + partition * len / partitions..start + (partition + 1) * len / partitions;
            let task_range = TaskRange { phase, rows: 0..0, steps, partition, partitions };
            with_scratch(scratch_bytes.unwrap_or(0), |scratch| {
                // SAFETY: the columns and the histograms outlive the tasks. Each task has its own
                // histogram, and the output offsets in different histograms give disjoint ranges.
                unsafe {
                    module.call(
                        &args,
                        task_range,
                        Memory { shared, scratch, ..Memory::default() },
                        context,
                    )
                }
            })
        });
        outcome.map_err(|failure| failure.into_error(&[]))
    }

    fn sort_leaves(&self, leaves: Vec<Bucket>) -> Result<()> {
        let (module, types) = (self.module.clone(), self.types.clone());
        let args = [SOURCES, RESULTS, SPARES]
            .map(|buffer_set| [&[buffer_set, RESULTS, 0, 0], &self.addresses[..]].concat());
        let outcome =
            self.processor.workers.run_tasks(leaves.len() as u64, Order::Any, move |context| {
                let Bucket { range, buffer_set } = leaves[context.number as usize].clone();
                with_scratch(scratch_bytes(&types, range.end - range.start), |scratch| {
                    let task_range = TaskRange {
                        phase: Phase::Whole,
                        rows: 0..0,
                        steps: range,
                        partition: 0,
                        partitions: 1,
                    };
                    // SAFETY: the columns outlive the tasks, and leaves do not overlap.
                    unsafe {
                        module.call(
                            &args[buffer_set as usize],
                            task_range,
                            Memory { scratch, ..Memory::default() },
                            context,
                        )
                    }
                })
            });
        outcome.map_err(|failure| failure.into_error(&[]))
    }
}
