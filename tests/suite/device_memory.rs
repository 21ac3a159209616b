//! Tests the management of device memory: limits, eviction, reuse and every kind of transfer.

use accel::*;
use accel_cuda::runtime::Options;
use accel_runtime::settings::Synchrony;

use crate::harness::{Machine, Rig, Suite, assert_same, shrunken, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both_drivers:
        freed_blocks_do_not_count_against_the_limit,
        the_least_recently_used_array_is_evicted,
        empty_work_needs_no_room,
        threads_share_a_tight_limit,
        a_stream_shares_a_tight_limit,
        batched_launches_make_room_for_a_large_kernel,
        arrays_are_uploaded_and_released,
        an_upload_brings_all_columns_or_fails,
        uploads_share_a_tight_limit,
        long_transfers_keep_every_byte,
        arrays_move_between_contexts_directly,
        scalar_results_outnumber_the_mailbox_slots,
        a_reused_mailbox_slot_gives_no_stale_result,
        host_memory_of_a_result_is_reused,
    );
    tests!(suite.emulated: a_shared_device_fills_before_the_limit, arrays_reach_another_driver_through_the_host, a_pool_is_shared_with_a_peer_once);
}

fn ramp(len: usize, k: i64) -> Acc<i64, Dim1> {
    iota(len) + unit(k)
}

fn freed_blocks_do_not_count_against_the_limit(rig: &Rig) {
    let step = rig.scaled(10 << 10);
    let gpu = rig.open_with(Some(10 * step as u64), Synchrony::Off).unwrap();
    (1..10).for_each(|k| drop(gpu.run(iota(k * step / 8)).unwrap()));
    let error = gpu.upload(&Vector::from(vec![0u8; 20 * step])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.to_string().contains(" on GPU 0 within its limit of "), "{error}");
    let error = gpu.run(histogram(20 * step / 8, iota(4))).unwrap_err();
    assert_eq!((error.kind(), error.location().unwrap().file()), (ErrorKind::OutOfMemory, file!()));
    assert_eq!(gpu.run(iota(4).sum()).unwrap().item().unwrap(), 6);
    assert_eq!((gpu.counters().evictions, gpu.counters().peak_bytes_in_use), (0, 9 * step as u64));
}

fn the_least_recently_used_array_is_evicted(rig: &Rig) {
    let gpu = rig.open_with(Some(3 * 8000 + 100), Synchrony::Off).unwrap();
    let [a, b, c] = [1, 2, 3].map(|k| gpu.run(ramp(1000, k)).unwrap());
    gpu.upload(&a).unwrap();
    let d = gpu.run(ramp(1000, 4)).unwrap();
    assert_eq!([&a, &b, &c, &d].map(|xs| gpu.holds(xs)), [true, false, true, true]);
    assert_eq!((gpu.counters().evictions, gpu.counters().bytes_downloaded), (1, 8000));
    let sum = gpu.run(use_(&b) + use_(&c)).unwrap();
    assert_eq!([a, b, c, d, sum].map(|xs| xs.get([999]).unwrap()), [1000, 1001, 1002, 1003, 2003]);
}

fn empty_work_needs_no_room(rig: &Rig) {
    let gpu = rig.open_with(Some(rig.scaled(160 << 10) as u64), Synchrony::Off).unwrap();
    let target = Vector::from_iter(0..rig.scaled(11 << 10) as i64);
    let (none, xs) = (iota(0), use_(&target));
    for same in [scatter(&none, &xs, &none), permute(|a, b| a + b, &xs, |[i], _| [i], &none)] {
        assert_same(gpu.run(same).unwrap().as_slice().unwrap(), target.as_slice().unwrap());
    }
}

fn threads_share_a_tight_limit(rig: &Rig) {
    let gpu = rig.open_with(Some(2 * 8000 + 100), Synchrony::Off).unwrap();
    let bump = gpu.run1(|xs: Acc<i64, Dim1>| xs + 1).unwrap();
    std::thread::scope(|scope| {
        for k in 0..4 {
            let bump = &bump;
            scope.spawn(move || {
                let mut arrays: Vec<_> =
                    (0..10).map(|j| Vector::from(vec![10 * k + j; 1000])).collect();
                for _ in 0..5 {
                    arrays.iter_mut().for_each(|xs| *xs = bump.call(&*xs).unwrap());
                }
                (0..).zip(arrays).for_each(|(j, xs)| {
                    assert_same(xs.as_slice().unwrap(), &[10 * k + j + 5; 1000])
                });
            });
        }
    });
    assert!(gpu.counters().peak_bytes_in_use <= 2 * 8000);
}

fn a_stream_shares_a_tight_limit(rig: &Rig) {
    let gpu = rig.open_with(Some(400_000), Synchrony::Off).unwrap();
    let bump = gpu.run1(|xs: Acc<i64, Dim1>| xs + 1).unwrap();
    let results = bump.stream((0..20).map(|k| Vector::from(vec![k; 20_000])));
    assert!(results.map(|xs| xs.unwrap().get([19_999]).unwrap()).eq(1..=20));
}

fn batched_launches_make_room_for_a_large_kernel(rig: &Rig) {
    let gpu = rig.open_with(Some(16_200), Synchrony::Off).unwrap();
    let widen = |k: Acc<i64, Dim0>| {
        let few = ((iota(8) + k).compute().reverse(0) + 1).compute();
        iota(2000).map(|i| few.at([i % 8]))
    };
    let widen = gpu.run1(widen).unwrap();
    assert_eq!([1, 2, 3].map(|k| widen.call(k).unwrap().get([0]).unwrap()), [9, 10, 11]);
}

fn arrays_are_uploaded_and_released(rig: &Rig) {
    let (gpu, pairs) = (rig.open(), Vector::from(vec![(1u8, 2.0f64); 100]));
    assert!(!gpu.holds(&pairs));
    (0..2).for_each(|_| gpu.upload(&pairs).unwrap());
    let swapped = gpu.run(use_(&pairs).map(|(a, b)| (b + 1.0, a + 1))).unwrap();
    assert_eq!((gpu.counters().bytes_uploaded, gpu.counters().bytes_in_use), (900, 1800));
    gpu.release(&pairs).and(gpu.release(&swapped)).and(gpu.trim()).unwrap();
    assert_eq!((gpu.counters().bytes_downloaded, gpu.counters().bytes_in_use), (900, 0));
    assert_eq!(swapped.get([99]).unwrap(), (3.0, 2));
}

fn an_upload_brings_all_columns_or_fails(rig: &Rig) {
    let gpu = rig.open_with(Some(12_000), Synchrony::Off).unwrap();
    let pairs = Vector::from(vec![(1i64, 2i64); 1000]);
    assert_eq!(gpu.upload(&pairs).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(pairs.get([999]).unwrap(), (1, 2));
}

fn uploads_share_a_tight_limit(rig: &Rig) {
    let gpu = rig.open_with(Some(2 * 8000 + 100), Synchrony::Off).unwrap();
    let bump = gpu.run1(|xs: Acc<i64, Dim1>| xs + 1).unwrap();
    // Every input differs, so a buffer that is freed or reused too early gives a wrong result.
    let input = |first: i64| Vector::from_iter(first..first + 1000);
    let check = |xs: &Vector<i64>, first: i64| {
        let want = Vec::from_iter(first + 1..first + 1001);
        assert_same(bump.call(xs).unwrap().as_slice().unwrap(), &want);
    };
    std::thread::scope(|scope| {
        let calls = scope.spawn(|| (0..100).for_each(|k| check(&input(k), k)));
        let mut first = 0;
        let uploaded = loop {
            first -= 1;
            let xs = input(first);
            gpu.upload(&xs).unwrap();
            if calls.is_finished() {
                break xs;
            }
        };
        check(&uploaded, first);
    });
    assert!(gpu.counters().peak_bytes_in_use <= 2 * 8000);
}

fn long_transfers_keep_every_byte(rig: &Rig) {
    for synchrony in [Synchrony::Off, Synchrony::Copies, Synchrony::Launches] {
        let gpu = rig.open_with(None, synchrony).unwrap();
        for (len, is_pinned) in
            [(5001, false), (rig.scaled(70_000) + 3, false), (rig.scaled(70_000), true)]
        {
            let items: Vec<u8> = (0..len).map(|i| (i % 251) as u8).collect();
            let xs = Vector::from(items.clone());
            if is_pinned {
                (0..2).for_each(|_| gpu.pin(&xs).unwrap());
            }
            let want: Vec<u8> = items.iter().map(|x| x + 1).collect();
            assert_same(gpu.run(use_(&xs) + 1).unwrap().as_slice().unwrap(), &want);
            assert_same(&xs.into_vec().unwrap(), &items);
        }
    }
}

fn arrays_move_between_contexts_directly(rig: &Rig) {
    let (first, second) = (rig.open(), rig.open());
    let there = first.run(iota(5000)).unwrap();
    let back = second.run(use_(&there) * 2).unwrap();
    drop(there);
    let sum = first.run(use_(&back).sum()).unwrap();
    assert_eq!([first.bytes_from(&second), second.bytes_from(&first)], [40_000; 2]);
    assert_eq!([&first, &second].map(|gpu| gpu.counters().bytes_downloaded), [0; 2]);
    assert_eq!(second.run(use_(sum) + 1).unwrap().item().unwrap(), 24_995_001);
}

fn a_pool_is_shared_with_a_peer_once(machine: &Machine) {
    let [first, second] =
        [0, 1].map(|ordinal| machine.open(Options { ordinal, ..shrunken() }).unwrap());
    machine.0.keep_calls();
    (0..3).for_each(|k| second.upload(&first.run(ramp(100, k)).unwrap()).unwrap());
    assert_eq!(machine.0.calls().iter().filter(|name| **name == "share_pool").count(), 1);
    assert_eq!(second.bytes_from(&first), 2400);
}

fn arrays_reach_another_driver_through_the_host(machine: &Machine) {
    let xs = machine.backend().unwrap().run(iota(100)).unwrap();
    Machine::new(1 << 20).audit(move |other| {
        assert_eq!(other.backend().unwrap().run(use_(xs).sum()).unwrap().item().unwrap(), 4950);
        assert_eq!(other.0.counts().uploaded, 800);
    });
}

fn scalar_results_outnumber_the_mailbox_slots(rig: &Rig) {
    let gpu = rig.open();
    let next = gpu.run1(|k: Acc<i64, Dim0>| (iota(3) * k).sum() / 3 + 1).unwrap();
    let mut all = vec![Scalar::new(0)];
    (0..600).for_each(|k| all.push(next.call(&all[k]).unwrap()));
    assert_eq!(gpu.counters().bytes_downloaded, 0);
    assert!(all.iter().map(|k| k.item().unwrap()).eq(0..=600));
}

fn a_reused_mailbox_slot_gives_no_stale_result(rig: &Rig) {
    let (gpu, len) = (rig.open(), rig.scaled(1000));
    let last = gpu.run1(|k: Acc<i64, Dim0>| (iota(len) + k).maximum()).unwrap();
    let low = gpu.run1(|k: Acc<i64, Dim0>| (k % 256).cast::<u8>()).unwrap();
    for k in 0..256 {
        drop(last.call(-k).unwrap());
        let first = last.call(k).unwrap();
        let second = last.call(&first).unwrap();
        assert_eq!(first.item().unwrap(), len as i64 - 1 + k);
        drop(first);
        assert_eq!(low.call(k).unwrap().item().unwrap(), k as u8);
        assert_eq!(second.item().unwrap(), 2 * (len as i64 - 1) + k);
    }
}

fn host_memory_of_a_result_is_reused(rig: &Rig) {
    let gpu = rig.open();
    let result = |k: i64| {
        let xs = gpu.run(ramp(20_000, k)).unwrap();
        assert!(xs.as_slice().unwrap().iter().copied().eq(k..k + 20_000));
        xs
    };
    let place = |xs: &Vector<i64>| xs.as_slice().unwrap().as_ptr();
    let first = place(&result(1));
    let (second, third) = (result(2), result(3));
    assert!(place(&second) == first && place(&third) != first);
    // A vector that the user has taken is never reused, and is no longer page-locked.
    let taken = second.into_vec().unwrap();
    assert!(place(&result(4)) != first && taken[0] == 2);
}

fn a_shared_device_fills_before_the_limit(_: &Machine) {
    Machine::new(20_000).audit(|machine| {
        let (ours, theirs) = (machine.backend().unwrap(), machine.backend().unwrap());
        let held = theirs.run(iota(1000)).unwrap();
        let [first, second] = [1, 2].map(|k| ours.run(ramp(1000, k)).unwrap());
        assert_eq!([first, second].map(|xs| xs.get([0]).unwrap()), [1, 2]);
        // A kernel that fits the limit but not the device's free memory is split into chunks after
        // all, and fails only if it cannot be split.
        assert!(ours.run(iota(2000)).unwrap().to_vec().unwrap().into_iter().eq(0..2000));
        let counts = || histogram(2000, iota(2000));
        let error = ours.run(counts()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains(" on GPU 0 in histogram at "), "{error}");
        drop(held);
        assert_eq!(ours.run(counts()).unwrap().get([1999]).unwrap(), 1);
    });
}
