//! Generates the bodies of random array loops.
//!
//! A loop fuses only if all of its body allows that, which a free mix of operations seldom does. So
//! each loop first draws the operations that it may use, and the axes along which its elements may
//! meet.

use accel::*;

use super::loops::{array_loop, composed, with_partner};
use super::pool::{Any, Named, Pool, Rank, StepRng};
use super::steps::{boundary, compose, input, operator, partner};
use super::{contractions, types};

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Map,
    Stencil,
    /// A fold along one axis, broadcast back.
    RowFold,
    /// A fold of every element, broadcast back.
    WholeFold,
    /// An `index_axis` by the iteration number, and then an `update` or a broadcast.
    Slice,
    /// An `index_axis` by the iteration number into an input with one more axis.
    Table,
    /// An `at` whose index holds the iteration number.
    Read,
    Scan,
    Contraction,
    Loop,
}
use Operation::*;

/// The mixes of operations, each with whether it may couple all axes at once.
const MIXES: [(&[Operation], bool); 9] = [
    (&[Stencil, Stencil, Map], true),
    (&[Stencil, Stencil, Map, Table], true),
    (&[Stencil, Map, WholeFold], true),
    (&[Stencil, Map], false),
    (&[Slice, Slice, Map], false),
    (&[Read, Read, Map], false),
    (&[Map, Stencil, RowFold, Slice, Table, Read], false),
    (&[Map, Stencil, RowFold, Loop, Contraction], false),
    (&[Map, Stencil, RowFold, WholeFold, Slice, Table, Read, Scan, Contraction, Loop], true),
];

/// An expression of the iteration number, in either of the arithmetics that a program may use.
enum Index {
    Scalar(Acc<i64, Dim0>),
    Size(Size),
}

impl Index {
    fn size(&self) -> Size {
        match self {
            Index::Scalar(at) => Size::new(at),
            Index::Size(at) => at.clone(),
        }
    }

    fn get(&self) -> Exp<i64> {
        match self {
            Index::Scalar(at) => at.the(),
            Index::Size(at) => at.get(),
        }
    }
}

/// The choices that hold for a whole loop body.
#[derive(Clone)]
pub struct Body {
    pub iterations: usize,
    /// The shape of the first state array, and of every step's result.
    shape: Vec<usize>,
    operations: &'static [Operation],
    /// The axes along which elements may meet.
    coupled: Vec<usize>,
    /// The coupled axis that folds and slices remove.
    axis: usize,
    /// The boundary of every stencil, unless each draws its own.
    boundary: Option<Boundary<i64>>,
    is_nested: bool,
    is_fallible: bool,
}

impl Body {
    pub fn new(rng: &mut StepRng, shape: &[usize], max_iterations: usize) -> Body {
        let ((operations, couples_all), rank) = (MIXES[rng.below(MIXES.len())], shape.len());
        let coupled: Vec<usize> = match rng.below(4) {
            _ if couples_all => (0..rank).collect(),
            0 => vec![rank - 1],
            1 => (1.min(rank - 1)..rank).collect(),
            _ => vec![rng.below(rank)],
        };
        let axis = coupled[rng.below(coupled.len())];
        let sweeps_axis = rng.below(2) == 0 && shape[axis] <= max_iterations;
        Body {
            iterations: if sweeps_axis { shape[axis] } else { rng.below(max_iterations + 1) },
            shape: shape.to_vec(),
            operations,
            coupled,
            axis,
            boundary: (rng.below(3) > 0).then(|| boundary(rng)),
            is_nested: false,
            is_fallible: false,
        }
    }

    /// Makes the body end with an index that is out of bounds in its first or last iteration.
    pub fn fallible(self) -> Body {
        Body { is_fallible: true, ..self }
    }

    /// Draws the shape of a further state array, from those that the body computes.
    pub fn state_shape(&self, rng: &mut StepRng) -> Vec<usize> {
        let has = |operation| self.operations.contains(&operation);
        match rng.below(3) {
            0 if has(WholeFold) => Vec::new(),
            0 | 1 if has(Slice) || has(RowFold) => self.slice_shape(),
            _ => self.shape.clone(),
        }
    }

    fn slice_shape(&self) -> Vec<usize> {
        [&self.shape[..self.axis], &self.shape[self.axis + 1..]].concat()
    }

    /// Adds the arrays of iteration `k` to the pool, and returns the next state.
    pub fn build(
        &self,
        pool: &mut Pool,
        rng: &mut StepRng,
        k: &Named,
        state: &[Named],
    ) -> Vec<Named> {
        let (start, mut x) = (pool.count(), state[0].clone());
        let twin = state.iter().rposition(|other| other.shape == x.shape).filter(|&at| at > 0);
        if let Some(twin) = twin.filter(|_| rng.below(3) > 0) {
            x = composed(pool, &state[twin], &x);
        }
        let apply = [Body::apply::<Dim1>, Body::apply::<Dim2>, Body::apply::<Dim3>];
        let apply = apply[self.shape.len() - 1];
        let safe = Body { is_fallible: false, ..self.clone() };
        for _ in 0..1 + rng.below(4) {
            let operation = self.operations[rng.below(self.operations.len())];
            x = apply(&safe, pool, rng, operation, k, &x);
        }

        // Each further array of the state stays as it is, or becomes one that the body computed.
        let mut next = vec![x];
        for old in &state[1..] {
            let mut computed = pool.since(start).iter().rev().filter(|new| new.shape == old.shape);
            next.push(computed.nth(rng.below(3)).unwrap_or(old).clone());
        }
        match (twin, rng.below(4)) {
            (Some(twin), 0) => next.swap(0, twin),
            (Some(twin), 1) => next[twin] = state[0].clone(),
            _ => {}
        }
        if self.is_fallible {
            // The result depends on this index in every iteration, so no back end may skip it.
            let operation = [Slice, Table, Read][rng.below(3)];
            let faulty = apply(self, pool, rng, operation, k, &state[0]);
            next[0] = composed(pool, &next[0], &faulty);
        }
        next
    }

    /// Adds one operation on `x`, and returns an array of the same shape.
    fn apply<D: Rank + HasAxis<Smaller: Rank>>(
        &self,
        pool: &mut Pool,
        rng: &mut StepRng,
        operation: Operation,
        k: &Named,
        x: &Named,
    ) -> Named {
        let (xs, axis, (f, name)) = (D::unwrap(&x.any), self.axis, operator(rng));
        let last = D::RANK - 1;
        match operation {
            Stencil => self.stencil::<D>(pool, rng, x),
            RowFold => {
                let text = format!("{x}.fold_axis({name}, 7, {axis})");
                let folds = pool.add(xs.fold_axis(f, 7, axis), &self.slice_shape(), text);
                let folds = with_partner(pool, rng, &folds);
                self.broadcast::<D>(pool, x, &folds)
            }
            WholeFold => {
                let total = pool.add(xs.fold_all(f, 7), &[], format!("{x}.fold_all({name}, 7)"));
                let s = with_partner(pool, rng, &total);
                pool.add(xs * 3 - Dim0::unwrap(&s.any), &x.shape, format!("{x} * 3 - {s}"))
            }
            Slice if x.shape[axis] > 0 => self.slice::<D>(pool, rng, k, x),
            Table if D::RANK < 3 => self.table(pool, rng, k, x),
            Read | Table if x.len() > 0 => self.read::<D>(pool, rng, k, x),
            Scan => {
                let scanned = xs.swap_axes(axis, last).scanl1(compose).swap_axes(axis, last);
                pool.add(scanned, &x.shape, format!("{x}.scanl1(compose) along {axis}"))
            }
            Contraction if D::RANK > 1 && x.len() * x.shape[last] <= 2 * pool.max_len => {
                let product = contractions::product(pool, rng, x, x.shape[last]);
                composed(pool, x, &product)
            }
            Loop if !self.is_nested => {
                let inner = Body { iterations: rng.below(4), is_nested: true, ..self.clone() };
                array_loop(pool, rng, x, inner)
            }
            _ => self.map::<D>(pool, rng, k, x),
        }
    }

    fn map<D: Rank + HasAxis<Smaller: Rank>>(
        &self,
        pool: &mut Pool,
        rng: &mut StepRng,
        k: &Named,
        x: &Named,
    ) -> Named {
        let (xs, iteration) = (D::unwrap(&x.any), Dim0::unwrap(&k.any));
        let (ys, text) = match rng.below(8) {
            0 => (xs * 5 + iteration, format!("{x} * 5 + {k}")),
            1 => (
                xs.imap(|index, x| index.as_ref().iter().fold(x, |x, &at| x * 3 + at)),
                format!("{x}.imap(x * 3 + at, for each axis)"),
            ),
            2 => (
                xs.map(|x| cond((x & 3).ne(0), || x / (x & 3) + x * 2, || !x)),
                format!("{x}.map(if x & 3 != 0 {{ x / (x & 3) + x * 2 }} else {{ !x }})"),
            ),
            3 => {
                let invariant = input(pool, rng, &self.slice_shape());
                return self.broadcast::<D>(pool, x, &invariant);
            }
            4 => return types::step::<D>(pool, rng, x),
            _ => return with_partner(pool, rng, x),
        };
        pool.add(ys, &x.shape, text)
    }

    fn stencil<D: Rank + HasAxis>(&self, pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named {
        let boundary = self.boundary.unwrap_or_else(|| boundary(rng));
        let shifts: &[i32] =
            [&[0, 1, -1][..], &[0, 1, -1], &[0, 1], &[0, 0, -1, 2, -3]][rng.below(4)];
        let mut offsets = vec![vec![0; D::RANK]; 1 + rng.below(4)];
        for offset in &mut offsets {
            self.coupled.iter().for_each(|&axis| offset[axis] = shifts[rng.below(shifts.len())]);
        }
        let text = format!("{x}.stencil(compose of {offsets:?}, {boundary:?})");
        let window = |w: Window<i64, D>| {
            let at = |offset: Vec<i32>| w.at(D::Offset::try_from(offset).ok().unwrap());
            offsets.into_iter().map(at).reduce(compose).unwrap()
        };
        let ys = pool.add(D::unwrap(&x.any).stencil(window, boundary), &x.shape, text);
        if rng.below(3) == 0 { with_partner(pool, rng, &ys) } else { ys }
    }

    /// Adds `x` combined with copies of `slice`, which lacks the body's axis.
    fn broadcast<D: Rank + HasAxis<Smaller: Rank>>(
        &self,
        pool: &mut Pool,
        x: &Named,
        slice: &Named,
    ) -> Named {
        let (xs, axis) = (D::unwrap(&x.any), self.axis);
        let copies = D::Smaller::unwrap(&slice.any).replicate(axis, xs.extent(axis));
        pool.add(xs * 3 - copies, &x.shape, format!("{x} * 3 - {slice}.replicate({axis}, ..)"))
    }

    fn slice<D: Rank + HasAxis<Smaller: Rank>>(
        &self,
        pool: &mut Pool,
        rng: &mut StepRng,
        k: &Named,
        x: &Named,
    ) -> Named {
        let source = if rng.below(3) == 0 { x.clone() } else { partner(pool, rng, x) };
        let (xs, axis) = (D::unwrap(&x.any), self.axis);
        let (mut at, mut text) = self.index(rng, k, xs.extent(axis), x.shape[axis]);
        let slice = D::unwrap(&source.any).index_axis(axis, at.size());
        let slice =
            pool.add(slice, &self.slice_shape(), format!("{source}.index_axis({axis}, {text})"));
        let slice = with_partner(pool, rng, &slice);
        match rng.below(4) {
            0 => return self.broadcast::<D>(pool, x, &slice),
            1 => (at, text) = self.index(rng, k, xs.extent(axis), x.shape[axis]),
            _ => {}
        }
        let updated = xs.update(axis, at.size(), D::Smaller::unwrap(&slice.any).replicate(axis, 1));
        let text = format!("{x}.update({axis}, {text}, {slice}.replicate({axis}, 1))");
        pool.add(updated, &x.shape, text)
    }

    fn table(&self, pool: &mut Pool, rng: &mut StepRng, k: &Named, x: &Named) -> Named {
        let (axis, extent) = (rng.below(2) * rng.below(x.shape.len() + 1), self.iterations + 1);
        let mut shape = x.shape.clone();
        shape.insert(axis, extent);
        // The table may be larger than `max_len`, so no later step may pick it.
        let count = pool.count();
        let table = input(pool, rng, &shape);
        pool.truncate(count);
        let (at, text) = self.index(rng, k, Size::new(extent), extent);
        let row = match &table.any {
            Any::Rank2(table) => Any::Rank1(table.index_axis(axis, at.size())),
            table => Any::Rank2(Dim3::unwrap(table).index_axis(axis, at.size())),
        };
        let row = pool.add_any(row, &x.shape, format!("{table}.index_axis({axis}, {text})"));
        composed(pool, x, &row)
    }

    /// Reads as an elimination does: at the pivot's index along one axis, and perhaps with another
    /// coupled axis indexed by the pivot too, or by the index that the pivot replaced.
    fn read<D: Rank>(&self, pool: &mut Pool, rng: &mut StepRng, k: &Named, x: &Named) -> Named {
        let source = if rng.below(4) == 0 { partner(pool, rng, x) } else { x.clone() };
        let (xs, ys, axis) = (D::unwrap(&x.any), D::unwrap(&source.any), self.axis);
        let (pivot, text) = self.index(rng, k, xs.extent(axis), x.shape[axis]);
        let other = self.coupled[rng.below(self.coupled.len())];
        let (form, is_guarded) = (rng.below(3), rng.below(2) == 0 && !self.is_fallible);
        let fitted =
            |at: Exp<i64>| if x.shape[other] < x.shape[axis] { at % xs.extent(other) } else { at };
        let zs = xs.imap(|own, x| {
            let (mut index, replaced) = (own, own.as_ref()[axis]);
            if form > 0 {
                index.as_mut()[other] = fitted(if form == 1 { pivot.get() } else { replaced });
            }
            index.as_mut()[axis] = pivot.get();
            let read = || compose(x, ys.at(index));
            if is_guarded { cond(replaced.gt(pivot.get()), read, || x + 1) } else { read() }
        });
        let also = ["its own index", "that too", "the replaced index"][form];
        let guard = if is_guarded { ", only past that index" } else { "" };
        let read = format!("{source}.at({text} on axis {axis}, {also} on axis {other}){guard}");
        pool.add(zs, &x.shape, format!("{x}.imap(compose with {read})"))
    }

    /// Draws an expression of the iteration number `k` to index an axis, whose extent is `size` in
    /// the program and `extent` here. It is in bounds unless the body is fallible.
    fn index(&self, rng: &mut StepRng, k: &Named, size: Size, extent: usize) -> (Index, String) {
        let (iteration, n) = (Dim0::unwrap(&k.any), extent as i64);
        let spare = n - self.iterations as i64;
        let shifted = |shift: i64| (Index::Scalar(&iteration + shift), format!("{k} + {shift}"));
        match rng.below(8) {
            0 | 1 if self.is_fallible => shifted(-1),
            2 | 3 if self.is_fallible => {
                let start = self.iterations as i64 - 2;
                (Index::Scalar(start - iteration), format!("{start} - {k}"))
            }
            _ if self.is_fallible => shifted(spare + 1),
            0..3 if spare >= 0 => (Index::Scalar(iteration), k.to_string()),
            3 if spare >= 0 => shifted(spare),
            4 | 5 if spare >= 0 => (Index::Size(size - 1 - iteration), format!("extent - 1 - {k}")),
            6 if 2 * self.iterations <= extent => {
                (Index::Scalar(iteration * 2 + 1), format!("{k} * 2 + 1"))
            }
            0 | 1 => {
                (Index::Size(Size::new(iteration).min(size - 1)), format!("{k}.min({})", n - 1))
            }
            _ => (Index::Scalar(iteration * 3 % n), format!("{k} * 3 % {n}")),
        }
    }
}
