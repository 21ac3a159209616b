//! The entry points of `#[function]` and `exp!`, and the rewriting of function and closure bodies.
//!
//! Each body gets its own `Flow`, named `__flow`, and is the target of its own `return`s.

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Block, Error, Expr, ExprClosure, FnArg, Item, ItemFn, Macro, Path, Receiver, Result,
    ReturnType, Type,
};

use super::jump::{Construct, may_jump};
use super::literal::can_fit;
use super::scope::Kind;
use super::syntax::{generate, verbatim, without_parens};
use super::{LiftMode, Rewriter};

/// The new name of a mutable `self`, which the closures of regions must be able to bind.
pub const RECEIVER: &str = "__self";

pub fn expand_function(arguments: TokenStream, mut function: ItemFn) -> Result<TokenStream> {
    if !arguments.is_empty() {
        return Err(Error::new_spanned(arguments, "`#[accel::function]` takes no arguments"));
    }
    let signature = &mut function.sig;
    if let Some(span) = signature.constness.map(|c| c.span).or(signature.asyncness.map(|a| a.span))
    {
        return Err(Error::new(span, "scalar code can be neither `const` nor `async`"));
    }
    refuse_cfg(|finder| finder.visit_block(&function.block))?;

    let mut rewriter = Rewriter::new();
    let mut prologue = imports(signature.ident.span());
    for input in &mut signature.inputs {
        prologue.extend(match input {
            FnArg::Receiver(receiver) => rewriter.receiver(receiver, &mut function.block),
            FnArg::Typed(typed) => {
                let kind = is_mutable_reference(&typed.ty).then_some(Kind::Reference);
                let (size, indexing) = (rewriter.scope.size(), rewriter.indexing(&typed.ty));
                let lifts = rewriter.bind(&mut typed.pat, kind, &typed.attrs);
                rewriter.scope.set_indexing(size, indexing);
                lifts
            }
        });
    }
    let body = Expr::Block(syn::ExprBlock {
        attrs: Vec::new(),
        label: None,
        block: Block { stmts: std::mem::take(&mut function.block.stmts), ..*function.block },
    });
    let body = rewriter.body(body, &signature.output)?;
    function.block.stmts = vec![syn::Stmt::Expr(Expr::Verbatim(quote!(#prologue #body)), None)];
    Ok(function.into_token_stream())
}

pub fn expand_exp(expr: &Expr) -> Result<TokenStream> {
    refuse_cfg(|finder| finder.visit_expr(expr))?;
    let (mut rewriter, span) = (Rewriter::new(), expr.span());
    let imports = imports(span);
    if let Expr::Closure(closure) = without_parens(expr) {
        // The closure stays outermost, so that the callee's bound gives its parameters their types.
        return Ok(rewriter.closure(closure.clone(), &imports)?.into_token_stream());
    }
    let body = rewriter.landing(span, Construct::Expression, |rewriter| {
        rewriter.expr_as(expr.clone(), LiftMode::AsIs)
    })?;
    Ok(generate!(span => { #imports let __flow = ::accel::__rt::Flow::default(); #body }))
}

fn imports(span: Span) -> TokenStream {
    generate!(span => #[allow(unused_imports)] use ::accel::__rt::fallbacks::*;)
}

pub fn is_mutable_reference(ty: &Type) -> bool {
    match ty {
        Type::Group(group) => is_mutable_reference(&group.elem),
        _ => matches!(ty, Type::Reference(reference) if reference.mutability.is_some()),
    }
}

impl Rewriter {
    /// Rewrites a closure of the user's, whose body is to begin with `imports`.
    pub(super) fn closure(
        &mut self,
        mut closure: ExprClosure,
        imports: &TokenStream,
    ) -> Result<Expr> {
        let span = closure.or1_token.span;
        if closure.asyncness.is_some() {
            return Err(Error::new(span, "scalar code cannot be `async`"));
        }
        let size = self.scope.size();
        let captured = std::mem::replace(&mut self.scope.captured, size);
        let targets = std::mem::take(&mut self.targets);
        let was_reachable = std::mem::replace(&mut self.is_reachable, true);

        let mut prologue = TokenStream::new();
        for input in &mut closure.inputs {
            let (before, indexing) = (self.scope.size(), self.indexing(input));
            prologue.extend(self.bind(input, None, &[]));
            self.scope.set_indexing(before, indexing);
        }
        let body = self.body(*closure.body, &closure.output)?;
        closure.body = Box::new(Expr::Verbatim(generate!(span => { #imports #prologue #body })));

        (self.scope.captured, self.targets, self.is_reachable) = (captured, targets, was_reachable);
        self.scope.truncate(size);
        Ok(Expr::Closure(closure))
    }

    /// The statements and the value of a function or a closure.
    fn body(&mut self, body: Expr, output: &ReturnType) -> Result<TokenStream> {
        let span = body.span();
        let mode = match output {
            _ if may_jump(|finder| finder.visit_expr(&body)) => LiftMode::Lift,
            ReturnType::Type(_, ty) if can_fit(ty) => LiftMode::Fit,
            _ => LiftMode::AsIs,
        };
        let code =
            self.landing(span, Construct::Function, |rewriter| rewriter.expr_as(body, mode))?;
        let code = match output {
            ReturnType::Type(_, ty)
                if can_fit(ty) && !quote!(#ty).to_string().contains("impl ") =>
            {
                verbatim(
                    span,
                    generate!(span => ::accel::__rt::Returned::<#ty>(#code).after_effects()),
                )
            }
            _ => verbatim(span, code),
        };
        Ok(generate!(span => let __flow = ::accel::__rt::Flow::default(); #code))
    }

    /// Renames a `self` that can change, since no closure can have a parameter of that name.
    fn receiver(&mut self, receiver: &mut Receiver, body: &mut Block) -> TokenStream {
        let (token, span) = (receiver.self_token, receiver.self_token.span);
        let name = Ident::new(RECEIVER, span);
        let (kind, binding) = if is_mutable_reference(&receiver.ty) {
            (Kind::Reference, generate!(span => let #name = #token;))
        } else if receiver.mutability.take().is_some() {
            let lifted = generate!(span => ::accel::__rt::Probe(#token).lift_scalar());
            (Kind::Mutable, generate!(span => let mut #name = #lifted;))
        } else {
            return TokenStream::new();
        };
        RenameReceiver.visit_block_mut(body);
        self.scope.declare(&name, kind);
        binding
    }
}

struct RenameReceiver;

impl VisitMut for RenameReceiver {
    fn visit_item_mut(&mut self, _: &mut Item) {}

    fn visit_path_mut(&mut self, path: &mut Path) {
        if path.is_ident("self") {
            *path = Ident::new(RECEIVER, path.span()).into();
        }
        visit_mut::visit_path_mut(self, path);
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        call.tokens = rename_receiver(call.tokens.clone());
    }
}

fn rename_receiver(tokens: TokenStream) -> TokenStream {
    let mut tokens = tokens.into_iter().peekable();
    let mut renamed = TokenStream::new();
    while let Some(token) = tokens.next() {
        let begins_path = matches!(tokens.peek(), Some(TokenTree::Punct(p)) if p.as_char() == ':');
        renamed.extend([match token {
            TokenTree::Ident(name) if name == "self" && !begins_path => {
                Ident::new(RECEIVER, name.span()).into()
            }
            TokenTree::Group(old) => {
                let mut group = Group::new(old.delimiter(), rename_receiver(old.stream()));
                group.set_span(old.span());
                group.into()
            }
            _ => token,
        }]);
    }
    renamed
}

/// Finds a `#[cfg]`. It is rejected because the walk would analyse code that rustc then removes.
struct CfgFinder(Option<Span>);

impl Visit<'_> for CfgFinder {
    fn visit_item(&mut self, _: &Item) {}

    fn visit_attribute(&mut self, attribute: &Attribute) {
        if attribute.path().is_ident("cfg") {
            self.0.get_or_insert(attribute.path().span());
        }
    }
}

fn refuse_cfg(search: impl FnOnce(&mut CfgFinder)) -> Result<()> {
    let mut finder = CfgFinder(None);
    search(&mut finder);
    let message = "`#[cfg]` cannot be translated to scalar code; write `if host!(cfg!(..))`";
    finder.0.map_or(Ok(()), |span| Err(Error::new(span, message)))
}
