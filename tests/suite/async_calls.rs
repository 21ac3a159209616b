//! Tests asynchronous calls and streams. No test assumes that any work is quick or slow: a call
//! that must stay pending either is an endless loop or is blocked on a [`Gate`].

use std::cell::Cell;
use std::collections::HashSet;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Condvar, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread, ThreadId};

use accel::*;
use accel_core::lang::raw;
use accel_ir::Program;
use accel_ir::error::error;
use accel_runtime::array::RawArray;
use accel_runtime::exec::{Engine, Fence, Routine};

use crate::harness::{Machine, Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        results_and_errors_arrive,
        pending_results_are_inputs,
        pending_results_keep_their_structure,
        an_endless_loop_is_cancelled,
        an_endless_scalar_loop_is_cancelled,
        cancelling_reaches_consumers_but_not_producers,
        a_pending_result_is_a_future,
        a_panic_is_an_error,
        streams_keep_order_and_go_on_after_errors,
        dropping_a_stream_cancels_it,
        warming_up_runs_nothing,
    );
    tests!(suite.emulated: an_endless_stream_is_lazy_and_bounded);
    tests!(suite.plain:
        long_chains_run_ahead_of_the_device,
        long_chains_are_cancelled,
        a_late_fault_fails_the_call,
        blocked_calls_hold_up_no_others,
        warming_up_reaches_the_engine,
    );
}

type Number = Scalar<i64>;

/// Returns a negative argument unchanged, and loops for ever on any other.
fn spin(x: Acc<i64, Dim0>) -> Acc<i64, Dim0> {
    awhile(|x| x.ge(0), |x| (x + 1) % 7, x)
}

fn successor(on: &Backend) -> Prepared<Number, Number> {
    on.run1(|x: Acc<i64, Dim0>| x + 1).unwrap()
}

#[track_caller]
fn value(pending: &Pending<Number>) -> i64 {
    pending.wait().unwrap().item().unwrap()
}

#[track_caller]
fn assert_fails(pending: &Pending<Number>, kind: ErrorKind) {
    assert_eq!(pending.wait().unwrap_err().kind(), kind);
    assert_eq!(pending.status(), Status::Failed);
}

fn results_and_errors_arrive(on: &Target) {
    fn is_shared(_: &(impl Send + Sync + Unpin)) {}
    let total = on.run_async(iota(4).sum());
    is_shared(&total);
    assert_eq!((value(&total), total.status()), (6, Status::Complete));
    total.cancel();
    assert_eq!(value(&total), 6);
    assert_eq!(format!("{total:?}"), "Pending { status: Complete, .. }");

    let quotients = iota(2).map(|i| 6 / i).sum();
    let (failed, next) = (on.run_async(&quotients), successor(on));
    let after = next.call_async(next.call_async(&failed));
    let wanted = on.run(&quotients).unwrap_err().to_string();
    for outcome in [after.wait(), failed.wait(), next.call(&failed), next.call_async(failed).wait()]
    {
        assert_eq!(outcome.unwrap_err().to_string(), wanted);
    }
    assert_fails(&on.run_async(iota(unit(-1i64)).sum()), ErrorKind::Shape);
}

fn pending_results_are_inputs(on: &Target) {
    let step = on.run1(|a: Acc<i64, Dim0>, b: Acc<i64, Dim0>| (&b + 0, a + b)).unwrap();
    let pair = (0..9).fold(step.call_async((0, 1)), |pair, _| step.call_async(pair));
    let digits = on.run1(|a: Acc<i64, Dim0>, b: Acc<i64, Dim0>| a * 100 + b).unwrap();
    assert_eq!(digits.call(&pair).unwrap().item().unwrap(), 5589);
    pair.wait().unwrap();
    let three = Interpreter.run_async(iota(3).sum());
    let (left, both) = (digits.call_async((&three, 1)), digits.call_async((&three, &three)));
    let joined = digits.call_async((&left, &both));
    assert_eq!([&joined, &left, &both].map(value), [30403, 301, 303]);
}

fn pending_results_keep_their_structure(on: &Target) {
    type Numbers = Vec<Acc<i64, Dim0>>;
    let digits = |groups: Vec<Numbers>, last: Numbers| {
        let group = |xs: &Numbers| xs.iter().fold(unit(0i64), |n, x| n * 10 + x);
        groups.iter().chain([&last]).map(group).collect::<Numbers>()
    };
    let start = |xs: &[i64]| on.run_async(xs.iter().map(|&x| unit(x)).collect::<Numbers>());
    let (a, b) = (start(&[1, 2]), start(&[3, 4, 5]));
    let got = on.run1(digits).unwrap().call_async((vec![&a, &b], vec![6])).wait().unwrap();
    assert_eq!(got.iter().map(|x| x.item().unwrap()).collect::<Vec<_>>(), [12, 345, 6]);
    assert!(a.wait().is_ok() && b.wait().is_ok());
}

fn an_endless_loop_is_cancelled(on: &Target) {
    // A function of a `Vec` is traced by the worker, which shows that the call has started.
    let started = Arc::new(Barrier::new(2));
    let signal = started.clone();
    let spin_first = move |xs: Vec<Acc<i64, Dim0>>| {
        signal.wait();
        spin(xs[0].clone())
    };
    let endless = on.run1(spin_first).unwrap().call_async(vec![0]);
    started.wait();
    assert_eq!(value(&on.run_async(iota(4).sum())), 6);
    assert_eq!(endless.status(), Status::Pending);
    endless.cancel();
    assert_fails(&endless, ErrorKind::Cancelled);
    assert_eq!(on.eval(iota(4).sum()), [6]);
}

fn an_endless_scalar_loop_is_cancelled(on: &Target) {
    fn endless(x: Exp<i64>) -> Exp<i64> {
        while_(|x| x.ge(0), |x| (x + 1) % 7, x)
    }
    type Program = fn(Acc<i64, Dim1>) -> Acc<i64, Dim0>;
    let programs: [Program; 4] = [
        |xs| xs.map(endless).compute().sum(),
        |xs| xs.map(|x| for_(0, i64::MAX - x, |i, y| y * y + i, x)).sum(),
        |xs| xs.fold1(|a, b| endless(a + b)),
        |xs| afor(9, |_, xs: Acc<i64, Dim1>| xs.reverse(0).map(endless), xs).sum(),
    ];
    let xs = Vector::from_iter(0..if on.is_gpu { 1 << 20 } else { 300 });
    for program in programs {
        let function = on.run1(program).unwrap();
        // The first call compiles, so the second is well inside a kernel when it is cancelled.
        for pause in [300, 200] {
            let pending = function.call_async(&xs);
            thread::sleep(std::time::Duration::from_millis(pause));
            pending.cancel();
            assert_fails(&pending, ErrorKind::Cancelled);
        }
    }
    assert_eq!(on.eval(iota(4).sum()), [6]);
}

fn cancelling_reaches_consumers_but_not_producers(on: &Target) {
    let (endless, next) = (on.run_async(spin(unit(0i64))), successor(on));
    let (middle, beside) = (next.call_async(&endless), next.call_async(&endless));
    let add = on.run1(|a: Acc<i64, Dim0>, b: Acc<i64, Dim0>| a + b).unwrap();
    let last = add.call_async((&endless, &middle));
    middle.cancel();
    assert_fails(&last, ErrorKind::Cancelled);
    assert_eq!([endless.status(), beside.status()], [Status::Pending; 2]);
    endless.cancel();
    assert_fails(&beside, ErrorKind::Cancelled);
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

fn a_pending_result_is_a_future(on: &Target) {
    let seven =
        block_on(async { successor(on).call_async(on.run_async(iota(4).sum()).await?).await });
    assert_eq!(seven.unwrap().item().unwrap(), 7);

    // Only the waker of the latest poll counts.
    let endless = on.run_async(spin(unit(0i64)));
    let mut after = successor(on).call_async(&endless);
    assert!(pin!(&mut after).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    let outcome = block_on(std::future::poll_fn(|context| {
        let polled = pin!(&mut after).poll(context);
        endless.cancel();
        polled
    }));
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Cancelled);
}

fn a_panic_is_an_error(on: &Target) {
    let first = |xs: Vec<Acc<i64, Dim0>>| match xs.first() {
        Some(x) => x + 0,
        // Unlike `panic!`, this prints nothing.
        None => std::panic::resume_unwind(Box::new("no arrays")),
    };
    let first = on.run1(first).unwrap();
    let after = successor(on).call_async(first.call_async(Vec::<i64>::new()));
    assert_eq!(after.wait().unwrap_err().to_string(), "an asynchronous call panicked: no arrays");
    assert_eq!(value(&first.call_async(vec![5])), 5);
}

fn streams_keep_order_and_go_on_after_errors(on: &Target) {
    let divide = on.run1(|xs: Acc<i64, Dim1>| xs.map(|x| 600 / x)).unwrap();
    let inputs: Vec<_> = (-5..15i64).map(|k| Vector::from(vec![k; (k + 5) as usize])).collect();
    let mut stream = divide.stream(&inputs);
    for (done, input) in inputs.iter().enumerate() {
        assert_eq!(stream.size_hint(), (20 - done, Some(20 - done)));
        let got = stream.next().unwrap();
        assert!(got.iter().all(|ys| raw(ys).columns[0].on_host().is_some()));
        let read = |ys: Result<Vector<i64>>| ys.and_then(|ys| ys.to_vec()).map_err(|e| e.kind());
        assert_eq!(read(got), read(divide.call(input)));
    }
    assert!(stream.next().is_none() && divide.stream(&inputs[..0]).next().is_none());
}

fn dropping_a_stream_cancels_it(on: &Target) {
    let spin = on.run1(spin).unwrap();
    let first = spin.call_async(-1);
    assert_eq!(value(&first), -1);
    let endless = spin.call_async(0);
    let mut stream = spin.stream(std::iter::once(&first).chain(std::iter::repeat(&endless)));
    assert_eq!(stream.next().unwrap().unwrap().item().unwrap(), -1);
    drop(stream);
    endless.cancel();
    assert_fails(&endless, ErrorKind::Cancelled);
    assert_eq!(spin.stream([-1, 0, 1, 2, 3]).next().unwrap().unwrap().item().unwrap(), -1);
}

fn warming_up_runs_nothing(on: &Target) {
    let spin = on.run1(spin).unwrap();
    spin.warm_up(0).unwrap();
    assert_eq!(spin.call(-3).unwrap().item().unwrap(), -3);
}

fn an_endless_stream_is_lazy_and_bounded(machine: &Machine) {
    let double = machine.backend().unwrap().run1(|xs: Acc<i64, Dim1>| xs * 2).unwrap();
    let taken = Cell::new(0);
    let inputs = (0..).map(|k| Vector::from(vec![k; 1000])).inspect(|_| taken.set(taken.get() + 1));
    let stream = double.stream(inputs);
    assert_eq!(taken.get(), 0);
    for (k, ys) in (0..100).zip(stream) {
        assert_eq!(ys.unwrap().get([999]).unwrap(), 2 * k);
        assert!(taken.get() <= k + 4);
    }
    assert!(machine.0.counts().peak_bytes <= 16 * 8000, "{:?}", machine.0.counts());
}

#[derive(Debug, Default)]
struct Gate(Mutex<bool>, Condvar);

impl Gate {
    fn open(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_all();
    }

    fn wait(&self) {
        drop(self.1.wait_while(self.0.lock().unwrap(), |is_open| !*is_open));
    }
}

/// The state of a mock device. It computes with the interpreter, but starts and finishes calls only
/// when the test opens its gates.
#[derive(Debug, Default)]
struct Held {
    start: Gate,
    finish: Gate,
    is_faulty: AtomicBool,
    warmed_inputs: AtomicUsize,
    threads: Mutex<HashSet<ThreadId>>,
}

#[derive(Debug)]
struct HeldEngine(Arc<Held>);
struct HeldRoutine(Arc<Held>, Arc<dyn Routine>);

fn held() -> (Arc<Held>, Backend) {
    let held = Arc::<Held>::default();
    (held.clone(), accel::__rt::from_engine(Arc::new(HeldEngine(held))))
}

impl Engine for HeldEngine {
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>> {
        Ok(Arc::new(HeldRoutine(self.0.clone(), accel_interp::Interpreter.prepare(program)?)))
    }

    fn synchronize(&self) -> Result<()> {
        self.fence()?()
    }

    fn fence(&self) -> Result<Fence> {
        let held = self.0.clone();
        Ok(Box::new(move || {
            held.threads.lock().unwrap().insert(thread::current().id());
            held.finish.wait();
            match held.is_faulty.load(Ordering::Relaxed) {
                true => Err(error(ErrorKind::Device, "the device faulted")),
                false => Ok(()),
            }
        }))
    }
}

impl Routine for HeldRoutine {
    fn call(
        &self,
        inputs: Vec<Arc<RawArray>>,
        request: accel_runtime::exec::Request<'_>,
    ) -> Result<Vec<RawArray>> {
        self.0.threads.lock().unwrap().insert(thread::current().id());
        self.0.start.wait();
        self.1.call(inputs, request)
    }

    fn warm_up(&self, inputs: &[Arc<RawArray>]) -> Result<()> {
        self.0.warmed_inputs.store(inputs.len(), Ordering::Relaxed);
        Ok(())
    }
}

fn long_chains_run_ahead_of_the_device() {
    let (device, on) = held();
    let next = successor(&on);
    let last = (1..10_000).fold(next.call_async(0), |x, _| next.call_async(x));
    device.start.open();
    assert_eq!(next.call(&last).unwrap().item().unwrap(), 10_001);
    // The call has already been queued on the device, so cancelling it has no effect.
    last.cancel();
    assert_eq!(last.status(), Status::Pending);
    device.finish.open();
    assert_eq!(value(&last), 10_000);
    assert!(device.threads.lock().unwrap().len() <= 4);
}

fn long_chains_are_cancelled() {
    let next = successor(&Interpreter.into());
    let endless = Interpreter.run_async(spin(unit(0i64)));
    let last = (0..100_000).fold(next.call_async(&endless), |x, _| next.call_async(x));
    endless.cancel();
    assert_fails(&last, ErrorKind::Cancelled);
}

fn a_late_fault_fails_the_call() {
    let (device, on) = held();
    device.is_faulty.store(true, Ordering::Relaxed);
    device.start.open();
    device.finish.open();
    let faulted = on.run_async(iota(4).sum());
    assert_fails(&faulted, ErrorKind::Device);
    assert_fails(&successor(&Interpreter.into()).call_async(faulted), ErrorKind::Device);
}

fn blocked_calls_hold_up_no_others() {
    let (device, on) = held();
    let next = successor(&on);
    let blocked: Vec<_> = (0..24).map(|k| next.call_async(k)).collect();
    assert_eq!(value(&Interpreter.run_async(iota(4).sum())), 6);
    device.start.open();
    device.finish.open();
    assert!(blocked.iter().map(value).eq(1..=24));
}

fn warming_up_reaches_the_engine() {
    let (device, on) = held();
    let captured = Vector::from(vec![1i64, 2]);
    let add = on.run1(move |xs: Vec<Acc<i64, Dim1>>| &xs[0] + use_(&captured)).unwrap();
    add.warm_up(vec![Interpreter.run_async(iota(2))]).unwrap();
    assert_eq!(device.warmed_inputs.load(Ordering::Relaxed), 2);
}
