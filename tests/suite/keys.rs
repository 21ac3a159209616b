//! Seeded keys for the tests of sorting, selection, grouping and joining, and their order in plain
//! Rust.

use std::cmp::Ordering;

/// The ways in which keys are spread.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spread {
    /// Many ties, with both zeros, both infinities and NaNs of both signs.
    Awkward,
    Uniform,
    Equal,
    Sorted,
    Reversed,
    /// A few keys make up most of the input.
    Skewed,
}

pub const SPREADS: [Spread; 6] = [
    Spread::Awkward,
    Spread::Uniform,
    Spread::Equal,
    Spread::Sorted,
    Spread::Reversed,
    Spread::Skewed,
];

pub fn floats(spread: Spread, len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(8 * len as u64 + spread as u64);
    let special =
        [0.0, -0.0, f32::NAN, f32::from_bits(0xffc0_0001), f32::INFINITY, f32::NEG_INFINITY];
    let key = |at: usize| match spread {
        Spread::Awkward if random.u8(..4) == 0 => special[random.usize(..special.len())],
        Spread::Awkward => f32::from(random.i8(-20..20)) / 4.0,
        Spread::Uniform => random.f32() - 0.5,
        Spread::Equal => 2.5,
        Spread::Sorted => at as f32 - 9.0,
        Spread::Reversed => -((at / 2) as f32),
        Spread::Skewed => (1.0 / (random.f32() + 1e-4)).floor(),
    };
    (0..len).map(key).collect()
}

/// The order of `SortKey`.
pub fn order(a: f32, b: f32) -> Ordering {
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

/// An integer that has the order of `key`.
pub fn ordinal(key: f32) -> i64 {
    let magnitude = i64::from(key.abs().to_bits());
    if key.is_nan() { i64::MAX } else { magnitude * key.signum() as i64 }
}

/// The positions of `row` in the stable order of `compare`.
pub fn ranked<T: Copy>(row: &[T], compare: impl Fn(T, T) -> Ordering) -> Vec<i64> {
    let mut positions = Vec::from_iter(0..row.len() as i64);
    positions.sort_by(|&a, &b| compare(row[a as usize], row[b as usize]));
    positions
}

/// Bit patterns, which tell the zeros and the NaNs apart.
pub fn bits(floats: impl IntoIterator<Item = f32>) -> Vec<u32> {
    floats.into_iter().map(f32::to_bits).collect()
}
