//! Turns the kernels of a plan into launches on a [`Device`].
//!
//! A [`Call`] is the state of one run of a plan. For each kernel it allocates the outputs, brings
//! the inputs to the device, looks up the compiled variant and queues the launch. The calling
//! thread must have [entered](Device::enter) the device, which on a GPU makes its context current.
//!
//! A kernel reports a failed check, such as an index out of bounds, by writing a buffer called the
//! *failure record*. The call owns that record, and reads it only when the host is about to depend
//! on a computed value.
//!
//! - `dispatch` decides whether a kernel runs fused or unfused, and whole or partitioned.
//! - `wide_sum` runs the form of a scatter that accumulates in `f64`.
//! - `fused_loop` launches the kernel that runs many iterations of a loop with its state on chip.
//! - `product` gives matrix products to a library.
//! - `sort` runs a sort of stored columns.
//! - `device_loop` records one iteration of a loop, for the device to repeat without the host.

mod device_loop;
mod dispatch;
mod fused_loop;
mod product;
mod sort;
mod wide_sum;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use accel_ir::error::{Error, ErrorKind, Result, Site, error, internal, reworded};
use accel_ir::{ArrayId, Capacity, Native, Product, Sizes, Sort, Work, text};
use accel_opt::kernel::{Kernel, Operand};
use parking_lot::Mutex;

use self::device_loop::Recording;
use crate::array::{Column, RawArray};
use crate::exec::compiled_plan::CompiledPlan;
use crate::exec::control_flow::IterationResults;
use crate::exec::partitioned::Session;
use crate::exec::{
    Binding, Device, Environment, Evaluator, Launch, LoopProgress, Request, Signal, cancelled,
};

/// The state of one run of a plan on one device.
pub(super) struct Call<'a, D: Device> {
    pub compiled: &'a CompiledPlan<D>,
    pub queue: D::Queue,
    /// The failure record. It is allocated when a kernel first needs it.
    pub failure: Option<D::Buffer>,
    /// The log of the failure record, as it was last read.
    pub log: Vec<i64>,
    /// The signal that stops the kernels' loops on cancellation. It too is allocated on first use.
    pub signal: Option<Arc<dyn Signal>>,
    /// Set while `queue` records an iteration of a loop instead of running it.
    pub recording: Option<Recording<D::Buffer>>,
    pub request: Request<'a>,
    /// Set if several ranks make this call together.
    pub session: Option<&'a Session<'a>>,
    /// Whether a kernel that can write the failure record was queued since the record was last
    /// read.
    pub may_have_failed: bool,
    /// Whether a flush has failed. Its batched launches never started, so no step can be retried.
    pub has_lost_work: bool,
    pub launches: u64,
}

/// Whether to use the version of a kernel whose loops poll for cancellation. Polling slows tight
/// loops, so only calls that can be cancelled pay for it.
pub(super) fn is_cancellable(kernel: &Kernel, request: Request<'_>) -> bool {
    request.watch.is_some() && kernel.layout().has_unbounded_loops
}

impl<D: Device> Evaluator<Kernel> for Call<'_, D> {
    fn work(&mut self, kernel: &Kernel, state: &mut Environment) -> Result<()> {
        let mut defaults = state.take(kernel.defaults())?;
        if let Some(session) = self.session.filter(|_| state.sizes.count(&kernel.outer) == 0) {
            // With no points to shard, the defaults become the results, so each rank needs them
            // whole.
            session.gather(&defaults)?;
        }
        self.run_fused_or_unfused(kernel, &mut defaults, state)
    }

    fn sort(&mut self, sort: &Sort, state: &mut Environment) -> Result<()> {
        self.run_sort(sort, state)
    }

    fn capacity(&self, capacity: Capacity) -> Result<i64> {
        // All the members of a group must choose the same versions.
        let plans = [self.compiled].into_iter().chain(&self.compiled.others);
        let own = plans.map(|plan| plan.capacities().get(capacity)).min().unwrap_or(0);
        let Some(session) = self.session else { return Ok(own) };
        Ok(session.agree(capacity, None, own as u64)?.into_iter().min().unwrap_or(0) as i64)
    }

    fn raise_failure(&mut self) -> Result<()> {
        self.check_failures()
    }

    fn native(
        &mut self,
        native: &Native,
        site: Site,
        args: &[RawArray],
        sizes: &Sizes,
    ) -> Result<Option<Vec<RawArray>>> {
        let (device, columns) =
            (&self.compiled.device, || args.iter().flat_map(|array| &array.columns));
        match native {
            // A library cannot read an array that is distributed over ranks, but the fallback can.
            Native::Library(_) | Native::Product(_)
                if columns().any(|column| column.require_local().is_err()) =>
            {
                Ok(None)
            }
            Native::Library(function) => {
                let outcome = self.retry_if_out_of_memory(|_| {
                    Ok(device.library(*function, site, args)?.map(|one| vec![one]))
                });
                outcome.map_err(|error| {
                    explain_unsplittable(error, site, "a library needs its arguments whole")
                })
            }
            Native::Product(product) => self.multiply(product, site, args, sizes),
            Native::Append => {
                self.gather(&Vec::from_iter(columns()))?;
                let pairs = args[0].columns.iter().zip(&args[1].columns);
                let columns = pairs.map(|(first, second)| first.followed_by(second)).collect();
                Ok(Some(vec![RawArray {
                    shape: [args[0].count() + args[1].count()][..].into(),
                    columns,
                }]))
            }
            Native::Custom(custom) => {
                // After a failed check the arguments may hold garbage, which the user's code would
                // trust.
                self.check_failures()?;
                self.gather(&Vec::from_iter(columns()))?;
                let code = custom.code.downcast_ref::<crate::exec::CustomCode>();
                let code = code.ok_or_else(|| internal("a native function has no code"))?;
                device.observe(&custom.name, site, args, &|| code(device.clone(), args))
            }
        }
    }

    fn prefers_library(&self, product: &Product, sizes: &Sizes) -> bool {
        self.compiled.prefers_library(product, sizes)
    }

    fn was_short(&self, test: ArrayId) -> bool {
        self.compiled.short_loops.lock().contains(&test)
    }

    fn note_length(&mut self, test: ArrayId, is_short: bool) {
        let mut known = self.compiled.short_loops.lock();
        _ = if is_short { known.insert(test) } else { known.remove(&test) };
    }

    fn iterate(
        &mut self,
        kernel: &Kernel,
        state: &mut Environment,
        arrays: &mut [RawArray],
        iterations: Range<i64>,
    ) -> Result<i64> {
        self.run_fused_loop(kernel, state, arrays, iterations)
            .map_err(|error| kernel.site().claim(error))
    }

    fn record(&mut self, state: &mut [RawArray]) -> Option<Column> {
        self.begin_recording(state)
    }

    fn repeat(
        &mut self,
        iteration: Option<IterationResults>,
        iterations: Range<i64>,
        cancel: Option<&AtomicBool>,
    ) -> Result<(Vec<RawArray>, LoopProgress)> {
        self.finish_recording(iteration, iterations, cancel)
    }
}

impl<'a, D: Device> Call<'a, D> {
    /// Runs a kernel, or its unfused fallback if that is better here.
    fn run_fused_or_unfused(
        &mut self,
        kernel: &Kernel,
        defaults: &mut [Column],
        state: &mut Environment,
    ) -> Result<()> {
        if !kernel.unfused.is_empty() && !self.should_fuse(kernel, state, defaults)? {
            return self.run_unfused(kernel, defaults, state);
        }
        // These unfused kernels have narrower windows and more chunking strategies than their fused
        // kernel. Only those of a pipeline may group floats differently.
        let may_unfuse =
            kernel.recomputes_halos() || kernel.is_interchanged() || kernel.pipeline.is_some();
        match self.run_whole_or_partitioned(kernel, defaults, state) {
            Err(full) if may_unfuse && self.may_split(&full) => {
                self.run_unfused(kernel, defaults, state)
            }
            outcome => outcome,
        }
    }

    /// Runs the unfused fallback of a kernel.
    fn run_unfused(
        &mut self,
        kernel: &Kernel,
        defaults: &mut [Column],
        state: &mut Environment,
    ) -> Result<()> {
        let kernels = &kernel.unfused;
        for (position, current) in kernels.iter().enumerate() {
            // Only the last kernel has outputs that start from a default.
            let defaults = if position + 1 == kernels.len() { &mut *defaults } else { &mut [] };
            self.run_fused_or_unfused(current, defaults, state)?;
            // Free each intermediate array once the last kernel that reads it has run.
            let (done, left) = kernels.split_at(position + 1);
            let later = Vec::from_iter(left.iter().flat_map(Kernel::stages));
            let needed = || later.iter().flat_map(|later| &later.reads).chain(&kernel.writes);
            for write in done.iter().flat_map(|current| &current.writes) {
                if needed().all(|operand| operand.array != write.array) {
                    state.columns[write.array] = None;
                }
            }
        }
        Ok(())
    }

    /// Runs a kernel as one launch if possible, and otherwise in shards or chunks.
    fn run_whole_or_partitioned(
        &mut self,
        kernel: &Kernel,
        defaults: &mut [Column],
        state: &mut Environment,
    ) -> Result<()> {
        let mut is_split = !self.runs_whole(kernel, state, defaults);
        if !is_split && self.wide_sum(kernel, &state.sizes, || false).is_none() {
            match self.retry_if_out_of_memory(|call| call.launch_whole(kernel, defaults, state)) {
                Err(full) if self.may_split(&full) && state.sizes.count(&kernel.outer) > 0 => {
                    is_split = true;
                }
                outcome => return outcome.map_err(|error| kernel.site().claim(error)),
            }
        }
        match self.wide_sum(kernel, &state.sizes, || is_split) {
            Some(_) if !kernel.unfused.is_empty() => self.run_unfused(kernel, defaults, state),
            Some(wide) => self.run_wide_sum(kernel, wide, defaults, state),
            None => self
                .run_partitioned(kernel, defaults, state)
                .map_err(|error| kernel.site().claim(error)),
        }
    }

    pub fn new(compiled: &'a CompiledPlan<D>, queue: D::Queue) -> Self {
        let (failure, signal, recording, request, session) = Default::default();
        Call {
            compiled,
            queue,
            failure,
            signal,
            recording,
            request,
            session,
            log: Vec::new(),
            may_have_failed: false,
            has_lost_work: false,
            launches: 0,
        }
    }

    /// Ends a call that has not failed, and recycles its signal and its failure record.
    pub fn end(self) {
        self.signal.inspect(|signal| signal.retire());
        let record = self.failure.filter(|_| self.compiled.log_words == 0);
        if let Some((records, record)) = self.compiled.device.records().zip(record) {
            records.recycle_record(record);
        }
    }

    fn flush(&mut self) -> Result<()> {
        let outcome =
            self.compiled.device.flush(std::mem::take(&mut self.queue), &self.compiled.replay);
        outcome.inspect_err(|_| self.has_lost_work = true)
    }

    /// Flushes the queue, and returns the error of any check that has failed. This waits for the
    /// device only if a queued kernel could have failed.
    pub fn check_failures(&mut self) -> Result<()> {
        self.flush()?;
        let must_read = std::mem::take(&mut self.may_have_failed);
        let due = self.compiled.device.records().zip(self.failure.as_ref()).filter(|_| must_read);
        let Some((records, record)) = due else { return Ok(()) };
        let [number, operands @ ..] = records.read_record(record)?;
        if let Some(samples) = self.request.samples.filter(|_| self.compiled.log_words > 0) {
            let log = records.read_log(record, self.compiled.log_words)?;
            samples.add_log(&self.compiled.checks, &log, &self.log);
            self.log = log;
        }
        if number == !0 {
            return Err(cancelled());
        }
        let Some(position) = (number as u32).checked_sub(1) else { return Ok(()) };
        let check = self.compiled.checks.get(position as usize);
        Err(check.map_or_else(|| internal("an unknown check failed"), |c| c.error(&operands)))
    }

    /// Runs a step that allocates. If memory runs out, flushes the batch, which may hold some, and
    /// retries with exclusive use of the device, so that other threads' arrays can be evicted.
    fn retry_if_out_of_memory<T>(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Some(lock) = self.compiled.device.allocation_lock() else { return step(self) };
        let shared = lock.read();
        match step(self) {
            Err(full) if full.kind() == ErrorKind::OutOfMemory && self.recording.is_none() => {
                self.flush()?;
                drop(shared);
                let _exclusive = lock.write();
                step(self)
            }
            outcome => outcome,
        }
    }

    /// Allocates the outputs of a kernel, binds its inputs and queues it as a single launch.
    fn launch_whole(
        &mut self,
        kernel: &Kernel,
        defaults: &mut [Column],
        state: &mut Environment,
    ) -> Result<()> {
        // An attempt that ran out of memory may have left some outputs defined.
        kernel.writes.iter().for_each(|write| state.columns[write.array] = None);
        let (mut defaults, mut written) = (defaults.iter_mut(), Vec::new());
        let changes_nothing = state.sizes.count(&kernel.outer) == 0 && self.recording.is_none();
        for write in &kernel.writes {
            match write.default.and_then(|_| defaults.next()) {
                // The default is the result as it stands, so it needs neither a copy nor memory.
                Some(default) if changes_nothing => {
                    state.columns[write.array] = Some(default.clone())
                }
                default => written.push(self.create_output(write, default, state)?),
            }
        }
        // An empty inner loop is not enough to skip the launch: a fold of empty rows has results.
        // Nor are empty outputs: a scatter into an empty target must still run its checks.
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
        let executable =
            self.executable(kernel, self.compiled.variant(&self.compiled.device, &launch))?;
        self.launch(launch, &executable)
    }

    /// Returns the compiled code for a variant of a kernel, cancellable if this call needs that.
    pub fn executable(&self, kernel: &Kernel, variant: D::Variant) -> Result<Arc<D::Executable>> {
        self.compiled.executable(kernel, variant, self.request)
    }

    /// Attaches the failure record and the cancellation signal to a launch, and queues the launch.
    pub fn launch(
        &mut self,
        launch: Launch<'_, D::Buffer>,
        executable: &D::Executable,
    ) -> Result<()> {
        let (device, kernel) = (&*self.compiled.device, launch.kernel);
        let watch = self.request.watch.filter(|_| is_cancellable(kernel, self.request));
        if let (Some(watch), None) = (watch, &self.signal) {
            watch.attach(self.signal.insert(device.new_signal()?));
        }
        let signal = watch.and(self.signal.as_ref()).map(|signal| signal.address());
        let needs_record = kernel.sees_failures() || signal.is_some();
        if needs_record && self.failure.is_none() {
            let words = self.compiled.log_words;
            self.failure = device.records().map(|records| records.new_record(words)).transpose()?;
        }
        self.may_have_failed |= !kernel.checks.is_empty() || signal.is_some();
        self.launches += 1;
        let number = self.launches << 32 | self.compiled.kernels[kernel.slot].first_check;
        let failure = self.failure.as_ref().filter(|_| needs_record).map(|r| (r, number));
        // Without records, the log belongs to the compiled code, which other calls share.
        static SHARED_LOG: Mutex<()> = Mutex::new(());
        let _alone =
            (self.compiled.log_words > 0 && device.records().is_none()).then(|| SHARED_LOG.lock());
        let outcome =
            device.launch(&mut self.queue, executable, &Launch { failure, signal, ..launch });
        if let Some(samples) = self.request.samples.filter(|_| self.compiled.log_words > 0) {
            device.take_samples(executable, samples);
        }
        outcome
    }

    /// Allocates an output column of a kernel. The column starts with the contents of `default`, if
    /// there is one.
    fn create_output(
        &mut self,
        operand: &Operand,
        default: Option<&mut Column>,
        state: &mut Environment,
    ) -> Result<Binding<D::Buffer>> {
        let (device, len) = (&*self.compiled.device, state.sizes.count(&operand.shape));
        let bytes = u128::from(len) * operand.ty.bytes() as u128;
        let (column, binding) = match isize::try_from(bytes) {
            Ok(0) => (Column::empty(operand.ty), Binding::Empty),
            Ok(_) => {
                let (column, buffer) = match default {
                    Some(column) => {
                        self.make_writable(column).map(|buffer| (column.clone(), buffer))?
                    }
                    None => {
                        let is_host_scalar =
                            len == 1 && self.compiled.host_scalars.contains(&operand.array);
                        let buffer =
                            Arc::new(device.allocate(operand.ty, len as usize, is_host_scalar)?);
                        (device.wrap_buffer(operand.ty, len as usize, buffer.clone()), buffer)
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

    /// Makes `column` safe to overwrite, and returns its buffer. The existing buffer is reused if
    /// nothing else holds it, and is copied otherwise. Any other copies of the column are dropped.
    /// After an error the column is unchanged.
    pub fn make_writable(&mut self, column: &mut Column) -> Result<Arc<D::Buffer>> {
        let (device, ty, bytes) = (&*self.compiled.device, column.ty(), column.bytes());
        let mut taken = device.take(column);
        if taken.is_none() && !device.holds(column) {
            // A new upload need not be copied again.
            drop(device.to_device(column)?);
            taken = device.take(column);
        }
        let buffer = match taken {
            Some(buffer) => buffer,
            None => Arc::new(device.copy(&mut self.queue, &*device.to_device(column)?, bytes)?),
        };
        *column = device.wrap_buffer(ty, bytes / ty.bytes(), buffer.clone());
        Ok(buffer)
    }

    /// Binds an input column of a kernel: by value if it is a scalar input on the host, and
    /// otherwise as a buffer on the device.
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
        Ok(Binding::Buffer { buffer: self.compiled.device.to_device(column)?, origin: 0 })
    }
}

/// Extends an out-of-memory error with the reason why the work could not be split to fit.
fn explain_unsplittable(error: Error, site: Site, why: &str) -> Error {
    match site.claim(error) {
        full if full.kind() == ErrorKind::OutOfMemory => {
            reworded(&full, format!("{full}; it cannot be split, since {why}"))
        }
        other => other,
    }
}
