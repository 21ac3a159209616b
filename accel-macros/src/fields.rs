//! The fields of a derived type, and of the twin that a derive declares beside it.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Field, Fields, Generics, Type};

/// The body of a struct with the same fields, each of type `wrap(its type)`.
pub fn mirror_struct(
    fields: &Fields,
    generics: &Generics,
    wrap: impl Fn(&Type) -> TokenStream,
) -> TokenStream {
    let (body, bounds) = (mirror(fields, wrap), &generics.where_clause);
    match fields {
        Fields::Named(_) => quote!(#bounds #body),
        Fields::Unnamed(_) | Fields::Unit => quote!(#body #bounds;),
    }
}

/// The same fields, with their visibility and documentation, each of type `wrap(its type)`.
pub fn mirror(fields: &Fields, wrap: impl Fn(&Type) -> TokenStream) -> TokenStream {
    let mirrored = fields.iter().map(|Field { attrs, vis, ident, colon_token, ty, .. }| {
        let (docs, ty) = (attrs.iter().filter(|attr| attr.path().is_ident("doc")), wrap(ty));
        quote!(#(#docs)* #vis #ident #colon_token #ty)
    });
    match fields {
        Fields::Named(_) => quote!({ #(#mirrored),* }),
        Fields::Unnamed(_) => quote!((#(#mirrored),*)),
        Fields::Unit => quote!(),
    }
}
