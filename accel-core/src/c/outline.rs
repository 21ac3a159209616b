//! Outlining: prints long code as calls of short functions.
//!
//! A C compiler's time grows faster than the length of a function. Long code also tends to repeat
//! itself, since a Rust loop traced it, and functions with equal text are printed only once.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Printer;
use crate::ir::print::Numbering;
use crate::ir::{ArrayId, Binary, Def, Op, Stmt, Type, Unary, Value, Values};
use crate::text::{Text, commas};

/// A statement of this [`cost`] gets a function of its own, which every like statement can share.
pub const HEAVY: usize = 24;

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
        Op::Read(_) => 4,
        _ => 1,
    }
}

/// Cuts statements into runs that cost at most `limit`. A heavy operation stands alone.
pub fn runs<'s>(stmts: &'s [Stmt], values: &Values, limit: usize) -> Vec<&'s [Stmt]> {
    let (mut runs, mut start, mut spent) = (Vec::new(), 0, 0);
    for at in 0..stmts.len() {
        let own = cost(&stmts[at..=at], values);
        let own = if own >= HEAVY && matches!(stmts[at], Stmt::Let(_)) { limit } else { own };
        if at > start && spent + own > limit {
            runs.push(&stmts[start..at]);
            (start, spent) = (at, 0);
        }
        spent += own;
    }
    runs.extend((start < stmts.len()).then(|| &stmts[start..]));
    runs
}

/// Visits some statements and all that are within them.
pub fn each_within<'s>(stmts: &'s [Stmt], visit: &mut impl FnMut(&'s Stmt)) {
    for stmt in stmts {
        visit(stmt);
        stmt.regions().iter().for_each(|region| each_within(&region.stmts, visit));
    }
}

/// The outlined functions of a kernel.
#[derive(Debug, Default)]
pub(super) struct Functions {
    /// The number of each, by all of its text but its name.
    numbers: FxHashMap<(Vec<Type>, String, String), usize>,
    pub text: String,
    /// Whether any has been begun.
    pub exist: bool,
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

impl Printer<'_> {
    /// Starts the body of a function, in which no value is bound yet.
    pub fn begin_function(&mut self) -> Caller {
        self.functions.exist = true;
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

    /// Moves each read, with what its offset needs, down to its first use or to the next store. Few
    /// values are then alive at once.
    pub fn reads_just_in_time(&self, stmts: &[Stmt]) -> Vec<Stmt> {
        let (values, mut movable) = (&self.code.values, FxHashSet::default());
        for stmt in stmts.iter().rev() {
            if let Stmt::Let(value) = *stmt
                && (matches!(values[value].op, Op::Read(_)) || movable.contains(&value))
            {
                movable.insert(value);
                movable.extend(values[value].args.iter().filter(|&&arg| values[arg].ty.is_int()));
            }
        }
        let (mut order, mut waiting) = (Vec::new(), FxHashMap::default());
        for (at, stmt) in stmts.iter().enumerate() {
            if let Stmt::Let(value) = *stmt
                && movable.contains(&value)
                && !matches!(values[value].op, Op::Fail(_))
            {
                waiting.insert(value, at);
                continue;
            }
            let (mut needed, first) = (Vec::new(), order.len());
            stmt.each_use(values, &mut |value| needed.push(value));
            while let Some(value) = needed.pop() {
                if let Some(position) = waiting.remove(&value) {
                    order.push(position);
                    needed.extend(&values[value].args);
                }
            }
            if stmt.writes() {
                order.extend(std::mem::take(&mut waiting).into_values());
            }
            order[first..].sort_unstable();
            order.push(at);
        }
        let first = order.len();
        order.extend(waiting.into_values());
        order[first..].sort_unstable();
        order.into_iter().map(|at| stmts[at].clone()).collect()
    }

    /// The columns that some statements read or write, with the types of their elements.
    pub fn columns(&self, stmts: &[Stmt]) -> BTreeMap<ArrayId, Type> {
        let mut touched = BTreeMap::new();
        each_within(stmts, &mut |stmt| match *stmt {
            Stmt::Let(value) if let Op::Read(array) = self.code.values[value].op => {
                touched.insert(array, self.ty(value));
            }
            Stmt::Store(ref store) => _ = touched.insert(store.array, self.ty(store.value)),
            _ => {}
        });
        touched
    }
}
