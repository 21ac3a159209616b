//! The matrix product. For floats and complex numbers it is traced as a library call whose fallback
//! is a fold. For integers it is always that fold.

use accel_ir::error::Site;
use accel_ir::{Binary, Fold, Kind, Library, Native, Rule, Type};
use accel_trace::scalar::zero;
use accel_trace::{ControlKind, OpBuilder, Ref, View, control};

use super::primitive::{by, generate, one};
use crate::lang::{Acc, CanGrow, HasAxis, IntoAcc, Num};

/// The product of a matrix `[m, k]` and a matrix `[k, n]`. Arrays of rank 3 to 5 are batches of
/// matrices, and their other extents must be equal.
///
/// Floats and complex numbers go to a library: `matrixmultiply` on the CPU, and cuBLAS on a GPU if
/// that is installed. The library reads transposes, slices and replications where they lie. It also
/// applies a scale, a bias or an added matrix, and `max(0.0)`, in that order, if that saves a pass.
/// A library does not round the operands to a narrower type, but it uses fused multiply-adds and
/// rounds only its final result, so the last bits differ from those of a [`sum`](super::sum).
///
/// Small or thin matrices never go to a library, however many a batch holds. Their product is
/// computed as such a sum, which fuses with the operations around it. The same holds without a
/// library, and for integers, which wrap. Halves are summed as `f32` in either case.
///
/// For a matrix and a vector, `(m * v.replicate(0, m.extent(0))).sum()` fuses and is as fast.
///
/// # Errors
/// `Shape` if the shapes do not fit.
///
/// ```
/// # use accel::*;
/// let a = Matrix::from_vec([2, 2], vec![1.0, 2.0, 3.0, 4.0])?;
/// let b = Matrix::from_vec([2, 1], vec![10.0, 1.0])?;
/// assert_eq!(run(matmul(&a, &b))?.to_vec()?, [12.0, 34.0]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn matmul<T: Num, D: HasAxis<Smaller: HasAxis> + CanGrow>(
    a: impl IntoAcc<T, D>,
    b: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, a, b) = (Site::here("matmul"), a.__view(), b.__view());
    let extents = Ref::require(site, Rule::Product, [&a.shape[..], &b.shape].concat());
    let (left, right) = extents.split_at(D::RANK);
    let shape = [&left[..D::RANK - 1], &right[D::RANK - 1..]].concat();
    let shape = Ref::require(site, Rule::Shape, shape);
    let space = Ref::require(site, Rule::Shape, [&shape, &left[D::RANK - 1..]].concat());
    // The operands take their extents from `space`, so that its checks run before the call.
    let (batch, [m, n, k]) = (&space[..D::RANK - 2], [2, 1, 0].map(|back| &space[D::RANK - back]));
    let args = [(a, [m, k]), (b, [k, n])].map(|(xs, matrix)| View {
        shape: batch.iter().chain(matrix).cloned().collect(),
        columns: xs.columns.clone(),
    });
    let sums = product(site, &args, &space);
    if T::__TYPE.is_int() {
        return Acc::of(sums);
    }
    // The fallback takes no parameters, so that the optimiser can move it out of its block.
    let (shape, call) =
        (sums.shape.clone(), ControlKind::Foreign(Native::Library(Library::Matmul)));
    let results = control(site, call, &args, &[[Vec::new(), vec![sums]]]);
    Acc::of(View { shape, columns: results[0].columns.clone() })
}

impl<T: Num, D: HasAxis<Smaller: HasAxis> + CanGrow> Acc<T, D> {
    /// The method form of [`matmul`].
    #[track_caller]
    pub fn matmul(&self, other: impl IntoAcc<T, D>) -> Acc<T, D> {
        matmul(self, other)
    }
}

/// One fold over `[.., m, n, k]`, so that not even the interpreter stores the terms.
fn product(site: Site, [a, b]: &[View; 2], space: &[Ref]) -> View {
    let (ty, rank) = (a.columns[0].1, a.shape.len());
    let wide = if ty.is_half() { Type::F32 } else { ty };

    let mut builder = OpBuilder::new(site);
    let operator = builder.function(&[wide; 2], |both| by(Binary::Add)(&both[..1], &both[1..]));
    let seed = Some(builder.function(&[], |_| one(zero(wide))));
    let kind = Kind::Fold(Box::new(Fold { kept: rank, operator, seed, offsets: None }));
    let [sums] = builder.finish(kind, space, [&space[..rank]], |index| {
        let (batch, [i, j, k]) = (&index[..rank - 2], [0, 1, 2].map(|n| index[rank - 2 + n]));
        let term = |xs: &View, at: [_; 2]| xs.read(&[batch, &at].concat())[0].cast(wide);
        one(term(a, [i, k]).binary(Binary::Mul, term(b, [k, j])))
    });
    if ty == wide { sums } else { generate(site, &sums.shape, |at| one(sums.read(at)[0].cast(ty))) }
}
