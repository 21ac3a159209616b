//! Bindings to cuBLAS, for matrix products. `gemm` gives the layouts of their operands.

use std::ffi::{c_int, c_longlong, c_void};
use std::path::{Path, PathBuf};

use accel_ir::error::Result;
use accel_runtime::exec::PerArray;

use super::StatusKind::{Declined, Fault, OutOfMemory};
use super::blas_lt::{BlasLt, LtPlan};
use super::gemm::Calls;
use super::{OrDeclined, Search, Statuses};
use crate::driver::{Address, Handle};
use crate::loader::{load_after, symbol};

const NAMES: [&str; 2] = if cfg!(windows) {
    ["cublas64_13.dll", "cublas64_12.dll"]
} else {
    ["libcublas.so.13", "libcublas.so.12"]
};

pub(super) const STATUSES: Statuses = Statuses(&[
    (1, "CUBLAS_STATUS_NOT_INITIALIZED", OutOfMemory),
    (3, "CUBLAS_STATUS_ALLOC_FAILED", OutOfMemory),
    (7, "CUBLAS_STATUS_INVALID_VALUE", Fault),
    (8, "CUBLAS_STATUS_ARCH_MISMATCH", Declined),
    (11, "CUBLAS_STATUS_MAPPING_ERROR", Fault),
    (13, "CUBLAS_STATUS_EXECUTION_FAILED", Fault),
    (14, "CUBLAS_STATUS_INTERNAL_ERROR", Fault),
    (15, "CUBLAS_STATUS_NOT_SUPPORTED", Declined),
]);
const DEFAULT_ALGORITHM: c_int = -1;
/// The default math mode, except that partial sums of 16-bit floats stay in `f32`.
const FULL_PRECISION: c_int = 16;

// Handles and addresses are pointers, which are as wide as these integers on every system with
// CUDA.
#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    usize, c_int, c_int, c_int, c_int, c_int,
    *const c_void, Address, c_int, c_int, Address, c_int, c_int,
    *const c_void, Address, c_int, c_int,
    c_int, c_int,
) -> c_int;
#[rustfmt::skip]
type BatchedGemm = unsafe extern "C" fn(
    usize, c_int, c_int, c_int, c_int, c_int,
    *const c_void, Address, c_int, c_int, c_longlong, Address, c_int, c_int, c_longlong,
    *const c_void, Address, c_int, c_int, c_longlong,
    c_int, c_int, c_int,
) -> c_int;

/// A cuBLAS that has been loaded.
#[derive(Debug, Clone)]
pub struct Blas {
    /// Where it was found.
    pub path: PathBuf,
    create: unsafe extern "C" fn(*mut usize) -> c_int,
    destroy: unsafe extern "C" fn(usize) -> c_int,
    set_stream: unsafe extern "C" fn(usize, usize) -> c_int,
    set_math_mode: unsafe extern "C" fn(usize, c_int) -> c_int,
    gemm: Gemm,
    batched_gemm: BatchedGemm,
    /// Without cuBLASLt, products have no epilogue beyond a scale.
    lt: Option<BlasLt>,
}

/// A cuBLAS handle that is bound to one stream. It must be dropped while its context is current.
#[derive(Debug)]
pub(crate) struct BlasHandle(Blas, usize);

impl Blas {
    /// Finds cuBLAS, or returns `None` if the user has turned libraries off.
    pub fn find(search: &Search) -> Result<Option<Blas>> {
        search.find("cuBLAS", NAMES, Blas::open)
    }

    fn open(path: &Path) -> Result<Blas, String> {
        // Except on Windows, cuBLAS itself records where cuBLASLt is.
        let library = load_after(cfg!(windows).then_some("cublasLt64_"), path)?;
        // SAFETY: each field has the type of its function in `cublas_api.h`.
        unsafe {
            Ok(Blas {
                path: path.into(),
                create: symbol(library, path, "cublasCreate_v2")?,
                destroy: symbol(library, path, "cublasDestroy_v2")?,
                set_stream: symbol(library, path, "cublasSetStream_v2")?,
                set_math_mode: symbol(library, path, "cublasSetMathMode")?,
                gemm: symbol(library, path, "cublasGemmEx")?,
                batched_gemm: symbol(library, path, "cublasGemmStridedBatchedEx")?,
                lt: BlasLt::beside(path).ok(),
            })
        }
    }

    pub(crate) fn handle(&self, stream: Handle) -> Result<OrDeclined<BlasHandle>> {
        let mut raw = 0;
        // SAFETY: the pointer is to a local.
        let created =
            STATUSES.check(&mut [("cublasCreate", &mut || unsafe { (self.create)(&mut raw) })])?;
        if let Err(why) = created {
            return Ok(Err(why));
        }
        let handle = BlasHandle(self.clone(), raw);
        // SAFETY: the handle is new, and the stream outlives it.
        let configured = unsafe {
            STATUSES.check(&mut [
                ("cublasSetStream", &mut || (self.set_stream)(raw, stream.0)),
                ("cublasSetMathMode", &mut || (self.set_math_mode)(raw, FULL_PRECISION)),
            ])
        };
        Ok(configured?.map(|()| handle))
    }
}

impl BlasHandle {
    /// Queues `alpha * a * b`, whose arrays are in `columns`.
    pub fn multiply(
        &mut self,
        calls: &Calls,
        alpha: f64,
        columns: PerArray<Address>,
    ) -> Result<OrDeclined<()>> {
        let (BlasHandle(blas, handle), &Calls { data, compute, k, batch, a, b, result, .. }) =
            (&*self, calls);
        let ([n, m], [alpha, zero]) = (result.extents, [alpha, 0.0].map(|x| calls.factor(x)));
        // SAFETY: the handle is live and borrowed by this call alone, the factors are read before
        // it returns, and the caller's memory holds matrices of these layouts.
        #[rustfmt::skip]
        let call = |[left, right, _, to]: PerArray<Address>| unsafe {
            match batch {
                1 => (blas.gemm)(
                    *handle, b.operation, a.operation, n, m, k,
                    alpha.as_ptr(), right, data, b.leading, left, data, a.leading,
                    zero.as_ptr(), to, data, result.leading,
                    compute, DEFAULT_ALGORITHM,
                ),
                _ => (blas.batched_gemm)(
                    *handle, b.operation, a.operation, n, m, k,
                    alpha.as_ptr(), right, data, b.leading, b.stride, left, data, a.leading, a.stride,
                    zero.as_ptr(), to, data, result.leading, result.stride,
                    batch, compute, DEFAULT_ALGORITHM,
                ),
            }
        };
        let failure = calls.starts(columns).map(call).find(|&status| status != 0);
        STATUSES.check(&mut [("cublasGemmEx", &mut || failure.unwrap_or(0))])
    }

    /// Has cuBLASLt plan a product with its addend and perhaps a ReLU, if it can.
    pub fn plan<'a>(
        &'a mut self,
        calls: &'a Calls,
        columns: PerArray<Address>,
        has_relu: bool,
    ) -> Option<LtPlan<'a>> {
        self.0.lt.as_ref()?.plan(&self.1, calls, columns, has_relu)
    }
}

impl Drop for BlasHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.0.destroy)(self.1) };
    }
}
