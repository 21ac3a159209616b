//! Checks the laws of derivatives on seeded random programs, which put the entries of the catalogue in
//! chains, branches, loops and levels. `ACCEL_TEST_PROGRAMS` and `ACCEL_TEST_SEED` choose them.

use std::cell::RefCell;

use accel::*;

use super::catalogue::ENTRIES;
use super::laws::{Point, Verdict, check, gradient, weights};
use super::loops::with_memory;
use super::{S, V};
use crate::harness::{SplitMode, Suite, Target};

pub fn register(suite: &mut Suite) {
    let name = |own: &str| format!("derivatives::random::{own}");
    suite.plain(&name("interpreted"), || programs(&Interpreter.into(), Order::First, 0, 300, 9));
    suite.plain(&name("second"), || programs(&Interpreter.into(), Order::Second, 1, 40, 5));
    suite.plain(&name("from_checkpoints"), || {
        programs(&with_memory(accel_interp::Interpreter, 0), Order::First, 2, 100, 9);
    });
    suite.compiled(&name("compiled"), |on| compiled(on, 3, 4));
    suite.with_split(&name("in_chunks"), SplitMode::Chunks, |on| compiled(on, 4, 1));
    suite.with_split(&name("on_three_devices"), SplitMode::Devices, |on| compiled(on, 5, 1));
}

const STREAMS: u64 = 6;

#[derive(Clone, Copy)]
enum Order {
    First,
    Second,
}

fn compiled(on: &Target, stream: u64, count: u64) {
    programs(on, Order::First, stream, count, if on.is_gpu { 3000 } else { 200 });
}

fn programs(on: &Backend, order: Order, stream: u64, count: u64, max_len: usize) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (count, first) = (setting("ACCEL_TEST_PROGRAMS", count), setting("ACCEL_TEST_SEED", 0));
    let (mut kinked, mut failures) = (0, Vec::new());
    for seed in (0..count).map(|k| first + k * STREAMS + stream) {
        let text = RefCell::new(String::new());
        let f = |(s, xs, ys): Point| {
            let random = fastrand::Rng::with_seed(seed);
            let mut body = Body { random, text: String::new(), max_len, depth: 0 };
            let (s, xs) = body.block(Scope { scalars: vec![s], vectors: vec![ys, xs] });
            text.replace(body.text);
            concat(0, xs, s.replicate(0, 1))
        };
        let mut random = fastrand::Rng::with_seed(!seed);
        let lengths = [random.usize(max_len / 4..=max_len), random.usize(..=max_len.min(20))];
        let verdict = match order {
            Order::First => check(on, &f, lengths, seed),
            Order::Second => check(on, &|x| gradient(&f, x), lengths, seed),
        };
        if let Verdict::Fails(complaint) = &verdict {
            failures
                .push(format!("seed {seed} at {lengths:?}: {complaint:.400}\n{}", text.borrow()));
        }
        kinked += u64::from(verdict == Verdict::Kinked);
    }
    let summary = format!("{kinked} of {count} have no central differences");
    if std::env::var_os("ACCEL_TEST_PROGRAMS").is_some() {
        println!("{summary}");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    // Longer vectors have more kinks.
    let share = if max_len > 1000 { 10 } else { 20 };
    assert!(kinked <= count.div_ceil(share).min(count / 2), "{summary}");
}

/// The arrays that a block can use.
#[derive(Clone)]
struct Scope {
    scalars: Vec<S>,
    vectors: Vec<V>,
}

impl Scope {
    fn with(&self, scalar: &S, vector: Option<&V>) -> Scope {
        let mut inner = self.clone();
        inner.scalars.push(scalar.clone());
        inner.vectors.extend(vector.cloned());
        inner
    }
}

/// A number between -1 and 1 that depends on every element.
fn digest(xs: &V) -> S {
    ((xs * weights(xs)).sum() / (xs.map(|_| lift(1.0f64)).sum() + 1.0).sqrt() + 0.2).sin()
}

/// A number below `end` that depends on `s`.
fn below(s: &S, end: i64) -> Acc<i64, Dim0> {
    s.map(|x| (x * 5.3 + 0.123).floor().cast::<i64>().rem_euclid(end))
}

struct Body {
    random: fastrand::Rng,
    text: String,
    max_len: usize,
    depth: usize,
}

impl Body {
    /// Recent arrays are likelier, so that steps form chains.
    fn pick<A: Clone>(&mut self, all: &[A]) -> A {
        let reach = [1, 2, all.len()][self.random.usize(..3)].min(all.len());
        let at = all.len() - 1 - self.random.usize(..reach);
        self.text += &format!("{at} ");
        all[at].clone()
    }

    /// Adds some steps to a scope, and returns its last arrays.
    fn block(&mut self, mut scope: Scope) -> (S, V) {
        self.text += "{\n";
        self.depth += 1;
        for _ in 0..self.random.usize(1..=if self.depth == 1 { 4 } else { 2 }) {
            let (s, xs, ys) =
                (self.pick(&scope.scalars), self.pick(&scope.vectors), self.pick(&scope.vectors));
            let (own, name) = match self.random.usize(..self.depth * 4) {
                0 if self.depth < 3 => self.control(&scope, &s, &xs),
                _ => {
                    let (name, f) = ENTRIES[self.random.usize(..ENTRIES.len())];
                    (f(&s, &xs, &ys.take(20)).take(self.max_len), name)
                }
            };
            self.text += &format!("{name};\n");
            // Without a ramp, equal constants would put a later `max` or sort on its kink.
            let own = own.imap(|[i], x| (x + (i + 1).cast::<f64>().sqrt()).sin());
            scope = scope.with(&digest(&own), Some(&own));
        }
        self.text += "} ";
        self.depth -= 1;
        (scope.scalars.pop().unwrap(), scope.vectors.pop().unwrap())
    }

    fn control(&mut self, scope: &Scope, s: &S, xs: &V) -> (V, &'static str) {
        let joined = |(s, xs): (S, V)| xs + s;
        match self.random.usize(..6) {
            0 => {
                let [a, b] = [(); 2].map(|()| self.block(scope.clone()));
                (joined(acond(below(s, 2).eq(0), || a, || b)), "acond")
            }
            1 => {
                let step = |_, (t, ys): (S, V)| self.block(scope.with(&t, Some(&ys)));
                (joined(afor(below(s, 6), step, (s, xs))), "afor")
            }
            2 => {
                let step = |(left, (t, ys)): (Acc<i64, Dim0>, (S, V))| {
                    (left - 1 - below(&t, 2), self.block(scope.with(&t, Some(&ys))))
                };
                (joined(awhile(|(left, _)| left.gt(0), step, (below(s, 5), (s, xs))).1), "awhile")
            }
            3 => (xs.take(6).amap(|x| self.block(scope.with(&x, None)).0), "amap"),
            4 => (xs.take(6).map(|x| self.block(scope.with(&unit(x), None)).0.the() * x), "map"),
            _ => {
                let step =
                    |(t, ys): (S, V), x: S| (self.block(scope.with(&(&t * x), Some(&ys))), t);
                (xs.take(4).ascan(step, (s, xs)).1, "ascan")
            }
        }
    }
}
