//! Chooses how to cut a share into chunks: along which loop, and with which reads kept for all of them.
//! A way must fit the memory, and must not move its inputs over and over.

use accel_ir::error::Site;

use super::chunks::length;
use super::describe::reader;
use super::{Chunks, Sized, Units};
use crate::kernel::{Geometry, Purpose};

/// Where chunks are sampled, in percent. Seams tend to lie at the ends and at simple fractions.
const INSIDE: [u64; 3] = [17, 43, 79];
const SEAMS: [u64; 3] = [0, 50, 100];
/// A way is cheap if it moves at most this many times what the pass has to.
const CHEAP: u64 = 4;
/// Beyond this, an error serves the user better than the wait.
const BEARABLE: u64 = 32;

/// The memory that a share may use, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// In all.
    pub room: u64,
    /// A chunk gains nothing by taking more than this.
    pub chunk: u64,
    /// Whether to make chunks even if the whole would fit.
    pub prefers_chunks: bool,
}

/// A form that might run a share.
#[derive(Debug, Clone, Copy)]
pub struct Candidate<'a> {
    /// The form, at the sizes of the call.
    pub sized: Sized<'a>,
    /// Where its kernel may be cut.
    pub units: Units,
    /// If its inner loop may be cut, whether it then takes one row at a time.
    pub is_by_rows: Option<bool>,
}

/// Why a share cannot be run.
#[derive(Debug, Clone, Copy)]
pub struct Shortfall {
    /// The least memory that would do.
    pub bytes: u64,
    /// The operation, if any, whose read takes most of that because no chunk can do without it.
    pub reader: Option<Site>,
}

impl Candidate<'_> {
    /// The least lengths of each kind of chunk that it can take.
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

/// One way to cut a share, with what it costs.
struct Way<'a> {
    candidate: &'a Candidate<'a>,
    chunks: Chunks<'a>,
    /// The memory that its shortest chunks would take.
    least_bytes: u64,
    /// The bytes that it moves in all, roughly.
    traffic: u64,
}

fn median(mut samples: [u64; 3]) -> u64 {
    samples.sort_unstable();
    samples[1]
}

/// What `bytes` for each `part` come to over a share.
fn scaled(bytes: u64, part: &Geometry, shard: &Geometry) -> u64 {
    let points = |one: &Geometry| u128::from(one.points().max(1));
    u64::try_from(u128::from(bytes) * points(shard) / points(part)).unwrap_or(u64::MAX)
}

impl<'a> Way<'a> {
    fn new(candidate: &'a Candidate<'a>, mut chunks: Chunks<'a>, budget: Budget) -> Way<'a> {
        let (sized, shard) = (chunks.sized, chunks.shard());
        let windows = sized.windows(&shard).into_iter().zip(&chunks.steady);
        let kept = sized.read_bytes(windows.map(|(all, &stays)| if stays { all } else { 0..0 }));
        let [scattered, _] = sized.written_bytes(&shard);
        let fixed = kept.saturating_add(scattered).saturating_add(candidate.units.carry_bytes);

        let shortest = |percent| chunks.moving(&chunks.shortest_at(percent));
        let (inside, seams) = (INSIDE.map(shortest), SEAMS.map(shortest));
        let worst = inside.into_iter().chain(seams).fold(0, u64::max);
        // A chunk should hold as much of its own as of its halos. One arrives while another is worked
        // on and leaves, and a third leaves room for scratch.
        // A halo or a total must not halve a chunk that would otherwise just fit.
        let roomy = budget.chunk.saturating_add(budget.chunk / 16);
        let wanted = roomy.max(median(inside).saturating_mul(2));
        chunks.most = wanted.min(budget.room.saturating_sub(fixed) / 3);

        let samples =
            INSIDE.map(|percent| chunks.at(percent)).map(|one| (chunks.moving(&one), one));
        let largest = samples.iter().map(|(bytes, _)| *bytes).fold(worst, u64::max);
        let traffic = median(samples.map(|(bytes, part)| scaled(bytes, &part, &shard)));
        let with_two = |moving: u64| fixed.saturating_add(moving.saturating_mul(2));
        chunks.bytes = with_two(largest);
        Way {
            candidate,
            chunks,
            least_bytes: with_two(worst),
            traffic: traffic.saturating_add(fixed),
        }
    }

    /// The same, with each read kept that its chunks would bring many times over, if there is any.
    fn keeping_more(&self, budget: Budget) -> Option<Way<'a>> {
        let (mut chunks, shard) = (self.chunks.clone(), self.chunks.shard());
        let samples = INSIDE.map(|percent| chunks.at(percent));
        let samples = samples.each_ref().map(|part| (part, chunks.sized.lengths(part)));
        for (k, all) in chunks.sized.lengths(&shard).into_iter().enumerate() {
            let brought = samples.each_ref().map(|(part, own)| scaled(own[k], part, &shard));
            chunks.steady[k] |= median(brought) / CHEAP > all;
        }
        (chunks.steady != self.chunks.steady).then(|| Way::new(self.candidate, chunks, budget))
    }

    fn shortfall(&self) -> Shortfall {
        let Chunks { sized, steady, .. } = &self.chunks;
        let windows = sized.windows(&self.chunks.shard());
        let bytes = |k: &usize| {
            let len = if steady[*k] { length(&windows[*k]) } else { 0 };
            len.saturating_mul(sized.form.kernel.reads[*k].ty.bytes() as u64)
        };
        let read = (0..steady.len()).max_by_key(bytes).filter(|k| bytes(k) > self.least_bytes / 4);
        Shortfall { bytes: self.least_bytes, reader: read.map(|k| reader(sized.form, k)) }
    }
}

/// For each read, whether even the shortest chunks need most of it.
fn needed_by_all(chunks: &Chunks<'_>) -> Vec<bool> {
    let (shard, samples) = (chunks.shard(), INSIDE.map(|percent| chunks.shortest_at(percent)));
    let is_fine = 4 * samples[0].points() <= shard.points();
    let samples = samples.map(|part| chunks.sized.lengths(&part));
    let is_needed = |(k, all): (usize, u64)| {
        let typical = median(samples.each_ref().map(|own| own[k]));
        if is_fine { typical > all / 2 } else { typical >= all }
    };
    chunks.sized.lengths(&shard).into_iter().enumerate().map(is_needed).collect()
}

/// Chooses among some forms, of which the first is preferred and can run the share whole. Gives the
/// form, and its chunks.
pub fn cut<'a>(
    candidates: &'a [Candidate<'a>],
    segments: &'a [Geometry],
    budget: Budget,
) -> Result<(&'a Candidate<'a>, Chunks<'a>), Shortfall> {
    let (first, resident) = (&candidates[0], Chunks::resident(candidates[0].sized, segments));
    let fits = resident.bytes <= budget.room;
    if fits && !budget.prefers_chunks {
        return Ok((first, resident));
    }
    // A pass that reads its inputs many times has work to match, and may bring them again.
    let reads = first.sized.form.kernel.reads.iter().filter(|read| !read.shape.is_empty());
    let per_point: u64 = reads.map(|read| read.ty.bytes() as u64).sum();
    let needed = resident.bytes.max(per_point.saturating_mul(resident.shard().points()));
    let is_within = |way: &Way<'_>, times: u64| way.traffic <= needed.saturating_mul(times);

    let mut ways = Vec::new();
    for candidate in candidates {
        for least in candidate.lengths() {
            let mut chunks = Chunks::resident(candidate.sized, segments);
            chunks.least = least;
            chunks.steady = needed_by_all(&chunks);
            let way = Way::new(candidate, chunks, budget);
            let other = (!is_within(&way, CHEAP)).then(|| way.keeping_more(budget)).flatten();
            ways.extend([way].into_iter().chain(other));
        }
    }
    let smallest = |times: u64| {
        ways.iter().filter(|way| is_within(way, times)).min_by_key(|way| way.least_bytes)
    };
    let modest = smallest(CHEAP).map_or(0, |way| way.least_bytes.saturating_mul(2));
    let enough = budget.room.min(budget.chunk.max(modest));
    let cheap = ways.iter().find(|way| is_within(way, CHEAP) && way.least_bytes <= enough);
    let fitting = ways.iter().filter(|way| way.least_bytes <= budget.room && !fits);
    let dear = fitting.filter(|way| is_within(way, BEARABLE)).min_by_key(|way| way.traffic);
    match cheap.or(dear) {
        Some(way) => Ok((way.candidate, way.chunks.clone())),
        None if fits => Ok((first, resident)),
        None => {
            let Shortfall { bytes, reader } = smallest(BEARABLE)
                .map_or(Shortfall { bytes: u64::MAX, reader: None }, Way::shortfall);
            Err(Shortfall { bytes: bytes.min(resident.bytes), reader })
        }
    }
}
