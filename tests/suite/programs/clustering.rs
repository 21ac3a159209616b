//! Tests k-means, which folds a table of distances that is never stored, and then reduces by index.

use accel::*;

use super::{assert_close, total, uniform};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: one_step_of_kmeans, an_empty_cluster_keeps_its_centre);
}

type Point = (f32, f32);
type Points = Acc<Point, Dim1>;

/// The sum and the number of the points that are nearest to each centre.
fn cluster_sums(points: &Points, centres: &Points) -> Acc<(f32, f32, i32), Dim1> {
    let distances = generate([points.len(), centres.len()], |[i, c]| {
        let ((x, y), (cx, cy)) = (points.at([i]), centres.at([c]));
        (x - cx).powi(2) + (y - cy).powi(2)
    });
    reduce_by_index(
        |a, b| (a.0 + b.0, a.1 + b.1, a.2 + b.2),
        (0.0, 0.0, 0),
        centres.len(),
        distances.argmin(),
        points.map(|(x, y)| (x, y, 1)),
    )
}

fn step_on_host(points: &[Point], centres: &[Point]) -> Vec<Point> {
    let mut clusters = vec![Vec::new(); centres.len()];
    for &(x, y) in points {
        let distance = |c: usize| (x - centres[c].0).powi(2) + (y - centres[c].1).powi(2);
        let nearest = (0..centres.len()).min_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        clusters[nearest.unwrap()].push((x, y));
    }
    let centre = |(members, &old): (&Vec<Point>, &Point)| {
        let mean = |of: fn(&Point) -> f32| total(members.iter().map(of)) / members.len() as f64;
        if members.is_empty() { old } else { (mean(|p| p.0) as f32, mean(|p| p.1) as f32) }
    };
    clusters.iter().zip(centres).map(centre).collect()
}

fn scattered(n: usize) -> Vec<Point> {
    uniform(n, 1).into_iter().zip(uniform(n, 2)).collect()
}

fn coordinates(points: &[Point]) -> Vec<f32> {
    points.iter().flat_map(|&(x, y)| [x, y]).collect()
}

fn one_step_of_kmeans(on: &Target) {
    let step = |points: &Points, centres: &Points| {
        cluster_sums(points, centres).map(|(x, y, n)| (x / n.cast::<f32>(), y / n.cast::<f32>()))
    };
    let step = on.run1(step).unwrap();
    for (n, k) in [(2003, 7), (1001, 65)] {
        let (points, centres) = (scattered(n), scattered(k));
        let want = step_on_host(&points, &centres);
        let got = step.call((Vector::from(points), Vector::from(centres))).unwrap();
        assert_close(&coordinates(&got.to_vec().unwrap()), &coordinates(&want), 1e-5);
    }
}

fn an_empty_cluster_keeps_its_centre(on: &Target) {
    let step = |points: Points, centres: Points| {
        let sums = cluster_sums(&points, &centres);
        zip_with(|(x, y, n), old| select(n.eq(0), old, (x / n.cast(), y / n.cast())), sums, centres)
    };
    let (step, points) = (on.run1(step).unwrap(), scattered(1501));
    let mut centres = Vector::from([scattered(5), vec![(50.0, 50.0)]].concat());
    let uploaded = Vector::from(points.clone());
    for _ in 0..4 {
        let want = step_on_host(&points, &centres.to_vec().unwrap());
        centres = step.call((&uploaded, &centres)).unwrap();
        assert_close(&coordinates(&centres.to_vec().unwrap()), &coordinates(&want), 1e-5);
    }
    assert_eq!(centres.get([5]).unwrap(), (50.0, 50.0));
}
