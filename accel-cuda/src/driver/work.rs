//! Describes kernel launches as plain data, so that they can be queued, compared and placed in
//! graphs.

use super::{Address, Handle};

/// A kernel's argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Word {
    /// A number.
    Plain(u64),
    /// The start of a buffer.
    Address(Address),
    /// The handle of the graph's condition with this number.
    Condition(usize),
    /// A placeholder for the loop's control block. It is null unless a graph loop fills it in.
    Control,
    /// A placeholder for whether the launch ends an iteration of a graph loop.
    EndsIteration,
    /// A placeholder for the address of a graph loop's test.
    Test,
}

impl Word {
    /// What the kernel receives.
    pub fn bits(self, conditions: &[u64]) -> u64 {
        match self {
            Word::Plain(bits) | Word::Address(bits) => bits,
            Word::Condition(number) => conditions[number],
            Word::Control | Word::EndsIteration | Word::Test => 0,
        }
    }
}

/// One launch.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KernelLaunch {
    /// The kernel.
    pub function: Handle,
    /// The size of the grid.
    pub blocks: u32,
    /// The size of a block.
    pub threads: u32,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// Whether all blocks must be resident at once. No graph holds such a launch.
    pub is_cooperative: bool,
    /// The arguments. The driver reads each parameter from the first bytes of its word.
    pub arguments: Vec<Word>,
}

/// A node of a graph, which starts when the node before it is done.
#[derive(Debug, Clone)]
pub enum Node {
    /// A launch.
    Kernel(KernelLaunch),
    /// Runs its nodes while the condition with this number holds. A condition starts as true.
    While(usize, Vec<Node>),
}

/// A graph that is ready to launch.
#[derive(Debug, Default)]
pub struct Graph {
    /// The `CUgraph` that describes it.
    pub template: Handle,
    /// The instantiated `CUgraphExec`.
    pub executable: Handle,
    /// Its top-level nodes.
    pub nodes: Vec<Handle>,
}
