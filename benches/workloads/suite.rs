//! Runs the workloads and their peers, and holds each figure to its bound.

use accel::{Cuda, Interpreter};

use crate::cases::{WORKLOADS, Workload};
use crate::measure::{Outcome, guarded, verdict};
use crate::peers::{Peers, Timing};
use crate::trial::{Report, Scale, Steps, Trial};

const MIN_MEAN: f64 = 1.4;
const MAX_FIRST_SECONDS: f64 = 1.0;
const MIB: u64 = 1 << 20;

/// Runs and checks each workload once on the interpreter, and gives what went wrong.
pub fn smoke(workloads: &[&Workload]) -> Vec<String> {
    let steps = Steps { checks: true, times: false, profiles: false };
    let trial = Trial::on_host(Interpreter.into(), Scale::TINY, steps);
    let problem = |&&Workload { name, run, .. }: &&Workload| {
        let outcome = guarded(|| run(&trial));
        println!("{name} {}", if outcome.is_ok() { "ok" } else { "FAILED" });
        outcome.err().map(|error| format!("{name}: {error}"))
    };
    workloads.iter().filter_map(problem).collect()
}

/// Prints a line for each workload, and with peers the table of ratios.
pub fn report(workloads: &[&Workload], steps: Steps, with_peers: bool) -> Outcome<()> {
    let input_gpu = Cuda::new(0)?;
    let mut peers = with_peers.then(Peers::start).transpose()?;
    let (mut ours, mut problems) = (Vec::new(), Vec::new());
    for &workload in workloads {
        if let Some(peers) = peers.as_mut().filter(|_| workload.times_the_host) {
            // A failure is reported when the peers run.
            _ = peers.compiled();
        }
        match guarded(|| (workload.run)(&Trial::on_gpu(&input_gpu, Scale::FULL, steps)?)) {
            Ok(report) => {
                problems.extend(line(workload, &report));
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
        let theirs = peers.time(&Vec::from_iter(workloads.iter().map(|workload| workload.name)));
        problems.extend(theirs.problems);
        problems.extend(table(&ours, &theirs.timings));
    }
    verdict(problems)
}

/// Prints what was measured of a workload, and gives the bounds that it breaks.
fn line(&Workload { name, copies, .. }: &Workload, report: &Report) -> Vec<String> {
    let &Report { milliseconds, first_seconds, inputs, extra, ref profile } = report;
    let allowed = inputs / 20 + 4 * MIB + copies * inputs;
    let [extra_mib, allowed_mib] = [extra, allowed].map(|bytes| bytes as f64 / MIB as f64);
    println!(
        "accel {name} {milliseconds:.4} ms, extra memory {extra_mib:.1} MiB (at most \
         {allowed_mib:.1}), first result {first_seconds:.2} s (at most {MAX_FIRST_SECONDS})"
    );
    profile.iter().for_each(|profile| println!("{profile}"));
    let mut problems = Vec::new();
    if extra > allowed {
        problems.push(format!("{name} takes {extra_mib:.1} MiB more, over {allowed_mib:.1}"));
    }
    if first_seconds > MAX_FIRST_SECONDS {
        problems.push(format!("{name} takes {first_seconds:.2} s to its first result"));
    }
    problems
}

/// Prints the table, and gives what falls short.
fn table(ours: &[(&Workload, f64)], timings: &[Timing]) -> Vec<String> {
    println!("\n| Workload | accel (ms) | Best peer | Its time (ms) | Ratio | Floor |");
    println!("|---|---|---|---|---|---|");
    let (mut ratios, mut short) = (Vec::new(), Vec::new());
    for &(&Workload { name, floor, .. }, ours) in ours {
        let peers = timings.iter().filter(|timing| timing.workload == name);
        let Some(best) = peers.min_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds)) else {
            short.push(format!("no peer ran {name}"));
            continue;
        };
        let (peer, theirs, ratio) = (&best.peer, best.milliseconds, best.milliseconds / ours);
        println!("| `{name}` | {ours:.4} | {peer} | {theirs:.4} | {ratio:.2} | {floor} |");
        short.extend((ratio < floor).then(|| format!("{name} is at {ratio:.3}, under {floor}")));
        ratios.push(ratio);
    }
    if !ratios.is_empty() {
        let count = ratios.len();
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / count as f64).exp();
        println!("\nGeometric mean of {count} ratios: {mean:.2}");
        if count == WORKLOADS.len() && mean < MIN_MEAN {
            short.push(format!("the geometric mean is under {MIN_MEAN}"));
        }
    }
    short
}
