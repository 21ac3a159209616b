//! Runs matrix products with cuBLAS, and those that add or clamp with cuBLASLt.
//!
//! If cuBLAS is missing or does not support the GPU, the process gets one warning.

use std::sync::{Arc, Once};

use accel_ir::error::{Result, Site};
use accel_runtime::array::Column;
use accel_runtime::exec::{Device, Gemm, GemmShape};

use super::library::{Owned, or_warn, or_warn_declined, queue};
use super::{Gpu, relu};
use crate::libraries::{Blas, Calls};
use crate::strategy::suits_cublas;

static WARNING: Once = Once::new();

fn blas(gpu: &Gpu) -> Option<&Blas> {
    let find = || or_warn(Blas::find(&gpu.libraries.search), "matmul", &WARNING);
    gpu.libraries.blas.get_or_init(find).as_ref()
}

/// Whether cuBLAS is installed, and is faster for this shape than a generated kernel.
pub(super) fn prefers_library(gpu: &Gpu, shape: &GemmShape) -> bool {
    suits_cublas(shape) && blas(gpu).is_some()
}

/// Returns the elements of the product, or `None` if the fallback must run.
pub(super) fn multiply(gpu: &Gpu, gemm: &Gemm<'_>, site: Site) -> Result<Option<Column>> {
    let (context, shape) = (&gpu.context, &gemm.shape);
    let calls = Calls::of(shape, gemm.columns.len() > 2);
    let Some((blas, calls)) = blas(gpu).zip(calls) else { return Ok(None) };
    let buffers =
        gemm.columns.iter().map(|column| gpu.to_device(column)).collect::<Result<Vec<_>>>()?;
    let mut held = gpu.libraries.handle.lock();
    if held.is_none() {
        let handle = context.making_room(|| blas.handle(context.stream))?;
        *held = Some(Owned(context.clone(), or_warn_declined(handle, "matmul", &WARNING).into()));
    }
    let Some(handle) = held.as_mut().and_then(|owned| owned.1.get_mut().as_mut()) else {
        return Ok(None);
    };

    let name = if gemm.adds_or_clamps() { "cublasLtMatmul" } else { "cublasGemmEx" };
    let read = (0..buffers.len()).map(|array| shape.elements(array)).sum();
    let result = queue(gpu, name, site, shape.ty, read, &gemm.extents, |to| {
        let addend = buffers.get(2).map_or(0, |buffer| buffer.address);
        let columns = [buffers[0].address, buffers[1].address, addend, to.address];
        if !gemm.adds_or_clamps() {
            let outcome = handle.multiply(&calls, gemm.alpha, columns)?;
            return Ok(or_warn_declined(outcome, "matmul", &WARNING).is_some());
        }
        let Some(plan) = handle.plan(&calls, columns, gemm.has_relu) else { return Ok(false) };
        let work = (plan.work_bytes() > 0).then(|| gpu.allocate(plan.work_bytes())).transpose()?;
        let work = work.as_ref().map_or(0, |work| work.address);
        Ok(plan.run([gemm.alpha, gemm.beta], work, context.stream)?.is_ok())
    })?;
    drop(held);
    let Some(result) = result else { return Ok(None) };
    if gemm.has_relu {
        relu::clear_nans(gpu, gemm, site, &buffers, &result)?;
    }
    Ok(Some(Column::on_device(shape.ty, gemm.result_len(), Arc::new(result))))
}
