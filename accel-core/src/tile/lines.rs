//! Loops whose points are taken one at a time along their last axis. All that depends on the other
//! axes is then the same throughout a line, and a compiler can vectorise the rest.

use super::index::Start;
use super::{Cover, Tiler};
use crate::ir::{Def, Loop, Op, Region, Sink, Tile, Type, Value};
use crate::plan::Pass;
use crate::simplify::{Builder, Copier};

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
    pub fn margins(pass: &Pass, depth: usize) -> [u64; 2] {
        let (own, before) = match &pass.inner {
            Some(inner) if depth == 1 => (inner, pass.outer.len()),
            _ => (&pass.outer, 0),
        };
        own.len().checked_sub(1).map_or([0; 2], |last| pass.layout().margins[before + last])
    }
}

impl Tiler<'_> {
    pub(super) fn lines(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        lines: Lines,
    ) -> Vec<Value> {
        let pass = self.pass;
        let mut copy = |region: &Region, margins| {
            let mut yields = self.point(out, from, region, extents, margins);
            if let Sink::Scatter(targets) = &nest.sink {
                self.aim(out, targets, &mut yields);
            }
            out.close(yields)
        };
        let (edges, margins) =
            ((!lines.is_flat).then_some([0; 2]), Lines::margins(pass, lines.depth));
        let body = copy(&nest.body, edges);
        let has_tile = !lines.is_flat && lines.steps == 0 && margins != [0; 2];
        let tile = has_tile.then(|| Tile { width: 1, body: copy(&nest.body, Some(margins)) });
        let sink = match &nest.sink {
            Sink::Scan { sweep, .. } => Sink::Scan { sweep: copy(sweep, edges), tile: None },
            Sink::Segment(offsets) => self.segments(out, from, offsets, extents),
            other => other.clone(),
        };
        let operator = from.whole(out, self, &nest.operator, |_, _, _| {});
        out.nest(Loop { body, operator, sink, tile, ..Loop::default() })
    }

    /// A choice between two small `i64`s, made in 32 bits so that a vector holds twice as many.
    pub(super) fn narrow_choice(&mut self, out: &mut Builder, def: &Def) -> Option<Value> {
        (matches!(self.tiling.cover, Cover::Lines(_))
            && (def.op, def.ty) == (Op::Select, Type::I64))
            .then_some(())?;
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

    /// Opens a copy of `region` for a point that lies within some margins, or anywhere in a flat
    /// loop. Gives its yields.
    fn point(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        region: &Region,
        extents: &[Value],
        margins: Option<[u64; 2]>,
    ) -> Vec<Value> {
        let extra = region.params[extents.len()..].iter().map(|&param| from.source()[param].ty);
        let extra: Vec<Type> = [self.tiling.index].into_iter().chain(extra).collect();
        let params = self.open(out, extents, &extra);
        let mut args = match (margins, extents.split_last()) {
            (Some([before, after]), Some((&last, rest))) => {
                let range = Some((last, before as i64, 1 + after as i64));
                let column = self.widen(out, params[0], Some(Start { multiple: 1, range }));
                [self.index_at(out, params[1], 0, rest), vec![column]].concat()
            }
            _ => self.index_at(out, params[0], 0, extents),
        };
        args.extend(&params[2..]);
        self.abreast(out, from, region, vec![args]).concat()
    }
}
