//! Defines the values that can pass through a traced branch or loop, and the variables that hold
//! them.

use accel_core::lang::{Elt, Exp, IntoExp, Lift};
use accel_trace::effects::Body;
use accel_trace::{Handle, Handles, scalar};

/// A scalar in which every constant is already an expression.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot pass through a branch or a loop of scalar code",
    note = "only scalars can be their value, or change inside them or after a jump; to decide \
            while tracing, write `if host!(..)` or `#[unroll]`"
)]
pub trait Value: Copy + Lift<Expr = Self> + IntoExp<<Self as Lift>::Elt> {}

#[diagnostic::do_not_recommend]
impl<V: Copy + Lift<Expr = V> + IntoExp<V::Elt>> Value for V {}

/// The variables that a region assigns, as a list `(&mut a, (&mut b, ()))`.
pub trait Places {
    /// Their values, as a list `(a, (b, ()))`.
    type Values: Value;

    /// Reads them.
    fn get(&self) -> Self::Values;
    /// Assigns them.
    fn set(self, values: Self::Values);
}

impl Places for () {
    type Values = ();

    fn get(&self) {}
    fn set(self, (): ()) {}
}

impl<V: Value, Rest: Places> Places for (&mut V, Rest) {
    type Values = (V, Rest::Values);

    fn get(&self) -> Self::Values {
        (*self.0, self.1.get())
    }
    fn set(self, (first, rest): Self::Values) {
        *self.0 = first;
        self.1.set(rest);
    }
}

pub(super) fn flatten(value: impl Lift) -> Handles {
    let mut handles = Handles::new();
    value.__flatten(&mut handles);
    handles
}

pub(super) fn assemble<V: Value>(handles: &[Handle]) -> V {
    V::__assemble(&mut handles.iter())
}

/// The result of a function, which may be a scalar or not.
#[derive(Debug)]
pub struct Returned<X>(pub X);

impl<V: Value> Returned<V> {
    /// The result. Outside any closure, it then depends on the function's assertions.
    pub fn after_effects(self) -> V {
        Body::guard(|| flatten(self.0)).map_or(self.0, |handles| assemble(&handles))
    }
}

/// The method of [`Returned`] for a result that is no scalar.
pub trait ReturnOnHost<X> {
    /// The result.
    fn after_effects(self) -> X;
}

impl<X> ReturnOnHost<X> for Returned<X> {
    fn after_effects(self) -> X {
        self.0
    }
}

/// A placeholder for the value of a region that ended with a jump. All its bits are zero.
pub fn blank<V: Value>() -> V {
    let mut types = Vec::new();
    V::Elt::__types(&mut types);
    assemble(&types.into_iter().map(scalar::zero).collect::<Handles>())
}

/// The bits of a primitive, if they are known while tracing.
pub(super) fn known(primitive: impl Lift) -> Option<u64> {
    match flatten(primitive)[..] {
        [Handle::Const(_, bits)] => Some(bits),
        _ => None,
    }
}

/// Traces `branch(test)` as an `if` on the device. If `test` is a constant, only the branch that it
/// selects is traced. A test on the host can thus guard code on the host, such as an index into a
/// `Vec`.
pub(super) fn choose<V: Value>(test: Exp<bool>, mut branch: impl FnMut(bool) -> V) -> V {
    if let Some(bits) = known(test) {
        return branch(bits != 0);
    }
    let mut yields = [Handles::new(), Handles::new()];
    let mut results = scalar::choose(flatten(test)[0], |which| {
        yields[which] = flatten(branch(which == 0));
        yields[which].clone()
    });
    // A value that both branches yield was defined before them. Use it directly, so that a constant
    // stays a constant.
    for (result, (a, b)) in results.iter_mut().zip(yields[0].iter().zip(&yields[1])) {
        if a == b {
            *result = *a;
        }
    }
    assemble(&results)
}
