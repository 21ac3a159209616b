//! The walk over expressions, and those kinds that need little: calls, structs, arrays, macros.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, Macro, Path, PathArguments, Result, parse2};

use super::branch::expand_matches;
use super::jump::Construct;
use super::literal::{argument_finish, literal, type_floats};
use super::operator::refuse_array_element;
use super::order::operands;
use super::scope::Kind;
use super::syntax::{ends_with, finished, generate, is_done, take};
use super::{Finish, Rewriter};

/// Methods that are taken not to change their receiver, which regions then need not carry. If one
/// of the user's has such a name and does change it, that is a compile error.
const READERS: &[&str] = &[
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
const READER_PREFIXES: &[&str] = &["is_", "to_", "count_", "leading_", "trailing_", "wrapping_"];

impl Rewriter {
    pub(super) fn expr(&mut self, expr: Expr) -> Result<Expr> {
        self.expr_as(expr, Finish::AsIs)
    }

    /// Rewrites an expression in place.
    pub(super) fn rewrite(&mut self, expr: &mut Expr, finish: Finish) -> Result<()> {
        *expr = self.expr_as(take(expr), finish)?;
        Ok(())
    }

    /// Rewrites source that an earlier step has made.
    pub(super) fn source(&mut self, source: TokenStream, finish: Finish) -> Result<Expr> {
        self.expr_as(parse2(source)?, finish)
    }

    pub(super) fn expr_as(&mut self, mut expr: Expr, finish: Finish) -> Result<Expr> {
        let span = expr.span();
        if let Some(attrs) = take_lint_attributes(&mut expr) {
            let code = self.expr_as(expr, finish)?;
            return Ok(finished(
                span,
                generate!(span => { #(#attrs)* let __value = #code; __value }),
            ));
        }
        if matches!(finish, Finish::Lift | Finish::LiftScalar) {
            type_floats(&mut expr)?;
        }
        if let Some(ordered) = self.order(&mut expr, finish)? {
            return Ok(ordered);
        }
        // These finish their value themselves, or have none.
        let code = match expr {
            Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
                self.expr_as(*expr, finish)?.into_token_stream()
            }
            Expr::Block(syn::ExprBlock { label: Some(label), block, .. }) => {
                let body = |this: &mut Self| this.block(block, Finish::Lift).map(Expr::Verbatim);
                self.landing(span, Construct::Block(label.name), body)?
            }
            Expr::Block(node) => self.block(node.block, finish)?,
            Expr::Unsafe(syn::ExprUnsafe { unsafe_token, block, .. }) => {
                let block = self.block(block, finish)?;
                generate!(span => #unsafe_token #block)
            }
            Expr::If(node) => self.if_(node, finish)?,
            Expr::Match(node) => self.match_(node, finish)?,
            Expr::Loop(node) => self.loop_(node)?,
            Expr::While(node) => self.while_(node)?,
            Expr::ForLoop(node) => self.for_(node)?,
            Expr::Macro(call) if is_done(&call.mac) => call.mac.tokens,
            Expr::Macro(call) if is_host_panic(&call.mac) => call.mac.tokens,
            Expr::Closure(closure) => return self.closure(closure, &TokenStream::new()),
            _ => {
                let code = self.operation(expr)?;
                return Ok(if self.is_reachable { finish.apply(span, code) } else { code });
            }
        };
        Ok(finished(span, code))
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
            Expr::Field(_)
            | Expr::Range(_)
            | Expr::Reference(_)
            | Expr::Repeat(_)
            | Expr::Tuple(_)
            | Expr::Unary(_) => {
                if let Expr::Reference(borrow) = &expr
                    && borrow.mutability.is_some()
                {
                    refuse_array_element(&borrow.expr)?;
                    self.scope.assign(&borrow.expr)?;
                }
                for (operand, _) in operands(&mut expr) {
                    self.rewrite(operand, Finish::AsIs)?;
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
            let (span, value) = (path.span(), self.expr_as(take(&mut call.args[0]), Finish::Lift)?);
            return Ok(finished(span, generate!(span => ::accel::some(#value))));
        }
        self.rewrite(&mut call.func, Finish::AsIs)?;
        call.args.iter_mut().try_for_each(|argument| self.argument(argument))?;
        Ok(Expr::Call(call))
    }

    fn method_call(&mut self, mut call: syn::ExprMethodCall) -> Result<Expr> {
        let name = call.method.to_string();
        if !READERS.contains(&&*name) && !READER_PREFIXES.iter().any(|p| name.starts_with(p)) {
            self.scope.lend(&call.receiver, &[Kind::Mutable, Kind::Reference]);
        }
        self.rewrite(&mut call.receiver, Finish::AsIs)?;
        call.args.iter_mut().try_for_each(|argument| self.argument(argument))?;
        Ok(Expr::MethodCall(call))
    }

    fn argument(&mut self, argument: &mut Expr) -> Result<()> {
        if matches!(argument, Expr::Path(_)) {
            self.scope.lend(argument, &[Kind::Reference]);
        }
        self.rewrite(argument, argument_finish(argument))
    }

    fn structure(&mut self, mut node: syn::ExprStruct) -> Result<Expr> {
        for field in &mut node.fields {
            self.argument(&mut field.expr)?;
            if !matches!(&field.expr, Expr::Path(_)) {
                field.colon_token.get_or_insert_default();
            }
        }
        // The call also spares rustc 1.95 a crash on `..base` where a closure captures `base`.
        if let Some(base) = &mut node.rest {
            self.rewrite(base, Finish::Fit)?;
        }
        Ok(Expr::Struct(node))
    }

    /// In `[x, 0]`, the literal becomes an expression if `x` is one.
    fn array(&mut self, mut node: syn::ExprArray) -> Result<Expr> {
        let is_literal: Vec<bool> = node.elems.iter().map(|item| literal(item).is_some()).collect();
        node.elems.iter_mut().try_for_each(|item| self.rewrite(item, Finish::AsIs))?;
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
        Ok(finished(span, code))
    }

    fn macro_call(&mut self, call: Macro) -> Result<Expr> {
        let span = call.path.span();
        if ends_with(&call.path, "host") {
            let expr: Expr = call.parse_body()?;
            return Ok(finished(span, expr));
        }
        if ends_with(&call.path, "exp") {
            // It is rewritten by itself, so nothing can jump out of it.
            return Ok(finished(span, call));
        }
        if let Some(expansion) = expand_matches(&call) {
            return self.expr(expansion?);
        }
        let message = "this macro cannot be translated to scalar code; to run it once, while \
                       tracing, wrap it in `host!(..)`";
        Err(Error::new_spanned(call.path, message))
    }
}

/// Whether a macro is `host!(panic!(..))` or the like, which has no value to finish.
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

/// Takes the attributes, other than `#[unroll]`, of an expression that is written anew.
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
