//! Runs the programs of the applications in `examples/` at small sizes.
//!
//! Each application comes with a check in plain Rust. These tests apply that check, show that it
//! rejects a wrong result, and add a case whose answer is known independently.

use accel::*;

use crate::harness::{Suite, Target, assert_same, tests};

#[path = "../../examples/canny/program.rs"]
mod canny;
#[path = "../../examples/conjugate_gradients/program.rs"]
pub mod conjugate_gradients;
#[path = "../../examples/fluid/program.rs"]
mod fluid;
#[path = "../../examples/nbody/program.rs"]
mod nbody;
#[path = "../../examples/pagerank/program.rs"]
mod pagerank;
#[path = "../../examples/query"]
pub mod query {
    mod program;
    #[cfg(feature = "arrow")]
    pub mod table;

    pub use program::*;
}
#[path = "../../examples/ray_tracer/program.rs"]
mod ray_tracer;
#[path = "../../examples/spirals/program.rs"]
mod spirals;
#[path = "../../examples/tomography/program.rs"]
mod tomography;

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        canny_keeps_the_weak_edges_that_touch_strong_ones,
        conjugate_gradients_find_a_known_solution,
        a_fluid_step_matches_and_removes_divergence,
        an_nbody_step_matches_and_keeps_momentum,
        pagerank_reaches_the_fixed_point,
        queries_match_loops_over_rows,
        the_ray_tracer_follows_the_same_paths,
    );
    tests!(suite.compiled: a_network_learns_the_spirals, tomography_finds_the_hidden_speeds);
}

#[track_caller]
fn assert_below(error: f64, limit: f64) {
    assert!(error < limit, "{error:e} is not below {limit:e}");
}

fn canny_keeps_the_weak_edges_that_touch_strong_ones(on: &Target) {
    let canny = on.run1(canny::canny).unwrap();
    let edges = |image: &Matrix<u8>, low: f32, high: f32| {
        let got = canny.call((image, low, high)).unwrap().to_vec().unwrap();
        assert_same(&got, &canny::canny_on_host(image, low, high).unwrap());
        got.into_iter().filter(|&is_edge| is_edge).count()
    };
    let mut random = fastrand::Rng::with_seed(1);
    let noise = Matrix::from_fn([29, 37], |_| random.u8(..)).unwrap();
    let counts = [(12.0, 12.0), (3.0, 12.0), (3.0, 3.0)].map(|(l, h)| edges(&noise, l, h));
    assert!(0 < counts[0] && counts[0] < counts[1] && counts[1] < counts[2], "{counts:?}");

    // A vertical step in brightness that fades from the top down gives one edge, which is strong
    // only at its top.
    let step = Matrix::from_fn([29, 37], |[i, j]| if j < 18 { 0 } else { 50 - i as u8 }).unwrap();
    assert_eq!([edges(&step, 2.0, 14.0), edges(&step, 2.0, 20.0)], [29, 0]);
}

fn conjugate_gradients_find_a_known_solution(on: &Target) {
    use conjugate_gradients::{Solver, charges, poisson, relative_residual};
    let improve = on.run1(|s: Solver| s.improve(poisson, unit(1e-22), 40)).unwrap();
    // The charges serve as a potential here, so the answer is known.
    let (want, b) = on.run((charges(17), poisson(&charges(17)))).unwrap();

    let early = improve.call(on.run(Solver::new(use_(&b))).unwrap()).unwrap();
    assert_eq!(early.iterations.item().unwrap(), 40);
    assert!(relative_residual(&early.x, &b).unwrap() > 1e-8);

    let done = improve.call(&early).unwrap();
    assert!(done.iterations.item().unwrap() < 80);
    assert_below(relative_residual(&done.x, &b).unwrap(), 1e-10);
    for (got, want) in done.x.to_vec().unwrap().into_iter().zip(want.to_vec().unwrap()) {
        assert_below((got - want).abs(), 1e-9);
    }
}

fn a_fluid_step_matches_and_removes_divergence(on: &Target) {
    use fluid::{Fluid, FluidHost, error_of_step, shear_layers};
    const SIDE: usize = 9;
    let step = on.run1(|fluid: Fluid| fluid::step(fluid, 100)).unwrap();
    let divergence = |fluid: &FluidHost| {
        let outflow = |(i, j)| {
            let (down, right) = (|i| fluid.down.get([i, j]), |j| fluid.right.get([i, j]));
            let back = |at| (at + SIDE - 1) % SIDE;
            Ok(f64::from(down(i)? - down(back(i))? + right(j)? - right(back(j))?).abs())
        };
        (0..SIDE * SIDE).map(|k| outflow((k / SIDE, k % SIDE))).sum::<Result<f64>>().unwrap()
    };
    // A flow so wild that it carries cells across the borders, and further than a side.
    let mut random = fastrand::Rng::with_seed(2);
    let mut wild = || Matrix::from_fn([SIDE; 2], |_| 24.0 * random.f32() - 12.0).unwrap();
    let calm = on.run(shear_layers(SIDE)).unwrap();
    let wild = FluidHost { down: wild(), right: wild(), ..calm.clone() };
    assert!(divergence(&wild) > 100.0);
    for before in [calm, wild] {
        let after = step.call(&before).unwrap();
        assert_below(error_of_step(&before, &after, 100).unwrap(), 1e-5);
        assert!(error_of_step(&before, &before, 100).unwrap() > 1e-3);
        assert_below(divergence(&after), 0.01);
    }
}

fn an_nbody_step_matches_and_keeps_momentum(on: &Target) {
    let momentum = |bodies: &[nbody::Body], k: usize| -> f64 {
        bodies.iter().map(|body| f64::from(body.mass * body.velocity[k])).sum()
    };
    let before = on.eval(nbody::galaxies(75, 3));
    let after = on.eval(nbody::step(use_(Vector::from(before.clone()))));
    assert_below(nbody::error_of_step(&before, &after), 1e-6);
    assert!(nbody::error_of_step(&before, &before) > 1e-2);
    for k in 0..3 {
        assert_below((momentum(&after, k) - momentum(&before, k)).abs(), 1e-6);
    }
}

fn pagerank_reaches_the_fixed_point(on: &Target) {
    use pagerank::{Link, TOLERANCE, best, pagerank, residual, web};
    let links = on.eval(web(60, 400, 4));
    let ranks = on.eval(pagerank(use_(Vector::from(links.clone())), 60).0);
    assert_below(residual(&links, &ranks), TOLERANCE);
    assert!(residual(&links, &[1.0 / 60.0; 60]) > 0.1);

    // With a single link from `a` to `b`, b = 1.85 a and a + b = 1.
    let (ranks, _) = pagerank(use_(Vector::from(vec![Link { from: 0, to: 1 }])), 2);
    let [(1, b), (0, a)] = on.eval(best(ranks, 5))[..] else { panic!("the order is wrong") };
    assert_below((a - 1.0 / 2.85).abs() + (b - 1.85 / 2.85).abs(), 1e-8);
}

fn queries_match_loops_over_rows(on: &Target) {
    use query::{Order, Region, Status, Totals, best_customers, late_by_region, on_host, orders};
    let (late, best) = (on.run1(late_by_region).unwrap(), on.run1(best_customers).unwrap());
    let answers = |rows: &[Order]| {
        let table = Vector::from(rows.to_vec());
        let late = late.call((&table, 7)).unwrap().to_vec().unwrap();
        let got = (late, best.call(&table).unwrap().to_vec().unwrap());
        assert_eq!(got, on_host(rows, 7));
        got
    };
    let (late, best) = answers(&on.eval(orders(1003, 5)));
    assert!(late.iter().all(|totals| totals.orders > 0) && best.len() == 5);
    assert_eq!(answers(&[]), (vec![Totals::default(); 4], vec![]));

    let (region, percent_off) = (Region::South, Some(10));
    let order = |customer, status| Order { customer, region, status, price: 1000, percent_off };
    let (late, best) = answers(&[
        order(9, Status::Delivered { days: 8 }),
        order(4, Status::Delivered { days: 7 }),
        order(6, Status::Returned { refund: 600 }),
        order(6, Status::Open),
    ]);
    assert_eq!(late[2], Totals { orders: 1, revenue: 900 });
    assert_eq!(best, [(4, 900), (9, 900), (6, 300)]);
}

fn the_ray_tracer_follows_the_same_paths(on: &Target) {
    use ray_tracer::vector::vec3;
    let expose = on.run1(ray_tracer::expose).unwrap();
    let film = |scene: &[ray_tracer::Sphere]| {
        let scene = Vector::from(scene.to_vec());
        let dark = Matrix::from_fn([18, 32], |_| vec3(0.0, 0.0, 0.0)).unwrap();
        (0..3i64).fold(dark, |film, sample| expose.call((film, &scene, sample)).unwrap())
    };
    let scene = ray_tracer::scene();
    let full = film(&scene);
    assert_below(ray_tracer::error(on, &full, &scene, 3, 1).unwrap(), 2e-3);
    assert!(ray_tracer::error(on, &full, &scene[..4], 3, 5).unwrap() > 2e-2);

    // Inside a black sphere, all is dark.
    let shell =
        ray_tracer::Sphere { centre: vec3(0.0, 0.0, 0.0), colour: vec3(0.0, 0.0, 0.0), ..scene[0] };
    assert!(film(&[shell]).to_vec().unwrap().iter().all(|light| light.dot(*light) == 0.0));
}

fn a_network_learns_the_spirals(on: &Target) {
    use spirals::{Training, error_rate, spirals};
    let ((points, arms), step) =
        (on.run(spirals(60, 1)).unwrap(), on.run1(Training::step).unwrap());
    let mut training = on.run(Training::new(8)).unwrap();
    let [before, after] = [1, 40].map(|steps| {
        (0..steps).for_each(|_| training = step.call((&training, &points, &arms)).unwrap());
        let wrong =
            error_rate(&training.layers, points.as_slice().unwrap(), arms.as_slice().unwrap());
        (training.loss.item().unwrap(), wrong.unwrap())
    });
    assert!(after.0 < 0.9 * before.0 && after.1 < before.1 - 0.1, "{before:?}, {after:?}");
}

fn tomography_finds_the_hidden_speeds(on: &Target) {
    use tomography::{Search, hidden_speeds, listen, rate, relative_error};
    const SIDE: usize = 6;
    let (truth, heard) = on.run((hidden_speeds(SIDE), listen(&hidden_speeds(SIDE), SIDE))).unwrap();
    let improve = |search: Search, heard: Acc<f32, Dim3>, rate: Acc<f32, Dim0>| {
        search.improve(heard, rate, SIDE)
    };
    let (improve, mut search) = (on.run1(improve).unwrap(), on.run(Search::new(SIDE)).unwrap());
    let error =
        |found: &Matrix<f32>| relative_error(found.as_slice().unwrap(), truth.as_slice().unwrap());
    assert_eq!(error(&search.speeds), 1.0);
    (0..8).for_each(|done| search = improve.call((&search, &heard, rate(done, 8))).unwrap());
    assert_below(error(&search.speeds), 0.7);
}
