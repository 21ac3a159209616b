//! Hands a loop to the device.
//!
//! One round is walked as usual, but its launches are only noted. The device then runs them again
//! and again, and after each round the buffers of the old state and of the new change places.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use accel_ir::Type;
use accel_ir::error::{Result, internal};

use super::call::Call;
use super::walk::Round;
use super::{Advance, Device, Repetition};
use crate::array::{Column, RawArray};

/// What a round starts from.
pub(super) struct Recording<B> {
    /// The arrays of the state, each column emptied.
    outline: Vec<RawArray>,
    /// For each column that has elements: a handle that keeps its memory, and the one that the
    /// round sees. The round may update that in place, since nothing else holds it.
    state: Vec<(B, Weak<B>)>,
    counter: Arc<B>,
}

/// The columns that have elements, each with their number.
fn filled(arrays: &mut [RawArray]) -> impl Iterator<Item = (&mut Column, usize)> {
    arrays.iter_mut().filter(|array| array.count() > 0).flat_map(|array| {
        let len = array.count();
        array.columns.iter_mut().map(move |column| (column, len))
    })
}

fn take(column: &mut Column) -> Column {
    std::mem::replace(column, Column::empty(column.ty()))
}

impl<D: Device> Call<'_, D> {
    /// An error here only leaves the loop to the host, which meets it again if it matters.
    pub(super) fn begin_recording(&mut self, arrays: &mut [RawArray]) -> Option<Column> {
        let device = &*self.planned.device;
        // What may be run in parts needs the host.
        let fits = |column: &Column| {
            column.backing().is_none()
                && device.room().is_none_or(|room| column.bytes() as u64 <= room / 2)
        };
        let is_plain = self.planned.team.is_plain()
            && arrays.iter().flat_map(|array| &array.columns).all(fits);
        let loops = device.loops().filter(|_| is_plain)?;
        let (queue, counter) = loops.record().ok()??;
        let mut state = Vec::new();
        for (column, _) in filled(arrays) {
            let buffer = self.own(column).ok()?;
            state.push((loops.alias(&buffer), Arc::downgrade(&buffer)));
        }
        let mut outline = arrays.to_vec();
        filled(&mut outline).for_each(|(column, _)| drop(take(column)));
        let counter = Arc::new(counter);
        self.queue = queue;
        self.recording = Some(Recording { outline, state, counter: counter.clone() });
        Some(device.hold(Type::I64, 1, counter))
    }

    pub(super) fn finish_recording(
        &mut self,
        round: Option<Round>,
        iterations: Range<i64>,
        cancel: Option<&AtomicBool>,
    ) -> Result<(Vec<RawArray>, Advance)> {
        let device = &*self.planned.device;
        let recorded = self.recording.take().zip(device.loops());
        let (start, loops) = recorded.ok_or_else(|| internal("no round was recorded"))?;
        let keeps_shapes =
            |round: &Round| round.state.iter().zip(&start.outline).all(|(a, b)| a.shape == b.shape);
        // Nothing has run yet, so after any error the host can still take the loop from its start.
        let end = round.filter(keeps_shapes).and_then(|round| self.settle(round, &start).ok());
        let queue = std::mem::take(&mut self.queue);

        let mut progress = Advance::default();
        let mut buffers = Vec::new();
        if let Some(End { state, test }) = end {
            let swaps = start.state.iter().zip(&state).map(|((old, _), new)| [old, &**new]);
            let repetition = Repetition {
                iterations,
                counter: &*start.counter,
                swaps: swaps.collect(),
                test: test.as_deref(),
                failure: self.failure.as_ref(),
                cancel,
            };
            progress = loops.repeat(queue, &repetition)?;
            buffers = state;
        }
        if progress.iterations % 2 == 0 {
            buffers = start.state.into_iter().map(|(buffer, _)| Arc::new(buffer)).collect();
        }
        let mut arrays = start.outline;
        for ((column, len), buffer) in filled(&mut arrays).zip(buffers) {
            *column = device.hold(column.ty(), len, buffer);
        }
        Ok((arrays, progress))
    }

    /// Leaves each column of the new state in the memory of the old one, or in new memory of its own.
    fn settle(&mut self, round: Round, start: &Recording<D::Buffer>) -> Result<End<D::Buffer>> {
        let device = &*self.planned.device;
        let Round { state: mut arrays, test } = round;
        let test = test.map(|column| device.bring(&column)).transpose()?;
        let mut state = Vec::new();
        for (position, (column, _)) in filled(&mut arrays).enumerate() {
            let bytes = column.bytes();
            let buffer = self.own(&mut take(column))?;
            let is_this = |(_, seen): &(_, Weak<_>)| seen.as_ptr() == Arc::as_ptr(&buffer);
            state.push(match start.state.iter().position(is_this) {
                Some(other) if other != position => {
                    Arc::new(device.copy(&mut self.queue, &buffer, bytes)?)
                }
                _ => buffer,
            });
        }
        Ok(End { state, test })
    }
}

/// Where a round leaves its results.
struct End<B> {
    state: Vec<Arc<B>>,
    test: Option<Arc<B>>,
}
