//! Register-tiled stencil, with the interior split from the border (`stencil.cuh`).
//!
//! Unlike the usual tiled stencil, it stages no halo in shared memory. This skeleton prints the
//! body twice: as `point`, with boundary conditions, and as `tile`, unrolled over a box without
//! them. A thread of a map that is not a stencil may walk over several such boxes.

use accel_codegen::c::Printer;
use accel_codegen::tile::ThreadMapping;
use accel_ir::Type;
use accel_ir::text::commas;

use super::boxes::{axes, bind_index};
use super::lambda::lambda;
use super::{Argument, Parameter, TiledKernel};
use crate::strategy::Schedule;

pub(super) fn print(printer: &mut Printer<'_>, tiled: TiledKernel<'_>) -> Option<Vec<Parameter>> {
    let TiledKernel { nest, variant, .. } = tiled;
    let (mut unroll, walk) = match (variant.tiling.mapping, variant.schedule) {
        (ThreadMapping::Boxes(unroll), _) => (unroll, None),
        (ThreadMapping::WalkedBoxes(unroll, axis), Schedule::WalkedBoxes(steps)) => {
            (unroll, Some((axis, steps)))
        }
        _ => return None,
    };
    let (rank, threads) = (nest.body.params.len(), variant.threads);
    let mut parameters = axes(printer, variant.tiling.index, rank);
    bind_index(printer, &nest.body, rank);
    lambda(printer, "point", "const Index& index", &nest.body, |_| {});
    let tile = &nest.tile.as_ref()?.body;
    bind_index(printer, tile, rank);
    match walk.zip(tile.split_at_loop()) {
        None => lambda(printer, "tile", "const Index& index", tile, |_| {}),
        Some(((axis, steps), (hoisted, each, _))) => {
            unroll[axis] = steps;
            printer.text.open("const auto tile = [&](const Index& index) {");
            printer.stmts(hoisted);
            printer.text.line("#pragma unroll 1");
            printer.text.open(format_args!("for (u32 k = 0; k < {steps}; ++k) {{"));
            printer.bind(each.body.params[0], format!("(index.at[{axis}] + k)"));
            printer.stmts(&each.body.stmts);
            printer.text.close("}");
            printer.text.close("};");
        }
    }
    printer.text.gap();
    let extents = commas(&unroll[..rank]);
    printer.text.line(format_args!(
        "tiled_stencil<{threads}, {extents}>(axes, border_blocks, point, tile);"
    ));
    parameters.push(Parameter::new(Argument::BorderBlocks, Type::U32, "border_blocks"));
    Some(parameters)
}
