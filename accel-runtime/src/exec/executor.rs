//! Turns programs into plans for a [`Device`], and keeps their kernels from call to call.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use accel_ir::error::{Result, blame_snippet};
use accel_ir::{ArrayId, Check, Flow, Program, Type, Work};
use accel_opt::kernel::{Kernel, Plan, Step};
use accel_opt::partition::Split;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::call::{Call, is_cancellable};
use super::parts::{Compared, Session, fingerprint};
use super::reuse::Reuse;
use super::{
    Device, DeviceGroup, Engine, Fence, Launch, Request, Routine, Sighting, Splitting, saving,
    survey, walk,
};
use crate::array::{Column, RawArray};
use crate::parallel;
use crate::settings::Topic;

/// No more kernels than this are compiled at once.
const COMPILERS: usize = 16;

/// The engine of a device, or of a team that it leads in this process.
pub struct Executor<D> {
    /// What it runs on.
    pub device: Arc<D>,
    pub(super) team: Arc<DeviceGroup<D>>,
    reuse: Reuse,
}

impl<D: Device> fmt::Debug for Executor<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.team.world {
            Some(world) => {
                write!(f, "Rank {} of {} on {:?}", world.rank(), world.size(), self.device)
            }
            None if self.team.others.is_empty() => self.device.fmt(f),
            None => f.debug_list().entries(self.devices()).finish(),
        }
    }
}

impl<D: Device> Executor<D> {
    /// An engine that has planned nothing yet.
    pub fn new(device: Arc<D>) -> Self {
        Executor::with_group(device, DeviceGroup::of_devices(Vec::new(), Splitting::default()))
    }

    /// The same for a team.
    pub fn with_group(device: Arc<D>, team: DeviceGroup<D>) -> Self {
        Executor { device, team: Arc::new(team), reuse: Reuse::default() }
    }

    /// Its devices in this process.
    pub fn devices(&self) -> impl Iterator<Item = &Arc<D>> {
        [&self.device].into_iter().chain(&self.team.others)
    }

    fn routine(&self, plan: Plan) -> Arc<dyn Routine> {
        let plan = Arc::new(plan);
        self.device.log().say(Topic::Plan, format_args!("\n{plan}"));
        let others = self.team.others.iter().map(|device| self.planned(device, &plan)).collect();
        Arc::new(Planned { others, ..self.planned(&self.device, &plan) })
    }

    fn planned(&self, device: &Arc<D>, plan: &Arc<Plan>) -> Planned<D> {
        let mut checks = Vec::new();
        let mut stages = Vec::new();
        for kernel in plan.work().into_iter().flat_map(Kernel::forms) {
            let (executables, split) = Default::default();
            stages.push(Stage { first_check: checks.len() as u64, executables, split });
            checks.extend(&kernel.checks);
        }
        let scalars = plan.signature.outputs.iter().filter(|port| port.shape.is_empty());
        let mut answers: FxHashSet<_> = scalars.flat_map(|port| &port.columns).copied().collect();
        for step in &plan.body {
            step.each(&mut |step| match step {
                Step::Trim(trim) => _ = answers.insert(trim.count),
                Step::Host(stmt) => answers.extend(stmt.array()),
                _ => {}
            });
        }
        for array in plan.work().into_iter().flat_map(Kernel::reads) {
            answers.remove(&array);
        }
        Planned {
            device: device.clone(),
            team: self.team.clone(),
            others: Vec::new(),
            plan: plan.clone(),
            stages,
            checks,
            answers,
            is_straight: super::walk::is_straight(&plan.body, false),
            was_called: false.into(),
            replay: Default::default(),
            short_loops: Mutex::default(),
        }
    }
}

impl<D: Device> Engine for Executor<D> {
    fn prepare(&self, mut program: Program) -> Result<Arc<dyn Routine>> {
        program.choose_snippets(D::DIALECT);
        let hash = self.team.world.as_ref().map(|_| fingerprint(&program));
        let routine = self.reuse.prepare(program, D::COST_MODEL, |plan| self.routine(plan))?;
        Ok(match hash {
            Some(program) => {
                Arc::new(Compared { routine, program, splitting: self.team.splitting })
            }
            None => routine,
        })
    }

    fn agree(&self, outcome: Result<()>) -> Result<()> {
        self.team.with_session(self.device.tally(), "prepare", |_| outcome)
    }

    fn synchronize(&self) -> Result<()> {
        self.devices()
            .try_for_each(|device| device.enter().and_then(|_entered| device.synchronize()))
    }

    fn keeps_order(&self) -> bool {
        self.team.world.is_some()
    }

    fn fence(&self) -> Result<Fence> {
        let fences =
            self.devices().map(|device| device.enter().and_then(|_entered| device.fence()));
        let fences: Vec<Fence> = fences.collect::<Result<_>>()?;
        Ok(Box::new(|| fences.into_iter().try_for_each(|fence| fence())))
    }
}

pub(super) struct Planned<D: Device> {
    pub device: Arc<D>,
    pub team: Arc<DeviceGroup<D>>,
    /// The same for the team's other devices in this process.
    pub others: Vec<Planned<D>>,
    pub plan: Arc<Plan>,
    /// One for each pass and part.
    pub stages: Vec<Stage<D>>,
    /// The checks of all passes.
    pub checks: Vec<Check>,
    /// The columns of rank 0 that the host reads or returns, and no pass reads.
    pub answers: FxHashSet<ArrayId>,
    pub replay: D::Replay,
    /// The tests of the loops that last ended after a few rounds.
    pub short_loops: Mutex<FxHashSet<ArrayId>>,
    /// Whether the host needs no element before the end.
    is_straight: bool,
    was_called: AtomicBool,
}

/// What is kept about a pass from call to call.
pub(super) struct Stage<D: Device> {
    pub first_check: u64,
    executables: Mutex<Vec<Compiled<D>>>,
    /// Derived when it is first run in parts.
    pub split: OnceLock<Box<Split>>,
}

/// A kernel, after its variant, its class and whether it is cancellable.
type Compiled<D> = ((usize, <D as Device>::Variant, bool), Arc<<D as Device>::Executable>);

/// Something to compile.
enum Job<'p, D: Device> {
    Kernel(&'p Kernel, D::Variant),
    Sort(Vec<Type>),
    Loops,
}

impl<D: Device> Planned<D> {
    /// The kernel of a pass for a class, in a call that makes this request.
    pub fn executable(
        &self,
        kernel: &Kernel,
        variant: D::Variant,
        request: Request<'_>,
    ) -> Result<Arc<D::Executable>> {
        let key = (kernel.derivation, variant, is_cancellable(kernel, request));
        let mut executables = self.stages[kernel.slot].executables.lock();
        if let Some((_, executable)) = executables.iter().find(|(known, _)| *known == key) {
            return Ok(executable.clone());
        }
        accel_opt::kernel::check_stack(kernel)?;
        let blame = |error| match kernel.code.snippet_site() {
            Some(site) => blame_snippet(site, error),
            None => error,
        };
        let executable = Arc::new(self.device.compile(kernel, &key.1, key.2).map_err(blame)?);
        executables.push((key, executable.clone()));
        Ok(executable)
    }

    /// Compiles what a call would need, in parallel. What it might never need is left out, unless
    /// `is_thorough`.
    fn compile_ahead(
        &self,
        inputs: &[Arc<RawArray>],
        request: Request<'_>,
        is_thorough: bool,
    ) -> Result<()> {
        let mut jobs = Vec::<Job<'_, D>>::new();
        survey(&self.plan, inputs, &mut |Sighting { step, state, is_guess }| {
            let is_empty = |shape: &[_]| shape.iter().any(|&size| state.sizes[size] == 0);
            let job = match step {
                _ if is_guess && !is_thorough => None,
                Step::Work(kernel) => {
                    let (device, sizes) = (&self.device, &state.sizes);
                    let suits = |kernel: &Kernel| device.suits(kernel, sizes);
                    let passes =
                        kernel.kernels(sizes, suits, |kernel| device.longest_sum(kernel, sizes));
                    jobs.extend(passes.into_iter().filter(|kernel| !is_empty(&kernel.outer)).map(
                        |kernel| {
                            Job::Kernel(
                                kernel,
                                self.device.choose_variant(&Launch::whole(kernel, &state.sizes)),
                            )
                        },
                    ));
                    return Ok(());
                }
                Step::Sort(sort) => {
                    let arrays = &self.plan.signature.arrays;
                    Some(Job::Sort(sort.sources.iter().map(|&array| arrays[array].ty).collect()))
                }
                Step::Control(control) if control.is_loop() => {
                    (is_thorough || control.flow == Flow::While).then_some(Job::Loops)
                }
                _ => None,
            };
            jobs.extend(job);
            Ok(())
        })?;
        parallel::each(jobs.into_iter(), COMPILERS, |job| {
            let _entered = self.device.enter()?;
            match job {
                Job::Kernel(kernel, variant) => self.executable(kernel, variant, request).map(drop),
                Job::Sort(types) => self.device.compile_sort(&types),
                Job::Loops => self.device.loops().map_or(Ok(()), |loops| loops.compile_loops()),
            }
        })
    }
}

impl<D: Device> Planned<D> {
    fn run(
        &self,
        inputs: &[Arc<RawArray>],
        request: Request<'_>,
        session: Option<&Session<'_>>,
    ) -> Result<Vec<RawArray>> {
        let _entered = self.device.enter()?;
        if session.is_none_or(|session| session.rank() == 0) {
            request.open()?;
        }
        let was_called = self.was_called.swap(true, Ordering::Relaxed);
        if !was_called && self.stages.len() > 1 && self.team.is_plain() {
            // The call itself meets any error that matters, and in its turn.
            let _ = self.compile_ahead(inputs, request, false);
        }
        let is_batch = was_called && self.is_straight && self.stages.len() > 1;
        let queue = if is_batch { self.device.batch() } else { D::Queue::default() };
        let mut call = Call { request, session, ..Call::new(self, queue) };
        let mut results = walk(&self.plan, inputs, request, &mut call)?;
        call.end();
        if let Some(session) = session {
            let small = results.iter().filter(|array| self.team.splitting.is_small(array.count()));
            session.gather(small.flat_map(|array| &array.columns))?;
        }
        if !request.sinks.is_empty() {
            self.save(request, &mut results, session)?;
        }
        Ok(results)
    }

    /// Ends the files of a call. Of several ranks, the first writes them.
    fn save(
        &self,
        request: Request<'_>,
        results: &mut [RawArray],
        session: Option<&Session<'_>>,
    ) -> Result<()> {
        let is_writer = session.is_none_or(|session| session.rank() == 0);
        let fetch = |column: &Column, range| match session {
            Some(session) => Ok(session.fetch(&[(column, vec![vec![range]])])?.remove(0)),
            None => Ok(column.clone()),
        };
        saving::save(request, results, self.device.tally(), is_writer, &fetch)?;
        session.map_or(Ok(()), |session| session.agree("saved", None, 0).map(drop))?;
        if is_writer { saving::commit(request) } else { Ok(()) }
    }
}

impl<D: Device> Routine for Planned<D> {
    fn call(&self, inputs: &[Arc<RawArray>], request: Request<'_>) -> Result<Vec<RawArray>> {
        if self.team.world.is_none() {
            return self.run(inputs, request, None);
        }
        // A rank that has run other programs before may have planned this one differently.
        let sites = Vec::from_iter(
            self.plan.work().into_iter().map(|kernel| kernel.site().location.line()),
        );
        let call = (sites, request.fingerprint);
        self.team
            .with_session(self.device.tally(), call, |session| self.run(inputs, request, session))
    }

    fn warm_up(&self, inputs: &[Arc<RawArray>]) -> Result<()> {
        self.compile_ahead(inputs, Request::default(), true)
    }
}
