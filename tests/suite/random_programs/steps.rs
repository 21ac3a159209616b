//! Chooses each step of a random program, and generates the maps, folds and index transformations.
//! Arrays pass between steps as `i64`, and every fold's operator is exactly associative, so results
//! do not depend on the back end.

use accel::*;

use super::pool::{Any, Named, Pool, Rank, StepRng};
use super::{columns, contractions, irregular, loops, rows, types};

/// The steps that a program favours. Those that loop or contract need large samples of their own,
/// because each draws many more choices than another step does.
#[derive(Clone, Copy, PartialEq)]
pub enum Theme {
    Mixed,
    Loops,
    Contractions,
    Columns,
    Slices,
    Nested,
}

/// Adds an array or a few to the pool.
pub fn apply(pool: &mut Pool, rng: &mut StepRng, theme: Theme) {
    let step = match (theme, rng.below(24)) {
        (Theme::Loops, ..16) | (Theme::Mixed, 0) => loops::step,
        (Theme::Contractions, ..16) | (Theme::Mixed, 1) => contractions::step,
        (Theme::Columns, ..16) | (Theme::Mixed, 2) => columns::step,
        (Theme::Slices, ..20) => super::slices::step,
        (Theme::Nested, _) => super::nested::step,
        _ => return simple_step(pool, rng),
    };
    let x = pool.pick(rng, |_| true).filter(|_| rng.below(4) > 0);
    step(pool, rng, x);
}

fn simple_step(pool: &mut Pool, rng: &mut StepRng) {
    let is_new = rng.below(8) == 0;
    let Some(x) = pool.pick(rng, |_| true).filter(|_| !is_new) else {
        let rank = [1, 1, 2, 2, 3][rng.below(5)];
        let shape = pool.shape(rng, rank);
        return drop(input(pool, rng, &shape));
    };
    match (&x.any, rng.below(13)) {
        (Any::Rank0(_), 10..) => types::step::<Dim0>(pool, rng, &x),
        (Any::Rank1(_), 10..) => types::row_step::<Dim1>(pool, rng, &x),
        (Any::Rank2(_), 10..) => types::row_step::<Dim2>(pool, rng, &x),
        (Any::Rank3(_), 10..) => types::row_step::<Dim3>(pool, rng, &x),
        (Any::Rank1(_), 5..8) => rows::step::<Dim1>(pool, rng, &x),
        (Any::Rank2(_), 5..8) => rows::step::<Dim2>(pool, rng, &x),
        (Any::Rank3(_), 5..8) => rows::step::<Dim3>(pool, rng, &x),
        (Any::Rank0(_), 8..) => irregular::step::<Dim0>(pool, rng, &x),
        (Any::Rank1(_), 8..) => irregular::step::<Dim1>(pool, rng, &x),
        (Any::Rank2(_), 8..) => irregular::step::<Dim2>(pool, rng, &x),
        (Any::Rank3(_), 8..) => irregular::step::<Dim3>(pool, rng, &x),
        (Any::Rank0(_), 0..3) => grow::<Dim0>(pool, rng, &x),
        (Any::Rank1(_), 0) => grow::<Dim1>(pool, rng, &x),
        (Any::Rank2(_), 0) => grow::<Dim2>(pool, rng, &x),
        (Any::Rank1(_), 1 | 2) => along_axes::<Dim1>(pool, rng, &x),
        (Any::Rank2(_), 1 | 2) => along_axes::<Dim2>(pool, rng, &x),
        (Any::Rank3(_), 0..3) => along_axes::<Dim3>(pool, rng, &x),
        (Any::Rank0(_), _) => any_rank::<Dim0>(pool, rng, &x),
        (Any::Rank1(_), _) => any_rank::<Dim1>(pool, rng, &x),
        (Any::Rank2(_), _) => any_rank::<Dim2>(pool, rng, &x),
        (Any::Rank3(_), _) => any_rank::<Dim3>(pool, rng, &x),
    };
}

/// Adds a step that may fail at some elements, and returns the kind of its error. The step must be
/// the program's last: its array is then a result, so no back end may skip it, and the program has
/// no other error.
pub fn fallible_step(pool: &mut Pool, rng: &mut StepRng, theme: Theme) -> Option<ErrorKind> {
    fn of_rank<D: Rank>(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> ErrorKind {
        // About one element in `n` fails, which is often just one of the whole array.
        let (xs, n) = (D::unwrap(&x.any), [2, x.len() / 4 + 2][rng.below(2)] as i64);
        let (ys, text, kind) = if rng.below(2) == 0 {
            (xs.map(|x| x / (x % n)), format!("x / (x % {n})"), ErrorKind::DivideByZero)
        } else {
            let (table, low) = (use_((1..n).collect::<Vector<i64>>()), rng.below(2) as i64);
            let text = format!("x + (1..{n}).at([x mod {n} - {low}])");
            (xs.map(|x| x + table.at([x.rem_euclid(n) - low])), text, ErrorKind::OutOfBounds)
        };
        pool.add(ys, &x.shape, format!("{x}.map({text})"));
        kind
    }
    let x = pool.pick(rng, |_| true);
    if theme == Theme::Loops {
        loops::fallible_step(pool, rng, x);
        return Some(ErrorKind::OutOfBounds);
    }
    let x = x?;
    let of_rank = [of_rank::<Dim0>, of_rank::<Dim1>, of_rank::<Dim2>, of_rank::<Dim3>];
    Some(of_rank[x.shape.len()](pool, rng, &x))
}

/// Composes two affine functions, each packed into a word. Composition does not commute, and the
/// slopes are made odd so that the result depends on every operand.
pub fn compose(f: Exp<i64>, g: Exp<i64>) -> Exp<i64> {
    let unpack = |x: Exp<i64>| ((x >> 32).cast::<u32>() | 1, x.cast::<u32>());
    let ((a, b), (c, d)) = (unpack(f), unpack(g));
    (a * c).cast::<i64>() << 32 | (b * c + d).cast::<i64>()
}

pub type Operator = (fn(Exp<i64>, Exp<i64>) -> Exp<i64>, &'static str);

pub fn operator(rng: &mut StepRng) -> Operator {
    let all: [Operator; 4] =
        [(compose, "compose"), (compose, "compose"), (|a, b| a + b, "add"), (Exp::max, "max")];
    all[rng.below(all.len())]
}

pub fn boundary(rng: &mut StepRng) -> Boundary<i64> {
    [Boundary::Clamp, Boundary::Mirror, Boundary::Wrap, Boundary::Constant(5)][rng.below(4)]
}

/// A new input, held in columns of some width.
pub fn input(pool: &mut Pool, rng: &mut StepRng, shape: &[usize]) -> Named {
    fn of_rank<D: Rank>(pool: &mut Pool, rng: &mut StepRng, shape: &[usize]) -> Named {
        let mut extents = D::Extents::default();
        extents.as_mut().copy_from_slice(shape);
        let (xs, ty) = match rng.below(4) {
            0 => (use_(Array::from_fn(extents, |_| rng.word() as u8).unwrap()).cast(), "u8"),
            1 => (use_(Array::from_fn(extents, |_| rng.word() as i32).unwrap()).cast(), "i32"),
            _ => (use_(Array::from_fn(extents, |_| rng.word()).unwrap()), "i64"),
        };
        pool.add(xs, shape, format!("random::<{ty}>()"))
    }
    [of_rank::<Dim0>, of_rank::<Dim1>, of_rank::<Dim2>, of_rank::<Dim3>][shape.len()](
        pool, rng, shape,
    )
}

/// Another array of the shape of `x`, or a new one.
pub fn partner(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named {
    let found = pool.pick(rng, |other| other.shape == x.shape && other.name != x.name);
    found.unwrap_or_else(|| input(pool, rng, &x.shape))
}

fn any_rank<D: Rank>(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named {
    let (xs, k) = (D::unwrap(&x.any), rng.below(100) as i64 + 2);
    let (ys, text) = match rng.below(14) {
        0 => (&xs * k + 1, format!("{x} * {k} + 1")),
        1 => {
            let costly = xs.map(|x| (0..6).fold(x, |x, _| x / k + x * x));
            (costly, format!("{x}.map(six times x / {k} + x * x)"))
        }
        2 => {
            let branches = xs.map(|x| cond((x & 3).ne(0), || k / (x & 3) + x, || !x));
            (branches, format!("{x}.map(if x & 3 != 0 {{ {k} / (x & 3) + x }} else {{ !x }})"))
        }
        3 => {
            let indexed = xs.imap(|index, x| index.as_ref().iter().fold(x, |x, &at| x * k + at));
            (indexed, format!("{x}.imap(x * {k} + at, for each axis)"))
        }
        4 => {
            let parts =
                xs.map(|x| (x.cast::<u8>(), x.cast::<i16>().cast::<f32>(), x.lt(0))).compute();
            let joined = parts.map(|(a, b, c)| select(c, a.cast(), b.cast::<i64>() << 30));
            (joined, format!("{x}.map(split).compute().map(join)"))
        }
        5 | 6 => {
            let y = partner(pool, rng, x);
            (zip_with(compose, &xs, D::unwrap(&y.any)), format!("zip_with(compose, {x}, {y})"))
        }
        7 => {
            let scalar = pool.pick(rng, |other| other.shape.is_empty());
            let s = scalar.unwrap_or_else(|| input(pool, rng, &[]));
            (&xs - Dim0::unwrap(&s.any), format!("{x} - {s}"))
        }
        8 => {
            let Some(y) = pool.pick(rng, |other| other.shape.len() == 1) else { return x.clone() };
            let (ys, n) = (Dim1::unwrap(&y.any), y.len() as i64 + 1);
            let read =
                |x: Exp<i64>| cond((x % n).abs().lt(ys.len()), || ys.at([(x % n).abs()]), || x);
            (xs.map(read), format!("{x}.map({y}.at([(x % {n}).abs()]) where that exists)"))
        }
        9 => {
            let (f, name) = operator(rng);
            return pool.add(xs.fold_all(f, k), &[], format!("{x}.fold_all({name}, {k})"));
        }
        12 => {
            let step = |i, (seen, x): (Local<i64, 4>, Exp<i64>)| {
                (seen.with(x & 3, x + i), seen.at(i & 3) + x / k)
            };
            let stirred = xs.map(|x| for_(0, x & 7, step, (Local::new([k; 4]), x)).1);
            (stirred, format!("{x}.map(x & 7 iterations through a Local, with {k})"))
        }
        13 => {
            let options = xs.map(|x| (x & 1).eq(1).then_some((x >> 1, x.lt(0)))).compute();
            let joined =
                options.map(|o| o.match_(|o| o.map_or(lift(k), |(x, flag)| select(flag, x, !x))));
            (joined, format!("{x}.map(to an Option).compute().map(match, with {k})"))
        }
        10 => return pool.add(xs.flatten(), &[x.len()], format!("{x}.flatten()")),
        _ => {
            let rows = (1..=k as usize).rfind(|rows| x.len().is_multiple_of(*rows)).unwrap_or(1);
            let shape = [rows, x.len() / rows];
            return pool.add(xs.reshape(shape), &shape, format!("{x}.reshape({shape:?})"));
        }
    };
    pool.add(ys, &x.shape, text)
}

fn grow<D: Rank + CanGrow<Larger: Rank>>(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named {
    let (axis, n) = (rng.below(D::RANK + 1), pool.extent(rng, pool.max_len / x.len().max(1)));
    let (xs, mut shape) = (D::unwrap(&x.any), x.shape.clone());
    shape.insert(axis, n);
    // Sometimes the extent is known only after a kernel has run.
    let (size, text) = match rng.below(4) {
        0 => (Size::new(fill([n], 1i64).sum()), format!("fill([{n}], 1).sum()")),
        _ => (Size::new(n), n.to_string()),
    };
    pool.add(xs.replicate(axis, size), &shape, format!("{x}.replicate({axis}, {text})"))
}

fn along_axes<D: Rank + HasAxis<Smaller: Rank>>(
    pool: &mut Pool,
    rng: &mut StepRng,
    x: &Named,
) -> Named {
    let (xs, axis, (f, name)) = (D::unwrap(&x.any), rng.below(D::RANK), operator(rng));
    let (mut shape, last, extent) = (x.shape.clone(), D::RANK - 1, x.shape[axis]);
    let is_foldable = x.shape[..last].iter().product::<usize>() <= pool.max_len;
    match rng.below(9) {
        0 | 1 if is_foldable => {
            pool.add(xs.fold(f, 7), &shape[..last], format!("{x}.fold({name}, 7)"))
        }
        2 if shape[last] > 0 => {
            let y = partner(pool, rng, x);
            let pairs = xs.zip(D::unwrap(&y.any)).fold1(|a, b| (f(a.0, b.0), compose(a.1, b.1)));
            let text = format!("zip({x}, {y}).fold1(({name}, compose)).map(xor)");
            pool.add(pairs.map(|(a, b)| a ^ b), &shape[..last], text)
        }
        3 if is_foldable => {
            let broadcast = xs.fold(f, 7).replicate(last, xs.extent(last));
            pool.add(
                &xs - broadcast,
                &shape,
                format!("{x} - {x}.fold({name}, 7).replicate({last}, ..)"),
            )
        }
        4 if extent > 0 => {
            let at = rng.below(extent);
            shape.remove(axis);
            pool.add(xs.index_axis(axis, at), &shape, format!("{x}.index_axis({axis}, {at})"))
        }
        5 => {
            let start = rng.below(extent.min(5) + 1);
            let end = extent - rng.below((extent - start).min(5) + 1);
            shape[axis] = end - start;
            pool.add(
                xs.slice(axis, start..end),
                &shape,
                format!("{x}.slice({axis}, {start}..{end})"),
            )
        }
        6 => {
            let mirrored = xs.backpermute(xs.shape(), |mut index| {
                index.as_mut()[axis] = xs.extent(axis) - 1 - index.as_ref()[axis];
                index
            });
            pool.add(
                &xs * 3 - mirrored,
                &shape,
                format!("{x} * 3 - {x}.backpermute(mirror {axis})"),
            )
        }
        _ => {
            shape[last.saturating_sub(1)..].reverse();
            pool.add(xs.transpose(), &shape, format!("{x}.transpose()"))
        }
    }
}
