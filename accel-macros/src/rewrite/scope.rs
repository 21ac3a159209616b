//! Tracks the variables in scope during the walk, and which of them each region assigns.
//!
//! A region's closure carries exactly those variables: it takes their values and returns the new
//! ones. The analysis is syntactic, so a method call counts as a write to its receiver unless the
//! method is known to be read-only.

use std::collections::BTreeSet;

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::{Error, Expr, Lifetime, Result, UnOp};

use super::Rewriter;
use super::subscript::Indexing;
use super::syntax::{generate, generated_span, nested_pairs, without_parens};

/// What a region can do with a variable from outside it.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The variable is not `mut`, so a region only reads it.
    Immutable,
    /// A region that assigns the variable carries it.
    Mutable,
    /// The variable is a `&mut`, and a region that writes through it carries the pointee.
    Reference,
    /// The variable holds a host value, which changes while tracing, so a region may only read it.
    Host,
    /// The variable was declared without a value. A region may only read it, since there may be no
    /// value to carry in.
    Deferred,
}

struct Variable {
    name: Ident,
    kind: Kind,
    indexing: Indexing,
}

/// A region that is being rewritten: a traced closure, or the body of a function or a labelled
/// block.
struct OpenRegion {
    label: Lifetime,
    /// Whether some generated `break` targets `label`.
    is_left: bool,
    is_traced: bool,
    /// How many variables were in scope at its start.
    outer: usize,
    writes: BTreeSet<usize>,
    jumps: BTreeSet<u32>,
}

/// A region that has been rewritten.
pub struct Region {
    /// An expression of type `Option`: the region's value, or `None` if tracing reached a jump.
    pub outcome: TokenStream,
    /// Whether every path through the region ends in a jump.
    pub diverges: bool,
    /// The variables from outside it that it assigns.
    pub writes: BTreeSet<usize>,
    /// The jumps that leave it.
    pub jumps: BTreeSet<u32>,
}

#[derive(Default)]
pub struct Scope {
    variables: Vec<Variable>,
    regions: Vec<OpenRegion>,
    /// How many assignments and possible writes the walk has seen so far.
    pub changes: usize,
    /// How many variables were in scope at the start of the innermost closure of the user's.
    pub captured: usize,
}

impl Scope {
    /// Brings a variable into scope, and gives its number.
    pub fn declare(&mut self, name: &Ident, kind: Kind) -> usize {
        self.variables.push(Variable { name: name.clone(), kind, indexing: Indexing::Either });
        self.variables.len() - 1
    }

    /// How many variables are in scope.
    pub fn size(&self) -> usize {
        self.variables.len()
    }

    /// Ends the scope of all but the first `size` variables.
    pub fn truncate(&mut self, size: usize) {
        self.variables.truncate(size);
    }

    /// How many regions are open.
    pub fn depth(&self) -> usize {
        self.regions.len()
    }

    pub fn find(&self, name: &Ident) -> Option<usize> {
        self.variables.iter().rposition(|variable| variable.name == *name)
    }

    /// Says what brackets mean for all but the first `size` variables.
    pub fn set_indexing(&mut self, size: usize, indexing: Indexing) {
        self.variables[size..].iter_mut().for_each(|variable| variable.indexing = indexing);
    }

    pub fn indexing(&self, name: &Ident) -> Indexing {
        self.find(name).map_or(Indexing::Either, |variable| self.variables[variable].indexing)
    }

    pub fn is_mutable(&self, name: &Ident) -> bool {
        self.find(name).is_some_and(|variable| self.variables[variable].kind == Kind::Mutable)
    }

    /// Notes that a variable changes here.
    pub fn write(&mut self, variable: usize) {
        self.changes += 1;
        for region in self.regions.iter_mut().filter(|region| variable < region.outer) {
            region.writes.insert(variable);
        }
    }

    /// Notes that `place` is assigned or borrowed mutably.
    pub fn assign(&mut self, place: &Expr) -> Result<()> {
        let Some((name, is_dereferenced)) = root(place) else { return Ok(()) };
        let found = self.find(name);
        let is_outside = |region: &OpenRegion| found.is_none_or(|variable| variable < region.outer);
        let is_conditional = self.regions.iter().any(|open| open.is_traced && is_outside(open));
        let refuse = |why: &str| match is_conditional {
            true => Err(Error::new(
                name.span(),
                format!("`{name}` cannot change in a branch, in a loop or after a jump: {why}"),
            )),
            false => Ok(()),
        };
        let Some(variable) = found else {
            return refuse("it is declared outside the macro; copy it with `let mut` inside");
        };
        match self.variables[variable].kind {
            Kind::Host => return refuse("it is a host value, which changes while tracing"),
            Kind::Deferred => return refuse("give it a first value where it is declared"),
            Kind::Immutable if is_dereferenced => self.variables[variable].kind = Kind::Reference,
            // rustc reports this.
            Kind::Immutable => return Ok(()),
            Kind::Mutable | Kind::Reference => {}
        }
        self.write(variable);
        Ok(())
    }

    /// Records that a callee may change `place`, if `place` lies in a variable of one of `kinds`.
    pub fn may_write(&mut self, place: &Expr, kinds: &[Kind]) {
        // Carrying a captured variable that may not even change would make the user's closure
        // `FnMut`.
        if let Some(variable) = root(place).and_then(|(name, _)| self.find(name))
            && variable >= self.captured
            && kinds.contains(&self.variables[variable].kind)
        {
            self.write(variable);
        }
    }

    /// Notes a jump out of all but `depth` regions.
    pub fn jump(&mut self, number: u32, depth: usize) {
        for region in &mut self.regions[depth..] {
            region.jumps.insert(number);
        }
    }

    /// The expression that stops tracing the innermost region.
    pub fn leave(&mut self, span: Span) -> TokenStream {
        let region = self.regions.last_mut().expect("every body is a region");
        region.is_left = true;
        let label = &region.label;
        generate!(span => break #label ::core::option::Option::None)
    }

    /// Mutable references to the carried variables, through which `Flow` reads and updates them.
    pub fn places(&self, span: Span, carried: &BTreeSet<usize>) -> TokenStream {
        let place = |&variable: &usize| match &self.variables[variable] {
            Variable { name, kind: Kind::Reference, .. } => generate!(span => &mut *#name),
            Variable { name, .. } => generate!(span => &mut #name),
        };
        nested_pairs(span, carried.iter().map(place))
    }

    /// The closure that traces a region. It takes `item`, if any, and the carried variables.
    pub fn closure(
        &self,
        span: Span,
        item: Option<&Ident>,
        carried: &BTreeSet<usize>,
        region: &Region,
    ) -> TokenStream {
        let (mut copies, mut references) = (Vec::new(), Vec::new());
        for &variable in carried {
            let Variable { name, kind, .. } = &self.variables[variable];
            if *kind == Kind::Reference {
                let copy = Ident::new(&format!("__pointee{variable}"), generated_span(span));
                references.push(generate!(span => #[allow(unused)] let #name = &mut #copy;));
                copies.push(copy);
            } else {
                copies.push(name.clone());
            }
        }
        let params = nested_pairs(span, copies.iter().map(|copy| generate!(span => mut #copy)));
        let (item, results, outcome) =
            (item.into_iter(), nested_pairs(span, &copies), &region.outcome);
        generate!(span => |#(#item,)* #[allow(unused_mut)] #params| {
            #(#references)*
            (#outcome, #results)
        })
    }
}

/// The variable that a place lies in, and whether a `*` leads to it.
pub fn root(place: &Expr) -> Option<(&Ident, bool)> {
    match without_parens(place) {
        Expr::Path(path) => path.path.get_ident().map(|name| (name, false)),
        Expr::Field(field) => root(&field.base),
        Expr::Index(index) if !matches!(without_parens(&index.index), Expr::Array(_)) => {
            root(&index.expr)
        }
        Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
            root(&unary.expr).map(|(name, _)| (name, true))
        }
        _ => None,
    }
}

impl Rewriter {
    /// Rewrites `body` as a region that is traced by a closure.
    pub(super) fn traced<T: ToTokens>(
        &mut self,
        span: Span,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Region> {
        Ok(self.region(span, true, body)?.0)
    }

    /// Rewrites `body` as a region. If no jump leaves the region, this also returns its plain code,
    /// without the `Option` around it.
    pub(super) fn region<T: ToTokens>(
        &mut self,
        span: Span,
        is_traced: bool,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Region, Option<T>)> {
        let label = Lifetime { apostrophe: generated_span(span), ident: self.fresh("l", span) };
        let (outer, writes, jumps) = (self.scope.size(), BTreeSet::new(), BTreeSet::new());
        self.scope.regions.push(OpenRegion {
            label,
            is_left: false,
            is_traced,
            outer,
            writes,
            jumps,
        });
        let was_reachable = std::mem::replace(&mut self.is_reachable, true);
        let code = body(self)?;
        let diverges = !std::mem::replace(&mut self.is_reachable, was_reachable);
        self.scope.truncate(outer);
        let OpenRegion { label, is_left, writes, jumps, .. } =
            self.scope.regions.pop().expect("it was opened above");

        let mut outcome = match diverges {
            true => generate!(span => { let _ = #code; ::core::option::Option::None }),
            false => generate!(span => ::core::option::Option::Some(#code)),
        };
        if is_left {
            outcome = generate!(span => {
                #[allow(unreachable_code)]
                let __outcome = #label: { #outcome };
                __outcome
            });
        }
        let plain = (!is_left && jumps.is_empty()).then_some(code);
        Ok((Region { outcome, diverges, writes, jumps }, plain))
    }

    /// Emits `call`, in which every path jumps, followed by a `break` out of the innermost region.
    pub(super) fn diverge(&mut self, span: Span, call: TokenStream) -> TokenStream {
        self.is_reachable = false;
        let leave = self.scope.leave(span);
        generate!(span => { let () = #call; #leave })
    }
}
