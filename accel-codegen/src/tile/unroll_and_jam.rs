//! Unroll-and-jam: runs the inner loops of all the points of a tile together.
//!
//! These are the loops that one thread runs sequentially. Jamming the copies into one loop lets CSE
//! share the values that they all read. A loop with a known, short trip count is unrolled fully
//! instead.

use accel_ir::builder::{Builder, Copier};
use accel_ir::{Binary, Loop, Region, Sink, Stmt, Type, Value};

use super::{ThreadMapping, Tiler, fields};

impl Tiler<'_> {
    /// Copies `region` once for each list in `args`, and returns what each copy yields. The copies
    /// of an inner loop are jammed into one loop, so that they share its reads.
    pub fn unroll_and_jam(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        region: &Region,
        args: Vec<Vec<Value>>,
    ) -> Vec<Vec<Value>> {
        if args.len() > 1 && self.custom.is_none() && self.kernel.layout().lockstep.is_some() {
            return self.in_lockstep(out, from, region, &args);
        }
        if region.first_loop().is_none() {
            return args.iter().map(|args| from.region(out, self, region, args)).collect();
        }
        let mut copies = vec![from.clone(); args.len()];
        copies.iter_mut().zip(&args).for_each(|(copy, args)| copy.bind(&region.params, args));
        for stmts in region.stmts.split_inclusive(|stmt| matches!(stmt, Stmt::Loop(_))) {
            let (plain, nest) = match stmts {
                [plain @ .., Stmt::Loop(nest)] => (plain, Some(nest)),
                _ => (stmts, None),
            };
            copies.iter_mut().for_each(|copy| copy.stmts(out, self, plain));
            let Some(nest) = nest else { continue };
            let extents: Vec<Value> = copies[0].translate(out, self, &nest.extents);
            let length = if let [extent] = extents[..] { out.as_const(extent) } else { None };
            let results = match (self.tiling.mapping, length) {
                (ThreadMapping::Columns { steps, .. }, _) => {
                    self.columns(out, &mut copies, nest, steps)
                }
                _ if let Some(steps) = self.custom.and_then(|custom| custom.steps()) => {
                    self.columns(out, &mut copies, nest, steps)
                }
                (_, None) => self.sequential_fold(out, &mut copies, nest),
                (_, Some(length)) => copies
                    .iter_mut()
                    .flat_map(|copy| self.unrolled(out, copy, nest, length))
                    .collect(),
            };
            for (k, copy) in copies.iter_mut().enumerate() {
                copy.bind(&nest.results, &results[k * nest.results.len()..]);
            }
        }
        copies.iter_mut().map(|copy| copy.translate(out, self, &region.yields)).collect()
    }

    /// Applies the loop's operator once for each of `copies`. `first`, `second` and the result hold
    /// the fields of each copy in turn.
    pub(super) fn combine(
        &mut self,
        out: &mut Builder,
        copies: &mut [Copier<'_>],
        nest: &Loop,
        first: &[Value],
        second: &[Value],
    ) -> Vec<Value> {
        let (count, mut combined) = (nest.results.len(), Vec::new());
        for (k, from) in copies.iter_mut().enumerate() {
            let args = [first, second].map(|all| &all[k * count..][..count]).concat();
            combined.extend(from.region(out, self, &nest.operator, &args));
        }
        combined
    }

    /// Fully unrolls a fold or a scan of a known length.
    fn unrolled(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        length: u64,
    ) -> Vec<Value> {
        let steps: Vec<Value> = (0..length).map(|k| out.constant(Type::I64, k)).collect();
        let args = steps.iter().map(|&at| vec![at]).collect();
        let points = self.unroll_and_jam(out, from, &nest.body, args);
        let mut exclusive = out.zeros(&fields(from, nest));
        let Sink::Scan { sweep, .. } = &nest.sink else {
            return if length == 0 { exclusive } else { self.tree(out, from, nest, points) };
        };
        for (k, point) in points.iter().enumerate() {
            let (element, carried) = point.split_at(exclusive.len());
            let inclusive = match k {
                0 => element.to_vec(),
                _ => from.region(out, self, &nest.operator, &[&exclusive, element].concat()),
            };
            from.region(
                out,
                self,
                sweep,
                &[&[steps[k]], &inclusive[..], &exclusive, carried].concat(),
            );
            exclusive = inclusive;
        }
        exclusive
    }

    /// Builds one sequential loop that folds for all `copies`, for any length.
    fn sequential_fold(
        &mut self,
        out: &mut Builder,
        copies: &mut [Copier<'_>],
        nest: &Loop,
    ) -> Vec<Value> {
        let ty = self.tiling.index;
        let length: Vec<Value> = copies[0].translate(out, self, &nest.extents);
        let (end, zero, one) = (out.cast(length[0], ty), out.constant(ty, 0), out.constant(ty, 1));
        let elements = |this: &mut Self, out: &mut Builder, copies: &mut [Copier<'_>], at| {
            let at = [this.widen(out, at, None)];
            Vec::from_iter(
                copies.iter_mut().flat_map(|from| from.region(out, this, &nest.body, &at)),
            )
        };
        let has_points = out.binary(Binary::Lt, zero, end);
        out.if_else(has_points, |out, which| {
            if which == 1 {
                return out.zeros(&fields(&copies[0], nest).repeat(copies.len()));
            }
            let first = [vec![one], elements(self, out, copies, zero)].concat();
            let last = out.while_loop(first, true, |out, which, state| {
                if which == 0 {
                    return vec![out.binary(Binary::Lt, state[0], end)];
                }
                let next = elements(self, out, copies, state[0]);
                [vec![out.offset(state[0], 1)], self.combine(out, copies, nest, &state[1..], &next)]
                    .concat()
            });
            last[1..].to_vec()
        })
    }
}
