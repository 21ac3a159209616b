//! Columns that lie whole in no one memory: in pieces, or in a file.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use accel_ir::error::{Error, ErrorKind, Result, error};

use super::{Column, Spares};
use crate::parallel;

/// Each thread of a copy or a read takes this much at a time.
const BLOCK_BYTES: usize = 2 << 20;
const COPIERS: usize = 8;

/// The elements of a column in a file. They never change.
pub trait Store: Debug + Send + Sync {
    /// Fills `into` with whole elements from position `first` on. A `bool` may be any byte.
    fn read(&self, first: usize, into: &mut [u8]) -> Result<()>;
}

/// A stretch of a column, held by another column.
#[derive(Debug, Clone)]
pub struct Piece {
    /// Its positions.
    pub range: Range<usize>,
    /// The position that element 0 of `column` stands for. It may lie before the range.
    pub origin: usize,
    /// The process that has it.
    pub rank: usize,
    /// `None` if that is another.
    pub column: Option<Column>,
}

impl Piece {
    /// One of this process that `column` holds from `origin` on.
    pub fn new(range: Range<usize>, origin: usize, column: Column) -> Piece {
        Piece { range, origin, rank: 0, column: Some(column) }
    }

    /// The part of `range` that it has.
    pub fn within(&self, range: &Range<usize>) -> Range<usize> {
        let start = self.range.start.max(range.start);
        start..self.range.end.min(range.end).max(start)
    }
}

/// Where a column lies if it was not made in one memory.
#[derive(Debug, Clone)]
pub enum Backing {
    /// In the memories of this process. What no piece has is never read.
    Pieces(Vec<Piece>),
    /// In those of several processes, each of which has the same list. Only together can they give
    /// the column a copy on the host, so all agree on whether it has one. The number names the column
    /// on all of them, so that they can tell it from another of its shape.
    Ranks(Vec<Piece>, u64),
    /// In a file.
    File(Arc<dyn Store>),
}

impl Backing {
    /// Its pieces. A file has none.
    pub fn pieces(&self) -> &[Piece] {
        match self {
            Backing::Pieces(pieces) | Backing::Ranks(pieces, _) => pieces,
            Backing::File(_) => &[],
        }
    }
}

/// Some elements of a column that lies in one memory, and their place in a window.
#[derive(Debug)]
pub struct Stretch {
    /// The position in the window of the first.
    pub at: usize,
    /// What holds them.
    pub column: Column,
    /// Their positions in that.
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
    /// Whether reading it means reading a file.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.backing(), Some(Backing::File(_)))
    }

    /// The number by which all ranks know it, if it is spread over them.
    pub fn name_among_ranks(&self) -> Option<u64> {
        if let Some(Backing::Ranks(_, name)) = self.backing() { Some(*name) } else { None }
    }

    /// Fails if some of it lies with other ranks.
    pub fn require_here(&self) -> Result<()> {
        if let Some(Backing::Ranks(..)) = self.backing() { Err(ungathered()) } else { Ok(()) }
    }

    /// Copies the elements from position `first` on, from wherever they lie, and keeps no copy.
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

    /// A new column on the host with some of the elements.
    pub fn excerpt(&self, range: Range<usize>, spares: Option<&Arc<Spares>>) -> Result<Column> {
        Column::filled(self.ty(), range.len(), spares, |bytes| self.read(range.start, bytes))
    }

    /// Where some of its elements lie. Those of a file are read.
    pub fn stretches(
        &self,
        range: Range<usize>,
        spares: Option<&Arc<Spares>>,
    ) -> Result<Vec<Stretch>> {
        let pieces = match self.backing() {
            None => return Ok(vec![Stretch { at: 0, column: self.clone(), range }]),
            Some(Backing::File(_)) => {
                return Ok(vec![Stretch {
                    at: 0,
                    range: 0..range.len(),
                    column: self.excerpt(range, spares)?,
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
                        .map(|one| Stretch { at: one.at + start - range.start, ..one }),
                );
            }
        }
        Ok(all)
    }
}
