//! This module lists the scalar operations and their typing rules. [`eval`](super::eval) defines
//! their semantics.

use super::{ArrayId, Check, MAX_CHECK_OPERANDS, SizeId, Type};
use crate::error::Site;

/// How a value is computed from its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Op {
    /// A parameter of a region, or a result of a statement other than `Let`.
    Bound,
    /// A constant, given by its bits. It is a *floating* value: no statement defines it.
    Const(u64),
    /// A size, as an `i64`. It is a floating value.
    Size(SizeId),
    /// The multiplier with which tiled code divides by a size. For a size `d` of at least 1 and a
    /// type of `w` bits, it is `2^(w - 1 + s) / d` rounded up, where `s` is the least number with
    /// `d <= 2^s`. It is a floating value.
    Inverse(SizeId),
    /// A function of one value.
    Unary(Unary),
    /// A function of two values.
    Binary(Binary),
    /// `a * b + c`, rounded once.
    MulAdd,
    /// The second argument if the first is true, else the third.
    Select,
    /// Rust's `as`. A half is cast only to and from `f32`, and a complex type not at all.
    Cast,
    /// The bits of a float or a `c32` as an integer of the same size, or the reverse.
    Bitcast,
    /// An element of a column, with one argument for each axis. Nothing is checked here: the read
    /// is safe by construction, or stands under an `If` on [`Binary::InBounds`].
    Read(ArrayId),
    /// A `Local` whose elements are the arguments.
    Pack,
    /// The element of a `Local` at an `i64` index, which is in bounds.
    Extract,
    /// A copy of a `Local` in which the element at an in-bounds `i64` index is the third argument.
    Insert,
    /// The first argument, as the lane of this warp that the second argument names has it. Only
    /// code for a GPU's threads has this.
    Shuffle,
    /// Reports a failed check with the arguments as its operands, and yields zero.
    Fail(Check),
    /// The first argument, which is the fallback. A back end that can compile the snippet may call
    /// it on the other arguments instead.
    Foreign(&'static Snippet, Site),
    /// A call of a snippet.
    Native(&'static Snippet, Site),
}

/// The user's implementation of a scalar function.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Snippet {
    /// Identifies the back ends that can compile the snippet.
    pub dialect: &'static str,
    /// A callable expression. This is the only text from the user that enters generated code.
    pub callee: &'static str,
}

/// The value of [`Op::Inverse`] for a size.
pub fn inverse(size: i64, ty: Type) -> u64 {
    let divisor = size.max(1) as u128;
    let shift = ty.width() - 1 + divisor.next_power_of_two().ilog2();
    (1u128 << shift).div_ceil(divisor) as u64
}

/// Declares an enum of operations, each with the name under which it is printed.
macro_rules! named {
    ($(#[$doc:meta])* $Name:ident { $($(#[$note:meta])* $Variant:ident $name:literal)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum $Name {
            $(#[doc = concat!("`", $name, "`.")] $(#[$note])* $Variant,)*
        }

        impl $Name {
            /// The name in printed programs.
            pub const fn name(self) -> &'static str {
                match self {
                    $($Name::$Variant => $name,)*
                }
            }
        }
    };
}

named! {
    /// The functions of one value.
    Unary {
        Neg "neg" Abs "abs" Not "not"
        CountOnes "count_ones" LeadingZeros "leading_zeros" ReverseBits "reverse_bits"
        Sqrt "sqrt" Floor "floor" Ceil "ceil" Trunc "trunc" Round "round"
        RoundTiesEven "round_ties_even"
        Rsqrt "rsqrt" Cbrt "cbrt" Erf "erf"
        Exp "exp" Exp2 "exp2" ExpM1 "exp_m1" Ln "ln" Log2 "log2" Log10 "log10" Ln1p "ln_1p"
        Sin "sin" Cos "cos" Tan "tan" Asin "asin" Acos "acos" Atan "atan"
        Sinh "sinh" Cosh "cosh" Tanh "tanh" Asinh "asinh" Acosh "acosh" Atanh "atanh"
        Re "re" Im "im"
    }
}

named! {
    /// The functions of two values.
    Binary {
        Add "+" Sub "-" Mul "*"
        /// An integer divisor is never zero: a check stands before it.
        Div "/"
        /// As for `Div`.
        Rem "%"
        And "&" Or "|" Xor "^"
        /// The count is a `u32`, and is masked.
        Shl "<<"
        /// As for `Shl`.
        Shr ">>"
        Eq "==" Ne "!=" Lt "<" Le "<="
        /// Ignores a NaN, and orders -0 below 0.
        Min "min"
        /// As for `Min`.
        Max "max"
        /// As `Min`, for floats only, but a NaN operand gives a NaN. A `Bitcast` in the same kernel
        /// sees that NaN with every bit set except the sign.
        Minimum "minimum"
        /// As for `Minimum`.
        Maximum "maximum"
        /// The high half of the full product.
        MulHi "mul_hi"
        CopySign "copysign"
        /// The exponent is an `i32`.
        Powi "powi"
        Powf "powf" Hypot "hypot" Atan2 "atan2"
        /// The complex number with this real and this imaginary part.
        Complex "complex"
        /// Whether `0 <= index < extent`. The extent is never negative.
        InBounds "in_bounds"
        /// The index within the extent that is nearest to the given index, or 0 if the extent is 0.
        Clamp "clamp_index"
        /// As `Clamp`, but reflected at the first and the last element.
        Mirror "mirror_index"
        /// As `Clamp`, but modulo the extent.
        Wrap "wrap_index"
        /// The first operand, with the derivative of the second. Differentiation removes it.
        Slope "with_slope_of"
        /// As `Mul`, but a zero of either sign if an operand is zero, even if the other is infinite
        /// or NaN. Only differentiation makes it.
        StrongMul "strong_mul"
    }
}

impl Unary {
    /// Whether this is a library function, whose last bits differ between back ends.
    pub const fn is_approximate(self) -> bool {
        use Unary::*;
        !matches!(
            self,
            Neg | Abs
                | Not
                | CountOnes
                | LeadingZeros
                | ReverseBits
                | Sqrt
                | Floor
                | Ceil
                | Trunc
                | Round
                | RoundTiesEven
                | Re
                | Im
        )
    }

    /// The type of the result, if the operation applies to `ty`.
    pub fn result(self, ty: Type) -> Option<Type> {
        match self {
            Unary::Re | Unary::Im => ty.part(),
            _ if ty.is_storage() => None,
            Unary::Neg => (ty != Type::Bool).then_some(ty),
            Unary::Abs => Some(ty),
            Unary::Not => (!ty.is_float()).then_some(ty),
            Unary::CountOnes | Unary::LeadingZeros => ty.is_int().then_some(Type::U32),
            Unary::ReverseBits => ty.is_int().then_some(ty),
            _ => ty.is_float().then_some(ty),
        }
    }
}

impl Binary {
    /// Whether this is a library function, whose last bits differ between back ends.
    pub const fn is_approximate(self) -> bool {
        matches!(self, Binary::Powf | Binary::Hypot | Binary::Atan2)
    }

    /// Whether the operands may be swapped. Which NaN comes out is never promised.
    pub const fn commutes(self) -> bool {
        use Binary::*;
        matches!(
            self,
            Add | Mul
                | And
                | Or
                | Xor
                | Eq
                | Ne
                | Min
                | Max
                | Minimum
                | Maximum
                | MulHi
                | StrongMul
        )
    }

    /// The bits of the operation's identity element, if it has one.
    pub fn identity(self, ty: Type) -> Option<u64> {
        use Binary::*;
        Some(match self {
            _ if ty.is_storage() => return None,
            Add if ty.is_float() => ty.round(-0.0),
            Mul if ty.is_float() => ty.round(1.0),
            Min | Max if ty.is_float() => ty.round(f64::NAN),
            Minimum => ty.round(f64::INFINITY),
            Maximum => ty.round(f64::NEG_INFINITY),
            Add | Or | Xor => 0,
            Mul => 1,
            And => ty.wrap(u64::MAX),
            Min => ty.range().1 as u64,
            Max => ty.range().0 as u64,
            _ => return None,
        })
    }

    /// The type of the result, if the operation applies to `left` and `right`.
    pub fn result(self, left: Type, right: Type) -> Option<Type> {
        use Binary::*;
        let same = left == right;
        match self {
            Slope => same.then_some(left),
            _ if left.is_storage() => None,
            Complex => left.complex().filter(|_| same),
            Add | Sub | Mul | Div | Rem => (same && left != Type::Bool).then_some(left),
            And | Or | Xor => (same && !left.is_float()).then_some(left),
            Shl | Shr => (left.is_int() && right == Type::U32).then_some(left),
            Eq | Ne | Lt | Le => same.then_some(Type::Bool),
            Min | Max => same.then_some(left),
            MulHi => (same && left.is_int()).then_some(left),
            Powi => (left.is_float() && right == Type::I32).then_some(left),
            Minimum | Maximum | CopySign | Powf | Hypot | Atan2 | StrongMul => {
                (same && left.is_float()).then_some(left)
            }
            InBounds => (same && left == Type::I64).then_some(Type::Bool),
            Clamp if left == Type::I32 => same.then_some(left),
            Clamp | Mirror | Wrap => (same && left == Type::I64).then_some(left),
        }
    }
}

impl Op {
    /// Whether this operation yields a `ty` from arguments of the types `args`. It is false for
    /// reads, bound values and floating values.
    pub fn is_well_typed(self, ty: Type, args: &[Type]) -> bool {
        match (self, args) {
            (Op::Unary(op), &[a]) => op.result(a) == Some(ty),
            (Op::Binary(op), &[a, b]) => op.result(a, b) == Some(ty),
            (Op::MulAdd, _) => matches!(ty, Type::F32 | Type::F64) && args == [ty; 3],
            (Op::Select, _) => args == [Type::Bool, ty, ty] && ty.as_local().is_none(),
            (Op::Cast, [Type::F32]) if ty.is_half() => true,
            (Op::Cast, [a]) if a.is_half() => ty == Type::F32,
            (Op::Cast, [a]) => ty != Type::Bool && !ty.is_storage() && !a.is_storage(),
            (Op::Bitcast, &[a]) => {
                let (int, other) = if a.is_int() { (a, ty) } else { (ty, a) };
                int.is_int() && (other.is_float() || other.is_complex()) && a.bytes() == ty.bytes()
            }
            (Op::Pack, _) => ty.as_local().is_some_and(|(element, len)| args == vec![element; len]),
            (Op::Extract, [local, Type::I64]) => {
                local.as_local().is_some_and(|(element, _)| element == ty)
            }
            (Op::Insert, &[local, index, element]) => {
                local == ty && Op::Extract.is_well_typed(element, &[local, index])
            }
            (Op::Shuffle, _) => args == [ty, Type::U32],
            (Op::Foreign(..), _) => args.first() == Some(&ty),
            (Op::Native(..), _) => true,
            (Op::Fail(_), _) => {
                args.len() <= MAX_CHECK_OPERANDS && args.iter().all(|&ty| ty == Type::I64)
            }
            _ => false,
        }
    }

    /// Whether values of this operation are floating: they belong to no region, and so are in scope
    /// everywhere.
    pub const fn is_floating(self) -> bool {
        matches!(self, Op::Const(_) | Op::Size(_) | Op::Inverse(_))
    }
}
