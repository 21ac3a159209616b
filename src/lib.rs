//! An array language embedded in Rust. Typed combinators are fused into CUDA kernels, which are
//! compiled at run time and cached on disk. Without a GPU, the same programs become vectorised C.
//!
//! ```
//! use accel::*;
//!
//! let xs = Vector::from(vec![1.0f32, 2.0, 3.0]);
//! let ys = run(map(|x| x * 2.0 + 1.0, use_(&xs)))?;
//! assert_eq!(ys.to_vec()?, [3.0, 5.0, 7.0]);
//!
//! // Traced and planned once; each call only launches.
//! let dot = run1(|a: Acc<f32, Dim1>, b: Acc<f32, Dim1>| (a * b).sum())?;
//! assert_eq!(dot.call((&xs, &ys))?.item()?, 34.0);
//! # Ok::<(), Error>(())
//! ```
//!
//! | Type | What it is |
//! |---|---|
//! | [`Array`] | An array that exists, on the host or on a device |
//! | [`Acc`] | A computation of an array. [`use_`] makes one, and [`run`] runs it |
//! | [`Exp`] | A scalar inside a closure such as that of [`map`] |
//! | [`Size`] | An extent of an `Acc` |
//! | [`Prepared`] | A function of arrays, made by [`run1`] |
//! | [`Pending`] | The result of a call that may not have finished, from [`run_async`] |
//! | [`Backend`] | Where programs run: [`Cuda`], several [`Gpus`], the [`Cpu`] or the [`Interpreter`] |
//!
//! Closures work on `Exp`s, which compare with `x.lt(y)` and choose with [`cond`]. Inside [`exp!`] and
//! [`macro@function`], Rust's own `<`, `if`, `match` and loops do too.
//!
//! Building a computation never fails or panics. A mistake comes back from `run` as an [`Error`]
//! that gives the operation, the values and your file and line; the `Errors` section of each
//! operation names the [`ErrorKind`]. An error in a value that no result depends on may go
//! unreported.
//!
//! To read the source, start at `src/backend.rs`, which defines [`run`]. `accel-core` defines the
//! operations, `accel-trace` records them as a program, `accel-opt` fuses that program into
//! kernels, and `accel-runtime` runs the kernels through `accel-cuda` or `accel-cpu`.
//! `docs/architecture.md` follows one computation through all of these crates.

// `#[derive(Elt)]` names this crate.
#[cfg(feature = "arrow")]
extern crate self as accel;

mod backend;
mod cpu;
mod cuda;
mod debugging;
mod doctor;
mod explain;
mod foreign;
mod gpus;
mod graphviz;
#[cfg(any(feature = "arrow", feature = "dlpack", feature = "safetensors"))]
mod interop;
mod macros;
#[cfg(feature = "mpi")]
mod ranks;
mod rt;

pub use accel_core::call::{Pending, Prepared, Status};
#[cfg(feature = "npy")]
pub use accel_core::data::{NpyHeader, ToNpy};
pub use accel_core::lang::array::*;
pub use accel_core::lang::scalar::*;
pub use accel_core::lang::{
    Acc, AnyInt, Array, ArrayFn, Arrays, Bits, Broadcast, CanGrow, Dim, Dim0, Dim1, Dim2, Dim3,
    Dim4, Dim5, Dim6, Elt, Enum, Exp, ExpOf, Extents, Float, HasAxis, HostOf, Input, Int, IntoAcc,
    IntoExp, IntoIndex, IntoShape, IntoSize, IntoTarget, Lift, Matrix, Num, Offset, Ordered, Param,
    Prim, Random, Scalar, Size, SizeRange, Sliceable, Stackable, Vector,
};
pub use accel_cuda::runtime::{Counters, KernelProfile, Profile};
pub use accel_ir::error::{Error, ErrorKind, Result};
pub use accel_runtime::cache::CacheStatistics;
pub use accel_runtime::exec::Progress;
pub use backend::{Backend, Interpreter, run, run_async, run1, synchronize};
pub use cpu::{Cpu, CpuBuilder};
pub use cuda::{Cuda, CudaBuilder, DeviceInfo, DeviceSlice};
pub use debugging::eval;
pub use doctor::{Diagnosis, Finding, doctor};
pub use explain::{Explanation, explain};
pub use foreign::{Native, NativeExp, foreign, foreign_exp};
pub use gpus::Gpus;
#[cfg(feature = "arrow")]
pub use interop::arrow::{Arrow, Code, CodeExp, Dictionaries, Strings};
#[cfg(feature = "dlpack")]
pub use interop::dlpack::Dlpack;
#[cfg(feature = "safetensors")]
pub use interop::safetensors::{Safetensors, SafetensorsWriter};
pub use macros::*;
#[cfg(feature = "mpi")]
pub use ranks::Ranks;

/// For accel's own macros and tests. Nothing here is stable.
#[doc(hidden)]
pub mod __rt {
    pub use accel_core::lang::{
        Now, Parts, RowReader, RowWriter, Source, Structure, Timing, Variant, Views, copy,
        list_variants, push_absent, skip_absent,
    };
    pub use accel_runtime::exec::{Inputs, Results};

    pub use crate::backend::{from_engine, with_splitting};
    pub use crate::cpu::from_processor;
    pub use crate::cuda::from_gpu;
    #[cfg(feature = "mpi")]
    pub use crate::ranks::{group_of, ranks_with};
    pub use crate::rt::*;
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/language.md")]
struct Language;

#[cfg(all(doctest, feature = "complex"))]
#[doc = include_str!("../docs/libraries.md")]
struct Libraries;

#[cfg(doctest)]
#[doc = include_str!("../docs/cpu.md")]
struct OnTheCpu;

#[cfg(doctest)]
#[doc = include_str!("../docs/cuda.md")]
struct OwnCuda;

#[cfg(all(doctest, feature = "ndarray", feature = "npy"))]
#[doc = include_str!("../docs/data.md")]
struct Data;

#[cfg(all(doctest, feature = "arrow", feature = "dlpack", feature = "safetensors"))]
#[doc = include_str!("../docs/interop.md")]
struct Interop;

#[cfg(doctest)]
#[doc = include_str!("../docs/debugging.md")]
struct Debugging;

#[cfg(all(doctest, feature = "npy", feature = "mpi"))]
#[doc = include_str!("../docs/scaling.md")]
struct Scaling;

#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../docs/nesting.md")]
struct Nesting;

#[cfg(doctest)]
#[doc = include_str!("../docs/derivatives.md")]
struct Derivatives;

#[cfg(doctest)]
#[doc = include_str!("../docs/from-accelerate.md")]
struct FromAccelerate;

#[cfg(doctest)]
#[doc = include_str!("../docs/from-numpy.md")]
struct FromNumpy;
