//! Tests device selection, tuning and memory management on GPUs other than the H100. The emulator
//! takes on each model's attributes, so none of these GPUs is needed.

use std::path::Path;
use std::sync::Arc;

use accel::*;
use accel_cuda::choose;
use accel_cuda::driver::Properties;
use accel_cuda::nvrtc::{Compiler, Nvrtc};
use accel_cuda::runtime::Options;
use accel_cuda::strategy::Tuning;
use accel_emulator::Emulator;
use accel_trace::lower;

use crate::child_processes::assert_mentions;
use crate::harness::{Machine, NVRTC, Suite, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain:
        a_gpu_before_volta_is_skipped,
        the_fastest_gpu_is_the_default,
        volta_is_told_to_install_cuda_12,
        prefetch_distance_fits_l2,
    );
    tests!(suite.emulated:
        loading_a_module_evicts_arrays,
        memory_pools_are_optional,
        an_integrated_gpu_leaves_room_for_the_host,
        each_model_runs_with_its_own_tuning,
    );
    tests!(suite.with_nvrtc: wide_elements_do_not_spill);
}

/// A card with the attributes that its maker gives.
fn card(name: &str) -> Properties {
    let (architecture, multiprocessors, clock_mhz, l2_mib, resident_threads) = match name {
        "P100" => (60, 56, 1480, 4, 2048),
        "V100" => (70, 80, 1530, 6, 2048),
        "T4" => (75, 40, 1590, 4, 1024),
        "A100" => (80, 108, 1410, 40, 2048),
        "RTX 3060" => (86, 28, 1777, 3, 1536),
        "RTX A400" => (86, 6, 1762, 1, 1536),
        "H100" => (90, 132, 1980, 50, 2048),
        _ => unreachable!(),
    };
    let (name, clock_khz, l2_bytes) = (name.into(), clock_mhz * 1000, l2_mib << 20);
    let usual = Emulator::card(64 << 20);
    Properties {
        name,
        architecture,
        multiprocessors,
        clock_khz,
        l2_bytes,
        resident_threads,
        ..usual
    }
}

fn a_gpu_before_volta_is_skipped() {
    let cards = ["P100", "RTX A400"].map(card);
    assert_eq!(choose(&cards, None).unwrap(), 1);
    for error in [choose(&cards[..1], None), choose(&cards, Some(0))].map(Result::unwrap_err) {
        let why = "P100 has compute capability 6.0, and accel needs 7.0 (Volta) or later";
        assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Unavailable, why));
    }
}

fn the_fastest_gpu_is_the_default() {
    let cards = ["RTX A400", "A100", "H100", "H100"].map(card);
    assert_eq!([&cards[..2], &cards].map(|cards| choose(cards, None).unwrap()), [1, 2]);
    assert_eq!(choose(&cards, Some(0)).unwrap(), 0);
    let message = choose(&cards[..2], Some(2)).unwrap_err().to_string();
    assert_eq!(message, "there is no GPU 2; the driver lists [0: RTX A400, 1: A100]");
}

fn volta_is_told_to_install_cuda_12() {
    let [volta, turing] = ["V100", "T4"].map(|name| card(name).newest_major(13));
    assert_eq!([volta, turing], [12, 13]);
    let advice = Nvrtc::find(Some(Path::new("/nowhere")), 70, volta).unwrap_err().to_string();
    assert_mentions(&advice, &["CUDA 12 toolkit", "pip install nvidia-cuda-nvrtc-cu12"]);
}

fn prefetch_distance_fits_l2() {
    let h100 = Properties { shared_bytes: 227 << 10, ..card("H100") };
    assert_eq!(Tuning::for_card(&h100), Tuning::default());
    for card in ["T4", "RTX 3060", "RTX A400"].map(card) {
        let lead = Tuning::for_card(&card).prefetch_bytes as u64;
        assert!(lead > 0 && 8 * lead <= card.l2_bytes.into(), "{lead} bytes on a {}", card.name);
    }
}

fn on_card(card: Properties, module_bytes: usize, test: fn(&Machine)) {
    Machine(Arc::new(Emulator::of(card, module_bytes))).audit(test);
}

fn open(machine: &Machine) -> Cuda {
    machine.open(crate::harness::shrunken()).unwrap()
}

fn loading_a_module_evicts_arrays(_: &Machine) {
    on_card(Emulator::card(100_000), 30_000, |machine| {
        let gpu = open(machine);
        let ramp = gpu.run1(|k: Acc<i64, Dim0>| iota(1000) + k).unwrap();
        let held = Vec::from_iter((0..12).map(|k| ramp.call(k).unwrap()));
        assert_eq!(gpu.counters().evictions, 0);
        assert_eq!(gpu.run(use_(&held[11]).maximum()).unwrap().item().unwrap(), 1010);
        assert!((1..12).contains(&gpu.counters().evictions), "{:?}", gpu.counters());
        assert!(held.iter().map(|xs| xs.get([999]).unwrap()).eq(999..1011));
    });
}

fn memory_pools_are_optional(_: &Machine) {
    on_card(Properties { has_pools: false, ..Emulator::card(1 << 20) }, 0, |machine| {
        let gpu = open(machine);
        let iterations = afor(20, |_, xs: Acc<i64, Dim1>| xs.reverse(0) + 1, iota(500));
        let sorted = gpu.run((-iterations).sort().scanl1(|a, b| a.max(b))).unwrap();
        assert_same(&sorted.to_vec().unwrap(), &Vec::from_iter(-519..-19));
        // These arrays do not all fit, so the first is evicted and then uploaded again.
        let held = Vec::from_iter((0..4).map(|_| gpu.run(iota(50_000)).unwrap()));
        assert_eq!(gpu.run(use_(&held[0]).maximum()).unwrap().item().unwrap(), 49_999);
    });
}

fn an_integrated_gpu_leaves_room_for_the_host(_: &Machine) {
    on_card(Properties { is_integrated: true, ..Emulator::card(400_000) }, 0, |machine| {
        let gpu = open(machine);
        let held = Vec::from_iter((0..20).map(|_| gpu.run(iota(1000)).unwrap()));
        // The host had taken half, and the copies of evicted arrays need half of the rest.
        assert!((90_000..=100_000).contains(&gpu.counters().peak_bytes_in_use));
        assert!(held.iter().all(|xs| xs.get([999]).unwrap() == 999));
    });
}

fn each_model_runs_with_its_own_tuning(_: &Machine) {
    for card in ["V100", "T4", "RTX 3060"].map(card) {
        let (tuning, most) = (Tuning::for_card(&card), card.resident_threads);
        let programs = |n: usize| {
            let xs = iota(n).cast::<i32>().compute();
            let segments = Segments::lengths(fill([n / 10], 10));
            let sums = xs.fold_seg(|a, b| a + b, 0, segments);
            [xs.scanl1(|a, b| a + b), xs.filter(|x| (x % 3).eq(0)), sums].map(|ys| ys.sum())
        };
        let lowered =
            lower(&[], &Vec::from(accel_core::lang::views(programs(1 << 26).to_vec()).items));
        let lowered = lowered.unwrap();
        let plan = accel_opt::plan(lowered.program, accel_cuda::strategy::COST_MODEL).unwrap();
        accel_runtime::exec::dry_run(
            &plan,
            &lowered.captured,
            &accel_cuda::strategy::Tuning::default().capacities(u64::MAX),
            &mut |sighting| {
                if let accel_opt::kernel::Step::Work(kernel) = sighting.step {
                    let variant = tuning.choose_variant(kernel, &sighting.state.sizes, true);
                    assert!(
                        variant.threads * variant.resident <= most,
                        "{variant:?} on a {}",
                        card.name
                    );
                }
                Ok(())
            },
        )
        .unwrap();
        Machine(Arc::new(Emulator::of(card, 0))).audit(move |machine| {
            let gpu = machine.open(Options { tuning, ..Options::default() }).unwrap();
            for total in programs(20_000) {
                let want = Interpreter.run(&total).unwrap().item().unwrap();
                assert_eq!(gpu.run(total).unwrap().item().unwrap(), want);
            }
        });
    }
}

/// The largest stack frame in a cubin, from its attributes of the kind `EIATTR_FRAME_SIZE`.
fn frame_bytes(cubin: &[u8]) -> u32 {
    let attributes = cubin.windows(12).filter(|bytes| bytes[..4] == [4, 0x11, 8, 0]);
    attributes.map(|bytes| u32::from_le_bytes(bytes[8..].try_into().unwrap())).max().unwrap()
}

fn wide_elements_do_not_spill() {
    fn frame<const N: usize>() -> u32 {
        let xs = use_(Vector::from(vec![[1.0f64; N]; 1 << 17]));
        let segments = Segments::offsets(iota(1025) * 128);
        let sums =
            xs.fold_seg(|a, b| std::array::from_fn::<_, N, _>(|k| a[k] + b[k]), [0.0; N], segments);
        let source = explain(sums).unwrap().cuda_source();
        frame_bytes(&NVRTC.as_ref().unwrap()[1].compile(&source, "").unwrap())
    }
    assert_eq!([frame::<4>(), frame::<24>()], [0, 0]);
}
