//! This module finds the levels that each size and each column varies with, and the control flow
//! that needs a gate.
//!
//! A set of levels is closed: with a level it holds all those that the level's extent varies with.
//! Inside a gate, whatever varies with any level that the gate's test does also varies with the gate.
//! Anything else is reached as soon as one slice passes. So is work that needs no gate to be safe, if
//! the gate would repeat it for further levels.

use std::ptr::from_ref;

use accel_ir::limits::MAX_ARRAY_NESTING;
use accel_ir::{
    ArrayId, ArrayOp, Block, Code, Control, Derivative, Flow, HostStmt, IdVec, Instr, Native, Op,
    Port, Program, Signature, SizeDef, SizeId, SizeOp, Stmt, sizes_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::origins::{Origin, Origins};

/// A set of levels. Control flow at depth `d` has bit `2d` for its gate, and the next for its slices.
pub(super) type Levels = u128;

pub(super) const GATES: Levels = Levels::MAX / 3;
/// A level that no control flow has, for the segments of a segmented fold.
pub(super) const SEGMENTS: Levels = 1 << (2 * MAX_ARRAY_NESTING + 3);

/// How one instruction of control flow takes part in flattening.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Role {
    /// The levels that its test or its count varies with.
    pub test: Levels,
    /// Its gate, or 0 if it needs none.
    pub gate: Levels,
    /// The level of its slices, or 0 if it has none.
    pub slices: Levels,
}

pub(super) struct Variance {
    pub sizes: IdVec<SizeId, Levels>,
    pub arrays: IdVec<ArrayId, Levels>,
    roles: FxHashMap<*const Control, Role>,
    /// The levels of each instruction that is not control flow.
    instrs: FxHashMap<*const Instr, Levels>,
}

impl Variance {
    pub fn of(program: &Program, origins: &Origins<'_>) -> Variance {
        let found = Variance {
            sizes: IdVec::filled(program.signature.size_count, 0),
            arrays: IdVec::filled(program.signature.arrays.len(), 0),
            roles: FxHashMap::default(),
            instrs: FxHashMap::default(),
        };
        let mut walk = Walk {
            signature: &program.signature,
            origins,
            found,
            gates: Vec::new(),
            checked: FxHashSet::default(),
            parallel: 0,
            depth: 0,
            has_changed: true,
        };
        // The sets only grow, so this ends. Further rounds follow the states of loops.
        while std::mem::take(&mut walk.has_changed) {
            walk.body(&program.body);
        }
        walk.found
    }

    pub fn role(&self, control: &Control) -> Role {
        self.roles.get(&from_ref(control)).copied().unwrap_or_default()
    }

    pub fn of_instr(&self, instr: &Instr) -> Levels {
        self.instrs.get(&from_ref(instr)).copied().unwrap_or(0)
    }

    pub fn of_code(&self, code: &Code) -> Levels {
        self.of_all(code.sizes(), code.reads())
    }

    /// The levels of a port that defines its sizes.
    pub fn of_port(&self, port: &Port) -> Levels {
        self.of_all(port.shape.clone(), port.columns.clone())
    }

    fn of_all(&self, sizes: Vec<SizeId>, arrays: Vec<ArrayId>) -> Levels {
        let sizes = sizes.into_iter().map(|size| self.sizes[size]);
        sizes
            .chain(arrays.into_iter().map(|array| self.arrays[array]))
            .fold(0, |all, own| all | own)
    }
}

/// Whether scalar code may fail, run for ever or call the user's native code.
pub(super) fn has_effects(code: &Code) -> bool {
    let mut found = false;
    code.each_op(|op| found |= matches!(op, Op::Fail(_) | Op::Native(..)));
    code.body
        .each_stmt(&mut |stmt, _| found |= matches!(stmt, Stmt::While(own) if !own.is_bounded));
    found
}

struct Walk<'a> {
    signature: &'a Signature,
    origins: &'a Origins<'a>,
    found: Variance,
    /// The open gates, outermost first.
    gates: Vec<Role>,
    /// The sizes that are checked under a gate. Work that uses one may rely on that check.
    checked: FxHashSet<SizeId>,
    /// The open levels whose slices run at once.
    parallel: Levels,
    depth: usize,
    has_changed: bool,
}

impl Walk<'_> {
    fn close(&self, levels: Levels) -> Levels {
        let passes = |all: Levels, role: &Role| {
            if all & role.test == 0 { all } else { all | role.test | role.gate }
        };
        self.gates.iter().fold(levels, passes)
    }

    fn size(&self, size: SizeId) -> Levels {
        self.found.sizes[self.origins.canonical(size)]
    }

    /// The levels of a port that passes an array on.
    fn port(&self, port: &Port) -> Levels {
        let shape = port.shape.iter().map(|&size| self.origins.canonical(size));
        self.found.of_all(shape.collect(), port.columns.clone())
    }

    fn raise(
        &mut self,
        sizes: impl IntoIterator<Item = SizeId>,
        arrays: &[ArrayId],
        levels: Levels,
    ) {
        let mut raise = |own: &mut Levels| {
            self.has_changed |= levels & !*own != 0;
            *own |= levels;
        };
        sizes.into_iter().for_each(|size| raise(&mut self.found.sizes[size]));
        arrays.iter().for_each(|&array| raise(&mut self.found.arrays[array]));
    }

    /// Gives the columns of `port` these `levels`. An extent whose origin is not known gets
    /// `extent(axis)`.
    fn define(&mut self, port: &Port, levels: Levels, extent: impl Fn(&Self, usize) -> Levels) {
        for (axis, &size) in port.shape.iter().enumerate() {
            let own = match self.origins.link(size) {
                Some(Origin::Constant(_)) => 0,
                Some(Origin::Size(known)) => self.found.sizes[known],
                None => self.close(extent(self, axis)),
            };
            self.raise([size], &[], own);
        }
        self.raise([], &port.columns, self.close(levels | self.found.of_port(port)));
    }

    fn body(&mut self, body: &[Instr]) {
        for instr in body {
            if let Instr::Control(control) = instr {
                self.control(control);
                continue;
            }
            let shapes = instr
                .results()
                .into_iter()
                .flat_map(|own| self.signature.arrays[own].shape.clone());
            let sizes = Vec::from_iter(shapes.chain(instr.sizes()));
            let mut levels =
                self.found.of_instr(instr) | self.found.of_all(sizes.clone(), instr.uses());
            let covers = |role: &Role| role.test & !levels == 0 || role.gate & levels != 0;
            let is_safe = matches!(instr, Instr::Work(_) | Instr::Sort(_))
                && !self.may_fail(instr)
                && !sizes.iter().any(|&size| self.checked.contains(&self.origins.canonical(size)));
            if !is_safe || self.gates.iter().any(covers) {
                levels = self.close(levels);
            }
            if matches!(instr, Instr::Host(HostStmt::Require(_))) && levels & GATES != 0 {
                self.checked.extend(sizes.iter().map(|&size| self.origins.canonical(size)));
            }
            let of_sizes =
                if let Instr::Trim(trim) = instr { self.found.arrays[trim.count] } else { levels };
            self.raise(instr.new_sizes(), &[], self.close(of_sizes));
            self.raise([], &instr.results(), levels);
            self.found.instrs.insert(instr, levels);
        }
    }

    fn block(&mut self, block: &Block, role: Role, is_map: bool) {
        let (gates, parallel) = (self.gates.len(), self.parallel);
        self.gates.extend((role.gate != 0).then_some(role));
        self.parallel |= role.gate | if is_map { role.slices } else { 0 };
        self.depth += 1;
        self.body(&block.body);
        self.depth -= 1;
        self.parallel = parallel;
        self.gates.truncate(gates);
    }

    fn control(&mut self, control: &Control) {
        let (old, blocks) = (self.found.role(control), &control.blocks);
        let (gate, last) = (1 << (2 * self.depth), &blocks[blocks.len() - 1]);
        let decides = self.close(match &control.flow {
            Flow::If(test) => self.found.arrays[*test],
            Flow::Guard(size) | Flow::For(size) => self.size(*size),
            Flow::Stack(stack) => self.size(stack.count),
            Flow::While => self.port(&blocks[0].yields[0]),
            Flow::Foreign(_) | Flow::Versions(_) => {
                control.init.iter().fold(0, |all, p| all | self.port(p))
            }
            Flow::Derivative(_) => {
                let ports = blocks.iter().flat_map(|block| &block.yields).chain(&control.init);
                ports.fold(0, |all, p| all | self.port(p))
            }
        });
        if let Flow::Derivative(kind) = control.flow {
            return self.derivative(control, kind, decides);
        }
        let is_stack = matches!(control.flow, Flow::Stack(_));
        let is_map = is_stack && control.init.is_empty();
        let mut role = Role {
            test: decides & self.parallel,
            slices: if is_stack { gate << 1 } else { 0 },
            ..old
        };
        if is_stack {
            let own = if is_map { role.gate } else { 0 };
            self.raise([], &last.params[0].columns, decides | role.slices | own);
        }
        if !control.is_loop() {
            last.params.iter().for_each(|param| self.define(param, decides, |_, _| 0));
        }
        for (k, block) in blocks.iter().enumerate() {
            // The test of a loop runs for all slices: a state that has failed it once fails it again.
            let is_test = control.flow == Flow::While && k == 0;
            self.block(block, if is_test { Role::default() } else { role }, is_map);
        }
        if role.test != 0 && self.needs_gate(control, role) {
            role.gate = gate;
        }
        self.has_changed |= role != old;
        self.found.roles.insert(control, role);
        self.results(control, decides, role.gate, role.slices);
    }

    /// All the arrays of a derivative vary alike. Only the extents of the function's values are new.
    fn derivative(&mut self, control: &Control, kind: Derivative, levels: Levels) {
        let values = kind.values(&control.blocks[0].yields);
        let define = |walk: &mut Self, ports: &[Port], like: Vec<Port>| {
            for (port, like) in ports.iter().zip(like) {
                walk.define(port, levels, |walk, axis| walk.size(like.shape[axis]));
            }
        };
        for (k, block) in control.blocks.iter().enumerate() {
            define(self, &block.params, kind.params(k, &control.init, values));
            self.block(block, Role::default(), false);
        }
        define(self, &control.results, kind.results(&control.init, &control.blocks[0].yields));
    }

    fn results(&mut self, control: &Control, decides: Levels, gate: Levels, slices: Levels) {
        let (blocks, last) = (&control.blocks, &control.blocks[control.blocks.len() - 1]);
        let inner = gate | slices;
        for (k, result) in control.results.iter().enumerate() {
            let (is_state, next) = (control.is_loop() && k < control.init.len(), &last.yields[k]);
            let params = |block: &'_ Block| {
                block.params[block.params.len() - control.init.len() + k].clone()
            };
            let sources = match control.is_loop() {
                true => Vec::from_iter([next].into_iter().chain(control.init.get(k))),
                false => blocks.iter().map(|block| &block.yields[k]).collect(),
            };
            let is_kept = is_state && next.columns == params(last).columns;
            let levels =
                sources.iter().fold(if is_kept { 0 } else { decides }, |all, p| all | self.port(p));
            let added = result.shape.len() - next.shape.len();
            let extent = |walk: &Self, axis: usize| {
                sources.iter().fold(decides, |all, port| all | walk.size(port.shape[axis - added]))
                    & !inner
            };
            self.define(result, levels & !inner, extent);
            for param in blocks.iter().filter(|_| is_state).map(params) {
                self.define(&param, levels & !inner | slices, extent);
            }
        }
    }

    /// Whether the blocks of control flow must not run for a slice that does not reach them.
    fn needs_gate(&self, control: &Control, role: Role) -> bool {
        let is_guarded = |instr: &Instr| {
            let levels = self.found.of_instr(instr);
            match (&control.flow, instr) {
                (_, Instr::Control(_)) => false,
                // A ragged level already leaves out the slices that do not exist.
                (Flow::Stack(_), _) => levels & role.slices != 0,
                // An iteration runs only if some slice needs it.
                (Flow::While | Flow::For(_), _) => {
                    levels & (self.parallel | self.inner_levels()) == 0
                }
                _ => false,
            }
        };
        let mut found = match control.flow {
            Flow::Foreign(_) | Flow::Guard(_) => return false,
            // A slice that does not exist cannot be read.
            Flow::Stack(_) => !control.init.is_empty(),
            _ => false,
        };
        let skipped = usize::from(control.flow == Flow::While);
        for instr in control.blocks[skipped..].iter().flat_map(|block| &block.body) {
            instr.each(&mut |own| found |= self.may_fail(own) && !is_guarded(own));
        }
        found
    }

    /// The levels of the control flow that is being walked, and of all inside it.
    fn inner_levels(&self) -> Levels {
        Levels::MAX << (2 * self.depth)
    }

    /// Whether an instruction itself may fail or run for ever, leaving out its blocks.
    fn may_fail(&self, instr: &Instr) -> bool {
        let divides = |op| matches!(op, SizeOp::Div | SizeOp::Rem | SizeOp::DivCeil);
        match instr {
            Instr::Host(HostStmt::Require(_)) => true,
            &Instr::Host(HostStmt::Size(size, SizeDef::Binary(op, ..))) => {
                divides(op) || self.found.sizes[size] != 0
            }
            Instr::Work(op) => ArrayOp::codes(op).any(has_effects),
            Instr::Control(control) => match &control.flow {
                Flow::While | Flow::Foreign(Native::Custom(_)) => true,
                Flow::Stack(_) => {
                    let outputs = &control.results[control.init.len()..];
                    !control.init.is_empty()
                        || sizes_of(outputs).any(|n| self.origins.link(n).is_none())
                }
                _ => false,
            },
            _ => false,
        }
    }
}
