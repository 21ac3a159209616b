//! Tiles loops whose tiles are [`Run`]s of evenly spaced positions, either along one loop or across
//! the rows of a column reduction.
//!
//! A tiled loop keeps a body for one point beside its unrolled tile, so that a skeleton can handle
//! the remainder.

use accel_ir::builder::{Builder, Copier, Runs};
use accel_ir::{ArrayId, Loop, Region, Sink, Tile, Type, Value};
use accel_opt::kernel::exposes_nans;

use super::{Run, ThreadMapping, Tiler, fields};

impl Tiler<'_> {
    /// Opens a region that takes a position, and then values of the types `extra`.
    pub fn open(&self, out: &mut Builder, extents: &[Value], extra: &[Type]) -> Vec<Value> {
        let runs = if extents.is_empty() { Runs::AtMostOnce } else { Runs::Repeatedly };
        out.open(runs, &[&[self.tiling.index], extra].concat())
    }

    /// Builds an outer loop whose body computes `count` adjacent rows, starting at a position.
    pub(super) fn rows(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        count: usize,
    ) -> Vec<Value> {
        let first = self.open(out, extents, &[])[0];
        let rows =
            self.indices(out, first, Run { in_row: count > 1, ..Run::adjacent(count) }, extents);
        match self.tiling.mapping {
            ThreadMapping::Columns { .. } => _ = self.unroll_and_jam(out, from, &nest.body, rows),
            _ => _ = from.region(out, self, &nest.body, &rows[0]),
        }
        let body = out.close(Vec::new());
        out.nest(Loop { body, ..Loop::default() })
    }

    /// Builds the loop that [`ThreadMapping::Run`] names, with its body and its tile.
    pub(super) fn run(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        run: Run,
    ) -> Vec<Value> {
        let point = Run::adjacent(1);
        let tiled = Some(run).filter(|run| run.width > 1 && !extents.is_empty());
        let body = self.body(out, from, nest, extents, point);
        let tile = tiled.map(|run| self.body(out, from, nest, extents, run));
        let operator = from.whole(out, self, &nest.operator, |_, _, _| {});
        let sink = match &nest.sink {
            Sink::Scan { sweep, .. } => {
                let mut unroll = |run| {
                    self.unroll(out, from, sweep, extents, run);
                    out.close(Vec::new())
                };
                Sink::Scan {
                    sweep: unroll(point),
                    tile: tiled.filter(|run| run.stride == 1).map(unroll),
                }
            }
            Sink::Segment(offsets) => self.segments(out, from, offsets, extents),
            Sink::Sort { window, finish, .. } => self.sorted(out, from, *window, finish, extents),
            other => other.clone(),
        };
        let tile = tile.map(|body| Tile { width: run.width, body });
        out.nest(Loop { body, operator, sink, tile, ..Loop::default() })
    }

    /// Builds the sink of a loop over segments, with the segments' offsets converted to the index
    /// type.
    pub fn segments(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        offsets: &Region,
        extents: &[Value],
    ) -> Sink {
        let k = self.open(out, extents, &[])[0];
        let k = self.widen(out, k, None);
        let offset = from.region(out, self, offsets, &[k])[0];
        let offset = out.cast(offset, self.tiling.index);
        Sink::Segment(out.close(vec![offset]))
    }

    /// Builds the sink of a loop that sorts, whose `finish` takes a position of the index type.
    pub fn sorted(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        window: Option<[Value; 2]>,
        finish: &Region,
        extents: &[Value],
    ) -> Sink {
        let window = window.map(|ends| ends.map(|end| from.translate_one(out, self, end)));
        self.unroll(out, from, finish, extents, Run::adjacent(1));
        Sink::Sort { window, radix_key: None, finish: out.close(Vec::new()) }
    }

    /// Replaces the target index in what a point of a scatter yields by its linear offset.
    pub fn linearise_target(
        &mut self,
        out: &mut Builder,
        targets: &[ArrayId],
        entry: &mut Vec<Value>,
    ) {
        let index = 1..entry.len() - targets.len();
        let offset = self.offset(out, targets[0], &entry[index.clone()]);
        entry.splice(index, offset);
    }

    /// Builds a region that takes a position and computes the run that starts there.
    fn body(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        run: Run,
    ) -> Region {
        if nest.sink == Sink::Fold {
            let first = self.open(out, extents, &[])[0];
            let exposes_nans = exposes_nans(nest, from.source());
            let total = self.sum_of_run(out, first, run, exposes_nans, |this, out, first, run| {
                let indices = this.indices(out, first, run, extents);
                let points = this.unroll_and_jam(out, from, &nest.body, indices);
                this.tree(out, from, nest, points)
            });
            return out.close(total);
        }
        let mut points = self.unroll(out, from, &nest.body, extents, run);
        if let Sink::Scatter(targets) = &nest.sink {
            points.iter_mut().for_each(|entry| self.linearise_target(out, targets, entry));
        }
        out.close(points.concat())
    }

    /// Opens a region that holds a copy of `region` for each point of a run, and returns the yields
    /// of the copies. The new region takes the first position and then, for each point in turn, the
    /// parameters of `region` that follow its index.
    fn unroll(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        region: &Region,
        extents: &[Value],
        run: Run,
    ) -> Vec<Vec<Value>> {
        let extra: Vec<Type> =
            region.params[extents.len()..].iter().map(|&p| from.source()[p].ty).collect();
        let params = self.open(out, extents, &extra.repeat(run.width));
        let mut points = self.indices(out, params[0], run, extents);
        for (step, args) in points.iter_mut().enumerate() {
            args.extend(&params[1 + step * extra.len()..][..extra.len()]);
        }
        self.unroll_and_jam(out, from, region, points)
    }

    /// Builds one loop that folds for all `copies` of an outer body. Returns the results of each
    /// copy in turn. A scan must have one copy, and a run of one step.
    pub(super) fn columns(
        &mut self,
        out: &mut Builder,
        copies: &mut [Copier<'_>],
        nest: &Loop,
        steps: Run,
    ) -> Vec<Value> {
        let extents: Vec<Value> = copies[0].translate(out, self, &nest.extents);
        let exposes_nans = exposes_nans(nest, copies[0].source());
        let mut body = |run: Run| {
            let first = self.open(out, &extents, &[])[0];
            let folds = self.sum_of_run(out, first, run, exposes_nans, |this, out, first, run| {
                let (indices, mut folds) = (this.indices(out, first, run, &extents), Vec::new());
                for from in copies.iter_mut() {
                    let points =
                        indices.iter().map(|at| from.region(out, this, &nest.body, at)).collect();
                    folds.extend(this.tree(out, from, nest, points));
                }
                folds
            });
            out.close(folds)
        };
        let tile = (steps.width > 1).then(|| Tile { width: steps.width, body: body(steps) });
        let body = body(Run::adjacent(1));
        let both = out.open(Runs::Repeatedly, &fields(&copies[0], nest).repeat(2 * copies.len()));
        let (first, second) = both.split_at(both.len() / 2);
        let combined = self.combine(out, copies, nest, first, second);
        let operator = out.close(combined);
        let mut sink = Sink::Fold;
        if let Sink::Scan { sweep, .. } = &nest.sink {
            self.unroll(out, &mut copies[0], sweep, &extents, steps);
            sink = Sink::Scan { sweep: out.close(Vec::new()), tile: None };
        }
        out.nest(Loop { body, operator, sink, tile, ..Loop::default() })
    }
}
