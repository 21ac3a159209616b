//! Expands `#[function]` and `exp!`, which rewrite Rust's control flow into calls that trace it.
//!
//! A single walk rewrites the body. Code that runs conditionally on the device becomes a *region*:
//! a closure that takes the outer variables that it assigns, and returns their new values. The
//! region is said to *carry* those variables. The closure is `Fn`, so a mutation that the walk
//! missed is a compile error.
//!
//! A `break`, `continue` or `return` stores its value, records its number in the body's `Flow`, and
//! leaves the innermost region by a real `break`. The code after a statement that may jump is
//! itself a region, which runs only if no jump was taken. So every piece of source is traced
//! exactly once.
//!
//! The walk knows no types. Where the translation depends on a type, as it does for `as`, method
//! lookup in `accel::__rt` makes the choice. Most syntax is first desugared to simpler source,
//! which is then walked like the user's own.

mod assertion;
mod block;
mod branch;
mod expr;
mod format;
mod function;
mod jump;
mod literal;
mod loops;
mod operator;
mod order;
mod pattern;
mod scope;
mod subscript;
mod syntax;
#[cfg(test)]
mod tests;

pub use function::{expand_exp, expand_function};
use proc_macro2::{Ident, Span};
use quote::format_ident;

/// The state of the walk.
struct Rewriter {
    scope: scope::Scope,
    /// The constructs that a jump from here can target, innermost last.
    targets: Vec<jump::Target>,
    /// The names in the patterns of the enclosing loops that count on the device.
    counters: Vec<Ident>,
    /// Whether control can get here from the start of the innermost region.
    is_reachable: bool,
    /// The counter from which fresh names and jump numbers are taken.
    serials: u32,
}

/// Whether the constants in the value of an expression are lifted to `Exp`s.
#[derive(Clone, Copy, PartialEq)]
enum LiftMode {
    /// Constants stay as they are.
    AsIs,
    /// Constants are lifted, and the value must be a scalar.
    Lift,
    /// Constants are lifted if the value is a scalar.
    LiftScalar,
    /// Constants are lifted if the expected type calls for expressions.
    Fit,
}

impl Rewriter {
    fn new() -> Rewriter {
        Rewriter {
            scope: scope::Scope::default(),
            targets: Vec::new(),
            counters: Vec::new(),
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
        format_ident!("__{role}{}", self.serial(), span = syntax::generated_span(span))
    }
}
