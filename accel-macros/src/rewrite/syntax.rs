//! Small predicates on syntax, and helpers for emitting generated code with the right spans.

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::{Expr, Macro, Path};

/// The span for generated code. It is hygienic and ignored by lints, and errors in it are reported
/// at `span`.
pub fn generated_span(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}

/// `quote!` with the span from [`generated_span`].
macro_rules! generate {
    ($span:expr => $($tokens:tt)*) => {
        quote::quote_spanned!($crate::rewrite::syntax::generated_span($span)=> $($tokens)*)
    };
}
pub(super) use generate;

/// Wraps rewritten code as an expression, in parentheses so that precedence cannot change it.
pub fn verbatim(span: Span, code: impl ToTokens) -> Expr {
    Expr::Verbatim(generate!(span => (#code)))
}

/// An expression that some statements must precede.
pub fn after(span: Span, statements: &TokenStream, expr: Expr) -> Expr {
    if statements.is_empty() {
        expr
    } else {
        verbatim(span, generate!(span => { #statements #expr }))
    }
}

/// The name of a marker macro, which wraps rewritten code inside source that has yet to be walked.
const MARKER: &str = "__accel_done";

/// Marks code that the walk must copy unchanged. An expression must be pure and already lifted.
pub fn mark_rewritten(code: impl ToTokens) -> TokenStream {
    let name = Ident::new(MARKER, Span::mixed_site());
    generate!(Span::call_site() => #name!(#code))
}

pub fn is_rewritten(call: &Macro) -> bool {
    call.path.is_ident(MARKER)
}

/// Whether the last segment of a path is `name`.
pub fn ends_with(path: &Path, name: &str) -> bool {
    path.segments.last().is_some_and(|segment| segment.ident == name)
}

/// An expression without the parentheses around it.
pub fn without_parens(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(paren) => without_parens(&paren.expr),
        Expr::Group(group) => without_parens(&group.expr),
        _ => expr,
    }
}

/// Whether an expression is `host!(..)`.
pub fn is_host(expr: &Expr) -> bool {
    matches!(without_parens(expr), Expr::Macro(call) if ends_with(&call.mac.path, "host"))
}

/// Whether, by Rust's conventions, a name is that of a constant, a variant or a type.
pub fn is_capitalized(name: &Ident) -> bool {
    name.to_string().starts_with(char::is_uppercase)
}

/// `(a, (b, ()))`, as a value or a pattern. Flat tuples are scalars only up to 12 fields, but this
/// nested form is a scalar at any length.
pub fn nested_pairs(span: Span, items: impl IntoIterator<Item: ToTokens>) -> TokenStream {
    let items: Vec<_> = items.into_iter().collect();
    items.iter().rfold(generate!(span => ()), |rest, item| generate!(span => (#item, #rest)))
}

/// Moves an expression out of a tree.
pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::PLACEHOLDER)
}
