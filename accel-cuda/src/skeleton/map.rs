//! Elementwise map with thread coarsening: each thread computes one unrolled tile.
//!
//! There is no grid-stride loop: the grid covers the launch, and a thread whose tile crosses the
//! end runs point by point. With a block swizzle, consecutive blocks take the same part of
//! consecutive slices along the first axis, so that the data that those share stays in L2.

use accel_codegen::c::Printer;
use accel_ir::Region;

use super::{Argument, Parameter, TiledKernel};
use crate::strategy::Schedule;

pub(super) fn print(
    printer: &mut Printer<'_>,
    TiledKernel { nest, variant, .. }: TiledKernel<'_>,
) -> Vec<Parameter> {
    let (index, threads) = (variant.tiling.index, variant.threads);
    let (width, stride) =
        nest.tile.as_ref().map_or((1, 1), |tile| (tile.width, variant.run().stride));
    let mut parameters = vec![
        Parameter::new(Argument::OuterBegin, index, "begin"),
        Parameter::new(Argument::OuterEnd, index, "end"),
    ];
    let mut block = variant.block();
    if variant.schedule == Schedule::BlockSwizzle {
        block = "(blockIdx.x % slices * (gridDim.x / slices) + blockIdx.x / slices)";
        parameters.push(Parameter::new(Argument::Trees, "u32", "slices"));
    }
    let (span, spacing) = (threads as usize * width, if stride == 1 { width } else { 1 });
    let text = &mut printer.text;
    text.line(format_args!(
        "const {index} first = begin + ({index}){block} * {span} + threadIdx.x * {spacing};"
    ));
    text.open(format_args!("if (first + {} < end) {{", (width - 1) * stride));
    match &nest.tile {
        None => body(printer, &nest.body, "first"),
        Some(tile) => {
            printer.text.line("// A whole tile.");
            body(printer, &tile.body, "first");
            printer.text.reopen("} else {");
            printer.text.line("// The tail.");
            printer.text.line("#pragma unroll 1");
            printer
                .text
                .open(format_args!("for ({index} at = first; at < end; at += {stride}) {{"));
            body(printer, &nest.body, "at");
            printer.text.close("}");
        }
    }
    printer.text.close("}");
    parameters
}

fn body(printer: &mut Printer<'_>, region: &Region, position: &str) {
    printer.bind(region.params[0], position);
    printer.stmts(&region.stmts);
}
