//! Maps over boxes of the index space, through the templates of `boxes.cuh`.

use accel_codegen::c::Printer;
use accel_codegen::tile::ThreadMapping;
use accel_ir::text::commas;
use accel_ir::{Region, Sink, Type};

use super::lambda::{bind_fields, giving, lambda, structure};
use super::{Argument, Parameter, TiledKernel};

/// Prints `axes` and the type `Index`, and gives the parameters that they are made of.
fn axes(printer: &mut Printer<'_>, index: Type, rank: usize) -> Vec<Parameter> {
    let names = |axis: usize| ["begin", "end", "from", "to"].map(|name| format!("{name}{axis}"));
    let all = commas((0..rank).map(|axis| format!("{{{}}}", commas(names(axis)))));
    printer.text.line(format_args!("const Axis<{index}> axes[{rank}] = {{{all}}};"));
    printer.text.line(format_args!("typedef Point<{index}, {rank}> Index;"));
    let of_axis = |axis| {
        (0..)
            .zip(names(axis))
            .map(move |(k, name)| Parameter::new(Argument::Axis(axis, k), index, name))
    };
    (0..rank).flat_map(of_axis).collect()
}

fn bind_index(printer: &mut Printer<'_>, region: &Region, rank: usize) {
    for (axis, &param) in region.params[..rank].iter().enumerate() {
        printer.bind(param, format!("index.at[{axis}]"));
    }
}

pub(super) fn stencil(printer: &mut Printer<'_>, tiled: TiledKernel<'_>) -> Option<Vec<Parameter>> {
    let TiledKernel { nest, variant, .. } = tiled;
    let (ThreadMapping::Boxes(unroll), Some(tile)) = (variant.tiling.mapping, &nest.tile) else {
        return None;
    };
    let (rank, threads) = (nest.body.params.len(), variant.threads);
    let mut parameters = axes(printer, variant.tiling.index, rank);
    for (name, region) in [("point", &nest.body), ("tile", &tile.body)] {
        bind_index(printer, region, rank);
        lambda(printer, name, "const Index& index", region, |_| {});
    }
    printer.text.gap();
    let extents = commas(&unroll[..rank]);
    printer
        .text
        .line(format_args!("each_box<{threads}, {extents}>(axes, frame_blocks, point, tile);"));
    parameters.push(Parameter::new(Argument::FrameBlocks, Type::U32, "frame_blocks"));
    Some(parameters)
}

pub(super) fn turn(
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
    giving(printer, "fetch", "const Index& index", &nest.body, "Item");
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
    let fields =
        |axis| format!("Bits<{}, {}, {}>", logs[axis], before(order, axis), before(&writing, axis));
    // The lanes that read together would otherwise meet in one bank.
    let far = |&axis: &u8| {
        Some(before(&writing, axis.into()))
            .filter(|&start| start >= 5 && logs[usize::from(axis)] > 0)
    };
    let padded = order[..rank].iter().find_map(far).unwrap_or(5);
    printer.text.gap();
    let fields = commas((0..rank).map(fields));
    printer
        .text
        .line(format_args!("turn_box<{threads}, {padded}, {fields}>(axes, fetch, finish);"));
    Some(parameters)
}
