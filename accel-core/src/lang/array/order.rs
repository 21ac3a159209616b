//! Defines the total order that sorting, searching and grouping use. Unlike IEEE comparison, it
//! makes all NaNs equal and places them last.
//!
//! The IR orders primitive fields from the first to the last. So each key is first turned into
//! [fields that compare in that way](ordered).

use std::cmp::Reverse;

use accel_ir::error::Site;
use accel_ir::{Binary, Op, Type, Unary};
use accel_trace::scalar::{self, boolean};
use accel_trace::{Handle, Handles, View};

use super::primitive::generate;
use crate::lang::elt::prefixes;
use crate::lang::{Elt, Ordered, Parts};

/// An element with a total order: an [`Ordered`] primitive, or a tuple, an array, an `Option` or a
/// [`Reverse`] of keys. Tuples and arrays compare field by field. This trait is sealed.
///
/// `false` is below `true`, and `None` is below every `Some`. -0 equals 0, so a sort leaves zeros
/// in their order and with their signs. All NaNs are equal to each other and above everything else.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(sort(Vector::from(vec![(1, true), (0, true), (1, false)])))?.to_vec()?, [(0, true), (1, false), (1, true)]);
/// assert_eq!(run(sort(Vector::from(vec![Some(-1), None])))?.to_vec()?, [None, Some(-1)]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no order to sort by",
    note = "use `sort_by_key` with a number, or with a tuple or an array of numbers"
)]
pub trait SortKey: Elt + sealed::Sortable {}

mod sealed {
    pub trait Sortable {
        /// Takes the fields of a key from `parts`, and pushes as many [ordered](super::ordered)
        /// fields.
        fn __order(parts: &mut super::Parts<'_>, out: &mut super::Handles);
    }
}

#[diagnostic::do_not_recommend]
impl<T: Ordered> SortKey for T {}
impl<T: Ordered> sealed::Sortable for T {
    fn __order(parts: &mut Parts<'_>, out: &mut Handles) {
        out.extend(parts.next().copied());
    }
}

#[diagnostic::do_not_recommend]
impl<T: SortKey, const N: usize> SortKey for [T; N] {}
impl<T: SortKey, const N: usize> sealed::Sortable for [T; N] {
    fn __order(parts: &mut Parts<'_>, out: &mut Handles) {
        (0..N).for_each(|_| T::__order(parts, out));
    }
}

#[diagnostic::do_not_recommend]
impl<T: SortKey> SortKey for Option<T> {}
impl<T: SortKey> sealed::Sortable for Option<T> {
    fn __order(parts: &mut Parts<'_>, out: &mut Handles) {
        let start = out.len();
        <(bool, T)>::__order(parts, out);
        // The fields of a `None` may hold anything.
        let is_some = out[start];
        for field in &mut out[start + 1..] {
            *field = is_some.select(*field, scalar::zero(field.ty()));
        }
    }
}

#[diagnostic::do_not_recommend]
impl<T: SortKey> SortKey for Reverse<T> {}
impl<T: SortKey> sealed::Sortable for Reverse<T> {
    fn __order(parts: &mut Parts<'_>, out: &mut Handles) {
        let start = out.len();
        T::__order(parts, out);
        out[start..].iter_mut().for_each(|field| *field = comparable(*field).unary(Unary::Not));
    }
}

macro_rules! tuples {
    ($($A:ident $_b:tt $_c:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($A: SortKey),*> SortKey for ($($A,)*) {}
        impl<$($A: SortKey),*> sealed::Sortable for ($($A,)*) {
            fn __order(_parts: &mut Parts<'_>, _out: &mut Handles) {
                $($A::__order(_parts, _out);)*
            }
        }
    };
}
prefixes!(tuples [] A M 0 B N 1 C O 2 D P 3 E Q 4 F R 5 G S 6 H T 7 I U 8 J V 9 K W 10 L X 11);

/// Fields that compare one after another as keys of type `K` do. The key is the first fields of
/// `fields`.
pub(super) fn ordered<K: SortKey>(fields: &[Handle]) -> Handles {
    let mut out = Handles::new();
    K::__order(&mut fields.iter(), &mut out);
    out
}

/// The [`ordered`] fields of an array of keys.
pub(super) fn key_columns<K: SortKey>(site: Site, keys: &View) -> View {
    keys.with(&Keyed::new(site, keys, ordered::<K>).all.columns[..K::__FIELDS])
}

/// An array whose elements have keys. A field that is also a field of the key serves as both.
pub(super) struct Keyed {
    /// The [`ordered`] fields of the keys, and then the other fields of the elements.
    pub all: View,
    keys: usize,
    /// For each field of an element, its position in `all`.
    places: Vec<usize>,
}

impl Keyed {
    pub fn new(site: Site, xs: &View, key: impl FnOnce(&[Handle]) -> Handles) -> Keyed {
        let mut sources = Vec::new();
        let mut all = generate(site, &xs.shape, |index| {
            let fields = xs.read(index);
            let key = key(&fields);
            sources.extend(key.iter().map(|part| fields.iter().position(|field| field == part)));
            key
        });
        let (keys, mut places) = (all.columns.len(), vec![None; xs.columns.len()]);
        for (place, field) in sources.into_iter().enumerate() {
            let Some(field) = field else { continue };
            (all.columns[place], places[field]) = (xs.columns[field].clone(), Some(place));
        }
        let places = places.into_iter().zip(&xs.columns).map(|(place, column)| {
            place.unwrap_or_else(|| {
                all.columns.push(column.clone());
                all.columns.len() - 1
            })
        });
        Keyed { places: places.collect(), all, keys }
    }

    /// The elements of an array whose first columns correspond to those of `all`.
    pub fn elements(&self, like: &View) -> View {
        like.with(&Vec::from_iter(self.places.iter().map(|&place| like.columns[place].clone())))
    }

    /// The elements, with each row in the order of its keys.
    pub fn sorted(&self, site: Site) -> View {
        self.elements(&self.all.sorted(site, self.keys, None))
    }
}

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

/// A field that the IR's comparisons order as a sort does.
fn comparable(field: Handle) -> Handle {
    if field.ty().is_float() { ordinal(field) } else { field }
}

/// An unsigned integer that never falls as the key rises. It holds as many of the key's leading
/// fields as fit in 64 bits.
pub(super) fn leading_bits(key: &[Handle]) -> Handle {
    let (mut width, mut bits) = (0, scalar::zero(Type::U32));
    for field in key {
        width += field.ty().width();
        let ty = match width {
            ..=32 => Type::U32,
            33..=64 => Type::U64,
            _ => break,
        };
        let shift = Handle::Const(Type::U32, field.ty().width().into());
        bits =
            bits.cast(ty).binary(Binary::Shl, shift).binary(Binary::Or, ordinal(*field).cast(ty));
    }
    bits
}

/// A `u64` whose bits all depend on the whole key. Equal keys have equal hashes.
pub(super) fn hash(key: &[Handle]) -> Handle {
    // The nearest odd number to 2^64 divided by the golden ratio.
    let multiplier = Handle::Const(Type::U64, 0x9e37_79b9_7f4a_7c15);
    let mix = |bits: Handle| {
        let product = bits.binary(Binary::Mul, multiplier);
        product.binary(Binary::Xor, product.binary(Binary::Shr, Handle::Const(Type::U32, 32)))
    };
    let absorb =
        |bits: Handle, &field| mix(bits.binary(Binary::Xor, ordinal(field).cast(Type::U64)));
    mix(key.iter().fold(multiplier, absorb))
}

/// Compares the [`ordered`] fields of two keys with `Lt`, `Le` or `Ne`.
pub(super) fn compare(op: Binary, a: &[Handle], b: &[Handle]) -> Handle {
    let mut verdict = boolean(op == Binary::Le);
    for (&a, &b) in a.iter().zip(b).rev() {
        let (a, b) = (comparable(a), comparable(b));
        verdict = a.binary(Binary::Eq, b).select(verdict, a.binary(op, b));
    }
    verdict
}
