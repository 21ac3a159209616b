"""The peers of the programs after PolyBench, NPBench and Rodinia.

`ordinary.py` says how to run it. JAX compiles a whole loop. PyTorch compiles one step, and replays
a loop as one CUDA graph.
"""

import importlib
from typing import Any

from ordinary import Framework, Inputs, Peers, main
from simulations import in_graph
from timing import Array, Function, Shape


def grids(f: Framework, count: int, full: Shape, cpu: Shape) -> list[Array]:
    return [f.random(cpu if f.on_cpu else full) for _ in range(count)]


def doubles(f: Framework, full: Shape, cpu: Shape) -> Array:
    return f.cast(grids(f, 1, full, cpu)[0], f.xp.float64)


def dominant(f: Framework) -> list[Array]:
    a = f.random((f.size(1301, 701),) * 2)
    return [a + len(a) * f.xp.diag(f.xp.ones_like(a[0]))]


INPUTS: Inputs = {
    "jacobi_2d": lambda f: [doubles(f, (4001, 4003), (1501, 1503))],
    "fdtd_2d": lambda f: [*grids(f, 3, (1999, 2601), (1001, 1299)), f.random((51,))],
    "floyd_warshall": lambda f: [f.integers((f.size(1501, 701),) * 2, 1000, f.xp.int32) + 1],
    "correlation": lambda f: grids(f, 1, (20001, 601), (8001, 501)),
    "gemver": lambda f: grids(f, 1, (9001, 9001), (7001, 7001)) + grids(f, 6, (9001,), (7001,)),
    "bicg": lambda f: [
        *grids(f, 1, (14001, 11003), (11001, 9003)),
        *grids(f, 1, (11003,), (9003,)),
        *grids(f, 1, (14001,), (11001,)),
    ],
    "hdiff": lambda f: [
        doubles(f, (513, 519, 161), (257, 263, 161)),
        doubles(f, (509, 515, 161), (253, 259, 161)),
    ],
    "srad": lambda f: [1 + 1.7 * x for x in grids(f, 1, (3071, 4099), (1023, 1531))],
    "lu": dominant,
    "needleman_wunsch": lambda f: [
        f.integers((n,), 4, f.xp.uint8) for n in (f.size(2049, 4099), 8191)
    ],
}


class Programs:
    """Each workload is the method of its name. The subclasses have what the frameworks lack."""

    def __init__(self, framework: Framework) -> None:
        self.xp, self.cast = framework.xp, framework.cast

    def repeat(self, times: int, step: Function, state: Any, *constants: Array) -> Any:
        """Applies `step(k, state, *constants)` for each `k`, which is an array of rank 0."""
        raise NotImplementedError

    def take(self, x: Array, k: Array, axis: int) -> Array:
        """The slice at `k`, which keeps the axis with an extent of 1."""
        raise NotImplementedError

    def positions(self, count: int) -> Array:
        raise NotImplementedError

    def running_maximum(self, x: Array) -> Array:
        raise NotImplementedError

    def around(self, x: Array) -> list[Array]:
        """The neighbours to the north, south, west and east, clamped at the edges."""
        raise NotImplementedError

    def jacobi_step(self, _: Array, a: Array) -> Array:
        i, j = self.positions(a.shape[0])[:, None], self.positions(a.shape[1])
        inside = (i > 0) & (i < a.shape[0] - 1) & (j > 0) & (j < a.shape[1] - 1)
        return self.xp.where(inside, 0.2 * sum(self.around(a), a), a)

    def jacobi_2d(self, a: Array) -> Array:
        return self.repeat(40, self.jacobi_step, a)

    def fdtd_step(self, t: Array, fields: tuple[Array, ...], source: Array) -> tuple[Array, ...]:
        (ex, ey, hz), is_first = fields, self.positions(len(fields[0]))[:, None] == 0
        north, _, west, _ = self.around(hz)
        ey = self.xp.where(is_first, self.take(source, t, 0), ey - 0.5 * (hz - north))
        ex = ex - 0.5 * (hz - west)
        return ex, ey, hz - 0.7 * (self.around(ex)[3] - ex + self.around(ey)[1] - ey)

    def fdtd_2d(self, ex: Array, ey: Array, hz: Array, source: Array) -> Array:
        return self.repeat(len(source), self.fdtd_step, (ex, ey, hz), source)

    def floyd_step(self, k: Array, d: Array) -> Array:
        return self.xp.minimum(d, self.take(d, k, 1) + self.take(d, k, 0))

    def floyd_warshall(self, lengths: Array) -> Array:
        return self.repeat(len(lengths), self.floyd_step, lengths)

    def correlation(self, data: Array) -> Array:
        centred = data - data.mean(0)
        scaled = centred / self.xp.sqrt((centred * centred).sum(0))
        return scaled.T @ scaled

    def gemver(self, a: Array, *vectors: Array) -> tuple[Array, Array]:
        u1, v1, u2, v2, y, z = vectors
        a = a + u1[:, None] * v1 + u2[:, None] * v2
        return a, 1.5 * (a @ (1.2 * (y @ a) + z))

    def bicg(self, a: Array, p: Array, r: Array) -> tuple[Array, Array]:
        return r @ a, a @ p

    def hdiff(self, x: Array, coefficients: Array) -> Array:
        lap = 4 * x[1:-1, 1:-1] - (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2])
        down, right = lap[1:, 1:-1] - lap[:-1, 1:-1], lap[1:-1, 1:] - lap[1:-1, :-1]
        down = self.xp.where(down * (x[2:-1, 2:-2] - x[1:-2, 2:-2]) > 0, 0, down)
        right = self.xp.where(right * (x[2:-2, 2:-1] - x[2:-2, 1:-2]) > 0, 0, right)
        return x[2:-2, 2:-2] - coefficients * (down[1:] - down[:-1] + right[:, 1:] - right[:, :-1])

    def srad_step(self, _: Array, x: Array) -> Array:
        speckle = (x * x).mean() / x.mean() ** 2 - 1
        n, s, w, e = (neighbour - x for neighbour in self.around(x))
        gradient, laplacian = (n * n + s * s + w * w + e * e) / (x * x), (n + s + w + e) / x
        q = (0.5 * gradient - 0.0625 * laplacian**2) / (1 + 0.25 * laplacian) ** 2
        c = self.xp.clip(1 / (1 + (q - speckle) / (speckle * (1 + speckle))), 0, 1)
        _, south, _, east = self.around(c)
        return x + 0.125 * (c * (n + w) + south * s + east * e)

    def srad(self, image: Array) -> Array:
        return self.repeat(20, self.srad_step, image)

    def lu_step(self, k: Array, a: Array) -> Array:
        j, row = self.positions(len(a)), self.take(a, k, 0)
        factors = self.take(a, k, 1) / self.take(row, k, 1)
        updated = self.xp.where(j == k, factors, a - factors * row)
        return self.xp.where((j[:, None] <= k) | (j < k), a, updated)

    def lu(self, matrix: Array) -> Array:
        return self.repeat(len(matrix), self.lu_step, matrix)

    def align_step(self, i: Array, above: Array, down: Array, across: Array) -> Array:
        gaps = 2 * self.positions(len(above))
        paired = above[:-1] + 4 * self.cast(across == self.take(down, i, 0), self.xp.int32) - 1
        best = self.xp.concatenate([above[:1] - 2, self.xp.maximum(above[1:] - 2, paired)])
        return self.running_maximum(best + gaps) - gaps

    def needleman_wunsch(self, down: Array, across: Array) -> Array:
        first = -2 * self.positions(len(across) + 1)
        return self.repeat(len(down), self.align_step, first, down, across)


class TorchPrograms(Programs):
    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self.compiled: dict[str, Function] = {}

    def repeat(self, times: int, step: Function, state: Any, *constants: Array) -> Any:
        if step.__name__ not in self.compiled:
            self.compiled[step.__name__] = self.xp.compile(step, dynamic=False)
        for k in self.xp.arange(times, device="cuda"):
            state = self.compiled[step.__name__](k, state, *constants)
        return state

    def take(self, x: Array, k: Array, axis: int) -> Array:
        return x.index_select(axis, k.reshape(1))

    def positions(self, count: int) -> Array:
        return self.xp.arange(count, dtype=self.xp.int32, device="cuda")

    def running_maximum(self, x: Array) -> Array:
        return self.xp.cummax(x, 0).values

    def around(self, x: Array) -> list[Array]:
        p = self.xp.nn.functional.pad(x[None], (1, 1, 1, 1), mode="replicate")[0]
        return [p[:-2, 1:-1], p[2:, 1:-1], p[1:-1, :-2], p[1:-1, 2:]]


class JaxPrograms(Programs):
    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self.lax = importlib.import_module("jax").lax

    def repeat(self, times: int, step: Function, state: Any, *constants: Array) -> Any:
        return self.lax.fori_loop(0, times, lambda k, s: step(k, s, *constants), state, unroll=2)

    def take(self, x: Array, k: Array, axis: int) -> Array:
        return self.lax.dynamic_slice_in_dim(x, k, 1, axis)

    def positions(self, count: int) -> Array:
        return self.xp.arange(count, dtype=self.xp.int32)

    def running_maximum(self, x: Array) -> Array:
        return self.lax.cummax(x)

    def around(self, x: Array) -> list[Array]:
        join = self.xp.concatenate
        across = [join([x[:, :1], x[:, :-1]], 1), join([x[:, 1:], x[:, -1:]], 1)]
        return [join([x[:1], x[:-1]]), join([x[1:], x[-1:]]), *across]


def torch_peers(framework: Framework) -> Peers:
    torch, programs = framework.xp, TorchPrograms(framework)
    straight = ["correlation", "gemver", "bicg", "hdiff"]
    loops = [name for name in INPUTS if name not in straight]
    return {
        "torch.compile": {name: torch.compile(getattr(programs, name)) for name in straight},
        "torch.compile+graph": {name: in_graph(torch, getattr(programs, name)) for name in loops},
    }


def jax_peers(framework: Framework) -> Peers:
    jax, programs = importlib.import_module("jax"), JaxPrograms(framework)
    jax.config.update("jax_enable_x64", True)
    return {"jax": {name: jax.jit(getattr(programs, name)) for name in INPUTS}}


if __name__ == "__main__":
    main(INPUTS, {"torch": torch_peers, "jax": jax_peers})
