//! The memory that kernels use. Columns stay where they lie on the host.

use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::{Result, internal};
use accel_runtime::array::{Column, Spares, Stretch, zeroed};

use super::Processor;
use super::crew::Order;

/// Each thread of a copy takes this much at a time.
const COPIED_BYTES: usize = 1 << 20;

/// The elements of a column, by their address.
#[derive(Debug)]
pub struct Block {
    /// Keeps them alive.
    pub(super) column: Column,
    pub(super) address: u64,
}

impl Block {
    /// A new column with any contents, for a kernel to write before anything reads it.
    pub(super) fn new(ty: Type, len: usize, spares: &Arc<Spares>) -> Result<Block> {
        Block::writing(&mut Column::blank(ty, len, spares)?)
            .ok_or_else(|| internal("a new column is shared"))
    }

    pub(super) fn reading(column: &Column) -> Result<Block> {
        let address = column.host()?.bytes().as_ptr().expose_provenance() as u64;
        Ok(Block { column: column.clone(), address })
    }

    /// The same for a kernel to write, if nothing else holds the column.
    pub(super) fn writing(column: &mut Column) -> Option<Block> {
        let address = column.host_mut()?.as_mut_ptr().expose_provenance() as u64;
        Some(Block { column: column.clone(), address })
    }
}

pub(super) fn assemble(
    ty: Type,
    len: usize,
    stretches: &[Stretch],
    spares: &Arc<Spares>,
) -> Result<Block> {
    let mut column = Column::filled(ty, len, Some(spares), |bytes| {
        stretches.iter().try_for_each(|Stretch { at, column, range }| {
            column.read(range.start, &mut bytes[at * ty.bytes()..][..range.len() * ty.bytes()])
        })
    })?;
    Block::writing(&mut column).ok_or_else(|| internal("a new column is shared"))
}

pub(super) fn copy(processor: &Processor, source: &Block) -> Result<Block> {
    let (ty, bytes) = (source.column.ty(), source.column.bytes());
    let target = Block::new(ty, bytes / ty.bytes(), &processor.spares)?;
    let [from, to] = [source.address as usize, target.address as usize];
    let outcome =
        processor.crew.share(bytes.div_ceil(COPIED_BYTES) as u64, Order::Any, move |turn| {
            let start = turn.number as usize * COPIED_BYTES;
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
        });
    outcome.map(|()| target).map_err(|stop| stop.into_error(&[]))
}

/// Memory that starts at a line of the cache.
#[derive(Debug, Default)]
pub(super) struct Lines(Vec<u64>);

impl Lines {
    const WORDS: usize = 8;

    pub fn zeroed(bytes: u64) -> Result<Lines> {
        match bytes {
            0 => Ok(Lines::default()),
            _ => zeroed(bytes.div_ceil(8) as usize + Lines::WORDS).map(Lines),
        }
    }

    pub fn bytes(&self) -> u64 {
        8 * self.0.len().saturating_sub(Lines::WORDS) as u64
    }

    /// Starts as the state of a scan.
    pub fn load(&mut self, state: &Block) {
        self.copy(state, |own, theirs| [theirs, own]);
    }

    /// Becomes that state.
    pub fn store(&mut self, state: &Block) {
        self.copy(state, |own, theirs| [own, theirs]);
    }

    fn copy(&mut self, state: &Block, ends: fn(u64, u64) -> [u64; 2]) {
        let bytes = state.column.bytes().min(self.bytes() as usize);
        let [from, to] = ends(self.address(), state.address)
            .map(|at| std::ptr::with_exposed_provenance_mut(at as usize));
        // SAFETY: both have that many bytes. A state is made for writing, and only the launches of
        // one scan use it, one after another.
        unsafe { std::ptr::copy_nonoverlapping::<u8>(from, to, bytes) };
    }

    pub fn address(&mut self) -> u64 {
        self.0.as_mut_ptr().expose_provenance().next_multiple_of(8 * Lines::WORDS) as u64
    }
}
