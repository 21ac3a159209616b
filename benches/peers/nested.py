"""The peers of the programs that are written for one slice and run for all.

`ordinary.py` says how to run it. `jax.vmap` maps the program of one slice, and `jax` is written for
the whole batch. `torch` and `jax.library` call libraries. Where a slice has a length of its own, a
peer may pad it to the greatest length that the inputs can have, and the padding is timed.
"""

import importlib
import math
from functools import partial

import dense
import graphs
import simulations
import tables
from ordinary import Framework, Inputs, Peers, main
from simulations import BINOMIAL_STEPS, JaxPrograms, Programs, TorchPrograms, in_graph
from timing import Array, Function

LONGEST_ROW = 31
LONGEST_GROUP = 127
# Conjugate gradients stop when the squared residual has shrunk by this factor.
TOLERANCE = 1e-10
# A binomial tree is rolled back this many steps in one kernel, and cut shorter after each stage.
FUSED_STEPS = 8
STAGE_STEPS = 256


def sparse_product(f: Framework, n: int, *width: int) -> list[Array]:
    """A CSR matrix and its factor. The row of each entry comes too, for `segment_sum`."""
    return [*graphs.sparse_rows(f, n), f.random((16 * n,)), f.random((n, *width))]


def small_systems(f: Framework) -> list[Array]:
    count, xp = f.size(1 << 14, 1 << 11), f.xp
    lower = xp.tril(f.uniform((count, 64, 64), -0.5, 0.5), -1)
    diagonal = f.uniform((count, 1, 1), 6, 24) * xp.diag(xp.ones_like(lower[0, 0]))
    return [lower + lower.swapaxes(1, 2) + diagonal, f.random((count, 64))]


INPUTS: Inputs = {
    "nested_layer_norm": dense.INPUTS["layer_norm"],
    "nested_batch_norm": dense.INPUTS["batch_norm"],
    "nested_nearest": lambda f: [
        f.uniform((count,), 0, 1000) for count in (f.size(1 << 20, 1 << 18), 1024)
    ],
    "nested_attention": dense.INPUTS["attention"],
    "nested_spmv": lambda f: sparse_product(f, graphs.vertices(f)),
    "nested_spmm": lambda f: sparse_product(f, graphs.vertices(f) // 4, 64),
    "nested_thomas": simulations.INPUTS["tridiagonal_scan"],
    "nested_cholesky": simulations.INPUTS["batched_cholesky"],
    "nested_binomial": simulations.INPUTS["binomial"],
    "nested_edit_distance": lambda f: [
        f.integers((f.size(1 << 16, 1 << 12), 128), 4, f.xp.uint8) for _ in range(2)
    ],
    "nested_small_cg": small_systems,
    "nested_group_median": lambda f: [f.offsets(tables.rows(f), 64), f.random((tables.rows(f),))],
}


def borrowed(functions: dict[str, Function]) -> dict[str, Function]:
    """Those of a peer in `dense.py` that are workloads here too."""
    return {f"nested_{name}": functions[name] for name in ("layer_norm", "batch_norm", "attention")}


class Nested(Programs):
    """The forms that the frameworks share. Most take either one slice or a batch of them."""

    framework: Framework

    def indices(self, count: int) -> Array:
        on_device = {"device": "cuda"} if self.framework.name == "torch" else {}
        return self.xp.arange(count, dtype=self.xp.int32, **on_device)

    def extended(self, x: Array, before: int, after: int, value: int = 0, axis: int = -1) -> Array:
        """Pads one axis."""
        widths = [(0, 0)] * x.ndim
        widths[axis] = (before, after)
        if self.framework.name == "torch":
            flat = [width for pair in widths[::-1] for width in pair]
            return self.xp.nn.functional.pad(x, flat, value=value)
        return self.xp.pad(x, widths, constant_values=value)

    def segment(self, start: Array, end: Array, width: int) -> tuple[Array, Array]:
        """The places of a padded segment, and which are real. The rest repeat the last one."""
        at, end = start[..., None] + self.indices(width), end[..., None]
        return self.xp.minimum(at, end - 1), at < end

    def spmv(self, start: Array, end: Array, columns: Array, values: Array, x: Array) -> Array:
        # A row is padded to the width of a warp.
        at, is_real = self.segment(start, end, LONGEST_ROW + 1)
        return self.xp.where(is_real, values[at] * x[columns[at]], 0).sum(-1)

    def spmm(self, start: Array, end: Array, columns: Array, values: Array, m: Array) -> Array:
        at, is_real = self.segment(start, end, LONGEST_ROW)
        return (self.xp.where(is_real, values[at], 0)[..., None] * m[columns[at]]).sum(-2)

    def group_median(self, start: Array, end: Array, values: Array) -> Array:
        at, is_real = self.segment(start, end, LONGEST_GROUP + 1)
        ordered = tables.sort(self.framework, self.xp.where(is_real, values[at], math.inf))
        # A masked sum can join the kernel of the sort, which a gather cannot.
        rank, count = self.indices(LONGEST_GROUP + 1), (end - start)[..., None]
        low, high = (self.xp.where(rank == k // 2, ordered, 0) for k in (count - 1, count))
        return (low + high).sum(-1) / 2

    def cyclic_reduction(self, *bands: Array) -> Array:
        """Solves tridiagonal systems whose size is a power of two, by halving them."""
        if bands[0].shape[-1] == 1:
            return bands[3] / bands[1]
        a, b, c, d = (band[..., 1::2] for band in bands)
        a0, b0, c0, d0 = evens = [band[..., ::2] for band in bands]
        a2, b2, c2, d2 = (
            self.extended(even, 0, 1, value)[..., 1:]
            for even, value in zip(evens, (0, 1, 0, 0), strict=True)
        )
        left, right = -a / b0, -c / b2
        odd = self.cyclic_reduction(
            left * a0, b + left * c0 + right * a2, right * c2, d + left * d0 + right * d2
        )
        even = (d0 - a0 * self.extended(odd, 1, 0)[..., :-1] - c0 * odd) / b0
        return self.xp.stack([even, odd], -1).reshape(bands[0].shape)

    def cholesky(self, a: Array) -> Array:
        """Makes each column from those before it, so that no step writes a whole matrix."""
        n, xp = a.shape[-1], self.xp
        columns: list[Array] = []
        for k in range(n):
            # The matrix is symmetric, and its rows are contiguous.
            column = a[..., k, :]
            for earlier in columns:
                column = column - earlier * earlier[..., k : k + 1]
            column = column / xp.sqrt(column[..., k : k + 1])
            columns.append(xp.where(self.indices(n) >= k, column, 0))
        return xp.stack(columns, -1)

    def binomial_steps(self, v: Array, up: Array, down: Array) -> Array:
        """Each node computes all the nodes that it depends on, so the steps fuse."""
        padded = self.extended(v, 0, FUSED_STEPS)
        nodes = [padded[..., k : k + v.shape[-1]] for k in range(FUSED_STEPS + 1)]
        while len(nodes) > 1:
            nodes = [up * nodes[k + 1] + down * nodes[k] for k in range(len(nodes) - 1)]
        return nodes[0]

    def roll_back(self, leaves: Array, up: Array, down: Array) -> Array:
        v, step = leaves, partial(self.step(self.binomial_steps), up=up, down=down)
        for remaining in range(BINOMIAL_STEPS, 0, -STAGE_STEPS):
            # A copy has the strides of every later state, so the step is compiled once a stage.
            v = self.repeat(STAGE_STEPS // FUSED_STEPS, step, v[..., : remaining + 1] + 0, unroll=2)
        return v

    def first_diagonals(self, left: Array, right: Array) -> tuple[Array, ...]:
        """Two antidiagonals of the tables of edit distances, and the letters that they pass.

        The pairs lie along the last axis, so that every shift is aligned. A cell outside the table
        starts at the length of a word, which no distance exceeds, and all cells fit in a byte.
        """
        n = left.shape[1]
        a = self.extended(self.transposed(left), 1, 0, axis=0)
        b = self.extended(self.xp.flip(self.transposed(right), (0,)), n, n, axis=0)
        corner = self.extended(self.xp.zeros_like(a[:1]), 0, n, n, axis=0)
        return self.xp.full_like(a, n), corner, a, b

    def next_diagonal(self, older: Array, last: Array, a: Array, b: Array) -> Array:
        corner, above = (self.extended(x, 1, 0, len(a) - 1, axis=0)[:-1] for x in (older, last))
        replaced = corner + self.cast(a != b, last.dtype)
        return self.xp.minimum(self.xp.minimum(above, last) + 1, replaced)

    def cg_start(self, b: Array) -> tuple[Array, ...]:
        # These are copies, so that the step is not compiled again when they stop being `b`.
        return self.xp.zeros_like(b), b + 0, b + 0, (b * b).sum(-1)[..., None]

    def cg_advance(self, a: Array, x: Array, r: Array, p: Array, rr: Array) -> tuple[Array, ...]:
        ap = (a * p[..., None, :]).sum(-1)
        alpha = rr / (p * ap).sum(-1)[..., None]
        r = r - alpha * ap
        new = (r * r).sum(-1)[..., None]
        return x + alpha * p, r, r + new / rr * p, new

    def cg_masked(self, matrices: Array, enough: Array, *state: Array) -> tuple[Array, ...]:
        """A system that has finished reads the first matrix, which stays in the cache."""
        where, is_active = self.xp.where, state[3] > enough
        a = matrices[where(is_active[:, 0], self.indices(len(matrices)), 0)]
        pairs = zip(self.cg_advance(a, *state), state, strict=True)
        return tuple(where(is_active, new, old) for new, old in pairs)


class TorchNested(Nested, TorchPrograms):
    def __init__(self, framework: Framework) -> None:
        super().__init__(framework, partial(framework.xp.compile, dynamic=False))
        self.framework = framework

    def edit_distance(self, left: Array, right: Array) -> Array:
        older, last, a, b = self.first_diagonals(left, right)
        step = self.step(self.next_diagonal)
        for start in reversed(range(2 * left.shape[1])):
            older, last = last, step(older, last, a, b[start : start + len(a)])
        return last[-1].int()

    def small_cg(self, matrices: Array, rights: Array) -> Array:
        """The host waits for the device only after every fourth step."""
        state, step = self.cg_start(rights), self.step(self.cg_masked)
        enough = state[3] * TOLERANCE
        while True:
            state = self.repeat(4, lambda s: step(matrices, enough, *s), state)
            if not (state[3] > enough).any():
                return state[0]


class JaxNested(Nested, JaxPrograms):
    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self.framework = framework

    def transposed(self, m: Array) -> Array:
        return m.T

    def normalised(self, x: Array, gain: Array, bias: Array) -> Array:
        """Both moments come from one pass."""
        mean = x.mean()
        return (x - mean) * self.lax.rsqrt((x * x).mean() - mean * mean + 1e-5) * gain + bias

    def nearest(self, house: Array, towns: Array) -> Array:
        return self.lax.argmin(abs(towns - house), 0, self.xp.int32).astype(self.xp.int64)

    def attend(self, query: Array, keys: Array, values: Array) -> Array:
        scores = keys @ query / math.sqrt(len(query))
        weights = self.xp.exp(scores - scores.max())
        return weights @ values / weights.sum()

    def thomas(self, *bands: Array) -> Array:
        scan, zero = partial(self.lax.scan, unroll=16), self.xp.float32(0)
        _, rows = scan(lambda s, row: (self.eliminate(*s, *row),) * 2, (zero, zero), bands)
        return scan(lambda x, row: (row[1] - row[0] * x,) * 2, zero, rows, reverse=True)[1]

    def one_edit_distance(self, a: Array, b: Array) -> Array:
        """A cell holds its distance less its column, so insertions are a running minimum."""
        xp = self.xp

        def next_row(above: Array, letter: Array) -> tuple[Array, None]:
            best = xp.minimum(above[1:] + 1, above[:-1] - (b == letter).astype(above.dtype))
            return self.lax.cummin(xp.concatenate([above[:1] + 1, best])), None

        last, _ = self.lax.scan(next_row, xp.zeros(len(b) + 1, xp.int16), a, unroll=2)
        return last[-1].astype(xp.int32) + len(b)

    def edit_distance(self, left: Array, right: Array) -> Array:
        older, last, a, b = self.first_diagonals(left, right)

        def step(state: tuple[Array, Array], start: Array) -> tuple[tuple[Array, Array], None]:
            letters = self.lax.dynamic_slice_in_dim(b, start, len(a))
            return (state[1], self.next_diagonal(*state, a, letters)), None

        starts = self.indices(2 * left.shape[1])
        (_, last), _ = self.lax.scan(step, (older, last), starts, reverse=True, unroll=8)
        return last[-1].astype(self.xp.int32)

    def one_cg(self, a: Array, b: Array) -> Array:
        start = self.cg_start(b)
        enough = start[3][0] * TOLERANCE
        loop = self.lax.while_loop
        return loop(lambda s: s[3][0] > enough, lambda s: self.cg_advance(a, *s), start)[0]

    def small_cg(self, matrices: Array, rights: Array) -> Array:
        start = self.cg_start(rights)
        enough = start[3] * TOLERANCE
        step = partial(self.cg_masked, matrices, enough)
        return self.lax.while_loop(lambda s: (s[3] > enough).any(), lambda s: step(*s), start)[0]

    def sorted_medians(self, offsets: Array, values: Array) -> Array:
        """One sort of keys that hold the segment above the value, which must not be negative."""
        xp, bits_as = self.xp, self.lax.bitcast_convert_type
        firsts = xp.zeros(len(values), xp.int32).at[offsets[1:-1]]
        groups = firsts.set(1, indices_are_sorted=True, unique_indices=True).cumsum(dtype=xp.int32)
        keys = groups.astype(xp.int64) << 32 | bits_as(values, xp.int32)
        keys, ends = tables.sort(self.framework, keys), offsets[:-1] + offsets[1:]
        low, high = (bits_as(keys[k // 2].astype(xp.int32), xp.float32) for k in (ends - 1, ends))
        return (low + high) / 2


def over_segments(function: Function) -> Function:
    """Passes the starts and the ends of the segments in place of their offsets."""
    return lambda offsets, *rest: function(offsets[:-1], offsets[1:], *rest)


def over_rows(function: Function) -> Function:
    """The same for a sparse matrix, without the row of each entry."""
    return lambda offsets, _, *rest: function(offsets[:-1], offsets[1:], *rest)


def torch_peers(f: Framework) -> Peers:
    torch, programs, theirs = f.xp, TorchNested(f), dense.torch_peers(f)

    def product(offsets: Array, _: Array, columns: Array, values: Array, x: Array) -> Array:
        shape = len(offsets) - 1, len(x)
        return torch.sparse_csr_tensor(offsets, columns, values, shape, check_invariants=False) @ x

    library: dict[str, Function] = borrowed(theirs["torch"]) | {
        "nested_spmv": product,
        "nested_spmm": product,
        "nested_cholesky": programs.batched_cholesky,
    }
    compile_ = partial(torch.compile, dynamic=False)
    compiled: dict[str, Function] = borrowed(theirs["torch.compile"]) | {
        "nested_nearest": compile_(lambda houses, towns: (towns - houses[:, None]).abs().argmin(1)),
        "nested_spmv": over_rows(compile_(programs.spmv)),
        "nested_spmm": over_rows(compile_(programs.spmm)),
        "nested_thomas": compile_(programs.cyclic_reduction),
        "nested_cholesky": compile_(programs.cholesky),
        "nested_small_cg": programs.small_cg,
        "nested_group_median": over_segments(compile_(programs.group_median)),
    }
    loops: dict[str, Function] = {
        "nested_thomas": programs.tridiagonal_scan,
        "nested_binomial": programs.binomial,
        "nested_edit_distance": programs.edit_distance,
    }
    # The graphs come last, because a capture that fails can leave the device unusable.
    return {
        "torch": library,
        "torch.compile": compiled,
        "torch.compile+graph": {name: in_graph(torch, loop) for name, loop in loops.items()},
    }


def jax_peers(f: Framework) -> Peers:
    jax, programs = importlib.import_module("jax"), JaxNested(f)
    jax.config.update("jax_enable_x64", True)
    vmap, flat = jax.vmap, graphs.jax_peers(f)["jax"]

    def spmv(_: Array, rows: Array, columns: Array, values: Array, x: Array) -> Array:
        return jax.ops.segment_sum(values * x[columns], rows, len(x), indices_are_sorted=True)

    def spmm(_: Array, rows: Array, columns: Array, values: Array, m: Array) -> Array:
        return flat["spmm_seg"]((rows, columns, values), m)

    mapped: dict[str, Function] = {
        "nested_layer_norm": vmap(programs.normalised, (0, None, None)),
        "nested_batch_norm": vmap(programs.normalised, (1, 0, 0), 1),
        "nested_nearest": vmap(programs.nearest, (0, None)),
        "nested_attention": vmap(vmap(vmap(programs.attend, (0, None, None)))),
        "nested_spmv": over_rows(vmap(programs.spmv, (0, 0, None, None, None))),
        "nested_spmm": over_rows(vmap(programs.spmm, (0, 0, None, None, None))),
        "nested_thomas": vmap(programs.thomas),
        "nested_cholesky": vmap(programs.cholesky),
        "nested_binomial": vmap(lambda *option: programs.binomial(*(x[None] for x in option))[0]),
        "nested_edit_distance": vmap(programs.one_edit_distance),
        "nested_small_cg": vmap(programs.one_cg),
        "nested_group_median": over_segments(vmap(programs.group_median, (0, 0, None))),
    }
    batched: dict[str, Function] = {
        **borrowed(dense.jax_peers(f)["jax"]),
        "nested_spmv": spmv,
        "nested_spmm": spmm,
        "nested_thomas": programs.cyclic_reduction,
        "nested_binomial": JaxPrograms(f).binomial,
        "nested_edit_distance": programs.edit_distance,
        "nested_small_cg": programs.small_cg,
        "nested_group_median": programs.sorted_medians,
    }
    library: dict[str, Function] = {
        "nested_thomas": programs.tridiagonal_scan,
        "nested_cholesky": programs.batched_cholesky,
    }
    peers = {"jax.vmap": mapped, "jax": batched, "jax.library": library}
    return {peer: {name: jax.jit(g) for name, g in forms.items()} for peer, forms in peers.items()}


if __name__ == "__main__":
    main(INPUTS, {"torch": torch_peers, "jax": jax_peers})
