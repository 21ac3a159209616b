//! Prints run-time checks, such as bounds checks, so that consecutive checks share one branch for
//! their failures.
//!
//! The code that a check guards then needs only predication, so all loads of a gather can be in
//! flight at once. Failures are still reported in order, and before any loop starts, since a loop
//! might never end on the zero that a failed check yields.

use accel_ir::text::commas;
use accel_ir::{If, Op, Stmt, Value};

use super::{Printer, literal, names};

impl Printer<'_> {
    /// Whether a statement is straight-line code that reports no failure.
    pub(super) fn cannot_fail_or_loop(&self, stmt: &Stmt) -> bool {
        match stmt {
            Stmt::Let(value) => !matches!(self.code.values[*value].op, Op::Fail(_)),
            _ => matches!(stmt, Stmt::Vector(_) | Stmt::Store(_)),
        }
    }

    /// Whether an `If` is a check: its first branch is straight-line code, and its second only
    /// fails.
    pub(super) fn is_check(&self, If { branches: [passed, failed], .. }: &If) -> bool {
        let fails = |&value: &_| {
            let def = &self.code.values[value];
            matches!(def.op, Op::Fail(_))
                && def.ty.as_local().is_none()
                && failed.stmts.contains(&Stmt::Let(value))
        };
        passed.stmts.iter().all(|stmt| self.cannot_fail_or_loop(stmt))
            && failed.stmts.iter().all(|stmt| match stmt {
                Stmt::While(search) => search.is_bounded,
                _ => matches!(stmt, Stmt::Let(_) | Stmt::If(_)),
            })
            && !failed.yields.is_empty()
            && failed.yields.iter().all(fails)
    }

    /// Prints the code that a check guards, without the report. The results are zero if the check
    /// fails.
    pub(super) fn guarded_code(&mut self, If { test, branches: [passed, _], results }: &If) {
        for &result in results {
            let (ty, name) = (self.ty(result), self.name(result));
            self.text.line(format_args!("{ty} {name} = {};", literal::literal(ty, 0)));
        }
        let test = self.name(*test);
        self.text.open(format_args!("if ({test}) {{"));
        self.stmts(&passed.stmts);
        self.assign(results, &passed.yields);
        self.text.close("}");
    }

    /// Prints the code that reports the failures of `checks`, in order.
    pub(super) fn report(&mut self, checks: &[&If]) {
        let tests: Vec<String> = checks.iter().map(|check| self.name(check.test)).collect();
        let is_merged = checks.len() > 1 || self.dialect.failure_test.is_some();
        if is_merged {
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
        if is_merged {
            self.text.close("}");
        }
    }

    /// Prints one check with its own branch, which reports the failure and then runs the statement
    /// `exit`.
    pub(super) fn check_or_exit(&mut self, check: &If, exit: &str) {
        let If { test, branches: [passed, _], results } = check;
        let test = self.name(*test);
        self.text.open(format_args!("if (__builtin_expect(!{test}, false)) {{"));
        self.failures(check);
        self.text.line(exit);
        self.text.close("}");
        self.declare(results);
        self.stmts(&passed.stmts);
        self.assign(results, &passed.yields);
    }

    fn failures(&mut self, check: &If) {
        for stmt in &check.branches[1].stmts {
            match stmt {
                Stmt::Let(value) if !self.cannot_fail_or_loop(stmt) => self.failure(*value),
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
        let function = if check.is_sample() { "sample" } else { "fail" };
        self.text.line(format_args!("{function}({});", commas(args)));
    }
}
