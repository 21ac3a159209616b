//! Cuts a share into chunks that fit some memory. Those of an inner loop hold a power of two of its
//! leaves, and so are nodes of the tree of its fold.

use std::ops::Range;

use super::describe::reader;
use super::{Shares, Sized, Units};
use crate::error::Site;
use crate::plan::{Geometry, Purpose};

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

/// How a share is run.
#[derive(Debug)]
pub struct Chunks {
    segments: Vec<Geometry>,
    /// The length of a chunk along the outer loop, and along the inner.
    lengths: [u64; 2],
    /// For each read, whether most chunks need most of it, so that it stays for all of them.
    pub steady: Vec<bool>,
    /// Whether each segment is one chunk, and the results stay on the device.
    pub is_resident: bool,
    /// The memory that this takes, roughly.
    pub bytes: u64,
}

/// One launch.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// Its points.
    pub part: Geometry,
    /// Those of the chunks that are grouped with it.
    pub tree: Geometry,
}

/// Why a share cannot be run.
#[derive(Debug, Clone, Copy)]
pub struct Shortfall {
    /// The least memory that would do.
    pub bytes: u64,
    /// The operation, if any, whose read takes most of that because no chunk can do without it.
    pub reader: Option<Site>,
}

fn pieces(range: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> + Clone {
    let count = (range.end - range.start).div_ceil(length).max(1);
    (0..count).map(move |k| {
        let start = range.start + k * length;
        start..range.end.min(start.saturating_add(length))
    })
}

impl Chunks {
    /// A chunk for each segment, if all of the share fits.
    pub fn resident(sized: Sized<'_>, segments: &[Geometry]) -> Chunks {
        let bytes = Shares::span(segments).map_or(0, |share| sized.bytes(&share));
        let steady = vec![false; sized.form.sources.len()];
        Chunks {
            segments: segments.to_vec(),
            lengths: [u64::MAX; 2],
            steady,
            is_resident: true,
            bytes,
        }
    }

    /// The points of all of them.
    pub fn share(&self) -> Geometry {
        Shares::span(&self.segments).expect("an empty share is not run")
    }

    /// The chunks, in order.
    pub fn iter(&self) -> impl Iterator<Item = Chunk> + Send {
        let [rows, steps] = self.lengths;
        let trees = self.segments.iter().flat_map(move |Geometry { outer, inner }| {
            pieces(outer.clone(), rows).map(|outer| Geometry { outer, inner: inner.clone() })
        });
        trees.flat_map(move |tree| {
            pieces(tree.inner.clone(), steps).map(move |inner| Chunk {
                part: Geometry { outer: tree.outer.clone(), inner },
                tree: tree.clone(),
            })
        })
    }
}

/// The shortest chunks of one form.
struct Way<'a> {
    sized: Sized<'a>,
    share: Geometry,
    /// The loop along which they may grow: 0 or 1.
    growing: usize,
    chunks: Chunks,
    /// The memory that does not depend on their length.
    fixed: u64,
}

impl<'a> Way<'a> {
    fn new(
        sized: Sized<'a>,
        segments: &[Geometry],
        lengths: [u64; 2],
        carry_bytes: u64,
    ) -> Option<Way<'a>> {
        let (share, chunks) = (Shares::span(segments)?, Chunks::resident(sized, segments));
        let chunks = Chunks { lengths, is_resident: false, ..chunks };
        let growing = usize::from(lengths[1] != u64::MAX);
        let mut way = Way { sized, share, growing, chunks, fixed: 0 };
        let (all, samples) =
            (sized.windows(&way.share), way.samples().map(|part| sized.windows(&part)));
        let is_fine = 4 * way.samples()[0].points() <= way.share.points();
        for (k, whole) in all.iter().enumerate() {
            let needs = |windows: &Vec<Range<u64>>| match is_fine {
                true => windows[k].end - windows[k].start > (whole.end - whole.start) / 2,
                false => windows[k] == *whole,
            };
            let is_steady = samples.iter().filter(|windows| needs(windows)).count() >= 2;
            way.chunks.steady[k] = is_steady;
        }
        let steady = all
            .into_iter()
            .zip(&way.chunks.steady)
            .map(|(whole, &stays)| if stays { whole } else { 0..0 });
        let [scattered, _] = sized.written_bytes(&way.share);
        way.fixed = sized.read_bytes(steady).saturating_add(scattered).saturating_add(carry_bytes);
        way.chunks.bytes = way.fixed.saturating_add(way.moving().saturating_mul(2));
        Some(way)
    }

    /// Chunks at the start, in the middle and at the end.
    fn samples(&self) -> [Geometry; 3] {
        let (Geometry { outer, inner }, [rows, steps]) = (&self.share, self.chunks.lengths);
        let at = |range: &Range<u64>, length: u64, halves: u64| {
            let slack = (range.end - range.start).saturating_sub(length);
            let start = range.start + slack / 2 * halves / length * length;
            start..range.end.min(start.saturating_add(length))
        };
        [0, 1, 2].map(|k| Geometry { outer: at(outer, rows, k), inner: at(inner, steps, k) })
    }

    /// The memory of one chunk.
    fn moving(&self) -> u64 {
        let bytes = |part: Geometry| {
            let windows = self.sized.windows(&part).into_iter().zip(&self.chunks.steady);
            let moving = windows.map(|(window, &stays)| if stays { 0..0 } else { window });
            self.sized.read_bytes(moving).saturating_add(self.sized.written_bytes(&part)[1])
        };
        self.samples().into_iter().map(bytes).max().unwrap_or(0)
    }

    /// Doubles the chunks for as long as the budget allows.
    fn grow(mut self, budget: Budget) -> Chunks {
        // One chunk arrives while another is worked on and leaves. A third leaves room for scratch.
        let most = budget.chunk.min((budget.room - self.fixed) / 3);
        let range = [&self.share.outer, &self.share.inner][self.growing].clone();
        while self.chunks.lengths[self.growing] < range.end - range.start {
            self.chunks.lengths[self.growing] *= 2;
            let moving = self.moving();
            if moving > most {
                self.chunks.lengths[self.growing] /= 2;
                break;
            }
            self.chunks.bytes = self.fixed + 2 * moving;
        }
        self.chunks
    }

    fn shortfall(&self) -> Shortfall {
        let windows = self.sized.windows(&self.share);
        let bytes = |k: &usize| {
            let window = if self.chunks.steady[*k] { windows[*k].clone() } else { 0..0 };
            (window.end - window.start)
                .saturating_mul(self.sized.form.pass.reads[*k].ty.bytes() as u64)
        };
        let read = (0..self.chunks.steady.len()).max_by_key(bytes);
        let read = read.filter(|k| bytes(k) > self.chunks.bytes / 2);
        Shortfall { bytes: self.chunks.bytes, reader: read.map(|k| reader(self.sized.form, k)) }
    }
}

/// Chooses among some forms, of which the first is preferred and can run the share whole. Gives the
/// form, and its chunks.
pub fn cut<'a, 'b>(
    candidates: &'a [Candidate<'b>],
    segments: &[Geometry],
    budget: Budget,
) -> Result<(&'a Candidate<'b>, Chunks), Shortfall> {
    let (first, resident) = (&candidates[0], Chunks::resident(candidates[0].sized, segments));
    let fits = resident.bytes <= budget.room;
    if fits && !budget.prefers_chunks {
        return Ok((first, resident));
    }
    let mut ways = Vec::new();
    for candidate @ &Candidate { sized, units, is_by_rows } in candidates {
        let pass = &sized.form.pass;
        let is_one_row = sized.sizes.count(&pass.outer) == 1;
        let lengths = match (is_by_rows, units.inner) {
            (None, _) if pass.outer.is_empty() || pass.purpose == Purpose::Segments => [None; 2],
            (None, _) => [Some([units.outer, u64::MAX]), None],
            (Some(_), None) => [None; 2],
            (Some(is_by_rows), Some(leaf)) => [
                (!is_by_rows || is_one_row).then_some([u64::MAX, leaf]),
                (!is_one_row && (!is_by_rows || units.outer == 1)).then_some([units.outer, leaf]),
            ],
        };
        let way = |lengths| Way::new(sized, segments, lengths, units.carry_bytes);
        ways.extend(lengths.into_iter().flatten().filter_map(way).map(|way| (candidate, way)));
    }
    let least = ways.iter().map(|(_, way)| way).min_by_key(|way| way.chunks.bytes);
    let shortfall =
        least.filter(|way| way.chunks.bytes < resident.bytes || way.shortfall().reader.is_some());
    let shortfall =
        shortfall.map_or(Shortfall { bytes: resident.bytes, reader: None }, Way::shortfall);
    let enough = budget.room.min(budget.chunk.max(shortfall.bytes.saturating_mul(2)));
    match ways.into_iter().find(|(_, way)| way.chunks.bytes <= enough) {
        Some((candidate, way)) => Ok((candidate, way.grow(budget))),
        None if fits => Ok((first, resident)),
        None => Err(Shortfall { bytes: shortfall.bytes.min(resident.bytes), ..shortfall }),
    }
}
