//! Tests brackets in the macros: on a `Local`, and on all that Rust itself indexes.

use std::collections::HashMap;

use accel::*;

use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: a_local_takes_brackets);
    tests!(suite.plain: brackets_on_the_host_are_those_of_rust);
}

#[accel::function]
fn swap(row: &mut Local<i64, 4>, i: Exp<i64>, j: Exp<i64>) {
    (row[i], row[j]) = (row[j], row[i]);
}

#[rustfmt::skip]
fn a_local_takes_brackets(on: &Target) {
    let sorted = exp!(|n| {
        let mut row = Local::new([n, 3, 0, 1]);
        for i in 1..4i64 {
            let mut j = i;
            while j > 0 && row[j - 1] > row[j] {
                swap(&mut row, j - 1, j);
                j -= 1;
            }
        }
        row[row[0]] = -1;
        row[3] += row[2].pow(2u32);
        row
    });
    on.check(unit(2i64).map(sorted), &[], &[[-1, 1, 2, 7]]);
    let fields = exp!(|i| {
        let mut pairs = [Local::<(i64, bool), 2>::new([(0, false); 2]); 2];
        if i < 2 { pairs[1][i].0 = 5 }
        (pairs[0][0].0, pairs[1][1].0)
    });
    on.check(iota(3).map(fields), &[3], &[(0, 0), (0, 5), (0, 0)]);
    on.fails(iota(3).map(exp!(|i| { let mut row = Local::<u8, 2>::new([0; 2]); row[i] = 1; row })), ErrorKind::OutOfBounds, "index [2] is outside shape [2] in Local::with");
    on.fails(iota(3).map(exp!(|i| { let row = Local::<u8, 2>::new([0; 2]); row[i] })), ErrorKind::OutOfBounds, "index [2] is outside shape [2] in Local::at");
}

#[accel::function]
fn first(names: &[String]) -> &String {
    &names[0]
}

#[accel::function]
fn mixed(x: Exp<i64>, out: &mut [Exp<i64>], table: &HashMap<&str, i64>) -> Exp<i64> {
    let mut rows = host!(vec![vec![x], vec![x]]);
    rows[0].push(x + 1);
    rows[1][0] = x * 2;
    let mut pair = [x, x];
    pair[pair.len() - 2] += pair[1];
    let at = |k| pair[k];
    out[1..][0] = at(0);
    let last = &mut out[0];
    *last = rows[0][1] + table["k"];
    rows[1][0] + first(&[String::from("ab")]).len() as i64
}

#[derive(Clone, Copy)]
struct Queue([Exp<i64>; 2], usize);

impl Queue {
    fn advance(&mut self) -> Exp<i64> {
        self.1 += 1;
        lift(7)
    }
}

#[accel::function]
#[allow(clippy::toplevel_ref_arg)]
fn lent(slots: &mut [&mut Exp<i64>], mut queue: Queue) -> [Exp<i64>; 2] {
    let bump = |x: &mut Exp<i64>| *x += 1;
    bump(slots[0]);
    let mut pairs = [(*slots[0], *slots[0])];
    let (a, b) = (&mut pairs[0].0, &mut pairs[0].1);
    std::mem::swap(a, b);
    let ref mut whole = pairs[0];
    *slots[0] = whole.0 * 10;
    queue.0[queue.1] = queue.advance();
    queue.0
}

fn brackets_on_the_host_are_those_of_rust() {
    let found = eval(|| {
        let mut x = lift(1);
        (lent(&mut [&mut x], Queue([lift(0); 2], 0)), x)
    });
    assert_eq!(found.unwrap(), ([0, 7], 20));
    let found = eval(|| {
        let mut out = [lift(0); 2];
        (mixed(lift(5), &mut out, &HashMap::from([("k", 100)])), out)
    });
    assert_eq!(found.unwrap(), (12, [106, 10]));
}
