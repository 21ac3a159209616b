//! This module renames the sizes and the columns of instructions, and copies instructions under
//! new names. It takes programs whose products have not been described yet.

use rustc_hash::FxHashMap;

use crate::{
    ArrayId, ArrayType, Block, Flow, HostStmt, Instr, Kind, Op, Port, Signature, SizeDef, SizeId,
    columns_of, sizes_of,
};

/// New names for some sizes and columns. All others keep theirs.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
pub struct Renaming {
    pub arrays: FxHashMap<ArrayId, ArrayId>,
    pub sizes: FxHashMap<SizeId, SizeId>,
}

impl Instr {
    /// The sizes and the columns that this instruction or its blocks define, parameters included.
    pub fn definitions(&self) -> (Vec<SizeId>, Vec<ArrayId>) {
        let (mut sizes, mut arrays) = (Vec::new(), Vec::new());
        self.each(&mut |instr| {
            sizes.extend(instr.new_sizes());
            arrays.extend(instr.results());
            if let Instr::Control(control) = instr {
                sizes.extend(control.blocks.iter().flat_map(|block| sizes_of(&block.params)));
                arrays.extend(control.blocks.iter().flat_map(|block| columns_of(&block.params)));
            }
        });
        (sizes, arrays)
    }
}

impl Renaming {
    /// The new name of a column.
    pub fn array(&self, array: ArrayId) -> ArrayId {
        *self.arrays.get(&array).unwrap_or(&array)
    }

    /// The new name of a size.
    pub fn size(&self, size: SizeId) -> SizeId {
        *self.sizes.get(&size).unwrap_or(&size)
    }

    /// Some ports, with their new names.
    pub fn ports(&self, ports: &[Port]) -> Vec<Port> {
        let mut ports = ports.to_vec();
        self.rename_ports(&mut ports);
        ports
    }

    /// Gives the sizes and the columns of `old` the names that they have in `new`.
    pub fn bind(&mut self, old: &[Port], new: &[Port]) {
        self.sizes.extend(sizes_of(old).zip(sizes_of(new)));
        self.arrays.extend(columns_of(old).zip(columns_of(new)));
    }

    /// Renames all that an instruction uses, and the extents of the columns that it defines.
    pub fn apply(&self, instr: &mut Instr, signature: &mut Signature) {
        for array in instr.definitions().1 {
            self.rename_sizes(&mut signature.arrays[array].shape);
        }
        self.rename(instr, &Renaming::default());
    }

    /// Copies instructions. All that they define gets a new name, which this renaming learns.
    pub fn copy<'a>(
        &mut self,
        body: impl IntoIterator<Item = &'a Instr>,
        signature: &mut Signature,
    ) -> Vec<Instr> {
        let mut copies = Vec::from_iter(body.into_iter().cloned());
        let (sizes, arrays): (Vec<_>, Vec<_>) = copies.iter().map(Instr::definitions).unzip();
        // A column may be known by an extent that is defined after it.
        self.sizes.extend(sizes.into_iter().flatten().map(|size| (size, signature.new_size())));
        for array in arrays.into_iter().flatten() {
            let ArrayType { ty, mut shape } = signature.arrays[array].clone();
            self.rename_sizes(&mut shape);
            self.arrays.insert(array, signature.arrays.push(ArrayType { ty, shape }));
        }
        copies.iter_mut().for_each(|instr| self.rename(instr, self));
        copies
    }

    /// Copies the instructions of a block, with `args` for its parameters. Returns them and what they
    /// yield.
    pub fn inline(
        &mut self,
        block: &Block,
        args: &[Port],
        signature: &mut Signature,
    ) -> (Vec<Instr>, Vec<Port>) {
        self.bind(&block.params, args);
        (self.copy(&block.body, signature), self.ports(&block.yields))
    }

    fn rename_sizes<'a>(&self, sizes: impl IntoIterator<Item = &'a mut SizeId>) {
        sizes.into_iter().for_each(|size| *size = self.size(*size));
    }

    fn rename_arrays<'a>(&self, arrays: impl IntoIterator<Item = &'a mut ArrayId>) {
        arrays.into_iter().for_each(|array| *array = self.array(*array));
    }

    fn rename_ports(&self, ports: &mut [Port]) {
        for port in ports {
            self.rename_sizes(&mut port.shape);
            self.rename_arrays(&mut port.columns);
        }
    }

    /// Renames uses by this renaming, and definitions by `defined`.
    fn rename(&self, instr: &mut Instr, defined: &Renaming) {
        match instr {
            Instr::Host(HostStmt::Size(size, def)) => {
                defined.rename_sizes([size]);
                match def {
                    SizeDef::Const(_) => {}
                    SizeDef::Binary(_, a, b, _) => self.rename_sizes([a, b]),
                    SizeDef::Read(array) => self.rename_arrays([array]),
                }
            }
            Instr::Host(HostStmt::Require(requirement)) => {
                self.rename_sizes(&mut requirement.operands);
            }
            Instr::Work(op) => {
                self.rename_sizes(op.extents_mut());
                defined.rename_arrays(&mut op.results);
                if let Kind::Scatter(scatter) = &mut op.kind {
                    self.rename_arrays(&mut scatter.defaults);
                }
                for def in op.codes_mut().flat_map(|code| code.values.items_mut()) {
                    match &mut def.op {
                        Op::Size(size) => self.rename_sizes([size]),
                        Op::Read(array) => self.rename_arrays([array]),
                        _ => {}
                    }
                }
            }
            Instr::Sort(sort) => {
                self.rename_sizes(&mut sort.hashed);
                self.rename_arrays(&mut sort.sources);
                defined.rename_arrays(&mut sort.results);
            }
            Instr::Trim(trim) => {
                self.rename_arrays(trim.sources.iter_mut().chain([&mut trim.count]));
                defined.rename_ports(std::slice::from_mut(&mut trim.result));
            }
            Instr::Control(control) => {
                match &mut control.flow {
                    Flow::If(test) => self.rename_arrays([test]),
                    Flow::For(size) | Flow::Guard(size) => self.rename_sizes([size]),
                    Flow::Stack(stack) => {
                        let known = stack.extents.iter_mut().flatten().flatten();
                        self.rename_sizes(known.chain([&mut stack.count]));
                    }
                    _ => {}
                }
                self.rename_ports(&mut control.init);
                defined.rename_ports(&mut control.results);
                for block in &mut control.blocks {
                    defined.rename_ports(&mut block.params);
                    block.body.iter_mut().for_each(|inner| self.rename(inner, defined));
                    self.rename_ports(&mut block.yields);
                }
            }
            Instr::Hoisted(_) | Instr::Free(_) | Instr::Move(_) => {
                unreachable!("lifetimes are found last")
            }
        }
    }
}
