//! This module computes the halos that overlapped tiling needs: how far along the first axis each
//! stage of a fused kernel reads into the results of earlier stages. The stages are the kernels of
//! its unfused fallback.

use accel_ir::{ArrayId, Binary, Op, SizeId, Stmt, Value, Values};
use rustc_hash::FxHashMap;

use super::{Kernel, Operand, Purpose};

/// The largest constant offset that the analysis accepts in an index.
const MAX_REACH: i64 = 64;
/// Bounds the walk over a linearised index. An array of the highest rank needs fewer terms.
const MAX_TERMS: usize = 64;

/// For each stage, how many extra rows it must compute before and after a range of the first axis,
/// so that the fused kernel's results are right within that range. No other rows of the
/// intermediate columns are then touched. Returns `None` unless that can be proved.
pub(super) fn halos(fused: &Kernel) -> Option<Vec<[u64; 2]>> {
    fused.has_tiles().then_some(())?;
    let extent = *fused.outer.first()?;
    let is_fused_result = |array| fused.writes.iter().any(|write| write.array == array);
    let is_produced =
        |array| fused.unfused.iter().flat_map(|stage| &stage.writes).any(|w| w.array == array);
    let (mut needs, mut halos) = (FxHashMap::<ArrayId, [u64; 2]>::default(), Vec::new());
    for stage in fused.unfused.iter().rev() {
        let is_own = |operand: &Operand| match is_produced(operand.array) {
            true => operand.shape.first() == Some(&extent) && operand.default.is_none(),
            false => fused.reads.contains(operand),
        };
        let is_simple = matches!(stage.purpose, Purpose::Map | Purpose::Fold)
            && stage.outer.first() == Some(&extent)
            && stage.operands().all(is_own)
            && stage.checks.iter().all(|check| fused.checks.contains(check));
        let needed = stage.writes.iter().filter_map(|write| needs.get(&write.array));
        let halo = needed.fold([0; 2], |all, own| hull(all, *own));
        // The tiles overlap in their halos, and two tiles must not both write a row of a result.
        let is_disjoint =
            halo == [0; 2] || !stage.writes.iter().any(|write| is_fused_result(write.array));
        (is_simple && is_disjoint).then_some(())?;

        let (values, axis) = (&stage.code.values, stage.code.body.first_loop()?.body.params[0]);
        let mut is_known = true;
        stage.code.body.each_stmt(&mut |stmt, _| match stmt {
            Stmt::Store(store) => is_known &= store.index[0] == axis,
            Stmt::Let(value)
                if let Op::Read(array) = values[*value].op
                    && is_produced(array) =>
            {
                let found = reach(values, values[*value].args[0], axis, extent);
                is_known &= found.is_some();
                let [low, high] = found.unwrap_or_default();
                let need = needs.entry(array).or_default();
                *need = hull(*need, [halo[0] + low.unsigned_abs(), halo[1] + high.unsigned_abs()]);
            }
            _ => {}
        });
        is_known.then(|| halos.push(halo))?;
    }
    halos.reverse();
    (fused.holds_slices() || reads_in_one_place(fused)).then_some(halos)
}

/// Whether the stages read each input only near their own row, or else just once and at an index
/// without a jump. This matters because a partitioned kernel gets a single window on each input.
fn reads_in_one_place(fused: &Kernel) -> bool {
    let mut seen = FxHashMap::<ArrayId, (usize, bool)>::default();
    for stage in &fused.unfused {
        let Some(outer) = stage.code.body.first_loop() else { continue };
        let axes = Vec::from_iter(outer.body.params.iter().copied().zip(stage.outer.clone()));
        let values = &stage.code.values;
        stage.code.body.each_stmt(&mut |stmt, _| {
            if let Stmt::Let(value) = stmt
                && let Op::Read(array) = values[*value].op
                && let Some(&index) = values[*value].args.first()
            {
                let (places, has_far) = seen.entry(array).or_default();
                let has_seam = matches!(values[index].op, Op::Select | Op::Binary(Binary::Wrap));
                *places += 1 + usize::from(has_seam);
                *has_far |= !is_near(values, index, &axes);
            }
        });
    }
    seen.into_values().all(|(places, has_far)| places == 1 || !has_far)
}

/// Whether an index stays near the first of `axes`, or is a row-major position whose coordinates
/// each stay near their axes, as after a `reshape`.
fn is_near(values: &Values, index: Value, axes: &[(Value, SizeId)]) -> bool {
    let is_on =
        |index, &(axis, extent): &(Value, SizeId)| reach(values, index, axis, extent).is_some();
    let (mut terms, mut has_first) = (vec![(index, false)], false);
    for _ in 0..MAX_TERMS {
        let Some((term, is_factor)) = terms.pop() else { return has_first };
        match (axes.iter().position(|axis| is_on(term, axis)), values[term].op) {
            (Some(axis), _) => has_first |= axis == 0,
            (_, Op::Binary(op @ (Binary::Add | Binary::Mul))) => {
                terms.extend(values[term].args.iter().map(|&arg| (arg, op == Binary::Mul)));
            }
            (_, Op::Size(_)) if is_factor => {}
            _ => return false,
        }
    }
    false
}

fn hull(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [a[0].max(b[0]), a[1].max(b[1])]
}

/// A lower and an upper bound on `index - axis`. The range between them includes zero.
fn reach(values: &Values, mut index: Value, axis: Value, extent: SizeId) -> Option<[i64; 2]> {
    let ([mut low, mut high], mut is_mirrored) = ([0, 0], false);
    while index != axis {
        let def = &values[index];
        match (def.op, values[*def.args.get(1)?].op) {
            (Op::Binary(Binary::Add), Op::Const(bits))
                if (-MAX_REACH..=MAX_REACH).contains(&(bits as i64)) =>
            {
                [low, high] = [low + (bits as i64).min(0), high + (bits as i64).max(0)];
            }
            // Neither clamping nor mirroring moves an index further from the point's row than it
            // was.
            (Op::Binary(op @ (Binary::Clamp | Binary::Mirror)), Op::Size(size))
                if size == extent =>
            {
                is_mirrored |= op == Binary::Mirror;
            }
            _ => return None,
        }
        index = def.args[0];
    }
    Some(if is_mirrored { [low - high, high - low] } else { [low, high] })
}
