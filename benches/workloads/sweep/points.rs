//! Lists the points of the sweep. Each is named `program/element/shape`, where `n` in a shape is
//! [`REST`].

use accel::*;

use super::elements::{Particle, Sample};
use super::point::{Point, REST};
use crate::programs::{M, V};

const WIDTHS: [usize; 14] =
    [1, 2, 3, 5, 8, 17, 33, 100, 257, 1000, 4099, 65537, (1 << 20) + 1, 1 << 24];

fn doubled<T: Sample, D: Dim>(xs: Acc<T, D>) -> Acc<T, D> {
    xs.map(|x| T::plus(x, x))
}

fn added<T: Sample, D: Dim>(a: Acc<T, D>, b: Acc<T, D>) -> Acc<T, D> {
    zip_with(T::plus, a, b)
}

fn folded<T: Sample, D: HasAxis>(xs: Acc<T, D>) -> Acc<T, D::Smaller> {
    xs.fold(T::plus, T::ZERO)
}

fn folded_along<T: Sample, D: HasAxis>(axis: usize, shape: D::Extents) -> Point {
    let program = move |xs: Acc<T, D>| xs.fold_axis(T::plus, T::ZERO, axis);
    Point::new(&format!("fold_axis{axis}"), shape, program)
}

fn scanned<T: Sample, D: HasAxis>(xs: Acc<T, D>) -> Acc<T, D> {
    xs.scanl1(T::plus)
}

fn filtered<T: Sample, D: Dim>(xs: Acc<T, D>) -> V<T> {
    xs.filter(T::is_large)
}

fn transposed<T: Sample>(m: M<T>) -> M<T> {
    m.transpose()
}

/// The sum of each element and its neighbours along each axis.
fn star_with<T: Sample, D: HasAxis, const RANK: usize>(
    xs: Acc<T, D>,
    boundary: Boundary<T>,
) -> Acc<T, D>
where
    [i32; RANK]: Offset<D>,
{
    let offset = |axis: usize, step: i32| std::array::from_fn(|k| if k == axis { step } else { 0 });
    let offsets = (0..RANK).flat_map(|axis| [offset(axis, -1), offset(axis, 1)]);
    let sum = |w: Window<T, D>| {
        offsets.map(|offset: [i32; RANK]| w.at(offset)).fold(w.at([0; RANK]), T::plus)
    };
    xs.stencil(sum, boundary)
}

fn star<T: Sample, D: HasAxis, const RANK: usize>(xs: Acc<T, D>) -> Acc<T, D>
where
    [i32; RANK]: Offset<D>,
{
    star_with(xs, Boundary::Clamp)
}

/// Axis `k` of the result is axis `order[k]` of the input.
fn permuted<D: HasAxis>(order: D::Extents, shape: D::Extents) -> Point {
    let order = order.as_ref().to_vec();
    let name = format!("permute{}", String::from_iter(order.iter().map(usize::to_string)));
    Point::new(&name, shape, move |mut xs: Acc<f32, D>| {
        let mut axes = Vec::from_iter(0..D::RANK);
        for (to, &axis) in order.iter().enumerate() {
            if let Some(from) = (to + 1..D::RANK).find(|&from| axes[from] == axis) {
                axes.swap(to, from);
                xs = xs.swap_axes(to, from);
            }
        }
        xs
    })
}

/// Each kind of program that works on rows, at one length of row.
fn rows(width: usize) -> [Point; 8] {
    let shape = [REST, width];
    [
        Point::new("fold", shape, folded::<f32, Dim2>),
        Point::new("scan", shape, scanned::<f32, Dim2>),
        folded_along::<f32, Dim2>(0, shape),
        Point::new("transpose", shape, transposed::<f32>),
        Point::new("transpose", [width, REST], transposed::<f32>),
        Point::pair("add_row", shape, [1], |m: M, row: V| &m + row.replicate(0, m.extent(0))),
        Point::pair("add_column", shape, [0], |m: M, column: V| {
            &m + column.replicate(1, m.extent(1))
        }),
        Point::new("stencil", shape, star::<f32, Dim2, 2>),
    ]
}

fn vectors<T: Sample>() -> [Point; 7] {
    [
        Point::new("map", [REST], doubled::<T, Dim1>),
        Point::new("fold", [REST], folded::<T, Dim1>),
        Point::new("scan", [REST], scanned::<T, Dim1>),
        Point::new("filter", [REST], filtered::<T, Dim1>),
        Point::new("stencil", [REST], star::<T, Dim1, 1>),
        Point::new("reverse", [REST], |xs: V<T>| xs.reverse(0)),
        Point::sliced("map", 1, [REST], doubled::<T, Dim1>),
    ]
}

/// A few of the programs and row lengths of [`rows`], for element types other than `f32`.
fn matrices<T: Sample>() -> [Point; 6] {
    [
        Point::new("fold", [REST, 17], folded::<T, Dim2>),
        Point::new("scan", [REST, 257], scanned::<T, Dim2>),
        folded_along::<T, Dim2>(0, [REST, 1000]),
        Point::new("transpose", [REST, 3], transposed::<T>),
        Point::new("transpose", [REST, 4099], transposed::<T>),
        Point::new("stencil", [REST, 4099], star::<T, Dim2, 2>),
    ]
}

fn slices_and_reversals() -> Vec<Point> {
    vec![
        Point::sliced("fold", 3, [REST], folded::<f32, Dim1>),
        Point::sliced("fold", 3, [REST], folded::<u8, Dim1>),
        Point::sliced("scan", 1, [REST], scanned::<f32, Dim1>),
        Point::sliced("filter", 3, [REST], filtered::<f32, Dim1>),
        Point::sliced("map", 3, [REST, 100], doubled::<f32, Dim2>),
        Point::sliced("fold", 1, [REST, 1000], folded::<f32, Dim2>),
        Point::sliced("transpose", 1, [REST, 4096], transposed::<f32>),
        Point::sliced("stencil", 3, [REST, 4096], star::<f32, Dim2, 2>),
        // Two inputs that no one shift aligns.
        Point::pair("add_shifted", [REST], [0], |a: V, b: V| {
            added(a.slice(0, 1..), b.slice(0, ..b.len() - 1))
        }),
        Point::new("scan_right", [REST], |xs: V| xs.scanr1(f32::plus)),
        Point::new("fold_reversed", [REST], |xs: V| folded(xs.reverse(0))),
        Point::new("reverse_axis0", [REST, 33], |m: M| m.reverse(0)),
        Point::new("reverse_axis1", [REST, 33], |m: M| m.reverse(1)),
    ]
}

fn other_stencils() -> Vec<Point> {
    let bounded = |what: &str, boundary: Boundary<f32>| {
        Point::new(what, [REST, 4099], move |m: M| star_with::<_, _, 2>(m, boundary))
    };
    let square =
        |w: Window<f32, Dim2>| (0..9).map(|k| w.at([k / 3 - 1, k % 3 - 1])).sum::<Exp<f32>>();
    vec![
        bounded("stencil_wrap", Boundary::Wrap),
        bounded("stencil_constant", Boundary::Constant(1.0)),
        Point::new("stencil_square", [REST, 4099], move |m: M| m.stencil(square, Boundary::Mirror)),
    ]
}

fn higher_ranks() -> Vec<Point> {
    let (cube, image, four) = ([REST, 401, 403], [REST, 1001, 3], [REST, 67, 91, 101]);
    vec![
        Point::pair("add", cube, [0, 1, 2], added::<f32, Dim3>),
        folded_along::<f32, Dim3>(1, cube),
        folded_along::<f32, Dim3>(1, image),
        Point::new("scan", cube, scanned::<f32, Dim3>),
        Point::new("filter", cube, filtered::<f32, Dim3>),
        Point::new("stencil", cube, star::<f32, Dim3, 3>),
        Point::new("stencil", image, star::<f32, Dim3, 3>),
        permuted::<Dim3>([0, 2, 1], cube),
        permuted::<Dim3>([1, 0, 2], cube),
        permuted::<Dim3>([1, 2, 0], cube),
        permuted::<Dim3>([2, 1, 0], cube),
        permuted::<Dim3>([1, 0, 2], image),
        permuted::<Dim3>([2, 0, 1], image),
        Point::new("map", four, doubled::<f32, Dim4>),
        Point::new("fold", four, folded::<f32, Dim4>),
        folded_along::<f32, Dim4>(1, four),
        Point::new("scan", four, scanned::<f32, Dim4>),
        Point::new("stencil", four, star::<f32, Dim4, 4>),
        permuted::<Dim4>([0, 2, 1, 3], four),
        permuted::<Dim4>([0, 2, 3, 1], four),
        permuted::<Dim4>([0, 3, 1, 2], four),
        permuted::<Dim4>([3, 2, 1, 0], four),
    ]
}

/// The points with the smallest inputs, where the fixed cost of a call matters most.
fn smallest() -> [Point; 8] {
    [
        Point::new("map", [REST], doubled::<f32, Dim1>),
        Point::new("fold", [REST], folded::<f32, Dim1>),
        Point::new("scan", [REST], scanned::<f32, Dim1>),
        Point::new("filter", [REST], filtered::<f32, Dim1>),
        Point::new("fold", [REST, 1000], folded::<f32, Dim2>),
        folded_along::<f32, Dim2>(0, [REST, 4099]),
        Point::new("transpose", [REST, 4099], transposed::<f32>),
        Point::new("stencil", [REST, 4099], star::<f32, Dim2, 2>),
    ]
    .map(Point::small)
}

pub fn all() -> Vec<Point> {
    let mut points = Vec::new();
    let vectors = [vectors::<f32>(), vectors::<u8>(), vectors::<f64>(), vectors::<Particle>()];
    points.extend(vectors.into_iter().flatten());
    // The lengths of one program follow each other, so that a cliff stands out.
    let mut by_width = WIDTHS.map(|width| rows(width).into_iter());
    while by_width[0].len() > 0 {
        points.extend(by_width.iter_mut().filter_map(Iterator::next));
    }
    points.extend(
        [matrices::<u8>(), matrices::<f64>(), matrices::<Particle>()].into_iter().flatten(),
    );
    points.extend([slices_and_reversals(), other_stencils(), higher_ranks()].into_iter().flatten());
    points.extend(smallest());
    points
}
