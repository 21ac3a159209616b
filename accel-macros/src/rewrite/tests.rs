//! Tests the errors that the macros report themselves. Their translations are tested in `accel`'s
//! suite.

use proc_macro2::TokenStream;
use quote::quote;

use super::{expand_exp, expand_function};

#[track_caller]
fn refuses(result: syn::Result<TokenStream>, reason: &str) {
    let message = result.expect_err(reason).to_string();
    assert!(message.contains(reason), "{message}");
}

fn function(body: &str) -> syn::Result<TokenStream> {
    expand_function(TokenStream::new(), syn::parse_str(&format!("fn f() {{ {body} }}")).unwrap())
}

#[test]
fn bodies() {
    for (body, reason) in [
        ("if c { println!() }", "wrap it in `host!(..)`"),
        ("panic!(\"{} {}\", 1)", "too few arguments"),
        ("assert!(c, \"{x}\", 1)", "does not use this argument"),
        ("assert!(c, \"{x:w$}\")", "must be a literal"),
        ("panic!(\"{\")", "a brace is not matched"),
        ("panic!(\"{}\", x?)", "out of a message"),
        ("async { 1 }", "cannot be translated"),
        ("#[cfg(test)] return;", "`#[cfg]`"),
        ("if c { outer = 1 }", "declared outside the macro"),
        ("let x; if c { x = 1 }", "a first value"),
        ("let mut k = host!(0); while c { k += 1 }", "a host value"),
        ("let mut k = host!(0); if c { return } k += 1", "a host value"),
        ("xs[[0]].x = 1", "cannot assign to an array"),
        ("swap(&mut xs[[0]], y)", "cannot assign to an array"),
        ("match x { ref y => y }", "never references"),
        ("match x {}", "1 to 100 arms"),
        ("match x { (y, _) | (_, y) if y > 0 => 1, _ => 2 }", "give each its own arm"),
        ("match x { A(y) | B(z) => 1, _ => 2 }", "the same names"),
        ("loop { f(|| break) }", "no such loop"),
        ("'a: { continue 'a }", "only a loop"),
        ("for i in 0..n { break 1 }", "with a value"),
        ("for i in ..n {}", "must have a start"),
        ("for i in (0..).rev() {}", "cannot be reversed"),
        ("#[unroll] for i in 0.. {}", "cannot be unrolled"),
        ("while host!(c) { break }", "use `for`"),
        ("row[k?] = 1", "an index cannot jump"),
        ("let mut x = 1; x.max({ x = 2; y? })", "both jumps and assigns"),
    ] {
        refuses(function(body), reason);
    }
}

#[test]
fn signatures_and_operands() {
    let expand = |arguments, item| expand_function(arguments, syn::parse_str(item).unwrap());
    refuses(expand(quote!(fast), "fn f() {}"), "takes no arguments");
    refuses(expand(quote!(), "const fn f() {}"), "neither `const` nor `async`");
    refuses(expand_exp(&syn::parse_quote!(x?)), "cannot leave `exp!`");
}
