//! One call of a plan on a [`Device`]: its buffers, its launches and its failures.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use accel_ir::error::{Error, ErrorKind, Result, Site, error, internal, reworded};
use accel_ir::{ArrayId, Native, Sort, Work, text};
use accel_opt::kernel::{Fusion, Kernel, Operand};
use accel_opt::partition::SORT;

use super::executor::Planned;
use super::parts::Session;
use super::recording::Recording;
use super::walk::Round;
use super::{
    Advance, Binding, Device, Environment, Launch, Request, Signal, Sorting, Worker, cancelled,
};
use crate::array::{Column, RawArray};

pub(super) struct Call<'a, D: Device> {
    pub planned: &'a Planned<D>,
    pub queue: D::Queue,
    /// The failure record, once a kernel has needed it.
    pub failure: Option<D::Buffer>,
    /// Likewise what stops its loops when it is cancelled.
    pub signal: Option<Arc<dyn Signal>>,
    /// The loop whose round `queue` is noting.
    pub recording: Option<Recording<D::Buffer>>,
    pub request: Request<'a>,
    /// If ranks make this call together.
    pub session: Option<&'a Session<'a>>,
    /// Whether kernels that may write the record have not been waited for.
    pub may_have_failed: bool,
    /// Whether launches that were held back never started, so that no step can be tried again.
    pub has_lost_work: bool,
    pub launches: u64,
}

/// Whether a pass gets the kernel whose loops poll for cancellation. Polling slows tight loops, so
/// only calls that can be cancelled pay for it.
pub(super) fn is_cancellable(kernel: &Kernel, request: Request<'_>) -> bool {
    request.watch.is_some() && kernel.layout().has_unbounded_loops
}

impl<D: Device> Worker<Kernel> for Call<'_, D> {
    fn work(&mut self, kernel: &Kernel, state: &mut Environment) -> Result<()> {
        let mut defaults = state.take(kernel.defaults())?;
        if let Some(session) = self.session.filter(|_| state.sizes.count(&kernel.outer) == 0) {
            // With no points to share, each rank passes on all of them.
            session.gather(&defaults)?;
        }
        let parts = self.chosen(kernel, state, &defaults)?;
        let is_chain = kernel.fusion == Some(Fusion::Stencils) && parts.len() == 1;
        match self.in_turn(kernel, parts, &mut defaults, state) {
            // Its stages have narrower halos and more ways to be cut, and give the same bits.
            Err(full) if is_chain && self.may_split(&full) => {
                self.in_turn(kernel, &kernel.unfused, &mut defaults, state)
            }
            outcome => outcome,
        }
    }

    fn sort(&mut self, sort: &Sort, state: &mut Environment) -> Result<()> {
        let (device, arrays) = (&*self.planned.device, &self.planned.plan.signature.arrays);
        let key = &arrays[sort.sources[0]];
        let len = state.sizes.count(&key.shape);
        let bits = match sort.bound {
            Some(bound) => i64::BITS - (state.sizes[bound].max(1) - 1).leading_zeros(),
            None => key.ty.width(),
        };
        let sorted: Vec<Column> = if len <= 1 || bits == 0 {
            state.take(sort.sources.iter().copied())?
        } else {
            self.gather(
                &sort
                    .sources
                    .iter()
                    .map(|&array| state.column(array))
                    .collect::<Result<Vec<_>>>()?,
            )?;
            let column =
                |&array: &ArrayId| Ok((arrays[array].ty, device.bring(state.column(array)?)?));
            let buffers = self
                .patiently(|call| {
                    let columns = sort.sources.iter().map(column).collect::<Result<_>>()?;
                    device.sort(&mut call.queue, &Sorting { columns, len, bits, site: sort.site })
                })
                .map_err(|error| unsplit(error, sort.site, SORT))?;
            let column = |(&array, buffer): (&ArrayId, D::Buffer)| {
                device.hold(arrays[array].ty, len as usize, Arc::new(buffer))
            };
            sort.results.iter().zip(buffers).map(column).collect()
        };
        sort.results.iter().zip(sorted).for_each(|(&id, column)| state.columns[id] = Some(column));
        Ok(())
    }

    fn raise_failure(&mut self) -> Result<()> {
        self.raise()
    }

    fn native(
        &mut self,
        native: &Native,
        site: Site,
        args: &[RawArray],
    ) -> Result<Option<Vec<RawArray>>> {
        let (device, columns) =
            (&self.planned.device, || args.iter().flat_map(|array| &array.columns));
        match native {
            // The fallback can be shared.
            Native::Library(_) if columns().any(|column| column.require_here().is_err()) => {
                Ok(None)
            }
            Native::Library(function) => {
                let outcome = self
                    .patiently(|_| Ok(device.library(*function, site, args)?.map(|one| vec![one])));
                outcome.map_err(|error| unsplit(error, site, "a library needs its arguments whole"))
            }
            Native::Custom(custom) => {
                // After a failed check the arguments hold anything, and the user's code may trust them.
                self.raise()?;
                self.gather(&Vec::from_iter(columns()))?;
                let code = custom.code.downcast_ref::<super::CustomCode>();
                let code = code.ok_or_else(|| internal("a native function has no code"))?;
                device.observe(&custom.name, site, args, &|| code(device.clone(), args))
            }
        }
    }

    fn was_short(&self, test: ArrayId) -> bool {
        self.planned.short_loops.lock().contains(&test)
    }

    fn note_length(&mut self, test: ArrayId, is_short: bool) {
        let mut known = self.planned.short_loops.lock();
        _ = if is_short { known.insert(test) } else { known.remove(&test) };
    }

    fn record(&mut self, state: &mut [RawArray]) -> Option<Column> {
        self.begin_recording(state)
    }

    fn repeat(
        &mut self,
        round: Option<Round>,
        iterations: Range<i64>,
        cancel: Option<&AtomicBool>,
    ) -> Result<(Vec<RawArray>, Advance)> {
        self.finish_recording(round, iterations, cancel)
    }
}

impl<'a, D: Device> Call<'a, D> {
    /// Runs the `parts` that stand for a pass, each whole or split.
    fn in_turn(
        &mut self,
        kernel: &Kernel,
        parts: &[Kernel],
        defaults: &mut [Column],
        state: &mut Environment,
    ) -> Result<()> {
        for (position, part) in parts.iter().enumerate() {
            // Only the last part has any.
            let defaults = if position + 1 == parts.len() { &mut *defaults } else { &mut [] };
            self.whole_or_split(part, defaults, state)?;
            // What passes between the parts lives until the last of them that reads it.
            let (done, left) = parts.split_at(position + 1);
            let needed = || left.iter().flat_map(|later| &later.reads).chain(&kernel.writes);
            for write in done.iter().flat_map(|part| &part.writes).filter(|_| parts.len() > 1) {
                if needed().all(|operand| operand.array != write.array) {
                    state.columns[write.array] = None;
                }
            }
        }
        Ok(())
    }

    /// Runs a pass as one launch if it can, and else in parts.
    pub(super) fn whole_or_split(
        &mut self,
        kernel: &Kernel,
        defaults: &mut [Column],
        state: &mut Environment,
    ) -> Result<()> {
        let mut is_split = !self.is_plain(kernel, state, defaults);
        if !is_split && self.wide_sum(kernel, &state.sizes, || false).is_none() {
            match self.patiently(|call| call.kernel(kernel, defaults, state)) {
                Err(full) if self.may_split(&full) && state.sizes.count(&kernel.outer) > 0 => {
                    is_split = true;
                }
                outcome => return outcome.map_err(|error| kernel.site().claim(error)),
            }
        }
        match self.wide_sum(kernel, &state.sizes, || is_split) {
            Some(_) if !kernel.unfused.is_empty() => {
                self.in_turn(kernel, &kernel.unfused, defaults, state)
            }
            Some(wide) => self.in_wide_sum(kernel, wide, defaults, state),
            None => {
                self.in_parts(kernel, defaults, state).map_err(|error| kernel.site().claim(error))
            }
        }
    }

    pub fn new(planned: &'a Planned<D>, queue: D::Queue) -> Self {
        let (failure, signal, recording, request, session) = Default::default();
        Call {
            planned,
            queue,
            failure,
            signal,
            recording,
            request,
            session,
            may_have_failed: false,
            has_lost_work: false,
            launches: 0,
        }
    }

    /// Ends a call that has not failed.
    pub fn end(self) {
        self.signal.inspect(|signal| signal.retire());
        if let Some((records, record)) = self.planned.device.records().zip(self.failure) {
            records.recycle_record(record);
        }
    }

    fn flush(&mut self) -> Result<()> {
        let outcome =
            self.planned.device.flush(std::mem::take(&mut self.queue), &self.planned.replay);
        outcome.inspect_err(|_| self.has_lost_work = true)
    }

    /// Passes on all work, and reports a check that has failed.
    pub fn raise(&mut self) -> Result<()> {
        self.flush()?;
        let is_due = std::mem::take(&mut self.may_have_failed);
        let due = self.planned.device.records().zip(self.failure.as_ref()).filter(|_| is_due);
        let Some((records, record)) = due else { return Ok(()) };
        let [number, operands @ ..] = records.read_record(record)?;
        if number == !0 {
            return Err(cancelled());
        }
        let Some(position) = (number as u32).checked_sub(1) else { return Ok(()) };
        let check = self.planned.checks.get(position as usize);
        Err(check.map_or_else(|| internal("an unknown check failed"), |c| c.error(&operands)))
    }

    /// Runs a step. If memory is short, runs it again alone, and with no batch holding any.
    fn patiently<T>(&mut self, mut step: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let Some(turns) = self.planned.device.turns() else { return step(self) };
        let shared = turns.read();
        match step(self) {
            Err(full) if full.kind() == ErrorKind::OutOfMemory && self.recording.is_none() => {
                self.flush()?;
                drop(shared);
                let _alone = turns.write();
                step(self)
            }
            outcome => outcome,
        }
    }

    fn kernel(
        &mut self,
        kernel: &Kernel,
        defaults: &mut [Column],
        state: &mut Environment,
    ) -> Result<()> {
        // An earlier attempt may have defined them.
        kernel.writes.iter().for_each(|write| state.columns[write.array] = None);
        let (mut defaults, mut written) = (defaults.iter_mut(), Vec::new());
        let changes_nothing = state.sizes.count(&kernel.outer) == 0 && self.recording.is_none();
        for write in &kernel.writes {
            match write.default.and_then(|_| defaults.next()) {
                // It needs no copy, and so no memory.
                Some(default) if changes_nothing => {
                    state.columns[write.array] = Some(default.clone())
                }
                default => written.push(self.create(write, default, state)?),
            }
        }
        // Rows without points still have results, and a scatter with no room still has its checks.
        let is_empty = |shape: &[_]| state.sizes.count(shape) == 0;
        let writes_nothing = written.iter().all(|binding| matches!(binding, Binding::Empty));
        if is_empty(&kernel.outer)
            || writes_nothing && kernel.inner.as_deref().is_some_and(is_empty)
        {
            return Ok(());
        }
        let mut bindings: Vec<_> =
            kernel.reads.iter().map(|read| self.bind(read, state)).collect::<Result<_>>()?;
        bindings.extend(written);
        let launch =
            Launch { bindings, watch: self.request.watch, ..Launch::whole(kernel, &state.sizes) };
        let executable = self.executable(kernel, self.planned.device.choose_variant(&launch))?;
        self.launch(launch, &executable)
    }

    /// The kernel of a pass for a class, as this call needs it.
    pub fn executable(&self, kernel: &Kernel, variant: D::Variant) -> Result<Arc<D::Executable>> {
        self.planned.executable(kernel, variant, self.request)
    }

    /// Gives a launch the failure record and the signal, and queues it.
    pub fn launch(
        &mut self,
        launch: Launch<'_, D::Buffer>,
        executable: &D::Executable,
    ) -> Result<()> {
        let (device, kernel) = (&*self.planned.device, launch.kernel);
        let watch = self.request.watch.filter(|_| is_cancellable(kernel, self.request));
        if let (Some(watch), None) = (watch, &self.signal) {
            watch.attach(self.signal.insert(device.new_signal()?));
        }
        let signal = watch.and(self.signal.as_ref()).map(|signal| signal.address());
        let needs_record = kernel.sees_failures() || signal.is_some();
        if needs_record && self.failure.is_none() {
            self.failure = device.records().map(|records| records.new_record()).transpose()?;
        }
        self.may_have_failed |= !kernel.checks.is_empty() || signal.is_some();
        self.launches += 1;
        let number = self.launches << 32 | self.planned.stages[kernel.slot].first_check;
        let failure = self.failure.as_ref().filter(|_| needs_record).map(|r| (r, number));
        device.launch(&mut self.queue, executable, &Launch { failure, signal, ..launch })
    }

    /// Defines a column for a pass to write, which starts as `default` if there is one.
    fn create(
        &mut self,
        operand: &Operand,
        default: Option<&mut Column>,
        state: &mut Environment,
    ) -> Result<Binding<D::Buffer>> {
        let (device, len) = (&*self.planned.device, state.sizes.count(&operand.shape));
        let bytes = u128::from(len) * operand.ty.bytes() as u128;
        let (column, binding) = match isize::try_from(bytes) {
            Ok(0) => (Column::empty(operand.ty), Binding::Empty),
            Ok(_) => {
                let (column, buffer) = match default {
                    Some(column) => self.own(column).map(|buffer| (column.clone(), buffer))?,
                    None => {
                        let is_answer = len == 1 && self.planned.answers.contains(&operand.array);
                        let buffer =
                            Arc::new(device.create(operand.ty, len as usize, is_answer)?);
                        (device.hold(operand.ty, len as usize, buffer.clone()), buffer)
                    }
                };
                (column, Binding::Buffer { buffer, origin: 0 })
            }
            Err(_) => {
                let what = format!("cannot allocate {}", text::bytes(bytes));
                return Err(error(ErrorKind::OutOfMemory, what));
            }
        };
        state.columns[operand.array] = Some(column);
        Ok(binding)
    }

    /// Gives `column` memory that nothing else holds, its own or else a copy, and no other copy.
    /// After an error it is as it was.
    pub fn own(&mut self, column: &mut Column) -> Result<Arc<D::Buffer>> {
        let (device, ty, bytes) = (&*self.planned.device, column.ty(), column.bytes());
        let buffer = match device.take(column) {
            Some(buffer) => buffer,
            None => Arc::new(device.copy(&mut self.queue, &*device.bring(column)?, bytes)?),
        };
        *column = device.hold(ty, bytes / ty.bytes(), buffer.clone());
        Ok(buffer)
    }

    /// What stands for a column that a pass reads.
    fn bind(&self, operand: &Operand, state: &Environment) -> Result<Binding<D::Buffer>> {
        let column = state.column(operand.array)?;
        if operand.is_scalar_input
            && let Some(bits) = column.on_host().and_then(|host| host.get(0))
        {
            return Ok(Binding::Value(bits as u64));
        }
        if column.bytes() == 0 {
            return Ok(Binding::Empty);
        }
        Ok(Binding::Buffer { buffer: self.planned.device.bring(column)?, origin: 0 })
    }
}

/// Adds to a lack of memory why the work was not split.
fn unsplit(error: Error, site: Site, why: &str) -> Error {
    match site.claim(error) {
        full if full.kind() == ErrorKind::OutOfMemory => {
            reworded(&full, format!("{full}; it cannot be split, since {why}"))
        }
        other => other,
    }
}
