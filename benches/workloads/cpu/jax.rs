//! Times the ordinary programs on the CPU back end, and then in JAX on the same cores.

use accel::Cpu;

use super::{cold_trial, rounded};
use crate::cases::Selection;
use crate::measure::{Outcome, geometric_mean, guarded};
use crate::peers::time_jax_on_cpu;
use crate::trial::{Scale, Steps};

/// The least allowed values of JAX's time over ours.
const MIN_RATIO: f64 = 1.0 / 3.0;
const MIN_MEAN: f64 = 1.0;

/// Prints the table, and gives what went wrong or falls short.
pub fn report(selection: &Selection, steps: Steps, with_peers: bool) -> Outcome<Vec<String>> {
    if with_peers && Cpu::new()?.threads() != std::thread::available_parallelism()?.get() {
        return Err(
            "JAX uses every core, so choose cores with taskset, not RAYON_NUM_THREADS".into()
        );
    }
    let (mut ours, mut ratios, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    for workload in &selection.workloads {
        match guarded(|| (workload.run)(&cold_trial(Scale::CPU, steps)?)) {
            Ok(report) => {
                println!("accel {} {:.4} ms", workload.name, report.milliseconds);
                if let Some((twin, _)) = workload.twin {
                    let twin = twin(&cold_trial(Scale::CPU, Steps { checks: false, ..steps })?)?;
                    let ratio = report.milliseconds / twin.milliseconds;
                    println!("accel {} takes {ratio:.2} times as long as its twin", workload.name);
                }
                ours.push((workload.name, report));
            }
            Err(error) => problems.push(format!("{}: {error}", workload.name)),
        }
    }
    let theirs = if with_peers { time_jax_on_cpu(selection)? } else { Default::default() };

    println!("\n| Workload | accel (ms) | JAX (ms) | Ratio | First result (s) |");
    println!("|---|---|---|---|---|");
    for (name, report) in ours {
        let (ours, jax) = (report.milliseconds, theirs.best(name).map(|best| best.milliseconds));
        let cells = jax.map_or(" | ".into(), |jax| format!("{} | {:.2}", rounded(jax), jax / ours));
        println!("| `{name}` | {} | {cells} | {:.2} |", rounded(ours), report.first_seconds);
        match jax.map(|jax| jax / ours) {
            Some(ratio) => {
                let short = || format!("{name} is at {ratio:.3} of JAX, under {MIN_RATIO:.3}");
                problems.extend((ratio < MIN_RATIO).then(short));
                ratios.push(ratio);
            }
            None => problems.extend(with_peers.then(|| format!("JAX did not run {name}"))),
        }
    }
    if let Some(mean) = geometric_mean(&ratios) {
        println!("\nGeometric mean of {} ratios to JAX: {mean:.2}", ratios.len());
        if selection.is_whole() && mean < MIN_MEAN {
            problems.push(format!("the geometric mean beside JAX is under {MIN_MEAN}"));
        }
    }
    problems.extend(theirs.problems);
    Ok(problems)
}
