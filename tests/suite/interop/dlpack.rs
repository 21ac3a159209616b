//! Tests DLPack tensors of every layout. `applications/python/check.py` tests those of NumPy and PyTorch.

use std::sync::Arc;

use accel::*;
use dlpark::ffi::{DLDataType, DLDevice};
use dlpark::metadata::Dynamic;
use dlpark::{DlpackFlags, versioned};

use crate::data::fails;
use crate::harness::{Rig, Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: host_memory_is_shared, mistakes_are_errors);
    tests!(suite.on_both_drivers: device_memory_is_shared);
}

/// A shape, strides, the position of element 0 among the numbers 0 to 11, and the elements.
type View = ([i64; 2], [i64; 2], u64, &'static [i64]);

const VIEWS: [View; 6] = [
    ([2, 2], [2, 1], 0, &[0, 1, 2, 3]),
    ([1, 3], [99, 1], 1, &[1, 2, 3]),
    ([3, 2], [1, 4], 1, &[1, 5, 2, 6, 3, 7]),
    ([2, 2], [-6, -1], 11, &[11, 10, 5, 4]),
    ([2, 2], [0, 3], 0, &[0, 3, 0, 3]),
    ([0, 2], [5, 5], 0, &[]),
];

fn tensor(
    (shape, strides, first, _): View,
    (device, address): (DLDevice, u64),
    owner: impl Send + 'static,
) -> versioned::Dlpack {
    let mut tensor = Dynamic::new(shape, strides).initialize(Box::new(owner)).unwrap();
    tensor
        .set_data(std::ptr::with_exposed_provenance_mut(address as usize))
        .set_byte_offset(8 * first);
    tensor.set_dtype(DLDataType::of::<i64>()).set_device(device);
    // SAFETY: each view lies within its owner's numbers, or is refused before it is read.
    unsafe { tensor.finish() }
}

fn address(tensor: &versioned::Dlpack) -> (u64, bool) {
    (
        tensor.validate().unwrap().data_ptr().addr() as u64,
        tensor.flags().contains(DlpackFlags::READ_ONLY),
    )
}

fn host_memory_is_shared() {
    let numbers: Arc<[i64]> = (0..12).collect();
    let place = (DLDevice::CPU, numbers.as_ptr().expose_provenance() as u64);
    // SAFETY: nothing changes the numbers.
    let import =
        |view| unsafe { Matrix::<i64>::from_dlpack(tensor(view, place, numbers.clone())) }.unwrap();
    VIEWS.iter().for_each(|&view| assert_eq!(import(view).to_vec().unwrap(), view.3));
    let back = import(VIEWS[1]).into_dlpack().unwrap();
    assert_eq!((address(&back), Arc::strong_count(&numbers)), ((place.1 + 8, true), 2));
    drop(back);
    assert_eq!(Arc::strong_count(&numbers), 1);

    let xs = Vector::from(vec![true, false]);
    let own = xs.as_slice().unwrap().as_ptr().addr() as u64;
    assert_eq!(address(&xs.clone().into_dlpack().unwrap()), (own, true));
    assert_eq!(address(&xs.into_dlpack().unwrap()), (own, false));
}

#[rustfmt::skip]
fn mistakes_are_errors() {
    let on = |device| tensor(VIEWS[0], (device, 64), ());
    // SAFETY: each tensor is refused before it is read.
    unsafe {
        fails(Matrix::<f32>::from_dlpack(on(DLDevice::CPU)), ErrorKind::ElementType, "holds int64, not f32");
        fails(Vector::<i64>::from_dlpack(on(DLDevice::CPU)), ErrorKind::Shape, "has shape [2, 2], not rank 1");
        fails(Matrix::<i64>::from_dlpack(on(DLDevice::cuda(3))), ErrorKind::Device, "is on GPU 3");
        for (strides, address) in [([2, 1], 0), ([i64::MAX, i64::MIN], 64), ([-100, 1], 64)] {
            let broken = tensor(([2, 2], strides, 0, &[]), (DLDevice::CPU, address), ());
            fails(Matrix::<i64>::from_dlpack(broken), ErrorKind::Format, "reach no memory");
        }
    }
}

fn device_memory_is_shared(rig: &Rig) {
    let gpu = rig.open();
    let (numbers, stream) = (gpu.run(iota(12)).unwrap(), gpu.raw_stream());
    let place = (DLDevice::cuda(0), gpu.borrow(&numbers).unwrap().address());
    // SAFETY: the stream is that of accel, and nothing changes the numbers.
    unsafe {
        for view in VIEWS {
            let own = tensor(view, place, gpu.borrow(&numbers).unwrap());
            assert_eq!(
                gpu.import_dlpack::<i64, Dim2>(own, stream).unwrap().to_vec().unwrap(),
                view.3
            );
        }
        let elsewhere = tensor(VIEWS[0], (DLDevice::cuda(1), place.1), ());
        fails(gpu.import_dlpack::<i64, Dim2>(elsewhere, stream), ErrorKind::Device, "is on GPU 1");
        assert_eq!(address(&gpu.export_dlpack(numbers.clone(), stream).unwrap()), (place.1, true));
        let given = gpu.export_dlpack(numbers, stream).unwrap();
        assert_eq!(address(&given), (place.1, false));
        let back: Vector<i64> = gpu.import_dlpack(given, stream).unwrap();
        assert_eq!(gpu.borrow(&back).unwrap().address(), place.1);
        assert_eq!(gpu.run(sum(back)).unwrap().item().unwrap(), 66);
        assert_eq!(address(&gpu.export_dlpack(gpu.run(iota(0)).unwrap(), stream).unwrap()).0, 0);
    }
}
