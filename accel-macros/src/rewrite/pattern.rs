//! Compiles patterns into tests and field projections.
//!
//! Destructuring a scalar is pure and cannot fail, so all parts of a pattern are tested at once,
//! without branches. The fields of a variant that the value does not have hold arbitrary values.
//! That is harmless, because their tests are combined by `&` with the test of the tag.
//!
//! A name that begins with a capital is taken for a constant or a variant, and any other for a
//! variable. Where that is wrong, the generated code does not compile.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{Arm, Error, Pat, PatIdent, PatOr, PatRange, Path, RangeLimits, Result};

use super::Rewriter;
use super::syntax::{generate, is_capitalized, mark_rewritten, nested_pairs};

/// How to match one pattern.
pub struct Matcher {
    /// Rewritten statements that destructure the value.
    pub steps: TokenStream,
    /// A rewritten `Exp<bool>` that says whether the value matches.
    pub test: TokenStream,
    /// Source, not yet rewritten, that declares the variables of the pattern.
    pub lets: TokenStream,
}

/// The tests and the bindings that have been collected from a pattern so far.
#[derive(Default)]
struct Parts {
    tests: Vec<TokenStream>,
    /// Each variable, with the name of its value.
    bound: Vec<(PatIdent, Ident)>,
}

impl Parts {
    fn test(&self, span: Span) -> TokenStream {
        let tests = &self.tests;
        generate!(span => ::accel::__rt::all([#(#tests),*]))
    }
}

fn is_variable(name: &PatIdent) -> bool {
    name.mutability.is_some() || name.subpat.is_some() || !is_capitalized(&name.ident)
}

impl Rewriter {
    pub(super) fn matcher(&mut self, pattern: &Pat, value: &Ident) -> Result<Matcher> {
        let (span, mut steps, mut parts) = (pattern.span(), TokenStream::new(), Parts::default());
        self.destructure(pattern, value, &mut steps, &mut parts)?;
        let declare = |(PatIdent { mutability, ident, .. }, value): &(PatIdent, Ident)| {
            let value = mark_rewritten(value);
            generate!(span => let #mutability #ident = #value;)
        };
        Ok(Matcher {
            steps,
            test: parts.test(span),
            lets: parts.bound.iter().map(declare).collect(),
        })
    }

    fn destructure(
        &mut self,
        pattern: &Pat,
        value: &Ident,
        steps: &mut TokenStream,
        parts: &mut Parts,
    ) -> Result<()> {
        let span = pattern.span();
        match pattern {
            Pat::Wild(_) | Pat::Rest(_) => {}
            Pat::Paren(paren) => self.destructure(&paren.pat, value, steps, parts)?,
            Pat::Ident(name) if name.by_ref.is_none() && is_variable(name) => {
                parts.bound.push((name.clone(), value.clone()));
                if let Some((_, inner)) = &name.subpat {
                    self.destructure(inner, value, steps, parts)?;
                }
            }
            Pat::Ident(PatIdent { by_ref: None, .. }) | Pat::Path(_) => {
                let constant = generate!(span => const { #pattern });
                parts.tests.push(generate!(span => ::accel::__rt::Probe(#value).is(#constant)));
            }
            Pat::Lit(_) => parts.tests.push(generate!(span => ::accel::Exp::eq(#value, #pattern))),
            Pat::Range(PatRange { start, limits, end, .. }) => {
                let below = match limits {
                    RangeLimits::HalfOpen(_) => generate!(span => lt),
                    RangeLimits::Closed(_) => generate!(span => le),
                };
                let low = start.iter().map(|low| generate!(span => ::accel::Exp::ge(#value, #low)));
                let high =
                    end.iter().map(|high| generate!(span => ::accel::Exp::#below(#value, #high)));
                parts.tests.extend(low.chain(high));
            }
            Pat::Or(alternatives) => self.alternatives(alternatives, value, steps, parts)?,
            Pat::Tuple(_) | Pat::Slice(_) | Pat::TupleStruct(_) | Pat::Struct(_) => {
                let (shallow, fields) = self.name_fields(pattern);
                if matches!(pattern, Pat::Tuple(_) | Pat::Slice(_)) {
                    steps.extend(generate!(span => let #shallow = #value;));
                } else {
                    let names = nested_pairs(span, fields.iter().map(|(name, _)| name));
                    let is_variant = self.fresh("is_variant", span);
                    steps.extend(generate!(span =>
                        let (#is_variant, #names) = ::accel::__rt::Probe(#value).open(|__case| {
                            match __case {
                                #shallow => ::core::option::Option::Some(#names),
                                #[allow(unreachable_patterns)]
                                _ => ::core::option::Option::None,
                            }
                        });
                    ));
                    parts.tests.push(is_variant.into_token_stream());
                }
                for (name, field) in &fields {
                    self.destructure(field, name, steps, parts)?;
                }
            }
            _ => {
                let message = "this pattern cannot be translated to scalar code, which matches \
                               values and never references";
                return Err(Error::new_spanned(pattern, message));
            }
        }
        Ok(())
    }

    /// Replaces each direct subpattern by a fresh name. Returns the shallow pattern that results,
    /// and each name with the subpattern that it replaced.
    fn name_fields(&mut self, pattern: &Pat) -> (Pat, Vec<(Ident, Pat)>) {
        let mut shallow = pattern.clone();
        let inner: Vec<&mut Pat> = match &mut shallow {
            Pat::Tuple(node) => node.elems.iter_mut().collect(),
            Pat::Slice(node) => node.elems.iter_mut().collect(),
            Pat::TupleStruct(node) => node.elems.iter_mut().collect(),
            Pat::Struct(node) => {
                node.fields
                    .iter_mut()
                    .for_each(|field| field.colon_token = Some(Default::default()));
                node.fields.iter_mut().map(|field| &mut *field.pat).collect()
            }
            _ => Vec::new(),
        };
        let mut fields = Vec::new();
        for field in inner.into_iter().filter(|field| !matches!(field, Pat::Rest(_))) {
            let name = self.fresh("field", field.span());
            let stand_in = match field {
                Pat::Ident(PatIdent { subpat: Some((_, rest)), .. })
                    if matches!(**rest, Pat::Rest(_)) =>
                {
                    generate!(name.span() => #name @ ..)
                }
                _ => name.to_token_stream(),
            };
            fields.push((name, std::mem::replace(field, Pat::Verbatim(stand_in))));
        }
        (shallow, fields)
    }

    /// An or-pattern. Its variables come from the first alternative that matches.
    fn alternatives(
        &mut self,
        pattern: &PatOr,
        value: &Ident,
        steps: &mut TokenStream,
        parts: &mut Parts,
    ) -> Result<()> {
        let (mut tests, mut chosen) = (Vec::new(), None::<Vec<(PatIdent, Ident)>>);
        for case in pattern.cases.iter().rev() {
            let (span, mut own) = (case.span(), Parts::default());
            self.destructure(case, value, steps, &mut own)?;
            let (holds, test) = (self.fresh("holds", span), own.test(span));
            steps.extend(generate!(span => let #holds = #test;));
            own.bound.sort_by_key(|(name, _)| name.ident.clone());
            if let Some(later) = &chosen {
                if !later
                    .iter()
                    .map(|(name, _)| &name.ident)
                    .eq(own.bound.iter().map(|b| &b.0.ident))
                {
                    return Err(Error::new_spanned(
                        case,
                        "each alternative must bind the same names",
                    ));
                }
                for ((_, first), (_, other)) in own.bound.iter_mut().zip(later) {
                    let either = self.fresh("either", span);
                    steps.extend(
                        generate!(span => let #either = ::accel::select(#holds, #first, #other);),
                    );
                    *first = either;
                }
            }
            chosen = Some(own.bound);
            tests.push(holds);
        }
        parts.bound.extend(chosen.into_iter().flatten());
        parts.tests.push(generate!(pattern.span() => ::accel::__rt::any([#(#tests),*])));
        Ok(())
    }
}

/// The variables of a pattern.
pub fn bindings(pattern: &Pat) -> Vec<PatIdent> {
    struct Collector(Vec<PatIdent>);

    impl Visit<'_> for Collector {
        fn visit_pat_ident(&mut self, name: &PatIdent) {
            if is_variable(name) && self.0.iter().all(|known| known.ident != name.ident) {
                self.0.push(name.clone());
            }
            visit::visit_pat_ident(self, name);
        }
    }

    let mut collector = Collector(Vec::new());
    collector.visit_pat(pattern);
    collector.0
}

/// The pattern without the `mut` on its variables, for callers that declare them again as `mut`.
pub fn without_mut(pattern: &Pat) -> Pat {
    struct Stripper;

    impl VisitMut for Stripper {
        fn visit_pat_ident_mut(&mut self, name: &mut PatIdent) {
            name.mutability = name.mutability.filter(|_| name.by_ref.is_some());
            visit_mut::visit_pat_ident_mut(self, name);
        }
    }

    let mut pattern = pattern.clone();
    Stripper.visit_pat_mut(&mut pattern);
    pattern
}

/// Rejects an or-pattern whose guard could behave differently from Rust's. Rust retries a guard for
/// each alternative that matches, but the generated `if`s try it once. The two agree only if the
/// alternatives bind nothing or exclude each other.
pub fn refuse_retried_guard(pattern: &Pat) -> Result<()> {
    struct Finder(Option<Span>);

    impl Visit<'_> for Finder {
        fn visit_pat_or(&mut self, node: &PatOr) {
            let variants: Vec<_> = node.cases.iter().map(constructor).collect();
            let is_distinct = |(k, variant): (usize, &Option<&Ident>)| {
                variant.is_some() && !variants[..k].contains(variant)
            };
            let binds = node.cases.iter().any(|case| !bindings(case).is_empty());
            if binds && !variants.iter().enumerate().all(is_distinct) {
                self.0.get_or_insert(node.span());
            }
            visit::visit_pat_or(self, node);
        }
    }

    let mut finder = Finder(None);
    finder.visit_pat(pattern);
    let message = "with a guard, alternatives that bind variables must be different variants; give \
                   each its own arm";
    finder.0.map_or(Ok(()), |span| Err(Error::new(span, message)))
}

/// The name of the struct or the variant that a pattern with fields begins with.
fn constructor(pattern: &Pat) -> Option<&Ident> {
    let (Pat::TupleStruct(syn::PatTupleStruct { path, .. })
    | Pat::Struct(syn::PatStruct { path, .. })) = pattern
    else {
        return None;
    };
    path.segments.last().map(|segment| &segment.ident)
}

/// Whether the syntax shows that a pattern matches anything.
fn is_irrefutable(pattern: &Pat) -> bool {
    match pattern {
        Pat::Wild(_) | Pat::Rest(_) => true,
        Pat::Ident(name) => {
            is_variable(name) && name.subpat.as_ref().is_none_or(|(_, inner)| is_irrefutable(inner))
        }
        Pat::Paren(paren) => is_irrefutable(&paren.pat),
        Pat::Tuple(tuple) => tuple.elems.iter().all(is_irrefutable),
        _ => false,
    }
}

/// Whether a pattern tests only which variant an enum has, and nothing about its fields.
fn is_shallow(pattern: &Pat) -> bool {
    match pattern {
        Pat::Or(node) => node.cases.iter().all(is_shallow),
        Pat::TupleStruct(node) => node.elems.iter().all(is_irrefutable),
        Pat::Struct(node) => node.fields.iter().all(|field| is_irrefutable(&field.pat)),
        Pat::Ident(name) => !is_variable(name),
        _ => matches!(pattern, Pat::Path(_)),
    }
}

/// A statement that makes rustc check that `arms` cover every value. It never runs.
///
/// A literal cannot match an `Exp`, so patterns that look into fields are checked against the
/// element type itself, with `Name` in the place of each `NameExp`.
pub fn exhaustiveness_check(span: Span, value: &Ident, arms: &[Arm]) -> TokenStream {
    if arms.iter().any(|arm| arm.guard.is_none() && is_irrefutable(&arm.pat)) {
        return TokenStream::new();
    }
    let is_on_cases = arms.iter().all(|arm| is_shallow(&arm.pat));
    let arms = arms.iter().map(|arm| {
        let mut pattern = arm.pat.clone();
        BindingStripper { is_on_cases }.visit_pat_mut(&mut pattern);
        let guard = arm.guard.as_ref().map(|_| generate!(span => if true));
        quote!(#pattern #guard => {})
    });
    let check = match is_on_cases {
        true => generate!(span => ::accel::__rt::Probe(#value).check_cases),
        false => generate!(span => ::accel::__rt::Probe(#value).check_elements),
    };
    generate!(span => #check(|__value| match __value { #(#arms)* });)
}

/// Removes the variables from a pattern. Unless `is_on_cases`, it also renames `NameExp` to `Name`.
struct BindingStripper {
    is_on_cases: bool,
}

impl VisitMut for BindingStripper {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        while let Pat::Ident(name) = pattern
            && is_variable(name)
        {
            *pattern = match name.subpat.take() {
                Some((_, inner)) => *inner,
                None => Pat::Verbatim(generate!(name.ident.span() => _)),
            };
        }
        visit_mut::visit_pat_mut(self, pattern);
    }

    fn visit_field_pat_mut(&mut self, field: &mut syn::FieldPat) {
        field.colon_token.get_or_insert_default();
        self.visit_pat_mut(&mut field.pat);
    }

    fn visit_path_mut(&mut self, path: &mut Path) {
        let twin = path.segments.iter_mut().rev().take(2).filter(|_| !self.is_on_cases).filter_map(
            |segment| {
                let name = segment.ident.to_string();
                let element = syn::parse_str::<Ident>(name.strip_suffix("Exp")?).ok()?;
                Some((segment, element))
            },
        );
        if let Some((segment, mut element)) = twin.last() {
            element.set_span(segment.ident.span());
            segment.ident = element;
        }
    }
}
