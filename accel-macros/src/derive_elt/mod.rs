//! Expands `#[derive(Elt)]` on a struct, and hands an enum to `enums`.
//!
//! The expansion declares the type's *twin*, `NameExp`, which has an expression for each field. It
//! implements `Elt`, `Lift` and `IntoExp` by flattening the fields in declaration order. A macro
//! sees no types, so primitives are recognised by name.

mod enums;

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Fields, Generics, Result, Type, TypeParamBound, parse_quote};

use crate::fields::{NON_ELEMENTS, PRIMITIVES, find_named, mirror_struct};

const PRIMITIVE_FAMILIES: [&str; 6] = ["Prim", "Ordered", "Num", "Bits", "Int", "Float"];

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    if let Some(lifetime) = input.generics.lifetimes().next() {
        return Err(Error::new_spanned(lifetime, "an array element cannot borrow"));
    }
    refuse_non_elements(&input.data)?;
    match &input.data {
        Data::Struct(data) => Ok(structure(input, &data.fields)),
        Data::Enum(data) => enums::expand(input, data),
        Data::Union(_) => Err(Error::new_spanned(&input.ident, "a union cannot be an element")),
    }
}

/// Gives one error for a field of a built-in type that arrays cannot hold. Left to rustc, there
/// would be one for each use of that field in the generated code.
fn refuse_non_elements(data: &Data) -> Result<()> {
    let fields: Vec<_> = match data {
        Data::Struct(data) => data.fields.iter().collect(),
        Data::Enum(data) => data.variants.iter().flat_map(|variant| &variant.fields).collect(),
        Data::Union(_) => Vec::new(),
    };
    match fields.iter().find_map(|field| find_named(&field.ty, &NON_ELEMENTS)) {
        Some(name) => {
            let message = format!(
                "`{name}` cannot be an array element; use an integer of 8 to 64 bits, such as `u32`"
            );
            Err(Error::new(name.span(), message))
        }
        None => Ok(()),
    }
}

/// Whether a type parameter has a bound that makes it a primitive.
fn is_primitive_param(param: &syn::TypeParam) -> bool {
    param.bounds.iter().any(|bound| {
        let TypeParamBound::Trait(bound) = bound else { return false };
        let name = bound.path.segments.last().map(|segment| &segment.ident);
        name.is_some_and(|name| PRIMITIVE_FAMILIES.iter().any(|family| name == family))
    })
}

/// The type of a field in scalar code. `Exp<..>` is spelled out wherever the syntax allows, which
/// infers and reads better than the projection; rustc 1.95 also crashes on `..base` in a closure
/// when a field has a projection type.
fn expression_type(ty: &Type, generics: &Generics) -> TokenStream {
    match ty {
        Type::Group(group) => expression_type(&group.elem, generics),
        Type::Paren(paren) => expression_type(&paren.elem, generics),
        Type::Array(array) => {
            let (element, len) = (expression_type(&array.elem, generics), &array.len);
            quote!([#element; #len])
        }
        Type::Tuple(tuple) => {
            let fields = tuple.elems.iter().map(|field| expression_type(field, generics));
            quote!((#(#fields,)*))
        }
        Type::Path(path)
            if path.path.get_ident().is_some_and(|name| {
                PRIMITIVES.iter().any(|primitive| name == primitive)
                    || generics.type_params().any(|p| p.ident == *name && is_primitive_param(p))
            }) =>
        {
            quote!(::accel::Exp<#ty>)
        }
        _ => quote_spanned!(ty.span()=> ::accel::ExpOf<#ty>),
    }
}

/// The generics, with every type parameter required to be an element.
fn element_generics(generics: &Generics) -> Generics {
    let mut generics = generics.clone();
    for param in generics.type_params_mut().filter(|param| !is_primitive_param(param)) {
        param.bounds.push(parse_quote!(::accel::Elt));
    }
    generics
}

/// For each field, the expressions that take its reader and its writer from `_columns`.
fn accessors(types: &[&Type]) -> [Vec<TokenStream>; 2] {
    [quote!(__reader), quote!(__writer)].map(|make| {
        types
            .iter()
            .map(|ty| quote!(<#ty as ::accel::Elt>::#make(_columns.field::<#ty>())))
            .collect()
    })
}

fn structure(input: &DeriveInput, fields: &Fields) -> TokenStream {
    let DeriveInput { vis, ident: name, .. } = input;
    let generics = element_generics(&input.generics);
    let (params, args, bounds) = generics.split_for_impl();
    let twin = format_ident!("{name}Exp");
    let body = mirror_struct(fields, &generics, |ty| expression_type(ty, &generics));
    let doc = format!(" A [`{name}`] in scalar code.");
    let members: Vec<_> = fields.members().collect();
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    let numbers: Vec<_> = (0..types.len()).map(syn::Index::from).collect();
    let [readers, writers] = accessors(&types);
    let names = members.iter().map(|member| quote!(#member).to_string().replace("r#", ""));

    // The struct and its twin flatten to handles in the same way.
    let lifts = [name, &twin].map(|source| {
        quote! {
            #[diagnostic::do_not_recommend]
            impl #params ::accel::Lift for #source #args #bounds {
                type Elt = #name #args;
                type Expr = #twin #args;

                fn __flatten(self, _out: &mut ::accel::__rt::Handles) {
                    #(::accel::Lift::__flatten(self.#members, _out);)*
                }
                fn __assemble(_parts: &mut ::accel::__rt::Parts<'_>) -> #twin #args {
                    #twin { #(#members: <#types as ::accel::Lift>::__assemble(_parts)),* }
                }
            }

            #[diagnostic::do_not_recommend]
            impl #params ::accel::IntoExp<#name #args> for #source #args #bounds {
                fn __push(self, out: &mut ::accel::__rt::Handles) {
                    ::accel::Lift::__flatten(self, out);
                }
            }
        }
    });
    quote! {
        #[doc = #doc]
        #[derive(Clone, Copy)]
        #[allow(dead_code)]
        #vis struct #twin #generics #body

        impl #params ::core::fmt::Debug for #twin #args #bounds {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.debug_struct(::core::stringify!(#twin)).finish_non_exhaustive()
            }
        }

        #[diagnostic::do_not_recommend]
        impl #params ::accel::Elt for #name #args #bounds {
            type Expr = #twin #args;

            const __FIELDS: usize = 0 #(+ <#types as ::accel::Elt>::__FIELDS)*;

            fn __types(_out: &mut ::std::vec::Vec<::accel::__rt::Type>) {
                #(<#types as ::accel::Elt>::__types(_out);)*
            }
            fn __structure() -> ::accel::__rt::Structure {
                ::accel::__rt::Structure::of::<Self>(&[#(#names),*], &[#(<#types as ::accel::Elt>::__structure),*])
            }
            fn __variants(_at: usize, _out: &mut ::std::vec::Vec<::accel::__rt::Variant>) {
                #(let _at = ::accel::__rt::list_variants::<#types>(_at, _out);)*
            }
            #[inline]
            fn __reader(
                mut _columns: ::accel::__rt::RowReader<'_>,
            ) -> impl ::core::ops::Fn(usize) -> Self {
                let _fields = (#(#readers,)*);
                move |_at| Self { #(#members: (_fields.#numbers)(_at)),* }
            }
            #[inline]
            fn __writer(
                mut _columns: ::accel::__rt::RowWriter<'_>,
            ) -> impl ::core::ops::FnMut(usize, Self) {
                let mut _fields = (#(#writers,)*);
                move |_at, _item| { #((_fields.#numbers)(_at, _item.#members);)* }
            }
        }

        #(#lifts)*
    }
}
