//! Function outlining: prints long code as calls to short functions.
//!
//! A C compiler's time grows faster than the length of a function. Long code also tends to repeat
//! itself, since it usually comes from tracing a Rust loop, so functions with equal text are
//! printed only once.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::slice;

use accel_ir::print::Numbering;
use accel_ir::text::{Text, commas};
use accel_ir::{ArrayId, Binary, Def, Op, Stmt, Type, Value, Values};
use accel_opt::analysis::compile_cost::{COSTLY, cost};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Printer;

/// Cuts statements into runs that cost at most `limit`. A costly operation is a run by itself.
pub fn runs<'s>(stmts: &'s [Stmt], values: &Values, limit: usize) -> Vec<&'s [Stmt]> {
    let (mut runs, mut start, mut spent) = (Vec::new(), 0, 0);
    for at in 0..stmts.len() {
        let own = cost(&stmts[at..=at], values);
        let own = if own >= COSTLY && matches!(stmts[at], Stmt::Let(_)) { limit } else { own };
        if at > start && spent + own > limit {
            runs.push(&stmts[start..at]);
            (start, spent) = (at, 0);
        }
        spent += own;
    }
    runs.extend((start < stmts.len()).then(|| &stmts[start..]));
    runs
}

/// Visits each statement and, recursively, the statements in its regions.
pub(super) fn each_nested<'s>(stmts: &'s [Stmt], visit: &mut impl FnMut(&'s Stmt)) {
    for stmt in stmts {
        visit(stmt);
        stmt.regions().iter().for_each(|region| each_nested(&region.stmts, visit));
    }
}

/// The constants that should stay literals because they allow strength reduction, as a divisor
/// does. Only operations for which `matter` is true are considered. An outlined function takes
/// other constants as arguments, so that more calls can share it.
pub fn literals(
    stmts: &[Stmt],
    values: &Values,
    matter: impl Fn(Value) -> bool,
) -> FxHashSet<Value> {
    use Binary::{Div, Mul, Powi, Rem, Shl, Shr};
    let is_literal = |def: &Def| def.ty.is_int() && matches!(def.op, Op::Const(_));
    let mut literals = FxHashSet::default();
    each_nested(stmts, &mut |stmt| {
        if let Stmt::Let(value) = *stmt
            && let Op::Binary(Div | Mul | Powi | Rem | Shl | Shr) = values[value].op
            && matter(value)
        {
            literals.extend(values[value].args.iter().filter(|&&arg| is_literal(&values[arg])));
        }
    });
    literals
}

/// The outlined functions of a kernel.
#[derive(Debug, Default)]
pub(super) struct Functions {
    /// The number of each function, keyed by its result types, parameters and body.
    numbers: FxHashMap<(Vec<Type>, String, String), usize>,
    pub text: String,
    /// Whether any function has been started.
    pub exist: bool,
}

/// The printer's state for the calling function, saved while it prints an outlined one.
#[derive(Debug)]
pub struct Caller {
    text: Text,
    numbering: Numbering,
    aliases: FxHashMap<Value, String>,
    temporaries: usize,
    exit: Option<&'static str>,
    is_outlining: Option<bool>,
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
            is_outlining: self.is_outlining.take(),
        }
    }

    /// Ends the function by returning `results`, and gives its name. Several results are returned
    /// in a struct named `<function>_results`.
    pub fn end_function(
        &mut self,
        caller: Caller,
        params: &[String],
        results: &[(Type, String)],
    ) -> String {
        let body = replace(&mut self.text, caller.text).finish();
        (self.numbering, self.aliases) = (caller.numbering, caller.aliases);
        (self.temporaries, self.exit) = (caller.temporaries, caller.exit);
        self.is_outlining = caller.is_outlining;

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

    /// Sinks each read, with the statements that compute its offset and its guard, down to its
    /// first use or to the next store. This keeps few values live at once.
    pub fn sink_reads(&self, stmts: &[Stmt]) -> Vec<Stmt> {
        let (values, mut feeds_reads) = (&self.code.values, FxHashSet::default());
        let mut is_movable = vec![false; stmts.len()];
        for (at, stmt) in stmts.iter().enumerate().rev() {
            let (mut has_read, mut is_safe) = (false, true);
            each_nested(slice::from_ref(stmt), &mut |inner| match *inner {
                Stmt::Let(value) => {
                    has_read |= matches!(values[value].op, Op::Read(_));
                    is_safe &= self.cannot_fail_or_loop(inner);
                }
                _ => is_safe &= matches!(inner, Stmt::If(_)),
            });
            let feeds_read = stmt.results().iter().any(|value| feeds_reads.contains(value));
            is_movable[at] = is_safe && (has_read || feeds_read);
            stmt.each_use(values, &mut |value| {
                let is_index = values[value].ty.is_int() || values[value].ty == Type::Bool;
                feeds_reads.extend((is_movable[at] && is_index).then_some(value));
            });
        }

        let (mut order, mut waiting, mut positions) =
            (Vec::new(), BTreeSet::new(), FxHashMap::default());
        for (at, stmt) in stmts.iter().enumerate() {
            if is_movable[at] {
                waiting.insert(at);
                positions.extend(stmt.results().iter().map(|&value| (value, at)));
                continue;
            }
            let (mut needed, mut worklist) = (BTreeSet::from([at]), vec![at]);
            while let Some(user) = worklist.pop() {
                stmts[user].each_use(values, &mut |value| {
                    let position =
                        positions.get(&value).copied().filter(|position| waiting.remove(position));
                    needed.extend(position);
                    worklist.extend(position);
                });
            }
            if stmt.writes() {
                needed.append(&mut waiting);
            }
            order.extend(needed);
        }
        order.into_iter().chain(waiting).map(|at| stmts[at].clone()).collect()
    }

    /// The columns that some statements read or write, with the types of their elements.
    pub fn columns(&self, stmts: &[Stmt]) -> BTreeMap<ArrayId, Type> {
        let mut touched = BTreeMap::new();
        each_nested(stmts, &mut |stmt| match *stmt {
            Stmt::Let(value) if let Op::Read(array) = self.code.values[value].op => {
                touched.insert(array, self.ty(value));
            }
            Stmt::Store(ref store) => _ = touched.insert(store.array, self.ty(store.value)),
            _ => {}
        });
        touched
    }
}
