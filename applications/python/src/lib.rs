//! A Python extension that takes and gives the tensors of PyTorch, NumPy and any other framework that
//! speaks DLPack, without a copy.

mod tensor;

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use accel::*;
use pyo3::prelude::*;
use tensor::{Tensor, failure, import};

type Softmax = Prepared<Matrix<f32>, Matrix<f32>>;

fn softmax_of_rows(m: Acc<f32, Dim2>) -> Acc<f32, Dim2> {
    m.amap(|row| {
        let weights = (&row - row.maximum()).exp();
        &weights / weights.sum()
    })
}

/// The prepared function for a GPU, by its ordinal, or else for the CPU.
fn prepared(ordinal: Option<usize>) -> Result<(Option<Cuda>, Softmax)> {
    type Known = HashMap<Option<usize>, (Option<Cuda>, Softmax)>;
    static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
    let mut known = KNOWN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if let Some(found) = known.get(&ordinal) {
        return Ok(found.clone());
    }
    let gpu = ordinal.map(Cuda::new).transpose()?;
    let function = match &gpu {
        Some(gpu) => gpu.run1(softmax_of_rows)?,
        None => Cpu::new()?.run1(softmax_of_rows)?,
    };
    Ok(known.entry(ordinal).or_insert((gpu, function)).clone())
}

/// The softmax of each row of a matrix of `float32`, on the device that holds it. Pass the result to
/// `torch.from_dlpack` or `numpy.from_dlpack`.
#[pyfunction]
fn softmax(py: Python<'_>, matrix: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let (gpu, function) = prepared(tensor::ordinal(matrix)?).map_err(failure)?;
    let input = import(gpu.as_ref(), matrix)?;
    let result = py.detach(|| function.call(input)).map_err(failure)?;
    Ok(Tensor::new(gpu, result))
}

#[pymodule]
fn accel_example(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(softmax, module)?)
}
