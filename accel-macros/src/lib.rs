//! The macros of accel. This is no stable API: use `accel`, which re-exports and documents them.

mod derive_elt;
mod fields;
mod method;

use proc_macro::TokenStream;
use syn::parse_macro_input;

fn or_error(expansion: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    expansion.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes a struct an array element.
///
/// The struct must be `Copy`, and each field an `Elt`. Beside `Name` this defines `NameExp`, with
/// the same fields as expressions: it is what closures receive and build.
#[proc_macro_derive(Elt)]
pub fn derive_elt(input: TokenStream) -> TokenStream {
    or_error(derive_elt::expand(&parse_macro_input!(input)))
}

/// For `accel-core` alone: declares an array operation as a method of `Acc` too.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn also_method(_: TokenStream, item: TokenStream) -> TokenStream {
    or_error(method::expand(&parse_macro_input!(item)))
}
