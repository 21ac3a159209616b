//! Generates the contractions of random programs: products of matrices in several semirings and
//! spellings, and small convolutions. Floats hold only small integers, so that neither the grouping
//! of a sum nor a fused multiply-add can change a result.

use accel::*;

use super::pool::{Named, Pool, Rank, StepRng};
use super::steps::{boundary, compose, input};

/// A contraction has at most this many terms for each element that an array may have.
const TERMS_PER_ELEMENT: usize = 8;

type Binary<T> = fn(Exp<T>, Exp<T>) -> Exp<T>;

/// How a contraction makes its terms and folds them. Only `plus` need be associative.
struct Semiring<T: Num> {
    from_word: fn(Exp<i64>) -> Exp<T>,
    times: Binary<T>,
    plus: Binary<T>,
    /// Whether the operators are those of `matmul`.
    is_arithmetic: bool,
    name: &'static str,
}

impl<T: Num> Semiring<T> {
    fn new(
        from_word: fn(Exp<i64>) -> Exp<T>,
        [plus, times]: [Binary<T>; 2],
        name: &'static str,
    ) -> Self {
        Semiring { from_word, times, plus, is_arithmetic: false, name }
    }

    fn arithmetic(from_word: fn(Exp<i64>) -> Exp<T>, name: &'static str) -> Self {
        let semiring = Semiring::new(from_word, [|a, b| a + b, |a, b| a * b], name);
        Semiring { is_arithmetic: true, ..semiring }
    }
}

/// Draws a semiring and evaluates `$body` with it. The semirings differ in type.
macro_rules! with_semiring {
    ($rng:expr, |$semiring:ident| $body:expr) => {
        match $rng.below(9) {
            which @ 0..3 => {
                let $semiring = match which {
                    0 => Semiring::<i64>::arithmetic(|x| x, "i64 (add, mul)"),
                    1 => Semiring::new(|x| x, [compose, |a, b| a ^ b], "i64 (compose, xor)"),
                    _ => Semiring::new(|x| x, [Exp::max, |a, b| a - b], "i64 (max, sub)"),
                };
                $body
            }
            which @ 3..5 => {
                let $semiring = match which {
                    3 => Semiring::<i32>::arithmetic(|x| x.cast(), "i32 (add, mul)"),
                    _ => Semiring::new(|x| x.cast(), [|a, b| a ^ b, Exp::min], "i32 (xor, min)"),
                };
                $body
            }
            which => {
                let $semiring = match which {
                    5 | 6 => Semiring::new(
                        |x| (x % 1000).cast(),
                        [Exp::min, |a, b| a + b],
                        "f32 % 1000 (min, add)",
                    ),
                    _ => Semiring::<f32>::arithmetic(|x| (x % 5).cast(), "f32 % 5 (add, mul)"),
                };
                $body
            }
        }
    };
}

/// Adds a contraction whose first operand is `x`, or a new input, and perhaps a consumer of it.
pub fn step(pool: &mut Pool, rng: &mut StepRng, x: Option<Named>) -> Named {
    let is_convolution = rng.below(4) == 0;
    let (least_rank, max_len) = (2 + usize::from(is_convolution), pool.max_len);
    let suits = |x: &Named| {
        let padded_len: usize = x.shape.iter().map(|&extent| extent.max(1)).product();
        x.shape.len() >= least_rank && padded_len <= max_len
    };
    let x = x.filter(suits).unwrap_or_else(|| {
        let (rank, max_len) = (least_rank.max(2 + rng.below(2)), max_len >> (2 + rng.below(3)));
        let shape = pool.balanced_shape(rng, rank, max_len);
        input(pool, rng, &shape)
    });
    let y = if is_convolution && x.len() > 0 {
        with_semiring!(rng, |semiring| convolution(pool, rng, &x, semiring))
    } else {
        let rows = x.shape[..x.shape.len() - 1].iter().product::<usize>().max(1);
        let room = (TERMS_PER_ELEMENT * max_len / x.len().max(1)).min(max_len / rows);
        let columns = pool.balanced_shape(rng, 1, room.min(max_len.isqrt() * 2))[0];
        product(pool, rng, &x, columns)
    };
    [consumer::<Dim2>, consumer::<Dim3>][y.shape.len() - 2](pool, rng, &y)
}

/// Adds the product of `x`, a matrix or a batch of them, and an operand with that many `columns`.
pub fn product(pool: &mut Pool, rng: &mut StepRng, x: &Named, columns: usize) -> Named {
    with_semiring!(rng, |semiring| match x.shape.len() {
        2 => product_in::<_, Dim2>(pool, rng, x, columns, semiring),
        _ => product_in::<_, Dim3>(pool, rng, x, columns, semiring),
    })
}

fn product_in<T: Num + Ordered, D: Rank + HasAxis<Smaller: Rank + HasAxis> + CanGrow>(
    pool: &mut Pool,
    rng: &mut StepRng,
    x: &Named,
    columns: usize,
    Semiring { from_word, times, plus, is_arithmetic, name }: Semiring<T>,
) -> Named {
    let (row_axis, last) = (D::RANK - 2, D::RANK - 1);
    let (batch, depth) = (&x.shape[..row_axis], x.shape[last]);
    let a = D::unwrap(&x.any);
    let (b, right) = match rng.below(4) {
        0 if columns == x.shape[row_axis] => (a.transpose(), format!("{x}.transpose()")),
        0 | 1 => {
            let y = operand(pool, rng, &[batch, &[columns, depth]].concat());
            (D::unwrap(&y.any).transpose(), format!("{y}.transpose()"))
        }
        2 if D::RANK == 3 => {
            let y = operand(pool, rng, &[depth, columns]);
            (D::Smaller::unwrap(&y.any).replicate(0, a.extent(0)), format!("{y}.replicate(0, ..)"))
        }
        _ => {
            let y = operand(pool, rng, &[batch, &[depth, columns]].concat());
            (D::unwrap(&y.any), y.to_string())
        }
    };
    let (mut a, mut b) = (a.map(from_word), b.map(from_word));
    let stored = if rng.below(3) == 0 { ", stored" } else { "" };
    if !stored.is_empty() {
        (a, b) = (a.transpose().compute().transpose(), b.compute());
    }
    let (m, n, seed) = (a.extent(row_axis), b.extent(last), from_word(lift(7)));
    let (c, spelling) = match rng.below(5) {
        0 | 1 if is_arithmetic => (a.matmul(b), "matmul"),
        0 | 2 => {
            let terms = zip_with(times, a.replicate(last, n), b.transpose().replicate(row_axis, m));
            (if depth > 0 { terms.fold1(plus) } else { terms.fold(plus, seed) }, "fold1")
        }
        3 => {
            let terms = zip_with(times, a.replicate(last + 1, n), b.replicate(row_axis, m));
            (terms.fold_axis(plus, seed, last), "fold_axis")
        }
        _ => {
            let terms = generate(a.replicate(last, n).shape(), |index| {
                let (batch, ijk) = index.as_ref().split_at(row_axis);
                let at = |xs: &Acc<T, D>, row, column| {
                    let index = [batch, &[row, column]].concat();
                    xs.at(D::Position::try_from(index).ok().unwrap())
                };
                times(at(&a, ijk[0], ijk[2]), at(&b, ijk[2], ijk[1]))
            });
            (terms.fold(plus, seed), "generate")
        }
    };
    let shape = [&x.shape[..last], &[columns]].concat();
    pool.add(c.cast(), &shape, format!("product({x}, {right}{stored}) in {name}, by {spelling}"))
}

/// An array of the program that has this shape, or a new input that later steps cannot pick,
/// because it may be larger than `max_len`.
fn operand(pool: &mut Pool, rng: &mut StepRng, shape: &[usize]) -> Named {
    pool.pick(rng, |other| other.shape == shape).unwrap_or_else(|| {
        let count = pool.count();
        let new = input(pool, rng, shape);
        pool.truncate(count);
        new
    })
}

/// Convolves `x`, whose first axis holds the channels of one or two images.
fn convolution<T: Num + Ordered>(
    pool: &mut Pool,
    rng: &mut StepRng,
    x: &Named,
    Semiring { from_word, times, plus, name, .. }: Semiring<T>,
) -> Named {
    let images = if x.shape[0].is_multiple_of(2) { 1 + rng.below(2) } else { 1 };
    let (channels, stride) = (x.shape[0] / images, [1, 1, 2][rng.below(3)]);
    let [height, width] = [[3, 3], [3, 3], [1, 3], [2, 2], [1, 1], [5, 2]][rng.below(6)];
    let [rows, columns] = [x.shape[1], x.shape[2]].map(|extent| extent.div_ceil(stride));
    let (taps, points) = (height * width, images * rows * columns);
    let room = TERMS_PER_ELEMENT * pool.max_len / (points * channels * taps);
    let filters = 1 + rng.below(room.min(pool.max_len / points).min(40));

    let w = operand(pool, rng, &[filters * channels, height, width]);
    let weights = Dim3::unwrap(&w.any).map(from_word).reshape([filters, channels, height, width]);
    let pixels = Dim3::unwrap(&x.any).reshape([images, channels, x.shape[1], x.shape[2]]);
    let (boundary, form) = (boundary(rng), rng.below(3));
    let [stride, height, width] = [stride, height, width].map(|n| n as i64);
    let term = |[image, filter, row, column, channel, dy, dx]: [Exp<i64>; 7]| {
        let at = [image, channel, row * stride + dy - height / 2, column * stride + dx - width / 2];
        times(from_word(pixels.at_with(at, boundary)), weights.at([filter, channel, dy, dx]))
    };
    let (ys, spelling) = match form {
        0 => {
            let shape = [images, filters, rows, columns, channels * taps];
            let terms = generate(shape, |[n, f, r, c, k]| {
                term([n, f, r, c, k / (height * width), k / width % height, k % width])
            });
            (terms.fold1(plus), "one fold")
        }
        1 => {
            let shape = [images, filters, rows, columns, channels, taps];
            let terms = generate(shape, |[n, f, r, c, k, tap]| {
                term([n, f, r, c, k, tap / width, tap % width])
            });
            (terms.fold1(plus).fold1(plus), "two folds")
        }
        _ => {
            let terms = generate([images, filters, rows, columns, channels], |[n, f, r, c, k]| {
                let tap = |tap: i64| term([n, f, r, c, k, lift(tap / width), lift(tap % width)]);
                (0..height * width).map(tap).reduce(plus).unwrap()
            });
            (terms.fold1(plus), "unrolled taps")
        }
    };
    let shape = [images * filters, rows, columns];
    let operands = format!("{x} as {images} images, {w}, stride {stride}, {boundary:?}");
    let text = format!("convolution({operands}) in {name}, by {spelling}");
    pool.add(ys.cast().reshape(shape), &shape, text)
}

/// Adds a step that can fuse into the contraction `x`, or none.
fn consumer<D: Rank + HasAxis<Smaller: Rank>>(
    pool: &mut Pool,
    rng: &mut StepRng,
    x: &Named,
) -> Named {
    let (xs, last) = (D::unwrap(&x.any), D::RANK - 1);
    let (ys, text) = match rng.below(5) {
        0 => {
            let bias = operand(pool, rng, &x.shape[1..]);
            let copies = D::Smaller::unwrap(&bias.any).replicate(0, xs.extent(0));
            ((xs + copies % 9).max(0), format!("({x} + {bias}.replicate(0, ..) % 9).max(0)"))
        }
        1 => {
            let tops = xs.fold(Exp::max, 0).replicate(last, xs.extent(last));
            (xs - tops, format!("{x} - {x}.fold(max, 0).replicate({last}, ..)"))
        }
        2 => (
            xs.imap(|index, x| index.as_ref().iter().fold(x, |x, &at| x * 3 + at)),
            format!("{x}.imap(x * 3 + at, for each axis)"),
        ),
        _ => return x.clone(),
    };
    pool.add(ys, &x.shape, text)
}
