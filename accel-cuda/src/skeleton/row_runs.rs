//! Merges the adjacent vectors with which a thread walks along its own row into *runs*, which a warp
//! then accesses together (`row_runs.cuh`).

use accel_codegen::tile::VECTOR_BYTES;
use accel_ir::{ArrayId, Code, Region, Stmt, Values, Vector};
use accel_opt::pipeline::Pipeline;

/// The numbers of vectors that a run may have, longest first.
const LENGTHS: [usize; 2] = [8, 4];

pub(super) fn merge(code: &mut Code, pipeline: &Pipeline) {
    let inputs = pipeline.stages.iter().flat_map(|stage| &stage.inputs);
    let read = inputs.filter(|input| input.walks_rows).map(|input| input.array);
    // The code stores vectors only to those columns in memory that it never reads.
    let updated =
        pipeline.carried.iter().filter(|one| pipeline.in_memory.contains_key(&one.current));
    let walked = Vec::from_iter(read.chain(updated.map(|one| one.result)));
    for stmt in &mut code.body.stmts {
        if let Stmt::While(iterations) = stmt {
            in_region(&mut iterations.regions[1], &code.values, &walked, true);
        }
    }
}

/// Loads are merged only in a region that `is_uniform`, which all the lanes of a warp run together.
fn in_region(region: &mut Region, values: &Values, walked: &[ArrayId], is_uniform: bool) {
    for inner in region.stmts.iter_mut().flat_map(Stmt::regions_mut) {
        in_region(inner, values, walked, false);
    }
    let candidate = |(at, stmt): (usize, &Stmt)| {
        let Stmt::Vector(own) = stmt else { return None };
        let is_whole = own.lanes.len() * values[own.lanes[0]].ty.bytes() == VECTOR_BYTES;
        (own.aligned && is_whole && walked.contains(&own.array) && (own.stores || is_uniform))
            .then(|| (at, Vector::clone(own)))
    };
    let mut vectors = Vec::from_iter(region.stmts.iter().enumerate().filter_map(candidate));
    let row = |own: &Vector| (own.stores, own.array, own.base);
    vectors.sort_by_key(|(_, own)| (row(own), own.delta));
    let follows =
        |a: &Vector, b: &Vector| row(a) == row(b) && a.delta + a.lanes.len() as i64 == b.delta;

    let mut stmts = Vec::from_iter(std::mem::take(&mut region.stmts).into_iter().map(Some));
    for adjacent in vectors.chunk_by(|(_, a), (_, b)| follows(a, b)) {
        let Some(length) = LENGTHS.into_iter().find(|&own| own <= adjacent.len()) else { continue };
        for run in adjacent.chunks_exact(length) {
            let ((first, vector), places) = (&run[0], run.iter().map(|(at, _)| *at));
            places.clone().for_each(|at| stmts[at] = None);
            // A load comes before the first use of its lanes, and a store after all are known.
            let place = places.fold(*first, if vector.stores { usize::max } else { usize::min });
            let lanes = run.iter().flat_map(|(_, own)| own.lanes.iter().copied()).collect();
            stmts[place] = Some(Stmt::Vector(Box::new(Vector { lanes, ..vector.clone() })));
        }
    }
    region.stmts = stmts.into_iter().flatten().collect();
}
