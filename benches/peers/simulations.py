"""The peers of the ordinary programs that step through time or solve equations.

`ordinary.py` says how to run it, and it takes `cupy` too. JAX compiles a whole loop. PyTorch
compiles one step, and `torch.compile+graph` replays a loop of many short steps as one CUDA graph.
"""

import importlib
from collections.abc import Callable
from typing import Any

from ordinary import Framework, Inputs, Peers, main
from timing import Array, Function, Shape

EX = [0, 1, 0, -1, 0, 1, -1, -1, 1]
EY = [0, 0, 1, 0, -1, 1, 1, -1, -1]
WEIGHT = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4
BINOMIAL_STEPS = 1024


def bands(f: Framework, shape: Shape) -> list[Array]:
    return [f.uniform(shape, low, low + 1) for low in (-1, 2.5, -1, 0)]


def positive_definite(f: Framework) -> list[Array]:
    a = f.random((f.size(1 << 17, 1 << 14), 16, 16))
    identity = f.xp.diag(f.xp.ones_like(a[0, 0]))
    return [f.xp.tril(a) + f.xp.tril(a, -1).swapaxes(1, 2) + 16 * identity]


INPUTS: Inputs = {
    "heat3d": lambda f: [f.cast(f.random((f.size(384, 160),) * 3), f.xp.float64)],
    "wave3d": lambda f: [
        f.uniform((f.size(384, 192),) * 3, low, high)
        for low, high in [(0, 1), (0, 1), (0.02, 0.07)]
    ],
    "lbm": lambda f: [f.uniform((f.size(4096, 1024),) * 2, w, 1.5 * w) for w in WEIGHT],
    "life": lambda f: [f.cast(f.random((f.size(8192, 4096),) * 2) < 0.375, f.xp.uint8)],
    "pathfinder": lambda f: [f.integers((1000, 100_000), 10, f.xp.int32)],
    "tridiagonal": lambda f: bands(f, (256, 65536)),
    "tridiagonal_scan": lambda f: bands(f, (f.size(65536, 16384), 256)),
    "batched_cholesky": positive_definite,
    "binomial": lambda f: [
        f.uniform((f.size(4096, 256),), low, high) for low, high in [(5, 30), (1, 40), (0.25, 2)]
    ],
    "cg": lambda f: [f.cast(f.random((f.size(1024, 512),) * 2), f.xp.float64)],
}


class Programs:
    """The workloads as NumPy would run them. Each is the method of its name.

    If there is a `compiler`, each step goes through it.
    """

    def __init__(self, framework: Framework, compiler: Function | None = None) -> None:
        self.xp, self.cast, self.compiler = framework.xp, framework.cast, compiler
        self.compiled: dict[str, Function] = {}

    def functions(self) -> dict[str, Function]:
        return {name: getattr(self, name) for name in INPUTS}

    def step(self, method: Function) -> Function:
        if self.compiler is None:
            return method
        if method.__name__ not in self.compiled:
            self.compiled[method.__name__] = self.compiler(method)
        return self.compiled[method.__name__]

    def repeat(self, times: int, body: Callable[[Any], Any], state: Any, unroll: int = 1) -> Any:
        """Applies `body` again and again. `unroll` is a hint for a compiler of whole loops."""
        for _ in range(times):
            state = body(state)
        return state

    def pad(self, x: Array, reach: int) -> Array:
        return self.xp.pad(x, reach)

    def transposed(self, m: Array) -> Array:
        return self.xp.ascontiguousarray(m.T)

    def positions(self, count: int) -> Array:
        return self.xp.arange(count, dtype=self.xp.float32)

    def window(self, x: Array, reach: int) -> Function:
        """A function from an offset to the neighbours at that offset, which are zero outside."""
        padded = self.pad(x, reach)

        def at(*offset: int) -> Array:
            starts = [reach + k for k in offset]
            return padded[tuple(slice(k, k + x.shape[axis]) for axis, k in enumerate(starts))]

        return at

    @staticmethod
    def ring(at: Function, r: int) -> Array:
        return at(-r, 0, 0) + at(r, 0, 0) + at(0, -r, 0) + at(0, r, 0) + at(0, 0, -r) + at(0, 0, r)

    def heat_step(self, u: Array) -> Array:
        return u + 0.125 * (self.ring(self.window(u, 1), 1) - 6 * u)

    def heat3d(self, u: Array) -> Array:
        return self.repeat(20, self.step(self.heat_step), u, unroll=2)

    def wave_step(self, before: Array, now: Array, speed: Array) -> Array:
        at, laplacian = self.window(now, 4), 3 * -2.8472222 * now
        for r, c in [(1, 1.6), (2, -0.2), (3, 0.025396825), (4, -0.0017857143)]:
            laplacian = laplacian + c * self.ring(at, r)
        return 2 * now - before + speed * laplacian

    def wave3d(self, before: Array, now: Array, speed: Array) -> Array:
        step = self.step(self.wave_step)
        return self.repeat(10, lambda s: (s[1], step(*s, speed)), (before, now))[1]

    def lbm_step(self, *f: Array) -> tuple[Array, ...]:
        rho = sum(f[1:], f[0])
        ux = (f[1] - f[3] + f[5] - f[6] - f[7] + f[8]) / rho
        uy = (f[2] - f[4] + f[5] + f[6] - f[7] - f[8]) / rho
        base, out = 1 - 1.5 * (ux * ux + uy * uy), []
        for q in range(9):
            eu = EX[q] * ux + EY[q] * uy
            rest = WEIGHT[q] * rho * (base + 3 * eu + 4.5 * eu * eu)
            out.append(self.xp.roll(f[q] + 1.2 * (rest - f[q]), (EY[q], EX[q]), (0, 1)))
        return tuple(out)

    def lbm(self, *cells: Array) -> Any:
        step = self.step(self.lbm_step)
        return self.repeat(10, lambda f: step(*f), cells)

    def life_step(self, board: Array) -> Array:
        roll = self.xp.roll
        column = board + roll(board, 1, 0) + roll(board, -1, 0)
        n = column + roll(column, 1, 1) + roll(column, -1, 1) - board
        return self.cast((n == 3) | ((n == 2) & (board == 1)), board.dtype)

    def life(self, board: Array) -> Array:
        return self.repeat(50, self.step(self.life_step), board, unroll=2)

    def path_step(self, cost: Array, row: Array) -> Array:
        padded = self.xp.concatenate([cost[:1], cost, cost[-1:]])
        return row + self.xp.minimum(self.xp.minimum(padded[:-2], cost), padded[2:])

    def pathfinder(self, wall: Array) -> Array:
        # A copy, like every later state, so that the step is compiled once.
        cost, step = wall[0] + 0, self.step(self.path_step)
        for i in range(1, len(wall)):
            cost = step(cost, wall[i])
        return cost

    def eliminate(
        self, c: Array, d: Array, below: Array, diagonal: Array, above: Array, right: Array
    ) -> tuple[Array, Array]:
        pivot = diagonal - below * c
        return above / pivot, (right - below * d) / pivot

    def tridiagonal(self, *bands: Array) -> Array:
        zeros, step = self.xp.zeros_like, self.step(self.eliminate)
        rows, xs = [(zeros(bands[0][0]), zeros(bands[0][0]))], [zeros(bands[0][0])]
        for i in range(len(bands[0])):
            rows.append(step(*rows[-1], *(band[i] for band in bands)))
        for c, d in rows[:0:-1]:
            xs.append(d - c * xs[-1])
        return self.xp.stack(xs[:0:-1])

    def tridiagonal_scan(self, *bands: Array) -> Array:
        return self.transposed(self.tridiagonal(*map(self.transposed, bands)))

    def batched_cholesky(self, a: Array) -> Array:
        return self.xp.linalg.cholesky(a)

    def binomial_step(self, v: Array, up: Array, down: Array) -> Array:
        return up * self.xp.concatenate([v[:, 1:], v[:, -1:]], 1) + down * v

    def roll_back(self, leaves: Array, up: Array, down: Array) -> Array:
        """Rows shrink, unless a compiler needs one shape for every step."""
        if self.compiler is None:
            return self.repeat(BINOMIAL_STEPS, lambda v: up * v[:, 1:] + down * v[:, :-1], leaves)
        step = self.step(self.binomial_step)
        return self.repeat(BINOMIAL_STEPS, lambda v: step(v, up, down), leaves, unroll=2)

    def binomial(self, price: Array, strike: Array, years: Array) -> Array:
        xp, dt = self.xp, years[:, None] / BINOMIAL_STEPS
        jump, growth = 0.3 * xp.sqrt(dt), xp.exp(0.02 * dt)
        p = (growth - xp.exp(-jump)) / (xp.exp(jump) - xp.exp(-jump))
        moves = 2 * self.positions(BINOMIAL_STEPS + 1) - BINOMIAL_STEPS
        leaves = xp.clip(price[:, None] * xp.exp(jump * moves) - strike[:, None], 0, None)
        return self.roll_back(leaves, p / growth, (1 - p) / growth)[:, 0]

    def cg_step(self, x: Array, r: Array, p: Array, rr: Array) -> tuple[Array, ...]:
        at = self.window(p, 1)
        ap = 4 * p - at(-1, 0) - at(1, 0) - at(0, -1) - at(0, 1)
        alpha = rr / (p * ap).sum()
        x, r = x + alpha * p, r - alpha * ap
        new = (r * r).sum()
        return x, r, r + new / rr * p, new

    def cg(self, b: Array) -> Array:
        # `p` is a copy, so that the step is not compiled again when it stops being `r`.
        start, step = (self.xp.zeros_like(b), b, b + 0, (b * b).sum()), self.step(self.cg_step)
        return self.repeat(100, lambda state: step(*state), start)[0]


class TorchPrograms(Programs):
    def pad(self, x: Array, reach: int) -> Array:
        return self.xp.nn.functional.pad(x, (reach, reach) * x.ndim)

    def transposed(self, m: Array) -> Array:
        return m.T.contiguous()

    def positions(self, count: int) -> Array:
        return self.xp.arange(count, dtype=self.xp.float32, device="cuda")

    def batched_cholesky(self, a: Array) -> Array:
        # This form does not wait for the device to say whether it succeeded.
        return self.xp.linalg.cholesky_ex(a).L


class JaxPrograms(Programs):
    def __init__(self, framework: Framework) -> None:
        # A step is traced as part of its loop.
        super().__init__(framework, compiler=lambda step: step)
        self.lax = importlib.import_module("jax").lax

    def repeat(self, times: int, body: Callable[[Any], Any], state: Any, unroll: int = 1) -> Any:
        return self.lax.fori_loop(0, times, lambda _, state: body(state), state, unroll=unroll)

    def pathfinder(self, wall: Array) -> Array:
        def step(cost: Array, row: Array) -> tuple[Array, None]:
            return self.path_step(cost, row), None

        return self.lax.scan(step, wall[0], wall[1:], unroll=8)[0]

    def tridiagonal(self, *bands: Array) -> Array:
        scan, zero = self.lax.scan, self.xp.zeros_like(bands[0][0])
        _, rows = scan(
            lambda s, row: (self.eliminate(*s, *row),) * 2, (zero, zero), bands, unroll=4
        )
        return scan(lambda x, r: (r[1] - r[0] * x,) * 2, zero, rows, reverse=True, unroll=4)[1]

    def tridiagonal_scan(self, *bands: Array) -> Array:
        """On a GPU this calls cuSPARSE, which wants zeros outside the matrix."""
        below, diagonal, above, right = bands
        below, above = below.at[:, 0].set(0), above.at[:, -1].set(0)
        return self.lax.linalg.tridiagonal_solve(below, diagonal, above, right[..., None])[..., 0]

    def batched_cholesky(self, a: Array) -> Array:
        return self.lax.linalg.cholesky(a, symmetrize_input=False)


def in_graph(torch: Any, function: Function) -> Function:
    """Captures the first call as a CUDA graph, which every call then replays on those arguments."""
    captured: list[tuple[Any, Array]] = []

    def replay(*arguments: Array) -> Array:
        if not captured:
            # The steps must be compiled before the capture, and on another stream.
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                function(*arguments)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph):
                result = function(*arguments)
            captured.append((graph, result))
        graph, result = captured[0]
        graph.replay()
        return result

    return replay


def torch_peers(framework: Framework) -> Peers:
    torch = framework.xp
    compiled = TorchPrograms(framework, lambda step: torch.compile(step, dynamic=False)).functions()
    del compiled["batched_cholesky"]
    short_steps = ["pathfinder", "tridiagonal", "tridiagonal_scan", "binomial", "cg"]
    # The graphs come last, because a capture that fails can leave the device unusable.
    return {
        "torch": TorchPrograms(framework).functions(),
        "torch.compile": compiled,
        "torch.compile+graph": {name: in_graph(torch, compiled[name]) for name in short_steps},
    }


def jax_peers(framework: Framework) -> Peers:
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    return {"jax": {name: jax.jit(f) for name, f in JaxPrograms(framework).functions().items()}}


def cupy_peers(framework: Framework) -> Peers:
    return {"cupy": Programs(framework).functions()}


if __name__ == "__main__":
    main(INPUTS, {"torch": torch_peers, "jax": jax_peers, "cupy": cupy_peers})
