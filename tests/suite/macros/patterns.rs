//! Tests how the macros translate `match`, `if let`, `while let` and `let`-`else`.

use crate::harness::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: primitives, variants);
}

agree! {
    primitives;
    helpers {}
    cases {
        literals_and_ranges(a, b) {
            const SEVEN: i32 = 7;
            match a {
                0 => b,
                -1 | 2 | 9 => 1,
                SEVEN => 2,
                n @ 3..5 => 60 / n,
                ..=-4 => 4,
                10.. => 5,
                n => n * 100,
            }
        }
        exhaustive_ranges(a, b) {
            match (a * b) as u8 {
                0 => 0,
                1..=99 => 1,
                100..=u8::MAX => 2,
            }
        }
        booleans(a, b) {
            match (a > 0, b > 0) {
                (true, true) => a / b,
                (true, false) => 1,
                (false, positive) => positive as i32,
            }
        }
        alternatives_that_bind(a, b) {
            match (a, b, a - b) {
                (0, x, _) | (x, 0, _) | (_, x, 1 | 3) => x,
                (.., 2) => 50,
                _ => 99,
            }
        }
        arrays(a, b) {
            match [a, b, a + b] {
                [0, rest @ ..] => rest[0] + rest[1],
                [first, .., 5] => first,
                [_, mut middle, _] => {
                    if middle < 0 {
                        middle = 0;
                    }
                    middle
                }
            }
        }
        guards_run_in_order(a, b) {
            let mut tried = 0;
            let value = match a {
                1..=5 if { tried += 1; b > 4 } => 1,
                n if n != 0 && { tried += 10; b / n == 1 } => 2,
                0 if b == 0 => return -5,
                _ => 3,
            };
            tried * 10 + value
        }
        bindings_stay_in_their_arm(a, b) {
            match b {
                a @ 0..4 if a != 2 => a,
                _ => a,
            }
        }
        floats(a, b) {
            match a as f32 / 2.0 {
                0.5 => 1,
                1.0..3.0 => b,
                _ => matches!(b, 1 | 5..8 if a < 0) as i32,
            }
        }
        structs(a, b) {
            let point = PointExp { x: a, y: b };
            match point {
                PointExp { x: 0, y } => y,
                PointExp { y: 1..=3, .. } => 77,
                PointExp { x, y } => y / x,
            }
        }
    }
}

agree! {
    variants;
    helpers {
        fn positive(x: V<i32>) -> V<Option<i32>> {
            if x > 0 { Some(x) } else { None }
        }
        fn token(a: V<i32>, b: V<i32>) -> V<Token> {
            match a & 3 {
                0 => TokenExp::Number(b),
                1 => TokenExp::Pair { left: a, right: positive(b) },
                2 => TokenExp::Flag(b > 0),
                _ => Token::End,
            }
        }
        fn weight(token: V<Token>) -> V<i32> {
            match token {
                TokenExp::Number(n) | TokenExp::Pair { left: n, .. } => n,
                TokenExp::Flag(_) => 1,
                TokenExp::End => 0,
            }
        }
    }
    cases {
        shallow(a, b) {
            weight(token(a, b)) + weight(TokenExp::Number(100)) + weight(Token::End)
        }
        nested(a, b) {
            match token(a, b) {
                TokenExp::Number(0) => -1,
                TokenExp::Number(n) => 60 / n,
                TokenExp::Pair { left, right: Some(right @ 1..=4) } => left / right,
                TokenExp::Pair { right: Some(_), .. } => 200,
                TokenExp::Pair { left, right: None } => left,
                TokenExp::Flag(true) => 300,
                TokenExp::Flag(false) | TokenExp::End => 400,
            }
        }
        guarded_alternatives(a, b) {
            match token(a, b) {
                TokenExp::Number(n) | TokenExp::Pair { left: n, .. } if n > 2 => n,
                _ => 0,
            }
        }
        pairs_of_options(a, b) {
            match (positive(a), Some(positive(b))) {
                (Some(x), Some(Some(y))) => x / y,
                (None, Some(Some(y))) => y,
                (_, Some(None) | None) => -1,
            }
        }
        if_let(a, b) {
            let mut x = 0;
            if let Some(divisor) = positive(b) {
                x = a / divisor;
            } else if let TokenExp::End = token(a, b) {
                x = 50;
            }
            x
        }
        chains(a, b) {
            if a != 7
                && let Some(a) = positive(a - 2)
                && let Some(mut a) = positive(b / a)
                && a < 5
            {
                a *= 3;
                a
            } else {
                a
            }
        }
        while_let(a, b) {
            let (mut next, mut total) = (positive(a), 0);
            while let Some(n) = next {
                next = positive(n - 2);
                if n == b {
                    continue;
                }
                total += 60 / n;
            }
            total
        }
        let_else(a, b) {
            let mut total = 0;
            for i in a..b {
                let TokenExp::Pair { mut left, right: Some(right) } = token(i, i - 1) else {
                    continue;
                };
                left += 60 / right;
                total += left;
            }
            let Some(divisor) = positive(b) else { return -1 };
            total / divisor
        }
        assigned_variants(a, b) {
            let (mut best, mut last) = (None, Token::End);
            for i in a..b {
                if i % 3 == 0 {
                    best = Some(i);
                    last = TokenExp::Number(i);
                }
            }
            best.unwrap_or(-50) + weight(last)
        }
    }
}
