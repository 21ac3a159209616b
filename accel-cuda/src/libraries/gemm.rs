//! Translates a strided matrix product into the terms of cuBLAS and cuBLASLt.
//!
//! accel's matrices are row-major and cuBLAS's are column-major, in which order each matrix reads
//! as its transpose. So a product is computed with its operands exchanged. cuBLAS has one stride
//! for a batch, so a batch with several strides takes several calls.

use std::ffi::{c_int, c_void};

use accel_ir::Type;
use accel_runtime::exec::{GemmAxis, GemmShape, PerArray};

use crate::driver::Address;

const COMPUTE_32F: c_int = 68;
const COMPUTE_64F: c_int = 70;
/// Storing two operands and multiplying them takes this many launches.
const LAUNCHES_IF_STORED: usize = 3;
/// A call takes a few microseconds, and so does copying this many bytes. With less to read for each
/// of many calls, it is faster to store the operands so that one call takes them all.
const LEAST_BYTES_PER_CALL: usize = 2 << 20;

/// The layout of a batch of column-major matrices.
#[derive(Debug, Clone, Copy)]
pub(super) struct Matrices {
    /// The rows and the columns as they are stored.
    pub extents: [c_int; 2],
    /// Whether the product uses the transpose of what is stored, as a `cublasOperation_t`.
    pub operation: c_int,
    /// The leading dimension: the distance between columns.
    pub leading: c_int,
    /// The distance between matrices.
    pub stride: i64,
}

/// What the product is added to.
#[derive(Debug, Clone, Copy)]
pub(super) enum Addend {
    /// One contiguous row, which is added to every row.
    Bias,
    Matrices(Matrices),
}

/// The calls that compute a batch of products.
#[derive(Debug, Clone)]
pub(crate) struct Calls {
    ty: Type,
    /// The element type, as a `cudaDataType`.
    pub(super) data: c_int,
    /// The type of the sums, as a `cublasComputeType_t`.
    pub(super) compute: c_int,
    /// The terms of each sum.
    pub(super) k: c_int,
    /// The matrices that one call takes.
    pub(super) batch: c_int,
    pub(super) a: Matrices,
    pub(super) b: Matrices,
    pub(super) addend: Option<Addend>,
    pub(super) result: Matrices,
    /// The axes of the batch that take a call for each step.
    outer: Vec<GemmAxis>,
    offsets: PerArray,
}

/// A scaling factor in the type that cuBLAS wants. A real factor is the first half of a complex
/// one, which must be aligned as a whole.
#[repr(C, align(16))]
pub(super) union Factor {
    single: [f32; 2],
    double: [f64; 2],
}

impl Factor {
    pub fn as_ptr(&self) -> *const c_void {
        std::ptr::from_ref(self).cast()
    }
}

impl Matrices {
    /// The layout of `array`, whose row-major matrices have these axes, if cuBLAS can express it.
    fn of(array: usize, [rows, columns]: [GemmAxis; 2], batch: GemmAxis) -> Option<Matrices> {
        let stored = |along: GemmAxis, across: GemmAxis, operation| {
            let leading = if across.extent == 1 { along.extent } else { across.strides[array] };
            let is_contiguous = along.extent == 1 || along.strides[array] == 1;
            (is_contiguous && leading >= along.extent).then_some(())?;
            Some(Matrices {
                extents: [along.extent.try_into().ok()?, across.extent.try_into().ok()?],
                operation,
                leading: leading.try_into().ok()?,
                stride: batch.strides[array] as i64,
            })
        };
        stored(columns, rows, 0).or_else(|| stored(rows, columns, 1))
    }
}

impl Calls {
    /// Returns `None` if cuBLAS cannot express the product, or would need many small calls.
    pub fn of(shape: &GemmShape, has_addend: bool) -> Option<Calls> {
        let &GemmShape { ty, m, n, k, offsets, .. } = shape;
        let (data, compute) = match ty {
            Type::F32 => (0, COMPUTE_32F),
            Type::F64 => (1, COMPUTE_64F),
            Type::F16 => (2, COMPUTE_32F),
            Type::C32 => (4, COMPUTE_32F),
            Type::C64 => (5, COMPUTE_64F),
            Type::BF16 => (14, COMPUTE_32F),
            _ => return None,
        };
        let mut outer = shape.batch.to_vec();
        let longest = (0..outer.len()).max_by_key(|&axis| outer[axis].extent);
        let batch = longest.map_or(GemmAxis::UNIT, |axis| outer.remove(axis));
        let read = (batch.extent * k.extent).saturating_mul((m.extent + n.extent) * ty.bytes());
        let count = shape.count() / batch.extent;
        (count <= LAUNCHES_IF_STORED || read >= LEAST_BYTES_PER_CALL).then_some(())?;

        let is_bias = shape.batch.iter().chain([&m]).all(|axis| axis.strides[2] == 0);
        let addend = match Matrices::of(2, [m, n], batch) {
            _ if !has_addend => None,
            _ if is_bias && n.strides[2] == 1 => Some(Addend::Bias),
            matrices => Some(Addend::Matrices(matrices.filter(|own| own.operation == 0)?)),
        };
        Some(Calls {
            ty,
            data,
            compute,
            k: k.extent.try_into().ok()?,
            batch: batch.extent.try_into().ok()?,
            a: Matrices::of(0, [m, k], batch)?,
            b: Matrices::of(1, [k, n], batch)?,
            addend,
            result: Matrices::of(3, [m, n], batch)?,
            outer,
            offsets,
        })
    }

    /// The addresses that each call starts at, given those of the columns.
    pub(super) fn starts(
        &self,
        columns: PerArray<Address>,
    ) -> impl Iterator<Item = PerArray<Address>> {
        (0..self.outer.iter().map(|axis| axis.extent).product()).map(move |call| {
            let starts = GemmAxis::starts(&self.outer, call, self.offsets);
            std::array::from_fn(|array| columns[array] + (starts[array] * self.ty.bytes()) as u64)
        })
    }

    /// The type of the factors of a real product, as a `cudaDataType`.
    pub(super) fn factor_type(&self) -> c_int {
        (self.compute == COMPUTE_64F).into()
    }

    pub(super) fn factor(&self, value: f64) -> Factor {
        match self.compute {
            COMPUTE_32F => Factor { single: [value as f32, 0.0] },
            _ => Factor { double: [value, 0.0] },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A batch of `[m, 8]` by `[8, 16]`, with these strides of `a` along its rows and its columns.
    fn shape(m: usize, a: [usize; 2], batch: &[GemmAxis]) -> GemmShape {
        GemmShape {
            is_repeated: false,
            ty: Type::F32,
            batch: batch.into(),
            m: GemmAxis { extent: m, strides: [a[0], 0, 0, 16] },
            n: GemmAxis { extent: 16, strides: [0, 1, 1, 1] },
            k: GemmAxis { extent: 8, strides: [a[1], 16, 0, 0] },
            offsets: [3, 0, 0, 0],
        }
    }

    #[test]
    fn strides_become_transposes_and_leading_dimensions() {
        let a = |strides| Calls::of(&shape(4, strides, &[]), false).map(|calls| calls.a);
        let summary = |strides| a(strides).map(|a| (a.operation, a.leading, a.extents));
        assert_eq!(summary([10, 1]), Some((0, 10, [8, 4])));
        assert_eq!(summary([1, 5]), Some((1, 5, [4, 8])));
        assert_eq!([summary([7, 1]), summary([16, 2])], [None, None]);
    }

    #[test]
    fn a_batch_with_two_strides_takes_several_calls_if_those_are_large() {
        let batch =
            [(4, 100), (5, 8)].map(|(extent, a)| GemmAxis { extent, strides: [a, 0, 0, 0] });
        assert!(Calls::of(&shape(4, [24, 1], &batch), false).is_none());
        let calls = Calls::of(&shape(1 << 20, [24, 1], &batch), true).unwrap();
        assert!(matches!((calls.batch, calls.a.stride, calls.addend), (5, 8, Some(Addend::Bias))));
        assert_eq!(
            Vec::from_iter(calls.starts([0; 4]).map(|starts| starts[0])),
            [12, 412, 812, 1212]
        );
    }
}
