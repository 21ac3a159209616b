//! Expands `#[also_method]`, which derives the method `xs.f(args)` from the function `f(args, xs)`,
//! so that each signature is written once.
//!
//! It assumes that the function's last parameter is the array, and that the generics named `T` and
//! `D` are that array's element type and rank.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, FnArg, GenericParam, ItemFn, Result};

pub fn expand(function: &ItemFn) -> Result<TokenStream> {
    let signature = &function.sig;
    let (name, output) = (&signature.ident, &signature.output);
    let mut params = Vec::new();
    for input in &signature.inputs {
        let FnArg::Typed(param) = input else { return Err(Error::new_spanned(input, "has self")) };
        params.push(param);
    }
    params.pop().ok_or_else(|| Error::new_spanned(signature, "takes no array"))?;
    let args = params.iter().map(|param| &param.pat);

    // Bounds on the array go on the method and not on the impl, so that a misuse gets the trait's
    // own message instead of "no method found".
    let is_arrays = |param: &&GenericParam| matches!(param, GenericParam::Type(param) if param.ident == "T" || param.ident == "D");
    let (bounds, generics): (Vec<_>, Vec<_>) =
        signature.generics.params.iter().partition(is_arrays);

    let docs = function.attrs.iter().filter(|attr| attr.path().is_ident("doc"));
    let summary = docs.take_while(|doc| !quote!(#doc).to_string().contains("\"\""));
    let link = format!(" The method form of [`{name}`](fn@{name}), which has the details.");
    Ok(quote! {
        #function

        impl<T: Elt, D: Dim> Acc<T, D> {
            #(#summary)*
            ///
            #[doc = #link]
            #[track_caller]
            pub fn #name<#(#generics),*>(&self, #(#params),*) #output
            where
                #(#bounds),*
            {
                #name(#(#args,)* self)
            }
        }
    })
}
