//! The stated limits. A program beyond one is refused with `ErrorKind::Limit`.

/// How deeply scalar control flow may nest. Walks recurse on nesting and on nothing else, so this
/// and the next bound their stack.
pub const MAX_NESTING: usize = 128;

/// How deeply `acond`, `awhile` and `afor` may nest.
pub const MAX_ARRAY_NESTING: usize = 32;

/// The array operations, sizes and scalar operations of one program, in all.
pub const MAX_OPERATIONS: usize = 1 << 20;

/// The primitive fields of an element.
pub const MAX_FIELDS: usize = 4096;

/// The bytes of an element that an operator combines, counting each field as the widest and
/// as at least 8. Threads exchange such elements through shared memory.
pub const MAX_COMBINED_BYTES: usize = 2560;

/// The length of a `Local`.
pub const MAX_LOCAL: usize = 1024;

/// The bytes of all the `Local`s of a compiled pass, which lie on a thread's stack. CUDA allows no more.
pub const MAX_LOCAL_BYTES: usize = 512 << 10;

/// The highest rank of an array.
pub const MAX_RANK: usize = 6;
