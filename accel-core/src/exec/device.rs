//! What the executor asks of a processor.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use crate::array::{Buffer, Place};
use crate::error::Result;
use crate::ir::{MAX_CHECK_OPERANDS, SizeId, Sizes, Type};
use crate::plan::Pass;
use crate::settings::Log;

/// The length of a call's failure record, in 64-bit words. The first is zero until a check fails,
/// and then one more than its [number](Launch::failure). The rest are its operands.
pub const FAILURE_WORDS: usize = 1 + MAX_CHECK_OPERANDS;

/// A processor with memory of its own. Its work runs in the order in which it was queued.
pub trait Device: Debug + Send + Sync + 'static {
    /// Its memory.
    type Buffer: Buffer;
    /// All that decides which kernel suits a launch. A pass has few classes.
    type Class: PartialEq + Send + Sync;
    /// A pass, compiled for one class.
    type Kernel: Send + Sync;
    /// Keeps the device current on this thread while it lives.
    type Entered<'a>;

    /// Names its memory.
    fn place(&self) -> Place;

    /// What to print.
    fn log(&self) -> Log;

    /// Makes the device current. The methods below are called only while it is.
    fn enter(&self) -> Result<Self::Entered<'_>>;

    /// Memory with any contents. `bytes` is not zero.
    fn allocate(&self, bytes: usize) -> Result<Self::Buffer>;

    /// Memory that holds zeros.
    fn allocate_zeroed(&self, bytes: usize) -> Result<Self::Buffer>;

    /// Memory that holds a copy of `bytes`.
    fn upload(&self, bytes: &[u8]) -> Result<Self::Buffer>;

    /// Memory that holds a copy of the first `bytes` of `source`.
    fn copy(&self, source: &Self::Buffer, bytes: usize) -> Result<Self::Buffer>;

    /// Chooses how to run a launch.
    fn classify(&self, launch: &Launch<'_, Self::Buffer>) -> Self::Class;

    /// Makes the kernel for a class.
    fn compile(&self, pass: &Pass, class: &Self::Class) -> Result<Self::Kernel>;

    /// Queues a kernel that was compiled for the class of `launch`.
    fn launch(&self, kernel: &Self::Kernel, launch: &Launch<'_, Self::Buffer>) -> Result<()>;

    /// Queues a sort, and gives a buffer for each column.
    fn sort(&self, sorting: &Sorting<Self::Buffer>) -> Result<Vec<Self::Buffer>>;

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;
}

/// What stands for a column in a launch.
#[derive(Debug)]
pub enum Binding<B> {
    /// Some of the column, or all of it. It holds whatever the launch touches.
    Buffer {
        /// The memory.
        buffer: Arc<B>,
        /// The position in the column of the buffer's first element.
        origin: u64,
    },
    /// The bits of a scalar input.
    Value(u64),
    /// The column has no elements.
    Empty,
}

/// One run of a pass.
#[derive(Debug)]
pub struct Launch<'a, B> {
    /// What to run.
    pub pass: &'a Pass,
    /// The sizes of the call.
    pub sizes: &'a Sizes,
    /// The part of the pass's first axis to run; `0..1` if it has no axis.
    pub range: Range<u64>,
    /// One for each of the pass's [operands](Pass::operands).
    pub bindings: Vec<Binding<B>>,
    /// If the pass [sees failures](Pass::sees_failures), their record and the number of its first
    /// check. The low half of that counts the checks of the plan, and the high half the launches.
    pub failure: Option<(&'a B, u64)>,
}

/// One run of a [`Sort`](crate::ir::Sort).
#[derive(Debug)]
pub struct Sorting<B> {
    /// The key, then the columns that move with it.
    pub columns: Vec<(Type, Arc<B>)>,
    /// The length of each, which is not zero.
    pub len: u64,
    /// Keys differ only in this many low bits, and at least one.
    pub bits: u32,
}

/// The positions that a launch covers, in row-major order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Geometry {
    /// Of the outermost loop.
    pub outer: Range<u64>,
    /// Of the loop inside it; `0..1` if there is none.
    pub inner: Range<u64>,
}

impl<B> Launch<'_, B> {
    /// The number of elements of a shape.
    pub fn count(&self, shape: &[SizeId]) -> u64 {
        shape.iter().map(|&size| self.sizes[size] as u64).product()
    }

    /// The positions that it covers.
    pub fn geometry(&self) -> Geometry {
        let inner = self.pass.inner.as_deref().unwrap_or_default();
        let ranged = |shape: &[SizeId]| {
            let stride = self.count(shape.get(1..).unwrap_or_default());
            self.range.start * stride..self.range.end * stride
        };
        match self.pass.outer[..] {
            [] => Geometry { outer: 0..1, inner: ranged(inner) },
            _ => Geometry { outer: ranged(&self.pass.outer), inner: 0..self.count(inner) },
        }
    }
}
