//! Seeded random programs, checked against the interpreter bit for bit. A few can fail, and then
//! the kinds of the errors must agree.
//!
//! `ACCEL_TEST_PROGRAMS` sets how many run in each batch, and `ACCEL_TEST_SEED` the first seed.

mod irregular;
mod pool;
mod rows;
mod steps;
mod types;

use std::fmt::Write;

use accel::*;

use self::pool::{Dice, Pool, RESULTS, Results};
use crate::harness::{Cutting, Suite, Target};

const BATCHES: u64 = 4;

pub fn register(suite: &mut Suite) {
    let batches: [fn(&Target); BATCHES as usize] = [batch::<0>, batch::<1>, batch::<2>, batch::<3>];
    for (number, batch) in batches.into_iter().enumerate() {
        suite.compiled(&format!("random::batch_{number}"), batch);
    }
    suite.cut("random::in_chunks", Cutting::Chunks, split::<{ 1 << 40 }>);
    suite.cut("random::on_three_devices", Cutting::Devices, split::<{ 2 << 40 }>);
}

/// Each pass that is split has several kernels to compile, so these are fewer.
pub fn split<const FIRST: u64>(on: &Target) {
    programs(on, FIRST, 3);
}

/// A program. Each step draws its choices from a seed of its own, and takes whatever arrays suit it,
/// so any step can be left out.
#[derive(Clone)]
struct Recipe {
    steps: Vec<u64>,
    /// The seed of a last step that can fail.
    risk: Option<u64>,
    /// Which results are asked for.
    wanted: [bool; RESULTS],
    /// Bounds the number of elements of every array.
    most: usize,
}

fn batch<const NUMBER: u64>(on: &Target) {
    programs(on, NUMBER, 10);
}

fn programs(on: &Target, offset: u64, count: u64) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (count, first) = (setting("ACCEL_TEST_PROGRAMS", count), setting("ACCEL_TEST_SEED", 0));
    for seed in (0..count).map(|k| first + k * BATCHES + offset) {
        let mut random = fastrand::Rng::with_seed(seed);
        let steps = (0..random.usize(3..14)).map(|_| random.u64(..)).collect();
        let risk = (random.usize(..12) == 0).then(|| random.u64(..));
        let most = if on.is_gpu { 1 << 17 } else { 1 << 13 };
        let recipe = Recipe { steps, risk, wanted: [true; RESULTS], most };
        if let Some(report) = disagreement(on, &recipe) {
            panic!(
                "seed {seed} disagrees with the interpreter. Shrunk:\n{}",
                shrink(on, recipe, report)
            );
        }
    }
}

type Contents = (Vec<usize>, Vec<i64>);

fn contents<D: Dim>(array: Array<i64, D>) -> Result<Contents> {
    Ok((array.shape().as_ref().to_vec(), array.to_vec()?))
}

/// The program and its two outcomes, if they differ.
fn disagreement(on: &Target, recipe: &Recipe) -> Option<String> {
    let mut pool = Pool::new(recipe.most, on.tuning);
    recipe.steps.iter().for_each(|&seed| steps::apply(&mut pool, &mut Dice::new(seed)));
    let risk = recipe.risk.and_then(|seed| steps::risk(&mut pool, &mut Dice::new(seed)));
    let (results, mut text) = pool.finish(recipe.wanted);
    let outcome = |backend: &Backend| -> Result<Vec<Contents>> {
        let [a, b] = results.clone();
        let (a, b) = backend.run((a, b))?;
        let each =
            |(s, v, m, c): HostOf<Results>| [contents(s), contents(v), contents(m), contents(c)];
        each(a).into_iter().chain(each(b)).collect()
    };
    let want = outcome(&Interpreter.into());
    if let Err(error) = &want {
        assert_eq!(Some(error.kind()), risk, "{text}\n{error}");
    }
    match (outcome(on), want) {
        (Ok(got), Ok(want)) => {
            let (number, (got, want)) =
                got.iter().zip(&want).enumerate().find(|(_, (a, b))| a != b)?;
            let at = got.1.iter().zip(&want.1).position(|(a, b)| a != b).unwrap_or(0);
            let [got, want] = [got, want].map(|(shape, items)| (shape, items.get(at)));
            write!(text, "result {number} has shape and element {at} {got:?}, not {want:?}")
                .unwrap();
        }
        (Err(got), Err(want)) if got.kind() == want.kind() => return None,
        (Err(got), Err(want)) => write!(text, "it fails with {got:?}, not {want:?}").unwrap(),
        (Err(got), Ok(_)) => write!(text, "it fails with {got:?}").unwrap(),
        (Ok(_), Err(want)) => write!(text, "it does not fail with {want:?}").unwrap(),
    }
    Some(text)
}

/// Leaves out steps and results, and lowers sizes, for as long as the program still disagrees.
fn shrink(on: &Target, mut recipe: Recipe, mut report: String) -> String {
    loop {
        let without = (0..recipe.steps.len()).rev().map(|skipped| {
            let steps = [&recipe.steps[..skipped], &recipe.steps[skipped + 1..]].concat();
            Recipe { steps, ..recipe.clone() }
        });
        let safe = recipe.risk.map(|_| Recipe { risk: None, ..recipe.clone() });
        let fewer = (0..RESULTS).filter(|&at| recipe.wanted[at]).map(|at| {
            let mut next = recipe.clone();
            next.wanted[at] = false;
            next
        });
        let smaller = (recipe.most > 4).then(|| Recipe { most: recipe.most / 4, ..recipe.clone() });
        let simpler = safe.into_iter().chain(without).chain(fewer).chain(smaller);
        let mut simpler = simpler.collect::<Vec<_>>().into_iter();
        match simpler.find_map(|next| Some((disagreement(on, &next)?, next))) {
            Some(found) => (report, recipe) = found,
            None => return report,
        }
    }
}
