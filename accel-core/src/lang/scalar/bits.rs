//! The bit-manipulation methods of integer `Exp`s: counts, rotations, unbounded shifts and byte
//! order. Most are built from the few bit operations that the IR has.

use accel_ir::Unary;

use super::integer::int;
use super::{example, select};
use crate::lang::{Exp, Int, IntoExp};

impl<T> Exp<T> {
    /// The number of ones.
    #[doc = example!(-1i8, "count_ones()", 8)]
    pub fn count_ones(self) -> Exp<u32>
    where
        T: Int,
    {
        self.unary(Unary::CountOnes)
    }

    /// The number of zeros.
    #[doc = example!(1u8, "count_zeros()", 7)]
    pub fn count_zeros(self) -> Exp<u32>
    where
        T: Int,
    {
        (!self).count_ones()
    }

    /// The number of zeros above the highest one; for 0, the width.
    #[doc = example!(1u16, "leading_zeros()", 15)]
    pub fn leading_zeros(self) -> Exp<u32>
    where
        T: Int,
    {
        self.unary(Unary::LeadingZeros)
    }

    /// The number of zeros below the lowest one; for 0, the width.
    #[doc = example!(8, "trailing_zeros()", 3)]
    pub fn trailing_zeros(self) -> Exp<u32>
    where
        T: Int,
    {
        self.reverse_bits().leading_zeros()
    }

    /// The number of ones above the highest zero.
    #[doc = example!(0xf0u8, "leading_ones()", 4)]
    pub fn leading_ones(self) -> Exp<u32>
    where
        T: Int,
    {
        (!self).leading_zeros()
    }

    /// The number of ones below the lowest zero.
    #[doc = example!(7, "trailing_ones()", 3)]
    pub fn trailing_ones(self) -> Exp<u32>
    where
        T: Int,
    {
        (!self).trailing_zeros()
    }

    /// Shifts left, and brings the bits that fall off back in on the right. Any count will do.
    #[doc = example!(0x81u8, "rotate_left(1)", 3)]
    pub fn rotate_left(self, count: impl IntoExp<u32>) -> Self
    where
        T: Int,
    {
        // Shift counts are masked, so shifting by `-count` shifts by the width minus `count`.
        let (bits, count) = (self.cast_unsigned(), Exp::from_operand(count));
        (bits << count | bits >> -count).cast()
    }

    /// Shifts right, and brings the bits that fall off back in on the left. Any count will do.
    #[doc = example!(3u8, "rotate_right(1)", 0x81)]
    pub fn rotate_right(self, count: impl IntoExp<u32>) -> Self
    where
        T: Int,
    {
        self.rotate_left(-Exp::from_operand(count))
    }

    /// `self << count` with the count not masked: from the width on, it gives 0.
    #[doc = example!(1u8, "unbounded_shl(8)", 0)]
    pub fn unbounded_shl(self, count: impl IntoExp<u32>) -> Self
    where
        T: Int,
    {
        let count = Exp::from_operand(count);
        select(count.lt(T::__TYPE.width()), self << count, T::ZERO)
    }

    /// `self >> count` with the count not masked: from the width on, it gives 0, or -1 for a
    /// negative number.
    #[doc = example!(-5i8, "unbounded_shr(8)", -1)]
    pub fn unbounded_shr(self, count: impl IntoExp<u32>) -> Self
    where
        T: Int,
    {
        let count = Exp::from_operand(count);
        select(count.lt(T::__TYPE.width()), self >> count, -self.is_negative().cast::<T>())
    }

    /// The bits in reverse order.
    #[doc = example!(1u8, "reverse_bits()", 128)]
    pub fn reverse_bits(self) -> Self
    where
        T: Int,
    {
        self.unary(Unary::ReverseBits)
    }

    /// The bytes in reverse order.
    #[doc = example!(0x1234u16, "swap_bytes()", 0x3412)]
    pub fn swap_bytes(self) -> Self
    where
        T: Int,
    {
        let steps = [(8, 0x00ff_00ff_00ff_00ff), (16, 0x0000_ffff_0000_ffff), (32, 0xffff_ffff)];
        let mut bits = self.cast_unsigned();
        for (distance, mask) in steps.into_iter().take(T::__TYPE.bytes().ilog2() as usize) {
            let mask = int::<T::Unsigned>(mask);
            bits = (bits & mask) << distance | bits >> distance & mask;
        }
        bits.cast()
    }

    /// The value whose bytes in memory are this one's in big-endian order. Every back end is
    /// little-endian, so this is [`swap_bytes`](Exp::swap_bytes).
    #[doc = example!(0x1234u16, "to_be()", 0x3412)]
    pub fn to_be(self) -> Self
    where
        T: Int,
    {
        self.swap_bytes()
    }

    /// The value whose bytes in memory are this one's in little-endian order, which is itself.
    #[doc = example!(0x1234u16, "to_le()", 0x1234)]
    pub fn to_le(self) -> Self
    where
        T: Int,
    {
        self
    }

    /// The inverse of [`to_be`](Exp::to_be).
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(Exp::<u16>::from_be(0x1234)))?.item()?, 0x3412);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_be(x: impl IntoExp<T>) -> Self
    where
        T: Int,
    {
        Exp::from_operand(x).swap_bytes()
    }

    /// The inverse of [`to_le`](Exp::to_le).
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(Exp::<u16>::from_le(0x1234)))?.item()?, 0x1234);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_le(x: impl IntoExp<T>) -> Self
    where
        T: Int,
    {
        Exp::from_operand(x)
    }
}
