//! This module holds the derivative of each scalar operation, as a linear map that forward mode
//! applies and reverse mode transposes.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use accel_ir::builder::Builder;
use accel_ir::{Binary, Def, Op, Type, Unary, Value, Values};

use super::algebra::{
    add, compose, nonzero, or_zero, real, slope_type, times, type_of, unary, zero,
};

/// Whether the result of an operation has a slope by its argument `k`.
pub(super) fn has_slope(values: &Values, def: &Def, k: usize) -> bool {
    use Unary::{Ceil, Floor, Round, RoundTiesEven, Trunc};
    let passes = match def.op {
        Op::Unary(op) => !matches!(op, Floor | Ceil | Trunc | Round | RoundTiesEven),
        Op::Binary(Binary::Slope) => k == 1,
        Op::Binary(Binary::CopySign) | Op::Foreign(..) => k == 0,
        Op::Native(..) => false,
        _ => true,
    };
    passes && def.ty.is_inexact() && values[def.args[k]].ty.is_inexact()
}

/// An operation of the new code, with its result.
pub(super) struct Point {
    pub def: Def,
    pub result: Value,
}

impl Point {
    /// The tangent of the result, from those of the arguments.
    pub fn push_forward(&self, out: &mut Builder, tangents: &[Option<Value>]) -> Option<Value> {
        tangents.iter().flatten().next()?;
        let (Def { op, args, .. }, ty) = (&self.def, slope_type(self.def.ty));
        match *op {
            Op::Binary(Binary::Slope) => tangents[1],
            Op::Foreign(..) => tangents[0],
            Op::Cast => tangents[0].map(|own| out.cast(own, ty)),
            // These only move data, so they apply to tangents as they do to values.
            Op::Select
            | Op::Pack
            | Op::Extract
            | Op::Insert
            | Op::Unary(Unary::Re | Unary::Im)
            | Op::Binary(Binary::Complex) => {
                let moved = |(&arg, &tangent)| match type_of(out, arg) {
                    own if own.is_inexact() => or_zero(out, tangent, slope_type(own)),
                    _ => arg,
                };
                let args = args.iter().zip(tangents).map(moved).collect();
                let result = out.push(Def { ty, op: *op, args });
                nonzero(out, result)
            }
            _ => tangents.iter().enumerate().fold(None, |sum, (k, &tangent)| {
                let term = tangent.and_then(|own| self.scale(out, k, own));
                add(out, sum, term)
            }),
        }
    }

    /// The adjoint of argument `k`, once the `adjoint` of the result has been added to what it had
    /// `so_far`.
    pub fn pull_back(
        &self,
        out: &mut Builder,
        k: usize,
        adjoint: Value,
        so_far: Option<Value>,
    ) -> Option<Value> {
        let Def { op, args, .. } = &self.def;
        let (ty, own) = (slope_type(type_of(out, args[k])), type_of(out, adjoint));
        let term = match (*op, k) {
            (Op::Binary(Binary::Slope) | Op::Foreign(..), _) => Some(adjoint),
            (Op::Cast, _) => Some(out.cast(adjoint, ty)),
            (Op::Select, _) => {
                let none = zero(out, ty);
                let [a, b] = if k == 1 { [adjoint, none] } else { [none, adjoint] };
                Some(out.select(args[0], a, b))
            }
            (Op::Unary(Unary::Re), _) => Some(compose(out, ty, &[Some(adjoint), None])),
            (Op::Unary(Unary::Im), _) => Some(compose(out, ty, &[None, Some(adjoint)])),
            (Op::Binary(Binary::Complex), _) => {
                Some(unary(out, [Unary::Re, Unary::Im][k], adjoint))
            }
            (Op::Pack, _) => {
                let at = out.constant(Type::I64, k as u64);
                Some(out.push(Def::new(ty, Op::Extract, &[adjoint, at])))
            }
            (Op::Extract, _) => {
                let local = or_zero(out, so_far, ty);
                let old = so_far.map(|_| out.push(Def::new(own, Op::Extract, &[local, args[1]])));
                let new = add(out, old, Some(adjoint))?;
                return Some(out.push(Def::new(ty, Op::Insert, &[local, args[1], new])));
            }
            (Op::Insert, 0) => {
                let none = zero(out, slope_type(type_of(out, args[2])));
                Some(out.push(Def::new(ty, Op::Insert, &[adjoint, args[1], none])))
            }
            (Op::Insert, _) => Some(out.push(Def::new(ty, Op::Extract, &[adjoint, args[1]]))),
            _ => self.scale(out, k, adjoint),
        };
        add(out, so_far, term)
    }

    /// A derivative times the slope of real arithmetic by its argument `k`.
    fn scale(&self, out: &mut Builder, k: usize, derivative: Value) -> Option<Value> {
        let (mut at, args) = (Formula { out, ty: self.def.ty }, &self.def.args[..]);
        let slope = match (self.def.op, k) {
            (Op::Binary(Binary::Add), _)
            | (Op::Binary(Binary::Sub | Binary::Rem), 0)
            | (Op::MulAdd, 2) => {
                return Some(derivative);
            }
            (Op::Unary(Unary::Neg) | Op::Binary(Binary::Sub), _) => {
                return Some(unary(out, Unary::Neg, derivative));
            }
            (Op::Binary(Binary::Mul | Binary::StrongMul) | Op::MulAdd, _) => args[1 - k],
            // The slope itself, `-y / b`, underflows long before this product does.
            (Op::Binary(Binary::Div), 1) => {
                let factor = (Unary::Neg, (1.0, Binary::Div, args[1])).value(&mut at);
                let scaled = times(out, derivative, self.result)?;
                return times(out, scaled, factor);
            }
            (Op::Unary(op), _) => at.of_unary(op, args[0], self.result),
            (Op::Binary(op), _) => at.of_binary(op, k, [args[0], args[1]], self.result),
            _ => unreachable!("no other operation has a slope"),
        };
        times(out, derivative, slope)
    }
}

/// Writes a formula in one float type.
struct Formula<'a> {
    out: &'a mut Builder,
    ty: Type,
}

/// An operand of a [`Formula`].
trait Operand {
    fn value(self, at: &mut Formula<'_>) -> Value;
}

impl Operand for Value {
    fn value(self, _: &mut Formula<'_>) -> Value {
        self
    }
}

impl Operand for f64 {
    fn value(self, at: &mut Formula<'_>) -> Value {
        real(at.out, at.ty, self)
    }
}

impl<A: Operand> Operand for (Unary, A) {
    fn value(self, at: &mut Formula<'_>) -> Value {
        let x = self.1.value(at);
        unary(at.out, self.0, x)
    }
}

impl<A: Operand, B: Operand> Operand for (A, Binary, B) {
    fn value(self, at: &mut Formula<'_>) -> Value {
        let (a, b) = (self.0.value(at), self.2.value(at));
        at.out.binary(self.1, a, b)
    }
}

impl Formula<'_> {
    fn choice(&mut self, test: impl Operand, a: impl Operand, b: impl Operand) -> Value {
        let (test, a, b) = (test.value(self), a.value(self), b.value(self));
        self.out.select(test, a, b)
    }

    /// -1, 0 or 1.
    fn sign(&mut self, x: Value) -> Value {
        self.choice((x, Binary::Eq, 0.0), 0.0, (1.0, Binary::CopySign, x))
    }

    /// The slope at `x`, where the function gives `y`.
    fn of_unary(&mut self, op: Unary, x: Value, y: Value) -> Value {
        use Binary::{Add, Div, Hypot, Mul, Sub};
        use Unary::*;
        // `1 - x * x` would lose its digits near 1.
        let complement = |x: Value| ((1.0, Sub, x), Mul, (1.0, Add, x));
        match op {
            Abs => self.sign(x),
            Sqrt => (0.5, Div, y).value(self),
            Rsqrt => ((-0.5, Mul, y), Div, x).value(self),
            Cbrt => (1.0 / 3.0, Div, (y, Mul, y)).value(self),
            Erf => (FRAC_2_SQRT_PI, Mul, (Exp, (Neg, (x, Mul, x)))).value(self),
            Exp => y,
            Exp2 => (y, Mul, LN_2).value(self),
            ExpM1 => (Exp, x).value(self),
            Ln => (1.0, Div, x).value(self),
            Log2 => (1.0 / LN_2, Div, x).value(self),
            Log10 => (1.0 / LN_10, Div, x).value(self),
            Ln1p => (1.0, Div, (1.0, Add, x)).value(self),
            Sin => (Cos, x).value(self),
            Cos => (Neg, (Sin, x)).value(self),
            Tan => (1.0, Add, (y, Mul, y)).value(self),
            Asin => (1.0, Div, (Sqrt, complement(x))).value(self),
            Acos => (-1.0, Div, (Sqrt, complement(x))).value(self),
            Atan => (1.0, Div, (1.0, Add, (x, Mul, x))).value(self),
            Sinh => (Cosh, x).value(self),
            Cosh => (Sinh, x).value(self),
            Tanh => complement(y).value(self),
            Asinh => (1.0, Div, (x, Hypot, 1.0)).value(self),
            Acosh => (1.0, Div, ((Sqrt, (x, Sub, 1.0)), Mul, (Sqrt, (x, Add, 1.0)))).value(self),
            Atanh => (1.0, Div, complement(x)).value(self),
            _ => unreachable!("no other function of a float has a slope"),
        }
    }

    /// The slope by operand `k`, where the function gives `y`.
    fn of_binary(&mut self, op: Binary, k: usize, [a, b]: [Value; 2], y: Value) -> Value {
        use Binary::*;
        match (op, k) {
            (Div, _) => (1.0, Div, b).value(self),
            (Rem, _) => (Unary::Round, ((y, Sub, a), Div, b)).value(self),
            (CopySign, _) => (self.sign(a), Mul, (1.0, CopySign, b)).value(self),
            (Powi, _) => {
                let (factor, less) = (self.out.cast(b, self.ty), self.out.offset(b, -1));
                let power = match self.out.as_const(less) {
                    Some(0) => 1.0.value(self),
                    Some(1) => a,
                    _ => (a, Powi, less).value(self),
                };
                times(self.out, factor, power).unwrap_or_else(|| 0.0.value(self))
            }
            (Powf, 0) => (b, StrongMul, (a, Powf, (b, Sub, 1.0))).value(self),
            (Powf, _) => (y, StrongMul, (Unary::Ln, self.choice((a, Eq, 0.0), 1.0, a))).value(self),
            (Hypot, _) => self.choice((y, Eq, 0.0), 0.0, ([a, b][k], Div, y)),
            (Atan2, 0) => ((b, Div, (a, Hypot, b)), Div, (a, Hypot, b)).value(self),
            (Atan2, _) => (Unary::Neg, ((a, Div, (a, Hypot, b)), Div, (a, Hypot, b))).value(self),
            _ => unreachable!("an extreme has the slope of a select"),
        }
    }
}
