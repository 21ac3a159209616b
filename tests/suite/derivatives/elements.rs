//! Tests derivatives by structs, enums, integers, halves and complex numbers.

use accel::*;
use half::{bf16, f16};
use num_complex::Complex64;

use super::laws::{Point, Verdict, check};
use super::{S, V};
use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: groups_keep_their_types, halves_are_summed_in_f32, transforms_obey_the_laws);
    tests!(suite.plain: complex_functions_obey_the_laws);
}

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
enum Shape {
    Circle(f64),
    Grid { cells: i32, side: f64 },
    Empty,
}

#[derive(Arrays)]
struct Drawing {
    shapes: Acc<Shape, Dim1>,
    marks: Acc<(bool, Option<f32>), Dim1>,
    scales: Vec<S>,
}

fn area(drawing: Drawing) -> S {
    let areas = drawing.shapes.map(|shape| {
        shape.match_(|shape| match shape {
            ShapeExp::Circle(r) => 3.0 * r * r,
            ShapeExp::Grid { cells, side } => cells.cast::<f64>() * side * side,
            ShapeExp::Empty => lift(0.0),
        })
    });
    let marks = drawing.marks.map(|(_, size)| size.unwrap_or(1.0).cast::<f64>());
    areas.sum() * &drawing.scales[1] + marks.sum()
}

fn groups_keep_their_types(on: &Target) {
    let drawing = Drawing {
        shapes: vector(&[Shape::Grid { cells: 5, side: 2.0 }, Shape::Empty, Shape::Circle(1.0)]),
        marks: vector(&[(true, Some(4.0)), (true, None)]),
        scales: vec![unit(1.0), unit(2.0)],
    };
    let Drawing { shapes, marks, scales } = grad(area, &drawing);
    on.check(
        shapes,
        &[3],
        &[Shape::Grid { cells: 0, side: 40.0 }, Shape::Empty, Shape::Circle(12.0)],
    );
    on.check(marks, &[2], &[(false, Some(1.0)), (false, None)]);
    on.check(zip(&scales[0], &scales[1]), &[], &[(0.0, 23.0)]);
    on.check(jvp(area, &drawing, &drawing).1, &[], &[80.0 + 12.0 + 4.0 + 46.0]);
    let halved = |xs: V| xs.map(|x| (x.gt(0.0).then(|| x / 2.0), x.cast::<i32>()));
    let xs = vector(&[4.0, -1.0]);
    on.check(jvp(halved, &xs, &xs).1, &[2], &[(Some(2.0), 0), (None, 0)]);
}

fn halves_are_summed_in_f32(on: &Target) {
    // A sum in `bf16` would stall at 256.
    let total =
        |x: Acc<bf16, Dim0>| fill([1024], bf16::ONE).map(|one| -(one * x.the()).abs()).sum();
    on.check(grad(total, unit(bf16::from_f32(2.0))), &[], &[bf16::from_f32(-1024.0)]);
    let through = |xs: V| xs.cast::<f16>().powi(2).max(f16::ONE).cast::<f64>().sum();
    on.check(grad(through, vector(&[3.0, 0.5])), &[2], &[6.0, 0.0]);
}

type Signal = Acc<Complex64, Dim1>;

#[track_caller]
fn holds(on: &Backend, f: impl Fn(Signal) -> Signal) {
    let real = |(s, xs, ys): Point| {
        let zs = f(zip(xs, ys).map(|(re, im)| complex(re, im * s.the())));
        concat(0, zs.re(), zs.im())
    };
    assert_eq!(check(on, &real, [12, 12], 3), Verdict::Holds);
}

fn transforms_obey_the_laws(on: &Target) {
    holds(on, |zs| (zs.fft() * &zs).ifft());
    holds(on, |zs| {
        let m = zs.reshape([3, 4]);
        m.fft2().matmul(m.transpose()).flatten()
    });
}

fn complex_functions_obey_the_laws() {
    let on = &Interpreter.into();
    holds(on, |zs| zs.exp() * zs.sqrt() / zs.conj() - zs.ln() + zs.inv());
    holds(on, |zs| zs.map(|z| Exp::from_polar(z.norm() + z.l1_norm(), z.arg() * z.norm_sqr())));
    holds(on, |zs| zs.scanl1(|a, b| a * b) + zs.product() + zs.sum());
    holds(on, |zs| {
        zs.gather(iota(20) * 5 % 7).reduce_by_index(|a, b| a + b, Complex64::ONE, 3, iota(20) % 3)
    });
    holds(on, |zs| zs.map(|z| for_(0, 3, |_, w| w * w + z, z)));
}
