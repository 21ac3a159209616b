//! Defines [`eval`], and the options with which the builders turn on the checks of `ACCEL_CHECK`.

use accel_ir::ArithmeticChecks;

use crate::{Interpreter, Lift, Result, generate};

/// Runs scalar code once, on the interpreter, and gives its value. This is how to test a scalar
/// function.
///
/// # Errors
/// Those of the code, such as a failed assertion.
///
/// ```
/// use accel::*;
///
/// let relu = |x: Exp<f32>| x.max(0.0);
/// assert_eq!(eval(|| relu(lift(-1.0)))?, 0.0);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn eval<X: Lift>(f: impl FnOnce() -> X) -> Result<X::Elt> {
    Interpreter.run(generate([0usize; 0], |_| f()))?.item()
}

/// The checks that a builder was told to make or to leave out.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ChosenChecks {
    pub nan: Option<bool>,
    pub inf: Option<bool>,
    pub overflow: Option<bool>,
}

impl ChosenChecks {
    pub fn or(self, given: ArithmeticChecks) -> ArithmeticChecks {
        ArithmeticChecks {
            nan: self.nan.unwrap_or(given.nan),
            inf: self.inf.unwrap_or(given.inf),
            overflow: self.overflow.unwrap_or(given.overflow),
        }
    }
}

/// The methods of a builder that has a field `checks`.
macro_rules! check_options {
    ($Backend:ident) => {
        /// Whether an operation that makes a NaN from operands with none is an
        /// [`Assertion`](crate::ErrorKind::Assertion), in place of `ACCEL_CHECK=nan`.
        ///
        /// ```
        /// # use accel::*;
        #[doc = concat!("if let Ok(checked) = ", stringify!($Backend), "::builder().check_nan(true).build() {")]
        ///     let error = checked.run(unit(-1.0f32).sqrt()).unwrap_err();
        ///     assert!(error.to_string().starts_with("the result is NaN for -1.0 in sqrt"));
        /// }
        /// ```
        pub fn check_nan(mut self, is_checked: bool) -> Self {
            self.checks.nan = Some(is_checked);
            self
        }

        /// As [`check_nan`](Self::check_nan), for infinities, in place of `ACCEL_CHECK=inf`.
        pub fn check_inf(mut self, is_checked: bool) -> Self {
            self.checks.inf = Some(is_checked);
            self
        }

        /// As [`check_nan`](Self::check_nan), for integers that wrap, in place of
        /// `ACCEL_CHECK=overflow`.
        pub fn check_overflow(mut self, is_checked: bool) -> Self {
            self.checks.overflow = Some(is_checked);
            self
        }
    };
}
pub(crate) use check_options;
