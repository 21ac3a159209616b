//! Searches in a sorted vector.
//!
//! A binary search of a long vector misses the cache at almost every step. So for many queries the
//! call first builds a tree of two levels, which leads each query to a block of a few neighbours.
//! The root holds [`SPLITTERS`] evenly spaced keys, and stays in the first cache. Between two of
//! those the keys are taken to be spread evenly, so the second level is a directory that a query
//! indexes directly. Keys that are spread otherwise only make some blocks longer.

use accel_ir::error::Site;
use accel_ir::{Binary, Capacity, SizeOp, Type, Unary};
use accel_macros::also_method;
use accel_trace::scalar::{self, int};
use accel_trace::{Handle, Handles, Ref, View};

use super::order::{SortKey, compare, key_columns, leading_bits};
use super::primitive::{Arithmetic, either, generate, one, partition_point, plus, store};
use crate::lang::acc::count;
use crate::lang::{Acc, Dim, Dim1, Elt, IntoAcc};

/// The keys in the root of the tree, the least and the greatest included.
const SPLITTERS: i64 = 256;
/// The fewest and the most keys for each entry of the directory.
const KEYS_PER_ENTRY: [i64; 2] = [2, 8];
/// Within those limits, the directory stays in the last cache by having at most this many times
/// [`Capacity::Large`] entries, and repays its building by having this many queries for each.
const CACHED_ENTRIES: i64 = 32;
const QUERIES_PER_ENTRY: i64 = 8;
/// The keys that one step of a search compares, if they are single numbers of 4 or 8 bytes. They
/// then share a sector of memory.
const NODE_KEYS: i64 = 4;
/// A tree is built only if there are at most this many keys for each query.
const MAX_KEYS_PER_QUERY: i64 = 16;

/// A sorted vector of [keys](key_columns), prepared for searching.
pub(super) struct SearchTree {
    sorted: View,
    /// For each splitter, its [leading bits](leading_bits), and the logarithm of the range of those
    /// that one directory entry covers. It is empty if no tree is worthwhile.
    root: View,
    /// For each entry, the position of the first key that does not lie before its range. That takes
    /// the high bits of a `u32`. The low bits hold the distance to the next position, and are all
    /// set if they cannot, or if the block is a *run* of one key that is longer than a node.
    directory: View,
    /// The number of entries for each splitter.
    entries: Ref,
}

impl SearchTree {
    /// Prepares for this number of `queries`.
    pub fn new(site: Site, sorted: &View, queries: &Ref) -> SearchTree {
        let (sizes, len) = (Arithmetic(site), &sorted.shape[0]);
        let conditions = [
            sizes.of(
                &Ref::capacity(Capacity::Large),
                SizeOp::Le,
                &sizes.of(len, SizeOp::Min, queries),
            ),
            sizes.of(&sizes.by(len, SizeOp::Div, MAX_KEYS_PER_QUERY), SizeOp::Le, queries),
            sizes.by(len, SizeOp::Le, u32::MAX.into()),
        ];
        let if_built = |extent: Ref| {
            [conditions.iter().fold(extent, |extent, holds| sizes.of(&extent, SizeOp::Mul, holds))]
        };
        let [finest, coarsest] = KEYS_PER_ENTRY.map(|keys| sizes.by(len, SizeOp::DivCeil, keys));
        let cached = sizes.by(&Ref::capacity(Capacity::Large), SizeOp::Mul, CACHED_ENTRIES);
        let repaid = sizes.by(queries, SizeOp::Div, QUERIES_PER_ENTRY);
        let wanted = sizes.of(&sizes.of(&finest, SizeOp::Min, &cached), SizeOp::Min, &repaid);
        let entries =
            sizes.by(&sizes.of(&wanted, SizeOp::Max, &coarsest), SizeOp::DivCeil, SPLITTERS);
        let bits_at = |at: Handle| leading_bits(&sorted.read(&[at]));

        let position_of = |splitter: Handle| {
            let scaled = splitter.binary(Binary::Mul, plus(scalar::size(len), -1));
            scaled
                .cast(Type::U64)
                .binary(Binary::Div, int(SPLITTERS - 1).cast(Type::U64))
                .cast(Type::I64)
        };

        let root = store(site, &if_built(Ref::constant(SPLITTERS)), |index| {
            let [low, high] = [index[0], next_splitter(index[0])].map(|k| bits_at(position_of(k)));
            let width = bit_length(high.binary(Binary::Sub, low));
            let indexed = plus(bit_length(scalar::size(&entries)), -1);
            let shift = width.binary(Binary::Sub, indexed).binary(Binary::Max, int(0));
            Handles::from_slice(&[low, shift.cast(Type::U32)])
        });
        let all = sizes.by(&sizes.by(&entries, SizeOp::Mul, SPLITTERS - 1), SizeOp::Add, 2);
        let starts = store(site, &if_built(all.clone()), |index| {
            let place = scalar::index_at(index[0], &[int(SPLITTERS), scalar::size(&entries)]);
            let splitter = place[0].binary(Binary::Min, int(SPLITTERS - 1));
            let (own, high) = (root.read(&[splitter]), root.read(&[next_splitter(splitter)])[0]);
            let (entry, span) = (place[1].cast(high.ty()), high.binary(Binary::Sub, own[0]));
            let start = own[0].binary(Binary::Add, entry.binary(Binary::Shl, own[1]));
            let start =
                entry.binary(Binary::Le, span.binary(Binary::Shr, own[1])).select(start, high);
            let (len, is_before) = (scalar::size(len), |at| bits_at(at).binary(Binary::Lt, start));
            let is_end = plus(index[0], 1).binary(Binary::Eq, scalar::size(&all));
            // Keys that equal the splitter may also lie before it.
            let least = start.binary(Binary::Eq, own[0]).select(int(0), position_of(splitter));
            let first = partition_point(least, position_of(next_splitter(splitter)), is_before);
            one(is_end.select(len, first).cast(Type::U32))
        });
        let directory = store(site, &starts.shape, |index| {
            let next = plus(index[0], 1).binary(Binary::Clamp, starts.extents()[0]);
            let ([start, end], [shift, mask]) =
                ([index[0], next].map(|at| starts.read(&[at])[0]), spare_bits(sorted));
            let distance = end.binary(Binary::Sub, start);
            // If the keys are not sorted, a block may end before it starts.
            let [first, last] = [start.cast(Type::I64), plus(end.cast(Type::I64), -1)];
            let is_long = plus(first, NODE_KEYS).binary(Binary::Le, last);
            let are_equal = || one(bits_at(first).binary(Binary::Eq, bits_at(last)));
            let is_run = either(is_long, are_equal, || one(is_long))[0];
            let distance = is_run.select(mask, distance.binary(Binary::Min, mask));
            one(start.binary(Binary::Shl, shift).binary(Binary::Or, distance))
        });
        SearchTree { sorted: sorted.clone(), root, directory, entries }
    }

    /// The start and the end of a block that has every key equal to `key`. All keys before the
    /// block are less than `key`, and all keys after it are greater. Then follows whether the block
    /// is likely to be a run.
    fn block(&self, key: &[Handle]) -> Handles {
        let descend = || {
            let (bits, mut splitter) = (leading_bits(key), scalar::zero(Type::U32));
            for level in (0..SPLITTERS.ilog2()).rev() {
                let probe = splitter.binary(Binary::Or, Handle::Const(Type::U32, 1 << level));
                let is_reached =
                    self.root.read(&[probe.cast(Type::I64)])[0].binary(Binary::Le, bits);
                splitter = is_reached.select(probe, splitter);
            }
            let (own, entries) =
                (self.root.read(&[splitter.cast(Type::I64)]), scalar::size(&self.entries));
            let distance = bits.binary(Binary::Max, own[0]).binary(Binary::Sub, own[0]);
            let last = plus(entries, -1).cast(bits.ty());
            let within = distance.binary(Binary::Shr, own[1]).binary(Binary::Min, last);
            let entry = scalar::position(
                &[splitter.cast(Type::I64), within.cast(Type::I64)],
                &[int(SPLITTERS), entries],
            );
            let entry = entry.binary(Binary::Min, entries.binary(Binary::Mul, int(SPLITTERS - 1)));
            let ([shift, mask], own) = (spare_bits(&self.sorted), self.directory.read(&[entry])[0]);
            let (start, distance) = (own.binary(Binary::Shr, shift), own.binary(Binary::And, mask));
            let next = || one(self.directory.read(&[plus(entry, 1)])[0].binary(Binary::Shr, shift));
            let is_run = distance.binary(Binary::Eq, mask);
            let end = either(is_run, next, || one(start.binary(Binary::Add, distance)));
            Handles::from_slice(&[start.cast(Type::I64), end[0].cast(Type::I64), is_run])
        };
        let is_built = int(0).binary(Binary::Lt, self.root.extents()[0]);
        either(is_built, descend, || {
            Handles::from_slice(&[int(0), self.sorted.extents()[0], is_built])
        })
    }

    /// For each of `ops`, how many of the sorted keys `s` satisfy `s op key`. `Lt` must come before
    /// `Le`.
    pub fn count<const N: usize>(&self, ops: [Binary; N], key: &[Handle]) -> [Handle; N] {
        let mut block = self.block(key);
        ops.map(|op| {
            let is_before = |at| compare(op, &self.sorted.read(&[at]), key);
            if matches!(self.sorted.columns[..], [(_, ty)] if ty.bytes() >= 4) {
                let whole = self.sorted.extents()[0].binary(Binary::And, int(-NODE_KEYS));
                let whole = whole.binary(Binary::Min, block[1]);
                // A search for the key of a run ends at one of the run's edges.
                let edge = if op == Binary::Lt { block[0] } else { plus(whole, -1) };
                let probe = block[2].select(edge, middle(block[0], whole));
                let found = search_nodes(NODE_KEYS, [block[0], whole, probe], is_before);
                // Only the few keys after the last whole node can be left to search.
                let end = found.binary(Binary::Lt, whole).select(found, block[1]);
                block[0] = partition_point(found, end, is_before);
                return block[0];
            }
            block[0] = partition_point(block[0], block[1], is_before);
            block[0]
        })
    }
}

/// As [`partition_point`], but each step reads an aligned node of `width` neighbours, in vectors.
/// Every node that meets the range must exist. The first step reads the node of `probe`.
fn search_nodes(
    width: i64,
    [start, end, probe]: [Handle; 3],
    is_before: impl Fn(Handle) -> Handle,
) -> Handle {
    use Binary::{Add, Eq, Lt, Max, Min, Mul, Shr};
    let narrow = |range: &[Handle]| {
        let node = range[2].binary(Shr, Handle::Const(Type::U32, width.ilog2().into()));
        let first = node.binary(Mul, int(width));
        let flags = (0..width).map(|k| is_before(plus(first, k)).cast(Type::U32));
        let count =
            flags.fold(scalar::zero(Type::U32), |all, flag| all.binary(Add, flag)).cast(Type::I64);
        let edge = first.binary(Add, count).binary(Max, range[0]).binary(Min, range[1]);
        let [is_none, is_all] = [0, width].map(|extreme| count.binary(Eq, int(extreme)));
        let (low, high) = (is_none.select(range[0], edge), is_all.select(range[1], edge));
        Handles::from_slice(&[low, high, middle(low, high)])
    };
    scalar::repeat(&[start, end, probe], true, |range| range[0].binary(Lt, range[1]), narrow)[0]
}

fn middle(low: Handle, high: Handle) -> Handle {
    let half = high.binary(Binary::Sub, low).binary(Binary::Shr, Handle::Const(Type::U32, 1));
    low.binary(Binary::Add, half)
}

/// The number of bits that a position in `sorted` leaves free in a `u32`, and a mask of as many.
fn spare_bits(sorted: &View) -> [Handle; 2] {
    let (count, one) = (
        sorted.extents()[0].cast(Type::U32).unary(Unary::LeadingZeros),
        Handle::Const(Type::U32, 1),
    );
    [count, one.binary(Binary::Shl, count).binary(Binary::Sub, one)]
}

fn next_splitter(splitter: Handle) -> Handle {
    plus(splitter, 1).binary(Binary::Min, int(SPLITTERS - 1))
}

/// The number of bits up to the highest that is set, as an `i64`.
fn bit_length(number: Handle) -> Handle {
    let zeros = number.unary(Unary::LeadingZeros).cast(Type::I64);
    int(number.ty().width().into()).binary(Binary::Sub, zeros)
}

/// For each key `x` of `xs`, how many keys `s` of `sorted` satisfy `s op x`.
pub(super) fn search(site: Site, op: Binary, sorted: &View, xs: &View) -> View {
    let tree = SearchTree::new(site, sorted, &count(site, &xs.shape).0);
    generate(site, &xs.shape, |index| one(tree.count([op], &xs.read(index))[0]))
}

/// For each element, the first place where it could be inserted into `sorted` in order: the number
/// of elements there that are below it. If `sorted` is not in the order of [`SortKey`], the result
/// is some number from 0 to its length.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).lower_bound(Vector::from(vec![1, 1, 3])))?.to_vec()?, [0, 0, 2, 2]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn lower_bound<T: SortKey, D: Dim>(
    sorted: impl IntoAcc<T, Dim1>,
    xs: impl IntoAcc<T, D>,
) -> Acc<i64, D> {
    let site = Site::here("lower_bound");
    let [sorted, xs] = [sorted.__view(), xs.__view()].map(|all| key_columns::<T>(site, &all));
    Acc::of(search(site, Binary::Lt, &sorted, &xs))
}

/// For each element, the last place where it could be inserted into `sorted` in order: the number
/// of elements there that are not above it. If `sorted` is not in the order of [`SortKey`], the
/// result is some number from 0 to its length.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).upper_bound(Vector::from(vec![1, 1, 3])))?.to_vec()?, [0, 2, 2, 3]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn upper_bound<T: SortKey, D: Dim>(
    sorted: impl IntoAcc<T, Dim1>,
    xs: impl IntoAcc<T, D>,
) -> Acc<i64, D> {
    let site = Site::here("upper_bound");
    let [sorted, xs] = [sorted.__view(), xs.__view()].map(|all| key_columns::<T>(site, &all));
    Acc::of(search(site, Binary::Le, &sorted, &xs))
}
