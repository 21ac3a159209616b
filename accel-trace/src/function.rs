//! A closure that is traced once and can then be inlined many times.
//!
//! Users' closures are `FnOnce`, but library code may need the same closure in several places. For
//! example, a scan applies its operator both between elements and to the seed. Each call replays
//! the traced code into the arena.

use accel_ir::error::Site;
use accel_ir::{Code, Given, Id, IdVec, Op, Origin, Region, Stmt, Type, Value, Widened};
use rustc_hash::FxHashMap;

use crate::scalar::{self, choose, repeat};
use crate::{Handle, Handles, OpBuilder, Ref};

/// A traced scalar function.
#[derive(Debug)]
pub struct Function {
    code: Code,
    /// Holds the sizes and columns that the code reads, or the error that tracing it found.
    builder: OpBuilder,
}

impl Function {
    /// Traces `body` as a part of the operation at `site`.
    pub fn new(site: Site, params: &[Type], body: impl FnOnce(&[Handle]) -> Handles) -> Function {
        let mut builder = OpBuilder::new(site);
        Function { code: builder.function(params, body), builder }
    }

    /// Splits an operator into the three functions of [`Widened`]: widen, combine and round. If
    /// there is nothing to widen, the function is returned unchanged as the error.
    #[allow(clippy::result_large_err)]
    pub fn widened(self, wide: Type) -> Result<[Function; 3], Function> {
        let Some(Widened { widen, operator, round, .. }) = Widened::new(&self.code, wide) else {
            return Err(self);
        };
        let site = self.builder.site;
        let [widen, round] =
            [widen, round].map(|code| Function { code, builder: OpBuilder::new(site) });
        Ok([widen, Function { code: operator, ..self }, round])
    }

    /// Inlines the function, by recording its operations again on the concatenation of `args`.
    pub fn call(&self, args: &[&[Handle]]) -> Handles {
        if let Some(error) = &self.builder.error {
            let poison = Ref::poison(error.clone());
            return self.builder.yielded.iter().map(|&ty| scalar::read(&poison, ty, &[])).collect();
        }
        let copies = IdVec::filled(self.code.values.len(), scalar::int(0)).into();
        let origins = self.code.origins.iter().map(|own| (own.result, own)).collect();
        Replay { function: self, copies, origins }.region(&self.code.body, &args.concat())
    }
}

struct Replay<'a> {
    function: &'a Function,
    origins: FxHashMap<Value, &'a Origin>,
    copies: std::cell::RefCell<IdVec<Value, Handle>>,
}

impl Replay<'_> {
    fn region(&self, region: &Region, args: &[Handle]) -> Handles {
        self.bind(&region.params, args);
        for stmt in &region.stmts {
            self.bind(stmt.results(), &self.stmt(stmt));
            stmt.results().iter().for_each(|&value| self.mark(value));
        }
        self.handles(&region.yields)
    }

    /// Gives the copy of a value the origin that the value has.
    fn mark(&self, value: Value) {
        let Some(origin) = self.origins.get(&value) else { return };
        let operands = Handles::from_iter(origin.operands.iter().map(|&operand| match operand {
            Given::Value(value) => self.handles(&[value])[0],
            Given::Const(ty, bits) => Handle::Const(ty, bits),
        }));
        self.handles(&[value])[0].made_by(origin.site, &operands);
    }

    fn stmt(&self, stmt: &Stmt) -> Handles {
        let Function { code, builder } = self.function;
        let args = self.handles(&stmt.operands(&code.values));
        match stmt {
            Stmt::Let(value) => {
                let def = &code.values[*value];
                let copy = match def.op {
                    Op::Read(array) => scalar::read(&builder.deps[array.index()], def.ty, &args),
                    op => scalar::op(def.ty, op, &args),
                };
                Handles::from_elem(copy, 1)
            }
            Stmt::If(choice) => choose(args[0], |which| self.region(&choice.branches[which], &[])),
            Stmt::While(whole) => {
                let run =
                    |which: usize, state: &[Handle]| self.region(&whole.regions[which], state);
                repeat(&args, whole.is_bounded, |state| run(0, state)[0], |state| run(1, state))
            }
            _ => unreachable!("traced code holds no other statements"),
        }
    }

    fn bind(&self, values: &[Value], handles: &[Handle]) {
        let mut copies = self.copies.borrow_mut();
        values.iter().zip(handles).for_each(|(&value, &handle)| copies[value] = handle);
    }

    fn handles(&self, values: &[Value]) -> Handles {
        let Function { code, builder } = self.function;
        let handle = |&value: &Value| match code.values[value].op {
            Op::Const(bits) => Handle::Const(code.values[value].ty, bits),
            Op::Size(size) => scalar::size(&builder.deps[size.index()]),
            _ => self.copies.borrow()[value],
        };
        values.iter().map(handle).collect()
    }
}
