//! Primitive types, and how their values are held.
//!
//! Inside the compiler every scalar is a `u64` of *bits*: a signed integer sign-extended, an
//! unsigned one or a `bool` zero-extended, and a float as its IEEE encoding, zero-extended.

use std::fmt;

/// The type of a scalar or a column. Each is the Rust type of the same name.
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
    /// A small array that is private to a thread, and is never a column: see [`Type::local`].
    Local(u8, u16),
}

/// Every type but `Local`.
const SCALARS: &[Type] = {
    use Type::*;
    &[Bool, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64]
};

impl Type {
    /// The type of `len` lanes of this type.
    pub fn local(self, len: u16) -> Type {
        let lane = SCALARS.iter().position(|&scalar| scalar == self);
        Type::Local(lane.expect("a lane is a scalar") as u8, len)
    }

    /// The type and the number of the lanes of a `Local`.
    pub const fn lanes(self) -> Option<(Type, usize)> {
        match self {
            Type::Local(lane, len) => Some((SCALARS[lane as usize], len as usize)),
            _ => None,
        }
    }

    /// The size of one value in memory.
    pub const fn bytes(self) -> usize {
        match self {
            Type::Bool | Type::I8 | Type::U8 => 1,
            Type::I16 | Type::U16 => 2,
            Type::I32 | Type::U32 | Type::F32 => 4,
            Type::I64 | Type::U64 | Type::F64 => 8,
            Type::Local(lane, len) => SCALARS[lane as usize].bytes() * len as usize,
        }
    }

    /// The size of one value in bits.
    pub const fn width(self) -> u32 {
        8 * self.bytes() as u32
    }

    /// Whether this is `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Type::F32 | Type::F64)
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
            Type::F32 => 23,
            _ => 52,
        }
    }

    /// The unsigned integer of the same size.
    pub const fn unsigned(self) -> Type {
        match self.bytes() {
            1 => Type::U8,
            2 => Type::U16,
            4 => Type::U32,
            _ => Type::U64,
        }
    }

    /// The bits of the value whose low bits are those of `raw`.
    pub const fn wrap(self, raw: u64) -> u64 {
        let unused = 64 - self.width();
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
            _ => f64::from_bits(bits),
        }
    }

    /// The bits of `x as Self`, for a numeric type.
    pub fn round(self, x: f64) -> u64 {
        match self {
            Type::F32 => (x as f32).to_bits().into(),
            Type::F64 => x.to_bits(),
            _ => (x as i128).clamp(self.range().0, self.range().1) as u64,
        }
    }

    /// A value of this type, as Rust would print it.
    pub fn show(self, bits: u64) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Type::Bool => write!(f, "{}", bits != 0),
            Type::F32 => write!(f, "{:?}", f32::from_bits(bits as u32)),
            Type::F64 => write!(f, "{:?}", f64::from_bits(bits)),
            _ => write!(f, "{}", self.int(bits)),
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Bool => f.write_str("bool"),
            Type::Local(lane, len) => write!(f, "[{}; {len}]", SCALARS[*lane as usize]),
            _ if self.is_float() => write!(f, "f{}", self.width()),
            _ if self.is_signed() => write!(f, "i{}", self.width()),
            _ => write!(f, "u{}", self.width()),
        }
    }
}
