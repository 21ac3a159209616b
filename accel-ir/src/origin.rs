//! This module says where the user wrote each arithmetic operation, for the checks that `ACCEL_CHECK`
//! turns on.

use smallvec::SmallVec;

use crate::error::Site;
use crate::{Type, Value};

/// Which results of arithmetic are failures.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ArithmeticChecks {
    /// A NaN from operands with none.
    pub nan: bool,
    /// An infinity from operands with none.
    pub inf: bool,
    /// An integer that has wrapped.
    pub overflow: bool,
}

/// An operation of the user's, which may have become several in the IR.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The operation and its line.
    pub site: Site,
    /// The value that it gives.
    pub result: Value,
    /// What the user passed to it.
    pub operands: SmallVec<[Given; 2]>,
}

/// An operand of an [`Origin`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Given {
    /// A value of the code.
    Value(Value),
    /// A constant, by its bits.
    Const(Type, u64),
}
