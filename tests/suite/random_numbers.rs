//! Tests `Random` against a model of its Philox generator in plain Rust. The integers that it
//! produces are promised to be the same in every release, so no test here may be changed to suit
//! the code.

use accel::*;
use half::{bf16, f16};

use crate::compiler_output::kernel_count;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: the_model_is_philox, random_arrays_fuse, a_constant_stream_outlives_many_runs);
    tests!(suite.everywhere:
        bits_and_streams_match_the_model,
        integers_match_the_model_in_any_range,
        random_numbers_work_in_loops,
        normals_have_their_moments_and_tails,
    );
}

fn philox(key: u64, counter: u128) -> u128 {
    let mut key = [key as u32, (key >> 32) as u32];
    let mut x: [u32; 4] = std::array::from_fn(|k| (counter >> (32 * k)) as u32);
    for _ in 0..10 {
        let [p, q] = [0xD251_1F53 * u64::from(x[0]), 0xCD9E_8D57 * u64::from(x[2])];
        x = [
            (q >> 32) as u32 ^ x[1] ^ key[0],
            q as u32,
            (p >> 32) as u32 ^ x[3] ^ key[1],
            p as u32,
        ];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    x.iter().rev().fold(0, |all, &word| all << 32 | u128::from(word))
}

#[derive(Clone, Copy)]
struct Model(u64, u64);

impl Model {
    fn block(self, n: i64) -> [u64; 2] {
        let all = philox(self.0, u128::from(self.1) << 64 | u128::from(n as u64));
        [all as u64, (all >> 64) as u64]
    }

    fn stream(self, k: i64) -> Model {
        let [key, stream] = Model(self.0, !self.1).block(k);
        Model(key, stream)
    }

    fn integer(self, n: i64, low: i128, high: i128) -> i128 {
        let ([first, second], span) = (self.block(n).map(u128::from), (high - low) as u128);
        low + ((first * span + ((second * span) >> 64)) >> 64) as i128
    }
}

/// Checks the model against the known answers that were published with the generator.
fn the_model_is_philox() {
    assert_eq!(philox(0, 0), 0x9b00dbd8_bc57ac4c_e169c58d_6627e8d5);
    assert_eq!(philox(!0, !0), 0x6d5451fd_a20bc7c6_41c83b0e_408f276d);
    let digits_of_pi = philox(0x299f31d0_a4093822, 0x03707344_13198a2e_85a308d3_243f6a88);
    assert_eq!(digits_of_pi, 0x24126ea1_5001e420_94fdcceb_d16cfe09);
}

fn random_arrays_fuse() {
    let random = Random::new(1);
    let [x, y] = [0, 1].map(|k| random.stream(k).uniforms::<f32, _>([1 << 20]));
    assert_eq!(kernel_count((&x * &x + &y * &y).lt(1.0).cast::<i64>().sum()), 1);
}

fn a_constant_stream_outlives_many_runs() {
    let (kept, model) = (Random::new(u64::MAX - 6).stream(-3i8), Model(u64::MAX - 6, 0).stream(-3));
    for step in 0..3000 {
        let drawn = Interpreter.run(unit(kept.stream(step).bits(1))).unwrap();
        assert_eq!(drawn.item().unwrap(), model.stream(step).block(1)[0]);
    }
}

fn bits_and_streams_match_the_model(on: &Target) {
    let (seed, places) = (0xfeed_0000_beef_0001u64, [0, 1, 2, -1, 1 << 40, i64::MIN]);
    let (random, model) = (Random::new(use_(Scalar::new(seed))), Model(seed, 0));
    let drawn = map(
        |n| (random.bits(n), random.stream(n).stream(7).bits(3)),
        Vector::from(places.to_vec()),
    );
    let want = places.map(|n| (model.block(n)[0], model.stream(n).stream(7).block(3)[0]));
    assert_eq!(on.eval(drawn), want);

    let fraction =
        |n: i64, digits: i32| (model.block(n)[0] >> (64 - digits)) as f64 / 2f64.powi(digits);
    let all = zip4(
        random.uniforms::<f64, _>([5, 7]),
        random.uniforms::<f32, _>([5, 7]).cast::<f64>(),
        random.uniforms::<f16, _>([5, 7]).cast::<f64>(),
        random.uniforms::<bf16, _>([5, 7]).cast::<f64>(),
    );
    let want = (0..35).map(|n| (fraction(n, 53), fraction(n, 24), fraction(n, 11), fraction(n, 8)));
    assert_eq!(on.eval(all), Vec::from_iter(want));
}

fn integers_match_the_model_in_any_range(on: &Target) {
    let (random, model) = (Random::new(9), Model(9, 0));
    let all = zip4(
        random.integers([60], i8::MIN, i8::MAX),
        random.integers([60], -3i32, -2),
        random.integers([60], i64::MIN, i64::MAX),
        random.integers([60], 5u64, u64::MAX / 3 * 2),
    );
    let want = (0..60).map(|n| {
        let whole = model.integer(n, i64::MIN.into(), i64::MAX.into()) as i64;
        let large = model.integer(n, 5, (u64::MAX / 3 * 2).into()) as u64;
        (model.integer(n, -128, 127) as i8, -3, whole, large)
    });
    assert_eq!(on.eval(all), Vec::from_iter(want));

    let (empty, line) = (iota(3).map(|n| random.integer(n, n, 2)), line!());
    let error = on.run(empty).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Empty);
    assert_eq!(
        error.to_string(),
        format!("the range 2..2 is empty in integer at {}:{line}", file!())
    );
}

#[accel::function]
fn rolls_until_six(random: Random) -> Exp<i64> {
    let mut rolls = 1i64;
    while random.integer(rolls, 1u8, 7) != 6 {
        rolls += 1;
    }
    rolls
}

fn random_numbers_work_in_loops(on: &Target) {
    let rolls = |k| (1..).find(|&n| Model(4, 0).stream(k).integer(n, 1, 7) == 6).unwrap();
    let got = on.eval(iota(40).map(|k| rolls_until_six(Random::new(4).stream(k))));
    assert_eq!(got, Vec::from_iter((0..40).map(rolls)));
}

fn normals_have_their_moments_and_tails(on: &Target) {
    const COUNT: usize = 20_000;
    let random = Random::new(11);
    let all = zip3(
        random.normals::<f64, _>([COUNT]),
        random.normals::<f32, _>([COUNT]),
        random.normals::<f16, _>([COUNT]),
    );
    let all = on.eval(all);
    for (n, &(double, single, half)) in all.iter().enumerate() {
        let [first, second] = Model(11, 0).block(n as i64).map(|bits| bits as f64 / 2f64.powi(64));
        let want = (-2.0 * first.ln()).sqrt() * (std::f64::consts::TAU * second).cos();
        assert!((double - want).abs() < 1e-12, "{double} against {want}");
        assert!((f64::from(single) - want).abs() < 1e-4 && (half.to_f64() - want).abs() < 3e-3);
    }
    // Each bound is four standard errors.
    let mean = |f: fn(f64) -> f64| all.iter().map(|x| f(x.0)).sum::<f64>() / COUNT as f64;
    assert!(mean(|x| x).abs() < 0.029 && (mean(|x| x * x) - 1.0).abs() < 0.04);
    assert!((mean(|x| f64::from(x.abs() > 2.0)) - 0.0455).abs() < 0.006);
}
