//! Sets up and checks the programs after PolyBench, NPBench and Rodinia. Their sizes are odd.

use accel::*;

use super::{floats, random, random_at, shaped, uniform_integers};
use crate::check::{Within, close, equal, in_parallel, sampled, total};
use crate::measure::Outcome;
use crate::programs::classics;
use crate::trial::{Report, Trial};

/// A matrix of `f64` on the host.
#[derive(Clone)]
struct Grid {
    shape: [usize; 2],
    cells: Vec<f64>,
}

impl Grid {
    fn of<T: Prim + Into<f64>>(matrix: &Matrix<T>) -> Result<Grid> {
        let cells = matrix.as_slice()?.iter().map(|&x| x.into()).collect();
        Ok(Grid { shape: matrix.shape(), cells })
    }

    /// The cell that is nearest to `[i, j]`.
    fn at(&self, i: isize, j: isize) -> f64 {
        let [rows, columns] = self.shape.map(|extent| extent as isize);
        self.cells[(i.clamp(0, rows - 1) * columns + j.clamp(0, columns - 1)) as usize]
    }

    /// A grid of the same shape, with `cell` of each index and of the element there.
    fn imap(&self, cell: impl Fn(isize, isize, f64) -> f64 + Sync) -> Grid {
        let [rows, columns] = self.shape;
        let row = |i: usize| {
            let old = self.cells[i * columns..][..columns].iter().zip(0..);
            Vec::from_iter(old.map(|(&x, j)| cell(i as isize, j, x)))
        };
        Grid { shape: self.shape, cells: in_parallel(rows, row).concat() }
    }

    fn check<T: Prim + Into<f64>>(&self, got: &Matrix<T>, within: Within) -> Outcome<()> {
        close(got, self.shape, within, |at| self.cells[at])
    }
}

pub fn jacobi_2d(trial: &Trial) -> Outcome<Report> {
    let shape = trial.scale.pick([4001, 4003], [1501, 1503], [21, 37]);
    let a = shaped(trial, shape, |n| random(n, 1).cast::<f64>())?;
    let check = |got: &Matrix<f64>| {
        let [rows, columns] = shape.map(|extent| 1..extent as isize - 1);
        let step = |a: Grid, _| {
            a.imap(|i, j, x| match rows.contains(&i) && columns.contains(&j) {
                true => {
                    0.2 * (x + a.at(i, j - 1) + a.at(i, j + 1) + a.at(i + 1, j) + a.at(i - 1, j))
                }
                false => x,
            })
        };
        (0..40).fold(Grid::of(&a)?, step).check(got, Within::Absolute(0.0))
    };
    trial.run(classics::jacobi_2d, |f| f.call(&a), check)
}

pub fn fdtd_2d(trial: &Trial) -> Outcome<Report> {
    let shape = trial.scale.pick([1999, 2601], [1001, 1299], [23, 35]);
    let field = |stream| floats(trial, shape, stream, 0.0..1.0);
    let (ex, ey, hz, source) = (field(1)?, field(2)?, field(3)?, floats(trial, [51], 4, 0.0..1.0)?);
    let check = |got: &(Matrix<f32>, Matrix<f32>, Matrix<f32>)| {
        let (mut ex, mut ey, mut hz) = (Grid::of(&ex)?, Grid::of(&ey)?, Grid::of(&hz)?);
        for &drive in source.as_slice()? {
            ey = ey.imap(|i, j, e| match i {
                0 => drive.into(),
                _ => e - 0.5 * (hz.at(i, j) - hz.at(i - 1, j)),
            });
            ex = ex.imap(|i, j, e| e - 0.5 * (hz.at(i, j) - hz.at(i, j - 1)));
            hz = hz.imap(|i, j, h| {
                h - 0.7 * (ex.at(i, j + 1) - ex.at(i, j) + ey.at(i + 1, j) - ey.at(i, j))
            });
        }
        // Along the edges the fields grow with each step.
        let within = Within::Both { absolute: 5e-4, relative: 1e-5 };
        [(ex, &got.0), (ey, &got.1), (hz, &got.2)].iter().try_for_each(|(a, b)| a.check(b, within))
    };
    trial.run(classics::fdtd_2d, |f| f.call((&ex, &ey, &hz, &source)), check)
}

pub fn floyd_warshall(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.pick(1501, 701, 27);
    let lengths = shaped(trial, [n, n], |count| uniform_integers(count, 1000) + 1)?;
    let check = |got: &Matrix<i32>| {
        let mut d = lengths.to_vec()?;
        for k in 0..n {
            let onward = d[k * n..][..n].to_vec();
            for row in d.chunks_mut(n) {
                let first = row[k];
                row.iter_mut().zip(&onward).for_each(|(d, rest)| *d = (first + rest).min(*d));
            }
        }
        equal(got, [n, n], |at| d[at])
    };
    trial.run(classics::floyd_warshall, |f| f.call(&lengths), check)
}

pub fn correlation(trial: &Trial) -> Outcome<Report> {
    let [rows, n] = trial.scale.pick([20001, 601], [8001, 501], [45, 21]);
    let data = floats(trial, [rows, n], 1, 0.0..1.0)?;
    let check = |got: &Matrix<f32>| {
        let xs = data.as_slice()?;
        let columns = in_parallel(n, |j| {
            let column = || xs[j..].iter().step_by(n).map(|&x| f64::from(x));
            let mean = column().sum::<f64>() / rows as f64;
            let norm = column().map(|x| (x - mean).powi(2)).sum::<f64>().sqrt();
            Vec::from_iter(column().map(|x| (x - mean) / norm))
        });
        let want =
            |at: usize| columns[at / n].iter().zip(&columns[at % n]).map(|(a, b)| a * b).sum();
        sampled(got, [n, n], Within::Absolute(2e-5), want)
    };
    trial.run(classics::correlation, |f| f.call(&data), check)
}

/// The products of a matrix's transpose with `left`, and of the matrix with what `right` makes of
/// those.
fn both_products(
    element: impl Fn(usize, usize) -> f64 + Sync,
    [rows, columns]: [usize; 2],
    left: &[f32],
    right: impl Fn(usize, f64) -> f64 + Sync,
) -> [Vec<f64>; 2] {
    let down =
        in_parallel(columns, |j| (0..rows).map(|i| element(i, j) * f64::from(left[i])).sum());
    let across =
        in_parallel(rows, |i| (0..columns).map(|j| element(i, j) * right(j, down[j])).sum());
    [down, across]
}

pub fn gemver(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.pick(9001, 7001, 53);
    let vector = |stream| floats(trial, [n], stream, 0.0..1.0);
    let (a, y, z) = (floats(trial, [n, n], 1, 0.0..1.0)?, vector(2)?, vector(3)?);
    let update = [vector(4)?, vector(5)?, vector(6)?, vector(7)?];
    let check = |(updated, w): &(Matrix<f32>, Vector<f32>)| {
        let (a, z) = (a.as_slice()?, z.as_slice()?);
        let [u1, v1, u2, v2] = update.each_ref().map(|xs| xs.as_slice().unwrap_or_default());
        let element = |i: usize, j: usize| {
            let term = |u: &[f32], v: &[f32]| f64::from(u[i]) * f64::from(v[j]);
            f64::from(a[i * n + j]) + term(u1, v1) + term(u2, v2)
        };
        let x = |j: usize, sum: f64| 1.2 * sum + f64::from(z[j]);
        let [_, across] = both_products(element, [n, n], y.as_slice()?, x);
        close(updated, [n, n], Within::Absolute(5e-7), |at| element(at / n, at % n))?;
        close(w, [n], Within::Relative(2e-5), |i| 1.5 * across[i])
    };
    trial.run(classics::gemver, |f| f.call((&a, update.each_ref(), &y, &z)), check)
}

pub fn bicg(trial: &Trial) -> Outcome<Report> {
    let shape @ [rows, columns] = trial.scale.pick([14001, 11003], [11001, 9003], [47, 61]);
    let a = floats(trial, shape, 1, 0.0..1.0)?;
    let (p, r) = (floats(trial, [columns], 2, 0.0..1.0)?, floats(trial, [rows], 3, 0.0..1.0)?);
    let check = |(s, q): &(Vector<f32>, Vector<f32>)| {
        let (a, p) = (a.as_slice()?, p.as_slice()?);
        let element = |i: usize, j: usize| f64::from(a[i * columns + j]);
        let [down, across] = both_products(element, shape, r.as_slice()?, |j, _| p[j].into());
        close(s, [columns], Within::Relative(2e-5), |j| down[j])?;
        close(q, [rows], Within::Relative(2e-5), |i| across[i])
    };
    trial.run(classics::bicg, |f| f.call((&a, &p, &r)), check)
}

pub fn hdiff(trial: &Trial) -> Outcome<Report> {
    let shape @ [rows, columns, levels] =
        trial.scale.pick([509, 515, 161], [253, 259, 161], [9, 7, 5]);
    let field = shaped(trial, [rows + 4, columns + 4, levels], |n| random(n, 1).cast::<f64>())?;
    let coefficients = shaped(trial, shape, |n| random(n, 2).cast::<f64>())?;
    let (xs, cs) = (field.as_slice()?, coefficients.as_slice()?);
    let want = |at: usize| {
        let steps @ [down, right] = [(columns + 4) * levels, levels];
        let here =
            (at / levels / columns + 2) * down + (at / levels % columns + 2) * right + at % levels;
        let laplacian =
            |p: usize| 4.0 * xs[p] - (xs[p + down] + xs[p - down] + xs[p + right] + xs[p - right]);
        let flux = |p: usize, step: usize| match laplacian(p + step) - laplacian(p) {
            flux if flux * (xs[p + step] - xs[p]) > 0.0 => 0.0,
            flux => flux,
        };
        let [a, b] = steps.map(|step| flux(here, step) - flux(here - step, step));
        xs[here] - cs[at] * (a + b)
    };
    let check = |got: &_| close(got, shape, Within::Absolute(0.0), want);
    trial.run(classics::hdiff, |f| f.call((&field, &coefficients)), check)
}

pub fn srad(trial: &Trial) -> Outcome<Report> {
    let shape = trial.scale.pick([3071, 4099], [1023, 1531], [19, 33]);
    let image = floats(trial, shape, 1, 1.0..2.7)?;
    let step = |image: Grid, _| {
        let count = image.cells.len();
        let moment = |power| total(count, |at| image.cells[at].powi(power)) / count as f64;
        let speckle = moment(2) / moment(1).powi(2) - 1.0;
        let slopes = |i, j, x: f64| {
            [(-1, 0), (1, 0), (0, -1), (0, 1)].map(|(a, b)| image.at(i + a, j + b) - x)
        };
        let c = image.imap(|i, j, x| {
            let gradient = slopes(i, j, x).iter().map(|d| d * d).sum::<f64>() / (x * x);
            let laplacian = slopes(i, j, x).iter().sum::<f64>() / x;
            let q =
                (0.5 * gradient - 0.0625 * laplacian.powi(2)) / (1.0 + 0.25 * laplacian).powi(2);
            (1.0 / (1.0 + (q - speckle) / (speckle * (1.0 + speckle)))).clamp(0.0, 1.0)
        });
        image.imap(|i, j, x| {
            let [n, s, w, e] = slopes(i, j, x);
            x + 0.125 * (c.at(i, j) * (n + w) + c.at(i + 1, j) * s + c.at(i, j + 1) * e)
        })
    };
    // The variance is a difference of near numbers, which magnifies the rounding of the sums.
    let check = |got: &_| (0..20).fold(Grid::of(&image)?, step).check(got, Within::Absolute(1e-3));
    trial.run(classics::srad, |f| f.call(&image), check)
}

pub fn lu(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.pick(1301, 701, 25);
    // The diagonal dominates, so no pivot is small.
    let element =
        |[i, j]: [Exp<i64>; 2]| random_at(i * n as i64 + j, 1) + n as f32 * i.eq(j).cast::<f32>();
    let matrix = trial.input(generate([n, n], element))?;
    let check = |got: &Matrix<f32>| {
        let mut a = Grid::of(&matrix)?;
        for k in 0..n {
            let (done, rest) = a.cells.split_at_mut((k + 1) * n);
            let pivots = &done[k * n + k..];
            for row in rest.chunks_mut(n) {
                let factor = row[k] / pivots[0];
                row[k..].iter_mut().zip(pivots).for_each(|(x, pivot)| *x -= factor * pivot);
                row[k] = factor;
            }
        }
        a.check(got, Within::Both { absolute: 2e-6, relative: 1e-5 })
    };
    trial.run(classics::lu, |f| f.call(&matrix), check)
}

pub fn needleman_wunsch(trial: &Trial) -> Outcome<Report> {
    let [rows, columns] = trial.scale.pick([2049, 8191], [4099, 8191], [23, 71]);
    let letters = |n, stream| shaped(trial, [n], |n| (random(n, stream) * 4.0).cast::<u8>());
    let (down, across) = (letters(rows, 1)?, letters(columns, 2)?);
    let check = |got: &Vector<i32>| {
        let mut scores = Vec::from_iter((0..=columns as i32).map(|j| -2 * j));
        for letter in down.as_slice()? {
            let mut diagonal = scores[0];
            scores[0] -= 2;
            for (j, other) in across.as_slice()?.iter().enumerate() {
                let paired = diagonal + if letter == other { 3 } else { -1 };
                diagonal = scores[j + 1];
                scores[j + 1] = paired.max(scores[j].max(scores[j + 1]) - 2);
            }
        }
        equal(got, [columns + 1], |j| scores[j])
    };
    trial.run(classics::needleman_wunsch, |f| f.call((&down, &across)), check)
}
