"""Times the suite `core` in one array framework: frameworks.py torch|jax|cupy [WORKLOAD...].

Prints `peer workload milliseconds`, or `peer workload failed: why`. A workload that the framework
has no form of is passed over. Inputs and outputs stay on the GPU, except in `tiny` and
`round_trip`.
"""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from timing import Array, Function, Shape, report

N = 1 << 28
SIDE = 16384
MANDELBROT_SIDE = 8192
SPARSE_ROWS = 1 << 22
GAUSS = [1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16]

# The inputs that are uniform in [0, 1).
SHAPES: dict[str, list[Shape]] = {
    "saxpy": [(N,)] * 2,
    "dot": [(N,)] * 2,
    "stats": [(N,)],
    "softmax": [(65536, 4096)],
    "sum_short_rows": [(N // 16, 16)],
    "sum_long_rows": [(16, N // 16)],
    "sum_columns": [(SIDE, SIDE)],
    "recurrence": [(N // 2,)] * 2,
    "filter": [(N,)],
    "histogram": [(N,)],
    "kmeans": [(N // 4,), (N // 4,), (16,), (16,)],
    "transpose": [(SIDE, SIDE)],
    "jacobi": [(SIDE, SIDE)],
    "edges": [(SIDE, SIDE)],
    "nbody": [(32768,)] * 4,
    "mandelbrot": [],
    "relax": [(512, 512)],
    "tiny": [(1024,)] * 2,
}


@dataclass
class Framework:
    # For each peer, its form of each workload.
    peers: dict[str, dict[str, Function]]
    uniform: Callable[[Shape], Array]
    # N 32-bit integers, from zero to below the argument.
    integers: Callable[[int], Array]
    # Waits for a result.
    wait: Callable[[Any], Any]
    # Lets go of what the last workload left behind.
    reset: Callable[[], Any]
    # A square matrix from its values, columns and offsets on the host.
    sparse: Function | None = None


def sparse_parts() -> tuple[Array, Array, Array]:
    """The values, columns and offsets of a matrix whose rows' lengths follow a power law."""
    numpy = importlib.import_module("numpy")
    rows = numpy.arange(SPARSE_ROWS, dtype=numpy.int64)
    rank = rows * 2654435761 % SPARSE_ROWS
    lengths = (8 * numpy.sqrt(SPARSE_ROWS / (rank + 1.0))).astype(numpy.int64)
    offsets = numpy.concatenate([[0], numpy.cumsum(lengths)])
    row = numpy.repeat(rows, lengths)
    columns = (row + 3 * (numpy.arange(offsets[-1]) - offsets[row])) % SPARSE_ROWS
    values = numpy.random.default_rng(0).random(len(columns), dtype=numpy.float32)
    return values, columns.astype(numpy.int32), offsets.astype(numpy.int32)


def inputs(name: str, framework: Framework) -> list[Array]:
    uniform = framework.uniform
    if name == "black_scholes":
        ranges = [(5, 30), (1, 100), (0.25, 10)]
        return [low + (high - low) * uniform((N // 4,)) for low, high in ranges]
    if name == "histogram_skewed":
        return [uniform((N,)) ** 16]
    if name == "scan":
        return [framework.integers(4)]
    if name == "sort":
        return [framework.integers(2**31 - 1)]
    if name == "spmv" and framework.sparse:
        return [framework.sparse(*sparse_parts()), uniform((SPARSE_ROWS,))]
    if name == "round_trip":
        numpy = importlib.import_module("numpy")
        return [numpy.random.default_rng(0).random(N, dtype=numpy.float32)]
    return [uniform(shape) for shape in SHAPES[name]]


def portable(xp: Any, pad: Function, rsqrt: Function) -> dict[str, Function]:
    """The workloads that read the same in all three frameworks.

    `pad(m, y, x)` repeats the outer rows `y` times and the outer columns `x` times.
    """

    def cnd(d: Array) -> Array:
        k = 1 / (1 + 0.2316419 * abs(d))
        tail = 1.781477937 + k * (-1.821255978 + k * 1.330274429)
        poly = k * (0.31938153 + k * (-0.356563782 + k * tail))
        c = 0.3989422804 * xp.exp(-0.5 * d * d) * poly
        return xp.where(d > 0, 1 - c, c)

    def black_scholes(s: Array, x: Array, t: Array) -> tuple[Array, Array]:
        v = 0.3 * xp.sqrt(t)
        d1 = (xp.log(s / x) + 0.065 * t) / v
        c1, c2, e = cnd(d1), cnd(d1 - v), x * xp.exp(-0.02 * t)
        return s * c1 - e * c2, e * (1 - c2) - s * (1 - c1)

    def jacobi(m: Array) -> Array:
        p = pad(m, 1, 1)
        return 0.25 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])

    def edges(m: Array) -> Array:
        h, w = m.shape
        p = pad(m, 0, 2)
        p = pad(sum(g * p[:, i : i + w] for i, g in enumerate(GAUSS)), 2, 0)
        p = pad(sum(g * p[i : i + h] for i, g in enumerate(GAUSS)), 1, 1)
        nw, north, ne = p[:-2, :-2], p[:-2, 1:-1], p[:-2, 2:]
        west, east = p[1:-1, :-2], p[1:-1, 2:]
        sw, south, se = p[2:, :-2], p[2:, 1:-1], p[2:, 2:]
        gx = ne + 2 * east + se - nw - 2 * west - sw
        gy = sw + 2 * south + se - nw - 2 * north - ne
        return xp.sqrt(gx * gx + gy * gy)

    def nbody(x: Array, y: Array, z: Array, m: Array) -> tuple[Array, Array, Array]:
        dx, dy, dz = x[None] - x[:, None], y[None] - y[:, None], z[None] - z[:, None]
        r = rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
        s = m[None] * r * r * r
        return (dx * s).sum(1), (dy * s).sum(1), (dz * s).sum(1)

    return {
        "saxpy": lambda x, y: 2.5 * x + y,
        "dot": lambda x, y: (x * y).sum(),
        "black_scholes": black_scholes,
        "stats": lambda x: (x.min(), x.max(), x.sum(), (x * x).sum()),
        "sum_short_rows": lambda m: m.sum(1),
        "sum_long_rows": lambda m: m.sum(1),
        "sum_columns": lambda m: m.sum(0),
        "jacobi": jacobi,
        "edges": edges,
        "nbody": nbody,
    }


def kmeans(labels: Array, x: Array, y: Array, cx: Array, cy: Array) -> tuple[Array, Array]:
    """One step, for the centres that `labels` numbers."""
    nearest = ((x[:, None] - cx) ** 2 + (y[:, None] - cy) ** 2).argmin(1)
    mask = nearest[:, None] == labels
    n = mask.sum(0)
    return (mask * x[:, None]).sum(0) / n, (mask * y[:, None]).sum(0) / n


def compose(p: tuple[Array, Array], q: tuple[Array, Array]) -> tuple[Array, Array]:
    """The affine map `p`, and then `q`."""
    return p[0] * q[0], p[1] * q[0] + q[1]


def open_torch() -> Framework:
    torch = importlib.import_module("torch")
    scan = importlib.import_module("torch._higher_order_ops.associative_scan").associative_scan

    def pad(m: Array, y: int, x: int) -> Array:
        return torch.nn.functional.pad(m[None], (x, x, y, y), mode="replicate")[0]

    both = portable(torch, pad, torch.rsqrt)
    both |= {
        "softmax": lambda m: torch.softmax(m, 1),
        "scan": lambda x: torch.cumsum(x, 0, dtype=torch.int32),
        "kmeans": lambda x, y, cx, cy: kmeans(torch.arange(16, device="cuda"), x, y, cx, cy),
        "transpose": lambda m: m.t().contiguous(),
    }
    eager: dict[str, Function] = both | {
        "filter": lambda x: x[x > 0.5],
        "histogram": lambda x: torch.histc(x, 256, 0, 1),
        "histogram_skewed": lambda x: torch.histc(x, 256, 0, 1),
        "sort": lambda x: torch.sort(x).values,
        "tiny": lambda x, y: torch.dot(x, y).item(),
        "round_trip": lambda x: (torch.from_numpy(x).cuda() * 2 + 1).cpu(),
    }
    jacobi = both["jacobi"]

    def step(m: Array) -> tuple[Array, Array]:
        new = jacobi(m)
        return new, (new - m).abs().max()

    compiled_step = torch.compile(step)

    def relax(m: Array) -> Array:
        for _ in range(1000):
            m, change = compiled_step(m)
            if change.item() <= 1e-9:
                break
        return m

    traced = both | {"recurrence": lambda a, b: scan(compose, (a, b), 0)[1]}
    compiled = {name: torch.compile(f, dynamic=False) for name, f in traced.items()}

    def reset() -> None:
        torch.compiler.reset()
        torch.cuda.empty_cache()

    return Framework(
        peers={"torch": eager, "torch.compile": compiled | {"relax": relax}},
        uniform=lambda shape: torch.rand(shape, device="cuda"),
        integers=lambda top: torch.randint(0, top, (N,), device="cuda", dtype=torch.int32),
        wait=lambda _: torch.cuda.synchronize(),
        reset=reset,
    )


def open_jax() -> Framework:
    # By default it takes three quarters of the GPU's memory at once.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax, numpy = importlib.import_module("jax"), importlib.import_module("numpy")
    jnp, lax = jax.numpy, jax.lax
    # This fails if there is no GPU, where JAX would go on with the CPU.
    jax.devices("gpu")
    shared = portable(jnp, lambda m, y, x: jnp.pad(m, ((y, y), (x, x)), mode="edge"), lax.rsqrt)

    def relax(m: Array) -> Array:
        def step(state: Any) -> Any:
            new = shared["jacobi"](state[0])
            return new, abs(new - state[0]).max(), state[2] + 1

        start = (m, jnp.float32(1), 0)
        return lax.while_loop(lambda s: (s[1] > 1e-9) & (s[2] < 1000), step, start)[0]

    def mandelbrot() -> Array:
        side = MANDELBROT_SIDE
        cr = (-2 + 3 * jnp.arange(side, dtype=jnp.float32) / side)[None]
        ci = (-1.5 + 3 * jnp.arange(side, dtype=jnp.float32) / side)[:, None]

        def step(_: Array, state: Any) -> Any:
            x, y, n = state
            go = x * x + y * y <= 4
            return jnp.where(go, x * x - y * y + cr, x), jnp.where(go, 2 * x * y + ci, y), n + go

        zero = jnp.zeros((side, side), jnp.float32)
        return lax.fori_loop(0, 256, step, (zero, zero, zero.astype(jnp.int32)), unroll=32)[2]

    def histogram(x: Array) -> Array:
        return jnp.bincount((x * 256).astype(jnp.int32), length=256)

    traced = shared | {
        "softmax": lambda m: jax.nn.softmax(m, 1),
        "scan": jnp.cumsum,
        "recurrence": lambda a, b: lax.associative_scan(compose, (a, b))[1],
        "histogram": histogram,
        "histogram_skewed": histogram,
        "kmeans": lambda x, y, cx, cy: kmeans(jnp.arange(16), x, y, cx, cy),
        "transpose": lambda m: m.T,
        "mandelbrot": mandelbrot,
        "sort": lambda x: jnp.sort(x, stable=False),
        "relax": relax,
    }
    jitted = {name: jax.jit(f) for name, f in traced.items()}
    dot, affine = jitted["dot"], jax.jit(lambda x: x * 2 + 1)
    to_host: dict[str, Function] = {
        "tiny": lambda x, y: float(dot(x, y)),
        "round_trip": lambda x: numpy.asarray(affine(x)),
    }
    keys = iter(jax.random.split(jax.random.key(0), 200))
    return Framework(
        peers={"jax": jitted | to_host},
        uniform=lambda shape: jax.random.uniform(next(keys), shape),
        integers=lambda top: jax.random.randint(next(keys), (N,), 0, top),
        wait=jax.block_until_ready,
        reset=lambda: None,
    )


def open_cupy() -> Framework:
    cupy = importlib.import_module("cupy")

    def pad(m: Array, y: int, x: int) -> Array:
        return cupy.pad(m, ((y, y), (x, x)), mode="edge")

    def sparse(*parts: Array) -> Array:
        matrix = importlib.import_module("cupyx.scipy.sparse").csr_matrix
        return matrix(tuple(map(cupy.asarray, parts)), shape=(SPARSE_ROWS, SPARSE_ROWS))

    functions = portable(cupy, pad, lambda x: 1 / cupy.sqrt(x)) | {
        "dot": cupy.dot,
        "scan": lambda x: cupy.cumsum(x, dtype=cupy.int32),
        "filter": lambda x: x[x > 0.5],
        "histogram": lambda x: cupy.histogram(x, 256, (0, 1))[0],
        "histogram_skewed": lambda x: cupy.histogram(x, 256, (0, 1))[0],
        "transpose": lambda m: cupy.ascontiguousarray(m.T),
        "sort": cupy.sort,
        "tiny": lambda x, y: float(cupy.dot(x, y)),
        "round_trip": lambda x: (cupy.asarray(x) * 2 + 1).get(),
    }
    return Framework(
        peers={"cupy": functions, "cusparse": {"spmv": lambda matrix, x: matrix @ x}},
        uniform=lambda shape: cupy.random.random(shape, dtype=cupy.float32),
        integers=lambda top: cupy.random.randint(0, top, N, dtype=cupy.int32),
        wait=lambda _: cupy.cuda.Device().synchronize(),
        reset=lambda: cupy.get_default_memory_pool().free_all_blocks(),
        sparse=sparse,
    )


def main(choice: str, *names: str) -> None:
    framework = {"torch": open_torch, "jax": open_jax, "cupy": open_cupy}[choice]()
    for peer, functions in framework.peers.items():
        for name in functions:
            if name in names or not names:
                arguments = partial(inputs, name, framework)
                report(peer, name, functions[name], arguments, framework.wait, framework.reset)


if __name__ == "__main__":
    main(*sys.argv[1:])
