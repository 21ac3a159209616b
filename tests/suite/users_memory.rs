//! Tests arrays in the user's memory, and updates in place of the arguments that a caller gives up.

use std::sync::Arc;

use accel::*;

use crate::harness::{Rig, SHRUNKEN_CPU, Suite, Target, cpu_with, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: lent_memory_is_read_and_never_written, results_are_copied_out);
    tests!(suite.everywhere: shared_arguments_stay_as_they_are);
    tests!(suite.with_cpu: the_cpu_updates_a_moved_argument_in_place);
    tests!(suite.on_both_drivers: a_gpu_updates_a_moved_argument_in_place);
}

type V = Acc<i32, Dim1>;

fn set(xs: V, at: Acc<i64, Dim0>) -> V {
    xs.update(0, at, fill([1], 9))
}

fn lent_memory_is_read_and_never_written(on: &Target) {
    let owner: Arc<[i32]> = [1, 2, 3, 4].into();
    let lent = || Vector::from_owner([4], owner.clone()).unwrap();
    assert_eq!(lent().as_slice().unwrap().as_ptr(), owner.as_ptr());
    assert_eq!(lent().into_vec().unwrap(), *owner);
    assert_eq!(on.run1(set).unwrap().call((lent(), 1)).unwrap().to_vec().unwrap(), [1, 9, 3, 4]);
    on.check(afor(3, |k, xs| set(xs, k), use_(lent())), &[4], &[9, 9, 9, 4]);
    on.check(use_(lent()).filter(|x| x.lt(4)), &[3], &[1, 2, 3]);
    assert_eq!((&*owner, Arc::strong_count(&owner)), (&[1, 2, 3, 4][..], 1));
    assert_eq!(Matrix::from_owner([2, 3], owner).unwrap_err().kind(), ErrorKind::Shape);
}

fn results_are_copied_out(on: &Target) {
    let (numbers, flags) = on.run((iota(300), (iota(300) % 3).eq(0))).unwrap();
    let (mut wide, mut narrow) = ([0; 300], [false; 300]);
    numbers.copy_to(&mut wide).and_then(|()| flags.copy_to(&mut narrow)).unwrap();
    assert!((0..300).all(|k| wide[k] == k as i64 && narrow[k] == (k % 3 == 0)));
    assert_eq!(numbers.copy_to(&mut wide[1..]).unwrap_err().kind(), ErrorKind::Shape);
    on.run(iota(0)).unwrap().copy_to(&mut []).unwrap();
    assert_eq!(Vector::from(&[(1, true)][..]).to_vec().unwrap(), [(1, true)]);
}

fn shared_arguments_stay_as_they_are(on: &Target) {
    let (f, xs) = (on.run1(set).unwrap(), on.run(fill([3], 0)).unwrap());
    f.call((xs.clone(), 0))
        .and(f.call((xs.reshape([3]).unwrap(), 1)))
        .and(f.call((&xs, 2)))
        .unwrap();
    let captured = use_(xs);
    let g = on.run1(move |at: Acc<i64, Dim0>| set(captured.clone(), at)).unwrap();
    g.call(0).unwrap();
    assert_eq!(g.call(1).unwrap().to_vec().unwrap(), [0, 9, 0]);
    let twice = on.run1(|a: V, b: V| (set(a, unit(0)), b + 1)).unwrap();
    let xs = on.run(fill([2], 0)).unwrap();
    assert_eq!(twice.call((xs.clone(), xs)).unwrap().1.to_vec().unwrap(), [1, 1]);
}

fn the_cpu_updates_a_moved_argument_in_place() {
    let (cpu, items) = (cpu_with(2, SHRUNKEN_CPU), vec![0; 1000]);
    let (address, f) = (items.as_ptr(), cpu.run1(set).unwrap());
    let xs = f.call((Vector::from(items), 0)).unwrap();
    let xs = f.call_async((xs, 1)).wait().unwrap();
    let updated = set(use_(xs), unit(2));
    let xs = cpu.run(updated).unwrap();
    assert_eq!(
        (xs.as_slice().unwrap().as_ptr(), &xs.as_slice().unwrap()[..4]),
        (address, &[9, 9, 9, 0][..])
    );
}

fn a_gpu_updates_a_moved_argument_in_place(rig: &Rig) {
    let gpu = rig.open();
    let (f, mut xs) = (gpu.run1(set).unwrap(), Vector::from(vec![0; 1000]));
    for k in 0..3 {
        xs = f.call((xs, k)).unwrap();
    }
    assert_eq!((&xs.to_vec().unwrap()[..4], gpu.counters().bytes_copied), (&[9, 9, 9, 0][..], 0));
}
