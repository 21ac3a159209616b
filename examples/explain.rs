//! Prints the plan and the CUDA C for the mean and the variance of a vector. It needs no GPU.

use accel::*;

fn main() -> Result<()> {
    let xs = use_(Vector::from(vec![0.5f32; 1 << 20]));
    let n = unit(xs.len()).cast::<f32>();
    let mean = xs.sum() / &n;
    let variance = (&xs * &xs).sum() / n - &mean * &mean;

    let explanation = explain((mean, variance))?;
    println!("{} pass over the vector\n\n{explanation:#}", explanation.passes());
    Ok(())
}
