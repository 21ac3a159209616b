//! The matrix product. For floats and complex numbers it is traced as a library call whose fallback
//! is a fold. For integers it is always that fold.

use accel_ir::error::Site;
use accel_ir::{Binary, Fold, Kind, Library, Rule, Type};
use accel_trace::scalar::zero;
use accel_trace::{OpBuilder, Ref, View};

use super::primitive::{by, generate, library, one};
use crate::lang::{Acc, CanGrow, HasAxis, IntoAcc, Num};

/// The product of a matrix `[m, k]` and a matrix `[k, n]`. Arrays of rank 3 to 5 are batches of
/// matrices, and their other extents must be equal.
///
/// Floats and complex numbers go to a library: `matrixmultiply` on the CPU, and cuBLAS on a GPU if
/// that is installed. So the operands are stored, and nothing fuses into the product. A library
/// does not round the operands to a narrower type, but it uses fused multiply-adds, so the last
/// bits differ from those of a [`sum`](super::sum). Without a library, and for integers, which
/// wrap, the product is computed as such a sum. Halves are summed as `f32` in either case.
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
    let args = [(left, a), (right, b)]
        .map(|(shape, xs)| View { shape: shape.to_vec(), columns: xs.columns.clone() });
    Acc::of(match T::__TYPE.is_int() {
        true => product(site, &args),
        false => library(site, Library::Matmul, &args, &shape, |args| product(site, args)),
    })
}

impl<T: Num, D: HasAxis<Smaller: HasAxis> + CanGrow> Acc<T, D> {
    /// The method form of [`matmul`].
    #[track_caller]
    pub fn matmul(&self, other: impl IntoAcc<T, D>) -> Acc<T, D> {
        matmul(self, other)
    }
}

/// One fold over `[.., m, n, k]`, so that not even the interpreter stores the terms.
fn product(site: Site, args: &[View]) -> View {
    let (a, b) = (&args[0], &args[1]);
    let (ty, rank) = (a.columns[0].1, a.shape.len());
    let wide = if ty.is_half() { Type::F32 } else { ty };
    let space = [&a.shape[..rank - 1], &b.shape[rank - 1..], &a.shape[rank - 1..]].concat();
    let space = Ref::require(site, Rule::Shape, space);

    let mut builder = OpBuilder::new(site);
    let operator = builder.function(&[wide; 2], |both| by(Binary::Add)(&both[..1], &both[1..]));
    let seed = Some(builder.function(&[], |_| one(zero(wide))));
    let kind = Kind::Fold(Box::new(Fold { kept: rank, operator, seed, offsets: None }));
    let [sums] = builder.finish(kind, &space, [&space[..rank]], |index| {
        let (batch, [i, j, k]) = (&index[..rank - 2], [0, 1, 2].map(|n| index[rank - 2 + n]));
        let term = |xs: &View, at: [_; 2]| xs.read(&[batch, &at].concat())[0].cast(wide);
        one(term(a, [i, k]).binary(Binary::Mul, term(b, [k, j])))
    });
    if ty == wide { sums } else { generate(site, &sums.shape, |at| one(sums.read(at)[0].cast(ty))) }
}
