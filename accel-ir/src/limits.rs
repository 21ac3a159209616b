//! This module holds the documented limits on programs. A program that exceeds one is refused with
//! `ErrorKind::Limit`.

/// How deeply scalar control flow may nest. Traversals of the IR recurse only on nesting, so this
/// limit and [`MAX_ARRAY_NESTING`] bound their stack depth.
pub const MAX_NESTING: usize = 128;

/// How deeply `acond`, `awhile`, `afor`, `amap` and `ascan` may nest.
pub const MAX_ARRAY_NESTING: usize = 32;

/// The most array operations, sizes and scalar operations that one program may have in total.
pub const MAX_OPERATIONS: usize = 1 << 20;

/// The most primitive fields that an element may have.
pub const MAX_FIELDS: usize = 4096;

/// The most bytes in an element that an operator combines, counting each field as wide as the
/// widest and as at least 8 bytes. Threads exchange such elements through shared memory.
pub const MAX_COMBINED_BYTES: usize = 2560;

/// The most elements that a `Local` may have.
pub const MAX_LOCAL: usize = 1024;

/// The most bytes that the `Local`s of one kernel may take together. They lie on a thread's stack,
/// and CUDA allows no larger stack.
pub const MAX_LOCAL_BYTES: usize = 512 << 10;

/// The highest rank that a user's code sees.
pub const MAX_USER_RANK: usize = 6;

/// The highest rank of an array or a loop once nesting has added its levels. Beyond it axes are
/// merged, which hides the strides of reads. A batch of convolutions of volumes needs this many.
pub const MAX_RANK: usize = 9;
