//! Rewrites Rust's assertions, `panic!` and its kin, and `dbg!`.
//!
//! An assertion is first desugared to an `if` around a marker macro, which takes a format string as
//! `panic!` does. That becomes calls which build the message piece by piece.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{Error, Expr, Ident, LitStr, Macro, Result, Token, parse2};

use super::Rewriter;
use super::format::{Piece, pieces};
use super::function::RECEIVER;
use super::jump::may_jump;
use super::operator::copied;
use super::syntax::{generate, mark_rewritten, verbatim};

/// Takes the name of an assertion, a text to begin with, and then any arguments of `format!`.
const FAIL: &str = "__accel_fail";

/// The macros that fail wherever they are reached, each with its text for no message.
const PANICS: [(&str, &str); 4] = [
    ("panic", "explicit panic"),
    ("unreachable", "entered unreachable code"),
    ("todo", "not yet implemented"),
    ("unimplemented", "not implemented"),
];

fn name_of(call: &Macro) -> String {
    call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}

/// The first `N` arguments of a call, and the tokens after their comma.
fn leading<const N: usize>(call: &Macro) -> Result<([Expr; N], TokenStream)> {
    call.parse_body_with(|input: ParseStream<'_>| {
        let mut all = [const { Expr::PLACEHOLDER }; N];
        for own in &mut all {
            *own = input.parse()?;
            input.parse::<Option<Token![,]>>()?;
        }
        Ok((all, input.parse()?))
    })
}

/// The source that a call of an assertion or of `dbg!` stands for, or `None` for any other macro.
pub fn expand_assertion(call: &Macro) -> Option<Result<Expr>> {
    let (name, span) = (name_of(call), call.path.span());
    let (operation, fail) = (format!("`{name}!`"), Ident::new(FAIL, span));
    let source = match name.strip_prefix("debug_").unwrap_or(&name) {
        "assert" => leading(call).map(|([test], message)| {
            let text = match message.is_empty() {
                true => quote!(::core::concat!("`", ::core::stringify!(#test), "` is false")),
                false => quote!(""),
            };
            generate!(span => if (#test) {} else { #fail!(#operation, #text, [], #message); })
        }),
        own @ ("assert_eq" | "assert_ne") => leading(call).map(|([left, right], message)| {
            let op = if own == "assert_eq" { quote!(==) } else { quote!(!=) };
            let text = match message.is_empty() {
                true => quote!(::core::concat!("`", ::core::stringify!(#left #op #right), "` is false")),
                false => quote!(""),
            };
            generate!(span => {
                let (__left, __right) = (::accel::__rt::cloned(&(#left)), ::accel::__rt::cloned(&(#right)));
                if __left #op __right {} else { #fail!(#operation, #text, [__left, __right], #message); }
            })
        }),
        "dbg" if name == "dbg" => expand_dbg(call),
        _ => return None,
    };
    Some(source.and_then(|source| match name.starts_with("debug_") {
        true => parse2(generate!(span => if host!(::core::cfg!(debug_assertions)) { #source })),
        false => parse2(source),
    }))
}

fn expand_dbg(call: &Macro) -> Result<TokenStream> {
    let span = call.path.span();
    let all = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)?;
    let each = all.iter().map(|value| {
        let show = argument(span, &generate!(span => __shown), "?");
        let sample = quote_spanned!(span=> ::accel::__rt::Draft::sample);
        let draft = generate!(span => __draft);
        let sample = quote_spanned!(span=> #sample(#draft, ::core::stringify!(#value)));
        let effect = generate!(span => { let mut __draft = ::accel::__rt::Draft::default(); #show #sample; });
        let effect = mark_rewritten(effect);
        generate!(span => { let __shown = #value; #effect; __shown })
    });
    Ok(generate!(span => (#(#each),*)))
}

/// The statement that adds a value to the message, in the format `spec`.
fn argument(span: Span, value: &TokenStream, spec: &str) -> TokenStream {
    let format = LitStr::new(&format!("{{:{spec}}}"), span);
    generate!(span =>
        ::accel::__rt::Argument(&#value).add_to(&mut __draft, |__value| ::std::format!(#format, __value));
    )
}

impl Rewriter {
    /// Rewrites a macro that always fails, or returns `None` for any other.
    pub(super) fn failure(&mut self, call: &Macro) -> Option<Result<Expr>> {
        let (name, span) = (name_of(call), call.path.span());
        if name == FAIL {
            return Some(leading(call).and_then(|([operation, text, compared], message)| {
                let Expr::Array(compared) = compared else {
                    unreachable!("the desugaring wrote it")
                };
                let compared = Vec::from_iter(compared.elems);
                Ok(verbatim(
                    span,
                    self.fail(span, [quote!(#operation), quote!(#text)], message, &compared)?,
                ))
            }));
        }
        let (_, text) = PANICS.iter().find(|(own, _)| *own == name)?;
        let (operation, text) =
            (format!("`{name}!`"), if call.tokens.is_empty() { text } else { "" });
        let code = self.fail(span, [quote!(#operation), quote!(#text)], call.tokens.clone(), &[]);
        Some(code.map(|code| Expr::Verbatim(self.diverge(span, code))))
    }

    /// The code that fails with `text`, then the formatted `message`, and then the `compared` values.
    fn fail(
        &mut self,
        span: Span,
        [operation, text]: [TokenStream; 2],
        message: TokenStream,
        compared: &[Expr],
    ) -> Result<TokenStream> {
        let (arguments, pieces) = pieces(message)?;
        let (mut lets, mut names) = (TokenStream::new(), Vec::new());
        for value in arguments {
            if may_jump(|finder| finder.visit_expr(&value)) {
                return Err(Error::new_spanned(value, "nothing can jump out of a message"));
            }
            let (name, value) = (self.fresh("argument", span), self.expr(value)?);
            lets.extend(generate!(span => let #name = &(#value);));
            names.push(generate!(span => *#name));
        }
        let mut steps = Vec::from_iter(pieces.iter().map(|piece| match piece {
            Piece::Text(text) => generate!(span => __draft.text(#text);),
            Piece::Argument(at, spec) => argument(span, &names[*at], spec),
        }));
        for (before, value) in [" (left: ", ", right: "].iter().zip(compared) {
            steps.extend([
                generate!(span => __draft.text(#before);),
                argument(span, &copied(value), "?"),
            ]);
        }
        steps.extend(compared.first().map(|_| generate!(span => __draft.text(")");)));
        let draft = generate!(span => __draft);
        let fail = quote_spanned!(span=> ::accel::__rt::Draft::fail(#draft, #operation));
        Ok(generate!(span => {
            #lets
            let mut __draft = ::accel::__rt::Draft::default();
            __draft.text(#text.replace(#RECEIVER, "self"));
            #(#steps)*
            #fail
        }))
    }
}
