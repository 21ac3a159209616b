//! Software prefetching into L2 for single-pass scans and stream compaction.
//!
//! A block has no loads in flight during its look-back, which would leave memory idle. So each
//! block prefetches the input of a block that starts a little later. Only contiguous reads are
//! prefetched.

use std::collections::BTreeSet;

use accel_codegen::c::Printer;
use accel_ir::{Binary, Op, Region, Stmt, Value, Values};

use super::TiledKernel;

/// Prints the lambda `prefetch`, which a whole block calls with a range of positions of `body`.
/// Returns the bytes that it prefetches for each position.
fn lambda(printer: &mut Printer<'_>, tiled: TiledKernel<'_>, body: &Region) -> usize {
    let (values, variant) = (tiled.values, tiled.variant);
    let (mut steps, mut streams) = (BTreeSet::new(), Vec::new());
    for stmt in &body.stmts {
        if let Stmt::Let(value) = stmt
            && let (Op::Read(array), &[offset]) = (values[*value].op, &values[*value].args[..])
            && streams.iter().all(|&(known, _)| known != array)
            && let Some(sums) = invariant_additions(values, body, offset)
        {
            steps.extend(sums);
            streams.push((array, offset));
        }
    }
    printer.bind(body.params[0], "at");
    let (index, threads) = (variant.tiling.index, variant.threads);
    printer.text.open(format_args!("const auto prefetch = [&]({index} at, u32 count) {{"));
    printer.stmts(&Vec::from_iter(steps.into_iter().map(Stmt::Let)));
    for &(array, offset) in &streams {
        let address = printer.address(array, Some(offset));
        printer.text.line(format_args!("prefetch_l2<{threads}>({address}, count);"));
    }
    printer.text.close("};");
    let is_streamed = |array| streams.iter().any(|&(known, _)| known == array);
    let columns = tiled.kernel.operands().filter(|operand| is_streamed(operand.array));
    columns.map(|operand| operand.ty.bytes()).sum()
}

/// If `offset` is the point's position plus loop-invariant terms, returns the additions that
/// compute it.
fn invariant_additions(values: &Values, body: &Region, mut offset: Value) -> Option<Vec<Value>> {
    let is_own = |value: &Value| {
        body.params.contains(value) || body.stmts.iter().any(|stmt| stmt.results().contains(value))
    };
    let is_invariant =
        |value: Value| matches!(values[value].op, Op::Const(_) | Op::Size(_)) || !is_own(&value);
    let mut sums = Vec::new();
    while offset != body.params[0] {
        sums.push(offset);
        offset = match (values[offset].op, &values[offset].args[..]) {
            (Op::Binary(Binary::Add | Binary::Sub), &[a, b]) if is_invariant(b) => a,
            (Op::Binary(Binary::Add), &[a, b]) if is_invariant(a) => b,
            _ => return None,
        };
    }
    Some(sums)
}

/// Prints the prefetch for a later block, in a kernel whose blocks each take `span` points.
pub(super) fn for_later_block(
    printer: &mut Printer<'_>,
    tiled: TiledKernel<'_>,
    body: &Region,
    span: usize,
) {
    // A derived kernel runs in chunks, and has only part of its row in memory.
    if tiled.kernel.derivation > 0 {
        return;
    }
    let bytes = lambda(printer, tiled, body) * span;
    let (lead, index) =
        (tiled.tuning.prefetch_bytes.div_ceil(bytes.max(1)), tiled.variant.tiling.index);
    printer.text.open(format_args!("if (block + {lead} < blocks) {{"));
    printer
        .text
        .line(format_args!("const {index} later = begin + ({index})(block + {lead}) * {span};"));
    printer.text.line(format_args!("prefetch(later, count_before(later, end, {span}));"));
    printer.text.close("}");
}
