//! Gravity between every pair of bodies, with a struct as the element.
//!
//! The gravitational constant is 1, and so is the mass of each galaxy.

use std::array::from_fn;
use std::f32::consts::TAU;

use accel::*;

const TIME_STEP: f32 = 0.02;
/// Added to each squared distance. It tames close encounters, and makes a body's pull on itself 0.
const SOFTENING: f32 = 0.02;
/// The share of a galaxy's mass that is in its core.
const CORE: f32 = 0.9;

#[derive(Clone, Copy, Debug, Elt)]
pub struct Body {
    pub position: [f32; 3],
    pub velocity: [f32; 3],
    pub mass: f32,
}

/// Two discs of stars about to pass each other. Bodies 0 and 1 are their cores.
pub fn galaxies(count: usize, seed: u64) -> Acc<Body, Dim1> {
    let star_mass = (1.0 - CORE) * 2.0 / count as f32;
    iota(count).map(exp!(|i| {
        let random = Random::new(seed).stream(i);
        let side: Exp<f32> = if i % 2 == 0 { 1.0 } else { -1.0 };
        let (x, y, vx) = (1.3 * side, 0.9 * side, -0.45 * side);
        if i < 2 {
            BodyExp { position: [x, y, 0.0], velocity: [vx, 0.0, 0.0], mass: CORE }
        } else {
            let radius = 0.15 + 0.75 * random.uniform::<f32>(0);
            let (sin, cos) = (TAU * random.uniform::<f32>(1)).sin_cos();
            // The speed of a circular orbit around the core.
            let speed = radius * (CORE / (radius * radius + SOFTENING).powf(1.5)).sqrt();
            BodyExp {
                position: [x + radius * cos, y + radius * sin, 0.02 * random.normal::<f32>(2)],
                velocity: [vx - speed * sin, speed * cos, 0.0],
                mass: lift(star_mass),
            }
        }
    }))
}

// `#[derive(Elt)]` generates `BodyExp`, which has an `Exp` for each field of `Body`.
impl BodyExp {
    fn pull_from(self, other: BodyExp) -> [Exp<f32>; 3] {
        let apart: [_; 3] = from_fn(|k| other.position[k] - self.position[k]);
        let closeness = (apart.iter().map(|&d| d * d).sum::<Exp<f32>>() + SOFTENING).rsqrt();
        apart.map(|d| d * (other.mass * closeness.powi(3)))
    }

    /// Moves at the new velocity, not the old. That keeps orbits from spiralling outwards.
    fn advance(self, acceleration: [Exp<f32>; 3]) -> BodyExp {
        let velocity = from_fn(|k| self.velocity[k] + TIME_STEP * acceleration[k]);
        let position = from_fn(|k| self.position[k] + TIME_STEP * velocity[k]);
        BodyExp { position, velocity, ..self }
    }
}

/// One step in time.
pub fn step(bodies: Acc<Body, Dim1>) -> Acc<Body, Dim1> {
    bodies.map(|body| {
        // The pulls fuse into their sum, so they are never stored.
        let pulls = bodies.map(|other| body.pull_from(other));
        body.advance(pulls.fold(|a, b| [0, 1, 2].map(|k| a[k] + b[k]), [0.0; 3]).the())
    })
}

/// The mean distance, in position and velocity, between `after` and a step from `before` in plain
/// Rust and `f64`. It looks at no more than 500 bodies.
pub fn error_of_step(before: &[Body], after: &[Body]) -> f64 {
    let error = |(body, got): (&Body, &Body)| {
        let (time, mut velocity) = (f64::from(TIME_STEP), body.velocity.map(f64::from));
        for other in before {
            let apart: [f64; 3] = from_fn(|k| (other.position[k] - body.position[k]).into());
            let squared = apart.iter().map(|d| d * d).sum::<f64>() + f64::from(SOFTENING);
            let pull = f64::from(other.mass) / (squared * squared.sqrt());
            velocity = from_fn(|k| velocity[k] + time * pull * apart[k]);
        }
        let along = |k: usize| {
            let position = f64::from(body.position[k]) + time * velocity[k];
            (f64::from(got.position[k]) - position).hypot(f64::from(got.velocity[k]) - velocity[k])
        };
        along(0).hypot(along(1)).hypot(along(2))
    };
    // The galaxies alternate, so an odd stride visits both.
    let sample = before.iter().zip(after).step_by(before.len().div_ceil(500) | 1);
    sample.clone().map(error).sum::<f64>() / sample.len() as f64
}
