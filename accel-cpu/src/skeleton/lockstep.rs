//! Prints the statements that all lanes of a batch run in lockstep: sequential loops, uniform
//! branches, and functions that take a whole batch.
//!
//! A sequential loop is interchanged with the lane loop, so that the lane loop is innermost and can
//! be vectorised. The loop's state then lives in lane arrays.

use accel_ir::{Def, If, Op, Region, Stmt, Type, Value, While};

use super::Writer;
use super::lanes::Continuation;

/// A masked loop is unrolled twice if an iteration has at most this many statements.
const MAX_UNROLLED_STATEMENTS: usize = 32;

/// The C variable for a result of a branch or a field of a loop's state.
struct Variable {
    ty: Type,
    /// A C lvalue.
    place: String,
    varies: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn lockstep(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::If(choice) => self.uniform_branch(choice),
            Stmt::While(repeat) if self.uniformity.varies(repeat.regions[0].yields[0]) => {
                self.masked_loop(repeat)
            }
            Stmt::While(repeat) => self.uniform_loop(repeat),
            Stmt::Let(value) => self.call(*value),
            _ => unreachable!("no other statement stands between loops"),
        }
    }

    fn call(&mut self, value: Value) {
        let def = &self.code.values[value];
        let [from, to] = ["argument", "result"].map(|stem| self.array(stem, def.ty));
        let argument = Variable { ty: def.ty, place: format!("{from}[l]"), varies: true };
        self.assign(&[], &[argument], &def.args);
        self.call_batch_form(def, &to, &from);
        self.bind_varying(value, &format!("{to}[l]"));
    }

    /// Prints a call that applies a function to every lane of the array `from` and fills `to`.
    pub(super) fn call_batch_form(&mut self, def: &Def, to: &str, from: &str) {
        let Op::Unary(function) = def.op else {
            unreachable!("each such function has one argument")
        };
        self.line(format_args!("{}_lanes_{}({to}, {from}, count);", function.name(), def.ty));
    }

    fn variables(&mut self, values: &[Value]) -> Vec<Variable> {
        let mut declare = |&value: &Value| {
            let (ty, varies) = (self.printer.ty(value), self.uniformity.varies(value));
            let place = if varies { self.array("state", ty) + "[l]" } else { self.fresh("state") };
            if !varies {
                self.line(format_args!("{ty} {place};"));
            }
            Variable { ty, place, varies }
        };
        values.iter().map(&mut declare).collect()
    }

    fn bind_variables(&mut self, values: &[Value], variables: &[Variable]) {
        for (&value, Variable { place, varies, .. }) in values.iter().zip(variables) {
            if *varies { self.bind_varying(value, place) } else { self.printer.bind(value, place) }
        }
    }

    /// Assigns either the varying or the uniform `targets`, all at once, since a source may also be
    /// a target. Lanes for which `mask` is false keep their values.
    fn parallel_copy(
        &mut self,
        targets: &[Variable],
        sources: &[Value],
        varying: bool,
        mask: Option<&str>,
    ) {
        let pairs =
            || targets.iter().zip(sources).enumerate().filter(|(_, (to, _))| to.varies == varying);
        let stem = self.fresh("next");
        for (k, (to, &from)) in pairs() {
            let from = self.printer.name(from);
            let from =
                mask.map_or_else(|| from.clone(), |mask| format!("{mask} ? {from} : {}", to.place));
            self.line(format_args!("const {} {stem}_{k} = {from};", to.ty));
        }
        pairs().for_each(|(k, (to, _))| self.line(format_args!("{} = {stem}_{k};", to.place)));
    }

    /// Prints `stmts`, and then assigns `sources` to `targets`.
    fn assign(&mut self, stmts: &[Stmt], targets: &[Variable], sources: &[Value]) {
        let epilogue = |this: &mut Self| this.parallel_copy(targets, sources, true, None);
        let epilogue = targets.iter().any(|target| target.varies).then_some(&epilogue as _);
        self.analyzed_lanes(stmts, Continuation { live_out: &[], used: sources, epilogue });
        self.parallel_copy(targets, sources, false, None);
    }

    fn uniform_branch(&mut self, If { test, branches, results }: &If) {
        let (variables, test) = (self.variables(results), self.printer.name(*test));
        self.open(format_args!("if ({test}) {{"));
        self.assign(&branches[0].stmts, &variables, &branches[0].yields);
        self.reopen("} else {");
        self.assign(&branches[1].stmts, &variables, &branches[1].yields);
        self.close();
        self.bind_variables(results, &variables);
    }

    /// Prints a loop that all lanes leave in the same iteration.
    fn uniform_loop(&mut self, repeat: &While) {
        let While { init, regions: [test, step], results, .. } = repeat;
        let state = self.variables(results);
        self.assign(&[], &state, init);
        [&test.params, &step.params, results]
            .iter()
            .for_each(|values| self.bind_variables(values, &state));
        self.open("for (;;) {");
        self.analyzed_lanes(&test.stmts, Continuation::default());
        let holds = self.printer.name(test.yields[0]);
        self.line(format_args!("if (!{holds}) break;"));
        self.printer.poll(repeat);
        self.assign(&step.stmts, &state, &step.yields);
        self.close();
    }

    /// Prints a loop that runs until its last lane leaves. A lane that has left keeps its state,
    /// and so keeps failing the test.
    fn masked_loop(&mut self, repeat: &While) {
        let While { init, regions: [test, step], results, .. } = repeat;
        self.has_masks = true;
        let state = self.variables(results);
        self.assign(&[], &state, init);
        let stem = self.fresh("own");
        let copy = |(k, one): (usize, &Variable)| Variable { place: format!("{stem}_{k}"), ..*one };
        let own = Vec::from_iter(state.iter().enumerate().map(copy));
        let inputs = |region: &Region| self.inputs(&region.stmts, &region.yields);
        let needed = [inputs(test), inputs(step)].concat();

        self.open("for (u32 inside = 1; inside > 0;) {");
        self.printer.poll(repeat);
        self.line("inside = 0;");
        self.open("INDEPENDENT for (u64 l = 0; l < count; ++l) {");
        self.rematerialize(&needed);
        for (own, held) in own.iter().zip(&state) {
            self.line(format_args!("{} {} = {};", own.ty, own.place, held.place));
        }
        [&test.params, &step.params].iter().for_each(|values| self.bind_variables(values, &own));
        // Unrolling cheap iterations lets them share the loads and stores of their state.
        let can_speculate = step.stmts.iter().all(|stmt| {
            matches!(stmt, Stmt::Let(value) if !matches!(self.code.values[*value].op, Op::Read(_) | Op::Fail(_)))
        });
        let iterations = if can_speculate
            && test.statement_count() + step.statement_count() <= MAX_UNROLLED_STATEMENTS
        {
            2
        } else {
            1
        };
        for left in (0..iterations).rev() {
            self.open("{");
            self.printer.stmts(&test.stmts);
            let holds = self.printer.name(test.yields[0]);
            if left == 0 {
                self.line(format_args!("inside += {holds};"));
            }
            self.open(if can_speculate { "{".into() } else { format!("if ({holds}) {{") });
            self.printer.stmts(&step.stmts);
            self.parallel_copy(&own, &step.yields, true, Some(&holds));
            self.close();
            self.close();
        }
        own.iter()
            .zip(&state)
            .for_each(|(own, held)| self.line(format_args!("{} = {};", held.place, own.place)));
        self.close();
        self.close();
        self.bind_variables(results, &state);
    }
}
