//! This module flattens choices, and the calls of native functions.

use accel_ir::limits::MAX_RANK;
use accel_ir::{Control, Flow, Instr, Library, Native, SizeId, SizeOp, Type};

use super::arrays::{ArrayRef, Extent, Group};
use super::ports::{Carried, Carrier};
use super::variance::Levels;
use super::{Flattener, Level};

impl<'a> Flattener<'a> {
    /// Appends a choice that is the same for all slices. `branch` gives the results of each block.
    pub fn choose(
        &mut self,
        flow: Flow,
        carriers: &[Carrier],
        mut branch: impl FnMut(&mut Self, usize) -> Vec<Group>,
    ) -> Vec<Group> {
        let blocks = [0, 1].map(|which| {
            self.new_block(Vec::new(), |flat, _| {
                let results = branch(flat, which);
                flat.send(carriers, &results)
            })
        });
        self.control(flow, Vec::new(), blocks.into(), carriers)
    }

    /// The level `bit`, which has one slice wherever `test` is true.
    pub fn gate(&mut self, bit: Levels, test: ArrayRef, levels: Levels) -> Level {
        let count = self.scalar(levels, |point, out| {
            let test = point.read(out, test, &[]);
            out.cast(test, Type::I64)
        });
        Level { site: self.out.site, bit, count: Extent::Varying(count), current: None }
    }

    /// What `body` gives inside a gate, or `otherwise` if no slice passes. The results must not vary
    /// with the gate.
    pub fn if_any_passes(
        &mut self,
        gate: Level,
        carriers: &[Carrier],
        otherwise: &[Group],
        body: impl FnOnce(&mut Self) -> Vec<Group>,
    ) -> Vec<Group> {
        let levels = self.levels_of(gate.count) | gate.bit;
        let (passing, mut body) = (self.within(gate, |flat| flat.layout(levels, &[])), Some(body));
        self.choose(Flow::Guard(self.shape(&passing)[0]), carriers, |flat, _| match body.take() {
            Some(body) => flat.within(gate, body),
            None => otherwise.to_vec(),
        })
    }

    /// For each slice, the first of two sets of arrays if `test` is true, and otherwise the second.
    /// Unless `is_gated`, both exist for all slices.
    pub fn merge(
        &mut self,
        (test, is_gated): (ArrayRef, bool),
        carriers: &[Carrier],
        [first, second]: [&[Group]; 2],
    ) -> Vec<Group> {
        let merged = |(carrier, (a, b)): (&Carrier, (&Group, &Group))| {
            if a.columns == b.columns && a.shape == b.shape {
                return a.clone();
            }
            let extent = |(axis, &carried): (usize, &Carried)| match carried {
                Carried::Known(known) => known,
                Carried::Uniform => b.shape[axis],
                Carried::Varying(levels) => Extent::Varying(self.scalar(levels, |point, out| {
                    let test = point.read(out, test, &[]);
                    out.if_else(test, |out, which| {
                        vec![point.extent(out, [a, b][which].shape[axis])]
                    })[0]
                })),
            };
            let shape = Vec::from_iter(carrier.shape.iter().enumerate().map(extent));
            if a.columns == b.columns {
                return Group { shape, columns: a.columns.clone() };
            }
            let is_eager =
                !is_gated && !carrier.shape.iter().any(|own| matches!(own, Carried::Varying(_)));
            let columns = self.generate(carrier.levels, &shape, |point, out, index| {
                let test = point.read(out, test, &[]);
                let both =
                    is_eager.then(|| [a, b].map(|own| point.read_all(out, &own.columns, index)));
                out.if_else(test, |out, which| match &both {
                    Some(both) => both[which].clone(),
                    None => point.read_all(out, &[a, b][which].columns, index),
                })
            });
            Group { shape, columns }
        };
        carriers.iter().zip(first.iter().zip(second)).map(merged).collect()
    }

    /// A size that is positive if `size` is so for all slices, of which there must be some.
    fn holds_for_all(&mut self, size: Extent) -> SizeId {
        let levels = self.levels_of(size);
        if levels == 0 {
            return self.most(size);
        }
        // The greatest of these is 1 only if there are slices, and the size is positive in each.
        let votes = self.scalar(levels, |point, out| {
            let (holds, [yes, no]) =
                (point.is_positive(out, size), [1, 2].map(|n| out.constant(Type::I64, n)));
            out.select(holds, yes, no)
        });
        let greatest = self.most(Extent::Varying(votes));
        self.out.size_by(greatest, SizeOp::Rem, 2)
    }

    pub fn flat_choice(&mut self, control: &'a Control) -> Vec<Group> {
        let (role, carriers) = (self.variance.role(control), &self.carriers(&control.results));
        let branch = |flat: &mut Self, which: usize| {
            flat.block(&control.blocks[which].body, &control.blocks[which].yields)
        };
        let test = match control.flow {
            Flow::If(test) => self.column(test),
            Flow::Guard(size) => {
                let holds = self.holds_for_all(self.extents(&[size])[0]);
                return self.choose(Flow::Guard(holds), carriers, branch);
            }
            _ => unreachable!("only the optimiser makes versions"),
        };
        if role.test == 0 {
            let test = self.port(0, &Group::scalar(test)).columns[0];
            return self.choose(Flow::If(test), carriers, branch);
        }
        if role.gate == 0 {
            self.note("runs both branches for all slices, since neither can fail".into());
            let both = [0, 1].map(|which| branch(self, which));
            return self.merge((test, false), carriers, [&both[0], &both[1]]);
        }
        self.note("runs each branch for the slices that take it".into());
        let other = self.scalar(role.test, |point, out| {
            let (test, never) = (point.read(out, test, &[]), out.constant(Type::Bool, 0));
            out.binary(accel_ir::Binary::Eq, test, never)
        });
        let zeros = self.zeros(carriers);
        [test, other].into_iter().enumerate().fold(zeros, |so_far, (which, test)| {
            let gate = self.gate(role.gate, test, role.test);
            self.if_any_passes(gate, carriers, &so_far, |flat| {
                let results = branch(flat, which);
                flat.merge((test, true), carriers, [&results, &so_far])
            })
        })
    }

    /// A library takes the levels as a batch. Any other call whose arguments vary runs its fallback.
    pub fn flat_call(&mut self, control: &'a Control, native: &Native) -> Vec<Group> {
        let (block, carriers) = (&control.blocks[0], self.carriers(&control.results));
        let args = Vec::from_iter(control.init.iter().map(|port| self.group(port)));
        let levels =
            carriers.iter().fold(self.variance.role(control).test, |all, own| all | own.levels);
        let like = |group: &Group| Carrier {
            levels,
            shape: group.shape.iter().copied().map(Carried::Known).collect(),
            types: group.columns.iter().map(|&column| self.array(column).ty).collect(),
        };
        let params = Vec::from_iter(args.iter().map(like));
        // A product has one axis more than its result.
        let spare = usize::from(*native == Native::Library(Library::Matmul));
        let fits = |own: &Carrier| {
            self.is_rectangular(own)
                && levels.count_ones() as usize + own.shape.len() + spare <= MAX_RANK
        };
        if levels != 0
            && !(matches!(native, Native::Library(_)) && params.iter().chain(&carriers).all(fits))
        {
            if *native != Native::Append {
                self.note(format!("varies with the slice, so the fallback of its {native} runs for all slices at once"));
            }
            self.bind(&block.params, &args);
            return self.block(&block.body, &block.yields);
        }

        let init = self.send(&params, &args);
        // The fallback of a product holds nothing but its fold and a conversion.
        if let Some(Instr::Work(fold)) = block.body.first().filter(|_| spare > 0) {
            let space = self.layout(levels, &self.extents(&fold.space));
            let space = self.shape(&space);
            self.require_shape(&space);
            self.require_shape(&space[..space.len() - 1]);
        }
        let ports =
            if block.params.is_empty() { Vec::new() } else { self.out.signature.ports_like(&init) };
        let fallback = self.new_block(ports, |flat, ports| {
            if !ports.is_empty() {
                let own = flat.receive(&params, ports);
                flat.bind(&block.params, &own);
            }
            let results = flat.block(&block.body, &block.yields);
            flat.send(&carriers, &results)
        });
        self.control(Flow::Foreign(native.clone()), init, vec![fallback], &carriers)
    }
}
