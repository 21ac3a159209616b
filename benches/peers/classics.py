"""The peers of the programs after PolyBench, NPBench and Rodinia.

`ordinary.py` says how to run it. JAX compiles a whole loop. PyTorch compiles one step, and replays
a loop as one CUDA graph.
"""

import functools
import importlib
from typing import Any

from ordinary import Framework, Inputs, Peers, main
from simulations import in_graph
from timing import Array, Function, Shape


def grids(f: Framework, count: int, full: Shape, cpu: Shape) -> list[Array]:
    return [f.random(cpu if f.on_cpu else full) for _ in range(count)]


def doubles(f: Framework, full: Shape, cpu: Shape) -> Array:
    return f.cast(grids(f, 1, full, cpu)[0], f.xp.float64)


def dominant(f: Framework, n: int) -> Array:
    a = f.random((n, n))
    return a + n * f.xp.diag(f.xp.ones_like(a[0]))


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
    "lu": lambda f: [dominant(f, f.size(1301, 701))],
    "needleman_wunsch": lambda f: [
        f.integers((n,), 4, f.xp.uint8) for n in (f.size(2049, 4099), 8191)
    ],
    "gramschmidt": lambda f: [doubles(f, (2001, 601), (1001, 401))],
    "trisolv": lambda f: [
        f.cast(dominant(f, f.size(3001, 6001)), f.xp.float64),
        doubles(f, (3001,), (6001,)),
    ],
    "durbin": lambda f: [doubles(f, (3001,), (6001,)) / f.size(6002, 12002)],
    "doitgen": lambda f: [*grids(f, 1, (501, 443, 161), (251, 223, 161)), f.random((161, 161))],
    "syrk": lambda f: grids(f, 1, (4001, 501), (2001, 401)) + grids(f, 1, (4001,) * 2, (2001,) * 2),
    "backprop": lambda f: [
        *grids(f, 1, (4_000_001,), (2_000_001,)),
        *grids(f, 2, (4_000_001, 17), (2_000_001, 17)),
        f.random((17,)),
    ],
    "max_pool": lambda f: [f.random((127, 111, 111, 67))],
    "deriche": lambda f: [f.random((2161, 4099))],
    "hotspot3d": lambda f: grids(f, 2, (9, 1021, 1027), (9, 381, 387)),
    "channel_flow": lambda f: [doubles(f, (601, 803), (401, 503)) for _ in range(2)],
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

    def sweep(self, xs: Array, reverse: bool) -> Array:
        """The outputs of `deriche_step` for the rows of `xs`."""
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

    def schmidt_step(self, k: Array, a: Array) -> Array:
        j, column = self.positions(a.shape[1]), self.take(a, k, 1)
        q = column / self.xp.sqrt((column * column).sum())
        return self.xp.where(j < k, a, self.xp.where(j == k, q, a - q * (q * a).sum(0)))

    def gramschmidt(self, matrix: Array) -> Array:
        return self.repeat(matrix.shape[1], self.schmidt_step, matrix)

    def solve_step(self, i: Array, x: Array, lower: Array, b: Array) -> Array:
        row = self.take(lower, i, 0)[0]
        unknown = (self.take(b, i, 0) - (row * x).sum()) / self.take(row, i, 0)
        return self.xp.where(self.positions(len(x)) == i, unknown, x)

    def trisolv(self, lower: Array, b: Array) -> Array:
        return self.repeat(len(b), self.solve_step, self.xp.zeros_like(b), lower, b)

    def durbin_step(self, k: Array, state: tuple[Array, Array], r: Array) -> tuple[Array, Array]:
        (y, beta), i = state, self.positions(len(r))
        mirror = self.xp.clip(k - 1 - i, 0, len(r) - 1)
        alpha = -((y * r[mirror]).sum() + self.take(r, k, 0)) / beta
        y = self.xp.where(i == k, alpha, y + alpha * y[mirror] * (i < k))
        return y, (1 - alpha * alpha) * beta

    def durbin(self, r: Array) -> Array:
        start = (self.xp.zeros_like(r), self.xp.ones_like(r[:1]))
        return self.repeat(len(r), self.durbin_step, start, r)[0]

    def doitgen(self, a: Array, c: Array) -> Array:
        return a @ c

    def syrk(self, a: Array, c: Array) -> Array:
        j = self.positions(len(c))
        return self.xp.where(j <= j[:, None], 1.5 * (a @ a.T) + 1.2 * c, c)

    def backprop(self, x: Array, weights: Array, change: Array, errors: Array) -> Array:
        hidden = 1 / (1 + self.xp.exp(-(x @ weights) / len(x)))
        change = 0.3 * hidden * (1 - hidden) * errors * x[:, None] + 0.3 * change
        return weights + change, change

    def max_pool(self, x: Array) -> Array:
        end = x.shape[1] - 2
        taps = (x[:, i : end + i : 2, j : end + j : 2] for i in range(3) for j in range(3))
        return functools.reduce(self.xp.maximum, taps)

    def deriche_step(self, state: tuple[Array, ...], x: Array) -> tuple[tuple[Array, ...], Array]:
        x1, y1, y2 = state
        y = 0.11 * x - 0.06 * x1 + 0.84 * y1 - 0.3 * y2
        return (x, y, y1), y

    def deriche(self, image: Array) -> Array:
        for _ in range(2):
            image = (self.sweep(image, False) + self.sweep(image, True)).T
        return image

    def hotspot_step(self, _: Array, t: Array, power: Array) -> Array:
        def pair(axis: int) -> Array:
            x, join = t.swapaxes(0, axis), self.xp.concatenate
            return (join([x[:1], x[:-1]]) + join([x[1:], x[-1:]])).swapaxes(0, axis)

        return 0.4 * t + 0.12 * (pair(1) + pair(2)) + 0.05 * pair(0) + 0.3 * power + 1.6

    def hotspot3d(self, temperature: Array, power: Array) -> Array:
        return self.repeat(100, self.hotspot_step, temperature, power)

    def slope(self, f: Array, axis: int) -> Array:
        return 0.5 * (self.xp.roll(f, -1, axis) - self.xp.roll(f, 1, axis))

    def ring(self, f: Array) -> Array:
        return sum(self.xp.roll(f, by, axis) for axis in (0, 1) for by in (1, -1))

    def divergence(self, _: Array, velocity: tuple[Array, Array]) -> tuple[Array, Array]:
        return 10 * (self.slope(velocity[0], 1) + self.slope(velocity[1], 0)), velocity[1]

    def pressure_step(self, _: Array, p: Array, source: Array) -> Array:
        return 0.25 * (self.ring(p) - source)

    def velocity_step(self, _: Array, velocity: tuple[Array, Array], p: Array) -> Array:
        def advance(f: Array, axis: int) -> Array:
            carried = velocity[0] * self.slope(f, 1) + velocity[1] * self.slope(f, 0)
            return f + 0.1 * (self.ring(f) - 4 * f - carried - self.slope(p, axis))

        return advance(velocity[0], 1), advance(velocity[1], 0)

    def channel_flow(self, u: Array, v: Array) -> Array:
        velocity, p = (u, v), self.xp.zeros_like(u)
        for _ in range(20):
            source = self.repeat(1, self.divergence, velocity)[0]
            p = self.repeat(30, self.pressure_step, p, source)
            velocity = self.repeat(1, self.velocity_step, velocity, p)
        return velocity


class TorchPrograms(Programs):
    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self.compiled: dict[str, Function] = {}

    def compile(self, step: Function) -> Function:
        if step.__name__ not in self.compiled:
            self.compiled[step.__name__] = self.xp.compile(step, dynamic=False)
        return self.compiled[step.__name__]

    def repeat(self, times: int, step: Function, state: Any, *constants: Array) -> Any:
        for k in self.xp.arange(times, device="cuda"):
            state = self.compile(step)(k, state, *constants)
        return state

    def sweep(self, xs: Array, reverse: bool) -> Array:
        order, ys = -1 if reverse else 1, []
        state = tuple(self.xp.zeros_like(xs[0]) for _ in range(3))
        for x in xs.contiguous().unbind()[::order]:
            state, y = self.compile(self.deriche_step)(state, x)
            ys.append(y)
        return self.xp.stack(ys[::order])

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

    def sweep(self, xs: Array, reverse: bool) -> Array:
        start = (self.xp.zeros_like(xs[0]),) * 3
        return self.lax.scan(self.deriche_step, start, xs, reverse=reverse, unroll=8)[1]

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


def compiled(torch: Any, programs: Programs, straight: list[str], loops: list[str]) -> Peers:
    """Compiles the programs of these names, and runs those that have loops as CUDA graphs."""
    return {
        "torch.compile": {name: torch.compile(getattr(programs, name)) for name in straight},
        "torch.compile+graph": {name: in_graph(torch, getattr(programs, name)) for name in loops},
    }


def torch_peers(framework: Framework) -> Peers:
    torch, programs = framework.xp, TorchPrograms(framework)
    straight = ["correlation", "gemver", "bicg", "hdiff", "doitgen", "syrk", "backprop", "max_pool"]
    loops = [name for name in INPUTS if name not in straight]
    return compiled(torch, programs, straight, loops)


def jax_peers(framework: Framework) -> Peers:
    jax, programs = importlib.import_module("jax"), JaxPrograms(framework)
    jax.config.update("jax_enable_x64", True)
    return {"jax": {name: jax.jit(getattr(programs, name)) for name in INPUTS}}


if __name__ == "__main__":
    main(INPUTS, {"torch": torch_peers, "jax": jax_peers})
