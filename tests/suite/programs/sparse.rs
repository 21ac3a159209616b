//! Tests sparse matrices in CSR format: products with a vector, and conjugate gradients.

use accel::*;

use super::assert_close;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: spmv_by_segments, spmv_by_a_loop_in_each_row, conjugate_gradients);
}

type V = Acc<f64, Dim1>;
/// The columns and the values of each row.
type Rows = [Vec<(usize, f64)>];

#[derive(Arrays)]
struct Csr {
    offsets: Acc<i32, Dim1>,
    cols: Acc<i32, Dim1>,
    vals: V,
}

impl Csr {
    fn times(&self, x: &V) -> V {
        let products = &self.vals * gather(&self.cols, x);
        products.fold_seg(|a, b| a + b, 0.0, Segments::offsets(&self.offsets))
    }
}

fn times_by_a_loop(m: &Csr, x: &V) -> V {
    generate(
        [m.offsets.len() - 1],
        exp!(|[row]| {
            let mut total = 0.0;
            for k in m.offsets[[row]] as i64..m.offsets[[row + 1]] as i64 {
                total += m.vals[[k]] * x[[m.cols[[k]] as i64]];
            }
            total
        }),
    )
}

fn compress(rows: &Rows) -> CsrHost {
    let entries = |rows: &Rows| rows.iter().map(Vec::len).sum::<usize>() as i32;
    CsrHost {
        offsets: (0..=rows.len()).map(|i| entries(&rows[..i])).collect(),
        cols: rows.iter().flatten().map(|&(col, _)| col as i32).collect(),
        vals: rows.iter().flatten().map(|&(_, val)| val).collect(),
    }
}

fn times_on_host(rows: &Rows, x: &[f64]) -> Vec<f64> {
    rows.iter().map(|row| row.iter().map(|&(col, val)| val * x[col]).sum()).collect()
}

fn check_product(on: &Target, times: fn(&Csr, &V) -> V) {
    let mut random = fastrand::Rng::with_seed(1);
    let x: Vec<f64> = (0..211).map(|_| random.f64()).collect();
    // Empty rows at both ends and in a run, and one row far longer than the rest.
    let lengths = (0..301).map(|i| match i {
        0 | 100..140 | 300 => 0,
        17 => 1500,
        _ => i % 13,
    });
    let row = |length| (0..length).map(|_| (random.usize(..x.len()), random.f64())).collect();
    let rows: Vec<Vec<_>> = lengths.map(row).collect();
    let (times, matrix) = (on.run1(times).unwrap(), compress(&rows));
    let got = times.call((&matrix, Vector::from(x.clone()))).unwrap();
    assert_close(got.as_slice().unwrap(), &times_on_host(&rows, &x), 1e-12);
    let too_short = times.call((&matrix, Vector::from(x[..200].to_vec())));
    assert_eq!(too_short.unwrap_err().kind(), ErrorKind::OutOfBounds);
}

fn spmv_by_segments(on: &Target) {
    check_product(on, Csr::times);
}

fn spmv_by_a_loop_in_each_row(on: &Target) {
    check_product(on, times_by_a_loop);
}

#[derive(Arrays)]
struct State {
    x: V,
    r: V,
    p: V,
    rr: Acc<f64, Dim0>,
    steps: Acc<i32, Dim0>,
}

fn solve(a: Csr, b: V, tolerance: Acc<f64, Dim0>) -> State {
    let rr = (&b * &b).sum();
    let start = State { x: fill(b.shape(), 0.0), rr, r: b.clone(), p: b, steps: unit(0) };
    awhile(
        |s| s.rr.sqrt().gt(&tolerance) & s.steps.lt(100),
        |s| {
            let ap = a.times(&s.p);
            let alpha = &s.rr / (&s.p * &ap).sum();
            let r = s.r - &alpha * ap;
            let rr = (&r * &r).sum();
            State { x: s.x + alpha * &s.p, p: &r + &rr / s.rr * s.p, r, rr, steps: s.steps + 1 }
        },
        start,
    )
}

fn conjugate_gradients(on: &Target) {
    // A ring with chords, whose eigenvalues lie in 4..=12, so each step gains more than half a digit.
    let n = 401;
    let stencil = [(0, 8.0), (1, -1.0), (n - 1, -1.0), (20, -1.0), (n - 20, -1.0)];
    let rows: Vec<_> = (0..n).map(|i| stencil.map(|(d, a)| ((i + d) % n, a)).to_vec()).collect();
    let mut random = fastrand::Rng::with_seed(2);
    let want: Vec<f64> = (0..n).map(|_| random.f64()).collect();
    let b = Vector::from(times_on_host(&rows, &want));
    let out = on.run1(solve).unwrap().call((compress(&rows), b, 1e-10)).unwrap();
    assert_close(out.x.as_slice().unwrap(), &want, 1e-10);
    assert!((15..=23).contains(&out.steps.item().unwrap()), "{:?}", out.steps);
}
