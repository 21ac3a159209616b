//! The memory that kernels use. Columns are used in place on the host, and kernels receive their
//! raw addresses.

use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::{Result, internal};
use accel_runtime::array::{Column, CopyRange, HostPool, zeroed};

use super::Processor;
use super::workers::Order;

/// Each task of a parallel copy copies this many bytes.
const COPIED_BYTES: usize = 1 << 20;

/// A column and the address of its elements.
#[derive(Debug)]
pub struct HostBuffer {
    /// Keeps the elements alive.
    pub(super) column: Column,
    pub(super) address: u64,
}

impl HostBuffer {
    /// Allocates a column with arbitrary contents. A kernel must write it before anything reads it.
    pub(super) fn new(ty: Type, len: usize, spares: &Arc<HostPool>) -> Result<HostBuffer> {
        HostBuffer::writing(&mut Column::blank(ty, len, spares)?)
            .ok_or_else(|| internal("a new column is shared"))
    }

    pub(super) fn reading(column: &Column) -> Result<HostBuffer> {
        let address = column.host()?.bytes().as_ptr().expose_provenance() as u64;
        Ok(HostBuffer { column: column.clone(), address })
    }

    /// Wraps a column for a kernel to write, unless the column is shared.
    pub(super) fn writing(column: &mut Column) -> Option<HostBuffer> {
        let address = column.host_mut()?.as_mut_ptr().expose_provenance() as u64;
        Some(HostBuffer { column: column.clone(), address })
    }
}

pub(super) fn assemble(
    ty: Type,
    len: usize,
    stretches: &[CopyRange],
    spares: &Arc<HostPool>,
) -> Result<HostBuffer> {
    let mut column = Column::filled(ty, len, Some(spares), |bytes| {
        stretches.iter().try_for_each(|CopyRange { at, column, range }| {
            column.read(range.start, &mut bytes[at * ty.bytes()..][..range.len() * ty.bytes()])
        })
    })?;
    HostBuffer::writing(&mut column).ok_or_else(|| internal("a new column is shared"))
}

pub(super) fn copy(processor: &Processor, source: &HostBuffer) -> Result<HostBuffer> {
    let (ty, bytes) = (source.column.ty(), source.column.bytes());
    let target = HostBuffer::new(ty, bytes / ty.bytes(), &processor.spares)?;
    let [from, to] = [source.address as usize, target.address as usize];
    let outcome = processor.workers.run_tasks(
        bytes.div_ceil(COPIED_BYTES) as u64,
        Order::Any,
        move |context| {
            let start = context.number as usize * COPIED_BYTES;
            let (from, to) = (
                std::ptr::with_exposed_provenance(from + start),
                std::ptr::with_exposed_provenance_mut(to + start),
            );
            // SAFETY: both columns have `bytes` and outlive the tasks, each of which writes a part
            // of its own.
            unsafe {
                std::ptr::copy_nonoverlapping::<u8>(from, to, COPIED_BYTES.min(bytes - start))
            };
            Ok(())
        },
    );
    outcome.map(|()| target).map_err(|failure| failure.into_error(&[]))
}

/// Memory that is aligned to a cache line.
#[derive(Debug, Default)]
pub(super) struct AlignedMemory(Vec<u64>);

impl AlignedMemory {
    const WORDS: usize = 8;

    pub fn zeroed(bytes: u64) -> Result<AlignedMemory> {
        match bytes {
            0 => Ok(AlignedMemory::default()),
            _ => zeroed(bytes.div_ceil(8) as usize + AlignedMemory::WORDS).map(AlignedMemory),
        }
    }

    pub fn bytes(&self) -> u64 {
        8 * self.0.len().saturating_sub(AlignedMemory::WORDS) as u64
    }

    /// Copies the saved state of a scan to the start of this memory.
    pub fn load(&mut self, state: &HostBuffer) {
        self.copy(state, |own, theirs| [theirs, own]);
    }

    /// Saves the start of this memory as the state of a scan.
    pub fn store(&mut self, state: &HostBuffer) {
        self.copy(state, |own, theirs| [own, theirs]);
    }

    fn copy(&mut self, state: &HostBuffer, ends: fn(u64, u64) -> [u64; 2]) {
        let bytes = state.column.bytes().min(self.bytes() as usize);
        let [from, to] = ends(self.address(), state.address)
            .map(|at| std::ptr::with_exposed_provenance_mut(at as usize));
        // SAFETY: both buffers hold at least `bytes`. A scan's state is created writable, and only
        // the launches of that scan use it, one after another.
        unsafe { std::ptr::copy_nonoverlapping::<u8>(from, to, bytes) };
    }

    pub fn address(&mut self) -> u64 {
        self.0.as_mut_ptr().expose_provenance().next_multiple_of(8 * AlignedMemory::WORDS) as u64
    }
}
