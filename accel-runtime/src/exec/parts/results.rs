//! Collects what the chunks of one share write.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::error::{Result, internal};
use accel_opt::partition::Chunk;

use super::binding::narrow;
use crate::array::{Column, Draft, Piece};
use crate::exec::{Count, Sink, Tally, saving};

/// Where the chunks of a column go once they have left the device.
pub(super) enum Drain {
    /// To memory for the positions from this one on.
    Host(Draft, usize),
    File(Arc<dyn Sink>, Vec<u8>),
}

/// What one chunk has written of one column.
pub(super) struct Parcel {
    /// The position of the write.
    pub write: usize,
    pub piece: Piece,
}

impl Drain {
    pub fn take(
        &mut self,
        Piece { range, origin, column, .. }: Piece,
        tally: &Tally,
    ) -> Result<()> {
        let Some(column) = column else { return Ok(()) };
        let (size, own) = (column.ty().bytes(), range.start - origin..range.end - origin);
        match self {
            Drain::Host(draft, first) => column.read(
                own.start,
                &mut draft.bytes()[(range.start - *first) * size..][..own.len() * size],
            ),
            Drain::File(sink, spare) => {
                tally.add(Count::Written, own.len() * size);
                saving::write(&**sink, range.start, &column, own, spare)
            }
        }
    }

    /// The piece with these positions, unless it is in a file.
    pub fn finish(self, range: Range<usize>) -> Option<Piece> {
        let Drain::Host(draft, first) = self else { return None };
        Some(Piece::new(range.clone(), first, draft.finish(range.end - first).into()))
    }
}

/// The fields of a fold, each for all rows, of which only some are there.
pub(super) type Fold = Vec<Column>;

/// How many elements a filter has kept, by the `field` of its fold that counts them.
pub(super) fn count_of(fold: &Fold, field: usize) -> Result<usize> {
    let count = fold[field].host()?.get(0).ok_or_else(|| internal("a count is missing"))?;
    Ok(count as usize)
}

/// Joins the folds of the chunks of a share as the kernel of the whole would join their leaves.
#[derive(Default)]
pub(super) struct Pile {
    /// The nodes of the tree at hand that have no parent yet, each with its number of steps.
    nodes: Vec<(u64, Fold)>,
    /// The folds of the trees before it, each with its rows.
    done: Vec<(Range<u64>, Fold)>,
}

impl Pile {
    /// One field of the folds that are done.
    pub fn pieces(&self, field: usize) -> Vec<Piece> {
        let fields = self.done.iter().map(|(rows, fold)| (rows.clone(), fold[field].clone()));
        fields.map(|(rows, column)| Piece::new(narrow(rows), 0, column)).collect()
    }

    /// Adds the fold of the next chunk. `combine` takes some rows, and two folds in order.
    pub fn push(
        &mut self,
        mut fold: Fold,
        chunk @ Chunk { part, tree }: &Chunk,
        mut combine: impl FnMut(&Range<u64>, [Fold; 2]) -> Result<Fold>,
    ) -> Result<()> {
        let (mut steps, is_last) = (part.inner.end - part.inner.start, chunk.is_last());
        while let Some((count, earlier)) =
            self.nodes.pop_if(|(count, _)| is_last || *count == steps)
        {
            (steps, fold) = (steps + count, combine(&tree.outer, [earlier, fold])?);
        }
        if !is_last {
            self.nodes.push((steps, fold));
            return Ok(());
        }
        if let Some((_, earlier)) = self.done.pop_if(|(rows, _)| *rows == tree.outer) {
            fold = combine(&tree.outer, [earlier, fold])?;
        }
        self.done.push((tree.outer.clone(), fold));
        Ok(())
    }
}
