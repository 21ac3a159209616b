//! Defines [`Segments`], turns lengths or offsets into checked offsets, and finds the segment that
//! contains a position.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use accel_ir::error::{ErrorKind, Site};
use accel_ir::{Binary, Check, Fault, SizeOp, Type, Unary};
use accel_trace::scalar::{self, ensure, int};
use accel_trace::{Function, Handle, Handles, Ref, View};

use super::accumulator::Accumulator;
use super::fold::fold_axes;
use super::primitive::{
    Arithmetic, ScatterEntry, Side, by, generate, one, partition_point, plus, scatter, store,
};
use super::scan::ScanOperator;
use crate::lang::size::at_least;
use crate::lang::{Dim0, Dim1, Exp, Int, IntoAcc, Size};

/// `Heads` have an entry for every `2^STRIDE_BITS` positions, and a `Locator` has no more.
const STRIDE_BITS: u64 = 6;

/// A division of each row into consecutive segments, for the segmented folds, scans and sort.
///
/// All rows share it. A segment may be empty, and elements outside every segment appear in no
/// result.
///
/// # Errors
/// The operation that uses it gives `Shape` for a negative length, falling offsets or no offsets,
/// and `OutOfBounds` for segments that do not lie within the row.
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![1, 0, 3]));
/// assert_eq!(run(iota(5).fold_seg(|a, b| a + b, 100, segments))?.to_vec()?, [100, 100, 106]);
/// # Ok::<(), Error>(())
/// ```
pub struct Segments<I> {
    numbers: Arc<View>,
    are_offsets: bool,
    marker: PhantomData<fn() -> I>,
}

impl<I: Int> Segments<I> {
    /// Segments of these lengths, from the start of the row on.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(4).fold1_seg(Exp::max, Segments::lengths(fill([2], 2u8))))?.to_vec()?, [1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn lengths(lengths: impl IntoAcc<I, Dim1>) -> Self {
        Segments { numbers: lengths.__view(), are_offsets: false, marker: PhantomData }
    }

    /// A segment from each offset up to the next, as in a CSR matrix. There is one segment fewer
    /// than there are offsets.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(6).fold1_seg(Exp::min, Segments::offsets(Vector::from(vec![1, 4, 5]))))?.to_vec()?, [1, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn offsets(offsets: impl IntoAcc<I, Dim1>) -> Self {
        Segments { numbers: offsets.__view(), are_offsets: true, marker: PhantomData }
    }

    /// The offsets, checked to lie within `extent` and never to fall. Unless `may_be_empty`, they
    /// must rise strictly.
    pub(super) fn checked(&self, site: Site, extent: &Ref, may_be_empty: bool) -> Offsets {
        let given = match self.are_offsets {
            true => View::clone(&self.numbers),
            false => {
                Offsets::summed(site, &self.numbers, "segment {0} has the negative length {1}").0
            }
        };
        let complaint = "segments need at least one offset, and there are {0},";
        let shape = [at_least(site, Size(given.shape[0].clone()), 1, complaint)];
        let offset = |k: Handle| saturating_i64(given.read(&[k])[0]);
        let require = |value: Handle, holds: Handle, kind, text, operands: &[Handle]| {
            ensure(Check::new(Fault::Other(kind, text), site), holds, operands, value)
        };
        let le = |a: Handle, b: Handle| a.binary(Binary::Le, b);
        // The checks yield a zero that is added to the index of each offset read. That dependency
        // keeps any offset from being used before all are checked.
        let steps = generate(site, &shape, |index| {
            let (at, count) = (index[0], scalar::size(&shape[0]));
            let (before, own) = (offset(plus(at, -1).binary(Binary::Clamp, count)), offset(at));
            let text = "offset {0} is {1}, below the {2} before it,";
            let zero = scalar::zero(Type::U32);
            let zero = require(zero, le(before, own), ErrorKind::Shape, text, &[at, own, before]);
            let has_points =
                at.binary(Binary::Eq, int(0)).binary(Binary::Or, before.binary(Binary::Ne, own));
            let text = "segment {0} leaves nothing to fold";
            one(if may_be_empty {
                zero
            } else {
                require(zero, has_points, ErrorKind::Empty, text, &[plus(at, -1)])
            })
        });
        let steps = fold_axes::<u32, _, Dim0>(site, |a, b| a | b, None::<u32>, &steps, 0).view;
        let zero = store(site, &[], |_| {
            let [first, last] = [int(0), plus(scalar::size(&shape[0]), -1)].map(offset);
            let (zero, extent) = (steps.read(&[])[0], scalar::size(extent));
            let text = "segments start at {0}, before the row,";
            let zero = require(zero, le(int(0), first), ErrorKind::OutOfBounds, text, &[first]);
            let text = "segments end at {0}, past a row of {1},";
            one(require(zero, le(last, extent), ErrorKind::OutOfBounds, text, &[last, extent]))
        });
        Offsets(generate(site, &shape, |index| {
            one(offset(index[0].binary(Binary::Add, zero.read(&[])[0].cast(Type::I64))))
        }))
    }
}

impl<I> Clone for Segments<I> {
    fn clone(&self) -> Self {
        Segments { numbers: self.numbers.clone(), ..*self }
    }
}

impl<I> fmt::Debug for Segments<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Segments<{}>", std::any::type_name::<I>())
    }
}

/// An integer as an `i64`. A `u64` that does not fit saturates, so it is still past the end of any
/// row.
fn saturating_i64(number: Handle) -> Handle {
    match number.ty() {
        Type::U64 => number.binary(Binary::Min, Handle::Const(Type::U64, i64::MAX as u64)),
        _ => number,
    }
    .cast(Type::I64)
}

/// A vector of at least one `i64`. None is negative, and none is below the one before.
pub(super) struct Offsets(pub View);

impl Offsets {
    /// The offsets of segments with these lengths. If a length is negative, its index and its value
    /// fill in the error message `complaint`.
    pub fn summed(site: Site, lengths: &View, complaint: &'static str) -> Offsets {
        let lengths = generate(site, &lengths.shape, |index| {
            let check = Check::new(Fault::Other(ErrorKind::Shape, complaint), site);
            let length = saturating_i64(lengths.read(index)[0]);
            one(ensure(check, int(0).binary(Binary::Le, length), &[index[0], length], length))
        });
        Offsets::of_lengths(site, &lengths)
    }

    /// The offsets of segments whose lengths are `i64`s that are not negative.
    pub fn of_lengths(site: Site, lengths: &View) -> Offsets {
        // The sum saturates, so that it can never wrap around to an offset that is in range.
        let add = |a: Exp<i64>, b: Exp<i64>| a + b.min(i64::MAX - a);
        let accumulator = Accumulator::new(site, super::primitive::operator::<i64, _>(site, add));
        let scan = ScanOperator { site, side: Side::Left, accumulator };
        Offsets(scan.extended::<i64>(0, lengths))
    }

    pub fn at(&self, index: Handle) -> Handle {
        self.0.read(&[index])[0]
    }

    /// The number of segments.
    pub fn count(&self, site: Site) -> Ref {
        Ref::arithmetic(site, SizeOp::Sub, self.0.shape[0].clone(), Ref::constant(1))
    }

    /// The last offset. The host must wait for it.
    pub fn end(&self, site: Site) -> Ref {
        let last = generate(site, &[], |_| one(self.at(scalar::size(&self.count(site)))));
        Ref::read_size(last.columns[0].0.clone())
    }

    /// The offsets of the same segments if they started at 0, and each were `growth` longer. Also
    /// returns the first of the old offsets, at rank 0.
    pub fn packed(&self, site: Site, growth: i64) -> (Offsets, View) {
        let first = store(site, &[], |_| one(self.at(int(0))));
        let offsets = generate(site, &self.0.shape, |index| {
            let covered = self.at(index[0]).binary(Binary::Sub, first.read(&[])[0]);
            one(covered.binary(Binary::Add, index[0].binary(Binary::Mul, int(growth))))
        });
        (Offsets(offsets), first)
    }

    /// Builds the table that marks each offset among the positions `0..=extent`.
    pub fn heads(&self, site: Site, extent: &Ref) -> Heads {
        let shape = strides(site, extent);
        let (none, or) = (
            generate(site, &shape, |_| one(scalar::zero(Type::U64))),
            Function::new(site, &[Type::U64; 2], |both| by(Binary::Or)(both, &both[1..])),
        );
        let masks = scatter(site, &self.0.shape, &none, Some(&or), |index| {
            let own = self.at(index[0]);
            let entry = own.binary(Binary::Shr, Handle::Const(Type::U32, STRIDE_BITS));
            let is_wanted = entry.binary(Binary::InBounds, scalar::size(&shape[0]));
            ScatterEntry { is_wanted, index: one(entry), value: one(bit_of(own)) }
        });
        let earlier = store(site, &shape, |index| {
            let start = index[0].binary(Binary::Shl, Handle::Const(Type::U32, STRIDE_BITS));
            one(self.offsets_up_to(plus(start, -1), int(0), scalar::size(&self.0.shape[0])))
        });
        Heads(masks.with(&[&masks.columns[..], &earlier.columns].concat()))
    }

    /// Builds the table for finding the segment of any position in `0..extent`.
    pub fn locator(&self, site: Site, extent: &Ref) -> Locator<'_> {
        let (sizes, [most]) = (Arithmetic(site), strides(site, extent));
        let entries = sizes.of(&most, SizeOp::Min, &sizes.by(&self.0.shape[0], SizeOp::Add, 2));
        let table = store(site, &[entries], |index| {
            let position = index[0].binary(Binary::Shl, self.stride_bits(extent));
            one(self.offsets_up_to(position, int(0), scalar::size(&self.0.shape[0])))
        });
        Locator { offsets: self, extent: extent.clone(), table }
    }

    /// The logarithm of the stride of a [`Locator`]. The stride grows with the mean length of a
    /// segment, so that the table is never larger than the offsets.
    fn stride_bits(&self, extent: &Ref) -> Handle {
        let [few, many] = [&self.0.shape[0], extent]
            .map(|n| scalar::size(n).unary(Unary::LeadingZeros).cast(Type::I64));
        plus(few.binary(Binary::Sub, many), 1)
            .binary(Binary::Max, int(STRIDE_BITS as i64))
            .cast(Type::U32)
    }

    /// How many offsets are at most `position`. The caller knows that the answer lies in
    /// `least..=most`.
    fn offsets_up_to(&self, position: Handle, least: Handle, most: Handle) -> Handle {
        partition_point(least, most, |k| self.at(k).binary(Binary::Le, position))
    }
}

/// The shape of a table with an entry for each stride of `0..=extent`, and one more.
fn strides(site: Site, extent: &Ref) -> [Ref; 1] {
    let sizes = Arithmetic(site);
    [sizes.by(&sizes.by(extent, SizeOp::Div, 1 << STRIDE_BITS), SizeOp::Add, 2)]
}

/// The bit of a position within its entry of `Heads`. A shift masks its count.
fn bit_of(position: Handle) -> Handle {
    Handle::Const(Type::U64, 1).binary(Binary::Shl, position.cast(Type::U32))
}

/// For each stride of positions, a mask of those that are offsets, and the number of offsets before
/// the stride.
pub(super) struct Heads(View);

impl Heads {
    fn entry(&self, position: Handle) -> Handles {
        self.0.read(&[position.binary(Binary::Shr, Handle::Const(Type::U32, STRIDE_BITS))])
    }

    /// Whether `position` is one of the offsets.
    pub fn contains(&self, position: Handle) -> Handle {
        let shifted = self.entry(position)[0].binary(Binary::Shr, position.cast(Type::U32));
        let bit = shifted.cast(Type::U32).binary(Binary::And, Handle::Const(Type::U32, 1));
        bit.binary(Binary::Ne, scalar::zero(Type::U32))
    }

    /// The segment that contains `position`, provided that no segment is empty.
    pub fn segment(&self, position: Handle) -> Handle {
        let entry = self.entry(position);
        let up_to = entry[0].binary(Binary::Shl, position.cast(Type::U32).unary(Unary::Not));
        plus(entry[1].binary(Binary::Add, up_to.unary(Unary::CountOnes).cast(Type::I64)), -1)
    }
}

/// Finds the segment of a position, in time that does not grow with the number of segments.
pub(super) struct Locator<'a> {
    offsets: &'a Offsets,
    extent: Ref,
    table: View,
}

impl Locator<'_> {
    /// The segment that contains `position`. It is -1 before the first segment, and the number of
    /// segments after the last.
    pub fn segment(&self, position: Handle) -> Handle {
        let stride = position.binary(Binary::Shr, self.offsets.stride_bits(&self.extent));
        let [least, most] = [stride, plus(stride, 1)].map(|k| self.table.read(&[k])[0]);
        plus(self.offsets.offsets_up_to(position, least, most), -1)
    }
}
