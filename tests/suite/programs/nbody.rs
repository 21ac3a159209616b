//! Tests all-pairs gravity, which folds vectors over a table that is never stored.

use std::array::from_fn;

use accel::*;

use super::{assert_close, total, uniform};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: accelerations_of_tuples, steps_of_structs);
}

const SOFTENING: f32 = 0.01;
const DT: f32 = 0.01;

#[derive(Clone, Copy, Debug, Elt)]
struct Body {
    pos: [f32; 3],
    vel: [f32; 3],
    mass: f32,
}

/// Bodies in a cube, a few of them with negative mass.
fn cloud(n: usize) -> Vec<Body> {
    let body = |x: &[f32]| Body {
        pos: from_fn(|k| x[k]),
        vel: from_fn(|k| x[3 + k] - 0.5),
        mass: (x[6] - 0.1) / n as f32,
    };
    uniform(7 * n, 1).chunks(7).map(body).collect()
}

fn acceleration_on_host(body: &Body, all: &[Body]) -> [f32; 3] {
    let pull = |other: &Body| {
        let d: [f32; 3] = from_fn(|k| other.pos[k] - body.pos[k]);
        let r2 = d.iter().map(|x| x * x).sum::<f32>() + SOFTENING;
        d.map(|x| x * other.mass / (r2 * r2.sqrt()))
    };
    from_fn(|k| total(all.iter().map(|other| pull(other)[k])) as f32)
}

fn accelerations(bodies: Acc<([f32; 3], f32), Dim1>) -> Acc<[f32; 3], Dim1> {
    let pulls = generate([bodies.len(), bodies.len()], |[i, j]| {
        let ((p, _), (q, mass)) = (bodies.at([i]), bodies.at([j]));
        let d = [0, 1, 2].map(|k| q[k] - p[k]);
        let r = (d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + SOFTENING).rsqrt();
        d.map(|d| d * (mass * r * r * r))
    });
    pulls.fold(|a, b| [0, 1, 2].map(|k| a[k] + b[k]), [0.0; 3])
}

fn accelerations_of_tuples(on: &Target) {
    let bodies = cloud(131);
    let tuples: Vector<_> = bodies.iter().map(|body| (body.pos, body.mass)).collect();
    let got = on.run1(accelerations).unwrap().call(tuples).unwrap().to_vec().unwrap();
    let want: Vec<f32> = bodies.iter().flat_map(|b| acceleration_on_host(b, &bodies)).collect();
    assert_close(got.as_flattened(), &want, 1e-5);
}

impl BodyExp {
    fn pull(self, other: BodyExp) -> [Exp<f32>; 3] {
        let d: [_; 3] = from_fn(|k| other.pos[k] - self.pos[k]);
        let r2 = d.iter().map(|&x| x * x).sum::<Exp<f32>>() + SOFTENING;
        d.map(|x| x * other.mass / (r2 * r2.sqrt()))
    }
}

#[accel::function]
fn advance(mut b: BodyExp, acc: [Exp<f32>; 3], dt: f32) -> BodyExp {
    #[unroll]
    for k in 0..3 {
        b.vel[k] += dt * acc[k];
        b.pos[k] += dt * b.vel[k];
    }
    if b.mass < 0.0 { BodyExp { mass: 0.0, ..b } } else { b }
}

fn step(bodies: Acc<Body, Dim1>) -> Acc<Body, Dim1> {
    let n = bodies.len();
    let acc = generate([&n, &n], |[i, j]| bodies.at([i]).pull(bodies.at([j])))
        .fold(|a, b| [0, 1, 2].map(|k| a[k] + b[k]), [0.0; 3]);
    zip_with(|b, a| advance(b, a, DT), bodies, acc)
}

fn step_on_host(bodies: &[Body]) -> Vec<Body> {
    let advance = |b: &Body| {
        let acc = acceleration_on_host(b, bodies);
        let vel = from_fn(|k| b.vel[k] + DT * acc[k]);
        Body { pos: from_fn(|k| b.pos[k] + DT * vel[k]), vel, mass: b.mass.max(0.0) }
    };
    bodies.iter().map(advance).collect()
}

fn steps_of_structs(on: &Target) {
    let (step, mut want) = (on.run1(step).unwrap(), cloud(67));
    let mut bodies = Vector::from(want.clone());
    for _ in 0..5 {
        (bodies, want) = (step.call(&bodies).unwrap(), step_on_host(&want));
    }
    let fields = |bodies: &[Body]| -> Vec<f32> {
        bodies.iter().flat_map(|b| [&b.pos[..], &b.vel, &[b.mass]].concat()).collect()
    };
    assert_close(&fields(&bodies.to_vec().unwrap()), &fields(&want), 1e-5);
}
