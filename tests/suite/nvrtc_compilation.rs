//! Compiles kernels at their production tuning with the real NVRTC, and inspects the PTX.
//!
//! The kernels of the tests that run on every back end also go through NVRTC, but with shrunken
//! tiles.

use accel::*;
use accel_cuda::nvrtc::{Compiler, Nvrtc};
use accel_runtime::settings::Settings;

use crate::compiler_output::floats;
use crate::harness::{NVRTC, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.with_nvrtc:
        explained_source_compiles,
        sorts_with_producers_fit_shared_memory,
        loads_and_stores_are_16_bytes_wide,
        a_gpu_newer_than_nvrtc_gets_ptx,
        unsuitable_libraries_are_refused,
    );
}

fn ptx(arrays: impl Arrays) -> String {
    NVRTC.as_ref().unwrap()[1].ptx(&explain(arrays).unwrap().cuda_source()).unwrap()
}

fn explained_source_compiles() {
    let rows = |length| floats([3, length]).sum();
    let source = explain((
        rows(2),
        rows(30),
        rows(500),
        rows(100_000),
        iota(1 << 40).sum(),
        iota(9) / iota(9),
    ));
    let source = source.unwrap().cuda_source();
    assert!(!source.contains("#include"));
    for nvrtc in NVRTC.as_ref().unwrap() {
        assert!(nvrtc.compile(&source, "").unwrap().starts_with(b"\x7fELF"));
    }
}

fn sorts_with_producers_fit_shared_memory() {
    let keys = iota(1 << 20) * 7919 % 1000;
    let all = [
        explain(keys.sort()),
        explain(keys.cast::<f64>().argsort()),
        explain(keys.cast::<f32>().argsort()),
        explain(keys.cast::<u16>().sort()),
        explain(keys.sort_by_key(|key| key.cast::<u8>())),
    ];
    for explanation in all.map(Result::unwrap) {
        assert!(explanation.cuda_source().contains("computed(word0"), "{explanation}");
        NVRTC.as_ref().unwrap()[1].compile(&explanation.cuda_source(), "").unwrap();
    }
}

fn loads_and_stores_are_16_bytes_wide() {
    let count = |text: &str, start: &str| {
        text.lines()
            .filter(|line| line.trim_start().starts_with(start) && line.contains(".v4."))
            .count()
    };
    let (x, y) = (floats([1 << 16]), floats([1 << 16]));
    let saxpy = ptx(2.5 * &x + &y);
    assert_eq!((count(&saxpy, "ld.global"), count(&saxpy, "st.global")), (2, 1), "{saxpy}");
    let bytes = ptx(use_(Vector::from(vec![0u8; 64])) + 1);
    assert_eq!((count(&bytes, "ld.global"), count(&bytes, "st.global")), (1, 1), "{bytes}");
    let dot = ptx((&x * &y).sum());
    assert!(count(&dot, "ld.global") >= 2, "{dot}");
    for text in [saxpy, bytes, dot] {
        assert!(!text.contains(".local") && !text.contains("fma."), "{text}");
    }
}

pub fn find(architecture: u32, newest_major: u32) -> Result<Nvrtc> {
    Nvrtc::find(Settings::from_env()?.nvrtc.as_deref(), architecture, newest_major)
}

fn a_gpu_newer_than_nvrtc_gets_ptx() {
    let nvrtc = find(990, u32::MAX).unwrap();
    let image = nvrtc.compile(&explain(iota(9) + 1).unwrap().cuda_source(), "").unwrap();
    assert!(
        String::from_utf8(image).is_ok_and(|ptx| ptx.contains(".entry") && ptx.ends_with('\0'))
    );
    // A different architecture must give a different cache key.
    assert!(NVRTC.as_ref().unwrap().iter().all(|other| other.identity() != nvrtc.identity()));
}

fn unsuitable_libraries_are_refused() {
    assert!(find(90, 11).unwrap_err().to_string().contains("is newer than CUDA 11"));
    assert!(find(30, u32::MAX).unwrap_err().to_string().contains("cannot compile for sm_30"));
}
