//! Python's side of DLPack: asking an object for its tensor, and offering ours through `__dlpack__`.

use std::ffi::c_void;
use std::sync::Mutex;

use accel::*;
use dlpark::ffi::{DLDevice, DLDeviceType};
use dlpark::python::consumer::stream;
use dlpark::python::{
    CudaStreamRequest, DlpackStream, ExportAbi, ExportRequest, ImportedDlpack, StreamArg,
    dlpack_device, from_dlpack,
};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase, versioned};
use pyo3::exceptions::{PyBufferError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;

pub fn failure(error: Error) -> PyErr {
    match error.kind() {
        ErrorKind::ElementType => PyTypeError::new_err(error.to_string()),
        ErrorKind::Shape | ErrorKind::Empty => PyValueError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// The GPU that holds an object's tensor, if any does.
pub fn ordinal(object: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    let DLDevice { device_type, device_id } = dlpack_device(object.as_borrowed())?;
    Ok((device_type == DLDeviceType::CUDA).then_some(device_id as usize))
}

struct AccelsStream<'a>(&'a Cuda);

// SAFETY: the producer is given the stream of all accel's work, which lives as long as the `Cuda`.
unsafe impl DlpackStream for AccelsStream<'_> {
    fn as_python_arg(&self, _: Python<'_>, _: DLDevice) -> PyResult<StreamArg> {
        Ok(stream::cuda(self.0.raw_stream()))
    }

    unsafe fn wait_for_producer(&self, _: DLDevice, producer: *mut c_void) -> PyResult<bool> {
        // SAFETY: the producer named this as its current stream.
        unsafe { self.0.wait_for_stream(producer) }.map(|()| true).map_err(failure)
    }
}

/// The matrix that an object holds. It must not change until the array is dropped.
pub fn import(gpu: Option<&Cuda>, object: &Bound<'_, PyAny>) -> PyResult<Matrix<f32>> {
    fn adopt(
        gpu: Option<&Cuda>,
        tensor: Managed<impl ManagedTensorBase + 'static>,
    ) -> Result<Matrix<f32>> {
        // SAFETY: accel's stream already waits for the producer. The array is dropped before Python
        // goes on, and on a GPU that waits for the work that reads it.
        unsafe {
            match gpu {
                Some(gpu) => gpu.import_dlpack(tensor, gpu.raw_stream()),
                None => Matrix::from_dlpack(tensor),
            }
        }
    }
    let stream = gpu.map(AccelsStream);
    let array = match from_dlpack(object.as_borrowed(), stream.as_ref().map(|own| own as _), None)?
    {
        ImportedDlpack::Legacy(tensor) => adopt(gpu, tensor),
        ImportedDlpack::Versioned(tensor) => adopt(gpu, tensor),
    };
    array.map_err(failure)
}

/// A result, which one framework may take for its own and then write.
#[pyclass(frozen)]
pub struct Tensor {
    gpu: Option<Cuda>,
    array: Mutex<Option<Matrix<f32>>>,
}

impl Tensor {
    pub fn new(gpu: Option<Cuda>, array: Matrix<f32>) -> Tensor {
        Tensor { gpu, array: Mutex::new(Some(array)) }
    }

    fn device(&self) -> DLDevice {
        self.gpu.as_ref().map_or(DLDevice::CPU, |gpu| DLDevice::cuda(gpu.ordinal() as i32))
    }
}

#[pymethods]
impl Tensor {
    fn __dlpack_device__(&self) -> (u32, i32) {
        self.device().into()
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__(
        &self,
        stream: Option<&Bound<'_, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<versioned::Dlpack> {
        let request = ExportRequest::parse(stream, max_version, dl_device, copy)?;
        request.validate_zero_copy(self.device(), DlpackFlags::empty())?;
        if request.abi() == ExportAbi::Legacy {
            return Err(PyBufferError::new_err("this needs DLPack 1.0, so upgrade the framework"));
        }
        let stream = std::ptr::with_exposed_provenance_mut(match request.cuda_stream()? {
            CudaStreamRequest::Pointer(stream) => stream,
            CudaStreamRequest::PerThreadDefault => {
                return Err(PyBufferError::new_err("the per-thread stream is not supported"));
            }
            _ => 0,
        });
        let array = self.array.lock().ok().and_then(|mut array| array.take());
        let array = array.ok_or_else(|| PyBufferError::new_err("the result was already taken"))?;
        let tensor = match &self.gpu {
            // SAFETY: the stream is the consumer's, and PyTorch never destroys one.
            Some(gpu) => unsafe { gpu.export_dlpack(array, stream) },
            None => array.into_dlpack(),
        };
        tensor.map_err(failure)
    }
}
