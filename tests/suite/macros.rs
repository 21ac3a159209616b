//! Tests `#[accel::function]` and `exp!` against plain Rust.
//!
//! Most cases are written once, inside `agree!`, and compiled both with and without the macro. Since
//! clippy sees both, these files also check that generated code raises no warnings.

use accel::Elt;

use crate::harness::Suite;

#[derive(Debug, Clone, Copy, PartialEq, Elt)]
enum Token {
    Number(i32),
    Pair { left: i32, right: Option<i32> },
    Flag(bool),
    End,
}

#[derive(Debug, Clone, Copy, PartialEq, Elt)]
struct Point {
    x: i32,
    y: i32,
}

/// Defines the test `$test`: each of the `cases` is a function of two `i32`s, which must give what
/// it gives in plain Rust. They may call the `helpers`, and all become one kernel. `V<T>` is a `T`
/// in plain Rust and an `ExpOf<T>` in scalar code.
macro_rules! agree {
    (
        $test:ident;
        helpers { $($helper:item)* }
        cases { $($(#[$attribute:meta])* $case:ident($a:ident, $b:ident) $body:block)* }
    ) => {
        mod $test {
            #[allow(unused_imports, unused_macros)]
            pub mod plain {
                use crate::macros::{Point as PointExp, Token as TokenExp, *};

                type V<T> = T;
                macro_rules! host {
                    ($value:expr) => {
                        $value
                    };
                }
                $($helper)*
                $($(#[$attribute])* pub fn $case($a: V<i32>, $b: V<i32>) -> V<i32> $body)*
            }

            #[allow(unused_imports)]
            pub mod traced {
                use crate::macros::*;

                type V<T> = accel::ExpOf<T>;
                $(#[accel::function] $helper)*
                $(#[accel::function] $(#[$attribute])* pub fn $case($a: V<i32>, $b: V<i32>) -> V<i32> $body)*
            }
        }

        fn $test(on: &$crate::harness::Target) {
            let pairs = $crate::macros::pairs();
            let inputs = $crate::arrays::vector(&pairs);
            let results = on.eval(inputs.map(|(a, b)| [$($test::traced::$case(a, b)),*]));
            for (&(a, b), got) in pairs.iter().zip(results) {
                let want = [$((stringify!($case), $test::plain::$case(a, b))),*];
                for (got, (name, want)) in got.into_iter().zip(want) {
                    assert_eq!(got, want, "{name}({a}, {b})");
                }
            }
        }
    };
}

mod control;
mod patterns;
mod ranges;
mod subscripts;
mod tracing;

pub fn register(suite: &mut Suite) {
    control::register(suite);
    patterns::register(suite);
    ranges::register(suite);
    subscripts::register(suite);
    tracing::register(suite);
}

fn pairs() -> Vec<(i32, i32)> {
    (-6..=12).flat_map(|a| (-6..=12).map(move |b| (a, b))).collect()
}
