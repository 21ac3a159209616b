//! Brings a window of a column to a device.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::Result;
use accel_opt::kernel::Operand;
use accel_opt::partition::{Form, Subarray, WINDOW_ALIGNMENT};
use rustc_hash::FxHashMap;

use super::Columns;
use crate::array::{Column, Piece, Spares, Stretch};
use crate::exec::{Binding, Count, Device};

/// Reading this much more costs less than another call of the system.
const MAX_GAP_BYTES: usize = 2 << 10;
const MAX_STRETCH_BYTES: usize = 1 << 20;

/// What becomes of a window, and may stand in for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stay {
    /// It is copied, so that the rest of the column can be evicted.
    Alone,
    /// Anything on the device that covers it will do.
    Brief,
    /// Likewise, and a copy that has to be made stays with the column.
    Kept,
}

/// The hands of one device.
pub(super) struct Binder<'a, D> {
    pub device: &'a D,
    /// The memory that chunks of files are read into.
    pub spares: Arc<Spares>,
}

pub(super) fn narrow(range: Range<u64>) -> Range<usize> {
    range.start as usize..range.end as usize
}

/// Where the buffer for a window starts.
fn origin(window: &Range<usize>) -> usize {
    window.start - window.start % WINDOW_ALIGNMENT as usize
}

impl<D: Device> Binder<'_, D> {
    /// The pieces of a column that a kernel can read where they lie.
    fn held(&self, column: &Column) -> impl Iterator<Item = (Range<usize>, usize, Column)> {
        let usable = |Piece { range, origin, column, .. }| {
            let is_usable =
                |one: &Column| origin % WINDOW_ALIGNMENT as usize == 0 && self.device.holds(one);
            Some((range, origin, column.filter(is_usable)?))
        };
        column.pieces().into_iter().filter_map(usable)
    }

    /// Whether one piece of a column holds more than half of a window here.
    pub fn holds_most(&self, column: &Column, window: &Range<usize>) -> bool {
        let shared = |range: Range<usize>| range.start.max(window.start)..range.end.min(window.end);
        column.backing().is_some()
            && self.held(column).any(|(range, ..)| 2 * shared(range).len() > window.len())
    }

    pub fn bind(
        &self,
        operand: &Operand,
        column: &Column,
        window: Range<usize>,
        stay: Stay,
    ) -> Result<Binding<D::Buffer>> {
        let (device, ty) = (self.device, operand.ty);
        let whole = |column: &Column, origin: usize| {
            Ok(Binding::Buffer { buffer: device.bring(column)?, origin: origin as u64 })
        };
        if operand.shape.is_empty() {
            self.count(column, 1);
            let bits =
                column.on_host().and_then(|host| host.get(0)).filter(|_| operand.is_scalar_input);
            return bits.map_or_else(|| whole(column, 0), |bits| Ok(Binding::Value(bits as u64)));
        } else if window.is_empty() {
            return Ok(Binding::Empty);
        }
        let is_all = window.len() * ty.bytes() == column.bytes();
        let may_borrow = stay != Stay::Alone || device.room().is_none();
        if may_borrow && device.holds(column) {
            return whole(column, 0);
        } else if stay == Stay::Kept
            && is_all
            && (column.backing().is_none() || column.is_on_disk())
        {
            self.count(column, window.len());
            return whole(column, 0);
        }
        let covers = |range: &Range<usize>, part: &Range<usize>| {
            range.start <= part.start && part.end <= range.end
        };
        if may_borrow
            && let Some((_, origin, piece)) =
                self.held(column).find(|(range, ..)| covers(range, &window))
        {
            return whole(&piece, origin);
        }
        let origin = origin(&window);
        if column.is_on_disk() && device.room().is_none() {
            self.count(column, window.end - origin);
            return whole(&column.excerpt(origin..window.end, Some(&self.spares))?, origin);
        }
        let buffer = self.copy(ty, Some(column), &window)?;
        if stay == Stay::Kept && !column.is_on_disk() {
            let copy = Piece::new(
                window.clone(),
                origin,
                device.hold(ty, window.end - origin, buffer.clone()),
            );
            column.keep_window(copy, |old| {
                // One that was evicted is of no more use than the column itself.
                let is_here = |one: &Column| device.holds(one) || one.on_host().is_some();
                covers(&window, &old.range) && old.column.as_ref().is_some_and(is_here)
            });
        }
        Ok(Binding::Buffer { buffer, origin: origin as u64 })
    }

    /// Packs a frame of a column on the host, and brings that.
    pub fn bind_subarray(
        &self,
        column: &Column,
        subarray: &Subarray,
    ) -> Result<Binding<D::Buffer>> {
        let (ty, window) = (column.ty(), narrow(subarray.window()));
        let (origin, size) = (origin(&window), ty.bytes());
        let len = window.end - origin;
        let packed = Column::filled(ty, len, Some(&self.spares), |bytes| {
            self.each_run(column, subarray, |to, run| {
                bytes[(to - origin) * size..][..run.len()].copy_from_slice(run);
            })
        })?;
        let buffer = match self.device.room() {
            Some(_) => self.copy(ty, Some(&packed), &(0..len))?,
            None => self.device.bring(&packed)?,
        };
        Ok(Binding::Buffer { buffer, origin: origin as u64 })
    }

    /// Gives each run of a frame to `visit`, with its position. Those that lie close are read as one.
    fn each_run(
        &self,
        column: &Column,
        subarray: &Subarray,
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (size, mut stretch) = (column.ty().bytes(), Vec::new());
        let mut runs = subarray.runs().map(|(run, to)| (narrow(run), to as usize)).peekable();
        while let Some(first) = runs.next() {
            let (start, mut end, mut near) = (first.0.start, first.0.end, vec![first]);
            let is_near = |run: &Range<usize>, end: usize| {
                (run.start - end) * size <= MAX_GAP_BYTES
                    && (run.end - start) * size <= MAX_STRETCH_BYTES
            };
            while let Some(next) = runs.next_if(|(run, _)| is_near(run, end)) {
                end = next.0.end;
                near.push(next);
            }
            let all = match column.on_host() {
                Some(host) => &host.bytes()[start * size..],
                None => {
                    stretch.resize((end - start) * size, 0);
                    self.count(column, end - start);
                    column.read(start, &mut stretch).map(|()| &stretch[..])?
                }
            };
            for (run, to) in near {
                visit(to, &all[(run.start - start) * size..][..run.len() * size]);
            }
        }
        Ok(())
    }

    /// Binds the reads of a form that have no binding yet, but a `stay`. Equal windows share one.
    pub fn bind_all(
        &self,
        form: &Form,
        columns: &Columns,
        windows: &[Range<u64>],
        stay: impl Fn(usize) -> Option<Stay>,
        bindings: &mut [Option<Binding<D::Buffer>>],
    ) -> Result<()> {
        let mut known = FxHashMap::<_, Binding<_>>::default();
        for (k, (read, source)) in form.kernel.reads.iter().zip(&form.sources).enumerate() {
            let Some(stay) = stay(k).filter(|_| bindings[k].is_none()) else { continue };
            let binding = match known.get(&(source, &windows[k])) {
                Some(binding) => binding.clone(),
                None => self.bind(read, &columns[source], narrow(windows[k].clone()), stay)?,
            };
            known.insert((source, &windows[k]), binding.clone());
            bindings[k] = Some(binding);
        }
        Ok(())
    }

    /// Memory for a window of a write, which starts as that of its default if it has one.
    pub fn target(
        &self,
        write: &Operand,
        columns: &Columns,
        window: &Range<usize>,
    ) -> Result<Binding<D::Buffer>> {
        if window.is_empty() {
            return Ok(Binding::Empty);
        }
        // What earlier shares have scattered goes by the name of the write itself.
        let source = columns.get(&write.array).or(write.default.map(|array| &columns[&array]));
        Ok(Binding::Buffer {
            buffer: self.copy(write.ty, source, window)?,
            origin: origin(window) as u64,
        })
    }

    /// The piece that the target for a window will hold.
    pub fn piece(
        &self,
        ty: Type,
        target: &Binding<D::Buffer>,
        window: &Range<usize>,
    ) -> Option<Piece> {
        let Binding::Buffer { buffer, .. } = target else { return None };
        let column = self.device.hold(ty, window.end - origin(window), buffer.clone());
        Some(Piece::new(window.clone(), origin(window), column))
    }

    /// New memory for a window that is not empty, from its [`origin`] on. It starts as that window of
    /// `source`, if there is one.
    fn copy(
        &self,
        ty: Type,
        source: Option<&Column>,
        window: &Range<usize>,
    ) -> Result<Arc<D::Buffer>> {
        let (len, skipped) = (window.end - origin(window), window.start - origin(window));
        let Some(source) = source else { return self.device.create(ty, len, false).map(Arc::new) };
        self.count(source, window.len());
        let stretches = source.stretches(window.clone(), Some(&self.spares))?.into_iter();
        let stretches =
            Vec::from_iter(stretches.map(|one| Stretch { at: one.at + skipped, ..one }));
        self.device.assemble(ty, len, &stretches).map(Arc::new)
    }

    fn count(&self, column: &Column, len: usize) {
        if column.is_on_disk() {
            self.device.tally().add(Count::Read, len * column.ty().bytes());
        }
    }
}
