//! Collects the outputs of a shard's chunks, which must arrive in order.
//!
//! Elements are copied to the host or to a file. Partial folds are combined on a reduction stack.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::error::{Result, internal};
use accel_opt::partition::Chunk;

use super::windows::to_usize;
use crate::array::{Column, HostBuilder, Piece};
use crate::exec::{Counter, ExecCounters, Sink, output_files};

/// Where the chunks of an output column go when they leave the device.
pub(super) enum ChunkDestination {
    /// Host memory, with the position in the column of its first element.
    Host(HostBuilder, usize),
    /// A file, with a staging buffer.
    File(Arc<dyn Sink>, Vec<u8>),
}

/// What one chunk has written of one column.
pub(super) struct ChunkOutput {
    /// The position of the column among the kernel's writes.
    pub write: usize,
    pub piece: Piece,
}

impl ChunkDestination {
    pub fn store(
        &mut self,
        Piece { range, origin, column, .. }: Piece,
        exec_counters: &ExecCounters,
    ) -> Result<()> {
        let Some(column) = column else { return Ok(()) };
        let (size, own) = (column.ty().bytes(), range.start - origin..range.end - origin);
        match self {
            ChunkDestination::Host(builder, first) => column.read(
                own.start,
                &mut builder.bytes()[(range.start - *first) * size..][..own.len() * size],
            ),
            ChunkDestination::File(sink, staging) => {
                exec_counters.add(Counter::Written, own.len() * size);
                output_files::write(&**sink, range.start, &column, own, staging)
            }
        }
    }

    /// Returns the collected elements as the piece for `range`, or `None` if they went to a file.
    pub fn finish(self, range: Range<usize>) -> Option<Piece> {
        let ChunkDestination::Host(builder, first) = self else { return None };
        Some(Piece::new(range.clone(), first, builder.finish(range.end - first).into()))
    }
}

/// The accumulators of a fold, as one column for each field. Each column has a position for every
/// row, but only the rows that were folded are present.
pub(super) type PartialFold = Vec<Column>;

/// How many elements a filter has kept, according to the `field` of its fold that counts them.
pub(super) fn count_of(fold: &PartialFold, field: usize) -> Result<usize> {
    let count = fold[field].host()?.get(0).ok_or_else(|| internal("a count is missing"))?;
    Ok(count as usize)
}

/// Combines the partial folds of a shard's chunks in the same binary tree that a single launch
/// would use, so that the chunking does not change any float.
#[derive(Default)]
pub(super) struct ReductionStack {
    /// The nodes of the current tree that have no parent yet, each with its number of points.
    nodes: Vec<(u64, PartialFold)>,
    /// The results of the finished trees, each with its rows.
    done: Vec<(Range<u64>, PartialFold)>,
}

impl ReductionStack {
    /// Returns one field of the finished folds, as a piece for each range of rows.
    pub fn pieces(&self, field: usize) -> Vec<Piece> {
        let fields = self.done.iter().map(|(rows, fold)| (rows.clone(), fold[field].clone()));
        fields.map(|(rows, column)| Piece::new(to_usize(rows), 0, column)).collect()
    }

    /// Adds the partial fold of the next chunk. `combine` takes a range of rows, an earlier fold
    /// and a later one.
    pub fn push(
        &mut self,
        mut fold: PartialFold,
        chunk @ Chunk { part, tree }: &Chunk,
        mut combine: impl FnMut(&Range<u64>, [PartialFold; 2]) -> Result<PartialFold>,
    ) -> Result<()> {
        let (mut points, is_last) = (part.inner.end - part.inner.start, chunk.is_last());
        while let Some((count, earlier)) =
            self.nodes.pop_if(|(count, _)| is_last || *count == points)
        {
            (points, fold) = (points + count, combine(&tree.outer, [earlier, fold])?);
        }
        if !is_last {
            self.nodes.push((points, fold));
            return Ok(());
        }
        if let Some((_, earlier)) = self.done.pop_if(|(rows, _)| *rows == tree.outer) {
            fold = combine(&tree.outer, [earlier, fold])?;
        }
        self.done.push((tree.outer.clone(), fold));
        Ok(())
    }
}
