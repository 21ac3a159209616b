//! Partitions, joins and gathers arrays at the user's request.
//!
//! This is the implementation of `distribute`, `pieces`, `join` and `collect`. It cuts an array
//! where a sharded kernel would, so that later kernels find their pieces in place.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::element_count;
use accel_ir::error::{ErrorKind, Result, Site};
use accel_opt::partition::{Shards, WINDOW_ALIGNMENT};

use super::Session;
use super::fingerprint::array_fingerprint;
use super::windows::to_usize;
use crate::array::{Backing, Column, Piece, RawArray};
use crate::exec::{Counter, Device, Engine, Executor};

/// An engine with several devices or ranks. Every rank must make each call, and no array may have
/// rank 0.
pub trait Collective: Engine {
    /// For each device of this process, returns the range of the first axis that its shards would
    /// cover, and a copy of that range on the device.
    fn partition(&self, array: &RawArray) -> Result<Vec<(Range<usize>, RawArray)>>;

    /// Concatenates the parts of all processes along the first axis, without moving them. `parts`
    /// has at least one array, and on ranks exactly one.
    fn join(&self, parts: &[RawArray], site: Site) -> Result<RawArray>;

    /// Makes an array whole: on the first device, or with ranks on the host of every rank.
    fn gather(&self, array: &RawArray) -> Result<RawArray>;
}

/// Copies a window of a column into new memory on a device.
fn copy<D: Device>(device: &D, column: &Column, window: Range<usize>) -> Result<Column> {
    if window.is_empty() {
        return Ok(Column::empty(column.ty()));
    }
    let (_entered, ty) = (device.enter()?, column.ty());
    let stretches = column.stretches(window.clone(), None)?;
    device
        .exec_counters()
        .add(Counter::Read, if column.is_on_disk() { window.len() * ty.bytes() } else { 0 });
    Ok(device.wrap_buffer(
        ty,
        window.len(),
        Arc::new(device.assemble(ty, window.len(), &stretches)?),
    ))
}

impl<D: Device> Executor<D> {
    /// The hash by which ranks check that they were given the same array. Devices in one process
    /// need none.
    fn fingerprint(&self, array: &RawArray) -> Option<u64> {
        self.group.world.as_ref().map(|_| array_fingerprint(array, self.group.splitting))
    }

    fn with_session<T>(
        &self,
        call: impl std::hash::Hash,
        body: impl FnOnce(Option<&Session<'_>>) -> Result<T>,
    ) -> Result<T> {
        self.group.with_session(self.device.exec_counters(), call, body)
    }
}

impl<D: Device> Collective for Executor<D> {
    fn partition(&self, array: &RawArray) -> Result<Vec<(Range<usize>, RawArray)>> {
        let (members, slice) = (self.group.size(), array.shape[1..].iter().product::<usize>());
        let granularity = Shards::granularity(slice as u64, WINDOW_ALIGNMENT);
        let slices =
            |member| to_usize(Shards::slices(array.shape[0] as u64, member, members, granularity));
        let window = |member| slices(member).start * slice..slices(member).end * slice;
        self.with_session(("parts", self.fingerprint(array)), |session| {
            let windows = Vec::from_iter((0..members).map(|member| vec![window(member)]));
            let needs =
                Vec::from_iter(array.columns.iter().map(|column| (column, windows.clone())));
            let columns = session
                .map_or_else(|| Ok(array.columns.to_vec()), |session| session.fetch(&needs))?;
            let part = |(device, member): (&Arc<D>, usize)| {
                let copies = columns.iter().map(|column| copy(&**device, column, window(member)));
                let mut shape = array.shape.clone();
                shape[0] = slices(member).len();
                Ok((slices(member), RawArray { shape, columns: copies.collect::<Result<_>>()? }))
            };
            self.devices().zip(session.map_or(0, Session::rank)..).map(part).collect()
        })
    }

    fn join(&self, parts: &[RawArray], site: Site) -> Result<RawArray> {
        let (first, rest) = (&parts[0], &parts[0].shape[1..]);
        if let Some(other) = parts.iter().find(|part| part.shape[1..] != *rest) {
            let what =
                format!("shapes {:?} and {:?} differ outside axis 0", first.shape, other.shape);
            return Err(site.blame(ErrorKind::Shape, what));
        }
        self.with_session(("join", rest), |session| {
            let all: Vec<(usize, Option<&RawArray>)> = match session {
                None => parts.iter().map(|part| (part.shape[0], Some(part))).collect(),
                Some(session) => {
                    first.columns.iter().try_for_each(Column::require_local)?;
                    let types = Vec::from_iter(first.columns.iter().map(Column::ty));
                    let extents =
                        session.agree(types, None, first.shape[0] as u64)?.into_iter().enumerate();
                    extents
                        .map(|(rank, extent)| {
                            (extent as usize, Some(first).filter(|_| rank == session.rank()))
                        })
                        .collect()
                }
            };
            let mut shape = first.shape.clone();
            shape[0] = all.iter().fold(0, |sum, (extent, _)| extent.saturating_add(sum));
            let extents = Vec::from_iter(shape.iter().map(|&extent| extent as i64));
            let too_many =
                || site.blame(ErrorKind::Limit, format!("shape {shape:?} has too many elements"));
            let (len, slice) =
                (element_count(&extents).ok_or_else(too_many)?, rest.iter().product::<usize>());
            let column = |(k, like): (usize, &Column)| {
                let mut end = 0;
                let piece = |(member, (extent, part)): (usize, &(usize, Option<&RawArray>))| {
                    let origin = end;
                    end += extent * slice;
                    Piece {
                        range: origin..end,
                        origin,
                        rank: member,
                        column: part.map(|part| part.columns[k].clone()),
                    }
                };
                let pieces = all.iter().enumerate().map(piece).collect();
                let backing = match session {
                    Some(session) => session.distributed_backing(pieces),
                    None => Backing::Pieces(pieces),
                };
                Column::backed(like.ty(), len as usize, backing)
            };
            Ok(RawArray { columns: first.columns.iter().enumerate().map(column).collect(), shape })
        })
    }

    fn gather(&self, array: &RawArray) -> Result<RawArray> {
        if self.group.world.is_some() {
            let gather = |session: Option<&Session<'_>>| {
                session.map_or(Ok(()), |session| session.gather(&array.columns))
            };
            let call = ("gather", self.fingerprint(array));
            return self.with_session(call, gather).map(|()| array.clone());
        }
        let whole = |column: &Column| match self.device.holds(column) {
            true => Ok(column.clone()),
            false => copy(&*self.device, column, 0..array.count()),
        };
        Ok(RawArray {
            shape: array.shape.clone(),
            columns: array.columns.iter().map(whole).collect::<Result<_>>()?,
        })
    }
}
