"""The peers of the ordinary programs that scatter, or follow the edges of a graph.

`ordinary.py` says how to run it, and it takes `cupy` too.
"""

import importlib
from collections.abc import Callable
from functools import partial

from ordinary import Framework, Inputs, Peers, main
from timing import Array, Function

GRID = 1024


def words(f: Framework) -> int:
    return f.size(50257, 12577)


def vertices(f: Framework) -> int:
    return f.size(1 << 22, 1 << 20)


def sparse_rows(f: Framework, n: int) -> list[Array]:
    """The offsets, rows and columns of `n` rows of 1 to 31 entries, with rising random columns."""
    offsets, entries = f.offsets(16 * n, 16), f.arange(16 * n)
    rows = entries // 16 - f.cast(entries < offsets[entries // 16], f.xp.int64)
    band = n // (offsets[rows + 1] - offsets[rows])
    columns = (entries - offsets[rows]) * band + f.below(16 * n, 1 << 31, f.xp.int64) % band
    return [offsets, f.cast(rows, f.xp.int32), f.cast(columns, f.xp.int32)]


def sparse_and_dense(f: Framework) -> list[Array]:
    n = vertices(f) // 4
    (offsets, rows, columns), values = sparse_rows(f, n), f.random((16 * n,))
    if f.name == "torch":
        matrix = f.xp.sparse_csr_tensor(offsets, columns, values, (n, n))
    elif f.name == "cupy":
        sparse = importlib.import_module("cupyx.scipy.sparse")
        matrix = sparse.csr_matrix((values, columns, offsets), shape=(n, n))
    else:
        matrix = rows, columns, values
    return [matrix, f.random((n, 64))]


def tokens(f: Framework) -> list[Array]:
    count = f.size(1 << 17, 1 << 15)
    return [f.uniform((count, 768)), f.below(count, words(f), f.xp.int32)]


INPUTS: Inputs = {
    "embedding_grad": tokens,
    "deposit": lambda f: [f.uniform((8 * vertices(f),), 0, high) for high in (GRID, GRID, 1)],
    "bfs": lambda f: sparse_rows(f, vertices(f)),
    "components": lambda f: [f.below(2 * vertices(f), vertices(f), f.xp.int32) for _ in range(2)],
    "spmm_seg": sparse_and_dense,
    "bincount": lambda f: [f.below(32 * vertices(f), vertices(f), f.xp.int32)],
}


def deposit(f: Framework, add: Function, x: Array, y: Array, charge: Array) -> Array:
    """`add` takes a grid, some cells and their amounts, and returns the grid."""
    xp = f.xp
    i, j, fx, fy = f.cast(x, xp.int32), f.cast(y, xp.int32), x - xp.floor(x), y - xp.floor(y)
    grid = xp.zeros_like(charge[: GRID * GRID])
    for up, wy in enumerate([1 - fy, fy]):
        for right, wx in enumerate([1 - fx, fx]):
            cells = ((j + up) & (GRID - 1)) * GRID + ((i + right) & (GRID - 1))
            grid = add(grid, cells, charge * wx * wy)
    return grid


def unvisited(f: Framework) -> Array:
    return f.cast(f.arange(vertices(f)) == 0, f.xp.int32) - 1


def frontier_bfs(f: Framework, spread: Function, offsets: Array, _: Array, targets: Array) -> Array:
    """`spread` repeats each vertex's shift for each of its edges."""
    levels, frontier, depth = unvisited(f), f.arange(1), 0
    while len(frontier):
        depth += 1
        starts = offsets[frontier]
        degrees = offsets[frontier + 1] - starts
        ends = f.xp.cumsum(degrees, 0)
        edges = f.arange(int(ends[-1]))
        reached = targets[edges + spread(starts - (ends - degrees), degrees, ends, edges)]
        levels[reached[levels[reached] < 0]] = depth
        frontier = f.xp.where(levels == depth)[0]
    return levels


def components(f: Framework, propagate: Function, us: Array, vs: Array) -> Array:
    labels, has_changed = f.cast(f.arange(vertices(f)), f.xp.int32), True
    while has_changed:
        labels, has_changed = propagate(labels, us, vs)
    return labels


def torch_peers(f: Framework) -> Peers:
    torch = f.xp

    def propagate(labels: Array, us: Array, vs: Array) -> tuple[Array, Array]:
        new = labels.scatter_reduce(0, us, labels[vs], "amin")
        new.scatter_reduce_(0, vs, labels[us], "amin")
        return new, (new != labels).any()

    def compilable(step: Callable[[Function], Function]) -> dict[str, Function]:
        one_round = step(propagate)
        return {
            "embedding_grad": step(
                lambda grads, ids: grads.new_zeros(words(f), 768).index_add_(0, ids, grads)
            ),
            "deposit": step(partial(deposit, f, lambda grid, *new: grid.index_add_(0, *new))),
            "components": lambda us, vs: components(f, one_round, us.long(), vs.long()),
        }

    def spread(shifts: Array, degrees: Array, _: Array, edges: Array) -> Array:
        return torch.repeat_interleave(shifts, degrees, output_size=len(edges))

    eager: dict[str, Function] = compilable(lambda function: function) | {
        "bfs": partial(frontier_bfs, f, spread),
        "spmm_seg": lambda matrix, dense: matrix @ dense,
        "bincount": partial(torch.bincount, minlength=vertices(f)),
    }
    return {"torch": eager, "torch.compile": compilable(partial(torch.compile, dynamic=False))}


def jax_peers(f: Framework) -> Peers:
    jax, jnp = importlib.import_module("jax"), f.xp
    jax.config.update("jax_enable_x64", True)

    def bfs(_: Array, sources: Array, targets: Array) -> Array:
        """A frontier has no static shape, so each round looks at every edge."""

        def visit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            levels, depth, _ = state
            is_new = (levels[sources] == depth) & (levels[targets] < 0)
            levels = levels.at[jnp.where(is_new, targets, len(levels))].set(depth + 1, mode="drop")
            return levels, depth + 1, (levels > depth).any()

        return jax.lax.while_loop(lambda s: s[2], visit, (unvisited(f), jnp.int32(0), True))[0]

    def propagated(us: Array, vs: Array) -> Array:
        def propagate(state: tuple[Array, Array]) -> tuple[Array, Array]:
            labels = state[0]
            new = labels.at[us].min(labels[vs]).at[vs].min(labels[us])
            return new, (new != labels).any()

        start = jnp.arange(vertices(f), dtype=jnp.int32), True
        return jax.lax.while_loop(lambda s: s[1], propagate, start)[0]

    def spmm(matrix: tuple[Array, Array, Array], dense: Array) -> Array:
        rows, columns, values = matrix
        products = values[:, None] * dense[columns]
        return jax.ops.segment_sum(products, rows, len(dense), indices_are_sorted=True)

    def add(grid: Array, cells: Array, amounts: Array) -> Array:
        return grid.at[cells].add(amounts, mode="promise_in_bounds")

    traced: dict[str, Function] = {
        "embedding_grad": lambda grads, ids: jax.ops.segment_sum(grads, ids, words(f)),
        "deposit": partial(deposit, f, add),
        "bfs": bfs,
        "components": propagated,
        "spmm_seg": spmm,
        "bincount": partial(jnp.bincount, length=vertices(f)),
    }
    return {"jax": {name: jax.jit(function) for name, function in traced.items()}}


def cupy_peers(f: Framework) -> Peers:
    cupy = f.xp

    def add(grid: Array, cells: Array, amounts: Array) -> Array:
        cupy.add.at(grid, cells, amounts)
        return grid

    def spread(shifts: Array, _: Array, ends: Array, edges: Array) -> Array:
        return shifts[cupy.searchsorted(ends, edges, side="right")]

    def propagate(labels: Array, us: Array, vs: Array) -> tuple[Array, Array]:
        new = labels.copy()
        cupy.minimum.at(new, us, labels[vs])
        cupy.minimum.at(new, vs, labels[us])
        return new, (new != labels).any()

    functions: dict[str, Function] = {
        "deposit": partial(deposit, f, add),
        "bfs": partial(frontier_bfs, f, spread),
        "components": partial(components, f, propagate),
        "spmm_seg": lambda matrix, dense: matrix @ dense,
        "bincount": partial(cupy.bincount, minlength=vertices(f)),
    }
    return {"cupy": functions}


if __name__ == "__main__":
    main(INPUTS, {"torch": torch_peers, "jax": jax_peers, "cupy": cupy_peers})
