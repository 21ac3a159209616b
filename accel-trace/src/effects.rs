//! Records assertions and `dbg!`s, which give no value that a result could depend on.
//!
//! Code that no result depends on is removed. So each open region has a *token*: a `bool` that depends
//! on all its effects so far, and is true unless one has failed. A branch or a loop passes the tokens of
//! its regions on as one more result, and a closure checks its token before it gives its results.

use accel_ir::error::{ErrorKind, Site};
use accel_ir::{Binary, Check, Fault, Kind, Message, Op, Part, Type, Unary};

use crate::scalar::{checked, op};
use crate::{Handle, Handles, OpBuilder, View, arena, callers};

/// Makes the token of the innermost region depend on `token`.
pub(crate) fn require(token: Handle) {
    let earlier = arena::with(|arena| arena.token().take()).flatten();
    let both = earlier.map_or(token, |earlier| earlier.binary(Binary::And, token));
    arena::with(|arena| *arena.token() = Some(both));
}

/// The same values, which now depend on the effects of the innermost region.
pub(crate) fn after_effects(values: Handles) -> Handles {
    match arena::with(|arena| *arena.token()).flatten() {
        Some(token) => guarded(token, values),
        None => values,
    }
}

/// The same values, behind a check of a token, which no pass can fold away. The assertion itself fails
/// first, and is the one that is reported.
fn guarded(token: Handle, values: Handles) -> Handles {
    let fault = Fault::Other(ErrorKind::Assertion, "an assertion failed");
    checked(Check::new(fault, Site::here("scalar code")), token, &[], || values.clone())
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

/// Takes the token of the code outside any scalar closure, if that is the code being traced.
fn take_root_token() -> Option<Handle> {
    arena::with(|arena| arena.is_at_root().then(|| arena.token().take())).flatten().flatten()
}

/// Makes some arrays depend on the effects that are outside any scalar closure, and guard nothing yet.
/// This is applied to all that enters or leaves a run, or the closure of an `amap` or a loop.
pub fn guard_arrays<'a>(arrays: impl IntoIterator<Item = &'a mut View>) {
    let mut arrays = arrays.into_iter().peekable();
    let Some(token) = arrays.peek().and_then(|_| take_root_token()) else { return };
    let (site, stored) = (Site::here("an assertion"), Kind::Generate { barrier: true });
    let [passed] =
        OpBuilder::new(site).finish(stored, &[], [&[]], |_| Handles::from_elem(token, 1));
    for array in arrays {
        let element = |index: &[Handle]| guarded(passed.read(&[])[0], array.read(index));
        *array = OpBuilder::new(site).generate(&array.shape, element);
    }
}

/// The body of a function in the macros, while it is traced. Outside any closure, it keeps the effects
/// of its caller apart from its own, which its result may then take.
#[derive(Debug)]
pub struct Body(Option<Handle>);

impl Body {
    /// Begins a body.
    pub fn open() -> Body {
        Body(take_root_token())
    }

    /// The scalars of a result, which now depend on the body's effects. `None` if it has none to give.
    pub fn guard(result: impl FnOnce() -> Handles) -> Option<Handles> {
        let token = take_root_token()?;
        let result = Some(result()).filter(|own| !own.is_empty());
        if result.is_none() {
            require(token);
        }
        result.map(|own| guarded(token, own))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.0.into_iter().for_each(require);
    }
}
