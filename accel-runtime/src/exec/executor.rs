//! Prepares programs for a [`Device`], which is the first step of every computation.
//!
//! The [`Executor`] looks a traced program up in its plan cache, has the optimiser plan it on a
//! miss, and wraps the plan as a [`CompiledPlan`] for each of its devices. No kernel is compiled
//! yet.

use std::fmt;
use std::sync::Arc;

use accel_ir::Program;
use accel_ir::error::Result;
use accel_opt::kernel::Plan;

use super::compiled_plan::CompiledPlan;
use super::partitioned::{FingerprintedRoutine, fingerprint};
use super::plan_cache::PlanCache;
use super::{Device, DeviceGroup, Engine, Fence, PartitionLimits, Routine};
use crate::settings::Topic;

/// The [`Engine`] for one device, or for a [`DeviceGroup`] that this device leads in this process.
pub struct Executor<D> {
    /// The first device, which runs all the work that is not sharded.
    pub device: Arc<D>,
    pub(super) group: Arc<DeviceGroup<D>>,
    plan_cache: PlanCache,
}

impl<D: Device> fmt::Debug for Executor<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.group.world {
            Some(world) => {
                write!(f, "Rank {} of {} on {:?}", world.rank(), world.size(), self.device)
            }
            None if self.group.others.is_empty() => self.device.fmt(f),
            None => f.debug_list().entries(self.devices()).finish(),
        }
    }
}

impl<D: Device> Executor<D> {
    /// An executor for a single device.
    pub fn new(device: Arc<D>) -> Self {
        Executor::with_group(
            device,
            DeviceGroup::of_devices(Vec::new(), PartitionLimits::default()),
        )
    }

    /// An executor that shards large kernels between `device` and the rest of `group`.
    pub fn with_group(device: Arc<D>, group: DeviceGroup<D>) -> Self {
        Executor { device, group: Arc::new(group), plan_cache: PlanCache::default() }
    }

    /// The devices of the group that belong to this process.
    pub fn devices(&self) -> impl Iterator<Item = &Arc<D>> {
        [&self.device].into_iter().chain(&self.group.others)
    }

    fn routine(&self, plan: Plan) -> Arc<dyn Routine> {
        let plan = Arc::new(plan);
        self.device.log().say(Topic::Plan, format_args!("\n{plan}"));
        let plan_for = |device| CompiledPlan::new(device, &self.group, &plan);
        let mut first = plan_for(&self.device);
        first.others = self.group.others.iter().map(plan_for).collect();
        Arc::new(first)
    }
}

impl<D: Device> Engine for Executor<D> {
    fn prepare(&self, mut program: Program) -> Result<Arc<dyn Routine>> {
        program.choose_snippets(D::DIALECT);
        let program = accel_opt::check_arithmetic(program, self.device.arithmetic_checks())?;
        let hash = self.group.world.as_ref().map(|_| fingerprint(&program));
        let routine = self.plan_cache.prepare(program, D::COST_MODEL, |plan| self.routine(plan))?;
        Ok(match hash {
            Some(program) => {
                Arc::new(FingerprintedRoutine { routine, program, splitting: self.group.splitting })
            }
            None => routine,
        })
    }

    fn agree(&self, outcome: Result<()>) -> Result<()> {
        self.group.with_session(self.device.exec_counters(), "prepare", |_| outcome)
    }

    fn synchronize(&self) -> Result<()> {
        self.devices()
            .try_for_each(|device| device.enter().and_then(|_entered| device.synchronize()))
    }

    fn keeps_order(&self) -> bool {
        self.group.world.is_some()
    }

    fn fence(&self) -> Result<Fence> {
        let fences =
            self.devices().map(|device| device.enter().and_then(|_entered| device.fence()));
        let fences: Vec<Fence> = fences.collect::<Result<_>>()?;
        Ok(Box::new(|| fences.into_iter().try_for_each(|fence| fence())))
    }
}
