//! The three kernels of a sort, through the templates of `sort.cuh`. They treat every
//! column as words, so types of one size share them.

use accel_ir::Type;
use accel_ir::text::{Text, commas};

use super::{PRELUDE, ROUND, Signature, Source, WARP};
use crate::strategy::Tuning;

const SORT: &str = include_str!("../cuh/sort.cuh");

fn word(ty: Type) -> String {
    if ty.bytes() == 16 { "uint4".to_string() } else { ty.unsigned().to_string() }
}

/// The kernels that clear the ledger, count digits and move elements, for columns of these types. The
/// first is the key.
pub fn print(columns: &[Type], tuning: &Tuning) -> [Source; 3] {
    let (key, threads) = (columns[0], tuning.threads);
    let sign: u64 = if key.is_signed() || key.is_float() { 1 << (key.width() - 1) } else { 0 };
    let infinite = if key.is_float() { key.round(f64::INFINITY) } else { 0 };
    let order = format!("Key<{}, {sign:#x}ull, {infinite:#x}ull>", word(key));
    let kernel = |name: &str, bounds: String, params: String, call: String| {
        let mut text = Text::default();
        text.open(format_args!("extern \"C\" __global__ void __launch_bounds__({bounds}) {name}("));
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
    let ((widest, items), movers) = (tuning.sort_tile(columns), tuning.sort_threads());
    [
        kernel(
            "accel_sort_clear",
            threads.to_string(),
            "u64 words, u64* ledger".into(),
            format!("clear_ledger<{threads}>(ledger, words);"),
        ),
        kernel(
            "accel_sort_count",
            threads.to_string(),
            format!("u64 len, u32 digits, Ledger* ledger, const {}* __restrict__ keys", word(key)),
            format!("count_digits<{threads}, {order}>(keys, len, digits, ledger);"),
        ),
        kernel(
            "accel_sort_move",
            format!("{movers}, RESIDENT({})", if columns.len() == 1 { 2 } else { 1 }),
            format!("u64 len, u32 digit, bool is_wide, Ledger* ledger, {}", commas(pointers)),
            format!(
                "move_elements<{movers}, {items}, {widest}, {order}>(len, digit, is_wide, ledger, {moves});"
            ),
        ),
    ]
}
