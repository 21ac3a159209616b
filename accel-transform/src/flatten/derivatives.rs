//! This module flattens derivatives.
//!
//! All the arrays of a derivative get all its levels, so a variable that the slices share is
//! replicated. The derivative of the flat function is then the derivative for each slice.

use accel_ir::{Control, Derivative, Flow, Port};

use super::Flattener;
use super::arrays::Group;
use super::ports::{Carried, Carrier};

impl<'a> Flattener<'a> {
    pub fn flat_derivative(&mut self, control: &'a Control, kind: Derivative) -> Vec<Group> {
        let args = Vec::from_iter(control.init.iter().map(|port| self.group(port)));
        let first = &control.blocks[0];
        let mut of_x = self.carriers(&first.params);
        for (carrier, x) in of_x.iter_mut().zip(&args) {
            carrier.shape = x.shape.iter().copied().map(Carried::Known).collect();
        }
        let of_y = self.carriers(&control.results[..kind.values(&first.yields).len()]);
        let repeated =
            |own: &[Carrier], count: usize| Vec::from_iter(own.iter().cycle().take(count).cloned());
        let (of_init, of_yields) =
            (repeated(&of_x, args.len()), repeated(&of_y, first.yields.len()));

        let init = self.send(&of_init, &args);
        let mut yields: Vec<Port> = Vec::new();
        let mut blocks = Vec::new();
        for (k, block) in control.blocks.iter().enumerate() {
            let params = self.out.signature.ports_like(&kind.params(k, &init, &yields));
            blocks.push(self.new_block(params, |flat, ports| {
                let own = flat.receive(&kind.params(k, &of_init, &of_yields), ports);
                flat.bind(&block.params, &own);
                let results = flat.block(&block.body, &block.yields);
                flat.send([&of_yields, &of_x][k], &results)
            }));
            yields = blocks[0].yields.clone();
        }
        let results = self.out.signature.ports_like(&kind.results(&init, &yields));
        let flow = Flow::Derivative(kind);
        self.out.body.push(accel_ir::build::control(
            self.out.site,
            flow,
            init,
            blocks,
            results.clone(),
        ));
        self.receive(&kind.results(&of_init, &of_yields), &results)
    }
}
