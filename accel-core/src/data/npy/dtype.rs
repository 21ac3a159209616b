//! Translates between accel's element types and NumPy's type codes, as they appear in the `descr`
//! field of a `.npy` header.

use std::ffi::c_long;
use std::fmt::{self, Display};

use accel_ir::Type;

/// Each type that both accel and NumPy have, with its code in a header, its NumPy name and its Rust
/// name.
const TYPES: [(Type, &str, &str, &str); 14] = [
    (Type::Bool, "b1", "bool", "bool"),
    (Type::I8, "i1", "int8", "i8"),
    (Type::I16, "i2", "int16", "i16"),
    (Type::I32, "i4", "int32", "i32"),
    (Type::I64, "i8", "int64", "i64"),
    (Type::U8, "u1", "uint8", "u8"),
    (Type::U16, "u2", "uint16", "u16"),
    (Type::U32, "u4", "uint32", "u32"),
    (Type::U64, "u8", "uint64", "u64"),
    (Type::F16, "f2", "float16", "f16"),
    (Type::F32, "f4", "float32", "f32"),
    (Type::F64, "f8", "float64", "f64"),
    (Type::C32, "c8", "complex64", "Complex<f32>"),
    (Type::C64, "c16", "complex128", "Complex<f64>"),
];

/// NumPy's other codes and names, each with the code that it stands for. As in NumPy, the aliases
/// for C's `long` and for pointer-sized integers take their size from the machine that reads the
/// file.
const ALIASES: [(&[&str], &str); 18] = [
    (&["?", "bool_"], "b1"),
    (&["b", "byte"], "i1"),
    (&["h", "short"], "i2"),
    (&["i", "intc"], "i4"),
    (&["q", "longlong"], "i8"),
    (&["B", "ubyte"], "u1"),
    (&["H", "ushort"], "u2"),
    (&["I", "uintc"], "u4"),
    (&["Q", "ulonglong"], "u8"),
    (&["l", "long"], if size_of::<c_long>() == 8 { "i8" } else { "i4" }),
    (&["L", "ulong"], if size_of::<c_long>() == 8 { "u8" } else { "u4" }),
    (&["p", "n", "int", "int_", "intp"], if size_of::<usize>() == 8 { "i8" } else { "i4" }),
    (&["P", "N", "uint", "uintp"], if size_of::<usize>() == 8 { "u8" } else { "u4" }),
    (&["e", "half"], "f2"),
    (&["f", "single"], "f4"),
    (&["d", "double", "float"], "f8"),
    (&["F", "csingle"], "c8"),
    (&["D", "cdouble", "complex"], "c16"),
];

const NATIVE: char = if cfg!(target_endian = "big") { '>' } else { '<' };
const FOREIGN: char = if cfg!(target_endian = "big") { '<' } else { '>' };

/// The type of a file's elements.
#[derive(Debug, Clone)]
pub(super) struct Dtype {
    /// NumPy's name for the type, or the header's `descr` if accel has no such type.
    pub name: String,
    pub ty: Option<Type>,
    /// Whether its byte order is not this machine's.
    pub is_swapped: bool,
}

impl Dtype {
    /// Parses a header's `descr`. Returns `None` if the elements are Python objects.
    pub fn parse(descr: &str) -> Option<Dtype> {
        let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
        let code =
            ALIASES.iter().find(|(names, _)| names.contains(&code)).map_or(code, |row| row.1);
        let row = TYPES.iter().find(|row| row.1 == code || row.2 == descr);
        (!code.starts_with('O')).then(|| Dtype {
            name: row.map_or(descr, |row| row.2).to_owned(),
            ty: row.map(|row| row.0),
            is_swapped: descr.starts_with(FOREIGN),
        })
    }
}

impl Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty {
            Some(ty) => f.write_str(rust_name(ty)),
            None => write!(f, "'{}'", self.name),
        }
    }
}

/// The `descr` of `ty` in this machine's byte order, if NumPy has that type.
pub(super) fn descr(ty: Type) -> Option<String> {
    let order = if ty.bytes() == 1 { '|' } else { NATIVE };
    TYPES.iter().find(|row| row.0 == ty).map(|row| format!("{order}{}", row.1))
}

/// What a user calls the type of a column.
pub(super) fn rust_name(ty: Type) -> &'static str {
    TYPES.iter().find(|row| row.0 == ty).map_or("bf16", |row| row.3)
}
