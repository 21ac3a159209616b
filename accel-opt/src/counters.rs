//! These two passes keep the iteration number of an `afor` from costing a round trip between the
//! host and the device.
//!
//! `xs.index_axis(0, k + 1)` is traced as a kernel that computes `k + 1`, a size that the host
//! reads from its result, a check of that size, and code that uses the size. The first pass moves
//! the arithmetic to the host, which knows `k`. The second makes the code compute the index from
//! `k` itself, so that every iteration launches the same kernels with the same sizes. The host's
//! checks stay, and the executor runs them ahead of the iterations that it leaves to the device.

use accel_ir::builder::{Builder, Plain, Rules, rewrite};
use accel_ir::error::Site;
use accel_ir::{
    ArrayId, Binary, Code, Def, Flow, HostStmt, Instr, Kind, Op, Program, Signature, SizeDef,
    SizeId, SizeOp, Type, Value, columns_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::LoopInvariance;

/// Longer expressions of an iteration number stay where they are.
const MAX_OPERATIONS: usize = 64;

/// Computes on the host each size that is integer arithmetic on iteration numbers and arguments.
pub(crate) fn compute_sizes_on_host(mut program: Program) -> Program {
    let invariance = LoopInvariance::of(&program);
    let (counters, derived, scalars) = Default::default();
    let (inputs, signature) =
        (columns_of(&program.signature.inputs).collect(), &mut program.signature);
    HostArithmetic { signature, invariance, inputs, counters, derived, scalars }
        .block(&mut program.body);
    program
}

struct HostArithmetic<'a> {
    signature: &'a mut Signature,
    invariance: LoopInvariance,
    inputs: FxHashSet<ArrayId>,
    /// The iteration numbers of the enclosing `afor`s, outermost first.
    counters: Vec<ArrayId>,
    /// The sizes that depend on an iteration number.
    derived: FxHashSet<SizeId>,
    /// The code of each `i64` of rank 0 that a generate defines.
    scalars: FxHashMap<ArrayId, (Code, Site)>,
}

/// The host statements that compute one size.
#[derive(Default)]
struct Translation {
    stmts: Vec<(SizeId, SizeDef)>,
    operations: usize,
    uses_counter: bool,
    /// Whether the host must wait for a column that it reads.
    waits: bool,
}

impl HostArithmetic<'_> {
    fn block(&mut self, body: &mut Vec<Instr>) {
        for mut instr in std::mem::take(body) {
            match &mut instr {
                Instr::Control(control) => {
                    let depth = self.counters.len();
                    if let Flow::For(_) = control.flow {
                        self.counters.push(control.blocks[0].params[0].columns[0]);
                    }
                    control.blocks.iter_mut().for_each(|block| self.block(&mut block.body));
                    self.counters.truncate(depth);
                }
                Instr::Work(op) => {
                    let is_scalar = op.space.is_empty() && op.fields() == [Type::I64];
                    if is_scalar && op.kind == (Kind::Generate { barrier: false }) {
                        let code = rewrite(&mut Plain, &op.element);
                        self.scalars.insert(op.results[0], (code, op.site));
                    }
                }
                &mut Instr::Host(HostStmt::Size(size, SizeDef::Read(array))) => {
                    if let Some(Translation { stmts, uses_counter, .. }) =
                        self.translate(size, array)
                    {
                        self.derived.extend(uses_counter.then_some(size));
                        body.extend(
                            stmts
                                .into_iter()
                                .map(|(size, def)| Instr::Host(HostStmt::Size(size, def))),
                        );
                        continue;
                    }
                }
                Instr::Host(stmt) if stmt.operands().iter().any(|n| self.derived.contains(n)) => {
                    self.derived.extend(instr.new_sizes());
                }
                _ => {}
            }
            body.push(instr);
        }
    }

    /// The statements that define `size` as the element of `array`, if the host can compute that.
    fn translate(&mut self, size: SizeId, array: ArrayId) -> Option<Translation> {
        let (mut found, mut next_size) = (Translation::default(), self.signature.size_count);
        let result = self.column(array, &mut found, &mut next_size)?;
        let last = found
            .stmts
            .last_mut()
            .filter(|last| last.0 == result && (found.uses_counter || !found.waits))?;
        last.0 = size;
        self.signature.size_count = next_size - 1;
        Some(found)
    }

    fn column(&self, array: ArrayId, out: &mut Translation, next: &mut usize) -> Option<SizeId> {
        let depth = |array| self.invariance.depth(array);
        let (is_counter, is_input) = (self.counters.contains(&array), self.inputs.contains(&array));
        match self.scalars.get(&array) {
            Some((code, site)) => self.value((code, *site), code.body.yields[0], out, next),
            // The host downloads a loop-invariant column only once.
            None if is_counter || is_input || depth(array) < depth(*self.counters.last()?) => {
                out.uses_counter |= is_counter;
                out.waits |= !is_input;
                Some(out.define(SizeDef::Read(array), next))
            }
            None => None,
        }
    }

    fn value(
        &self,
        (code, site): (&Code, Site),
        value: Value,
        out: &mut Translation,
        next: &mut usize,
    ) -> Option<SizeId> {
        let Def { ty, op, args } = &code.values[value];
        out.operations += 1;
        (*ty == Type::I64 && out.operations <= MAX_OPERATIONS).then_some(())?;
        let is_positive =
            |value: Value| matches!(code.values[value].op, Op::Const(n) if n as i64 > 0);
        let op = match *op {
            Op::Const(bits) => return Some(out.define(SizeDef::Const(bits as i64), next)),
            Op::Read(array) if args.is_empty() => return self.column(array, out, next),
            Op::Size(size) => {
                out.uses_counter |= self.derived.contains(&size);
                return Some(size);
            }
            Op::Binary(Binary::Add) => SizeOp::WrappingAdd,
            Op::Binary(Binary::Sub) => SizeOp::WrappingSub,
            Op::Binary(Binary::Mul) => SizeOp::WrappingMul,
            Op::Binary(Binary::Div) if is_positive(args[1]) => SizeOp::Div,
            Op::Binary(Binary::Rem) if is_positive(args[1]) => SizeOp::Rem,
            Op::Binary(Binary::Min) => SizeOp::Min,
            Op::Binary(Binary::Max) => SizeOp::Max,
            _ => return None,
        };
        let a = self.value((code, site), args[0], out, next)?;
        let b = self.value((code, site), args[1], out, next)?;
        Some(out.define(SizeDef::Binary(op, a, b, site), next))
    }
}

impl Translation {
    fn define(&mut self, def: SizeDef, next: &mut usize) -> SizeId {
        let size = accel_ir::Id::new(std::mem::replace(next, *next + 1));
        self.stmts.push((size, def));
        size
    }
}

/// Makes scalar code compute from the iteration number each size that derives from that number and
/// is no extent.
pub(crate) fn index_by_counters(mut program: Program) -> Program {
    let arrays = program.signature.arrays.iter().flat_map(|(_, array)| array.shape.clone());
    let spaces = program.work().into_iter().flat_map(|op| op.space.clone());
    let extents: FxHashSet<SizeId> = arrays.chain(spaces).collect();
    let (mut counters, mut defs) = (FxHashSet::default(), Definitions::default());
    for instr in &program.body {
        instr.each(&mut |instr| match *instr {
            Instr::Control(ref control) if matches!(control.flow, Flow::For(_)) => {
                counters.insert(control.blocks[0].params[0].columns[0]);
            }
            Instr::Host(HostStmt::Size(size, def)) if !extents.contains(&size) => {
                let operations = |size| defs.get(&size).map_or(0, |&(_, count)| count);
                let count = match def {
                    SizeDef::Read(array) if counters.contains(&array) => 1,
                    SizeDef::Binary(op, a, b, _) if scalar_op(op).is_some() => {
                        Some(operations(a) + operations(b)).filter(|&n| n > 0).map_or(0, |n| n + 1)
                    }
                    _ => 0,
                };
                defs.extend((1..=MAX_OPERATIONS).contains(&count).then_some((size, (def, count))));
            }
            _ => {}
        });
    }
    if !defs.is_empty() {
        program.each_work_mut(&mut |op| {
            let is_affected = |code: &&mut Code| code.sizes().iter().any(|n| defs.contains_key(n));
            for code in op.codes_mut().filter(is_affected) {
                *code = rewrite(&mut Expand(&defs), code);
            }
        });
    }
    program
}

/// The definition of each size that is to be expanded, and the operations of its expansion.
type Definitions = FxHashMap<SizeId, (SizeDef, usize)>;

/// The scalar operation that gives the same result wherever the host's operation does not fail.
fn scalar_op(op: SizeOp) -> Option<Binary> {
    Some(match op {
        SizeOp::Add | SizeOp::WrappingAdd => Binary::Add,
        SizeOp::Sub | SizeOp::WrappingSub => Binary::Sub,
        SizeOp::Mul | SizeOp::WrappingMul => Binary::Mul,
        SizeOp::Div => Binary::Div,
        SizeOp::Rem => Binary::Rem,
        SizeOp::Min => Binary::Min,
        SizeOp::Max => Binary::Max,
        SizeOp::DivCeil | SizeOp::Le | SizeOp::Scale | SizeOp::GeometricMean => return None,
    })
}

struct Expand<'a>(&'a Definitions);

impl Expand<'_> {
    fn size(&self, out: &mut Builder, size: SizeId) -> Value {
        match self.0.get(&size) {
            Some(&(SizeDef::Read(counter), _)) => {
                out.push(Def::new(Type::I64, Op::Read(counter), &[]))
            }
            Some(&(SizeDef::Binary(op, a, b, _), _)) if let Some(op) = scalar_op(op) => {
                let [a, b] = [a, b].map(|operand| self.size(out, operand));
                out.binary(op, a, b)
            }
            _ => out.size(size),
        }
    }
}

impl Rules for Expand<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        if let Op::Size(size) = def.op { self.size(out, size) } else { out.push(def) }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    fn matrix() -> Acc<i32, Dim2> {
        use_(Array::from_vec([4, 2], vec![0; 8]).unwrap())
    }

    #[test]
    fn the_host_checks_an_index_that_the_kernel_computes() {
        let rows = matrix();
        let sum = afor(3, |k, sum| sum + rows.index_axis(0, k + 1), rows.index_axis(0, 0));
        check(
            &planned(sum),
            &["times", "!pass", "wrapping_add(", "!pass", "is in 0..", "pass", "!pass"],
        );
    }

    #[test]
    fn the_host_computes_a_size_from_an_argument() {
        check(
            &planned(iota(use_(Scalar::new(3i64)) + 1)),
            &["!pass", "wrapping_add(", "pass 1", "!pass"],
        );
    }

    #[test]
    fn an_index_that_depends_on_the_state_is_read_from_the_device() {
        let rows = matrix();
        let step = |k, sum: Acc<i32, Dim1>| rows.index_axis(0, k + sum.sum().cast::<i64>());
        check(&planned(afor(3, step, rows.index_axis(0, 0))), &["!wrapping_add"]);
    }
}
