//! Tests how the macros translate branches, mutable variables, loops and jumps.

use crate::harness::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: branches, loops, jumps);
}

agree! {
    branches;
    helpers {
        fn bump(counter: &mut V<i32>, by: V<i32>) -> V<i32> {
            if by > 0 {
                *counter += by;
            }
            *counter
        }
        fn bump_twice(counter: &mut V<i32>, by: V<i32>) {
            for _ in 0..2 {
                bump(counter, by);
            }
        }
        fn lower(mut p: V<Point>, limit: V<i32>) -> V<Point> {
            if p.x > limit {
                p.x = limit;
            }
            if p.y > limit { PointExp { y: 0, ..p } } else { p }
        }
    }
    cases {
        comparisons(a, b) {
            let tests = [a == b, a != b, a < b, a <= b, a > b, a >= b, 3 < a, -2 == b];
            let mut bits = 0;
            for test in tests {
                bits = 2 * bits + test as i32;
            }
            bits
        }
        else_if(a, b) {
            if a < 0 { -1 } else if a == b { 0 } else if !(a < b || b < 0) { 100 - a } else { 1 << (b & 7) }
        }
        short_circuits(a, b) {
            (b != 0 && a / b > 1) as i32 + 2 * (b == 0 || a % b == 0) as i32
        }
        effects_in_conditions(a, b) {
            let mut n = 0;
            let holds = { n += 1; a > 0 } && { n += 10; b > 0 } || { n += 100; a == b };
            if holds { n } else { -n }
        }
        shadowing(a, b) {
            let mut x = a;
            let y = b;
            if a < b {
                x += 1;
                let mut x = x * 2;
                let mut y = y;
                if b > 3 {
                    x += 100;
                    y += x;
                }
                if y > 110 {
                    return x + y;
                }
            }
            x * 31 + y
        }
        fields_and_indices(a, b) {
            let (mut pair, mut row) = ((0, a), [1, 2, 3]);
            if a > b {
                pair.0 = b;
                row[1] *= a;
            } else {
                (pair.1, row[2]) = (7, pair.1);
                [row[0], row[1]] = [row[1], row[0]];
            }
            pair.0 + 3 * pair.1 + 5 * row[0] + 7 * row[1] + 11 * row[2]
        }
        structs(a, b) {
            let p = lower(PointExp { x: a, y: b }, 4);
            p.x * 20 + p.y
        }
        mutable_borrows(a, b) {
            let (mut x, mut y, mut row) = (a, b, [a, b, 9]);
            if a > b {
                std::mem::swap(&mut x, &mut y);
                row.swap(0, 2);
            }
            if b % 2 == 0 {
                bump_twice(&mut x, y);
            }
            x * 1000 + y * 30 + row[0]
        }
        order_of_evaluation(a, b) {
            let mut x = a;
            let sum = x + if b > 0 { x += 5; x } else { 1 } + x;
            x += if b > 2 { x *= 2; 1 } else { 0 };
            let less = x < if a > 2 { x -= 9; b } else { x };
            sum * 100 + x * 2 + less as i32
        }
        closures(a, b) {
            let clip = |x: V<i32>| {
                if x < 0 {
                    return 0;
                }
                x.min(5)
            };
            let mut total = 0;
            if a != b {
                let mut add = |x: V<i32>| {
                    if x > 1 {
                        total += clip(x);
                    }
                };
                add(a);
                add(b);
            }
            total + clip(a - b)
        }
        casts(a, b) {
            let scale = 3usize;
            let ratio = a as f32 / scale as f32 + 0.5 * b as f32;
            ((a * 40) as u8 as i32) + ratio as i32 + (b as u64 >> 60) as i32
        }
        #[allow(clippy::needless_range_loop)]
        host_values(a, b) {
            const SLOTS: usize = 3;
            let weights = [2, 3, 5];
            let mut total = 0;
            for k in host!(0..SLOTS) {
                if k > 0 && a > weights[k - 1] {
                    total += b * weights[k];
                }
            }
            let mut left = host!(2);
            while host!(left > 0) {
                left -= 1;
                total += a;
            }
            let extra = match host!(weights.first()) {
                Some(&first) if first > 1 => a * first,
                Some(_) => 0,
                None => host!(unreachable!()),
            };
            if host!(SLOTS == 3) { total + extra } else { 0 }
        }
    }
}

agree! {
    loops;
    helpers {}
    cases {
        gcd(a, b) {
            let (mut x, mut y) = (a.abs(), b.abs());
            while y != 0 {
                (x, y) = (y, x % y);
            }
            x
        }
        condition_with_effects(a, b) {
            let (mut x, mut iterations) = (a, 0);
            while { x += 2; x < b } {
                iterations += 1;
            }
            x * 20 + iterations
        }
        bounds_are_read_once(a, b) {
            let (mut end, mut total) = (b, 0);
            #[allow(clippy::mut_range_bound)]
            for mut i in a..end {
                end -= 1;
                i *= 2;
                total += i;
            }
            total * 20 + end
        }
        nested(a, b) {
            let mut total = 0;
            for i in 0..a {
                for j in (i..=b).rev() {
                    total = (total * 3 + i - j) % 1009;
                }
            }
            total
        }
        continues(a, b) {
            let mut total = 0;
            for i in a..b {
                if i == 0 {
                    continue;
                }
                total += 60 / i;
            }
            total
        }
        breaks(a, b) {
            let mut total = 0;
            for i in a..b {
                total += 1;
                if i == 0 {
                    break;
                }
                total += 60 / i;
            }
            total
        }
        condition_is_not_evaluated_after_a_break(a, b) {
            let mut x = a.abs() + 1;
            while 60 / x > b {
                x -= 1;
                if x == 0 {
                    break;
                }
            }
            x
        }
        labels(a, b) {
            let mut total = 0;
            'rows: for i in 0..a {
                let mut j = 0;
                while j < b {
                    j += 1;
                    if i + j == 9 {
                        continue 'rows;
                    }
                    if i * j > 40 {
                        break 'rows;
                    }
                    if j == 7 {
                        break;
                    }
                    total += i ^ j;
                }
                total += 1000;
            }
            total
        }
        values(a, b) {
            let mut x = a;
            let (steps, last) = 'search: loop {
                for k in 0..3 {
                    if x + k == b {
                        break 'search (k, x);
                    }
                }
                x += 4;
                if x > 20 {
                    break (-1, 0);
                }
            };
            steps * 100 + last
        }
        endless(a, b) {
            let mut found = 0;
            for i in (a..).step_by(3) {
                if i > b {
                    found = i;
                    break;
                }
            }
            found
        }
        unrolled(a, b) {
            let mut total = 0;
            'all: for iteration in [1, 2] {
                for (k, quotient) in [0, 1, 2].into_iter().map(|k| (k, 60 / (a.abs() + 1 - k))) {
                    if a.abs() == k {
                        continue 'all;
                    }
                    if b == k {
                        continue;
                    }
                    if b == 5 + k {
                        break 'all;
                    }
                    total += quotient * iteration;
                }
                total += 1000;
            }
            total
        }
    }
}

agree! {
    jumps;
    helpers {
        fn divide(a: V<i32>, b: V<i32>) -> V<Option<i32>> {
            if b == 0 {
                return None;
            }
            Some(a / b)
        }
        fn chain(a: V<i32>, b: V<i32>) -> V<Option<i32>> {
            Some(divide(100, divide(a, b)?)?.max(a % b) + 60 / b)
        }
        fn three(a: V<i32>, b: V<i32>, c: V<i32>) -> V<i32> {
            a * 400 + b * 20 + c
        }
        fn clear_if_odd(x: &mut V<i32>) {
            if *x % 2 == 0 {
                return;
            }
            *x = 0;
        }
    }
    cases {
        question_marks(a, b) {
            chain(a, b).unwrap_or(-1)
        }
        within_operands(a, b) {
            let mut x = a;
            let y = three(x, if b == 0 { return x } else { x += 1; x }, 60 / b);
            x = if a == 0 { return y } else { 60 / a };
            x + y
        }
        within_conditions(a, b) {
            if a > 3 && (b != 0 || return 7) && a / b > 1 { 1 } else { 2 }
        }
        from_nested_loops(a, b) {
            for i in 1..a {
                let mut j = i;
                loop {
                    if i * j == b {
                        return i * 100 + j;
                    }
                    if j > 5 {
                        break;
                    }
                    j += 1;
                }
            }
            -1
        }
        from_an_endless_loop(a, b) {
            let mut x = a;
            loop {
                if x > b {
                    return x;
                }
                x += 3;
            }
        }
        #[allow(clippy::needless_return)]
        on_every_path(a, b) {
            if a > b {
                return a;
            } else if a == 0 {
                return 0;
            } else {
                return b / a;
            }
        }
        labelled_blocks(a, b) {
            let mut x = 0;
            let y = 'block: {
                x += 1;
                if b == 0 {
                    break 'block 5;
                }
                if a == 0 {
                    return -9;
                }
                x += 10;
                a / b
            };
            x * 100 + y + 60 / (a.abs() + (b == 0) as i32)
        }
        items_after_a_jump(a, b) {
            if a > LIMIT {
                return a;
            }
            const LIMIT: i32 = 4;
            b
        }
        without_a_value(a, b) {
            let mut x = a;
            clear_if_odd(&mut x);
            x + b
        }
        decided_by_the_host(a, b) {
            for k in host!([1, 2, 3]) {
                if host!(k == 3) {
                    return a * k;
                }
                if b == k {
                    break;
                }
            }
            b
        }
    }
}
