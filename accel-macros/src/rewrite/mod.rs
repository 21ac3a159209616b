//! `#[function]` and `exp!`: from Rust's control flow to calls that trace it.
//!
//! One walk rewrites the body. Code that runs conditionally on the device becomes a *region*: a
//! closure that takes the variables it assigns and gives them back. Since it is `Fn`, a mutation
//! that the walk did not see is a compile error.
//!
//! A `break`, `continue` or `return` stores its value, notes its number in the body's `Flow`, and
//! leaves the innermost region by a real `break`. What follows a statement that may have jumped is
//! itself a region, which runs only if nothing did. So every piece of source is traced once.
//!
//! The walk knows no types. Where the translation depends on one, as for `as`, the choice is left to
//! method lookup in `accel::__rt`. Most syntax is first reduced to simpler source, which is then
//! walked like the user's own.

mod block;
mod branch;
mod expr;
mod function;
mod jump;
mod literal;
mod loops;
mod operator;
mod order;
mod pattern;
mod scope;
mod syntax;
#[cfg(test)]
mod tests;

pub use function::{expand_exp, expand_function};
use proc_macro2::{Ident, Span};
use quote::format_ident;

/// The state of the walk.
struct Rewriter {
    scope: scope::Scope,
    /// What a jump from here can reach, innermost last.
    targets: Vec<jump::Target>,
    /// Whether control can get here from the start of the innermost region.
    is_reachable: bool,
    /// How many numbers have been given to names and jumps.
    serials: u32,
}

/// What becomes of the constants in the value of an expression.
#[derive(Clone, Copy, PartialEq)]
enum Finish {
    /// They stay.
    AsIs,
    /// They become expressions, and the value must be a scalar.
    Lift,
    /// They become expressions if the value is a scalar.
    LiftScalar,
    /// They become expressions if the context expects some.
    Fit,
}

impl Rewriter {
    fn new() -> Rewriter {
        Rewriter {
            scope: scope::Scope::default(),
            targets: Vec::new(),
            is_reachable: true,
            serials: 0,
        }
    }

    fn serial(&mut self) -> u32 {
        self.serials += 1;
        self.serials
    }

    /// A new name, which the user's code cannot see.
    fn fresh(&mut self, role: &str, span: Span) -> Ident {
        format_ident!("__{role}{}", self.serial(), span = syntax::ours(span))
    }
}
