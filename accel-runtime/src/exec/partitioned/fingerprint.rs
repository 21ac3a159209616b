//! Computes a fingerprint for each call, so that ranks can detect that they are not running the
//! same program on the same inputs. All ranks must run the same build.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use accel_ir::error::Result;

use super::PartitionLimits;
use crate::array::{Column, Host, RawArray};
use crate::exec::{Request, Routine};

/// Hashes a value identically in every process of one build. A faster hash would let the signs of
/// two constants cancel.
pub(in crate::exec) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Ranks compare only this many evenly spaced samples of a large array, since each rank otherwise
/// reads only its own shard.
const SAMPLES: usize = 16;
const SAMPLE_LEN: usize = 64;

/// Hashes the shape and the elements of an array, or samples of them. A column that is distributed
/// over the ranks contributes its identifier instead of its elements.
pub(super) fn array_fingerprint(array: &RawArray, splitting: PartitionLimits) -> u64 {
    let (mut hasher, len) = (DefaultHasher::new(), array.count());
    array.shape.hash(&mut hasher);
    let (samples, each) =
        if splitting.is_small(len) { (1, len) } else { (SAMPLES, SAMPLE_LEN.min(len)) };
    for column in &array.columns {
        let id = column.distributed_id();
        id.hash(&mut hasher);
        for sample in (0..samples).filter(|_| id.is_none()) {
            let start = ((len - each) as u128 * sample as u128 / (SAMPLES - 1) as u128) as usize;
            // A read error is ignored here, since the call itself will report it.
            let copy = column.copy_to_host(start..start + each, None).ok();
            copy.as_ref().and_then(Column::on_host).map(Host::bytes).hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// Wraps a routine that runs on several ranks, and adds the fingerprint to each request.
pub(in crate::exec) struct FingerprintedRoutine {
    pub routine: Arc<dyn Routine>,
    /// The hash of the program as it was traced, with its constants.
    pub program: u64,
    pub splitting: PartitionLimits,
}

impl Routine for FingerprintedRoutine {
    fn call(&self, inputs: Vec<Arc<RawArray>>, request: Request<'_>) -> Result<Vec<RawArray>> {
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
