"""The peers of the classics of statistics and signal processing.

`ordinary.py` says how to run it.
"""

import importlib

from classics import JaxPrograms, Programs, TorchPrograms, compiled, grids
from ordinary import Framework, Inputs, Peers, main
from timing import Array


def mesh(f: Framework) -> list[Array]:
    n = f.size(2_000_003, 1_000_003)
    cells = f.xp.cumsum(f.xp.ones_like(f.integers((n, 1), 2, f.xp.int32)), 0) - 1
    neighbours = f.cast((cells + f.integers((n, 4), 2000, f.xp.int32)) % n, f.xp.int32)
    return [f.random((n, 5)), neighbours, f.random((n, 4, 3))]


INPUTS: Inputs = {
    "gesummv": lambda f: grids(f, 2, (9001,) * 2, (7001,) * 2) + grids(f, 1, (9001,), (7001,)),
    "sinkhorn": lambda f: grids(f, 1, (3001, 3003), (2001, 2003)),
    "fir": lambda f: [*grids(f, 1, (30_000_001,), (10_000_001,)), f.random((63,))],
    "blur": lambda f: [*grids(f, 1, (6001, 6003), (3001, 3003)), f.random((15,))],
    "cumulative_softmax": lambda f: grids(f, 1, (20001, 4001), (8001, 4001)),
    "drawdown": lambda f: [x - 0.5 for x in grids(f, 1, (30001, 2521), (15001, 2521))],
    "instance_norm": lambda f: [f.random((31, 129, 121, 123))],
    "mixture": lambda f: [*grids(f, 1, (2_000_001, 3), (1_000_001, 3)), f.random((33, 3))],
    "rnn": lambda f: [f.uniform((301, 63, 257)), f.uniform((257, 257))],
    "flux": mesh,
}


class Signals(Programs):
    """Each workload is the method of its name. The subclasses have what the frameworks lack."""

    def softmax(self, x: Array) -> Array:
        raise NotImplementedError

    def peaks(self, x: Array) -> Array:
        """The running maximum of each row."""
        raise NotImplementedError

    def padded(self, x: Array) -> Array:
        """A matrix with its edges repeated seven times."""
        raise NotImplementedError

    def stored(self, x: Array) -> Array:
        """Keeps the compiler from computing `x` again for each of its readers."""
        return x

    def gesummv(self, a: Array, b: Array, x: Array) -> Array:
        return 1.5 * (a @ x) + 1.2 * (b @ x)

    def sinkhorn_step(self, _: Array, v: Array, k: Array) -> Array:
        return 1 / ((1 / (k @ v)) @ k)

    def sinkhorn(self, k: Array) -> Array:
        return self.repeat(50, self.sinkhorn_step, self.xp.ones_like(k[0]), k)

    def fir(self, x: Array, taps: Array) -> Array:
        count = len(x) - len(taps) + 1
        return sum(x[k : k + count] * taps[k] for k in range(len(taps)))

    def blur(self, image: Array, weights: Array) -> Array:
        (rows, columns), x = image.shape, self.padded(image)
        x = self.stored(sum(x[:, k : k + columns] * weights[k] for k in range(15)))
        return sum(x[k : k + rows] * weights[k] for k in range(15))

    def cumulative_softmax(self, logits: Array) -> Array:
        return self.xp.cumsum(self.softmax(logits), 1)

    def drawdown(self, returns: Array) -> Array:
        wealth = self.xp.cumsum(returns, 1)
        return self.xp.amax(self.peaks(wealth) - wealth, 1)

    def instance_norm(self, x: Array) -> Array:
        centred = x - x.mean((2, 3), keepdims=True)
        return centred / self.xp.sqrt((centred * centred).mean((2, 3), keepdims=True) + 1e-5)

    def mixture(self, points: Array, centres: Array) -> Array:
        return self.softmax(-((points[:, None] - centres) ** 2).sum(2))

    def rnn_step(self, t: Array, h: Array, inputs: Array, weights: Array) -> Array:
        return self.xp.tanh(h @ weights * 0.01 + self.take(inputs, t, 0)[0])

    def rnn(self, inputs: Array, weights: Array) -> Array:
        return self.repeat(len(inputs), self.rnn_step, inputs[0] + 0, inputs, weights)

    def flux(self, cells: Array, neighbours: Array, normals: Array) -> Array:
        own, other = cells[:, None], cells[neighbours]
        area = self.xp.sqrt((normals * normals).sum(2))[..., None]
        return (area * (own - other) * (own[..., :1] + other[..., :1])).sum(1)


class TorchSignals(TorchPrograms, Signals):
    def softmax(self, x: Array) -> Array:
        return self.xp.softmax(x, 1)

    def peaks(self, x: Array) -> Array:
        return self.xp.cummax(x, 1).values

    def padded(self, x: Array) -> Array:
        return self.xp.nn.functional.pad(x[None], (7,) * 4, mode="replicate")[0]


class JaxSignals(JaxPrograms, Signals):
    def softmax(self, x: Array) -> Array:
        return importlib.import_module("jax").nn.softmax(x)

    def peaks(self, x: Array) -> Array:
        return self.lax.cummax(x, 1)

    def padded(self, x: Array) -> Array:
        return self.xp.pad(x, 7, "edge")

    def stored(self, x: Array) -> Array:
        return self.lax.optimization_barrier(x)


def torch_peers(framework: Framework) -> Peers:
    torch, programs, loops = framework.xp, TorchSignals(framework), ["sinkhorn", "rnn"]
    straight = [name for name in INPUTS if name not in loops]
    return compiled(torch, programs, straight, loops)


def jax_peers(framework: Framework) -> Peers:
    jax, programs = importlib.import_module("jax"), JaxSignals(framework)
    return {"jax": {name: jax.jit(getattr(programs, name)) for name in INPUTS}}


if __name__ == "__main__":
    main(INPUTS, {"torch": torch_peers, "jax": jax_peers})
