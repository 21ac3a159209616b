//! Gives `Local` values their variables.
//!
//! A `Local` is a value, so replacing a lane makes a new one. That costs a copy, unless the new one
//! can move into the variable of one that is dead; likewise for the results of branches and loops.

use accel_ir::error::{ErrorKind, Result};
use accel_ir::limits::MAX_LOCAL_BYTES;
use accel_ir::{Code, Op, Region, Stmt, Value, Values, text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Kernel;

type Live = FxHashSet<Value>;

/// For each `Local` that needs no variable of its own, the value in whose variable it lives.
pub fn homes(code: &Code) -> FxHashMap<Value, Value> {
    let mut finder = Finder { values: &code.values, needed: <_>::default(), homes: <_>::default() };
    if code.values.iter().any(|(value, _)| finder.is_local(value)) {
        finder.survey(&code.body, &mut Live::default());
        finder.settle(&code.body);
    }
    finder.homes
}

/// Refuses a pass whose `Local`s could overflow a thread's stack.
pub fn check_stack(kernel: &Kernel) -> Result<()> {
    let (values, homes, mut bytes) = (&kernel.code.values, homes(&kernel.code), 0);
    kernel.code.body.each_stmt(&mut |stmt, _| {
        let own = stmt.results().iter().filter(|value| !homes.contains_key(value));
        let locals = own.map(|&value| values[value].ty).filter(|ty| ty.as_local().is_some());
        bytes += locals.map(|ty| ty.bytes()).sum::<usize>();
    });
    if bytes <= MAX_LOCAL_BYTES {
        return Ok(());
    }
    let [bytes, limit] = [bytes, MAX_LOCAL_BYTES].map(|count| text::bytes(count as u128));
    let what = format!("`Local`s take {bytes} for each element, but the limit is {limit},");
    Err(kernel.site().advise(ErrorKind::Limit, what, "use fewer, or part the work with `compute`"))
}

struct Finder<'a> {
    values: &'a Values,
    /// For each `Local` that a statement defines, those that the statement must leave intact.
    needed: FxHashMap<Value, Vec<Value>>,
    homes: FxHashMap<Value, Value>,
}

impl Finder<'_> {
    fn is_local(&self, value: Value) -> bool {
        self.values[value].ty.as_local().is_some()
    }

    fn home(&self, value: Value) -> Value {
        self.homes.get(&value).copied().unwrap_or(value)
    }

    /// Turns what is live after `region` into what is live before it.
    fn survey(&mut self, region: &Region, live: &mut Live) {
        live.extend(region.yields.iter().filter(|&&value| self.is_local(value)));
        for stmt in region.stmts.iter().rev() {
            stmt.results().iter().for_each(|result| _ = live.remove(result));
            let mut inside = Live::default();
            if !matches!(stmt, Stmt::If(_)) {
                // What a loop uses from outside must last for its next round too.
                stmt.regions().into_iter().for_each(|inner| self.free(inner, live));
            }
            for &result in stmt.results() {
                if self.is_local(result) {
                    self.needed.insert(result, live.iter().copied().collect());
                }
            }
            for (which, inner) in stmt.regions().into_iter().enumerate() {
                let mut own = live.clone();
                // The state outlasts the test.
                own.extend(inner.params.iter().filter(|&&p| which == 0 && self.is_local(p)));
                self.survey(inner, &mut own);
                inside.extend(own);
            }
            live.extend(inside);
            live.extend(stmt.operands(self.values).into_iter().filter(|&v| self.is_local(v)));
        }
        region.params.iter().for_each(|param| _ = live.remove(param));
    }

    /// Adds the `Local`s that `region` uses and does not define.
    fn free(&self, region: &Region, into: &mut Live) {
        let mut defined: Live = region.params.iter().copied().collect();
        region.each_stmt(&mut |stmt, _| {
            defined.extend(stmt.results());
            defined.extend(stmt.regions().into_iter().flat_map(|inner| &inner.params));
        });
        region.each_use(self.values, &mut |value| {
            if self.is_local(value) && !defined.contains(&value) {
                into.insert(value);
            }
        });
    }

    fn settle(&mut self, region: &Region) {
        for stmt in &region.stmts {
            match stmt {
                Stmt::Let(value) if self.values[*value].op == Op::Insert => {
                    self.adopt(&[*value], |this, _| vec![this.home(this.values[*value].args[0])]);
                }
                Stmt::If(choice) => {
                    let mut outer = Live::default();
                    choice.branches.iter().for_each(|branch| self.free(branch, &mut outer));
                    let outer: Live = outer.into_iter().map(|value| self.home(value)).collect();
                    choice.branches.iter().for_each(|branch| self.settle(branch));
                    self.adopt(&choice.results, |this, k| {
                        let yields = choice.branches.iter().map(|b| this.home(b.yields[k]));
                        yields.filter(|home| outer.contains(home)).collect()
                    });
                }
                Stmt::While(repeat) => {
                    self.adopt(&repeat.results, |this, k| vec![this.home(repeat.init[k])]);
                    for inner in &repeat.regions {
                        for (&param, &result) in inner.params.iter().zip(&repeat.results) {
                            if self.is_local(param) {
                                self.homes.insert(param, self.home(result));
                            }
                        }
                        self.settle(inner);
                    }
                }
                _ => stmt.regions().into_iter().for_each(|inner| self.settle(inner)),
            }
        }
    }

    /// Moves each of a statement's results into the first of its `choices` that is vacant.
    fn adopt(&mut self, results: &[Value], choices: impl Fn(&Self, usize) -> Vec<Value>) {
        let mut taken = Vec::new();
        for (k, &result) in results.iter().enumerate() {
            let Some(needed) = self.needed.get(&result) else { continue };
            let is_vacant = |home: &Value| {
                !taken.contains(home) && needed.iter().all(|&other| self.home(other) != *home)
            };
            if let Some(home) = choices(self, k).into_iter().find(is_vacant) {
                self.homes.insert(result, home);
                taken.push(home);
            }
        }
    }
}
