//! Skews the stages of several iterations along the first axis, so that one sweep can run them all.
//!
//! At step `z` of the sweep, each stage computes its plane `z - lag`. A stage lags far enough
//! behind its inputs that all the planes which it reads exist. A plane that other threads read, or
//! that is loaded from memory, must be at least one step old: one barrier in each step then
//! suffices, and a load has a whole step in which to arrive.

use std::collections::BTreeMap;

use accel_ir::ArrayId;
use accel_ir::limits::MAX_RANK;
use accel_opt::pipeline::{Domain, Pipeline};

/// A column in one of the iterations. The state that a launch loads belongs to iteration 0.
pub type Node = (u32, ArrayId);

/// For each axis, a number of points at the start of a tile and at its end.
type Halos = [[u32; 2]; MAX_RANK];

/// The lags of a sweep.
#[derive(Debug)]
pub struct Skew {
    /// For each stage of each iteration, its lag and its [needed](Queue::needed) planes.
    pub stages: Vec<Vec<(i32, [i32; 2])>>,
    /// The planes of each column that a thread keeps.
    pub queues: BTreeMap<Node, Queue>,
    /// The halo that a tile needs along each axis of the plane.
    pub halos: Halos,
}

/// The planes that a thread keeps of one column. A plane's *age* is the steps since it was made.
#[derive(Debug, Clone, Copy)]
pub struct Queue {
    /// The lag of the newest plane.
    pub lag: i32,
    /// The planes before and after a tile on which its results depend.
    pub needed: [i32; 2],
    /// The greatest age at which a plane is read.
    pub oldest: i32,
    /// The least and the greatest age at which a thread reads a plane off its own points, if it
    /// does.
    pub foreign: Option<[i32; 2]>,
    /// Whether threads load those elements again from memory, instead of exchanging them. A single
    /// iteration does so for its state, and then often needs no halo and no barrier.
    pub is_reloaded: bool,
}

/// The column that `array` names in an iteration. For a carried column, an earlier iteration made
/// it.
pub(super) fn node(pipeline: &Pipeline, iteration: u32, array: ArrayId) -> Node {
    match pipeline.carried.iter().find(|carried| carried.current == array) {
        Some(carried) if iteration > 0 => node(pipeline, iteration - 1, carried.next),
        _ => (iteration, array),
    }
}

/// A read of a stage in one iteration.
struct Read {
    node: Node,
    /// The least and the greatest offset along each axis.
    offsets: [[i32; 2]; MAX_RANK],
    /// The iteration and the number of the stage.
    stage: (u32, usize),
    /// The lag of the stage.
    lag: i32,
}

impl Read {
    /// Whether it leaves the point's own place in the plane.
    fn is_foreign(&self) -> bool {
        self.offsets[1..].iter().any(|offsets| *offsets != [0, 0])
    }

    /// The lags of its newest and of its oldest plane.
    fn lags(&self) -> [i32; 2] {
        [self.lag - self.offsets[0][1], self.lag - self.offsets[0][0]]
    }
}

impl Skew {
    /// Skews a pipeline all of whose reads follow their points, and whose state is all its own.
    pub fn of(pipeline: &Pipeline, domain: &Domain, iterations: u32) -> Skew {
        let queue =
            |lag, is_reloaded| Queue { lag, needed: [0; 2], oldest: 0, foreign: None, is_reloaded };
        let loads = Vec::from_iter(pipeline.carried.iter().map(|carried| (0, carried.current)));
        let mut queues =
            BTreeMap::from_iter(loads.iter().map(|&load| (load, queue(0, iterations == 1))));
        let (mut stages, mut reads) = (vec![Vec::new(); iterations as usize], Vec::new());
        // How far from the edges of a tile each column is stale.
        let (mut stale, mut halos) = (BTreeMap::<Node, Halos>::new(), Halos::default());
        for iteration in 0..iterations {
            for (number, stage) in pipeline.stages.iter().enumerate() {
                let (mut lag, mut halo, first) = (0, Halos::default(), reads.len());
                for access in stage.reads() {
                    let node = node(pipeline, iteration, access.array);
                    let mut read = Read {
                        node,
                        offsets: Default::default(),
                        stage: (iteration, number),
                        lag: 0,
                    };
                    for (place, _, near) in domain.along(pipeline, number, access) {
                        read.offsets[place] =
                            near.map_or([0, 0], |near| near.offsets.map(|end| end as i32));
                    }
                    let (source, is_late) =
                        (queues[&node], read.is_foreign() || loads.contains(&node));
                    lag = lag.max(source.lag + read.offsets[0][1] + i32::from(is_late));
                    if !source.is_reloaded {
                        widen(
                            &mut halo,
                            &stale.get(&node).copied().unwrap_or_default(),
                            &read.offsets,
                        );
                    }
                    reads.push(read);
                }
                reads[first..].iter_mut().for_each(|read| read.lag = lag);
                for write in &stage.kernel.writes {
                    queues.insert((iteration, write.array), queue(lag, false));
                    stale.insert((iteration, write.array), halo);
                }
                widen(&mut halos, &halo, &Default::default());
                stages[iteration as usize].push((lag, [0; 2]));
            }
        }
        for iteration in (0..iterations).rev() {
            for (number, stage) in pipeline.stages.iter().enumerate().rev() {
                let written = stage
                    .kernel
                    .writes
                    .iter()
                    .map(|write| queues[&(iteration, write.array)].needed);
                let needed = written.fold([0; 2], |a, b| [a[0].max(b[0]), a[1].max(b[1])]);
                stages[iteration as usize][number].1 = needed;
                for read in reads.iter().filter(|read| read.stage == (iteration, number)) {
                    let [low, high] = read.offsets[0];
                    queues.entry(read.node).and_modify(|queue| {
                        queue.needed = [
                            queue.needed[0].max(needed[0] - low),
                            queue.needed[1].max(needed[1] + high),
                        ];
                    });
                }
            }
        }
        for (node, queue) in &mut queues {
            let own = || reads.iter().filter(|read| read.node == *node);
            // A column is loaded as late as its readers allow.
            if loads.contains(node) {
                queue.lag = own().map(|read| read.lags()[0] - 1).min().unwrap_or(0);
            }
            let ages = |read: &Read| read.lags().map(|lag| lag - queue.lag);
            let foreign = own().filter(|read| read.is_foreign()).map(ages);
            (queue.oldest, queue.foreign) = (
                own().map(|read| ages(read)[1]).fold(0, i32::max),
                foreign.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]),
            );
        }
        Skew { stages, queues, halos }
    }
}

/// Widens `halos` to cover a read at `offsets` of a column that is stale within `source`.
fn widen(halos: &mut Halos, source: &Halos, offsets: &[[i32; 2]; MAX_RANK]) {
    for ((halo, source), [low, high]) in halos.iter_mut().zip(source).zip(offsets) {
        let reach = [-low, *high].map(|end| end.max(0) as u32);
        *halo = [0, 1].map(|end| halo[end].max(source[end] + reach[end]));
    }
}
