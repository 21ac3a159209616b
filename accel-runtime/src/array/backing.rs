//! Reads columns that are not whole in any one memory: those in pieces, and those in a file.
//!
//! Partitioned kernels leave their results in pieces, on several devices or ranks. Reading a range
//! of such a column copies only that range.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use accel_ir::error::{Error, ErrorKind, Result, error};

use super::{Column, HostPool, Primitive};
use crate::parallel;

/// Each thread of a parallel copy or read takes this many bytes at a time.
const BLOCK_BYTES: usize = 2 << 20;
const COPIERS: usize = 8;

/// The elements of a column in a file. They never change.
pub trait Store: Debug + Send + Sync {
    /// Fills `into` with whole elements from position `first` on. A `bool` may be any byte.
    fn read(&self, first: usize, into: &mut [u8]) -> Result<()>;
}

/// A contiguous range of a column, whose elements are stored in another column.
#[derive(Debug, Clone)]
pub struct Piece {
    /// The positions that the piece covers in the whole column.
    pub range: Range<usize>,
    /// The position that element 0 of `column` stands for. It may lie before the range.
    pub origin: usize,
    /// The rank of the process that holds the piece.
    pub rank: usize,
    /// The column that stores the elements, or `None` if another process holds them.
    pub column: Option<Column>,
}

impl Piece {
    /// A piece in this process. Element 0 of `column` stands for position `origin`.
    pub fn new(range: Range<usize>, origin: usize, column: Column) -> Piece {
        Piece { range, origin, rank: 0, column: Some(column) }
    }

    /// The part of `range` that this piece covers.
    pub fn within(&self, range: &Range<usize>) -> Range<usize> {
        let start = self.range.start.max(range.start);
        start..self.range.end.min(range.end).max(start)
    }
}

/// Where the elements of a column are, if it was not made in a single memory.
#[derive(Debug, Clone)]
pub enum Backing {
    /// In the memories of this process. Positions that no piece covers are never read.
    Pieces(Vec<Piece>),
    /// In the memories of several processes, each of which has the same list of pieces. The ranks
    /// can gather the column only together, so they all agree on whether it has a copy on the host.
    /// The number identifies the column on every rank, to tell it from others of the same shape.
    Ranks(Vec<Piece>, u64),
    /// In a file.
    File(Arc<dyn Store>),
}

impl Backing {
    /// The pieces of the column. A file has none.
    pub fn pieces(&self) -> &[Piece] {
        match self {
            Backing::Pieces(pieces) | Backing::Ranks(pieces, _) => pieces,
            Backing::File(_) => &[],
        }
    }
}

/// One contiguous copy that helps to fill a window: its source, and its place in the window.
#[derive(Debug)]
pub struct CopyRange {
    /// The position in the window of the first element.
    pub at: usize,
    /// The source, which is whole in some memory.
    pub column: Column,
    /// The positions of the elements in `column`.
    pub range: Range<usize>,
}

fn ungathered() -> Error {
    let what = "the array is spread over several ranks; call `collect` on all of them to read it";
    error(ErrorKind::Ranks, what)
}

/// Has a few threads fill `into` block by block. `fill` is told each block's offset.
fn in_blocks(into: &mut [u8], fill: impl Fn(usize, &mut [u8]) -> Result<()> + Sync) -> Result<()> {
    let threads = (into.len() / (2 * BLOCK_BYTES)).min(COPIERS);
    parallel::copying(into.chunks_mut(BLOCK_BYTES).enumerate(), threads, |(k, block)| {
        fill(k * BLOCK_BYTES, block)
    })
}

impl Column {
    /// Whether reading this column means reading a file.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.backing(), Some(Backing::File(_)))
    }

    /// The number by which all ranks know this column, if it is distributed over them.
    pub fn distributed_id(&self) -> Option<u64> {
        if let Some(Backing::Ranks(_, name)) = self.backing() { Some(*name) } else { None }
    }

    /// Fails if the column is distributed over ranks and has not been gathered.
    pub fn require_local(&self) -> Result<()> {
        if let Some(Backing::Ranks(..)) = self.backing() { Err(ungathered()) } else { Ok(()) }
    }

    /// This column and then another, as the pieces of one column. Neither may be distributed over
    /// ranks.
    pub fn followed_by(&self, other: &Column) -> Column {
        let (mut pieces, mut len) = (Vec::new(), 0);
        for column in [self, other].into_iter().filter(|column| column.bytes() > 0) {
            let count = column.bytes() / column.ty().bytes();
            let own = match column.backing() {
                Some(Backing::Pieces(pieces)) => pieces.clone(),
                _ => vec![Piece::new(0..count, 0, column.clone())],
            };
            pieces.extend(own.into_iter().map(|piece| Piece {
                range: len + piece.range.start..len + piece.range.end,
                origin: len + piece.origin,
                ..piece
            }));
            len += count;
        }
        Column::backed(self.ty(), len, Backing::Pieces(pieces))
    }

    /// Fills `into` with the elements from position `first` on, from wherever they are. The column
    /// keeps no new copy.
    pub fn read(&self, first: usize, into: &mut [u8]) -> Result<()> {
        let size = self.ty().bytes();
        match self.backing() {
            Some(Backing::File(store)) => {
                in_blocks(into, |at, block| store.read(first + at / size, block))
            }
            Some(_) => {
                self.stretches(first..first + into.len() / size, None)?.iter().try_for_each(|one| {
                    one.column
                        .read(one.range.start, &mut into[one.at * size..][..one.range.len() * size])
                })
            }
            None if self.download_part(first * size, into)? => Ok(()),
            None => {
                let from = &self.host()?.bytes()[first * size..];
                in_blocks(into, |at, block| {
                    block.copy_from_slice(&from[at..][..block.len()]);
                    Ok(())
                })
            }
        }
    }

    /// Fills `into` with the first elements, which have its type.
    pub fn read_items<T: Primitive>(&self, into: &mut [T]) -> Result<()> {
        if let Some(bytes) = T::__span(into).into_bytes() {
            return if bytes.is_empty() { Ok(()) } else { self.read(0, bytes) };
        }
        // Not every byte is a `bool`, so those pass through a column, which checks them.
        for (k, block) in into.chunks_mut(BLOCK_BYTES).enumerate() {
            let copy = self.copy_to_host(k * BLOCK_BYTES..k * BLOCK_BYTES + block.len(), None)?;
            block.copy_from_slice(T::__items(copy.host()?));
        }
        Ok(())
    }

    /// Copies a range of the elements into a new column on the host.
    pub fn copy_to_host(
        &self,
        range: Range<usize>,
        spares: Option<&Arc<HostPool>>,
    ) -> Result<Column> {
        Column::filled(self.ty(), range.len(), spares, |bytes| self.read(range.start, bytes))
    }

    /// Lists the copies that would assemble `range`. Elements in a file are read to the host first.
    pub fn stretches(
        &self,
        range: Range<usize>,
        spares: Option<&Arc<HostPool>>,
    ) -> Result<Vec<CopyRange>> {
        let pieces = match self.backing() {
            None => return Ok(vec![CopyRange { at: 0, column: self.clone(), range }]),
            Some(Backing::File(_)) => {
                return Ok(vec![CopyRange {
                    at: 0,
                    range: 0..range.len(),
                    column: self.copy_to_host(range, spares)?,
                }]);
            }
            Some(Backing::Pieces(pieces)) => pieces,
            Some(Backing::Ranks(..)) => return Err(ungathered()),
        };
        let mut all = Vec::new();
        for piece in pieces {
            let Range { start, end } = piece.within(&range);
            if let Some(column) = piece.column.as_ref().filter(|_| start < end) {
                let inner = column.stretches(start - piece.origin..end - piece.origin, spares)?;
                all.extend(
                    inner
                        .into_iter()
                        .map(|one| CopyRange { at: one.at + start - range.start, ..one }),
                );
            }
        }
        Ok(all)
    }
}
