//! The procedural macros of accel. This is not a stable API: use `accel`, which re-exports and
//! documents them.
//!
//! The `derive_*` modules expand the derives, and `rewrite` expands `#[function]` and `exp!`. The
//! code that they generate refers to `::accel` and its hidden module `__rt`.

mod derive_arrays;
mod derive_elt;
mod fields;
mod method;
mod rewrite;

use proc_macro::TokenStream;
use syn::parse_macro_input;

fn or_error(expansion: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    expansion.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes a struct or an enum an array element.
///
/// The type must be `Copy`, and each field an `Elt`. Beside `Name` this defines `NameExp`, with the
/// same fields as expressions. For a struct, that is what closures receive and build. For an enum
/// they receive an `Exp<Name>`, whose `match_` gives a `NameExp`. The traits `Elt` and `Enum` have
/// examples.
#[proc_macro_derive(Elt)]
pub fn derive_elt(input: TokenStream) -> TokenStream {
    or_error(derive_elt::expand(&parse_macro_input!(input)))
}

/// Lets a struct of `Acc`s be a result, a parameter or the state of a loop.
///
/// Each field must be `Arrays` and hold no reference. Beside `Name` this defines `NameHost`, with
/// an `Array` for each `Acc`. The trait `Arrays` has an example.
#[proc_macro_derive(Arrays)]
pub fn derive_arrays(input: TokenStream) -> TokenStream {
    or_error(derive_arrays::expand(&parse_macro_input!(input)))
}

// The next two macros are documented on their re-exports in `accel`, where examples can run.
#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn function(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let function: syn::ItemFn = parse_macro_input!(item);
    let (visibility, signature) = (function.vis.clone(), function.sig.clone());
    let expansion = rewrite::expand_function(arguments.into(), function).unwrap_or_else(|error| {
        // The function stays declared, so that its callers raise no further errors.
        let error = error.into_compile_error();
        quote::quote!(#[allow(unused)] #visibility #signature { #error })
    });
    expansion.into()
}

#[allow(missing_docs)]
#[proc_macro]
pub fn exp(input: TokenStream) -> TokenStream {
    or_error(rewrite::expand_exp(&parse_macro_input!(input)))
}

/// For `accel-core` alone: declares an array operation as a method of `Acc` too.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn also_method(_: TokenStream, item: TokenStream) -> TokenStream {
    or_error(method::expand(&parse_macro_input!(item)))
}
