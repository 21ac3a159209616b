//! Bindings to cuBLAS, for matrix products.
//!
//! accel's matrices are row-major and cuBLAS's are column-major, so each product is computed with
//! its operands exchanged.

use std::ffi::{c_int, c_longlong, c_void};
use std::path::{Path, PathBuf};

use accel_ir::Type;
use accel_ir::error::Result;

use super::StatusKind::{Declined, Fault, OutOfMemory};
use super::{OrDeclined, Search, Statuses};
use crate::driver::{Address, Handle};
use crate::loader::{load_after, symbol};

const NAMES: [&str; 2] = if cfg!(windows) {
    ["cublas64_13.dll", "cublas64_12.dll"]
} else {
    ["libcublas.so.13", "libcublas.so.12"]
};

const STATUSES: Statuses = Statuses(&[
    (1, "CUBLAS_STATUS_NOT_INITIALIZED", OutOfMemory),
    (3, "CUBLAS_STATUS_ALLOC_FAILED", OutOfMemory),
    (7, "CUBLAS_STATUS_INVALID_VALUE", Fault),
    (8, "CUBLAS_STATUS_ARCH_MISMATCH", Declined),
    (11, "CUBLAS_STATUS_MAPPING_ERROR", Fault),
    (13, "CUBLAS_STATUS_EXECUTION_FAILED", Fault),
    (14, "CUBLAS_STATUS_INTERNAL_ERROR", Fault),
    (15, "CUBLAS_STATUS_NOT_SUPPORTED", Declined),
]);
const NOT_TRANSPOSED: c_int = 0;
const DEFAULT_ALGORITHM: c_int = -1;
const COMPUTE_32F: c_int = 68;
const COMPUTE_64F: c_int = 70;
/// The default math mode, except that partial sums of 16-bit floats stay in `f32`.
const FULL_PRECISION: c_int = 16;

// Handles and addresses are pointers, which are as wide as these integers on every system with CUDA.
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
}

/// A batch of products of row-major matrices, `[m, k]` by `[k, n]`. No extent is zero.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GemmShape {
    pub ty: Type,
    pub batch: c_int,
    pub m: c_int,
    pub k: c_int,
    pub n: c_int,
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
    /// Queues `c = a * b`.
    pub fn multiply(
        &mut self,
        product: GemmShape,
        [a, b, c]: [Address; 3],
    ) -> Result<OrDeclined<()>> {
        let (BlasHandle(blas, handle), GemmShape { ty, batch, m, k, n }) = (&*self, product);
        let (data, compute) = match ty {
            Type::F32 => (0, COMPUTE_32F),
            Type::F64 => (1, COMPUTE_64F),
            Type::F16 => (2, COMPUTE_32F),
            Type::C32 => (4, COMPUTE_32F),
            Type::C64 => (5, COMPUTE_64F),
            Type::BF16 => (14, COMPUTE_32F),
            _ => return Ok(Err(format!("cuBLAS has no {ty}"))),
        };
        // A real scaling factor is the first half of a complex one, which cuBLAS wants aligned as a
        // whole.
        #[repr(C, align(16))]
        struct Factor<T>([T; 2]);
        let (single, double, zero) =
            (Factor([1.0f32, 0.0]), Factor([1.0f64, 0.0]), Factor([0.0f64; 2]));
        let one = if compute == COMPUTE_32F {
            single.0.as_ptr().cast()
        } else {
            double.0.as_ptr().cast()
        };
        let (zero, plain) = (zero.0.as_ptr().cast(), NOT_TRANSPOSED);
        let size = |rows: c_int, columns: c_int| c_longlong::from(rows) * c_longlong::from(columns);

        // Read in column-major order, each matrix is its transpose, so the operands are exchanged.
        //
        // SAFETY: the handle is live and borrowed by this call alone, the factors are read before
        // it returns, and the caller's memory holds matrices of these extents.
        #[rustfmt::skip]
        let status = unsafe {
            match batch {
                1 => (blas.gemm)(
                    *handle, plain, plain, n, m, k,
                    one, b, data, n, a, data, k,
                    zero, c, data, n,
                    compute, DEFAULT_ALGORITHM,
                ),
                _ => (blas.batched_gemm)(
                    *handle, plain, plain, n, m, k,
                    one, b, data, n, size(k, n), a, data, k, size(m, k),
                    zero, c, data, n, size(m, n),
                    batch, compute, DEFAULT_ALGORITHM,
                ),
            }
        };
        STATUSES.check(&mut [("cublasGemmEx", &mut || status)])
    }
}

impl Drop for BlasHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.0.destroy)(self.1) };
    }
}
