//! Spells scalar code so that a C compiler vectorises it, and so that GCC does not miscompile it.

use accel_codegen::c::Dialect;
use accel_ir::{Binary, Def, Op, Type, Values};

/// `prelude.h` defines the three functions that this adds.
pub(super) const DIALECT: Dialect = Dialect {
    inline_limit: super::outline::INLINE_LIMIT,
    outlines_effects: false,
    failure_test: Some("failing"),
    respell,
};

/// GCC fuses a product into a vector of alternating differences and sums whatever its options say,
/// and loses the sign of zero on the way from a float to an integer and back. `fence` hides where the
/// operand came from. GCC also lets a later cast undo one from `f64` to `f32`.
fn respell(def: &Def, values: &Values, args: &mut [String]) -> Option<String> {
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
