//! Chooses the schedule of a kernel that sorts rows, and the tile size of the radix sort.

use accel_codegen::tile::{Run, ThreadMapping};
use accel_ir::{Capacities, Type, struct_bytes};

use super::{Chooser, MAX_TILE_STATEMENTS, Schedule, Tuning, Variant, WARP, power_within};

/// The number of values of one digit of a key.
pub const RADIX: u64 = 256;
/// The most elements that a thread holds in a sorting network.
const MAX_ITEMS: usize = 16;
/// A selection converges only if it can hold this many samples.
const MIN_ROOM: usize = 128;
/// The most loads that a thread of a selection has in flight.
const MAX_BATCH: usize = 8;

impl Tuning {
    /// The threads of a block in the kernel that sorts by one digit, and the most in a network.
    pub fn sort_threads(&self) -> u32 {
        2 * self.threads
    }

    /// Returns the bytes of shared memory for one element of any of `columns`, and the number of
    /// keys for each thread.
    pub fn sort_tile(&self, columns: &[Type]) -> (usize, usize) {
        let widest = columns.iter().map(|ty| ty.bytes()).fold(4, usize::max);
        (widest, (2 * self.shared_bytes / widest / self.sort_threads() as usize).max(1))
    }

    /// The bytes that a thread of a network holds. It needs as many again for an exchange.
    fn network_bytes(&self) -> usize {
        self.register_bytes / 2
    }

    /// The bytes in which a selection collects its candidates.
    fn selection_bytes(&self) -> usize {
        self.threads as usize * self.network_bytes()
    }

    /// What a program may know of a GPU that has this tuning and this much `memory`.
    pub fn capacities(&self, memory: u64) -> Capacities {
        Capacities {
            memory,
            large: self.large,
            sorted_bytes: u64::from(self.sort_threads()) * self.network_bytes() as u64,
            selected_bytes: self.selection_bytes() as u64 / 4,
            busy_rows: self.multiprocessors(),
            unsplit_memory: memory,
        }
    }
}

impl Chooser<'_> {
    pub(super) fn radix_sort(&self) -> Variant {
        let variant = self.variant(Schedule::Radix, ThreadMapping::Run(1, Run::adjacent(1)), 1);
        let resident = if self.kernel.element.len() == 1 { 2 } else { 1 };
        Variant { threads: self.tuning.sort_threads(), resident, ..variant }
    }

    /// `count` is the number of ranks that are wanted, if the kernel selects.
    pub(super) fn sort(&self, count: Option<u64>) -> Variant {
        let (tuning, len) = (self.tuning, self.length.max(1) as usize);
        let bytes = struct_bytes(&self.kernel.element).next_power_of_two();
        let longest = tuning.capacities(0).sorted_bytes as usize / bytes;
        let copies = power_within(MAX_TILE_STATEMENTS / self.kernel.size_bucket());
        let room = (tuning.selection_bytes() / bytes).max(MIN_ROOM);
        let mapping = ThreadMapping::Run(1, Run::adjacent(1));
        if count.is_some_and(|count| len > longest || len > room / 2 && count <= len as u64 / 8) {
            let batch = copies.min(MAX_BATCH).min((tuning.network_bytes() / bytes).max(1)) as u32;
            return self.variant(Schedule::SampleSelect { room: room as u32, batch }, mapping, 1);
        }

        let most = (tuning.network_bytes() / bytes).clamp(1, MAX_ITEMS);
        let capacity = match len.next_power_of_two() {
            exact if self.is_large() => exact,
            small if small <= WARP as usize * most => WARP as usize * most,
            _ => longest,
        };
        // A row is spread over enough threads for their loads to fill sectors.
        let items = match capacity {
            _ if !self.is_large() => most,
            ..=4 => capacity,
            _ => (capacity / 8).max(4),
        };
        let items = items.min(most);
        let (group, is_unrolled) = ((capacity / items) as u32, items <= 2 * copies);
        let schedule = Schedule::BitonicRows { group, items: items as u32, is_unrolled };
        let threads = if group > WARP { group } else { tuning.threads };
        Variant { threads, ..self.variant(schedule, mapping, 1) }
    }
}
