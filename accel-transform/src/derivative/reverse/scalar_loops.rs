//! This module classifies the loops of scalar code for reverse mode, and unrolls the short ones.
//!
//! A loop is *hard* if it reads active arrays at indices that move, or has many active inputs. It then
//! needs its earlier states, or contributes to more places than the operation has points.

use accel_ir::builder::{Builder, Copier, Plain};
use accel_ir::{ArrayId, Binary, Code, IdVec, Op, Region, SizeId, Stmt, Type, Value, While};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::derivative::algebra::dimension;

/// A loop whose active inputs have at most this many components is differentiated in forward mode.
const MAX_DIRECTIONS: usize = 8;
/// The most iterations that are unrolled if their number is a constant, and if it is a size.
const MAX_TRIPS: [i64; 2] = [32, 16];
/// The most values of a function that is unrolled.
const MAX_VALUES: usize = 1024;

/// An active value that enters a loop, or a read within it.
pub(super) struct Input {
    pub value: Value,
    pub column: Option<ArrayId>,
    /// Whether it is a read at an index that the loop computes.
    moves: bool,
}

pub(super) fn inputs(stmt: &Stmt, code: &Code, active: &IdVec<Value, bool>) -> Vec<Input> {
    let (mut seen, mut columns, mut found) =
        (FxHashSet::default(), FxHashSet::default(), Vec::new());
    let whole = Region { stmts: vec![stmt.clone()], ..Region::default() };
    whole.each_stmt(&mut |inner, _| {
        seen.extend(
            inner.results().iter().chain(inner.regions().into_iter().flat_map(|own| &own.params)),
        );
        if let &Stmt::Let(value) = inner
            && let Op::Read(array) = code.values[value].op
            && active[value]
            && columns.insert((array, code.values[value].args.clone()))
        {
            let moves = code.values[value].args.iter().any(|at| seen.contains(at));
            found.push(Input { value, column: Some(array), moves });
        }
    });
    let mut seen = FxHashSet::from_iter(seen.into_iter().copied());
    stmt.each_use(&code.values, &mut |value| {
        found.extend((active[value] && seen.insert(value)).then_some(Input {
            value,
            column: None,
            moves: false,
        }))
    });
    found
}

/// Whether a statement is a hard loop, or a branch that holds one.
pub(super) fn is_hard(stmt: &Stmt, code: &Code, active: &IdVec<Value, bool>) -> bool {
    match stmt {
        _ if !stmt.results().iter().any(|&own| active[own]) => false,
        Stmt::If(choice) => {
            choice.branches.iter().flat_map(|own| &own.stmts).any(|own| is_hard(own, code, active))
        }
        Stmt::While(_) => {
            let inputs = inputs(stmt, code, active);
            inputs.iter().any(|own| own.moves)
                || inputs.iter().map(|own| dimension(code.values[own.value].ty)).sum::<usize>()
                    > MAX_DIRECTIONS
        }
        _ => false,
    }
}

/// If a loop counts up by ones to a fixed end, the counter's position in the state, and that end.
pub(super) fn counted(repeat: &While, code: &Code) -> Option<(usize, Value)> {
    let [test, step] = &repeat.regions;
    let [Stmt::Let(below)] = test.stmts[..] else { return None };
    let (Op::Binary(Binary::Lt), &[at, end]) =
        (code.values[below].op, &code.values[below].args[..])
    else {
        return None;
    };
    let k = test.params.iter().position(|&own| own == at)?;
    let next = &code.values[step.yields[k]];
    let counts = next.op == Op::Binary(Binary::Add)
        && next.args[0] == step.params[k]
        && code.values[next.args[1]].op == Op::Const(1);
    (counts && next.ty.is_int() && test.yields == [below] && !test.params.contains(&end))
        .then_some((k, end))
}

/// Whether a loop only adds to each field of its state but the `counter`, and adds what does not depend on
/// those fields.
pub(super) fn is_sum(repeat: &While, code: &Code, counter: usize) -> bool {
    let step = &repeat.regions[1];
    let fields = (0..step.params.len()).filter(|&k| k != counter);
    let mut sums = Sums { code, fields: fields.clone().map(|k| (step.params[k], k)).collect() };
    let is_number = |ty: Type| ty.is_int() || matches!(ty, Type::F32 | Type::F64);
    sums.region(step).is_some()
        && fields.into_iter().all(|k| {
            sums.of(step.yields[k]) == Some(k) && is_number(code.values[step.params[k]].ty)
        })
}

/// For each value that is a field of the state plus something, that field.
struct Sums<'a> {
    code: &'a Code,
    fields: FxHashMap<Value, usize>,
}

impl Sums<'_> {
    fn of(&self, value: Value) -> Option<usize> {
        self.fields.get(&value).copied()
    }

    /// Gives `values` the field that their partners in both lists have, or fails if those differ.
    fn merge(&mut self, values: &[Value], [a, b]: [&[Value]; 2]) -> Option<()> {
        for (&value, (&a, &b)) in values.iter().zip(a.iter().zip(b)) {
            (self.of(a) == self.of(b)).then_some(())?;
            self.fields.extend(self.of(a).map(|field| (value, field)));
        }
        Some(())
    }

    fn region(&mut self, region: &Region) -> Option<()> {
        for stmt in &region.stmts {
            match stmt {
                &Stmt::Let(value) => {
                    let def = &self.code.values[value];
                    let field = match (
                        def.op,
                        &Vec::from_iter(def.args.iter().map(|&arg| self.of(arg)))[..],
                    ) {
                        (_, fields) if fields.iter().all(Option::is_none) => continue,
                        (Op::Binary(Binary::Add | Binary::Sub), &[own, None])
                        | (Op::Binary(Binary::Add), &[None, own]) => own,
                        (Op::MulAdd, &[None, None, own]) => own,
                        (Op::Select, &[None, own, other]) if own == other => own,
                        _ => None,
                    };
                    self.fields.insert(value, field?);
                }
                Stmt::If(choice) => {
                    choice.branches.iter().try_for_each(|own| self.region(own))?;
                    self.merge(
                        &choice.results,
                        choice.branches.each_ref().map(|own| &own.yields[..]),
                    )?;
                }
                Stmt::While(repeat) => {
                    for own in &repeat.regions {
                        self.merge(&own.params, [&repeat.init; 2].map(Vec::as_slice))?;
                        self.region(own)?;
                    }
                    self.merge(&repeat.results, [&repeat.init, &repeat.regions[1].yields])?;
                }
                _ => return None,
            }
        }
        Some(())
    }
}

/// `code` with all its hard loops unrolled, if they can be. It is right only if each of the sizes beside it
/// is at most its limit.
pub(super) fn unrolled(
    code: &Code,
    active: &IdVec<Value, bool>,
) -> Option<(Code, Vec<(SizeId, i64)>)> {
    let (mut out, index) = Builder::new(&code.types(&code.body.params));
    let mut unroller = Unroller {
        code,
        active,
        copier: Copier::new(&code.values),
        limits: Vec::new(),
        has_failed: false,
    };
    let yields = unroller.region(&mut out, &code.body, &index);
    (!unroller.has_failed).then(|| (out.finish(yields), unroller.limits))
}

struct Unroller<'a> {
    code: &'a Code,
    active: &'a IdVec<Value, bool>,
    copier: Copier<'a>,
    limits: Vec<(SizeId, i64)>,
    has_failed: bool,
}

impl Unroller<'_> {
    fn region(&mut self, out: &mut Builder, region: &Region, args: &[Value]) -> Vec<Value> {
        self.copier.bind(&region.params, args);
        for stmt in &region.stmts {
            let results =
                match stmt {
                    _ if self.has_failed || !is_hard(stmt, self.code, self.active) => None,
                    Stmt::If(choice) => {
                        let test = self.copier.translate_one(out, &mut Plain, choice.test);
                        Some(out.if_else(test, |out, which| {
                            self.region(out, &choice.branches[which], &[])
                        }))
                    }
                    Stmt::While(repeat) => {
                        let results = self.repeat(out, repeat);
                        self.has_failed |= results.is_none();
                        results
                    }
                    _ => None,
                };
            match results {
                Some(results) => self.copier.bind(stmt.results(), &results),
                None => self.copier.stmts(out, &mut Plain, std::slice::from_ref(stmt)),
            }
        }
        self.copier.translate(out, &mut Plain, &region.yields)
    }

    fn repeat(&mut self, out: &mut Builder, repeat: &While) -> Option<Vec<Value>> {
        let (k, end) = counted(repeat, self.code)?;
        let (mut state, end): (Vec<Value>, _) = (
            self.copier.translate(out, &mut Plain, &repeat.init),
            self.copier.translate_one(out, &mut Plain, end),
        );
        let (first, ty) = (state[k], out.values()[end].ty);
        let start = i64::try_from(ty.int(out.as_const(first)?)).ok()?;
        let trips = match out.values()[end].op {
            Op::Const(end) => i64::try_from(ty.int(end) - i128::from(start))
                .ok()
                .filter(|&own| own <= MAX_TRIPS[0])?,
            Op::Size(size) => {
                self.limits.push((size, start.checked_add(MAX_TRIPS[1])?));
                MAX_TRIPS[1]
            }
            _ => return None,
        };
        for trip in 0..trips {
            (out.values().len() <= MAX_VALUES && !self.has_failed).then_some(())?;
            let at = out.offset(first, trip);
            let runs = out.binary(Binary::Lt, at, end);
            state = out.if_else(runs, |out, which| match which {
                0 => self.region(
                    out,
                    &repeat.regions[1],
                    &[&state[..k], &[at], &state[k + 1..]].concat(),
                ),
                _ => state.clone(),
            });
        }
        Some(state)
    }
}
