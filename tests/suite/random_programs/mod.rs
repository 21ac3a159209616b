//! Generates seeded random programs, and checks them against the interpreter bit for bit. A few
//! programs can fail, and then the kinds of the errors must agree.
//!
//! `ACCEL_TEST_PROGRAMS` sets how many run in each batch, of each [`Theme`] that the batch has, and
//! `ACCEL_TEST_SEED` the first seed.

mod columns;
mod contractions;
mod irregular;
mod loop_bodies;
mod loops;
mod nested;
mod pool;
mod rows;
mod slices;
mod steps;
mod types;

use std::fmt::Write;
use std::sync::Arc;

use accel::*;
use accel_ir::Program;
use accel_runtime::exec::{Engine, Routine};

use self::pool::{Pool, RESULTS, Results, StepRng};
use self::steps::Theme;
use crate::harness::{SplitMode, Suite, Target};

const BATCHES: u64 = 4;

pub fn register(suite: &mut Suite) {
    let batches: [fn(&Target); BATCHES as usize] = [batch::<0>, batch::<1>, batch::<2>, batch::<3>];
    for (number, batch) in batches.into_iter().enumerate() {
        suite.compiled(&format!("random_programs::batch_{number}"), batch);
    }
    suite.with_split("random_programs::in_chunks", SplitMode::Chunks, split::<{ 1 << 40 }>);
    suite.with_split("random_programs::on_three_devices", SplitMode::Devices, split::<{ 2 << 40 }>);
    suite.compiled("random_programs::loops", |on| programs(on, Theme::Loops, 0, 16));
    suite.compiled("random_programs::contractions", |on| programs(on, Theme::Contractions, 1, 10));
    suite.compiled("random_programs::columns", |on| programs(on, Theme::Columns, 2, 4));
    suite.compiled("random_programs::slices", |on| programs(on, Theme::Slices, 3, 8));
    suite.compiled("random_programs::nested", |on| programs(on, Theme::Nested, 0, 3));
    suite.plain("random_programs::flattened", || {
        programs(
            &Target::shrunken(accel::__rt::from_engine(Arc::new(Flattened))),
            Theme::Nested,
            1,
            300,
        );
    });
}

/// Interprets each program after flattening it. That compiles nothing, so it can try many programs,
/// and it checks the bounds of every read.
#[derive(Debug)]
struct Flattened;

impl Engine for Flattened {
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>> {
        accel_interp::Interpreter.prepare(accel_opt::flatten(program)?.program)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

/// Runs fewer programs than a batch does, because splitting a kernel compiles several more.
pub fn split<const FIRST: u64>(on: &Target) {
    programs(on, Theme::Mixed, FIRST, 3);
    programs(on, Theme::Loops, FIRST + 1, 2);
    programs(on, Theme::Contractions, FIRST + 2, 1);
    programs(on, Theme::Columns, FIRST + 3, 1);
    programs(on, Theme::Slices, FIRST + 4, 1);
    programs(on, Theme::Nested, FIRST + 5, 1);
}

/// The seeds that determine a program. Each step draws its choices from a seed of its own and takes
/// whichever arrays suit it, so shrinking can leave out any step.
#[derive(Clone)]
struct Recipe {
    theme: Theme,
    steps: Vec<u64>,
    /// The seed of a last step that can fail.
    fallible_step: Option<u64>,
    /// Which results are asked for.
    wanted: [bool; RESULTS],
    /// Whether the target also takes a small derivative, whose passes go over the whole program.
    has_derivative: bool,
    /// Bounds the number of elements of every array.
    max_len: usize,
}

fn batch<const NUMBER: u64>(on: &Target) {
    programs(on, Theme::Mixed, NUMBER, 10);
}

fn programs(on: &Target, theme: Theme, offset: u64, count: u64) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (count, first) = (setting("ACCEL_TEST_PROGRAMS", count), setting("ACCEL_TEST_SEED", 0));
    for seed in (0..count).map(|k| first + k * BATCHES + offset) {
        let mut random = fastrand::Rng::with_seed(seed);
        let lengths = match theme {
            Theme::Mixed => 3..14,
            Theme::Nested => 1..2,
            _ => 1..5,
        };
        let steps = (0..random.usize(lengths)).map(|_| random.u64(..)).collect();
        let odds = if theme == Theme::Loops { 6 } else { 12 };
        let fallible_step = (random.usize(..odds) == 0).then(|| random.u64(..));
        let max_len = if on.is_gpu { 1 << 17 } else { 1 << 13 };
        let (wanted, has_derivative) = ([true; RESULTS], random.usize(..3) == 0);
        let recipe = Recipe { theme, steps, fallible_step, wanted, has_derivative, max_len };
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

/// Describes the program and its outcomes on the target and on the interpreter, if those differ.
fn disagreement(on: &Target, recipe: &Recipe) -> Option<String> {
    let mut pool = Pool::new(recipe.max_len, on.tuning);
    for &seed in &recipe.steps {
        steps::apply(&mut pool, &mut StepRng::new(seed), recipe.theme);
    }
    let fallible_step = recipe
        .fallible_step
        .and_then(|seed| steps::fallible_step(&mut pool, &mut StepRng::new(seed), recipe.theme));
    let (results, mut text) = pool.finish(recipe.wanted);
    let outcome = |backend: &Backend, has_derivative: bool| -> Result<Vec<Contents>> {
        let [a, b] = results.clone();
        let slopes = Vec::from_iter(has_derivative.then(|| grad(|x| &x * &x, unit(1.0f32))));
        let (a, b, _) = backend.run((a, b, slopes))?;
        let each =
            |(s, v, m, c): HostOf<Results>| [contents(s), contents(v), contents(m), contents(c)];
        each(a).into_iter().chain(each(b)).collect()
    };
    let want = outcome(&Interpreter.into(), false);
    if let Err(error) = &want {
        assert_eq!(Some(error.kind()), fallible_step, "{text}\n{error}");
    }
    match (outcome(on, recipe.has_derivative), want) {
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
        let safe = recipe.fallible_step.map(|_| Recipe { fallible_step: None, ..recipe.clone() });
        let fewer = (0..RESULTS).filter(|&at| recipe.wanted[at]).map(|at| {
            let mut next = recipe.clone();
            next.wanted[at] = false;
            next
        });
        let smaller =
            (recipe.max_len > 4).then(|| Recipe { max_len: recipe.max_len / 4, ..recipe.clone() });
        let simpler = safe.into_iter().chain(without).chain(fewer).chain(smaller);
        let mut simpler = simpler.collect::<Vec<_>>().into_iter();
        match simpler.find_map(|next| Some((disagreement(on, &next)?, next))) {
            Some(found) => (report, recipe) = found,
            None => return report,
        }
    }
}
