//! Tests whole programs, which are written as a user would write them and checked against plain
//! Rust.

mod clustering;
mod dynamic_programming;
mod enums;
mod gaussian_elimination;
mod grids;
mod mandelbrot;
mod nbody;
mod option_pricing;
mod rows;
mod sparse;
mod vectors;

use accel::{Matrix, Vector};

use crate::harness::Suite;

pub fn register(suite: &mut Suite) {
    clustering::register(suite);
    dynamic_programming::register(suite);
    gaussian_elimination::register(suite);
    enums::register(suite);
    grids::register(suite);
    mandelbrot::register(suite);
    nbody::register(suite);
    option_pricing::register(suite);
    rows::register(suite);
    sparse::register(suite);
    vectors::register(suite);
}

/// `n` numbers in `0..1`, the same for the same seed.
fn uniform(n: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..n).map(|_| random.f32()).collect()
}

fn uniform_vector(n: usize, seed: u64) -> Vector<f32> {
    uniform(n, seed).into()
}

fn uniform_matrix([height, width]: [usize; 2], seed: u64) -> Matrix<f32> {
    Matrix::from_vec([height, width], uniform(height * width, seed)).unwrap()
}

/// A sum whose own rounding is too small to matter.
fn total(terms: impl IntoIterator<Item = f32>) -> f64 {
    terms.into_iter().map(f64::from).sum()
}

/// Checks each element to within `tolerance`, which is relative above 1 and absolute below.
#[track_caller]
fn assert_close<G: Copy + Into<f64>, W: Copy + Into<f64>>(got: &[G], want: &[W], tolerance: f64) {
    assert_eq!(got.len(), want.len(), "the lengths differ");
    for (at, (&got, &want)) in got.iter().zip(want).enumerate() {
        let (got, want) = (got.into(), want.into());
        let is_close = (got - want).abs() <= tolerance * want.abs().max(1.0);
        assert!(is_close, "element {at} is {got}, not {want}");
    }
}
