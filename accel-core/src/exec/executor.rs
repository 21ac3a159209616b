//! Runs plans on a [`Device`]: sizes, buffer lifetimes, the choice of kernels, and failures.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Binding, Device, Engine, Environment, FAILURE_WORDS, Launch, Routine};
use crate::array::{Buffer, Column, Host, RawArray};
use crate::error::{ErrorKind, Result, error, internal};
use crate::ir::{Check, Program};
use crate::plan::{Operand, Pass, Plan, Step};
use crate::settings::Topic;
use crate::text;

/// The engine of a device.
pub struct Executor<D>(pub Arc<D>);

impl<D: Device> fmt::Debug for Executor<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<D: Device> Engine for Executor<D> {
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>> {
        let plan = Plan::new(program)?;
        self.0.log().say(Topic::Plan, format_args!("\n{plan}"));
        let mut checks = Vec::new();
        let mut stages = Vec::new();
        for pass in plan.passes() {
            stages.push(Stage { first_check: checks.len() as u32, kernels: Mutex::default() });
            checks.extend(&pass.checks);
        }
        Ok(Arc::new(Planned { device: self.0.clone(), plan, stages, checks }))
    }

    fn synchronize(&self) -> Result<()> {
        let _entered = self.0.enter()?;
        self.0.synchronize()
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
    first_check: u32,
    kernels: Mutex<Vec<Compiled<D>>>,
}

type Compiled<D> = (<D as Device>::Class, Arc<<D as Device>::Kernel>);

impl<D: Device> Routine for Planned<D> {
    fn call(&self, inputs: &[Arc<RawArray>]) -> Result<Vec<RawArray>> {
        let _entered = self.device.enter()?;
        let state = Environment::new(&self.plan.signature, inputs);
        let mut call = Call { planned: self, state, failure: None };
        let mut stages = self.stages.iter();
        for step in &self.plan.steps {
            match step {
                Step::Host(stmt) => {
                    // After a failed check, a computed size would be nonsense.
                    if stmt.array().is_some() {
                        call.raise_failure()?;
                    }
                    call.state.run(stmt)?;
                }
                Step::Pass(pass) => {
                    let stage = stages.next().ok_or_else(|| internal("a pass has no stage"))?;
                    call.pass(pass, stage).map_err(|error| match pass.sites.last() {
                        Some(site) if error.kind() == ErrorKind::OutOfMemory => {
                            site.blame(error.kind(), &error)
                        }
                        _ => error,
                    })?;
                }
                Step::Free(array) => call.state.columns[*array] = None,
            }
        }
        call.raise_failure()?;
        call.state.outputs(&self.plan.signature)
    }
}

struct Call<'a, D: Device> {
    planned: &'a Planned<D>,
    state: Environment,
    /// The failure record, while kernels that may write it have not been waited for.
    failure: Option<D::Buffer>,
}

impl<D: Device> Call<'_, D> {
    fn pass(&mut self, pass: &Pass, stage: &Stage<D>) -> Result<()> {
        let device = &*self.planned.device;
        let written: Vec<_> = pass.writes.iter().map(|w| self.create(w)).collect::<Result<_>>()?;
        if written.iter().all(|binding| matches!(binding, Binding::Empty)) {
            return Ok(());
        }
        let mut bindings: Vec<_> =
            pass.reads.iter().map(|r| self.bind(r)).collect::<Result<_>>()?;
        bindings.extend(written);
        if !pass.checks.is_empty() && self.failure.is_none() {
            self.failure = Some(device.allocate_zeroed(8 * FAILURE_WORDS)?);
        }
        let sizes = &self.state.sizes;
        let first_axis = pass.outer.iter().chain(pass.inner.iter().flatten()).next();
        let failure = self.failure.as_ref().filter(|_| !pass.checks.is_empty());
        let launch = Launch {
            pass,
            sizes,
            range: 0..first_axis.map_or(1, |&extent| sizes[extent] as u64),
            bindings,
            failure: failure.map(|record| (record, stage.first_check)),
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

    /// Defines a column for a pass to write.
    fn create(&mut self, operand: &Operand) -> Result<Binding<D::Buffer>> {
        let len: u128 = operand.shape.iter().map(|&size| self.state.sizes[size] as u128).product();
        let bytes = len * operand.ty.bytes() as u128;
        let (column, binding) = match isize::try_from(bytes) {
            Ok(0) => (Host::with_capacity(operand.ty, 0).into(), Binding::Empty),
            Ok(bytes) => {
                let buffer = Arc::new(self.planned.device.allocate(bytes as usize)?);
                let column = Column::on_device(operand.ty, len as usize, buffer.clone());
                (column, Binding::Buffer { buffer, origin: 0 })
            }
            Err(_) => {
                let what = format!("cannot allocate {}", text::bytes(bytes));
                return Err(error(ErrorKind::OutOfMemory, what));
            }
        };
        self.state.columns[operand.array] = Some(column);
        Ok(binding)
    }

    /// Brings a column to the device for a pass to read.
    fn bind(&self, operand: &Operand) -> Result<Binding<D::Buffer>> {
        let (device, column) = (&*self.planned.device, self.state.column(operand.array)?);
        if operand.is_scalar_input
            && let Some(bits) = column.on_host().and_then(|host| host.get(0))
        {
            return Ok(Binding::Value(bits));
        }
        if column.bytes() == 0 {
            return Ok(Binding::Empty);
        }
        let buffer = column.buffer(device.place(), |bytes| device.upload(bytes))?;
        Ok(Binding::Buffer { buffer, origin: 0 })
    }

    /// Waits for the kernels that can fail, and reports a check that did.
    fn raise_failure(&mut self) -> Result<()> {
        let Some(record) = self.failure.take() else { return Ok(()) };
        let mut words = [0i64; FAILURE_WORDS];
        record.download(bytemuck::cast_slice_mut(&mut words))?;
        let [number, operands @ ..] = words;
        if number == 0 {
            return Ok(());
        }
        let check = self.planned.checks.get((number as usize).wrapping_sub(1));
        Err(check
            .map_or_else(|| internal("an unknown check failed"), |check| check.error(&operands)))
    }
}
