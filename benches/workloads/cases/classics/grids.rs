//! Sets up and checks the classics that work on neighbours in a grid or a table.

use accel::*;

use super::Grid;
use crate::cases::{floats, random, shaped};
use crate::check::{Within, close, equal, in_parallel, total};
use crate::measure::Outcome;
use crate::programs::classics;
use crate::trial::{Report, Trial};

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

pub fn max_pool(trial: &Trial) -> Outcome<Report> {
    let shape @ [images, side, _, channels] =
        trial.scale.pick([127, 111, 111, 67], [127, 111, 111, 67], [2, 9, 9, 5]);
    let (x, half) = (floats(trial, shape, 1, 0.0..1.0)?, side / 2);
    let xs = x.as_slice()?;
    let want = |at: usize| {
        let (pixel, channel) = (at / channels, at % channels);
        let corner =
            (pixel / half / half * side + pixel / half % half * 2) * side + pixel % half * 2;
        (0..9).map(|k| xs[(corner + k / 3 * side + k % 3) * channels + channel]).fold(0.0, f32::max)
    };
    let check = |got: &_| equal(got, [images, half, half, channels], want);
    trial.run(classics::max_pool, |f| f.call(&x), check)
}

pub fn deriche(trial: &Trial) -> Outcome<Report> {
    let shape = trial.scale.pick([2161, 4099], [2161, 4099], [19, 27]);
    let image = floats(trial, shape, 1, 0.0..1.0)?;
    let sweep = |xs: &mut dyn Iterator<Item = &f64>| {
        let next = |[x1, y1, y2]: &mut [f64; 3], &x: &f64| {
            (*x1, *y1, *y2) = (x, 0.11 * x - 0.06 * *x1 + 0.84 * *y1 - 0.3 * *y2, *y1);
            Some(*y1)
        };
        Vec::from_iter(xs.scan([0.0; 3], next))
    };
    // Smooths each column, and returns the columns as rows.
    let smooth = |Grid { shape: [rows, columns], cells }| {
        let column = |j: usize| {
            let xs = Vec::from_iter(cells.iter().skip(j).step_by(columns).copied());
            let (down, up) = (sweep(&mut xs.iter()), sweep(&mut xs.iter().rev()));
            Vec::from_iter(down.iter().zip(up.iter().rev()).map(|(a, b)| a + b))
        };
        Grid { shape: [columns, rows], cells: in_parallel(columns, column).concat() }
    };
    let check = |got: &_| smooth(smooth(Grid::of(&image)?)).check(got, Within::Absolute(2e-7));
    trial.run(classics::deriche, |f| f.call(&image), check)
}

pub fn hotspot3d(trial: &Trial) -> Outcome<Report> {
    let shape @ [layers, rows, columns] =
        trial.scale.pick([9, 1021, 1027], [9, 381, 387], [3, 9, 13]);
    let (start, power) = (floats(trial, shape, 1, 70.0..90.0)?, floats(trial, shape, 2, 0.0..1.0)?);
    let (ts, ps) = (start.as_slice()?, power.as_slice()?);
    // The layers lie one below the other in a grid.
    let step = |t: Grid, _| {
        let (rows, height) = (rows as isize, (layers * rows) as isize);
        t.imap(|i, j, x| {
            let other = |by: isize, exists: bool| if exists { t.at(i + by, j) } else { x };
            let level = other(-1, i % rows > 0)
                + other(1, (i + 1) % rows > 0)
                + t.at(i, j - 1)
                + t.at(i, j + 1);
            let vertical = other(-rows, i >= rows) + other(rows, i + rows < height);
            0.4 * x
                + 0.12 * level
                + 0.05 * vertical
                + 0.3 * f64::from(ps[i as usize * columns + j as usize])
                + 1.6
        })
    };
    let check = |got: &_| {
        let cells = ts.iter().map(|&x| x.into()).collect();
        let last = (0..100).fold(Grid { shape: [layers * rows, columns], cells }, step);
        close(got, shape, Within::Relative(5e-6), |at| last.cells[at])
    };
    trial.run(classics::hotspot3d, |f| f.call((&start, &power)), check)
}

pub fn channel_flow(trial: &Trial) -> Outcome<Report> {
    let shape = trial.scale.pick([601, 803], [401, 503], [11, 15]);
    let field = |stream| shaped(trial, shape, |n| random(n, stream).cast::<f64>());
    let (u, v) = (field(1)?, field(2)?);
    let check = |got: &(Matrix<f64>, Matrix<f64>)| {
        let [rows, columns] = shape.map(|extent| extent as isize);
        let at = |f: &Grid, i: isize, j: isize| f.at(i.rem_euclid(rows), j.rem_euclid(columns));
        let slope =
            |f: &Grid, i, j, [a, b]: [isize; 2]| 0.5 * (at(f, i + a, j + b) - at(f, i - a, j - b));
        let around =
            |f: &Grid, i, j| at(f, i - 1, j) + at(f, i + 1, j) + at(f, i, j - 1) + at(f, i, j + 1);
        let (mut u, mut v) = (Grid::of(&u)?, Grid::of(&v)?);
        let mut p = u.imap(|_, _, _| 0.0);
        for _ in 0..20 {
            let source =
                u.imap(|i, j, _| 10.0 * (slope(&u, i, j, [0, 1]) + slope(&v, i, j, [1, 0])));
            p = (0..30)
                .fold(p, |p, _| source.imap(|i, j, source| 0.25 * (around(&p, i, j) - source)));
            let advance = |f: &Grid, axis| {
                f.imap(|i, j, x| {
                    let carried =
                        u.at(i, j) * slope(f, i, j, [0, 1]) + v.at(i, j) * slope(f, i, j, [1, 0]);
                    x + 0.1 * (around(f, i, j) - 4.0 * x - carried - slope(&p, i, j, axis))
                })
            };
            (u, v) = (advance(&u, [0, 1]), advance(&v, [1, 0]));
        }
        u.check(&got.0, Within::Absolute(1e-12)).and(v.check(&got.1, Within::Absolute(1e-12)))
    };
    trial.run(classics::channel_flow, |f| f.call((&u, &v)), check)
}
