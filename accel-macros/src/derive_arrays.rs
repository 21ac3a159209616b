//! Expands `#[derive(Arrays)]` on a struct of array computations.
//!
//! The expansion declares `NameHost`, which has an `Array` for each `Acc`, and implements `Arrays`,
//! `Param` and `Input` by visiting the fields in declaration order.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Result, parse_quote};

use crate::fields::{NON_ELEMENTS, PRIMITIVES, find_named, mirror_struct};

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let DeriveInput { vis, ident: name, generics, data, .. } = input;
    let Data::Struct(data) = data else {
        return Err(Error::new_spanned(name, "only a struct can derive `Arrays`"));
    };
    if let Some(lifetime) = generics.lifetimes().next() {
        let message = "a struct of arrays cannot borrow; cloning an `Acc` is cheap";
        return Err(Error::new_spanned(lifetime, message));
    }
    // Give one error for a scalar field. rustc would give one for each use in the generated code.
    let scalars = [&PRIMITIVES[..], &NON_ELEMENTS].concat();
    if let Some(scalar) = data.fields.iter().find_map(|field| find_named(&field.ty, &scalars)) {
        let element =
            if PRIMITIVES.iter().any(|p| scalar == p) { &scalar.to_string() } else { "i64" };
        let message = format!(
            "a struct of arrays cannot hold a plain `{scalar}`; use `Acc<{element}, Dim0>`"
        );
        return Err(Error::new(scalar.span(), message));
    }
    let (params, args, bounds) = generics.split_for_impl();
    let host = format_ident!("{name}Host");
    let doc = format!(" A [`{name}`] whose arrays exist.");
    let host_of = |ty: &syn::Type| quote_spanned!(ty.span()=> ::accel::HostOf<#ty>);
    let body = mirror_struct(&data.fields, generics, host_of);
    let members: Vec<_> = data.fields.members().collect();
    let types: Vec<_> = data.fields.iter().map(|field| &field.ty).collect();
    let timing = types.iter().fold(
        quote!(::accel::__rt::Now),
        |rest, ty| quote!(<#rest as ::accel::__rt::Timing>::Or<<#ty as ::accel::Arrays>::__Timing>),
    );

    // `for<'any>` defers checking the bound, so an element without `Debug` is not an error here.
    let mut shown = generics.clone();
    for ty in types.iter().copied().map(host_of) {
        shown.make_where_clause().predicates.push(parse_quote!(for<'any> #ty: ::core::fmt::Debug));
    }
    let shown = &shown.where_clause;
    let inputs = [quote!(#host #args), quote!(&#host #args)].map(|source| {
        quote! {
            #[diagnostic::do_not_recommend]
            impl #params ::accel::Input<#host #args> for #source #bounds {
                fn __arrays(&self, out: &mut ::accel::__rt::Inputs) {
                    <#name #args as ::accel::Arrays>::__inputs(self, out);
                }
            }
        }
    });
    Ok(quote! {
        #[doc = #doc]
        #[allow(dead_code)]
        #vis struct #host #generics #body

        impl #params ::core::clone::Clone for #host #args #bounds {
            fn clone(&self) -> Self {
                Self { #(#members: ::core::clone::Clone::clone(&self.#members)),* }
            }
        }

        impl #params ::core::fmt::Debug for #host #args #shown {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.debug_struct(::core::stringify!(#host))
                    #(.field(::core::stringify!(#members), &self.#members))*
                    .finish()
            }
        }

        #[diagnostic::do_not_recommend]
        impl #params ::accel::Arrays for #name #args #bounds {
            type Owned = Self;
            type Host = #host #args;
            type __Timing = #timing;

            fn __views(&self, _out: &mut ::accel::__rt::Views) {
                #(<#types as ::accel::Arrays>::__views(&self.#members, _out);)*
            }
            fn __owned(_source: &mut ::accel::__rt::Source<'_>) -> Self {
                Self { #(#members: <#types as ::accel::Arrays>::__owned(_source)),* }
            }
            fn __inputs(_host: &#host #args, _out: &mut ::accel::__rt::Inputs) {
                #(<#types as ::accel::Arrays>::__inputs(&_host.#members, _out);)*
            }
            fn __host(_results: &mut ::accel::__rt::Results) -> #host #args {
                #host { #(#members: <#types as ::accel::Arrays>::__host(_results)),* }
            }
        }

        impl #params ::accel::Param for #name #args #bounds {
            type At<'__a> = Self;

            fn __lend(owned: &Self) -> Self {
                ::accel::__rt::copy(owned)
            }
        }

        #(#inputs)*
    })
}
