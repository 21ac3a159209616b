//! Runs plans on a [`Device`]: buffers, the choice of kernels, and failures.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::reuse::Reuse;
use super::{
    Binding, Device, Engine, Environment, FAILURE_WORDS, Launch, Routine, Sorting, Worker,
    blame_for_memory, walk,
};
use crate::array::{Buffer, Column, Host, RawArray};
use crate::error::{ErrorKind, Result, error, internal};
use crate::ir::{ArrayId, Check, Program, Sort, Work};
use crate::plan::{Operand, Pass, Plan};
use crate::settings::Topic;
use crate::text;

/// The engine of a device.
pub struct Executor<D> {
    /// What it runs on.
    pub device: Arc<D>,
    reuse: Reuse,
}

impl<D: Device> fmt::Debug for Executor<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.device.fmt(f)
    }
}

impl<D: Device> Executor<D> {
    /// An engine that has planned nothing yet.
    pub fn new(device: Arc<D>) -> Self {
        Executor { device, reuse: Reuse::default() }
    }

    fn plan(&self, program: Program) -> Result<Arc<dyn Routine>> {
        let plan = Plan::new(program)?;
        self.device.log().say(Topic::Plan, format_args!("\n{plan}"));
        let mut checks = Vec::new();
        let mut stages = Vec::new();
        for pass in plan.work() {
            stages.push(Stage { first_check: checks.len() as u64, kernels: Mutex::default() });
            checks.extend(&pass.checks);
        }
        Ok(Arc::new(Planned { device: self.device.clone(), plan, stages, checks }))
    }
}

impl<D: Device> Engine for Executor<D> {
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>> {
        self.reuse.prepare(program, |program| self.plan(program))
    }

    fn synchronize(&self) -> Result<()> {
        let _entered = self.device.enter()?;
        self.device.synchronize()
    }
}

struct Planned<D: Device> {
    device: Arc<D>,
    plan: Plan,
    /// One for each pass.
    stages: Vec<Stage<D>>,
    /// The checks of all passes.
    checks: Vec<Check>,
}

/// What is kept about a pass from call to call.
struct Stage<D: Device> {
    first_check: u64,
    kernels: Mutex<Vec<Compiled<D>>>,
}

type Compiled<D> = (<D as Device>::Class, Arc<<D as Device>::Kernel>);

impl<D: Device> Routine for Planned<D> {
    fn call(&self, inputs: &[Arc<RawArray>], cancel: Option<&AtomicBool>) -> Result<Vec<RawArray>> {
        let _entered = self.device.enter()?;
        let mut call = Call { planned: self, failure: None, may_have_failed: false, launches: 0 };
        walk(&self.plan, inputs, cancel, &mut call)
    }
}

struct Call<'a, D: Device> {
    planned: &'a Planned<D>,
    /// The failure record, once a kernel has needed it.
    failure: Option<D::Buffer>,
    /// Whether kernels that may write it have not been waited for.
    may_have_failed: bool,
    launches: u64,
}

impl<D: Device> Worker<Pass> for Call<'_, D> {
    fn work(&mut self, pass: &Pass, state: &mut Environment) -> Result<()> {
        self.pass(pass, state).map_err(blame_for_memory(pass.sites[pass.sites.len() - 1]))
    }

    fn sort(&mut self, sort: &Sort, state: &mut Environment) -> Result<()> {
        let arrays = &self.planned.plan.signature.arrays;
        let key = &arrays[sort.sources[0]];
        let len = state.count(&key.shape);
        let bits = match sort.bound {
            Some(bound) => i64::BITS - (state.sizes[bound].max(1) - 1).leading_zeros(),
            None => key.ty.width(),
        };
        let sorted: Vec<Column> = if len <= 1 || bits == 0 {
            state.take(sort.sources.iter().copied())?
        } else {
            let column =
                |&array: &ArrayId| Ok((arrays[array].ty, self.buffer(state.column(array)?)?));
            let columns = sort.sources.iter().map(column).collect::<Result<_>>()?;
            let buffers = self.planned.device.sort(&Sorting { columns, len, bits })?;
            let column = |(&array, buffer): (&ArrayId, D::Buffer)| {
                Column::on_device(arrays[array].ty, len as usize, Arc::new(buffer))
            };
            sort.results.iter().zip(buffers).map(column).collect()
        };
        sort.results.iter().zip(sorted).for_each(|(&id, column)| state.columns[id] = Some(column));
        Ok(())
    }

    fn raise_failure(&mut self) -> Result<()> {
        let is_due = std::mem::take(&mut self.may_have_failed);
        let Some(record) = self.failure.as_ref().filter(|_| is_due) else { return Ok(()) };
        let mut words = [0i64; FAILURE_WORDS];
        record.download(bytemuck::cast_slice_mut(&mut words))?;
        let [number, operands @ ..] = words;
        let Some(position) = (number as u32).checked_sub(1) else { return Ok(()) };
        let check = self.planned.checks.get(position as usize);
        Err(check.map_or_else(|| internal("an unknown check failed"), |c| c.error(&operands)))
    }
}

impl<D: Device> Call<'_, D> {
    fn pass(&mut self, pass: &Pass, state: &mut Environment) -> Result<()> {
        let (device, stage) = (&*self.planned.device, &self.planned.stages[pass.number]);
        let mut defaults = state.take(pass.defaults())?.into_iter();
        let mut written = Vec::with_capacity(pass.writes.len());
        for write in &pass.writes {
            written.push(self.create(write, write.default.and_then(|_| defaults.next()), state)?);
        }
        // Rows without points still have results, and a scatter with no room still has its checks.
        let is_empty = |shape: &[_]| state.count(shape) == 0;
        let writes_nothing = written.iter().all(|binding| matches!(binding, Binding::Empty));
        if is_empty(&pass.outer) || writes_nothing && pass.inner.as_deref().is_some_and(is_empty) {
            return Ok(());
        }
        let mut bindings: Vec<_> =
            pass.reads.iter().map(|read| self.bind(read, state)).collect::<Result<_>>()?;
        bindings.extend(written);
        if pass.sees_failures() && self.failure.is_none() {
            self.failure = Some(device.allocate_zeroed(8 * FAILURE_WORDS)?);
        }
        self.may_have_failed |= !pass.checks.is_empty();
        self.launches += 1;
        let sizes = &state.sizes;
        let first_axis = pass.outer.iter().chain(pass.inner.iter().flatten()).next();
        let failure = self.failure.as_ref().filter(|_| pass.sees_failures());
        let launch = Launch {
            pass,
            sizes,
            range: 0..first_axis.map_or(1, |&extent| sizes[extent] as u64),
            bindings,
            failure: failure.map(|record| (record, self.launches << 32 | stage.first_check)),
        };
        let class = device.classify(&launch);
        let mut kernels = stage.kernels.lock();
        let kernel = match kernels.iter().find(|(known, _)| *known == class) {
            Some((_, kernel)) => kernel.clone(),
            None => {
                let kernel = Arc::new(device.compile(pass, &class)?);
                kernels.push((class, kernel.clone()));
                kernel
            }
        };
        drop(kernels);
        device.launch(&kernel, &launch)
    }

    /// Defines a column for a pass to write, which starts as `default` if there is one.
    fn create(
        &self,
        operand: &Operand,
        default: Option<Column>,
        state: &mut Environment,
    ) -> Result<Binding<D::Buffer>> {
        let len = state.count(&operand.shape);
        let bytes = u128::from(len) * operand.ty.bytes() as u128;
        let (column, binding) = match isize::try_from(bytes) {
            Ok(0) => (Host::with_capacity(operand.ty, 0).into(), Binding::Empty),
            Ok(bytes) => {
                let buffer = match default {
                    Some(column) => self.own(column)?,
                    None => Arc::new(self.planned.device.allocate(bytes as usize)?),
                };
                let column = Column::on_device(operand.ty, len as usize, buffer.clone());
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

    /// Memory with the elements of `column` that nothing else holds: its own, or else a copy.
    fn own(&self, column: Column) -> Result<Arc<D::Buffer>> {
        let device = &*self.planned.device;
        column
            .into_buffer(device.place())
            .or_else(|shared| device.copy(&*self.buffer(&shared)?, shared.bytes()).map(Arc::new))
    }

    /// Brings a column that has elements to the device.
    fn buffer(&self, column: &Column) -> Result<Arc<D::Buffer>> {
        let device = &*self.planned.device;
        column.buffer(device.place(), |bytes| device.upload(bytes))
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
        Ok(Binding::Buffer { buffer: self.buffer(column)?, origin: 0 })
    }
}
