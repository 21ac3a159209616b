//! The three kernels of a Onesweep radix sort (`radix_sort.cuh`).
//!
//! Unlike the usual Onesweep, it has no kernel that scans the histograms, and it clears its
//! look-back state only once. The kernels treat every payload column as unsigned words, so types of
//! the same size share them.

use accel_ir::Type;
use accel_ir::text::{Text, commas};
use accel_runtime::exec::SortKind;

use super::{LOOP_CONTROL, PRELUDE, Signature, Source, WARP};
use crate::strategy::Tuning;

const RADIX_SORT: &str = include_str!("../cuh/radix_sort.cuh");

fn word(ty: Type) -> String {
    if ty.bytes() == 16 { "uint4".to_string() } else { ty.unsigned().to_string() }
}

/// Prints the kernels that clear the sort's state, build the digit histograms, and sort by one
/// digit.
pub fn print(kind: &SortKind, tuning: &Tuning) -> [Source; 3] {
    let (columns, hashed) = (&kind.types, kind.hashed_bytes.unwrap_or(0));
    let (key, threads) = (columns[0], tuning.threads);
    let sign: u64 = if key.is_signed() || key.is_float() { 1 << (key.width() - 1) } else { 0 };
    let infinite = if key.is_float() { key.round(f64::INFINITY) } else { 0 };
    let order = format!("Key<{}, {sign:#x}ull, {infinite:#x}ull, {hashed}>", word(key));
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
            format!("histogram_digits<{threads}, {order}>(keys, len, tiles, blocks, state);"),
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
