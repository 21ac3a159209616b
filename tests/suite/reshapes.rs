//! Tests that reshapes cost no copy and no division, and that the operations which the optimiser
//! moves across them keep their results.

use accel::*;

use crate::harness::{SplitMode, Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.compiled:
        reshaped_results_and_states,
        folds_over_merged_axes,
        maps_over_merged_axes,
        empty_arrays_keep_their_shapes,
        random_chains_of_views,
    );
    for (name, mode) in [("chunks", SplitMode::Chunks), ("devices", SplitMode::Devices)] {
        suite.with_split(&format!("reshapes::folds_in_{name}"), mode, folds_over_merged_axes);
        suite.with_split(&format!("reshapes::states_in_{name}"), mode, reshaped_results_and_states);
    }
    #[cfg(feature = "npy")]
    suite.with_split("reshapes::files_in_chunks", SplitMode::Chunks, reshaped_files);
    tests!(suite.plain: reshapes_need_no_pass, merged_axes_need_no_division);
}

fn numbers<S: IntoShape>(shape: S) -> Acc<i32, S::Dim> {
    use_(Interpreter.run(Random::new(1).integers(shape, -99i32, 100)).unwrap())
}

#[track_caller]
fn matches<D: Dim>(on: &Target, xs: Acc<i32, D>) {
    let [got, want] = [on.run(&xs), Interpreter.run(&xs)].map(Result::unwrap);
    assert_eq!(got.shape().as_ref(), want.shape().as_ref());
    assert_same(&got.to_vec().unwrap(), &want.to_vec().unwrap());
}

/// A row for each index along axis 1.
fn by_channel(xs: &Acc<i32, Dim4>) -> Acc<i32, Dim2> {
    xs.swap_axes(0, 1).reshape((xs.extent(1), xs.len() / xs.extent(1)))
}

/// The last element that is not zero, which depends on the order of the elements.
fn last_nonzero<D: HasAxis>(xs: Acc<i32, D>) -> Acc<i32, D::Smaller> {
    xs.fold(|a, b| select(b.eq(0), a, b), 0)
}

fn reshaped_results_and_states(on: &Target) {
    let xs = numbers([6, 50, 4]);
    matches(on, xs.reshape([40, 30]));
    matches(on, xs.sum().flatten());
    matches(on, xs.transpose().reshape([25, 48]));
    matches(on, xs.slice(0, ..2).flatten());
    matches(on, xs.sum_all().flatten());
    let step = |_, m: Acc<i32, Dim2>| (m.flatten().reverse(0) + 1).reshape(m.transpose().shape());
    matches(on, afor(71, step, xs.reshape([24, 50])));
    let step = |_, v: Acc<i32, Dim1>| (v.reshape([24, 50]).transpose() + 1).flatten();
    matches(on, afor(71, step, xs.flatten()));
    assert_eq!(on.run(xs.reshape([7, 7])).unwrap_err().kind(), ErrorKind::Shape);
}

/// The kernel streams a vector to the file, whose header must still give the result's shape.
#[cfg(feature = "npy")]
fn reshaped_files(on: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("reshaped.npy");
    on.run((iota(2400) * 3).reshape([2, 3, 4, 100]).to_npy(&path)).unwrap();
    let saved = Array::<i64, Dim4>::open_npy(&path).unwrap();
    assert_eq!(saved.shape(), [2, 3, 4, 100]);
    assert_same(&saved.to_vec().unwrap(), &Vec::from_iter((0..2400).map(|i| i * 3)));
}

fn folds_over_merged_axes(on: &Target) {
    for shape in [[3, 5, 7, 9], [11, 2, 20, 16], [2, 300, 1, 2]] {
        let (xs, rows) = (numbers(shape), by_channel(&numbers(shape)));
        let centred = &rows - rows.maximum().replicate(1, rows.extent(1));
        matches(on, (&centred * &centred).sum());
        matches(on, last_nonzero(rows.imap(|[_, j], x| x * (j % 5).cast::<i32>())));
        matches(on, last_nonzero(xs.transpose().flatten()));
    }
    let xs = numbers([3, 5, 7, 9]);
    let [n, c, h, w] = xs.shape();
    matches(on, by_channel(&xs).transpose().sum());
    matches(on, last_nonzero(xs.swap_axes(1, 3).reshape([n.clone(), &c * &h * &w])));
    matches(on, xs.swap_axes(0, 1).reshape([&c * &n, &h * &w]).sum());
}

fn maps_over_merged_axes(on: &Target) {
    let xs = numbers([3, 5, 7, 6]);
    let ([n, c, h, w], rows) = (xs.shape(), by_channel(&xs));
    let centred = &rows - rows.sum().replicate(1, rows.extent(1));
    matches(on, centred.clone());
    matches(on, centred.reshape([&c, &n, &h, &w]).swap_axes(0, 1));
    matches(on, &rows + rows.reverse(1));
    matches(on, rows.scanl1(|a, b| a + b));
    matches(on, xs.swap_axes(0, 1).reshape((&c, &n, &h, 2, 3)).maximum());
    matches(on, rows.map(|x| (x, x + 1)).flatten().map(|(a, b)| a * b));
}

fn empty_arrays_keep_their_shapes(on: &Target) {
    // With no channels, the length of a row is unrelated to the axes that it seems to merge.
    let xs = numbers([3, 0, 2, 2]);
    let rows = xs.swap_axes(0, 1).reshape((xs.extent(1), 5));
    matches(on, rows.abs());
    matches(on, rows.sum());
    matches(on, rows.transpose().sum());
    let rows = by_channel(&numbers([3, 2, 0, 2]));
    matches(on, rows.fold(|a, b| a.min(b), 7));
    matches(on, rows.abs());
}

/// One random step from an array to another of the same rank.
fn random_step(random: &mut fastrand::Rng, xs: Acc<f64, Dim4>) -> Acc<f64, Dim4> {
    let ([a, b, c, d], axis) = (xs.shape(), random.usize(..4));
    let merged = match random.u8(..4) {
        0 => xs.reshape([&a * &b, c.clone(), d.clone()]),
        1 => xs.reshape([a.clone(), &b * &c, d.clone()]),
        2 => xs.reshape([a.clone(), b.clone(), xs.len() / &a / &b]),
        _ => xs.reshape((1, &a, &b * &c * &d)),
    };
    let bounded = |xs: Acc<f64, Dim4>| xs.map(|x| x % 7.0);
    match random.u8(..11) {
        0..3 => xs.swap_axes(axis, random.usize(..4)),
        3 => xs.slice(axis, xs.extent(axis) / 4..),
        4 => xs.index_axis(axis, 0).replicate(random.usize(..4), 4),
        5 => merged.imap(|[_, j, _], x| x + (j % 3).cast::<f64>()).reshape([d, c, b, a]),
        6 => (&merged - merged.maximum().replicate(2, merged.extent(2))).reshape([a, b, c, d]),
        7 => bounded(merged.transpose().sum().replicate(0, 2).replicate(1, 4)),
        8 => bounded(xs.matmul(xs.transpose()) * 2.0),
        9 => {
            let bias = xs.index_axis(0, 0).index_axis(0, 0).index_axis(0, 0);
            let bias = bias.replicate(0, d).replicate(0, b).replicate(0, a);
            bounded((xs.transpose().matmul(&xs) + bias).max(0.0).compute())
        }
        _ => xs.compute(),
    }
}

fn random_chains_of_views(on: &Target) {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let start = numbers([(); 4].map(|()| random.usize(2..7))).cast::<f64>();
        let xs = (0..7).fold(start, |xs, _| random_step(&mut random, xs));
        let [got, want] = [on.run(&xs), Interpreter.run(&xs)].map(Result::unwrap);
        assert_eq!(
            (got.shape(), got.to_vec().unwrap()),
            (want.shape(), want.to_vec().unwrap()),
            "seed {seed}"
        );
    }
}

fn reshapes_need_no_pass() {
    let xs = numbers([6, 4]);
    assert_eq!(explain((xs.flatten(), xs.reshape([2, 12]))).unwrap().passes(), 0);
    assert_eq!(explain(xs.scanl1(|a, b| a + b).flatten()).unwrap().passes(), 1);
}

fn merged_axes_need_no_division() {
    let rows = by_channel(&numbers([3, 5, 7, 9]));
    let centred = &rows - rows.sum().replicate(1, rows.extent(1));
    let divides = |plan: Result<Explanation>| plan.unwrap().cuda_source().contains(" / v");
    assert!(!divides(explain((centred.maximum(), &centred))));
    // Nothing relates these extents to those of the input.
    assert!(divides(explain(numbers([3, 5, 7]).transpose().reshape([21, 5]).sum())));
}
