//! What the stencil and transpose skeletons share: the index space of `boxes.cuh`.

use accel_codegen::c::Printer;
use accel_ir::text::commas;
use accel_ir::{Region, Type};

use super::{Argument, Parameter};

/// Prints the array `axes` and the type `Index`, and returns the kernel parameters that `axes` is
/// built from.
pub(super) fn axes(printer: &mut Printer<'_>, index: Type, rank: usize) -> Vec<Parameter> {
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

pub(super) fn bind_index(printer: &mut Printer<'_>, region: &Region, rank: usize) {
    for (axis, &param) in region.params[..rank].iter().enumerate() {
        printer.bind(param, format!("index.at[{axis}]"));
    }
}
