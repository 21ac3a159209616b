//! Scalar control flow (`select`, `cond`, `while_` and `for_`), and the functions that lift
//! constants to expressions. Each closure is traced once, into a region of the IR.

use accel_trace::{Handles, scalar};

use crate::lang::elt::{assemble, flatten, handles};
use crate::lang::{Exp, Float, Int, IntoExp, Lift};

/// Makes every constant in `x` an expression.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(unit(lift(9.0f32).sqrt()))?.item()?, 3.0);
/// # Ok::<(), Error>(())
/// ```
pub fn lift<X: Lift>(x: X) -> X::Expr {
    assemble::<X>(&flatten(x))
}

/// A constant of a generic float type, for the left of an operator.
///
/// ```
/// use accel::*;
///
/// fn complement<T: Float>(p: Exp<T>) -> Exp<T> {
///     lit(1.0) - p
/// }
/// assert_eq!(run(unit(0.25f32).map(complement))?.item()?, 0.75);
/// # Ok::<(), Error>(())
/// ```
pub fn lit<T: Float>(x: f64) -> Exp<T> {
    Exp::from_operand(x)
}

/// `a` if `test` is true, else `b`. Both are evaluated, so either may fail; see [`cond`].
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(3).map(|i| select(i.eq(1), (i, true), (-1, false))))?.get([1])?, (1, true));
/// # Ok::<(), Error>(())
/// ```
pub fn select<A: Lift>(test: impl IntoExp<bool>, a: A, b: impl IntoExp<A::Elt>) -> A::Expr {
    let test = Exp::from_operand(test).handle;
    let pairs = flatten(a).into_iter().zip(handles(b));
    assemble::<A>(&pairs.map(|(a, b)| test.select(a, b)).collect::<Handles>())
}

/// `a()` if `test` is true, else `b()`. Only the chosen branch runs on the device, so the other
/// cannot fail.
///
/// Both closures are called once, while tracing. They are `Fn`, because assigning to a captured
/// variable there would happen whatever the test.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(3).map(|i| cond(i.ne(0), || 6 / i, || -1)))?.to_vec()?, [-1, 6, 3]);
/// # Ok::<(), Error>(())
/// ```
pub fn cond<A: Lift, B: IntoExp<A::Elt>>(
    test: impl IntoExp<bool>,
    a: impl Fn() -> A,
    b: impl Fn() -> B,
) -> A::Expr {
    let branch = |which| if which == 0 { flatten(a()) } else { handles(b()) };
    assemble::<A>(&scalar::choose(Exp::from_operand(test).handle, branch))
}

/// Applies `step` to a state for as long as `test` holds, and gives the first state that fails it.
/// The test comes first. All fields of the state change at once.
///
/// Both closures are called once, while tracing. A loop that never ends goes on, as it would in
/// Rust, until a check fails or its asynchronous call is cancelled.
///
/// ```
/// # use accel::*;
/// let collatz = |n: Exp<i64>| select((n % 2).eq(0), n / 2, 3 * n + 1);
/// let steps = unit(27).map(|n| while_(|(n, _)| n.ne(1), |(n, k)| (collatz(n), k + 1), (n, 0)).1);
/// assert_eq!(run(steps)?.item()?, 111);
/// # Ok::<(), Error>(())
/// ```
pub fn while_<S: Lift, C: IntoExp<bool>, R: IntoExp<S::Elt>>(
    test: impl Fn(S::Expr) -> C,
    step: impl Fn(S::Expr) -> R,
    init: S,
) -> S::Expr {
    let test = |state: &[_]| handles(test(assemble::<S>(state)))[0];
    let step = |state: &[_]| handles(step(assemble::<S>(state)));
    assemble::<S>(&scalar::repeat(&flatten(init), false, test, step))
}

/// Applies `step` to each of `start..end` in turn and a state, and gives the last state. An empty or
/// backward range gives `init`.
///
/// ```
/// # use accel::*;
/// let m = iota(6).reshape([2, 3]);
/// let horner = generate([2], |[i]| for_(0, m.extent(1), |j, sum| sum * 10 + m.at([i, j]), 0i64));
/// assert_eq!(run(horner)?.to_vec()?, [12, 345]);
/// # Ok::<(), Error>(())
/// ```
pub fn for_<I: Int, S: Lift, R: IntoExp<S::Elt>>(
    start: impl IntoExp<I>,
    end: impl Lift<Elt = I>,
    step: impl Fn(Exp<I>, S::Expr) -> R,
    init: S,
) -> S::Expr {
    let (start, end) = (Exp::<I>::from_operand(start), Exp::<I>::of(flatten(end)[0]));
    while_(|(i, _)| i.lt(end), |(i, state)| (i + I::ONE, step(i, state)), (start, init)).1
}

impl Exp<bool> {
    /// Rust's `&&`: `right` runs only if this is true. The operator `&` evaluates both sides.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(2).map(|i| i.ne(0).and(|| (6 / i).eq(6))))?.to_vec()?, [false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn and<R: IntoExp<bool>>(self, right: impl Fn() -> R) -> Self {
        cond(!self, || false, right)
    }

    /// Rust's `||`: `right` runs only if this is false. The operator `|` evaluates both sides.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(2).map(|i| i.eq(0).or(|| (6 / i).eq(0))))?.to_vec()?, [true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn or<R: IntoExp<bool>>(self, right: impl Fn() -> R) -> Self {
        cond(self, || true, right)
    }
}
