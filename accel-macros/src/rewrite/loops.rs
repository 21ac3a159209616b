//! Rewrites `loop`, `while` and `for` into calls of the loop methods of `accel::__rt::Flow`.
//!
//! A `for` over a range becomes a loop on the device. A `for` over anything else, or one marked
//! `#[unroll]`, is unrolled while tracing, and so is a `while host!(..)`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{Block, Error, Expr, ExprForLoop, ExprLoop, ExprWhile, RangeLimits, Result, parse2};

use super::branch::{binds, is_host_condition};
use super::jump::{Construct, Target, may_jump, name_of};
use super::operator::copied;
use super::pattern::bindings;
use super::scope::Region;
use super::syntax::{generate, without_parens};
use super::{LiftMode, Rewriter};

/// The body of a loop, rewritten.
struct Body {
    target: Target,
    region: Region,
    /// An expression of type `Jumps`, which tells `Flow` how the body may end.
    jumps: TokenStream,
}

/// Whether an expression is a range with any number of `rev` and `step_by` after it.
fn is_range(expr: &Expr) -> bool {
    match without_parens(expr) {
        Expr::Range(_) => true,
        Expr::MethodCall(call) => {
            let arity = call.args.len();
            (call.method == "rev" && arity == 0 || call.method == "step_by" && arity == 1)
                && is_range(&call.receiver)
        }
        _ => false,
    }
}

/// The bounds and the steps of a range, in order, or else the whole expression.
pub fn range_operands(expr: &mut Expr) -> Vec<&mut Expr> {
    if !is_range(expr) {
        return vec![expr];
    }
    match expr {
        Expr::Paren(node) => range_operands(&mut node.expr),
        Expr::Group(node) => range_operands(&mut node.expr),
        Expr::Range(node) => {
            node.start.iter_mut().chain(&mut node.end).map(|at| &mut **at).collect()
        }
        Expr::MethodCall(call) => {
            range_operands(&mut call.receiver).into_iter().chain(&mut call.args).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether a range has no end.
fn is_endless(expr: &Expr) -> bool {
    match without_parens(expr) {
        Expr::MethodCall(call) => is_endless(&call.receiver),
        other => matches!(other, Expr::Range(range) if range.end.is_none()),
    }
}

impl Rewriter {
    fn loop_body(&mut self, span: Span, construct: Construct, block: Block) -> Result<Body> {
        let (target, region) = self.with_target(span, construct, |this| {
            this.traced(span, |this| this.block(block, LiftMode::AsIs))
        })?;
        let Target { end, next, .. } = target;
        let leaves = region.jumps.iter().any(|&jump| jump != next);
        let escapes = region.jumps.iter().any(|&jump| jump != next && jump != end);
        let jumps = generate!(span =>
            ::accel::__rt::Jumps { end: #end, next: #next, leaves: #leaves, escapes: #escapes }
        );
        Ok(Body { target, region, jumps })
    }

    /// The trailing arguments that all the loop methods of `Flow` take.
    fn loop_arguments(&self, span: Span, item: Option<&Ident>, body: &Body) -> TokenStream {
        let Body { region, jumps, .. } = body;
        let places = self.scope.places(span, &region.writes);
        let closure = self.scope.closure(span, item, &region.writes, region);
        generate!(span => #jumps, #places, #closure)
    }

    pub(super) fn loop_(&mut self, node: ExprLoop) -> Result<TokenStream> {
        let span = node.loop_token.span;
        let body =
            self.loop_body(span, Construct::Loop(name_of(node.label.as_ref())), node.body)?;
        let (arguments, slot) = (self.loop_arguments(span, None, &body), &body.target.slot);
        let call = generate!(span => __flow.repeat(#arguments));
        Ok(match body.region.jumps.contains(&body.target.end) {
            true => generate!(span => { let mut #slot = ::accel::__rt::blank(); #call; #slot }),
            false => self.diverge(span, call),
        })
    }

    pub(super) fn while_(&mut self, node: ExprWhile) -> Result<TokenStream> {
        let ExprWhile { label, while_token, cond: condition, body, .. } = node;
        let span = while_token.span;
        if is_host_condition(&condition) {
            if may_jump(|finder| finder.visit_block(&body)) {
                let message = "nothing can jump out of a `while` of the host's; use `for`";
                return Err(Error::new(span, message));
            }
            let (size, was_reachable) = (self.scope.size(), self.is_reachable);
            let (condition, lifts) = self.host_condition(*condition)?;
            let body = self.block(body, LiftMode::AsIs)?;
            self.scope.truncate(size);
            self.is_reachable = was_reachable;
            return Ok(generate!(span => while #condition { #lifts #body }));
        }

        // The test of an IR loop cannot bind, jump or assign. Any other test moves into the body.
        if !binds(&condition) && !may_jump(|finder| finder.visit_expr(&condition)) {
            let test =
                self.traced(span, |this| this.expr_as((*condition).clone(), LiftMode::Lift))?;
            if test.writes.is_empty() {
                let body =
                    self.loop_body(span, Construct::ForOrWhile(name_of(label.as_ref())), body)?;
                let test = self.scope.closure(span, None, &body.region.writes, &test);
                let arguments = self.loop_arguments(span, None, &body);
                return Ok(generate!(span => __flow.repeat_while(#arguments, #test)));
            }
        }
        let source = generate!(span => #label loop { if #condition #body else { break } });
        Ok(self.source(source, LiftMode::AsIs)?.into_token_stream())
    }

    pub(super) fn for_(&mut self, node: ExprForLoop) -> Result<TokenStream> {
        let outer = self.counters.len();
        if node.attrs.is_empty() && is_range(&node.expr) {
            self.counters.extend(bindings(&node.pat).into_iter().map(|binding| binding.ident));
        }
        let code = self.iteration(node);
        self.counters.truncate(outer);
        code
    }

    fn iteration(&mut self, node: ExprForLoop) -> Result<TokenStream> {
        let ExprForLoop { attrs, label, for_token, pat, expr, mut body, .. } = node;
        let span = for_token.span;
        for attr in &attrs {
            attr.meta.require_path_only()?;
        }
        let is_on_device = attrs.is_empty() && is_range(&expr);
        if !is_on_device && is_range(&expr) && is_endless(&expr) {
            return Err(Error::new_spanned(expr, "a range with no end cannot be unrolled"));
        }
        let items = match is_on_device {
            true => self.steps(&expr)?,
            false => self.expr(*expr)?.into_token_stream(),
        };
        let item = self.fresh("item", span);
        body.stmts.insert(0, parse2(generate!(span => let #pat = #item;))?);

        // A plain Rust loop needs no closure around its body, which can then change host values.
        if !is_on_device && !may_jump(|finder| finder.visit_block(&body)) {
            let was_reachable = self.is_reachable;
            let body = self.block(body, LiftMode::AsIs)?;
            self.is_reachable = was_reachable;
            return Ok(generate!(span => for #item in #items #body));
        }
        let body = self.loop_body(span, Construct::ForOrWhile(name_of(label.as_ref())), body)?;
        let arguments = self.loop_arguments(span, Some(&item), &body);
        Ok(match is_on_device {
            true => generate!(span => __flow.count(#items, #arguments)),
            false => generate!(span => __flow.unroll(#items, #arguments)),
        })
    }

    /// The `Steps` of an expression that [`is_range`].
    fn steps(&mut self, expr: &Expr) -> Result<TokenStream> {
        let span = expr.span();
        match without_parens(expr) {
            Expr::Range(syn::ExprRange { start: Some(start), limits, end, .. }) => {
                let start = self.bound(start)?;
                let end = end.as_deref().map(|end| self.bound(end)).transpose()?;
                Ok(match (limits, end) {
                    (_, None) => generate!(span => ::accel::__rt::Steps::endless(#start)),
                    (RangeLimits::HalfOpen(_), Some(end)) => {
                        generate!(span => ::accel::__rt::Steps::until(#start, #end))
                    }
                    (RangeLimits::Closed(_), Some(last)) => {
                        generate!(span => ::accel::__rt::Steps::through(#start, #last))
                    }
                })
            }
            Expr::MethodCall(call) if call.method == "rev" && is_endless(expr) => {
                Err(Error::new_spanned(&call.method, "a range with no end cannot be reversed"))
            }
            Expr::MethodCall(call) => {
                let (steps, method) = (self.steps(&call.receiver)?, &call.method);
                let step = call.args.first().map(|step| self.expr(step.clone())).transpose()?;
                let step = step.as_ref().map(copied);
                // Use the user's span, so that the error for a step of 0 names the user's line.
                Ok(quote_spanned!(method.span()=> #steps.#method(#step)))
            }
            _ => Err(Error::new_spanned(expr, "the range of a `for` must have a start")),
        }
    }

    fn bound(&mut self, bound: &Expr) -> Result<TokenStream> {
        let value = copied(&self.expr(bound.clone())?);
        Ok(generate!(bound.span() => ::accel::__rt::Probe(#value).bound()))
    }
}
