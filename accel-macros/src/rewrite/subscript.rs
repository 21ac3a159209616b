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

/// Whether some code has a name that passes `test`.
pub fn mentions(code: &impl ToTokens, test: &impl Fn(&Ident) -> bool) -> bool {
    code.to_token_stream().into_iter().any(|token| match token {
        TokenTree::Ident(name) => test(&name),
        TokenTree::Group(group) => mentions(&group.stream(), test),
        _ => false,
    })
}

impl Rewriter {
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
            _ if variable.is_none() || is_range => return Ok(Expr::Index(node)),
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
