//! Evaluates the description of a matrix product for the sizes of one call, which gives the numbers
//! that a BLAS library takes.
//!
//! Adjacent batch axes are merged wherever the strides allow. A batch that shares its right operand
//! merges into the rows, so it becomes one large product.

use accel_ir::poly::{Atom, Poly};
use accel_ir::{Factor, Product, Scalar, Sizes, Type};
use smallvec::SmallVec;

use crate::array::{Column, RawArray};

/// A number for each array of a product: `a`, `b`, the addend and the result.
pub type PerArray<T = usize> = [T; 4];

/// One loop of a product.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GemmAxis {
    /// The number of steps, which is not zero.
    pub extent: usize,
    /// How many elements one step advances in each array.
    pub strides: PerArray,
}

/// The loops of a batch of products, `[m, k]` by `[k, n]`.
#[derive(Debug, Clone)]
pub struct GemmShape {
    /// The type of all elements.
    pub ty: Type,
    /// The axes of the batch that could not be merged, outermost first.
    pub batch: SmallVec<[GemmAxis; 3]>,
    /// The rows of the result.
    pub m: GemmAxis,
    /// The columns of the result.
    pub n: GemmAxis,
    /// The terms of each sum.
    pub k: GemmAxis,
    /// The position of the first element of each array.
    pub offsets: PerArray,
    /// As [`Product::is_repeated`].
    pub is_repeated: bool,
}

/// A call that computes `alpha * a * b + beta * addend` into a new column. Every position that the
/// shape reaches lies within its column.
#[derive(Debug)]
pub struct Gemm<'a> {
    /// The loops.
    pub shape: GemmShape,
    /// The extents of the result.
    pub extents: SmallVec<[usize; 4]>,
    /// The columns of `a`, of `b` and, if there is one, of the addend.
    pub columns: SmallVec<[&'a Column; 3]>,
    /// The factor of the product. It is not zero, with which a library would skip the operands and
    /// miss their NaNs.
    pub alpha: f64,
    /// The factor of the addend, which is zero only if there is no addend.
    pub beta: f64,
    /// Whether negative results and NaNs must become zero.
    pub has_relu: bool,
}

impl GemmAxis {
    /// A loop of one step.
    pub const UNIT: GemmAxis = GemmAxis { extent: 1, strides: [0; 4] };

    /// One axis that visits the same positions as `inner` nested in this axis, if there is one.
    fn merged(self, inner: GemmAxis) -> Option<GemmAxis> {
        let is_seamless =
            || inner.strides.map(|stride| stride.saturating_mul(inner.extent)) == self.strides;
        match inner.extent {
            1 => Some(self),
            _ => is_seamless().then_some(GemmAxis { extent: self.extent * inner.extent, ..inner }),
        }
    }

    /// The positions at which matrix `number` of a batch with these `axes` starts.
    pub fn starts(axes: &[GemmAxis], mut number: usize, mut offsets: PerArray) -> PerArray {
        for axis in axes.iter().rev() {
            let step = number % axis.extent;
            offsets = std::array::from_fn(|array| offsets[array] + step * axis.strides[array]);
            number /= axis.extent;
        }
        offsets
    }
}

impl GemmShape {
    /// Returns `None` if the product has no terms, or if a stride or an offset is negative.
    pub(super) fn of(product: &Product, sizes: &Sizes) -> Option<GemmShape> {
        let [a, b] = &product.operands;
        let (rank, mut offsets) = (product.space.len(), [0; 4]);
        let axis = |&extent| GemmAxis { extent: sizes[extent] as usize, ..GemmAxis::UNIT };
        let mut axes: SmallVec<[GemmAxis; 6]> = product.space.iter().map(axis).collect();
        axes.iter().all(|axis| axis.extent > 0).then_some(())?;
        for (array, view) in [a, b].into_iter().chain(&product.epilogue.addend).enumerate() {
            offsets[array] = evaluate(&view.offset, sizes)?;
            for (axis, stride) in axes.iter_mut().zip(&view.strides) {
                axis.strides[array] = evaluate(stride, sizes)?;
            }
        }
        axes[..rank - 1].iter_mut().rfold(1, |stride, axis| {
            axis.strides[3] = stride;
            stride * axis.extent
        });

        let (mut m, n, k) = (axes[rank - 3], axes[rank - 2], axes[rank - 1]);
        let mut batch = SmallVec::<[GemmAxis; 3]>::new();
        for &axis in axes[..rank - 3].iter().filter(|axis| axis.extent > 1) {
            match batch.last_mut().and_then(|outer| Some((outer.merged(axis)?, outer))) {
                Some((merged, outer)) => *outer = merged,
                None => batch.push(axis),
            }
        }
        // Rows need a stride of their own in `a`, and none in `b`.
        let are_rows = |axis: &&GemmAxis| axis.strides[0] > 0 && axis.strides[1] == 0;
        if let Some(rows) = batch.last().filter(are_rows).and_then(|outer| outer.merged(m)) {
            m = rows;
            batch.pop();
        }
        Some(GemmShape {
            ty: product.ty,
            batch,
            m,
            n,
            k,
            offsets,
            is_repeated: product.is_repeated,
        })
    }

    /// The number of matrices in the batch.
    pub fn count(&self) -> usize {
        self.batch.iter().map(|axis| axis.extent).product()
    }

    /// The number of multiplications for one matrix.
    pub fn terms(&self) -> usize {
        self.m.extent * self.n.extent * self.k.extent
    }

    /// The number of elements that the loops read of an array, if they read none twice except by
    /// standing still.
    pub fn elements(&self, array: usize) -> usize {
        let axes = self.batch.iter().chain([&self.m, &self.n, &self.k]);
        axes.filter(|axis| axis.strides[array] > 0).map(|axis| axis.extent).product()
    }

    /// The last position that the loops reach in an array.
    fn last_position(&self, array: usize) -> Option<usize> {
        let mut axes = self.batch.iter().chain([&self.m, &self.n, &self.k]);
        axes.try_fold(self.offsets[array], |position, axis| {
            position.checked_add((axis.extent - 1).checked_mul(axis.strides[array])?)
        })
    }
}

impl<'a> Gemm<'a> {
    /// Returns `None` if no library should compute the product for these sizes and arguments.
    pub(super) fn of(product: &Product, sizes: &Sizes, args: &'a [RawArray]) -> Option<Gemm<'a>> {
        let (shape, epilogue) = (GemmShape::of(product, sizes)?, &product.epilogue);
        let has_addend = epilogue.addend.is_some();
        let (arrays, scalars) = args.split_at(2 + usize::from(has_addend));
        for (position, array) in arrays.iter().enumerate() {
            (shape.last_position(position)? < array.count()).then_some(())?;
        }
        let mut scalars = scalars.iter();
        let mut value = |factor: Option<Factor>| {
            let Some(Factor { scalar, divides }) = factor else { return Some(1.0) };
            let number = match scalar {
                Scalar::Constant(bits) => f64::from_bits(bits),
                Scalar::Argument => {
                    let column = &scalars.next()?.columns[0];
                    column.ty().float(column.host().ok()?.get(0)? as u64)
                }
            };
            // Libraries take most factors as `f32`.
            Some(if divides { number.recip() } else { number }).filter(|&x| (x as f32).is_normal())
        };
        let (alpha, beta) = (value(epilogue.alpha)?, value(epilogue.beta)?);
        let kept = &product.space[..product.space.len() - 1];
        Some(Gemm {
            shape,
            extents: kept.iter().map(|&extent| sizes[extent] as usize).collect(),
            columns: arrays.iter().map(|array| &array.columns[0]).collect(),
            alpha,
            beta: if has_addend { beta } else { 0.0 },
            has_relu: epilogue.has_relu,
        })
    }

    /// The number of elements of the result.
    pub fn result_len(&self) -> usize {
        self.extents.iter().product()
    }

    /// Whether the epilogue does more than scale the product.
    pub fn adds_or_clamps(&self) -> bool {
        self.beta != 0.0 || self.has_relu
    }
}

/// The value of a polynomial of sizes, unless it is negative or overflows.
fn evaluate(poly: &Poly, sizes: &Sizes) -> Option<usize> {
    let sum = poly.terms().iter().try_fold(0i64, |sum, term| {
        let product = term.factors.iter().try_fold(term.coefficient, |product, atom| match atom {
            Atom::Size(size) => product.checked_mul(sizes[*size]),
            Atom::Value(_) => None,
        });
        sum.checked_add(product?)
    });
    sum?.try_into().ok()
}
