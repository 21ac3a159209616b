//! Tiles the maps whose threads work on boxes (multidimensional tiles) of the index space:
//! register-tiled stencils and tiled transposes.
//!
//! Their regions take one index for each axis, instead of a linear position.

use accel_ir::builder::{Builder, Copier, Runs};
use accel_ir::{Loop, Region, Sink, Stmt, Tile, Type, Value};
use accel_opt::kernel::accesses;

use super::Tiler;
use super::index::Start;

impl Tiler<'_> {
    /// A copy of `region` that takes an index in the index type, and then the rest of its
    /// parameters.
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
        let yields = self.unroll_and_jam(out, from, region, vec![args]).concat();
        out.close(yields)
    }

    /// Tiles a stencil for [`ThreadMapping::Boxes`](super::ThreadMapping::Boxes). The body computes
    /// one border point, and the tile a whole interior box with the extents `unroll`. If an axis is
    /// `walked`, the box is the body of a loop along that axis.
    pub(super) fn boxes(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        unroll: &[u8],
        walked: Option<usize>,
    ) -> Vec<Value> {
        let body = self.indexed(out, from, &nest.body, extents.len());
        let mut corner = out.open(Runs::Repeatedly, &vec![self.tiling.index; extents.len()]);
        if let Some(axis) = walked {
            corner[axis] = out.open(Runs::Repeatedly, &[self.tiling.index])[0];
        }
        let mut indices = vec![Vec::new()];
        for (axis, (&at, &extent)) in corner.iter().zip(extents).enumerate() {
            let (count, [before, after]) =
                (u64::from(unroll[axis]), self.kernel.layout().borders[axis]);
            let range = Some((extent, before as i64, (count + after) as i64));
            // Along the last axis a box always starts at a multiple of its extent. Along the others
            // it does so only if there is no margin.
            let multiple = if axis + 1 == extents.len() || before == 0 { count } else { 1 };
            let first = match out.as_const(extent) {
                // The box holds the whole of an axis whose extent is compiled in.
                Some(whole) if whole == count => out.constant(Type::I64, 0),
                _ => self.widen(out, at, Some(Start { multiple, range })),
            };
            let steps: Vec<Value> = (0..count).map(|step| out.offset(first, step as i64)).collect();
            let longer = |index: &Vec<Value>| {
                Vec::from_iter(steps.iter().map(|&at| [&index[..], &[at]].concat()))
            };
            indices = indices.iter().flat_map(longer).collect();
        }
        let width = self.unroll_and_jam(out, from, &nest.body, indices).len();
        if walked.is_some() {
            let body = out.close(Vec::new());
            out.nest(Loop { body, ..Loop::default() });
        }
        let tile = Some(Tile { width, body: out.close(Vec::new()) });
        out.nest(Loop { body, tile, ..Loop::default() })
    }

    /// Splits a map into the two phases of a tiled transpose. The body makes the transposed reads,
    /// and the sweep receives their values and does the rest.
    pub(super) fn tiled_transpose(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
    ) -> Vec<Value> {
        let Region { params, stmts, .. } = &nest.body;
        let transposed =
            accesses(self.kernel).into_iter().filter(|(access, _)| access.is_transposed());
        let staged: Vec<Value> = transposed.filter_map(|(_, read)| read.value).collect();
        let phase = |params: Vec<Value>, yields, wanted: &dyn Fn(&Stmt) -> bool| Region {
            params,
            stmts: stmts.iter().filter(|stmt| wanted(stmt)).cloned().collect(),
            yields,
        };
        let first = phase(params.clone(), staged.clone(), &|stmt| !stmt.writes());
        let is_staged = |stmt: &Stmt| matches!(stmt, Stmt::Let(value) if staged.contains(value));
        let second = phase([&params[..], &staged].concat(), Vec::new(), &|stmt| !is_staged(stmt));
        let [body, sweep] =
            [first, second].map(|region| self.indexed(out, from, &region, params.len()));
        out.nest(Loop { body, sink: Sink::Scan { sweep, tile: None }, ..Loop::default() })
    }
}
