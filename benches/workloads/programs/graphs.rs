//! Holds the ordinary programs that scatter, or follow the edges of a graph.

use accel::*;

use super::{M, S, V};

/// The points along each side of the grid of [`deposit`].
pub const GRID: i64 = 1024;

pub fn embedding_grad(grads: M, ids: V<i32>, vocabulary: S<i64>) -> M {
    let zeros = fill((&vocabulary, grads.extent(1)), 0.0f32);
    permute(|a, b| a + b, zeros, |[i, j], _| [ids.at([i]).cast::<i64>(), j], grads)
}

/// Cloud-in-cell: each particle shares its charge among four points of a periodic grid.
pub fn deposit(x: V, y: V, charge: V) -> M {
    let shares = generate((charge.len(), 4), |[p, corner]| {
        let (x, y, right, up) = (x.at([p]), y.at([p]), corner % 2, corner / 2);
        let (fx, fy) = (x - x.floor(), y - y.floor());
        let cell = (y.cast::<i64>() + up) % GRID * GRID + (x.cast::<i64>() + right) % GRID;
        (cell, charge.at([p]) * select(right.eq(1), fx, 1.0 - fx) * select(up.eq(1), fy, 1.0 - fy))
    });
    let (cells, amounts) = shares.unzip();
    amounts
        .reduce_by_index(|a, b| a + b, 0.0, (GRID * GRID) as usize, cells)
        .reshape([GRID as usize; 2])
}

pub fn bincount(keys: V<i32>, bins: S<i64>) -> V<i64> {
    keys.histogram(bins)
}

/// Each vertex's distance from vertex 0, or -1. A round follows only the edges of the frontier.
pub fn bfs(offsets: V<i32>, targets: V<i32>) -> V<i32> {
    let n = offsets.len() - 1;
    let step = |(levels, frontier, depth): (V<i32>, V<i64>, S<i32>)| {
        let depth = depth + 1;
        let reached = frontier
            .expand(
                |v| (offsets.at([v + 1]) - offsets.at([v])).cast::<i64>(),
                |v, k| targets.at([offsets.at([v]).cast::<i64>() + k]),
            )
            .filter(|v| levels.at([v]).lt(0));
        let levels = scatter(&reached, &levels, reached.map(|_| depth.the()));
        let frontier = iota(&n).filter(|v| levels.at([v]).eq(depth.the()));
        (levels, frontier, depth)
    };
    let start = iota(&n).map(|v| select(v.eq(0), 0i32, -1));
    awhile(|(_, frontier, _)| frontier.len().gt(0), step, (start, fill([1], 0i64), unit(0i32))).0
}

/// The least vertex of each vertex's component, by label propagation over undirected edges.
pub fn components(us: V<i32>, vs: V<i32>, n: S<i64>) -> V<i32> {
    let step = |(labels, _): (V<i32>, S<bool>)| {
        let next = permute(Exp::min, &labels, |e, _| [us.at(e)], labels.gather(&vs));
        let next = permute(Exp::min, next, |e, _| [vs.at(e)], labels.gather(&us));
        let changed = next.ne(&labels).any(|differs| differs);
        (next, changed)
    };
    awhile(|(_, changed)| changed, step, (iota(&n).cast::<i32>(), unit(true))).0
}

/// CSR times dense, as a segmented fold.
pub fn spmm_seg(offsets: V<i32>, columns: V<i32>, values: V, dense: M) -> M {
    let products = dense.gather_axis(0, columns) * values.replicate(1, dense.extent(1));
    products.transpose().fold_seg(|a, b| a + b, 0.0, Segments::offsets(offsets)).transpose()
}
