//! Loops that one thread runs by itself, for all the points of its tile at once.

use accel_ir::builder::{Builder, Copier};
use accel_ir::{Binary, Loop, Region, Sink, Stmt, Type, Value};

use super::{ThreadMapping, Tiler, fields};

impl Tiler<'_> {
    /// Copies `region` for each of some lists of arguments, and gives what each copy yields. The
    /// copies go through any loop together, so that they share what it reads.
    pub fn abreast(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        region: &Region,
        args: Vec<Vec<Value>>,
    ) -> Vec<Vec<Value>> {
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
            let results = match (self.tiling.mapping, self.short) {
                (ThreadMapping::Columns { steps, .. }, _) => {
                    self.columns(out, &mut copies, nest, steps)
                }
                _ if let Some(steps) = self.custom.and_then(|custom| custom.steps()) => {
                    self.columns(out, &mut copies, nest, steps)
                }
                (_, None) => self.stepped(out, &mut copies, nest),
                (_, Some((_, length))) => copies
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

    /// Combines two elements for each of `copies`. The lists hold those of each in turn.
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

    /// A fold or a scan of a known length, as straight code.
    fn unrolled(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        length: u32,
    ) -> Vec<Value> {
        let steps: Vec<Value> = (0..length).map(|k| out.constant(Type::I64, k.into())).collect();
        let points: Vec<_> =
            steps.iter().map(|&at| from.region(out, self, &nest.body, &[at])).collect();
        let mut before = out.zeros(&fields(from, nest));
        let Sink::Scan { sweep, .. } = &nest.sink else {
            return if length == 0 { before } else { self.tree(out, from, nest, points) };
        };
        for (k, point) in points.iter().enumerate() {
            let (element, carried) = point.split_at(before.len());
            let through = match k {
                0 => element.to_vec(),
                _ => from.region(out, self, &nest.operator, &[&before, element].concat()),
            };
            from.region(out, self, sweep, &[&[steps[k]], &through[..], &before, carried].concat());
            before = through;
        }
        before
    }

    /// A fold of any length, as a sequential loop.
    fn stepped(&mut self, out: &mut Builder, copies: &mut [Copier<'_>], nest: &Loop) -> Vec<Value> {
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
        out.choose(has_points, |out, which| {
            if which == 1 {
                return out.zeros(&fields(&copies[0], nest).repeat(copies.len()));
            }
            let first = [vec![one], elements(self, out, copies, zero)].concat();
            let last = out.repeat(first, true, |out, which, state| {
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
