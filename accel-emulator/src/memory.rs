//! The emulated device's memory.
//!
//! An address is a real pointer into the host's heap, so kernels use it directly. New memory is
//! filled with junk, to expose reads of uninitialised memory.

use std::collections::BTreeMap;

use accel_cuda::driver::{Address, Pinned};

const JUNK: u128 = u128::from_ne_bytes([0xa5; 16]);

/// The live allocations.
#[derive(Debug, Default)]
pub struct Memory {
    /// The length and the storage of each allocation, by address. Only raw pointers access the
    /// storage.
    blocks: BTreeMap<Address, (usize, Vec<u128>)>,
    used: usize,
}

impl Memory {
    /// The bytes that are allocated.
    pub fn used(&self) -> usize {
        self.used
    }

    pub fn allocate(&mut self, bytes: usize) -> Address {
        let mut storage = vec![JUNK; bytes.div_ceil(16).max(1)];
        let address = storage.as_mut_ptr().expose_provenance() as Address;
        self.blocks.insert(address, (bytes, storage));
        self.used += bytes;
        address
    }

    pub fn allocate_pinned(&mut self, bytes: usize) -> Pinned {
        // SAFETY: the storage is initialised, and only kernels reach it through `self`.
        let mut memory = unsafe { Pinned::new(self.allocate(bytes), bytes) };
        memory.bytes().fill(0);
        memory
    }

    /// Frees an allocation. Returns false if none starts at `address`.
    pub fn free(&mut self, address: Address) -> bool {
        self.blocks.remove(&address).map(|(bytes, _)| self.used -= bytes).is_some()
    }

    /// Whether these bytes lie within one allocation.
    pub fn holds(&self, address: Address, bytes: usize) -> bool {
        let block = self.blocks.range(..=address).next_back();
        block.is_some_and(|(start, (len, _))| {
            (address - start).saturating_add(bytes as u64) <= *len as u64
        })
    }

    /// These bytes, if they lie within one allocation.
    pub fn slice(&mut self, address: Address, bytes: usize) -> Option<&mut [u8]> {
        let start = std::ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: the bytes are within storage that `self` owns, and `self` is borrowed exclusively.
        self.holds(address, bytes).then(|| unsafe { std::slice::from_raw_parts_mut(start, bytes) })
    }
}
