//! Lists the ways to divide the domain of a pipeline among blocks and threads.
//!
//! There are three families. Blocks may hold independent or overlapped tiles; one grid may hold the
//! whole domain; or tiles may sweep along the first axis. Within each, the numbers of threads are
//! powers of two, and so are the numbers of points unless an axis is held whole.

use accel_codegen::pipeline::{AxisTile, Cut, Stripes};

use super::profile::Profile;
use super::tiles_along;
use crate::strategy::WARP;

/// The numbers of iterations for which overlapped tiles may have halos.
const OVERLAPPED_ITERATIONS: [u32; 6] = [4, 8, 16, 32, 64, 128];

/// A block takes several independent slices until it has this many threads.
const USUAL_THREADS: u32 = 128;

/// Only this many axes may be cut although their points depend on each other. With more, the halos
/// would take most of a tile, and the candidates would be too many to estimate.
const MAX_CUT_AXES: u32 = 2;

/// The most slices that a thread takes so that they share their loads (register tiling).
const MAX_SHARING_POINTS: u32 = 4;

/// The tile of a single point.
const UNIT: AxisTile = AxisTile {
    threads: 1,
    points: 1,
    stripes: None,
    cut: Cut::Tiled,
    halo: [0; 2],
    is_ragged: false,
    is_exact: false,
};

/// How many iterations a launch runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Iterations {
    /// Any number, since no tile has a halo.
    Any,
    /// At most this many, after which the halos are stale.
    AtMost(u32),
    /// Exactly this many, in one sweep.
    Streamed(u32),
}

/// Visits each candidate.
pub(super) fn each(profile: &Profile<'_>, visit: &mut dyn FnMut(&[AxisTile], Iterations)) {
    let mut search = |iterations, is_spread| {
        let tiles = vec![UNIT; profile.extents.len()];
        Search { profile, iterations, is_spread, tiles, visit }
            .divide(profile.extents.len(), [1, 1, 0]);
    };
    search(Iterations::Any, false);
    let chip = profile.chip;
    let points = profile.extents.iter().fold(1u64, |all, &extent| all.saturating_mul(extent));
    if chip.has_grid_barrier
        && profile.pipeline.is_loop()
        && points <= u64::from(chip.multiprocessors * chip.max_threads * chip.max_points)
    {
        search(Iterations::Any, true);
    }
    if profile.may_overlap() {
        let useful =
            OVERLAPPED_ITERATIONS.into_iter().filter(|&most| u64::from(most) < 2 * profile.count);
        useful.for_each(|most| search(Iterations::AtMost(most), false));
    }
    profile
        .sweeps
        .iter()
        .for_each(|&(iterations, _)| search(Iterations::Streamed(iterations), false));
}

struct Search<'a> {
    profile: &'a Profile<'a>,
    iterations: Iterations,
    is_spread: bool,
    tiles: Vec<AxisTile>,
    visit: &'a mut dyn FnMut(&[AxisTile], Iterations),
}

fn powers(most: u32) -> impl Iterator<Item = u32> + Clone {
    (0..=most.max(1).ilog2()).map(|log| 1 << log)
}

/// `tile` with a halo of whole boxes, unless that would take most of it.
fn overlapped(tile: AxisTile, halo: [u32; 2]) -> Option<AxisTile> {
    let halo = halo.map(|points| points.next_multiple_of(tile.points));
    (4 * (halo[0] + halo[1]) <= 3 * tile.threads * tile.points).then_some(AxisTile { halo, ..tile })
}

impl Search<'_> {
    fn is_coupled(&self, place: usize) -> bool {
        let axis = self.profile.domain.axes[place];
        axis.is_whole || axis.reach != [0; 2]
    }

    /// Tries each division of the first `rank` axes. The later axes have taken `threads` and
    /// `points`, and `cuts` of them are coupled and yet cut.
    fn divide(&mut self, rank: usize, [threads, points, cuts]: [u32; 3]) {
        let Some(place) = rank.checked_sub(1) else { return self.finish(threads, cuts) };
        let (chip, extent, is_last) =
            (self.profile.chip, self.profile.extents[place], rank == self.tiles.len());
        let is_swept = place == 0 && matches!(self.iterations, Iterations::Streamed(_));
        if is_swept || !is_last && !self.is_coupled(place) {
            let most_points = if self.profile.shares_loads(place) { MAX_SHARING_POINTS } else { 1 };
            for own in powers(most_points.min(chip.max_points / points)) {
                if own == 1 || extent.is_multiple_of(own.into()) {
                    self.tiles[place] = AxisTile { points: own, ..UNIT };
                    self.divide(place, [threads, points * own, cuts]);
                }
            }
            return;
        }
        let enough = extent.next_power_of_two().max(if is_last { WARP.into() } else { 1 });
        let most_threads = u64::from(chip.max_threads / threads).min(enough) as u32;
        for own_threads in powers(most_threads) {
            let most_points = chip.max_points / points;
            let whole = self.whole(place, own_threads, most_points);
            let cut =
                powers(most_points.min(16)).filter_map(|own| self.cut(place, own_threads, own));
            let striped = self.striped(place, [threads, own_threads], most_points);
            for tile in Vec::from_iter(whole.chain(striped).chain(cut)) {
                let cuts = cuts + u32::from(tile.cut != Cut::Whole && self.is_coupled(place));
                if cuts <= MAX_CUT_AXES {
                    self.tiles[place] = tile;
                    self.divide(place, [threads * tile.threads, points * tile.points, cuts]);
                }
            }
        }
    }

    /// The ways in which some threads can hold a whole axis: with as few points as possible, and
    /// with a few more if that divides the extent.
    fn whole(
        &self,
        place: usize,
        threads: u32,
        most_points: u32,
    ) -> impl Iterator<Item = AxisTile> + use<> {
        let (extent, wraps) = (self.profile.extents[place], self.profile.domain.axes[place].wraps);
        let least = extent.div_ceil(threads.into());
        let is_wanted = self.is_coupled(place) && least <= most_points.into();
        let range = least..=if is_wanted { (least + least / 2).min(most_points.into()) } else { 0 };
        let dividing = range.clone().find(|&points| extent.is_multiple_of(points));
        let ragged = range.take(1).filter(move |&points| !wraps && Some(points) != dividing);
        dividing.into_iter().chain(ragged).map(move |points| AxisTile {
            threads,
            points: points as u32,
            cut: Cut::Whole,
            is_ragged: !extent.is_multiple_of(points),
            is_exact: extent == points * u64::from(threads),
            ..UNIT
        })
    }

    /// The ways in which some threads can hold a whole axis in stripes, if the later axes have
    /// taken `inner` threads. A scan needs the stripes of each warp to be adjacent.
    fn striped(
        &self,
        place: usize,
        [inner, threads]: [u32; 2],
        most_points: u32,
    ) -> impl Iterator<Item = AxisTile> {
        let (profile, extent) = (self.profile, self.profile.extents[place]);
        let lanes = if profile.is_scanned(place) { threads.min(WARP / inner) } else { threads };
        let is_wanted = lanes > 1 && self.is_coupled(place) && profile.may_stripe(place);
        // Longer runs save a scan shuffles, even if they cannot be vectors.
        let is_useful = move |run: u32| {
            extent.is_multiple_of(run.into()) || run <= 4 && profile.is_scanned(place)
        };
        let runs = powers(16).filter(move |&run| is_wanted && is_useful(run));
        runs.filter_map(move |run| {
            let points =
                u32::try_from(extent.div_ceil((threads * run).into()) * u64::from(run)).ok()?;
            let stripes = Some(Stripes { run, lanes });
            let is_ragged = !extent.is_multiple_of(run.into());
            let (cut, is_exact) = (Cut::Whole, extent == u64::from(points) * u64::from(threads));
            let tile = AxisTile { threads, points, stripes, cut, is_ragged, is_exact, ..UNIT };
            (run < points && points <= most_points).then_some(tile)
        })
    }

    /// The tile with these threads and points, if the axis can be cut into such tiles.
    fn cut(&self, place: usize, threads: u32, points: u32) -> Option<AxisTile> {
        let (axis, extent) = (self.profile.domain.axes[place], self.profile.extents[place]);
        let is_ragged = !extent.is_multiple_of(points.into());
        let mut tile = AxisTile { threads, points, is_ragged, ..UNIT };
        let length = u64::from(threads * points);
        (u64::from(points) <= extent).then_some(())?;
        match self.iterations {
            _ if self.is_spread && self.is_coupled(place) => {
                tile.cut = Cut::Spread;
                (length < extent && !(axis.wraps && is_ragged)).then_some(tile)
            }
            _ if !self.is_coupled(place) => (points <= 4).then_some(tile),
            Iterations::AtMost(_) | Iterations::Streamed(_) if axis.is_whole => None,
            Iterations::AtMost(most) => {
                overlapped(tile, axis.reach.map(|reach| reach as u32 * most))
            }
            Iterations::Streamed(count) => {
                overlapped(tile, self.profile.sweep(count)?.halos[place])
            }
            Iterations::Any => None,
        }
    }

    fn finish(&mut self, mut threads: u32, cuts: u32) {
        let (chip, mut tiles) = (self.profile.chip, self.tiles.clone());
        let is_streamed = matches!(self.iterations, Iterations::Streamed(_));
        let blocks = |tiles: &[AxisTile]| {
            let each =
                tiles.iter().zip(&self.profile.extents).map(|(tile, &n)| tiles_along(tile, n));
            each.fold(1, u64::saturating_mul)
        };
        for place in
            (0..tiles.len().saturating_sub(1)).rev().filter(|&place| !self.is_coupled(place))
        {
            let is_short = |tiles: &[AxisTile], threads: u32| {
                threads < USUAL_THREADS
                    || self.is_spread && blocks(tiles) > chip.multiprocessors.into()
            };
            while is_short(&tiles, threads)
                && threads < chip.max_threads
                && u64::from(tiles[place].threads) < self.profile.extents[place]
            {
                (tiles[place].threads, threads) = (2 * tiles[place].threads, 2 * threads);
            }
        }
        if self.is_spread {
            tiles
                .iter_mut()
                .filter(|tile| tile.cut == Cut::Tiled)
                .for_each(|tile| tile.cut = Cut::Spread);
        }
        let needs_cut = self.is_spread || matches!(self.iterations, Iterations::AtMost(_));
        let is_valid = (threads >= WARP || tiles.is_empty())
            && (cuts > 0 || !needs_cut)
            && (!self.is_spread || blocks(&tiles) <= chip.multiprocessors.into())
            && (is_streamed || blocks(&tiles) <= i32::MAX as u64);
        if is_valid {
            (self.visit)(&tiles, self.iterations);
        }
    }
}
