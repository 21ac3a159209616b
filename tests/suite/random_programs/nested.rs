//! Generates the steps of random programs that nest, up to three levels deep.
//!
//! The code inside a level works on vectors whose lengths may depend on any slice, and is valid for
//! all lengths. It does hold operations that would fail for a slice that did not reach them.

use std::cell::RefCell;
use std::fmt::Write;

use accel::*;

use super::pool::{Named, Pool, Rank, StepRng};
use super::steps::{boundary, compose, input, operator};

type S = Acc<i64, Dim0>;
type V = Acc<i64, Dim1>;

const MAX_DEPTH: usize = 3;
/// The interpreter's time grows with the product of the extents of all levels.
const MAX_LEN: usize = 7;

pub fn step(pool: &mut Pool, rng: &mut StepRng, x: Option<Named>) -> Named {
    let shape = [1 + rng.below(40), rng.below(MAX_LEN)];
    let x = x
        .filter(|x| x.shape.len() == 2 && x.shape[0] > 0)
        .unwrap_or_else(|| input(pool, rng, &shape));
    let (rows, shared) = (x.shape[0].min(70), input(pool, rng, &[MAX_LEN]));
    let mut body = Body { rng, text: String::new(), levels: 1, blocks: 0 };
    let ys = Dim2::unwrap(&x.any).slice(0, ..rows).take(MAX_LEN).amap(|row| {
        let scalars = vec![unit(5), row.sum()];
        let (scalar, vector) =
            body.block(Scope { scalars, vectors: vec![Dim1::unwrap(&shared.any), row] }, 6);
        padded(&vector, 3) + digest(&vector) + scalar
    });
    pool.add(ys, &[rows, 3], format!("{x}.amap(with {shared}: {})", body.text))
}

/// A number that depends on every element and on their order.
fn digest(xs: &V) -> S {
    xs.fold(compose, 7)
}

fn padded(xs: &V, len: usize) -> V {
    generate([len], |[i]| xs.at_with([i], Boundary::Constant(1)))
}

/// A number below `end`, which any bit of `x` may change.
fn below(x: &S, end: impl IntoExp<i64>) -> S {
    x.map(|x| ((x * 0x1e37_79b9_7f4a_7c15) >> 33).rem_euclid(end))
}

/// The arrays that a block can use.
#[derive(Clone)]
struct Scope {
    scalars: Vec<S>,
    vectors: Vec<V>,
}

impl Scope {
    fn with(&self, scalars: &[&S], vectors: &[&V]) -> Scope {
        let mut inner = self.clone();
        inner.scalars.extend(scalars.iter().copied().cloned());
        inner.vectors.extend(vectors.iter().copied().cloned());
        inner
    }
}

struct Body<'a> {
    rng: &'a mut StepRng,
    text: String,
    /// How many levels are open, and how many blocks of any kind.
    levels: usize,
    blocks: usize,
}

impl Body<'_> {
    /// Recent arrays are likelier, so that steps form chains.
    fn pick<A: Clone>(&mut self, all: &[A]) -> A {
        let reach = [1, 2, all.len()][self.rng.below(3)].min(all.len());
        let at = all.len() - 1 - self.rng.below(reach);
        write!(self.text, "{at} ").unwrap();
        all[at].clone()
    }

    /// Adds up to `most` steps to a scope, and returns its last arrays.
    fn block(&mut self, mut scope: Scope, most: usize) -> (S, V) {
        self.text += "{ ";
        self.blocks += 1;
        for _ in 0..=self.rng.below(most) {
            let (s, xs, ys) =
                (self.pick(&scope.scalars), self.pick(&scope.vectors), self.pick(&scope.vectors));
            let kinds = if self.blocks > MAX_DEPTH { 7 } else { 11 };
            let name = match self.rng.below(kinds) {
                0 | 1 => self.scalar(&s, &xs).add_to(&mut scope.scalars),
                2..7 => self.vector(&s, &xs, &ys).add_to(&mut scope.vectors),
                7 | 8 if self.levels < MAX_DEPTH => {
                    self.level(&scope, &s, &xs).add_to(&mut scope.vectors)
                }
                _ => {
                    let ((scalar, vector), name) = self.control(&scope, &s, &xs);
                    scope = scope.with(&[&scalar], &[&vector]);
                    name
                }
            };
            write!(self.text, "{name}; ").unwrap();
        }
        self.text += "} ";
        self.blocks -= 1;
        (
            scope.scalars.remove(scope.scalars.len() - 1),
            scope.vectors.remove(scope.vectors.len() - 1),
        )
    }

    fn scalar(&mut self, s: &S, xs: &V) -> (S, &'static str) {
        let ((f, _), has_any) = (operator(self.rng), xs.len().gt(0));
        match self.rng.below(7) {
            0 => (xs.fold(f, s), "fold from a scalar"),
            1 => (digest(xs) + xs.len(), "digest"),
            2 => (acond(has_any, || xs.fold1(f), || s), "fold1 if any"),
            3 => (
                acond(has_any, || xs.index_axis(0, below(s, xs.len())), || s + 1),
                "index_axis if any",
            ),
            4 => (xs.fold(|a, b| a + b + s.the(), 3), "fold by an operator that reads"),
            5 => (
                xs.replicate(1, below(s, 3)).imap(|[i, j], x| x + i * j).fold_all(f, 7),
                "fold of two axes",
            ),
            _ => (acond((s & 3).ne(0), || 1000 / (s & 3), || s * 3), "divide unless by zero"),
        }
    }

    fn vector(&mut self, s: &S, xs: &V, ys: &V) -> (V, &'static str) {
        let ((f, _), cut) = (operator(self.rng), below(s, xs.len() + 1));
        let keys = xs.map(|x| (x >> 3) & 3);
        match self.rng.below(22) {
            20 => (
                afor(xs.len().min(2), |k, xs| xs.skip(1) * k - xs.take(xs.len() - 1), xs),
                "shrinking afor",
            ),
            21 => (
                awhile(|xs| xs.any(|x| (x >> 58).gt(0)), |xs| xs.map(|x| x >> 1), xs),
                "awhile that cannot fail",
            ),
            0 => (iota(below(s, MAX_LEN as i64)) * s + 1, "iota"),
            1 => (xs.slice(0, cut..), "slice"),
            2 => (xs.filter(|x| ((x ^ s.the()) & 6).ne(0)), "filter"),
            3 => (xs.scanl1(f), "scanl1"),
            4 => (xs.scanr(f, s).take(MAX_LEN), "scanr"),
            5 => (xs.prescanl(|a, b| a + b + s.the(), 1), "prescanl by an operator that reads"),
            6 => (xs.sort_by_key(|x| (x + s.the()) & 3), "sort_by_key"),
            7 => (xs.argsort() + xs.top_k(2).0.sum(), "argsort and top_k"),
            8 => (concat(0, xs.take(3), ys.reverse(0).take(4)), "concat"),
            9 => (zip_shortest(xs, ys).map(|(x, y)| compose(x, y)), "zip_shortest"),
            10 => (xs.stencil(|w| compose(w.at([-1]), w.at([2])), boundary(self.rng)), "stencil"),
            11 => (
                xs.reduce_by_index(|a, b| a + b + s.the(), 1, below(s, 3) + 4, keys),
                "reduce_by_index",
            ),
            12 => (xs.update(0, &cut, ys.take(xs.len() - &cut)), "update"),
            13 => (xs.rotate_left(0, below(s, 9)) + xs, "rotate_left"),
            14 => (xs.expand(|x| x & 1, compose), "expand"),
            15 => {
                let offsets = iota(below(s, 4) + 1).map(|k| (k * k).min(xs.len()));
                (xs.fold_seg(f, s, Segments::offsets(offsets)), "fold_seg")
            }
            16 => {
                let products =
                    generate([xs.len(), ys.len()], |[i, j]| compose(xs.at([i]), ys.at([j])));
                (products.scanl1(f).transpose().fold(compose, 1), "columns of an outer product")
            }
            17 => (xs.reduce_by_key(f, keys).1, "reduce_by_key"),
            18 => (
                xs.replicate(0, 2).matmul(xs.replicate(1, ys.len())).flatten().take(MAX_LEN),
                "matmul",
            ),
            _ => (xs * 3 + s, "map"),
        }
    }

    fn control(&mut self, scope: &Scope, s: &S, xs: &V) -> ((S, V), &'static str) {
        match self.rng.below(4) {
            0 | 1 => {
                let (a, b) = (self.block(scope.clone(), 2), self.block(scope.clone(), 2));
                (acond(below(s, 2).eq(0), || a, || b), "acond")
            }
            2 => {
                let step = |k: S, (t, ys): (S, V)| self.block(scope.with(&[&k, &t], &[&ys]), 2);
                (afor(below(s, 3), step, (s, xs)), "afor")
            }
            _ => {
                let step = |(left, (t, ys)): (S, (S, V))| {
                    (&left - 6 / (&left * 6).min(6), self.block(scope.with(&[&t], &[&ys]), 2))
                };
                (awhile(|(left, _)| left.gt(0), step, (below(s, 3), (s, xs))).1, "awhile")
            }
        }
    }

    fn level(&mut self, scope: &Scope, s: &S, xs: &V) -> (V, &'static str) {
        self.levels += 1;
        let which = self.rng.below(6);
        // Scalar control flow takes closures that cannot change what they capture.
        let body = RefCell::new(&mut *self);
        let inner = |x: &S| {
            let (scalar, vector) = body.borrow_mut().block(scope.with(&[x], &[]), 3);
            (scalar + digest(&vector), vector)
        };
        let result = match which {
            0 => (xs.amap(|x| inner(&x).0), "amap"),
            1 => {
                // The outputs have one length, but only running them shows that.
                let len = below(s, 3);
                let rows = xs.amap(|x| {
                    let (scalar, vector) = inner(&x);
                    iota(scalar.map(|y| (y & 1) / 2 + len.the()))
                        .map(|i| vector.at_with([i], Boundary::Constant(2)))
                });
                (rows.fold(compose, 1) + rows.extent(1), "amap to rows")
            }
            2 => (
                xs.map(|x| cond((x & 4).eq(0), || inner(&unit(x)).0.the(), || !x)),
                "map with a branch",
            ),
            3 => (xs.map(|x| for_(0, x & 1, |_, y| inner(&unit(y)).0.the(), x)), "map with a loop"),
            4 => {
                let step = |(t, ys): (S, V), x: S| {
                    let (scalar, vector) = inner(&(x + &t));
                    ((scalar, vector), padded(&ys, 2) + t)
                };
                (xs.ascan(step, (s, xs)).1.fold(compose, 1), "ascan")
            }
            _ => {
                let (last, earlier) = xs.ascanr(|t, x| (inner(&(x - &t)).0, t), s);
                (earlier + last, "ascanr")
            }
        };
        self.levels -= 1;
        result
    }
}

trait Step<A> {
    /// Adds the array to a scope's list, and returns the name of its step.
    fn add_to(self, all: &mut Vec<A>) -> &'static str;
}

impl<A> Step<A> for (A, &'static str) {
    fn add_to(self, all: &mut Vec<A>) -> &'static str {
        all.push(self.0);
        self.1
    }
}
