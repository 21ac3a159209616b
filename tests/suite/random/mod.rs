//! Seeded random programs, checked against the interpreter bit for bit.
//!
//! `ACCEL_TEST_PROGRAMS` sets how many run in each batch, and `ACCEL_TEST_SEED` the first seed.

mod irregular;
mod pool;
mod rows;
mod steps;

use std::fmt::Write;

use accel::*;

use self::pool::{Dice, Pool, Results};
use crate::harness::{Suite, Target};

const BATCHES: u64 = 4;

pub fn register(suite: &mut Suite) {
    let batches: [fn(&Target); BATCHES as usize] = [batch::<0>, batch::<1>, batch::<2>, batch::<3>];
    for (number, batch) in batches.into_iter().enumerate() {
        suite.compiled(&format!("random::batch_{number}"), batch);
    }
}

/// A program. Each step draws its choices from a seed of its own, and takes whatever arrays suit it,
/// so any step can be left out.
#[derive(Clone)]
struct Recipe {
    steps: Vec<u64>,
    /// Bounds the number of elements of every array.
    most: usize,
}

fn batch<const NUMBER: u64>(on: &Target) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (count, first) = (setting("ACCEL_TEST_PROGRAMS", 10), setting("ACCEL_TEST_SEED", 0));
    for seed in (0..count).map(|k| first + k * BATCHES + NUMBER) {
        let mut random = fastrand::Rng::with_seed(seed);
        let steps = (0..random.usize(3..14)).map(|_| random.u64(..)).collect();
        let recipe = Recipe { steps, most: if on.is_gpu { 1 << 17 } else { 1 << 13 } };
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
    let (results, mut text) = pool.finish();
    let outcome = |backend: &Backend| -> Result<Vec<Contents>> {
        let [a, b] = results.clone();
        let (a, b) = backend.run((a, b))?;
        let each =
            |(s, v, m, c): HostOf<Results>| [contents(s), contents(v), contents(m), contents(c)];
        each(a).into_iter().chain(each(b)).collect()
    };
    let want = outcome(&Interpreter.into()).unwrap_or_else(|error| panic!("{text}\n{error}"));
    match outcome(on) {
        Ok(got) => {
            let (number, (got, want)) =
                got.iter().zip(&want).enumerate().find(|(_, (a, b))| a != b)?;
            let at = got.1.iter().zip(&want.1).position(|(a, b)| a != b).unwrap_or(0);
            let [got, want] = [got, want].map(|(shape, items)| (shape, items.get(at)));
            write!(text, "result {number} has shape and element {at} {got:?}, not {want:?}")
                .unwrap();
        }
        Err(error) => write!(text, "it fails with {error:?}").unwrap(),
    }
    Some(text)
}

/// Leaves out steps and lowers sizes for as long as the program still disagrees.
fn shrink(on: &Target, mut recipe: Recipe, mut report: String) -> String {
    loop {
        let without = (0..recipe.steps.len()).rev().map(|skipped| {
            let steps = [&recipe.steps[..skipped], &recipe.steps[skipped + 1..]].concat();
            Recipe { steps, ..recipe }
        });
        let smaller = (recipe.most > 4).then(|| Recipe { most: recipe.most / 4, ..recipe.clone() });
        let mut simpler = without.chain(smaller).collect::<Vec<_>>().into_iter();
        match simpler.find_map(|next| Some((disagreement(on, &next)?, next))) {
            Some(found) => (report, recipe) = found,
            None => return report,
        }
    }
}
