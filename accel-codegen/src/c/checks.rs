//! Prints a run of checks with one branch for all their failures.
//!
//! What a check guards then needs only a predicate, so the loads of a gather are all on their way at
//! once. Failures are still reported in order, and before any loop could wait on a value that one left.

use accel_ir::text::commas;
use accel_ir::{If, Op, Stmt, Value};

use super::{Printer, literal, names};

impl Printer<'_> {
    /// Whether a statement can neither fail nor go on for long.
    pub(super) fn is_quiet(&self, stmt: &Stmt) -> bool {
        match stmt {
            Stmt::Let(value) => !matches!(self.code.values[*value].op, Op::Fail(_)),
            _ => matches!(stmt, Stmt::Vector(_) | Stmt::Store(_)),
        }
    }

    /// Whether a choice is between quiet code and failing.
    pub(super) fn is_check(&self, If { branches: [fine, failed], .. }: &If) -> bool {
        let fails = |&value: &_| {
            let def = &self.code.values[value];
            matches!(def.op, Op::Fail(_))
                && def.ty.as_local().is_none()
                && failed.stmts.contains(&Stmt::Let(value))
        };
        fine.stmts.iter().all(|stmt| self.is_quiet(stmt))
            && failed.stmts.iter().all(|stmt| matches!(stmt, Stmt::Let(_)))
            && !failed.yields.is_empty()
            && failed.yields.iter().all(fails)
    }

    /// Prints what a check guards. Its results are zero if it fails.
    pub(super) fn passed(&mut self, If { test, branches: [fine, _], results }: &If) {
        for &result in results {
            let (ty, name) = (self.ty(result), self.name(result));
            self.text.line(format_args!("{ty} {name} = {};", literal::literal(ty, 0)));
        }
        let test = self.name(*test);
        self.text.open(format_args!("if ({test}) {{"));
        self.stmts(&fine.stmts);
        self.assign(results, &fine.yields);
        self.text.close("}");
    }

    /// Prints the reports of some checks.
    pub(super) fn report(&mut self, checks: &[&If]) {
        let tests: Vec<String> = checks.iter().map(|check| self.name(check.test)).collect();
        let is_gathered = checks.len() > 1 || self.dialect.failure_test.is_some();
        if is_gathered {
            let any = format!("!({})", tests.join(" & "));
            let any =
                self.dialect.failure_test.map_or(any.clone(), |name| format!("{name}({any})"));
            self.text.open(format_args!("if ({any}) {{"));
        }
        for (check, test) in checks.iter().zip(&tests) {
            self.text.open(format_args!("if (!{test}) {{"));
            self.failures(check);
            self.text.close("}");
        }
        if is_gathered {
            self.text.close("}");
        }
    }

    /// Prints a check by itself, which ends with `exit` if it fails.
    pub(super) fn or_exit(&mut self, check: &If, exit: &str) {
        let If { test, branches: [fine, _], results } = check;
        let test = self.name(*test);
        self.text.open(format_args!("if (__builtin_expect(!{test}, false)) {{"));
        self.failures(check);
        self.text.line(exit);
        self.text.close("}");
        self.declare(results);
        self.stmts(&fine.stmts);
        self.assign(results, &fine.yields);
    }

    fn failures(&mut self, check: &If) {
        for stmt in &check.branches[1].stmts {
            match stmt {
                Stmt::Let(value) if !self.is_quiet(stmt) => self.failure(*value),
                _ => self.stmts(std::slice::from_ref(stmt)),
            }
        }
    }

    /// Prints the call that reports a failure.
    pub(super) fn failure(&mut self, value: Value) {
        let def = &self.code.values[value];
        let Op::Fail(check) = def.op else { return };
        let number = format!("{} + {}", names::FIRST_CHECK, self.checks[&check]);
        let mut args = vec![names::FAILURE.to_string(), number];
        args.extend(def.args.iter().map(|&arg| self.name(arg)));
        self.text.line(format_args!("fail({});", commas(args)));
    }
}
