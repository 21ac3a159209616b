//! Rewrites operators, assignments, casts and indexing.
//!
//! `&&` and `||` desugar to `if`. Comparisons and `as` cannot be overloaded to return an `Exp`, so
//! they become calls into `accel::__rt`, which handle both expressions and host values.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{BinOp, Error, Expr, ExprAssign, ExprBinary, ExprCast, ExprIndex, Lit, Result};

use super::literal::{is_arithmetic_on, literal};
use super::subscript::{Access, indexes_by_itself};
use super::syntax::{generate, generated_span, take, verbatim, without_parens};
use super::{LiftMode, Rewriter};

pub fn is_compound_assignment(op: BinOp) -> bool {
    use BinOp::*;
    matches!(op, AddAssign(_) | SubAssign(_) | MulAssign(_) | DivAssign(_) | RemAssign(_))
        || matches!(op, BitAndAssign(_) | BitOrAssign(_) | BitXorAssign(_))
        || matches!(op, ShlAssign(_) | ShrAssign(_))
}

/// The call of the method of `Operands` that implements a comparison operator.
fn comparison(op: BinOp) -> Option<TokenStream> {
    let name = match op {
        BinOp::Eq(_) => "equal",
        BinOp::Ne(_) => "unequal",
        BinOp::Lt(_) => "less",
        BinOp::Le(_) => "less_or_equal",
        BinOp::Gt(_) => "greater",
        BinOp::Ge(_) => "greater_or_equal",
        _ => return None,
    };
    let name = Ident::new(name, generated_span(op.span()));
    Some(generate!(op.span() => #name()))
}

/// Wraps an operand in tokens that have the user's span. An operation takes its span from its
/// operands, so with a generated span, a failure would name the line on which the macro begins.
fn with_user_span(span: Span, operand: impl ToTokens) -> TokenStream {
    quote_spanned!(span=> ::accel::__rt::identity(#operand))
}

/// A clone of an operand that the original Rust code would not have moved.
pub fn copied(operand: &Expr) -> TokenStream {
    generate!(operand.span() => ::accel::__rt::cloned(&(#operand)))
}

impl Rewriter {
    pub(super) fn binary(&mut self, node: ExprBinary) -> Result<Expr> {
        let (left, op, right, span) = (&node.left, node.op, &node.right, node.op.span());
        match op {
            BinOp::And(_) => {
                self.source(generate!(span => if (#left) { #right } else { false }), LiftMode::AsIs)
            }
            BinOp::Or(_) => {
                self.source(generate!(span => if (#left) { true } else { #right }), LiftMode::AsIs)
            }
            _ if is_compound_assignment(op) => self.compound_assignment(node),
            _ => {
                let Some(compare) = comparison(op) else { return self.arithmetic(node) };
                let (left, right) = (self.expr(*node.left)?, self.expr(*node.right)?);
                let (left, right) = (copied(&left), copied(&right));
                Ok(verbatim(
                    span,
                    generate!(span => ::accel::__rt::Operands(#left, #right).#compare),
                ))
            }
        }
    }

    fn arithmetic(&mut self, mut node: ExprBinary) -> Result<Expr> {
        let (start, op, span) = (node.left.span(), node.op, node.op.span());
        if is_arithmetic_on(&node.left, |_| true) && is_arithmetic_on(&node.right, |_| true) {
            return Ok(Expr::Binary(node));
        }
        // A literal on the left takes its type from an expression on the right, even a generic one.
        if matches!(literal(&node.left), Some(Lit::Int(_) | Lit::Float(_))) {
            let (left, right) = (without_parens(&node.left), self.expr(take(&mut node.right))?);
            let left = match op {
                BinOp::Shl(_) | BinOp::Shr(_) => generate!(start => shifted(#left)),
                _ => generate!(start => beside(#left)),
            };
            let left =
                with_user_span(start, generate!(start => ::accel::__rt::Probe(&__right).#left));
            let operand = with_user_span(span, generate!(span => __right));
            let code = generate!(span => { let __right = #right; #left #op #operand });
            return Ok(verbatim(start, code));
        }
        self.rewrite(&mut node.left, LiftMode::AsIs)?;
        self.rewrite(&mut node.right, LiftMode::AsIs)?;
        if matches!(op, BinOp::Div(_) | BinOp::Rem(_)) {
            *node.left = Expr::Verbatim(with_user_span(start, &node.left));
            *node.right = Expr::Verbatim(with_user_span(span, &node.right));
        }
        Ok(Expr::Binary(node))
    }

    fn compound_assignment(&mut self, mut node: ExprBinary) -> Result<Expr> {
        let (op, span, before) = (node.op, node.op.span(), self.scope.changes);
        self.rewrite(&mut node.right, LiftMode::AsIs)?;
        let (has_effects, mut lets) = (self.scope.changes != before, TokenStream::new());
        let is_indexed = has_brackets(&node.left);
        self.place(&mut node.left, &mut lets)?;
        let (place, value) = (&node.left, &node.right);
        if has_effects || is_indexed {
            // Rust evaluates the right side first for numbers, but not for other types.
            let operand = with_user_span(span, generate!(span => __right));
            return Ok(verbatim(
                span,
                generate!(span => { let __right = #value; #lets #place #op #operand; }),
            ));
        }
        if matches!(op, BinOp::DivAssign(_) | BinOp::RemAssign(_)) {
            *node.right = Expr::Verbatim(with_user_span(span, value));
        }
        Ok(Expr::Binary(node))
    }

    pub(super) fn assignment(&mut self, mut node: ExprAssign) -> Result<Expr> {
        // Rust gives the right side of a destructuring assignment no type to fit.
        let mode = match without_parens(&node.left) {
            Expr::Tuple(_) | Expr::Array(_) | Expr::Struct(_) | Expr::Call(_) => {
                LiftMode::LiftScalar
            }
            _ => LiftMode::Fit,
        };
        let (span, mut lets, is_indexed) =
            (node.eq_token.span, TokenStream::new(), has_brackets(&node.left));
        // Such an index is computed ahead of the place, but Rust computes the value before both.
        if indexes_by_itself(&node.left) {
            let (name, value) = (self.fresh("value", span), self.expr(take(&mut node.right))?);
            lets.extend(generate!(span => let #name = #value;));
            *node.right = syn::parse_quote!(#name);
        }
        self.rewrite(&mut node.right, mode)?;
        self.place(&mut node.left, &mut lets)?;
        // An element of a `Local` is written back at the end of the statement.
        Ok(if is_indexed {
            verbatim(span, generate!(span => { #lets #node; }))
        } else {
            Expr::Assign(node)
        })
    }

    /// Rewrites the left side of an assignment.
    fn place(&mut self, place: &mut Expr, lets: &mut TokenStream) -> Result<()> {
        let mut part = |part: &mut Expr| self.place(part, lets);
        match place {
            Expr::Paren(node) => part(&mut node.expr),
            Expr::Group(node) => part(&mut node.expr),
            Expr::Tuple(node) => node.elems.iter_mut().try_for_each(part),
            Expr::Array(node) => node.elems.iter_mut().try_for_each(part),
            Expr::Call(node) => node.args.iter_mut().try_for_each(part),
            Expr::Struct(node) => {
                node.fields.iter_mut().try_for_each(|field| part(&mut field.expr))
            }
            _ => self.written(place, Access::Write(lets)),
        }
    }

    /// Rewrites one place that is assigned or borrowed mutably.
    pub(super) fn written(&mut self, place: &mut Expr, mut access: Access<'_>) -> Result<()> {
        refuse_array_element(place)?;
        self.scope.assign(place)?;
        self.access(place, &mut access)
    }

    pub(super) fn cast(&mut self, node: ExprCast) -> Result<Expr> {
        // A literal takes its type from the cast.
        if is_arithmetic_on(&node.expr, |_| true) {
            return Ok(Expr::Cast(node));
        }
        let (span, ty, value) = (node.as_token.span, &node.ty, copied(&self.expr(*node.expr)?));
        let on_host = generate!(span => |__host| __host as #ty);
        Ok(verbatim(span, generate!(span => ::accel::__rt::Probe(#value).convert(#on_host))))
    }

    pub(super) fn index(&mut self, mut node: ExprIndex) -> Result<Expr> {
        let Expr::Array(index) = without_parens(&node.index) else {
            return self.subscript(node, &mut Access::Read);
        };
        self.rewrite(&mut node.expr, LiftMode::AsIs)?;
        let axes: Vec<_> =
            index.elems.iter().map(|at| self.expr(at.clone())).collect::<Result<_>>()?;
        let (array, call) =
            (node.expr, quote_spanned!(node.bracket_token.span.open()=> .at((#(#axes,)*))));
        Ok(Expr::Verbatim(quote!(#array #call)))
    }
}

fn has_brackets(place: &Expr) -> bool {
    struct Finder(bool);
    impl Visit<'_> for Finder {
        fn visit_expr_index(&mut self, _: &ExprIndex) {
            self.0 = true;
        }
    }
    let mut finder = Finder(false);
    finder.visit_expr(place);
    finder.0
}

/// Rejects assignment to `xs[[i]]`. It becomes a call of `at`, so the assignment would compile but
/// change only a temporary.
fn refuse_array_element(place: &Expr) -> Result<()> {
    match without_parens(place) {
        Expr::Index(node) if matches!(without_parens(&node.index), Expr::Array(_)) => {
            let message = "scalar code cannot assign to an array; see `permute` and `Local`";
            Err(Error::new_spanned(node, message))
        }
        Expr::Index(node) => refuse_array_element(&node.expr),
        Expr::Field(node) => refuse_array_element(&node.base),
        _ => Ok(()),
    }
}
