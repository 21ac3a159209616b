//! Gives each call a fingerprint, by which ranks see that they do not run the same thing.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use accel_ir::error::Result;

use super::Splitting;
use crate::array::{Column, Host, RawArray};
use crate::exec::{Request, Routine};

/// The same in each process of one build. A faster hash would let the signs of two constants cancel.
pub(in crate::exec) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Of a large array, ranks compare this many evenly spaced samples, since each reads only its share.
const SAMPLES: usize = 16;
const SAMPLE_LEN: usize = 64;

/// The same on ranks that hold the same array. One that is spread over them is known by its name.
pub(super) fn array_fingerprint(array: &RawArray, splitting: Splitting) -> u64 {
    let (mut hasher, len) = (DefaultHasher::new(), array.count());
    array.shape.hash(&mut hasher);
    let (samples, each) =
        if splitting.is_small(len) { (1, len) } else { (SAMPLES, SAMPLE_LEN.min(len)) };
    for column in &array.columns {
        let name = column.name_among_ranks();
        name.hash(&mut hasher);
        for sample in (0..samples).filter(|_| name.is_none()) {
            let start = ((len - each) as u128 * sample as u128 / (SAMPLES - 1) as u128) as usize;
            // A failure to read is for the call to report.
            let copy = column.excerpt(start..start + each, None).ok();
            copy.as_ref().and_then(Column::on_host).map(Host::bytes).hash(&mut hasher);
        }
    }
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
        inputs.iter().for_each(|input| array_fingerprint(input, self.splitting).hash(&mut hasher));
        request.sinks.iter().for_each(|(_, sink)| sink.path().hash(&mut hasher));
        self.routine.call(inputs, Request { fingerprint: hasher.finish(), ..request })
    }

    fn warm_up(&self, inputs: &[Arc<RawArray>]) -> Result<()> {
        self.routine.warm_up(inputs)
    }
}
