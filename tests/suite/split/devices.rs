//! Tests `Gpus`, which shards arrays and kernels across several CUDA contexts.

use accel::*;

use super::{Members, noise};
use crate::harness::{Rig, SHARDED, Suite, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both_drivers:
        iterations_move_only_halos_and_scalars,
        an_input_is_uploaded_once,
        arrays_are_partitioned_and_gathered_by_hand,
        mistakes_are_errors,
    );
}

fn three(rig: &Rig) -> Gpus {
    let backend =
        __rt::with_splitting(Gpus::new([0, 1, 2].map(|_| rig.open())).unwrap().into(), SHARDED);
    backend.as_gpus().unwrap().clone()
}

fn total(gpus: &Gpus, count: fn(Counters) -> u64) -> u64 {
    gpus.members().iter().map(Cuda::counters).map(count).sum()
}

fn iterations_move_only_halos_and_scalars(rig: &Rig) {
    let gpus = three(rig);
    let members = Members {
        backend: &gpus.clone().into(),
        moved: &|| total(&gpus, |counters| counters.bytes_from_peers),
        gather: &|xs| {
            gpus.collect(xs).map(drop).map_or_else(|why| panic!("{why}"), |()| xs.clone())
        },
        halos: 4,
        scalars: 2,
    };
    members.a_stencil_moves_only_halos();
    // Only the initial grid was uploaded, and only the final grid downloaded. Each shard is read on
    // the device that holds it.
    let grid = super::SIDE as u64 * super::ROW_BYTES;
    assert!(total(&gpus, |counters| counters.bytes_uploaded) < grid * 5 / 4);
    assert_eq!(total(&gpus, |counters| counters.bytes_downloaded), grid);
    assert!(total(&gpus, |counters| counters.bytes_copied) < 3 * grid);
    members.conjugate_gradients_move_only_halos_and_scalars();
}

fn an_input_is_uploaded_once(rig: &Rig) {
    let (gpus, xs) = (three(rig), noise(3000));
    let want: i64 = xs.as_slice().unwrap().iter().sum();
    (0..3).for_each(|_| assert_eq!(gpus.run(use_(&xs).sum()).unwrap().item().unwrap(), want));
    let uploaded = Vec::from_iter(gpus.members().iter().map(|gpu| gpu.counters().bytes_uploaded));
    assert_eq!(uploaded, [8 * 1024, 8 * 992, 8 * 984]);
    gpus.members().iter().for_each(|gpu| gpu.release(&xs).and(gpu.trim()).unwrap());
    assert_eq!(total(&gpus, |counters| counters.bytes_in_use), 0);
}

fn arrays_are_partitioned_and_gathered_by_hand(rig: &Rig) {
    let (gpus, m) = (three(rig), Array::from_fn([400, 3], |[i, j]| (i as i64, j == 1)).unwrap());
    let sharded = gpus.distribute(&m).unwrap();
    let firsts = gpus.run(use_(&sharded).map(|(i, _)| i)).unwrap();
    assert_eq!(
        total(&gpus, |counters| counters.bytes_uploaded + counters.bytes_from_peers),
        9 * 1200
    );
    let parts = gpus.pieces(&firsts).unwrap();
    assert_eq!(
        Vec::from_iter(parts.iter().map(|(rows, _)| rows.clone())),
        [0..160, 160..288, 288..400]
    );
    assert!(gpus.members().iter().zip(&parts).all(|(gpu, (_, part))| gpu.holds(part)));
    let backwards =
        gpus.collect(&gpus.join(parts.iter().rev().map(|(_, part)| part)).unwrap()).unwrap();
    assert!(
        gpus.members()[0].holds(&backwards)
            && total(&gpus, |counters| counters.bytes_downloaded) == 0
    );
    let rows = (288..400).chain(160..288).chain(0..160);
    assert_same(&backwards.to_vec().unwrap(), &Vec::from_iter(rows.flat_map(|i| [i; 3])));
    // Any other back end can read a sharded array.
    assert_same(&Interpreter.run(use_(&sharded)).unwrap().to_vec().unwrap(), &m.to_vec().unwrap());
}

fn mistakes_are_errors(rig: &Rig) {
    let (gpu, gpus) = (rig.open(), three(rig));
    assert_eq!(Gpus::new([]).unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(Gpus::new([gpu.clone(), gpu]).unwrap_err().to_string().ends_with("Cuda(0) twice"));
    let [a, b] = [2, 3].map(|columns| Matrix::from_fn([1, columns], |_| 0).unwrap());
    assert_eq!(gpus.join([&a, &b]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(gpus.join(&[a][..0]).unwrap_err().kind(), ErrorKind::Empty);
    assert_eq!(
        gpus.distribute(&Matrix::<u8>::from_vec([0, 5], Vec::new()).unwrap()).unwrap().shape(),
        [0, 5]
    );
}
