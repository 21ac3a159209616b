//! This module builds scalar code, and simplifies each definition as it is added.
//!
//! Every pass after tracing emits code through a [`Builder`], so all of them get constant folding,
//! common subexpression elimination (CSE), loop-invariant code motion and dead code elimination.
//! The builder assumes that its input is well typed, and leaves it to the verifier to report
//! otherwise.

mod copy;
mod dead;
mod identities;

pub use copy::{Copier, Plain, Rules, inline, rewrite};
pub use dead::{keep, remove_dead_code};
use rustc_hash::FxHashMap;

use crate::{
    Binary, Code, Def, IdVec, If, Loop, Op, Region, Sink, SizeId, Stmt, Type, Value, Values, While,
};

/// How often a region runs each time that its parent region does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    /// Nothing is hoisted out of the region.
    AtMostOnce,
    /// Loop-invariant values that are safe to speculate are hoisted out of the region.
    Repeatedly,
}

/// An open region. Its serial number distinguishes it from earlier regions at the same depth.
#[derive(Debug)]
struct OpenRegion {
    region: Region,
    runs: Runs,
    serial: u32,
}

/// Identifies the region that defines a value.
#[derive(Debug, Clone, Copy)]
struct Scope {
    depth: u32,
    serial: u32,
}

/// Scalar code under construction.
#[derive(Debug)]
pub struct Builder {
    values: Values,
    scopes: IdVec<Value, Scope>,
    /// The table for CSE. An entry can be reused only while its region is still open.
    cse_table: FxHashMap<Def, Value>,
    open_regions: Vec<OpenRegion>,
    serials: u32,
}

impl Builder {
    /// Starts a function, and returns the builder with the function's parameters.
    pub fn new(params: &[Type]) -> (Builder, Vec<Value>) {
        let mut builder = Builder {
            values: Values::default(),
            scopes: IdVec::default(),
            cse_table: FxHashMap::default(),
            open_regions: Vec::new(),
            serials: 0,
        };
        let params = builder.open(Runs::AtMostOnce, params);
        (builder, params)
    }

    /// Ends the function, and eliminates dead code.
    pub fn finish(self, yields: Vec<Value>) -> Code {
        let mut code = self.into_code(yields);
        remove_dead_code(&mut code);
        code
    }

    fn into_code(mut self, yields: Vec<Value>) -> Code {
        let body = self.close(yields);
        Code { values: self.values, body, origins: Vec::new() }
    }

    /// The values so far.
    pub fn values(&self) -> &Values {
        &self.values
    }

    /// Whether a value is in scope at the insertion point.
    pub fn is_visible(&self, value: Value) -> bool {
        let scope = self.scopes[value];
        self.open_regions.get(scope.depth as usize).is_some_and(|open| open.serial == scope.serial)
    }

    /// Starts a nested region, and returns its parameters.
    pub fn open(&mut self, runs: Runs, params: &[Type]) -> Vec<Value> {
        self.serials += 1;
        self.open_regions.push(OpenRegion {
            region: Region::default(),
            runs,
            serial: self.serials,
        });
        let params = self.bound(params);
        self.top().params = params.clone();
        params
    }

    /// Ends the innermost region. The caller puts it into a statement.
    pub fn close(&mut self, yields: Vec<Value>) -> Region {
        let open = self.open_regions.pop().expect("a region is open");
        Region { yields, ..open.region }
    }

    /// Creates values to serve as the results of the statement that the caller adds next.
    pub fn bound(&mut self, types: &[Type]) -> Vec<Value> {
        let depth = self.open_regions.len() - 1;
        types.iter().map(|&ty| self.create(Def::new(ty, Op::Bound, &[]), depth)).collect()
    }

    /// Adds a statement other than a `Let`.
    pub fn stmt(&mut self, stmt: Stmt) {
        self.top().stmts.push(stmt);
    }

    /// Adds a loop that has no results yet. Creates its results and returns them.
    pub fn nest(&mut self, nest: Loop) -> Vec<Value> {
        let element =
            if let Sink::Scatter(_) = nest.sink { &[] } else { &nest.operator.yields[..] };
        let results = self.bound(&self.types(element));
        self.stmt(Stmt::Loop(Box::new(Loop { results: results.clone(), ..nest })));
        results
    }

    /// Returns a value equal to `def`: a simplification, an existing value found by CSE, or a new
    /// value.
    pub fn push(&mut self, mut def: Def) -> Value {
        if let Some(simpler) = identities::apply(self, &mut def) {
            return simpler;
        }
        if let Some(&value) = self.cse_table.get(&def)
            && self.is_visible(value)
        {
            return value;
        }
        let depth = self.hoisting_depth(&def);
        let value = self.create(def.clone(), depth);
        if !def.op.is_floating() {
            self.open_regions[depth].region.stmts.push(Stmt::Let(value));
        }
        self.cse_table.insert(def, value);
        value
    }

    /// Builds an `If` whose true branch is `branch(self, 0)` and whose false branch is
    /// `branch(self, 1)`. A constant test builds only the branch taken, and branches without
    /// statements become selects.
    pub fn if_else(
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

    /// Builds a sequential loop. `region(self, 0, state)` builds its test, and
    /// `region(self, 1, state)` builds the next state.
    pub fn while_loop(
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

    /// How many regions are open inside the function's body.
    pub fn depth(&self) -> usize {
        self.open_regions.len() - 1
    }

    /// Appends a parameter to the open region at `depth`.
    pub fn add_param(&mut self, depth: usize, ty: Type) -> Value {
        let param = self.create(Def::new(ty, Op::Bound, &[]), depth);
        self.open_regions[depth].region.params.push(param);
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

    /// The value of a size, as an `i64`.
    pub fn size(&mut self, size: SizeId) -> Value {
        self.push(Def::new(Type::I64, Op::Size(size), &[]))
    }

    /// A binary operation. The caller must pass arguments of types that it accepts.
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let left = self.values[a].ty;
        // The verifier reports arguments of the wrong type.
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

    /// `a` if `test` is true, and otherwise `b`.
    pub fn select(&mut self, test: Value, a: Value, b: Value) -> Value {
        self.push(Def::new(self.values[a].ty, Op::Select, &[test, a, b]))
    }

    fn top(&mut self) -> &mut Region {
        &mut self.open_regions.last_mut().expect("a region is open").region
    }

    fn create(&mut self, def: Def, depth: usize) -> Value {
        self.scopes.push(Scope { depth: depth as u32, serial: self.open_regions[depth].serial });
        self.values.push(def)
    }

    /// The depth of the outermost region to which `def` may be hoisted.
    fn hoisting_depth(&self, def: &Def) -> usize {
        if def.op.is_floating() {
            return 0;
        }
        let mut depth = self.open_regions.len() - 1;
        if self.is_speculatable(def) {
            let floor = def.args.iter().map(|&arg| self.scopes[arg].depth).max().unwrap_or(0);
            while depth > floor as usize && self.open_regions[depth].runs == Runs::Repeatedly {
                depth -= 1;
            }
        }
        depth
    }

    /// Whether `def` is harmless and cheap to compute even where the program would not have reached
    /// it.
    fn is_speculatable(&self, def: &Def) -> bool {
        match def.op {
            // A `Local` that was hoisted would have to be copied before each change.
            Op::Fail(_) | Op::Pack => false,
            // The user's snippet may be costly, or defined only where the program calls it.
            Op::Native(..) => false,
            // All the lanes of a warp must reach a shuffle together.
            Op::Shuffle => false,
            Op::Read(_) => def.args.is_empty(),
            Op::Binary(Binary::Div | Binary::Rem) if def.ty.is_int() => {
                self.as_const(def.args[1]).is_some_and(|divisor| divisor != 0)
            }
            _ => true,
        }
    }
}
