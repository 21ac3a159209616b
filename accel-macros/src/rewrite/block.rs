//! Rewrites blocks, statements and `let` bindings.
//!
//! After a statement that may jump, the rest of its block becomes a *guard*: a region that runs
//! only if no jump was taken. Each variable is declared in the `Scope` with a [`Kind`], which says
//! whether regions may assign it.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Block, Expr, ExprMacro, Item, Local, Pat, PatIdent, Result, Stmt, Token, parse2,
};

use super::function::is_mutable_reference;
use super::jump::may_jump;
use super::literal::{can_fit, type_mutable_floats};
use super::pattern::{bindings, without_mut};
use super::scope::Kind;
use super::subscript::Access;
use super::syntax::{
    generate, generated_span, is_capitalized, is_host, is_rewritten, mark_rewritten, nested_pairs,
    without_parens,
};
use super::{LiftMode, Rewriter};

impl Rewriter {
    /// Rewrites a block, braces included.
    pub(super) fn block(&mut self, mut block: Block, mode: LiftMode) -> Result<TokenStream> {
        // Items are visible in the whole block, so move them first, where no guard can enclose
        // them.
        block.stmts.sort_by_key(|statement| match statement {
            Stmt::Item(item) => matches!(item, Item::Macro(_)),
            _ => true,
        });
        let size = self.scope.size();
        let code = self.statements(block.brace_token.span.open(), block.stmts.into_iter(), mode)?;
        self.scope.truncate(size);
        Ok(code)
    }

    fn statements(
        &mut self,
        span: Span,
        mut rest: std::vec::IntoIter<Stmt>,
        mode: LiftMode,
    ) -> Result<TokenStream> {
        let mut code = TokenStream::new();
        while let Some(statement) = rest.next() {
            let is_last = rest.len() == 0;
            let may_have_jumped = may_jump(|finder| finder.visit_stmt(&statement));
            code.extend(self.statement(statement, is_last.then_some(mode))?);
            if may_have_jumped && self.is_reachable && !is_last {
                code.extend(self.guard(span, rest)?);
                break;
            }
        }
        Ok(generate!(span => { #code }))
    }

    /// Rewrites the rest of a block so that it runs only if nothing has jumped.
    fn guard(&mut self, span: Span, rest: std::vec::IntoIter<Stmt>) -> Result<TokenStream> {
        let span = rest.as_slice().last().map_or(span, Spanned::span);
        let region = self.traced(span, |this| this.statements(span, rest, LiftMode::Lift))?;
        let places = self.scope.places(span, &region.writes);
        let closure = self.scope.closure(span, None, &region.writes, &region);
        let call = generate!(span => __flow.guard(#places, #closure));
        Ok(if region.diverges { self.diverge(span, call) } else { call })
    }

    /// `tail` is given for the last statement of a block.
    fn statement(&mut self, statement: Stmt, tail: Option<LiftMode>) -> Result<TokenStream> {
        let (expr, semicolon) = match statement {
            Stmt::Item(item) => return Ok(item.into_token_stream()),
            Stmt::Local(local) => return self.local(local),
            Stmt::Macro(call) if is_rewritten(&call.mac) => return Ok(call.mac.tokens),
            Stmt::Macro(call) => {
                (Expr::Macro(ExprMacro { attrs: call.attrs, mac: call.mac }), call.semi_token)
            }
            Stmt::Expr(expr, semicolon) => (expr, semicolon),
        };
        if let (Some(mode), None) = (tail, semicolon) {
            return Ok(self.expr_as(expr, mode)?.into_token_stream());
        }
        let (span, expr) = (expr.span(), self.expr(expr)?);
        Ok(match semicolon {
            Some(semicolon) => quote!(#expr #semicolon),
            None => generate!(span => let () = #expr;),
        })
    }

    fn local(&mut self, local: Local) -> Result<TokenStream> {
        let Local { attrs, let_token, mut pat, init, semi_token } = local;
        let Some(init) = init else {
            self.bind_as_is(&pat, Kind::Deferred);
            return Ok(quote!(#(#attrs)* #let_token #pat #semi_token));
        };
        let mut value = *init.expr;
        let indexing = self.indexing(&quote!(#pat #value));
        if let Some((_, otherwise)) = init.diverge {
            (pat, value) = let_else(&pat, &value, &otherwise)?;
        }
        let kind = match without_parens(&value) {
            Expr::Closure(_) => Some(Kind::Host),
            Expr::Reference(borrow) if borrow.mutability.is_some() => Some(Kind::Reference),
            _ => is_host(&value).then_some(Kind::Host),
        };
        let mode = match &pat {
            Pat::Type(typed) if can_fit(&typed.ty) => LiftMode::Fit,
            _ => LiftMode::AsIs,
        };
        type_mutable_floats(&pat, &mut value)?;
        if bindings(&pat).iter().any(|own| own.by_ref.is_some() && own.mutability.is_some()) {
            self.access(&mut value, &mut Access::Unknown)?;
        } else {
            self.rewrite(&mut value, mode)?;
        }
        let (size, lifts) = (self.scope.size(), self.bind(&mut pat, kind, &attrs));
        self.scope.set_indexing(size, indexing);
        // Without its `mut`, `let mut x = x` would look redundant to clippy.
        let let_token = Token![let](if lifts.is_empty() {
            let_token.span
        } else {
            generated_span(let_token.span)
        });
        let equals = init.eq_token;
        Ok(quote!(#(#attrs)* #let_token #pat #equals #value #semi_token #lifts))
    }

    /// Declares the variables of a pattern. A `mut` variable must hold an expression before a
    /// region can assign it. So this removes each `mut` from the pattern, and returns statements
    /// that lift those variables and declare them again as `mut`.
    ///
    /// `kind` is the kind of the whole value, if the value's syntax reveals it.
    pub(super) fn bind(
        &mut self,
        pattern: &mut Pat,
        kind: Option<Kind>,
        attrs: &[Attribute],
    ) -> TokenStream {
        let (whole, kind) = match &*pattern {
            Pat::Type(typed) if is_mutable_reference(&typed.ty) => {
                (&*typed.pat, Some(Kind::Reference))
            }
            Pat::Type(typed) => (&*typed.pat, kind),
            whole => (whole, kind),
        };
        match (whole, kind) {
            (Pat::Ident(name), Some(Kind::Reference)) if name.mutability.is_none() => {
                self.bind_as_is(pattern, Kind::Reference);
                TokenStream::new()
            }
            (_, Some(_)) => {
                self.bind_as_is(pattern, Kind::Host);
                TokenStream::new()
            }
            (_, None) => {
                let mut binder = Binder { rewriter: self, attrs, lifts: TokenStream::new() };
                binder.visit_pat_mut(pattern);
                binder.lifts
            }
        }
    }

    fn bind_as_is(&mut self, pattern: &Pat, kind: Kind) {
        for binding in bindings(pattern) {
            let is_immutable = kind == Kind::Host && binding.mutability.is_none();
            self.scope.declare(&binding.ident, if is_immutable { Kind::Immutable } else { kind });
        }
    }
}

struct Binder<'a> {
    rewriter: &'a mut Rewriter,
    attrs: &'a [Attribute],
    lifts: TokenStream,
}

impl VisitMut for Binder<'_> {
    fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
        let (name, attrs) = (&binding.ident, self.attrs);
        let kind = match (binding.by_ref, binding.mutability) {
            (None, None) if is_capitalized(name) => return,
            (_, None) => Kind::Immutable,
            (Some(_), Some(_)) => Kind::Reference,
            (None, Some(mutability)) => {
                self.lifts.extend(generate!(name.span() =>
                    #(#attrs)* let #mutability #name = ::accel::__rt::Probe(#name).lift_scalar();
                ));
                binding.mutability = None;
                Kind::Mutable
            }
        };
        self.rewriter.scope.declare(name, kind);
        visit_mut::visit_pat_ident_mut(self, binding);
    }
}

/// The pattern and the value of a plain `let` that does what a `let`-`else` does.
fn let_else(pattern: &Pat, value: &Expr, otherwise: &Expr) -> Result<(Pat, Expr)> {
    let span = otherwise.span();
    let (pattern, value) = match pattern {
        Pat::Type(syn::PatType { pat, ty, .. }) => {
            (&**pat, generate!(span => { let __typed: #ty = #value; __typed }))
        }
        _ => (pattern, generate!(span => (#value))),
    };
    let bound = bindings(pattern);
    let names = nested_pairs(span, bound.iter().map(|binding| &binding.ident));
    let outer = nested_pairs(
        span,
        bound.iter().map(|PatIdent { mutability, ident, .. }| quote!(#mutability #ident)),
    );
    let (pattern, names) = (without_mut(pattern), mark_rewritten(names));
    let value = generate!(span => match #value {
        #pattern => #names,
        _ => { let _: ::core::convert::Infallible = #otherwise; }
    });
    Ok((syn::parse::Parser::parse2(Pat::parse_single, outer)?, parse2(value)?))
}
