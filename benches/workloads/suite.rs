//! Runs the workloads and their peers, and holds each figure to its bound.

use accel::{Cuda, Interpreter};

use crate::cases::{Selection, Suite, Workload};
use crate::measure::{Outcome, geometric_mean, guarded, verdict};
use crate::peers::{Peers, Timings};
use crate::trial::{Report, Scale, Steps, Trial};

const MIB: u64 = 1 << 20;

/// Runs and checks each workload once on the interpreter, and gives what went wrong.
pub fn smoke(selections: &[Selection]) -> Vec<String> {
    let steps = Steps { checks: true, times: false, profiles: false };
    let trial = Trial::on_host(Interpreter.into(), Scale::TINY, steps);
    let problem = |&&Workload { name, run, .. }: &&Workload| {
        let outcome = guarded(|| run(&trial));
        println!("{name} {}", if outcome.is_ok() { "ok" } else { "FAILED" });
        outcome.err().map(|error| format!("{name}: {error}"))
    };
    selections.iter().flat_map(|selection| &selection.workloads).filter_map(problem).collect()
}

/// Prints a line for each workload, and with peers each suite's table of ratios.
pub fn report(selections: &[Selection], steps: Steps, with_peers: bool) -> Outcome<()> {
    let mut problems = Vec::new();
    for selection in selections {
        problems.extend(one_suite(selection, steps, with_peers)?);
    }
    verdict(problems)
}

/// Measures some workloads of one suite, and gives what went wrong or falls short.
fn one_suite(selection: &Selection, steps: Steps, with_peers: bool) -> Outcome<Vec<String>> {
    let input_gpu = Cuda::new(0)?;
    let mut peers = with_peers.then(|| Peers::start(selection.suite)).transpose()?;
    let (mut ours, mut problems) = (Vec::new(), Vec::new());
    for &workload in &selection.workloads {
        if let Some(peers) = peers.as_mut().filter(|_| workload.times_the_host) {
            // A failure is reported when the peers run.
            _ = peers.compiled();
        }
        match guarded(|| (workload.run)(&Trial::on_gpu(&input_gpu, Scale::FULL, steps)?)) {
            Ok(report) => {
                problems.extend(line(selection.suite, workload, &report));
                problems.extend(beside_twin(&input_gpu, workload, report.milliseconds));
                ours.push((workload, report.milliseconds));
            }
            Err(error) => {
                println!("accel {} failed: {error}", workload.name);
                problems.push(format!("{}: {error}", workload.name));
            }
        }
    }
    // The peers need the memory.
    drop(input_gpu);
    if let Some(peers) = peers {
        let theirs = peers.time(&selection.names());
        problems.extend(table(selection, &ours, &theirs));
        problems.extend(theirs.problems);
    }
    Ok(problems)
}

/// Times a workload's twin, if it has one, and says so if the workload is too much slower.
fn beside_twin(input_gpu: &Cuda, workload: &Workload, milliseconds: f64) -> Option<String> {
    let (name, (twin, most)) = (workload.name, workload.twin?);
    let steps = Steps { checks: false, times: true, profiles: false };
    let ratio = match guarded(|| twin(&Trial::on_gpu(input_gpu, Scale::FULL, steps)?)) {
        Ok(flat) => milliseconds / flat.milliseconds,
        Err(error) => return Some(format!("the twin of {name}: {error}")),
    };
    println!("accel {name} takes {ratio:.2} times as long as its twin (at most {most})");
    (ratio > most).then(|| format!("{name} takes {ratio:.2} times as long as its twin"))
}

/// Prints what was measured of a workload, and gives the bounds that it breaks.
fn line(suite: Suite, workload: &Workload, report: &Report) -> Vec<String> {
    let &Workload { name, copies, max_milliseconds, max_extra_bytes, .. } = workload;
    let &Report { milliseconds, first_seconds, inputs, extra, ref profile } = report;
    let mib = |bytes: u64| bytes as f64 / MIB as f64;
    let (max_first_seconds, allowed_mib) = match suite {
        Suite::Core => (1.0, Some(mib(inputs / 20 + 4 * MIB + copies * inputs))),
        _ => (3.0, max_extra_bytes.map(mib)),
    };
    let extra_mib = mib(extra);
    let at_most = allowed_mib.map_or(String::new(), |most| format!(" (at most {most:.1})"));
    println!(
        "accel {name} {milliseconds:.4} ms, extra memory {extra_mib:.1} MiB{at_most}, first result \
         {first_seconds:.2} s (at most {max_first_seconds})"
    );
    profile.iter().for_each(|profile| println!("{profile}"));
    let mut problems = Vec::new();
    if let Some(most) = allowed_mib.filter(|&most| extra_mib > most) {
        problems.push(format!("{name} takes {extra_mib:.1} MiB more, over {most:.1}"));
    }
    if first_seconds > max_first_seconds {
        problems.push(format!("{name} takes {first_seconds:.2} s to its first result"));
    }
    if milliseconds >= max_milliseconds {
        problems.push(format!("{name} takes {milliseconds:.2} ms, not under {max_milliseconds}"));
    }
    problems
}

/// Prints the table, and gives what falls short.
fn table(selection: &Selection, ours: &[(&Workload, f64)], timings: &Timings) -> Vec<String> {
    println!("\n| Workload | accel (ms) | Best peer | Its time (ms) | Ratio | Floor |");
    println!("|---|---|---|---|---|---|");
    let (mut ratios, mut short) = (Vec::new(), Vec::new());
    for &(&Workload { name, floor, .. }, ours) in ours {
        let Some(best) = timings.best(name) else {
            short.push(format!("no peer ran {name}"));
            continue;
        };
        let (peer, theirs, ratio) = (&best.peer, best.milliseconds, best.milliseconds / ours);
        println!("| `{name}` | {ours:.4} | {peer} | {theirs:.4} | {ratio:.2} | {floor} |");
        short.extend((ratio < floor).then(|| format!("{name} is at {ratio:.3}, under {floor}")));
        ratios.push(ratio);
    }
    if let Some(mean) = geometric_mean(&ratios) {
        let (count, suite) = (ratios.len(), selection.suite);
        println!("\nGeometric mean of {count} ratios in the suite `{}`: {mean:.2}\n", suite.name());
        if selection.is_whole() && mean < suite.min_mean() {
            short.push(format!("the mean of `{}` is under {}", suite.name(), suite.min_mean()));
        }
    }
    short
}
