"""The peers of the programs that take derivatives.

`ordinary.py` says how to run it. Each framework differentiates the same functions by itself. A peer
whose name ends in `.other` rewrites a function as an expert might: distances as matrix products,
a scan as a loop, or few inputs in forward mode.

`gradients.py reference` prints JAX's results in `f64` for small inputs, which the tests read from
`tests/suite/derivatives/jax.txt`.
"""

import importlib
import itertools
import math
import sys
from functools import partial
from typing import Any

from ordinary import Framework, Inputs, Peers, main, open_jax
from simulations import in_graph
from timing import Array, Function, Shape

DAYS = 252


def lattice(f: Framework) -> list[Array]:
    """Shaken sites. The neighbours of each are 32 of the nearest sites and their opposites."""
    xp, sides = f.xp, (64, f.size(128, 64), f.size(128, 64))
    strides = (sides[1] * sides[2], sides[2], 1)
    site = [
        f.arange(math.prod(sides)) // stride % side
        for stride, side in zip(strides, sides, strict=True)
    ]
    later = list(itertools.product(range(-2, 3), repeat=3))[63:]
    nearest = sorted(later, key=lambda step: sum(k * k for k in step))[:32]
    neighbours = [
        sum((site[k] + sign * step[k]) % sides[k] * strides[k] for k in range(3))
        for step in nearest
        for sign in (1, -1)
    ]
    atoms = 1.1 * f.cast(xp.stack(site, 1), xp.float32) + 0.1 * f.random((len(site[0]), 3))
    return [atoms, f.cast(xp.stack(neighbours, 1), xp.int32)]


def labels(f: Framework, count: int, classes: int) -> Array:
    return f.integers((count,), classes, f.xp.int64 if f.name == "torch" else f.xp.int32)


def network(f: Framework) -> list[Array]:
    n, outer, inner = f.size(16384, 1024), f.size(1024, 512), f.size(4096, 2048)
    shapes = [(outer, inner), (inner,), (inner, outer), (outer,)]
    layers = tuple(f.uniform(shape, -0.05, 0.05) for shape in shapes)
    return [layers, f.uniform((n, outer)), labels(f, n, outer)]


INPUTS: Inputs = {
    "logsumexp": lambda f: [f.uniform((f.size(1 << 28, 1 << 26),), -4, 4)],
    "polynomial_fit": lambda f: [f.uniform((n,)) for n in [16, *[f.size(1 << 26, 1 << 24)] * 2]],
    "gaussian_mixture": lambda f: [
        (f.uniform((64,)), f.uniform((64, 32)), f.uniform((64, 32))),
        f.uniform((f.size(1 << 20, 1 << 16), 32)),
    ],
    "mlp_step": network,
    "heat_inversion": lambda f: [top * f.random((1024, 1024)) for top in (1, 2)],
    "linear_recurrence": lambda f: [
        tuple(f.random((f.size(4096, 1024), 16384)) for _ in range(2)),
        f.random((f.size(4096, 1024), 16384)),
    ],
    "greeks": lambda f: [tuple(f.uniform((), x, x) for x in (100, 0.2, 0.05))],
    "forces": lattice,
    "kmeans_hessian": lambda f: [f.random((n, 32)) for n in (256, 256, f.size(1 << 20, 1 << 16))],
    "per_example_gradients": lambda f: [
        (f.uniform((32, 512), -0.1, 0.1), f.uniform((32,), -0.1, 0.1)),
        f.uniform((f.size(1 << 15, 1 << 12), 512)),
        labels(f, f.size(1 << 15, 1 << 12), 32),
    ],
}


class Functions:
    """The functions that both frameworks differentiate, each by its first argument."""

    def __init__(self, f: Framework, log_sum_exp: Function, picked: Function) -> None:
        """`log_sum_exp` works along the last axis, and `picked` takes one element from each row."""
        self.xp, self.log_sum_exp, self.picked = f.xp, log_sum_exp, picked
        self.steps, self.paths = f.size(1000, 100), f.size(1 << 22, 1 << 16)

    def polynomial_error(self, coefficients: Array, xs: Array, ys: Array) -> Array:
        fitted = coefficients[0]
        for k in range(1, len(coefficients)):
            fitted = fitted * xs + coefficients[k]
        return ((fitted - ys) ** 2).mean()

    def distances(self, points: Array, centres: Array, weights: Array, by_products: bool) -> Array:
        """The weighted squared distance from each point to each centre."""
        if not by_products:
            return ((points[:, None] - centres) ** 2 * weights).sum(-1)
        squares = (
            (points**2).sum(-1)[:, None] if isinstance(weights, int) else points**2 @ weights.T
        )
        return squares - 2 * points @ (centres * weights).T + (centres**2 * weights).sum(-1)

    def likelihood(self, mixture: Any, points: Array, by_products: bool = False) -> Array:
        logits, means, log_scales = mixture
        squares = self.distances(points, means, self.xp.exp(-2 * log_scales), by_products)
        each = self.log_sum_exp(logits - log_scales.sum(-1) - squares / 2)
        return each.mean() - self.log_sum_exp(logits)

    def cross_entropy(self, logits: Array, label: Array) -> Array:
        return self.log_sum_exp(logits) - self.picked(logits, label[..., None])[..., 0]

    def network_loss(self, layers: Any, inputs: Array, label: Array) -> Array:
        hidden = inputs @ layers[0] + layers[1]
        logits = self.xp.where(hidden >= 0, hidden, 0) @ layers[2] + layers[3]
        return self.cross_entropy(logits, label).mean()

    def diffused(self, u: Array) -> Array:
        join = self.xp.concatenate
        rows = join([u[:1], u[:-1]]) + join([u[1:], u[-1:]])
        columns = join([u[:, :1], u[:, :-1]], 1) + join([u[:, 1:], u[:, -1:]], 1)
        return u + 0.2 * (rows + columns - 4 * u)

    def asian_call(self, market: Any, draws: Array) -> Array:
        spot, volatility, rate = market
        steps = (rate - volatility**2 / 2) / DAYS + volatility / math.sqrt(DAYS) * draws
        return self.discounted(market, spot * self.xp.exp(steps.cumsum(-1)).sum(-1))

    def discounted(self, market: Any, totals: Array) -> Array:
        gains = totals / DAYS - 100
        return self.xp.where(gains >= 0, gains, 0).mean() * self.xp.exp(-market[2])

    def negated_energy(self, atoms: Array, neighbours: Array) -> Array:
        r2 = ((atoms[:, None] - atoms[neighbours]) ** 2).sum(-1)
        sixth = 1 / (r2 * r2 * r2)
        return -self.xp.where(r2 < 6.25, 4 * (sixth * sixth - sixth), 0).sum() / 2

    def kmeans_cost(self, centres: Array, points: Array, by_products: bool = False) -> Array:
        return self.xp.amin(self.distances(points, centres, 1, by_products), -1).sum()

    def classifier_loss(self, layer: Any, example: Array, label: Array) -> Array:
        return self.cross_entropy(layer[0] @ example + layer[1], label)

    def derivatives(self, library: Any, both: Function, by_products: bool) -> dict[str, Function]:
        """`library` has `grad`, `jvp` and `vmap`, and `both` is its `value_and_grad`."""

        def mlp_step(layers: Any, inputs: Array, label: Array) -> Any:
            loss, slopes = both(self.network_loss)(layers, inputs, label)
            return loss, [own - 10 * slope for own, slope in zip(layers, slopes, strict=True)]

        def kmeans_hessian(centres: Array, direction: Array, points: Array) -> Any:
            cost = partial(self.kmeans_cost, points=points, by_products=by_products)
            return library.jvp(library.grad(cost), (centres,), (direction,))

        tables = {
            "gaussian_mixture": both(partial(self.likelihood, by_products=by_products)),
            "kmeans_hessian": kmeans_hessian,
        }
        rest = {
            "logsumexp": both(self.log_sum_exp),
            "polynomial_fit": both(self.polynomial_error),
            "mlp_step": mlp_step,
            "forces": library.grad(self.negated_energy),
            "per_example_gradients": library.vmap(library.grad(self.classifier_loss), (None, 0, 0)),
        }
        return tables if by_products else tables | rest


def torch_peers(f: Framework) -> Peers:
    torch, compile_ = f.xp, partial(f.xp.compile, dynamic=False)
    own = Functions(f, lambda x: torch.logsumexp(x, -1), lambda x, at: torch.gather(x, -1, at))

    def both(function: Function) -> Function:
        return lambda *arguments: torch.func.grad_and_value(function)(*arguments)[::-1]

    def recurrence_error(terms: Any, targets: Array) -> Array:
        """PyTorch has no scan that it can differentiate, so the prefixes double."""
        (a, b), pad = terms, torch.nn.functional.pad
        for shift in (1 << k for k in range((a.shape[1] - 1).bit_length())):
            a, b = a * pad(a[:, :-shift], (shift, 0)), b + a * pad(b[:, :-shift], (shift, 0))
        return ((b - targets) ** 2).mean()

    def greeks(market: Any) -> Any:
        return both(own.asian_call)(market, torch.randn(own.paths, DAYS, device=market[0].device))

    step = compile_(own.diffused)

    def heat_inversion(start: Array, observed: Array) -> Any:
        with torch.enable_grad():
            end = start = start.detach().requires_grad_()
            for _ in range(own.steps):
                end = step(end)
            misfit = ((end - observed) ** 2).sum()
            return misfit.detach(), torch.autograd.grad(misfit, start)[0]

    plain = own.derivatives(torch.func, both, by_products=False)
    plain |= {"linear_recurrence": both(recurrence_error), "greeks": greeks}
    other = own.derivatives(torch.func, both, by_products=True)
    eager = {"kmeans_hessian": other["kmeans_hessian"], "mlp_step": plain["mlp_step"]}
    return {
        "torch": eager,
        "torch.compile": {name: compile_(g) for name, g in plain.items()},
        "torch.compile.other": {name: compile_(g) for name, g in other.items()},
        "torch.compile+graph": {"heat_inversion": in_graph(torch, heat_inversion)},
    }


def jax_peers(f: Framework, steps: int | None = None) -> Peers:
    jax, xp = importlib.import_module("jax"), f.xp
    lax, both = jax.lax, jax.value_and_grad
    own = Functions(f, partial(jax.nn.logsumexp, axis=-1), partial(xp.take_along_axis, axis=-1))

    def misfit(start: Array, observed: Array) -> Array:
        end = lax.fori_loop(0, steps or own.steps, lambda _, u: own.diffused(u), start, unroll=2)
        return ((end - observed) ** 2).sum()

    def recurrence_error(terms: Any, targets: Array) -> Array:
        _, states = lax.associative_scan(
            lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), terms, axis=1
        )
        return ((states - targets) ** 2).mean()

    def recurrence_by_loop(terms: Any, targets: Array) -> Array:
        columns, start = (terms[0].T, terms[1].T), xp.zeros_like(targets[:, 0])
        _, states = lax.scan(lambda h, t: (t[0] * h + t[1],) * 2, start, columns, unroll=16)
        return ((states.T - targets) ** 2).mean()

    def asian_call(market: Any) -> Array:
        return own.asian_call(market, jax.random.normal(jax.random.key(1), (own.paths, DAYS)))

    def asian_call_by_loop(market: Array) -> tuple[Array, Array]:
        drift, noise = (market[2] - market[1] ** 2 / 2) / DAYS, market[1] / math.sqrt(DAYS)

        def day(state: Any, key: Array) -> Any:
            price = state[0] * xp.exp(drift + noise * jax.random.normal(key, (own.paths,)))
            return (price, state[1] + price), None

        start = xp.full(own.paths, market[0]), xp.zeros(own.paths, market.dtype)
        (_, totals), _ = lax.scan(day, start, jax.random.split(jax.random.key(1), DAYS), unroll=12)
        return (own.discounted(market, totals),) * 2

    plain = own.derivatives(jax, both, by_products=False) | {
        "heat_inversion": both(misfit),
        "linear_recurrence": both(recurrence_error),
        "greeks": both(asian_call),
    }
    other = own.derivatives(jax, both, by_products=True) | {
        "linear_recurrence": both(recurrence_by_loop),
        "greeks": lambda market: jax.jacfwd(asian_call_by_loop, has_aux=True)(xp.stack(market)),
    }
    peers = {"jax": plain, "jax.other": other}
    return {peer: {name: jax.jit(g) for name, g in forms.items()} for peer, forms in peers.items()}


def reference() -> None:
    """The tests make the same inputs. Only accel can draw the random numbers of `greeks`."""
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    f = open_jax(on_cpu=True)
    xp, stream = f.xp, itertools.count(1)

    def wave(*shape: int) -> Array:
        return xp.sin(xp.arange(math.prod(shape)) ** 2 * 0.37 + next(stream)).reshape(shape)

    def numbers(shape: Shape, end: int) -> Array:
        return (xp.arange(math.prod(shape)) * 7 % end).reshape(shape)

    others = (xp.arange(12)[:, None] + xp.array([1, 3, 9, 11])) % 12
    inputs = {
        "logsumexp": [wave(40)],
        "polynomial_fit": [wave(16), wave(90), wave(90)],
        "gaussian_mixture": [(wave(4), wave(4, 3), wave(4, 3)), wave(70, 3)],
        "mlp_step": [(wave(3, 5), wave(5), wave(5, 3), wave(3)), wave(20, 3), numbers((20,), 3)],
        "heat_inversion": [wave(6, 7), wave(6, 7)],
        "linear_recurrence": [(wave(2, 11), wave(2, 11)), wave(2, 11)],
        "forces": [2 * wave(12, 3), others],
        "kmeans_hessian": [wave(5, 3), wave(5, 3), wave(70, 3)],
        "per_example_gradients": [(wave(3, 4), wave(3)), wave(4, 4), numbers((4,), 3)],
    }
    forms = jax_peers(f, steps=9)["jax"]
    for name, arguments in inputs.items():
        results = jax.tree.leaves(forms[name](*arguments))
        print(name, *(f"{x:.13e}" for result in results for x in result.flatten()))


if __name__ == "__main__":
    if sys.argv[1:] == ["reference"]:
        reference()
    else:
        main(INPUTS, {"torch": torch_peers, "jax": jax_peers})
