//! Gives each call a fingerprint, by which ranks see that they do not run the same thing.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Splitting;
use crate::array::{Column, Host, RawArray};
use crate::error::Result;
use crate::exec::{Request, Routine};

/// The same in each process of one build. A faster hash would let the signs of two constants cancel.
pub(in crate::exec) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A routine of several ranks.
pub(in crate::exec) struct Compared {
    pub routine: Arc<dyn Routine>,
    /// The hash of the program as it was traced, with its constants.
    pub program: u64,
    pub splitting: Splitting,
}

impl Routine for Compared {
    fn call(&self, inputs: &[Arc<RawArray>], request: Request<'_>) -> Result<Vec<RawArray>> {
        let mut hasher = DefaultHasher::new();
        self.program.hash(&mut hasher);
        for input in inputs {
            input.shape.hash(&mut hasher);
            for column in input.columns.iter().filter(|_| self.splitting.is_small(input.count())) {
                // No rank can read what is spread. Other failures are for the call to report.
                let copy = match column.on_host() {
                    Some(_) => Some(column.clone()),
                    None => column.excerpt(0..input.count(), None).ok(),
                };
                copy.as_ref().and_then(Column::on_host).map(Host::bytes).hash(&mut hasher);
            }
        }
        request.sinks.iter().for_each(|(_, sink)| sink.path().hash(&mut hasher));
        self.routine.call(inputs, Request { fingerprint: hasher.finish(), ..request })
    }

    fn warm_up(&self, inputs: &[Arc<RawArray>]) -> Result<()> {
        self.routine.warm_up(inputs)
    }
}
