//! This module defines the properties of a device that a program may read as sizes.
//!
//! A program uses them only to choose among [equivalent blocks](super::Flow::Guard) and to size its
//! tables, so it is right for any values.

/// A property of the device that runs a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Capacity {
    /// The bytes that its arrays may take together.
    Memory,
    /// The fewest elements for which a faster algorithm repays a few more launches.
    Large,
    /// The bytes of the longest row that one kernel can [sort](super::RowSort) whole.
    SortedBytes,
    /// The most bytes that one kernel can select from a longer row.
    SelectedBytes,
    /// The fewest rows that keep the device busy, if each row has only one group of threads.
    BusyRows,
    /// The memory for the versions that only one GPU can run, and only whole. It is 0 on any other
    /// device, and where work is always split.
    UnsplitMemory,
}

/// The value of each [`Capacity`] for one device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Capacities {
    pub memory: u64,
    pub large: u64,
    pub sorted_bytes: u64,
    pub selected_bytes: u64,
    pub busy_rows: u64,
    pub unsplit_memory: u64,
}

impl Capacities {
    /// The values with which a program takes its plainest version everywhere.
    pub const PLAIN: Capacities = Capacities {
        memory: u64::MAX,
        large: u64::MAX,
        sorted_bytes: 0,
        selected_bytes: 0,
        busy_rows: 1,
        unsplit_memory: 0,
    };

    /// A capacity as a size. It is at most 2^56, so that small multiples of it do not overflow.
    pub fn get(&self, capacity: Capacity) -> i64 {
        let value = match capacity {
            Capacity::Memory => self.memory,
            Capacity::Large => self.large,
            Capacity::SortedBytes => self.sorted_bytes,
            Capacity::SelectedBytes => self.selected_bytes,
            Capacity::BusyRows => self.busy_rows,
            Capacity::UnsplitMemory => self.unsplit_memory,
        };
        value.min(1 << 56) as i64
    }
}
