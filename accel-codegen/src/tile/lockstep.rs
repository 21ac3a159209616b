//! Runs the points of a tile in lockstep through the sequential loops and branches that they all
//! take alike. The points then share the loops' counters, and the reads that depend only on those.

use accel_ir::builder::{Builder, Copier};
use accel_ir::{Region, Stmt, Value};
use accel_opt::analysis::Dependents;

use super::Tiler;

/// The copies of a region for the points of a tile.
struct Points<'a> {
    copies: Vec<Copier<'a>>,
    varying: Dependents,
}

impl Points<'_> {
    /// The copies of `values`: one for each point where the corresponding value of `model` varies,
    /// and otherwise one for all.
    fn gather(
        &mut self,
        tiler: &mut Tiler<'_>,
        out: &mut Builder,
        values: &[Value],
        model: &[Value],
    ) -> Vec<Value> {
        let mut all = Vec::new();
        for (&value, &like) in values.iter().zip(model) {
            let count = if self.varying.contains(like) { self.copies.len() } else { 1 };
            all.extend(
                self.copies[..count].iter_mut().map(|copy| copy.translate_one(out, tiler, value)),
            );
        }
        all
    }

    /// The inverse of [`gather`](Self::gather), for `values` that are their own model.
    fn bind(&mut self, values: &[Value], mut all: &[Value]) {
        for &value in values {
            let count = if self.varying.contains(value) { self.copies.len() } else { 1 };
            for (k, copy) in self.copies.iter_mut().enumerate() {
                copy.bind(&[value], &[all[k % count]]);
            }
            all = &all[count..];
        }
    }

    fn stmts(&mut self, tiler: &mut Tiler<'_>, out: &mut Builder, region: &Region) {
        for stmt in &region.stmts {
            let results = match stmt {
                Stmt::If(choice) if self.varying.is_uniform(stmt) => {
                    let test = self.copies[0].translate_one(out, tiler, choice.test);
                    out.if_else(test, |out, which| {
                        self.stmts(tiler, out, &choice.branches[which]);
                        self.gather(tiler, out, &choice.branches[which].yields, &choice.results)
                    })
                }
                Stmt::While(repeat) if self.varying.is_uniform(stmt) => {
                    let init = self.gather(tiler, out, &repeat.init, &repeat.results);
                    out.while_loop(init, repeat.is_bounded, |out, which, state| {
                        let own = &repeat.regions[which];
                        self.bind(&own.params, state);
                        self.stmts(tiler, out, own);
                        self.gather(tiler, out, &own.yields, [&own.yields, &repeat.results][which])
                    })
                }
                _ => {
                    let stmt = std::slice::from_ref(stmt);
                    self.copies.iter_mut().for_each(|copy| copy.stmts(out, tiler, stmt));
                    continue;
                }
            };
            self.bind(stmt.results(), &results);
        }
    }
}

impl Tiler<'_> {
    /// Copies a region that has no parallel loop once for each list in `args`, and returns what each
    /// copy yields.
    pub(super) fn in_lockstep(
        &mut self,
        out: &mut Builder,
        from: &Copier<'_>,
        region: &Region,
        args: &[Vec<Value>],
    ) -> Vec<Vec<Value>> {
        let differs = |&k: &usize| args.iter().any(|own| own[k] != args[0][k]);
        let roots = (0..region.params.len()).filter(differs).map(|k| region.params[k]);
        let varying = Dependents::of(from.source(), region, roots);
        let mut points = Points { copies: vec![from.clone(); args.len()], varying };
        points.copies.iter_mut().zip(args).for_each(|(copy, args)| copy.bind(&region.params, args));
        points.stmts(self, out, region);
        points.copies.iter_mut().map(|copy| copy.translate(out, self, &region.yields)).collect()
    }
}
