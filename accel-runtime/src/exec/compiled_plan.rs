//! Runs the calls of one plan, and keeps its compiled kernels from one call to the next.
//!
//! Each call steps through the plan with `control_flow`, which hands every kernel to `launch`.
//!
//! A *variant* is a version of a kernel that is specialised for a class of sizes. It is compiled
//! when a launch first needs it. To save time, the first call predicts the variants that it will
//! need and compiles them in parallel. Later calls of a straight-line plan submit all their
//! launches as one batch. Several threads may call the same plan at once.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use accel_ir::error::{Result, blame_snippet};
use accel_ir::{ArrayId, Capacities, Check, Flow, Product, Sizes, Work};
use accel_opt::kernel::{Kernel, Plan, Purpose, Step};
use accel_opt::partition::Split;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::control_flow::{is_straight_line, walk};
use super::launch::{Call, is_cancellable};
use super::partitioned::Session;
use super::{
    Device, DeviceGroup, DryRunStep, GemmShape, Launch, Request, Routine, SortKind, all_iterations,
    dry_run, log_words, output_files,
};
use crate::array::{Column, RawArray};
use crate::cache::Lru;
use crate::parallel;

/// The sizes that a pipeline uses, and the iterations that it should run.
type PipelineSizes = (Vec<i64>, Range<i64>);

/// The most kernels that are compiled in parallel.
const COMPILERS: usize = 16;

/// For how many sets of sizes a pipeline remembers its variant.
const PIPELINE_VARIANTS: usize = 64;

/// A plan for one device, with the kernels that have been compiled for it so far.
pub(super) struct CompiledPlan<D: Device> {
    pub device: Arc<D>,
    pub group: Arc<DeviceGroup<D>>,
    /// The same plan for each of the group's other devices in this process.
    pub others: Vec<CompiledPlan<D>>,
    pub plan: Arc<Plan>,
    /// The state of every kernel, including the fallbacks, indexed by [`Kernel::slot`].
    pub kernels: Vec<KernelState<D>>,
    /// The checks of all kernels, in the order in which a failure record numbers them.
    pub checks: Vec<Check>,
    /// The size of the log that follows a failure record. It is zero without a `dbg!`.
    pub log_words: usize,
    /// The columns of rank 0 that the host reads or returns, and that no kernel reads.
    pub host_scalars: FxHashSet<ArrayId>,
    pub replay: D::Replay,
    /// The `while` loops that ended after a few iterations on their last run, each identified by
    /// the result of its test.
    pub short_loops: Mutex<FxHashSet<ArrayId>>,
    /// Whether the host can queue the whole plan without reading a computed element.
    is_straight_line: bool,
    was_called: AtomicBool,
}

/// What a plan remembers about one kernel from call to call.
pub(super) struct KernelState<D: Device> {
    /// The position of the kernel's first check in [`CompiledPlan::checks`].
    pub first_check: u64,
    executables: Mutex<Vec<CachedExecutable<D>>>,
    /// The forms that partitioning needs. They are derived when the kernel is first partitioned.
    pub split: OnceLock<Box<Split>>,
    /// For a pipeline, the latest choices of the device, which take long to make.
    pipeline_variants: Mutex<Lru<PipelineSizes, PipelineChoice<D>>>,
}

/// What [`Device::choose_pipeline_variant`] returns.
type PipelineChoice<D> = Option<super::PipelineLaunches<<D as Device>::Variant>>;

/// Compiled code with its key: the kernel's derivation, its variant and whether it is cancellable.
type CachedExecutable<D> = ((usize, <D as Device>::Variant, bool), Arc<<D as Device>::Executable>);

/// One unit of work for [`CompiledPlan::compile_ahead`].
enum CompileJob<'p, D: Device> {
    Kernel(&'p Kernel, D::Variant),
    Sort(SortKind),
    DeviceLoops,
}

impl<D: Device> CompiledPlan<D> {
    /// Wraps a plan for one device. Nothing is compiled yet, and `others` is empty.
    pub fn new(device: &Arc<D>, group: &Arc<DeviceGroup<D>>, plan: &Arc<Plan>) -> Self {
        let mut checks = Vec::new();
        let mut kernels = Vec::new();
        for kernel in plan.work().into_iter().flat_map(Kernel::forms).chain(plan.fused_loops()) {
            let (executables, split) = Default::default();
            let pipeline_variants = Mutex::new(Lru::new(PIPELINE_VARIANTS));
            kernels.push(KernelState {
                first_check: checks.len() as u64,
                executables,
                split,
                pipeline_variants,
            });
            checks.extend(&kernel.checks);
        }
        let scalars = plan.signature.outputs.iter().filter(|port| port.shape.is_empty());
        let mut host_scalars: FxHashSet<_> =
            scalars.flat_map(|port| &port.columns).copied().collect();
        for step in &plan.body {
            step.each(&mut |step| match step {
                Step::Trim(trim) => _ = host_scalars.insert(trim.count),
                Step::Host(stmt) => host_scalars.extend(stmt.array()),
                _ => {}
            });
        }
        for array in plan.work().into_iter().flat_map(Kernel::reads) {
            host_scalars.remove(&array);
        }
        CompiledPlan {
            device: device.clone(),
            group: group.clone(),
            others: Vec::new(),
            plan: plan.clone(),
            kernels,
            log_words: log_words(&checks),
            checks,
            host_scalars,
            is_straight_line: is_straight_line(&plan.body),
            was_called: false.into(),
            replay: Default::default(),
            short_loops: Mutex::default(),
        }
    }

    /// The plan for the device of a member of the group, or `None` if the member is another rank.
    pub fn of_member(&self, session: Option<&Session<'_>>, member: usize) -> Option<&Self> {
        match (session, member) {
            (Some(session), _) => (session.rank() == member).then_some(self),
            (None, 0) => Some(self),
            (None, _) => self.others.get(member - 1),
        }
    }

    /// Returns the compiled code for a variant of a kernel, and compiles it on first use. `request`
    /// decides whether the code must be cancellable.
    pub fn executable(
        &self,
        kernel: &Kernel,
        variant: D::Variant,
        request: Request<'_>,
    ) -> Result<Arc<D::Executable>> {
        let key = (kernel.derivation, variant, is_cancellable(kernel, request));
        let mut executables = self.kernels[kernel.slot].executables.lock();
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

    /// As [`Device::choose_pipeline_variant`], but remembered.
    pub fn pipeline_variant(
        &self,
        kernel: &Kernel,
        sizes: &Sizes,
        iterations: Range<i64>,
    ) -> PipelineChoice<D> {
        let used = kernel.pipeline.as_ref()?.sizes.iter().map(|&size| sizes[size]);
        let (key, known) =
            ((used.collect(), iterations), &self.kernels[kernel.slot].pipeline_variants);
        if let Some(choice) = known.lock().get(&key) {
            return choice;
        }
        let choice = self.device.choose_pipeline_variant(kernel, sizes, &key.1);
        known.lock().insert(key, choice.clone());
        choice
    }

    /// Whether any fused kernel is better than its unfused fallback at these sizes.
    pub fn prefers_fused(&self, kernel: &Kernel, sizes: &Sizes) -> bool {
        match kernel.pipeline {
            Some(_) => self.pipeline_variant(kernel, sizes, 0..1).is_some(),
            None => self.device.prefers_fused(kernel, sizes),
        }
    }

    /// The variant of a launch on `device`. All the devices of a group share this one's choice for
    /// a pipeline, which must be [preferred](Self::prefers_fused).
    pub fn variant(&self, device: &D, launch: &Launch<'_, D::Buffer>) -> D::Variant {
        match self.pipeline_variant(launch.kernel, launch.sizes, 0..1) {
            Some(launches) => launches.variant,
            None => device.choose_variant(launch),
        }
    }

    /// Whether a product of these sizes should go to the device's library.
    pub fn prefers_library(&self, product: &Product, sizes: &Sizes) -> bool {
        GemmShape::of(product, sizes).is_some_and(|shape| self.device.prefers_library(&shape))
    }

    /// What the program may know of this member of its group.
    pub fn capacities(&self) -> Capacities {
        let own = self.device.capacities();
        if self.group.runs_kernels_whole() { own } else { Capacities { unsplit_memory: 0, ..own } }
    }

    /// Compiles in parallel the kernels that a call with these inputs would need. Kernels that the
    /// call might never need are skipped, unless `include_unlikely` is set.
    fn compile_ahead(
        &self,
        inputs: &[Arc<RawArray>],
        request: Request<'_>,
        include_unlikely: bool,
    ) -> Result<()> {
        let mut jobs = Vec::<CompileJob<'_, D>>::new();
        let mut replaced = FxHashSet::default();
        dry_run(&self.plan, inputs, &self.capacities(), &mut |reached| {
            let DryRunStep { step, state, is_uncertain, .. } = reached;
            let is_empty = |shape: &[_]| shape.iter().any(|&size| state.sizes[size] == 0);
            let job = match step {
                _ if is_uncertain && !include_unlikely => None,
                _ if reached.is_passed_over(|shape| self.device.prefers_library(shape)) => None,
                Step::Work(kernel) if replaced.contains(&kernel.slot) && !include_unlikely => None,
                Step::Control(control)
                    if let Some(kernel) = control.fused.as_deref()
                        && let iterations = all_iterations(control, &state.sizes)
                        && let Some(launches) =
                            self.pipeline_variant(kernel, &state.sizes, iterations) =>
                {
                    replaced.extend(super::replaced_kernels(control));
                    Some(CompileJob::Kernel(kernel, launches.variant))
                }
                Step::Work(kernel) => {
                    if let Purpose::RadixSort { key, .. } = kernel.purpose {
                        jobs.push(CompileJob::Sort(SortKind::produced(key, &kernel.element)));
                    }
                    let (device, sizes) = (&self.device, &state.sizes);
                    let suits = |kernel: &Kernel| self.prefers_fused(kernel, sizes);
                    let kernels =
                        kernel.kernels(sizes, suits, |kernel| device.longest_sum(kernel, sizes));
                    jobs.extend(kernels.into_iter().filter(|kernel| !is_empty(&kernel.outer)).map(
                        |kernel| {
                            CompileJob::Kernel(
                                kernel,
                                self.variant(device, &Launch::whole(kernel, &state.sizes)),
                            )
                        },
                    ));
                    return Ok(());
                }
                Step::Sort(sort) => {
                    Some(CompileJob::Sort(SortKind::of(sort, &self.plan.signature, &state.sizes)))
                }
                Step::Control(control) if control.is_loop() => (include_unlikely
                    || control.flow == Flow::While)
                    .then_some(CompileJob::DeviceLoops),
                _ => None,
            };
            jobs.extend(job);
            Ok(())
        })?;
        parallel::each(jobs.into_iter(), COMPILERS, |job| {
            let _entered = self.device.enter()?;
            match job {
                CompileJob::Kernel(kernel, variant) => {
                    self.executable(kernel, variant, request).map(drop)
                }
                CompileJob::Sort(kind) => self.device.compile_sort(&kind),
                CompileJob::DeviceLoops => {
                    self.device.loops().map_or(Ok(()), |loops| loops.compile_loops())
                }
            }
        })
    }

    /// Runs one call: steps through the plan, and then writes the results that go to files.
    fn run(
        &self,
        inputs: Vec<Arc<RawArray>>,
        request: Request<'_>,
        session: Option<&Session<'_>>,
    ) -> Result<Vec<RawArray>> {
        let _entered = self.device.enter()?;
        if session.is_none_or(|session| session.rank() == 0) {
            request.open()?;
        }
        let was_called = self.was_called.swap(true, Ordering::Relaxed);
        if !was_called && self.kernels.len() > 1 && self.group.runs_kernels_whole() {
            // Errors are ignored here: the call meets any that matter again, in program order.
            let _ = self.compile_ahead(&inputs, request, false);
        }
        let is_batch = was_called && self.is_straight_line && self.kernels.len() > 1;
        let queue = if is_batch { self.device.batch() } else { D::Queue::default() };
        let mut call = Call { request, session, ..Call::new(self, queue) };
        let mut results = walk(&self.plan, inputs, request, &mut call)?;
        call.end();
        if let Some(session) = session {
            let small = results.iter().filter(|array| self.group.splitting.is_small(array.count()));
            session.gather(small.flat_map(|array| &array.columns))?;
        }
        if !request.sinks.is_empty() {
            self.save(request, &mut results, session)?;
        }
        Ok(results)
    }

    /// Writes the results that go to files, and replaces the old files. Only rank 0 writes.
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
        output_files::save(request, results, self.device.exec_counters(), is_writer, &fetch)?;
        session.map_or(Ok(()), |session| session.agree("saved", None, 0).map(drop))?;
        if is_writer { output_files::commit(request) } else { Ok(()) }
    }
}

impl<D: Device> Routine for CompiledPlan<D> {
    fn call(&self, inputs: Vec<Arc<RawArray>>, request: Request<'_>) -> Result<Vec<RawArray>> {
        if self.group.world.is_none() {
            return self.run(inputs, request, None);
        }
        // A rank that has run other programs before may have planned this one differently, so the
        // ranks compare their kernels too.
        let sites = Vec::from_iter(
            self.plan.work().into_iter().map(|kernel| kernel.site().location.line()),
        );
        let call = (sites, request.fingerprint);
        self.group.with_session(self.device.exec_counters(), call, |session| {
            self.run(inputs, request, session)
        })
    }

    fn warm_up(&self, inputs: &[Arc<RawArray>]) -> Result<()> {
        self.compile_ahead(inputs, Request::default(), true)
    }
}
