//! Converts between a `Vec` of elements (an array of structs) and accel's columns (a struct of
//! arrays), on several threads if the array is large.
//!
//! Page faults on fresh memory cost several times as much as filling it. So nothing here touches a
//! large allocation before the worker threads do.

use accel_ir::error::Result;
use accel_runtime::array::{Host, Span};
use accel_runtime::parallel;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use super::try_with_capacity;
use crate::lang::{Elt, RowReader, RowWriter};

/// The approximate size of the block that a thread converts at a time, chosen to fit a core's
/// cache.
const BLOCK_BYTES: usize = 1 << 20;

/// How the work on one array is divided.
#[derive(Clone, Copy)]
struct Blocking {
    threads: usize,
    /// The elements in a block.
    rows: usize,
}

impl Blocking {
    fn of<T: Elt>(len: usize) -> Blocking {
        // An enum's columns can take more room than the enum does.
        let bytes = size_of::<T>().max(T::__FIELDS).max(1);
        Blocking {
            threads: threads_for(len.saturating_mul(bytes)),
            rows: BLOCK_BYTES.div_ceil(bytes),
        }
    }
}

/// The columns of `items`. Those of a primitive are not copied.
pub(super) fn split<T: Elt>(items: Vec<T>) -> Result<Vec<Host>> {
    match T::__WRAP {
        Some(wrap) => Ok(vec![wrap(items)]),
        None => copied(&items),
    }
}

/// New columns that hold `items`.
pub(super) fn copied<T: Elt>(items: &[T]) -> Result<Vec<Host>> {
    split_by(Blocking::of::<T>(items.len()), items)
}

fn split_by<T: Elt>(Blocking { threads, rows }: Blocking, items: &[T]) -> Result<Vec<Host>> {
    let mut types = Vec::new();
    T::__types(&mut types);
    // The allocator gets large zeroed blocks from the system untouched.
    let columns = types.into_iter().map(|ty| Host::zeroed(ty, items.len()));
    let mut columns = columns.collect::<Result<Vec<Host>>>()?;
    let mut rest: Vec<Span<'_>> = columns.iter_mut().map(Host::span).collect();
    let blocks = items.chunks(rows).map(|block| {
        (block, rest.iter_mut().map(|span| span.take(block.len())).collect::<Vec<_>>())
    });
    for_each_in_parallel(threads, blocks, |(block, spans)| write_block(block, spans));
    Ok(columns)
}

fn write_block<T: Elt>(block: &[T], spans: Vec<Span<'_>>) {
    // Rebinding shortens the spans' lifetime to that of the writer.
    let mut spans: Vec<Span<'_>> = spans;
    let mut write = T::__writer(RowWriter::new(&mut spans, block.len()));
    (0..block.len()).for_each(|at| write(at, block[at]));
}

/// The element at `position`, which must exist.
pub(in crate::lang) fn element<T: Elt>(columns: &[&Host], position: usize) -> T {
    T::__reader(RowReader::new(columns, position..position + 1))(0)
}

/// The `len` elements of `columns`.
pub(super) fn join<T: Elt>(columns: &[&Host], len: usize) -> Result<Vec<T>> {
    join_by(Blocking::of::<T>(len), columns, len)
}

fn join_by<T: Elt>(blocking: Blocking, columns: &[&Host], len: usize) -> Result<Vec<T>> {
    let Blocking { threads, rows } = blocking;
    if let Some(unwrap) = T::__UNWRAP.filter(|_| threads == 1) {
        return columns[0].prefix(len).map(unwrap);
    }
    let (mut items, reader) =
        (try_with_capacity(len)?, || T::__reader(RowReader::new(columns, 0..len)));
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

/// How many threads are worth starting to move `bytes`. Starting a thread takes as long as moving
/// 200 KB, and 16 threads saturate memory bandwidth.
fn threads_for(bytes: usize) -> usize {
    (bytes >> 21).clamp(1, parallel::cores().min(16))
}

fn for_each_in_parallel<I: ExactSizeIterator + Send>(
    threads: usize,
    blocks: I,
    work: impl Fn(I::Item) + Sync,
) {
    // No job fails.
    let _ = parallel::each(blocks, threads, |block| {
        work(block);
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
                let (blocking, items) =
                    (Blocking { threads, rows }, Vec::from_iter((0..len).map(make)));
                let columns = split_by(blocking, &items).unwrap();
                let columns = Vec::from_iter(&columns);
                assert!((0..len).all(|at| element::<T>(&columns, at) == items[at]));
                assert_eq!(join_by::<T>(blocking, &columns, len).unwrap(), items);
            }
        }
    }

    #[test]
    fn every_blocking_gives_the_same_elements() {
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
