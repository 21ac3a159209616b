//! This module finds the extents that pass through control flow unchanged. Such an extent does not
//! vary with a slice merely because the branch or the number of iterations does.

use accel_ir::{Control, Flow, HostStmt, IdVec, Instr, Native, Program, SizeDef, SizeId, sizes_of};

/// What a size is known to equal.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Constant(i64),
    Size(SizeId),
}

pub(crate) struct Origins<'a> {
    canonical: &'a dyn Fn(SizeId) -> SizeId,
    links: IdVec<SizeId, Option<Origin>>,
    /// How many blocks enclose the definition of each size.
    depths: IdVec<SizeId, usize>,
}

impl<'a> Origins<'a> {
    pub fn of(program: &Program, canonical: &'a dyn Fn(SizeId) -> SizeId) -> Self {
        let count = program.signature.size_count;
        let mut origins = Origins {
            canonical,
            links: IdVec::filled(count, None),
            depths: IdVec::filled(count, 0),
        };
        origins.block(&program.body, 0);
        origins
    }

    pub fn canonical(&self, size: SizeId) -> SizeId {
        (self.canonical)(size)
    }

    /// For a parameter or a result of control flow, what it equals outside, if that is known.
    pub fn link(&self, size: SizeId) -> Option<Origin> {
        self.links[size]
    }

    /// Two sizes with the same origin are equal.
    pub fn origin(&self, mut size: SizeId) -> Origin {
        loop {
            size = self.canonical(size);
            match self.links[size] {
                Some(Origin::Size(earlier)) => size = earlier,
                link => return link.unwrap_or(Origin::Size(size)),
            }
        }
    }

    fn block(&mut self, body: &[Instr], depth: usize) {
        for instr in body {
            instr.new_sizes().into_iter().for_each(|size| self.depths[size] = depth);
            match instr {
                &Instr::Host(HostStmt::Size(size, SizeDef::Const(value))) => {
                    self.links[size] = Some(Origin::Constant(value));
                }
                Instr::Control(control) => self.control(control, depth),
                _ => {}
            }
        }
    }

    /// Links `size` to the name under which the program knows `known`.
    fn link_to(&mut self, size: SizeId, known: SizeId) {
        self.links[size] = Some(Origin::Size(self.canonical(known)));
    }

    fn control(&mut self, control: &Control, depth: usize) {
        for block in &control.blocks {
            sizes_of(&block.params).for_each(|size| self.depths[size] = depth + 1);
            if !control.is_loop() {
                sizes_of(&block.params)
                    .zip(sizes_of(&control.init))
                    .for_each(|(a, b)| self.link_to(a, b));
            }
            self.block(&block.body, depth + 1);
        }
        let sizes = |ports| Vec::from_iter(sizes_of(ports));
        let (first, last) = (&control.blocks[0], &control.blocks[control.blocks.len() - 1]);
        let (results, yields) = (sizes(&control.results), sizes(&last.yields));
        if control.is_loop() {
            let params = [sizes(&first.params), sizes(&last.params)];
            for (k, init) in sizes_of(&control.init).enumerate() {
                if [init, params[1][k]]
                    .map(|size| self.origin(size))
                    .contains(&self.origin(yields[k]))
                {
                    [params[0][k], params[1][k], results[k]]
                        .into_iter()
                        .for_each(|size| self.link_to(size, init));
                }
            }
        } else if let Flow::Derivative(kind) = control.flow {
            let values = kind.values(&first.yields);
            for (result, own) in sizes_of(&control.results).zip(sizes_of(values)) {
                let is_outside =
                    |own: &Origin| !matches!(*own, Origin::Size(n) if self.depths[n] > depth);
                self.links[result] = Some(self.origin(own)).filter(is_outside);
            }
        } else if !matches!(control.flow, Flow::Foreign(Native::Custom(_))) {
            for ((&result, &one), other) in results.iter().zip(&yields).zip(sizes_of(&first.yields))
            {
                let is_outside =
                    |own: &Origin| !matches!(*own, Origin::Size(n) if self.depths[n] > depth);
                self.links[result] = Some(self.origin(one))
                    .filter(is_outside)
                    .filter(|&own| own == self.origin(other));
            }
        }
        if let Flow::Stack(stack) = &control.flow {
            for (port, known) in control.results[control.init.len()..].iter().zip(&stack.extents) {
                for (&size, &known) in
                    port.shape.iter().zip([&Some(stack.count)].into_iter().chain(known))
                {
                    known.into_iter().for_each(|known| self.link_to(size, known));
                }
            }
        }
    }
}
