//! Turns programs into plans for a [`Device`], and keeps their kernels from call to call.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::call::Call;
use super::reuse::Reuse;
use super::{Device, Engine, Fence, Launch, Routine, Sighting, survey, walk};
use crate::array::RawArray;
use crate::error::{Result, blame_snippet};
use crate::ir::{ArrayId, Check, Flow, Program, Type, Work};
use crate::parallel;
use crate::plan::{Pass, Plan, Step};
use crate::settings::Topic;

/// No more kernels than this are compiled at once.
const COMPILERS: usize = 16;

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
        let plan = Plan::with(program, D::ARITHMETIC)?;
        self.device.log().say(Topic::Plan, format_args!("\n{plan}"));
        let mut checks = Vec::new();
        let mut stages = Vec::new();
        for pass in plan.work().into_iter().flat_map(|pass| [pass].into_iter().chain(&pass.parts)) {
            stages.push(Stage { first_check: checks.len() as u64, kernels: Mutex::default() });
            checks.extend(&pass.checks);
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
        for array in plan.work().into_iter().flat_map(Pass::reads) {
            answers.remove(&array);
        }
        let (device, was_called, replay) = (self.device.clone(), false.into(), Default::default());
        let is_straight = super::walk::is_straight(&plan.body, false);
        Ok(Arc::new(Planned {
            device,
            plan,
            stages,
            checks,
            answers,
            is_straight,
            was_called,
            replay,
            short_loops: Mutex::default(),
        }))
    }
}

impl<D: Device> Engine for Executor<D> {
    fn prepare(&self, mut program: Program) -> Result<Arc<dyn Routine>> {
        program.choose_snippets(D::DIALECT);
        self.reuse.prepare(program, D::ARITHMETIC, |program| self.plan(program))
    }

    fn synchronize(&self) -> Result<()> {
        let _entered = self.device.enter()?;
        self.device.synchronize()
    }

    fn fence(&self) -> Result<Fence> {
        let _entered = self.device.enter()?;
        self.device.fence()
    }
}

pub(super) struct Planned<D: Device> {
    pub device: Arc<D>,
    pub plan: Plan,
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
    kernels: Mutex<Vec<Compiled<D>>>,
}

type Compiled<D> = (<D as Device>::Class, Arc<<D as Device>::Kernel>);

/// Something to compile.
enum Job<'p, D: Device> {
    Pass(&'p Pass, D::Class),
    Sort(Vec<Type>),
    Loops,
}

impl<D: Device> Planned<D> {
    /// The kernel of a pass for a class.
    pub fn kernel(&self, pass: &Pass, class: D::Class) -> Result<Arc<D::Kernel>> {
        let mut kernels = self.stages[pass.slot].kernels.lock();
        if let Some((_, kernel)) = kernels.iter().find(|(known, _)| *known == class) {
            return Ok(kernel.clone());
        }
        let blame = |error| match pass.code.snippet_site() {
            Some(site) => blame_snippet(site, error),
            None => error,
        };
        let kernel = Arc::new(self.device.compile(pass, &class).map_err(blame)?);
        kernels.push((class, kernel.clone()));
        Ok(kernel)
    }

    /// Compiles what a call would need, in parallel. What it might never need is left out, unless
    /// `is_thorough`.
    fn compile_ahead(&self, inputs: &[Arc<RawArray>], is_thorough: bool) -> Result<()> {
        let mut jobs = Vec::<Job<'_, D>>::new();
        survey(&self.plan, inputs, &mut |Sighting { step, state, is_guess }| {
            let is_empty = |shape: &[_]| shape.iter().any(|&size| state.sizes[size] == 0);
            let job = match step {
                _ if is_guess && !is_thorough => None,
                Step::Work(pass) => {
                    let passes = pass.chosen(|pass| self.device.suits(pass, &state.sizes));
                    jobs.extend(passes.iter().filter(|pass| !is_empty(&pass.outer)).map(|pass| {
                        Job::Pass(pass, self.device.classify(&Launch::whole(pass, &state.sizes)))
                    }));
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
                Job::Pass(pass, class) => self.kernel(pass, class).map(drop),
                Job::Sort(types) => self.device.compile_sort(&types),
                Job::Loops => self.device.loops().map_or(Ok(()), |loops| loops.compile_loops()),
            }
        })
    }
}

impl<D: Device> Routine for Planned<D> {
    fn call(&self, inputs: &[Arc<RawArray>], cancel: Option<&AtomicBool>) -> Result<Vec<RawArray>> {
        let _entered = self.device.enter()?;
        let was_called = self.was_called.swap(true, Ordering::Relaxed);
        if !was_called && self.stages.len() > 1 {
            // The call itself meets any error that matters, and in its turn.
            let _ = self.compile_ahead(inputs, false);
        }
        let is_batch = was_called && self.is_straight && self.stages.len() > 1;
        let queue = if is_batch { self.device.batch() } else { D::Queue::default() };
        let mut call = Call::new(self, queue);
        let results = walk(&self.plan, inputs, cancel, &mut call)?;
        if let Some((records, record)) = self.device.records().zip(call.failure) {
            records.recycle_record(record);
        }
        Ok(results)
    }

    fn warm_up(&self, inputs: &[Arc<RawArray>]) -> Result<()> {
        self.compile_ahead(inputs, true)
    }
}
