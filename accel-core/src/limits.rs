//! The stated limits. A program beyond one is refused with `ErrorKind::Limit`.

/// How deeply scalar control flow may nest. Walks recurse on nesting and on nothing else, so this
/// bounds their stack.
pub const MAX_NESTING: usize = 128;

/// The highest rank of an array.
pub const MAX_RANK: usize = 6;
