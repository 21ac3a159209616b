//! Finds how far along the first axis the parts of a joint pass reach into each other's results.

use accel_ir::{ArrayId, Binary, Op, SizeId, Stmt, Value, Values};
use rustc_hash::FxHashMap;

use super::{Fusion, Kernel, Operand, Purpose};

/// No read reaches further than this.
const MAX_REACH: i64 = 64;
/// More than the parts of a position in an array of the highest rank.
const MAX_TERMS: usize = 64;

/// For each part, how many rows before and after a range of the first axis it must compute too, so
/// that the joint pass's results are right within that range. Nothing else of the columns that pass
/// between the parts is then touched. This is `None` unless that is certain.
pub(super) fn halos(fusion: &Kernel) -> Option<Vec<[u64; 2]>> {
    matches!(fusion.fusion, Some(Fusion::Rows | Fusion::Stencils)).then_some(())?;
    let extent = *fusion.outer.first()?;
    let is_fused_result = |array| fusion.writes.iter().any(|write| write.array == array);
    let is_made =
        |array| fusion.unfused.iter().flat_map(|part| &part.writes).any(|w| w.array == array);
    let (mut needs, mut halos) = (FxHashMap::<ArrayId, [u64; 2]>::default(), Vec::new());
    for part in fusion.unfused.iter().rev() {
        let is_own = |operand: &Operand| match is_made(operand.array) {
            true => operand.shape.first() == Some(&extent) && operand.default.is_none(),
            false => fusion.reads.contains(operand),
        };
        let is_simple = matches!(part.purpose, Purpose::Map | Purpose::Fold)
            && part.outer.first() == Some(&extent)
            && part.operands().all(is_own)
            && part.checks.iter().all(|check| fusion.checks.contains(check));
        let needed = part.writes.iter().filter_map(|write| needs.get(&write.array));
        let halo = needed.fold([0; 2], |all, own| hull(all, *own));
        // Two ranges must not both write a row of a result.
        let is_apart =
            halo == [0; 2] || !part.writes.iter().any(|write| is_fused_result(write.array));
        (is_simple && is_apart).then_some(())?;

        let (values, axis) = (&part.code.values, part.code.body.first_loop()?.body.params[0]);
        let mut is_known = true;
        part.code.body.each_stmt(&mut |stmt, _| match stmt {
            Stmt::Store(store) => is_known &= store.index[0] == axis,
            Stmt::Let(value)
                if let Op::Read(array) = values[*value].op
                    && is_made(array) =>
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
    (fusion.fusion == Some(Fusion::Rows) || reads_in_one_place(fusion)).then_some(halos)
}

/// Whether the parts read each input only near their own row, or else just once and without a seam. If
/// the pass is split, they get a single window on it.
fn reads_in_one_place(fusion: &Kernel) -> bool {
    let mut seen = FxHashMap::<ArrayId, (usize, bool)>::default();
    for part in &fusion.unfused {
        let Some(outer) = part.code.body.first_loop() else { continue };
        let axes = Vec::from_iter(outer.body.params.iter().copied().zip(part.outer.clone()));
        let values = &part.code.values;
        part.code.body.each_stmt(&mut |stmt, _| {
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

/// Whether an index stays near the first of these axes, or is a position in row-major order whose
/// parts each stay near theirs, as a `reshape` gives.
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

/// Bounds on `index - axis`, which hold zero between them.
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
            // Neither moves an index further from a row than it was.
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
