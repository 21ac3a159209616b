//! Rewrites `if` and `match`, and the forms that reduce to them: `if let`, `let` chains, `matches!`
//! and `?`.
//!
//! A `match` becomes a chain of `if`s with one link for each arm. `Exp::match_` would trace an arm
//! once for each variant that it covers, which is exponential in the depth of nesting.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::ParseStream;
use syn::spanned::Spanned;
use syn::{
    Arm, BinOp, Error, Expr, ExprIf, ExprMatch, Macro, Pat, PatIdent, Result, Token, parse2,
};

use super::pattern::{bindings, exhaustiveness_check, refuse_retried_guard, without_mut};
use super::syntax::{ends_with, generate, is_host, mark_rewritten, nested_pairs, without_parens};
use super::{LiftMode, Rewriter};

/// Each arm nests one deeper, and scalar code as a whole may nest 128 deep.
const MAX_ARMS: usize = 100;

/// The operands of a chain of `&&`.
fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::Group(group) => conjuncts(&group.expr),
        Expr::Binary(node) if matches!(node.op, BinOp::And(_)) => {
            [conjuncts(&node.left), conjuncts(&node.right)].concat()
        }
        _ => vec![condition],
    }
}

/// Whether a condition holds a `let`.
pub fn binds(condition: &Expr) -> bool {
    conjuncts(condition).iter().any(|conjunct| matches!(conjunct, Expr::Let(_)))
}

/// Whether a condition is to be decided while tracing.
pub fn is_host_condition(condition: &Expr) -> bool {
    is_host(condition) || matches!(condition, Expr::Let(binding) if is_host(&binding.expr))
}

/// The `match` that a call of `matches!` stands for, or `None` for any other macro.
pub fn expand_matches(call: &Macro) -> Option<Result<Expr>> {
    let expand = |input: ParseStream<'_>| {
        let (value, _): (Expr, Token![,]) = (input.parse()?, input.parse()?);
        let pattern = Pat::parse_multi_with_leading_vert(input)?;
        let keyword: Option<Token![if]> = input.parse()?;
        let guard: Option<Expr> = keyword.map(|_| input.parse()).transpose()?;
        input.parse::<Option<Token![,]>>()?;
        let arms = quote!(#pattern #keyword #guard => true, _ => false);
        parse2(generate!(call.path.span() => match (#value) { #arms }))
    };
    ends_with(&call.path, "matches").then(|| call.parse_body_with(expand))
}

/// The mode for the branches of an `if` or a `match` that runs on the host. Scalars are lifted, so
/// that one branch may give a constant and another an expression.
fn on_host(mode: LiftMode) -> LiftMode {
    if mode == LiftMode::AsIs { LiftMode::LiftScalar } else { mode }
}

impl Rewriter {
    pub(super) fn if_(&mut self, node: ExprIf, mode: LiftMode) -> Result<TokenStream> {
        let (span, then) = (node.if_token.span, node.then_branch);
        let otherwise = match node.else_branch {
            Some((_, otherwise)) => *otherwise,
            None => parse2(generate!(span => {}))?,
        };
        if is_host_condition(&node.cond) {
            let size = self.scope.size();
            let (condition, lifts) = self.host_condition(*node.cond)?;
            let was_reachable = self.is_reachable;
            let then = self.block(then, on_host(mode))?;
            self.scope.truncate(size);
            let then_ends = std::mem::replace(&mut self.is_reachable, was_reachable);
            let otherwise = self.expr_as(otherwise, on_host(mode))?;
            self.is_reachable |= then_ends;
            return Ok(generate!(span => if #condition { #lifts #then } else { #otherwise }));
        }
        if binds(&node.cond) {
            let source = match &conjuncts(&node.cond)[..] {
                [Expr::Let(syn::ExprLet { pat, expr, .. })] => {
                    generate!(span => match (#expr) { #pat => #then, _ => #otherwise })
                }
                conjuncts => self.let_chain(span, conjuncts, &then.into_token_stream(), &otherwise),
            };
            return Ok(self.source(source, mode)?.into_token_stream());
        }

        let test = self.expr(*node.cond)?;
        let branches = [
            self.traced(span, |this| this.block(then, LiftMode::Lift))?,
            self.traced(span, |this| this.expr_as(otherwise, LiftMode::Lift))?,
        ];
        let carried = &branches[0].writes | &branches[1].writes;
        let places = self.scope.places(span, &carried);
        let closures = branches.iter().map(|to| self.scope.closure(span, None, &carried, to));
        let call = generate!(span => __flow.branch(#test, #places, #(#closures),*));
        let diverges = branches.iter().all(|branch| branch.diverges);
        Ok(if diverges { self.diverge(span, call) } else { call })
    }

    /// Rewrites a condition that is decided on the host. The variables of an `if let` stay in
    /// scope, and the statements that this returns must follow it to lift those that are `mut`.
    pub(super) fn host_condition(&mut self, condition: Expr) -> Result<(Expr, TokenStream)> {
        let Expr::Let(mut binding) = condition else {
            return Ok((self.expr(condition)?, TokenStream::new()));
        };
        self.rewrite(&mut binding.expr, LiftMode::AsIs)?;
        let lifts = self.bind(&mut binding.pat, None, &[]);
        Ok((Expr::Let(binding), lifts))
    }

    /// Desugars an `if` whose condition is a chain of `&&` with some `let`s. The conjuncts become
    /// nested `if`s that yield whether all of them held and what they bound, so that `otherwise` is
    /// emitted only once.
    fn let_chain(
        &mut self,
        span: Span,
        conjuncts: &[&Expr],
        then: &TokenStream,
        otherwise: &impl ToTokens,
    ) -> TokenStream {
        let mut bound: Vec<PatIdent> = Vec::new();
        for conjunct in conjuncts {
            let Expr::Let(binding) = conjunct else { continue };
            for name in bindings(&binding.pat) {
                bound.retain(|earlier| earlier.ident != name.ident);
                bound.push(name);
            }
        }
        let names = nested_pairs(span, bound.iter().map(|binding| &binding.ident));
        let success = mark_rewritten(generate!(span => ::accel::lift((true, #names))));
        let failure = mark_rewritten(generate!(span => ::accel::__rt::blank()));
        let attempt = conjuncts.iter().rfold(success, |inner, conjunct| {
            let conjunct = match conjunct {
                Expr::Let(syn::ExprLet { pat, expr, .. }) => {
                    let pattern = without_mut(pat);
                    generate!(span => let #pattern = (#expr))
                }
                _ => generate!(span => (#conjunct)),
            };
            generate!(span => if #conjunct { #inner } else { #failure })
        });
        let (holds, values) = (self.fresh("holds", span), self.fresh("values", span));
        let again =
            bound.iter().map(|PatIdent { mutability, ident, .. }| quote!(#mutability #ident));
        let again = nested_pairs(span, again);
        generate!(span => {
            let (#holds, #values) = #attempt;
            if #holds {
                // A variable may be used only by a later conjunct.
                #[allow(unused_variables)]
                let #again = #values;
                #then
            } else {
                #otherwise
            }
        })
    }

    pub(super) fn match_(&mut self, node: ExprMatch, mode: LiftMode) -> Result<TokenStream> {
        let span = node.match_token.span;
        if is_host(&node.expr) {
            return self.host_match(node, on_host(mode));
        }
        let Some((last, earlier)) = node.arms.split_last().filter(|_| node.arms.len() <= MAX_ARMS)
        else {
            let message = format!("a `match` in scalar code must have 1 to {MAX_ARMS} arms");
            return Err(Error::new(span, message));
        };
        let (name, at) = (self.fresh("scrutinee", span), node.expr.span());
        // As in Rust, matching on a variable does not move it.
        let value = match without_parens(&node.expr) {
            Expr::Path(_) => super::operator::copied(&self.expr((*node.expr).clone())?),
            _ => self.expr_as((*node.expr).clone(), LiftMode::Lift)?.into_token_stream(),
        };
        let check = exhaustiveness_check(at, &name, &node.arms);

        // The arms are exhaustive, so the last arm needs no test.
        let (matcher, body) = (self.matcher(&last.pat, &name)?, &last.body);
        let (steps, lets) = (mark_rewritten(matcher.steps), matcher.lets);
        let mut source = generate!(span => { #steps; #lets (#body) });
        for arm in earlier.iter().rev() {
            source = self.arm(arm, &name, &source)?;
        }
        let arms = self.source(source, LiftMode::Lift)?;
        Ok(generate!(at => { let #name = ::accel::lift(#value); #check #arms }))
    }

    /// The source that tries one arm, and else goes on to `otherwise`.
    fn arm(
        &mut self,
        arm: &Arm,
        value: &syn::Ident,
        otherwise: &TokenStream,
    ) -> Result<TokenStream> {
        let (span, pattern, body) = (arm.pat.span(), &arm.pat, &arm.body);
        if let Some((_, guard)) = &arm.guard {
            refuse_retried_guard(pattern)?;
            let first = parse2(generate!(span => let #pattern = #value))?;
            let conjuncts = [vec![&first], conjuncts(guard)].concat();
            return Ok(self.let_chain(span, &conjuncts, &generate!(span => (#body)), otherwise));
        }
        let matcher = self.matcher(pattern, value)?;
        let (steps, test, lets) =
            (mark_rewritten(matcher.steps), mark_rewritten(matcher.test), matcher.lets);
        Ok(generate!(span => { #steps; if #test { #lets (#body) } else #otherwise }))
    }

    fn host_match(&mut self, node: ExprMatch, mode: LiftMode) -> Result<TokenStream> {
        let (span, value) = (node.match_token.span, self.expr(*node.expr)?);
        let (size, was_reachable) = (self.scope.size(), self.is_reachable);
        let (mut arms, mut some_arm_ends) = (Vec::new(), false);
        for Arm { attrs, mut pat, guard, body, .. } in node.arms {
            self.is_reachable = was_reachable;
            let lifts = self.bind(&mut pat, None, &[]);
            let guard = guard.map(|(_, guard)| self.expr(*guard)).transpose()?.into_iter();
            let body = self.expr_as(*body, mode)?;
            arms.push(generate!(span => #(#attrs)* #pat #(if #guard)* => { #lifts #body }));
            some_arm_ends |= self.is_reachable;
            self.scope.truncate(size);
        }
        self.is_reachable = some_arm_ends;
        Ok(generate!(span => match #value { #(#arms)* }))
    }

    /// `?`, on an `Option`.
    pub(super) fn try_(&mut self, node: &syn::ExprTry) -> Result<Expr> {
        let (span, value) = (node.question_token.span, &node.expr);
        let source = generate!(span => match (#value) {
            ::core::option::Option::Some(__payload) => __payload,
            _ => return ::core::option::Option::None,
        });
        self.source(source, LiftMode::AsIs)
    }
}
