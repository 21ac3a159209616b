//! The statements that the lanes go through together: sequential loops, the branches around those,
//! and functions that work on many lanes at once.

use accel_ir::{Def, If, Op, Region, Stmt, Type, Value, While};

use super::Writer;
use super::lanes::Sequel;

/// A round of up to this many statements is light.
const LIGHT: usize = 32;

/// Where a result of a branch, or a part of a loop's state, lives.
struct Variable {
    ty: Type,
    /// What can be assigned to.
    place: String,
    varies: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn together(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::If(choice) => self.common_branch(choice),
            Stmt::While(repeat) if self.spread.varies(repeat.regions[0].yields[0]) => {
                self.masked_loop(repeat)
            }
            Stmt::While(repeat) => self.common_loop(repeat),
            Stmt::Let(value) => self.call(*value),
            _ => unreachable!("no other statement stands between loops"),
        }
    }

    fn call(&mut self, value: Value) {
        let def = &self.code.values[value];
        let [from, to] = ["argument", "result"].map(|stem| self.array(stem, def.ty));
        let argument = Variable { ty: def.ty, place: format!("{from}[l]"), varies: true };
        self.assign(&[], &[argument], &def.args);
        self.call_lane_form(def, &to, &from);
        self.settle(value, &format!("{to}[l]"));
    }

    /// Applies a function to all lanes of one array, and fills another.
    pub(super) fn call_lane_form(&mut self, def: &Def, to: &str, from: &str) {
        let Op::Unary(function) = def.op else {
            unreachable!("each such function has one argument")
        };
        self.line(format_args!("{}_lanes_{}({to}, {from}, count);", function.name(), def.ty));
    }

    fn variables(&mut self, values: &[Value]) -> Vec<Variable> {
        let mut declare = |&value: &Value| {
            let (ty, varies) = (self.printer.ty(value), self.spread.varies(value));
            let place = if varies { self.array("state", ty) + "[l]" } else { self.fresh("state") };
            if !varies {
                self.line(format_args!("{ty} {place};"));
            }
            Variable { ty, place, varies }
        };
        values.iter().map(&mut declare).collect()
    }

    fn inhabit(&mut self, values: &[Value], variables: &[Variable]) {
        for (&value, Variable { place, varies, .. }) in values.iter().zip(variables) {
            if *varies { self.settle(value, place) } else { self.printer.bind(value, place) }
        }
    }

    /// Assigns all of one kind at once, so that a source may be another's target.
    fn moves(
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

    /// Runs some statements, and then assigns.
    fn assign(&mut self, stmts: &[Stmt], targets: &[Variable], sources: &[Value]) {
        let ending = |this: &mut Self| this.moves(targets, sources, true, None);
        let ending = targets.iter().any(|target| target.varies).then_some(&ending as _);
        self.surveyed(stmts, Sequel { later: &[], used: sources, ending });
        self.moves(targets, sources, false, None);
    }

    fn common_branch(&mut self, If { test, branches, results }: &If) {
        let (variables, test) = (self.variables(results), self.printer.name(*test));
        self.open(format_args!("if ({test}) {{"));
        self.assign(&branches[0].stmts, &variables, &branches[0].yields);
        self.reopen("} else {");
        self.assign(&branches[1].stmts, &variables, &branches[1].yields);
        self.close();
        self.inhabit(results, &variables);
    }

    /// A loop that all lanes leave at once.
    fn common_loop(&mut self, repeat: &While) {
        let While { init, regions: [test, step], results, .. } = repeat;
        let state = self.variables(results);
        self.assign(&[], &state, init);
        [&test.params, &step.params, results]
            .iter()
            .for_each(|values| self.inhabit(values, &state));
        self.open("for (;;) {");
        self.surveyed(&test.stmts, Sequel::default());
        let holds = self.printer.name(test.yields[0]);
        self.line(format_args!("if (!{holds}) break;"));
        self.printer.poll(repeat);
        self.assign(&step.stmts, &state, &step.yields);
        self.close();
    }

    /// A loop that goes on until its last lane leaves. The others keep their state, and fail the
    /// test again.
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
        self.recompute(&needed);
        for (own, held) in own.iter().zip(&state) {
            self.line(format_args!("{} {} = {};", own.ty, own.place, held.place));
        }
        [&test.params, &step.params].iter().for_each(|values| self.inhabit(values, &own));
        // Light rounds share the loads and stores of their state.
        let is_harmless = step.stmts.iter().all(|stmt| {
            matches!(stmt, Stmt::Let(value) if !matches!(self.code.values[*value].op, Op::Read(_) | Op::Fail(_)))
        });
        let iterations = if is_harmless && test.statement_count() + step.statement_count() <= LIGHT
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
            self.open(if is_harmless { "{".into() } else { format!("if ({holds}) {{") });
            self.printer.stmts(&step.stmts);
            self.moves(&own, &step.yields, true, Some(&holds));
            self.close();
            self.close();
        }
        own.iter()
            .zip(&state)
            .for_each(|(own, held)| self.line(format_args!("{} = {};", held.place, own.place)));
        self.close();
        self.close();
        self.inhabit(results, &state);
    }
}
