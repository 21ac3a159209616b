//! Tests what the compiler makes of programs: how many kernels they need, which checks are
//! eliminated, and snapshots of the plans and the generated code.

use accel::*;

use crate::harness::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain:
        producers_fuse_into_consumers,
        siblings_merge,
        maps_after_a_fold_fuse_into_it,
        maps_fuse_with_scans_and_scatters,
        costly_work_is_not_repeated,
        safe_indices_have_no_checks,
        reshaping_costs_no_division,
        unused_fields_are_not_read,
        kernels_do_not_depend_on_sizes_or_lines,
        long_chains_need_no_stack,
        explain_reports_mistakes,
        snapshots,
    );
}

pub fn floats<S: Extents>(shape: S) -> Acc<f32, S::Dim> {
    use_(Array::from_fn(shape, |_| 1.0).unwrap())
}

pub fn kernel_count(arrays: impl Arrays) -> usize {
    explain(arrays).unwrap().passes()
}

/// The CUDA source of the kernels, without the fixed prelude.
pub fn kernel_source(arrays: impl Arrays) -> String {
    let source = explain(arrays).unwrap().cuda_source();
    source[source.find("extern \"C\"").unwrap()..].to_string()
}

fn costly<D: Dim>(xs: &Acc<f32, D>) -> Acc<f32, D> {
    (0..20).fold(xs.clone(), |xs, _| xs.sin())
}

fn producers_fuse_into_consumers() {
    let (xs, m) = (floats([64]), floats([8, 8]));
    assert_eq!(kernel_count(&xs), 0);
    assert_eq!(kernel_count(costly(&xs).zip(floats([64])).map(|(a, b)| a * b).sum()), 1);
    assert_eq!(kernel_count(costly(&m).transpose().slice(0, 1..).flatten().sum()), 1);
    assert_eq!(kernel_count(xs.replicate(0, 1000).sum()), 1);
    let shared = costly(&xs);
    assert_eq!(kernel_count(shared.exp() + shared.ln()), 1);
    assert_eq!(kernel_count(shared.compute().exp()), 2);
}

fn siblings_merge() {
    let xs = floats([64]);
    assert_eq!(kernel_count((xs.sum(), (&xs * &xs).sum())), 1);
    assert_eq!(
        kernel_count((xs.fold1(Exp::min), xs.fold1(Exp::max), xs.sum(), costly(&xs).sum())),
        1
    );
    let ys = costly(&xs);
    assert_eq!(kernel_count((&ys, (&ys * &ys).sum().sqrt())), 1);
    assert_eq!(kernel_count((xs.exp(), xs.ln())), 1);
    // Only the check of `+` says that the two have one length.
    let other = floats([64]);
    assert_eq!(kernel_count((xs.sum(), other.sum())), 2);
    assert_eq!(kernel_count((xs.sum(), other.sum(), &xs + &other)), 1);
    // One array, used twice.
    let host = Vector::from(vec![1.0f32; 64]);
    assert_eq!(kernel_count((sum(&host), map(|x| x * x, &host).sum())), 1);
}

fn maps_after_a_fold_fuse_into_it() {
    let m = floats([8, 8]);
    assert_eq!(kernel_count(costly(&(m.sum() / (&m * &m).sum()))), 1);
    assert_eq!(kernel_count(m.sum().sum()), 1);
    assert_eq!(kernel_count(&m / m.sum_all()), 2);
}

fn maps_fuse_with_scans_and_scatters() {
    let (xs, add) = (floats([64]), |a: Exp<f32>, b| a + b);
    assert_eq!(kernel_count(costly(&xs).scanl1(add).exp() / &xs), 1);
    assert_eq!(
        kernel_count((xs.prescanl(add, 0.0), xs.scanl1(Exp::max), xs.scanl_total(add, 1.0))),
        1
    );
    assert_eq!(kernel_count(xs.scanl1(add).scanl1(add)), 2);
    assert_eq!(kernel_count((xs.scanl1(add), xs.scanr1(add))), 2);
    assert_eq!(kernel_count(costly(&xs).filter(|x| x.gt(0.5))), 1);
    // The extra kernel fills the bins with their seed.
    assert_eq!(kernel_count(costly(&xs).cast::<i32>().histogram(8)), 2);
    assert_eq!(kernel_count(afor(9, |_, xs| costly(&xs).reverse(0) + 1.0, &xs)), 1);
    assert_eq!(
        kernel_count(pipe(|xs: &Acc<f32, Dim1>| (xs.exp(), xs.ln()), |(a, b)| a + b)(&xs)),
        2
    );
}

fn costly_work_is_not_repeated() {
    let xs = floats([64]);
    assert_eq!(kernel_count((&xs * 2.0).replicate(0, 100)), 1);
    assert_eq!(kernel_count(costly(&xs).replicate(0, 100)), 2);
    let (ys, indices) = (costly(&xs), floats([1000]).cast::<i64>());
    assert_eq!(kernel_count(indices.map(|i| ys.at([i]))), 2);
    let sines = |text: String| text.matches("sinf(").count();
    assert_eq!(sines(kernel_source(&ys / ys.sum())), sines(kernel_source((&ys, ys.sum()))));
}

fn safe_indices_have_no_checks() {
    let (xs, m) = (floats([64]), floats([8, 8]));
    let (n, [h, w]) = (&xs.len(), &m.shape());
    let is_checked = |ys: Acc<f32, Dim1>| kernel_source(ys).contains("fail(");
    assert!(!is_checked(xs.backpermute([n], |[i]| [n - 1 - i])));
    assert!(!is_checked(generate([n - 2], |[i]| xs.at([i]) + xs.at([i + 2]))));
    assert!(!is_checked(generate([w, h], |[j, i]| m.at([i, j]) + m.at_linear(i * w + j)).sum()));
    assert!(!is_checked(xs.map(|x| (x.cast::<i32>() / 3).cast())));
    assert!(is_checked(generate([n - 1], |[i]| xs.at([i + 2]))));
    assert!(is_checked(generate([n], |[i]| xs.at([i - 1]))));
    assert!(is_checked(generate([n], |[i]| xs.at([i * i]))));
    assert!(is_checked(generate([h], |[i]| m.at([i, i]))));
}

fn reshaping_costs_no_division() {
    let cube = floats([4, 6, 8]);
    for text in
        [kernel_source(cube.exp()), kernel_source(cube.exp().reshape([12, 16]).ln().flatten())]
    {
        assert!(!text.contains(" / ") && text.contains("load_aligned"), "{text}");
    }
}

fn unused_fields_are_not_read() {
    let wide = use_(Vector::from(vec![(1.0f32, 2.0f64, 3u8); 8]));
    let text = kernel_source(wide.map(|(a, b, c)| (a + 1.0, b.exp(), c)).unzip().0);
    assert!(text.contains("in0") && !text.contains("in1") && !text.contains("exp"), "{text}");
}

fn kernels_do_not_depend_on_sizes_or_lines() {
    let first = kernel_source(iota(10).map(|i| floats([3]).at([i])));
    let second = kernel_source(iota(99).map(|i| floats([7]).at([i])));
    assert_eq!(first, second);
}

fn long_chains_need_no_stack() {
    let chain = (0..100_000).fold(iota(2), |xs, _| xs.map(|x| x + 1));
    assert_eq!(Interpreter.run(&chain).unwrap().to_vec().unwrap(), [100_000, 100_001]);
    assert!(kernel_count(&chain) < 500);
    let views = (0..10_000).fold(floats([2, 3]), |m, _| m.transpose());
    assert!(kernel_count(views) < 200);
    let scalars = iota(2).map(|x| (0..100_000).fold(x, |x, _| x * x + 1));
    assert_eq!(kernel_count(scalars), 1);
}

fn explain_reports_mistakes() {
    assert_eq!(explain(floats([2]) + floats([3])).unwrap_err().kind(), ErrorKind::Shape);
    // This length is not known without running the program, so `explain` cannot report a mismatch.
    assert_eq!(kernel_count(iota(iota(3).sum()) + iota(3)), 2);
}

/// Compares with a file of `snapshots/`. `ACCEL_TEST_BLESS=1` writes the file instead.
macro_rules! snapshot {
    ($name:literal, $text:expr) => {
        // Lines that name this file would change with every edit of it.
        let lines = $text
            .lines()
            .filter(|line| !line.contains(file!()))
            .map(|line| format!("{line}\n"))
            .collect::<String>();
        if std::env::var_os("ACCEL_TEST_BLESS").is_some() {
            std::fs::write(
                concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/snapshots/", $name),
                lines,
            )
            .unwrap();
        } else {
            assert!(
                lines == include_str!(concat!("snapshots/", $name)),
                "{} is now:\n{lines}",
                $name
            );
        }
    };
}

fn snapshots() {
    let (x, y, m) = (floats([1 << 16]), floats([1 << 16]), floats([64, 16]));
    snapshot!("saxpy.txt", format!("{:#}", explain(2.5 * &x + &y).unwrap()));
    snapshot!("dot.txt", format!("{:#}", explain((&x * &y).sum()).unwrap()));
    let centred = &m - m.sum().replicate(1, m.extent(1));
    snapshot!(
        "rows.txt",
        format!("{}", explain(centred.map(|v| x.at([v.cast::<i64>()]))).unwrap())
    );

    let views = Vec::from(accel_core::lang::views((&x * &y).sum()).items);
    snapshot!("traced.txt", accel_trace::lower(&[], &views).unwrap().program.to_string());
}
