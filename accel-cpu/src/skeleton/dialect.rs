//! The CPU's dialect of C. It spells scalar code so that a C compiler vectorises it and GCC does
//! not miscompile it.

use accel_codegen::c::Dialect;
use accel_ir::{Binary, Def, Op, Type, Values};

/// `prelude.h` defines the names that this dialect adds: `failing`, `fence` and `f64_to_f32`.
pub(super) const DIALECT: Dialect = Dialect {
    inline_limit: super::outline::INLINE_LIMIT,
    outlines_effects: false,
    failure_test: Some("failing"),
    override_expression,
};

/// Works around three GCC miscompilations. GCC contracts a product into a vector of alternating
/// subtractions and additions whatever its options say, and it loses the sign of zero in a cast
/// from float to integer and back. `fence` prevents both by hiding where the operand came from. GCC
/// also lets a later cast cancel a cast from `f64` to `f32`, which `f64_to_f32` prevents.
fn override_expression(def: &Def, values: &Values, args: &mut [String]) -> Option<String> {
    let from = values[def.args[0]].ty;
    match def.op {
        Op::Cast if (from, def.ty) == (Type::F64, Type::F32) => {
            return Some(format!("f64_to_f32({})", args[0]));
        }
        Op::Cast if !from.is_int() => {}
        Op::Cast | Op::Binary(Binary::Sub) if def.ty.is_float() => {
            args[0] = format!("fence({})", args[0]);
        }
        _ => {}
    }
    None
}
