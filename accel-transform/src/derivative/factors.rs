//! This pass moves the factors that all the terms of a derived sum share out of that sum.
//!
//! Only derived code has strong products, so no sum that the user wrote is changed. A sum without its
//! factors may overflow where the scaled one would not, so they move only in two cases:
//!
//! - What is left is a sum that the program computes anyway, as in a softmax. The two then share a pass.
//! - The sum is a contraction, whose time goes on arithmetic, and the factor differs among its results.

use accel_ir::build::{BlockBuilder, read};
use accel_ir::builder::{Builder, Plain, Rules, inline, rewrite};
use accel_ir::{
    ArrayOp, Binary, Code, Dataflow, Def, Flow, Instr, Kind, Op, Port, Signature, SizeId, Type,
    Unary, Value,
};
use rustc_hash::FxHashSet;

use super::algebra::{int, unary};
use super::emit::sum;

/// The most values that the terms of a sum may have, with those of the generates that they read.
const MAX_VALUES: usize = 256;
/// The search for a factor looks through at most this many operations.
const MAX_STEPS: usize = 32;

/// What is done to a sum instead of to each of its terms.
#[derive(Clone, Copy)]
enum Scaling {
    Negation,
    By(Value),
}

/// Identifies a sum of one field by its space, its number of kept axes and its term.
type Key<'a> = (&'a [SizeId], usize, Code);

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
    let sums = Vec::from_iter((0..body.len()).map(|at| Sum::of(&flow, flow.op(at)?)));
    let keys = sums
        .iter()
        .flatten()
        .flat_map(|own| own.terms.body.yields.iter().map(|&term| own.key(term)));
    let computed = FxHashSet::from_iter(keys);
    let replacement = |own: &Option<Sum<'_>>| own.as_ref()?.factored(&computed, signature);
    let replacements = Vec::from_iter(sums.iter().map(replacement));
    let pairs = std::mem::take(body).into_iter().zip(replacements);
    body.extend(pairs.flat_map(|(instr, new)| new.unwrap_or_else(|| vec![instr])));
}

/// Inlines the generates of which each point of a sum has its own element.
struct Expansion<'a> {
    flow: &'a Dataflow<'a>,
    index: &'a [Value],
    /// The values that may still be copied.
    left: usize,
}

impl Rules for Expansion<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        if let Op::Read(array) = def.op
            && self.index.iter().all(|at| def.args.contains(at))
            && let Some((_, op)) = self.flow.generate(array)
            && let Some(left) = self.left.checked_sub(op.element.values.len())
            && let Some(field) = op.results.iter().position(|&own| own == array)
        {
            self.left = left;
            return inline(out, self, &op.element, &def.args)[field];
        }
        out.push(def)
    }
}

/// A sum of floats.
struct Sum<'a> {
    op: &'a ArrayOp,
    /// How many leading axes are its row.
    kept: usize,
    /// Its element function, [expanded](Expansion).
    terms: Code,
}

impl<'a> Sum<'a> {
    fn of(flow: &Dataflow<'_>, op: &'a ArrayOp) -> Option<Self> {
        let Kind::Fold(fold) = &op.kind else { return None };
        let are_floats = op.fields().iter().all(|ty| matches!(ty, Type::F32 | Type::F64));
        let left = MAX_VALUES.checked_sub(op.element.values.len() + op.results.len())?;
        (are_floats && fold.is_plain_sum()).then_some(())?;
        let (mut out, index) = Builder::new(&vec![Type::I64; op.space.len()]);
        let terms =
            inline(&mut out, &mut Expansion { flow, index: &index, left }, &op.element, &index);
        Some(Sum { op, kept: fold.kept, terms: out.finish(terms) })
    }

    fn key(&self, term: Value) -> Key<'a> {
        // The first copy finds the dead values, and the second numbers those that are left.
        let live = rewrite(&mut Plain, &self.yielding(vec![term]));
        (&self.op.space, self.kept, rewrite(&mut Plain, &live))
    }

    fn yielding(&self, yields: Vec<Value>) -> Code {
        let mut code = self.terms.clone();
        code.body.yields = yields;
        code
    }

    /// Whether each array that the terms read is shared along some axis.
    fn is_contraction(&self) -> bool {
        let (Code { values, body, .. }, mut shares) = (&self.terms, self.kept > 1);
        body.each_stmt(&mut |stmt, _| {
            for own in stmt.results().iter().map(|&own| &values[own]) {
                shares &= !matches!(own.op, Op::Read(_)) || own.args.len() < body.params.len();
            }
        });
        shares
    }

    /// If `value` ignores the folded axes, and is safe to compute even for a row that has no terms,
    /// whether it depends on the row.
    fn varies_by_row(&self, value: Value, steps: &mut usize) -> Option<bool> {
        *steps = steps.checked_sub(1)?;
        let (def, row) = (&self.terms.values[value], &self.terms.body.params[..self.kept]);
        match def.op {
            Op::Bound => row.contains(&value).then_some(true),
            Op::Fail(_) | Op::Native(..) => None,
            Op::Binary(Binary::Div | Binary::Rem) if def.ty.is_int() => None,
            Op::Read(_) => {
                def.args.iter().all(|at| row.contains(at)).then_some(!def.args.is_empty())
            }
            _ => def
                .args
                .iter()
                .try_fold(false, |any, &own| Some(self.varies_by_row(own, steps)? | any)),
        }
    }

    /// Splits a term into what must be summed and the scalings of that sum, outermost first.
    fn peel(&self, term: Value, computed: &FxHashSet<Key<'_>>) -> (Value, Vec<Scaling>) {
        let (values, mut pays) = (&self.terms.values, self.is_contraction());
        let (mut rest, mut scalings, mut found) = (term, Vec::new(), (term, 0));
        for _ in 0..MAX_STEPS {
            let Def { ty, op, ref args } = values[rest];
            match op {
                Op::Unary(Unary::Neg) => {
                    scalings.push(Scaling::Negation);
                    rest = args[0];
                }
                Op::Binary(Binary::Mul) if matches!(values[args[1]].op, Op::Const(own) if ty.float(own).is_normal()) =>
                {
                    scalings.push(Scaling::By(args[1]));
                    rest = args[0];
                }
                Op::Binary(Binary::StrongMul) => {
                    let shared =
                        |k: usize| Some((k, self.varies_by_row(args[k], &mut { MAX_STEPS })?));
                    let Some((k, varies)) = (0..2).find_map(shared) else { break };
                    scalings.push(Scaling::By(args[k]));
                    (rest, pays) = (args[1 - k], pays && varies);
                    if pays || computed.contains(&self.key(rest)) {
                        found = (rest, scalings.len());
                    }
                }
                _ => break,
            }
        }
        scalings.truncate(found.1);
        (found.0, scalings)
    }

    /// What replaces the sum, if any of its fields has a factor that moves.
    fn factored(
        &self,
        computed: &FxHashSet<Key<'_>>,
        signature: &mut Signature,
    ) -> Option<Vec<Instr>> {
        let (op, types) = (self.op, self.op.fields());
        let (rests, scalings): (Vec<_>, Vec<_>) =
            self.terms.body.yields.iter().map(|&own| self.peel(own, computed)).unzip();
        scalings.iter().any(|own| !own.is_empty()).then_some(())?;
        let factors = scalings.iter().flatten().filter_map(|own| match own {
            Scaling::By(factor) => Some(*factor),
            Scaling::Negation => None,
        });
        let [rests, factors] = [rests, factors.collect()].map(|own| self.yielding(own));

        let mut block = BlockBuilder { signature, site: op.site, body: Vec::new() };
        let sums = block.op(sum(self.kept, &types), &op.space, |out, index| {
            inline(out, &mut Plain, &rests, index)
        });
        let scaled = block.generate(op.rows(), |out, row| {
            let first = [row, &vec![int(out, 0); op.space.len() - self.kept]].concat();
            let sums = read(out, &sums, row);
            let mut factors = inline(out, &mut Plain, &factors, &first).into_iter();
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
}
