//! Simulates heat flow in a plate that is sharded across the ranks of an MPI job. Each step sends
//! only the rows at the edges of the shards.
//!
//! ```sh
//! cargo build --release --features mpi --example heat
//! mpirun -n 2 target/release/examples/heat
//! ```

use accel::*;

const SIDE: usize = 1024;
const STEPS: u64 = 100;

fn step(plate: Acc<f32, Dim2>) -> Acc<f32, Dim2> {
    plate.stencil(
        |w| (w.at([-1, 0]) + w.at([1, 0]) + w.at([0, -1]) + w.at([0, 1])) * 0.25,
        Boundary::Clamp,
    )
}

fn main() -> Result<()> {
    let ranks = Ranks::new()?;
    let start = generate([SIDE, SIDE], |[i, j]| (i + j).lt(SIDE as i64).cast::<f32>());
    let (mut plate, step) = (ranks.run(start)?, ranks.run1(step)?);
    for _ in 0..STEPS {
        plate = step.call(&plate)?;
    }
    let sent = ranks.counters().bytes_to_ranks / STEPS;
    let heat = ranks.run(use_(&plate).cast::<f64>().flatten().sum())?.item()?;
    println!(
        "rank {} of {}: {sent} bytes sent a step, {heat:.0} in all",
        ranks.rank(),
        ranks.size()
    );
    Ok(())
}
