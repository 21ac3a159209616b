//! Tracks an asynchronous call, without its Rust types. A call waits for its inputs, runs on a
//! thread of the pool, is queued on the device, and ends.
//!
//! Two rules hold throughout. Chains of dependent calls are followed by loops, never by recursion,
//! so that a long chain cannot overflow the stack. And a call drops its inputs and its back end
//! before it reports that it has ended.

use std::fmt;
use std::mem::{replace, take};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use accel_ir::error::{Error, ErrorKind, Result, error, internal};
use parking_lot::{Condvar, Mutex};

use super::fences::FenceQueue;
use super::thread_pool;
use crate::exec::{CallMonitor, Engine, Fence, Inputs, Progress, Results, cancelled};

/// A handle to the future results of a call. The results live as long as any handle does.
#[derive(Clone)]
pub struct Promise {
    task: Arc<Task>,
    /// Kept outside the task, because a worker still holds the task for a moment after it has
    /// ended, and must not keep the results alive.
    results: Arc<OnceLock<Results>>,
}

/// The results of a call that has passed all its checks, though the device may still be computing
/// them.
pub struct Queued {
    results: Results,
    /// The fence to wait for, or `None` if the device has finished.
    fence: Option<(FenceQueue, Fence)>,
}

impl fmt::Debug for Queued {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queued").field("results", &self.results).finish_non_exhaustive()
    }
}

impl Queued {
    /// Results that will be complete once `engine` has finished the work queued so far.
    pub fn on(engine: &Arc<dyn Engine>, results: Results) -> Result<Queued> {
        Ok(Queued { results, fence: Some((FenceQueue::of(engine), engine.fence()?)) })
    }

    /// Results that the device has finished.
    pub fn complete(results: Results) -> Queued {
        Queued { results, fence: None }
    }
}

struct Task {
    watch: Arc<CallMonitor>,
    state: Mutex<State>,
    advanced: Condvar,
}

struct State {
    stage: Stage,
    /// The calls that wait for this one to be queued.
    dependents: Vec<Arc<Task>>,
    waker: Option<Waker>,
}

enum Stage {
    /// The call needs `missing` more inputs, and then a thread.
    Waiting {
        call: PendingCall,
        missing: usize,
    },
    /// A thread has taken the call, to run it or to fail it, and will set the next stage.
    Taken,
    Queued,
    Ended(Result<()>),
}

type Body = Box<dyn FnOnce(Inputs, &Arc<CallMonitor>) -> Result<Queued> + Send>;

struct PendingCall {
    inputs: Inputs,
    body: Body,
    results: Arc<OnceLock<Results>>,
}

impl Promise {
    fn new(stage: Stage, results: Arc<OnceLock<Results>>) -> Promise {
        let state = Mutex::new(State { stage, dependents: Vec::new(), waker: None });
        let task = Task { watch: Arc::default(), state, advanced: Condvar::new() };
        Promise { task: Arc::new(task), results }
    }

    /// A call that has failed before it began.
    pub fn failed(why: Error) -> Promise {
        Promise::new(Stage::Ended(Err(why)), Arc::default())
    }

    /// Runs `body` on a worker, as soon as every call among `inputs` is queued.
    pub fn start(
        inputs: Inputs,
        body: impl FnOnce(Inputs, &Arc<CallMonitor>) -> Result<Queued> + Send + 'static,
    ) -> Promise {
        let sources: Vec<_> = inputs
            .placeholders
            .iter()
            .map(|placeholder| placeholder.promise.task.clone())
            .collect();
        let results = Arc::<OnceLock<_>>::default();
        let call = PendingCall { inputs, body: Box::new(body), results: results.clone() };
        // The extra count keeps the call from starting before it is registered with all its
        // sources.
        let promise = Promise::new(Stage::Waiting { call, missing: sources.len() + 1 }, results);
        let (task, mut present) = (&promise.task, 1);
        for source in sources {
            let mut state = source.state.lock();
            match state.queued() {
                None => state.dependents.push(task.clone()),
                Some(Ok(())) => present += 1,
                Some(Err(why)) => {
                    drop(state);
                    fail_unstarted(vec![task.clone()], &why);
                    return promise;
                }
            }
        }
        if task.inputs_arrived(present) {
            submit(task.clone());
        }
        promise
    }

    /// Returns the outcome if the call has ended. Otherwise `waker` is woken when it ends.
    pub fn outcome(&self, waker: Option<&Waker>) -> Option<Result<()>> {
        // A waker is foreign code, so it is cloned and dropped with no lock held.
        let mut waker = waker.cloned();
        let mut state = self.task.state.lock();
        let outcome = state.ended();
        if outcome.is_none() && waker.is_some() {
            std::mem::swap(&mut state.waker, &mut waker);
        }
        outcome
    }

    /// Waits until the device has finished.
    pub fn wait(&self) -> Result<Results> {
        self.wait_until(State::ended)
    }

    fn wait_until(&self, reached: fn(&State) -> Option<Result<()>>) -> Result<Results> {
        let mut state = self.task.state.lock();
        self.task.advanced.wait_while(&mut state, |state| reached(state).is_none());
        reached(&state).transpose()?;
        drop(state);
        self.results.get().cloned().ok_or_else(|| internal("a call ended without results"))
    }

    /// If `engine` needs its calls in order, waits until this call is queued or has failed.
    pub fn in_order(self, engine: &dyn Engine) -> Promise {
        if engine.keeps_order() {
            let _ = self.wait_until(State::queued);
        }
        self
    }

    /// How far the call has come.
    pub fn progress(&self) -> Progress {
        *self.task.watch.progress.lock()
    }

    /// Stops the call, and the calls that wait for its results.
    pub fn cancel(&self) {
        self.task.watch.cancel();
        fail_unstarted(vec![self.task.clone()], &cancelled());
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").finish_non_exhaustive()
    }
}

/// Replaces each placeholder in `inputs` by the results of its call, once that call is queued.
pub fn resolve(inputs: &mut Inputs) -> Result<()> {
    let (mut more_items, mut more_lengths) = (0, 0);
    for placeholder in take(&mut inputs.placeholders) {
        let Results { items, lengths, .. } = placeholder.promise.wait_until(State::queued)?;
        let (item, length) = (placeholder.item + more_items, placeholder.length + more_lengths);
        more_items += items.len();
        more_lengths += lengths.len();
        inputs.items.splice(item..item, items.into_iter().map(Arc::new));
        (length..).zip(lengths).for_each(|(at, len)| inputs.lengths.insert(at, len));
    }
    Ok(())
}

impl State {
    fn ended(&self) -> Option<Result<()>> {
        match &self.stage {
            Stage::Ended(outcome) => Some(outcome.clone()),
            _ => None,
        }
    }

    fn queued(&self) -> Option<Result<()>> {
        match self.stage {
            Stage::Queued => Some(Ok(())),
            _ => self.ended(),
        }
    }
}

impl Task {
    /// Notes that `count` inputs have arrived, and returns whether they were the last.
    fn inputs_arrived(&self, count: usize) -> bool {
        let Stage::Waiting { missing, .. } = &mut self.state.lock().stage else { return false };
        *missing -= count;
        *missing == 0
    }

    /// Takes the waiting call. Only the first caller gets it.
    fn take_call(&self) -> Option<PendingCall> {
        let mut state = self.state.lock();
        match replace(&mut state.stage, Stage::Taken) {
            Stage::Waiting { call, .. } => Some(call),
            other => {
                state.stage = other;
                None
            }
        }
    }

    /// Moves to the stage `Queued` or `Ended`, and returns the calls that were waiting for this
    /// one.
    fn advance(&self, stage: Stage) -> Vec<Arc<Task>> {
        let mut state = self.state.lock();
        let waker = state.waker.take_if(|_| matches!(stage, Stage::Ended(_)));
        state.stage = stage;
        let dependents = take(&mut state.dependents);
        drop(state);
        self.advanced.notify_all();
        if let Some(waker) = waker {
            // A waker that panics must not strand the calls that depend on this one.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
        dependents
    }

    /// Runs the call, and returns the dependent calls that can start now.
    fn run(self: Arc<Task>) -> Vec<Arc<Task>> {
        let Some(PendingCall { mut inputs, body, results }) = self.take_call() else {
            return Vec::new();
        };
        let watch = &self.watch;
        let outcome = catch_panic(move || {
            resolve(&mut inputs)?;
            let queued = body(inputs, watch)?;
            results.get_or_init(|| queued.results);
            Ok(queued.fence)
        });
        let mut dependents = match outcome {
            Ok(None) => self.advance(Stage::Ended(Ok(()))),
            Ok(Some((queue, fence))) => {
                let dependents = self.advance(Stage::Queued);
                queue.push(Box::new(move || drop(self.advance(Stage::Ended(catch_panic(fence))))));
                dependents
            }
            Err(why) => {
                fail_unstarted(self.advance(Stage::Ended(Err(why.clone()))), &why);
                Vec::new()
            }
        };
        dependents.retain(|dependent| dependent.inputs_arrived(1));
        dependents
    }
}

fn submit(task: Arc<Task>) {
    thread_pool::submit(Box::new(move |thread| {
        if let Err(why) = thread {
            return fail_unstarted(vec![task], &why);
        }
        // A chain of calls stays on this thread. Only where it forks do calls go to other threads.
        let mut next = Some(task);
        while let Some(task) = next {
            let mut ready = task.run().into_iter();
            next = ready.next();
            ready.for_each(submit);
        }
    }));
}

/// Fails those of `tasks` that have not started, and all that depend on them.
fn fail_unstarted(mut tasks: Vec<Arc<Task>>, why: &Error) {
    while let Some(task) = tasks.pop() {
        if let Some(call) = task.take_call() {
            // The call may hold the last reference to a user's function, whose `Drop` may panic.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(call)));
            tasks.extend(task.advance(Stage::Ended(Err(why.clone()))));
        }
    }
}

/// Turns a panic into an error, so that it reaches the threads that wait for the call.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(error(ErrorKind::Internal, format!("an asynchronous call panicked: {text}")))
    })
}
