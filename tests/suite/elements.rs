//! Tests tuples, fixed-size arrays, and derived structs and enums as the elements of arrays.

use accel::*;

use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: derived_structs, generic_structs, the_widest_tuple, zips_and_unzips);
    tests!(suite.plain: large_arrays_turn_into_columns_and_back);
}

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
struct Marker;

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
struct Charge(i8, Marker);

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
struct Body {
    position: [f32; 3],
    charge: Charge,
    flags: (bool, u64),
}

fn derived_structs(on: &Target) {
    let body = |k: i8| Body {
        position: [k.into(), 1.0, 2.0],
        charge: Charge(k, Marker),
        flags: (k > 0, 7),
    };
    let bodies: Vec<Body> = (-20..20).map(body).collect();
    let moved = vector(&bodies).map(|b| {
        let moved = BodyExp { position: b.position.map(|x| x * 2.0), ..b };
        select(b.flags.0, moved, body(0))
    });
    let doubled = |b: &Body| Body { position: b.position.map(|x| x * 2.0), ..*b };
    let want: Vec<Body> =
        bodies.iter().map(|b| if b.flags.0 { doubled(b) } else { body(0) }).collect();
    on.check(moved, &[40], &want);
    let total =
        vector(&bodies).map(|b| b.charge).fold(|a, b| ChargeExp(a.0 + b.0, a.1), Charge(1, Marker));
    on.check(total, &[], &[Charge(-19, Marker)]);
}

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
struct Complex<T: Float> {
    re: T,
    im: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
struct Tagged<T, const N: usize>
where
    T: std::fmt::Debug,
{
    tag: u8,
    items: [T; N],
}

fn generic_structs(on: &Target) {
    fn square<T: Float>(z: ComplexExp<T>) -> ComplexExp<T> {
        ComplexExp { re: z.re * z.re - z.im * z.im, im: z.re * z.im * 2.0 }
    }
    let tagged = vector(&[Tagged { tag: 3, items: [Complex { re: 1.0f64, im: 2.0 }; 2] }]);
    let squared =
        tagged.map(|t| TaggedExp::<Complex<f64>, 2> { tag: t.tag + 1, items: t.items.map(square) });
    on.check(squared, &[1], &[Tagged { tag: 4, items: [Complex { re: -3.0, im: 4.0 }; 2] }]);
}

fn the_widest_tuple(on: &Target) {
    let item = (true, -1i8, -2i16, -3i32, -4i64, 5u8, 6u16, 7u32, 8u64, 9.5f32, 10.5f64, ());
    on.check(vector(&[item; 33]).compute(), &[33], &[item; 33]);
    on.check(fill([33], item), &[33], &[item; 33]);
}

fn zips_and_unzips(on: &Target) {
    let (a, b, c) =
        (vector(&[1u8, 2]), vector(&[(3i64, 4.0f32), (5, 6.0)]), vector(&[true, false]));
    let (_, pairs, flags) = zip3(&a, &b, &c).unzip();
    on.check(flags.zip(pairs.unzip().1), &[2], &[(true, 4.0), (false, 6.0)]);
    let all =
        izip_with6(|[i], p, q, r, s, t, u| (i, p + q + r, s.0, t & u), &a, &a, &a, &b, &c, &c);
    on.check(all, &[2], &[(0, 3, 3, true), (1, 6, 5, false)]);
}

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
#[repr(C, packed)]
struct Packed(u8, f64);

#[derive(Clone, Copy, Debug, PartialEq, Elt)]
enum Event {
    Moved { by: [f32; 2] },
    Idle,
    Hit(Packed, Option<Charge>),
}

/// The longest array is converted by several threads, and ends in a partial block.
fn large_arrays_turn_into_columns_and_back() {
    let event = |k: usize| match k % 3 {
        0 => Event::Moved { by: [k as f32, -1.0] },
        1 => Event::Idle,
        _ => Event::Hit(Packed(k as u8, k as f64), (k % 5 > 1).then_some(Charge(k as i8, Marker))),
    };
    for len in [0, 1, 3, 500_001] {
        let events: Vec<Event> = (0..len).map(event).collect();
        let array = Vector::from(events.clone());
        assert!((0..len).step_by(997).all(|k| array.get([k]).unwrap() == event(k)));
        crate::harness::assert_same(&array.into_vec().unwrap(), &events);
    }
}
