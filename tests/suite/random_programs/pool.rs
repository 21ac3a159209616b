//! Holds the arrays that a random program has defined so far, and the program's text for reports.

use std::fmt::{Display, Write};

use accel::*;
use accel_cuda::strategy::Tuning;

/// An array of each rank that random programs use.
pub type Results = (Acc<i64, Dim0>, Acc<i64, Dim1>, Acc<i64, Dim2>, Acc<i64, Dim3>);

/// An array of any of those ranks.
#[derive(Clone)]
pub enum Any {
    Rank0(Acc<i64, Dim0>),
    Rank1(Acc<i64, Dim1>),
    Rank2(Acc<i64, Dim2>),
    Rank3(Acc<i64, Dim3>),
}

/// Evaluates an expression with the array in an [`Any`], whatever its rank.
macro_rules! any_rank {
    ($any:expr, |$xs:ident| $body:expr) => {
        match $any {
            Any::Rank0($xs) => $body,
            Any::Rank1($xs) => $body,
            Any::Rank2($xs) => $body,
            Any::Rank3($xs) => $body,
        }
    };
}
pub(super) use any_rank;

/// How many arrays a program gives at most.
pub const RESULTS: usize = 5;

/// Lets generic code put arrays into an [`Any`] and take them out.
pub trait Rank: Dim {
    type Offset: Offset<Self> + TryFrom<Vec<i32>>;
    type Position: IntoIndex<Self> + TryFrom<Vec<Exp<i64>>>;

    fn wrap(xs: Acc<i64, Self>) -> Any;
    fn unwrap(any: &Any) -> Acc<i64, Self>;
}

macro_rules! ranks {
    ($($D:ident $Variant:ident)*) => {$(
        impl Rank for $D {
            type Offset = [i32; $D::RANK];
            type Position = [Exp<i64>; $D::RANK];

            fn wrap(xs: Acc<i64, $D>) -> Any {
                Any::$Variant(xs)
            }
            fn unwrap(any: &Any) -> Acc<i64, $D> {
                let Any::$Variant(xs) = any else { panic!("the rank is wrong") };
                xs.clone()
            }
        }
    )*};
}
ranks!(Dim0 Rank0 Dim1 Rank1 Dim2 Rank2 Dim3 Rank3);

/// The source of one step's random choices.
pub struct StepRng(fastrand::Rng);

impl StepRng {
    pub fn new(seed: u64) -> StepRng {
        StepRng(fastrand::Rng::with_seed(seed))
    }

    /// A number below `count`, or 0. It takes one draw, whatever `count` is.
    pub fn below(&mut self, count: usize) -> usize {
        (self.0.u64(..) % count.max(1) as u64) as usize
    }

    pub fn word(&mut self) -> i64 {
        self.0.i64(..)
    }
}

/// An array of the program. Its shape is tracked, so that every step is valid.
#[derive(Clone)]
pub struct Named {
    pub name: String,
    pub any: Any,
    pub shape: Vec<usize>,
}

impl Named {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Display for Named {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

pub struct Pool {
    arrays: Vec<Named>,
    text: String,
    /// No array has more elements.
    pub max_len: usize,
    tuning: Tuning,
}

impl Pool {
    pub fn new(max_len: usize, tuning: Tuning) -> Pool {
        Pool { arrays: Vec::new(), text: String::new(), max_len, tuning }
    }

    pub fn add<D: Rank>(&mut self, xs: Acc<i64, D>, shape: &[usize], text: impl Display) -> Named {
        self.add_any(D::wrap(xs), shape, text)
    }

    pub fn add_any(&mut self, any: Any, shape: &[usize], text: impl Display) -> Named {
        let name = format!("x{}", self.text.lines().count());
        writeln!(self.text, "let {name} = {text}; // {shape:?}").unwrap();
        self.arrays.push(Named { name, any, shape: shape.to_vec() });
        self.arrays[self.arrays.len() - 1].clone()
    }

    /// How many arrays can be picked.
    pub fn count(&self) -> usize {
        self.arrays.len()
    }

    /// The arrays that were added after the first `count`.
    pub fn since(&self, count: usize) -> &[Named] {
        &self.arrays[count..]
    }

    /// Hides all but the first `count` arrays from later steps. Their text stays.
    pub fn truncate(&mut self, count: usize) {
        self.arrays.truncate(count);
    }

    /// Adds an array whose shape depends on its elements, unless it is too large.
    pub fn add_measured<D: Rank>(&mut self, xs: Acc<i64, D>, text: impl Display) -> Option<Named> {
        let shape = Interpreter
            .run(&xs)
            .unwrap_or_else(|error| panic!("{}{text}\n{error}", self.text))
            .shape();
        let shape = shape.as_ref();
        let fits = shape.iter().map(|&extent| extent.max(1)).product::<usize>() <= 2 * self.max_len;
        fits.then(|| self.add(xs, shape, text))
    }

    /// Picks an array that satisfies `suits`, if there is one. Recent arrays are likelier, so that
    /// steps form chains.
    pub fn pick(&self, rng: &mut StepRng, suits: impl Fn(&Named) -> bool) -> Option<Named> {
        let found: Vec<&Named> = self.arrays.iter().rev().filter(|named| suits(named)).collect();
        let (reach, at) = ([1, 3, usize::MAX][rng.below(3)], rng.below(usize::MAX));
        found.get(at % found.len().clamp(1, reach)).map(|&named| named.clone())
    }

    /// An extent of at most `max_len`, near the edge of a tile, a warp, a block or a group of
    /// blocks.
    pub fn extent(&self, rng: &mut StepRng, max_len: usize) -> usize {
        let block = self.tuning.threads as usize;
        let edges =
            [1, 2, 4, 8, 16, 32, 64, 128, block, 2 * block, 4 * block, 8 * block, 32 * block];
        let edge = edges[rng.below(edges.len())] * [1, 1, 3, 9][rng.below(4)];
        let extent = edge + rng.below(3) - 1;
        if extent <= max_len { extent } else { max_len - extent % 3.min(max_len + 1) }
    }

    pub fn shape(&self, rng: &mut StepRng, rank: usize) -> Vec<usize> {
        let mut shape = Vec::new();
        for _ in 0..rank {
            let room = self.max_len / shape.iter().product::<usize>().max(1);
            shape.insert(rng.below(shape.len() + 1), self.extent(rng, room));
        }
        shape
    }

    /// A shape of at most `max_len` elements in which no axis crowds out the others, and none is
    /// empty.
    pub fn balanced_shape(&self, rng: &mut StepRng, rank: usize, max_len: usize) -> Vec<usize> {
        let mut shape = Vec::new();
        for axes_left in (1..=rank).rev() {
            let room = (max_len / shape.iter().product::<usize>()).max(1);
            let limit = room.min(2 * (room as f64).powf(1.0 / axes_left as f64) as usize);
            let extent = match rng.below(4) {
                0 => self.extent(rng, limit).max(1),
                1 => 1 + rng.below(limit.min(20)),
                _ => limit - rng.below(limit * 3 / 4),
            };
            shape.insert(rng.below(shape.len() + 1), extent);
        }
        shape
    }

    /// Returns the program's results and its text. The results are the last array of each rank and
    /// one more scalar. All other arrays may be fused away, as may the results that are not
    /// `wanted`.
    pub fn finish(mut self, wanted: [bool; RESULTS]) -> ([Results; 2], String) {
        let (mut names, mut wanted) = (Vec::new(), wanted.into_iter());
        let mut take = |rank| {
            let is_wanted = wanted.next()?;
            let at = self.arrays.iter().rposition(|named| named.shape.len() == rank)?;
            let named = Some(self.arrays.remove(at)).filter(|_| is_wanted)?;
            names.push(named.name);
            Some(named.any)
        };
        let [first, second] =
            [4, 1].map(|ranks| [0, 1, 2, 3].map(|rank| (rank < ranks).then(|| take(rank))?));
        let results = [first, second]
            .map(|[s, v, m, c]| (or_empty(s), or_empty(v), or_empty(m), or_empty(c)));
        (results, used_lines(&self.text, format!("run({})\n", names.join(", "))))
    }
}

/// Returns the lines of `text` that `end` depends on, followed by `end`. The other lines are no
/// part of the computation, but shrinking often cannot remove them, because that changes what later
/// steps pick.
fn used_lines(text: &str, end: String) -> String {
    text.lines().rev().fold(end, |kept, line| {
        let name = line.split(' ').nth(1);
        let is_used = kept.split(|c: char| !c.is_alphanumeric()).any(|word| Some(word) == name);
        if is_used { format!("{line}\n{kept}") } else { kept }
    })
}

fn or_empty<D: Rank>(any: Option<Any>) -> Acc<i64, D> {
    let shape = D::Extents::default();
    any.map_or_else(|| use_(Array::from_fn(shape, |_| 0).unwrap()), |any| D::unwrap(&any))
}
