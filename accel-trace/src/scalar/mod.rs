//! Records scalar operations, control flow and checks in the arena, without their Rust types.
//!
//! The typed language has already checked the operand types. Operations on halves and complex
//! numbers are expanded as they are recorded, by `half` and `complex`. A check is an ordinary `If`
//! whose other branch reports the failure.

pub mod complex;
mod half;
pub mod local;
mod origin;

use accel_ir::error::Site;
use accel_ir::eval::Bits;
use accel_ir::{Binary, Check, Fault, Op, Type, Unary};

use self::local::Layout;
use crate::arena::{EntryKind, OpenRegion, Target, peek, record, record_reads, stale};
use crate::{Handle, Handles, Ref, View, callers, effects, nested};

/// An `i64` constant.
pub const fn int(value: i64) -> Handle {
    Handle::Const(Type::I64, value as u64)
}

/// A `bool` constant.
pub const fn boolean(value: bool) -> Handle {
    Handle::Const(Type::Bool, value as u64)
}

/// The value of any scalar type whose bits are all zero.
pub const fn zero(ty: Type) -> Handle {
    Handle::Const(ty, 0)
}

/// A constant of any scalar type. A `Complex<f64>` with an imaginary part does not fit in a
/// constant handle, so it is recorded as an operation on its parts, and can go stale.
pub fn constant(ty: Type, bits: Bits) -> Handle {
    let part = |bits| Handle::Const(Type::F64, bits as u64);
    match u64::try_from(bits) {
        Ok(bits) => Handle::Const(ty, bits),
        Err(_) => part(bits).binary(Binary::Complex, part(bits >> 64)),
    }
}

/// Records any pure operation of the IR as it is. Unlike the methods of [`Handle`], this does not
/// expand operations on halves and complex numbers.
pub fn op(ty: Type, op: Op, args: &[Handle]) -> Handle {
    record(ty, EntryKind::Op(op, args.into()))
}

/// A size, as an `i64`.
pub fn size(size: &Ref) -> Handle {
    record_reads(&[(size.clone(), Type::I64)], EntryKind::Size)[0]
}

impl Handle {
    /// `op(self)`.
    pub fn unary(self, unary: Unary) -> Handle {
        match self.ty() {
            ty if ty.is_half() => half::unary(unary, self),
            ty if ty.is_complex() => complex::unary(unary, self),
            ty => op(unary.result(ty).unwrap_or(ty), Op::Unary(unary), &[self]),
        }
    }

    /// `self op other`, with no check.
    pub fn binary(self, binary: Binary, other: Handle) -> Handle {
        match self.ty() {
            ty if ty.is_half() => half::binary(binary, self, other),
            ty if ty.is_complex() => complex::binary(binary, self, other),
            ty => {
                op(binary.result(ty, other.ty()).unwrap_or(ty), Op::Binary(binary), &[self, other])
            }
        }
    }

    /// `self * a + b` for floats, rounded once.
    pub fn mul_add(self, a: Handle, b: Handle) -> Handle {
        match self.ty() {
            ty if ty.is_half() => half::mul_add(self, a, b),
            ty => op(ty, Op::MulAdd, &[self, a, b]),
        }
    }

    /// `self as ty`.
    pub fn cast(self, ty: Type) -> Handle {
        match self {
            _ if self.ty() == ty => self,
            _ if ty.is_complex() => complex::cast(self, ty),
            Handle::Const(from, bits) => Handle::Const(ty, accel_ir::eval::cast(from, ty, bits)),
            _ if self.ty().is_half() || ty.is_half() => half::cast(self, ty),
            Handle::Entry(..) => op(ty, Op::Cast, &[self]),
        }
    }

    /// An integer as a coordinate of an index. It becomes an `i64`, except that a `u64` stays as it
    /// is, since it might not fit.
    pub fn coordinate(self) -> Handle {
        if self.ty() == Type::U64 { self } else { self.cast(Type::I64) }
    }

    /// The same bits as another type of the same size.
    pub fn bitcast(self, ty: Type) -> Handle {
        if self.ty() == ty || self.ty().is_int() && ty.is_int() {
            return self.cast(ty);
        }
        op(ty, Op::Bitcast, &[self])
    }

    /// This value, with the derivative of `other`.
    pub fn with_slope_of(self, other: Handle) -> Handle {
        if self.ty().is_inexact() {
            op(self.ty(), Op::Binary(Binary::Slope), &[self, other])
        } else {
            self
        }
    }

    /// `a` if `self` is true, else `b`.
    pub fn select(self, a: Handle, b: Handle) -> Handle {
        op(a.ty(), Op::Select, &[self, a, b])
    }

    /// `self / divisor` or `self % divisor`. For integers, a zero divisor is reported.
    /// `finish` is applied to the result where it is computed.
    pub fn divide(
        self,
        (site, binary): (Site, Binary),
        divisor: Handle,
        finish: impl Fn(Handle) -> Handle,
    ) -> Handle {
        let ty = self.ty();
        if !ty.is_int() || matches!(divisor, Handle::Const(_, 1..)) {
            return finish(self.binary(binary, divisor));
        }
        let check = Check::new(Fault::DivideByZero(ty), site);
        let is_fine = divisor.binary(Binary::Ne, Handle::Const(ty, 0));
        let result = || Handles::from_slice(&[finish(self.binary(binary, divisor))]);
        checked(check, is_fine, &[self.cast(Type::I64)], result)[0]
    }
}

/// Records an `If` or a `While`, and returns its results, which have the types of `like`.
fn results(statement: EntryKind, like: &[Handle]) -> Handles {
    let source = record(Type::Bool, statement);
    (0..like.len()).map(|k| record(like[k].ty(), EntryKind::Result(source, k))).collect()
}

/// Runs `branch(0)` if `test` is true, else `branch(1)`. Both yield the same types.
pub fn choose(test: Handle, mut branch: impl FnMut(usize) -> Handles) -> Handles {
    let mut layout = None;
    let mut branches = [0, 1].map(|which| {
        OpenRegion::branch().trace(&[], |_| {
            let yields = branch(which);
            layout.get_or_insert_with(|| Layout::of(&yields)).pack(&yields)
        })
    });
    let has_effects = branches.iter().any(|branch| branch.token.is_some());
    for branch in branches.iter_mut().filter(|_| has_effects) {
        branch.yields.push(branch.token.unwrap_or(boolean(true)));
    }
    let like = branches[0].yields.clone();
    let results = match branches[0].array_work.or(branches[1].array_work) {
        Some(site) => nested::choice(site, test, &branches),
        None => results(EntryKind::If(test, Box::new(branches)), &like),
    };
    layout.unwrap_or_default().unpack(&without_token(results, has_effects))
}

/// Passes the last result on as a token, if the statement `has_effects`, and returns the others.
fn without_token(mut results: Handles, has_effects: bool) -> Handles {
    has_effects.then(|| results.pop()).flatten().into_iter().for_each(effects::require);
    results
}

/// Applies `step` to a state for as long as `test` holds. See [`While`](accel_ir::While).
pub fn repeat(
    init: &[Handle],
    is_bounded: bool,
    test: impl FnOnce(&[Handle]) -> Handle,
    step: impl FnOnce(&[Handle]) -> Handles,
) -> Handles {
    let layout = Layout::of(init);
    let mut init = layout.pack(init);
    let types: Vec<Type> = init.iter().map(|state| state.ty()).collect();
    let test = OpenRegion::branch().trace(&types, |now| {
        effects::after_effects(Handles::from_elem(test(&layout.unpack(now)), 1))
    });
    let step = OpenRegion::branch().trace(&types, |now| layout.pack(&step(&layout.unpack(now))));
    let mut regions = Box::new([test, step]);
    let has_effects = regions.iter().any(|region| region.token.is_some());
    if has_effects {
        init.push(boolean(true));
        regions.iter_mut().for_each(|region| region.add_param(Type::Bool));
        regions[1].yields.push(regions[1].token.unwrap_or(boolean(true)));
    }
    let results = match regions[0].array_work.or(regions[1].array_work) {
        Some(site) => nested::repetition(site, &init, &regions),
        None => results(EntryKind::While { init: init.clone(), regions, is_bounded }, &init),
    };
    layout.unpack(&without_token(results, has_effects))
}

/// Records a single handle that stands for `parts`. Its only use is to be passed to [`ungroup`].
pub fn group(parts: &[Handle]) -> Handle {
    record(Type::Bool, EntryKind::Group(parts.into()))
}

/// The parts of a group. If the group is stale, returns stale handles of the given `types`.
pub fn ungroup(group: Handle, types: impl FnOnce() -> Vec<Type>) -> Handles {
    let parts = peek(group, |entry| match entry {
        EntryKind::Group(parts) => Some(parts.clone()),
        _ => None,
    });
    parts.unwrap_or_else(|| types().into_iter().map(stale).collect())
}

/// Reads the column that `read` came from at another index, which is known to be in bounds.
pub fn read_same_column(read: Handle, index: &[Handle]) -> Handle {
    let column = peek(read, |entry| match entry {
        EntryKind::Read(Target::InClosure(column), _) => Some(column.clone()),
        _ => None,
    });
    column.map_or(stale(read.ty()), |column| self::read(&column, read.ty(), index))
}

/// Reads a column at an index that is known to be in bounds.
pub fn read(column: &Ref, ty: Type, index: &[Handle]) -> Handle {
    record_reads(&[(column.clone(), ty)], |column| EntryKind::Read(column, index.into()))[0]
}

/// Yields `value` if `is_fine`, and otherwise fails `check`, with `operands` for its message.
pub fn ensure(check: Check, is_fine: Handle, operands: &[Handle], value: Handle) -> Handle {
    checked(check, is_fine, operands, || Handles::from_elem(value, 1))[0]
}

/// Runs `body` if `is_fine`, and otherwise fails `check`, with `operands` for its message.
pub fn checked(
    check: Check,
    is_fine: Handle,
    operands: &[Handle],
    body: impl Fn() -> Handles,
) -> Handles {
    let (check, mut results) =
        (Check { site: callers::noted(check.site), ..check }, Handles::new());
    choose(is_fine, |which| {
        if which == 0 {
            results = body();
            return results.clone();
        }
        // Each result has its own `Fail`, so the check stays live whichever result is used.
        results.iter().map(|result| op(result.ty(), Op::Fail(check), operands)).collect()
    })
}

/// The bounds check for an index of [coordinates](Handle::coordinate), and that index as `i64`s. A
/// `u64` of 2^63 or more becomes negative, so it is still out of bounds.
pub fn index_check(site: Site, index: &[Handle]) -> (Check, Handles) {
    let bit = |(axis, at): (usize, &Handle)| u8::from(at.ty() == Type::U64) << axis;
    let unsigned = index.iter().enumerate().map(bit).sum();
    let fault = Fault::Index { rank: index.len() as u8, unsigned };
    (Check::new(fault, site), index.iter().map(|at| at.cast(Type::I64)).collect())
}

/// Whether `index` lies within `shape`.
pub fn in_bounds(index: &[Handle], shape: &[Handle]) -> Handle {
    let tests = index.iter().zip(shape).map(|(at, &extent)| at.binary(Binary::InBounds, extent));
    tests.reduce(|all, next| all.binary(Binary::And, next)).unwrap_or(boolean(true))
}

/// The position of `index` in row-major order.
pub fn position(index: &[Handle], shape: &[Handle]) -> Handle {
    let mut axes = index.iter().zip(shape);
    let first = axes.next().map_or(int(0), |(&at, _)| at);
    axes.fold(first, |outer, (&at, &extent)| {
        outer.binary(Binary::Mul, extent).binary(Binary::Add, at)
    })
}

/// The index at `position`, which must lie within `shape`.
pub fn index_at(mut position: Handle, shape: &[Handle]) -> Handles {
    let mut index = Handles::from_elem(position, shape.len());
    for (axis, &extent) in shape.iter().enumerate().skip(1).rev() {
        let quotient = position.cast(Type::U64).binary(Binary::Div, extent.cast(Type::U64));
        let quotient = quotient.cast(Type::I64);
        // Avoid `%`: index analysis can recombine this form into the original position.
        index[axis] = position.binary(Binary::Sub, quotient.binary(Binary::Mul, extent));
        (position, index[0]) = (quotient, quotient);
    }
    index
}

impl View {
    /// The extents, as scalars.
    pub fn extents(&self) -> Handles {
        self.shape.iter().map(size).collect()
    }

    /// The element at an index that is known to be in bounds.
    pub fn read(&self, index: &[Handle]) -> Handles {
        record_reads(&self.columns, |column| EntryKind::Read(column, index.into()))
    }

    /// The element at any index of [coordinates](Handle::coordinate). One that is out of bounds is
    /// reported.
    pub fn read_checked(&self, site: Site, index: &[Handle]) -> Handles {
        if index.is_empty() {
            return self.read(index);
        }
        let ((check, index), shape) = (index_check(site, index), self.extents());
        let operands = [&index[..], &shape].concat();
        checked(check, in_bounds(&index, &shape), &operands, || self.read(&index))
    }
}
