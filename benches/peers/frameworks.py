"""Times the workloads in one array framework: frameworks.py torch|jax|cupy [WORKLOAD...].

Prints `peer workload milliseconds`. Inputs and outputs stay on the GPU.
"""

import importlib
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

# The three frameworks share no array type.
Array = Any
Function = Callable[..., Any]

N = 1 << 28


def measure(peer: str, name: str, call: Callable[[], Any], wait: Callable[[Any], Any]) -> None:
    """Prints the median over five batches of back-to-back calls, each closed by `wait`."""

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls - 1):
            call()
        wait(call())
        return (time.perf_counter() - start) / calls

    seconds(1)
    calls = max(1, min(200, int(0.03 / seconds(1))))
    median = statistics.median(seconds(calls) for _ in range(5))
    print(f"{peer} {name} {1e3 * median:.4f}", flush=True)


def portable(xp: Any) -> dict[str, Function]:
    """The workloads that read the same in all three frameworks."""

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

    return {
        "saxpy": lambda x, y: 2.5 * x + y,
        "dot": lambda x, y: (x * y).sum(),
        "black_scholes": black_scholes,
    }


def inputs(name: str, uniform: Callable[[int], Array]) -> list[Array]:
    if name == "black_scholes":
        ranges = [(5, 30), (1, 100), (0.25, 10)]
        return [low + (high - low) * uniform(N // 4) for low, high in ranges]
    if name == "round_trip":
        numpy = importlib.import_module("numpy")
        return [numpy.random.default_rng(0).random(N, dtype=numpy.float32)]
    return [uniform(1024 if name == "tiny" else N) for _ in range(2)]


def run_torch(names: list[str]) -> None:
    torch = importlib.import_module("torch")
    to_host: dict[str, Function] = {
        "tiny": lambda x, y: torch.dot(x, y).item(),
        "round_trip": lambda x: (torch.from_numpy(x).cuda() * 2 + 1).cpu(),
    }
    for name in names:
        args = inputs(name, partial(torch.rand, device="cuda"))
        if name in to_host:
            measure("torch", name, partial(to_host[name], *args), lambda _: None)
            continue
        eager = portable(torch)[name]
        torch.compiler.reset()
        for peer, f in [("torch", eager), ("torch.compile", torch.compile(eager, dynamic=False))]:
            measure(peer, name, partial(f, *args), lambda _: torch.cuda.synchronize())
        torch.cuda.empty_cache()


def run_jax(names: list[str]) -> None:
    jax = importlib.import_module("jax")
    keys = iter(jax.random.split(jax.random.key(0), 200))
    jitted = {name: jax.jit(f) for name, f in portable(jax.numpy).items()}
    numpy, affine = importlib.import_module("numpy"), jax.jit(lambda x: x * 2 + 1)
    to_host: dict[str, Function] = {
        "tiny": lambda x, y: float(jitted["dot"](x, y)),
        "round_trip": lambda x: numpy.asarray(affine(x)),
    }
    for name in names:
        args = inputs(name, lambda n: jax.random.uniform(next(keys), (n,)))
        measure("jax", name, partial((jitted | to_host)[name], *args), jax.block_until_ready)


def run_cupy(names: list[str]) -> None:
    cupy = importlib.import_module("cupy")
    functions = portable(cupy) | {
        "dot": cupy.dot,
        "tiny": lambda x, y: float(cupy.dot(x, y)),
        "round_trip": lambda x: (cupy.asarray(x) * 2 + 1).get(),
    }
    for name in names:
        args = inputs(name, partial(cupy.random.random, dtype=cupy.float32))
        call = partial(functions[name], *args)
        measure("cupy", name, call, lambda _: cupy.cuda.Device().synchronize())
        cupy.get_default_memory_pool().free_all_blocks()


if __name__ == "__main__":
    run = {"torch": run_torch, "jax": run_jax, "cupy": run_cupy}[sys.argv[1]]
    run(sys.argv[2:] or [*portable(None), "tiny", "round_trip"])
