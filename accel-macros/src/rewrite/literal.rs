//! Decides where constants are lifted to expressions.
//!
//! A float literal that goes through `lift` can only be `f32` or `f64`, never a generic `T`. So a
//! float literal that is certain to be lifted is wrapped in `lit` instead, which infers its type
//! from later uses.

use proc_macro2::Span;
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::{BinOp, Expr, Lit, Pat, Result, Type, UnOp, parse2};

use super::LiftMode;
use super::syntax::{generate, is_capitalized, is_host, mark_rewritten, without_parens};

impl LiftMode {
    pub(super) fn apply(self, span: Span, code: Expr) -> Expr {
        Expr::Verbatim(match self {
            LiftMode::AsIs => return code,
            LiftMode::Lift => generate!(span => ::accel::lift(#code)),
            LiftMode::LiftScalar => generate!(span => ::accel::__rt::Probe(#code).lift_scalar()),
            LiftMode::Fit => generate!(span => ::accel::__rt::fit(#code, |__pair| __pair.fit())),
        })
    }
}

/// The literal that an expression is, apart from its sign.
pub fn literal(expr: &Expr) -> Option<&Lit> {
    match without_parens(expr) {
        Expr::Lit(node) => Some(&node.lit),
        Expr::Unary(node) if matches!(node.op, UnOp::Neg(_)) => literal(&node.expr),
        _ => None,
    }
}

/// Whether an expression is arithmetic on literals that all pass `test`.
pub fn is_arithmetic_on(expr: &Expr, test: fn(&Lit) -> bool) -> bool {
    use BinOp::{Add, Div, Mul, Rem, Shl, Shr, Sub};
    match without_parens(expr) {
        Expr::Lit(node) => test(&node.lit),
        Expr::Unary(node) => is_arithmetic_on(&node.expr, test),
        Expr::Binary(node) => {
            matches!(node.op, Add(_) | Sub(_) | Mul(_) | Div(_) | Rem(_) | Shl(_) | Shr(_))
                && is_arithmetic_on(&node.left, test)
                && is_arithmetic_on(&node.right, test)
        }
        _ => false,
    }
}

fn is_untyped_float(literal: &Lit) -> bool {
    matches!(literal, Lit::Float(float) if float.suffix().is_empty())
}

/// Wraps the unsuffixed float literals in the value of `expr` in `lit`.
pub fn type_floats(expr: &mut Expr) -> Result<()> {
    let is_constant = is_arithmetic_on(expr, is_untyped_float);
    match expr {
        Expr::Lit(_) if is_constant => {
            *expr = parse2(mark_rewritten(generate!(expr.span() => ::accel::lit(#expr))))?;
        }
        Expr::Unary(node) if is_constant => type_floats(&mut node.expr)?,
        Expr::Binary(node) if is_constant => {
            type_floats(&mut node.left)?;
            type_floats(&mut node.right)?;
        }
        Expr::Paren(node) => type_floats(&mut node.expr)?,
        Expr::Group(node) => type_floats(&mut node.expr)?,
        Expr::Repeat(node) => type_floats(&mut node.expr)?,
        Expr::Tuple(node) => node.elems.iter_mut().try_for_each(type_floats)?,
        Expr::Array(node) => node.elems.iter_mut().try_for_each(type_floats)?,
        _ => {}
    }
    Ok(())
}

/// As [`type_floats`], for the parts of `value` that `pattern` binds with `mut`.
pub fn type_mutable_floats(pattern: &Pat, value: &mut Expr) -> Result<()> {
    let (patterns, values) = match (pattern, value) {
        (Pat::Ident(name), value) if name.mutability.is_some() => return type_floats(value),
        (_, Expr::Group(group)) => return type_mutable_floats(pattern, &mut group.expr),
        (Pat::Tuple(patterns), Expr::Tuple(values)) => (&patterns.elems, &mut values.elems),
        (Pat::Slice(patterns), Expr::Array(values)) => (&patterns.elems, &mut values.elems),
        _ => return Ok(()),
    };
    if patterns.len() != values.len() {
        return Ok(());
    }
    patterns.iter().zip(values).try_for_each(|(pattern, value)| type_mutable_floats(pattern, value))
}

/// Whether [`LiftMode::Fit`] may be used for a value of this declared type. `fit` would block the
/// coercions that references and `dyn` types rely on.
pub fn can_fit(ty: &Type) -> bool {
    match ty {
        Type::Group(group) => can_fit(&group.elem),
        Type::Paren(paren) => can_fit(&paren.elem),
        Type::Path(path) => !path.to_token_stream().to_string().contains("dyn "),
        _ => matches!(ty, Type::Array(_) | Type::Tuple(_)),
    }
}

/// The mode for an argument or a field: `Fit` if its syntax suggests that it may be a constant.
pub fn argument_mode(argument: &Expr) -> LiftMode {
    if may_be_constant(argument) { LiftMode::Fit } else { LiftMode::AsIs }
}

fn may_be_constant(expr: &Expr) -> bool {
    let names_item =
        |path: &syn::Path| path.segments.last().is_some_and(|last| is_capitalized(&last.ident));
    match without_parens(expr) {
        Expr::Lit(node) => {
            matches!(node.lit, Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_))
        }
        Expr::Binary(_) | Expr::Cast(_) | Expr::Struct(_) => true,
        Expr::Unary(node) => !matches!(node.op, UnOp::Deref(_)),
        Expr::Path(node) => names_item(&node.path),
        Expr::Call(call) => matches!(&*call.func, Expr::Path(node) if names_item(&node.path)),
        Expr::Repeat(node) => may_be_constant(&node.expr),
        Expr::Tuple(node) => node.elems.iter().any(may_be_constant),
        Expr::Array(node) => node.elems.iter().any(may_be_constant),
        other => is_host(other),
    }
}
