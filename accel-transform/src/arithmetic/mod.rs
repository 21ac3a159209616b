//! These passes add the checks that `ACCEL_CHECK` asks for.
//!
//! Each operation that the user wrote is checked where it stands, in `operations`. The code of
//! accel's own operations and of derivatives may discard a NaN that it has made, so `results` checks
//! only what each of its functions gives.

mod operations;
mod results;

use accel_ir::builder::Builder;
use accel_ir::error::Site;
use accel_ir::{
    ArithmeticChecks, Binary, Check, Def, Fault, MAX_MESSAGE_WORDS, Message, Op, Part, Type, Unary,
    Value,
};

pub use self::operations::check_operations;
pub use self::results::check_results;

/// A kind of float that is not finite.
#[derive(Clone, Copy)]
enum Special {
    Nan,
    Inf,
}

impl Special {
    fn wanted(checks: ArithmeticChecks) -> impl Iterator<Item = Special> + Clone {
        checks.nan.then_some(Special::Nan).into_iter().chain(checks.inf.then_some(Special::Inf))
    }

    fn complaint(self) -> &'static str {
        match self {
            Special::Nan => "the result is NaN",
            Special::Inf => "the result is infinite",
        }
    }

    /// Whether any of `values` is of this kind.
    fn is_among(self, out: &mut Builder, values: &[Value]) -> Value {
        let mut any = out.constant(Type::Bool, 0);
        for part in parts(out, values) {
            let ty = out.values()[part].ty;
            let is_so = match self {
                _ if !ty.is_float() => continue,
                Special::Nan => out.binary(Binary::Ne, part, part),
                Special::Inf => {
                    let magnitude = out.push(Def::new(ty, Op::Unary(Unary::Abs), &[part]));
                    let infinity = out.constant(ty, ty.round(f64::INFINITY));
                    out.binary(Binary::Eq, magnitude, infinity)
                }
            };
            any = out.binary(Binary::Or, any, is_so);
        }
        any
    }
}

/// The values, with each complex number as its two parts and each half as an `f32`.
fn parts(out: &mut Builder, values: &[Value]) -> Vec<Value> {
    let of = |&value: &Value| match out.values()[value].ty {
        ty if let Some(part) = ty.part() => Vec::from(
            [Unary::Re, Unary::Im].map(|op| out.push(Def::new(part, Op::Unary(op), &[value]))),
        ),
        ty if ty.is_half() => vec![out.cast(value, Type::F32)],
        _ => vec![value],
    };
    values.iter().flat_map(of).collect()
}

/// Gives `result` unless it `is_bad`. In that case it fails with a `complaint` about the `operands`.
fn checked(
    out: &mut Builder,
    (site, complaint): (Site, &str),
    is_bad: Value,
    result: Value,
    operands: &[Value],
) -> Value {
    let is_fine = out.push(Def::new(Type::Bool, Op::Unary(Unary::Not), &[is_bad]));
    out.if_else(is_fine, |out, which| {
        if which == 0 {
            return vec![result];
        }
        let (mut message, mut words) = (vec![Part::Text(complaint.to_string())], Vec::new());
        for part in parts(out, operands).into_iter().take(MAX_MESSAGE_WORDS) {
            let (ty, before) =
                (out.values()[part].ty, if words.is_empty() { " for " } else { " and " });
            message.extend([Part::Text(before.to_string()), Part::Primitive(ty)]);
            let bits = match ty.is_float() {
                true => out.push(Def::new(ty.unsigned(), Op::Bitcast, &[part])),
                false => part,
            };
            words.push(out.cast(bits, Type::I64));
        }
        let check = Check::new(Fault::Assertion(Message::intern(message)), site);
        vec![out.push(Def::new(out.values()[result].ty, Op::Fail(check), &words))]
    })[0]
}
