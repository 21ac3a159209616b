//! This module assigns variables to `Local` values, coalescing them to avoid copies.
//!
//! A `Local` is an SSA value, so replacing an element makes a new `Local`. That costs a copy,
//! unless the new value can reuse the variable of a dead one. The same holds for the results of
//! branches and loops.

use accel_ir::error::{ErrorKind, Result};
use accel_ir::limits::MAX_LOCAL_BYTES;
use accel_ir::{Code, Op, Region, Stmt, Value, Values, text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Kernel;

type Live = FxHashSet<Value>;

/// Maps each `Local` that needs no variable of its own to the value whose variable it reuses.
pub fn coalesce_locals(code: &Code) -> FxHashMap<Value, Value> {
    let mut coalescer = Coalescer {
        values: &code.values,
        live_across: <_>::default(),
        coalesce_locals: <_>::default(),
    };
    if code.values.iter().any(|(value, _)| coalescer.is_local(value)) {
        coalescer.liveness(&code.body, &mut Live::default());
        coalescer.coalesce(&code.body);
    }
    coalescer.coalesce_locals
}

/// Refuses a kernel whose `Local`s could overflow a thread's stack.
pub fn check_stack(kernel: &Kernel) -> Result<()> {
    let (values, coalesce_locals, mut bytes) =
        (&kernel.code.values, coalesce_locals(&kernel.code), 0);
    kernel.code.body.each_stmt(&mut |stmt, _| {
        let own = stmt.results().iter().filter(|value| !coalesce_locals.contains_key(value));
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

struct Coalescer<'a> {
    values: &'a Values,
    /// For each `Local` that a statement defines, the other `Local`s that are live across that
    /// statement.
    live_across: FxHashMap<Value, Vec<Value>>,
    coalesce_locals: FxHashMap<Value, Value>,
}

impl Coalescer<'_> {
    fn is_local(&self, value: Value) -> bool {
        self.values[value].ty.as_local().is_some()
    }

    fn home(&self, value: Value) -> Value {
        self.coalesce_locals.get(&value).copied().unwrap_or(value)
    }

    /// Updates `live` from the `Local`s that are live after `region` to those that are live before
    /// it.
    fn liveness(&mut self, region: &Region, live: &mut Live) {
        live.extend(region.yields.iter().filter(|&&value| self.is_local(value)));
        for stmt in region.stmts.iter().rev() {
            stmt.results().iter().for_each(|result| _ = live.remove(result));
            let mut inside = Live::default();
            if !matches!(stmt, Stmt::If(_)) {
                // What a loop uses from outside must stay live for its next iteration.
                stmt.regions().into_iter().for_each(|inner| self.add_free_locals(inner, live));
            }
            for &result in stmt.results() {
                if self.is_local(result) {
                    self.live_across.insert(result, live.iter().copied().collect());
                }
            }
            for (which, inner) in stmt.regions().into_iter().enumerate() {
                let mut own = live.clone();
                // The state stays live after the loop's test.
                own.extend(inner.params.iter().filter(|&&p| which == 0 && self.is_local(p)));
                self.liveness(inner, &mut own);
                inside.extend(own);
            }
            live.extend(inside);
            live.extend(stmt.operands(self.values).into_iter().filter(|&v| self.is_local(v)));
        }
        region.params.iter().for_each(|param| _ = live.remove(param));
    }

    /// Adds the `Local`s that `region` uses and does not define.
    fn add_free_locals(&self, region: &Region, into: &mut Live) {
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

    fn coalesce(&mut self, region: &Region) {
        for stmt in &region.stmts {
            match stmt {
                Stmt::Let(value) if self.values[*value].op == Op::Insert => {
                    self.reuse_variables(&[*value], |this, _| {
                        vec![this.home(this.values[*value].args[0])]
                    });
                }
                Stmt::If(choice) => {
                    let mut outer = Live::default();
                    choice
                        .branches
                        .iter()
                        .for_each(|branch| self.add_free_locals(branch, &mut outer));
                    let outer: Live = outer.into_iter().map(|value| self.home(value)).collect();
                    choice.branches.iter().for_each(|branch| self.coalesce(branch));
                    self.reuse_variables(&choice.results, |this, k| {
                        let yields = choice.branches.iter().map(|b| this.home(b.yields[k]));
                        yields.filter(|home| outer.contains(home)).collect()
                    });
                }
                Stmt::While(repeat) => {
                    self.reuse_variables(&repeat.results, |this, k| {
                        vec![this.home(repeat.init[k])]
                    });
                    for inner in &repeat.regions {
                        for (&param, &result) in inner.params.iter().zip(&repeat.results) {
                            if self.is_local(param) {
                                self.coalesce_locals.insert(param, self.home(result));
                            }
                        }
                        self.coalesce(inner);
                    }
                }
                _ => stmt.regions().into_iter().for_each(|inner| self.coalesce(inner)),
            }
        }
    }

    /// Assigns each of a statement's results to the first variable among its `choices` that holds
    /// no live value.
    fn reuse_variables(&mut self, results: &[Value], choices: impl Fn(&Self, usize) -> Vec<Value>) {
        let mut taken = Vec::new();
        for (k, &result) in results.iter().enumerate() {
            let Some(live_across) = self.live_across.get(&result) else { continue };
            let is_vacant = |home: &Value| {
                !taken.contains(home) && live_across.iter().all(|&other| self.home(other) != *home)
            };
            if let Some(home) = choices(self, k).into_iter().find(is_vacant) {
                self.coalesce_locals.insert(result, home);
                taken.push(home);
            }
        }
    }
}
