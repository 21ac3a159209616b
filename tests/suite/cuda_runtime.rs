//! Tests the CUDA runtime's transfers, launches and lifetimes. The emulated driver checks contexts,
//! handles and leaks in every test, and these tests also read its counters.

use std::sync::Arc;

use accel::*;
use accel_runtime::array::Buffer;
use accel_runtime::exec::{Binding, Device, Environment, Launch};
use accel_trace::lower;

use crate::arrays::counting;
use crate::harness::{Machine, Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.emulated:
        data_moves_once,
        scalar_inputs_are_passed_by_value,
        a_fold_is_one_launch,
        modules_are_linked_per_context_and_unloaded,
        intermediates_are_freed_after_their_last_use,
        an_array_outlives_its_back_end,
        a_launch_takes_a_range_and_origins,
        arrays_read_outside_closures_are_released,
    );
    tests!(suite.everywhere: one_function_on_many_threads);
    tests!(suite.on_gpu: the_callers_context_is_untouched);
}

fn data_moves_once(machine: &Machine) {
    let double = machine.backend().unwrap().run1(|xs: Acc<i32, Dim1>| xs * 2).unwrap();
    let xs = Vector::from(vec![1; 100]);
    double.call(&xs).unwrap();
    let eight = (0..3).fold(xs, |xs, _| double.call(xs).unwrap());
    let moved = || (machine.0.counts().uploaded, machine.0.counts().downloaded);
    assert_eq!(moved(), (400, 0));
    assert_eq!((eight.get([0]).unwrap(), eight.as_slice().unwrap()[99]), (8, 8));
    double.call(&eight).unwrap();
    assert_eq!(moved(), (400, 400));
    assert_eq!(machine.0.counts().links, 1);
}

fn scalar_inputs_are_passed_by_value(machine: &Machine) {
    let ramp = |n: Acc<i64, Dim0>, step: Acc<f32, Dim0>| iota(n).cast::<f32>() * step;
    let ramp = machine.backend().unwrap().run1(ramp).unwrap().call((3, 0.5)).unwrap();
    assert_eq!((machine.0.counts().uploaded, machine.0.counts().downloaded), (0, 0));
    assert_eq!(ramp.to_vec().unwrap(), [0.0, 0.5, 1.0]);
}

fn a_fold_is_one_launch(machine: &Machine) {
    let xs = counting([10_000]);
    let (mean, _) =
        machine.backend().unwrap().run((xs.sum() / xs.len(), (&xs * &xs).sum())).unwrap();
    assert_eq!((mean.item().unwrap(), machine.0.counts().launches), (4999, 1));
}

fn modules_are_linked_per_context_and_unloaded(machine: &Machine) {
    let (first, second) = (machine.backend().unwrap(), machine.backend().unwrap());
    let mut xs = Vector::from(vec![0u8; 10]);
    for backend in [&first, &second, &first, &second] {
        xs = backend.run(use_(xs) + 1).unwrap();
    }
    assert_eq!(xs.into_vec().unwrap(), [4; 10]);
    assert_eq!((machine.0.counts().links, machine.0.counts().modules), (2, 2));
    drop(first);
    assert_eq!(machine.0.counts().modules, 1);
}

fn intermediates_are_freed_after_their_last_use(machine: &Machine) {
    let chain = (0..20).fold(iota(1000), |xs, _| (xs + 1).compute());
    assert_eq!(machine.backend().unwrap().run(chain).unwrap().get([0]).unwrap(), 20);
    assert_eq!((machine.0.counts().peak_bytes, machine.0.counts().copied), (8000, 0));
    let chain = (0..20).fold(iota(1000), |xs, _| (xs.reverse(0) + 1).compute());
    assert_eq!(machine.backend().unwrap().run(chain).unwrap().get([0]).unwrap(), 20);
    assert_eq!(machine.0.counts().peak_bytes, 2 * 8000);
}

fn an_array_outlives_its_back_end(machine: &Machine) {
    let xs = machine.backend().unwrap().run(iota(3)).unwrap();
    assert_eq!(machine.0.counts().modules, 0);
    assert_eq!(std::thread::spawn(move || xs.to_vec().unwrap()).join().unwrap(), [0, 1, 2]);
}

/// Runs a program's only kernel over part of its first axis, on buffers that hold only that part.
fn run_part(
    machine: &Machine,
    program: impl Arrays,
    rows: [u64; 2],
    width: u64,
    outputs: [u64; 2],
) -> Vec<i64> {
    let lowered = lower(&[], &Vec::from(accel_core::lang::views(program).items)).unwrap();
    let plan = accel_opt::plan(lowered.program, accel_cuda::strategy::COST_MODEL).unwrap();
    let (gpu, state) =
        (machine.gpu().unwrap(), Environment::new(&plan.signature, lowered.captured.clone()));
    let _entered = gpu.enter().unwrap();
    let [first, end] = rows.map(|row| row * width);
    let whole = lowered.captured[0].columns[0].host().unwrap().bytes();
    let input = Arc::new(gpu.upload(&whole[8 * first as usize..8 * end as usize], false).unwrap());
    let mut bytes = vec![0; 8 * (outputs[1] - outputs[0]) as usize];
    let output = Arc::new(gpu.allocate(bytes.len()).unwrap());
    let bindings = vec![
        Binding::Buffer { buffer: input, origin: first },
        Binding::Buffer { buffer: output.clone(), origin: outputs[0] },
    ];
    let kernel = plan.work()[0];
    let mut launch = Launch { bindings, ..Launch::whole(kernel, &state.sizes) };
    match kernel.outer.is_empty() {
        true => launch.geometry.inner = rows[0]..rows[1],
        false => launch.geometry.outer = rows[0] * launch.slice()..rows[1] * launch.slice(),
    }
    let kernel = gpu.compile(kernel, &gpu.choose_variant(&launch), false).unwrap();
    gpu.launch(&mut Default::default(), &kernel, &launch).unwrap();
    output.download(0, &mut bytes, false).unwrap();
    bytes.chunks(8).map(|word| i64::from_ne_bytes(word.try_into().unwrap())).collect()
}

fn a_launch_takes_a_range_and_origins(machine: &Machine) {
    let m = counting([9, 3]);
    assert_eq!(
        run_part(machine, m.imap(|[i, _], x| x + 100 * i), [1, 3], 3, [3, 9]),
        [103, 104, 105, 206, 207, 208]
    );
    assert_eq!(run_part(machine, m.sum(), [5, 7], 3, [5, 7]), [48, 57]);
    assert_eq!(
        run_part(machine, counting([5000]).sum(), [1001, 4000], 1, [0, 1]),
        [(1001..4000).sum::<i64>()]
    );
}

fn arrays_read_outside_closures_are_released(machine: &Machine) {
    let backend = machine.backend().unwrap();
    for _ in 0..40 {
        // The tracing arena counts the whole array against what it may keep alive, but only the
        // small column reaches the device.
        let pairs = use_(Vector::from(vec![(1u8, [0u64; 128]); 1 << 15]));
        assert_eq!(backend.run(unit(pairs.at([0]).0)).unwrap().item().unwrap(), 1);
    }
    assert!(machine.0.counts().bytes <= 8 << 15, "{:?}", machine.0.counts());
}

fn one_function_on_many_threads(on: &Target) {
    let (shared, n) = (Vector::from_iter(0..20_000i64), 20_000);
    let weigh =
        on.run1(|xs: Acc<i64, Dim1>, k: Acc<i64, Dim0>| xs.map(|x| xs.at([x]) * &k).sum()).unwrap();
    let threads: Vec<_> = (0..16)
        .map(|k| {
            let (weigh, shared) = (weigh.clone(), shared.clone());
            std::thread::spawn(move || weigh.call((shared, k)).unwrap())
        })
        .collect();
    for (k, thread) in (0..).zip(threads) {
        assert_eq!(thread.join().unwrap().item().unwrap(), k * n * (n - 1) / 2);
    }
}

fn the_callers_context_is_untouched(on: &Target) {
    use accel_cuda::driver::{Driver, NvidiaDriver};
    // Popping fails exactly when the thread has no current context.
    let driver = NvidiaDriver::load().unwrap();
    assert_eq!(on.eval(iota(4).sum()), [6]);
    assert!(driver.pop_context().is_err());
    driver.push_context(driver.retain_context(0).unwrap()).unwrap();
    assert_eq!(on.eval(iota(5).sum()), [10]);
    assert!(driver.pop_context().is_ok() && driver.pop_context().is_err());
    driver.release_context(0).unwrap();
}
