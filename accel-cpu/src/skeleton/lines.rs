//! Loops whose points are taken one at a time along their last axis. All that depends on the other
//! axes is then the same throughout a line, and a compiler can vectorise the rest.

use accel_codegen::tile::{CustomMapping, Run, Start, Tiler};
use accel_ir::builder::{Builder, Copier};
use accel_ir::{Def, Loop, Op, Region, Sink, Tile, Type, Value};
use accel_opt::kernel::Kernel;

/// The regions of one loop take an index along its last axis, then the position of the line among
/// the other axes, then the rest of their parameters. Its tile, if it has one, is one point within
/// the [margins](Lines::margins). A loop around it takes a position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lines {
    /// Of that loop.
    pub depth: usize,
    /// Whether all its points count as one line.
    pub is_flat: bool,
    /// Unless this is zero, a loop inside it stays a loop, and has a tile for this many steps.
    pub steps: usize,
    /// Whether positions would fit in 32 bits, whatever their type.
    pub is_narrow: bool,
}

impl Lines {
    /// Those of the last axis of the loop at `depth`.
    pub fn margins(kernel: &Kernel, depth: usize) -> [u64; 2] {
        let (own, before) = match &kernel.inner {
            Some(inner) if depth == 1 => (inner, kernel.outer.len()),
            _ => (&kernel.outer, 0),
        };
        own.len().checked_sub(1).map_or([0; 2], |last| kernel.layout().margins[before + last])
    }
}

impl CustomMapping for Lines {
    fn nest(
        &self,
        tiler: &mut Tiler<'_>,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        depth: usize,
    ) -> Option<Vec<Value>> {
        let kernel = (depth == self.depth).then_some(tiler.kernel)?;
        let mut copy = |region: &Region, margins| {
            let mut yields = point(tiler, out, from, region, extents, margins);
            if let Sink::Scatter(targets) = &nest.sink {
                tiler.aim(out, targets, &mut yields);
            }
            out.close(yields)
        };
        let (edges, margins) =
            ((!self.is_flat).then_some([0; 2]), Lines::margins(kernel, self.depth));
        let body = copy(&nest.body, edges);
        let has_tile = !self.is_flat && self.steps == 0 && margins != [0; 2];
        let tile = has_tile.then(|| Tile { width: 1, body: copy(&nest.body, Some(margins)) });
        let sink = match &nest.sink {
            Sink::Scan { sweep, .. } => Sink::Scan { sweep: copy(sweep, edges), tile: None },
            Sink::Segment(offsets) => tiler.segments(out, from, offsets, extents),
            other => other.clone(),
        };
        let operator = from.whole(out, tiler, &nest.operator, |_, _, _| {});
        Some(out.nest(Loop { body, operator, sink, tile, ..Loop::default() }))
    }

    /// A choice between two small `i64`s, made in 32 bits so that a vector holds twice as many.
    fn value(&self, out: &mut Builder, def: &Def) -> Option<Value> {
        ((def.op, def.ty) == (Op::Select, Type::I64)).then_some(())?;
        let fits = |&arg: &Value| match &out.values()[arg] {
            Def { op: Op::Const(bits), .. } => i32::try_from(*bits as i64).is_ok(),
            Def { op: Op::Cast, args, .. } => out.values()[args[0]].ty == Type::I32,
            _ => false,
        };
        def.args[1..].iter().all(fits).then_some(())?;
        let [a, b] = [1, 2].map(|k| out.cast(def.args[k], Type::I32));
        let narrow = out.select(def.args[0], a, b);
        Some(out.cast(narrow, Type::I64))
    }

    /// Vector units convert only narrow integers to floats. A test of a position stays as it is, so
    /// that the skeleton can see where its outcome changes.
    fn narrows(&self, def: &Def, has_data: bool) -> bool {
        self.is_narrow && (def.op == Op::Cast || def.ty == Type::Bool && has_data)
    }

    fn steps(&self) -> Option<Run> {
        (self.steps > 0).then(|| Run::adjacent(self.steps))
    }
}

/// Opens a copy of `region` for a point that lies within some margins, or anywhere in a flat
/// loop. Gives its yields.
fn point(
    tiler: &mut Tiler<'_>,
    out: &mut Builder,
    from: &mut Copier<'_>,
    region: &Region,
    extents: &[Value],
    margins: Option<[u64; 2]>,
) -> Vec<Value> {
    let extra = region.params[extents.len()..].iter().map(|&param| from.source()[param].ty);
    let extra: Vec<Type> = [tiler.tiling.index].into_iter().chain(extra).collect();
    let params = tiler.open(out, extents, &extra);
    let mut args = match (margins, extents.split_last()) {
        (Some([before, after]), Some((&last, rest))) => {
            let range = Some((last, before as i64, 1 + after as i64));
            let column = tiler.widen(out, params[0], Some(Start { multiple: 1, range }));
            [tiler.index_at(out, params[1], 0, rest), vec![column]].concat()
        }
        _ => tiler.index_at(out, params[0], 0, extents),
    };
    args.extend(&params[2..]);
    tiler.abreast(out, from, region, vec![args]).concat()
}
