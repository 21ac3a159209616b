//! Splits the arguments of `format!` into text and values, since some values are known only later.

use proc_macro2::TokenStream;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Ident, LitStr, Result, Token, parse_quote};

/// A piece of a format string.
pub enum Piece {
    Text(String),
    /// The position of an argument, and what follows the colon in its braces.
    Argument(usize, String),
}

type Named = (Option<Ident>, Expr);

fn arguments(input: ParseStream<'_>) -> Result<(LitStr, Vec<Named>)> {
    let (format, mut all) = (input.parse()?, Vec::new());
    while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
        let is_named = input.peek(Ident) && input.peek2(Token![=]) && !input.peek2(Token![==]);
        let name = is_named.then(|| input.parse()).transpose()?;
        input.parse::<Option<Token![=]>>()?;
        all.push((name, input.parse()?));
    }
    Ok((format, all))
}

/// The arguments, with those that the string captures, and the pieces of the string.
pub fn pieces(tokens: TokenStream) -> Result<(Vec<Expr>, Vec<Piece>)> {
    if tokens.is_empty() {
        return Ok(Default::default());
    }
    let (format, mut all) = arguments.parse2(tokens)?;
    let refuse = |why: &str| Error::new(format.span(), why);
    let (text, given, mut next, mut pieces) = (format.value(), all.len(), 0.., Vec::new());
    let mut rest = &text[..];
    while let Some(at) = rest.find(['{', '}']) {
        let (brace, after) = (&rest[at..=at], &rest[at + 1..]);
        if let Some(after) = after.strip_prefix(brace) {
            pieces.push(Piece::Text(rest[..=at].to_string()));
            rest = after;
            continue;
        }
        let inside = after.split_once('}').filter(|_| brace == "{");
        let (inside, after) = inside.ok_or_else(|| refuse("a brace is not matched; double it"))?;
        let (name, spec) = inside.split_once(':').unwrap_or((inside, ""));
        if spec.contains(['$', '*']) {
            return Err(refuse("in scalar code, a width or a precision must be a literal"));
        }
        let position = match name.trim() {
            "" => next.next().filter(|&at| at < given),
            name if let Ok(at) = name.parse() => Some(at).filter(|&at| at < given),
            name => {
                let mut name: Ident =
                    syn::parse_str(name).map_err(|_| refuse("this is no name"))?;
                name.set_span(format.span());
                all.iter().position(|(own, _)| own.as_ref() == Some(&name)).or_else(|| {
                    all.push((Some(name.clone()), parse_quote!(#name)));
                    Some(all.len() - 1)
                })
            }
        };
        let position = position.ok_or_else(|| refuse("the message has too few arguments"))?;
        pieces.extend([
            Piece::Text(rest[..at].to_string()),
            Piece::Argument(position, spec.to_string()),
        ]);
        rest = after;
    }
    pieces.push(Piece::Text(rest.to_string()));
    let is_used = |k| pieces.iter().any(|own| matches!(own, Piece::Argument(at, _) if *at == k));
    match (0..given).find(|&k| !is_used(k)) {
        Some(k) => Err(Error::new_spanned(&all[k].1, "the message does not use this argument")),
        None => Ok((all.into_iter().map(|(_, value)| value).collect(), pieces)),
    }
}
