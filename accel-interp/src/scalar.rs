//! Runs scalar code.

use accel_core::array::Host;
use accel_core::error::{Result, internal};
use accel_core::exec::Environment;
use accel_core::ir::{
    Code, Def, IdVec, MAX_CHECK_OPERANDS, Op, Region, Signature, SizeId, Stmt, Value, eval,
};

/// The bits of each primitive field of a value.
pub(crate) type Element = smallvec::SmallVec<[u64; 4]>;

/// Scalar code that is ready to be called.
pub(crate) struct Function<'a> {
    code: &'a Code,
    state: &'a Environment,
    /// The current bits of each value.
    registers: IdVec<Value, u64>,
    /// For each value that is a read, its column and the shape of that.
    sources: IdVec<Value, Option<(&'a Host, &'a [SizeId])>>,
}

impl<'a> Function<'a> {
    pub fn new(code: &'a Code, state: &'a Environment, signature: &'a Signature) -> Result<Self> {
        let mut registers = IdVec::filled(code.values.len(), 0);
        let mut sources = IdVec::filled(code.values.len(), None);
        for (value, def) in code.values.iter() {
            match def.op {
                Op::Const(bits) => registers[value] = bits,
                Op::Size(size) => registers[value] = state.sizes[size] as u64,
                Op::Read(array) => {
                    let shape = &signature.arrays[array].shape[..];
                    sources[value] = Some((state.column(array)?.host()?, shape));
                }
                _ => {}
            }
        }
        Ok(Function { code, state, registers, sources })
    }

    /// Calls it on the concatenation of `args`.
    pub fn call(&mut self, args: &[&[u64]]) -> Result<Element> {
        let body = &self.code.body;
        self.assign(&body.params, args.iter().copied().flatten());
        self.region(body)
    }

    fn assign<'b>(&mut self, values: &[Value], bits: impl IntoIterator<Item = &'b u64>) {
        values.iter().zip(bits).for_each(|(&value, &bits)| self.registers[value] = bits);
    }

    fn region(&mut self, region: &Region) -> Result<Element> {
        for stmt in &region.stmts {
            match stmt {
                Stmt::Let(value) => self.registers[*value] = self.evaluate(*value)?,
                Stmt::If(choice) => {
                    let branch = &choice.branches[usize::from(self.registers[choice.test] == 0)];
                    let results = self.region(branch)?;
                    self.assign(&choice.results, &results);
                }
                Stmt::Loop(_) | Stmt::Store(_) | Stmt::Vector(_) => {
                    return Err(internal("the interpreter was given fused code"));
                }
            }
        }
        Ok(region.yields.iter().map(|&value| self.registers[value]).collect())
    }

    fn evaluate(&self, value: Value) -> Result<u64> {
        let def = &self.code.values[value];
        let args = def.args.iter().map(|&arg| self.registers[arg]);
        if let Op::Fail(check) = def.op {
            let mut operands = [0; MAX_CHECK_OPERANDS];
            operands.iter_mut().zip(args).for_each(|(slot, bits)| *slot = bits as i64);
            return Err(check.error(&operands));
        }
        let result = match self.sources[value] {
            Some((column, shape)) => self.read(column, shape, args),
            None => self.pure(def, args),
        };
        result.ok_or_else(|| internal(format_args!("{:?} was reached without its check", def.op)))
    }

    /// Checks every axis again, since the compiler trusts reads that come without a check.
    fn read(
        &self,
        column: &Host,
        shape: &[SizeId],
        index: impl Iterator<Item = u64>,
    ) -> Option<u64> {
        let position = index.zip(shape).try_fold(0, |outer, (at, &extent)| {
            let extent = self.state.sizes[extent] as u64;
            (at < extent).then(|| outer * extent + at)
        });
        column.get(position? as usize)
    }

    fn pure(&self, def: &Def, args: impl Iterator<Item = u64>) -> Option<u64> {
        let mut bits = [0; 3];
        bits.iter_mut().zip(args).for_each(|(slot, arg)| *slot = arg);
        let from = self.code.values[*def.args.first()?].ty;
        eval::apply(def.op, from, def.ty, bits.get(..def.args.len())?)
    }
}
