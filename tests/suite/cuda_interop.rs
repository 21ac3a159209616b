//! Tests sharing device memory, streams and contexts with other CUDA code.
#![allow(unsafe_code)]

use std::sync::Arc;

use accel::*;
use accel_runtime::settings::Synchrony;
use cudarc::driver::{CudaContext, DevicePtr, result};

use crate::harness::{Rig, Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: a_null_context_is_an_error);
    tests!(suite.on_both_drivers:
        wrapped_memory_is_read_in_place_and_never_written,
        wrapped_memory_may_start_anywhere,
        bad_addresses_and_shapes_are_errors,
        borrowed_memory_is_not_evicted_or_freed,
        other_code_can_fill_an_array,
    );
    tests!(suite.on_gpu: an_adopted_context_and_a_stream_from_cudarc);
}

fn a_null_context_is_an_error() {
    // SAFETY: null is allowed.
    let error = unsafe { Cuda::builder().adopt(std::ptr::null_mut(), ()) }.build().unwrap_err();
    assert_eq!(error.to_string(), "the context to adopt is null");
}

fn wrapped_memory_is_read_in_place_and_never_written(rig: &Rig) {
    let gpu = rig.open();
    let memory = Arc::new(gpu.borrow(&gpu.run(iota(600)).unwrap()).unwrap());
    let before = gpu.counters();
    // SAFETY: the clone keeps the elements there.
    let wrap = || unsafe { gpu.wrap::<i64, _>([600], memory.address(), memory.clone()) }.unwrap();
    let xs = wrap();
    assert_eq!(gpu.borrow(&xs).unwrap().address(), memory.address());
    assert_eq!(gpu.counters(), before);

    // Nothing else holds this array, so only the fact that it wraps foreign memory prevents an
    // in-place update.
    let given = Native::cuda("wrap", {
        let memory = memory.clone();
        move |gpu, _: Scalar<i64>| {
            // SAFETY: as above.
            Ok(Some(unsafe { gpu.wrap::<i64, _>([600], memory.address(), memory.clone()) }?))
        }
    });
    let other = rig.open();
    let updated = foreign(&given, |_| iota(600), unit(0i64)).update(0, 1, fill([1], -1i64));
    assert_eq!(gpu.run(updated).unwrap().to_vec().unwrap()[..3], [0, -1, 2]);
    assert_eq!(other.run(sum(&xs)).unwrap().item().unwrap(), 599 * 300);

    let holders = Arc::strong_count(&memory);
    gpu.release(&xs).unwrap();
    assert_eq!((Arc::strong_count(&memory), xs.get([599]).unwrap()), (holders - 1, 599));
}

fn wrapped_memory_may_start_anywhere(rig: &Rig) {
    let gpu = rig.open();
    let bytes = Vec::from_iter(0..=255u8);
    let memory = Arc::new(gpu.borrow(&Vector::from(bytes.clone())).unwrap());
    for (start, len) in [(1, 255), (16, 203), (7, 1), (3, 0)] {
        // SAFETY: the clone keeps these bytes there.
        let xs =
            unsafe { gpu.wrap::<u8, _>([len], memory.address() + start as u64, memory.clone()) };
        assert_eq!(
            gpu.run(use_(xs.unwrap()) ^ 0).unwrap().to_vec().unwrap(),
            bytes[start..][..len]
        );
    }
}

fn bad_addresses_and_shapes_are_errors(rig: &Rig) {
    let gpu = rig.open();
    let (memory, host) = (gpu.borrow(&Vector::from(vec![1u8; 64])).unwrap(), vec![0u8; 64]);
    for (address, len, kind) in [
        (0, 1, ErrorKind::Device),
        (host.as_ptr() as u64, 64, ErrorKind::Device),
        (u64::MAX, 9, ErrorKind::Device),
        (memory.address(), 1 << 50, ErrorKind::Device),
        (memory.address(), usize::MAX, ErrorKind::Limit),
    ] {
        // SAFETY: each is refused, so nothing reads it.
        let (error, line) =
            (unsafe { gpu.wrap::<u8, _>([len], address, ()) }.unwrap_err(), line!());
        assert_eq!(
            (error.kind(), error.location().map(|at| at.line())),
            (kind, Some(line)),
            "{error}"
        );
    }
    assert_eq!(gpu.run(iota(4).sum()).unwrap().item().unwrap(), 6);
}

fn borrowed_memory_is_not_evicted_or_freed(rig: &Rig) {
    let gpu = rig.open_with(Some(20_000), Synchrony::Off).unwrap();
    let xs = gpu.run(iota(1000)).unwrap();
    let slice = gpu.borrow(&xs).unwrap();
    let others = [1, 2, 3].map(|k| gpu.run(iota(1000) + k).unwrap());
    assert!(gpu.holds(&xs) && !gpu.holds(&others[0]));
    drop((xs, others));
    let one = gpu.borrow(&gpu.run(iota(5).sum()).unwrap()).unwrap();
    // New results would reuse memory that was freed.
    assert_eq!(gpu.run((iota(1000) * 9, iota(9).sum())).unwrap().1.item().unwrap(), 36);
    for (slice, total) in [(slice, 499_500), (one, 10)] {
        // SAFETY: the slice keeps its elements there.
        let again = unsafe { gpu.wrap::<i64, _>([slice.len()], slice.address(), slice) }.unwrap();
        assert_eq!(gpu.run(sum(&again)).unwrap().item().unwrap(), total);
    }
    assert_eq!(gpu.borrow(&Vector::<f32>::from(vec![])).unwrap().address(), 0);
}

fn other_code_can_fill_an_array(rig: &Rig) {
    let gpu = rig.open();
    // SAFETY: all 12 bytes are written, and the emulator's addresses are the host's.
    let filled = unsafe {
        gpu.initialize::<u16, _>([2, 3], |to| match rig.0 {
            Some(_) => {
                std::ptr::with_exposed_provenance_mut::<u8>(to as usize).write_bytes(1, 12);
                Ok(())
            }
            None => Ok(result::memset_d8_async(to, 1, 12, gpu.raw_stream().cast())?),
        })
    };
    assert_eq!(gpu.run(sum(filled.unwrap())).unwrap().to_vec().unwrap(), [3 * 257; 2]);

    let before = gpu.counters().bytes_in_use;
    // SAFETY: the first fails, and the others are never called.
    let [failed, empty, huge] =
        [9, 0, 1 << 50].map(|len| unsafe { gpu.initialize::<f32, _>([len], |_| Err("no".into())) });
    assert_eq!(
        [failed, huge].map(|one| one.unwrap_err().kind()),
        [ErrorKind::Foreign, ErrorKind::OutOfMemory]
    );
    assert!(empty.unwrap().is_empty() && gpu.counters().bytes_in_use == before);
}

fn an_adopted_context_and_a_stream_from_cudarc(_: &Target) {
    const LEN: usize = 1 << 26;
    let context = CudaContext::new_non_primary(0, 0).unwrap();
    let (stream, owner) = (context.new_stream().unwrap(), Arc::new(context.clone()));
    // SAFETY: the clone keeps the context alive.
    let gpu =
        unsafe { Cuda::builder().adopt(context.cu_ctx().cast(), owner.clone()) }.build().unwrap();
    assert_eq!(gpu.raw_context(), context.cu_ctx().cast());

    // Each step is slow enough that the next would overtake it, if it did not wait.
    let slow = gpu
        .run1(|x: Acc<i64, Dim0>| {
            fill([LEN], x.the()).map(|x| for_(0, 99, |k, x| x * x + k, x) | 1)
        })
        .unwrap();
    let total = gpu.run1(|xs: Acc<i64, Dim1>| (xs & 1).sum()).unwrap();
    for iteration in 0..3 {
        let theirs = stream.alloc_zeros::<i64>(LEN).unwrap();
        let (address, raw) = (theirs.device_ptr(&stream).0, stream.cu_stream());
        let ours = gpu.borrow(&slow.call(iteration).unwrap()).unwrap();
        // SAFETY: the stream is of this context, both buffers are this long, and the copy is
        // ordered between accel's steps.
        let copy = unsafe {
            gpu.make_stream_wait(raw.cast()).unwrap();
            result::memcpy_dtod_async(address, ours.address(), 8 * LEN, raw).unwrap();
            gpu.wait_for_stream(raw.cast()).unwrap();
            gpu.wrap([LEN], address, theirs).unwrap()
        };
        assert_eq!(total.call(&copy).unwrap().item().unwrap(), LEN as i64);
    }
    let ones = fill([32, 32], 1.0f32);
    assert_eq!(gpu.run(ones.matmul(&ones).sum_all()).unwrap().item().unwrap(), 32768.0);

    drop((slow, total, gpu));
    assert_eq!(Arc::strong_count(&owner), 1);
    assert_eq!(stream.clone_dtoh(&stream.clone_htod(&[7u8]).unwrap()).unwrap(), [7]);
}
