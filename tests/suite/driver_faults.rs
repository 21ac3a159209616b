//! Injects a failure into each call of the emulated driver in turn. The program must give a clear
//! error or the right result, and a retry must succeed. [`Machine::audit`] finds leaks and misuse.

use accel::*;
use accel_runtime::settings::Synchrony;

use crate::harness::{Machine, Rig, SHARDED, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.emulated:
        in_maps_and_folds,
        in_scans_scatters_and_sorts,
        in_graphs,
        in_transfers,
        in_evictions,
        in_chunks,
        in_shards,
        in_asynchronous_calls_and_profiles,
        a_fatal_fault_is_sticky,
        a_fault_outside_a_kernel_is_sticky,
        a_copy_outlives_a_faulted_context,
    );
}

type V = Acc<i64, Dim1>;
/// A program that uses two contexts. Only the first context holds its input array.
type Program = fn(&Cuda, &Cuda, &Vector<i64>) -> Result<i64>;

const LEN: i64 = 300;

/// Records the driver calls that `program` makes, and then runs it once with each call failing. A
/// call that takes memory is also made to fail for lack of memory.
fn sweep(machine: &Machine, limit: Option<u64>, program: Program) {
    let open = move |machine: &Machine| {
        let rig = Rig(Some(machine.clone()));
        let gpu = rig.open_with(limit, Synchrony::Off)?;
        let xs = gpu.run(iota(LEN as usize))?;
        Ok((gpu, rig.open_with(None, Synchrony::Off)?, xs))
    };
    machine.0.keep_calls();
    let want = open(machine).and_then(|(gpu, other, xs)| program(&gpu, &other, &xs)).unwrap();
    let calls = (1..).zip(machine.0.calls());
    let takes_memory =
        |name: &str| ["allocate", "create", "load", "launch"].iter().any(|s| name.starts_with(s));
    let shortages = calls.clone().filter(|(_, name)| takes_memory(name));
    let faults = calls.map(|(number, _)| (number, 999, ErrorKind::Device));
    for (number, status, kind) in
        faults.chain(shortages.map(|(n, _)| (n, 2, ErrorKind::OutOfMemory)))
    {
        Machine::new(1 << 20).audit(move |machine| {
            let is_clear = |error: Error| {
                assert_eq!((error.kind(), error.driver_code()), (kind, Some(status)), "{error}");
                assert!(error.to_string().starts_with(error.driver_call().unwrap()), "{error}");
            };
            machine.0.fail_call_with(number, status);
            let (gpu, other, xs) =
                open(machine).map_err(is_clear).or_else(|()| open(machine)).unwrap();
            let attempt = || program(&gpu, &other, &xs);
            let result = attempt().map_err(is_clear).or_else(|()| attempt());
            assert_eq!(result.unwrap(), want, "call {number}");
            let items = xs.to_vec().map_err(is_clear).or_else(|()| xs.to_vec());
            assert!(items.unwrap().into_iter().eq(0..LEN), "call {number}");
        });
    }
}

fn in_maps_and_folds(machine: &Machine) {
    sweep(machine, None, |gpu, _, xs| {
        let xs = use_(xs);
        let picked = iota(xs.sum() % 4 + 2).map(|i| xs.at([i * 50]));
        gpu.run(picked.sum() + xs.reshape([3, 100]).sum().maximum() + iota(3000).sum())?.item()
    });
}

fn in_scans_scatters_and_sorts(machine: &Machine) {
    sweep(machine, None, |gpu, _, xs| {
        let xs = use_(xs);
        let counts = reduce_by_index(|a, b| a + b, 0, 7, &xs % 7, xs.scanl1(|a, b| a + b));
        let sorted = counts.filter(|x| (x % 2).eq(0)).cast::<u8>().sort();
        gpu.run(sorted.cast::<i64>().scanl1(|a, b| a + b).sum())?.item()
    });
}

fn in_graphs(machine: &Machine) {
    sweep(machine, None, |gpu, _, xs| {
        let stages = gpu.run1(|xs: V| (0..4).fold(xs, |xs, _| (xs.reverse(0) + 1).compute()))?;
        let ys = (0..4).try_fold(xs.clone(), |ys, _| stages.call(ys))?;
        let start = (use_(ys).take(3), use_(xs).take(3), unit(0i64));
        let (a, b, _) = awhile(|(_, _, k)| k.lt(12), |(a, b, k)| (b, a + 1, k + 1), start);
        let b = afor(65, |_, b: V| b.reverse(0) + 1, b);
        gpu.run((a * b).sum())?.item()
    });
}

fn in_transfers(machine: &Machine) {
    sweep(machine, None, |gpu, other, xs| {
        let (pageable, pinned) = (Vector::from(vec![1i64; 4200]), Vector::from(vec![2u8; 70_000]));
        gpu.pin(&pinned).and_then(|()| gpu.upload(&pinned))?;
        let (long, medium) = gpu.run((use_(pageable) + 1, iota(1000)))?;
        (0..2).try_for_each(|_| gpu.run(use_(&pinned).cast::<u16>())?.download())?;
        let sum = other.run(use_(xs).sum())?;
        gpu.release(xs).and_then(|()| gpu.trim())?;
        Ok(long.as_slice()?.iter().sum::<i64>() + medium.get([999])? + sum.item()?)
    });
}

fn in_evictions(machine: &Machine) {
    sweep(machine, Some(20 * LEN as u64), |gpu, _, xs| {
        let bump = gpu.run1(|xs: V| xs + 1)?;
        let ys = bump.call(xs)?;
        let zs = bump.call(&ys)?;
        Ok(bump.call(xs)?.get([1])? + ys.get([2])? + zs.get([3])?)
    });
}

fn in_chunks(machine: &Machine) {
    sweep(machine, Some(64 * LEN as u64), |gpu, _, xs| {
        let long = generate([8 * LEN as usize], |[i]| use_(xs).at([i / 8]));
        gpu.run(long.scanl1(|a, b| a + b))?.get([8 * LEN as usize - 1])
    });
}

fn in_shards(machine: &Machine) {
    sweep(machine, None, |gpu, other, xs| {
        let gpus = __rt::with_splitting(Gpus::new([gpu.clone(), other.clone()])?.into(), SHARDED);
        let ys = (use_(xs) + 1).compute().stencil(|w| w.at([1]), Boundary::Clamp);
        gpus.run(ys.sum())?.item()
    });
}

fn in_asynchronous_calls_and_profiles(machine: &Machine) {
    sweep(machine, None, |gpu, _, xs| {
        let bump = gpu.run1(|xs: V| xs + 1)?;
        bump.warm_up(xs)?;
        let (ys, _) = gpu.profile(|| bump.call(xs))?;
        let zs = bump.call_async(ys?).wait()?;
        gpu.run_async(awhile(|k| k.lt(5), |k| k + 1, unit(0i64))).wait()?;
        bump.stream([&zs, xs]).map(|ws| ws?.get([1])).sum()
    });
}

fn a_fatal_fault_is_sticky(machine: &Machine) {
    let gpu = Rig(Some(machine.clone())).open();
    let (bump, line) = (gpu.run1(|xs: V| xs.map(|x| x + 1)).unwrap(), line!());
    let xs = bump.call(Vector::from(vec![1])).unwrap();
    // The next call pushes the context, allocates and then launches, so its third driver call is
    // the launch.
    machine.0.fail_call_with(machine.0.counts().calls + 3, 700);
    let first = bump.call(&xs).unwrap_err();
    assert_eq!(
        (first.driver_call(), first.location().map(|at| at.line())),
        (Some("launch"), Some(line))
    );
    let calls = machine.0.counts().calls;
    for later in [bump.call(&xs).err(), xs.to_vec().err(), gpu.synchronize().err()] {
        let later = later.unwrap();
        assert_eq!(later.driver_code(), Some(700));
        assert!(
            later.to_string().starts_with("GPU 0 has faulted, and only a new process"),
            "{later}"
        );
    }
    assert_eq!(machine.0.counts().calls, calls);
}

fn a_fault_outside_a_kernel_is_sticky(machine: &Machine) {
    for status in [226, 810, 911] {
        let gpu = Rig(Some(machine.clone())).open();
        machine.0.fail_call_with(machine.0.counts().calls + 2, status);
        assert!(gpu.synchronize().is_err());
        assert_eq!(gpu.run(iota(3)).unwrap_err().driver_code(), Some(status));
    }
}

fn a_copy_outlives_a_faulted_context(machine: &Machine) {
    let [doomed, other] = [(); 2].map(|()| Rig(Some(machine.clone())).open());
    let xs = doomed.run(iota(3)).unwrap();
    other.upload(&xs).unwrap();
    machine.0.fail_call_with(machine.0.counts().calls + 1, 700);
    assert!(doomed.synchronize().is_err());
    assert_eq!(xs.to_vec().unwrap(), [0, 1, 2]);
}
