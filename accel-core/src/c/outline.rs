//! Outlining: prints long code as calls of short functions.
//!
//! A C compiler's time grows faster than the length of a function. Long code also tends to repeat
//! itself, since a Rust loop traced it, and functions with equal text are printed only once.

use std::mem::{replace, take};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Printer;
use crate::ir::print::Numbering;
use crate::ir::{Binary, Def, Op, Stmt, Type, Unary, Value, Values};
use crate::text::{Text, commas};

/// A statement of this [`cost`] gets a function of its own, which every like statement can share.
pub const HEAVY: usize = 24;
/// The most that one outlined function of scalars costs.
const MAX_FUNCTION_COST: usize = 256;
/// More arguments and results than this would not pass in registers.
const MAX_PASSED: usize = 24;

/// What some statements cost a C compiler, counted in additions.
pub fn cost(stmts: &[Stmt], values: &Values) -> usize {
    let one = |stmt: &Stmt| match stmt {
        Stmt::Let(value) => operation_cost(&values[*value], values),
        _ => 4 + stmt.regions().iter().map(|inner| cost(&inner.stmts, values)).sum::<usize>(),
    };
    stmts.iter().map(one).sum()
}

fn operation_cost(Def { op, ty, args }: &Def, values: &Values) -> usize {
    let words = ty.bytes().div_ceil(4);
    match *op {
        Op::Unary(Unary::Sin | Unary::Cos | Unary::Tan) | Op::Binary(Binary::Powf) => 128,
        Op::Binary(Binary::Rem) if ty.is_float() => 128,
        Op::Unary(Unary::Sqrt | Unary::Rsqrt) => 8 * words,
        Op::Unary(op) if op.is_approximate() => HEAVY * words,
        Op::Binary(op) if op.is_approximate() => 2 * HEAVY * words,
        Op::Binary(Binary::Div | Binary::Rem)
            if ty.is_int() && !matches!(values[args[1]].op, Op::Const(_)) =>
        {
            HEAVY * words
        }
        Op::Binary(Binary::Div | Binary::Rem | Binary::Powi) => 8 * words,
        Op::Binary(Binary::Mirror | Binary::Wrap) | Op::Fail(_) => 16,
        Op::Binary(Binary::Mul | Binary::MulHi) if ty.is_int() => 3 * words,
        Op::Read(_) => 3,
        _ => 1,
    }
}

/// Cuts statements into runs that cost at most `limit`. A heavy statement stands alone.
pub fn runs<'s>(stmts: &'s [Stmt], values: &Values, limit: usize) -> Vec<&'s [Stmt]> {
    let (mut runs, mut start, mut spent) = (Vec::new(), 0, 0);
    for at in 0..stmts.len() {
        let own = Some(cost(&stmts[at..=at], values)).filter(|&own| own < HEAVY).unwrap_or(limit);
        if at > start && spent + own > limit {
            runs.push(&stmts[start..at]);
            (start, spent) = (at, 0);
        }
        spent += own;
    }
    runs.extend((start < stmts.len()).then(|| &stmts[start..]));
    runs
}

/// The outlined functions of a kernel.
#[derive(Debug, Default)]
pub(super) struct Functions {
    /// The number of each, by all of its text but its name.
    numbers: FxHashMap<(Vec<Type>, String, String), usize>,
    pub text: String,
    /// How often the kernel uses each value. It is counted when it is first needed.
    uses: FxHashMap<Value, usize>,
}

/// What a printer knew of the function that it left, to print another.
#[derive(Debug)]
pub struct Caller {
    text: Text,
    numbering: Numbering,
    aliases: FxHashMap<Value, String>,
    temporaries: usize,
    exit: Option<&'static str>,
    outlines: Option<bool>,
}

/// Pure statements that become one call.
pub(super) struct Call<'s> {
    pub stmts: &'s [Stmt],
    inputs: Vec<Value>,
    outputs: Vec<Value>,
}

impl Printer<'_> {
    /// Starts the body of a function, in which no value is bound yet.
    pub fn begin_function(&mut self) -> Caller {
        Caller {
            text: replace(&mut self.text, Text::indented()),
            numbering: take(&mut self.numbering),
            aliases: take(&mut self.aliases),
            temporaries: take(&mut self.temporaries),
            exit: self.exit.take(),
            outlines: self.outlines.take(),
        }
    }

    /// Ends that body with the return of `results`, and gives the function's name. Several results
    /// come in a struct, whose name is the function's with `_results` added.
    pub fn end_function(
        &mut self,
        caller: Caller,
        params: &[String],
        results: &[(Type, String)],
    ) -> String {
        let body = replace(&mut self.text, caller.text).finish();
        (self.numbering, self.aliases) = (caller.numbering, caller.aliases);
        (self.temporaries, self.exit) = (caller.temporaries, caller.exit);
        self.outlines = caller.outlines;

        let (types, params) = (Vec::from_iter(results.iter().map(|(ty, _)| *ty)), commas(params));
        let returned = commas(results.iter().map(|(_, result)| result));
        let Functions { numbers, text, .. } = &mut self.functions;
        let next = numbers.len();
        let number =
            *numbers.entry((types, params.clone(), body.clone() + &returned)).or_insert(next);
        let name = format!("{}_{number}", self.function_stem);
        if number == next {
            *text += &match results {
                [(ty, _)] => {
                    format!("OUTLINED {ty} {name}({params}) {{\n{body}  return {returned};\n}}\n\n")
                }
                _ => {
                    let fields =
                        results.iter().enumerate().map(|(k, (ty, _))| format!(" {ty} field{k};"));
                    format!(
                        "typedef struct {{{} }} {name}_results;\n\
                         OUTLINED {name}_results {name}({params}) {{\n{body}  \
                         const {name}_results results = {{{returned}}};\n  return results;\n}}\n\n",
                        String::from_iter(fields)
                    )
                }
            };
        }
        name
    }

    /// The calls that take the place of some of `stmts`, by the position of the first.
    pub(super) fn calls<'s>(&mut self, stmts: &'s [Stmt]) -> FxHashMap<usize, Call<'s>> {
        let (values, uses) = (&self.code.values, &mut self.functions.uses);
        if uses.is_empty() {
            self.code.body.each_use(values, &mut |value| *uses.entry(value).or_default() += 1);
        }
        let (mut calls, mut at) = (FxHashMap::default(), 0);
        for alike in stmts.chunk_by(|a, b| self.is_pure(a) && self.is_pure(b)) {
            for run in runs(alike, values, MAX_FUNCTION_COST) {
                if self.is_pure(&run[0]) && cost(run, values) >= HEAVY {
                    calls.extend(self.as_call(run).map(|call| (at, call)));
                }
                at += run.len();
            }
        }
        calls
    }

    /// Whether a statement only computes a scalar from others.
    fn is_pure(&self, stmt: &Stmt) -> bool {
        let Stmt::Let(value) = stmt else { return false };
        let op = self.code.values[*value].op;
        matches!(
            op,
            Op::Unary(_) | Op::Binary(_) | Op::MulAdd | Op::Select | Op::Cast | Op::Bitcast
        ) && self.ty(*value).lanes().is_none()
            && !self.offsets.contains(value)
    }

    fn as_call<'s>(&self, stmts: &'s [Stmt]) -> Option<Call<'s>> {
        let defined = || stmts.iter().flat_map(Stmt::results).copied();
        let (mut seen, mut inputs) = (FxHashSet::from_iter(defined()), Vec::new());
        let mut uses = FxHashMap::<Value, usize>::default();
        for &arg in defined().flat_map(|value| &self.code.values[value].args) {
            *uses.entry(arg).or_default() += 1;
            let is_literal = matches!(self.code.values[arg].op, Op::Const(_));
            inputs.extend((!is_literal && seen.insert(arg)).then_some(arg));
        }
        let outputs = Vec::from_iter(
            defined().filter(|value| uses.get(value) != self.functions.uses.get(value)),
        );
        let passed = inputs.len() + outputs.len();
        (!outputs.is_empty() && passed <= MAX_PASSED).then_some(Call { stmts, inputs, outputs })
    }

    pub(super) fn call(&mut self, Call { stmts, inputs, outputs }: &Call<'_>) {
        let args = self.names(inputs);
        let caller = self.begin_function();
        let mut params = Vec::new();
        for (k, &input) in inputs.iter().enumerate() {
            params.push(format!("{} arg{k}", self.ty(input)));
            self.bind(input, format!("arg{k}"));
        }
        self.stmts(stmts);
        let results =
            Vec::from_iter(outputs.iter().map(|&value| (self.ty(value), self.name(value))));
        let function = self.end_function(caller, &params, &results);

        let mut sources = vec![format!("{function}({args})")];
        if outputs.len() > 1 {
            let all = self.temporary("results");
            self.text.line(format_args!("const {function}_results {all} = {};", sources[0]));
            sources = (0..outputs.len()).map(|k| format!("{all}.field{k}")).collect();
        }
        for (&value, source) in outputs.iter().zip(sources) {
            let (ty, name) = (self.ty(value), self.name(value));
            self.text.line(format_args!("const {ty} {name} = {source};"));
        }
    }
}
