//! The joins of two vectors of keys.
//!
//! The right side is sorted, each left key looks up its range of equal keys there, and the ranges
//! are expanded into pairs. That spreads the work evenly, however often a key occurs. The left side
//! streams through in pieces. If the right side does not fit the device either, both are sorted,
//! so that each piece of the left side needs only a range of the right side.

use accel_ir::error::Site;
use accel_ir::{Binary, SizeOp, Type};
use accel_trace::scalar::{self, boolean, int};
use accel_trace::{Function, Handle, Handles, Ref, View};

use super::filter::{compact, differs};
use super::order::{SortKey, key_columns};
use super::pieces::{appended, element_bytes, guard, in_pieces, piece_len};
use super::primitive::{
    Arithmetic, ScatterEntry, Side, by, either, generate, one, plus, scan, scatter, store,
};
use super::search::{SearchTree, search};
use super::segments::Offsets;
use super::sort::with_indices;
use crate::lang::{Acc, Dim1, IntoAcc};

/// Each side may take this fraction of the device's memory, which leaves room for sorting it, for
/// the ranges and for the pairs.
const MEMORY_SHARE: i64 = 12;
/// The right index of a left key that has no partner.
const UNMATCHED: i64 = -1;

/// A join of two *sides*, each a vector of the fields of a key and then its index.
struct Join {
    site: Site,
    keys: usize,
    keeps_unmatched: bool,
}

impl Join {
    fn keys_of(&self, side: &View) -> View {
        side.with(&side.columns[..self.keys])
    }

    /// The pairs of indices, in the order of `left`. `right` is sorted, and `tree` holds its keys.
    fn pairs(&self, left: &View, right: &View, tree: &SearchTree, keeps_unmatched: bool) -> View {
        let site = self.site;
        let ranges = generate(site, &left.shape, |index| {
            let [start, end] = tree.count([Binary::Lt, Binary::Le], &left.read(index)[..self.keys]);
            let count = end.binary(Binary::Sub, start);
            let start = count.binary(Binary::Eq, int(0)).select(int(UNMATCHED), start);
            Handles::from_slice(&[start, count.binary(Binary::Max, int(keeps_unmatched.into()))])
        });
        let offsets = Offsets::of_lengths(site, &ranges.with(&ranges.columns[1..]));
        let total = offsets.end(site);
        let locator = offsets.locator(site, &total);
        generate(site, std::slice::from_ref(&total), |index| {
            let source = locator.segment(index[0]);
            let (start, k) =
                (ranges.read(&[source])[0], index[0].binary(Binary::Sub, offsets.at(source)));
            let partner = || one(right.read(&[start.binary(Binary::Add, k)])[self.keys]);
            let j = either(start.binary(Binary::Ne, int(UNMATCHED)), partner, || one(start));
            Handles::from_slice(&[left.read(&[source])[self.keys], j[0]])
        })
    }

    /// The join of sides of which `right` is sorted and fits the device.
    fn streamed(&self, left: &View, right: &View, room: &Ref) -> View {
        let tree = SearchTree::new(self.site, &self.keys_of(right), &left.shape[0]);
        in_pieces(self.site, &left.shape[0], room, |piece| {
            self.pairs(&piece.of(left), right, &tree, self.keeps_unmatched)
        })
    }

    /// For each of the sorted `bounds`, how many of `keys` it exceeds if `op` is `Le`, and how many
    /// it is not below if `op` is `Lt`.
    fn ranks(&self, op: Binary, bounds: &View, keys: &View) -> View {
        let site = self.site;
        let (places, add) = (
            search(site, op, bounds, keys),
            Function::new(site, &[Type::I64; 2], |both| by(Binary::Add)(both, &both[1..])),
        );
        let zeros = generate(site, &bounds.shape, |_| one(int(0)));
        let counts = scatter(site, &keys.shape, &zeros, Some(&add), |at| {
            let index = places.read(at);
            let is_wanted = index[0].binary(Binary::Lt, bounds.extents()[0]);
            ScatterEntry { is_wanted, index, value: one(int(1)) }
        });
        scan(site, &counts, 0, Side::Left, by(Binary::Add)).inclusive
    }

    /// The join of sides of any length, of which `right` is sorted.
    fn merged(&self, left: &View, right: &View, room: &Ref) -> View {
        let (site, sizes, len) = (self.site, Arithmetic(self.site), &left.shape[0]);
        let sorted = left.sorted(site, self.keys, None);
        // The range of the right side from the first key of each left piece to its last.
        let [starts, ends] = [(0, Binary::Le), (1, Binary::Lt)].map(|(is_last, op)| {
            let bounds = store(site, &[sizes.of(len, SizeOp::DivCeil, room)], |index| {
                let edge = plus(index[0], is_last).binary(Binary::Mul, scalar::size(room));
                let at = plus(edge.binary(Binary::Min, scalar::size(len)), -is_last);
                self.keys_of(&sorted).read(&[at])
            });
            self.ranks(op, &bounds, &self.keys_of(right))
        });
        let pairs = in_pieces(site, len, room, |piece| {
            let [start, end] = [&starts, &ends].map(|ends| {
                let own = generate(site, &[], |_| ends.read(&[scalar::size(&piece.number)]));
                Ref::read_size(own.columns[0].0.clone())
            });
            let left = piece.copy_of(&sorted);
            in_pieces(site, &sizes.of(&end, SizeOp::Sub, &start), room, |partners| {
                let right = partners.after(&start).copy_of(right);
                let tree = SearchTree::new(site, &self.keys_of(&right), &left.shape[0]);
                self.pairs(&left, &right, &tree, false)
            })
        });
        if !self.keeps_unmatched {
            return pairs.sorted(site, 1, None);
        }
        // Each left index gets a pair without a partner, which stays only if no other follows it.
        let lone = generate(site, &left.shape, |at| Handles::from_slice(&[at[0], int(UNMATCHED)]));
        let all = appended(site, &lone, &pairs).sorted(site, 1, None);
        let is_kept = generate(site, &all.shape, |index| {
            let is_matched = all.read(index)[1].binary(Binary::Ne, int(UNMATCHED));
            let last = plus(all.extents()[0], -1);
            let is_alone = || one(differs(&all.with(&all.columns[..1]), index[0], 1, last));
            either(is_matched, || one(boolean(true)), is_alone)
        });
        compact(site, &is_kept, &all)
    }

    fn run<K: SortKey>(site: Site, keeps_unmatched: bool, sides: [&View; 2]) -> View {
        let join = Join { site, keys: K::__FIELDS, keeps_unmatched };
        let [left, right] = sides.map(|keys| with_indices(site, &key_columns::<K>(site, keys)));
        let room = piece_len(site, MEMORY_SHARE * element_bytes(&left));
        let fits = Arithmetic(site).of(&right.shape[0], SizeOp::Le, &room);
        let right = right.sorted(site, join.keys, None);
        let again = left.with_fresh_producers();
        guard(site, &fits, join.streamed(&left, &right, &room), join.merged(&again, &right, &room))
    }
}

/// Every pair of indices `(i, j)` for which `left[i]` equals `right[j]`, ordered by `i` and then by
/// `j`. Equality is that of [`SortKey`]: NaNs are equal, and so are -0 and 0. Unlike SQL's
/// `NULL`, a `None` matches a `None`.
///
/// It sorts `right`, so the shorter side should go there.
///
/// # Errors
/// `OutOfMemory` if there are too many pairs to hold.
///
/// ```
/// # use accel::*;
/// let (i, j) = run(join(Vector::from(vec![7, 8, 9]), Vector::from(vec![9, 7, 7])))?;
/// assert_eq!((i.to_vec()?, j.to_vec()?), (vec![0, 0, 2], vec![1, 2, 0]));
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn join<K: SortKey>(
    left: impl IntoAcc<K, Dim1>,
    right: impl IntoAcc<K, Dim1>,
) -> (Acc<i64, Dim1>, Acc<i64, Dim1>) {
    let pairs = Join::run::<K>(Site::here("join"), false, [&left.__view(), &right.__view()]);
    (Acc::of(pairs.with(&pairs.columns[..1])), Acc::of(pairs.with(&pairs.columns[1..])))
}

/// As [`join`], but an `i` that has no partner appears once, with `None`.
///
/// # Errors
/// `OutOfMemory` if there are too many pairs to hold.
///
/// ```
/// # use accel::*;
/// let (i, j) = run(left_join(Vector::from(vec![7, 8]), Vector::from(vec![7, 7])))?;
/// assert_eq!((i.to_vec()?, j.to_vec()?), (vec![0, 0, 1], vec![Some(0), Some(1), None]));
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn left_join<K: SortKey>(
    left: impl IntoAcc<K, Dim1>,
    right: impl IntoAcc<K, Dim1>,
) -> (Acc<i64, Dim1>, Acc<Option<i64>, Dim1>) {
    let site = Site::here("left_join");
    let pairs = Join::run::<K>(site, true, [&left.__view(), &right.__view()]);
    let is_some = |j: Handle| one(j.binary(Binary::Ne, int(UNMATCHED)));
    let tags = generate(site, &pairs.shape, |index| is_some(pairs.read(index)[1]));
    let partners = pairs.with(&[&tags.columns[..], &pairs.columns[1..]].concat());
    (Acc::of(pairs.with(&pairs.columns[..1])), Acc::of(partners))
}

impl<K: SortKey> Acc<K, Dim1> {
    /// The method form of [`join`], with this vector on the left.
    #[track_caller]
    pub fn join(&self, right: impl IntoAcc<K, Dim1>) -> (Acc<i64, Dim1>, Acc<i64, Dim1>) {
        join(self, right)
    }

    /// The method form of [`left_join`], with this vector on the left.
    #[track_caller]
    pub fn left_join(
        &self,
        right: impl IntoAcc<K, Dim1>,
    ) -> (Acc<i64, Dim1>, Acc<Option<i64>, Dim1>) {
        left_join(self, right)
    }
}
