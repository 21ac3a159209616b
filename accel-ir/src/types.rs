//! This module defines the primitive types, and how the compiler represents their values.
//!
//! Inside the compiler every scalar is a `u64` of *bits*: a signed integer is sign-extended, an
//! unsigned integer or a `bool` is zero-extended, and a float is its IEEE encoding, zero-extended.
//!
//! The *halves* (`f16` and `bf16`) and the complex types are *storage types*: the IR only moves and
//! converts them, and tracing expands their arithmetic. A complex value is its image in memory,
//! with the real part in the low half. A `c64` needs the 128 bits of [`Bits`](crate::eval::Bits),
//! so the only constants of that type are those whose imaginary part is 0.

use std::fmt;

/// The type of a scalar or a column. Each is the Rust type of the same name, but `C32` and `C64`
/// are `Complex<f32>` and `Complex<f64>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Type {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
    F16,
    BF16,
    C32,
    C64,
    /// A small array that is private to a thread, and is never a column: see [`Type::local`].
    Local(u8, u16),
}

/// Every type but `Local`.
const SCALARS: &[Type] = {
    use Type::*;
    &[Bool, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, F16, BF16, C32, C64]
};

/// An upper bound on the size of a C struct with these fields. It is a multiple of 4 bytes.
pub fn struct_bytes(fields: &[Type]) -> usize {
    let widest = fields.iter().map(|ty| ty.bytes()).fold(4, usize::max);
    let end = fields.iter().fold(0usize, |end, ty| end.next_multiple_of(ty.bytes()) + ty.bytes());
    end.max(1).next_multiple_of(widest)
}

impl Type {
    /// The type of a `Local` with `len` elements of this type.
    pub fn local(self, len: u16) -> Type {
        let element = SCALARS.iter().position(|&scalar| scalar == self);
        Type::Local(element.expect("an element is a scalar") as u8, len)
    }

    /// The element type and the length of a `Local`.
    pub const fn as_local(self) -> Option<(Type, usize)> {
        match self {
            Type::Local(element, len) => Some((SCALARS[element as usize], len as usize)),
            _ => None,
        }
    }

    /// The size of one value in memory.
    pub const fn bytes(self) -> usize {
        match self {
            Type::Bool | Type::I8 | Type::U8 => 1,
            Type::I16 | Type::U16 | Type::F16 | Type::BF16 => 2,
            Type::I32 | Type::U32 | Type::F32 => 4,
            Type::I64 | Type::U64 | Type::F64 | Type::C32 => 8,
            Type::C64 => 16,
            Type::Local(element, len) => SCALARS[element as usize].bytes() * len as usize,
        }
    }

    /// The size of one value in bits.
    pub const fn width(self) -> u32 {
        8 * self.bytes() as u32
    }

    /// Whether this is `f32`, `f64` or a half.
    pub const fn is_float(self) -> bool {
        matches!(self, Type::F32 | Type::F64) || self.is_half()
    }

    /// Whether this is `f16` or `bf16`.
    pub const fn is_half(self) -> bool {
        matches!(self, Type::F16 | Type::BF16)
    }

    /// Whether this is `c32` or `c64`.
    pub const fn is_complex(self) -> bool {
        self.part().is_some()
    }

    /// Whether this is a float, a complex type or a `Local` of those, and so has derivatives.
    pub const fn is_inexact(self) -> bool {
        match self.as_local() {
            Some((element, _)) => element.is_inexact(),
            None => self.is_float() || self.is_complex(),
        }
    }

    /// Whether the IR has no arithmetic on this type.
    pub const fn is_storage(self) -> bool {
        self.is_half() || self.is_complex()
    }

    /// The type of the two parts of a complex type.
    pub const fn part(self) -> Option<Type> {
        match self {
            Type::C32 => Some(Type::F32),
            Type::C64 => Some(Type::F64),
            _ => None,
        }
    }

    /// The complex type whose parts have this type.
    pub const fn complex(self) -> Option<Type> {
        match self {
            Type::F32 => Some(Type::C32),
            Type::F64 => Some(Type::C64),
            _ => None,
        }
    }

    /// Whether this is an integer of either signedness.
    pub const fn is_int(self) -> bool {
        self.is_signed() || matches!(self, Type::U8 | Type::U16 | Type::U32 | Type::U64)
    }

    /// Whether this is a signed integer.
    pub const fn is_signed(self) -> bool {
        matches!(self, Type::I8 | Type::I16 | Type::I32 | Type::I64)
    }

    /// How many bits of a float's encoding lie below its exponent.
    pub const fn fraction_bits(self) -> u32 {
        match self {
            Type::BF16 => 7,
            Type::F16 => 10,
            Type::F32 => 23,
            _ => 52,
        }
    }

    /// The unsigned integer of the same size, for any scalar type but `c64`.
    pub const fn unsigned(self) -> Type {
        match self.bytes() {
            1 => Type::U8,
            2 => Type::U16,
            4 => Type::U32,
            _ => Type::U64,
        }
    }

    /// Truncates `raw` to this type's width, and extends the result to 64 bits as this type
    /// requires.
    pub const fn wrap(self, raw: u64) -> u64 {
        let unused = 64u32.saturating_sub(self.width());
        match self {
            Type::Bool => raw & 1,
            _ if self.is_signed() => ((raw << unused) as i64 >> unused) as u64,
            _ => raw << unused >> unused,
        }
    }

    /// The least and the greatest value of an integer type.
    pub const fn range(self) -> (i128, i128) {
        if self.is_signed() {
            (-(1 << (self.width() - 1)), (1 << (self.width() - 1)) - 1)
        } else {
            (0, (1 << self.width()) - 1)
        }
    }

    /// The number that the bits of an integer or a `bool` stand for.
    pub const fn int(self, bits: u64) -> i128 {
        if self.is_signed() { bits as i64 as i128 } else { bits as i128 }
    }

    /// The number that the bits of a float stand for.
    pub fn float(self, bits: u64) -> f64 {
        match self {
            Type::F32 => f32::from_bits(bits as u32).into(),
            Type::F16 | Type::BF16 => Half::of(self).decode(bits),
            _ => f64::from_bits(bits),
        }
    }

    /// The bits of `x as Self`, for a numeric type.
    pub fn round(self, x: f64) -> u64 {
        match self {
            Type::F32 | Type::C32 => (x as f32).to_bits().into(),
            Type::F64 | Type::C64 => x.to_bits(),
            Type::F16 | Type::BF16 => Half::of(self).encode(x),
            _ => (x as i128).clamp(self.range().0, self.range().1) as u64,
        }
    }

    /// The bits of the real and the imaginary part of a complex constant.
    pub const fn split(self, bits: u64) -> [u64; 2] {
        match self {
            Type::C32 => [bits & 0xffff_ffff, bits >> 32],
            _ => [bits, 0],
        }
    }

    /// A value of this type, as Rust would print it.
    pub fn show(self, bits: u64) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Type::Bool => write!(f, "{}", bits != 0),
            Type::F32 => write!(f, "{:?}", f32::from_bits(bits as u32)),
            Type::F64 => write!(f, "{:?}", f64::from_bits(bits)),
            Type::F16 | Type::BF16 => write!(f, "{:?}", self.float(bits) as f32),
            Type::C32 => {
                let [re, im] = self.split(bits).map(|part| f32::from_bits(part as u32));
                write!(f, "({re:?}{im:+?}i)")
            }
            Type::C64 => write!(f, "({:?}+0.0i)", f64::from_bits(bits)),
            _ => write!(f, "{}", self.int(bits)),
        })
    }
}

/// The layout of a 16-bit float. The `half` crate cannot serve here: it is optional, and its
/// conversions from `f64` round twice or drop the low digits.
struct Half {
    fraction_bits: i32,
    /// The exponent of the subnormals, which the least normal numbers share.
    least_exponent: i32,
    infinity: u64,
}

impl Half {
    const SIGN: u64 = 0x8000;

    fn of(ty: Type) -> Half {
        let fraction_bits = ty.fraction_bits() as i32;
        let infinity = Half::SIGN - (1 << fraction_bits);
        Half { fraction_bits, least_exponent: 2 - (1 << (14 - fraction_bits)), infinity }
    }

    /// The distance between adjacent values with this exponent, which is their ulp.
    fn ulp(&self, exponent: i32) -> f64 {
        f64::from_bits(((exponent - self.fraction_bits + 1023) as u64) << 52)
    }

    fn decode(&self, bits: u64) -> f64 {
        let magnitude = match bits & !Half::SIGN {
            rest if rest > self.infinity => f64::NAN,
            rest if rest == self.infinity => f64::INFINITY,
            rest => {
                let doublings = (rest >> self.fraction_bits).saturating_sub(1);
                let ulps = rest - (doublings << self.fraction_bits);
                ulps as f64 * self.ulp(self.least_exponent + doublings as i32)
            }
        };
        if bits & Half::SIGN != 0 { -magnitude } else { magnitude }
    }

    fn encode(&self, x: f64) -> u64 {
        let sign = x.to_bits() >> 48 & Half::SIGN;
        if !x.is_finite() {
            return sign | self.infinity | u64::from(x.is_nan()) << (self.fraction_bits - 1);
        }
        let exponent = ((x.abs().to_bits() >> 52) as i32 - 1023).max(self.least_exponent);
        let ulps = (x.abs() / self.ulp(exponent)).round_ties_even() as u64;
        // The leading digit of `steps`, and any carry from the rounding, add to the exponent.
        let doublings = (exponent - self.least_exponent) as u64;
        sign | ((doublings << self.fraction_bits) + ulps).min(self.infinity)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Bool => f.write_str("bool"),
            Type::Local(element, len) => write!(f, "[{}; {len}]", SCALARS[*element as usize]),
            Type::BF16 => f.write_str("bf16"),
            Type::C32 | Type::C64 => write!(f, "c{}", self.width() / 2),
            _ if self.is_float() => write!(f, "f{}", self.width()),
            _ if self.is_signed() => write!(f, "i{}", self.width()),
            _ => write!(f, "u{}", self.width()),
        }
    }
}
