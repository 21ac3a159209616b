//! Tests `permute` and the operations that are built on it, such as `scatter`, `histogram` and
//! `update`, in every kernel variant.

use accel::*;

use crate::arrays::{counting, vector};
use crate::harness::{Machine, Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        results_from_accelerates_manual,
        no_collision_is_lost,
        every_operator_at_every_number_of_bins,
        whole_rows_are_combined,
        points_that_cannot_collide_need_no_lock,
        pairs_in_one_cell,
        compare_and_swap_ends_on_nan,
        subnormals_are_not_flushed,
        overwrites_are_not_torn,
        destinations_are_checked,
        updates_replace_blocks,
        what_a_caller_holds_is_never_overwritten,
    );
    tests!(suite.emulated: a_loop_updates_its_state_in_place);
}

fn results_from_accelerates_manual(on: &Target) {
    let places = vector(&[0i64, 0, 1, 2, 1, 1, 2, 4, 8, 3, 4, 9, 8, 3, 2, 5, 5, 3, 1, 2]);
    let want = [2, 4, 4, 3, 2, 2, 0, 0, 2, 1];
    on.check(
        fill([20], 1i64).permute(|a, b| a + b, fill([10], 0), |ix, _| [places.at(ix)]),
        &[10],
        &want,
    );
    on.check(places.histogram(10), &[10], &want);
    let identity: Vec<i64> = (0..25).map(|at| (at % 6 == 0).into()).collect();
    on.check(
        fill([5], 1i64).permute(|new, _| new, fill([5, 5], 0), |[i], _| [i, i]),
        &[5, 5],
        &identity,
    );
    on.check(
        gather(vector(&[1, 3, 7, 2, 5, 3]), vector(&[1i64, 9, 6, 4, 4, 2, 0, 1, 2])),
        &[6],
        &[9, 4, 1, 6, 2, 4],
    );
}

fn no_collision_is_lost(on: &Target) {
    on.check(fill([1_000_000], 0u8).histogram(1), &[1], &[1_000_000]);
    // No atomic instruction matches this operator, so updates go through each warp's cache of
    // recent keys.
    let n = if on.is_gpu { 1_000_000 } else { 30_000 };
    let count = fill([n], 1i32).permute(|a, b| (a + 1) + (b - 1), unit(0), |_, _| ());
    on.check(count, &[], &[n as i32]);
}

fn every_operator_at_every_number_of_bins(on: &Target) {
    type Value = (i64, u32, i32, f32);
    let (n, mut random) = (if on.is_gpu { 300_001 } else { 3001 }, fastrand::Rng::with_seed(2));
    let values: Vec<Value> = (0..n)
        .map(|_| (random.i64(..), random.u32(..), random.i32(..), random.i8(..).into()))
        .collect();
    let all = |bins: Acc<i64, Dim0>, keys: Acc<Option<u32>, Dim1>, xs: Acc<Value, Dim1>| {
        let atomic =
            |a: ExpOf<Value>, b: ExpOf<Value>| (a.0 + b.0, a.1 ^ b.1, a.2.min(b.2), a.3 + b.3);
        let (wide, narrow) = xs.map(|x| (x.0 | 1, x.1.cast::<u8>())).unzip();
        let larger = |a: (Exp<i32>, Exp<i64>), b: (Exp<i32>, Exp<i64>)| {
            select(a.0.gt(b.0) | a.0.eq(b.0) & a.1.gt(b.1), a, b)
        };
        (
            xs.reduce_by_index(atomic, (1, 2, 1 << 30, 0.5), &bins, &keys),
            wide.reduce_by_index(|a, b| a * b, 3, &bins, &keys),
            narrow.reduce_by_index(|a, b| a + b, 4, &bins, &keys),
            xs.map(|x| (x.2 % 4, x.0)).reduce_by_index(larger, (0, 0), &bins, &keys),
        )
    };
    let all = on.run1(all).unwrap();
    for bins in [1, 5, 33, n / 10, 2 * n + 1] {
        // Half of the elements go to one bin, and some go to none.
        let key = |at: usize| {
            (at % 7 != 3)
                .then(|| if random.bool() { bins / 2 } else { random.usize(..bins) } as u32)
        };
        let keys: Vec<Option<u32>> = (0..n).map(key).collect();
        let mut want = vec![((1i64, 2, 1 << 30, 0.5), 3i64, 4u8, (0, 0)); bins];
        for (key, x) in keys.iter().zip(&values) {
            let Some((sums, product, byte, largest)) = key.map(|key| &mut want[key as usize])
            else {
                continue;
            };
            *sums = (sums.0.wrapping_add(x.0), sums.1 ^ x.1, x.2.min(sums.2), sums.3 + x.3);
            (*product, *byte) = (product.wrapping_mul(x.0 | 1), byte.wrapping_add(x.1 as u8));
            *largest = (x.2 % 4, x.0).max(*largest);
        }
        let (a, b, c, d) =
            all.call((bins as i64, Vector::from(keys), Vector::from(values.clone()))).unwrap();
        assert_same(&Interpreter.run(zip4(a, b, c, d)).unwrap().to_vec().unwrap(), &want);
    }
}

fn whole_rows_are_combined(on: &Target) {
    let add = |target: Acc<f32, Dim2>, ids: Acc<i64, Dim1>, rows: Acc<f32, Dim2>| {
        let to = |[i, j]: [Exp<i64>; 2], _| ids.at([i]).ge(0).then(|| [ids.at([i]), j]);
        permute(|a, b| a + b, target, to, rows)
    };
    let (add, mut random) = (on.run1(add).unwrap(), fastrand::Rng::with_seed(4));
    let many = if on.is_gpu { 200_000 } else { 700 };
    for [count, targets, width] in [
        [0, 3, 8],
        [9, 4, 12],
        [many, 2, 8],
        [many, many / 3, 9],
        [many, 50, 4],
        [many / 2, many / 2, 32],
    ] {
        // Half of the rows go to one target, and some to none.
        let ids = Vec::from_iter(
            (0..count).map(|_| if random.bool() { 1 } else { random.i64(-1..targets as i64) }),
        );
        let rows = Vec::from_iter((0..count * width).map(|_| f32::from(random.i8(-9..9))));
        let mut want = vec![0.5; targets * width];
        for (&id, row) in ids.iter().zip(rows.chunks(width)).filter(|(id, _)| **id >= 0) {
            want[id as usize * width..].iter_mut().zip(row).for_each(|(sum, x)| *sum += x);
        }
        let target = Matrix::from_vec([targets, width], vec![0.5; want.len()]).unwrap();
        let got =
            add.call((target, Vector::from(ids), Matrix::from_vec([count, width], rows).unwrap()));
        assert_same(got.unwrap().as_slice().unwrap(), &want);
    }
}

fn points_that_cannot_collide_need_no_lock(on: &Target) {
    let (row, pairs) = (unit(1i64), counting([900]).map(|x| (x, x.cast::<f32>())));
    let target = fill([3, 900], (5i64, 1.0f32));
    let swapped =
        permute(|new, old| (new.0 - old.0, new.1), target, |[j], _| [row.the(), 899 - j], pairs);
    assert!(!format!("{:#}", explain(&swapped).unwrap()).contains("with_lock"));
    let want = |at: i64| if at / 900 == 1 { (1794 - at, (1799 - at) as f32) } else { (5, 1.0) };
    on.check(swapped, &[3, 900], &Vec::from_iter((0..2700).map(want)));
}

fn pairs_in_one_cell(on: &Target) {
    let pairs = vector(&[(1i64, 2i64); 1024]);
    on.check(
        pairs.permute(|a, b| (a.0 + b.0, a.1 + b.1), fill([1], (0, 0)), |_, _| [0]),
        &[1],
        &[(1024, 2048)],
    );
    // The same sums, in a form that needs a lock.
    let tangled =
        |a: ExpOf<(i64, i64)>, b: ExpOf<(i64, i64)>| (a.0 + b.0, (a.1 + a.0) + (b.1 - a.0));
    on.check(pairs.permute(tangled, fill([1], (0, 0)), |_, _| [0]), &[1], &[(1024, 2048)]);
}

fn compare_and_swap_ends_on_nan(on: &Target) {
    assert!(
        on.eval(vector(&[2.0f32, 3.0]).permute(|a, b| a * b, vector(&[f32::NAN]), |_, _| [0]))[0]
            .is_nan()
    );
    on.check(
        vector(&[-3.0, -8.0]).permute(Exp::max, vector(&[f64::NEG_INFINITY]), |_, _| [0]),
        &[1],
        &[-3.0],
    );
}

fn subnormals_are_not_flushed(on: &Target) {
    for n in [3, 3000] {
        let tiny =
            fill([n], f32::from_bits(1)).reduce_by_index(|a, b| a + b, -0.0f32, 2, fill([n], 0));
        assert_eq!(
            on.eval(tiny).iter().map(|x| x.to_bits()).collect::<Vec<_>>(),
            [n as u32, 1 << 31]
        );
    }
}

fn overwrites_are_not_torn(on: &Target) {
    let n = if on.is_gpu { 500_000 } else { 5000 };
    for bins in [3, 1001] {
        let cells = iota(n)
            .map(|i| (i, -i, i.cast::<u8>()))
            .scatter(iota(n) % bins as i64, fill([bins + 1], (7, 7, 7)));
        let mut cells = on.eval(cells);
        assert_eq!(cells.pop(), Some((7, 7, 7)));
        assert!(
            (0..)
                .zip(cells)
                .all(|(bin, (a, b, c))| a % bins as i64 == bin && b == -a && c == a as u8)
        );
        let words = on.eval(iota(n).scatter(iota(n) % bins as i64, fill([bins], -1)));
        assert!((0..).zip(words).all(|(bin, a)| a % bins as i64 == bin));
    }
}

#[rustfmt::skip]
fn destinations_are_checked(on: &Target) {
    let (keys, bounds, shape) = (vector(&[0, 4, 1]), ErrorKind::OutOfBounds, ErrorKind::Shape);
    on.fails(keys.histogram(4), bounds, "index [4] is outside shape [4] in histogram");
    on.fails(vector(&[-1]).histogram(0), bounds, "index [-1] is outside shape [0] in histogram");
    on.fails(keys.scatter(&keys, fill([2], 0)), bounds, "index [4] is outside shape [2] in scatter");
    on.fails(keys.permute(|a, b| a * b, fill([3, 2], 1), |[i], x| (i, x)), bounds, "index [1, 4] is outside shape [3, 2] in permute");
    on.fails(gather(vector(&[5]), counting([2])), bounds, "index [5] is outside shape [2] in gather");
    on.fails(counting([2]).scatter(&keys, counting([9])), shape, "shapes [3] and [2] differ in scatter");
    on.fails(counting([3, 2]).update(0, 2, counting([2, 2])), bounds, "range 2..4 does not fit extent 3 in update");
    on.fails(counting([3, 2]).update(0, 0, counting([1, 3])), shape, "shapes [3, 2] and [1, 3] differ outside axis 0 in update");
    on.check(keys.permute(|a, b| a + b, fill([2], 0), |[i], x| x.lt(2).then_some([i / 2])), &[2], &[0, 1]);
    on.check(counting([0]).histogram(2), &[2], &[0, 0]);
}

fn updates_replace_blocks(on: &Target) {
    let m = counting([2, 3, 2]);
    on.check(
        m.update(1, 1, fill([2, 2, 2], -1)),
        &[2, 3, 2],
        &[0, 1, -1, -1, -1, -1, 6, 7, -1, -1, -1, -1],
    );
    on.check(m.update(2, 2, fill([2, 3, 0], -1)), &[2, 3, 2], &(0..12).collect::<Vec<_>>());
    // The block overlaps the part that it is read from.
    let xs = counting([5000]) * 2;
    let want: Vec<i64> = (0..5000).map(|i| 2 * (i - 1).max(0)).collect();
    on.check(xs.update(0, 1, xs.take(4999)), &[5000], &want);
    let xs = counting([3]) + 1;
    on.check(xs.permute(|a, b| a + b, &xs, |[i], _| [(i + 1) % 3]), &[3], &[4, 3, 5]);
}

fn what_a_caller_holds_is_never_overwritten(on: &Target) {
    let poke = on.run1(|xs: Acc<i64, Dim1>| xs.update(0, 0, fill([1], 9))).unwrap();
    let held = on.run(iota(3)).unwrap();
    assert_eq!(poke.call(&held).unwrap().to_vec().unwrap(), [9, 1, 2]);
    assert_eq!(held.to_vec().unwrap(), [0, 1, 2]);
    let xs = iota(3) + 1;
    let (first, second, old) = on
        .run((xs.update(0, 0, fill([1], 8)), xs.update(0, 2, fill([1], 9)), xs.reverse(0)))
        .unwrap();
    assert_eq!(
        [first, second, old].map(|xs| xs.to_vec().unwrap()),
        [[8, 2, 3], [1, 2, 9], [3, 2, 1]]
    );
    on.check(zip(&xs, &xs).update(0, 1, fill([1], (8, 9))), &[3], &[(1, 1), (8, 9), (3, 3)]);
}

fn a_loop_updates_its_state_in_place(machine: &Machine) {
    let step = |k: Acc<i64, Dim0>, (table, corner): (Acc<i64, Dim2>, Acc<i64, Dim0>)| {
        let row = table.index_axis(0, &k).rotate_left(0, 1) + 1;
        let guarded =
            acond(k.ne(7), || table.update(0, Size::new(&k) + 1, row.replicate(0, 1)), || &table);
        (guarded, corner + 1)
    };
    let plain = |k: Acc<i64, Dim0>, (table, corner): (Acc<i64, Dim2>, Acc<i64, Dim0>)| {
        let row = table.index_axis(0, &k) + 1;
        (table.update(0, Size::new(&k) + 1, row.replicate(0, 1)), corner + table.at([&k, &k]))
    };
    let (backend, start) = (machine.backend().unwrap(), (fill([40, 50], 0i64), unit(0i64)));
    let (table, corner) = backend.run(afor(39, plain, &start)).unwrap();
    assert_eq!((table.get([39, 49]).unwrap(), corner.item().unwrap()), (39, 38 * 39 / 2));
    assert_eq!(backend.run(afor(39, step, &start)).unwrap().0.get([39, 0]).unwrap(), 31);
    assert_eq!(machine.0.counts().copied, 0);
}
