//! Prints pure operations as C expressions.
//!
//! Each expression avoids C's undefined behaviour and agrees with [`eval`](accel_ir::eval). The
//! code is assumed to have passed the verifier.

use accel_ir::text::commas;
use accel_ir::{Binary, Def, Op, Type, Unary, Values};

use super::literal::literal;

/// The right side of `const T x = ...;`. Each of `args` is a primary expression.
pub(super) fn expression(def: &Def, values: &Values, args: &[String]) -> String {
    let from = values[def.args[0]].ty;
    match (def.op, args) {
        (Op::Unary(part @ (Unary::Re | Unary::Im)), [z]) => format!("{z}.{}", part.name()),
        (Op::Binary(Binary::Complex), [re, im]) => format!("{}_from_parts({re}, {im})", def.ty),
        (Op::Unary(op), [a]) if from.is_float() => float_unary(op, from, a),
        (Op::Unary(op), [a]) => int_unary(op, from, a),
        (Op::Binary(op), [a, b]) if from.is_float() => float_binary(op, from, a, b),
        (Op::Binary(op), [a, b]) => {
            let may_be_minus_one = !matches!(values[def.args[1]].op, Op::Const(x) if x != u64::MAX);
            int_binary(op, from, a, b, may_be_minus_one)
        }
        (Op::Shuffle, _) => format!("shuffle_lane({})", commas(args)),
        (Op::MulAdd, _) => library("fma", from, args),
        (Op::Select, [test, a, b]) => format!("{test} ? {a} : {b}"),
        (Op::Cast, [a]) if from.is_half() || def.ty.is_half() => {
            format!("{from}_to_{}({a})", def.ty)
        }
        (Op::Cast, [a]) if from == Type::F32 && matches!(def.ty, Type::I32 | Type::U32) => {
            format!("f32_to_{}({a})", def.ty)
        }
        (Op::Cast, [a]) if from.is_float() && def.ty.is_int() => saturate(from, def.ty, a),
        (Op::Cast, [a]) if def.ty.bytes() < from.bytes() && def.ty.is_int() => truncate(def.ty, a),
        (Op::Cast, [a]) => format!("({}){a}", def.ty),
        (Op::Bitcast, [a]) if def.ty.is_int() => format!("{from}_to_bits({a})"),
        (Op::Bitcast, [a]) => format!("{}_from_bits({a})", def.ty),
        _ => unreachable!("the verifier admits no other pure operation"),
    }
}

/// A call of the `math.h` function for `ty`.
fn library(name: &str, ty: Type, args: &[impl std::fmt::Display]) -> String {
    format!("{name}{}({})", if ty == Type::F32 { "f" } else { "" }, commas(args))
}

fn float_unary(op: Unary, ty: Type, a: &str) -> String {
    let name = match op {
        Unary::Neg => return format!("-{a}"),
        Unary::Abs => "fabs",
        Unary::RoundTiesEven => "rint",
        Unary::ExpM1 => "expm1",
        Unary::Ln => "log",
        Unary::Ln1p => "log1p",
        _ => op.name(),
    };
    library(name, ty, &[a])
}

fn float_binary(op: Binary, ty: Type, a: &str, b: &str) -> String {
    match op {
        Binary::Min | Binary::Max | Binary::Minimum | Binary::Maximum | Binary::Powi => {
            format!("{}_{ty}({a}, {b})", op.name())
        }
        Binary::StrongMul => format!("({a} == 0) | ({b} == 0) ? 0 : {a} * {b}"),
        Binary::Rem => library("fmod", ty, &[a, b]),
        Binary::Powf => library("pow", ty, &[a, b]),
        Binary::CopySign | Binary::Hypot | Binary::Atan2 => library(op.name(), ty, &[a, b]),
        _ => format!("{a} {} {b}", op.name()),
    }
}

/// The unsigned type in which arithmetic on `ty` wraps: C promotes anything narrower to `int`.
fn wrapping_type(ty: Type) -> Type {
    if ty.bytes() == 8 { Type::U64 } else { Type::U32 }
}

fn wrapping(ty: Type, a: &str, op: &str, b: &str) -> String {
    match wrapping_type(ty) {
        wide if wide == ty => format!("{a} {op} {b}"),
        wide => truncate(ty, &format!("(({wide}){a} {op} ({wide}){b})")),
    }
}

/// Truncates the primary expression `wide` to the integer type `ty`.
fn truncate(ty: Type, wide: &str) -> String {
    if ty.bytes() == 2 { format!("({ty})low_half({wide})") } else { format!("({ty}){wide}") }
}

fn int_unary(op: Unary, ty: Type, a: &str) -> String {
    let (wide, unsigned) = (wrapping_type(ty), ty.unsigned());
    let call = format!("{}_{wide}(({unsigned}){a})", op.name());
    let unused = wide.width() - ty.width();
    match op {
        Unary::Neg => wrapping(ty, "0", "-", a),
        Unary::Abs if ty.is_signed() => format!("{a} < 0 ? {} : {a}", wrapping(ty, "0", "-", a)),
        Unary::Abs => a.to_string(),
        Unary::Not if ty == Type::Bool => format!("!{a}"),
        Unary::Not => format!("({ty})~{a}"),
        Unary::LeadingZeros if unused > 0 => format!("{call} - {unused}"),
        Unary::ReverseBits => format!("({ty})({call} >> {unused})"),
        _ => call,
    }
}

fn int_binary(op: Binary, ty: Type, a: &str, b: &str, may_be_minus_one: bool) -> String {
    let mask = ty.width() - 1;
    match op {
        Binary::Add | Binary::Sub | Binary::Mul => wrapping(ty, a, op.name(), b),
        Binary::Div if ty.is_signed() && may_be_minus_one => {
            format!("{b} == -1 ? {} : ({ty})({a} / {b})", wrapping(ty, "0", "-", a))
        }
        Binary::Rem if ty.is_signed() && may_be_minus_one => format!("{b} == -1 ? 0 : {a} % {b}"),
        Binary::Shl => format!("({ty})(({}){a} << ({b} & {mask}))", wrapping_type(ty)),
        Binary::Shr => format!("({ty})({a} >> ({b} & {mask}))"),
        Binary::Min => format!("{a} < {b} ? {a} : {b}"),
        Binary::Max => format!("{a} < {b} ? {b} : {a}"),
        Binary::MulHi if ty.bytes() == 8 || ty == Type::U32 => format!("mul_hi_{ty}({a}, {b})"),
        Binary::MulHi => {
            let wide = if ty.is_signed() { Type::I64 } else { Type::U64 };
            format!("({ty})(({wide}){a} * {b} >> {})", ty.width())
        }
        Binary::Clamp if ty == Type::I32 => format!("clamp_narrow_index({a}, {b})"),
        Binary::Clamp | Binary::Mirror | Binary::Wrap => format!("{}({a}, {b})", op.name()),
        Binary::InBounds => format!("(u64){a} < (u64){b}"),
        _ => format!("{a} {} {b}", op.name()),
    }
}

/// Rust's `as` from a float to an integer. Both thresholds are powers of two or zero, so exact.
fn saturate(from: Type, to: Type, a: &str) -> String {
    let (least, greatest) = to.range();
    let [low, high] = [least, greatest + 1].map(|bound| literal(from, from.round(bound as f64)));
    let [least, greatest, zero] = [least, greatest, 0].map(|value| literal(to, value as u64));
    format!("{a} >= {high} ? {greatest} : {a} > {low} ? ({to}){a} : {a} == {a} ? {least} : {zero}")
}
