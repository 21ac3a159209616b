//! Lowers the traced graph to an IR [`Program`].
//!
//! `scopes` orders the nodes and assigns each to a block. This module then emits an instruction for
//! each node, and applies common subexpression elimination (CSE) to size computations and shape
//! checks. Graphs can be very deep, so the walk recurses only on the nesting of blocks, which is
//! limited.

use std::ptr::from_ref;
use std::sync::Arc;

use accel_ir::error::{ErrorKind, Result, Site};
use accel_ir::{
    ArrayId, ArrayOp, ArrayType, Control, Flow, HostStmt, Id, Instr, Kind, Op, Port, Program,
    Requirement, Rule, Signature, SizeDef, SizeId, SizeOp, Sort, Trim, Type, verify,
};
use accel_runtime::array::RawArray;
use rustc_hash::FxHashMap;

use crate::graph::{Node, NodeKind};
use crate::scopes::Scopes;
use crate::{Callers, Ref, View, arena};

/// A traced program.
#[derive(Debug)]
pub struct Lowered {
    /// Its inputs are the parameters, then the captured arrays.
    pub program: Program,
    /// The existing arrays that the program reads, in the order of its inputs.
    pub captured: Vec<Arc<RawArray>>,
    /// What the program's errors need in order to name their callers.
    pub callers: Callers,
}

/// Lowers the graph to a program that takes `params`, made by [`View::parameter`], and returns
/// `results`.
pub fn lower(params: &[View], results: &[View]) -> Result<Lowered> {
    arena::count_run();
    let mut lowering = Lowering { callers: Callers::new(), ..Lowering::default() };
    for param in params {
        let port = lowering.port(param.shape.len(), &param.types());
        lowering.bind(param.refs().next(), &port);
        lowering.signature.inputs.push(port);
    }
    lowering.scope(&Scopes::new(results.iter().flat_map(View::refs))?, 0)?;
    for result in results {
        let shape = result.shape.iter().map(|size| lowering.id(size)).collect();
        let columns = result.columns.iter().map(|(column, _)| lowering.id(column)).collect();
        lowering.signature.outputs.push(Port { shape, columns });
    }
    let program = Program { signature: lowering.signature, body: lowering.body };
    verify::after("tracing", || verify::program(&program))?;
    Ok(Lowered { program, captured: lowering.captured, callers: lowering.callers })
}

fn outputs(port: &Port) -> Vec<usize> {
    port.shape.iter().map(|size| size.index()).chain(indices(&port.columns)).collect()
}

fn indices(ids: &[impl Id]) -> Vec<usize> {
    ids.iter().map(|id| id.index()).collect()
}

/// A host statement without its source location, as a key for CSE.
#[derive(Clone, PartialEq, Eq, Hash)]
enum CseKey {
    Const(i64),
    Binary(SizeOp, SizeId, SizeId),
    Read(ArrayId),
    Holds(Rule, Vec<SizeId>),
}

#[derive(Default)]
struct Lowering {
    signature: Signature,
    /// The block being written.
    body: Vec<Instr>,
    captured: Vec<Arc<RawArray>>,
    callers: Callers,
    /// The IR id of each output of each node that has been lowered.
    outputs: FxHashMap<*const Node, Vec<usize>>,
    /// The IR ids of each captured array, so that an array is one input however many nodes use it.
    arrays: FxHashMap<*const RawArray, Vec<usize>>,
    /// The outputs of the host statements that dominate the next instruction, for CSE.
    available: FxHashMap<CseKey, Vec<usize>>,
    /// The keys of `available` in insertion order, so that a block can remove its own when it ends.
    inserted: Vec<CseKey>,
}

impl Lowering {
    fn scope(&mut self, scopes: &Scopes<'_>, scope: usize) -> Result<()> {
        for &node in &scopes.all[scope].nodes {
            // A parameter is already bound, unless it is used outside its function, which is an
            // error.
            if !self.outputs.contains_key(&from_ref(node)) {
                let outputs = self.node(node, scopes)?;
                self.outputs.insert(node, outputs);
            }
        }
        Ok(())
    }

    fn id<I: Id>(&self, lowered: &Ref) -> I {
        I::new(self.outputs[&Arc::as_ptr(&lowered.node)][lowered.output])
    }

    fn ids<I: Id>(&self, lowered: &[Ref]) -> Vec<I> {
        lowered.iter().map(|dep| self.id(dep)).collect()
    }

    /// Makes the node of a parameter stand for `port`.
    fn bind(&mut self, param: Option<&Ref>, port: &Port) {
        self.outputs.extend(param.map(|param| (Arc::as_ptr(&param.node), outputs(port))));
    }

    fn node(&mut self, node: &Node, scopes: &Scopes<'_>) -> Result<Vec<usize>> {
        let deps = &node.deps[..];
        Ok(match &node.kind {
            NodeKind::Use(array) => self.capture(array),
            NodeKind::Param(site) => {
                let what = "a parameter is used outside the function that was traced";
                return Err(site.advise(ErrorKind::Scope, what, "return it from there instead"));
            }
            NodeKind::Captured(site, _) => {
                let what =
                    "an array depends on an `Exp` of an operator, or of a closure that has ended,";
                let hint = "the operator of a fold, a scan or a scatter cannot start array work, so loop \
                            with `for_` there";
                return Err(site.advise(ErrorKind::Scope, what, hint));
            }
            NodeKind::Poison(error) => return Err(error.clone()),
            NodeKind::Const(value) => self.size(CseKey::Const(*value), SizeDef::Const(*value)),
            NodeKind::Capacity(capacity) => vec![self.signature.capacity(*capacity).index()],
            NodeKind::Arithmetic(op, site) => {
                let (a, b) = (self.id(&deps[0]), self.id(&deps[1]));
                let site = self.callers.renumbered(*site);
                self.size(CseKey::Binary(*op, a, b), SizeDef::Binary(*op, a, b, site))
            }
            NodeKind::ReadSize => {
                let array = self.id(&deps[0]);
                self.size(CseKey::Read(array), SizeDef::Read(array))
            }
            NodeKind::Require(rule, site) => {
                let (operands, site) = (self.ids::<SizeId>(deps), self.callers.renumbered(*site));
                let (first, second) = operands.split_at(operands.len() / 2);
                if matches!(rule, Rule::EqualShapes | Rule::EqualSlices) && first == second {
                    return Ok(indices(&operands));
                }
                self.emit_with_cse(CseKey::Holds(*rule, operands.clone()), |_| {
                    let outputs = indices(&operands);
                    (HostStmt::Require(Requirement { rule: *rule, operands, site }), outputs)
                })
            }
            NodeKind::Array(template) => self.array_op(template.clone(), deps),
            &NodeKind::Sort { site, keys, is_hashed } => {
                let (sources, hashed) = deps.split_at(deps.len() - usize::from(is_hashed));
                let (sources, hashed) = (self.ids(sources), self.ids(hashed).pop());
                let shape = self.signature.arrays[sources[0]].shape.clone();
                let results = self.columns(&shape, &self.types(&sources));
                let outputs = indices(&results);
                let sort = Sort { site, sources, keys, hashed, results };
                self.body.push(Instr::Sort(Box::new(sort)));
                outputs
            }
            NodeKind::Trim => {
                let sources = self.ids(&deps[..deps.len() - 1]);
                let (count, result) =
                    (self.id(&deps[sources.len()]), self.port(1, &self.types(&sources)));
                let outputs = outputs(&result);
                self.body.push(Instr::Trim(Box::new(Trim { sources, count, result })));
                outputs
            }
            NodeKind::Control(template, _) => {
                self.control(template.clone(), deps, scopes, scopes.first_block[&from_ref(node)])?
            }
        })
    }

    /// Allocates ids for the extents and the columns of a new array.
    fn port(&mut self, rank: usize, types: &[Type]) -> Port {
        let shape: Vec<SizeId> = (0..rank).map(|_| self.signature.new_size()).collect();
        Port { columns: self.columns(&shape, types), shape }
    }

    fn capture(&mut self, array: &Arc<RawArray>) -> Vec<usize> {
        if !self.arrays.contains_key(&Arc::as_ptr(array)) {
            let types: Vec<Type> = array.columns.iter().map(|column| column.ty()).collect();
            let port = self.port(array.shape.len(), &types);
            self.arrays.insert(Arc::as_ptr(array), outputs(&port));
            self.signature.inputs.push(port);
            self.captured.push(array.clone());
        }
        self.arrays[&Arc::as_ptr(array)].clone()
    }

    fn types(&self, columns: &[ArrayId]) -> Vec<Type> {
        columns.iter().map(|&array| self.signature.arrays[array].ty).collect()
    }

    /// The rank and the types of each port.
    fn kinds(&self, ports: &[Port]) -> Vec<(usize, Vec<Type>)> {
        ports.iter().map(|port| (port.shape.len(), self.types(&port.columns))).collect()
    }

    fn columns(&mut self, shape: &[SizeId], types: &[Type]) -> Vec<ArrayId> {
        let arrays = &mut self.signature.arrays;
        types.iter().map(|&ty| arrays.push(ArrayType { ty, shape: shape.to_vec() })).collect()
    }

    /// Emits the statement that `make` returns, unless an equal one is available. Returns its
    /// outputs.
    fn emit_with_cse(
        &mut self,
        key: CseKey,
        make: impl FnOnce(&mut Signature) -> (HostStmt, Vec<usize>),
    ) -> Vec<usize> {
        let outputs = self.available.entry(key).or_insert_with_key(|key| {
            let (stmt, outputs) = make(&mut self.signature);
            self.body.push(Instr::Host(stmt));
            self.inserted.push(key.clone());
            outputs
        });
        outputs.clone()
    }

    fn size(&mut self, key: CseKey, def: SizeDef) -> Vec<usize> {
        self.emit_with_cse(key, |signature| {
            let size = signature.new_size();
            (HostStmt::Size(size, def), vec![size.index()])
        })
    }

    /// Replaces a position in `deps` by the IR id of that dependency.
    fn resolve<I: Id>(&self, id: &mut I, deps: &[Ref]) {
        *id = self.id(&deps[id.index()]);
    }

    fn resolve_ports(&self, ports: &mut [Port], deps: &[Ref]) {
        for port in ports {
            port.shape.iter_mut().for_each(|size| self.resolve(size, deps));
            port.columns.iter_mut().for_each(|array| self.resolve(array, deps));
        }
    }

    fn array_op(&mut self, mut op: Box<ArrayOp>, deps: &[Ref]) -> Vec<usize> {
        // The operation's own backtrace only tells whether its line has several callers.
        op.site = Site { call: 0, ..self.callers.renumbered(op.site) };
        op.extents_mut().for_each(|size| self.resolve(size, deps));
        if let Kind::Scatter(scatter) = &mut op.kind {
            scatter.defaults.iter_mut().for_each(|array| self.resolve(array, deps));
        }
        for def in op.codes_mut().flat_map(|code| code.values.items_mut()) {
            match &mut def.op {
                Op::Size(size) => self.resolve(size, deps),
                Op::Read(array) => self.resolve(array, deps),
                Op::Fail(check) => check.site = self.callers.renumbered(check.site),
                _ => {}
            }
        }
        for origin in op.codes_mut().flat_map(|code| &mut code.origins) {
            origin.site = self.callers.renumbered(origin.site);
        }
        let fields = op.fields();
        op.results =
            op.shapes().into_iter().flat_map(|shape| self.columns(shape, &fields)).collect();
        let outputs = indices(&op.results);
        self.body.push(Instr::Work(op));
        outputs
    }

    fn control(
        &mut self,
        mut control: Box<Control>,
        deps: &[Ref],
        scopes: &Scopes<'_>,
        first_block: usize,
    ) -> Result<Vec<usize>> {
        self.resolve_ports(&mut control.init, deps);
        let mut state = self.kinds(&control.init);
        match &mut control.flow {
            Flow::If(test) => self.resolve(test, deps),
            Flow::Guard(size) => self.resolve(size, deps),
            Flow::While | Flow::Foreign(_) | Flow::Versions(_) | Flow::Derivative(_) => {}
            Flow::For(count) => {
                self.resolve(count, deps);
                state.insert(0, (0, vec![Type::I64]));
            }
            Flow::Stack(stack) => {
                let known = stack.extents.iter_mut().flatten().flatten();
                known.chain([&mut stack.count]).for_each(|size| self.resolve(size, deps));
                state.insert(0, (0, vec![Type::I64]));
            }
        }
        let mut yields = Vec::new();
        for (scope, block) in (first_block..).zip(&mut control.blocks) {
            let params = match control.flow {
                Flow::Derivative(kind) => &kind.params(scope - first_block, &state, &yields),
                _ => &state,
            };
            for (param, (rank, types)) in block.params.iter_mut().zip(params) {
                let node = outputs(param).first().map(|&position| &deps[position]);
                *param = self.port(*rank, types);
                self.bind(node, param);
            }
            let (outer, known) = (std::mem::take(&mut self.body), self.inserted.len());
            self.scope(scopes, scope)?;
            block.body = std::mem::replace(&mut self.body, outer);
            self.inserted.drain(known..).for_each(|key| _ = self.available.remove(&key));
            self.resolve_ports(&mut block.yields, deps);
            yields = self.kinds(&block.yields);
        }
        match control.flow {
            Flow::Derivative(kind) => {
                yields = kind.results(&state, &self.kinds(&control.blocks[0].yields))
            }
            Flow::Stack(_) => {
                yields[control.init.len()..].iter_mut().for_each(|(rank, _)| *rank += 1)
            }
            _ => {}
        }
        control.results = yields.iter().map(|(rank, types)| self.port(*rank, types)).collect();
        let outputs = control.results.iter().flat_map(outputs).collect();
        self.body.push(Instr::Control(control));
        Ok(outputs)
    }
}
