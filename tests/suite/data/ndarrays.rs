//! Tests conversions to and from `ndarray`, including which of them avoid a copy.

use accel::*;
use ndarray::{ArcArray, Array1, Array2, Array4, ArrayD, Axis, arr0, array, s};

use super::fails;
use crate::harness::{Suite, Target, assert_same, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain:
        every_rank_moves_its_allocation_both_ways,
        a_sliced_array_gives_only_its_own_elements,
        shared_arrays_are_copied,
        every_layout_becomes_row_major,
        other_elements_are_copied,
        a_dynamic_rank_is_checked,
        a_vast_view_is_an_error,
    );
    tests!(suite.everywhere: a_result_is_viewed_and_taken);
}

fn counting<E: ndarray::IntoDimension>(shape: E) -> ndarray::Array<i32, E::Dim> {
    let mut next = 0..;
    ndarray::Array::from_shape_simple_fn(shape.into_dimension(), || next.next().unwrap())
}

fn every_rank_moves_its_allocation_both_ways() {
    macro_rules! moves {
        ($($shape:expr),*) => {$({
            let given = counting($shape);
            let (want, address) = (given.clone(), given.as_ptr());
            let array = Array::from_ndarray(given).unwrap();
            assert_eq!(array.shape(), $shape);
            let view = array.as_ndarray().unwrap();
            assert_eq!((view.as_ptr(), view), (address, want.view()));
            let back = array.into_ndarray().unwrap();
            assert_eq!((back.as_ptr(), back), (address, want));
        })*};
    }
    moves!([0usize; 0], [3], [2, 3], [2, 3, 4], [2, 1, 3, 2], [1, 2, 3, 2, 2], [2, 1, 2, 3, 1, 2]);
    moves!([0], [3, 0, 2]);
}

fn a_sliced_array_gives_only_its_own_elements() {
    for (start, end) in (0..=6).flat_map(|end| (0..=end).map(move |start| (start, end))) {
        let whole = counting([6, 2]);
        let address = whole.as_ptr();
        let array = Array::from_ndarray(whole.slice_move(s![start..end, ..])).unwrap();
        assert_eq!(array.shape(), [(end - start) as usize, 2]);
        assert_eq!(array.to_vec().unwrap(), Vec::from_iter(2 * start..2 * end));
        assert_eq!(array.as_slice().unwrap().as_ptr() == address, end - start >= 3);
    }
    let one = counting([5]).index_axis_move(Axis(0), 3);
    assert_eq!(Array::from_ndarray(one).unwrap().item().unwrap(), 3);
}

fn shared_arrays_are_copied() {
    let shared = ArcArray::from(vec![1, 2]);
    let address = shared.as_ptr();
    let copy = Vector::from_ndarray(shared.clone()).unwrap();
    assert_ne!(copy.as_slice().unwrap().as_ptr(), address);
    let array = Vector::from_ndarray(shared).unwrap();
    assert_eq!(array.as_slice().unwrap().as_ptr(), address);
    let mut other: Array1<i32> = array.clone().into_ndarray().unwrap();
    other[0] = 9;
    assert_eq!(array.to_vec().unwrap(), [1, 2]);
}

fn every_layout_becomes_row_major() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..300 {
        let mut shape = [random.usize(1..40), random.usize(1..4), random.usize(1..4), 34];
        random.shuffle(&mut shape);
        let mut given: Array4<i32> = counting(shape);
        for _ in 0..random.usize(..4) {
            let axis = Axis(random.usize(..4));
            match random.u8(..4) {
                0 => given = given.reversed_axes(),
                1 => given.swap_axes(axis.0, random.usize(..4)),
                2 => given.invert_axis(axis),
                _ => {
                    let start = random.usize(..=given.len_of(axis).min(2)) as isize;
                    let slice = ndarray::Slice::new(start, None, random.isize(1..3));
                    given.slice_axis_inplace(axis, slice);
                }
            }
        }
        let (shape, want) = (given.shape().to_vec(), Vec::from_iter(given.iter().copied()));
        for array in [Array::from_ndarray(given.view()), Array::from_ndarray(given)] {
            let array = array.unwrap();
            assert_eq!(array.shape()[..], shape);
            assert_same(array.as_slice().unwrap(), &want);
        }
    }
    let repeated = Array::from_ndarray(array![1, 2].broadcast((2, 2)).unwrap()).unwrap();
    assert_eq!(repeated.to_vec().unwrap(), [1, 2, 1, 2]);
}

fn other_elements_are_copied() {
    #[derive(Debug, Clone, Copy, PartialEq, Elt)]
    struct Cell {
        heat: f32,
        is_wall: bool,
    }
    let cells = counting([2, 3]).mapv(|k| Cell { heat: k as f32, is_wall: k % 2 == 0 });
    assert_eq!(Array::from_ndarray(cells.t()).unwrap().into_ndarray().unwrap(), cells.t());
    assert_eq!(Array::from_ndarray(cells.clone()).unwrap().into_ndarray().unwrap(), cells);
    let units = Array2::from_elem((4, 3), ()).slice_move(s![1.., ..]);
    assert_eq!(Array::from_ndarray(units).unwrap().into_ndarray().unwrap().dim(), (3, 3));
}

fn a_dynamic_rank_is_checked() {
    let given = counting([2, 3]).into_dyn();
    let address = given.as_ptr();
    fails(Vector::from_ndarray_dyn(given.view()), ErrorKind::Shape, "[2, 3] has rank 2, not 1");
    assert_eq!(Matrix::from_ndarray_dyn(given).unwrap().as_slice().unwrap().as_ptr(), address);
    let deep = ArrayD::<u8>::zeros(vec![1; 7]);
    fails(Array::<_, Dim6>::from_ndarray_dyn(deep), ErrorKind::Shape, "rank 7, not 6");
}

fn a_vast_view_is_an_error() {
    let one = arr0(0u64);
    let vast = one.broadcast(isize::MAX as usize / 4).unwrap();
    fails(Array::from_ndarray(vast), ErrorKind::OutOfMemory, "cannot allocate");
}

fn a_result_is_viewed_and_taken(on: &Target) {
    let m = Array::from_ndarray(array![[1, 2], [3, 4]]).unwrap();
    let doubled = || on.run(use_(&m) * 2).unwrap();
    assert_eq!(doubled().as_ndarray().unwrap(), array![[2, 4], [6, 8]]);
    assert_eq!(doubled().into_ndarray().unwrap(), array![[2, 4], [6, 8]]);
}
