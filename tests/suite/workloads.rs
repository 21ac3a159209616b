//! Compiles the benchmarks' programs at their full sizes, without running them, and checks their
//! kernel counts and that no register spills.

use accel::*;
use accel_cuda::nvrtc::Compiler;

use crate::harness::{Suite, tests};
use crate::nvrtc_compilation::find;

#[allow(dead_code)]
#[path = "../../benches/workloads/programs.rs"]
mod programs;

pub fn register(suite: &mut Suite) {
    tests!(suite.with_nvrtc: each_has_few_kernels_and_spills_no_register);
}

/// Zeros that take no memory, since nothing touches them.
fn zeros<T: Prim + Default, S: Extents>(shape: S) -> Acc<T, S::Dim> {
    use_(Array::from_vec(shape, vec![T::default(); shape.as_ref().iter().product()]).unwrap())
}

fn each_has_few_kernels_and_spills_no_register() {
    use programs::*;
    const N: usize = 1 << 28;
    let (v, square) = (|n: usize| zeros::<f32, _>([n]), || zeros([1 << 14, 1 << 14]));
    let (ints, pairs) = (|n: usize| zeros::<i32, _>([n]), |n: usize| v(n).zip(v(n)));
    let bodies =
        zip_with4(|x, y, z, m| ([x, y, z], m), v(1 << 15), v(1 << 15), v(1 << 15), v(1 << 15));
    let entries = 65_000_000;
    let all = [
        ("saxpy", 1, explain(saxpy(v(N), v(N)))),
        ("dot", 1, explain(dot(v(N), v(N)))),
        ("black_scholes", 1, explain(black_scholes(v(N / 4), v(N / 4), v(N / 4)))),
        ("stats", 1, explain(stats(v(N)))),
        ("softmax", 1, explain(softmax(zeros([65536, 4096])))),
        ("sum_short_rows", 1, explain(sum_rows(zeros([1 << 24, 16])))),
        ("sum_long_rows", 1, explain(sum_rows(zeros([16, 1 << 24])))),
        ("sum_columns", 1, explain(sum_columns(square()))),
        ("scan", 1, explain(scan(ints(N)))),
        ("recurrence", 1, explain(recurrence(v(N / 2), v(N / 2)))),
        ("filter", 1, explain(large(v(N)))),
        ("histogram", 2, explain(bins(v(N)))),
        ("kmeans", 3, explain(kmeans(pairs(N / 4), pairs(16)))),
        ("spmv", 2, explain(spmv(ints((1 << 22) + 1), ints(entries), v(entries), v(1 << 22)))),
        ("transpose", 1, explain(transposed(square()))),
        ("jacobi", 1, explain(jacobi(&square()))),
        ("edges", 1, explain(edges(square()))),
        ("nbody", 1, explain(nbody(bodies))),
        ("mandelbrot", 1, explain(mandelbrot(use_(Scalar::new(8192))))),
        ("sort", 1, explain(sorted(ints(N)))),
        ("relax", 1, explain(relax(zeros([512, 512])))),
        ("tiny", 1, explain(dot(v(1024), v(1024)))),
    ];
    let nvrtc = find(90, u32::MAX).unwrap().refusing_spills();
    let fault = |(name, kernel_count, explanation): (&str, usize, Result<Explanation>)| {
        let explanation = explanation.unwrap();
        let source = explanation.cuda_source();
        match nvrtc.compile(&source, "") {
            Ok(_) if source.contains("_outlined_") => Some(format!("{name}: outlined")),
            Err(error) => Some(format!("{name}: {error}")),
            Ok(_) => (explanation.passes() != kernel_count)
                .then(|| format!("{name}: {} kernels", explanation.passes())),
        }
    };
    assert_eq!(all.into_iter().filter_map(fault).collect::<Vec<_>>(), [""; 0]);
}
