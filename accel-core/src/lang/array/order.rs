//! Defines the total order that sorting, searching and grouping use. Unlike IEEE comparison, it
//! makes all NaNs equal and places them last.

use accel_ir::{Binary, Op, Unary};
use accel_trace::Handle;
use accel_trace::scalar::{self, boolean};

use crate::lang::elt::prefixes;
use crate::lang::{Elt, Ordered};

/// An element with a total order: an [`Ordered`] primitive, or a tuple or an array of keys, which
/// compare field by field. This trait is sealed.
///
/// `false` is below `true`. -0 equals 0, so a sort leaves zeros in their order and with their signs.
/// All NaNs are equal to each other and above everything else.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(sort(Vector::from(vec![(1, true), (0, true), (1, false)])))?.to_vec()?, [(0, true), (1, false), (1, true)]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no order to sort by",
    note = "use `sort_by_key` with a number, or with a tuple or an array of numbers"
)]
pub trait SortKey: Elt + sealed::Sortable {}

mod sealed {
    pub trait Sortable {}
}

#[diagnostic::do_not_recommend]
impl<T: Ordered> SortKey for T {}
impl<T: Ordered> sealed::Sortable for T {}

#[diagnostic::do_not_recommend]
impl<T: SortKey, const N: usize> SortKey for [T; N] {}
impl<T: SortKey, const N: usize> sealed::Sortable for [T; N] {}

macro_rules! tuples {
    ($($A:ident $_b:tt $_c:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($A: SortKey),*> SortKey for ($($A,)*) {}
        impl<$($A: SortKey),*> sealed::Sortable for ($($A,)*) {}
    };
}
prefixes!(tuples [] A M 0 B N 1 C O 2 D P 3 E Q 4 F R 5 G S 6 H T 7 I U 8 J V 9 K W 10 L X 11);

/// Maps a key to an unsigned integer of the same width, preserving the order.
fn ordinal(key: Handle) -> Handle {
    let (ty, unsigned) = (key.ty(), key.ty().unsigned());
    let sign = Handle::Const(unsigned, 1 << (ty.width() - 1));
    if !ty.is_float() {
        let bits = key.cast(unsigned);
        return if ty.is_signed() { bits.binary(Binary::Xor, sign) } else { bits };
    }
    let bits = scalar::op(unsigned, Op::Bitcast, &[key]);
    // Both zeros become `sign`.
    let is_positive = bits.binary(Binary::Le, sign);
    let number = is_positive.select(bits.binary(Binary::Or, sign), bits.unary(Unary::Not));
    key.binary(Binary::Ne, key).select(Handle::Const(unsigned, unsigned.wrap(u64::MAX)), number)
}

/// Compares two keys with `Lt`, `Le` or `Ne`.
pub(super) fn compare(op: Binary, a: &[Handle], b: &[Handle]) -> Handle {
    let comparable = |key: Handle| if key.ty().is_float() { ordinal(key) } else { key };
    let mut verdict = boolean(op == Binary::Le);
    for (&a, &b) in a.iter().zip(b).rev() {
        let (a, b) = (comparable(a), comparable(b));
        verdict = a.binary(Binary::Eq, b).select(verdict, a.binary(op, b));
    }
    verdict
}
