//! Expands `#[derive(Elt)]` on an enum.
//!
//! An enum is stored as a column for its tag, followed by columns for the fields of every variant.
//! The fields of the variants that a value does not have are filled with zeros. The tag is the
//! variant's position in the declaration, as a `u8`, or as a `u16` for more than 256 variants.

use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};
use syn::{DataEnum, DeriveInput, Error, Ident, Index, Result, Type, Variant};

use super::{accessors, element_generics, expression_type};
use crate::fields::mirror;

/// One variant, with the types of the other variants' fields that are stored before and after its
/// own.
struct Case<'a> {
    variant: &'a Variant,
    tag: Literal,
    bindings: Vec<Ident>,
    before: &'a [&'a Type],
    after: &'a [&'a Type],
}

impl Case<'_> {
    /// A pattern or an expression of this variant of `owner`.
    fn with<T: quote::ToTokens>(
        &self,
        owner: &Ident,
        fields: impl Iterator<Item = T>,
    ) -> TokenStream {
        let (name, members) = (&self.variant.ident, self.variant.fields.members());
        quote!(#owner::#name { #(#members: #fields),* })
    }

    /// A match arm that passes the tag and each of this variant's fields to `present`, and the type
    /// of each field of the other variants to `absent`.
    fn emit(&self, owner: &Ident, present: &TokenStream, absent: &TokenStream) -> TokenStream {
        let Case { tag, bindings, before, after, .. } = self;
        let pattern = self.with(owner, bindings.iter());
        quote!(#pattern => {
            #present(#tag, out);
            #(#absent::<#before>(out);)*
            #(#present(#bindings, out);)*
            #(#absent::<#after>(out);)*
        })
    }

    /// The positions of its own fields among those of all variants.
    fn numbers(&self) -> impl Iterator<Item = Index> {
        (self.before.len()..).take(self.bindings.len()).map(Index::from)
    }

    /// A block that makes this variant of `owner`, each field by `field(its type)`.
    fn gather(&self, owner: &Ident, field: impl Fn(&Type) -> TokenStream) -> TokenStream {
        let Case { before, after, .. } = self;
        let value = self.with(owner, self.variant.fields.iter().map(|own| field(&own.ty)));
        quote!({
            #(::accel::__rt::skip_absent::<#before>(_parts);)*
            let value = #value;
            #(::accel::__rt::skip_absent::<#after>(_parts);)*
            value
        })
    }
}

pub fn expand(input: &DeriveInput, data: &DataEnum) -> Result<TokenStream> {
    let DeriveInput { vis, ident: name, .. } = input;
    let (count, is_narrow) = (data.variants.len() as u64, data.variants.len() <= 256);
    if !(1..=1 << 16).contains(&count) {
        return Err(Error::new_spanned(name, "an element needs from 1 to 65,536 variants"));
    }
    let tag = if is_narrow { quote!(u8) } else { quote!(u16) };
    let fields = data.variants.iter().flat_map(|variant| &variant.fields);
    let types: Vec<&Type> = fields.map(|field| &field.ty).collect();
    let mut cases = Vec::new();
    let mut start = 0;
    for (number, variant) in data.variants.iter().enumerate() {
        let end = start + variant.fields.len();
        cases.push(Case {
            variant,
            tag: match is_narrow {
                true => Literal::u8_suffixed(number as u8),
                false => Literal::u16_suffixed(number as u16),
            },
            bindings: (start..end).map(|k| format_ident!("field{k}")).collect(),
            before: &types[..start],
            after: &types[end..],
        });
        start = end;
    }

    let generics = element_generics(&input.generics);
    let (params, args, bounds) = generics.split_for_impl();
    let twin = format_ident!("{name}Exp");
    let doc = format!(" The variants of a [`{name}`] in scalar code.");
    let variants = data.variants.iter().map(|Variant { attrs, ident, fields, .. }| {
        let docs = attrs.iter().filter(|attr| attr.path().is_ident("doc"));
        let fields = mirror(fields, |ty| expression_type(ty, &generics));
        quote!(#(#docs)* #ident #fields)
    });
    let lifts = [name, &twin].map(|source| {
        let (present, absent) =
            (quote!(::accel::Lift::__flatten), quote!(::accel::__rt::push_absent));
        let arms = cases.iter().map(|case| case.emit(source, &present, &absent));
        quote! {
            #[diagnostic::do_not_recommend]
            impl #params ::accel::Lift for #source #args #bounds {
                type Elt = #name #args;
                type Expr = ::accel::Exp<#name #args>;

                fn __flatten(self, out: &mut ::accel::__rt::Handles) {
                    match self { #(#arms)* }
                }
                fn __assemble(parts: &mut ::accel::__rt::Parts<'_>) -> ::accel::Exp<#name #args> {
                    <::accel::Exp<#name #args> as ::accel::Lift>::__assemble(parts)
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
    let [readers, writers] = accessors(&types);
    // The columns of the other variants keep the zeros that they start with.
    let writes = cases.iter().map(|case @ Case { tag, bindings, .. }| {
        let (pattern, numbers) = (case.with(name, bindings.iter()), case.numbers());
        quote!(#pattern => {
            _tags(_at, #tag);
            #((_fields.#numbers)(_at, #bindings);)*
        })
    });
    // The last variant takes every other tag, so that no value is out of range.
    let last = cases.len() - 1;
    let tags = cases[..last].iter().map(|Case { tag, .. }| quote!(#tag));
    let tags: Vec<_> = tags.chain([quote!(_)]).collect();
    let reads =
        cases.iter().map(|case| case.with(name, case.numbers().map(|k| quote!((_fields.#k)(_at)))));
    let splits = cases
        .iter()
        .map(|case| case.gather(&twin, |ty| quote!(<#ty as ::accel::Lift>::__assemble(_parts))));
    // The first variant is listed even without fields, since it names the tag.
    let listed = (0u64..).zip(&data.variants).filter(|(k, own)| *k == 0 || !own.fields.is_empty());
    let listed = listed.map(|(number, variant)| {
        let types = variant.fields.iter().map(|field| &field.ty);
        quote! {
            let first = _at;
            #(let _at = ::accel::__rt::list_variants::<#types>(_at, out);)*
            out.push(::accel::__rt::Variant { tag, number: #number, fields: first.._at });
        }
    });
    Ok(quote! {
        #[doc = #doc]
        #[derive(Clone, Copy)]
        #[allow(dead_code, clippy::large_enum_variant)]
        #vis enum #twin #generics #bounds { #(#variants),* }

        impl #params ::core::fmt::Debug for #twin #args #bounds {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.debug_struct(::core::stringify!(#twin)).finish_non_exhaustive()
            }
        }

        #[diagnostic::do_not_recommend]
        impl #params ::accel::Elt for #name #args #bounds {
            type Expr = ::accel::Exp<Self>;

            const __FIELDS: usize = 1 #(+ <#types as ::accel::Elt>::__FIELDS)*;

            fn __types(out: &mut ::std::vec::Vec<::accel::__rt::Type>) {
                <#tag as ::accel::Elt>::__types(out);
                #(<#types as ::accel::Elt>::__types(out);)*
            }
            fn __variants(tag: usize, out: &mut ::std::vec::Vec<::accel::__rt::Variant>) {
                let _at = tag + 1;
                #(#listed)*
            }
            #[inline]
            fn __reader(
                mut _columns: ::accel::__rt::RowReader<'_>,
            ) -> impl ::core::ops::Fn(usize) -> Self {
                let _tags = <#tag as ::accel::Elt>::__reader(_columns.field::<#tag>());
                let _fields = (#(#readers,)*);
                move |_at| match _tags(_at) { #(#tags => #reads,)* }
            }
            #[inline]
            fn __writer(
                mut _columns: ::accel::__rt::RowWriter<'_>,
            ) -> impl ::core::ops::FnMut(usize, Self) {
                let mut _tags = <#tag as ::accel::Elt>::__writer(_columns.field::<#tag>());
                let mut _fields = (#(#writers,)*);
                move |_at, _item| match _item { #(#writes)* }
            }
        }

        impl #params ::accel::Enum for #name #args #bounds {
            type Cases = #twin #args;

            const __VARIANTS: u64 = #count;

            fn __case(variant: u64, _parts: &mut ::accel::__rt::Parts<'_>) -> #twin #args {
                match variant as #tag { #(#tags => #splits)* }
            }
        }

        #(#lifts)*
    })
}
