//! Defines a vector of three floats, which serves for points, directions and colours.

use std::ops::{Add, Mul, Sub};

use accel::*;

#[derive(Clone, Copy, Debug, Elt)]
pub struct Vec3 {
    pub x: f32,
    pub y: f32,
    pub z: f32,
}

pub const fn vec3(x: f32, y: f32, z: f32) -> Vec3 {
    Vec3 { x, y, z }
}

/// Implements the same arithmetic for `Vec3` on the host and for `Vec3Exp` in scalar code.
macro_rules! arithmetic {
    ($Vector:ident, $Number:ty) => {
        impl Add for $Vector {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { x: self.x + other.x, y: self.y + other.y, z: self.z + other.z }
            }
        }

        impl Sub for $Vector {
            type Output = Self;

            fn sub(self, other: Self) -> Self {
                Self { x: self.x - other.x, y: self.y - other.y, z: self.z - other.z }
            }
        }

        impl Mul<$Number> for $Vector {
            type Output = Self;

            fn mul(self, scale: $Number) -> Self {
                Self { x: self.x * scale, y: self.y * scale, z: self.z * scale }
            }
        }

        impl $Vector {
            pub fn dot(self, other: Self) -> $Number {
                self.x * other.x + self.y * other.y + self.z * other.z
            }

            pub fn normalised(self) -> Self {
                self * (1.0 / self.dot(self).sqrt())
            }

            /// Multiplies two colours, channel by channel.
            pub fn tinted(self, tint: Self) -> Self {
                Self { x: self.x * tint.x, y: self.y * tint.y, z: self.z * tint.z }
            }

            /// The direction after a mirror with this normal.
            pub fn reflected(self, normal: Self) -> Self {
                self - normal * (2.0 * self.dot(normal))
            }

            /// Turns two numbers that are uniform in `[0, 1)` into a uniform direction.
            pub fn on_sphere(u: $Number, v: $Number) -> Self {
                let (z, (sin, cos)) = (2.0 * u - 1.0, (std::f32::consts::TAU * v).sin_cos());
                let radius = (1.0 - z * z).sqrt();
                Self { x: radius * cos, y: radius * sin, z }
            }
        }
    };
}
arithmetic!(Vec3, f32);
arithmetic!(Vec3Exp, Exp<f32>);
