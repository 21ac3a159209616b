//! Register-tiled stencil, with the interior split from the border (`stencil.cuh`).
//!
//! Unlike the usual tiled stencil, it stages no halo in shared memory. This skeleton prints the
//! body twice: as `point`, with boundary conditions, and as `tile`, unrolled over a box without
//! them.

use accel_codegen::c::Printer;
use accel_codegen::tile::ThreadMapping;
use accel_ir::Type;
use accel_ir::text::commas;

use super::boxes::{axes, bind_index};
use super::lambda::lambda;
use super::{Argument, Parameter, TiledKernel};

pub(super) fn print(printer: &mut Printer<'_>, tiled: TiledKernel<'_>) -> Option<Vec<Parameter>> {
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
    printer.text.line(format_args!(
        "tiled_stencil<{threads}, {extents}>(axes, border_blocks, point, tile);"
    ));
    parameters.push(Parameter::new(Argument::BorderBlocks, Type::U32, "border_blocks"));
    Some(parameters)
}
