//! Defines the element types of the sweep. Their values are small whole numbers, so a float sum is
//! exact however it is grouped, and back ends can be compared bit for bit.

use accel::*;

pub trait Sample: Elt {
    const NAME: &str;
    /// The bytes of its fields, which have no padding between them in an array.
    const BYTES: usize;
    const ZERO: Self;

    /// An element whose fields are uniform in `0..8`.
    fn draw(bits: Exp<u64>) -> ExpOf<Self>;
    fn plus(a: ExpOf<Self>, b: ExpOf<Self>) -> ExpOf<Self>;
    /// A predicate that holds for half of the elements that `draw` gives.
    fn is_large(x: ExpOf<Self>) -> Exp<bool>;
}

macro_rules! numbers {
    ($($T:ident)*) => {$(
        impl Sample for $T {
            const NAME: &str = stringify!($T);
            const BYTES: usize = size_of::<$T>();
            const ZERO: $T = 0 as $T;

            fn draw(bits: Exp<u64>) -> Exp<$T> {
                (bits >> 61).cast::<$T>()
            }
            fn plus(a: Exp<$T>, b: Exp<$T>) -> Exp<$T> {
                a + b
            }
            fn is_large(x: Exp<$T>) -> Exp<bool> {
                x.gt(3 as $T)
            }
        }
    )*};
}
numbers!(u8 f32 f64);

/// A struct whose columns have three widths, so that no one vector length suits them all.
#[derive(Debug, Clone, Copy, Elt)]
pub struct Particle {
    place: f32,
    mass: f64,
    kind: u8,
}

impl Sample for Particle {
    const NAME: &str = "struct";
    const BYTES: usize = f32::BYTES + f64::BYTES + u8::BYTES;
    const ZERO: Particle = Particle { place: 0.0, mass: 0.0, kind: 0 };

    fn draw(bits: Exp<u64>) -> ExpOf<Particle> {
        ParticleExp {
            place: f32::draw(bits),
            mass: f64::draw(bits << 3),
            kind: u8::draw(bits << 6),
        }
    }
    fn plus(a: ExpOf<Particle>, b: ExpOf<Particle>) -> ExpOf<Particle> {
        ParticleExp { place: a.place + b.place, mass: a.mass + b.mass, kind: a.kind + b.kind }
    }
    fn is_large(x: ExpOf<Particle>) -> Exp<bool> {
        f32::is_large(x.place)
    }
}
