//! Small questions about syntax, and the ways to write generated code.

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::{Expr, Macro, Path};

/// The span of generated code: hygienic, passed over by lints, and reported at `span`.
pub fn ours(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}

/// `quote!` with the span [`ours`].
macro_rules! generate {
    ($span:expr => $($tokens:tt)*) => {
        quote::quote_spanned!($crate::rewrite::syntax::ours($span)=> $($tokens)*)
    };
}
pub(super) use generate;

/// Finished code as an expression, which binds tightly wherever it is put.
pub fn finished(span: Span, code: impl ToTokens) -> Expr {
    Expr::Verbatim(generate!(span => (#code)))
}

/// The macro that marks finished code inside source that has yet to be walked.
const DONE: &str = "__accel_done";

/// Marks code for the walk to copy. As an expression it must be pure and already lifted.
pub fn done(code: impl ToTokens) -> TokenStream {
    let name = Ident::new(DONE, Span::mixed_site());
    generate!(Span::call_site() => #name!(#code))
}

pub fn is_done(call: &Macro) -> bool {
    call.path.is_ident(DONE)
}

/// Whether the last segment of a path is `name`.
pub fn ends_with(path: &Path, name: &str) -> bool {
    path.segments.last().is_some_and(|segment| segment.ident == name)
}

/// An expression without the parentheses around it.
pub fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(paren) => bare(&paren.expr),
        Expr::Group(group) => bare(&group.expr),
        _ => expr,
    }
}

/// Whether an expression is `host!(..)`.
pub fn is_host(expr: &Expr) -> bool {
    matches!(bare(expr), Expr::Macro(call) if ends_with(&call.mac.path, "host"))
}

/// Whether, by Rust's conventions, a name is that of a constant, a variant or a type.
pub fn is_capitalized(name: &Ident) -> bool {
    name.to_string().starts_with(char::is_uppercase)
}

/// `(a, (b, ()))`, as a value or a pattern. Unlike a tuple, it is a scalar at any length.
pub fn list(span: Span, items: impl IntoIterator<Item: ToTokens>) -> TokenStream {
    let items: Vec<_> = items.into_iter().collect();
    items.iter().rfold(generate!(span => ()), |rest, item| generate!(span => (#item, #rest)))
}

/// Moves an expression out of a tree.
pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::PLACEHOLDER)
}
