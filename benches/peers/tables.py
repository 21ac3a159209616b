"""The peers of the ordinary programs that sort, select, group and join.

`ordinary.py` says how to run it, and it takes `cupy` too. JAX needs static shapes, so it is told
the length of each result that depends on the data.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from ordinary import Framework, Inputs, Peers, main
from timing import Array, Function


def rows(f: Framework) -> int:
    return f.size(1 << 26, 1 << 24)


def doubles(f: Framework) -> Array:
    return f.cast(f.random((rows(f),)), f.xp.float64)


def sparse_keys(numbers: Array) -> Array:
    """Distinct numbers under 2^30 give distinct keys of 62 bits."""
    mixed = (numbers * 0x21F0AAAD) & 0xFFFFFFFF
    return ((((mixed ^ (mixed >> 15)) * 0x735A2D97) & 0xFFFFFFFF) << 30) | numbers


def join_inputs(f: Framework) -> list[Array]:
    n, i64 = rows(f), f.xp.int64
    probes = sparse_keys(f.below(n, n // 8, i64))
    return [probes, sparse_keys(f.arange(n // 16)), f.below(n // 16, 1000, i64)]


def line_items(f: Framework) -> list[Array]:
    n, xp = rows(f), f.xp
    small = [f.below(n, 3, xp.uint8), f.below(n, 2, xp.uint8), f.below(n, 2500, xp.int32)]
    return [*small, f.below(n, 50, xp.float64) + 1, *(doubles(f) * k for k in (1000, 0.1, 0.08))]


def table(f: Framework) -> list[Array]:
    n, xp = rows(f), f.xp
    code, kind = f.below(n, 1 << 20, xp.int32), f.below(n, 5, xp.uint8)
    return [f.arange(n), code, f.random((n,)), doubles(f), kind]


def sort(f: Framework, xs: Array) -> Array:
    if f.name == "torch":
        return xs.sort().values
    return f.xp.sort(xs, stable=False) if f.name == "jax" else f.xp.sort(xs)


INPUTS: Inputs = {
    "top_k": lambda f: [f.uniform((f.size(1024, 256), 50257))],
    "sort_rows": lambda f: [f.uniform((rows(f) // 256, 256))],
    "median": lambda f: [f.random((2 * rows(f),))],
    "group_by_sum": lambda f: [
        sparse_keys(f.below(rows(f), rows(f) // 64, f.xp.int64)),
        doubles(f),
    ],
    "join": join_inputs,
    "tpch_q1": line_items,
    "argsort_f32": lambda f: [f.uniform((rows(f),), -0.5, 0.5)],
    "sort_i64": lambda f: [
        (f.below(rows(f), 1 << 32, f.xp.int64) << 31)
        + f.below(rows(f), 1 << 31, f.xp.int64)
        - (1 << 62)
    ],
    "segmented_cumsum": lambda f: [
        f.below(2 * rows(f), 10, f.xp.int32),
        f.offsets(2 * rows(f), 50),
    ],
    "rolling_mean": lambda f: [doubles(f)],
    "searchsorted": lambda f: [
        sort(f, f.below(rows(f) // 4, 1 << 31, f.xp.int32)),
        f.below(rows(f), 1 << 31, f.xp.int32),
    ],
    "filter_table": table,
}


def portable(
    f: Framework,
    search: Function,
    step: Callable[[Function], Function] = lambda function: function,
) -> dict[str, Function]:
    """The forms that the frameworks share. `step` wraps the parts that are worth compiling."""
    xp = f.xp

    @step
    def probe(probes: Array, keys: Array, payloads: Array) -> Array:
        at = xp.clip(search(keys, probes), 0, len(keys) - 1)
        return xp.where(keys[at] == probes, payloads[at], 0).sum()

    def join(probes: Array, keys: Array, payloads: Array) -> Array:
        order = xp.argsort(keys)
        return probe(probes, keys[order], payloads[order])

    @step
    def tpch_q1(flag: Array, status: Array, shipped: Array, *amounts: Array) -> list[Array]:
        """Masked sums fuse, and need no atomics."""
        quantity, price, discount, tax = amounts
        group, net = xp.where(shipped <= 2450, flag * 2 + status, 6), price * (1 - discount)
        masks, terms = [group == k for k in range(6)], [quantity, price, net, net * (1 + tax)]
        sums = [xp.stack([xp.where(mask, term, 0).sum() for mask in masks]) for term in terms]
        return [*sums, xp.stack([mask.sum() for mask in masks])]

    def segmented_cumsum(xs: Array, offsets: Array) -> Array:
        """Takes each segment's total off the first element of the next, and scans again."""
        starts = offsets[1:-1]
        before = xp.cumsum(xs, 0, dtype=xp.int32)[starts - 1]
        totals = xp.concatenate([before[:1], before[1:] - before[:-1]])
        if f.name == "jax":
            xs = xs.at[starts].add(-totals, indices_are_sorted=True, unique_indices=True)
        else:
            xs = xs + 0
            xs[starts] -= totals
        return xp.cumsum(xs, 0, dtype=xp.int32)

    @step
    def window_means(sums: Array) -> Array:
        return xp.concatenate([sums[999:1000], sums[1000:] - sums[:-1000]]) / 1000

    def filter_table(*columns: Array) -> list[Array]:
        kept = xp.where((columns[2] < 0.5) & (columns[4] != 0))[0]
        return [column[kept] for column in columns]

    return {
        "sort_rows": partial(sort, f),
        "join": join,
        "tpch_q1": tpch_q1,
        "sort_i64": partial(sort, f),
        "segmented_cumsum": segmented_cumsum,
        "rolling_mean": lambda xs: window_means(xp.cumsum(xs, 0)),
        "searchsorted": search,
        "filter_table": filter_table,
    }


def torch_peers(f: Framework) -> Peers:
    torch = f.xp

    def group_by_sum(keys: Array, values: Array) -> tuple[Array, Array]:
        distinct, which = torch.unique(keys, return_inverse=True)
        return distinct, values.new_zeros(len(distinct)).index_add_(0, which, values)

    eager: dict[str, Function] = portable(f, torch.searchsorted) | {
        "top_k": lambda x: x.topk(50),
        "median": lambda x: x.median(),
        "group_by_sum": group_by_sum,
        "argsort_f32": lambda x: x.argsort(stable=True),
    }
    compile_: Callable[[Function], Function] = partial(torch.compile, dynamic=False)
    stepped = portable(f, torch.searchsorted, compile_)
    compiled = {name: stepped[name] for name in ("join", "tpch_q1", "rolling_mean")}
    whole = {name: compile_(eager[name]) for name in ("top_k", "sort_rows")}
    return {"torch": eager, "torch.compile": compiled | whole}


def jax_peers(f: Framework) -> Peers:
    jax, jnp = importlib.import_module("jax"), f.xp
    jax.config.update("jax_enable_x64", True)

    def group_by_sum(keys: Array, values: Array) -> tuple[Array, Array]:
        groups = len(keys) // 64
        keys, values = jax.lax.sort((keys, values), num_keys=1, is_stable=False)
        is_first = jnp.concatenate([keys[:1] == keys[:1], keys[1:] != keys[:-1]])
        which = jnp.cumsum(is_first, dtype=jnp.int32) - 1
        distinct = jnp.zeros(groups, keys.dtype).at[jnp.where(is_first, which, groups)]
        sums = jax.ops.segment_sum(values, which, groups, indices_are_sorted=True)
        return distinct.set(keys, mode="drop"), sums

    def filter_table(*columns: Array) -> list[Array]:
        """Two fifths of the rows are kept. A scatter finds them faster than `flatnonzero`."""
        mask = (columns[2] < 0.5) & (columns[4] != 0)
        count, numbers = 2 * len(mask) // 5, jnp.arange(len(mask), dtype=jnp.int32)
        places = jnp.where(mask, jnp.cumsum(mask, dtype=jnp.int32) - 1, count)
        kept = jnp.zeros(count, jnp.int32).at[places].set(numbers, mode="drop")
        return [column[kept] for column in columns]

    method = "scan" if f.on_cpu else "scan_unrolled"
    traced: dict[str, Any] = portable(f, partial(jnp.searchsorted, method=method)) | {
        "top_k": lambda x: jax.lax.top_k(x, 50),
        "median": lambda x: sort(f, x)[(len(x) - 1) // 2],
        "group_by_sum": group_by_sum,
        "argsort_f32": lambda x: jnp.argsort(x, stable=True),
        "filter_table": filter_table,
    }
    return {"jax": {name: jax.jit(function) for name, function in traced.items()}}


def cupy_peers(f: Framework) -> Peers:
    cupy = f.xp

    def group_by_sum(keys: Array, values: Array) -> tuple[Array, Array]:
        distinct, which = cupy.unique(keys, return_inverse=True)
        sums = cupy.zeros(len(distinct), values.dtype)
        cupy.add.at(sums, which, values)
        return distinct, sums

    own: dict[str, Function] = {
        "group_by_sum": group_by_sum,
        "argsort_f32": partial(cupy.argsort, kind="stable"),
    }
    return {"cupy": portable(f, cupy.searchsorted) | own}


if __name__ == "__main__":
    main(INPUTS, {"torch": torch_peers, "jax": jax_peers, "cupy": cupy_peers})
