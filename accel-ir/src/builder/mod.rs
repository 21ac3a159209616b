//! Builds scalar code, and simplifies it on the way in.
//!
//! Every stage after tracing writes through a [`Builder`], so all of them fold constants, share
//! equal values and hoist what does not vary with a loop.

mod copy;
mod dead;
mod identities;

pub use copy::{Copier, Plain, Rules, inline, rewrite};
pub use dead::{keep, sweep};
use rustc_hash::FxHashMap;

use crate::{
    Binary, Code, Def, IdVec, If, Loop, Op, Region, Sink, SizeId, Stmt, Type, Value, Values, While,
};

/// How often a region runs, compared with the one around it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    /// Nothing is hoisted out of it.
    AtMostOnce,
    /// What is safe to compute early and does not vary is hoisted out of it.
    Repeatedly,
}

/// An open region. Its serial number tells it from earlier regions at the same depth.
#[derive(Debug)]
struct Frame {
    region: Region,
    runs: Runs,
    serial: u32,
}

#[derive(Debug, Clone, Copy)]
struct Home {
    depth: u32,
    serial: u32,
}

/// Scalar code under construction.
#[derive(Debug)]
pub struct Builder {
    values: Values,
    homes: IdVec<Value, Home>,
    known: FxHashMap<Def, Value>,
    frames: Vec<Frame>,
    serials: u32,
}

impl Builder {
    /// Starts a function, and gives its parameters.
    pub fn new(params: &[Type]) -> (Builder, Vec<Value>) {
        let mut builder = Builder {
            values: Values::default(),
            homes: IdVec::default(),
            known: FxHashMap::default(),
            frames: Vec::new(),
            serials: 0,
        };
        let params = builder.open(Runs::AtMostOnce, params);
        (builder, params)
    }

    /// Ends the function, and drops what nothing needs.
    pub fn finish(mut self, yields: Vec<Value>) -> Code {
        let body = self.close(yields);
        let mut code = Code { values: self.values, body };
        sweep(&mut code);
        code
    }

    /// The values so far.
    pub fn values(&self) -> &Values {
        &self.values
    }

    /// Whether a value can be used at this point.
    pub fn is_visible(&self, value: Value) -> bool {
        let home = self.homes[value];
        self.frames.get(home.depth as usize).is_some_and(|frame| frame.serial == home.serial)
    }

    /// Starts a nested region, and gives its parameters.
    pub fn open(&mut self, runs: Runs, params: &[Type]) -> Vec<Value> {
        self.serials += 1;
        self.frames.push(Frame { region: Region::default(), runs, serial: self.serials });
        let params = self.bound(params);
        self.top().params = params.clone();
        params
    }

    /// Ends the innermost region. The caller puts it into a statement.
    pub fn close(&mut self, yields: Vec<Value>) -> Region {
        let frame = self.frames.pop().expect("a region is open");
        Region { yields, ..frame.region }
    }

    /// New values, for the results of the statement that the caller adds next.
    pub fn bound(&mut self, types: &[Type]) -> Vec<Value> {
        let depth = self.frames.len() - 1;
        types.iter().map(|&ty| self.create(Def::new(ty, Op::Bound, &[]), depth)).collect()
    }

    /// Adds a statement other than a `Let`.
    pub fn stmt(&mut self, stmt: Stmt) {
        self.top().stmts.push(stmt);
    }

    /// Adds a loop that has no results yet, and gives those.
    pub fn nest(&mut self, nest: Loop) -> Vec<Value> {
        let element =
            if let Sink::Scatter(_) = nest.sink { &[] } else { &nest.operator.yields[..] };
        let results = self.bound(&self.types(element));
        self.stmt(Stmt::Loop(Box::new(Loop { results: results.clone(), ..nest })));
        results
    }

    /// A value equal to `def`: an old one, a simpler one or a new one.
    pub fn push(&mut self, mut def: Def) -> Value {
        if let Some(simpler) = identities::apply(self, &mut def) {
            return simpler;
        }
        if let Some(&value) = self.known.get(&def)
            && self.is_visible(value)
        {
            return value;
        }
        let depth = self.depth_for(&def);
        let value = self.create(def.clone(), depth);
        if !def.op.floats() {
            self.frames[depth].region.stmts.push(Stmt::Let(value));
        }
        self.known.insert(def, value);
        value
    }

    /// Runs `branch(self, 0)` if `test` is true, else `branch(self, 1)`.
    pub fn choose(
        &mut self,
        test: Value,
        mut branch: impl FnMut(&mut Builder, usize) -> Vec<Value>,
    ) -> Vec<Value> {
        if let Some(bits) = self.as_const(test) {
            return branch(self, usize::from(bits == 0));
        }
        let branches = [0, 1].map(|which| {
            self.open(Runs::AtMostOnce, &[]);
            let yields = branch(self, which);
            self.close(yields)
        });
        let types = self.types(&branches[0].yields);
        let are_scalars = types.iter().all(|ty| ty.as_local().is_none());
        if are_scalars && branches.iter().all(|branch| branch.stmts.is_empty()) {
            let pairs = branches[0].yields.iter().zip(&branches[1].yields);
            return pairs.map(|(&a, &b)| self.select(test, a, b)).collect();
        }
        let results = self.bound(&types);
        self.stmt(Stmt::If(Box::new(If { test, branches, results: results.clone() })));
        results
    }

    /// A sequential loop. `region(self, 0, state)` gives its test, and `region(self, 1, state)` the
    /// next state.
    pub fn repeat(
        &mut self,
        init: Vec<Value>,
        is_bounded: bool,
        mut region: impl FnMut(&mut Builder, usize, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let types = self.types(&init);
        let regions = [0, 1].map(|which| {
            let state = self.open(Runs::Repeatedly, &types);
            let yields = region(self, which, &state);
            self.close(yields)
        });
        let results = self.bound(&types);
        let repeat = While { init, regions, results: results.clone(), is_bounded };
        self.stmt(Stmt::While(Box::new(repeat)));
        results
    }

    /// How many regions are open inside the function's own.
    pub fn depth(&self) -> usize {
        self.frames.len() - 1
    }

    /// One more parameter for the open region at `depth`.
    pub fn add_param(&mut self, depth: usize, ty: Type) -> Value {
        let param = self.create(Def::new(ty, Op::Bound, &[]), depth);
        self.frames[depth].region.params.push(param);
        param
    }

    /// The types of some values.
    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.values[value].ty).collect()
    }

    /// The bits of a value, if it is a constant.
    pub fn as_const(&self, value: Value) -> Option<u64> {
        match self.values[value].op {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// A constant, from the low bits of `raw`.
    pub fn constant(&mut self, ty: Type, raw: u64) -> Value {
        self.push(Def::new(ty, Op::Const(ty.wrap(raw)), &[]))
    }

    /// A zero of each type.
    pub fn zeros(&mut self, types: &[Type]) -> Vec<Value> {
        types.iter().map(|&ty| self.constant(ty, 0)).collect()
    }

    /// A size.
    pub fn size(&mut self, size: SizeId) -> Value {
        self.push(Def::new(Type::I64, Op::Size(size), &[]))
    }

    /// A binary operation on arguments that suit it.
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let left = self.values[a].ty;
        // The verifier reports unsuitable arguments.
        let ty = op.result(left, self.values[b].ty).unwrap_or(left);
        self.push(Def::new(ty, Op::Binary(op), &[a, b]))
    }

    /// `value + amount`, in the type of `value`.
    pub fn offset(&mut self, value: Value, amount: i64) -> Value {
        let amount = self.constant(self.values[value].ty, amount as u64);
        self.binary(Binary::Add, value, amount)
    }

    /// `value as ty`.
    pub fn cast(&mut self, value: Value, ty: Type) -> Value {
        self.push(Def::new(ty, Op::Cast, &[value]))
    }

    /// One of two values.
    pub fn select(&mut self, test: Value, a: Value, b: Value) -> Value {
        self.push(Def::new(self.values[a].ty, Op::Select, &[test, a, b]))
    }

    fn top(&mut self) -> &mut Region {
        &mut self.frames.last_mut().expect("a region is open").region
    }

    fn create(&mut self, def: Def, depth: usize) -> Value {
        self.homes.push(Home { depth: depth as u32, serial: self.frames[depth].serial });
        self.values.push(def)
    }

    /// The outermost region that `def` may be computed in.
    fn depth_for(&self, def: &Def) -> usize {
        if def.op.floats() {
            return 0;
        }
        let mut depth = self.frames.len() - 1;
        if self.is_safe_anywhere(def) {
            let floor = def.args.iter().map(|&arg| self.homes[arg].depth).max().unwrap_or(0);
            while depth > floor as usize && self.frames[depth].runs == Runs::Repeatedly {
                depth -= 1;
            }
        }
        depth
    }

    /// Whether `def` is harmless and cheap even where the program would not have reached it.
    fn is_safe_anywhere(&self, def: &Def) -> bool {
        match def.op {
            // A `Local` that was hoisted would have to be copied before each change.
            Op::Fail(_) | Op::Pack => false,
            // It may be costly, or defined only where the program calls it.
            Op::Native(..) => false,
            Op::Read(_) => def.args.is_empty(),
            Op::Binary(Binary::Div | Binary::Rem) if def.ty.is_int() => {
                self.as_const(def.args[1]).is_some_and(|divisor| divisor != 0)
            }
            _ => true,
        }
    }
}
