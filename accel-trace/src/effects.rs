//! Records assertions and `dbg!`s, which give no value that a result could depend on.
//!
//! Code that no result depends on is removed. So each open region has a *token*: a `bool` that depends
//! on all its effects so far, and is true unless one has failed. A branch or a loop passes the tokens of
//! its regions on as one more result, and a closure checks its token before it gives its results.

use accel_ir::error::{ErrorKind, Site};
use accel_ir::{Binary, Check, Fault, Message, Op, Part, Type, Unary};

use crate::scalar::{checked, op};
use crate::{Handle, Handles, arena, callers};

/// Makes the token of the innermost region depend on `token`.
pub(crate) fn require(token: Handle) {
    let earlier = arena::with(|arena| arena.token().take()).flatten();
    let both = earlier.map_or(token, |earlier| earlier.binary(Binary::And, token));
    arena::with(|arena| *arena.token() = Some(both));
}

/// The same values, which now depend on the effects of the innermost region.
pub(crate) fn after_effects(values: Handles) -> Handles {
    match arena::with(|arena| *arena.token()).flatten() {
        Some(token) => {
            // Nothing can fold a check away. The assertion itself fails first, and is reported.
            let fault = Fault::Other(ErrorKind::Assertion, "an assertion failed");
            checked(Check::new(fault, Site::here("scalar code")), token, &[], || values.clone())
        }
        None => values,
    }
}

/// The check of an assertion with this message.
pub fn assertion(site: Site, message: Vec<Part>) -> Check {
    Check::new(Fault::Assertion(Message::intern(message)), site)
}

/// Fails wherever this is reached. `words` are those of the values in `message`.
pub fn fail(site: Site, message: Vec<Part>, words: &[Handle]) {
    require(op(Type::Bool, Op::Fail(assertion(callers::noted(site), message)), words));
}

/// Has `message` printed, with some of the values that reach it.
pub fn sample(site: Site, message: Vec<Part>, words: &[Handle]) {
    let check = Check::new(Fault::Sample(Message::intern(message)), site);
    require(op(Type::Bool, Op::Fail(check), words).unary(Unary::Not));
}

/// The bits of some primitives as `i64`s. A `Complex<f64>` takes two.
pub fn words(values: &[Handle]) -> Handles {
    let word = |value: Handle| match value.ty() {
        ty if ty.is_inexact() => value.bitcast(ty.unsigned()).cast(Type::I64),
        _ => value.cast(Type::I64),
    };
    let parts = |&value: &Handle| match value.ty() {
        Type::C64 => [Unary::Re, Unary::Im].map(|part| value.unary(part))[..].into(),
        _ => Handles::from_elem(value, 1),
    };
    values.iter().flat_map(parts).map(word).collect()
}

/// The body of a function in the macros, while it is traced. Outside any closure, it takes the place
/// of one: its results depend on the effects so far, which end with the outermost body.
#[derive(Debug)]
pub struct Body(());

impl Body {
    /// Begins a body.
    pub fn open() -> Body {
        arena::with(|arena| arena.bodies += 1);
        Body(())
    }

    /// Whether the results of a body must be passed through [`results`](Self::results).
    pub fn has_loose_effects() -> bool {
        arena::with(|arena| arena.is_at_root() && arena.token().is_some()) == Some(true)
    }

    /// The same values, which now depend on the effects so far.
    pub fn results(values: Handles) -> Handles {
        after_effects(values)
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        arena::with(|arena| {
            arena.bodies -= 1;
            if arena.bodies == 0 && arena.is_at_root() {
                *arena.token() = None;
            }
        });
    }
}
