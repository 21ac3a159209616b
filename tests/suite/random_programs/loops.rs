//! Generates the array loops of random programs: their state, their trip count and their test.
//! [`loop_bodies`](super::loop_bodies) generates what each iteration computes.
//!
//! A body adds its arrays to the program's own pool, and they leave the pool when the loop ends. So
//! a report lists a body's arrays first, and then the loop that yields them.

use accel::*;

use super::loop_bodies::Body;
use super::pool::{Any, Named, Pool, Rank, StepRng, any_rank};
use super::steps::{compose, input, partner};

const MAX_ITERATIONS: usize = 20;

/// An element type in which a loop may carry its state. Packing may lose bits.
trait Carried: Elt {
    fn pack<D: Dim>(xs: Acc<i64, D>) -> Acc<Self, D>;
    fn unpack<D: Dim>(xs: Acc<Self, D>) -> Acc<i64, D>;
}

macro_rules! carried {
    ($($T:ty: |$xs:ident| $pack:expr, $unpack:expr;)*) => {$(
        impl Carried for $T {
            fn pack<D: Dim>($xs: Acc<i64, D>) -> Acc<Self, D> {
                $pack
            }
            fn unpack<D: Dim>($xs: Acc<Self, D>) -> Acc<i64, D> {
                $unpack
            }
        }
    )*};
}
carried! {
    i64: |xs| xs, xs;
    u8: |xs| xs.map(|x| (x % 251).cast::<u8>()), xs.cast();
    (f32, i16): |xs|
        xs.map(|x| ((x >> 16).cast::<i16>().cast::<f32>(), x.cast::<i16>())),
        xs.map(|(high, low)| high.cast::<i64>() << 32 ^ low.cast::<i64>());
}

/// A loop's state, grouped by rank.
type State<T> = (Vec<Acc<T, Dim0>>, Vec<Acc<T, Dim1>>, Vec<Acc<T, Dim2>>, Vec<Acc<T, Dim3>>);

fn pack<T: Carried>(arrays: &[Named]) -> State<T> {
    let mut state = State::<T>::default();
    for named in arrays {
        match named.any.clone() {
            Any::Rank0(xs) => state.0.push(T::pack(xs)),
            Any::Rank1(xs) => state.1.push(T::pack(xs)),
            Any::Rank2(xs) => state.2.push(T::pack(xs)),
            Any::Rank3(xs) => state.3.push(T::pack(xs)),
        }
    }
    state
}

/// Returns the arrays of a state that was packed from arrays with the ranks of `like`.
fn unpack<T: Carried>(mut state: State<T>, like: &[Named]) -> Vec<Any> {
    let take = |named: &Named| match named.shape.len() {
        0 => Any::Rank0(T::unpack(state.0.remove(0))),
        1 => Any::Rank1(T::unpack(state.1.remove(0))),
        2 => Any::Rank2(T::unpack(state.2.remove(0))),
        _ => Any::Rank3(T::unpack(state.3.remove(0))),
    };
    like.iter().map(take).collect()
}

/// Adds a loop whose first state array is `x`, or a new input, and returns that array's last value.
pub fn step(pool: &mut Pool, rng: &mut StepRng, x: Option<Named>) -> Named {
    let x = initial_state(pool, rng, x);
    let body = Body::new(rng, &x.shape, max_iterations(pool, &x));
    array_loop(pool, rng, &x, body)
}

/// As [`step`], but some iteration may use an index that is out of bounds.
pub fn fallible_step(pool: &mut Pool, rng: &mut StepRng, x: Option<Named>) -> Named {
    let x = initial_state(pool, rng, x.filter(|x| x.len() > 0));
    let body = Body::new(rng, &x.shape, max_iterations(pool, &x)).fallible();
    array_loop(pool, rng, &x, body)
}

fn initial_state(pool: &mut Pool, rng: &mut StepRng, x: Option<Named>) -> Named {
    let is_small = |x: &Named| x.shape.iter().all(|&extent| extent <= pool.max_len);
    x.filter(|x| !x.shape.is_empty() && is_small(x)).unwrap_or_else(|| {
        let (rank, max_len) = (1 + rng.below(3), pool.max_len >> [0, 1, 3, 5][rng.below(4)]);
        let shape = pool.balanced_shape(rng, rank, max_len);
        input(pool, rng, &shape)
    })
}

/// Large arrays get fewer iterations, so that the interpreter stays quick.
fn max_iterations(pool: &Pool, x: &Named) -> usize {
    (8 * pool.max_len / x.len().max(1)).min(MAX_ITERATIONS)
}

/// Adds a loop over `x` and up to two more arrays. The array that it returns is the last one added.
pub fn array_loop(pool: &mut Pool, rng: &mut StepRng, x: &Named, body: Body) -> Named {
    let mut initial = vec![x.clone()];
    for _ in 0..rng.below(3) {
        let shape = body.state_shape(rng);
        let found = pool.pick(rng, |other| other.shape == shape).filter(|_| rng.below(2) == 0);
        initial.push(found.unwrap_or_else(|| input(pool, rng, &shape)));
    }
    let build = [carrying::<i64>, carrying::<i64>, carrying::<u8>, carrying::<(f32, i16)>];
    let (finals, text) = build[rng.below(build.len())](pool, rng, &initial, &body);

    let mut results = Vec::new();
    for (at, (any, like)) in finals.into_iter().zip(&initial).enumerate().rev() {
        results.push(pool.add_any(any, &like.shape, format!("{text}[{at}]")));
    }
    let first = results.pop().unwrap();
    // Otherwise the first array would hide the others of its rank from the program's results.
    match results.iter().find(|other| other.shape == first.shape) {
        Some(other) if rng.below(3) > 0 => composed(pool, &first, other),
        _ => first,
    }
}

/// Builds the loop with a state of `T`s. Returns its last state and its text.
fn carrying<T: Carried>(
    pool: &mut Pool,
    rng: &mut StepRng,
    initial: &[Named],
    body: &Body,
) -> (Vec<Any>, String) {
    let (form, n) = (rng.below(8), body.iterations);
    let (outside, mut step_text) = (pool.count(), String::new());
    let mut iterate = |k: Acc<i64, Dim0>, state: State<T>| {
        let k = pool.add(k, &[], "the iteration number");
        let parameters: Vec<Named> = (unpack(state, initial).into_iter().zip(initial))
            .map(|(any, like)| pool.add_any(any, &like.shape, format!("the state from {like}")))
            .collect();
        let yields = body.build(pool, rng, &k, &parameters);
        step_text = format!("|{k}, {}| {}", list(&parameters), list(&yields));
        pack::<T>(&yields)
    };
    let start = pack::<T>(initial);
    let (state, head) = match form {
        0..6 => {
            let (count, text) = trip_count(form, n, &initial[0]);
            (afor(count, iterate, start), format!("afor({text}"))
        }
        _ => {
            let stops_early = form == 7;
            let test = |(k, state): (Acc<i64, Dim0>, State<T>)| {
                let goes_on = k.lt(n as i64);
                if !stops_early {
                    return goes_on;
                }
                let total = any_rank!(&unpack(state, initial)[0], |xs| xs.sum_all());
                goes_on & (total % 11).ne(0)
            };
            let next = |(k, state): (Acc<i64, Dim0>, State<T>)| (&k + 1, iterate(k, state));
            let also = if stops_early { " and the first array's sum % 11 != 0" } else { "" };
            (awhile(test, next, (unit(0i64), start)).1, format!("awhile(iteration < {n}{also}"))
        }
    };
    pool.truncate(outside);
    let ty = std::any::type_name::<T>();
    (unpack(state, initial), format!("{head}, {step_text}, {} as {ty})", list(initial)))
}

/// Returns `n` as a constant, an extent of `x`, an input or the result of a kernel.
fn trip_count(form: usize, n: usize, x: &Named) -> (Size, String) {
    match (form, x.shape.iter().position(|&extent| extent == n)) {
        (0, _) => (Size::new(use_(Scalar::new(n as i64))), format!("use_({n})")),
        (1, _) => (Size::new(fill([n], 1i64).sum()), format!("fill([{n}], 1).sum()")),
        (2..5, Some(axis)) => {
            (any_rank!(&x.any, |xs| xs.extent(axis)), format!("{x}.extent({axis})"))
        }
        _ => (Size::new(n), n.to_string()),
    }
}

fn list(arrays: &[Named]) -> String {
    format!("[{}]", arrays.iter().map(Named::to_string).collect::<Vec<_>>().join(", "))
}

/// Adds the composition of two arrays of one shape, which depends on both.
pub fn composed(pool: &mut Pool, x: &Named, y: &Named) -> Named {
    fn with<D: Rank>(xs: &Acc<i64, D>, y: &Named) -> Any {
        D::wrap(zip_with(compose, xs, D::unwrap(&y.any)))
    }
    let any = any_rank!(&x.any, |xs| with(xs, y));
    pool.add_any(any, &x.shape, format!("zip_with(compose, {x}, {y})"))
}

/// Adds the composition of `x` and another array of its shape.
pub fn with_partner(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named {
    let y = partner(pool, rng, x);
    composed(pool, &y, x)
}
