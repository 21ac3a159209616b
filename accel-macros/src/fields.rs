//! Helpers that the derives share, to inspect the fields of a type and to copy them into the
//! companion type that a derive declares (`NameExp` or `NameHost`).

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Field, Fields, Generics, Ident, Type};

/// The built-in scalars that are elements.
pub const PRIMITIVES: [&str; 11] =
    ["bool", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"];
/// The built-in scalars that cannot be elements.
pub const NON_ELEMENTS: [&str; 5] = ["usize", "isize", "u128", "i128", "char"];

/// The first of `names` that `ty` is, or holds in arrays and tuples.
pub fn find_named<'a>(ty: &'a Type, names: &[&str]) -> Option<&'a Ident> {
    match ty {
        Type::Group(group) => find_named(&group.elem, names),
        Type::Paren(paren) => find_named(&paren.elem, names),
        Type::Array(array) => find_named(&array.elem, names),
        Type::Tuple(tuple) => tuple.elems.iter().find_map(|field| find_named(field, names)),
        Type::Path(path) => path.path.get_ident().filter(|&ident| names.iter().any(|n| ident == n)),
        _ => None,
    }
}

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
