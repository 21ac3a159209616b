//! Launches as data, alone or in a graph.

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
    /// Null, until a loop that repeats the launch puts its state here.
    Control,
    /// Likewise for whether the launch ends a round.
    EndsRound,
    /// Likewise for the loop's test.
    Test,
}

impl Word {
    /// What the kernel receives.
    pub fn bits(self, conditions: &[u64]) -> u64 {
        match self {
            Word::Plain(bits) | Word::Address(bits) => bits,
            Word::Condition(number) => conditions[number],
            Word::Control | Word::EndsRound | Word::Test => 0,
        }
    }
}

/// One launch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Work {
    /// The kernel.
    pub function: Handle,
    /// The size of the grid.
    pub blocks: u32,
    /// The size of a block.
    pub threads: u32,
    /// Each parameter is read from the start of one of these.
    pub arguments: Vec<Word>,
}

/// A step of a graph. It starts when the one before it is done.
#[derive(Debug, Clone)]
pub enum Node {
    /// A launch.
    Kernel(Work),
    /// Runs its steps as long as the condition with this number holds, as it does at first.
    While(usize, Vec<Node>),
}

/// A graph that is ready to launch.
#[derive(Debug, Default)]
pub struct Graph {
    /// Its description.
    pub template: Handle,
    /// What is launched.
    pub executable: Handle,
    /// Its outermost steps.
    pub nodes: Vec<Handle>,
}
