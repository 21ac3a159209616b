//! Prints constants as C expressions.
//!
//! Every constant in generated code goes through this module, which guarantees that the C compiler
//! reads back exactly the same bits.

use accel_ir::Type;

/// A primary expression of type `ty` with exactly these bits.
pub(super) fn literal(ty: Type, bits: u64) -> String {
    let shown = ty.show(bits).to_string();
    let text = match ty {
        Type::Bool => shown,
        Type::F32 | Type::F64 if !round_trips(ty, bits, &shown) => {
            format!("{ty}_from_bits({bits:#x}{})", if ty == Type::F32 { "u" } else { "ull" })
        }
        Type::F32 => shown + "f",
        Type::F64 => shown,
        Type::F16 | Type::BF16 => format!("{ty}_from_bits({bits:#x})"),
        Type::C32 | Type::C64 => {
            let part = if ty == Type::C32 { Type::F32 } else { Type::F64 };
            let [re, im] = ty.split(bits).map(|bits| literal(part, bits));
            format!("{ty}_from_parts({re}, {im})")
        }
        // C has no negative literals, and the magnitude of the least value does not fit.
        Type::I32 if ty.int(bits) == ty.range().0 => format!("-{} - 1", i32::MAX),
        Type::I64 if ty.int(bits) == ty.range().0 => format!("-{}ll - 1", i64::MAX),
        Type::I32 => shown,
        Type::U32 => shown + "u",
        Type::I64 => shown + "ll",
        Type::U64 => shown + "ull",
        Type::I8 | Type::I16 | Type::U8 | Type::U16 => format!("({ty}){shown}"),
        Type::Local(..) => unreachable!("no constant has this type"),
    };
    if text.starts_with('-') { format!("({text})") } else { text }
}

/// Whether every compiler reads `decimal` as these bits, even one that goes through `double` or
/// that flushes subnormal literals.
fn round_trips(ty: Type, bits: u64, decimal: &str) -> bool {
    let x = ty.float(bits);
    let is_normal = if ty == Type::F32 { (x as f32).is_normal() } else { x.is_normal() };
    (is_normal || x == 0.0) && decimal.parse().is_ok_and(|wide| ty.round(wide) == bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_values_are_exact() {
        let single = |x: f32| literal(Type::F32, x.to_bits().into());
        assert_eq!(single(2.5), "2.5f");
        assert_eq!(single(-0.0), "(-0.0f)");
        assert_eq!(single(1e30), "1e30f");
        assert_eq!(single(f32::INFINITY), "f32_from_bits(0x7f800000u)");
        assert_eq!(single(f32::from_bits(1)), "f32_from_bits(0x1u)");
        // The one magnitude whose shortest decimal rounds differently through `double`.
        assert_eq!(single(f32::from_bits(0x15ae43fd)), "f32_from_bits(0x15ae43fdu)");
        assert_eq!(literal(Type::I64, i64::MIN as u64), "(-9223372036854775807ll - 1)");
        assert_eq!(literal(Type::I8, -3i64 as u64), "(i8)-3");
    }
}
