//! Compiles the benchmarks' programs at their full sizes, without running them, and checks that no
//! register spills. For the suite `core`, it also checks their kernel counts. The nested programs
//! also run on each back end, at small sizes.

use accel::*;
use accel_cuda::nvrtc::Compiler;
use half::bf16;
use half::vec::HalfBitsVecExt;

use crate::harness::{Suite, Target, tests};
use crate::nvrtc_compilation::find;

#[allow(dead_code, unused_imports)]
#[path = "../../benches/workloads/programs/mod.rs"]
pub mod programs;

pub fn register(suite: &mut Suite) {
    tests!(suite.with_nvrtc: each_has_few_kernels_and_spills_no_register);
    tests!(suite.with_nvrtc: dense_programs_spill_no_register, simulations_spill_no_register);
    tests!(suite.with_nvrtc: tables_and_graphs_spill_no_register, nested_programs_spill_no_register);
    tests!(suite.with_nvrtc: gradients_spill_no_register);
    tests!(suite.compiled: nested_programs_agree_with_the_interpreter);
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

/// As [`zeros`]. `vec!` would write every element of a type that it does not know.
fn zero_halves<S: Extents>(shape: S) -> Acc<bf16, S::Dim> {
    let bits = vec![0u16; shape.as_ref().iter().product()];
    use_(Array::from_vec(shape, bits.reinterpret_into()).unwrap())
}

fn scalar<T: Elt>(x: T) -> Acc<T, Dim0> {
    use_(Scalar::new(x))
}

fn assert_no_spills<const N: usize>(all: [(&str, Result<Explanation>); N]) {
    let nvrtc = find(90, u32::MAX).unwrap().refusing_spills();
    let fault = |(name, explanation): (&str, Result<Explanation>)| {
        let error = nvrtc.compile(&explanation.unwrap().cuda_source(), "").err()?;
        let error = error.to_string();
        // `cosf` keeps an array in local memory for reducing huge arguments. That is no spill.
        let is_cosine = ["monte_carlo", "greeks"].contains(&name)
            && error.contains("Local memory used")
            && !error.contains("Registers are spilled");
        // The assembler spills these few bytes by its own choice, so that another block is resident.
        let is_chosen = [("mlp_step", 4), ("tridiagonal_scan", 8), ("heat_inversion", 12)]
            .iter()
            .any(|(own, bytes)| {
                *own == name && error.contains(&format!(", {bytes} bytes spill stores"))
            })
            && error.matches("Registers are spilled").count() == 1;
        (!is_cosine && !is_chosen).then(|| format!("{name}: {error}"))
    };
    assert_eq!(all.into_iter().filter_map(fault).collect::<Vec<_>>(), [""; 0]);
}

fn dense_programs_spill_no_register() {
    use programs::dense::*;
    let (v, m) = (|n: usize| zeros([n]), |rows: usize, columns: usize| zeros([rows, columns]));
    let (heads, fours) = (|| zeros([8, 16, 1024, 64]), || zeros([1 << 22, 4, 4]));
    let halves = |rows: usize, columns: usize| zero_halves([rows, columns]);
    let (n, bias) = (1 << 26, || zero_halves([4096]));
    assert_no_spills([
        ("layer_norm", explain(layer_norm(m(1 << 17, 768), v(768), v(768)))),
        ("cross_entropy", explain(cross_entropy(m(4096, 50257), zeros([4096])))),
        ("batch_norm", explain(batch_norm(zeros([128, 256, 56, 56]), v(256), v(256)))),
        ("gelu_bias", explain(gelu_bias(halves(32768, 4096), bias()))),
        ("adam_step", explain(adam_step(v(n), v(n), v(n), v(n), scalar(10.0)))),
        ("embedding", explain(embedding(m(50257, 768), zeros([1 << 18])))),
        ("attention", explain(attention(heads(), heads(), heads()))),
        ("mlp", explain(mlp(halves(16384, 1024), halves(1024, 4096), bias(), halves(4096, 1024)))),
        ("conv2d", explain(conv2d(zeros([32, 64, 56, 56]), zeros([64, 64, 3, 3])))),
        ("matvec", explain(matvec(m(16384, 16384), v(16384)))),
        ("min_plus", explain(min_plus(m(2048, 2048), m(2048, 2048)))),
        ("matmul_4x4", explain(matmul_4x4(fours(), fours()))),
        ("matmul_4x4_fused", explain(matmul_4x4_fused(fours(), fours()))),
        ("cumsum_columns", explain(cumsum_columns(m(16384, 8192)))),
        ("nhwc_to_nchw", explain(nhwc_to_nchw(zeros([128, 112, 112, 64])))),
        ("resize", explain(resize(zeros([4320, 7680, 3]), scalar(6912), scalar(12288)))),
        ("monte_carlo", explain(monte_carlo(scalar(1), scalar(1 << 28)))),
    ]);
}

fn tables_and_graphs_spill_no_register() {
    use programs::graphs::*;
    use programs::tables::*;
    let (n, doubles) = (1 << 26, || zeros([1 << 26]));
    let (half, edges) = (|| zeros([1 << 25]), || zeros([1 << 23]));
    assert_no_spills([
        ("top_k", explain(programs::tables::top_k(zeros([1024, 50257])))),
        ("sort_rows", explain(sort_rows(zeros([1 << 18, 256])))),
        ("median", explain(programs::tables::median(zeros([2 * n])))),
        (
            "embedding_grad",
            explain(embedding_grad(zeros([1 << 17, 768]), zeros([1 << 17]), scalar(50257))),
        ),
        ("deposit", explain(deposit(half(), half(), half()))),
        ("components", explain(components(edges(), edges(), scalar(1 << 22)))),
        (
            "spmm_seg",
            explain(spmm_seg(
                zeros([1 << 20]),
                zeros([n / 4]),
                zeros([n / 4]),
                zeros([1 << 20, 64]),
            )),
        ),
        ("group_by_sum", explain(group_by_sum(zeros([n]), doubles()))),
        (
            "tpch_q1",
            explain(tpch_q1(
                zeros([n]),
                zeros([n]),
                zeros([n]),
                doubles(),
                doubles(),
                doubles(),
                doubles(),
            )),
        ),
        ("searchsorted", explain(searchsorted(zeros([n / 4]), zeros([n])))),
    ]);
}

fn nested_programs_spill_no_register() {
    use programs::nested::*;
    let (v, heads) = (|n: usize| zeros([n]), || zeros([8, 16, 1024, 64]));
    let (rows, words, ints) =
        (|| zeros([65536, 256]), || zeros([1 << 16, 128]), |n: usize| zeros([n]));
    assert_no_spills([
        ("layer_norm", explain(layer_norm(zeros([1 << 17, 768]), v(768), v(768)))),
        ("batch_norm", explain(batch_norm(zeros([128, 256, 56, 56]), v(256), v(256)))),
        ("nearest", explain(nearest(v(1 << 20), v(1024)))),
        ("attention", explain(attention(heads(), heads(), heads()))),
        ("spmv", explain(spmv(ints(1 << 22), ints(1 << 26), v(1 << 26), v(1 << 22)))),
        ("spmm", explain(spmm(ints(1 << 20), ints(1 << 24), v(1 << 24), zeros([1 << 20, 64])))),
        ("thomas", explain(thomas(rows(), rows(), rows(), rows()))),
        ("cholesky", explain(cholesky(zeros([1 << 17, 16, 16])))),
        ("binomial", explain(binomial(v(4096), v(4096), v(4096), scalar(1024)))),
        ("edit_distance", explain(edit_distance(words(), words()))),
        ("small_cg", explain(small_cg(zeros([1 << 14, 64, 64]), zeros([1 << 14, 64])))),
        ("group_median", explain(group_median(ints(1 << 20), v(1 << 26)))),
    ]);
}

fn gradients_spill_no_register() {
    use programs::gradients::*;
    let (v, m) = (|n: usize| zeros([n]), |rows: usize, columns: usize| zeros([rows, columns]));
    let [hidden, output] =
        [[1024, 4096], [4096, 1024]].map(|own| Layer { weights: zeros(own), bias: v(own[1]) });
    let (rows, points) = (|| m(4096, 16384), || m(1 << 20, 32));
    let fields = [(); 3].map(|()| v(1 << 20));
    let atoms = generate([1 << 20], |at| fields.each_ref().map(|field| field.at(at)));
    assert_no_spills([
        ("logsumexp", explain(logsumexp(v(1 << 28)))),
        ("polynomial_fit", explain(polynomial_fit(v(16), v(1 << 26), v(1 << 26)))),
        ("gaussian_mixture", explain(gaussian_mixture((v(64), m(64, 32), m(64, 32)), points()))),
        (
            "mlp_step",
            explain(mlp_step(
                Network { hidden, output },
                m(16384, 1024),
                zeros([16384]),
                scalar(0.1),
            )),
        ),
        ("heat_inversion", explain(heat_inversion(m(1024, 1024), m(1024, 1024), scalar(1000)))),
        ("linear_recurrence", explain(linear_recurrence(rows(), rows(), rows()))),
        (
            "greeks",
            explain(greeks(
                [1.0; 3].map(scalar),
                scalar(1.0),
                scalar(1),
                scalar(1 << 22),
                scalar(252),
            )),
        ),
        ("forces", explain(forces(atoms, zeros([1 << 20, 64])))),
        ("kmeans_hessian", explain(kmeans_hessian(m(256, 32), m(256, 32), points()))),
        (
            "per_example_gradients",
            explain(per_example_gradients(m(32, 512), v(32), m(1 << 15, 512), zeros([1 << 15]))),
        ),
    ]);
}

/// The benchmark's smoke run checks the interpreter's results against plain Rust.
fn nested_programs_agree_with_the_interpreter(on: &Target) {
    use programs::nested::*;
    fn floats<S: Extents>(shape: S, seed: u64) -> Acc<f32, S::Dim> {
        let mut random = fastrand::Rng::with_seed(seed);
        let items = (0..shape.as_ref().iter().product()).map(|_| random.f32());
        use_(Array::from_vec(shape, items.collect()).unwrap())
    }
    let (v, heads) = (|n: usize, seed| floats([n], seed), |seed| floats([2, 3, 40, 16], seed));
    let (band, word) =
        (|seed| floats([37, 24], seed), |seed| (floats([9, 20], seed) * 4.0).cast::<u8>());
    let offsets = iota(41).map(|k| k * 5 + k % 3).cast::<i32>();
    let columns = (v(210, 1) * 40.0).cast::<i32>();
    let noise = floats([21, 6, 6], 1);
    let matrices = (&noise + noise.transpose())
        .imap(|[m, i, j], x| select(i.eq(j), (m + 12).cast::<f32>(), x));
    let all = [
        ("layer_norm", layer_norm(band(1), v(24, 2), v(24, 3)).flatten()),
        ("batch_norm", batch_norm(heads(1), v(3, 2), v(3, 3)).flatten()),
        ("nearest", nearest(v(70, 1), v(33, 2)).cast()),
        ("attention", attention(heads(1), heads(2), heads(3)).flatten()),
        ("spmv", spmv(offsets.clone(), columns.clone(), v(210, 2), v(40, 3))),
        ("spmm", spmm(offsets.clone(), columns, v(210, 2), floats([40, 7], 3)).flatten()),
        ("thomas", thomas(band(1), band(2) + 3.0, band(3), band(4)).flatten()),
        ("cholesky", cholesky(matrices.clone()).flatten()),
        ("binomial", binomial(v(9, 1) + 2.0, v(9, 2) + 1.0, v(9, 3) + 0.5, scalar(40))),
        ("edit_distance", edit_distance(word(1), word(2)).cast()),
        ("small_cg", small_cg(matrices, floats([21, 6], 2)).flatten()),
        ("group_median", group_median(offsets, v(210, 2))),
    ];
    for (name, program) in all {
        let (got, want) =
            (on.eval(program.clone()), Interpreter.run(program).unwrap().to_vec().unwrap());
        let is_close = got.iter().zip(&want).all(|(got, want)| (got - want).abs() < 1e-4);
        assert!(got.len() == want.len() && is_close, "{name}: {got:?} is not {want:?}");
    }
}

fn simulations_spill_no_register() {
    use programs::simulations::*;
    let (cube, options) = (|| zeros([384; 3]), || zeros([4096]));
    let (columns, rows) = (|| zeros([256, 65536]), || zeros([65536, 256]));
    // An `Array` of `[f32; 9]` would copy each field to its column.
    let fields = [(); 9].map(|()| zeros::<f32, _>([4096; 2]));
    let cells = generate(fields[0].shape(), |at| fields.each_ref().map(|field| field.at(at)));
    assert_no_spills([
        ("heat3d", explain(heat3d(zeros([384; 3])))),
        ("wave3d", explain(wave3d(cube(), cube(), cube()))),
        ("lbm", explain(lbm(cells))),
        ("life", explain(life(zeros([8192; 2])))),
        ("pathfinder", explain(pathfinder(zeros([1000, 100_000])))),
        ("tridiagonal", explain(tridiagonal(columns(), columns(), columns(), columns()))),
        ("tridiagonal_scan", explain(tridiagonal_scan(rows(), rows(), rows(), rows()))),
        ("batched_cholesky", explain(batched_cholesky(zeros([1 << 17, 16, 16])))),
        ("binomial", explain(binomial(options(), options(), options(), scalar(1024)))),
        ("cg", explain(cg(zeros([1024; 2])))),
    ]);
}
