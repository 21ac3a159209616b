//! Reads the elements that follow a `.npy` header into a column, in bulk.
//!
//! The shape in a header is not trusted. Memory for the array is allocated only once the file's
//! length matches the shape, or a stream has delivered a fixed fraction of the data.

use std::fmt::Display;
use std::io::{self, Read};

use accel_ir::Type;
use accel_ir::error::{Error, ErrorKind, Result, reworded};
use accel_runtime::array::Host;

use super::NpyHeader;
use crate::data::file::Origin;
use crate::data::fortran;
use crate::lang::{Array, Dim, Prim};

/// A stream must deliver `1 / PREFIX_DIVISOR` of the data before the whole array is allocated.
const PREFIX_DIVISOR: u128 = 8;

/// The array that `header` describes. `available` is how many bytes are left, if that is known.
pub(super) fn read<T: Prim, D: Dim>(
    origin: Origin<'_>,
    header: &NpyHeader,
    reader: &mut dyn Read,
    available: Option<u64>,
) -> Result<Array<T, D>> {
    header.require(origin, T::__TYPE, D::RANK)?;
    let mut items = T::__unwrap(column(origin, header, T::__TYPE, reader, available)?);
    if header.is_fortran_order() && fortran::differs(header.shape()) {
        items = fortran::to_row_major(&items, header.shape()).map_err(|e| claim(origin, e))?;
    }
    let mut shape = D::Extents::default();
    shape.as_mut().copy_from_slice(header.shape());
    Array::from_vec(shape, items)
}

/// Checks that nothing follows the elements. It reads one byte, since a stream may never end.
pub(super) fn require_end(
    origin: Origin<'_>,
    header: &NpyHeader,
    reader: &mut dyn Read,
) -> Result<()> {
    match fill(reader, &mut [0]).map_err(|why| origin.cannot("read", why))? {
        0 => Ok(()),
        _ => Err(wrong_length(origin, header, format!("more than {}", needed(header)))),
    }
}

/// The elements in the file's order, and this machine's byte order.
fn column(
    origin: Origin<'_>,
    header: &NpyHeader,
    ty: Type,
    reader: &mut dyn Read,
    available: Option<u64>,
) -> Result<Host> {
    let failed = |why| origin.cannot("read", why);
    let mut start = Vec::new();
    match available {
        Some(len) if u128::from(len) == needed(header) => {}
        Some(len) => return Err(wrong_length(origin, header, len)),
        None => {
            let prefix_len = u64::try_from(needed(header) / PREFIX_DIVISOR).unwrap_or(u64::MAX);
            if (reader.take(prefix_len).read_to_end(&mut start).map_err(failed)? as u64)
                < prefix_len
            {
                return Err(wrong_length(origin, header, start.len()));
            }
        }
    }
    let host = Host::written(ty, header.count(), move |bytes| {
        let (head, tail) = bytes.split_at_mut(start.len());
        head.copy_from_slice(&start);
        drop(start);
        let len = head.len() + fill(reader, tail).map_err(failed)?;
        if len < bytes.len() {
            return Err(wrong_length(origin, header, len));
        }
        if header.element().is_swapped {
            swap_bytes(ty, bytes);
        }
        Ok(())
    });
    host.map_err(|error| claim(origin, error))
}

/// Reads until `bytes` is full or the reader ends, and gives the number read.
fn fill(reader: &mut dyn Read, bytes: &mut [u8]) -> io::Result<usize> {
    let mut len = 0;
    while len < bytes.len() {
        match reader.read(&mut bytes[len..]) {
            Ok(0) => break,
            Ok(more) => len += more,
            Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
            Err(why) => return Err(why),
        }
    }
    Ok(len)
}

/// Reverses the bytes of each number. A complex element is two numbers.
pub(super) fn swap_bytes(ty: Type, bytes: &mut [u8]) {
    fn each<N: bytemuck::Pod>(bytes: &mut [u8], swap: impl Fn(N) -> N) {
        for number in bytes.chunks_exact_mut(size_of::<N>()) {
            number.copy_from_slice(bytemuck::bytes_of(&swap(bytemuck::pod_read_unaligned(number))));
        }
    }
    match ty.part().unwrap_or(ty).bytes() {
        2 => each(bytes, u16::swap_bytes),
        4 => each(bytes, u32::swap_bytes),
        8 => each(bytes, u64::swap_bytes),
        _ => {}
    }
}

/// How many bytes of data the header calls for, or 0 if accel lacks its element type.
pub(super) fn needed(header: &NpyHeader) -> u128 {
    header.count() as u128 * header.element().ty.map_or(0, Type::bytes) as u128
}

pub(super) fn wrong_length(origin: Origin<'_>, header: &NpyHeader, found: impl Display) -> Error {
    let (shape, dtype, needed) = (header.shape(), header.element(), needed(header));
    let what = format!("has {found} bytes of data, but shape {shape:?} of {dtype} takes {needed}");
    origin.blame(ErrorKind::Format, what)
}

/// Adds the file and the call site to an error from the allocator, which knows neither.
fn claim(origin: Origin<'_>, error: Error) -> Error {
    match error.location() {
        Some(_) => error,
        None => origin.site.claim(reworded(&error, format!("{error} for {origin}"))),
    }
}
