//! A path tracer: scalar code with loops, early exits, enums and random numbers.

#[path = "vector.rs"]
pub mod vector;

use accel::*;
use vector::{Vec3, Vec3Exp, vec3};

/// The camera is here, and looks along `z` and a little down.
const EYE: Vec3 = vec3(0.0, 2.2, -7.0);
const TILT: f32 = 0.22;
/// The height of the view, at a distance of 1.
const VIEW: f32 = 0.65;
const HORIZON: Vec3 = vec3(1.0, 0.95, 0.88);
const ZENITH: Vec3 = vec3(0.25, 0.5, 1.0);
/// A path that has not reached the sky after this many bounces is black.
const BOUNCES: i32 = 8;
/// Hits that are closer than this are a ray meeting the surface that it has just left.
const NEAR: f32 = 2e-3;

#[derive(Clone, Copy, Debug, Elt)]
pub enum Material {
    Matte,
    Metal { roughness: f32 },
    Glass { index: f32 },
}

#[derive(Clone, Copy, Debug, Elt)]
pub struct Sphere {
    pub centre: Vec3,
    pub radius: f32,
    pub colour: Vec3,
    pub material: Material,
}

/// The ground, three large spheres and a ring of small ones.
pub fn scene() -> Vec<Sphere> {
    use Material::{Glass, Matte, Metal};
    let ball = |x, z, radius, colour, material| Sphere {
        centre: vec3(x, radius - (x * x + z * z) / 200.0, z),
        radius,
        colour,
        material,
    };
    let (centre, colour) = (vec3(0.0, -100.0, 0.0), vec3(0.5, 0.5, 0.48));
    let mut spheres = vec![
        Sphere { centre, radius: 100.0, colour, material: Matte },
        ball(-2.1, 0.6, 1.0, vec3(0.8, 0.15, 0.1), Matte),
        ball(0.0, 0.0, 1.0, vec3(0.97, 0.97, 0.97), Glass { index: 1.5 }),
        ball(2.1, 0.6, 1.0, vec3(0.9, 0.7, 0.35), Metal { roughness: 0.02 }),
    ];
    spheres.extend((0..14u8).map(|k| {
        let angle = f32::from(k) * std::f32::consts::TAU / 14.0;
        let [red, green, blue] = [0.0, 2.1, 4.2].map(|by| 0.45 + 0.4 * (3.0 * angle + by).cos());
        let material = if k % 3 == 0 { Metal { roughness: 0.25 } } else { Matte };
        ball(3.5 * angle.sin(), 0.9 - 3.0 * angle.cos(), 0.3, vec3(red, green, blue), material)
    }));
    spheres
}

/// Adds the light of one more path to each pixel. `sample` counts the calls.
pub fn expose(
    film: Acc<Vec3, Dim2>,
    scene: Acc<Sphere, Dim1>,
    sample: Acc<i64, Dim0>,
) -> Acc<Vec3, Dim2> {
    let [height, width] = film.shape().map(|extent| extent.get().cast::<f32>());
    film.imap(|[row, column], light| {
        let random = path_random(row, column, sample.the());
        // Each path goes through another point of the pixel, which smooths the edges.
        let x = (column.cast::<f32>() + random.uniform::<f32>(0) - 0.5 * width) / height;
        let y = 0.5 - (row.cast::<f32>() + random.uniform::<f32>(1)) / height;
        let direction = Vec3Exp { x: VIEW * x, y: VIEW * y - TILT, z: lift(1.0) };
        light + trace(&scene, lift(EYE), direction.normalised(), random)
    })
}

/// The random numbers of one path. It takes two to leave the camera, and two for each bounce.
fn path_random(row: Exp<i64>, column: Exp<i64>, sample: Exp<i64>) -> Random {
    Random::new(sample.cast::<u64>()).stream(row << 32 | column)
}

/// The light that arrives against a ray.
#[accel::function]
fn trace(
    scene: &Acc<Sphere, Dim1>,
    mut origin: Vec3Exp,
    mut direction: Vec3Exp,
    random: Random,
) -> Vec3Exp {
    let mut tint = lift(vec3(1.0, 1.0, 1.0));
    for bounce in 1..=BOUNCES {
        let Some((nearest, distance)) = first_hit(scene, origin, direction) else {
            return tint
                .tinted(lift(HORIZON) + lift(ZENITH - HORIZON) * direction.y.max(0.0).sqrt());
        };
        let sphere = scene[[nearest]];
        origin = origin + direction * distance;
        let normal = (origin - sphere.centre).normalised();
        let (u, v) = (random.uniform(2 * bounce), random.uniform(2 * bounce + 1));
        let scatter = Vec3Exp::on_sphere(u, v);
        direction = match sphere.material {
            MaterialExp::Matte => normal + scatter,
            MaterialExp::Metal { roughness } => direction.reflected(normal) + scatter * roughness,
            MaterialExp::Glass { index } => through_glass(direction, normal, index, u),
        }
        .normalised();
        tint = tint.tinted(sphere.colour);
    }
    lift(vec3(0.0, 0.0, 0.0))
}

/// The number of the first sphere on a ray, and the distance to it.
#[accel::function]
fn first_hit(
    scene: &Acc<Sphere, Dim1>,
    origin: Vec3Exp,
    direction: Vec3Exp,
) -> Exp<Option<(i64, f32)>> {
    let (mut nearest, mut least) = (0i64, f32::INFINITY);
    for k in 0..scene.len() {
        let SphereExp { centre, radius, .. } = scene[[k]];
        let along = (centre - origin).dot(direction);
        let aside = centre - origin - direction * along;
        let inside = radius * radius - aside.dot(aside);
        if inside > 0.0 {
            let (entry, exit) = (along - inside.sqrt(), along + inside.sqrt());
            let distance = if entry > NEAR { entry } else { exit };
            if distance > NEAR && distance < least {
                (nearest, least) = (k, distance);
            }
        }
    }
    least.is_finite().then_some((nearest, least))
}

/// Refracts by Snell's law, or reflects with the chance that Schlick's approximation gives.
#[accel::function]
fn through_glass(direction: Vec3Exp, normal: Vec3Exp, index: Exp<f32>, draw: Exp<f32>) -> Vec3Exp {
    let facing = direction.dot(normal);
    let (cos, ratio) = (facing.abs(), if facing < 0.0 { 1.0 / index } else { index });
    let bent_cos_squared = 1.0 - ratio * ratio * (1.0 - cos * cos);
    let head_on = ((index - 1.0) / (index + 1.0)).powi(2);
    if bent_cos_squared < 0.0 || draw < head_on + (1.0 - head_on) * (1.0 - cos).powi(5) {
        return direction.reflected(normal);
    }
    (direction - normal * facing) * ratio + normal * bent_cos_squared.sqrt().copysign(facing)
}

/// The mean difference of a pixel from plain Rust, for one pixel in every `stride`.
///
/// The host follows the same paths, since it uses the same random numbers. A few paths still
/// diverge, where the last bit of a sine decides between a hit and a miss.
pub fn error(
    on: &Backend,
    film: &Matrix<Vec3>,
    scene: &[Sphere],
    samples: usize,
    stride: usize,
) -> Result<f64> {
    const DRAWS: usize = 2 + 2 * BOUNCES as usize;
    let [height, width] = film.shape();
    let pixels = film.len().div_ceil(stride);
    let numbers = on.run(generate([pixels, samples, DRAWS], |[k, sample, n]| {
        let pixel = k * stride as i64;
        path_random(pixel / width as i64, pixel % width as i64, sample).uniform::<f32>(n)
    }))?;

    let mut total = 0.0;
    for (k, numbers) in numbers.as_slice()?.chunks(samples * DRAWS).enumerate() {
        let (row, column) = (k * stride / width, k * stride % width);
        let mut difference = film.get([row, column])?;
        for numbers in numbers.chunks(DRAWS) {
            let x = (column as f32 + numbers[0] - 0.5 * width as f32) / height as f32;
            let y = 0.5 - (row as f32 + numbers[1]) / height as f32;
            let direction = vec3(VIEW * x, VIEW * y - TILT, 1.0).normalised();
            difference = difference - trace_on_host(scene, EYE, direction, &numbers[2..]);
        }
        total += f64::from(difference.dot(difference).sqrt());
    }
    Ok(total / (pixels * samples) as f64)
}

fn trace_on_host(scene: &[Sphere], origin: Vec3, direction: Vec3, numbers: &[f32]) -> Vec3 {
    let &[u, v, ref rest @ ..] = numbers else { return vec3(0.0, 0.0, 0.0) };
    let hits = scene.iter().filter_map(|sphere| {
        let along = (sphere.centre - origin).dot(direction);
        let aside = sphere.centre - origin - direction * along;
        // A miss gives NaN, which is not above `NEAR`.
        let half = (sphere.radius * sphere.radius - aside.dot(aside)).sqrt();
        Some(([along - half, along + half].into_iter().find(|&t| t > NEAR)?, sphere))
    });
    let Some((distance, sphere)) = hits.min_by(|a, b| a.0.total_cmp(&b.0)) else {
        return HORIZON + (ZENITH - HORIZON) * direction.y.max(0.0).sqrt();
    };
    let point = origin + direction * distance;
    let normal = (point - sphere.centre).normalised();
    let next = match sphere.material {
        Material::Matte => normal + Vec3::on_sphere(u, v),
        Material::Metal { roughness } => {
            direction.reflected(normal) + Vec3::on_sphere(u, v) * roughness
        }
        Material::Glass { index } => {
            let facing = direction.dot(normal);
            let sideways = (direction - normal * facing) * index.powf(facing.signum());
            let onwards = (1.0 - sideways.dot(sideways)).sqrt().copysign(facing);
            let head_on = ((index - 1.0) / (index + 1.0)).powi(2);
            let mirrors = u < head_on + (1.0 - head_on) * (1.0 - facing.abs()).powi(5);
            match mirrors || onwards.is_nan() {
                true => direction.reflected(normal),
                false => sideways + normal * onwards,
            }
        }
    };
    trace_on_host(scene, point, next.normalised(), rest).tinted(sphere.colour)
}
