//! This module describes derivatives: control flow that stands for the derivative of its block. Only
//! a traced program has it, since differentiation removes it.
//!
//! A derivative of a column that is not [inexact](crate::Type::is_inexact) is that column itself, so
//! tags and ragged extents pass through.

use crate::builder::{Builder, Rules, rewrite};
use crate::spelling::meaning;
use crate::{Binary, Code, Def, Op, Type, Value};

/// The kinds of [`Flow::Derivative`](crate::Flow::Derivative). Below, `x` are the arguments of a
/// function and `y` its results, and `dx` and `dy` have their shapes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Derivative {
    /// From `x` and `dx` to `y` and `dy`. The block takes `x` and yields `y`.
    Forward,
    /// From `x` to `y` and `dx`. The block takes `x`, and yields `y` and `dy`.
    Reverse,
    /// From `x` to `y`, as the first block says. The second block is its reverse derivative, from
    /// `x`, `y` and `dy` to `dx`.
    Custom,
}

impl Derivative {
    /// The `x` among the arguments.
    pub fn variables<K>(self, init: &[K]) -> &[K] {
        &init[..init.len() >> usize::from(self == Derivative::Forward)]
    }

    /// The `y` among what the first block yields.
    pub fn values<K>(self, yields: &[K]) -> &[K] {
        &yields[..yields.len() >> usize::from(self == Derivative::Reverse)]
    }

    /// What each parameter of a block is like, given the arguments and the first block's yields.
    pub fn params<K: Clone>(self, block: usize, init: &[K], yields: &[K]) -> Vec<K> {
        if block == 0 { self.variables(init).to_vec() } else { [init, yields, yields].concat() }
    }

    /// As [`params`](Self::params), for the results.
    pub fn results<K: Clone>(self, init: &[K], yields: &[K]) -> Vec<K> {
        match self {
            Derivative::Forward => [yields, yields].concat(),
            Derivative::Reverse => [self.values(yields), init].concat(),
            Derivative::Custom => yields.to_vec(),
        }
    }
}

impl Code {
    /// The same function, with a [`Binary::Slope`] wherever simplification would lose a derivative:
    /// the order of the operands of a `max`, the sign of a half, and the fallback of a snippet of
    /// `dialect`, which is then called.
    pub fn with_slopes(&self, dialect: Option<&str>) -> Code {
        rewrite(&mut Slopes { dialect }, self)
    }
}

struct Slopes<'a> {
    dialect: Option<&'a str>,
}

impl Rules for Slopes<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        use Binary::{Max, Maximum, Min, Minimum};
        let mut value = out.push(def.clone());
        let slope = match (def.op, &def.args[..]) {
            (Op::Foreign(snippet, site), args) if Some(snippet.dialect) == self.dialect => {
                value = out.push(Def::new(def.ty, Op::Native(snippet, site), &args[1..]));
                args[0]
            }
            (Op::Binary(op @ (Min | Max | Minimum | Maximum)), &[a, b]) => {
                if !def.ty.is_float() {
                    return value;
                }
                let [low, high] = if matches!(op, Min | Minimum) { [a, b] } else { [b, a] };
                let ignores_nan = matches!(op, Min | Max);
                let decisive = if ignores_nan { b } else { a };
                let tests =
                    [out.binary(Binary::Le, low, high), out.binary(Binary::Ne, decisive, decisive)];
                let is_first = out.binary(Binary::Or, tests[0], tests[1]);
                out.select(is_first, a, b)
            }
            (Op::Bitcast, _) if let Some(meant) = meaning(out.values(), value) => {
                let is_half = meant.ty.is_half();
                let wide = |&arg: &Value| if is_half { out.cast(arg, Type::F32) } else { arg };
                let args = meant.args.iter().map(wide).collect();
                let slope =
                    out.push(Def { ty: if is_half { Type::F32 } else { meant.ty }, args, ..meant });
                out.cast(slope, meant.ty)
            }
            _ => return value,
        };
        if def.ty.is_inexact() { out.binary(Binary::Slope, value, slope) } else { value }
    }
}
