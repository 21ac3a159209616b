//! Gives each call a fingerprint, by which ranks see that they do not run the same thing.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHasher;

use super::Splitting;
use crate::array::RawArray;
use crate::error::Result;
use crate::exec::{Request, Routine};

/// A routine of several ranks.
pub(in crate::exec) struct Compared {
    pub routine: Arc<dyn Routine>,
    /// The hash of the program as it was traced, with its constants.
    pub program: u64,
    pub splitting: Splitting,
}

impl Routine for Compared {
    fn call(&self, inputs: &[Arc<RawArray>], request: Request<'_>) -> Result<Vec<RawArray>> {
        let mut hasher = FxHasher::default();
        self.program.hash(&mut hasher);
        for input in inputs {
            input.shape.hash(&mut hasher);
            let small = input.columns.iter().filter(|_| self.splitting.is_small(input.count()));
            // No rank can read what is spread. Other failures are for the call to report.
            for copy in small.filter_map(|column| column.excerpt(0..input.count(), None).ok()) {
                copy.on_host().map(|host| host.bytes()).hash(&mut hasher);
            }
        }
        self.routine.call(inputs, Request { fingerprint: hasher.finish(), ..request })
    }

    fn warm_up(&self, inputs: &[Arc<RawArray>]) -> Result<()> {
        self.routine.warm_up(inputs)
    }
}
