//! The three kernels of a Onesweep radix sort (`radix_sort.cuh`).
//!
//! Unlike the usual Onesweep, it has no kernel that scans the histograms, and it clears its
//! look-back state only once. The kernels treat every payload column as unsigned words, so types of
//! the same size share them.

use accel_codegen::c::Printer;
use accel_ir::Type;
use accel_ir::text::{Text, commas};
use accel_opt::kernel::Purpose;
use accel_runtime::exec::SortKind;

use super::lambda::structure;
use super::{
    Argument, LOOP_CONTROL, PRELUDE, Parameter, RADIX_SORT, Signature, Source, TiledKernel, WARP,
    rows,
};
use crate::strategy::Tuning;

fn word(ty: Type) -> String {
    if ty.bytes() == 16 { "uint4".to_string() } else { ty.unsigned().to_string() }
}

/// The type that orders keys, by `hashed` bytes of their hash unless that is 0.
fn order(key: Type, hashed: u32) -> String {
    let sign: u64 = if key.is_signed() || key.is_float() { 1 << (key.width() - 1) } else { 0 };
    let infinite = if key.is_float() { key.round(f64::INFINITY) } else { 0 };
    format!("Key<{}, {sign:#x}ull, {infinite:#x}ull, {hashed}>", word(key))
}

/// Prints the kernels that clear the sort's state, build the digit histograms, and sort by one
/// digit.
pub fn print(kind: &SortKind, tuning: &Tuning) -> [Source; 3] {
    let (columns, hashed) = (&kind.types, kind.hashed_bytes.unwrap_or(0));
    let (key, threads) = (columns[0], tuning.threads);
    let order = order(key, hashed);
    let kernel = |name: &str, bounds: String, params: String, call: String| {
        let mut text = Text::default();
        text.open(format_args!("extern \"C\" __global__ void __launch_bounds__({bounds}) {name}("));
        text.line(format_args!("const LoopControl* control, {params}"));
        text.reopen(") {");
        text.line("if (is_halted(control)) return;");
        text.line(call);
        text.close("}");
        let (headers, signature) =
            (vec![PRELUDE, LOOP_CONTROL, WARP, RADIX_SORT], Signature::default());
        Source { name: name.into(), headers, function: text.finish(), signature }
    };

    let words = || columns.iter().map(|&ty| word(ty)).enumerate();
    let pointers =
        words().map(|(k, ty)| format!("const {ty}* source{k}, {ty}* result{k}, {ty}* spare{k}"));
    let moves =
        commas(words().map(|(k, ty)| format!("Copies<{ty}>{{source{k}, result{k}, spare{k}}}")));
    let ((widest, items), sort_threads) = (tuning.sort_tile(columns), tuning.sort_threads());
    [
        kernel(
            "accel_sort_clear",
            threads.to_string(),
            "u64 words, u64* state".into(),
            format!("clear_state<{threads}>(state, words);"),
        ),
        kernel(
            "accel_sort_count",
            threads.to_string(),
            format!(
                "u64 len, u32 tiles, u32 blocks, SortState* state, const {}* __restrict__ keys",
                word(key)
            ),
            format!(
                "histogram_digits<{threads}, 8, 0, {order}>(len, tiles, blocks, state, [&](u64 row, u64 at) {{ return load(keys + row * len + at); }});"
            ),
        ),
        kernel(
            "accel_sort_move",
            format!("{sort_threads}, RESIDENT({})", if columns.len() == 1 { 2 } else { 1 }),
            format!(
                "u64 rows, u64 len, u32 tiles, u32 digit, bool is_wide, SortState* state, {}",
                commas(pointers)
            ),
            format!(
                "onesweep_digit_pass<{sort_threads}, {items}, {widest}, {order}>(rows, len, tiles, digit, is_wide, state, {moves});"
            ),
        ),
    ]
}

/// Prints one kernel that computes the elements, and either builds their histograms or sorts them
/// by the first digit that tells keys apart. The kernels of [`print`] take the later digits.
pub(super) fn print_produced(
    printer: &mut Printer<'_>,
    tiled: TiledKernel<'_>,
) -> Option<Vec<Parameter>> {
    let (before, nest, _) = tiled.nest.body.split_at_loop()?;
    let Purpose::RadixSort { key, .. } = tiled.kernel.purpose else { return None };
    let (index, threads, words) =
        (tiled.variant.tiling.index, tiled.variant.threads, &tiled.kernel.element);
    structure(printer, "Element", &[], &nest.body.yields);
    printer.bind(tiled.nest.body.params[0], "row");
    printer.bind(nest.body.params[0], "at");
    printer.text.open(format_args!("const auto element = [&]({index} row, {index} at) {{"));
    printer.stmts(before);
    printer.stmts(&nest.body.stmts);
    let (yields, text) = (printer.names(&nest.body.yields), &mut printer.text);
    text.line(format_args!("return Element{{{yields}}};"));
    text.close("};");

    let mut own = vec![("u32".to_string(), "tiles".to_string())];
    own.extend(
        [("u32", "blocks"), ("bool", "is_wide"), ("SortState*", "state")]
            .map(|(ty, name)| (ty.into(), name.into())),
    );
    for (k, ty) in words.iter().enumerate() {
        text.line(format_args!("const auto word{k} = [&](u64 row, u64 at) {{ return element(first_row + row, at).field{k}; }};"));
        own.extend(["result", "spare"].map(|name| (format!("{ty}*"), format!("{name}{k}"))));
    }
    let (order, (widest, items)) = (order(key, 0), tiled.tuning.sort_tile(words));
    let columns =
        commas((0..words.len()).map(|k| format!("computed(word{k}, result{k}, spare{k})")));
    text.open("if (blocks > 0) {");
    text.line(format_args!(
        "histogram_digits<{threads}, {items}, {widest}, {order}>(end, tiles, blocks, state, word0);"
    ));
    text.reopen("} else {");
    text.line(format_args!(
        "onesweep_digit_pass<{threads}, {items}, {widest}, {order}>(end_row - first_row, end, tiles, 0, is_wide, state, {columns});"
    ));
    text.close("}");
    let own = own
        .into_iter()
        .enumerate()
        .map(|(k, (ty, name))| Parameter::new(Argument::Sort(k), ty, name));
    Some(rows::ranges(index).into_iter().chain(own).collect())
}
