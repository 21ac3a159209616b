//! This pass numbers the kernels of a plan, and marks those that are inside a loop or may start
//! after a check has failed.

use accel_ir::Instr;

use crate::kernel::{Kernel, Plan, Step};

pub(crate) fn number_kernels(plan: &mut Plan) {
    Numberer::default().number(&mut plan.body, false);
}

/// What precedes the current point of the plan.
#[derive(Default)]
struct Numberer {
    kernels: usize,
    slots: usize,
    has_checks: bool,
}

impl Numberer {
    fn mark(&mut self, kernel: &mut Kernel, is_repeated: bool) {
        // A layout that was cached during fusion may describe the kernel before later changes.
        kernel.layout.take();
        (kernel.number, kernel.slot) = (self.kernels, self.slots);
        (kernel.follows_checks, kernel.is_repeated) = (self.has_checks, is_repeated);
        self.slots += 1;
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
                    let before = self.has_checks;
                    self.mark(kernel, is_repeated);
                    let after = std::mem::replace(&mut self.has_checks, before);
                    kernel.unfused.iter_mut().for_each(|unfused| self.mark(unfused, is_repeated));
                    let of_unfused =
                        kernel.unfused.iter_mut().filter_map(|unfused| unfused.wide.as_mut());
                    for form in of_unfused.chain(&mut kernel.wide).flat_map(|wide| wide.all_mut()) {
                        self.mark(form, is_repeated);
                    }
                    (self.kernels, self.has_checks) = (self.kernels + 1, self.has_checks | after);
                }
                Instr::Control(control) => {
                    let is_repeated = is_repeated || control.is_loop();
                    control.blocks.iter_mut().for_each(|b| self.number(&mut b.body, is_repeated));
                }
                _ => {}
            }
        }
    }
}
