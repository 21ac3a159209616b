//! Scans a stage's elements across threads.
//!
//! Each thread scans a run of its own points. The lanes of a warp then exchange the totals of their
//! runs in a butterfly, which gives every lane both its prefix and the warp's total. A warp takes
//! its runs one after another, and the warps finally combine through shared memory. A scan along an
//! axis that is spread over several blocks is not supported.

use accel_ir::builder::Builder;
use accel_ir::{Binary, Type, Value};

use super::reduce::{Partial, Reduction, choose};
use super::unroll::Source;
use super::{WARP, uint};

/// The scan of one row.
pub(super) struct Scanned {
    /// The inclusive and the exclusive prefix of each of the thread's points. The exclusive prefix
    /// of the row's first point is arbitrary.
    pub prefixes: Vec<[Vec<Value>; 2]>,
    pub total: Vec<Value>,
}

/// The part of a row that one warp has, scanned by itself.
struct InWarp {
    /// The inclusive and the exclusive prefix of each point, in the order of the scan.
    prefixes: Vec<(Partial, Option<Partial>)>,
    total: Partial,
}

impl<S: Source> Reduction<'_, '_, '_, '_, S> {
    /// Scans each row, given the elements of the thread's points along the axis at `place`.
    pub fn scan(
        &mut self,
        out: &mut Builder,
        place: Option<usize>,
        is_reversed: bool,
        points: Vec<Vec<Partial>>,
    ) -> Vec<Scanned> {
        let bits = self.thread_bits(&[place]);
        let run = place.map_or(1, |place| self.unroller.lowering.schedule.tiles[place].run());
        let mut rows = Vec::new();
        for (row, mut points) in points.into_iter().enumerate() {
            if is_reversed {
                points.reverse();
            }
            rows.push(self.in_warp(
                out,
                row,
                points.chunks(run as usize),
                bits % WARP,
                is_reversed,
            ));
        }
        let totals = Vec::from_iter(rows.iter().map(|own| own.total.clone()));
        let shared = (bits >= WARP).then(|| self.share_among_warps(out, &totals));

        let mut scanned = Vec::new();
        for (row, InWarp { prefixes, mut total }) in rows.into_iter().enumerate() {
            let mut before = None;
            if let Some(shared) = &shared {
                let mut warps = self.of_warps(out, &total, &shared[row], bits);
                if is_reversed {
                    warps.reverse();
                }
                before = self.of_earlier_warps(out, row, &warps, bits, is_reversed);
                total = self.tree(out, row, warps.into_iter().map(|(_, own)| own).collect());
            }
            let mut complete = |(inclusive, exclusive): (Partial, Option<Partial>)| {
                let inclusive = self.after(out, row, before.as_ref(), &inclusive);
                let exclusive = exclusive.map(|own| self.after(out, row, before.as_ref(), &own));
                let exclusive = exclusive.or(before.clone()).unwrap_or(inclusive.clone());
                [inclusive.fields, exclusive.fields]
            };
            let mut prefixes = Vec::from_iter(prefixes.into_iter().map(&mut complete));
            if is_reversed {
                prefixes.reverse();
            }
            scanned.push(Scanned { prefixes, total: total.fields });
        }
        scanned
    }

    /// Combines `later` with what precedes it, if anything does.
    fn after(
        &mut self,
        out: &mut Builder,
        row: usize,
        earlier: Option<&Partial>,
        later: &Partial,
    ) -> Partial {
        earlier.map_or(later.clone(), |earlier| self.combine(out, row, earlier, later))
    }

    /// `partial` where `test` holds, and nothing elsewhere.
    fn only_if(&self, out: &mut Builder, test: Value, partial: &Partial) -> Partial {
        let is_live = match out.as_const(partial.is_live) {
            Some(1) => test,
            _ => {
                let (flag, zero) = (out.cast(partial.is_live, Type::U32), uint(out, 0));
                out.select(test, flag, zero)
            }
        };
        self.padded(out, Partial { fields: partial.fields.clone(), is_live })
    }

    /// Scans the runs of the lanes whose numbers differ only in `bits`.
    fn in_warp<'p>(
        &mut self,
        out: &mut Builder,
        row: usize,
        runs: impl Iterator<Item = &'p [Partial]>,
        bits: u32,
        is_reversed: bool,
    ) -> InWarp {
        let (mut prefixes, mut so_far) = (Vec::new(), None::<Partial>);
        for run in runs {
            let mut own = Vec::<Partial>::new();
            for point in run {
                let point = self.padded(out, point.clone());
                own.push(self.after(out, row, own.last(), &point));
            }
            let (lanes, total) =
                self.butterfly(out, row, own[run.len() - 1].clone(), bits, is_reversed);
            let lanes = lanes.map(|lanes| self.after(out, row, so_far.as_ref(), &lanes));
            let before = lanes.or(so_far.clone());
            let mut exclusive = before.clone();
            for point in &own {
                let inclusive = self.after(out, row, before.as_ref(), point);
                prefixes.push((inclusive.clone(), exclusive.replace(inclusive)));
            }
            so_far = Some(self.after(out, row, so_far.as_ref(), &total));
        }
        InWarp { prefixes, total: so_far.expect("a thread has a point") }
    }

    /// The fold of the earlier lanes, if there are several lanes, and the fold of all.
    fn butterfly(
        &mut self,
        out: &mut Builder,
        row: usize,
        mut total: Partial,
        bits: u32,
        is_reversed: bool,
    ) -> (Option<Partial>, Partial) {
        let (thread, mut before) = (self.unroller.lowering.threads.thread, None::<Partial>);
        for bit in (0..WARP.ilog2()).map(|k| 1 << k).filter(|bit| bits & bit != 0) {
            let other = self.of_other_lane(out, &total, bit);
            let [bit, zero] = [bit, 0].map(|number| uint(out, number));
            let masked = out.binary(Binary::And, thread, bit);
            let is_second =
                out.binary(if is_reversed { Binary::Eq } else { Binary::Ne }, masked, zero);
            let earlier = self.only_if(out, is_second, &other);
            before = Some(match before {
                Some(before) => self.combine(out, row, &earlier, &before),
                None => earlier,
            });
            let [first, second] = match self.commutes() {
                true => [total, other],
                false => {
                    [[&other, &total], [&total, &other]].map(|[a, b]| choose(out, is_second, a, b))
                }
            };
            total = self.combine(out, row, &first, &second);
        }
        (before, total)
    }

    /// The fold of those `warps` that precede this thread's. They are in the order of the scan,
    /// each with the number of its first thread.
    fn of_earlier_warps(
        &mut self,
        out: &mut Builder,
        row: usize,
        warps: &[(u32, Partial)],
        bits: u32,
        is_reversed: bool,
    ) -> Option<Partial> {
        let mask = uint(out, bits & !(WARP - 1));
        let own = out.binary(Binary::And, self.unroller.lowering.threads.thread, mask);
        let mut before = None;
        for (warp, total) in &warps[..warps.len() - 1] {
            let warp = uint(out, *warp);
            let [low, high] = if is_reversed { [own, warp] } else { [warp, own] };
            let precedes = out.binary(Binary::Lt, low, high);
            let earlier = self.only_if(out, precedes, total);
            before = Some(self.after(out, row, before.as_ref(), &earlier));
        }
        before
    }
}
