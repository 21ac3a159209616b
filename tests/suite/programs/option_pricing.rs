//! Tests the pricing of financial options, by the Black-Scholes formula and by Monte Carlo.

use std::f64::consts::TAU;

use accel::*;

use super::{assert_close, uniform};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: black_scholes_in_both_widths, an_asian_call_by_monte_carlo);
}

const RATE: f64 = 0.05;
const VOLATILITY: f64 = 0.2;
const TAIL: [f64; 5] = [0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429];

/// The cumulative normal distribution.
#[accel::function]
fn cnd<T: Float>(d: Exp<T>) -> Exp<T> {
    let k = 1.0 / (1.0 + 0.2316419 * d.abs());
    let poly = k * (k * (k * (k * (k * TAIL[4] + TAIL[3]) + TAIL[2]) + TAIL[1]) + TAIL[0]);
    let c = 0.3989422804014327 * (-0.5 * d * d).exp() * poly;
    if d > 0.0 { 1.0 - c } else { c }
}

/// The call and the put for each price, strike and term.
fn black_scholes<T: Float>(options: Acc<[T; 3], Dim1>) -> Acc<[T; 2], Dim1> {
    options.map(|[price, strike, years]| {
        let spread = years.sqrt() * VOLATILITY;
        let d1 = ((price / strike).ln() + years * (0.5 * VOLATILITY * VOLATILITY + RATE)) / spread;
        let (n1, n2, x) = (cnd(d1), cnd(d1 - spread), strike * (-years * RATE).exp());
        [price * n1 - x * n2, x * (-n2 + 1.0) - price * (lit(1.0) - n1)]
    })
}

fn black_scholes_on_host([price, strike, years]: [f64; 3]) -> [f64; 2] {
    let cnd = |d: f64| {
        let k = 1.0 / (1.0 + 0.2316419 * d.abs());
        let c = (-0.5 * d * d).exp() / TAU.sqrt() * TAIL.iter().rfold(0.0, |sum, a| k * (a + sum));
        if d > 0.0 { 1.0 - c } else { c }
    };
    let (spread, x) = (VOLATILITY * years.sqrt(), strike * (-RATE * years).exp());
    let d1 = (price / x).ln() / spread + 0.5 * spread;
    let call = price * cnd(d1) - x * cnd(d1 - spread);
    [call, call - price + x]
}

fn black_scholes_in_both_widths(on: &Target) {
    let narrow: Vec<f32> = uniform(3 * 1001, 1).iter().map(|x| 1.0 + 3.0 * x).collect();
    let narrow = narrow.as_chunks::<3>().0.to_vec();
    let wide: Vec<[f64; 3]> = narrow.iter().map(|option| option.map(f64::from)).collect();
    let want: Vec<f64> = wide.iter().copied().flat_map(black_scholes_on_host).collect();
    assert_close(on.eval(black_scholes(use_(Vector::from(narrow)))).as_flattened(), &want, 1e-5);
    assert_close(on.eval(black_scholes(use_(Vector::from(wide)))).as_flattened(), &want, 1e-12);
}

const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
const MIX: [u64; 2] = [0xBF58_476D_1CE4_E5B9, 0x94D0_49BB_1331_11EB];
const STEPS: i32 = 16;
const DT: f64 = 1.0 / STEPS as f64;
const DRIFT: f64 = (RATE - 0.5 * VOLATILITY * VOLATILITY) * DT;
const SHOCK: f64 = VOLATILITY * 0.25;

/// SplitMix64: the next state, and a number above 0 and at most 1.
fn draw(state: Exp<u64>) -> (Exp<u64>, Exp<f64>) {
    let state = state + GOLDEN;
    let z = (state ^ (state >> 30)) * MIX[0];
    let z = (z ^ (z >> 27)) * MIX[1];
    (state, (((z ^ (z >> 31)) >> 11) + 1).cast::<f64>() / (1u64 << 53) as f64)
}

#[accel::function]
fn payoff(seed: Exp<u64>) -> Exp<f64> {
    let (mut state, mut spot, mut total) = (seed, 100.0f64, 0.0f64);
    for _ in 0..STEPS {
        let (next, a) = draw(state);
        let (next, b) = draw(next);
        state = next;
        let normal = (-2.0 * a.ln()).sqrt() * (b * TAU).cos();
        spot *= (normal * SHOCK + DRIFT).exp();
        total += spot;
    }
    (total * DT - 100.0).max(0.0)
}

fn payoff_on_host(mut state: u64) -> f64 {
    let mut draw = || {
        state = state.wrapping_add(GOLDEN);
        let z = (state ^ (state >> 30)).wrapping_mul(MIX[0]);
        let z = (z ^ (z >> 27)).wrapping_mul(MIX[1]);
        (((z ^ (z >> 31)) >> 11) + 1) as f64 / (1u64 << 53) as f64
    };
    let (mut spot, mut total) = (100.0, 0.0);
    for _ in 0..STEPS {
        let normal = (-2.0 * draw().ln()).sqrt() * (draw() * TAU).cos();
        spot *= (normal * SHOCK + DRIFT).exp();
        total += spot;
    }
    (total * DT - 100.0).max(0.0)
}

fn price(paths: Acc<i64, Dim0>, seed: Acc<u64, Dim0>) -> Acc<f64, Dim0> {
    let payoffs = iota(&paths).map(|path| payoff((path.cast::<u64>() << 32) ^ &seed));
    payoffs.sum() / paths.cast() * (-RATE).exp()
}

fn an_asian_call_by_monte_carlo(on: &Target) {
    let price = on.run1(price).unwrap();
    for (paths, seed) in [(5003u32, 42), (101, u64::MAX)] {
        let payoffs = (0..paths).map(|path| payoff_on_host((u64::from(path) << 32) ^ seed));
        let want = payoffs.sum::<f64>() / f64::from(paths) * (-RATE).exp();
        let got = price.call((i64::from(paths), seed)).unwrap();
        assert_close(got.as_slice().unwrap(), &[want], 1e-11);
    }
}
