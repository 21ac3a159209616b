//! Walks the graph once, without recursion, and writes the program.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Node, NodeKind};
use super::{Ref, View, arena};
use crate::array::RawArray;
use crate::error::{ErrorKind, Result};
use crate::ir::{
    ArrayId, ArrayOp, ArrayType, HostStmt, Id, Instr, Op, Port, Program, Requirement, Rule,
    SizeDef, SizeId, SizeOp, Type, verify,
};

/// A traced program.
#[derive(Debug)]
pub struct Lowered {
    /// Its inputs are the parameters, then the captured arrays.
    pub program: Program,
    /// The arrays that it refers to.
    pub captured: Vec<Arc<RawArray>>,
}

/// The program that takes `params`, which [`View::parameter`] made, and gives `results`.
pub fn lower(params: &[View], results: &[View]) -> Result<Lowered> {
    arena::with(arena::Arena::age);
    let mut lowering = Lowering::default();
    for param in params {
        let outputs = lowering.input(param.shape.len(), &param.types());
        if let Some(first) = param.shape.first().or(param.columns.first().map(|(c, _)| c)) {
            lowering.outputs.insert(Arc::as_ptr(&first.node), outputs);
        }
    }
    for result in results {
        let shape =
            result.shape.iter().map(|size| lowering.resolve(size)).collect::<Result<_>>()?;
        let columns = result.columns.iter().map(|(column, _)| lowering.resolve(column));
        let port = Port { shape, columns: columns.collect::<Result<_>>()? };
        lowering.program.signature.outputs.push(port);
    }
    verify::after("tracing", || verify::program(&lowering.program))?;
    Ok(Lowered { program: lowering.program, captured: lowering.captured })
}

/// A size's definition without its site, so that equal sizes are computed once.
#[derive(PartialEq, Eq, Hash)]
enum SizeKey {
    Const(i64),
    Binary(SizeOp, SizeId, SizeId),
    Read(ArrayId),
}

#[derive(Default)]
struct Lowering {
    program: Program,
    captured: Vec<Arc<RawArray>>,
    /// The index of the size or the column that each output of each node has become.
    outputs: FxHashMap<*const Node, Vec<usize>>,
    /// Likewise for each captured array, however many nodes use it.
    arrays: FxHashMap<*const RawArray, Vec<usize>>,
    sizes: FxHashMap<SizeKey, SizeId>,
    required: FxHashSet<(Rule, Vec<SizeId>)>,
}

impl Lowering {
    /// Lowers a node after all that it depends on, and gives one of its outputs.
    fn resolve<I: Id>(&mut self, target: &Ref) -> Result<I> {
        let mut stack = vec![(&*target.node, 0)];
        while let Some((node, next)) = stack.pop() {
            if self.outputs.contains_key(&std::ptr::from_ref(node)) {
                continue;
            }
            match node.deps.get(next) {
                Some(dep) => stack.extend([(node, next + 1), (&*dep.node, 0)]),
                None => {
                    let outputs = self.node(node)?;
                    self.outputs.insert(node, outputs);
                }
            }
        }
        Ok(self.id(target))
    }

    fn id<I: Id>(&self, lowered: &Ref) -> I {
        I::new(self.outputs[&Arc::as_ptr(&lowered.node)][lowered.output])
    }

    fn node(&mut self, node: &Node) -> Result<Vec<usize>> {
        let deps = &node.deps;
        Ok(match &node.kind {
            NodeKind::Use(array) => self.capture(array),
            NodeKind::Param(site) => {
                let what = "a parameter is used outside the function that was traced";
                return Err(site.advise(ErrorKind::Scope, what, "return it from there instead"));
            }
            NodeKind::Poison(error) => return Err(error.clone()),
            NodeKind::Const(value) => self.size(SizeKey::Const(*value), SizeDef::Const(*value)),
            NodeKind::Arithmetic(op, site) => {
                let (a, b) = (self.id(&deps[0]), self.id(&deps[1]));
                self.size(SizeKey::Binary(*op, a, b), SizeDef::Binary(*op, a, b, *site))
            }
            NodeKind::ReadSize => {
                let array = self.id(&deps[0]);
                self.size(SizeKey::Read(array), SizeDef::Read(array))
            }
            NodeKind::Require(rule, site) => {
                let operands: Vec<SizeId> = deps.iter().map(|dep| self.id(dep)).collect();
                let outputs = operands.iter().map(|size| size.index()).collect();
                let (first, second) = operands.split_at(operands.len() / 2);
                let is_trivial = *rule == Rule::EqualShapes && first == second;
                if !is_trivial && self.required.insert((*rule, operands.clone())) {
                    let requirement = Requirement { rule: *rule, operands, site: *site };
                    self.program.body.push(Instr::Host(HostStmt::Require(requirement)));
                }
                outputs
            }
            NodeKind::Array(template) => self.array_op(template.clone(), deps),
        })
    }

    fn input(&mut self, rank: usize, types: &[Type]) -> Vec<usize> {
        let shape: Vec<SizeId> = (0..rank).map(|_| self.program.signature.new_size()).collect();
        let columns = self.columns(&shape, types);
        let outputs = shape.iter().map(|n| n.index()).chain(columns.iter().map(|a| a.index()));
        let outputs = outputs.collect();
        self.program.signature.inputs.push(Port { shape, columns });
        outputs
    }

    fn capture(&mut self, array: &Arc<RawArray>) -> Vec<usize> {
        if !self.arrays.contains_key(&Arc::as_ptr(array)) {
            let types: Vec<Type> = array.columns.iter().map(|column| column.ty()).collect();
            let outputs = self.input(array.shape.len(), &types);
            self.arrays.insert(Arc::as_ptr(array), outputs);
            self.captured.push(array.clone());
        }
        self.arrays[&Arc::as_ptr(array)].clone()
    }

    fn columns(&mut self, shape: &[SizeId], types: &[Type]) -> Vec<ArrayId> {
        let arrays = &mut self.program.signature.arrays;
        types.iter().map(|&ty| arrays.push(ArrayType { ty, shape: shape.to_vec() })).collect()
    }

    fn size(&mut self, key: SizeKey, def: SizeDef) -> Vec<usize> {
        let size = self.sizes.entry(key).or_insert_with(|| {
            let size = self.program.signature.new_size();
            self.program.body.push(Instr::Host(HostStmt::Size(size, def)));
            size
        });
        vec![size.index()]
    }

    fn array_op(&mut self, mut op: Box<ArrayOp>, deps: &[Ref]) -> Vec<usize> {
        op.space.iter_mut().for_each(|size| *size = self.id(&deps[size.index()]));
        for def in op.codes_mut().flat_map(|code| code.values.items_mut()) {
            match &mut def.op {
                Op::Size(size) => *size = self.id(&deps[size.index()]),
                Op::Read(array) => *array = self.id(&deps[array.index()]),
                _ => {}
            }
        }
        op.results = self.columns(op.shape(), &op.element.types(&op.element.body.yields));
        let outputs = op.results.iter().map(|array| array.index()).collect();
        self.program.body.push(Instr::Array(op));
        outputs
    }
}
