//! Page-locked (pinned) host memory, which devices access directly.
//!
//! Kernels may write this memory while the host runs, so each accessor says what it assumes of
//! them.

use super::Address;

/// Page-locked memory, at the same address for the host and for every device.
#[derive(Debug)]
pub struct Pinned {
    address: Address,
    len: usize,
}

impl Pinned {
    /// Takes ownership of a range of page-locked memory.
    ///
    /// # Safety
    /// The `len` bytes at `address` must be initialised, and nothing else on the host may touch
    /// them while the result lives.
    pub unsafe fn new(address: Address, len: usize) -> Pinned {
        Pinned { address, len }
    }

    /// The address of the first byte.
    pub fn address(&self) -> Address {
        self.address
    }

    fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    /// The whole memory. No kernel may have its address meanwhile.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: `self` owns the memory, and is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }

    fn word_at(&self, offset: usize) -> *mut u64 {
        assert!(offset + 8 <= self.len && (self.address + offset as u64).is_multiple_of(8));
        self.start().wrapping_add(offset).cast()
    }

    /// Reads an aligned word, which a kernel may be writing.
    pub fn word(&self, offset: usize) -> u64 {
        // SAFETY: the word lies within the memory, and any bits are a value of it.
        unsafe { self.word_at(offset).read_volatile() }
    }

    /// Writes an aligned word that no kernel writes meanwhile.
    pub fn set_word(&mut self, offset: usize, word: u64) {
        // SAFETY: the word lies within the memory, and `self` is borrowed exclusively.
        unsafe { self.word_at(offset).write_volatile(word) }
    }

    /// Reads a part that no kernel is writing, though one may be writing the rest.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        assert!(offset + into.len() <= self.len);
        // SAFETY: the part lies within the memory, which `into` cannot be borrowed from.
        unsafe { self.start().add(offset).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) }
    }
}
