//! Rewrites `base[index]`, which may index a `Local` on the device or anything else on the host.
//!
//! A `Local` cannot implement `Index`, since it has no element to lend. So the brackets move into a
//! closure, and a method that is chosen by the type of `base` either calls that or reads the `Local`.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprIndex, Result, UnOp};

use super::scope::root;
use super::syntax::{generate, take, without_parens};
use super::{LiftMode, Rewriter};

/// How a place is used.
pub enum Access<'a> {
    Read,
    /// It is assigned or borrowed mutably. Any statements here must run first.
    Write(&'a mut TokenStream),
    /// It may be either, so its brackets stay Rust's own.
    Unknown,
}

/// What the declaration of a variable tells of its brackets.
#[derive(Clone, Copy, PartialEq)]
pub enum Indexing {
    /// It names `Local`, or a variable that is one.
    Local,
    /// It holds mutable references or closures, which only Rust's own brackets can lend.
    Host,
    Either,
}

/// Whether some code has a name that passes `test`.
fn mentions(code: &impl ToTokens, test: &impl Fn(&Ident) -> bool) -> bool {
    code.to_token_stream().into_iter().any(|token| match token {
        TokenTree::Ident(name) => test(&name),
        TokenTree::Group(group) => mentions(&group.stream(), test),
        _ => false,
    })
}

/// Whether an index in a place names the variable that the place lies in.
pub fn indexes_by_itself(place: &Expr) -> bool {
    match without_parens(place) {
        Expr::Index(node) => {
            let own = root(&node.expr).map(|(name, _)| name);
            mentions(&node.index, &|name| own == Some(name)) || indexes_by_itself(&node.expr)
        }
        Expr::Field(node) => indexes_by_itself(&node.base),
        Expr::Unary(node) => indexes_by_itself(&node.expr),
        Expr::Tuple(node) => node.elems.iter().any(indexes_by_itself),
        Expr::Array(node) => node.elems.iter().any(indexes_by_itself),
        _ => false,
    }
}

impl Rewriter {
    pub(super) fn indexing(&self, declaration: &impl ToTokens) -> Indexing {
        let is_local =
            |name: &Ident| name == "Local" || self.scope.indexing(name) == Indexing::Local;
        if mentions(declaration, &|name| name == "Vec" || name == "vec")
            || !mentions(declaration, &is_local)
        {
            let text = declaration.to_token_stream().to_string().replace(' ', "");
            return if text.contains("&mut") || text.contains("FnMut") {
                Indexing::Host
            } else {
                Indexing::Either
            };
        }
        Indexing::Local
    }

    /// Whether a place lies in a variable that is known to be a `Local`.
    pub(super) fn is_in_local(&self, place: &Expr) -> bool {
        root(place).is_some_and(|(name, _)| self.scope.indexing(name) == Indexing::Local)
    }

    /// Rewrites an expression that may be a place.
    pub(super) fn access(&mut self, place: &mut Expr, access: &mut Access<'_>) -> Result<()> {
        if root(place).is_none() {
            return self.rewrite(place, LiftMode::AsIs);
        }
        match place {
            Expr::Paren(node) => self.access(&mut node.expr, access),
            Expr::Group(node) => self.access(&mut node.expr, access),
            Expr::Field(node) => self.access(&mut node.base, access),
            Expr::Unary(node) if matches!(node.op, UnOp::Deref(_)) => {
                self.access(&mut node.expr, access)
            }
            Expr::Index(_) => {
                let Expr::Index(node) = take(place) else { unreachable!("it was matched") };
                *place = self.subscript(node, access)?;
                Ok(())
            }
            _ => self.rewrite(place, LiftMode::AsIs),
        }
    }

    pub(super) fn subscript(
        &mut self,
        mut node: ExprIndex,
        access: &mut Access<'_>,
    ) -> Result<Expr> {
        let variable = root(&node.expr).map(|(name, _)| name.clone());
        let is_range = matches!(without_parens(&node.index), Expr::Range(_));
        let reads_base = mentions(&node.index, &|name| variable.as_ref() == Some(name));
        let may_vary = mentions(&node.index, &|name| {
            self.counters.contains(name) || self.scope.is_mutable(name)
        });
        let is_native = variable.as_ref().is_none_or(|name| match self.scope.indexing(name) {
            Indexing::Local => false,
            Indexing::Host => true,
            Indexing::Either => matches!(access, Access::Write(_)) && !self.scope.is_mutable(name),
        });
        self.access(&mut node.expr, access)?;
        self.rewrite(&mut node.index, LiftMode::AsIs)?;
        let (span, base, mut index) =
            (node.bracket_token.span.open(), &node.expr, node.index.to_token_stream());
        // The type of the index must be known here, which that of a closure's parameter is not.
        let position = match may_vary {
            true => {
                generate!(node.index.span() => ::accel::__rt::Subscript(&*__base, __index).position())
            }
            false => generate!(node.index.span() => __index),
        };
        Ok(Expr::Verbatim(match access {
            _ if is_native || is_range => return Ok(Expr::Index(node)),
            Access::Unknown => return Ok(Expr::Index(node)),
            Access::Read => {
                let on_host = generate!(span => |__base, __index| &__base[#position]);
                let read =
                    quote_spanned!(span=> ::accel::__rt::Subscript(&#base, #index).read(#on_host));
                generate!(span => (*#read))
            }
            Access::Write(lets) => {
                if reads_base {
                    let name = self.fresh("index", span);
                    lets.extend(generate!(span => let #name = #index;));
                    index = quote!(#name);
                }
                let on_host = generate!(span => |__base, __index| &mut __base[#position]);
                let element = quote_spanned!(span=> #base.__element(#index, #on_host));
                generate!(span => (*#element))
            }
        }))
    }
}
