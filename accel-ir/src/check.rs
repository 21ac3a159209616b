//! This module describes the run-time checks in scalar code, such as bounds checks, and turns a
//! failed check into an error message.

use super::{Message, Rule, SizeOp, Type};
use crate::error::{Error, ErrorKind, Site, in_slice, internal};
use crate::limits::MAX_USER_RANK;

/// The most operands that a failed check reports: an index, a shape and at least four slices.
pub const MAX_CHECK_OPERANDS: usize = 2 * MAX_USER_RANK + 4;

/// A check in scalar code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Check {
    /// The failure that the check detects.
    pub fault: Fault,
    /// The user's operation that the check belongs to.
    pub site: Site,
    /// How many operands come before those of the fault. They number the slices in which the check
    /// failed, outermost first. A negative number stands for all that reach the check.
    pub slices: u8,
}

/// A way for scalar code to fail. Operands are reported as `i64`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fault {
    /// Reports the index, then the shape.
    Index {
        /// The rank of the array.
        rank: u8,
        /// A bit for each coordinate that is a `u64`.
        unsigned: u8,
    },
    /// Reports a position in row-major order, which has this type, and the number of elements.
    Position(Type),
    /// Reports an index along one axis, which has this type, and the extent.
    Coordinate(Type),
    /// Reports the dividend, which has this type.
    DivideByZero(Type),
    /// Reports this many sizes, which depend on a slice and violate the rule.
    Rule(Rule, u8),
    /// Reports two sizes, which depend on a slice and for which the operation fails.
    Arithmetic(SizeOp),
    /// Reports up to three numbers, which replace `{0}`, `{1}` and `{2}` in the text.
    Other(ErrorKind, &'static str),
    /// Reports the words of the values in the message.
    Assertion(&'static Message),
    /// As `Assertion`, but is no failure: the first few reports are printed after the call. The
    /// operation of the site is the text of the expression.
    Sample(&'static Message),
}

impl Check {
    /// A check that names no slice.
    pub fn new(fault: Fault, site: Site) -> Check {
        Check { fault, site, slices: 0 }
    }

    /// Whether this stands for a `dbg!`.
    pub fn is_sample(&self) -> bool {
        matches!(self.fault, Fault::Sample(_))
    }

    /// The error for a failure with these operands. Extra operands are ignored.
    pub fn error(self, operands: &[i64; MAX_CHECK_OPERANDS]) -> Error {
        let mut own = *operands;
        own.rotate_left(self.slices.into());
        let slices = operands[..self.slices.into()].iter().rev();
        slices.fold(self.fault_error(&own), |error, &k| in_slice(error, (k >= 0).then_some(k)))
    }

    fn fault_error(self, operands: &[i64; MAX_CHECK_OPERANDS]) -> Error {
        let [first, second, ..] = *operands;
        let unfounded = || internal("a check of sizes failed although they are fine");
        let (kind, what) = match self.fault {
            Fault::Rule(rule, count) => {
                return rule
                    .check(&operands[..count.into()], self.site)
                    .err()
                    .unwrap_or_else(unfounded);
            }
            Fault::Arithmetic(op) => {
                return op.apply(first, second, self.site).err().unwrap_or_else(unfounded);
            }
            Fault::Index { rank, unsigned } => {
                let (index, shape) = operands[..2 * usize::from(rank)].split_at(rank.into());
                let ty =
                    |axis: usize| if unsigned >> axis & 1 == 1 { Type::U64 } else { Type::I64 };
                let index = Vec::from_iter((0..index.len()).map(|k| ty(k).int(index[k] as u64)));
                (ErrorKind::OutOfBounds, format!("index {index:?} is outside shape {shape:?}"))
            }
            Fault::Position(ty) => {
                let first = ty.int(first as u64);
                let what = format!("position {first} is outside an array of {second} elements");
                (ErrorKind::OutOfBounds, what)
            }
            Fault::Coordinate(ty) => {
                let first = ty.int(first as u64);
                (ErrorKind::OutOfBounds, format!("index {first} is outside extent {second}"))
            }
            Fault::DivideByZero(ty) => (
                ErrorKind::DivideByZero,
                format!("cannot divide {} by zero", ty.show(first as u64)),
            ),
            Fault::Assertion(message) | Fault::Sample(message) => {
                (ErrorKind::Assertion, message.text(operands))
            }
            Fault::Other(kind, text) => {
                let fill = |text: String, k| {
                    text.replace(&format!("{{{k}}}"), &i64::to_string(&operands[k]))
                };
                (kind, (0..3).fold(text.to_string(), fill))
            }
        };
        self.site.blame(kind, what)
    }
}
