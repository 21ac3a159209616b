//! Maps whose threads work on boxes of the index space: stencils and transposes.

use accel_ir::builder::{Builder, Copier, Runs};
use accel_ir::{Loop, Region, Sink, Stmt, Tile, Type, Value};
use accel_opt::kernel::accesses;

use super::Tiler;
use super::index::Start;

impl Tiler<'_> {
    /// A copy of `region` that takes an index in the index type, and then the rest of its parameters.
    fn indexed(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        region: &Region,
        rank: usize,
    ) -> Region {
        let mut types: Vec<Type> =
            region.params.iter().map(|&param| from.source()[param].ty).collect();
        types[..rank].fill(self.tiling.index);
        let mut args = out.open(Runs::Repeatedly, &types);
        args[..rank].iter_mut().for_each(|at| *at = self.widen(out, *at, None));
        let yields = from.region(out, self, region, &args);
        out.close(yields)
    }

    pub(super) fn boxes(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        unroll: &[u8],
    ) -> Vec<Value> {
        let body = self.indexed(out, from, &nest.body, extents.len());
        let corner = out.open(Runs::Repeatedly, &vec![self.tiling.index; extents.len()]);
        let mut indices = vec![Vec::new()];
        for (axis, (&at, &extent)) in corner.iter().zip(extents).enumerate() {
            let (count, [before, after]) =
                (u64::from(unroll[axis]), self.kernel.layout().margins[axis]);
            let range = Some((extent, before as i64, (count + after) as i64));
            // Only the last axis starts at a round place, whatever its margin.
            let multiple = if axis + 1 == extents.len() || before == 0 { count } else { 1 };
            let first = self.widen(out, at, Some(Start { multiple, range }));
            let steps: Vec<Value> = (0..count).map(|step| out.offset(first, step as i64)).collect();
            let longer = |index: &Vec<Value>| {
                Vec::from_iter(steps.iter().map(|&at| [&index[..], &[at]].concat()))
            };
            indices = indices.iter().flat_map(longer).collect();
        }
        let width = self.abreast(out, from, &nest.body, indices).len();
        let tile = Some(Tile { width, body: out.close(Vec::new()) });
        out.nest(Loop { body, tile, ..Loop::default() })
    }

    pub(super) fn turn(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
    ) -> Vec<Value> {
        let Region { params, stmts, .. } = &nest.body;
        let turned = accesses(self.kernel).into_iter().filter(|(access, _)| access.is_transposed());
        let staged: Vec<Value> = turned.filter_map(|(_, read)| read.value).collect();
        let part = |params: Vec<Value>, yields, wanted: &dyn Fn(&Stmt) -> bool| Region {
            params,
            stmts: stmts.iter().filter(|stmt| wanted(stmt)).cloned().collect(),
            yields,
        };
        let first = part(params.clone(), staged.clone(), &|stmt| !stmt.writes());
        let is_staged = |stmt: &Stmt| matches!(stmt, Stmt::Let(value) if staged.contains(value));
        let second = part([&params[..], &staged].concat(), Vec::new(), &|stmt| !is_staged(stmt));
        let [body, sweep] =
            [first, second].map(|region| self.indexed(out, from, &region, params.len()));
        out.nest(Loop { body, sink: Sink::Scan { sweep, tile: None }, ..Loop::default() })
    }
}
