//! Rewrites `break`, `continue` and `return`.
//!
//! The IR has no jumps. So each construct that a jump can target gets a number, and a *slot*
//! variable for the jump's value. A jump stores its value in the slot and records the number in the
//! body's `Flow`. The jump *lands* at the end of the target, where the number is cleared.

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Error, Expr, Item, Label, Lifetime, Macro, Result};

use super::assertion::expand_assertion;
use super::branch::expand_matches;
use super::scope::Kind;
use super::syntax::{generate, verbatim};
use super::{LiftMode, Rewriter};

/// A construct that a jump can target.
#[derive(Clone)]
pub enum Construct {
    /// A function or a closure.
    Function,
    /// The argument of an `exp!` that is not a closure. No jump can target it.
    Expression,
    Block(Lifetime),
    /// A `loop`, which has a value.
    Loop(Option<Lifetime>),
    /// A `for` or a `while`.
    ForOrWhile(Option<Lifetime>),
}

impl Construct {
    fn label(&self) -> Option<&Lifetime> {
        match self {
            Construct::Function | Construct::Expression => None,
            Construct::Block(label) => Some(label),
            Construct::Loop(label) | Construct::ForOrWhile(label) => label.as_ref(),
        }
    }

    fn repeats(&self) -> bool {
        matches!(self, Construct::Loop(_) | Construct::ForOrWhile(_))
    }
}

/// A construct that encloses the code being rewritten.
#[derive(Clone)]
pub struct Target {
    construct: Construct,
    /// The number of the jump that leaves the construct: its `break` or `return`.
    pub end: u32,
    /// The number of the jump that ends one iteration: its `continue`.
    pub next: u32,
    /// The variable that holds the value of a jump until it lands.
    pub slot: Ident,
    /// The number of `slot` in the `Scope`.
    variable: usize,
    /// How many regions are open around it.
    depth: usize,
}

impl Rewriter {
    /// Runs `body` with `construct` as the innermost jump target. The target's slot stays in scope
    /// afterwards.
    pub(super) fn with_target<T>(
        &mut self,
        span: Span,
        construct: Construct,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Target, T)> {
        let slot = self.fresh("slot", span);
        let variable = self.scope.declare(&slot, Kind::Mutable);
        let (end, next, depth) = (self.serial(), self.serial(), self.scope.depth());
        let target = Target { construct, end, next, slot, variable, depth };
        self.targets.push(target.clone());
        let result = body(self)?;
        self.targets.pop();
        Ok((target, result))
    }

    /// Rewrites the body of a function or a labelled block, whose value may come from a jump.
    pub(super) fn landing(
        &mut self,
        span: Span,
        construct: Construct,
        body: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<TokenStream> {
        let is_block = matches!(construct, Construct::Block(_));
        let (Target { end, slot, .. }, (region, plain)) =
            self.with_target(span, construct, |rewriter| rewriter.region(span, false, body))?;
        if let Some(code) = plain {
            return Ok(code.into_token_stream());
        }
        let escapes = region.jumps.iter().any(|&jump| jump != end);
        let outcome = &region.outcome;
        let code = generate!(span => {
            #[allow(unused_mut)]
            let mut #slot = ::accel::__rt::blank();
            let __outcome = #outcome;
            __flow.land(#end, #escapes, #slot, __outcome)
        });
        let never_ends = is_block && region.diverges && !region.jumps.contains(&end);
        Ok(if never_ends { self.diverge(span, code) } else { code })
    }

    pub(super) fn return_(&mut self, jump: syn::ExprReturn) -> Result<Expr> {
        let span = jump.return_token.span;
        let is_function = |target: &&Target| matches!(target.construct, Construct::Function);
        let message = "`return` cannot leave `exp!`; give the macro a whole closure";
        let target = self.targets.iter().find(is_function).ok_or(Error::new(span, message))?;
        self.end(span, &target.clone(), jump.expr)
    }

    pub(super) fn break_(&mut self, jump: syn::ExprBreak) -> Result<Expr> {
        let span = jump.break_token.span;
        let target = self.target(span, jump.label.as_ref())?;
        if !matches!(target.construct, Construct::ForOrWhile(_)) {
            return self.end(span, &target, jump.expr);
        }
        if jump.expr.is_some() {
            return Err(Error::new(span, "only a `loop` or a block can `break` with a value"));
        }
        Ok(self.jump(span, &target, target.end, TokenStream::new()))
    }

    pub(super) fn continue_(&mut self, jump: &syn::ExprContinue) -> Result<Expr> {
        let span = jump.continue_token.span;
        let target = self.target(span, jump.label.as_ref())?;
        if !target.construct.repeats() {
            return Err(Error::new(span, "only a loop can `continue`"));
        }
        Ok(self.jump(span, &target, target.next, TokenStream::new()))
    }

    fn target(&self, span: Span, label: Option<&Lifetime>) -> Result<Target> {
        let is_meant = |target: &&Target| match label {
            Some(_) => target.construct.label() == label,
            None => target.construct.repeats(),
        };
        let message = "no such loop or block is around this jump, inside its closure and the macro";
        let span = label.map_or(span, Lifetime::span);
        self.targets.iter().rfind(is_meant).cloned().ok_or(Error::new(span, message))
    }

    /// Rewrites a `break` or a `return` that leaves `target` with a value.
    fn end(&mut self, span: Span, target: &Target, value: Option<Box<Expr>>) -> Result<Expr> {
        let value = match value {
            Some(value) => self.expr_as(*value, LiftMode::Lift)?.into_token_stream(),
            None => generate!(span => ()),
        };
        self.scope.write(target.variable);
        let slot = &target.slot;
        Ok(self.jump(span, target, target.end, generate!(span => #slot = #value;)))
    }

    fn jump(&mut self, span: Span, target: &Target, number: u32, store: TokenStream) -> Expr {
        self.scope.jump(number, target.depth);
        let leave = self.diverge(span, generate!(span => __flow.jump(#number)));
        verbatim(span, generate!(span => { #store #leave }))
    }
}

/// Looks for a jump out of some source.
#[derive(Default)]
pub struct JumpFinder {
    is_found: bool,
    /// The loops and labelled blocks, inside the source being searched, that enclose the current
    /// node.
    open: Vec<Construct>,
}

/// Whether a jump may leave what `search` visits.
pub fn may_jump(search: impl FnOnce(&mut JumpFinder)) -> bool {
    let mut finder = JumpFinder::default();
    search(&mut finder);
    finder.is_found
}

pub fn name_of(label: Option<&Label>) -> Option<Lifetime> {
    label.map(|label| label.name.clone())
}

impl JumpFinder {
    fn within(&mut self, construct: Construct, visit: impl FnOnce(&mut Self)) {
        self.open.push(construct);
        visit(self);
        self.open.pop();
    }

    fn check_jump(&mut self, label: Option<&Lifetime>) {
        self.is_found |= !self.open.iter().any(|construct| match label {
            Some(_) => construct.label() == label,
            None => construct.repeats(),
        });
    }
}

impl Visit<'_> for JumpFinder {
    fn visit_item(&mut self, _: &Item) {}

    fn visit_macro(&mut self, call: &Macro) {
        if let Some(Ok(expansion)) = expand_matches(call).or_else(|| expand_assertion(call)) {
            self.visit_expr(&expansion);
        }
    }

    fn visit_expr(&mut self, expr: &Expr) {
        let inside = |finder: &mut Self| visit::visit_expr(finder, expr);
        match expr {
            Expr::Closure(_) | Expr::Const(_) => {}
            Expr::Return(_) | Expr::Try(_) => self.is_found = true,
            Expr::Continue(jump) => self.check_jump(jump.label.as_ref()),
            Expr::Break(jump) => {
                self.check_jump(jump.label.as_ref());
                inside(self);
            }
            Expr::Block(syn::ExprBlock { label: Some(label), .. }) => {
                self.within(Construct::Block(label.name.clone()), inside);
            }
            Expr::Loop(syn::ExprLoop { label, .. }) | Expr::While(syn::ExprWhile { label, .. }) => {
                self.within(Construct::Loop(name_of(label.as_ref())), inside);
            }
            Expr::ForLoop(node) => {
                self.visit_expr(&node.expr);
                let construct = Construct::ForOrWhile(name_of(node.label.as_ref()));
                self.within(construct, |finder| finder.visit_block(&node.body));
            }
            _ => inside(self),
        }
    }
}
