//! Prints the regions (the blocks of scalar code) of a loop as C++ lambdas, for the templates in
//! `cuh/` to call.
//!
//! Values cross that interface as structs with numbered fields. An `Element` is an operand of the
//! loop's operator, and an `Item` is all that one iteration of the loop produces.

use accel_codegen::c::Printer;
use accel_ir::{Loop, Region, Type, Value};

/// About how often a template inlines an operator.
const OPERATOR_COPIES: usize = 8;

/// Prints a struct that has the fields `first`, and then a numbered field for each of `values`.
pub(super) fn structure(printer: &mut Printer<'_>, name: &str, first: &[&str], values: &[Value]) {
    printer.text.open(format_args!("struct {name} {{"));
    first.iter().for_each(|field| printer.text.line(format_args!("{field};")));
    for (k, &value) in values.iter().enumerate() {
        printer.text.line(format_args!("{} field{k};", printer.ty(value)));
    }
    printer.text.close("};");
}

/// Binds `values` to the numbered fields of the struct `of`.
pub(super) fn bind_fields(printer: &mut Printer<'_>, values: &[Value], of: &str) {
    for (k, &value) in values.iter().enumerate() {
        printer.bind(value, format!("{of}.field{k}"));
    }
}

/// Prints a lambda that runs `region`, and then the lines that `end` prints.
pub(super) fn lambda(
    printer: &mut Printer<'_>,
    name: &str,
    params: &str,
    region: &Region,
    end: impl FnOnce(&mut Printer<'_>),
) {
    printer.text.open(format_args!("const auto {name} = [&]({params}) {{"));
    printer.stmts(&region.stmts);
    end(printer);
    printer.text.close("};");
}

/// Prints a lambda that returns the yields of `region` as the struct `ty`.
pub(super) fn returning(
    printer: &mut Printer<'_>,
    name: &str,
    params: &str,
    region: &Region,
    ty: &str,
) {
    lambda(printer, name, params, region, |printer| {
        let yields = printer.names(&region.yields);
        printer.text.line(format_args!("return {ty}{{{yields}}};"));
    });
}

/// Prints the struct `Element` and the lambda `combine`, each with `suffix` after its name.
pub(super) fn operator(printer: &mut Printer<'_>, operator: &Region, suffix: &str) {
    let element = format!("Element{suffix}");
    structure(printer, &element, &[], &operator.yields);
    let (first, second) = operator.params.split_at(operator.yields.len());
    bind_fields(printer, first, "a");
    bind_fields(printer, second, "b");
    let params = format!("const {element}& a, const {element}& b");
    let limit = printer.dialect.inline_limit;
    printer.dialect.inline_limit = limit / OPERATOR_COPIES;
    returning(printer, &format!("combine{suffix}"), &params, operator, &element);
    printer.dialect.inline_limit = limit;
}

/// Prints the lambdas `point` and `tile`, which each return an `Element`. Returns the width of a
/// tile and the name of the lambda that computes one.
pub(super) fn elements(
    printer: &mut Printer<'_>,
    nest: &Loop,
    index: Type,
) -> (usize, &'static str) {
    printer.bind(nest.body.params[0], "at");
    returning(printer, "point", &format!("{index} at"), &nest.body, "Element");
    let Some(tile) = &nest.tile else { return (1, "point") };
    printer.bind(tile.body.params[0], "first");
    returning(printer, "tile", &format!("{index} first"), &tile.body, "Element");
    (tile.width, "tile")
}

/// Prints the lambdas `point`, which returns an `Item`, and `tile`, which fills an array of them.
/// `fields` gives the initialisers of an item from the yields of its point. Returns the width of a
/// tile and the name of the lambda that computes one.
pub(super) fn items(
    printer: &mut Printer<'_>,
    nest: &Loop,
    index: Type,
    fields: impl Fn(&mut Printer<'_>, &[Value]) -> String,
) -> (usize, &'static str) {
    printer.bind(nest.body.params[0], "at");
    lambda(printer, "point", &format!("{index} at"), &nest.body, |printer| {
        let fields = fields(printer, &nest.body.yields);
        printer.text.line(format_args!("return Item{{{fields}}};"));
    });
    let Some(tile) = &nest.tile else { return (1, "point") };
    printer.bind(tile.body.params[0], "first");
    let params = format!("{index} first, Item (&items)[{}]", tile.width);
    lambda(printer, "tile", &params, &tile.body, |printer| {
        for (k, yields) in tile.body.yields.chunks(nest.body.yields.len().max(1)).enumerate() {
            let fields = fields(printer, yields);
            printer.text.line(format_args!("items[{k}] = Item{{{fields}}};"));
        }
    });
    (tile.width, "tile")
}
