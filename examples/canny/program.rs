//! Canny's edge detector: a chain of stencils, and then a loop that runs until nothing changes.

use accel::*;

/// A binomial blur along one axis, as offsets and weights.
const BLUR: [(i32, f32); 5] = [(-2, 0.0625), (-1, 0.25), (0, 0.375), (1, 0.25), (2, 0.0625)];
/// Sobel's weights across the direction of the derivative, scaled to give grey levels a pixel.
const SOBEL: [(i32, f32); 3] = [(-1, 0.125), (0, 0.25), (1, 0.125)];
/// tan 22.5°: a gradient that is closer than this to an axis counts as lying along it.
const SLANT: f32 = std::f32::consts::SQRT_2 - 1.0;

#[derive(Clone, Copy, Elt)]
struct Gradient {
    down: f32,
    right: f32,
    size: f32,
}

/// Which pixels lie on edges. An edge is a ridge of the gradient that stays above `low` and
/// somewhere rises above `high`.
pub fn canny(image: Acc<u8, Dim2>, low: Acc<f32, Dim0>, high: Acc<f32, Dim0>) -> Acc<bool, Dim2> {
    // Two passes of 5 weights do the work of one with 25.
    let blurred = blur(blur(image.cast(), |d| [0, d]), |d| [d, 0]);
    let ridges = blurred.stencil(sobel, Boundary::Clamp).stencil(ridge, Boundary::Clamp);
    hysteresis(ridges.gt(low), ridges.gt(high))
}

fn blur(image: Acc<f32, Dim2>, along: fn(i32) -> [i32; 2]) -> Acc<f32, Dim2> {
    // The iterator runs while tracing, so the kernel holds five reads and no loop.
    let weighted = |w: Window<f32, Dim2>| BLUR.map(|(d, weight)| weight * w.at(along(d)));
    image.stencil(|w| weighted(w).into_iter().sum::<Exp<f32>>(), Boundary::Clamp)
}

fn sobel(w: Window<f32, Dim2>) -> GradientExp {
    let down: Exp<f32> = SOBEL.iter().map(|&(d, k)| k * (w.at([1, d]) - w.at([-1, d]))).sum();
    let right: Exp<f32> = SOBEL.iter().map(|&(d, k)| k * (w.at([d, 1]) - w.at([d, -1]))).sum();
    GradientExp { down, right, size: (down * down + right * right).sqrt() }
}

/// Non-maximum suppression: the size of the gradient where it peaks across the edge, or else 0.
#[accel::function]
fn ridge(w: Window<Gradient, Dim2>) -> Exp<f32> {
    let GradientExp { down, right, size } = w[[0, 0]];
    let (before, after) = if down.abs() <= SLANT * right.abs() {
        (w[[0, -1]].size, w[[0, 1]].size)
    } else if right.abs() <= SLANT * down.abs() {
        (w[[-1, 0]].size, w[[1, 0]].size)
    } else if down * right > 0.0 {
        (w[[-1, -1]].size, w[[1, 1]].size)
    } else {
        (w[[-1, 1]].size, w[[1, -1]].size)
    };
    // Only one comparison is strict, so that exactly one of two equal peaks stays.
    if size > before && size >= after { size } else { 0.0 }
}

/// Grows the strong pixels along the weak ones, by one pixel in each iteration, until no pixel is
/// added.
fn hysteresis(weak: Acc<bool, Dim2>, strong: Acc<bool, Dim2>) -> Acc<bool, Dim2> {
    let touches = |w: Window<bool, Dim2>| {
        let row = |i| w.at([i, -1]) | w.at([i, 0]) | w.at([i, 1]);
        row(-1) | row(0) | row(1)
    };
    let (edges, _) = awhile(
        |(_, has_grown)| has_grown,
        |(edges, _)| {
            let grown = &weak & edges.stencil(touches, Boundary::Clamp);
            let has_grown = grown.ne(edges).any_all(|is_new| is_new);
            (grown, has_grown)
        },
        (strong, unit(true)),
    );
    edges
}

/// The same edges in plain Rust, with a flood fill in place of the loop.
///
/// The weights have so few bits that every sum is exact, so the two must agree on every pixel.
pub fn canny_on_host(image: &Matrix<u8>, low: f32, high: f32) -> Result<Vec<bool>> {
    let ([height, width], grey) = (image.shape(), image.as_slice()?);
    let pixels = || (0..height).flat_map(|i| (0..width).map(move |j| (i, j)));
    let near = |(i, j): (usize, usize), down: i32, right: i32| {
        let moved = |at: usize, by, n: usize| at.saturating_add_signed(by as isize).min(n - 1);
        (moved(i, down, height), moved(j, right, width))
    };
    let flat = |(i, j)| i * width + j;
    let at = |values: &[f32], p, down, right| values[flat(near(p, down, right))];

    let grey: Vec<f32> = grey.iter().map(|&level| level.into()).collect();
    let across: Vec<f32> =
        pixels().map(|p| BLUR.iter().map(|&(d, k)| k * at(&grey, p, 0, d)).sum()).collect();
    let blurred: Vec<f32> =
        pixels().map(|p| BLUR.iter().map(|&(d, k)| k * at(&across, p, d, 0)).sum()).collect();
    let gradient = |p| -> (f32, f32) {
        let at = |down, right| at(&blurred, p, down, right);
        let down = SOBEL.iter().map(|&(d, k)| k * (at(1, d) - at(-1, d))).sum();
        (down, SOBEL.iter().map(|&(d, k)| k * (at(d, 1) - at(d, -1))).sum())
    };
    let sizes: Vec<f32> = pixels().map(gradient).map(|(y, x)| (y * y + x * x).sqrt()).collect();
    let is_ridge_above = |p, threshold| {
        let size = sizes[flat(p)];
        size > threshold && {
            let (i, j) = match gradient(p) {
                (y, x) if y.abs() <= SLANT * x.abs() => (0, 1),
                (y, x) if x.abs() <= SLANT * y.abs() => (1, 0),
                (y, x) => (1, if y * x > 0.0 { 1 } else { -1 }),
            };
            size > at(&sizes, p, -i, -j) && size >= at(&sizes, p, i, j)
        }
    };

    let mut edges = vec![false; height * width];
    let mut reached: Vec<_> = pixels().filter(|&p| is_ridge_above(p, high)).collect();
    while let Some(p) = reached.pop() {
        if !edges[flat(p)] && is_ridge_above(p, low) {
            edges[flat(p)] = true;
            reached.extend((0..9).map(|k| near(p, k / 3 - 1, k % 3 - 1)));
        }
    }
    Ok(edges)
}
