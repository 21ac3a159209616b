//! This module defines what the host computes between kernels: sizes, and the checks on them.

use super::{ArrayId, IdVec, SizeId};
use crate::error::{ErrorKind, Result, Site, internal};

/// The extents of an array or an index space, outermost first.
pub type Shape = Vec<SizeId>;

/// The value of each size during one run. A size may be negative until it is used as an extent.
pub type Sizes = IdVec<SizeId, i64>;

/// A statement that runs on the host.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum HostStmt {
    /// Defines a size.
    Size(SizeId, SizeDef),
    /// Stops the program with an error unless some sizes satisfy a rule.
    Require(Requirement),
}

/// How a size is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SizeDef {
    /// A constant. Kernels still take it as an argument.
    Const(i64),
    /// Arithmetic that fails rather than wrap.
    Binary(SizeOp, SizeId, SizeId, Site),
    /// The element of an `i64` array of rank 0.
    Read(ArrayId),
}

/// The arithmetic of sizes. Most are Rust's operation of the same name on `i64`. The wrapping ones
/// stand for scalar code that was moved to the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum SizeOp {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    DivCeil,
    Min,
    Max,
    WrappingAdd,
    WrappingSub,
    WrappingMul,
    /// 1 if the first size is at most the second, and otherwise 0.
    Le,
    /// The first size times the `f64` whose bits the second holds, rounded down.
    Scale,
    /// The square root of the product, rounded down, or 0 if that is negative.
    GeometricMean,
}

/// A rule, applied to some sizes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// What must hold.
    pub rule: Rule,
    /// The sizes that the rule applies to.
    pub operands: Vec<SizeId>,
    /// The user's operation that needs the rule to hold.
    pub site: Site,
}

/// A condition on a list of sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rule {
    /// The sizes are a valid shape: see [`element_count`].
    Shape,
    /// The first half equals the second.
    EqualShapes,
    /// The two sizes, which are numbers of slices, are equal.
    EqualSlices,
    /// Each half is the number of a slice and then the shape of its output. The shapes are equal.
    Stacks,
    /// The two halves are equal, except for the extents of this axis.
    EqualBeside(usize),
    /// The two halves are `[.., m, k]` and `[.., k, n]`.
    Product,
    /// The only size is at least this number. The text is the error message, in which the size
    /// replaces `{0}`.
    AtLeast(i64, &'static str),
    /// The first `rank` sizes and the remaining sizes are shapes with equally many elements.
    EqualCounts {
        /// The rank of the first shape.
        rank: usize,
    },
    /// The first `rank` sizes are a shape that NumPy's rule stretches to the remaining sizes.
    Broadcasts {
        /// The rank of the first shape, which is at most that of the second.
        rank: usize,
    },
    /// The sizes are `start`, `end` and `extent`, and `0 <= start <= end <= extent`.
    Range,
    /// The sizes are `index` and `extent`, and `0 <= index < extent`.
    Index,
    /// The sizes are a shape with no empty row to fold: if its first `kept` axes have points, so do
    /// the rest.
    NonEmpty {
        /// How many axes are not folded.
        kept: usize,
        /// By how many places the folded axis was moved to become the last.
        moved: usize,
    },
}

/// The number of elements of a shape, if no extent is negative and the extents that are not zero
/// multiply within `i64`. Then no product of some of the extents overflows either.
pub fn element_count(shape: &[i64]) -> Option<i64> {
    let product = shape.iter().try_fold(1i64, |product, &extent| {
        (extent >= 0).then(|| product.checked_mul(extent.max(1))).flatten()
    })?;
    Some(if shape.contains(&0) { 0 } else { product })
}

impl Sizes {
    /// The number of elements of a shape, saturating at `u64::MAX`.
    pub fn count(&self, shape: &[SizeId]) -> u64 {
        shape.iter().fold(1, |product, &size| product.saturating_mul(self[size] as u64))
    }
}

impl SizeOp {
    /// The name in printed programs.
    pub const fn name(self) -> &'static str {
        match self {
            SizeOp::Add => "+",
            SizeOp::Sub => "-",
            SizeOp::Mul => "*",
            SizeOp::Div => "/",
            SizeOp::Rem => "%",
            SizeOp::DivCeil => "div_ceil",
            SizeOp::Min => "min",
            SizeOp::Max => "max",
            SizeOp::WrappingAdd => "wrapping_add",
            SizeOp::WrappingSub => "wrapping_sub",
            SizeOp::WrappingMul => "wrapping_mul",
            SizeOp::Le => "<=",
            SizeOp::Scale => "scale",
            SizeOp::GeometricMean => "geometric_mean",
        }
    }

    /// The result for two sizes, or the error that blames `site`.
    pub fn apply(self, a: i64, b: i64, site: Site) -> Result<i64> {
        let result = match self {
            SizeOp::Div | SizeOp::Rem | SizeOp::DivCeil if b == 0 => {
                let what = format!("cannot divide the size {a} by zero");
                return Err(site.blame(ErrorKind::DivideByZero, what));
            }
            SizeOp::Add => a.checked_add(b),
            SizeOp::Sub => a.checked_sub(b),
            SizeOp::Mul => a.checked_mul(b),
            SizeOp::Div => a.checked_div(b),
            SizeOp::Rem => Some(a.wrapping_rem(b)),
            SizeOp::DivCeil => {
                a.checked_div(b).map(|whole| whole + i64::from(a % b != 0 && (a < 0) == (b < 0)))
            }
            SizeOp::Min => Some(a.min(b)),
            SizeOp::Max => Some(a.max(b)),
            SizeOp::WrappingAdd => Some(a.wrapping_add(b)),
            SizeOp::WrappingSub => Some(a.wrapping_sub(b)),
            SizeOp::WrappingMul => Some(a.wrapping_mul(b)),
            SizeOp::Le => Some((a <= b).into()),
            SizeOp::GeometricMean => Some((a as f64 * b as f64).sqrt() as i64),
            SizeOp::Scale => Some((a as f64 * f64::from_bits(b as u64)).floor() as i64),
        };
        result.ok_or_else(|| {
            site.blame(ErrorKind::Limit, format!("the size {a} {} {b} overflows", self.name()))
        })
    }
}

impl Rule {
    /// Fails with an error that blames `site` unless `sizes` satisfy the rule.
    pub fn check(self, sizes: &[i64], site: Site) -> Result<()> {
        self.violation(sizes).map_or(Ok(()), |(kind, what)| Err(site.blame(kind, what)))
    }

    /// The kind and the message of the error, if `sizes` violate the rule.
    fn violation(self, sizes: &[i64]) -> Option<(ErrorKind, String)> {
        match (self, sizes) {
            (Rule::Shape, shape) if shape.iter().any(|&extent| extent < 0) => {
                Some((ErrorKind::Shape, format!("shape {shape:?} has a negative extent")))
            }
            (Rule::Shape, shape) => element_count(shape)
                .is_none()
                .then(|| (ErrorKind::Limit, format!("shape {shape:?} has too many elements"))),
            (Rule::EqualShapes, _) => {
                let (a, b) = sizes.split_at(sizes.len() / 2);
                (a != b).then(|| (ErrorKind::Shape, format!("shapes {a:?} and {b:?} differ")))
            }
            (Rule::EqualSlices, &[a, b]) => {
                (a != b).then(|| (ErrorKind::Shape, format!("the arrays have {a} and {b} slices")))
            }
            (Rule::Stacks, _) => {
                let (a, b) = sizes.split_at(sizes.len() / 2);
                let ((i, a), (j, b)) = (a.split_first()?, b.split_first()?);
                (a != b).then(|| {
                    let what = format!("slice {i} gives shape {a:?} but slice {j} gives {b:?}");
                    (ErrorKind::Shape, what)
                })
            }
            (Rule::EqualBeside(axis), _) => {
                let (a, b) = sizes.split_at(sizes.len() / 2);
                (0..a.len()).any(|k| k != axis && a[k] != b[k]).then(|| {
                    (ErrorKind::Shape, format!("shapes {a:?} and {b:?} differ outside axis {axis}"))
                })
            }
            (Rule::Product, _) => {
                let (a, b) = sizes.split_at(sizes.len() / 2);
                let batch = a.len() - 2;
                (a[..batch] != b[..batch] || a[batch + 1] != b[batch]).then(|| {
                    (ErrorKind::Shape, format!("shapes {a:?} and {b:?} cannot be multiplied"))
                })
            }
            (Rule::AtLeast(least, text), &[size]) => {
                (size < least).then(|| (ErrorKind::Shape, text.replace("{0}", &size.to_string())))
            }
            (Rule::Broadcasts { rank }, _) => {
                let (a, b) = sizes.split_at(rank);
                a.iter().rev().zip(b.iter().rev()).any(|(a, b)| *a != 1 && a != b).then(|| {
                    (ErrorKind::Shape, format!("shape {a:?} cannot be broadcast to {b:?}"))
                })
            }
            (Rule::EqualCounts { rank }, _) => {
                let (a, b) = sizes.split_at(rank);
                (element_count(a) != element_count(b)).then(|| {
                    let what = format!("shapes {a:?} and {b:?} hold different numbers of elements");
                    (ErrorKind::Shape, what)
                })
            }
            (Rule::Range, &[start, end, extent]) => (start < 0 || end < start || extent < end)
                .then(|| {
                    let what = format!("range {start}..{end} does not fit extent {extent}");
                    (ErrorKind::OutOfBounds, what)
                }),
            (Rule::Index, &[index, extent]) => (index < 0 || extent <= index).then(|| {
                (ErrorKind::OutOfBounds, format!("index {index} is outside extent {extent}"))
            }),
            (Rule::NonEmpty { kept, moved }, shape) => {
                (!shape[..kept].contains(&0) && shape.contains(&0)).then(|| {
                    let mut own = shape.to_vec();
                    own[shape.len() - 1 - moved..].rotate_right(1);
                    (ErrorKind::Empty, format!("shape {own:?} leaves nothing to fold"))
                })
            }
            (Rule::AtLeast(..) | Rule::EqualSlices | Rule::Range | Rule::Index, _) => {
                Some((ErrorKind::Internal, internal("a rule lacks operands").to_string()))
            }
        }
    }
}

impl HostStmt {
    /// Runs the statement. `read` is the element of [its array](Self::array), if it has one.
    pub fn run(&self, sizes: &mut Sizes, read: i64) -> Result<()> {
        match self {
            HostStmt::Size(id, def) => {
                sizes[*id] = match *def {
                    SizeDef::Const(value) => value,
                    SizeDef::Binary(op, a, b, site) => op.apply(sizes[a], sizes[b], site)?,
                    SizeDef::Read(_) => read,
                };
                Ok(())
            }
            HostStmt::Require(Requirement { rule, operands, site }) => {
                let operands: smallvec::SmallVec<[i64; 12]> =
                    operands.iter().map(|&size| sizes[size]).collect();
                rule.check(&operands, *site)
            }
        }
    }

    /// The sizes that the statement uses.
    pub fn operands(&self) -> Vec<SizeId> {
        match self {
            HostStmt::Size(_, SizeDef::Binary(_, a, b, _)) => vec![*a, *b],
            HostStmt::Size(..) => Vec::new(),
            HostStmt::Require(requirement) => requirement.operands.clone(),
        }
    }

    /// The array that the statement reads, if any.
    pub fn array(&self) -> Option<ArrayId> {
        match self {
            HostStmt::Size(_, SizeDef::Read(array)) => Some(*array),
            _ => None,
        }
    }
}
