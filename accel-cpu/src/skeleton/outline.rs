//! Outlines long code into short lane loops, each in a function of its own.
//!
//! Compile time is then linear in the length of the code, or less where functions repeat, and each
//! loop still vectorises. Values go from loop to loop in lane arrays, which are reused once their
//! values are dead.

use std::slice;

use accel_codegen::c::names;
use accel_codegen::c::outline::{literals, runs};
use accel_ir::text::commas;
use accel_ir::{Stmt, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::uniformity::{Placement, Variation, has_batch_form};
use super::{Writer, stored};

/// A C compiler takes about a second to vectorise statements of this cost.
pub(super) const INLINE_LIMIT: usize = 1536;
/// The most that one outlined loop costs.
pub(super) const MAX_LOOP_COST: usize = 64;

/// The arrays that hold values between the loops of one region.
#[derive(Default)]
struct Arrays {
    holders: FxHashMap<Value, String>,
    free: FxHashMap<Type, Vec<String>>,
    /// The constants that are printed in place instead of being passed as arguments.
    literals: FxHashSet<Value>,
}

/// The parameters of a function, and the arguments of its call.
#[derive(Default)]
struct Signature {
    params: Vec<String>,
    args: Vec<String>,
    /// How the function spells each value that it receives.
    inputs: Vec<(Value, String)>,
}

impl Signature {
    fn add(&mut self, ty: impl std::fmt::Display, arg: String) -> String {
        let name = format!("arg{}", self.params.len());
        self.params.push(format!("{ty} {name}"));
        self.args.push(arg);
        name
    }
}

/// The type of the array that holds a value.
fn held(ty: Type) -> Type {
    if ty == Type::Bool { Type::I32 } else { ty }
}

impl Writer<'_> {
    /// Prints statements whose uniformity is known. The values in `kept` stay bound afterwards.
    pub(super) fn outlined(&mut self, stmts: &[Stmt], kept: &[Value]) {
        let ordered = self.printer.sink_reads(stmts);
        let mut steps = Vec::new();
        let stands_alone = |stmt: &Stmt| self.uniformity.placement(stmt) == Placement::Between;
        for run in ordered.chunk_by(|a, b| !stands_alone(a) && !stands_alone(b)) {
            let placed = |place| {
                Vec::from_iter(
                    run.iter().filter(|s| self.uniformity.placement(s) == place).cloned(),
                )
            };
            let inside = placed(Placement::Inside);
            let loops = runs(&inside, &self.code.values, MAX_LOOP_COST).into_iter().map(Vec::from);
            steps.extend(
                [placed(Placement::Before), placed(Placement::Between)].into_iter().chain(loops),
            );
        }
        steps.retain(|step| !step.is_empty());

        let inputs = Vec::from_iter(steps.iter().map(|step| self.inputs(step, &[])));
        let mut last_uses = FxHashMap::default();
        for (at, used) in inputs.iter().chain([&self.inputs(&[], kept)]).enumerate() {
            last_uses.extend(used.iter().map(|&value| (value, at)));
        }
        let literals = literals(stmts, &self.code.values, |value| self.uniformity.varies(value));
        let mut arrays = Arrays { literals, ..Arrays::default() };
        for (at, (step, inputs)) in steps.iter().zip(&inputs).enumerate() {
            match (self.uniformity.placement(&step[0]), &step[0]) {
                (Placement::Before, _) => self.printer.stmts(step),
                (Placement::Between, stmt @ (Stmt::If(_) | Stmt::While(_))) => self.lockstep(stmt),
                _ => {
                    let results = step.iter().flat_map(Stmt::results).copied();
                    let outputs = Vec::from_iter(results.filter(|one| last_uses.contains_key(one)));
                    self.call_loop(step, inputs, &outputs, &mut arrays);
                }
            }
            for &dead in inputs.iter().filter(|input| last_uses[input] == at) {
                let free = arrays.free.entry(held(self.printer.ty(dead))).or_default();
                free.extend(arrays.holders.remove(&dead));
            }
        }
    }

    fn holder(&mut self, value: Value, arrays: &mut Arrays) -> String {
        let ty = held(self.printer.ty(value));
        let reused = arrays.free.get_mut(&ty).and_then(Vec::pop);
        let name = reused.unwrap_or_else(|| self.array("held", ty));
        arrays.holders.insert(value, name.clone());
        name
    }

    /// Adds a parameter for each of `inputs`, or for its operands if the loop recomputes it.
    fn pass_inputs(&mut self, inputs: &[Value], arrays: &mut Arrays, signature: &mut Signature) {
        let (mut open, mut seen) =
            (Vec::from_iter(inputs.iter().rev().copied()), FxHashSet::default());
        while let Some(value) = open.pop() {
            let def = &self.code.values[value];
            if !seen.insert(value) || arrays.literals.contains(&value) {
                continue;
            }
            let spelling = match self.uniformity.variation(value) {
                Variation::UnitStride | Variation::Derived if !def.args.is_empty() => {
                    open.extend(&def.args);
                    continue;
                }
                Variation::Uniform => signature.add(def.ty, self.printer.name(value)),
                Variation::UnitStride => {
                    format!("({} + l)", signature.add(def.ty, self.printer.name(value)))
                }
                Variation::Derived | Variation::Varying => {
                    let array = arrays.holders.get(&value).cloned().unwrap_or_else(|| {
                        let (from, to) = (self.printer.name(value), self.holder(value, arrays));
                        self.line(format_args!(
                            "for (u64 l = 0; l < count; ++l) {to}[l] = {from};"
                        ));
                        to
                    });
                    let name =
                        signature.add(format_args!("const {}* restrict", held(def.ty)), array);
                    format!("{}{name}[l]", if def.ty == Type::Bool { "(bool)" } else { "" })
                }
            };
            signature.inputs.push((value, spelling));
        }
    }

    /// Passes the columns that some statements read or write, under their own names.
    fn pass_columns(&mut self, stmts: &[Stmt], signature: &mut Signature) {
        for (array, ty) in self.printer.columns(stmts) {
            let is_written = self.kernel.writes.iter().any(|write| write.array == array);
            let (name, access) =
                (self.printer.address(array, None), if is_written { "" } else { "const " });
            signature.params.push(format!("{access}{}* restrict {name}", stored(ty)));
            signature.args.push(name);
        }
    }

    /// Prints one loop as a function, and calls it.
    fn call_loop(
        &mut self,
        stmts: &[Stmt],
        inputs: &[Value],
        outputs: &[Value],
        arrays: &mut Arrays,
    ) {
        let mut signature = Signature {
            params: vec!["u64 count".into(), format!("Task* {}", names::FAILURE)],
            args: vec!["count".into(), names::FAILURE.into()],
            inputs: Vec::new(),
        };
        self.pass_inputs(inputs, arrays, &mut signature);
        let targets = Vec::from_iter(outputs.iter().map(|&value| {
            let pointer = format!("{}* restrict", held(self.printer.ty(value)));
            signature.add(pointer, self.holder(value, arrays))
        }));
        self.pass_columns(stmts, &mut signature);

        let caller = self.printer.begin_function();
        self.line(format_args!("const u64 {} = 0;", names::FIRST_CHECK));
        self.line("u32 failed = 0, spins = 0;");
        signature.inputs.iter().for_each(|(value, spelling)| self.printer.bind(*value, spelling));
        match (stmts, &targets[..]) {
            ([Stmt::Let(value)], [to]) if has_batch_form(&self.code.values[*value]) => {
                let def = &self.code.values[*value];
                self.call_batch_form(def, to, signature.inputs[0].1.trim_end_matches("[l]"));
            }
            _ => {
                self.open("INDEPENDENT for (u64 l = 0; l < count; ++l) {");
                self.rematerialize(inputs);
                self.printer.stmts(stmts);
                for (&value, target) in outputs.iter().zip(&targets) {
                    let value = self.printer.name(value);
                    self.line(format_args!("{target}[l] = {value};"));
                }
                self.close();
            }
        }
        let result = (Type::U32, "failed".to_string());
        let function =
            self.printer.end_function(caller, &signature.params, slice::from_ref(&result));

        // A unit-stride value is passed as its value in lane 0.
        self.line(format_args!(
            "{{ const u64 l = 0; failed |= {function}({}); }}",
            commas(&signature.args)
        ));
        for &value in outputs {
            self.bind_varying(value, &format!("{}[l]", arrays.holders[&value]));
        }
    }
}
