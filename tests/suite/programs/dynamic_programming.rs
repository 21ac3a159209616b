//! Tests dynamic programming, with a table that gains a row in each iteration, and with a private
//! row in each thread.

use std::array::from_fn;

use accel::*;

use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: knapsack, edit_distance);
}

/// The best value of the first `k` items in each amount of room.
fn best_values(items: Acc<(i64, i32), Dim1>, capacity: Acc<i64, Dim0>) -> Acc<i32, Dim2> {
    let step = |k: Acc<i64, Dim0>, table: Acc<i32, Dim2>| {
        let above = table.index_axis(0, &k);
        let row = above.imap(|[room], without| {
            let (weight, value) = items.at([&k]);
            cond(room.ge(weight), || without.max(above.at([room - weight]) + value), || without)
        });
        table.update(0, k + 1, row.replicate(0, 1))
    };
    afor(items.len(), step, fill([items.len() + 1, Size::new(capacity) + 1], 0))
}

fn knapsack(on: &Target) {
    let (best_values, mut random) = (on.run1(best_values).unwrap(), fastrand::Rng::with_seed(1));
    for (count, capacity) in [(23, 150), (0, 3), (3, 0)] {
        let items: Vec<_> = (0..count).map(|_| (random.i64(0..40), random.i32(1..99))).collect();
        let mut table = vec![vec![0; capacity + 1]];
        for (k, &(weight, value)) in items.iter().enumerate() {
            let (above, weight) = (&table[k], weight as usize);
            let with = |room: usize| room.checked_sub(weight).map_or(0, |rest| above[rest] + value);
            table.push((0..=capacity).map(|room| above[room].max(with(room))).collect());
        }
        let got = best_values.call((Vector::from(items), capacity as i64)).unwrap();
        assert_eq!(got.shape(), [count + 1, capacity + 1]);
        assert_same(got.as_slice().unwrap(), &table.concat());
    }
}

const LONGEST: usize = 15;

/// The distance from `query` to each row of `words`.
fn distances(
    words: Acc<u8, Dim2>,
    lengths: Acc<i64, Dim1>,
    query: Acc<u8, Dim1>,
) -> Acc<i32, Dim1> {
    let first: [i32; LONGEST + 1] = from_fn(|j| j as i32);
    let n = &query.len();
    lengths.imap(exp!(|[word], length| {
        let mut row = Local::<i32, { LONGEST + 1 }>::new(first);
        for i in 0..length {
            let mut diagonal = row.at(0);
            row = row.with(0, diagonal + 1);
            for j in 0..n {
                let above = row.at(j + 1);
                let change = diagonal + (words[[word, i]] != query[[j]]) as i32;
                row = row.with(j + 1, change.min(above + 1).min(row.at(j) + 1));
                diagonal = above;
            }
        }
        row.at(n)
    }))
}

fn distance_on_host(a: &[u8], b: &[u8]) -> i32 {
    let mut table = vec![vec![0; b.len() + 1]; a.len() + 1];
    for (i, j) in (0..=a.len()).flat_map(|i| (0..=b.len()).map(move |j| (i, j))) {
        table[i][j] = if i == 0 || j == 0 {
            (i + j) as i32
        } else {
            let change = table[i - 1][j - 1] + i32::from(a[i - 1] != b[j - 1]);
            change.min(table[i - 1][j] + 1).min(table[i][j - 1] + 1)
        };
    }
    table[a.len()][b.len()]
}

fn edit_distance(on: &Target) {
    let (distances, mut random) = (on.run1(distances).unwrap(), fastrand::Rng::with_seed(2));
    let (count, width) = (301, 19);
    let letters: Vec<u8> = (0..count * width).map(|_| random.u8(b'a'..=b'd')).collect();
    let lengths: Vec<i64> = (0..count).map(|_| random.i64(0..=width as i64)).collect();
    let words = Matrix::from_vec([count, width], letters.clone()).unwrap();
    let search = |query: &[u8]| {
        distances.call((&words, Vector::from(lengths.clone()), Vector::from(query.to_vec())))
    };
    for query in [&b""[..], b"dabbac", b"abcdabcdaabbccd"] {
        let distance = |(word, &n): (&[u8], &i64)| distance_on_host(&word[..n as usize], query);
        let want: Vec<i32> = letters.chunks(width).zip(&lengths).map(distance).collect();
        assert_same(search(query).unwrap().as_slice().unwrap(), &want);
    }
    assert_eq!(search(&[b'a'; LONGEST + 1]).unwrap_err().kind(), ErrorKind::OutOfBounds);
}
