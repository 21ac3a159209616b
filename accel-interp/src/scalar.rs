//! Interprets scalar code by walking its statements, with one register for each SSA value.
//!
//! The code must be unfused: loops over index spaces, stores and vector accesses are internal
//! errors.

use accel_ir::error::{Result, internal};
use accel_ir::eval::Bits;
use accel_ir::{
    Code, Def, IdVec, MAX_CHECK_OPERANDS, Op, Region, SizeId, Stmt, Value, While, eval,
};
use accel_runtime::array::Host;
use accel_runtime::exec::{Environment, Samples};

use crate::Call;

/// The bits of each primitive field of a value.
pub(crate) type Element = smallvec::SmallVec<[Bits; 4]>;

/// Scalar code that is ready to be called.
pub(crate) struct Function<'a> {
    code: &'a Code,
    state: &'a Environment,
    samples: Option<&'a Samples>,
    /// The current bits of each value.
    registers: IdVec<Value, Bits>,
    /// The current elements of each value that is a `Local`.
    locals: IdVec<Value, Vec<Bits>>,
    /// For each value that is a read, the column that it reads and the column's shape.
    sources: IdVec<Value, Option<(&'a Host, &'a [SizeId])>>,
}

impl<'a> Function<'a> {
    pub fn new(
        code: &'a Code,
        state: &'a Environment,
        Call(signature, samples): Call<'a>,
    ) -> Result<Self> {
        let mut registers = IdVec::filled(code.values.len(), 0);
        let mut sources = IdVec::filled(code.values.len(), None);
        for (value, def) in code.values.iter() {
            match def.op {
                Op::Const(bits) => registers[value] = bits.into(),
                Op::Size(size) => registers[value] = (state.sizes[size] as u64).into(),
                // A dead value may name a column that no longer exists.
                Op::Read(array) if state.columns[array].is_some() => {
                    let shape = &signature.arrays[array].shape[..];
                    sources[value] = Some((state.column(array)?.host()?, shape));
                }
                _ => {}
            }
        }
        let locals = IdVec::filled(code.values.len(), Vec::new());
        Ok(Function { code, state, samples, registers, locals, sources })
    }

    /// Calls the function on the concatenation of `args`.
    pub fn call(&mut self, args: &[&[Bits]]) -> Result<Element> {
        let body = &self.code.body;
        for (&param, &bits) in body.params.iter().zip(args.iter().copied().flatten()) {
            self.registers[param] = bits;
        }
        self.region(body)?;
        Ok(self.bits(&body.yields))
    }

    fn bits(&self, values: &[Value]) -> Element {
        values.iter().map(|&value| self.registers[value]).collect()
    }

    /// Gives `targets` the values of `sources`, all at once.
    fn assign(&mut self, targets: &[Value], sources: &[Value]) {
        let copy = |&source: &Value| (self.registers[source], self.locals[source].clone());
        let copies: smallvec::SmallVec<[_; 4]> = sources.iter().map(copy).collect();
        for (&target, copy) in targets.iter().zip(copies) {
            (self.registers[target], self.locals[target]) = copy;
        }
    }

    fn region(&mut self, region: &Region) -> Result<()> {
        for stmt in &region.stmts {
            match stmt {
                Stmt::Let(value) => self.define(*value)?,
                Stmt::If(choice) => {
                    let branch = &choice.branches[usize::from(self.registers[choice.test] == 0)];
                    self.region(branch)?;
                    self.assign(&choice.results, &branch.yields);
                }
                Stmt::While(repeat) => self.repeat(repeat)?,
                _ => {
                    return Err(internal("the interpreter was given fused code"));
                }
            }
        }
        Ok(())
    }

    fn repeat(&mut self, repeat: &While) -> Result<()> {
        let [test, step] = &repeat.regions;
        self.assign(&test.params, &repeat.init);
        loop {
            self.state.watch.iter().try_for_each(|watch| watch.unless_cancelled())?;
            self.region(test)?;
            if self.registers[test.yields[0]] == 0 {
                self.assign(&repeat.results, &test.params);
                return Ok(());
            }
            self.assign(&step.params, &test.params);
            self.region(step)?;
            self.assign(&test.params, &step.yields);
        }
    }

    fn define(&mut self, value: Value) -> Result<()> {
        let Def { op, args, .. } = &self.code.values[value];
        let index = || self.registers[args[1]] as usize;
        match op {
            Op::Pack => self.locals[value] = self.bits(args).into_vec(),
            Op::Foreign(..) => self.registers[value] = self.registers[args[0]],
            Op::Extract => self.registers[value] = self.locals[args[0]][index()],
            Op::Insert => {
                let mut elements = self.locals[args[0]].clone();
                elements[index()] = self.registers[args[2]];
                self.locals[value] = elements;
            }
            _ => self.registers[value] = self.evaluate(value)?,
        }
        Ok(())
    }

    fn evaluate(&self, value: Value) -> Result<Bits> {
        let def = &self.code.values[value];
        let args = def.args.iter().map(|&arg| self.registers[arg]);
        if let Op::Fail(check) = def.op {
            let mut operands = [0; MAX_CHECK_OPERANDS];
            operands.iter_mut().zip(args).for_each(|(slot, bits)| *slot = bits as i64);
            self.samples.iter().for_each(|samples| samples.add(&check, Some(&operands)));
            return if check.is_sample() { Ok(0) } else { Err(check.error(&operands)) };
        }
        let result = match self.sources[value] {
            Some((column, shape)) => self.read(column, shape, args),
            None => self.pure(def, args),
        };
        result.ok_or_else(|| internal(format_args!("{:?} was reached without its check", def.op)))
    }

    /// Reads an element, checking the bounds of every axis again. Compiled kernels trust a read
    /// that has no check, so this is where a missing check is caught.
    fn read(
        &self,
        column: &Host,
        shape: &[SizeId],
        index: impl Iterator<Item = Bits>,
    ) -> Option<Bits> {
        let position = index.zip(shape).try_fold(0, |outer, (at, &extent)| {
            let (at, extent) = (at as u64, self.state.sizes[extent] as u64);
            (at < extent).then(|| outer * extent + at)
        });
        column.get(position? as usize)
    }

    fn pure(&self, def: &Def, args: impl Iterator<Item = Bits>) -> Option<Bits> {
        let mut bits = [0; 3];
        bits.iter_mut().zip(args).for_each(|(slot, arg)| *slot = arg);
        let from = self.code.values[*def.args.first()?].ty;
        eval::apply(def.op, from, def.ty, bits.get(..def.args.len())?)
    }
}
