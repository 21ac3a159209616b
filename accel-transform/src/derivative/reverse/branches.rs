//! This module reverses choices. The reverse takes the same branch, and computes that again.

use accel_ir::build::control;
use accel_ir::{ArrayId, Block, Control, Flow, Instr, Renaming, columns_of};
use rustc_hash::FxHashSet;

use super::{Adjoints, Reverse};
use crate::derivative::adjoint::Adjoint;
use crate::derivative::emit::{Emit, port};

impl Reverse<'_, '_> {
    /// The active columns among `passed` and the uses of `body` that are defined outside it.
    pub fn active_uses<'i>(
        &self,
        body: impl IntoIterator<Item = &'i Instr> + Clone,
        passed: impl Iterator<Item = ArrayId>,
    ) -> Vec<ArrayId> {
        let mut seen =
            FxHashSet::from_iter(body.clone().into_iter().flat_map(|own| own.definitions().1));
        let uses = body.into_iter().flat_map(Instr::uses).chain(passed);
        uses.filter(|&own| self.active.contains(&own) && seen.insert(own)).collect()
    }

    /// Appends a choice between two reverses, which contribute only to `targets`.
    pub fn choice(
        &mut self,
        flow: Flow,
        targets: &[ArrayId],
        mut branch: impl FnMut(&mut Self, usize),
    ) {
        let outer =
            Vec::from_iter(targets.iter().map(|own| self.adjoints.remove(own).unwrap_or_default()));
        let blocks = [0, 1].map(|which| {
            let bases = outer.iter().map(|own| Adjoint { base: own.base, parts: Vec::new() });
            self.adjoints.extend(targets.iter().copied().zip(bases));
            let (body, yields) = self.block(|this| {
                branch(this, which);
                let sums = this.take(targets).into_iter().zip(targets);
                Vec::from_iter(
                    sums.map(|(sum, &own)| port(&this.out.shape(own), &[this.or_zeros(sum, own)])),
                )
            });
            Block { params: Vec::new(), body, yields }
        });
        let mut results = Vec::new();
        for ((&target, own), like) in targets.iter().zip(outer).zip(&blocks[0].yields) {
            let sum = self.out.new_columns(&like.shape, &[self.out.column(like.columns[0]).ty])[0];
            self.adjoints.insert(target, Adjoint { base: Some(sum), ..own });
            results.push(self.out.signature.result_port(sum.id));
        }
        self.out.body.push(control(self.out.site, flow, Vec::new(), blocks.into(), results));
    }

    pub fn branches(&mut self, choice: &Control, adjoints: &Adjoints) {
        let targets = self.active_uses([&Instr::Control(Box::new(choice.clone()))], [].into_iter());
        self.choice(choice.flow.clone(), &targets, |this, which| {
            this.again(choice, which, Renaming::default(), adjoints);
        });
    }

    /// Computes a block of some control flow again, and reverses it. `names` binds its parameters.
    pub fn again(
        &mut self,
        control: &Control,
        which: usize,
        mut names: Renaming,
        adjoints: &Adjoints,
    ) {
        let (mut body, yields) = (
            self.copy(&mut names, &control.blocks[which].body),
            names.ports(&control.blocks[which].yields),
        );
        let equal = |this: &mut Self| {
            yields
                .iter()
                .zip(&control.results)
                .for_each(|(own, result)| this.out.equate(&own.shape, &result.shape))
        };
        body.extend(self.aside(equal).0);
        self.sweep(body, |this| this.add_columns(&Vec::from_iter(columns_of(&yields)), adjoints));
    }
}
