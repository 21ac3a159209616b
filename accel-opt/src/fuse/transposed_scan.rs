//! This module fuses a scan down columns with the map that transposes its result back.
//!
//! A scan runs along the last axis, so a scan along another axis is written between two changes of
//! the axes' order. The fused kernel runs the map in the scan's sweep. It takes its rows in the
//! map's order, so that adjacent rows are adjacent both where it reads and where it writes.

use accel_ir::builder::{Builder, Copier, Plain, Rules, Runs};
use accel_ir::{Args, ArrayId, Code, Def, Loop, Op, Sink, Stmt, Store, Type, Value};
use rustc_hash::FxHashMap;

use crate::kernel::Kernel;

/// For each axis of the `scan`'s results, the axis of `map` that indexes it. Returns `None` unless
/// every read of those results has this same index, and the map's last axis is that of the columns.
fn permutation(scan: &Kernel, map: &Kernel) -> Option<Vec<usize>> {
    let (values, axes) = (&map.code.values, &map.code.body.first_loop()?.body.params);
    let mut indices = Vec::new();
    map.code.body.each_stmt(&mut |stmt, _| {
        if let Stmt::Let(value) = stmt
            && scan.writes.iter().any(|write| values[*value].op == Op::Read(write.array))
        {
            indices.push(&values[*value].args);
        }
    });
    indices.dedup();
    let [index] = indices[..] else { return None };
    let position = |at: &Value| axes.iter().position(|axis| axis == at);
    let order: Vec<usize> = index.iter().map(position).collect::<Option<_>>()?;
    let is_whole = (0..axes.len()).all(|axis| order.contains(&axis))
        && order.len() == axes.len()
        && order.iter().map(|&axis| map.outer[axis]).eq(scan.space());
    (is_whole && order[scan.layout().column_axis?] + 1 == axes.len()).then_some(order)
}

/// Copies a sweep, and keeps what it would store.
#[derive(Default)]
struct Results {
    index: Args,
    elements: FxHashMap<ArrayId, Value>,
}

impl Rules for Results {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        out.push(def)
    }

    fn store(&mut self, _: &mut Builder, store: Store) {
        self.index = store.index;
        self.elements.insert(store.array, store.value);
    }
}

/// Copies the map, and replaces its reads of the scan's results by these elements.
struct Forwarded(FxHashMap<ArrayId, Value>);

impl Rules for Forwarded {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        match def.op {
            Op::Read(array) if let Some(&element) = self.0.get(&array) => element,
            _ => out.push(def),
        }
    }
}

/// The code of one kernel that does the work of both, and stores none of the scan's results.
pub(super) fn splice(scan: &Kernel, map: &Kernel) -> Option<Code> {
    let (order, rank) = (permutation(scan, map)?, scan.outer.len());
    let (hoisted, outer, _) = scan.code.body.split_at_loop()?;
    let (before, nest, _) = outer.body.split_at_loop()?;
    let (map_hoisted, points, _) = map.code.body.split_at_loop()?;
    let Sink::Scan { sweep, .. } = &nest.sink else { return None };
    // Each point must store all of the scan's results, at one index in its own row.
    let stores = Vec::from_iter(sweep.stmts.iter().filter_map(|stmt| match stmt {
        Stmt::Store(store) => Some(store),
        _ => None,
    }));
    let index = &stores.first()?.index;
    let is_own = |store: &&Store| store.index == *index && index.starts_with(&outer.body.params);
    let is_stored = |array| stores.iter().any(|store| store.array == array);
    let are_plain = scan.writes.iter().all(|w| is_stored(w.array) && w.shape == scan.space());
    (stores.iter().all(is_own) && are_plain).then_some(())?;

    let (mut out, _) = Builder::new(&[]);
    let (mut first, mut second) = (Copier::new(&scan.code.values), Copier::new(&map.code.values));
    first.stmts(&mut out, &mut Plain, hoisted);
    second.stmts(&mut out, &mut Plain, map_hoisted);
    let kept = Vec::from_iter((0..=rank).filter(|&axis| axis != order[rank]));
    let row = out.open(Runs::Repeatedly, &vec![Type::I64; rank]);
    for (&axis, &param) in order.iter().zip(&outer.body.params) {
        first.bind(&[param], &[row[kept.iter().position(|&own| own == axis)?]]);
    }
    first.stmts(&mut out, &mut Plain, before);
    let extents = first.translate(&mut out, &mut Plain, &nest.extents);
    let [body, operator] = [&nest.body, &nest.operator]
        .map(|own| first.whole(&mut out, &mut Plain, own, |_, _, _| {}));

    let params = out.open(Runs::Repeatedly, &scan.code.types(&sweep.params));
    let mut results = Results::default();
    first.region(&mut out, &mut results, sweep, &params);
    let mut point = row;
    point.insert(order[rank], results.index[rank]);
    second.region(&mut out, &mut Forwarded(results.elements), &points.body, &point);
    let sink = Sink::Scan { sweep: out.close(Vec::new()), tile: None };
    out.nest(Loop { extents, body, operator, sink, ..Loop::default() });

    let body = out.close(Vec::new());
    let extents = kept.iter().map(|&axis| out.size(map.outer[axis])).collect();
    out.nest(Loop { extents, body, ..Loop::default() });
    Some(out.finish(Vec::new()))
}
