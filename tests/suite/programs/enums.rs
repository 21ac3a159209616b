//! Tests programs whose elements are derived enums and generic structs.

use accel::*;

use super::uniform;
use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: areas_of_shapes, shapes_made_in_scalar_code, a_fold_of_generic_structs);
}

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
enum Shape {
    Circle(f32),
    Rect { w: f32, h: f32 },
    Empty,
}

#[accel::function]
fn area(s: Exp<Shape>) -> Exp<Option<f32>> {
    match s {
        ShapeExp::Circle(r) => Some(std::f32::consts::PI * r * r),
        ShapeExp::Rect { w, h } => Some(w * h),
        ShapeExp::Empty => None,
    }
}

fn area_on_host(s: &Shape) -> Option<f32> {
    match *s {
        Shape::Circle(r) => Some(std::f32::consts::PI * r * r),
        Shape::Rect { w, h } => Some(w * h),
        Shape::Empty => None,
    }
}

fn shapes(n: usize) -> Vec<Shape> {
    let shape = |x: f32| match x {
        ..0.4 => Shape::Circle(x - 0.1),
        0.4..0.8 => Shape::Rect { w: x, h: 1.0 - x },
        _ => Shape::Empty,
    };
    uniform(n, 1).into_iter().map(shape).collect()
}

fn areas_of_shapes(on: &Target) {
    let shapes = shapes(1003);
    let want: Vec<Option<f32>> = shapes.iter().map(area_on_host).collect();
    on.check(vector(&shapes).map(area), &[want.len()], &want);
    let present: Vec<f32> = want.into_iter().flatten().collect();
    on.check(vector(&shapes).filter_map(area), &[present.len()], &present);
}

fn shapes_made_in_scalar_code(on: &Target) {
    let shapes = shapes(1003);
    let radii = vector(&shapes).map(|s| {
        s.match_(|s| match s {
            ShapeExp::Circle(r) => r,
            _ => lift(0.0),
        })
    });
    let circles = radii.map(|r| select(r.gt(0.0), ShapeExp::Circle(r), Shape::Empty));
    let keep = |s| if matches!(s, Shape::Circle(r) if r > 0.0) { s } else { Shape::Empty };
    on.check(circles, &[1003], &shapes.into_iter().map(keep).collect::<Vec<_>>());
}

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
struct Complex<T: Float> {
    re: T,
    im: T,
}

impl<T: Float> std::ops::Add for ComplexExp<T> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        ComplexExp { re: self.re + other.re, im: self.im + other.im }
    }
}

impl<T: Float> ComplexExp<T> {
    #[accel::function]
    fn upper(self) -> Self {
        if self.im < 0.0 { Self { im: 0.0, ..self } } else { self }
    }
}

fn a_fold_of_generic_structs(on: &Target) {
    // Small integers, which add exactly in any grouping.
    let xs: Vec<f64> = (0..2001).map(|i| f64::from(i % 11 - 4)).collect();
    let sum = vector(&xs)
        .map(|re| ComplexExp { re, im: re }.upper())
        .fold(|a, b| a + b, Complex { re: 0.0, im: 0.0 });
    let want = Complex { re: xs.iter().sum(), im: xs.iter().map(|x| x.max(0.0)).sum() };
    on.check(sum, &[], &[want]);
}
