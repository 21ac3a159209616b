//! The CPU's thread mapping, which splits an index into a *line* and a position along the last
//! axis.
//!
//! Everything that depends only on the other axes is then invariant within a line, and the C
//! compiler can vectorise the rest. A tiny last axis, such as the channels of a pixel, is unrolled
//! within each lane, and the lines then run along the axis before it.

use accel_codegen::tile::{CustomMapping, Run, Start, Tiler};
use accel_ir::builder::{Builder, Copier};
use accel_ir::{Binary, Def, Loop, Op, Region, Sink, Tile, Type, Value};
use accel_opt::kernel::Kernel;

/// Maps the loop at `depth`. The loop's regions take an index along its last axis, then the line's
/// position among the other axes, then their remaining parameters. Its tile, if it has one, is the
/// body for one point that is clear of the [margins](LineMapping::margins). An enclosing loop takes
/// a flat position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LineMapping {
    /// The nesting depth of the mapped loop.
    pub depth: usize,
    /// Whether the whole loop is flattened into one line.
    pub is_flat: bool,
    /// If this is not zero, an inner loop is kept and gets a tile that is unrolled by this many
    /// steps.
    pub steps: usize,
    /// The extent of the last axis, if each lane takes all of it. Positions then leave it out.
    pub channels: Option<u32>,
    /// How many earlier axes are [merged](accel_opt::kernel::Layout::merged_axes) into each line.
    pub merged: usize,
    /// Whether the tile is also clear of the borders along the earlier axes. Lines near those then
    /// run point by point, but long code has no conditions left to vectorise.
    pub skips_border_lines: bool,
    /// Whether positions would fit in 32 bits, whatever their type.
    pub is_narrow: bool,
}

impl LineMapping {
    /// The number of points that meet a boundary at each end of the last axis of the loop at
    /// `depth`, or of the axis before it if the last one `has_channels`.
    pub fn borders(kernel: &Kernel, depth: usize, has_channels: bool) -> [u64; 2] {
        let (own, before) = match &kernel.inner {
            Some(inner) if depth == 1 => (inner, kernel.outer.len()),
            _ => (&kernel.outer, 0),
        };
        let last = own.len().checked_sub(1 + usize::from(has_channels));
        last.map_or([0; 2], |last| kernel.layout().borders[before + last])
    }

    /// The number of points that meet a boundary at each end of a line.
    pub fn line_borders(&self, kernel: &Kernel) -> [u64; 2] {
        LineMapping::borders(kernel, self.depth, self.channels.is_some())
    }
}

impl CustomMapping for LineMapping {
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
        let mut copy = |region: &Region, borders| {
            let mut yields = point(tiler, out, from, region, extents, borders, self);
            if let Sink::Scatter(targets) = &nest.sink {
                tiler.linearise_target(out, targets, &mut yields);
            }
            out.close(yields)
        };
        let (edges, borders) = ((!self.is_flat).then_some([0; 2]), self.line_borders(kernel));
        let body = copy(&nest.body, edges);
        let has_tile = !self.is_flat && self.steps == 0 && borders != [0; 2];
        let tile = has_tile.then(|| Tile { width: 1, body: copy(&nest.body, Some(borders)) });
        let sink = match &nest.sink {
            Sink::Scan { sweep, .. } => Sink::Scan { sweep: copy(sweep, edges), tile: None },
            Sink::Segment(offsets) => tiler.segments(out, from, offsets, extents),
            Sink::Sort { window, finish, .. } => tiler.sorted(out, from, *window, finish, extents),
            other => other.clone(),
        };
        let operator = from.whole(out, tiler, &nest.operator, |_, _, _| {});
        Some(out.nest(Loop { body, operator, sink, tile, ..Loop::default() }))
    }

    /// Narrows a select between two small `i64`s to 32 bits, so that a vector holds twice as many.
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

    /// Vector units convert only 32-bit integers to floats. A comparison of the position is not
    /// narrowed, so that the skeleton can still split batches where its outcome changes.
    fn narrows(&self, def: &Def, has_data: bool) -> bool {
        self.is_narrow && (def.op == Op::Cast || def.ty == Type::Bool && has_data)
    }

    fn steps(&self) -> Option<Run> {
        (self.steps > 0).then(|| Run::adjacent(self.steps))
    }
}

/// The index of the line at `position` among `extents`, which is known to be clear of the borders.
fn interior_line(
    tiler: &mut Tiler<'_>,
    out: &mut Builder,
    mut position: Value,
    extents: &[Value],
) -> Vec<Value> {
    let mut index = Vec::new();
    for (axis, &extent) in extents.iter().enumerate().rev() {
        let ([before, after], mut at) = (tiler.kernel.layout().borders[axis], position);
        if axis > 0 {
            let divisor = out.cast(extent, tiler.tiling.index);
            [at, position] = [Binary::Rem, Binary::Div].map(|op| out.binary(op, at, divisor));
        }
        let range = Some((extent, before as i64, 1 + after as i64));
        index.insert(0, tiler.widen(out, at, Some(Start { multiple: 1, range })));
    }
    index
}

/// Opens a copy of `region` for a point that is clear of `borders`, or for any point of a flat loop
/// if there are none. With `channels`, it is unrolled over the last axis. Returns the copy's
/// yields.
fn point(
    tiler: &mut Tiler<'_>,
    out: &mut Builder,
    from: &mut Copier<'_>,
    region: &Region,
    extents: &[Value],
    borders: Option<[u64; 2]>,
    &LineMapping { channels, merged, skips_border_lines, .. }: &LineMapping,
) -> Vec<Value> {
    let extra = region.params[extents.len()..].iter().map(|&param| from.source()[param].ty);
    let extra: Vec<Type> = [tiler.tiling.index].into_iter().chain(extra).collect();
    let params = tiler.open(out, extents, &extra);
    let extents = &extents[..extents.len() - usize::from(channels.is_some())];
    let mut args = match (borders, extents.split_last()) {
        (Some(_), _) if merged > 0 => {
            let (rest, line) = extents.split_at(extents.len() - 1 - merged);
            [tiler.index_at(out, params[1], 0, rest), tiler.index_at(out, params[0], 0, line)]
                .concat()
        }
        (Some([before, after]), Some((&last, rest))) => {
            let range = Some((last, before as i64, 1 + after as i64));
            let column = tiler.widen(out, params[0], Some(Start { multiple: 1, range }));
            let line = match skips_border_lines && [before, after] != [0; 2] {
                true => interior_line(tiler, out, params[1], rest),
                false => tiler.index_at(out, params[1], 0, rest),
            };
            [line, vec![column]].concat()
        }
        _ => tiler.index_at(out, params[0], 0, extents),
    };
    args.extend(&params[2..]);
    let with_channel = |k: u32| [&args[..], &[out.constant(Type::I64, k.into())]].concat();
    let points = match channels {
        Some(channels) => (0..channels).map(with_channel).collect(),
        None => vec![args],
    };
    tiler.unroll_and_jam(out, from, region, points).concat()
}
