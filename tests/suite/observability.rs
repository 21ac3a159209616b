//! Tests what a user can configure and observe: the list of devices, options, counters, profiles
//! and `tracing` events.

use accel::*;

use crate::harness::{Rig, Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both_drivers: a_profile_names_kernels_and_lines, warming_up_leaves_nothing_to_link, modules_are_counted);
    #[cfg(feature = "tracing")]
    tests!(suite.on_both_drivers: events_reach_tracing);
    tests!(suite.on_gpu: devices_are_listed, options_choose_the_gpu, the_callers_context_can_be_ours);
}

fn a_profile_names_kernels_and_lines(rig: &Rig) {
    let (gpu, xs) = (rig.open_without_fused_loops(None), use_(Vector::from(vec![1i32; 1000])));
    let (looped, line) = (afor(100, |_, xs: Acc<i32, Dim1>| xs.map(|x| x + 1), xs), line!());
    let (sum, profile) = gpu.profile(|| gpu.run(looped.sum())).unwrap();
    assert_eq!(sum.unwrap().item().unwrap(), 101_000);
    let [map, fold] = &profile.kernels[..] else { panic!("{profile}") };
    assert_eq!((&*map.name, map.launches, map.bytes), ("accel_map__map", 100, 100 * 8000));
    assert_eq!((&*fold.name, fold.launches, fold.bytes), ("accel_fold__sum", 1, 4004));
    assert!(map.time > fold.time && map.bandwidth() > 0.0);
    assert!(profile.to_string().contains(&format!("map at {}:{line}", file!())), "{profile}");

    let gpu = rig.open();
    let (_, profile) = gpu.profile(|| gpu.run(&looped)).unwrap();
    let [fused] = &profile.kernels[..] else { panic!("{profile}") };
    assert_eq!((&*fused.name, fused.launches, fused.bytes), ("accel_loop__map", 1, 8000));
    assert!(profile.to_string().contains(&format!("map at {}:{line}", file!())), "{profile}");
}

fn warming_up_leaves_nothing_to_link(rig: &Rig) {
    let (gpu, xs) = (rig.open(), Vector::from(vec![3u8, 1, 2]));
    let steps = |xs: Acc<u8, Dim1>| afor(70, |_, xs: Acc<u8, Dim1>| xs + 1, xs.sort()).sum();
    let function = gpu.run1(steps).unwrap();
    function.warm_up(&xs).unwrap();
    let warm = gpu.counters();
    assert_eq!((warm.launches, warm.allocations), (0, 0));
    assert_eq!(function.call(&xs).unwrap().item().unwrap(), 216);
    assert_eq!(gpu.counters().modules_loaded, warm.modules_loaded);
}

fn modules_are_counted(rig: &Rig) {
    let gpu = rig.open();
    let twice = (0..2).fold(iota(9).compute(), |xs, _| xs.reverse(0).compute());
    assert_eq!(gpu.run(twice).unwrap().get([8]).unwrap(), 8);
    let counters = gpu.counters();
    assert_eq!((counters.launches, counters.modules_loaded, counters.modules_unloaded), (3, 2, 0));
}

#[cfg(feature = "tracing")]
fn events_reach_tracing(rig: &Rig) {
    use std::sync::{Arc, Mutex};

    use tracing::{Event, Metadata, span};

    #[derive(Default)]
    struct Lines(Mutex<String>);

    impl tracing::Subscriber for Lines {
        fn event(&self, event: &Event<'_>) {
            event.record(&mut |_: &tracing::field::Field, text: &dyn std::fmt::Debug| {
                *self.0.lock().unwrap() += &format!("{} {text:?}\n", event.metadata().target());
            });
        }
        fn enabled(&self, _: &Metadata<'_>) -> bool {
            true
        }
        fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
            span::Id::from_u64(1)
        }
        fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
        fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
        fn enter(&self, _: &span::Id) {}
        fn exit(&self, _: &span::Id) {}
    }

    let lines = Arc::new(Lines::default());
    // With only one subscriber, `tracing` lets another thread cache the verdict that nobody listens
    // to an event.
    let _second = tracing::Dispatch::new(Lines::default());
    tracing::subscriber::with_default(lines.clone(), || drop(rig.open().run(iota(3)).unwrap()));
    let mut wanted = vec![
        "launch accel_map__iota on 1 ",
        "memory freed 24 bytes at 0x",
        "driver unloaded module 0x",
    ];
    if rig.0.is_none() {
        wanted.extend([
            "calls cuCtxPushCurrent_v2(0x",
            "calls cuCtxPopCurrent_v2(",
            ") = 0 on ThreadId(",
        ]);
    }
    let text = lines.0.lock().unwrap();
    wanted.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text}"));
}

fn devices_are_listed(_: &Target) {
    let first = &Cuda::devices().unwrap()[0];
    assert!(first.ordinal == 0 && !first.name.is_empty() && first.compute_capability >= (5, 0));
    assert!(first.memory >= 1 << 30 && first.multiprocessors > 0);
}

fn options_choose_the_gpu(_: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let options = Cuda::builder().device(0).blocking_waits(true).cache_dir(folder.path());
    let [exact, fast] = [false, true].map(|is| options.clone().fast_math(is).build().unwrap());
    let half =
        |gpu: &Cuda| gpu.run(use_(Scalar::new(f32::MIN_POSITIVE)) * 0.5).unwrap().item().unwrap();
    assert_eq!([half(&exact), half(&fast)], [f32::MIN_POSITIVE / 2.0, 0.0]);
    assert_eq!(exact.cache_statistics().disk_entries, 2);
    exact.clear_cache().unwrap();
    assert_eq!(exact.cache_statistics().disk_entries, 0);
    assert_eq!(options.build().unwrap().counters(), exact.counters());
}

fn the_callers_context_can_be_ours(_: &Target) {
    use accel_cuda::driver::{Driver, NvidiaDriver};
    let (driver, gpu) = (NvidiaDriver::load().unwrap(), Rig(None).open());
    let use_driver = || driver.create_stream().and_then(|stream| driver.destroy_stream(stream));
    gpu.with_context(use_driver).unwrap().unwrap();
    let error = use_driver().unwrap_err();
    assert_eq!((error.driver_call(), error.driver_code()), (Some("cuStreamCreate"), Some(201)));
}
