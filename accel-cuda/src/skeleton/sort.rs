//! The three kernels that sort by one digit, through the templates of `sort.cuh`. They treat every
//! column as words, so types of one size share them.

use accel_core::ir::Type;
use accel_core::text::{Text, commas};

use super::{PRELUDE, ROUND, Signature, Source, WARP};
use crate::strategy::Tuning;

const SORT: &str = include_str!("../cuh/sort.cuh");

fn word(ty: Type) -> String {
    if ty.bytes() == 16 { "uint4".to_string() } else { ty.unsigned().to_string() }
}

/// The kernels that count digits, sum the counts and move elements, for columns of these types. The
/// first is the key.
pub fn print(columns: &[Type], tuning: &Tuning) -> [Source; 3] {
    let (key, threads) = (columns[0], tuning.threads);
    let sign: u64 = if key.is_signed() || key.is_float() { 1 << (key.width() - 1) } else { 0 };
    let infinite = if key.is_float() { key.round(f64::INFINITY) } else { 0 };
    let order = format!("Key<{}, {sign:#x}ull, {infinite:#x}ull>", word(key));
    let kernel = |name: &str, params: String, call: String| {
        let mut text = Text::default();
        text.open(format_args!(
            "extern \"C\" __global__ void __launch_bounds__({threads}) {name}("
        ));
        text.line(format_args!("const Control* control, {params}"));
        text.reopen(") {");
        text.line("if (is_halted(control)) return;");
        text.line(call);
        text.close("}");
        let (headers, signature) = (vec![PRELUDE, ROUND, WARP, SORT], Signature::default());
        Source { name: name.into(), headers, function: text.finish(), signature }
    };

    let words = || columns.iter().map(|&ty| word(ty)).enumerate();
    let pointers =
        words().map(|(k, ty)| format!("const {ty}* __restrict__ in{k}, {ty}* __restrict__ out{k}"));
    let moves = commas(words().map(|(k, ty)| format!("Move<{ty}>{{in{k}, out{k}}}")));
    let ((widest, items), common) =
        (tuning.sort_tile(columns), "u64 len, u64 span, u32 shift, u64* counts");
    [
        kernel(
            "accel_sort_count",
            format!("{common}, const {}* __restrict__ keys", word(key)),
            format!("count_digits<{threads}, {order}>(keys, len, span, shift, counts);"),
        ),
        kernel(
            "accel_sort_sum",
            "u32 blocks, u64* counts".into(),
            format!("sum_counts<{threads}>(counts, blocks);"),
        ),
        kernel(
            "accel_sort_move",
            format!("{common}, {}", commas(pointers)),
            format!(
                "move_elements<{threads}, {items}, {widest}, {order}>(len, span, shift, counts, {moves});"
            ),
        ),
    ]
}
