"""Opens a framework for the peers of the ordinary programs, and times them in it.

The other scripts here, apart from `frameworks.py`, hold those peers. Each takes the
framework and then the workloads: `dense.py torch|jax|jax-cpu [WORKLOAD...]`.
`jax-cpu` runs on every core, at the CPU's sizes.
Products of `f32` are never rounded to TF32, since accel's are not.
"""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from timing import Array, Function, Shape, report

# For each peer, its form of each workload.
Peers = dict[str, dict[str, Function]]
# For each workload, what makes its arguments.
Inputs = dict[str, Callable[["Framework"], list[Array]]]


@dataclass
class Framework:
    name: str
    # The module that has NumPy's functions.
    xp: Any
    # An array of `f32`, uniform in [0, 1).
    random: Callable[[Shape], Array]
    cast: Callable[[Array, Any], Array]
    # Waits for a result.
    wait: Callable[[Any], Any]
    # Lets go of what the last workload left behind.
    reset: Callable[[], Any]
    on_cpu: bool = False

    def size(self, full: int, cpu: int) -> int:
        return cpu if self.on_cpu else full

    def uniform(self, shape: Shape, low: float = -1, high: float = 1) -> Array:
        return low + (high - low) * self.random(shape)

    def integers(self, shape: Shape, end: int, dtype: Any) -> Array:
        """Uniform from zero to below `end`, which must be far below 2^24."""
        return self.cast(self.random(shape) * end, dtype)

    def below(self, count: int, end: int, dtype: Any) -> Array:
        """A vector that is uniform from zero to below `end`, which may be up to 2^32."""
        high, low = (self.integers((count,), 1 << 20, self.xp.int64) for _ in range(2))
        return self.cast((high << 20 | low) % end, dtype)

    def arange(self, count: int) -> Array:
        on_device = {"device": "cuda"} if self.name == "torch" else {}
        return self.xp.arange(count, dtype=self.xp.int64, **on_device)

    def offsets(self, total: int, mean: int) -> Array:
        """Cuts `total` elements into segments of about `mean`."""
        inner = self.arange(total // mean) * mean + self.below(total // mean, mean, self.xp.int64)
        zero = self.arange(1)
        return self.cast(self.xp.concatenate([zero, inner[1:], zero + total]), self.xp.int32)


def open_torch() -> Framework:
    torch = importlib.import_module("torch")
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)

    def reset() -> None:
        torch.compiler.reset()
        torch.cuda.empty_cache()

    return Framework(
        name="torch",
        xp=torch,
        random=lambda shape: torch.rand(shape, device="cuda"),
        cast=lambda x, dtype: x.to(dtype),
        wait=lambda _: torch.cuda.synchronize(),
        reset=reset,
    )


def open_jax(on_cpu: bool) -> Framework:
    # By default it takes three quarters of the GPU's memory at once.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = importlib.import_module("jax")
    if on_cpu:
        jax.config.update("jax_platforms", "cpu")
    else:
        # This fails if there is no GPU, where JAX would go on with the CPU.
        jax.devices("gpu")
    jax.config.update("jax_default_matmul_precision", "highest")
    keys = iter(jax.random.split(jax.random.key(0), 200))
    return Framework(
        name="jax",
        xp=jax.numpy,
        random=lambda shape: jax.random.uniform(next(keys), shape, jax.numpy.float32),
        cast=lambda x, dtype: x.astype(dtype),
        wait=jax.block_until_ready,
        reset=lambda: None,
        on_cpu=on_cpu,
    )


def open_cupy() -> Framework:
    cupy = importlib.import_module("cupy")
    return Framework(
        name="cupy",
        xp=cupy,
        random=lambda shape: cupy.random.random(shape, dtype=cupy.float32),
        cast=lambda x, dtype: x.astype(dtype),
        wait=lambda _: cupy.cuda.Device().synchronize(),
        reset=lambda: cupy.get_default_memory_pool().free_all_blocks(),
    )


def main(inputs: Inputs, peers: dict[str, Callable[[Framework], Peers]]) -> None:
    """Times the workloads that the command line names. `peers` has an entry for each framework."""
    choice, *names = sys.argv[1:]
    chosen = [name for name in inputs if name in names or not names]
    if not chosen:
        return
    openers: dict[str, Callable[[], Framework]] = {
        "torch": open_torch,
        "jax": partial(open_jax, on_cpu=False),
        "jax-cpu": partial(open_jax, on_cpu=True),
        "cupy": open_cupy,
    }
    framework = openers[choice]()
    for peer, functions in peers[framework.name](framework).items():
        for name in chosen:
            if name in functions:
                arguments = partial(inputs[name], framework)
                report(peer, name, functions[name], arguments, framework.wait, framework.reset)
