//! Prints the radix sort kernel for columns of given types. The algorithm is in the `radix_*.h`
//! templates, and this module defines the key's order and the helpers that move all columns.

use accel_ir::Type;
use accel_ir::text::{Text, commas};
use accel_runtime::exec::SortKind;

use super::{PREFETCH, PRELUDE, STREAMING_STORES, word};

const KEYS: &str = include_str!("../h/radix_keys.h");
const WRITE_COMBINING: &str = include_str!("../h/radix_write_combining.h");
const SORT: &str = include_str!("../h/radix_sort.h");

/// The width of the widest digit by which several threads partition a bucket together.
pub const DIGIT_BITS: u32 = 11;
/// The width of the widest digit in one thread's sort of a leaf.
const LEAF_DIGIT_BITS: u32 = 11;

/// The scratch that sorting `len` elements on one thread takes.
pub fn scratch_bytes(types: &[Type], len: u64) -> u64 {
    types.iter().map(|ty| 2 * (len * ty.bytes() as u64).next_multiple_of(64)).sum()
}

/// The scratch for a task's write-combining buffers, if these types can use them. The buffers must
/// fit in the cache.
pub fn write_combining_bytes(types: &[Type]) -> Option<u64> {
    let suits = types.len() <= 4 && types.iter().all(|ty| ty.bytes() <= 8 && !ty.is_complex());
    (cfg!(target_arch = "x86_64") && suits).then(|| (64 * types.len() as u64 + 8) << DIGIT_BITS)
}

/// Prints the kernel.
pub fn print(SortKind { types, hashed_bytes }: &SortKind) -> String {
    let (key, columns) = (types[0], Vec::from_iter(types.iter().copied().map(word).enumerate()));
    let mut text = Text::default();
    text.line(PRELUDE);
    text.line(PREFETCH);
    text.line(format_args!(
        "#define DIGIT_BITS {DIGIT_BITS}\n#define LEAF_DIGIT_BITS {LEAF_DIGIT_BITS}"
    ));
    text.line(format_args!("typedef {} Key;", columns[0].1));
    text.open("HELPER Key ordinal(Key key) {");
    text.line("const Key sign = (Key)1 << (8 * sizeof key - 1);");
    if key.is_float() {
        text.line(format_args!(
            "const Key is_nan = -(Key)((key & ~sign) > {:#x}ull);",
            key.round(f64::INFINITY)
        ));
        // Adding one after inverting a negative float makes -0 sort equal to 0.
        text.line("return ((key ^ (-(key / sign) | sign)) + key / sign) | is_nan;");
    } else {
        text.line(if key.is_signed() { "return key ^ sign;" } else { "return key;" });
    }
    text.close("}");
    text.line(format_args!("#define HASHED_BITS {}", 8 * hashed_bytes.unwrap_or(0)));

    text.open("typedef struct {");
    columns.iter().for_each(|(k, ty)| text.line(format_args!("{ty}* column{k};")));
    text.close("} Columns;");
    text.open("HELPER Columns columns_at(const u64* addresses, u64 buffer_set) {");
    let address =
        |(k, ty): &(usize, Type)| format!("({ty}*)addresses[buffer_set * {} + {k}]", types.len());
    text.line(format_args!("return (Columns){{{}}};", commas(columns.iter().map(address))));
    text.close("}");
    text.open("HELPER Columns columns_in(char** room, u64 count) {");
    text.line("Columns columns;");
    for (k, ty) in &columns {
        text.line(format_args!(
            "columns.column{k} = ({ty}*)*room, *room += (count * sizeof({ty}) + 63) / 64 * 64;"
        ));
    }
    text.line("return columns;");
    text.close("}");
    text.open("HELPER void move(Columns to, u64 place, Columns from, u64 k) {");
    columns
        .iter()
        .for_each(|(k, _)| text.line(format_args!("to.column{k}[place] = from.column{k}[k];")));
    text.close("}");
    text.open("HELPER void prefetch_output(Columns to, u64 place) {");
    columns.iter().for_each(|(k, _)| {
        text.line(format_args!("__builtin_prefetch((char*)(to.column{k} + place) + 64, 1, 2);"))
    });
    text.close("}");
    text.open("HELPER void copy(Columns to, u64 place, Columns from, u64 k, u64 count) {");
    for (k, ty) in &columns {
        text.line(format_args!(
            "__builtin_memmove(to.column{k} + place, from.column{k} + k, count * sizeof({ty}));"
        ));
    }
    text.close("}");
    text.line(KEYS);
    if write_combining_bytes(types).is_some() {
        let each = String::from_iter(columns.iter().map(|(k, ty)| format!(" f({ty}, column{k})")));
        text.line(format_args!(
            "#define EACH_COLUMN(f){each}\n{STREAMING_STORES}\n{WRITE_COMBINING}"
        ));
    }
    text.line(SORT);
    text.finish()
}
