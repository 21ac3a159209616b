//! This module chooses a chunking strategy for a shard: which loop to cut, and which reads to keep
//! on the device for all chunks. A strategy must fit the memory budget, and must not transfer its
//! inputs over and over. Costs are estimated from a few sample chunks.

use accel_ir::error::Site;

use super::chunks::length;
use super::describe::reader;
use super::{Chunks, CutUnits, SizedForm};
use crate::kernel::{Geometry, Purpose};

/// Where typical chunks are sampled, in percent of the shard. These avoid the ends and simple
/// fractions, where seams (jumps in an index, as in a concatenation) tend to lie.
const TYPICAL: [u64; 3] = [17, 43, 79];
/// Where the chunks that may cross a seam are sampled.
const SEAMS: [u64; 3] = [0, 50, 100];
/// A strategy is cheap if it transfers at most this many times the bytes that the kernel needs.
const CHEAP_TRAFFIC: u64 = 4;
/// If a strategy transfers more than this many times the bytes needed, an error serves the user
/// better than the wait.
const MAX_TRAFFIC: u64 = 32;

/// The memory that a shard may use, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// The total.
    pub room: u64,
    /// A chunk gains nothing by taking more than this.
    pub chunk: u64,
    /// Whether to make chunks even if the whole shard would fit.
    pub prefers_chunks: bool,
}

/// A form that might run a shard.
#[derive(Debug, Clone, Copy)]
pub struct Candidate<'a> {
    /// The form, at the sizes of the call.
    pub sized: SizedForm<'a>,
    /// Where the form's kernel may be cut.
    pub units: CutUnits,
    /// `None` unless the form cuts the inner loop. Otherwise, whether a chunk can hold only one
    /// row.
    pub is_by_rows: Option<bool>,
}

/// Why a shard does not fit its budget.
#[derive(Debug, Clone, Copy)]
pub struct Shortfall {
    /// The least memory that would suffice.
    pub bytes: u64,
    /// The operation, if any, whose read takes much of that memory because every chunk needs it.
    pub reader: Option<Site>,
}

impl Candidate<'_> {
    /// The values of [`Chunks::min_lengths`] that are worth trying for this form.
    fn lengths(&self) -> impl Iterator<Item = [Option<u64>; 2]> {
        let (kernel, rows) = (&self.sized.form.kernel, self.units.outer);
        let is_one_row = self.sized.sizes.count(&kernel.outer) == 1;
        let kinds = match (self.is_by_rows, self.units.inner) {
            (None, _) if kernel.outer.is_empty() || kernel.purpose == Purpose::Segments => {
                [None; 2]
            }
            (None, _) => [Some([Some(rows), None]), None],
            (Some(_), None) => [None; 2],
            (Some(is_by_rows), leaf) => [
                (!is_by_rows || is_one_row).then_some([None, leaf]),
                (!is_one_row && (!is_by_rows || rows == 1)).then_some([Some(rows), leaf]),
            ],
        };
        kinds.into_iter().flatten()
    }
}

/// A chunking strategy for a shard, with its costs.
struct Strategy<'a> {
    candidate: &'a Candidate<'a>,
    chunks: Chunks<'a>,
    /// The memory that the strategy would take with its shortest chunks.
    least_bytes: u64,
    /// Roughly how many bytes the strategy transfers in total.
    traffic: u64,
}

fn median(mut samples: [u64; 3]) -> u64 {
    samples.sort_unstable();
    samples[1]
}

/// Extrapolates the `bytes` of one `part` to the whole shard.
fn scaled(bytes: u64, part: &Geometry, shard: &Geometry) -> u64 {
    let points = |part: &Geometry| u128::from(part.points().max(1));
    u64::try_from(u128::from(bytes) * points(shard) / points(part)).unwrap_or(u64::MAX)
}

impl<'a> Strategy<'a> {
    fn new(candidate: &'a Candidate<'a>, mut chunks: Chunks<'a>, budget: Budget) -> Strategy<'a> {
        let (sized, shard) = (chunks.sized, chunks.shard());
        let windows = sized.windows(&shard).into_iter().zip(&chunks.stays_on_device);
        let kept = sized.read_bytes(windows.map(|(all, &stays)| if stays { all } else { 0..0 }));
        let [scattered, _] = sized.written_bytes(&shard);
        let fixed = kept.saturating_add(scattered).saturating_add(candidate.units.carry_bytes);

        let shortest = |percent| chunks.chunk_bytes(&chunks.shortest_at(percent));
        let (typical, seams) = (TYPICAL.map(shortest), SEAMS.map(shortest));
        let worst = typical.into_iter().chain(seams).fold(0, u64::max);
        // A halo or a total must not halve a chunk that would otherwise just fit, hence the slack.
        // A chunk should also hold at least as much of its own data as of its halos. It gets at
        // most a third of the free memory: one chunk arrives while another is computed and copied
        // back, and the last third is for scratch.
        let with_slack = budget.chunk.saturating_add(budget.chunk / 16);
        let wanted = with_slack.max(median(typical).saturating_mul(2));
        chunks.max_bytes = wanted.min(budget.room.saturating_sub(fixed) / 3);

        let samples =
            TYPICAL.map(|percent| chunks.at(percent)).map(|part| (chunks.chunk_bytes(&part), part));
        let largest = samples.iter().map(|(bytes, _)| *bytes).fold(worst, u64::max);
        let traffic = median(samples.map(|(bytes, part)| scaled(bytes, &part, &shard)));
        let with_two = |chunk_bytes: u64| fixed.saturating_add(chunk_bytes.saturating_mul(2));
        chunks.bytes = with_two(largest);
        Strategy {
            candidate,
            chunks,
            least_bytes: with_two(worst),
            traffic: traffic.saturating_add(fixed),
        }
    }

    /// A variant of this strategy that keeps on the device each read that its chunks would transfer
    /// many times over. Returns `None` if there is no such read.
    fn keeping_more(&self, budget: Budget) -> Option<Strategy<'a>> {
        let (mut chunks, shard) = (self.chunks.clone(), self.chunks.shard());
        let samples = TYPICAL.map(|percent| chunks.at(percent));
        let samples = samples.each_ref().map(|part| (part, chunks.sized.lengths(part)));
        for (k, all) in chunks.sized.lengths(&shard).into_iter().enumerate() {
            let transferred = samples.each_ref().map(|(part, own)| scaled(own[k], part, &shard));
            chunks.stays_on_device[k] |= median(transferred) / CHEAP_TRAFFIC > all;
        }
        (chunks.stays_on_device != self.chunks.stays_on_device)
            .then(|| Strategy::new(self.candidate, chunks, budget))
    }

    fn shortfall(&self) -> Shortfall {
        let Chunks { sized, stays_on_device, .. } = &self.chunks;
        let windows = sized.windows(&self.chunks.shard());
        let bytes = |k: &usize| {
            let len = if stays_on_device[*k] { length(&windows[*k]) } else { 0 };
            len.saturating_mul(sized.form.kernel.reads[*k].ty.bytes() as u64)
        };
        let read = (0..stays_on_device.len())
            .max_by_key(bytes)
            .filter(|k| bytes(k) > self.least_bytes / 4);
        Shortfall { bytes: self.least_bytes, reader: read.map(|k| reader(sized.form, k)) }
    }
}

/// For each read, whether even the shortest chunks need most of the shard's window.
fn needed_by_all(chunks: &Chunks<'_>) -> Vec<bool> {
    let (shard, samples) = (chunks.shard(), TYPICAL.map(|percent| chunks.shortest_at(percent)));
    let is_fine = 4 * samples[0].points() <= shard.points();
    let samples = samples.map(|part| chunks.sized.lengths(&part));
    let is_needed = |(k, all): (usize, u64)| {
        let typical = median(samples.each_ref().map(|own| own[k]));
        if is_fine { typical > all / 2 } else { typical >= all }
    };
    chunks.sized.lengths(&shard).into_iter().enumerate().map(is_needed).collect()
}

/// Chooses a form among `candidates` and a chunking strategy for the shard that consists of
/// `sections`. The first candidate is preferred, and must be able to run the shard whole.
pub fn cut<'a>(
    candidates: &'a [Candidate<'a>],
    sections: &'a [Geometry],
    budget: Budget,
) -> Result<(&'a Candidate<'a>, Chunks<'a>), Shortfall> {
    let (first, resident) = (&candidates[0], Chunks::resident(candidates[0].sized, sections));
    let fits = resident.bytes <= budget.room;
    if fits && !budget.prefers_chunks {
        return Ok((first, resident));
    }
    // A kernel that reads its inputs many times has work to match, so it can afford to transfer
    // them again.
    let reads = first.sized.form.kernel.reads.iter().filter(|read| !read.shape.is_empty());
    let per_point: u64 = reads.map(|read| read.ty.bytes() as u64).sum();
    let needed = resident.bytes.max(per_point.saturating_mul(resident.shard().points()));
    let is_within =
        |strategy: &Strategy<'_>, times: u64| strategy.traffic <= needed.saturating_mul(times);

    let mut strategies = Vec::new();
    for candidate in candidates {
        for min_lengths in candidate.lengths() {
            let mut chunks = Chunks::resident(candidate.sized, sections);
            (chunks.min_lengths, chunks.in_boxes) = (min_lengths, candidate.units.in_boxes);
            chunks.stays_on_device = needed_by_all(&chunks);
            let strategy = Strategy::new(candidate, chunks, budget);
            let other = (!is_within(&strategy, CHEAP_TRAFFIC))
                .then(|| strategy.keeping_more(budget))
                .flatten();
            strategies.extend([strategy].into_iter().chain(other));
        }
    }
    let smallest = |times: u64| {
        strategies
            .iter()
            .filter(|strategy| is_within(strategy, times))
            .min_by_key(|strategy| strategy.least_bytes)
    };
    let modest =
        smallest(CHEAP_TRAFFIC).map_or(0, |strategy| strategy.least_bytes.saturating_mul(2));
    let enough = budget.room.min(budget.chunk.max(modest));
    let cheap = strategies
        .iter()
        .find(|strategy| is_within(strategy, CHEAP_TRAFFIC) && strategy.least_bytes <= enough);
    let fitting = strategies.iter().filter(|strategy| strategy.least_bytes <= budget.room && !fits);
    let costly = fitting
        .filter(|strategy| is_within(strategy, MAX_TRAFFIC))
        .min_by_key(|strategy| strategy.traffic);
    match cheap.or(costly) {
        Some(strategy) => Ok((strategy.candidate, strategy.chunks.clone())),
        None if fits => Ok((first, resident)),
        None => {
            let Shortfall { bytes, reader } = smallest(MAX_TRAFFIC)
                .map_or(Shortfall { bytes: u64::MAX, reader: None }, Strategy::shortfall);
            Err(Shortfall { bytes: bytes.min(resident.bytes), reader })
        }
    }
}
