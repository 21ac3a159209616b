//! Bindings to cuBLASLt, for matrix products with an epilogue: an addend, or a ReLU.
//!
//! cuBLASLt comes with cuBLAS, and accepts its handles. Whatever it cannot plan is declined without
//! a warning, since cuBLAS then computes the plain product.

use std::ffi::{c_int, c_void};
use std::path::Path;

use accel_ir::error::Result;
use accel_runtime::exec::PerArray;

use super::OrDeclined;
use super::blas::STATUSES;
use super::gemm::{Addend, Calls, Matrices};
use crate::driver::{Address, Handle};
use crate::loader::{load, symbol};

// The attributes of an operation, of a layout and of a search, and their values.
const TRANSPOSE_A: c_int = 3;
const TRANSPOSE_B: c_int = 4;
const EPILOGUE: c_int = 7;
const BIAS_POINTER: c_int = 8;
const BATCH_COUNT: c_int = 5;
const BATCH_STRIDE: c_int = 6;
const MAX_WORKSPACE: c_int = 1;
const REDUCTION_SCHEMES: c_int = 3;
/// The attributes for the alignments of B, C and D follow this one.
const ALIGNMENT_OF_A: c_int = 5;
const NO_EPILOGUE: u32 = 1;
const RELU: u32 = 2;
const BIAS: u32 = 4;
/// The parts of a split sum are added by a second kernel, unrounded and in a fixed order.
const REDUCE_IN_COMPUTE_TYPE: u32 = 2;

/// The most device memory that an algorithm may use for itself.
const MAX_WORK_BYTES: u64 = 32 << 20;
/// No algorithm needs a greater alignment.
const MAX_ALIGNMENT: u64 = 256;

type Destroy = unsafe extern "C" fn(usize) -> c_int;
type SetAttribute = unsafe extern "C" fn(usize, c_int, *const c_void, usize) -> c_int;
#[rustfmt::skip]
type Search = unsafe extern "C" fn(
    usize, usize, usize, usize, usize, usize, usize, c_int, *mut Choice, *mut c_int,
) -> c_int;
#[rustfmt::skip]
type Matmul = unsafe extern "C" fn(
    usize, usize,
    *const c_void, Address, usize, Address, usize,
    *const c_void, Address, usize, Address, usize,
    *const [u64; 8], Address, usize, usize,
) -> c_int;

/// A `cublasLtMatmulHeuristicResult_t`.
#[derive(Debug, Default)]
#[repr(C)]
struct Choice {
    algorithm: [u64; 8],
    work_bytes: usize,
    status: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

/// A cuBLASLt that has been loaded.
#[derive(Debug, Clone)]
pub(super) struct BlasLt {
    new_operation: unsafe extern "C" fn(*mut usize, c_int, c_int) -> c_int,
    new_layout: unsafe extern "C" fn(*mut usize, c_int, u64, u64, i64) -> c_int,
    new_preference: unsafe extern "C" fn(*mut usize) -> c_int,
    operation: (SetAttribute, Destroy),
    layout: (SetAttribute, Destroy),
    preference: (SetAttribute, Destroy),
    search: Search,
    matmul: Matmul,
}

/// One of cuBLASLt's descriptors, which live on the host.
#[derive(Debug)]
struct Descriptor(usize, (SetAttribute, Destroy));

impl Descriptor {
    /// Wraps what `create` makes. `functions` must be those for that kind of descriptor.
    fn new(
        functions: (SetAttribute, Destroy),
        create: impl FnOnce(&mut usize) -> c_int,
    ) -> Option<Descriptor> {
        let mut raw = 0;
        (create(&mut raw) == 0).then(|| Descriptor(raw, functions))
    }

    fn set<T>(&self, attribute: c_int, value: T) -> Option<()> {
        let Descriptor(raw, (set, _)) = *self;
        // SAFETY: the descriptor is live, and the library reads only the bytes of `value`.
        (unsafe { set(raw, attribute, (&raw const value).cast(), size_of::<T>()) } == 0)
            .then_some(())
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let Descriptor(raw, (_, destroy)) = *self;
        // SAFETY: the descriptor is live, and is not used again.
        unsafe { destroy(raw) };
    }
}

/// A product for which cuBLASLt has chosen an algorithm.
#[derive(Debug)]
pub(crate) struct LtPlan<'a> {
    matmul: Matmul,
    handle: &'a usize,
    calls: &'a Calls,
    columns: PerArray<Address>,
    operation: Descriptor,
    /// The layouts of A, B, C and D, which are `b`, `a`, the addend and the result.
    layouts: [Descriptor; 4],
    choice: Choice,
}

impl BlasLt {
    /// Loads the cuBLASLt that belongs to the cuBLAS at `blas`.
    pub fn beside(blas: &Path) -> Result<BlasLt, String> {
        let name = blas.file_name().unwrap_or_default().to_string_lossy();
        let path = &blas.with_file_name(name.replacen("cublas", "cublasLt", 1));
        let library = load(path)?;
        // SAFETY: each field has the type of its function in `cublasLt.h`.
        unsafe {
            let functions = |kind: &str| -> Result<_, String> {
                let set = symbol(library, path, &format!("cublasLt{kind}SetAttribute"))?;
                Ok((set, symbol(library, path, &format!("cublasLt{kind}Destroy"))?))
            };
            Ok(BlasLt {
                new_operation: symbol(library, path, "cublasLtMatmulDescCreate")?,
                new_layout: symbol(library, path, "cublasLtMatrixLayoutCreate")?,
                new_preference: symbol(library, path, "cublasLtMatmulPreferenceCreate")?,
                operation: functions("MatmulDesc")?,
                layout: functions("MatrixLayout")?,
                preference: functions("MatmulPreference")?,
                search: symbol(library, path, "cublasLtMatmulAlgoGetHeuristic")?,
                matmul: symbol(library, path, "cublasLtMatmul")?,
            })
        }
    }

    /// Chooses an algorithm for a real product whose arrays are in `columns`, if there is one.
    /// `handle` is a live handle of cuBLAS.
    pub fn plan<'a>(
        &self,
        handle: &'a usize,
        calls: &'a Calls,
        columns: PerArray<Address>,
        has_relu: bool,
    ) -> Option<LtPlan<'a>> {
        // SAFETY: the pointer is to a local.
        let operation = Descriptor::new(self.operation, |raw| unsafe {
            (self.new_operation)(raw, calls.compute, calls.factor_type())
        })?;
        operation.set(TRANSPOSE_A, calls.b.operation)?;
        operation.set(TRANSPOSE_B, calls.a.operation)?;
        let (mut epilogue, mut addend) = (if has_relu { RELU } else { 0 }, calls.result);
        match calls.addend {
            Some(Addend::Bias) => {
                epilogue |= BIAS;
                operation.set(BIAS_POINTER, calls.starts(columns).next()?[2])?;
            }
            Some(Addend::Matrices(matrices)) => addend = matrices,
            None => {}
        }
        operation.set(EPILOGUE, epilogue.max(NO_EPILOGUE))?;
        let [a, b, c, d] = [calls.b, calls.a, addend, calls.result].map(|m| self.layout(calls, m));
        let layouts = [a?, b?, c?, d?];

        // SAFETY: the pointer is to a local.
        let preference =
            Descriptor::new(self.preference, |raw| unsafe { (self.new_preference)(raw) })?;
        preference.set(MAX_WORKSPACE, MAX_WORK_BYTES)?;
        preference.set(REDUCTION_SCHEMES, REDUCE_IN_COMPUTE_TYPE)?;
        for (array, attribute) in (0..4).zip(ALIGNMENT_OF_A..) {
            let bits =
                arguments(calls, columns).fold(MAX_ALIGNMENT, |bits, call| bits | call[array]);
            preference.set(attribute, 1u32 << bits.trailing_zeros())?;
        }
        let (mut choice, mut found) = (Choice::default(), 0);
        let [a, b, c, d] = layouts.each_ref().map(|layout| layout.0);
        // SAFETY: the handle and the descriptors are live, and there is room for one result.
        let status = unsafe {
            (self.search)(
                *handle,
                operation.0,
                a,
                b,
                c,
                d,
                preference.0,
                1,
                &mut choice,
                &mut found,
            )
        };
        let matmul = self.matmul;
        (status == 0 && found == 1 && choice.status == 0).then_some(LtPlan {
            matmul,
            handle,
            calls,
            columns,
            operation,
            layouts,
            choice,
        })
    }

    fn layout(&self, calls: &Calls, matrices: Matrices) -> Option<Descriptor> {
        let [rows, columns] = matrices.extents.map(|extent| extent as u64);
        // SAFETY: the pointer is to a local.
        let layout = Descriptor::new(self.layout, |raw| unsafe {
            (self.new_layout)(raw, calls.data, rows, columns, matrices.leading.into())
        })?;
        layout.set(BATCH_COUNT, calls.batch)?;
        layout.set(BATCH_STRIDE, matrices.stride).map(|()| layout)
    }
}

/// The addresses of A, B, C and D for each call. Without matrices to add, C is D, and is not read.
fn arguments(calls: &Calls, columns: PerArray<Address>) -> impl Iterator<Item = [Address; 4]> {
    let has_c = matches!(calls.addend, Some(Addend::Matrices(_)));
    calls.starts(columns).map(move |[a, b, c, d]| [b, a, if has_c { c } else { d }, d])
}

impl LtPlan<'_> {
    /// The device memory that [`run`](Self::run) needs for itself.
    pub fn work_bytes(&self) -> usize {
        self.choice.work_bytes
    }

    /// Queues the product with the factors `alpha` and `beta`. A bias is never scaled.
    pub fn run(
        &self,
        [alpha, beta]: [f64; 2],
        work: Address,
        stream: Handle,
    ) -> Result<OrDeclined<()>> {
        let has_c = matches!(self.calls.addend, Some(Addend::Matrices(_)));
        let [alpha, beta] = [alpha, if has_c { beta } else { 0.0 }].map(|x| self.calls.factor(x));
        let layouts = self.layouts.each_ref().map(|layout| layout.0);
        // SAFETY: the handle and the descriptors are live, the factors are read before the call
        // returns, and the caller's memory holds the work area and matrices of these layouts.
        #[rustfmt::skip]
        let call = |[a, b, c, d]: [Address; 4]| unsafe {
            (self.matmul)(
                *self.handle, self.operation.0,
                alpha.as_ptr(), a, layouts[0], b, layouts[1],
                beta.as_ptr(), c, layouts[2], d, layouts[3],
                &self.choice.algorithm, work, self.choice.work_bytes, stream.0,
            )
        };
        let failure = arguments(self.calls, self.columns).map(call).find(|&status| status != 0);
        STATUSES.check(&mut [("cublasLtMatmul", &mut || failure.unwrap_or(0))])
    }
}
