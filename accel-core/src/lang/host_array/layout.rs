//! Turns elements from the host's layout into columns, and back.
//!
//! Faulting in fresh memory costs several times as much as filling it, so nothing here touches a
//! large allocation before the threads do.

use accel_ir::error::Result;
use accel_runtime::array::{Host, Span};
use accel_runtime::parallel;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use super::room_for;
use crate::lang::{Elt, RowReader, RowWriter};

/// The elements that a thread takes at a time fill about this much, which a core's cache holds.
const BLOCK_BYTES: usize = 1 << 20;

/// How the work on one array is divided.
#[derive(Clone, Copy)]
struct Division {
    threads: usize,
    /// The elements in a block.
    rows: usize,
}

impl Division {
    fn of<T: Elt>(len: usize) -> Division {
        // An enum's columns can take more room than the enum does.
        let bytes = size_of::<T>().max(T::__FIELDS).max(1);
        Division {
            threads: threads_for(len.saturating_mul(bytes)),
            rows: BLOCK_BYTES.div_ceil(bytes),
        }
    }
}

/// The columns of `items`. Those of a primitive are not copied.
pub(super) fn split<T: Elt>(items: Vec<T>) -> Result<Vec<Host>> {
    match T::__WRAP {
        Some(wrap) => Ok(vec![wrap(items)]),
        None => split_by(Division::of::<T>(items.len()), &items),
    }
}

fn split_by<T: Elt>(Division { threads, rows }: Division, items: &[T]) -> Result<Vec<Host>> {
    let mut types = Vec::new();
    T::__types(&mut types);
    // The allocator gets large zeroed blocks from the system untouched.
    let columns = types.into_iter().map(|ty| Host::zeroed(ty, items.len()));
    let mut columns = columns.collect::<Result<Vec<Host>>>()?;
    let mut rest: Vec<Span<'_>> = columns.iter_mut().map(Host::span).collect();
    let blocks = items.chunks(rows).map(|block| {
        (block, rest.iter_mut().map(|span| span.take(block.len())).collect::<Vec<_>>())
    });
    spread(threads, blocks, |(block, spans)| write_block(block, spans));
    Ok(columns)
}

fn write_block<T: Elt>(block: &[T], spans: Vec<Span<'_>>) {
    // Bound anew, which shortens the spans' lifetime to that of the writer.
    let mut spans: Vec<Span<'_>> = spans;
    let mut write = T::__writer(RowWriter::new(&mut spans, block.len()));
    (0..block.len()).for_each(|at| write(at, block[at]));
}

/// The element at `position`, which must exist.
pub(super) fn element<T: Elt>(columns: &[&Host], position: usize) -> T {
    T::__reader(RowReader::new(columns, position..position + 1))(0)
}

/// The `len` elements of `columns`.
pub(super) fn join<T: Elt>(columns: &[&Host], len: usize) -> Result<Vec<T>> {
    join_by(Division::of::<T>(len), columns, len)
}

fn join_by<T: Elt>(division: Division, columns: &[&Host], len: usize) -> Result<Vec<T>> {
    let Division { threads, rows } = division;
    if let Some(unwrap) = T::__UNWRAP.filter(|_| threads == 1) {
        return columns[0].prefix(len).map(unwrap);
    }
    let (mut items, reader) = (room_for(len)?, || T::__reader(RowReader::new(columns, 0..len)));
    // Safe code can fill a new vector from several threads only through rayon.
    match (threads > 1).then(|| ThreadPoolBuilder::new().num_threads(threads).build()) {
        Some(Ok(pool)) => pool.install(|| {
            let positions = (0..len).into_par_iter().with_min_len(rows);
            positions.map_init(reader, |read, at| read(at)).collect_into_vec(&mut items);
        }),
        _ => items.extend((0..len).map(reader())),
    }
    Ok(items)
}

/// How many threads pay for moving `bytes`: starting one takes as long as moving 200 KB, and more
/// than 16 only wait for the memory.
fn threads_for(bytes: usize) -> usize {
    (bytes >> 21).clamp(1, parallel::cores().min(16))
}

fn spread<I: ExactSizeIterator + Send>(threads: usize, jobs: I, work: impl Fn(I::Item) + Sync) {
    // No job fails.
    let _ = parallel::each(jobs, threads, |job| {
        work(job);
        Ok(())
    });
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use accel_ir::error::ErrorKind;

    use super::*;

    fn round_trips<T: Elt + PartialEq + Debug>(make: fn(usize) -> T) {
        for (threads, rows) in [(1, 7), (2, 1), (3, 7), (16, 64)] {
            for len in [1, 6, 7, 8, 64, 65, 1000] {
                let (division, items) =
                    (Division { threads, rows }, Vec::from_iter((0..len).map(make)));
                let columns = split_by(division, &items).unwrap();
                let columns = Vec::from_iter(&columns);
                assert!((0..len).all(|at| element::<T>(&columns, at) == items[at]));
                assert_eq!(join_by::<T>(division, &columns, len).unwrap(), items);
            }
        }
    }

    #[test]
    fn every_division_gives_the_same_elements() {
        round_trips(|_| ());
        round_trips(|k| k as f32);
        round_trips(|k| (k as u8, k as f64, !k as u16));
        round_trips(|k| [(k % 2 == 0, [k as i64; 40]); 3]);
        round_trips(|k| (k % 3 > 0).then_some((k as i32, (k % 2 > 0).then_some(k as u8))));
    }

    #[test]
    fn the_fields_of_an_absent_variant_are_zero() {
        let columns = split(vec![Some(7u8), None, Some(9)]).unwrap();
        assert_eq!(Vec::from_iter(columns.iter().map(Host::bytes)), [[1, 0, 1], [7, 0, 9]]);
    }

    #[test]
    fn too_little_memory_is_an_error() {
        let columns = split(vec![(1u32, 2u32)]).unwrap();
        let error = join::<(u32, u32)>(&Vec::from_iter(&columns), usize::MAX / 16).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    }
}
