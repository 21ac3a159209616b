//! This pass numbers the kernels of a plan, and marks those that are inside a loop or may start
//! after a check has failed. It also alternates the direction of successive kernels that use
//! one array.

use accel_ir::{ArrayId, Flow, Instr, Native, columns_of};
use rustc_hash::FxHashMap;

use crate::kernel::{Kernel, Plan, Purpose, Step};

pub(crate) fn number_kernels(plan: &mut Plan) {
    let mut numberer = Numberer::default();
    numberer.number(&mut plan.body, false);
    number_fused_loops(&mut plan.body, &mut numberer.slots);
}

/// Gives the fused loops the slots after those of all other kernels.
fn number_fused_loops(steps: &mut [Step], slots: &mut usize) {
    for step in steps {
        let Instr::Control(control) = step else { continue };
        if let Some(fused) = &mut control.fused {
            (fused.slot, *slots) = (*slots, *slots + 1);
        }
        control.blocks.iter_mut().for_each(|block| number_fused_loops(&mut block.body, slots));
    }
}

/// What precedes the current point of the plan.
#[derive(Default)]
struct Numberer {
    kernels: usize,
    slots: usize,
    has_checks: bool,
    /// For each column that a kernel has used, whether the latest of them descended.
    descended: FxHashMap<ArrayId, bool>,
}

impl Numberer {
    fn mark(&mut self, kernel: &mut Kernel, is_repeated: bool) {
        // A layout that was cached during fusion may describe the kernel before later changes.
        kernel.layout.take();
        (kernel.number, kernel.slot) = (self.kernels, self.slots);
        (kernel.follows_checks, kernel.is_repeated) = (self.has_checks, is_repeated);
        self.slots += 1;
        let widest = kernel.reads.iter().map(|read| read.shape.len()).max();
        let mut inputs = kernel.reads.iter().filter(|read| Some(read.shape.len()) == widest);
        kernel.descends = matches!(kernel.purpose, Purpose::Map | Purpose::Fold)
            && inputs.any(|read| self.descended.get(&read.array) == Some(&false));
        kernel.unfused.iter_mut().for_each(|part| self.mark(part, is_repeated));
        self.descended.extend(kernel.operands().map(|operand| (operand.array, kernel.descends)));
        for form in kernel.wide.iter_mut().flat_map(|wide| wide.all_mut()) {
            self.mark(form, is_repeated);
        }
        self.has_checks |= !kernel.checks.is_empty();
    }

    /// Numbers and marks the kernels among `steps`, including those in nested blocks.
    fn number(&mut self, steps: &mut [Step], is_repeated: bool) {
        for step in steps {
            // In a loop, every kernel follows the checks of the previous iteration.
            if matches!(step, Instr::Control(control) if control.is_loop()) {
                step.each(&mut |inner| {
                    let checks = |kernel: &Kernel| !kernel.checks.is_empty();
                    self.has_checks |= matches!(inner, Instr::Work(kernel)
                        if checks(kernel) || kernel.unfused.iter().any(checks));
                });
            }
            match step {
                Instr::Work(kernel) => {
                    self.mark(kernel, is_repeated);
                    self.kernels += 1;
                }
                Instr::Control(control) => {
                    if let Some(fused) = &mut control.fused {
                        (fused.number, fused.follows_checks) = (self.kernels, self.has_checks);
                    }
                    if let Flow::Foreign(Native::Product(product)) | Flow::Versions(product) =
                        &mut control.flow
                    {
                        product.is_repeated = is_repeated;
                    }
                    self.descended.extend(columns_of(&control.results).map(|array| (array, false)));
                    let is_repeated = is_repeated || control.is_loop();
                    control.blocks.iter_mut().for_each(|b| self.number(&mut b.body, is_repeated));
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::kernel::Kernel;
    use crate::testing::*;

    fn each<T>(results: impl Arrays, field: impl Fn(&Kernel) -> T) -> Vec<T> {
        planned(results).work().into_iter().flat_map(Kernel::forms).map(field).collect()
    }

    #[test]
    fn alternative_forms_share_a_number_but_not_a_slot() {
        let sums = reduce_by_index(|a, b| a + b, 0.0, 4, input::<i64>(), input::<f32>());
        // One kernel fills the bins. The scatter's wide form has five kernels.
        assert_eq!(each(&sums, |kernel| kernel.number), [0, 1, 1, 1, 1, 1, 1]);
        assert_eq!(each(&sums, |kernel| kernel.slot), [0, 1, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn only_kernels_after_a_check_follow_it() {
        let quotients = (input::<i32>() + 1).compute().map(|x| 6 / x).compute();
        assert_eq!(each(quotients.sum(), |kernel| kernel.follows_checks), [false, false, true]);
    }

    #[test]
    fn a_kernel_in_a_loop_follows_its_own_checks() {
        let looped = afor(3, |_, xs| xs.map(|x| 6 / x), input::<i32>() + 1);
        let marks = each(looped, |kernel| (kernel.is_repeated, kernel.follows_checks));
        assert_eq!(marks, [(false, false), (true, true)]);
    }
}
