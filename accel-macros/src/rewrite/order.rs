//! Preserves the order of evaluation in an expression whose operands may jump.
//!
//! Only whole statements are skipped after a jump. So `f(a, b?, c)` is first rewritten as
//! `{ let x = a; let y = b?; f(x, y, c) }`.

use quote::quote;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{BinOp, Error, Expr, Result, UnOp, parse2};

use super::jump::may_jump;
use super::literal::is_arithmetic_on;
use super::loops::range_operands;
use super::operator::is_compound_assignment;
use super::scope::root;
use super::syntax::{generate, is_capitalized, is_rewritten, take, without_parens};
use super::{LiftMode, Rewriter};

/// How an operand is used.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Value,
    /// The operand may be borrowed or assigned, so it cannot be copied to a temporary.
    Place,
    /// The receiver of a method: a value or a place, depending on the method's signature.
    Receiver,
}

fn values<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>) -> Vec<(&'a mut Expr, Use)> {
    exprs.into_iter().map(|expr| (expr, Use::Value)).collect()
}

/// What an expression always evaluates before it does its own work, in order.
pub fn operands(expr: &mut Expr) -> Vec<(&mut Expr, Use)> {
    match expr {
        Expr::Array(node) => values(&mut node.elems),
        Expr::Tuple(node) => values(&mut node.elems),
        Expr::Repeat(node) => values([&mut *node.expr]),
        Expr::Cast(node) => values([&mut *node.expr]),
        Expr::Try(node) => values([&mut *node.expr]),
        Expr::Match(node) => values([&mut *node.expr]),
        Expr::Return(node) => values(node.expr.as_deref_mut()),
        Expr::Break(node) => values(node.expr.as_deref_mut()),
        Expr::ForLoop(node) => values(range_operands(&mut node.expr)),
        Expr::Range(node) => values(node.start.iter_mut().chain(&mut node.end).map(|at| &mut **at)),
        Expr::If(node) if !super::branch::binds(&node.cond) => values([&mut *node.cond]),
        Expr::Field(node) => vec![(&mut node.base, Use::Place)],
        Expr::Reference(node) => vec![(&mut node.expr, Use::Place)],
        Expr::Unary(node) => match node.op {
            UnOp::Deref(_) => vec![(&mut node.expr, Use::Place)],
            _ => values([&mut *node.expr]),
        },
        Expr::Assign(node) => vec![(&mut node.right, Use::Value), (&mut node.left, Use::Place)],
        Expr::Binary(node) => match node.op {
            // These become an `if`.
            BinOp::And(_) | BinOp::Or(_) => Vec::new(),
            op if is_compound_assignment(op) => {
                vec![(&mut node.right, Use::Value), (&mut node.left, Use::Place)]
            }
            _ => values([&mut *node.left, &mut *node.right]),
        },
        Expr::Struct(node) => {
            let fields = node.fields.iter_mut().map(|field| &mut field.expr);
            values(fields.chain(node.rest.as_deref_mut()))
        }
        Expr::Index(node) => {
            let index = match &mut *node.index {
                Expr::Array(axes) => values(&mut axes.elems),
                index => values([index]),
            };
            [(&mut *node.expr, Use::Place)].into_iter().chain(index).collect()
        }
        Expr::Call(node) => {
            [(&mut *node.func, Use::Place)].into_iter().chain(values(&mut node.args)).collect()
        }
        Expr::MethodCall(node) => {
            let receiver = (&mut *node.receiver, Use::Receiver);
            [receiver].into_iter().chain(values(&mut node.args)).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether it makes no difference when an expression is evaluated.
fn is_inert(expr: &Expr) -> bool {
    match without_parens(expr) {
        Expr::Closure(_) => true,
        Expr::Macro(call) => is_rewritten(&call.mac),
        Expr::Path(node) => node.path.get_ident().is_none_or(is_capitalized),
        other => is_arithmetic_on(other, |_| true),
    }
}

fn jumps(expr: &Expr) -> bool {
    may_jump(|finder| finder.visit_expr(expr))
}

impl Rewriter {
    /// Rewrites `expr` if one of its operands may jump.
    pub(super) fn order(&mut self, expr: &mut Expr, mode: LiftMode) -> Result<Option<Expr>> {
        let mut early = operands(expr);
        let Some(last) = early.iter().rposition(|(operand, _)| jumps(operand)) else {
            return Ok(None);
        };
        early.truncate(last + 1);
        let (mut lets, mut receiver) = (Vec::new(), None);
        for (operand, usage) in early {
            let span = operand.span();
            if let (Use::Place | Use::Receiver, Some((name, _))) = (usage, root(operand)) {
                if jumps(operand) {
                    return Err(Error::new(
                        span,
                        "an index cannot jump; compute it first, with `let`",
                    ));
                }
                if usage == Use::Receiver {
                    receiver = Some(name.clone());
                }
            } else if !is_inert(operand) {
                let name = self.fresh("operand", span);
                let value = std::mem::replace(operand, parse2(quote!(#name))?);
                lets.push(generate!(span => let #name = (#value);));
            }
        }
        if let Expr::Struct(node) = expr {
            node.fields.iter_mut().for_each(|field| field.colon_token = Some(Default::default()));
        }
        if let Some(name) = receiver
            && lets.iter().any(|statement| assigns(statement.clone(), &name))
        {
            let message = "an argument both jumps and assigns this; compute it first, with `let`";
            return Err(Error::new(name.span(), message));
        }
        let (span, expr) = (expr.span(), take(expr));
        self.source(generate!(span => { #(#lets)* (#expr) }), mode).map(Some)
    }
}

/// Whether a statement assigns or mutably borrows some variable called `name`.
fn assigns(statement: proc_macro2::TokenStream, name: &syn::Ident) -> bool {
    struct Finder<'a> {
        name: &'a syn::Ident,
        is_in_place: bool,
        is_found: bool,
    }

    impl Visit<'_> for Finder<'_> {
        fn visit_ident(&mut self, name: &syn::Ident) {
            self.is_found |= self.is_in_place && name == self.name;
        }

        fn visit_expr(&mut self, expr: &Expr) {
            let place = match expr {
                Expr::Assign(node) => Some(&node.left),
                Expr::Binary(node) if is_compound_assignment(node.op) => Some(&node.left),
                Expr::Reference(node) if node.mutability.is_some() => Some(&node.expr),
                _ => None,
            };
            if let Some(place) = place {
                let outer = std::mem::replace(&mut self.is_in_place, true);
                self.visit_expr(place);
                self.is_in_place = outer;
            }
            syn::visit::visit_expr(self, expr);
        }
    }

    let mut finder = Finder { name, is_in_place: false, is_found: false };
    parse2(statement).iter().for_each(|statement| finder.visit_stmt(statement));
    finder.is_found
}
