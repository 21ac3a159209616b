//! Defines [`ensure`], and builds the messages of the assertions in the macros.

use std::sync::Arc;

use accel_ir::error::Site;
use accel_ir::eval::Bits;
use accel_ir::{Formatter, MAX_MESSAGE_WORDS, Part, Type};
use accel_runtime::array::Host;
use accel_trace::{Handles, effects, scalar};

use crate::lang::elt::{assemble, flatten, types};
use crate::lang::host_array::element;
use crate::lang::{Elt, Exp, IntoExp, Lift};

/// Gives `value` if `test` is true. The check runs wherever `value` is needed. Inside the macros, Rust's
/// own `assert!` does the same, and can show values.
///
/// # Errors
/// `Assertion`, with `text` as it stands, if `test` is false.
///
/// ```
/// # use accel::*;
/// let root = |x: Exp<f32>| ensure(x.ge(0.0), "the area is negative", x.sqrt());
/// assert_eq!(run(unit(4.0).map(root))?.item()?, 2.0);
/// assert_eq!(run(unit(-4.0).map(root)).unwrap_err().kind(), ErrorKind::Assertion);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
#[must_use = "the check runs only if this value is needed"]
pub fn ensure<X: Lift>(test: impl IntoExp<bool>, text: &str, value: X) -> X::Expr {
    let check = effects::assertion(Site::here("ensure"), vec![Part::Text(text.to_string())]);
    let (test, value) = (Exp::from_operand(test).handle, flatten(value));
    assemble::<X>(&scalar::checked(check, test, &[], || value.clone()))
}

/// A message that is being written, with the words of the values in it.
#[derive(Debug, Default)]
pub struct Draft {
    parts: Vec<Part>,
    words: Handles,
}

impl Draft {
    /// Appends some text.
    pub fn text(&mut self, text: impl Into<String>) {
        self.parts.push(Part::Text(text.into()));
    }

    /// Appends a value of the device, which `show` turns into text. If the message has no room for its
    /// fields, it is shown as `_`.
    pub fn value<X: Lift>(&mut self, value: X, show: fn(X::Elt) -> String) {
        let words = effects::words(&flatten(value));
        if self.words.len() + words.len() > MAX_MESSAGE_WORDS {
            return self.text("_");
        }
        let (identity, show) = (show as usize, Arc::new(move |words: &[_]| show(decode(words))));
        self.parts.push(Part::Formatted(Formatter { words: words.len(), identity, show }));
        self.words.extend(words);
    }

    /// Fails with this message, wherever the code that is being traced is reached.
    #[track_caller]
    pub fn fail(self, operation: &'static str) {
        effects::fail(Site::here(operation), self.parts, &self.words);
    }

    /// Has this message printed as the value of `expression`.
    #[track_caller]
    pub fn sample(self, expression: &'static str) {
        effects::sample(Site::here(expression), self.parts, &self.words);
    }
}

/// The element that [`effects::words`] turned into these words.
fn decode<T: Elt>(words: &[i64]) -> T {
    let mut words = words.iter().map(|&word| Bits::from(word as u64));
    let columns = Vec::from_iter(types::<T>().into_iter().map(|ty| {
        let (mut column, count) = (Host::with_capacity(ty, 1), if ty == Type::C64 { 2 } else { 1 });
        column.push(words.by_ref().take(count).zip([0, 64]).map(|(word, at)| word << at).sum());
        column
    }));
    element(&Vec::from_iter(&columns), 0)
}
