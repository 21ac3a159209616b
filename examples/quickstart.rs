//! The program in the README.

use accel::*;

fn main() -> Result<()> {
    let xs = Vector::from(vec![1.0f32, 2.0, 3.0]);
    let ys = run(map(|x| x * 2.0 + 1.0, use_(&xs)))?;
    println!("{:?}", ys.to_vec()?); // [3.0, 5.0, 7.0]

    // Traced and fused once, into one kernel. Each call only launches it.
    let dot = run1(|a: Acc<f32, Dim1>, b: Acc<f32, Dim1>| (a * b).sum())?;
    println!("{}", dot.call((&xs, &ys))?.item()?); // 34
    Ok(())
}
