//! Scatter with a combining operator (`scatter.cuh`): global atomics, a histogram that is
//! privatised for each block or each thread, or warp aggregation.
//!
//! Unlike the usual histogram, the operator may be anything and the element may have several
//! fields. If each field has a hardware atomic, the fields are updated separately. Otherwise a
//! whole element is updated by compare-and-swap, or under a lock.

use accel_codegen::c::{Printer, names};
use accel_ir::text::{Text, commas};
use accel_ir::{ArrayId, Binary, Sink, Type};
use accel_opt::kernel::Purpose;

use super::lambda::{items, operator, structure};
use super::{Argument, Parameter, TiledKernel};
use crate::strategy::{Schedule, Tuning, is_atomic};

/// One column of the target.
struct Field {
    ty: Type,
    /// The name of its pointer.
    column: String,
    /// The operation that updates it, if there is an atomic one.
    op: Option<Binary>,
    /// The integer that every point adds, if there is one. A bin then only counts its points.
    step: Option<u64>,
}

impl Field {
    /// A statement that applies the operation and `value` at `place`, atomically.
    fn atomic(&self, place: &str, value: &str, is_shared: bool) -> String {
        let unsigned = if self.ty.is_float() { self.ty } else { self.ty.unsigned() };
        let (function, ty) = match self.op {
            Some(Binary::Min) => ("atomicMin", self.ty),
            Some(Binary::Max) => ("atomicMax", self.ty),
            Some(Binary::And) => ("atomicAnd", unsigned),
            Some(Binary::Or) => ("atomicOr", unsigned),
            Some(Binary::Xor) => ("atomicXor", unsigned),
            _ if unsigned == Type::F32 && !is_shared => ("add_global", unsigned),
            _ if unsigned == Type::U64 && is_shared => ("add_shared", unsigned),
            _ => ("atomicAdd", unsigned),
        };
        let place = if is_shared { format!("({place})") } else { format!("touched({place})") };
        format!("{function}(({ty}*){place}, ({ty}){value});")
    }

    /// The type of a bin in shared memory, and its initial value.
    fn bin(&self) -> (Type, String) {
        let ty = if self.step.is_some() { Type::U32 } else { self.ty };
        (ty, Printer::literal(ty, self.op.and_then(|op| op.identity(ty)).unwrap_or(0)))
    }
}

pub(super) fn print(printer: &mut Printer<'_>, tiled: TiledKernel<'_>) -> Option<Vec<Parameter>> {
    let TiledKernel { kernel, nest, variant, tuning, .. } = tiled;
    let Sink::Scatter(targets) = &nest.sink else { return None };
    let (index, threads) = (variant.tiling.index, variant.threads);
    let ops = if let Purpose::Scatter { fieldwise, .. } = &kernel.purpose {
        fieldwise.as_ref()
    } else {
        None
    };
    let field = |(k, target): (usize, &ArrayId)| {
        let position = kernel.writes.iter().position(|write| write.array == *target).unwrap_or(0);
        let (ty, op) = (kernel.element[k], ops.map(|ops| ops[k]));
        let step = kernel.layout().constants[k].filter(|_| ty.is_int() && op == Some(Binary::Add));
        Field { ty, column: names::output(position), op, step }
    };
    let fields: Vec<Field> = targets.iter().enumerate().map(field).collect();

    operator(printer, &nest.operator, "");
    structure(
        printer,
        "Item",
        &["bool is_active", &format!("{index} key"), "Element element"],
        &[],
    );
    let (width, tile) = items(printer, nest, index, |printer, yields| {
        // A target of rank 0 has no offset.
        let (place, element) = yields.split_at(yields.len() - fields.len());
        let key = place.get(1).map_or("0".to_string(), |&offset| printer.name(offset));
        format!("{}, {key}, {{{}}}", printer.name(place[0]), printer.names(element))
    });
    let mut parameters = vec![
        Parameter::new(Argument::OuterBegin, index, "begin"),
        Parameter::new(Argument::OuterEnd, index, "end"),
    ];
    let text = &mut printer.text;
    text.gap();
    let each_tile = format!(
        "each_item<{threads}, {width}>(begin, end, {tile}, point, [&](const Item (&items)[{width}])"
    );
    let each_item = |text: &mut Text, body: &dyn Fn(&mut Text)| {
        text.open(format_args!("{each_tile} {{"));
        text.line("#pragma unroll");
        text.open("for (const Item& item : items) {");
        text.line("if (!item.is_active) continue;");
        body(text);
        text.close("}");
        text.close("});");
    };
    match variant.schedule {
        Schedule::BlockHistogram(capacity) => {
            parameters.push(Parameter::new(Argument::Bins, Type::U32, "bins"));
            let each_bin = format!("for (u32 bin = threadIdx.x; bin < bins; bin += {threads})");
            text.line("// Fill a private histogram in shared memory.");
            clear_bins(text, &fields, capacity, &each_bin);
            each_item(text, &|text| update_bin(text, &fields, "item.key"));
            merge_bins(text, &fields, &each_bin, "bin");
        }
        Schedule::GlobalAtomics(slots) => {
            let each_bin = format!("for (u32 bin = threadIdx.x; bin < {slots}; bin += {threads})");
            text.line(format_args!("__shared__ {index} owners[{slots}];"));
            text.line(format_args!("{each_bin} owners[bin] = ~({index})0;"));
            clear_bins(text, &fields, slots, &each_bin);
            text.open("const auto update = [&](const Item& item) {");
            text.open(format_args!(
                "if (const u32 slot = claim_slot(owners, item.key); slot < {slots}) {{"
            ));
            update_bin(text, &fields, "slot");
            text.reopen("} else {");
            update_fields(text, &fields, "item.");
            text.close("}");
            text.close("};");
            match &fields[..] {
                [Field { ty: Type::F32, column, .. }] => text.line(format_args!(
                    "{each_tile} {{ add_items<0, {width}>({column}, items, update); }});"
                )),
                _ => each_item(text, &|text| text.line("update(item);")),
            }
            merge_bins(
                text,
                &fields,
                &format!("{each_bin} if (owners[bin] != ~({index})0)"),
                "owners[bin]",
            );
        }
        Schedule::ThreadHistogram(capacity) => {
            parameters.push(Parameter::new(Argument::Bins, Type::U32, "bins"));
            if fields.iter().all(|field| field.op.is_some_and(|op| is_atomic(op, field.ty))) {
                text.open(format_args!(
                    "const auto commit = [&]({index} key, const Element& element) {{"
                ));
                update_fields(text, &fields, "");
                text.close("};");
            } else {
                parameters.extend(commit(text, &fields, index, tuning));
            }
            let call = format!("scatter_privatised<{threads}, {width}, {capacity}, Element>");
            text.line(format_args!("{call}(begin, end, bins, {tile}, point, combine, commit);"));
        }
        Schedule::WarpAggregated(slots) => {
            parameters.extend(commit(text, &fields, index, tuning));
            let call = format!("scatter_warp_cached<{threads}, {width}, {slots}, Element>");
            text.line(format_args!("{call}(begin, end, {tile}, point, combine, commit);"));
        }
        _ => each_item(text, &|text| update(text, &fields, "item.", "")),
    }
    Some(parameters)
}

/// Declares a block's private bins, and empties those that the loop `each_bin` visits.
fn clear_bins(text: &mut Text, fields: &[Field], capacity: u32, each_bin: &str) {
    for (k, field) in fields.iter().enumerate() {
        let (ty, first) = field.bin();
        text.line(format_args!("__shared__ {ty} bins{k}[{capacity}];"));
        text.line(format_args!("{each_bin} bins{k}[bin] = {first};"));
    }
    text.line("__syncthreads();");
}

/// Prints the atomics that combine `item` into a private bin.
fn update_bin(text: &mut Text, fields: &[Field], bin: &str) {
    for (k, field) in fields.iter().enumerate() {
        let place = format!("bins{k} + {bin}");
        text.line(match field.step {
            Some(_) => format!("atomicAdd({place}, 1u);"),
            None => field.atomic(&place, &format!("item.element.field{k}"), true),
        });
    }
}

/// Prints the loop that merges each private bin into the target, at `key`.
fn merge_bins(text: &mut Text, fields: &[Field], each_bin: &str, key: &str) {
    text.line("__syncthreads();");
    text.line("// Merge the private bins into the target.");
    text.open(format_args!("{each_bin} {{"));
    for (k, field) in fields.iter().enumerate() {
        let step = field.step.map(|step| format!(" * {}", Printer::literal(Type::U64, step)));
        let value = format!("(bins{k}[bin]{})", step.unwrap_or_default());
        text.line(field.atomic(&format!("{} + {key}", field.column), &value, false));
    }
    text.close("}");
}

/// Prints an atomic for each field, which combines `element` into the target at `key`. Both names
/// follow `prefix`.
fn update_fields(text: &mut Text, fields: &[Field], prefix: &str) {
    for (k, field) in fields.iter().enumerate() {
        let place = format!("{} + {prefix}key", field.column);
        text.line(field.atomic(&place, &format!("{prefix}element.field{k}"), false));
    }
}

/// Prints the statements that combine `element` into the target at `key`. Both names follow
/// `prefix`, and `suffix` follows the names of the functions that load and store.
fn update(text: &mut Text, fields: &[Field], prefix: &str, suffix: &str) {
    let old =
        commas(fields.iter().map(|field| format!("load{suffix}({} + {prefix}key)", field.column)));
    text.line(format_args!("const Element next = combine({prefix}element, Element{{{old}}});"));
    for (k, Field { column, .. }) in fields.iter().enumerate() {
        text.line(format_args!("store{suffix}({column} + {prefix}key, next.field{k});"));
    }
}

/// Prints the lambda `commit`, which atomically updates all fields of one element of the target.
/// Returns the parameter for the locks, if the lambda needs them.
fn commit(text: &mut Text, fields: &[Field], index: Type, tuning: &Tuning) -> Option<Parameter> {
    text.open(format_args!("const auto commit = [&]({index} key, const Element& element) {{"));
    if let [Field { ty, column, .. }] = fields
        && ty.bytes() <= 8
    {
        let next = format!("[&]({ty} old) {{ return combine(element, Element{{old}}).field0; }}");
        text.line(format_args!("atomic_update({column} + key, {next});"));
        text.close("};");
        return None;
    }
    text.open(format_args!("with_lock(locks + key % {}, [&] {{", tuning.locks));
    update(text, fields, "", "_volatile");
    text.close("});");
    text.close("};");
    Some(Parameter::new(Argument::Locks, "u32*", "locks"))
}
