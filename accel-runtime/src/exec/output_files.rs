//! Writes the results of a call that go to files, and replaces the old files.
//!
//! A partitioned kernel may already have streamed its result into a [`Sink`]; this module writes
//! all the others. No old file is replaced until every new one is complete.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::error::Result;

use super::{Counter, ExecCounters, Request, Sink};
use crate::array::{Backing, Column, RawArray, Store};

/// Results are written to a file in blocks of this size, which bounds the staging memory.
const BLOCK_BYTES: usize = 32 << 20;

/// Writes `range` of a column to a sink, starting at element `at` of the file. `staging` is scratch
/// memory for a column that is not on the host.
pub(super) fn write(
    sink: &dyn Sink,
    at: usize,
    column: &Column,
    range: Range<usize>,
    staging: &mut Vec<u8>,
) -> Result<()> {
    let size = column.ty().bytes();
    if let Some(host) = column.on_host() {
        return sink.write(at, &host.bytes()[range.start * size..range.end * size]);
    }
    staging.resize(range.len() * size, 0);
    column.read(range.start, staging)?;
    sink.write(at, staging)
}

fn is_backed_by(column: &Column, sink: &Arc<dyn Sink>) -> bool {
    let own: &dyn Store = &**sink;
    matches!(column.backing(), Some(Backing::File(store)) if std::ptr::addr_eq(&**store, own))
}

/// Writes and seals every sink of a call, ready for [`commit`]. `fetch` makes a range of a column
/// readable in this process. Every rank must take part in that, but only the process that
/// `is_writer` touches the files.
pub(super) fn save(
    request: Request<'_>,
    results: &mut [RawArray],
    exec_counters: &ExecCounters,
    is_writer: bool,
    fetch: &dyn Fn(&Column, Range<usize>) -> Result<Column>,
) -> Result<()> {
    let mut staging = Vec::new();
    for (position, sink) in request.sinks {
        let (array, column) = (&results[*position], &results[*position].columns[0]);
        let (len, size) =
            (if is_backed_by(column, sink) { 0 } else { array.count() }, column.ty().bytes());
        if is_writer {
            sink.begin(&array.shape)?;
        }
        if len * size > BLOCK_BYTES {
            request.watch.inspect(|watch| watch.begin_kernel(len as u64));
        }
        for first in (0..len).step_by(BLOCK_BYTES / size) {
            request.unless_cancelled()?;
            let range = first..len.min(first + BLOCK_BYTES / size);
            let (here, bytes) = (fetch(column, range.clone())?, range.len() * size);
            request.watch.inspect(|watch| watch.advance(range.len() as u64));
            if is_writer {
                write(&**sink, first, &here, range, &mut staging)?;
                exec_counters.add(Counter::Read, if column.is_on_disk() { bytes } else { 0 });
                exec_counters.add(Counter::Written, bytes);
            }
        }
        if is_writer {
            sink.seal(&array.shape)?;
        }
    }
    detach(request, results)?;
    request.sinks.iter().filter(|_| is_writer).try_for_each(|(_, sink)| sink.link())
}

/// Ensures that no result is backed by another result's file, since the user may change that file.
fn detach(request: Request<'_>, results: &mut [RawArray]) -> Result<()> {
    for (position, array) in results.iter_mut().enumerate() {
        let own = request.sinks.iter().find(|(other, _)| *other == position);
        let len = array.count();
        for column in &mut array.columns {
            if request
                .sinks
                .iter()
                .any(|(other, sink)| *other != position && is_backed_by(column, sink))
            {
                *column = match own {
                    Some((_, sink)) => {
                        Column::backed(column.ty(), len, Backing::File(sink.clone()))
                    }
                    None => column.copy_to_host(0..len, None)?,
                };
            }
        }
    }
    Ok(())
}

/// Replaces the old files, unless the call was cancelled first.
pub(super) fn commit(request: Request<'_>) -> Result<()> {
    request.sinks.iter().take(1).try_for_each(|_| request.unless_cancelled())?;
    request.sinks.iter().try_for_each(|(_, sink)| sink.commit())
}

/// Writes and commits the files of a call that ran in a single process, without counting the bytes.
pub fn save_all(request: Request<'_>, results: &mut [RawArray]) -> Result<()> {
    save(request, results, &ExecCounters::default(), true, &|column, _| Ok(column.clone()))?;
    commit(request)
}
