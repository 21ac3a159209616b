//! Tests the uses of the macros that cannot be compared with plain Rust: arrays, generic code,
//! failures, and the size of the traced program.

use std::cell::Cell;

use accel::*;

use super::{Point, PointExp, Token, TokenExp};
use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        arrays_sizes_and_locals,
        generic_literals,
        methods,
        failures_blame_their_line,
    );
    tests!(suite.plain: each_piece_is_traced_once, ranges_are_not_unrolled, names_are_hygienic);
}

fn arrays_sizes_and_locals(on: &Target) {
    const BINS: usize = 3;
    let (m, limit) = (iota(6).reshape([2, 3]), unit(2i64));
    let [height, width] = &m.shape();
    let rows = generate(
        [height],
        exp!(|[i]| {
            let (mut sum, mut bins) = (0, Local::<i64, BINS>::new([0; BINS]));
            for j in (0..width).rev() {
                if j < width - 1 && &limit <= m[[i, j + 1]] {
                    bins = bins.with(j, m[[i, j]]);
                }
                sum = sum * 10 + m[[i, j]];
            }
            for k in 0..BINS {
                sum += bins.at(k) * 1000;
            }
            for _ in 0..&limit {
                sum += m[[1, 0]] * 100_000;
            }
            (sum, width as f32)
        }),
    );
    on.check(rows, &[2], &[(601_210, 3.0), (607_543, 3.0)]);
}

#[accel::function]
fn shape<T: Float>(x: Exp<T>, mut scale: T) -> (Exp<T>, Exp<T>) {
    let (mut sign, mut third) = (0.0, [1.0 / 4.0; 2]);
    if 0.0 < x {
        sign = 1.0;
        scale *= 2.0;
    } else if x < 0.0 {
        (sign, third[1]) = (-1.0, 0.5);
    }
    #[unroll]
    for k in 0..2 {
        third[k] += 1.0 - x;
    }
    if x == 4.0 {
        return (0.5, -0.5);
    }
    (sign * scale, third[0] + third[1])
}

fn generic_literals(on: &Target) {
    let want = [(-3.0, 6.75), (0.0, 2.5), (6.0, 0.5), (0.5, -0.5)];
    on.check(vector(&[-2.0f32, 0.0, 1.0, 4.0]).map(|x| shape(x, 3.0)), &[4], &want);
}

impl PointExp {
    #[accel::function]
    fn step(&mut self, by: Exp<i32>) {
        if self.x < self.y {
            self.x += by;
        } else {
            self.y += by;
        }
    }

    #[accel::function]
    fn walked(mut self) -> Self {
        while self.x + self.y < 10 {
            self.step(3);
        }
        if self.x > 20 { Self { x: 20, ..self } } else { self }
    }
}

fn methods(on: &Target) {
    let points = vector(&[Point { x: 0, y: 1 }, Point { x: 30, y: 1 }]);
    on.check(points.map(PointExp::walked), &[2], &[Point { x: 6, y: 4 }, Point { x: 20, y: 1 }]);
}

fn failures_blame_their_line(on: &Target) {
    let (xs, first) = (iota(2), line!());
    let faulty = exp!(|i: Exp<i64>| {
        let mut x = i;
        match i {
            0 => x = 6 / x,
            1 => x = (if x > 0 { x } else { 1 }).abs() % (x - 1),
            2 => x /= (x < 0) as i64,
            3 => x = xs[[x]],
            _ => {
                for k in (0..0).step_by(x - 4) {
                    x += k;
                }
            }
        }
        x
    });
    let faulty = on.run1(|i: Acc<i64, Dim1>| i.map(faulty)).unwrap();
    for (i, below) in [(0, 4), (1, 5), (2, 6), (3, 7), (4, 9)] {
        let error = faulty.call(Vector::from(vec![i])).unwrap_err().to_string();
        assert!(error.contains(&format!(" at {}:{}", file!(), first + below)), "{i}: {error}");
    }
}

fn each_piece_is_traced_once() {
    let visits = Cell::new(0);
    let visit = |x: Exp<i32>| {
        visits.set(visits.get() + 1);
        x + 1
    };
    let nested = exp!(|(token, option): (Exp<Token>, Exp<Option<i32>>)| {
        let mut x = 0;
        while visit(x) < 9 {
            match token {
                TokenExp::Number(n) if visit(n) > 0 => continue,
                TokenExp::Flag(true) => return visit(x),
                _ => match token {
                    TokenExp::End => break,
                    _ if let Some(y) = option
                        && y > visit(x) =>
                    {
                        x += y
                    }
                    _ => x = visit(x),
                },
            }
            x = visit(x);
        }
        visit(x)
    });
    explain(vector(&[(Token::End, None)]).map(nested)).unwrap();
    assert_eq!(visits.get(), 7);
}

fn ranges_are_not_unrolled() {
    let sum = exp!(|mut x: Exp<i64>| {
        for i in (0..100_000).step_by(2).rev() {
            x = x * 3 + i;
        }
        x
    });
    assert!(explain(iota(2).map(sum)).unwrap().cuda_source().lines().count() < 1000);
}

fn names_are_hygienic() {
    #[accel::function]
    fn clash(__flow: Exp<i64>, __right: Exp<i64>) -> Exp<i64> {
        let (__outcome, __slot1, lift, cond) = (1, 2, 3, 4);
        if __flow > 0 {
            return 2 * __right + __outcome + __slot1;
        }
        __flow + lift + cond
    }
    let results = Interpreter.run(iota(2).map(|i| clash(i, i + 9))).unwrap();
    assert_eq!(results.to_vec().unwrap(), [7, 23]);
    let chosen = exp!(if iota(2).sum() > 0 { 1u8 } else { 2 });
    assert_eq!(Interpreter.run(unit(chosen)).unwrap().item().unwrap(), 1);
}
