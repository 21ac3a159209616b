//! Tiled transpose through padded shared memory (`transpose.cuh`).
//!
//! Unlike the usual matrix transpose, it handles any permutation of any rank, fused with a map.
//! This skeleton prints the transposed reads as `read_item` and the rest of the map as `finish`,
//! and chooses where the padding goes.

use accel_codegen::c::Printer;
use accel_ir::Sink;
use accel_ir::text::commas;

use super::boxes::{axes, bind_index};
use super::lambda::{bind_fields, lambda, returning, structure};
use super::{Parameter, TiledKernel};

pub(super) fn print(
    printer: &mut Printer<'_>,
    TiledKernel { nest, variant, .. }: TiledKernel<'_>,
    logs: &[u8],
    order: &[u8],
) -> Option<Vec<Parameter>> {
    let Sink::Scan { sweep, .. } = &nest.sink else { return None };
    let (rank, threads) = (nest.body.params.len(), variant.threads);
    let parameters = axes(printer, variant.tiling.index, rank);
    structure(printer, "Item", &[], &nest.body.yields);
    bind_index(printer, &nest.body, rank);
    returning(printer, "read_item", "const Index& index", &nest.body, "Item");
    bind_index(printer, sweep, rank);
    bind_fields(printer, &sweep.params[rank..], "item");
    lambda(printer, "finish", "const Index& index, const Item& item", sweep, |_| {});

    // Where the bits of each axis start in the number of a point, for each of the two orders.
    let before = |order: &[u8], axis: usize| -> u8 {
        order
            .iter()
            .take_while(|&&other| usize::from(other) != axis)
            .map(|&other| logs[usize::from(other)])
            .sum()
    };
    let writing = Vec::from_iter((0..rank as u8).rev());
    let fields = |axis| {
        format!("AxisBits<{}, {}, {}>", logs[axis], before(order, axis), before(&writing, axis))
    };
    // Pad at the stride between lanes that read together, which would otherwise hit the same bank.
    let far = |&axis: &u8| {
        Some(before(&writing, axis.into()))
            .filter(|&start| start >= 5 && logs[usize::from(axis)] > 0)
    };
    let padded = order[..rank].iter().find_map(far).unwrap_or(5);
    printer.text.gap();
    let fields = commas((0..rank).map(fields));
    printer.text.line(format_args!(
        "tiled_transpose<{threads}, {padded}, {fields}>(axes, read_item, finish);"
    ));
    Some(parameters)
}
