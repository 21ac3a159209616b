//! Shows what a program becomes, without running it.

use std::fmt;

use accel_core::exec::Environment;
use accel_core::ir::{Port, sizes_of};
use accel_core::lang::views;
use accel_core::plan::{Plan, Step};
use accel_core::trace::{Lowered, lower};
use accel_cuda::skeleton::{self, Source};
use accel_cuda::strategy::Tuning;

use crate::{Arrays, Result};

/// Stands for a size that only running the program would give.
const ASSUMED_SIZE: i64 = 1 << 20;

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
    let Lowered { program, captured } = lower(&[], &Vec::from(views(arrays).items))?;
    let plan = Plan::new(program)?;
    let state = Environment::new(&plan.signature, &captured);
    let mut survey =
        Survey { plan: &plan, state, kernels: Vec::new(), passes: 0, is_certain: true };
    plan.body.iter().try_for_each(|step| survey.step(step))?;
    let Survey { kernels, passes, .. } = survey;
    Ok(Explanation { plan, kernels, passes })
}

/// A walk through a plan that follows its sizes as far as they can be known.
struct Survey<'a> {
    plan: &'a Plan,
    state: Environment,
    /// Each with the end of its name.
    kernels: Vec<(Source, String)>,
    passes: usize,
    /// Whether no size so far was assumed, and the step at hand is sure to run.
    is_certain: bool,
}

impl Survey<'_> {
    fn step(&mut self, step: &Step) -> Result<()> {
        let (tuning, state) = (Tuning::default(), &mut self.state);
        match step {
            Step::Host(stmt) if stmt.array().is_none_or(|array| state.columns[array].is_some()) => {
                state
                    .run(stmt)
                    .or_else(|error| if self.is_certain { Err(error) } else { Ok(()) })?;
            }
            Step::Host(_) | Step::Trim(_) => {
                step.new_sizes().into_iter().for_each(|size| state.sizes[size] = ASSUMED_SIZE);
                self.is_certain = false;
            }
            Step::Work(pass) => {
                let source =
                    skeleton::print(pass, tuning.classify(pass, &state.sizes, true), &tuning)?;
                self.kernels.push((source, format!("pass{}", pass.number + 1)));
                self.passes += usize::from(!pass.space().is_empty());
            }
            Step::Sort(sort) => {
                let types: Vec<_> =
                    sort.sources.iter().map(|&a| self.plan.signature.arrays[a].ty).collect();
                let sources = skeleton::sort::print(&types, &tuning);
                self.kernels.extend(sources.map(|source| (source, sort.results[0].to_string())));
                self.passes += 1;
            }
            Step::Control(control) => {
                self.is_certain = false;
                for block in &control.blocks {
                    // A counter has no extents, so it does not disturb this.
                    self.copy_sizes(&block.params, &control.init);
                    block.body.iter().try_for_each(|inner| self.step(inner))?;
                    self.copy_sizes(&control.results, &block.yields);
                }
            }
            Step::Once(inner) => self.step(inner)?,
            Step::Free(_) | Step::Give(_) => {}
        }
        Ok(())
    }

    fn copy_sizes(&mut self, to: &[Port], from: &[Port]) {
        let sizes = &mut self.state.sizes;
        sizes_of(to).zip(sizes_of(from)).for_each(|(to, from)| sizes[to] = sizes[from]);
    }
}

/// What [`explain`] found.
///
/// `{}` shows the plan: its inputs, the checks that the host makes, and each pass with the lines
/// that it came from, how it reads memory and its loops. `{:#}` adds each pass's kernel. The text is
/// for people, and may change between releases.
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
    kernels: Vec<(Source, String)>,
    passes: usize,
}

impl Explanation {
    /// The number of passes over arrays of rank 1 or more. The body of a loop counts once, both
    /// branches of a choice count, and so does each sort by one column.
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
        for header in self.kernels.iter().flat_map(|(kernel, _)| kernel.headers) {
            if !parts.iter().any(|part| part == header) {
                parts.push(header.to_string());
            }
        }
        parts.extend(self.functions());
        parts.join("\n")
    }

    /// The entry points, each with the number of its pass in its name.
    fn functions(&self) -> impl Iterator<Item = String> {
        self.kernels.iter().map(|(Source { name, function, .. }, suffix)| {
            function.replacen(name, &format!("{name}_{suffix}"), 1)
        })
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.plan)?;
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
