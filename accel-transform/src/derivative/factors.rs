//! This pass moves the factors that all the terms of a derived sum share out of that sum.
//!
//! Such a factor is often an adjoint that depends on another sum of the same elements, as in a
//! softmax. Without it, the two sums can share a pass. Only derived code has strong products, so no
//! sum that the user wrote is changed.

use accel_ir::build::{BlockBuilder, read};
use accel_ir::builder::{Builder, Plain, inline};
use accel_ir::{
    ArrayOp, Binary, Code, Dataflow, Def, Flow, Instr, Kind, Op, Port, Signature, Type, Unary,
    Value,
};

use super::algebra::{int, unary};
use super::emit::sum;

/// The search for a factor looks through at most this many operations.
const MAX_STEPS: usize = 16;

/// What is done to a sum instead of to each of its terms.
#[derive(Clone, Copy)]
enum Scaling {
    Negation,
    By(Value),
}

pub(super) fn hoist_factors(body: &mut Vec<Instr>, yields: &[Port], signature: &mut Signature) {
    for instr in body.iter_mut() {
        if let Instr::Control(control) = instr
            && !matches!(control.flow, Flow::Foreign(_))
        {
            let blocks = control.blocks.iter_mut();
            blocks.for_each(|own| hoist_factors(&mut own.body, &own.yields, signature));
        }
    }
    let flow = Dataflow::of(body, yields);
    let replacement = |at| {
        let op = flow.op(at)?;
        factored(&flow, op, BlockBuilder { signature, site: op.site, body: Vec::new() })
    };
    let replacements = Vec::from_iter((0..body.len()).map(replacement));
    let pairs = std::mem::take(body).into_iter().zip(replacements);
    body.extend(pairs.flat_map(|(instr, new)| new.unwrap_or_else(|| vec![instr])));
}

fn adds_fields(Code { values, body, .. }: &Code) -> bool {
    let (first, second) = body.params.split_at(body.yields.len());
    body.yields.iter().enumerate().all(|(k, &own)| {
        values[own].op == Op::Binary(Binary::Add) && values[own].args[..] == [first[k], second[k]]
    })
}

/// What replaces `op`, if it is a sum and any of its fields has a common factor.
fn factored(flow: &Dataflow<'_>, op: &ArrayOp, mut block: BlockBuilder<'_>) -> Option<Vec<Instr>> {
    let (Kind::Fold(fold), types) = (&op.kind, op.fields()) else { return None };
    let is_sum = types.iter().all(|ty| matches!(ty, Type::F32 | Type::F64))
        && fold.offsets.is_none()
        && adds_fields(&fold.operator)
        && fold.seed.as_ref().is_some_and(|seed| {
            seed.body.yields.iter().all(|&own| seed.values[own].op == Op::Const(0))
        });
    is_sum.then_some(())?;

    let (mut out, index) = Builder::new(&vec![Type::I64; op.space.len()]);
    let terms = inline(&mut out, &mut Plain, &op.element, &index);
    let mut search = Search { flow, out, index: &index, kept: fold.kept };
    let (mut yields, scalings): (Vec<_>, Vec<_>) =
        terms.iter().map(|&own| search.peel(own)).unzip();
    scalings.iter().any(|own| !own.is_empty()).then_some(())?;
    yields.extend(scalings.iter().flatten().filter_map(|own| match own {
        Scaling::By(factor) => Some(*factor),
        Scaling::Negation => None,
    }));
    let parts = search.out.finish(yields);

    let sums = block.op(sum(fold.kept, &types), &op.space, |out, index| {
        inline(out, &mut Plain, &parts, index)[..types.len()].to_vec()
    });
    let scaled = block.generate(op.rows(), |out, row| {
        let first = [row, &vec![int(out, 0); op.space.len() - fold.kept]].concat();
        let sums = read(out, &sums, row);
        let mut factors = inline(out, &mut Plain, &parts, &first).into_iter().skip(types.len());
        let scale = |(&sum, scalings): (&Value, &Vec<Scaling>)| {
            let factors = Vec::from_iter(scalings.iter().map(|own| match own {
                Scaling::By(_) => factors.next(),
                Scaling::Negation => None,
            }));
            factors.into_iter().rfold(sum, |total, factor| match factor {
                Some(factor) => out.binary(Binary::StrongMul, total, factor),
                None => unary(out, Unary::Neg, total),
            })
        };
        sums.iter().zip(&scalings).map(scale).collect()
    });
    block.rename(&scaled, &op.results);
    Some(block.body)
}

struct Search<'a> {
    flow: &'a Dataflow<'a>,
    out: Builder,
    /// The point of the fold, whose first `kept` coordinates are its row.
    index: &'a [Value],
    kept: usize,
}

impl Search<'_> {
    /// The code behind a read, if a generate defines its column and each point has its own element.
    fn expanded(&mut self, value: Value) -> Option<Value> {
        let Def { op: Op::Read(array), args, .. } = self.out.values()[value].clone() else {
            return None;
        };
        let (_, op) = self.flow.generate(array)?;
        self.index.iter().all(|at| args.contains(at)).then_some(())?;
        let field = op.results.iter().position(|&own| own == array)?;
        Some(inline(&mut self.out, &mut Plain, &op.element, &args)[field])
    }

    /// A value equal to `value` that ignores the folded axes, if one is found within `budget` steps. It
    /// is safe to compute even for a row that has no terms.
    fn invariant(&mut self, value: Value, budget: &mut usize) -> Option<Value> {
        *budget = budget.checked_sub(1)?;
        let mut def = self.out.values()[value].clone();
        match def.op {
            Op::Bound => self.index[..self.kept].contains(&value).then_some(value),
            Op::Fail(_) | Op::Native(..) => None,
            Op::Binary(Binary::Div | Binary::Rem) if def.ty.is_int() => None,
            _ if let Some(own) = self.expanded(value) => self.invariant(own, budget),
            Op::Read(_) => {
                def.args.iter().all(|at| self.index[..self.kept].contains(at)).then_some(value)
            }
            _ => {
                for arg in &mut def.args {
                    *arg = self.invariant(*arg, budget)?;
                }
                Some(self.out.push(def))
            }
        }
    }

    /// Splits a term into what must be summed and the scalings of that sum, outermost first.
    fn peel(&mut self, term: Value) -> (Value, Vec<Scaling>) {
        let (mut rest, mut scalings, mut found) = (term, Vec::new(), (term, 0));
        for _ in 0..MAX_STEPS {
            let Def { ty, op, args } = self.out.values()[rest].clone();
            match op {
                Op::Read(_) if let Some(own) = self.expanded(rest) => rest = own,
                Op::Unary(Unary::Neg) => {
                    scalings.push(Scaling::Negation);
                    rest = args[0];
                }
                Op::Binary(Binary::Mul)
                    if self.out.as_const(args[1]).is_some_and(|own| ty.float(own).is_normal()) =>
                {
                    scalings.push(Scaling::By(args[1]));
                    rest = args[0];
                }
                Op::Binary(Binary::StrongMul) => {
                    let shared =
                        |k: usize| Some((k, self.invariant(args[k], &mut { 2 * MAX_STEPS })?));
                    let Some((k, factor)) = (0..2).find_map(shared) else { break };
                    scalings.push(Scaling::By(factor));
                    rest = args[1 - k];
                    found = (rest, scalings.len());
                }
                _ => break,
            }
        }
        scalings.truncate(found.1);
        (found.0, scalings)
    }
}
