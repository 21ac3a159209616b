//! Lets an operation adapt to its device: it may choose between two versions of itself by sizes,
//! and work through a long vector in pieces that fit the device's memory.

use accel_ir::error::Site;
use accel_ir::{Binary, Capacity, Native, SizeOp, Type};
use accel_trace::{ControlKind, Ref, View, control, scalar};

use super::axes::concatenated;
use super::primitive::{Arithmetic, generate, store};

/// `first` if `size` is positive, and otherwise `second`. Only the chosen one is computed.
pub(super) fn guard(site: Site, size: &Ref, first: View, second: View) -> View {
    let blocks = [first, second].map(|version| [Vec::new(), vec![version]]);
    control(site, ControlKind::Guard(size.clone()), &[], &blocks).remove(0)
}

/// The bytes of an element.
pub(super) fn element_bytes(xs: &View) -> i64 {
    xs.types().iter().map(|ty| ty.bytes() as i64).sum()
}

/// The most elements that fit the device if each needs `bytes`. It is at least 1.
pub(super) fn piece_len(site: Site, bytes: i64) -> Ref {
    let sizes = Arithmetic(site);
    sizes.by(&sizes.by(&Ref::capacity(Capacity::Memory), SizeOp::Div, bytes.max(1)), SizeOp::Max, 1)
}

/// A range of the positions of a vector.
pub(super) struct Piece {
    site: Site,
    /// Its number among the pieces.
    pub number: Ref,
    pub start: Ref,
    len: Ref,
}

impl Piece {
    /// The same piece of a range that begins at `offset`.
    pub fn after(self, offset: &Ref) -> Piece {
        Piece { start: Arithmetic(self.site).of(&self.start, SizeOp::Add, offset), ..self }
    }

    /// The elements of `xs` in this piece.
    pub fn of(&self, xs: &View) -> View {
        generate(self.site, std::slice::from_ref(&self.len), |index| {
            xs.read(&[index[0].binary(Binary::Add, scalar::size(&self.start))])
        })
    }

    /// As [`of`](Self::of), but stored, so that reads at any index do not need all of `xs`.
    pub fn copy_of(&self, xs: &View) -> View {
        let own = self.of(xs);
        store(self.site, &own.shape, |index| own.read(index))
    }
}

/// One vector and then another, without a copy.
pub(super) fn appended(site: Site, first: &View, second: &View) -> View {
    let [a, b] = [(); 2].map(|()| View::parameter(site, 1, &first.types()));
    let fallback = vec![concatenated(site, 0, &a, &b)];
    let (kind, args) = (ControlKind::Foreign(Native::Append), [first.clone(), second.clone()]);
    control(site, kind, &args, &[[vec![a, b], fallback]]).remove(0)
}

/// Cuts `0..len` into pieces of at most `most` positions, and concatenates the vectors that `each`
/// makes of them.
pub(super) fn in_pieces(
    site: Site,
    len: &Ref,
    most: &Ref,
    each: impl FnOnce(Piece) -> View,
) -> View {
    let (sizes, counter) = (Arithmetic(site), View::parameter(site, 0, &[Type::I64]));
    let number = Ref::read_size(counter.columns[0].0.clone());
    let start = sizes.of(&number, SizeOp::Mul, most);
    let own = sizes.of(&sizes.of(len, SizeOp::Sub, &start), SizeOp::Min, most);
    let made = each(Piece { site, number, start, len: own });

    let (types, count) = (made.types(), sizes.of(len, SizeOp::DivCeil, most));
    let none =
        generate(site, &[Ref::constant(0)], |_| types.iter().copied().map(scalar::zero).collect());
    let so_far = View::parameter(site, 1, &types);
    let next = vec![appended(site, &so_far, &made)];
    control(site, ControlKind::For(count), &[none], &[[vec![counter, so_far], next]]).remove(0)
}
