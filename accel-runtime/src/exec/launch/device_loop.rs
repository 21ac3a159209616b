//! Runs a loop over arrays on the device, without a round trip to the host for each iteration.
//!
//! The host steps through one iteration as usual, but the queue records its launches instead of
//! running them. The device then replays them, and swaps the buffers of the old and the new state
//! after each iteration. The shapes of the state must therefore stay the same.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use accel_ir::Type;
use accel_ir::error::{Result, internal};

use super::Call;
use crate::array::{Column, RawArray};
use crate::exec::control_flow::IterationResults;
use crate::exec::{Device, LoopProgress, LoopReplay};

/// The state from which a recorded iteration starts.
pub(in crate::exec) struct Recording<B> {
    /// The shapes and types of the state: its arrays, with every column replaced by an empty one.
    empty_state: Vec<RawArray>,
    /// For each non-empty column, an alias that keeps its memory alive, and a weak reference to the
    /// buffer that the iteration sees. Since the iteration holds the only strong reference to that
    /// buffer, it may update the buffer in place.
    state: Vec<(B, Weak<B>)>,
    counter: Arc<B>,
}

/// The non-empty columns of some arrays, each with its length.
fn nonempty_columns(arrays: &mut [RawArray]) -> impl Iterator<Item = (&mut Column, usize)> {
    arrays.iter_mut().filter(|array| array.count() > 0).flat_map(|array| {
        let len = array.count();
        array.columns.iter_mut().map(move |column| (column, len))
    })
}

fn take(column: &mut Column) -> Column {
    std::mem::replace(column, Column::empty(column.ty()))
}

impl<D: Device> Call<'_, D> {
    /// Starts to record an iteration, and returns the column of the iteration counter. On any error
    /// this returns `None`: the host then runs the loop, and meets the error again if it matters.
    pub(super) fn begin_recording(&mut self, arrays: &mut [RawArray]) -> Option<Column> {
        let device = &*self.compiled.device;
        // Only the host can partition a kernel, so any state that might need that rules out
        // recording.
        let fits = |column: &Column| {
            column.backing().is_none()
                && device.memory_limit().is_none_or(|room| column.bytes() as u64 <= room / 2)
        };
        let runs_whole = self.compiled.group.runs_kernels_whole()
            && arrays.iter().flat_map(|array| &array.columns).all(fits);
        let loops = device.loops().filter(|_| runs_whole)?;
        let (queue, counter) = loops.record().ok()??;
        let mut state = Vec::new();
        for (column, _) in nonempty_columns(arrays) {
            let buffer = self.make_writable(column).ok()?;
            state.push((loops.alias(&buffer), Arc::downgrade(&buffer)));
        }
        let mut empty_state = arrays.to_vec();
        nonempty_columns(&mut empty_state).for_each(|(column, _)| drop(take(column)));
        let counter = Arc::new(counter);
        self.queue = queue;
        self.recording = Some(Recording { empty_state, state, counter: counter.clone() });
        Some(device.wrap_buffer(Type::I64, 1, counter))
    }

    /// Ends the recording, and has the device replay it. Returns the state after the last iteration
    /// that ran, which is the initial state if the recording could not be used.
    pub(super) fn finish_recording(
        &mut self,
        iteration: Option<IterationResults>,
        iterations: Range<i64>,
        cancel: Option<&AtomicBool>,
    ) -> Result<(Vec<RawArray>, LoopProgress)> {
        let device = &*self.compiled.device;
        let recorded = self.recording.take().zip(device.loops());
        let (start, loops) = recorded.ok_or_else(|| internal("no iteration was recorded"))?;
        let keeps_shapes = |iteration: &IterationResults| {
            iteration.state.iter().zip(&start.empty_state).all(|(a, b)| a.shape == b.shape)
        };
        // Nothing has run yet, so after any error the host can still run the loop from the same
        // state.
        let end = iteration
            .filter(keeps_shapes)
            .and_then(|iteration| self.make_swappable(iteration, &start).ok());
        let queue = std::mem::take(&mut self.queue);

        let mut progress = LoopProgress::default();
        let mut buffers = Vec::new();
        if let Some(OutputBuffers { state, test }) = end {
            let swaps = start.state.iter().zip(&state).map(|((old, _), new)| [old, &**new]);
            let repetition = LoopReplay {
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
        let mut arrays = start.empty_state;
        for ((column, len), buffer) in nonempty_columns(&mut arrays).zip(buffers) {
            *column = device.wrap_buffer(column.ty(), len, buffer);
        }
        Ok((arrays, progress))
    }

    /// Makes the new state safe to swap with the old. Each column must end in the buffer of its own
    /// old value or in a buffer of its own, so a column that is in another's old buffer is copied.
    fn make_swappable(
        &mut self,
        iteration: IterationResults,
        start: &Recording<D::Buffer>,
    ) -> Result<OutputBuffers<D::Buffer>> {
        let device = &*self.compiled.device;
        let IterationResults { state: mut arrays, test } = iteration;
        let test = test.map(|column| device.to_device(&column)).transpose()?;
        let mut state = Vec::new();
        for (position, (column, _)) in nonempty_columns(&mut arrays).enumerate() {
            let bytes = column.bytes();
            let buffer = self.make_writable(&mut take(column))?;
            let is_this = |(_, seen): &(_, Weak<_>)| seen.as_ptr() == Arc::as_ptr(&buffer);
            state.push(match start.state.iter().position(is_this) {
                Some(other) if other != position => {
                    Arc::new(device.copy(&mut self.queue, &buffer, bytes)?)
                }
                _ => buffer,
            });
        }
        Ok(OutputBuffers { state, test })
    }
}

/// The buffers in which a recorded iteration leaves the new state and the result of the loop's
/// test.
struct OutputBuffers<B> {
    state: Vec<Arc<B>>,
    test: Option<Arc<B>>,
}
