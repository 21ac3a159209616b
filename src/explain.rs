//! Shows the plan and the CUDA C of a program, without running it.
//!
//! Kernel variants are chosen with the default tuning, so no GPU is needed. The output calls each
//! kernel of the plan a "pass", as the public API does.

use std::collections::HashSet;
use std::fmt;

use accel_core::lang::views;
use accel_cuda::skeleton::{self, Source};
use accel_cuda::strategy::{Tuning, suits_cublas};
use accel_ir::{Flow, Native};
use accel_opt::kernel::{Kernel, Plan, Purpose, Step};
use accel_opt::partition::describe;
use accel_runtime::exec::{DryRunStep, SortKind, all_iterations, dry_run, replaced_kernels};
use accel_trace::{Lowered, lower};

use crate::{Arrays, Result};

/// The fused plan of a computation and its CUDA C. It needs no GPU, and runs nothing.
///
/// # Errors
/// The mistakes that can be found without computing any element, such as shapes that differ.
///
/// ```
/// # use accel::*;
/// let xs = use_(Vector::from(vec![1.0f32; 1000]));
/// let explanation = explain((xs.sum(), (&xs * &xs).sum()))?;
/// assert_eq!(explanation.passes(), 1);
/// println!("{explanation}");
/// # Ok::<(), Error>(())
/// ```
pub fn explain<A: Arrays>(arrays: A) -> Result<Explanation> {
    let Lowered { mut program, captured, .. } = lower(&[], &views(arrays).take_outputs().0)?;
    program.choose_snippets(accel_cuda::DIALECT);
    let flat = accel_opt::flatten(program)?;
    let plan = accel_opt::plan(flat.program, accel_cuda::strategy::COST_MODEL)?;
    let (tuning, mut sources, mut passes) = (Tuning::default(), Vec::new(), 0);
    // `replaced` has the slots of the kernels whose work a fused loop does.
    let (mut notes, mut replaced) = (flat.notes, HashSet::new());
    dry_run(&plan, &captured, &tuning.capacities(u64::MAX), &mut |reached| {
        let DryRunStep { step, state, is_uncertain, is_in_product, .. } = reached;
        if reached.is_passed_over(suits_cublas) {
            return Ok(());
        }
        if let Step::Work(kernel) = step {
            let is_replaced = replaced.contains(&kernel.slot);
            let on_chip =
                |kernel: &Kernel| tuning.choose_pipeline_variant(kernel, &state.sizes, &(0..1));
            let suits = |kernel: &Kernel| match kernel.pipeline {
                Some(_) => on_chip(kernel).is_some(),
                None => tuning.prefers_fused(kernel, &state.sizes),
            };
            let kernels =
                kernel.kernels(&state.sizes, suits, |p| tuning.longest_sum(p, &state.sizes));
            for (kernel, letter) in kernels.iter().zip('a'..) {
                let letter = String::from_iter((kernels.len() > 1).then_some(letter));
                let name = format!("pass{}{letter}", kernel.number + 1);
                if !is_replaced {
                    let source = match on_chip(kernel) {
                        Some((variant, _)) => skeleton::pipeline::print(kernel, &variant, &tuning),
                        None => {
                            let variant = tuning.choose_variant(kernel, &state.sizes, true);
                            skeleton::print(kernel, variant, false, &tuning)
                        }
                    };
                    sources.push((source?, name));
                }
                if let Purpose::RadixSort { key, .. } = kernel.purpose {
                    let steps = skeleton::radix_sort::print(
                        &SortKind::produced(key, &kernel.element),
                        &tuning,
                    );
                    sources
                        .extend(steps.map(|source| (source, format!("pass{}", kernel.number + 1))));
                }
                if !kernel.space().is_empty() {
                    passes += usize::from(!is_in_product);
                    notes.push(format!(
                        "pass {}{letter} {}",
                        kernel.number + 1,
                        describe(kernel, &state.sizes)
                    ));
                }
            }
        } else if let Step::Control(control) = step
            && let Some(kernel) = control.fused.as_deref().filter(|_| !is_uncertain)
            && let iterations = all_iterations(control, &state.sizes)
            && let Some((variant, _)) =
                tuning.choose_pipeline_variant(kernel, &state.sizes, &iterations)
        {
            replaced.extend(replaced_kernels(control));
            let name = format!("from_pass{}_of_{}", kernel.number + 1, kernel.slot);
            sources.push((skeleton::pipeline::print(kernel, &variant, &tuning)?, name));
            notes.push(format!("{} runs as one kernel, unless it must be split", control.site));
        } else if let Step::Control(control) = step {
            let is_product = matches!(control.flow, Flow::Foreign(Native::Product(_)));
            passes += usize::from(is_product && !is_in_product);
        } else if let Step::Sort(sort) = step {
            let kind = SortKind::of(sort, &plan.signature, &state.sizes);
            let steps = skeleton::radix_sort::print(&kind, &tuning);
            sources.extend(steps.map(|source| (source, sort.results[0].to_string())));
            notes.push(format!(
                "the sort of {} splits into sorted runs, and then into ranges of keys",
                sort.results[0]
            ));
            passes += 1;
        }
        Ok(())
    })?;
    Ok(Explanation { plan, sources, passes, notes })
}

/// What [`explain`] found.
///
/// `{}` shows the plan: its inputs, the checks that the host makes, and each pass with the source
/// lines that it came from, its memory accesses and its loops. It then lists the levels of nesting, and says how each pass would be
/// split for a small memory or for several devices. `{:#}` adds the CUDA C of each pass. The text
/// is for people, and may change between releases.
///
/// ```
/// # use accel::*;
/// let text = format!("{:#}", explain(iota(8) * 3)?);
/// assert!(text.contains("pass 1") && text.contains("__global__"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Explanation {
    pub(crate) plan: Plan,
    sources: Vec<(Source, String)>,
    passes: usize,
    /// A line for each level of nesting, and then one for each kernel and each sort, which says how
    /// it would be partitioned.
    notes: Vec<String>,
}

impl Explanation {
    /// The number of passes over arrays of rank 1 or more. The body of a loop counts once, both
    /// branches of a choice count, and so does each sort by one column and each call of a library
    /// for `matmul`.
    ///
    /// ```
    /// # use accel::*;
    /// let xs = iota(8).cast::<f32>().exp();
    /// assert_eq!(explain(&xs / xs.sum())?.passes(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn passes(&self) -> usize {
        self.passes
    }

    /// The CUDA C of all kernels as one file, which includes no header.
    ///
    /// Each kernel is the one for the sizes of this computation, and is named for its pass.
    /// A size that depends on computed elements is taken to be large.
    ///
    /// ```
    /// # use accel::*;
    /// assert!(explain(iota(8).sum())?.cuda_source().contains("accel_fold"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cuda_source(&self) -> String {
        let mut parts: Vec<String> = Vec::new();
        for header in self.sources.iter().flat_map(|(kernel, _)| &kernel.headers) {
            if !parts.iter().any(|part| part == header) {
                parts.push(header.to_string());
            }
        }
        parts.extend(self.functions());
        parts.join("\n")
    }

    /// The entry points, each with the number of its pass in its name.
    fn functions(&self) -> impl Iterator<Item = String> {
        self.sources.iter().map(|(Source { name, function, .. }, suffix)| {
            function.replace(name.as_str(), &format!("{name}_{suffix}"))
        })
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.plan)?;
        self.notes.iter().try_for_each(|line| writeln!(f, "// {line}"))?;
        if f.alternate() {
            self.functions().try_for_each(|function| write!(f, "\n{function}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
