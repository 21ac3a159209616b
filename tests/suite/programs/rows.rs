//! Tests programs that work along the rows or the columns of a matrix. Some are generic over the
//! rank.

use accel::*;

use super::{assert_close, total, uniform, uniform_matrix};
use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        sums_of_rows_and_of_columns,
        transposition,
        softmax_by_indexing,
        softmax_at_any_rank,
        a_generic_library,
        the_largest_of_each_row,
    );
}

/// Short rows, long rows, and neither.
const SHAPES: [[usize; 2]; 3] = [[701, 3], [3, 1201], [37, 53]];

fn columns(m: &Matrix<f32>) -> Vec<Vec<f32>> {
    let ([_, width], items) = (m.shape(), m.as_slice().unwrap());
    (0..width).map(|j| items[j..].iter().step_by(width).copied().collect()).collect()
}

fn sums_of_rows_and_of_columns(on: &Target) {
    let by_row = on.run1(|m: Acc<f32, Dim2>| m.sum()).unwrap();
    let by_column = on.run1(|m: Acc<f32, Dim2>| m.transpose().sum()).unwrap();
    for shape in SHAPES {
        let m = uniform_matrix(shape, 1);
        let rows = m.as_slice().unwrap().chunks(shape[1]);
        let want: Vec<f64> = rows.map(|row| total(row.iter().copied())).collect();
        assert_close(by_row.call(&m).unwrap().as_slice().unwrap(), &want, 1e-5);
        let want: Vec<f64> = columns(&m).into_iter().map(total).collect();
        assert_close(by_column.call(&m).unwrap().as_slice().unwrap(), &want, 1e-5);
    }
}

fn transposition(on: &Target) {
    let transpose = on.run1(|m: Acc<f32, Dim2>| m.transpose()).unwrap();
    for [height, width] in SHAPES {
        let m = uniform_matrix([height, width], 2);
        let got = transpose.call(&m).unwrap();
        assert_eq!(got.shape(), [width, height]);
        assert_same(got.as_slice().unwrap(), &columns(&m).concat());
    }
}

/// Scores whose exponentials overflow an `f32` unless the largest is taken off first.
fn scores<S: Extents>(shape: S) -> Array<f32, S::Dim> {
    let items = uniform(shape.as_ref().iter().product(), 3);
    Array::from_vec(shape, items.iter().map(|x| 100.0 + 8.0 * x).collect()).unwrap()
}

#[track_caller]
fn assert_softmax<D: HasAxis>(got: &Array<f32, D>, scores: &Array<f32, D>) {
    let softmax = |row: &[f32]| {
        let powers: Vec<f64> = row.iter().map(|&x| f64::from(x).exp()).collect();
        let sum: f64 = powers.iter().sum();
        powers.into_iter().map(move |power| power / sum)
    };
    let rows = scores.as_slice().unwrap().chunks(scores.shape().as_ref()[D::RANK - 1]);
    // As logarithms, so that the small probabilities count too.
    let want: Vec<f64> = rows.flat_map(softmax).map(f64::ln).collect();
    assert_eq!(got.shape(), scores.shape());
    assert_close(&got.to_vec().unwrap().into_iter().map(f32::ln).collect::<Vec<_>>(), &want, 1e-5);
}

fn softmax_by_indexing(on: &Target) {
    let softmax = |xs: Acc<f32, Dim2>| {
        let (top, [_, width]) = (maximum(&xs), xs.shape());
        let e = imap(|[row, _], x| (x - top.at([row])).exp(), &xs);
        &e / e.sum().replicate(1, width)
    };
    let softmax = on.run1(softmax).unwrap();
    for scores in SHAPES.map(scores) {
        assert_softmax(&softmax.call(&scores).unwrap(), &scores);
    }
}

fn softmax<T: Float, D: HasAxis>(xs: &Acc<T, D>) -> Acc<T, D> {
    let last = D::RANK - 1;
    let n = xs.extent(last);
    let e = (xs - xs.maximum().replicate(last, &n)).exp();
    &e / e.sum().replicate(last, n)
}

fn softmax_at_any_rank(on: &Target) {
    let (vector, matrix, cube) = (scores([1001]), scores([37, 53]), scores([3, 5, 67]));
    assert_softmax(&on.run(softmax(&use_(&vector))).unwrap(), &vector);
    assert_softmax(&on.run(softmax(&use_(&matrix))).unwrap(), &matrix);
    assert_softmax(&on.run(softmax(&use_(&cube))).unwrap(), &cube);
}

/// Generic over the float type and the rank, on the back end that its caller picks.
struct RmsNorm<T, D> {
    apply: Prepared<Arguments<T, D>, Array<T, D>>,
}

type Arguments<T, D> = (Array<T, D>, Scalar<T>);

impl<T: Float, D: HasAxis> RmsNorm<T, D> {
    fn new(backend: impl Into<Backend>) -> Result<Self> {
        let apply = backend.into().run1(|x: Acc<T, D>, epsilon: Acc<T, Dim0>| {
            let last = D::RANK - 1;
            let n = x.extent(last);
            let mean_square = (&x * &x).sum() / unit(&n).cast::<T>();
            x / (mean_square + epsilon).sqrt().replicate(last, n)
        })?;
        Ok(Self { apply })
    }

    fn apply(&self, x: &Array<T, D>, epsilon: T) -> Result<Array<T, D>> {
        self.apply.call((x, epsilon))
    }
}

fn a_generic_library(on: &Target) {
    let xs = uniform(3 * 7 * 59, 4);
    let normalised = |width: usize| -> Vec<f64> {
        let scale = |row: &[f32]| (total(row.iter().map(|x| x * x)) / width as f64 + 0.25).sqrt();
        let scales: Vec<f64> = xs.chunks(width).map(scale).collect();
        xs.iter().enumerate().map(|(at, &x)| f64::from(x) / scales[at / width]).collect()
    };
    let wide: Vector<f64> = xs.iter().map(|&x| f64::from(x)).collect();
    let got = RmsNorm::new(Backend::clone(on)).unwrap().apply(&wide, 0.25).unwrap();
    assert_close(got.as_slice().unwrap(), &normalised(xs.len()), 1e-7);
    let cube = Array::from_vec([3, 7, 59], xs.clone()).unwrap();
    let got = RmsNorm::new(Backend::clone(on)).unwrap().apply(&cube, 0.25).unwrap();
    assert_close(got.as_slice().unwrap(), &normalised(59), 1e-5);
}

/// The `K` largest elements of each row, in descending order.
fn top<const K: usize>(m: Acc<f32, Dim2>) -> Acc<[f32; K], Dim1> {
    generate([m.extent(0)], |[row]| {
        let insert = |col, best: [Exp<f32>; K]| {
            let mut x = m.at([row, col]);
            best.map(|b| {
                let high = b.max(x);
                x = b.min(x);
                high
            })
        };
        for_(0, m.extent(1), insert, [f32::NEG_INFINITY; K])
    })
}

fn the_largest_of_each_row(on: &Target) {
    let top = on.run1(top::<5>).unwrap();
    let largest = |row: &[f32]| {
        let mut row = [row, &[f32::NEG_INFINITY; 5]].concat();
        row.sort_by(|a, b| b.total_cmp(a));
        std::array::from_fn(|k| row[k])
    };
    for shape in SHAPES {
        let m = uniform_matrix(shape, 5);
        let want: Vec<[f32; 5]> = m.as_slice().unwrap().chunks(shape[1]).map(largest).collect();
        assert_same(&top.call(&m).unwrap().to_vec().unwrap(), &want);
    }
}
