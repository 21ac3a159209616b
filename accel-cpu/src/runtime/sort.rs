//! A stable radix sort. Threads spread a range together by its highest digit, until each bucket
//! fits a cache; one thread then sorts it.
//!
//! The elements lie on one of three sides: the sources, the results, or spare columns.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::Result;
use accel_runtime::array::zeroed;
use accel_runtime::exec::Sorting;
use accel_runtime::settings::Topic;

use super::Processor;
use super::crew::Order;
use super::memory::Block;
use super::module::{Memory, Module, with_scratch};
use crate::skeleton::sort::{DIGIT_BITS, lines_bytes, scratch_bytes};
use crate::strategy::{Phase, Stretch};

const DIGITS: usize = 1 << DIGIT_BITS;
const SOURCES: u64 = 0;
const RESULTS: u64 = 1;
const SPARES: u64 = 2;
/// A shift that asks for a plain copy.
const COPY: u64 = 64;
/// A bucket of more than this many times a leaf's keys is spread again.
const LEEWAY: u64 = 8;

/// Elements that are in order with all others.
#[derive(Debug, Clone)]
struct Bucket {
    range: Range<u64>,
    side: u64,
}

struct Sorter<'a> {
    processor: &'a Processor,
    module: Arc<Module>,
    types: Vec<Type>,
    len: u64,
    /// Of the columns of each side that exists.
    addresses: Vec<u64>,
    /// The results, then any spares.
    blocks: Vec<Block>,
}

pub(super) fn sort(processor: &Processor, sorting: &Sorting<Block>) -> Result<Vec<Block>> {
    let types = Vec::from_iter(sorting.columns.iter().map(|(ty, _)| *ty));
    let addresses = sorting.columns.iter().map(|(_, block)| block.address).collect();
    let (module, len) = (processor.sorter(types.clone())?, sorting.len);
    let mut sorter = Sorter { processor, module, types, len, addresses, blocks: Vec::new() };
    sorter.add_side()?;
    processor.options.log.say(Topic::Launch, format_args!("sort of {len} elements"));

    // A leaf holds about the same bytes whatever its element, and is small beside the whole.
    let leaf = (processor.options.tuning.leaf * 4 / sorter.element_bytes().max(4)).max(1);
    let largest = (len / 64).clamp(leaf, LEEWAY * leaf);
    let (mut open, mut leaves) = (vec![Bucket { range: 0..len, side: SOURCES }], Vec::new());
    while let Some(bucket) = open.pop() {
        match bucket.range.end - bucket.range.start {
            0 => {}
            len if len <= largest => leaves.push(bucket),
            _ => open.extend(sorter.spread(bucket, leaf)?.into_iter().rev()),
        }
    }
    sorter.sort_leaves(leaves)?;
    sorter.blocks.truncate(sorter.types.len());
    Ok(sorter.blocks)
}

impl Sorter<'_> {
    fn element_bytes(&self) -> u64 {
        self.types.iter().map(|ty| ty.bytes() as u64).sum()
    }

    fn add_side(&mut self) -> Result<()> {
        for &ty in &self.types {
            let block = Block::new(ty, self.len as usize, &self.processor.spares)?;
            self.addresses.push(block.address);
            self.blocks.push(block);
        }
        Ok(())
    }

    /// Gives the buckets that are still out of order within.
    fn spread(&mut self, Bucket { range, side }: Bucket, leaf: u64) -> Result<Vec<Bucket>> {
        let len = range.end - range.start;
        let slots = len.div_ceil(leaf).min(4 * self.processor.threads() as u64);
        let mut tables: Vec<u64> = zeroed(slots as usize * DIGITS)?;
        self.together(Phase::Survey, &range, [side, side, 0, 0], &mut tables)?;
        let bounds = tables.chunks(DIGITS).map(|table| (table[0], table[1]));
        let (low, high) =
            bounds.fold((u64::MAX, 0), |(a, b), (low, high)| (a.min(low), b.max(high)));
        if low == high {
            if side != RESULTS {
                self.together(Phase::Finish, &range, [side, RESULTS, 0, COPY], &mut tables)?;
            }
            return Ok(Vec::new());
        }

        let next = if side == RESULTS { SPARES } else { RESULTS };
        if next == SPARES && self.blocks.len() == self.types.len() {
            self.add_side()?;
        }
        let width = (2 * len / leaf).next_power_of_two().ilog2().clamp(DIGIT_BITS / 2, DIGIT_BITS);
        let shift = ((high - low).ilog2() + 1).saturating_sub(width);
        let head = [side, next, low, shift.into()];
        self.together(Phase::Part, &range, head, &mut tables)?;
        let (mut place, mut buckets) = (range.start, Vec::new());
        for digit in 0..=((high - low) >> shift) as usize {
            let start = place;
            for table in tables.chunks_mut(DIGITS) {
                place += std::mem::replace(&mut table[digit], place);
            }
            buckets.push(Bucket { range: start..place, side: next });
        }
        self.together(Phase::Finish, &range, head, &mut tables)?;
        // With no digit left, the keys of a bucket are equal.
        Ok(if shift == 0 && next == RESULTS { Vec::new() } else { buckets })
    }

    /// Runs a phase on equal shares of a range, one for each table.
    fn together(
        &self,
        phase: Phase,
        range: &Range<u64>,
        head: [u64; 4],
        tables: &mut [u64],
    ) -> Result<()> {
        let (module, args) = (self.module.clone(), [&head, &self.addresses[..]].concat());
        let (slots, shared) =
            ((tables.len() / DIGITS) as u64, tables.as_mut_ptr().expose_provenance() as u64);
        let (start, len) = (range.start, range.end - range.start);
        let is_far = len * self.element_bytes() >= self.processor.options.tuning.streamed_bytes;
        let scratch_bytes = lines_bytes(&self.types).filter(|_| is_far && phase == Phase::Finish);
        let outcome = self.processor.crew.share(slots, Order::Any, move |turn| {
            let slot = turn.number;
            let steps = start + slot * len / slots..start + (slot + 1) * len / slots;
            let stretch = Stretch { phase, rows: 0..0, steps, slot, slots };
            with_scratch(scratch_bytes.unwrap_or(0), |scratch| {
                // SAFETY: the columns and the tables outlive the tasks. Each has its own table, and
                // the places in that are its own too.
                unsafe {
                    module.call(
                        &args,
                        stretch,
                        Memory { shared, scratch, ..Memory::default() },
                        turn,
                    )
                }
            })
        });
        outcome.map_err(|stop| stop.into_error(&[]))
    }

    fn sort_leaves(&self, leaves: Vec<Bucket>) -> Result<()> {
        let (module, types) = (self.module.clone(), self.types.clone());
        let args = [SOURCES, RESULTS, SPARES]
            .map(|side| [&[side, RESULTS, 0, 0], &self.addresses[..]].concat());
        let outcome = self.processor.crew.share(leaves.len() as u64, Order::Any, move |turn| {
            let Bucket { range, side } = leaves[turn.number as usize].clone();
            with_scratch(scratch_bytes(&types, range.end - range.start), |scratch| {
                let stretch =
                    Stretch { phase: Phase::Whole, rows: 0..0, steps: range, slot: 0, slots: 1 };
                // SAFETY: the columns outlive the tasks, and leaves do not overlap.
                unsafe {
                    module.call(
                        &args[side as usize],
                        stretch,
                        Memory { scratch, ..Memory::default() },
                        turn,
                    )
                }
            })
        });
        outcome.map_err(|stop| stop.into_error(&[]))
    }
}
