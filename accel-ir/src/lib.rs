//! The intermediate representation (IR) of accel, with its builder, printer and verifier. This is
//! not a stable API: use `accel`.
//!
//! A [`Program`] is first-order SSA over *columns*, which are arrays of one primitive type. Its
//! array operations hold scalar functions, each a [`Code`]. Tracing flattens tuples and structs to
//! one column for each field, so nothing here knows of them.

mod array_op;
pub mod build;
pub mod builder;
mod capacity;
mod check;
mod code;
mod dataflow;
mod derivative;
pub mod error;
pub mod eval;
mod id;
pub mod induction;
pub mod limits;
mod message;
mod narrow;
mod native;
mod op;
mod origin;
pub mod poly;
pub mod print;
mod product;
mod program;
mod renaming;
mod size;
mod spelling;
mod stack;
pub mod text;
mod types;
pub mod verify;
mod widen;

pub use array_op::{ArrayOp, Fold, Kind, RowSort, Scan, Scatter};
pub use capacity::{Capacities, Capacity};
pub use check::{Check, Fault, MAX_CHECK_OPERANDS};
pub use code::{
    Args, Code, Def, If, Level, Loop, Region, Sink, Stmt, Store, Tile, Values, Vector, While,
};
pub use dataflow::Dataflow;
pub use derivative::Derivative;
pub use id::{ArrayId, Id, IdVec, SizeId, Value};
pub use message::{Formatter, MAX_MESSAGE_WORDS, Message, Part};
pub use native::{Custom, FFT_HEADROOM, Library, Native};
pub use op::{Binary, Op, Snippet, Unary, inverse};
pub use origin::{ArithmeticChecks, Given, Origin};
pub use product::{Epilogue, Factor, Product, Scalar, Strided};
pub use program::{
    ArrayType, Block, Control, Flow, Instr, Port, Program, Signature, Sort, Trim, Work, columns_of,
    sizes_of,
};
pub use renaming::Renaming;
pub use size::{HostStmt, Requirement, Rule, Shape, SizeDef, SizeOp, Sizes, element_count};
pub use stack::Stack;
pub use types::{Type, struct_bytes};
pub use widen::{Widened, rounded_fields};
