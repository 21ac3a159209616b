//! The main walk over expressions. It dispatches control flow and operators to the other modules,
//! and rewrites the simple cases itself: calls, struct literals, arrays and macro calls.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, Macro, Path, PathArguments, Result, parse2};

use super::assertion::expand_assertion;
use super::branch::expand_matches;
use super::jump::Construct;
use super::literal::{argument_mode, literal, type_floats};
use super::order::operands;
use super::scope::Kind;
use super::subscript::Access;
use super::syntax::{after, ends_with, generate, is_rewritten, take, verbatim};
use super::{LiftMode, Rewriter};

/// Methods that are assumed not to change their receiver, so that a region need not carry it. If a
/// user's method has one of these names and does change its receiver, the generated code fails to
/// compile.
const READ_ONLY_METHODS: &[&str] = &[
    "abs",
    "and",
    "at",
    "cast",
    "ceil",
    "clamp",
    "clone",
    "cos",
    "eq",
    "exp",
    "floor",
    "ge",
    "get",
    "gt",
    "iter",
    "le",
    "len",
    "ln",
    "lt",
    "map",
    "max",
    "min",
    "mul_add",
    "ne",
    "or",
    "pow",
    "powf",
    "powi",
    "recip",
    "round",
    "rsqrt",
    "sin",
    "sqrt",
    "tanh",
    "unwrap_or",
    "with",
];
const READ_ONLY_PREFIXES: &[&str] = &["is_", "to_", "count_", "leading_", "trailing_", "wrapping_"];

impl Rewriter {
    pub(super) fn expr(&mut self, expr: Expr) -> Result<Expr> {
        self.expr_as(expr, LiftMode::AsIs)
    }

    /// Rewrites an expression in place.
    pub(super) fn rewrite(&mut self, expr: &mut Expr, mode: LiftMode) -> Result<()> {
        *expr = self.expr_as(take(expr), mode)?;
        Ok(())
    }

    /// Rewrites source that an earlier step produced by desugaring.
    pub(super) fn source(&mut self, source: TokenStream, mode: LiftMode) -> Result<Expr> {
        self.expr_as(parse2(source)?, mode)
    }

    pub(super) fn expr_as(&mut self, mut expr: Expr, mode: LiftMode) -> Result<Expr> {
        let span = expr.span();
        if let Some(attrs) = take_lint_attributes(&mut expr) {
            let code = self.expr_as(expr, mode)?;
            return Ok(verbatim(
                span,
                generate!(span => { #(#attrs)* let __value = #code; __value }),
            ));
        }
        if matches!(mode, LiftMode::Lift | LiftMode::LiftScalar) {
            type_floats(&mut expr)?;
        }
        if let Some(ordered) = self.order(&mut expr, mode)? {
            return Ok(ordered);
        }
        // These kinds of expression apply `mode` to their value themselves, or have no value.
        let code = match expr {
            Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
                self.expr_as(*expr, mode)?.into_token_stream()
            }
            Expr::Block(syn::ExprBlock { label: Some(label), block, .. }) => {
                let body = |this: &mut Self| this.block(block, LiftMode::Lift).map(Expr::Verbatim);
                self.landing(span, Construct::Block(label.name), body)?
            }
            Expr::Block(node) => self.block(node.block, mode)?,
            Expr::Unsafe(syn::ExprUnsafe { unsafe_token, block, .. }) => {
                let block = self.block(block, mode)?;
                generate!(span => #unsafe_token #block)
            }
            Expr::If(node) => self.if_(node, mode)?,
            Expr::Match(node) => self.match_(node, mode)?,
            Expr::Loop(node) => self.loop_(node)?,
            Expr::While(node) => self.while_(node)?,
            Expr::ForLoop(node) => self.for_(node)?,
            Expr::Macro(call) if is_rewritten(&call.mac) => call.mac.tokens,
            Expr::Macro(call) if is_host_panic(&call.mac) => call.mac.tokens,
            Expr::Closure(closure) => return self.closure(closure, &TokenStream::new()),
            _ => {
                let code = self.operation(expr)?;
                return Ok(if self.is_reachable { mode.apply(span, code) } else { code });
            }
        };
        Ok(verbatim(span, code))
    }

    fn operation(&mut self, mut expr: Expr) -> Result<Expr> {
        let span = expr.span();
        match expr {
            Expr::Return(jump) => self.return_(jump),
            Expr::Break(jump) => self.break_(jump),
            Expr::Continue(jump) => self.continue_(&jump),
            Expr::Try(node) => self.try_(&node),
            Expr::Binary(node) => self.binary(node),
            Expr::Assign(node) => self.assignment(node),
            Expr::Cast(node) => self.cast(node),
            Expr::Index(node) => self.index(node),
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Struct(node) => self.structure(node),
            Expr::Macro(call) => self.macro_call(call.mac),
            Expr::Path(path) if is_option(&path.path, "None") => {
                let arguments = type_arguments(&path.path);
                Ok(Expr::Verbatim(quote_spanned!(span=> ::accel::none #arguments())))
            }
            Expr::Lit(_) | Expr::Path(_) | Expr::Const(_) | Expr::Infer(_) => Ok(expr),
            Expr::Array(node) => self.array(node),
            Expr::Reference(ref mut borrow) if borrow.mutability.is_some() => {
                let mut lets = TokenStream::new();
                let is_local = self.is_in_local(&borrow.expr);
                self.written(
                    &mut borrow.expr,
                    if is_local { Access::Write(&mut lets) } else { Access::Unknown },
                )?;
                Ok(after(span, &lets, expr))
            }
            Expr::Field(_)
            | Expr::Range(_)
            | Expr::Reference(_)
            | Expr::Repeat(_)
            | Expr::Tuple(_)
            | Expr::Unary(_) => {
                for (operand, _) in operands(&mut expr) {
                    self.rewrite(operand, LiftMode::AsIs)?;
                }
                Ok(expr)
            }
            // An empty statement.
            Expr::Verbatim(ref tokens) if tokens.is_empty() => Ok(expr),
            _ => Err(Error::new_spanned(expr, "this cannot be translated to scalar code")),
        }
    }

    fn call(&mut self, mut call: syn::ExprCall) -> Result<Expr> {
        if let Expr::Path(path) = &*call.func
            && is_option(&path.path, "Some")
            && call.args.len() == 1
        {
            let (span, value) =
                (path.span(), self.expr_as(take(&mut call.args[0]), LiftMode::Lift)?);
            return Ok(verbatim(span, generate!(span => ::accel::some(#value))));
        }
        self.access(&mut call.func, &mut Access::Unknown)?;
        call.args.iter_mut().try_for_each(|argument| self.argument(argument))?;
        Ok(Expr::Call(call))
    }

    fn method_call(&mut self, mut call: syn::ExprMethodCall) -> Result<Expr> {
        let name = call.method.to_string();
        let mut access = Access::Read;
        if !READ_ONLY_METHODS.contains(&&*name)
            && !READ_ONLY_PREFIXES.iter().any(|p| name.starts_with(p))
        {
            self.scope.may_write(&call.receiver, &[Kind::Mutable, Kind::Reference]);
            if !self.is_in_local(&call.receiver) {
                access = Access::Unknown;
            }
        }
        self.access(&mut call.receiver, &mut access)?;
        call.args.iter_mut().try_for_each(|argument| self.argument(argument))?;
        Ok(Expr::MethodCall(call))
    }

    fn argument(&mut self, argument: &mut Expr) -> Result<()> {
        if matches!(argument, Expr::Path(_)) {
            self.scope.may_write(argument, &[Kind::Reference]);
        }
        self.rewrite(argument, argument_mode(argument))
    }

    fn structure(&mut self, mut node: syn::ExprStruct) -> Result<Expr> {
        for field in &mut node.fields {
            self.argument(&mut field.expr)?;
            if !matches!(&field.expr, Expr::Path(_)) {
                field.colon_token.get_or_insert_default();
            }
        }
        // The call to `fit` also avoids a crash of rustc 1.95 on `..base` where a closure captures
        // `base`.
        if let Some(base) = &mut node.rest {
            self.rewrite(base, LiftMode::Fit)?;
        }
        Ok(Expr::Struct(node))
    }

    /// In `[x, 0]`, the literal becomes an expression if `x` is one.
    fn array(&mut self, mut node: syn::ExprArray) -> Result<Expr> {
        let is_literal: Vec<bool> = node.elems.iter().map(|item| literal(item).is_some()).collect();
        node.elems.iter_mut().try_for_each(|item| self.rewrite(item, LiftMode::AsIs))?;
        let other = is_literal.iter().position(|is_literal| !is_literal);
        let Some(other) = other.filter(|_| is_literal.contains(&true)) else {
            return Ok(Expr::Array(node));
        };
        let span = node.bracket_token.span.open();
        let names: Vec<_> = node.elems.iter().map(|item| self.fresh("item", item.span())).collect();
        let (items, other) = (node.elems.iter(), &names[other]);
        let literals = names.iter().zip(is_literal).filter_map(|(name, is)| is.then_some(name));
        let code = generate!(span => {
            #(let #names = #items;)*
            #(let #literals = ::accel::__rt::Probe(&#other).beside(#literals);)*
            [#(#names),*]
        });
        Ok(verbatim(span, code))
    }

    fn macro_call(&mut self, call: Macro) -> Result<Expr> {
        let span = call.path.span();
        if ends_with(&call.path, "host") {
            let expr: Expr = call.parse_body()?;
            return Ok(verbatim(span, expr));
        }
        if ends_with(&call.path, "exp") {
            // A nested `exp!` is expanded separately, so nothing can jump out of it.
            return Ok(verbatim(span, call));
        }
        if let Some(expansion) = expand_matches(&call).or_else(|| expand_assertion(&call)) {
            return self.expr(expansion?);
        }
        if let Some(code) = self.failure(&call) {
            return code;
        }
        let message = "this macro cannot be translated to scalar code; to run it once, while \
                       tracing, wrap it in `host!(..)`";
        Err(Error::new_spanned(call.path, message))
    }
}

/// Whether a macro call is `host!(panic!(..))` or the like, which has no value to lift.
fn is_host_panic(call: &Macro) -> bool {
    let panics = |inner: Macro| {
        ["panic", "unreachable", "unimplemented", "todo"]
            .iter()
            .any(|name| ends_with(&inner.path, name))
    };
    ends_with(&call.path, "host") && call.parse_body().is_ok_and(panics)
}

/// Whether a path names a variant of `Option`.
fn is_option(path: &Path, variant: &str) -> bool {
    let owner = path.segments.iter().nth_back(1);
    ends_with(path, variant) && owner.is_none_or(|owner| owner.ident == "Option")
}

/// The `::<T>` of `None::<T>` or `Option::<T>::None`.
fn type_arguments(path: &Path) -> Option<&PathArguments> {
    path.segments.iter().map(|segment| &segment.arguments).find(|arguments| !arguments.is_none())
}

/// Removes and returns the attributes, other than `#[unroll]`, of an expression that the walk
/// replaces, so that they can be put on its replacement.
fn take_lint_attributes(expr: &mut Expr) -> Option<Vec<Attribute>> {
    let attrs = match expr {
        Expr::Block(node) => &mut node.attrs,
        Expr::If(node) => &mut node.attrs,
        Expr::Loop(node) => &mut node.attrs,
        Expr::Match(node) => &mut node.attrs,
        Expr::Unsafe(node) => &mut node.attrs,
        Expr::While(node) => &mut node.attrs,
        Expr::ForLoop(node) => {
            let others = node.attrs.extract_if(.., |attr| !attr.path().is_ident("unroll"));
            &mut others.collect()
        }
        _ => return None,
    };
    attrs.iter_mut().for_each(|attr| attr.style = syn::AttrStyle::Outer);
    (!attrs.is_empty()).then(|| std::mem::take(attrs))
}
