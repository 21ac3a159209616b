//! Lays out the memory through which threads cooperate, and names its versions.
//!
//! The builder takes two reads of one array at one offset to be equal. So each *version* of a
//! buffer, which is its contents between two writes, gets an array name of its own.

use accel_ir::builder::remove_dead_code;
use accel_ir::{ArrayId, Code, Id, Level, Op, Stmt, Type, Value};
use rustc_hash::FxHashMap;

use super::Lowered;

/// Versions are numbered from here, which is beyond the arrays of any program.
const FIRST_VERSION: usize = 1 << 31;

/// Each buffer starts at a multiple of this.
const ALIGNMENT: u32 = 16;

/// Where an array lies that is none of a kernel's operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pointer {
    /// It is a version of this operand.
    Operand(ArrayId),
    /// It is in scratch memory.
    Scratch {
        /// The kind of memory.
        memory: Memory,
        /// The type of its elements.
        ty: Type,
        /// The bytes before it.
        offset: u32,
    },
}

/// The kinds of scratch memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Memory {
    /// The block's shared memory.
    Shared,
    /// Global memory that all blocks share.
    Exchange,
    /// The `i64` in which a launch leaves the number of iterations that it ran.
    Progress,
}

/// Memory that threads write and read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Buffer {
    pub pointer: Pointer,
    /// The threads that see each other's elements, or `None` if no barrier needs to be placed for
    /// it.
    pub level: Option<Level>,
    /// Whether it has two halves, for even and for odd iterations.
    pub is_double: bool,
}

#[derive(Debug, Default)]
pub(super) struct Buffers {
    /// The buffer of each version, and its iteration, counted from the first of an unrolled group.
    versions: Vec<(Buffer, u32)>,
    /// For each access to an exchange, by its version and its offset, the row if that is a constant.
    rows: FxHashMap<(ArrayId, Value), Option<u64>>,
    shared_bytes: u32,
    exchange_bytes: u32,
}

impl Buffers {
    /// Reserves `count` elements.
    pub fn reserve(&mut self, memory: Memory, ty: Type, count: u32) -> Pointer {
        let used = if memory == Memory::Shared {
            &mut self.shared_bytes
        } else {
            &mut self.exchange_bytes
        };
        let offset = *used;
        *used += (count * ty.bytes() as u32).next_multiple_of(ALIGNMENT);
        Pointer::Scratch { memory, ty, offset }
    }

    /// A new name for a buffer's contents in an iteration.
    pub fn version(&mut self, buffer: Buffer, iteration: u32) -> ArrayId {
        self.versions.push((buffer, iteration));
        ArrayId::new(FIRST_VERSION + self.versions.len() - 1)
    }

    /// The buffer and the iteration of a version.
    pub fn of(&self, array: ArrayId) -> Option<(Buffer, u32)> {
        self.versions.get(array.index().checked_sub(FIRST_VERSION)?).copied()
    }

    pub fn pointer(&self, array: ArrayId) -> Option<Pointer> {
        self.of(array).map(|(buffer, _)| buffer.pointer)
    }

    /// Notes which row of an exchange an access touches.
    pub fn note_row(&mut self, version: ArrayId, offset: Value, row: Option<u64>) {
        self.rows.insert((version, offset), row);
    }

    /// Removes the stores of straight-line code to those rows of exchanges that no thread reads
    /// before they are stored again.
    pub fn drop_unread_rows(&self, code: &mut Code) {
        let values = &code.values;
        let access = |array: ArrayId, index: &[Value]| {
            Some((self.pointer(array)?, *self.rows.get(&(array, *index.first()?))?))
        };
        // The position of the latest read and of the latest store, counted from the end.
        let (mut reads, mut stores) = (FxHashMap::default(), FxHashMap::default());
        let mut kept = Vec::new();
        for (at, stmt) in std::mem::take(&mut code.body.stmts).into_iter().rev().enumerate() {
            if let Stmt::Store(store) = &stmt
                && let Some((pointer, row)) = access(store.array, &store.index)
            {
                let next_read = reads.get(&(pointer, row)).max(reads.get(&(pointer, None)));
                if next_read.copied() <= stores.insert((pointer, row), at) {
                    continue;
                }
            }
            let mut visit = |stmt: &Stmt, _| {
                if let Stmt::Let(value) = *stmt
                    && let Op::Read(array) = values[value].op
                {
                    reads.extend(access(array, &values[value].args).map(|key| (key, at)));
                }
            };
            visit(&stmt, 0);
            stmt.regions().iter().for_each(|region| region.each_stmt(&mut visit));
            kept.push(stmt);
        }
        code.body.stmts = kept.into_iter().rev().collect();
        remove_dead_code(code);
    }

    pub fn finish(self, code: Code) -> Lowered {
        let named = (FIRST_VERSION..).map(ArrayId::new).zip(&self.versions);
        let pointers = named.map(|(array, (buffer, _))| (array, buffer.pointer)).collect();
        Lowered {
            code,
            pointers,
            shared_bytes: self.shared_bytes,
            exchange_bytes: self.exchange_bytes,
        }
    }
}
