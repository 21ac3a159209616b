//! `reduce_by_key`, which sorts by the key and folds each run of equal keys.
//!
//! A full sort makes a pass for each byte of the key. If there are far fewer keys than elements, a
//! first round shrinks the input in fewer passes: it sorts by a short hash of the key, and folds
//! the runs that this makes. Keys that share a hash stay in several runs, which the second round
//! joins. Both sorts are stable and neither has any contention, so the operands keep their order,
//! the bits are the same in every run, and a frequent key costs no more than a rare one. An input
//! that does not fit the device takes its first round piece by piece instead, so the
//! grouping of its operands follows the memory limit.

use accel_ir::{Binary, Capacity, SizeOp, Type, Unary};
use accel_macros::also_method;
use accel_trace::scalar::{self, boolean, int};
use accel_trace::{Handle, Ref, View};

use super::filter::{compact, differs};
use super::order::{Keyed, SortKey, hash, ordered};
use super::pieces::{element_bytes, guard, in_pieces, piece_len};
use super::primitive::{
    Arithmetic, ScatterEntry, Side, blank, by, fold_from_zero, generate, one, plus, real, scan,
    scatter, store,
};
use super::reindex::flattened;
use super::scan::ScanOperator;
use super::zip::side_by_side;
use crate::lang::{Acc, Dim, Dim1, Elt, ExpOf, IntoAcc, IntoExp};

/// A sort and the fold of its runs need this many copies of their input.
const COPIES: i64 = 5;
/// The keys are sampled only if there are this many for each sample.
const ELEMENTS_PER_SAMPLE: i64 = 16;
/// The table that counts the distinct samples has this many slots for each.
const SLOTS_PER_SAMPLE: i64 = 16;
/// Hashing pays only if there are this many elements for each key.
const MIN_ELEMENTS_PER_KEY: f64 = 8.0;
/// The most keys that a hash of one, two and three bytes keeps well enough apart.
const MAX_KEYS: [f64; 3] = [16.0, 4096.0, 4_194_304.0];

/// Groups a vector of entries. An entry has the fields of its key, then any other fields that are
/// the same for a whole group, and then an accumulator.
struct Grouping<'a> {
    fold: &'a ScanOperator,
    keys: usize,
    /// The number of fields before the accumulator.
    fixed: usize,
}

impl Grouping<'_> {
    /// Whether the run of equal keys at `at` starts there, as a `flag`, and then the accumulator.
    fn flagged(&self, entries: &View, at: Handle, flag: Type) -> Vec<Handle> {
        let starts = differs(&entries.with(&entries.columns[..self.keys]), at, -1, int(0));
        [&[starts.cast(flag)], &entries.read(&[at])[self.fixed..]].concat()
    }

    fn ends_run(&self, entries: &View, at: Handle) -> Handle {
        let last = plus(entries.extents()[0], -1);
        differs(&entries.with(&entries.columns[..self.keys]), at, 1, last)
    }

    /// An entry for each run. One kernel counts the runs, folds them and writes them, so the
    /// entries must fit the device, and their number a `u32`.
    fn fold_runs(&self, entries: &View) -> View {
        let (site, shape) = (self.fold.site, &entries.shape);
        let pairs =
            generate(site, shape, |index| self.flagged(entries, index[0], Type::U32).into());
        let count_and_fold = |a: &[Handle], b: &[Handle]| self.fold.restart(Binary::Add, a, b);
        let runs = scan(site, &pairs, 0, Side::Left, count_and_fold);
        let packed = scatter(site, shape, &blank(shape), None, |index| {
            let inclusive = runs.inclusive.read(index);
            ScatterEntry {
                is_wanted: self.ends_run(entries, index[0]),
                index: one(plus(inclusive[0].cast(Type::I64), -1)),
                value: [&entries.read(index)[..self.fixed], &inclusive[1..]].concat().into(),
            }
        });
        let count = generate(site, &[], |_| one(runs.totals.read(&[])[0].cast(Type::I64)));
        packed.trimmed(&count.columns[0].0)
    }

    /// As [`fold_runs`](Self::fold_runs), by a scan and a filter, which can both run in chunks.
    fn stream_runs(&self, entries: &View) -> View {
        let (site, shape) = (self.fold.site, &entries.shape);
        let pairs =
            generate(site, shape, |index| self.flagged(entries, index[0], Type::Bool).into());
        // The folds are stored, since a filter that is fused with a scan cannot run in chunks.
        let running = self.fold.flagged(&pairs);
        let running = store(site, shape, |index| running.read(index));
        let folded = [&entries.columns[..self.fixed], &running.columns].concat();
        let ends = generate(site, shape, |index| one(self.ends_run(entries, index[0])));
        compact(site, &ends, &entries.with(&folded))
    }

    /// How many bytes of a hash would tell most keys apart, or 0 if there are too many keys. This
    /// counts the distinct keys of a sample by the slots that they take in a table.
    fn hash_bytes(&self, keys: &View, samples: &Ref) -> Ref {
        let (site, sizes) = (self.fold.site, Arithmetic(self.fold.site));
        let slots = [sizes.by(samples, SizeOp::Mul, SLOTS_PER_SAMPLE)];
        let below = |hash: Handle, end: &Ref| {
            hash.binary(Binary::MulHi, scalar::size(end).cast(Type::U64)).cast(Type::I64)
        };
        let empty = generate(site, &slots, |_| one(boolean(false)));
        let taken = scatter(site, std::slice::from_ref(samples), &empty, None, |index| {
            let key = keys.read(&[below(hash(index), &keys.shape[0])]);
            let index = one(below(hash(&key), &slots[0]));
            ScatterEntry { is_wanted: boolean(true), index, value: one(boolean(true)) }
        });
        let ones = generate(site, &slots, |index| one(taken.read(index)[0].cast(Type::I64)));
        let taken = fold_from_zero(site, &ones, 0, by(Binary::Add));
        let bytes = generate(site, &[], |_| {
            use Binary::{Div, Le, Min, Mul, Sub};
            let [samples, slots, len] =
                [samples, &slots[0], &keys.shape[0]].map(|n| scalar::size(n).cast(Type::F64));
            // Distinct samples share slots too. The series of `-ln(1 - load)` corrects for that.
            let taken = taken.read(&[])[0].cast(Type::F64);
            let load = taken.binary(Div, slots);
            let series = load.mul_add(load.mul_add(real(1.0 / 3.0), real(0.5)), real(1.0));
            let distinct = taken.binary(Mul, series);
            // `s` samples of `d` keys have about `s * s / (2 * d)` repeats, if those are few.
            let repeats = samples.binary(Sub, distinct).binary(Binary::Max, real(1.0));
            let spread = samples.binary(Mul, distinct).binary(Div, repeats.binary(Mul, real(2.0)));
            let estimate = spread.binary(Binary::Max, distinct);
            let most = len.binary(Div, real(MIN_ELEMENTS_PER_KEY));
            // A hash saves nothing unless it is shorter than the key by two bytes.
            let useful = MAX_KEYS.iter().take(element_bytes(keys) as usize - 2).enumerate();
            one(useful.rev().fold(int(0), |otherwise, (k, &keys)| {
                let suffices =
                    estimate.unary(Unary::Floor).binary(Le, real(keys).binary(Min, most));
                suffices.select(int(k as i64 + 1), otherwise)
            }))
        });
        Ref::read_size(bytes.columns[0].0.clone())
    }

    /// The entries, with most of those that have equal keys folded if that pays.
    fn shrunk_by_hashing(&self, entries: &View) -> View {
        let (site, sizes) = (self.fold.site, Arithmetic(self.fold.site));
        let (keys, samples) =
            (entries.with(&entries.columns[..self.keys]), Ref::capacity(Capacity::Large));
        if element_bytes(&keys) < 4 {
            return entries.clone();
        }
        let hashed = |bytes: &Ref| {
            if self.keys == 1 {
                return entries.sorted(site, 1, Some(bytes));
            }
            let hashes =
                generate(site, &keys.shape, |at| one(hash(&keys.read(at)).cast(Type::U32)));
            let sorted = side_by_side(site, &[&hashes, entries]).sorted(site, 1, Some(bytes));
            sorted.with(&sorted.columns[1..])
        };
        let least = sizes.by(&samples, SizeOp::Mul, ELEMENTS_PER_SAMPLE);
        let bytes = self.hash_bytes(&keys, &samples);
        let shrunk = guard(site, &bytes, self.fold_runs(&hashed(&bytes)), entries.clone());
        guard(site, &sizes.of(&least, SizeOp::Le, &keys.shape[0]), shrunk, entries.clone())
    }

    /// An entry for each key, in ascending order.
    fn grouped(&self, entries: &View) -> View {
        let site = self.fold.site;
        let sorted = |entries: &View| entries.sorted(site, self.keys, None);
        let room = piece_len(site, COPIES * element_bytes(entries));
        let room = Arithmetic(site).by(&room, SizeOp::Min, u32::MAX.into());
        let whole = self.fold_runs(&sorted(&self.shrunk_by_hashing(entries)));
        let pieces = in_pieces(site, &entries.shape[0], &room, |piece| {
            // Without a copy, the few groups would hold on to the memory of the whole piece.
            let groups = self.fold_runs(&sorted(&piece.of(&entries.with_fresh_producers())));
            store(site, &groups.shape, |index| groups.read(index))
        });
        let fits = Arithmetic(site).of(&entries.shape[0], SizeOp::Le, &room);
        guard(site, &fits, whole, self.stream_runs(&sorted(&pieces)))
    }
}

/// The distinct keys in ascending order, and for each the fold of its elements in row-major order.
///
/// Of keys that are equal and yet differ, as 0 and -0 do, the last stands for its group.
/// `f` must be associative, and need not commute. For keys that are small integers,
/// [`reduce_by_index`](super::reduce_by_index) is faster.
///
/// # Errors
/// `Shape` if `keys` and `xs` differ in shape.
///
/// ```
/// # use accel::*;
/// let (keys, sums) = run(iota(4).reduce_by_key(|a, b| a + b, Vector::from(vec![9, -5, 9, -5])))?;
/// assert_eq!((keys.to_vec()?, sums.to_vec()?), (vec![-5, 9], vec![4, 2]));
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn reduce_by_key<T: Elt, D: Dim, K: SortKey, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    keys: impl IntoAcc<K, D>,
    xs: impl IntoAcc<T, D>,
) -> (Acc<K, Dim1>, Acc<T, Dim1>) {
    let fold = ScanOperator::new::<T, R>("reduce_by_key", Side::Left, f);
    let site = fold.site;
    let pairs = flattened(site, &side_by_side(site, &[&keys.__view(), &xs.__view()]));
    let (keys, values) = pairs.columns.split_at(K::__FIELDS);
    let keyed = Keyed::new(site, &pairs.with(keys), ordered::<K>);
    let (fixed, values) = (&keyed.all.columns, fold.accumulator.widened(&pairs.with(values)));
    let grouping = Grouping { fold: &fold, keys: K::__FIELDS, fixed: fixed.len() };
    let groups = grouping.grouped(&pairs.with(&[&fixed[..], &values.columns].concat()));
    let folded = fold.accumulator.rounded(&groups.with(&groups.columns[fixed.len()..]));
    (Acc::of(keyed.elements(&groups)), Acc::of(folded))
}
