//! Brings the window of a column that a shard or a chunk needs to a device, and binds it.
//!
//! A window is a contiguous range of a column's elements. A buffer that already covers the window
//! is used where it is, if that is allowed. Otherwise the window is copied from the host, from
//! another device or from a file. Every buffer starts at a multiple of [`WINDOW_ALIGNMENT`].

use std::ops::Range;
use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::Result;
use accel_opt::kernel::Operand;
use accel_opt::partition::{Form, Subarray, WINDOW_ALIGNMENT};
use rustc_hash::FxHashMap;

use super::Columns;
use crate::array::{Column, CopyRange, HostPool, Piece};
use crate::exec::{Binding, Counter, Device};

/// Reading through a gap of this size costs less than another system call.
const MAX_GAP_BYTES: usize = 2 << 10;
/// The most bytes that are merged into one read.
const MAX_READ_BYTES: usize = 1 << 20;

/// Says whether an existing buffer may serve for a window, and how long a new copy lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Retention {
    /// Copy the window even if a larger buffer covers it, so that the larger one can be evicted.
    Isolated,
    /// Use any buffer on the device that covers the window. A new copy is dropped after use.
    Transient,
    /// As `Transient`, but a new copy stays with the column for later kernels.
    Cached,
}

/// Binds windows of columns on one device.
pub(super) struct WindowBinder<'a, D> {
    pub device: &'a D,
    /// The memory that chunks of files are read into.
    pub spares: Arc<HostPool>,
}

pub(super) fn to_usize(range: Range<u64>) -> Range<usize> {
    range.start as usize..range.end as usize
}

/// The position in the column at which the buffer for a window starts.
fn origin(window: &Range<usize>) -> usize {
    window.start - window.start % WINDOW_ALIGNMENT as usize
}

impl<D: Device> WindowBinder<'_, D> {
    /// The pieces of a column that a kernel on this device can read without a copy.
    fn resident_pieces(
        &self,
        column: &Column,
    ) -> impl Iterator<Item = (Range<usize>, usize, Column)> {
        let usable = |Piece { range, origin, column, .. }| {
            let is_usable =
                |one: &Column| origin % WINDOW_ALIGNMENT as usize == 0 && self.device.holds(one);
            Some((range, origin, column.filter(is_usable)?))
        };
        column.pieces().into_iter().filter_map(usable)
    }

    /// Whether a single piece on this device holds more than half of a window.
    pub fn holds_most(&self, column: &Column, window: &Range<usize>) -> bool {
        let shared = |range: Range<usize>| range.start.max(window.start)..range.end.min(window.end);
        column.backing().is_some()
            && self
                .resident_pieces(column)
                .any(|(range, ..)| 2 * shared(range).len() > window.len())
    }

    /// Binds one window of an input column.
    pub fn bind(
        &self,
        operand: &Operand,
        column: &Column,
        window: Range<usize>,
        retention: Retention,
    ) -> Result<Binding<D::Buffer>> {
        let (device, ty) = (self.device, operand.ty);
        let whole = |column: &Column, origin: usize| {
            Ok(Binding::Buffer { buffer: device.to_device(column)?, origin: origin as u64 })
        };
        if operand.shape.is_empty() {
            self.count_file_read(column, 1);
            let bits =
                column.on_host().and_then(|host| host.get(0)).filter(|_| operand.is_scalar_input);
            return bits.map_or_else(|| whole(column, 0), |bits| Ok(Binding::Value(bits as u64)));
        } else if window.is_empty() {
            return Ok(Binding::Empty);
        }
        let is_all = window.len() * ty.bytes() == column.bytes();
        let may_borrow = retention != Retention::Isolated || device.memory_limit().is_none();
        if may_borrow && device.holds(column) {
            return whole(column, 0);
        } else if retention == Retention::Cached
            && is_all
            && (column.backing().is_none() || column.is_on_disk())
        {
            self.count_file_read(column, window.len());
            return whole(column, 0);
        }
        let covers = |range: &Range<usize>, part: &Range<usize>| {
            range.start <= part.start && part.end <= range.end
        };
        if may_borrow
            && let Some((_, origin, piece)) =
                self.resident_pieces(column).find(|(range, ..)| covers(range, &window))
        {
            return whole(&piece, origin);
        }
        let origin = origin(&window);
        if column.is_on_disk() && device.memory_limit().is_none() {
            self.count_file_read(column, window.end - origin);
            return whole(&column.copy_to_host(origin..window.end, Some(&self.spares))?, origin);
        }
        let buffer = self.copy(ty, Some(column), &window)?;
        if retention == Retention::Cached && !column.is_on_disk() {
            let copy = Piece::new(
                window.clone(),
                origin,
                device.wrap_buffer(ty, window.end - origin, buffer.clone()),
            );
            // The older windows of such a column would only be evicted, which downloads them.
            let is_streamed = column.on_host().is_some()
                && device.memory_limit().is_some_and(|limit| column.bytes() as u64 > limit);
            column.keep_window(copy, |old| {
                // Replace the cached windows that the new one covers. That includes those evicted
                // to the host, which are of no more use than the column itself.
                let is_here = |one: &Column| device.holds(one) || one.on_host().is_some();
                (is_streamed || covers(&window, &old.range))
                    && old.column.as_ref().is_some_and(is_here)
            });
        }
        Ok(Binding::Buffer { buffer, origin: origin as u64 })
    }

    /// Packs a sub-array of a column on the host, and brings the packed copy to the device.
    pub fn bind_subarray(
        &self,
        column: &Column,
        subarray: &Subarray,
    ) -> Result<Binding<D::Buffer>> {
        let (ty, window) = (column.ty(), to_usize(subarray.window()));
        let (origin, size) = (origin(&window), ty.bytes());
        let len = window.end - origin;
        let packed = Column::filled(ty, len, Some(&self.spares), |bytes| {
            self.each_run(column, subarray, |to, run| {
                bytes[(to - origin) * size..][..run.len()].copy_from_slice(run);
            })
        })?;
        let buffer = match self.device.memory_limit() {
            Some(_) => self.copy(ty, Some(&packed), &(0..len))?,
            None => self.device.to_device(&packed)?,
        };
        Ok(Binding::Buffer { buffer, origin: origin as u64 })
    }

    /// Calls `visit` with each contiguous run of a sub-array and its position in the packed copy.
    /// Runs that are close together in the column are fetched by a single read.
    fn each_run(
        &self,
        column: &Column,
        subarray: &Subarray,
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (size, mut staging) = (column.ty().bytes(), Vec::new());
        let mut runs = subarray.runs().map(|(run, to)| (to_usize(run), to as usize)).peekable();
        while let Some(first) = runs.next() {
            let (start, mut end, mut near) = (first.0.start, first.0.end, vec![first]);
            let is_near = |run: &Range<usize>, end: usize| {
                (run.start - end) * size <= MAX_GAP_BYTES
                    && (run.end - start) * size <= MAX_READ_BYTES
            };
            while let Some(next) = runs.next_if(|(run, _)| is_near(run, end)) {
                end = next.0.end;
                near.push(next);
            }
            let all = match column.on_host() {
                Some(host) => &host.bytes()[start * size..],
                None => {
                    staging.resize((end - start) * size, 0);
                    self.count_file_read(column, end - start);
                    column.read(start, &mut staging).map(|()| &staging[..])?
                }
            };
            for (run, to) in near {
                visit(to, &all[(run.start - start) * size..][..run.len() * size]);
            }
        }
        Ok(())
    }

    /// Binds each read of a form that has no binding yet and for which `retention` returns a
    /// policy. Reads of the same window of the same column share one binding.
    pub fn bind_all(
        &self,
        form: &Form,
        columns: &Columns,
        windows: &[Range<u64>],
        retention: impl Fn(usize) -> Option<Retention>,
        bindings: &mut [Option<Binding<D::Buffer>>],
    ) -> Result<()> {
        let mut known = FxHashMap::<_, Binding<_>>::default();
        for (k, (read, source)) in form.kernel.reads.iter().zip(&form.sources).enumerate() {
            let Some(retention) = retention(k).filter(|_| bindings[k].is_none()) else { continue };
            let binding = match known.get(&(source, &windows[k])) {
                Some(binding) => binding.clone(),
                None => {
                    self.bind(read, &columns[source], to_usize(windows[k].clone()), retention)?
                }
            };
            known.insert((source, &windows[k]), binding.clone());
            bindings[k] = Some(binding);
        }
        Ok(())
    }

    /// Allocates the buffer for a window of an output. If the output has a default, the buffer
    /// starts with that window of the default.
    pub fn target(
        &self,
        write: &Operand,
        columns: &Columns,
        window: &Range<usize>,
    ) -> Result<Binding<D::Buffer>> {
        if window.is_empty() {
            return Ok(Binding::Empty);
        }
        // A column under the output's own name takes precedence: it holds what earlier shards have
        // scattered, or the operator's identity.
        let source = columns.get(&write.array).or(write.default.map(|array| &columns[&array]));
        Ok(Binding::Buffer {
            buffer: self.copy(write.ty, source, window)?,
            origin: origin(window) as u64,
        })
    }

    /// Wraps a buffer from [`target`](Self::target) as a piece of the output column.
    pub fn piece(
        &self,
        ty: Type,
        target: &Binding<D::Buffer>,
        window: &Range<usize>,
    ) -> Option<Piece> {
        let Binding::Buffer { buffer, .. } = target else { return None };
        let column = self.device.wrap_buffer(ty, window.end - origin(window), buffer.clone());
        Some(Piece::new(window.clone(), origin(window), column))
    }

    /// Allocates a buffer for a non-empty window, starting at the window's [`origin`]. If there is
    /// a `source`, copies that window of it into the buffer.
    fn copy(
        &self,
        ty: Type,
        source: Option<&Column>,
        window: &Range<usize>,
    ) -> Result<Arc<D::Buffer>> {
        let (len, skipped) = (window.end - origin(window), window.start - origin(window));
        let Some(source) = source else {
            return self.device.allocate(ty, len, false).map(Arc::new);
        };
        self.count_file_read(source, window.len());
        let stretches = source.stretches(window.clone(), Some(&self.spares))?.into_iter();
        let stretches =
            Vec::from_iter(stretches.map(|one| CopyRange { at: one.at + skipped, ..one }));
        self.device.assemble(ty, len, &stretches).map(Arc::new)
    }

    fn count_file_read(&self, column: &Column, len: usize) {
        if column.is_on_disk() {
            self.device.exec_counters().add(Counter::Read, len * column.ty().bytes());
        }
    }
}
